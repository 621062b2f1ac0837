"""The plot of a sweep: one setting along the axis, one as colours, and two more as panels."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from qrc_circuits.experiments.grid import PLOT_PLACES, Sweep
from qrc_circuits.experiments.table import matches
from qrc_circuits.plotting import COLORS, draw_band, literal

_MOST_LEGEND_ENTRIES = 12
_LONGEST_LABEL = 30


def draw_sweep(
    canvas: Figure,
    sweep: Sweep,
    tables: Mapping[str, pd.DataFrame],
    best: Mapping[str, Any],
    heading: str,
) -> None:
    """Draw averages as ``sweep.plot`` asks. Settings that find no room are held at ``best``.

    ``tables`` holds the means and perhaps their differences from a baseline, by their axes' labels.
    """
    options = sweep.plot
    means, *_ = tables.values()
    has_title = options["title"]
    heading = heading if has_title else ""
    places = [options[place] for place in PLOT_PLACES]
    if held := {key: value for key, value in best.items() if key not in places}:
        heading += f"\nDrawn at {describe(held)}"
    ticks, lines, columns, panels = (_values(means, key) for key in places)
    x, coloured = options["x"], options["colour"]
    is_numeric = x is not None and _is_numeric(means[x])
    colours: Any = COLORS[: len(lines)]
    if len(lines) > len(COLORS):
        colours = colormaps["viridis"](np.linspace(0, 0.9, len(lines)))
    band = options.get("band", "interval" if sweep.baseline else "std")
    band_names = {"std": "s.d.", "std_error": "s.e.", "interval": f"{100 * sweep.confidence:g}% CI"}

    rows = list(product(panels, tables))
    canvas.set_size_inches(max(8, 2 + 3 * len(columns)), max(4.2, 1 + 2.6 * len(rows)))
    share: Any = "row" if sweep.baseline else True
    grid = canvas.subplots(len(rows), len(columns), sharex=True, sharey=share, squeeze=False)
    for axes, ((panel, label), column) in zip(grid.flat, product(rows, columns), strict=True):
        is_mean = tables[label] is means
        table = tables[label].sort_values(x) if is_numeric else tables[label]
        for number, settings in enumerate(lines):
            line = table[matches(table, held | panel | column | settings)]
            mean, colour = line["mean"], colours[number]
            width = line["ci_high"] - mean if band == "interval" else line[band]
            if is_numeric:
                position = line[x]
                draw_band(axes, position, mean, mean - width, mean + width, marker="o", c=colour)
            else:  # Names have nothing between them, so they get bars, side by side.
                shift = 0.4 * ((number + 0.5) / len(lines) - 0.5)
                position = shift + sum(k * matches(line, tick) for k, tick in enumerate(ticks))
                axes.errorbar(position, mean, width, fmt="o", color=colour)
            if best and has_title and is_mean:
                is_best = matches(line, best)
                axes.plot(position[is_best], mean[is_best], "*", c=colour, ms=11, mec="k", zorder=3)
        if is_mean:
            axes.set_title(literal(describe(panel | column, "\n")), fontsize="medium")
            axes.set_yscale(options.get("y_scale", "linear"))
        else:
            axes.axhline(0, color="k", linewidth=0.8)
        axes.set(xlabel=literal(x or ""), ylabel=literal(f"{label}\nmean ± {band_names[band]}"))
        axes.label_outer()

    if not is_numeric:
        axes.set_xticks(range(len(ticks)), _labels(ticks))
        axes.set_xlim(-0.5, len(ticks) - 0.5)
    else:
        is_wide = x != sweep.task.x and 0 < 50 * means[x].min() <= means[x].max()
        if options.get("x_scale", "log" if is_wide else None) == "log":
            axes.set_xscale("log")
        elif (means[x] % 1 == 0).all():
            axes.locator_params("x", integer=True)
    canvas.suptitle(literal(heading.strip()), fontsize="medium", wrap=True)
    if coloured:
        step = math.ceil(len(lines) / _MOST_LEGEND_ENTRIES)
        canvas.legend(
            [Line2D([], [], color=colour, marker="o", markersize=3) for colour in colours[::step]],
            _labels(lines[::step]),
            title=literal(coloured),
            loc="outside right center",
        )


def _values(table: pd.DataFrame, key: str | None) -> list[dict[str, Any]]:
    """Each value of a setting, as a mapping. Without a setting there is one, which is empty."""
    if key is None:
        return [{}]
    values = table[key].drop_duplicates()
    return [{key: v} for v in (values.sort_values() if _is_numeric(values) else values)]


def describe(settings: Mapping[str, Any], separator: str = ", ") -> str:
    """Some settings in words."""
    return separator.join(f"{key} = {_text(value)}" for key, value in settings.items())


def _labels(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    return [literal("".join(map(_text, own.values()))) for own in settings]


def _text(value: Any) -> str:
    if pd.isna(value):
        return "none"
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 9]}…{text[-8:]}"


def _is_numeric(values: pd.Series) -> bool:
    return bool(values.dtype.kind in "iuf" and values.notna().all())
