"""The files and the scores of a device run whose counts have all arrived."""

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
    files: list[Path] = []

    def write(name: str, table: pd.DataFrame) -> None:
        with result_files(folder.path, name, ["csv"], claim=folder.owns_results) as (path,):
            write_csv(table, path)
        files.append(path)

    parts = list(map(folder.measured, range(len(folder.workloads))))
    features, std_errors = np.dstack([(part.features, part.std_errors) for part in parts])
    # Only a stream has products and drifts, and its whole bank is one workload.
    program, models = folder.workloads[0].program, [m for w in folder.workloads for m in w.models]
    parts[0].warn_of_drifts()
    names = bank_feature_names(models, program.observables)
    for name, values in ("features", features), ("std-errors", std_errors):
        write(name, pd.DataFrame(values[:, : len(names)], columns=names))
    if products := program.product_names:
        write("products", pd.DataFrame(features[:, len(names) :], columns=products))
    report: dict[str, Any] = {"drifting_qubits": parts[0].drifts, "files": files}
    if "request" not in folder.notes:  # a backend's own run, which has no task
        return report

    task, twin = _read_task(folder, features.shape)
    tables = [_predictions(task, ahead, features, twin) for ahead in task.steps_ahead]
    table = pd.concat(tables)
    fixed = [name for name in ("ahead", "column") if table[name].nunique() == 1]
    write("predictions", table.drop(columns=fixed))
    if task.horizon:
        write("forecast", _by_column(task, task.forecast(features), "forecast", "ahead", 1))
    label = folder.device + (" (simulated)" if folder.is_rehearsal else "")
    with result_files(folder.path, "result", ["png"], claim=folder.owns_results) as (plot,):
        plot_result(tables[0][:: len(task.names)], features, twin, task.names[0], label, plot)
    files.append(plot)
    report["inputs"] = dict(zip(models[0].input_names, task.columns, strict=False))
    report["predicted_nmse"] = folder.notes["predicted_nmse"]
    return report | _scores(task, features, twin)


def _read_task(folder: RunFolder, shape: tuple[int, ...]) -> tuple[Task, Floats | None]:
    """The task, and the features that the twin predicted for it."""
    path = folder.path / "task.npz"
    with reading(path, RESTORE):
        arrays = read_archive(path)
        task, twin = Task.restore(arrays, folder.notes), arrays.get("twin")
        if len(task.inputs) != shape[0] or (twin is not None and twin.shape != shape):
            raise ValueError("it is not that of these jobs")
    return task, twin


def _by_column(task: Task, values: Floats, name: str, counted: str, first: int) -> pd.DataFrame:
    """Values (row, column) one under another, beside their row's number and their column's name."""
    labels = [range(first, first + len(values)), task.names]
    index = pd.MultiIndex.from_product(labels, names=[counted, "column"])
    return pd.Series(values.ravel(), index).reset_index(name=name)


def _predictions(task: Task, ahead: int, features: Floats, twin: Floats | None) -> pd.DataFrame:
    table = _by_column(task, task.truth(ahead), "truth", "point", task.first_test + ahead)
    table.insert(1, "ahead", ahead)
    table["device"] = task.predict(features, ahead).ravel()
    if twin is not None:
        table["twin"] = task.predict(twin, ahead).ravel()
    return table


def _scores(task: Task, features: Floats, twin: Floats | None) -> dict[str, Any]:
    """The scores of the nearest step ahead, and under ``steps`` those of each."""
    steps = [
        {
            "ahead": ahead,
            "nmse": task.nmse(features, ahead),
            "twin_nmse": None if twin is None else task.nmse(twin, ahead),
            "linear_nmse": task.linear_nmse(ahead),
        }
        for ahead in task.steps_ahead
    ]
    scores = steps[0] | {"kernel_nmse": task.kernel_nmse, "steps": steps}
    return scores | {"one_step_nmse": scores["nmse"]} if scores["ahead"] == 1 else scores
