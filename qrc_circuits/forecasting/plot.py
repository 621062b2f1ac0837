"""Plotting: one figure with history, backtest, forecast and intervals."""

import os
import textwrap
import warnings
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from qrc_circuits.forecasting.backtest import RESERVOIR
from qrc_circuits.forecasting.cleaning import level_shifts
from qrc_circuits.forecasting.report import ForecastReport, method_label
from qrc_circuits.forecasting.training import Backtest
from qrc_circuits.plotting import COLORS, figure, literal

_MAX_CURVES = 4
_HISTORY = "#333333"


def plot_forecast(report: ForecastReport, path: str | os.PathLike[str]) -> None:
    """Draw the first four series and columns, and the backtest error of every method."""
    backtest, stack = report.backtest, report.rows()[0]
    times = backtest.times if backtest else report.forecaster.live_.form.indexes
    curves = list(islice(report.curves(), _MAX_CURVES))
    n_rows = len(curves) + bool(backtest)
    with warnings.catch_warnings(), figure(path, size=(10, 0.4 + 3 * n_rows)) as canvas:
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        rows = canvas.subfigures(n_rows, squeeze=False)[:, 0]
        for row, (name, column, curve) in enumerate(curves):
            number, target = divmod(row, stack.n_targets)
            values = stack.parts()[number][:, target]
            values = values[-len(times[number]) :]
            history = pd.Series(values, _times(times[number])[-len(values) :])
            first = max(0, len(history) - max(5 * len(curve), 60))
            axes = rows[row].subplots()
            axes.plot(history.iloc[first:], color=_HISTORY, linewidth=1, label="history")
            if backtest:
                _draw_paths(axes, backtest, history.index, number, target, first)
            _draw_forecast(axes, curve, report.level)
            title = column if name is None else f"{name}: {column}"
            axes.set_title(literal(title)[:90], loc="left")
            _label_times(axes, history.index)
            if row == 0:
                axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, borderaxespad=0)
            if row == 0 and backtest:
                left, right = rows[-1].subplots(1, 2)
                _draw_whole(left, history, backtest.data.end[0])
                _draw_errors(right, backtest)


def _times(index: pd.Index) -> pd.Index:
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    return index.tz_localize(None) if isinstance(index, pd.DatetimeIndex) else index


def _label_times(axes: Axes, times: pd.Index) -> None:
    if isinstance(times, pd.DatetimeIndex):
        locator = dates.AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    else:
        axes.set_xlabel("step")


def _draw_forecast(axes: Axes, curve: pd.DataFrame, level: float) -> None:
    times, label = _times(curve.index), f"{level * 100:g}% interval"
    marker = "o" if len(curve) <= 30 else None
    axes.plot(times, curve["forecast"], color=COLORS[0], marker=marker, ms=3, label="forecast")
    band, width = (axes.vlines, 8) if len(curve) == 1 else (axes.fill_between, 0)
    band(times, curve["lower"], curve["upper"], color=COLORS[0], alpha=0.25, lw=width, label=label)


def _draw_paths(
    axes: Axes, backtest: Backtest, times: pd.Index, number: int, target: int, first: int
) -> None:
    """Draw backtest forecasts from position ``first`` on, skipping those that would overlap."""
    stack, origins = backtest.data.stack, backtest.data.backtest.origins
    label = "backtest forecasts"
    shifts = level_shifts(backtest.given, stack)[origins - 1, None]
    for origin, path in zip(origins, backtest.methods[RESERVOIR].paths + shifts, strict=True):
        start = stack.local[origin]
        if stack.series[origin] == number and start >= first:
            own = times[start : start + len(path)]
            style: Any = {"color": COLORS[1], "lw": 1, "marker": "o", "ms": 3, "markevery": [0]}
            axes.plot(own, path[: len(own), target], label=label, **style)
            first, label = start + len(path), ""


def _draw_whole(axes: Axes, history: pd.Series, split: int) -> None:
    axes.plot(history, color=_HISTORY, linewidth=0.5)
    axes.axvspan(history.index[split], history.index[-1], color=COLORS[1], alpha=0.15, lw=0)
    axes.set_title("Whole history, with the backtest shaded", loc="left")
    _label_times(axes, history.index)


def _draw_errors(axes: Axes, backtest: Backtest) -> None:
    data, splits = backtest.data, backtest.data.backtest
    pooled = data.unit.size > 1
    unit = data.unit[data.stack.series[splits.origins], None] if pooled else 1.0
    sizes = []
    for rank, (method, found) in enumerate(backtest.methods.items()):
        errors = np.abs(data.path_errors(splits.origins, found.paths, splits.end)) / unit
        by_step = pd.DataFrame(errors.swapaxes(1, 2).reshape(-1, splits.horizon))
        sizes.append(by_step.sum().cumsum() / by_step.count().cumsum())
        axes.plot(
            np.arange(1, splits.horizon + 1),
            sizes[-1],
            linewidth=1 if rank else 2.5,
            marker="o" if splits.horizon < 4 else None,
            label=textwrap.fill(method_label(method, found.uses_features), 24),
        )
    if 0 < 100 * np.nanmin(sizes) < np.nanmax(sizes):
        axes.set_yscale("log")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(
        xlabel="forecasts up to this many steps ahead",
        ylabel="MAE, in typical changes" if pooled else "MAE",
    )
    axes.set_title("Backtest error", loc="left")
    axes.legend(fontsize=8, loc="center left", bbox_to_anchor=(1, 0.5))
