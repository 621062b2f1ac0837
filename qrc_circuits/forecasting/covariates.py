"""Lining covariates up with rows: by time where both have it, and otherwise one to one."""

import numpy as np
import pandas as pd

from qrc_circuits.checks import Floats, Integers
from qrc_circuits.forecasting.continuation import Seen
from qrc_circuits.forecasting.frames import has_times, same_kind
from qrc_circuits.forecasting.matching import repeats
from qrc_circuits.series.calendar import future_index


def for_training(side: pd.DataFrame, index: pd.Index, title: str, *, labelled: bool) -> Floats:
    """The covariates of the rows ``index``. ``labelled`` says that both came with an index."""
    if labelled and same_kind(side.index, index):
        covered = side.index.is_unique and index.isin(side.index).all()
        if covered:
            return np.asarray(side.reindex(index))
        if has_times(side.index):
            raise _mismatch(title, index, side)
    if len(side) != len(index):
        raise _mismatch(title, index, side)
    return np.asarray(side)


def for_rows(side: pd.DataFrame, index: pd.Index, places: Integers, seen: Seen) -> Floats:
    """The covariates of the rows ``index``, which lie at ``places`` on the model's timeline."""
    if not len(index):
        return np.empty((0, side.shape[1]))
    if has_times(index) and has_times(side.index) and same_kind(index, side.index):
        return for_training(side, index, seen.title, labelled=True)
    values = _at_places(side, places, seen)
    if values is None:
        raise _mismatch(seen.title, index, side)
    return values


def for_future(side: pd.DataFrame, times: pd.Index, seen: Seen) -> Floats:
    """The covariates at the ``times`` that follow the rows seen."""
    values = _at_places(side, np.arange(len(times)), seen)
    if values is None or np.isnan(values).any():
        raise ValueError(
            f"A forecast of {len(times)} steps needs the covariates {list(side.columns)} at each "
            f"time from {times[0]} to {times[-1]}; got {_span(side)}, or some are empty. Add "
            "those rows, with the target left empty, or lower the horizon."
        )
    return values


def _at_places(side: pd.DataFrame, places: Integers, seen: Seen) -> Floats | None:
    """Covariates with the model's times, one row per place, or those of the whole series."""
    rows = np.asarray(side)
    if seen.is_timeline_of(side.index):
        grid = seen.times.append(future_index(seen.times, max(0, places[-1] + 1)))
        kept = places >= -len(seen.times)
        times = grid[places[kept] + len(seen.times)]
        if not (side.index.is_unique and times[places[kept] >= 0].isin(side.index).all()):
            return None
        values = np.full((len(places), side.shape[1]), np.nan)
        values[kept] = side.reindex(times)
        return values
    if len(rows) == len(places):
        return rows
    for first in seen.first_places(rows):
        inside = first <= places[0] and places[-1] < first + len(rows)
        if inside and repeats(rows, first, seen.covariates):
            return np.asarray(rows[places - first])
    return None


def _mismatch(title: str, index: pd.Index, side: pd.DataFrame) -> ValueError:
    return ValueError(
        f"{title} has {_span(pd.DataFrame(index=index))}, and the covariates do not cover them "
        f"one to one: they have {_span(side)}. Give one row of covariates per row of the series, "
        "or index both by the same times."
    )


def _span(frame: pd.DataFrame) -> str:
    times = f" from {frame.index[0]} to {frame.index[-1]}" if has_times(frame.index) else ""
    return f"{len(frame):,} row(s){times}"
