"""Statistics of a sweep's rows, and the files in which results are handed over."""

import os
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import stdtrit

from qrc_circuits.checks import real_number
from qrc_circuits.experiments.grid import CONFIDENCES, Sweep, SweepLike
from qrc_circuits.experiments.keys import Point
from qrc_circuits.experiments.store import BUILT_IN, CIRCUITS
from qrc_circuits.experiments.sweep import run_sweeps
from qrc_circuits.experiments.sweep_plot import describe, draw_sweep
from qrc_circuits.experiments.table import matches
from qrc_circuits.experiments.workers import Workers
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
        The raw rows, as ``run_sweep`` returns them, and then any of the ``confirm_seed``.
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
        return len(self.rows.dropna(subset="error").drop_duplicates("key"))

    @property
    def circuits(self) -> list[str]:
        """The circuit that a tolerance chose for each reservoir of each realization."""
        chosen = self.rows.drop_duplicates("key").get(CIRCUITS, ())
        return [circuit for own in chosen if pd.notna(own) for circuit in own.split("; ")]

    def summary(self) -> dict[str, Any]:
        """The number of failures and the tables, for JSON."""
        tables = {name: table.to_dict("records") for name, table in self.tables.items()}
        return {"failed": self.failed, **tables}


def average(
    rows: pd.DataFrame,
    by: Sequence[str],
    y: str,
    x: str | None = None,
    *,
    confidence: float = 0.95,
) -> pd.DataFrame:
    """Average column ``y`` over realizations, for each value of the settings ``by`` and of ``x``.

    Each realization is first averaged over all else, such as its delays. So ``std`` is the spread
    between realizations, and ``n`` their number. ``failed`` counts those that have no value, and a
    point at which all failed keeps a row.

    ``std_error`` is std / √n. The mean's interval, from ``ci_low`` to ``ci_high``, is Student's at
    the level ``confidence``, with n − 1 degrees of freedom. One realization gives none.
    """
    level = (1 + real_number("confidence", confidence, *CONFIDENCES)) / 2
    failed = rows["error"].notna()
    point = rows.groupby([np.zeros(len(rows)), *by], sort=False, dropna=False).ngroup()
    axis = [rows[x]] if x else []
    draws = [rows[name] for name in _draws(rows)] or [rows.index]
    each = rows[y].astype(float).mask(failed).groupby([point, *axis, *draws]).mean().dropna()
    measures = each.groupby(level=[0, 1] if x else 0).agg(mean="mean", std="std", n="count")
    measures = measures.reset_index(1) if x else measures
    measures = measures.join(failed.groupby(point).sum().rename("failed"), how="right")
    n = measures["n"].fillna(0).astype(int)
    mean, error = measures["mean"], measures["std"] / np.sqrt(n)
    margin = stdtrit(n - 1, level) * error
    measures = measures.assign(n=n, std_error=error, ci_low=mean - margin, ci_high=mean + margin)
    settings = rows.loc[~point.duplicated(), list(by)].iloc[measures.index]
    return pd.concat([settings.reset_index(drop=True), measures.reset_index(drop=True)], axis=1)


def totals(rows: pd.DataFrame, by: Sequence[str], y: str) -> pd.DataFrame:
    """One row for each realization at each value of the settings ``by``, with its sum of ``y``.

    ``by`` should name all that varies. ``average`` and ``differences`` take the result as rows.
    """
    groups = rows.groupby([*dict.fromkeys([*by, *_draws(rows)])], sort=False, dropna=False)
    table = groups.agg({y: "sum", "error": "first"}).reset_index()
    return table.assign(**{y: table[y].where(table["error"].isna())})


def differences(
    rows: pd.DataFrame, by: Sequence[str], y: str, baseline: Mapping[str, Any], x: str | None = None
) -> pd.DataFrame:
    """The other rows, with the ``y`` of the settings ``baseline`` taken from their own.

    Each is paired with the baseline in the same realization, at the same ``x`` and the same other
    settings ``by``. So ``average`` of the result gives paired intervals, and ``n`` counts pairs.
    """
    is_baseline = matches(rows, baseline)
    if not is_baseline.any():
        raise ValueError(f"No row has {describe(baseline)}; give a baseline that was run.")
    pairs = [rows[key] for key in (*by, x, *_draws(rows)) if key and key not in baseline]
    reference = rows[y].where(is_baseline).groupby(pairs, dropna=False).transform("mean")
    return rows.assign(**{y: rows[y] - reference})[~is_baseline]


def _draws(rows: pd.DataFrame) -> list[str]:
    """The columns that tell realizations apart."""
    return [name for name in ("seed", "realization") if name in rows]


