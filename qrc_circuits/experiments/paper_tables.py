"""The numbers behind each figure of the paper, from saved rows."""

from typing import TypeAlias

import numpy as np
import pandas as pd

from qrc_circuits.analysis.forecast_errors import forecast_errors, paired_errors
from qrc_circuits.checks import Floats
from qrc_circuits.experiments.results import average, totals

Tables: TypeAlias = dict[str, pd.DataFrame]

WEIGHT, STRENGTH, ANGLE = "residual_weight", "memory_strength", "swap_angle"


def curves(rows: pd.DataFrame, task: str, by: str, x: str | None = "delay") -> pd.DataFrame:
    """The average capacity of one task, for each value of the setting ``by``."""
    return average(rows[rows["task"] == task], [by], "capacity", x)


def finished(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows of the realizations that did not fail."""
    return rows[rows["error"].isna()]


def forecasts_and_truth(rows: pd.DataFrame) -> tuple[Floats, Floats]:
    """One point's forecasts (realization, start, step), and the true series (start, step)."""
    runs = [run for _, run in rows.sort_values("start").groupby("realization")]
    return np.array([list(run["forecast"]) for run in runs]), np.stack(runs[0]["truth"])


def residual_memory(rows: pd.DataFrame) -> Tables:
    """Fig. 2: capacity around the revival, and for the product of two inputs."""
    revival = rows["residual_delay"].iloc[0]
    delays = [1, 4, revival - 1, revival, revival + 1]
    return {
        "capacity": _at(curves(rows, "memory", WEIGHT), "delay", delays),
        "product": curves(rows, "product", WEIGHT, None),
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
    envelopes = rows[rows["task"] == "envelope"]
    paired = rows[rows["task"] == "memory"].drop(columns="envelope")
    paired = paired.merge(
        envelopes[["realization", "delay", "envelope"]].dropna(), "left", ["realization", "delay"]
    )
    paired["above"] = _exceeds(paired["capacity"], paired["envelope"] + paired["floor"])
    paired["revival"] = paired["above"].where(paired["delay"] == paired["residual_delay"])
    table = paired.groupby(WEIGHT, sort=False, as_index=False).agg(
        points_above=("above", "mean"),
        revivals_above=("revival", "sum"),
        n=("revival", "count"),
        failed=("realization", "nunique"),
    )
    table["failed"] -= table["n"]
    table = table.astype({"revivals_above": int})
    return {"rate": average(envelopes, [], "rate"), "envelope": table}


def forecast_summary(rows: pd.DataFrame) -> pd.DataFrame:
    """The mean and median error, and that of the averaged forecast, over all starts."""
    return pd.DataFrame(
        {ANGLE: angle, STRENGTH: strength, "mse": name, **estimate._asdict()}
        for (angle, strength), group in finished(rows).groupby([ANGLE, STRENGTH], sort=False)
        for name, estimate in forecast_errors(*forecasts_and_truth(group)).items()
    )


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
    pairs = []
    for angle, group in finished(rows).groupby(ANGLE, sort=False):
        half, full = (group[group[STRENGTH] == strength] for strength in (0.5, 1.0))
        if shared := set(half["realization"]) & set(full["realization"]):
            half, full = (part[part["realization"].isin(shared)] for part in (half, full))
            estimates = paired_errors(forecasts_and_truth(half)[0], *forecasts_and_truth(full))
            pairs += [
                {ANGLE: angle, "Ω = 0.5 against 1": name, **estimate._asdict(), "n": len(shared)}
                for name, estimate in estimates.items()
            ]
    return {"errors": forecast_summary(rows), "paired": pd.DataFrame(pairs), "runs": runs}


def _exceeds(values: pd.Series, limit: pd.Series | float) -> pd.Series:
    """1 where a value is above the limit and 0 where it is not, or missing where either is."""
    return np.sign(values - limit).clip(0)


def _at(table: pd.DataFrame, x: str, positions: list[int]) -> pd.DataFrame:
    """Keep some positions of an ``average``, and the curves that failed altogether."""
    return table[table[x].isin(positions) | (table["n"] == 0)]
