"""The paper's figures, each from its rows and tables. Bands are one standard deviation."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from qrc_circuits.experiments.paper_tables import ANGLE, STRENGTH, WEIGHT, Tables, curves
from qrc_circuits.plotting import draw_band

_DELAY = r"Delay $\tau$"
_LOWEST_CAPACITY = 5e-5
_PAPER_MSE = {1.0: 1.8e-2, 0.5: 6.8e-3, 0.0: 2e-2}  # from the caption of the paper's Fig. 3
_SUMMARIES = {"mean": "Mean", "median": "Median", "averaged": "Of the mean forecast"}


def residual_memory(canvas: Figure, rows: pd.DataFrame, tables: Tables) -> None:
    """Fig. 2, with the revival enlarged."""
    left, right = canvas.subplots(1, 2)
    table = curves(rows, "memory", WEIGHT, "delay")
    _draw_curves(left, table, WEIGHT, "delay")
    left.set(title=r"(a) Target $s_{k-\tau}$", xlabel=_DELAY)
    inset = left.inset_axes((0.22, 0.32, 0.45, 0.58))
    near = table[abs(table["delay"] - rows["residual_delay"].max()) <= 3]
    for _, curve in near.groupby(WEIGHT, sort=False):
        _draw_curve(inset, curve, "delay")
    inset.set(xticks=near["delay"].unique(), ylim=(0, None))
    _draw_curve(right, tables["product"], WEIGHT)
    title = rf"(b) Target $s_k\,s_{{k-{rows['product_delay'].max():g}}}$"
    right.set(title=title, xlabel="λ", ylabel="Capacity")


def embedded_memory(canvas: Figure, rows: pd.DataFrame, tables: Tables) -> None:
    """Fig. S3, with the same reservoir without memory qubits, which has no Ω."""
    axes = canvas.add_subplot(xlabel=_DELAY)
    _draw_curves(axes, curves(rows, "memory", STRENGTH, "delay"), STRENGTH, "delay")


def santa_fe(canvas: Figure, rows: pd.DataFrame, tables: Tables) -> None:
    """Fig. S4."""
    axes = canvas.add_subplot(xlabel="Steps ahead")
    _draw_curves(axes, curves(rows, "santa-fe", STRENGTH, "ahead"), STRENGTH, "ahead")


def backflow(canvas: Figure, rows: pd.DataFrame, tables: Tables) -> None:
    """Fig. S2. Sums that are only round-off are counted, since a logarithmic axis has no zero."""
    table, real = tables["backflow"], rows.query("blp > floor")
    axes = canvas.add_subplot(xlabel="Ω", ylabel="Sum of rises in trace distance")
    scatter = np.random.default_rng(0).uniform(-0.02, 0.02, len(real))
    axes.plot(real[STRENGTH] + scatter, real["blp"], ".", alpha=0.35, label="One realization")
    largest = real.groupby(STRENGTH)["blp"].max()
    axes.plot(largest, "o-", label=r"Largest, $\mathcal{N}$")
    axes.set(xticks=table[STRENGTH], yscale="log" if len(real) else "linear")
    top = axes.secondary_xaxis("top")
    top.set_xticks(table[STRENGTH], table["above_floor"])
    top.set_xlabel(f"Realizations above round-off, of {table['n'].max()}")
    axes.legend(loc="upper right")


def bound(canvas: Figure, rows: pd.DataFrame, tables: Tables) -> None:
    """Eq. 6. On a logarithmic axis, lines are medians and bands run between the quartiles."""
    axes = canvas.add_subplot(xlabel=_DELAY, ylabel="Capacity", yscale="log")
    for weight, own in rows.groupby(WEIGHT, sort=False):
        draw_band(axes, *_quartiles(own, "capacity"), marker="o", label=_label(WEIGHT, weight))
    draw_band(axes, *_quartiles(rows, "envelope"), color="k", ls="--", label="Markovian bound")
    noise = _LOWEST_CAPACITY, rows["floor"].max()
    axes.axhspan(*noise, color="0.93", zorder=0, label="Under the noise floor")
    axes.set_ylim(_LOWEST_CAPACITY, 2)
    canvas.legend(loc="outside upper center", ncols=5, fontsize="small", columnspacing=1)


def forecasts(canvas: Figure, rows: pd.DataFrame, tables: Tables) -> None:
    """Fig. 3 from the first start, for both signs of η, above the errors from all starts."""
    grid = canvas.subplots(4, 2, sharey="row", height_ratios=[1, 1, 1, 1.5])
    errors = tables["errors"]
    for (*above, below), (angle, own) in zip(grid.T, rows.groupby(ANGLE, sort=False), strict=True):
        sign = f"η = {angle / math.pi:+g} π"
        for axes, (strength, point) in zip(above, own.groupby(STRENGTH, sort=False), strict=True):
            _draw_forecasts(axes, point.query("start == 0"))
            axes.set(title=f"{_label(STRENGTH, strength)}, {sign}", ylabel="$s_k$")
        axes.set_xlabel("Steps in closed loop")
        _draw_errors(below, errors[errors[ANGLE] == angle])
        readout = f", at a ridge of {rows['ridge'].max():g}" if "ridge" in rows else ""
        below.set(title=f"All starts, 95% intervals, {sign}", ylabel=f"MSE{readout}")
    lines = [*axes.lines, *below.lines]
    canvas.legend(handles=lines, loc="outside upper center", ncols=len(lines))


def _draw_forecasts(axes: Axes, rows: pd.DataFrame) -> None:
    """The true series, and the mean of the realizations' forecasts of it."""
    runs, truth = (pd.DataFrame(list(rows[name])) for name in ("forecast", "truth"))
    steps, mean, spread = runs.columns + 1, runs.mean(), runs.std()
    axes.plot(steps, truth.mean(), "k", linewidth=1, label="Mackey-Glass")
    draw_band(axes, steps, mean, mean - spread, mean + spread, label="Mean forecast")


