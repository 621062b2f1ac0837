"""Averages of a sweep's rows, and the files in which results are handed over."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from qrc_circuits.experiments.grid import Sweep, SweepLike
from qrc_circuits.experiments.store import BUILT_IN, CIRCUITS
from qrc_circuits.experiments.sweep_plot import SweepPlot, describe_best
from qrc_circuits.experiments.table import per_realization
from qrc_circuits.plotting import figure
from qrc_circuits.result_files import result_files
from qrc_circuits.storage import digest, plain_data, write_csv, write_json

SUMMARY_VERSION = 1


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
        The JSON of the tables, the CSV of the rows, and the plot as PNG and PDF.
    conclusion
        The best point of a sweep's grid in words, if there is one.
    """

    rows: pd.DataFrame
    tables: dict[str, pd.DataFrame]
    files: list[Path]
    conclusion: str | None = None

    @property
    def failed(self) -> int:
        """The number of failed realizations."""
        return int(self.rows["error"].notna().sum())

    @property
    def circuits(self) -> list[str]:
        """The circuit that a tolerance chose for each reservoir of each realization."""
        if CIRCUITS not in self.rows:
            return []
        chosen = per_realization(self.rows, CIRCUITS).dropna()
        return [circuit for own in chosen for circuit in own.split("; ")]


def average(rows: pd.DataFrame, by: Sequence[str], y: str, x: str | None = None) -> pd.DataFrame:
    """Average column ``y`` over realizations, for each value of the settings ``by`` and of ``x``.

    Each realization is first averaged over all else, such as its delays. So ``std`` is the spread
    between realizations, and ``n`` their number. ``failed`` counts those that have no value, and a
    point at which all failed keeps a row.
    """
    failed = rows["error"].notna()
    point = rows.groupby([np.zeros(len(rows)), *by], sort=False, dropna=False).ngroup()
    axis = [rows[x]] if x else []
    draws = [rows[name] for name in ("seed", "realization") if name in rows] or [rows.index]
    each = rows[y].astype(float).mask(failed).groupby([point, *axis, *draws]).mean().dropna()
    measures = each.groupby(level=[0, 1] if x else 0).agg(mean="mean", std="std", n="count")
    measures = measures.reset_index(1) if x else measures
    measures = measures.join(failed.groupby(point).sum().rename("failed"), how="right")
    measures["n"] = measures["n"].fillna(0).astype(int)
    first = ~point.duplicated()
    settings = rows.loc[first, list(by)].iloc[measures.index]
    return pd.concat([settings.reset_index(drop=True), measures.reset_index(drop=True)], axis=1)


def report_sweep(
    sweep: SweepLike, rows: pd.DataFrame, out: str | os.PathLike[str], name: str = "sweep"
) -> Report:
    """Average and plot the rows of a sweep, and write ``name.csv``, ``.json``, ``.png``, ``.pdf``.

    The best point is the one with the best mean, taken over the task's own axis too.
    """
    sweep = Sweep.of(sweep)
    task, varied = sweep.measurement, list(sweep.grid)
    tables = {"averages": average(rows, varied, task.y, task.x)}
    scores = average(rows, varied, task.y).dropna(subset="mean")
    if scores.empty:
        return publish(out, name, [sweep], rows, tables, None, (8, 4))
    scores = scores.sort_values("mean", ascending=task.lower_is_better, kind="stable")
    best = scores[[*varied, "mean"]].head(1)
    (point,) = best.to_dict("records")
    plot = SweepPlot(tables["averages"], task, varied, point)
    if varied:
        tables["best"] = best
    report = publish(out, name, [sweep], rows, tables, lambda on: plot.draw(on, name), plot.size)
    return replace(report, conclusion=describe_best(task, varied, point) if varied else None)


def publish(
    out: str | os.PathLike[str],
    name: str,
    sweeps: Sequence[Sweep],
    rows: pd.DataFrame,
    tables: dict[str, pd.DataFrame],
    draw: Callable[[Figure], None] | None,
    size: tuple[float, float],
) -> Report:
    """Write a result's four files. Those from other settings or code move to ``earlier/``."""
    codes = {sweep.named_points()[0].code for sweep in sweeps} - {BUILT_IN}
    keys = per_realization(rows, "key")
    study = digest(sorted([*keys, *codes]), 8)
    with result_files(out, name, ("json", "csv", "png", "pdf"), settings=study) as files:
        report = Report(rows, tables, files)
        summary = {"version": SUMMARY_VERSION, "study": study, "failed": report.failed}
        summary |= {title: table.to_dict("records") for title, table in tables.items()}
        write_json(files[0], plain_data(summary, finite=True))
        write_csv(rows, files[1])
        with figure(*files[2:], size=size) as canvas:
            if draw:
                draw(canvas)
            if report.failed:
                notice = (
                    f"{report.failed:,} of {len(keys):,} realizations failed and are not drawn."
                )
                canvas.supxlabel(notice, color="firebrick", fontsize="small")
    return report
