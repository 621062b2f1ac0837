"""The files and the scores of a device run whose counts have all arrived."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from qrc_circuits.backends.ibm.folder import RESTORE, RunFolder
from qrc_circuits.checks import Floats
from qrc_circuits.hardware.plots import plot_result
from qrc_circuits.hardware.task import Task
from qrc_circuits.learning.bank import bank_feature_names
from qrc_circuits.result_files import result_files
from qrc_circuits.storage import read_archive, reading, write_csv


def write_results(folder: RunFolder) -> dict[str, Any]:
    """Write the features and, if the run has a task, its predictions and a plot. Return scores."""
    parts = [folder.measured(number) for number in range(len(folder.workloads))]
    # Only a stream has products and drifts, and its whole bank is one workload.
    measured = replace(
        parts[0],
        features=np.hstack([part.features for part in parts]),
        std_errors=np.hstack([part.std_errors for part in parts]),
    )
    if measured.drifts:
        warnings.warn(measured.complaint(), stacklevel=3)
    models = [model for workload in folder.workloads for model in workload.models]
    names = bank_feature_names(models, folder.workloads[0].observables)
    files = [
        _write(folder, "features", pd.DataFrame(measured.features, columns=names)),
        _write(folder, "std-errors", pd.DataFrame(measured.std_errors, columns=names)),
    ]
    if measured.products:
        files.append(_write(folder, "products", pd.DataFrame(measured.products)))
    report: dict[str, Any] = {"drifting_qubits": measured.drifts, "files": files}
    if "request" not in folder.notes:  # a backend's own run, which has no task
        return report

    features = measured.for_readout
    task, twin = _read_task(folder, features.shape)
    tables = [_predictions(task, ahead, features, twin) for ahead in task.steps_ahead]
    files.append(_write(folder, "predictions", _without_fixed_labels(pd.concat(tables))))
    if task.horizon:
        forecast = _by_column(task, task.forecast(features), "ahead", first=1)
        files.append(_write(folder, "forecast", forecast.reset_index(name="forecast")))
    label = folder.device + (" (simulated)" if folder.is_rehearsal else "")
    with result_files(folder.path, "result", ["png"], claim=folder.owns_results) as (plot,):
        first_column = tables[0].iloc[:: len(task.names)]
        plot_result(first_column, features, twin, task.names[0], label, plot)
        files.append(plot)
    report["inputs"] = dict(zip(models[0].input_names, task.columns, strict=False))
    return report | _scores(task, features, twin, folder.notes["predicted_nmse"])


def _write(folder: RunFolder, name: str, table: pd.DataFrame) -> Path:
    with result_files(folder.path, name, ["csv"], claim=folder.owns_results) as (path,):
        write_csv(table, path)
    return path


def _read_task(folder: RunFolder, shape: tuple[int, ...]) -> tuple[Task, Floats | None]:
    """The task, and the features that the twin predicted for it."""
    path = folder.path / "task.npz"
    with reading(path, RESTORE):
        arrays = read_archive(path)
        task, twin = Task.restore(arrays, folder.notes), arrays.get("twin")
        if len(task.inputs) != shape[0] or (twin is not None and twin.shape != shape):
            raise ValueError("it is not that of these jobs")
    return task, twin


def _by_column(task: Task, values: Floats, counted: str, first: int) -> pd.Series:
    """Values (row, column) one under another, by their row's number and their column's name."""
    labels = [range(first, first + len(values)), task.names]
    return pd.Series(values.ravel(), pd.MultiIndex.from_product(labels, names=[counted, "column"]))


def _predictions(task: Task, ahead: int, features: Floats, twin: Floats | None) -> pd.DataFrame:
    truth = _by_column(task, task.truth(ahead), "point", task.first_test + ahead)
    table = truth.reset_index(name="truth")
    table.insert(1, "ahead", ahead)
    table["device"] = task.predict(features, ahead).ravel()
    if twin is not None:
        table["twin"] = task.predict(twin, ahead).ravel()
    return table


def _without_fixed_labels(table: pd.DataFrame) -> pd.DataFrame:
    return table.drop(columns=[name for name in ("ahead", "column") if table[name].nunique() == 1])


def _scores(
    task: Task, features: Floats, twin: Floats | None, predicted: float | None
) -> dict[str, Any]:
    """The scores of each step ahead, and beside them those of the nearest."""
    steps = [
        {
            "ahead": ahead,
            "nmse": task.nmse(features, ahead),
            "twin_nmse": None if twin is None else task.nmse(twin, ahead),
            "linear_nmse": task.linear_nmse(ahead),
        }
        for ahead in task.steps_ahead
    ]
    ahead, nmse, _, linear = steps[0].values()
    scores: dict[str, Any] = {"nmse": nmse, "predicted_nmse": predicted, "linear_nmse": linear}
    scores |= {"kernel_nmse": task.kernel_nmse, "steps": steps}
    return scores | {"one_step_nmse": nmse} if ahead == 1 else scores
