"""A preset's error against the exact reference, as the number of slices grows."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from qrc_circuits.execution import Progress
from qrc_circuits.learning.presets import get_preset
from qrc_circuits.learning.resolver import Settings, Setup, resolve_grid

if TYPE_CHECKING:
    from qrc_circuits.backends.circuit_simulator import CircuitRunner


def convergence_cases(
    preset: str, changes: Settings, names: Sequence[str], slices: Sequence[int] | None
) -> list[Setup]:
    """A setup for each backend's name and slice count.

    Without ``slices`` there are five counts around the preset's, and on the first simulator the
    circuit that the tolerance chooses.
    """
    for key in changes.keys() & {"n_reservoirs", "backend", "trotter_steps"}:
        raise ValueError(
            f"{key} has no effect here: one reservoir is run on each --backend, at each --slices."
        )
    chosen = get_preset(preset)
    first = max(1, (chosen.trotter_steps or chosen.device_steps) // 4)
    counts = sorted(set(slices or [first * 2**k for k in range(5)]))
    points: list[dict[str, Any]] = []
    for name in dict.fromkeys(names):
        if name == "exact" and not slices:
            points.append({"backend": name})
        else:
            used = counts[:1] if name == "exact" else counts
            points += [{"backend": name, "trotter_steps": count} for count in used]
    by_default = not slices and not chosen.trotter_steps and "device" not in changes
    simulators = [name for name in ("fused", "aer") if name in names]
    if simulators and (by_default or "tolerance" in changes):
        points.append({"backend": simulators[0]})
    return resolve_grid(preset, changes, points)


def measure(
    cases: Sequence[Setup], n_points: int, seed: int, progress: Progress | None = None
) -> tuple[list[dict[str, Any]], dict[str, Any] | None]:
    """Drive the first reservoir with random inputs in each case.

    Returns a row for each fixed number of slices, and one for the chosen circuit, if any.
    """
    from qrc_circuits.analysis.comparison import compare_backends  # which imports Numba

    rng = np.random.default_rng(seed)
    model, observables = cases[0].draw_models(rng)[0], cases[0].observables
    backends = dict(enumerate(case.make_backend(seed) for case in cases))
    inputs = model.random_inputs(n_points, rng)
    results = compare_backends(model, backends, inputs, observables, progress)
    rows, chosen = [], None
    for case, (deviation, seconds) in zip(cases, results.values(), strict=True):
        slices = case.in_use().get("trotter_steps", 0)
        row = {"backend": case.settings["backend"], "slices": slices, **asdict(deviation)}
        row["ms_per_input"] = 1e3 * seconds
        if slices is None:
            runner = cast("CircuitRunner", case.make_backend(seed).compile(model, observables))
            chosen = row | {"slices": runner.formula.trotter_steps, "circuit": str(runner.formula)}
        else:
            rows.append(row)
    return rows, chosen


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
