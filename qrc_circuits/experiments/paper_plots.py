"""The paper's figures, drawn from saved rows. Bands are one standard deviation."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from qrc_circuits.experiments import paper_tables as tables
from qrc_circuits.experiments.paper_tables import ANGLE, STRENGTH, WEIGHT
from qrc_circuits.plotting import COLORS, draw_band

_DELAY = r"Delay $\tau$"
_LOWEST_CAPACITY = 5e-5
_SYMBOLS = {WEIGHT: r"\lambda", STRENGTH: r"\Omega"}
_PAPER_MSE = {1.0: 1.8e-2, 0.5: 6.8e-3, 0.0: 2e-2}  # from the caption of the paper's Fig. 3


def residual_memory(canvas: Figure, rows: pd.DataFrame) -> None:
    """Fig. 2."""
    left, right = canvas.subplots(1, 2)
    table = tables.curves(rows, "memory", WEIGHT)
    _curves(left, table, WEIGHT, "delay", _DELAY)
    inset = left.inset_axes((0.22, 0.32, 0.45, 0.58))
    near = table[(table["delay"] - rows["residual_delay"].iloc[0]).abs() <= 3]
    for _, curve in near.groupby(WEIGHT, sort=False):
        draw_band(inset, curve, "delay", None)
    inset.set_ylim(bottom=0)
    inset.xaxis.set_major_locator(MaxNLocator(integer=True))
    inset.tick_params(labelsize="small")
    left.set_title(r"(a) Target $s_{k-\tau}$", loc="left")
    draw_band(right, tables.curves(rows, "product", WEIGHT, None), WEIGHT, None)
    right.set(xlabel=r"$\lambda$", ylabel="Capacity")
    delay = int(rows["product_delay"].max())
    right.set_title(rf"(b) Target $s_k\,s_{{k-{delay}}}$", loc="left")


def embedded_memory(canvas: Figure, rows: pd.DataFrame) -> None:
    """Fig. S3, with the same reservoir without memory qubits, which has no Ω."""
    _curves(canvas.subplots(), tables.curves(rows, "memory", STRENGTH), STRENGTH, "delay", _DELAY)


def santa_fe(canvas: Figure, rows: pd.DataFrame) -> None:
    """Fig. S4."""
    table = tables.curves(rows, "santa-fe", STRENGTH, "ahead")
    _curves(canvas.subplots(), table, STRENGTH, "ahead", "Steps ahead")


def backflow(canvas: Figure, rows: pd.DataFrame) -> None:
    """Fig. S2. Sums that are only round-off are counted, since a logarithmic axis has no zero."""
    axes = canvas.subplots()
    table = tables.backflow(rows)["backflow"]
    real = rows[rows["blp"] > rows["floor"]]
    spread = 0.04 * (real["realization"] / max(rows["realization"].max(), 1) - 0.5)
    axes.plot(real[STRENGTH] + spread, real["blp"], ".", alpha=0.35, label="One realization")
    largest = table[table["above_floor"] > 0]
    axes.plot(largest[STRENGTH], largest["largest"], "o-", label=r"Largest, $\mathcal{N}$")
    axes.set(xlabel=r"$\Omega$", ylabel="Sum of rises in trace distance", xlim=(-0.05, 1.05))
    axes.set_xticks(table[STRENGTH], [f"{value:g}" for value in table[STRENGTH]])
    if len(real):
        axes.set_yscale("log")
    top = axes.secondary_xaxis("top")
    top.set_xticks(table[STRENGTH], table["above_floor"].astype(str))
    top.set_xlabel(f"Realizations above round-off, of {table['n'].max()}")
    axes.legend(loc="upper right")


def bound(canvas: Figure, rows: pd.DataFrame) -> None:
    """Eq. 6. On a logarithmic axis, lines are medians and bands run between the quartiles."""
    axes = canvas.subplots()
    good = tables.finished(rows)
    memory = good[good["task"] == "memory"]
    lines: list[tuple[str, pd.DataFrame, str, dict[str, Any]]] = [
        (rf"$\lambda = {weight:g}$", group, "capacity", {"marker": "o", "markersize": 3})
        for weight, group in memory.groupby(WEIGHT, sort=False)
    ]
    envelope = good[good["task"] == "envelope"]
    lines.append(("Markovian bound", envelope, "envelope", {"color": "k", "linestyle": "--"}))
    for label, group, column, style in lines:
        quartiles = group.groupby("delay")[column].quantile([0.25, 0.5, 0.75]).unstack()
        (line,) = axes.plot(quartiles.index, quartiles[0.5], label=label, **style)
        band = quartiles.index, quartiles[0.25], quartiles[0.75]
        axes.fill_between(*band, color=line.get_color(), alpha=0.18, linewidth=0)
    noise = _LOWEST_CAPACITY, memory["floor"].max()
    axes.axhspan(*noise, color=COLORS[-1], alpha=0.1, linewidth=0, label="Under the noise floor")
    axes.set(xlabel=_DELAY, ylabel="Capacity", yscale="log", ylim=(_LOWEST_CAPACITY, 2))
    canvas.legend(loc="outside upper center", ncols=5, fontsize="small", columnspacing=1)


def forecasts(canvas: Figure, rows: pd.DataFrame) -> None:
    """Fig. 3 from the first start, for both signs of η, above the errors from all starts."""
    good = tables.finished(rows)
    angles, strengths = list(rows[ANGLE].unique()), list(rows[STRENGTH].unique())
    grid = canvas.subplots(
        len(strengths) + 1,
        len(angles),
        sharey="row",
        squeeze=False,
        height_ratios=[1] * len(strengths) + [1.5],
    )
    for (angle, strength), group in good.groupby([ANGLE, STRENGTH]):
        axes = grid[strengths.index(strength), angles.index(angle)]
        runs, (truth, *_) = tables.forecasts_and_truth(group)
        steps, mean, spread = np.arange(len(truth)) + 1, runs.mean(axis=0)[0], runs.std(axis=0)[0]
        axes.plot(steps, truth, color="k", linewidth=1, label="Mackey-Glass")
        axes.plot(steps, mean, linewidth=1.2, label="Mean forecast")
        axes.fill_between(steps, mean - spread, mean + spread, alpha=0.25, linewidth=0)
        axes.set(xlim=(0, len(truth)), ylim=(-0.1, 1.1))
        title = rf"$\Omega = {strength:g}$, $\eta = {angle / math.pi:+g}\,\pi$"
        axes.set_title(title, loc="left", fontsize="medium")
    for axes in grid[:-1, 0]:
        axes.set_ylabel("$s_k$")
    for axes in grid[-2]:
        axes.set_xlabel("Steps in closed loop")

    summary = tables.forecast_summary(rows)
    labels = {"mean": "Mean", "median": "Median", "averaged": "Of the mean forecast"}
    for axes, angle in zip(grid[-1], angles, strict=True):
        for number, (name, label) in enumerate(labels.items()):
            part = summary[(summary[ANGLE] == angle) & (summary["mse"] == name)]
            x = part[STRENGTH].map(strengths.index) + 0.14 * (number - 1)
            axes.vlines(x, part["low"], part["high"], color=COLORS[number + 1])
            axes.plot(x, part["value"], "osD"[number], color=COLORS[number + 1], label=label)
        reported = [_PAPER_MSE[strength] for strength in strengths]
        axes.plot(np.arange(len(strengths)) + 0.28, reported, "k*", markersize=8, label="Paper")
        axes.set_xticks(range(len(strengths)), [rf"$\Omega = {value:g}$" for value in strengths])
        axes.set(yscale="log", xlim=(-0.5, len(strengths) - 0.5))
        title = (
            rf"{good['start'].nunique()} starts, 95% intervals, $\eta = {angle / math.pi:+g}\,\pi$"
        )
        axes.set_title(title, loc="left", fontsize="medium")
    readout = f", at a ridge of {rows['ridge'].iloc[0]:g}" if "ridge" in rows else ""
    grid[-1, 0].set_ylabel(f"MSE{readout}")
    grid[-1, 0].yaxis.set(
        major_locator=LogLocator(subs=(1, 3)), major_formatter="{x:g}", minor_formatter=""
    )
    entries = {
        label: handle
        for axes in grid.flat
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    canvas.legend(entries.values(), entries.keys(), loc="outside upper center", ncols=len(entries))


def _curves(axes: Axes, table: pd.DataFrame, by: str, x: str, x_label: str) -> None:
    for value, curve in table.groupby(by, sort=False, dropna=False):
        label = "No memory qubits" if pd.isna(value) else f"${_SYMBOLS[by]} = {value:g}$"
        draw_band(axes, curve, x, label)
    axes.set(xlabel=x_label, ylabel="Capacity", ylim=(-0.02, 1.02))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.legend()
