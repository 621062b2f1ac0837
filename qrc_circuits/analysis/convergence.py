"""One reservoir's error against the exact reference, as the number of slices grows."""

import os
import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from qrc_circuits.backends.select import make_backend
from qrc_circuits.checks import Floats
from qrc_circuits.execution import Progress
from qrc_circuits.learning.presets import get_preset
from qrc_circuits.learning.resolver import Settings, Setup, resolve, resolve_grid
from qrc_circuits.physics.model import ReservoirModel


def convergence_cases(
    preset: str, changes: Settings, names: Sequence[str], slices: Sequence[int] | None
) -> list[Setup]:
    """A setup for each named backend and slice count.

    Without ``slices`` there are five counts around the preset's. The last case may be the circuit
    that the tolerance chooses, on one of the simulators.
    """
    for key in changes.keys() & {"n_reservoirs", "backend", "trotter_steps"}:
        raise ValueError(
            f"{key} has no effect here: one reservoir is run on each --backend, at each --slices."
        )
    chosen = get_preset(preset)
    first = max(1, (chosen.trotter_steps or chosen.device_steps) // 4)
    counts = sorted(set(slices or [first * 2**k for k in range(5)]))
    by_default = not slices and not chosen.trotter_steps and "device" not in changes
    points: list[Settings] = []
    last: list[Settings] = []
    for name in dict.fromkeys(names):
        point = {"backend": name}
        backend = resolve(preset, point).capabilities
        if backend.exact and not slices:
            points.append(point)
        else:
            points += [point | {"trotter_steps": count} for count in counts]
        if backend.chooses_circuit and (by_default or "tolerance" in changes):
            last = [point]
    return resolve_grid(preset, changes, points + last)


def measure(
    cases: Sequence[Setup],
    model: ReservoirModel,
    inputs: Floats,
    seed: int,
    progress: Progress | None = None,
) -> tuple[list[dict[str, Any]], dict[str, Any] | None]:
    """Run ``model`` in each case, and give its ``Deviation`` and its time for each input.

    Returns a row for each fixed number of slices, and one for the chosen circuit, if any.
    """
    from qrc_circuits.backends.accuracy import Deviation  # which imports Numba

    observables = cases[0].observables
    exact = make_backend("exact").compile(model, observables).run(inputs).features
    rows, chosen = [], None
    for case in cases:
        runner: Any = case.make_backend(seed).compile(model, observables)
        start = time.perf_counter()
        features = runner.run(inputs, progress=progress).features
        row = {
            "backend": case.settings["backend"],
            "slices": case.in_use().get("trotter_steps", 0),
            **asdict(Deviation.between(features, exact)),
            "ms_per_input": 1e3 * (time.perf_counter() - start) / len(inputs),
        }
        if row["slices"] is None:
            chosen = row | {"slices": runner.formula.trotter_steps, "circuit": str(runner.formula)}
        else:
            rows.append(row)
    return rows, chosen


def plot_convergence(rows: list[dict[str, Any]], path: str | os.PathLike[str]) -> None:
    """Draw the absolute and the relative error by slice count, beside the slope of second order."""
    import pandas as pd

    from qrc_circuits.plotting import figure

    table = pd.DataFrame(rows).query("slices > 0 and largest > 0")
    labels = {"largest": "largest feature error", "relative": "RMS error / features' spread"}
    with figure(path, size=(9, 3.6)) as canvas:
        for axes, (column, label) in zip(canvas.subplots(1, 2), labels.items(), strict=True):
            axes.set(xlabel="Trotter slices per step", ylabel=label)
            if table.empty:
                continue
            for marker, (name, line) in zip("ox+", table.groupby("backend"), strict=False):
                axes.loglog(line.slices, line[column], marker=marker, ms=7, label=name)
            counts, last = table.slices.unique(), table.iloc[-1]
            guide = last[column] * (last.slices / counts) ** 2
            axes.loglog(counts, guide, ":", color="gray", label="second order")
            axes.set_xticks(counts, counts)
            axes.set_xticks([], minor=True)
            axes.legend()
