"""A preset's error against the exact reference, as the number of slices grows."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from qrc_circuits.analysis.comparison import compare_backends
from qrc_circuits.execution import Progress
from qrc_circuits.learning.presets import get_preset
from qrc_circuits.learning.resolver import Settings, Setup, resolve_grid


def convergence_cases(
    preset: str, changes: Settings, names: Sequence[str], slices: Sequence[int] | None
) -> list[Setup]:
    """A setup for each backend's name and slice count; by default five around the preset's."""
    for key in changes.keys() & {"n_reservoirs", "backend", "trotter_steps"}:
        raise ValueError(
            f"{key} has no effect here: one reservoir is run on each --backend, at each --slices."
        )
    first = max(1, get_preset(preset).trotter_steps // 4)
    counts = sorted(set(slices or [first * 2**k for k in range(5)]))
    points: list[dict[str, Any]] = []
    for name in dict.fromkeys(names):
        if name == "exact" and not slices:
            points.append({"backend": name})
        else:
            used = counts[:1] if name == "exact" else counts
            points += [{"backend": name, "trotter_steps": count} for count in used]
    return resolve_grid(preset, changes, points)


def measure(
    cases: Sequence[Setup], n_points: int, seed: int, progress: Progress | None = None
) -> list[dict[str, Any]]:
    """Drive the first reservoir with random inputs in each case, and give a row for each."""
    rng = np.random.default_rng(seed)
    model = cases[0].draw_models(rng)[0]
    backends = {
        (case.settings["backend"], case.in_use().get("trotter_steps", 0)): case.make_backend(seed)
        for case in cases
    }
    inputs = rng.uniform(size=n_points)
    results = compare_backends(model, backends, inputs, cases[0].observables, progress)
    return [
        {"backend": name, "slices": count, **asdict(deviation), "ms_per_input": 1e3 * seconds}
        for (name, count), (deviation, seconds) in results.items()
    ]


def plot_convergence(rows: list[dict[str, Any]], path: str | os.PathLike[str]) -> None:
    """Draw the absolute and the relative error by slice count."""
    import pandas as pd

    from qrc_circuits.plotting import figure

    table = pd.DataFrame(rows)
    labels = {"largest": "largest feature error", "relative": "RMS error / features' spread"}
    table = table[(table["slices"] > 0) & (table["largest"] > 0)]
    with figure(path, size=(9, 3.6)) as canvas:
        for axes, (column, label) in zip(canvas.subplots(1, 2), labels.items(), strict=True):
            axes.set(xlabel="Trotter slices per step", ylabel=label)
            if table.empty:
                continue
            for rank, (name, line) in enumerate(table.groupby("backend", sort=False)):
                axes.loglog(line["slices"], line[column], "ox+"[rank % 3] + "-", ms=7, label=name)
            counts, last = table["slices"].unique(), table.iloc[-1]
            guide = last[column] * (last["slices"] / counts) ** 2
            axes.loglog(counts, guide, ":", color="gray", label="second order")
            axes.set_xticks(counts, counts)
            axes.set_xticks([], minor=True)
            axes.legend()