def report_sweep(
    sweep: SweepLike,
    rows: pd.DataFrame,
    out: str | os.PathLike[str],
    name: str = "sweep",
    **workers: Any,
) -> Report:
    """Summarise and plot a sweep's rows, and write ``name.csv``, ``.json``, ``.png``, ``.pdf``.

    The best point is the one with the best mean, taken over the task's own axis too. If the sweep
    has a ``confirm_seed``, that point is run on it, with the ``jobs``, ``scheduler`` or ``gpu``
    that ``run_sweep`` takes.
    """
    sweep = Sweep.of(sweep)
    task, varied = sweep.task, sweep.varied
    curves, scores = (_compare(sweep, rows, varied, x) for x in (task.x, None))
    tables = {"averages": curves[0]}
    overall = "totals" if task.adds_up else "means" if task.x else "averages"
    tables |= zip((overall, "differences"), scores, strict=False)
    if task.adds_up:
        tables["realizations"] = totals(rows, varied, task.y)
    ranked = average(rows, varied, task.y)
    if not ranked["n"].any():
        return publish(out, name, [sweep], rows, tables)

    ranked = ranked.sort_values("mean", ascending=task.lower_is_better, kind="stable")
    best = {key: ranked[key].iloc[0] for key in varied}
    conclusion, heading = None, name
    if varied:
        tables["best"] = ranked[[*varied, "mean"]].head(1)
        score = f"{'Lowest' if task.lower_is_better else 'Highest'} mean {task.y}"
        over = f" over {task.x}" if task.x else ""
        conclusion = f"{score}{over}, {ranked['mean'].iloc[0]:.3g}, at {describe(best)}"
        heading += f"\n★ {conclusion}"
    if sweep.confirm_seed is not None:
        fresh, confirmed = _confirm(sweep, ranked, out, Workers(**workers))
        tables |= zip(("confirmed", "confirmed_differences"), confirmed, strict=False)
        rows = pd.concat([rows, fresh], ignore_index=True)

    is_curve = sweep.plot["x"] == task.x
    y = f"total {task.y}" if task.adds_up and not is_curve else task.y
    labels = y, f"difference from {describe(sweep.baseline).removeprefix('point = ')}"
    drawn = zip(labels, curves if is_curve else scores, strict=False)
    shown = {label: table.dropna(subset="mean") for label, table in drawn}
    draw = partial(draw_sweep, sweep=sweep, tables=shown, best=best, heading=heading)
    return replace(publish(out, name, [sweep], rows, tables, draw), conclusion=conclusion)


def _compare(
    sweep: Sweep, rows: pd.DataFrame, shared: Sequence[str], x: str | None = None
) -> list[pd.DataFrame]:
    """The averages along ``x``, or else of the scores, and of their differences from any baseline.

    A pair has the same values of the settings ``shared``, but for those that make the baseline.
    """
    task, varied = sweep.task, sweep.varied
    parts = [totals(rows, varied, task.y) if task.adds_up and not x else rows]
    if sweep.baseline:
        parts.append(differences(parts[0], shared, task.y, sweep.baseline, x))
    return [average(part, varied, task.y, x, confidence=sweep.confidence) for part in parts]


def _confirm(
    sweep: Sweep, ranked: pd.DataFrame, out: str | os.PathLike[str], workers: Workers
) -> tuple[pd.DataFrame, list[pd.DataFrame]]:
    """Run the first of the ``ranked`` points on the other seed; give their rows and averages.

    The baseline gets its own best, as does each listed point beside a grid. So no side of a
    comparison is left untuned.
    """
    rivals = sweep.naming if len(sweep.varied) > 1 else []
    picks = ranked.groupby([matches(ranked, sweep.baseline), *rivals]).head(1)

    def is_picked(point: Point) -> bool:
        return bool(matches(picks, {key: point.columns[key] for key in sweep.varied}).any())

    again = copy(sweep)
    again.seed = int(sweep.confirm_seed or 0)
    (rows,) = run_sweeps([[again]], out, workers, keep=is_picked)
    return rows, _compare(sweep, rows, rivals)


def publish(
    out: str | os.PathLike[str],
    name: str,
    sweeps: Sequence[Sweep],
    rows: pd.DataFrame,
    tables: dict[str, pd.DataFrame],
    draw: Callable[[Figure], None] | None = None,
    size: tuple[float, float] = (8, 4),
) -> Report:
    """Write a result's four files. Those from other settings or code move to ``earlier/``."""
    codes = {sweep.named_points()[0].code for sweep in sweeps} - {BUILT_IN}
    keys = rows["key"].unique()
    study = digest(sorted([*keys, *codes]), 8)
    with result_files(out, name, ("json", "csv", "png", "pdf"), settings=study) as files:
        report = Report(rows, tables, files)
        summary = {"version": SUMMARY_VERSION, "study": study, **report.summary()}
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