def _draw_errors(axes: Axes, errors: pd.DataFrame) -> None:
    """At each Ω, the summaries of the errors with their intervals, and then the paper's value."""
    for number, (name, label) in enumerate(_SUMMARIES.items()):
        part, colour = errors[errors["mse"] == name], f"C{number + 1}"
        x = np.arange(len(part)) + 0.14 * (number - 1)
        axes.vlines(x, part["low"], part["high"], color=colour)
        axes.plot(x, part["value"], "osD"[number], color=colour, label=label)
    axes.plot(x + 0.14, part[STRENGTH].map(_PAPER_MSE), "k*", label="Paper")
    axes.set_xticks(range(len(part)), [_label(STRENGTH, value) for value in part[STRENGTH]])
    axes.set_yscale("log")
    axes.yaxis.set(
        major_locator=LogLocator(subs=(1, 3)), major_formatter="{x:g}", minor_formatter=""
    )


def _draw_curves(axes: Axes, table: pd.DataFrame, by: str, x: str) -> None:
    for value, curve in table.groupby(by, sort=False, dropna=False):
        _draw_curve(axes, curve, x, _label(by, value))
    axes.set(ylabel="Capacity", ylim=(-0.02, 1.02))
    axes.locator_params("x", integer=True)
    axes.legend()


def _draw_curve(axes: Axes, curve: pd.DataFrame, x: str, label: str | None = None) -> None:
    mean, spread = curve["mean"], curve["std"]
    draw_band(axes, curve[x], mean, mean - spread, mean + spread, marker="o", label=label)


def _quartiles(rows: pd.DataFrame, y: str) -> list[pd.Series]:
    """The delays, and at each the median of ``y`` and its lower and upper quartile."""
    values = rows.groupby("delay")[y]
    median = values.median()
    return [median.index, median, values.quantile(0.25), values.quantile(0.75)]


def _label(setting: str, value: float) -> str:
    symbol = "λ" if setting == WEIGHT else "Ω"
    return "No memory qubits" if math.isnan(value) else f"{symbol} = {value:g}"
