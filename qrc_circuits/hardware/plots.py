"""Pictures of a device run: the plan's score against shots, and the result beside the twin."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from matplotlib.ticker import NullLocator, StrMethodFormatter

from qrc_circuits.checks import Floats
from qrc_circuits.plotting import COLORS, figure, literal

if TYPE_CHECKING:
    import pandas as pd

_SHOWN_POINTS = 100
_SHOWN_FEATURES = 5000


def plot_curve(
    curve: Mapping[int, float],
    planned: int,
    seconds: float,
    linear: float,
    title: str,
    path: str | os.PathLike[str],
) -> None:
    """Draw the twin's error against shots, with the ``planned`` shots and the baseline marked."""
    shots = list(curve)
    with figure(path, size=(6, 3.6)) as canvas:
        axes = canvas.subplots()
        axes.plot(shots, list(curve.values()), "o-", label="Twin")
        label = f"Planned: {seconds:,.0f} device seconds"
        axes.plot(planned, curve[planned], "D", markersize=8, label=label)
        axes.axhline(linear, color=COLORS[-1], linestyle=":", label="Linear regression, 12 lags")
        axes.set(xscale="log", xlabel="Shots per basis and time point", ylabel="Held-out NMSE")
        axes.set(ylim=(0, 1.1 * max(linear, *curve.values())))
        axes.set_xticks([n for n in shots if n == planned or not 1 / 2 < n / planned < 2])
        axes.xaxis.set(major_formatter=StrMethodFormatter("{x:,.0f}"), minor_locator=NullLocator())
        axes.set_title(literal(title))
        axes.legend()


def plot_result(
    table: "pd.DataFrame", features: Floats, twin: Floats | None, name: str, device: str, path: Path
) -> None:
    """Draw the first held-out predictions, and the measured features against the twin's."""
    shown = table.set_index("point").head(_SHOWN_POINTS)
    with figure(path, size=(9, 3.6)) as canvas:
        axes = canvas.add_subplot(1, 3, (1, 3 if twin is None else 2))
        axes.plot(shown["truth"], color=COLORS[-1], linewidth=1, label="Truth")
        axes.plot(shown["device"], "o", markersize=3.5, label=literal(device))
        axes.set(xlabel="Held-out point", ylabel=literal(name))
        if twin is not None:
            axes.plot(shown["twin"], "x", markersize=3.5, label="Twin")
            every = 1 + features.size // _SHOWN_FEATURES
            cloud = canvas.add_subplot(1, 3, 3)
            cloud.scatter(twin[::every], features[::every], s=1, alpha=0.4)
            cloud.axline((0, 0), slope=1, color=COLORS[-1], linewidth=0.8)
            cloud.set(xlabel="Feature on the twin", ylabel="Feature as measured")
        axes.legend(ncols=3, loc="lower left", bbox_to_anchor=(0, 1))
