"""A preset's error against the exact reference, as the number of slices grows."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import pandas as pd

from qrc_circuits.analysis.comparison import compare_backends
from qrc_circuits.backends.select import make_backend
from qrc_circuits.checks import one_of
from qrc_circuits.execution import Backend, Progress
from qrc_circuits.learning.presets import get_preset
from qrc_circuits.learning.settings import ReservoirSettings
from qrc_circuits.plotting import figure


def convergence_cases(
    preset: str,
    names: Sequence[str],
    slices: Sequence[int] | None,
    shots: int | None,
    device: str | None,
    seed: int,
) -> dict[tuple[str, int], Backend]:
    """A backend for each name and slice count; by default five counts around the preset's."""
    first = max(1, get_preset(preset).trotter_steps // 4)
    counts = sorted(slices or [first * 2**k for k in range(5)])
    return {
        (name, count): make_backend(
            name, trotter_steps=count, shots=shots, device=device, seed=seed
        )
        for name in names
        for count in ([0] if name == "exact" else counts)
    }


def measure(
    preset: str,
    changes: Mapping[str, Any],
    cases: Mapping[tuple[str, int], Backend],
    points: int,
    seed: int,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """Drive the preset's first reservoir with random inputs on each backend."""
    for name in changes:
        one_of("A setting", name, [field.name for field in fields(ReservoirSettings)])
    settings = ReservoirSettings(**{**get_preset(preset).settings, **changes})
    rng = np.random.default_rng(seed)
    model = settings.draw_models(rng)[0]
    results = compare_backends(
        model, cases, rng.uniform(size=points), settings.observables, progress
    )
    return pd.DataFrame(
        {"backend": name, "slices": count, **asdict(deviation), "ms_per_input": 1e3 * seconds}
        for (name, count), (deviation, seconds) in results.items()
    )


def plot_convergence(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Draw the absolute and the relative error by slice count."""
    labels = {"largest": "largest feature error", "relative": "RMS error / features' spread"}
    table = table[(table["slices"] > 0) & (table["largest"] > 0)]
    with figure(path, size=(9, 3.6)) as canvas:
        for axes, (column, label) in zip(canvas.subplots(1, 2), labels.items(), strict=True):
            axes.set(xlabel="Trotter slices per step", ylabel=label)
            if table.empty:
                continue
            for rank, (name, rows) in enumerate(table.groupby("backend", sort=False)):
                axes.loglog(rows["slices"], rows[column], "ox+"[rank % 3] + "-", ms=7, label=name)
            counts, last = table["slices"].unique(), table.iloc[-1]
            guide = last[column] * (last["slices"] / counts) ** 2
            axes.loglog(counts, guide, ":", color="gray", label="second order")
            axes.set_xticks(counts, counts)
            axes.set_xticks([], minor=True)
            axes.legend()
