"""The numbers behind each figure of the paper, from saved rows."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from qrc_circuits.checks import Floats
from qrc_circuits.experiments.results import average, totals

Tables: TypeAlias = dict[str, pd.DataFrame]

WEIGHT, STRENGTH, ANGLE = "residual_weight", "memory_strength", "swap_angle"
_RESAMPLES = 2000


def curves(rows: pd.DataFrame, task: str, by: str, x: str | None = None) -> pd.DataFrame:
    """The average capacity of one task, for each value of the setting ``by``."""
    return average(rows[rows["task"] == task], [by], "capacity", x)


def residual_memory(rows: pd.DataFrame) -> Tables:
    """Fig. 2: capacity around the revival, and for the product of two inputs."""
    revival = rows["residual_delay"].max()
    delays = [1, 4, revival - 1, revival, revival + 1]
    return {
        "capacity": _at(curves(rows, "memory", WEIGHT, "delay"), "delay", delays),
        "product": curves(rows, "product", WEIGHT),
    }


def embedded_memory(rows: pd.DataFrame) -> Tables:
    """Fig. S3: capacity at some delays, and summed over all of them."""
    by = ["memory", STRENGTH]
    return {
        "capacity": _at(average(rows, by, "capacity", "delay"), "delay", [2, 8, 12, 20]),
        "total": average(totals(rows, by, "capacity"), by, "capacity"),
    }


def santa_fe(rows: pd.DataFrame) -> Tables:
    """Fig. S4: capacity at some numbers of steps ahead."""
    table = curves(rows, "santa-fe", STRENGTH, "ahead")
    return {"capacity": _at(table, "ahead", [1, 5, 10, 20])}


def backflow(rows: pd.DataFrame) -> Tables:
    """Fig. S2: the largest and the typical sum of Eq. S4, and how many exceed round-off."""
    groups = rows.assign(above=rows["blp"] > rows["floor"]).groupby(STRENGTH, as_index=False)
    table = groups.agg(
        largest=("blp", "max"),
        median=("blp", "median"),
        floor=("floor", "max"),
        above_floor=("above", "sum"),
        n=("blp", "count"),
        failed=("error", "count"),
    )
    return {"backflow": table}


def bound(rows: pd.DataFrame) -> Tables:
    """Eq. 6: each memory curve against the envelope of its own Markovian step.

    A measured capacity carries sampling error, so it counts as above the envelope only when it
    exceeds it by more than the noise floor.
    """
    envelope = rows.groupby(["realization", "delay"])["envelope"].transform("first")
    above = _exceeds(rows["capacity"], envelope + rows["floor"])
    marked = rows.assign(above=above, revival=above.where(rows["delay"] == rows["residual_delay"]))
    table = (
        marked.query("task == 'memory'")
        .groupby(WEIGHT, sort=False, as_index=False)
        .agg(
            points_above=("above", "mean"),
            revivals_above=("revival", "sum"),
            n=("revival", "count"),
            failed=("realization", "nunique"),
        )
    )
    table["failed"] -= table["n"]
    table = table.astype({"revivals_above": int})
    return {"rate": average(rows.query("task == 'envelope'"), [], "rate"), "envelope": table}


def forecasts(rows: pd.DataFrame) -> Tables:
    """Fig. 3: errors with intervals, the paired comparison, and how often feedback was clipped."""
    marked = rows.assign(
        first=rows["mse"].where(rows["start"] == 0), any_clipped=_exceeds(rows["clipped"], 0)
    )
    runs = marked.groupby([ANGLE, STRENGTH], sort=False, as_index=False).agg(
        first_start_mse=("first", "mean"),
        steps_clipped=("clipped", "mean"),
        forecasts_clipped=("any_clipped", "mean"),
        n=("first", "count"),
        failed=("error", "count"),
    )
    errors, pairs = [], []
    for angle, at_angle in rows.dropna(subset="mse").groupby(ANGLE, sort=False):
        mse = {}
        for strength, own in at_angle.groupby(STRENGTH, sort=False):
            mse[strength] = table = own.pivot(index="realization", columns="start", values="mse")
            own = own.sort_values(["realization", "start"])
            misses = np.stack(own["forecast"]) - np.stack(own["truth"])
            summaries = {
                "mean": bootstrap(np.mean, table),
                "median": bootstrap(np.median, table),
                "averaged": bootstrap(_mse_of_mean, misses.reshape(*table.shape, -1)),
            }
            for name, summary in summaries.items():
                errors.append({ANGLE: angle, STRENGTH: strength, "mse": name, **summary})
        if {0.5, 1} <= mse.keys() and len(gaps := (mse[0.5] - mse[1]).dropna()):
            summaries = {
                "mean difference": bootstrap(np.mean, gaps),
                "median difference": bootstrap(np.median, gaps),
                "share won": bootstrap(np.mean, gaps < 0),
            }
            for name, summary in summaries.items():
                pairs.append({ANGLE: angle, "Ω = 0.5 against 1": name, **summary, "n": len(gaps)})
    return {"errors": pd.DataFrame(errors), "paired": pd.DataFrame(pairs), "runs": runs}


def bootstrap(statistic: Callable[[Any], Any], values: ArrayLike) -> dict[str, float]:
    """The ``statistic`` of values (realization, start, …), with its 95% percentile interval.

    Realizations and starts are both resampled, since all realizations share the starts. With only
    a few of either, the interval is rough.
    """
    table, rng = np.asarray(values), np.random.default_rng(0)
    draws = [rng.integers(n, size=(_RESAMPLES, n)) for n in table.shape[:2]]
    samples = [statistic(table[np.ix_(*drawn)]) for drawn in zip(*draws, strict=True)]
    low, high = np.percentile(samples, [2.5, 97.5])
    return {"value": statistic(table), "low": low, "high": high}


def _mse_of_mean(misses: Floats) -> Any:
    """The mean squared error of the forecasts once they are averaged over realizations."""
    return np.mean(misses.mean(axis=0) ** 2)


def _exceeds(values: pd.Series, limit: pd.Series | float) -> pd.Series:
    """1 where a value is above the limit and 0 where it is not, or missing where either is."""
    return np.sign(values - limit).clip(0)


def _at(table: pd.DataFrame, x: str, positions: list[int]) -> pd.DataFrame:
    """Keep some positions of an ``average``, and the curves that failed altogether."""
    return table[table[x].isin(positions) | (table["n"] == 0)]
