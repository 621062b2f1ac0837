"""The files and the scores of a device run whose counts have all arrived."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from qrc_circuits.backends.device.workload import Measured
from qrc_circuits.backends.ibm.folder import RESTORE, RunFolder
from qrc_circuits.checks import Floats, finite_array
from qrc_circuits.hardware.plots import plot_result
from qrc_circuits.hardware.task import Task
from qrc_circuits.learning.bank import bank_feature_names
from qrc_circuits.result_files import result_files
from qrc_circuits.storage import read_archive, reading, write_csv


def write_results(folder: RunFolder) -> dict[str, Any]:
    """Write the features and, if the run has a task, its predictions and a plot. Return scores."""
    parts = [folder.measured(number) for number in range(len(folder.workloads))]
    measured = Measured(
        np.hstack([part.features for part in parts]),
        np.hstack([part.std_errors for part in parts]),
        {name: values for part in parts for name, values in part.products.items()},
        {qubit: change for part in parts for qubit, change in part.drifts.items()},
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
    report: dict[str, Any] = {"drifting_qubits": measured.drifts}
    if "request" not in folder.notes:  # a backend's own run, which has no task
        return report | {"files": files}

    features = measured.for_readout
    task, twin = _read_task(folder, features.shape)
    tables = [_predictions(task, ahead, features, twin) for ahead in task.steps_ahead]
    files.append(_write(folder, "predictions", _without_fixed_labels(pd.concat(tables))))
    if task.horizon:
        forecast = pd.DataFrame(task.forecast(features), task.steps_ahead, list(task.names))
        table = forecast.stack().rename_axis(["ahead", "column"]).reset_index(name="forecast")
        files.append(_write(folder, "forecast", table))
    label = folder.device_name + (" (simulated)" if folder.is_rehearsal else "")
    with result_files(folder.path, "result", ["png"], claim=folder.owns_results) as (plot,):
        shown = tables[0][tables[0]["column"] == task.names[0]]
        plot_result(shown, features, twin, task.names[0], label, plot)
    report |= _scores(task, features, twin, folder.notes["predicted_nmse"])
    return report | {"files": [*files, plot]}


def _write(folder: RunFolder, name: str, table: pd.DataFrame) -> Path:
    with result_files(folder.path, name, ["csv"], claim=folder.owns_results) as (path,):
        write_csv(table, path)
    return path


def _read_task(folder: RunFolder, shape: tuple[int, ...]) -> tuple[Task, Floats | None]:
    """The task, and the features that the twin predicted for it."""
    with reading(folder.path / "task.npz", RESTORE):
        arrays = read_archive(folder.path / "task.npz")
        task, twin = Task.restore(arrays, folder.notes), arrays.get("twin")
        if len(task.inputs) != shape[0]:
            raise ValueError("its series is not that of the jobs")
        if twin is not None and finite_array("the twin's features", twin).shape != shape:
            raise ValueError("its twin's features are not those of the jobs")
    return task, twin


def _predictions(task: Task, ahead: int, features: Floats, twin: Floats | None) -> pd.DataFrame:
    columns = {"truth": task.truth(ahead), "device": task.predict(features, ahead)}
    if twin is not None:
        columns["twin"] = task.predict(twin, ahead)
    points = task.first_test + ahead + np.arange(len(columns["truth"]))
    labels = {
        "point": np.repeat(points, len(task.names)),
        "ahead": ahead,
        "column": np.tile(task.names, len(points)),
    }
    return pd.DataFrame(labels | {name: values.ravel() for name, values in columns.items()})


def _without_fixed_labels(table: pd.DataFrame) -> pd.DataFrame:
    return table.drop(columns=[name for name in ("ahead", "column") if table[name].nunique() == 1])


def _scores(
    task: Task, features: Floats, twin: Floats | None, predicted: float | None
) -> dict[str, Any]:
    steps = [
        {
            "ahead": ahead,
            "nmse": task.nmse(features, ahead),
            "twin_nmse": None if twin is None else task.nmse(twin, ahead),
            "linear_nmse": task.linear_nmse(ahead),
        }
        for ahead in task.steps_ahead
    ]
    nearest = steps[0]
    scores = {"nmse": nearest["nmse"], "predicted_nmse": predicted}
    if nearest["ahead"] == 1:
        scores["one_step_nmse"] = nearest["nmse"]
    return scores | {"linear_nmse": nearest["linear_nmse"], "steps": steps}
