"""Plotting: one figure with history, backtest, forecast and intervals."""

import os
import textwrap
import warnings

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes

from qrc_circuits.forecasting.backtest import RESERVOIR, Backtest
from qrc_circuits.forecasting.cleaning import level_shifts
from qrc_circuits.forecasting.report import ForecastReport, method_label
from qrc_circuits.plotting import figure, literal

_MAX_CURVES = 4
_HISTORY = "#333333"
_FORECAST = "C0"
_BACKTEST = "C1"


def plot_forecast(report: ForecastReport, path: str | os.PathLike[str]) -> None:
    """Draw the first four series and columns, and the backtest error of every method."""
    backtest = report.backtest
    curves = list(report.curves.items())[:_MAX_CURVES]
    n_rows = len(curves) + bool(backtest)
    with (
        warnings.catch_warnings(),
        rc_context({"date.converter": "concise", "axes.titlelocation": "left"}),
        figure(path, size=(10, 0.4 + 3 * n_rows)) as canvas,
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        rows = canvas.subfigures(n_rows, squeeze=False).flat
        for row, ((name, column), curve) in enumerate(curves):
            number, target = divmod(row, report.given.n_targets)
            times = _times(report.times[number])
            values = report.given.parts[number][-len(times) :, target]
            history = pd.Series(values, times[-len(values) :])
            first = max(0, len(history) - max(5 * len(curve), 60))
            axes = rows[row].subplots()
            axes.plot(history.iloc[first:], color=_HISTORY, linewidth=1, label="history")
            if backtest:
                _draw_paths(axes, backtest, history.index, number, target, first)
            _draw_forecast(axes, curve, report.level)
            axes.set_title(literal(column if name is None else f"{name}: {column}")[:90])
            if row == 0:
                axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, borderaxespad=0)
                if backtest:
                    left, right = rows[-1].subplots(ncols=2)
                    _draw_whole(left, history, backtest.data.end[0])
                    _draw_errors(right, backtest)


def _times(index: pd.Index) -> pd.Index:
    match index:
        case pd.PeriodIndex():
            return index.to_timestamp()
        case pd.DatetimeIndex():
            return index.tz_localize(None)
    return index


def _draw_forecast(axes: Axes, curve: pd.DataFrame, level: float) -> None:
    times = _times(curve.index)
    values, lower, upper = curve.to_numpy().T
    axes.plot(times, values, ".-" if len(curve) <= 30 else "-", color=_FORECAST, label="forecast")
    label = f"{level * 100:g}% interval"
    band, width = (axes.vlines, 8) if len(curve) == 1 else (axes.fill_between, 0)
    band(times, lower, upper, color=_FORECAST, alpha=0.25, lw=width, label=label)


def _draw_paths(
    axes: Axes, backtest: Backtest, times: pd.Index, number: int, target: int, first: int
) -> None:
    """Draw backtest forecasts from position ``first`` on, skipping those that would overlap."""
    stack = backtest.data.stack
    shifts = level_shifts(backtest.given, stack)
    label = "backtest forecasts"
    origins = backtest.data.backtest.origins
    for origin, path in zip(origins, backtest.methods[RESERVOIR].paths, strict=True):
        start = stack.local[origin]
        if stack.series[origin] == number and start >= first:
            first = start + len(path)
            own = times[start:first]
            values = (path + shifts[origin - 1])[: len(own), target]
            axes.plot(own, values, ".-", color=_BACKTEST, lw=1, markevery=[0], label=label)
            label = ""


def _draw_whole(axes: Axes, history: pd.Series, split: int) -> None:
    axes.plot(history, color=_HISTORY, linewidth=0.5)
    axes.axvspan(*history.index[[split, -1]], color=_BACKTEST, alpha=0.15, lw=0)
    axes.set_title("Whole history, with the backtest shaded")


def _draw_errors(axes: Axes, backtest: Backtest) -> None:
    data = backtest.data
    splits = data.backtest
    pooled = data.unit.size > 1
    errors = pd.DataFrame(index=1 + np.arange(splits.horizon))
    for method, found in backtest.methods.items():
        sizes = data.sizes(splits.origins, found.paths, splits.end) * (1 if pooled else data.unit)
        by_step = pd.DataFrame(np.concatenate(sizes.mT), columns=errors.index)
        label = textwrap.fill(method_label(method, found.uses_features), 24)
        errors[label] = by_step.sum().cumsum() / by_step.count().cumsum()
    errors.plot(
        ax=axes,
        title="Backtest error",
        xlabel="forecasts up to this many steps ahead",
        ylabel="MAE, in typical changes" if pooled else "MAE",
        logy=bool(0 < 100 * np.nanmin(errors) < np.nanmax(errors)),
        style="o-" if splits.horizon < 4 else "-",
    )
    axes.lines[0].set_linewidth(3)
    axes.locator_params("x", integer=True, min_n_ticks=1)
    axes.legend(fontsize=8, loc="center left", bbox_to_anchor=(1, 0.5))
