"""Averages of a sweep's rows, and the files in which results are handed over."""

import json
import os
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qrc_circuits.experiments.study import Sweep
from qrc_circuits.plotting import figure, literal
from qrc_circuits.storage import digest, write_csv, write_json

SUMMARY_VERSION = 1
_MOST_LINES = 14


@dataclass(frozen=True, eq=False)
class Report:
    """What a sweep or a figure of the paper gave.

    Attributes
    ----------
    rows
        The raw rows, as ``run_sweep`` returns them.
    tables
        Summaries of the rows, by name.
    files
        The CSV of the rows, the JSON of the tables, and the plot as PNG and PDF.
    """

    rows: pd.DataFrame
    tables: dict[str, pd.DataFrame]
    files: list[Path]

    @property
    def failed(self) -> int:
        """The number of failed realizations."""
        return int(self.rows["error"].notna().sum())


def average(rows: pd.DataFrame, by: Sequence[str], y: str, x: str | None = None) -> pd.DataFrame:
    """Average column ``y`` over realizations, for each value of the settings ``by`` and of ``x``.

    Beside ``mean`` and ``std`` stand ``n``, the number of values, and ``failed``, the number of
    realizations that have none. A point at which all failed keeps a row.
    """
    tables = []
    groups = rows.groupby(list(by), sort=False, dropna=False) if by else [((), rows)]
    for values, group in groups:
        good = group[group["error"].isna()]
        parts = good.groupby(x) if x and len(good) else [(float("nan"), good)]
        tables += [
            dict(zip(by, values, strict=True))
            | ({x: position} if x else {})
            | {"mean": part[y].mean(), "std": part[y].std()}
            | {"n": len(part), "failed": len(group) - len(good)}
            for position, part in parts
        ]
    return pd.DataFrame(tables)


def draw_band(axes: Axes, table: pd.DataFrame, x: str, label: str | None, **style: Any) -> None:
    """Draw the means of an ``average`` with a band of one standard deviation."""
    position, mean, spread = table[x], table["mean"], table["std"].fillna(0)
    (line,) = axes.plot(position, mean, label=label, **{"marker": "o", "markersize": 3, **style})
    color = line.get_color()
    axes.fill_between(position, mean - spread, mean + spread, color=color, alpha=0.18, linewidth=0)


def report_sweep(
    sweep: Sweep, rows: pd.DataFrame, out: str | os.PathLike[str], name: str = "sweep"
) -> Report:
    """Average and plot the rows of a sweep, and write ``name.csv``, ``.json``, ``.png``, ``.pdf``.

    The plot has the task's own axis, such as the delay, or else the first setting of the grid.
    """
    task, varied = sweep.measurement, list(sweep.grid)
    table = average(rows, varied, task.y, task.x)

    def draw(canvas: Figure) -> None:
        axes = canvas.subplots()
        x = task.x or (varied[0] if varied else "task")
        shown = table.assign(task=task.name).dropna(subset="mean")
        numeric = shown[x].dtype.kind in "iuf" and shown[x].notna().all()
        shown = shown.sort_values(x) if numeric else shown.assign(**{x: shown[x].map(literal)})
        others = [key for key in varied if key != x]
        lines = shown.groupby(others, dropna=False) if others else [((), shown)]
        for number, (values, line) in enumerate(lines):
            label = ", ".join(f"{key} = {v}" for key, v in zip(others, values, strict=True))
            style = "-" if number % _MOST_LINES < _MOST_LINES // 2 else "--"
            draw_band(axes, line, x, literal(label), linestyle=style)
        axes.set(xlabel=literal(x), ylabel=literal(f"{task.y}, mean ± s.d."), title=literal(name))
        if others and 0 < len(lines) <= _MOST_LINES:
            canvas.legend(loc="outside right upper", fontsize="small")

    return publish(Path(out), name, rows, {"averages": table}, draw, (8, 4))


def publish(
    folder: Path,
    name: str,
    rows: pd.DataFrame,
    tables: dict[str, pd.DataFrame],
    draw: Callable[[Figure], None],
    size: tuple[float, float],
) -> Report:
    """Write a result's four files, first moving those from other settings to ``earlier/``."""
    files = [folder / f"{name}.{suffix}" for suffix in ("json", "csv", "png", "pdf")]
    report = Report(rows, tables, files)
    study = digest(sorted(set(rows["key"])), 8)
    set_aside(files, study)
    summary = {"version": SUMMARY_VERSION, "study": study, "failed": report.failed} | {
        title: json.loads(table.to_json(orient="records", double_precision=15))
        for title, table in tables.items()
    }
    write_json(files[0], summary)
    write_csv(rows, files[1])
    with figure(*files[2:], size=size) as canvas:
        if report.failed < len(rows):
            draw(canvas)
        if report.failed:
            notice = f"{report.failed:,} of {rows['key'].nunique():,} realizations failed"
            canvas.supxlabel(f"{notice} and are not drawn.", color="firebrick", fontsize="small")
    return report


def set_aside(files: Sequence[Path], study: str) -> None:
    """Move ``files`` to ``earlier/``, unless the first, a JSON file, names the same ``study``."""
    try:
        earlier = f"{int(json.loads(files[0].read_bytes())['study'], 16):08x}"
    except (OSError, ValueError, KeyError, TypeError):
        earlier = secrets.token_hex(4)
    if earlier == study:
        return
    # The JSON moves last, so that after a crash it still identifies the rest.
    for path in reversed(files):
        if path.exists():
            (path.parent / "earlier").mkdir(exist_ok=True)
            path.replace(path.parent / "earlier" / f"{path.stem}-{earlier}{path.suffix}")
