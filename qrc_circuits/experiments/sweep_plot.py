"""The plot of a sweep: one setting along the axis, one as colours, and two more as panels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from qrc_circuits.experiments.trial import Task
from qrc_circuits.plotting import COLORS, draw_band, literal

_MOST_PANELS = 6  # each way
_MOST_LEGEND_ENTRIES = 12
_LONGEST_LABEL = 30


class SweepPlot:
    """Lays out the averages of a sweep. Settings that find no room are held at the best point.

    Parameters
    ----------
    averages
        As ``average`` gives them for the settings ``varied``.
    best
        The best point's settings, and its ``mean``.
    """

    def __init__(
        self, averages: pd.DataFrame, task: Task, varied: Sequence[str], best: Mapping[str, Any]
    ) -> None:
        self._task, self._varied, self._best = task, varied, best
        table = averages.dropna(subset="mean").assign(task=task.name)
        # The settings with the most values get the axis and the colours.
        keys = sorted(varied, key=lambda key: -table[key].nunique(dropna=False))
        keys = [key for key in keys if table[key].nunique(dropna=False) > 1] or keys[:1]
        self._x = task.x or (keys.pop(0) if keys else "task")
        self._colour = keys.pop(0) if keys else None
        panels = [key for key in keys if table[key].nunique(dropna=False) <= _MOST_PANELS][:2]
        self._held = [key for key in keys if key not in panels]
        self._table = table[_matches(table, {key: best[key] for key in self._held})]
        self._across, self._down = (self._values(key) for key in [*panels, None, None][:2])

    @property
    def size(self) -> tuple[float, float]:
        """The width and the height in inches."""
        return max(8, 2 + 3 * len(self._across)), max(4.2, 1 + 2.6 * len(self._down))

    def draw(self, canvas: Figure, title: str) -> None:
        """Draw the means, with bands of one standard deviation."""
        shape = len(self._down), len(self._across)
        grid = canvas.subplots(*shape, sharex=True, sharey=True, squeeze=False)
        lines = self._values(self._colour)
        colours = _colours(len(lines))
        for (row, column), axes in np.ndenumerate(grid):
            panel = self._down[row] | self._across[column]
            for line, colour in zip(lines, colours, strict=True):
                self._draw_line(axes, panel | line, colour)
            axes.set_title(literal(describe(panel, "\n")), fontsize="medium")
            axes.set(xlabel=literal(self._x), ylabel=literal(f"{self._task.y}, mean ± s.d."))
            axes.label_outer()
        self._scale_x(grid[0, 0])

        heading = [title]
        if self._varied:
            heading.append(f"★ {describe_best(self._task, self._varied, self._best)}")
        if self._held:
            heading.append(f"Drawn at {describe({key: self._best[key] for key in self._held})}")
        canvas.suptitle(literal("\n".join(heading)), fontsize="medium", wrap=True)
        if self._colour:
            shown = np.unique(np.linspace(0, len(lines) - 1, _MOST_LEGEND_ENTRIES).round())
            canvas.legend(
                [Line2D([], [], color=colours[int(k)], marker="o", markersize=3) for k in shown],
                [literal(_text(lines[int(k)][self._colour])) for k in shown],
                title=literal(self._colour),
                loc="outside right center",
            )

    def _draw_line(self, axes: Axes, settings: Mapping[str, Any], colour: Any) -> None:
        line = self._table[_matches(self._table, settings)]
        if line.empty:
            return
        if _is_numeric(self._table[self._x]):
            line = line.sort_values(self._x)
        best = line[_matches(line, {key: self._best[key] for key in self._varied})]
        if not _is_numeric(self._table[self._x]):
            names = self._table[self._x].map(lambda value: literal(_text(value)))
            line, best = (part.assign(**{self._x: names[part.index]}) for part in (line, best))
        draw_band(axes, line, self._x, None, color=colour)
        if self._varied:
            size = 13 if len(best) == 1 else 9
            axes.plot(best[self._x], best["mean"], "*", color=colour, ms=size, mec="k", zorder=3)

    def _scale_x(self, axes: Axes) -> None:
        x = self._table[self._x]
        if not _is_numeric(x):
            return
        if self._task.x is None and x.min() > 0 and x.max() >= 50 * x.min():
            axes.set_xscale("log")
        elif (x % 1 == 0).all():
            axes.locator_params("x", integer=True)

    def _values(self, key: str | None) -> list[dict[str, Any]]:
        """Each value of a setting, as a mapping. Without a setting there is one, which is empty."""
        if key is None:
            return [{}]
        values = self._table[key].drop_duplicates()
        return [{key: v} for v in (values.sort_values() if _is_numeric(values) else values)]


def describe(settings: Mapping[str, Any], separator: str = ", ") -> str:
    """Some settings in words."""
    return separator.join(f"{key} = {_text(value)}" for key, value in settings.items())


def describe_best(task: Task, varied: Sequence[str], best: Mapping[str, Any]) -> str:
    """Name the best point of a sweep."""
    score = f"{'Lowest' if task.lower_is_better else 'Highest'} mean {task.y}"
    over = f" over {task.x}" if task.x else ""
    return f"{score}{over}, {best['mean']:.3g}, at {describe({key: best[key] for key in varied})}"


def _text(value: Any) -> str:
    if pd.isna(value):
        return "none"
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 9]}…{text[-8:]}"


def _matches(table: pd.DataFrame, settings: Mapping[str, Any]) -> pd.Series:
    same = pd.Series(True, table.index)
    for key, value in settings.items():
        same &= table[key].isna() if pd.isna(value) else table[key] == value
    return same


def _is_numeric(values: pd.Series) -> bool:
    return bool(values.dtype.kind in "iuf" and values.notna().all())


def _colours(count: int) -> list[Any]:
    if count <= len(COLORS):
        return list(COLORS[:count])
    return list(colormaps["viridis"](np.linspace(0, 0.9, count)))
