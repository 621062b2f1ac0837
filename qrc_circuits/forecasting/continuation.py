"""Finding where new rows join the ones that a model has seen."""

import numpy as np
import pandas as pd

from qrc_circuits.checks import Floats
from qrc_circuits.series.calendar import future_index

_TOLERANCE = 0.3  # of a step, by which a date may miss the grid
_TELLING_VALUES = 4  # a repeat of fewer different values may be chance


def rows_after(index: pd.Index, frame: pd.DataFrame, *, skip_seen: bool) -> pd.DataFrame:
    """Put labelled rows on the grid that continues ``index``."""
    # A third of a grid must be real, so a far-off date cannot make it huge.
    grid = index[-1:].append(future_index(index, 2 * len(index) + 3 * len(frame)))
    times, own, tolerance = grid, frame.index, None
    if isinstance(grid, pd.DatetimeIndex) and isinstance(own, pd.DatetimeIndex):
        step = (grid[1:] - grid[:-1]).min()
        tolerance = _TOLERANCE * step
        if step >= pd.Timedelta(hours=23):  # Days and months are told by the wall clock.
            times, own = grid.tz_localize(None), own.tz_localize(None)
    try:
        if tolerance is None:
            places = times.get_indexer(own)
        else:
            places = times.get_indexer(own, "nearest", tolerance=tolerance)
        seen = (places == 0) | (own < times[0])
    except TypeError:
        raise ValueError(
            f"The new times ({frame.index.dtype}) must be of the kind of the old ({index.dtype})."
        ) from None
    if seen.any() and not skip_seen:
        raise ValueError(
            f"These rows start at {frame.index.min()}, but must follow the last one seen, which "
            f"is at {index[-1]}."
        )
    new, places = frame[~seen], places[~seen]
    if (odd := (places < 0) | pd.Index(places).duplicated()).any():
        raise ValueError(
            f"The time {new.index[odd][0]} is repeated, or does not continue the series, whose "
            f"next time is {grid[1]}. Correct it, or fit a new model."
        )
    end = places.max(initial=0) + 1
    return new.set_axis(places).reindex(range(1, end)).set_axis(grid[1:end])


def count_seen(rows: Floats, tail: Floats, n_seen: int) -> int:
    """How many unlabelled rows were seen: all ``n_seen``, which end in ``tail``, or none."""
    if not len(rows):
        return 0
    end = n_seen + int(np.isfinite(rows).all(axis=1).argmax())
    # A few values may have been revised since.
    if len(rows) >= end and _same(rows[end - len(tail) : end], tail).mean() >= 0.9:
        return end
    for end in (np.flatnonzero(_same(rows, tail[-1:])) + 1).tolist():
        shared = rows[max(0, end - len(tail)) : end]
        if _same(shared, tail[-len(shared) :]).all() and len(np.unique(shared)) >= _TELLING_VALUES:
            raise ValueError(
                f"Row {end} of the new data and those before it repeat the last rows seen. Give "
                "the new rows alone, the whole series so far, or rows with dates."
            )
    return 0


def _same(first: Floats, second: Floats) -> Floats:
    return np.asarray(((first == second) | (np.isnan(first) & np.isnan(second))).all(axis=1))
