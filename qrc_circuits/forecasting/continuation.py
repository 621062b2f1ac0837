"""The one rule for where given rows lie on the timeline of a fitted model.

Times decide where there are any, and otherwise the values do. Whatever overlaps the stored rows
must agree with them, but for a few revisions. What cannot be told is refused.

A *place* counts steps from the end of the rows seen: the last is −1, and the first new one is 0.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from qrc_circuits.checks import Floats, Integers
from qrc_circuits.forecasting.frames import has_times, same_kind
from qrc_circuits.series.calendar import future_index, is_dated

_DATE_TOLERANCE = 0.3  # of a step, by which a date may miss the grid
_TELLING_VALUES = 4  # a repeat of fewer different values may be chance
_FEW_REVISIONS = 2  # so many may always differ, as when only the corrected rows are given
_COMPARED_ROWS = 60


@dataclass(frozen=True, eq=False)
class Seen:
    """What a model knows of one series. The fields are as in ``DataForm``.

    ``targets`` and ``covariates`` are its stored last rows.
    """

    title: str
    times: pd.Index
    length: int
    next_label: int | None
    labelled: bool
    targets: Floats
    covariates: Floats

    def is_timeline_of(self, index: pd.Index) -> bool:
        """Whether ``index`` holds times of this series, and not a numbering of its own."""
        if not (self.labelled and has_times(index) and same_kind(index, self.times)):
            return False
        return is_dated(index) or index[0] != self.next_label

    def first_places(self, rows: Floats) -> list[int]:
        """Where rows without times would begin, if they were the whole series so far."""
        skipped = [int(np.isfinite(rows).all(axis=1).argmax())]
        if isinstance(self.times, pd.RangeIndex) and self.times.step == 1:
            skipped.append(self.times.stop - self.length)
        return [-self.length - count for count in skipped]


def find_places(frame: pd.DataFrame, seen: Seen, *, may_overlap: bool) -> Integers:
    """The place of each row of targets."""
    rows = frame.to_numpy()
    if not len(rows):
        return np.zeros(0, np.int64)
    if not seen.is_timeline_of(frame.index):
        return np.arange(len(rows)) + (_first_place_by_values(rows, seen) if may_overlap else 0)
    places = _places_by_time(frame.index, seen)
    if places[0] >= 0:
        return places
    if not may_overlap:
        raise ValueError(
            f"These rows start at {frame.index[0]}, but must follow the last one seen, which is "
            f"at {seen.times[-1]}."
        )
    given, stored = overlap(rows, places, seen.targets)
    numbering = "" if is_dated(frame.index) else " If these are new rows, pass them as an array."
    if places[-1] < 0 and not len(given):
        raise ValueError(
            f"{seen.title} ends at {frame.index[-1]}, long before the last row seen, at "
            f"{seen.times[-1]}. Give the later rows too, or fit a new model.{numbering}"
        )
    equal, different = count_agreement(given, stored)
    if different > max(_FEW_REVISIONS, equal):
        raise ValueError(
            f"{seen.title} is not the one that the model has seen: {different} of the "
            f"{len(given)} rows that both have are different. Check the file and the column, or "
            f"fit a new model.{numbering}"
        )
    return places


def overlap(rows: Floats, places: Integers, stored: Floats) -> tuple[Floats, Floats]:
    """The given and the stored rows at the places where both have every value."""
    inside = (places < 0) & (places >= -len(stored))
    given, stored = rows[inside], stored[places[inside]]
    both = np.isfinite(given).all(axis=1) & np.isfinite(stored).all(axis=1)
    return given[both], stored[both]


def count_agreement(given: Floats, stored: Floats) -> tuple[int, int]:
    """How many rows are equal but for rounding, and how many are not.

    Rows that equal the commonest one do not count as equal: any two series of mostly zeros would.
    """
    if not len(given):
        return 0, 0
    equal = (np.abs(given - stored) <= _tolerance(given, stored)).all(axis=1)
    _, kinds, counts = np.unique(stored, axis=0, return_inverse=True, return_counts=True)
    common = counts[kinds.ravel()] > max(1, len(stored) / 2)
    return int((equal & ~common).sum()), int((~equal).sum())


def repeats(rows: Floats, first_place: int, stored: Floats) -> bool:
    """Whether rows that begin at this place are, by their values alone, the stored ones."""
    given, stored = overlap(rows, first_place + np.arange(len(rows)), stored)
    equal, different = count_agreement(given, stored)
    return len(given) > 0 and different <= equal / 3


def _places_by_time(index: pd.Index, seen: Seen) -> Integers:
    """Times before those that the model keeps all get one place, further back than any."""
    # A third of a grid must be real, so a far-off date cannot make it huge.
    most = 2 * seen.length + 3 * len(index)
    try:
        n_new = int((_clock(index, seen.times) > _clock(seen.times, seen.times)[-1]).sum())
        while True:
            grid = seen.times.append(future_index(seen.times, n_new + 1))
            times, own = _clock(grid, seen.times), _clock(index, seen.times)
            if times[-1] >= own[-1] or n_new >= most:
                break
            n_new += 1 + n_new // 4
        if isinstance(times, pd.DatetimeIndex) and isinstance(own, pd.DatetimeIndex):
            tolerance = _DATE_TOLERANCE * (times[1:] - times[:-1]).min()
            found = times.get_indexer(own, "nearest", tolerance=tolerance)
        else:
            found = times.get_indexer(own)
        older = (found < 0) & (own < times[0])
    except TypeError:
        raise ValueError(
            f"The new times ({index.dtype}) must be of the kind of the old ({seen.times.dtype})."
        ) from None
    odd = ~older & ((found < 0) | pd.Index(found).duplicated())
    if odd.any():
        raise ValueError(
            f"The time {index[odd][0]} is repeated, or does not continue the series, whose next "
            f"time is {grid[len(seen.times)]}. Correct it, or fit a new model."
        )
    return np.asarray(np.where(older, -seen.length - 1, found - len(seen.times)))


def _clock(index: pd.Index, times: pd.Index) -> pd.Index:
    """Days and months are told by the wall clock, and shorter steps by elapsed time."""
    if not (isinstance(index, pd.DatetimeIndex) and isinstance(times, pd.DatetimeIndex)):
        return index
    daily = times[-1] - times[-2] >= pd.Timedelta(hours=23)
    # Nanoseconds cannot hold a difference of more than 292 years.
    return index.tz_localize(None).as_unit("s") if daily else index


def _first_place_by_values(rows: Floats, seen: Seen) -> int:
    """Rows without times are the whole series so far, or all new."""
    remedy = "Give the new rows alone, the whole series so far, or rows with dates."
    for first in seen.first_places(rows):
        given, stored = overlap(rows, first + np.arange(len(rows)), seen.targets)
        if first + len(rows) >= 0 and repeats(rows, first, seen.targets):
            return first
        if first + len(rows) >= 0 and _resembles(given, stored):
            raise ValueError(
                f"{seen.title} begins much like the rows seen, but most values differ, so it may "
                "be a revised history or new rows. Fit a new model on a revised history; give "
                "new rows with dates, or in pieces shorter than the history."
            )
        if _is_telling(given) and repeats(rows, first, seen.targets):
            raise ValueError(f"{seen.title} repeats rows seen, and ends before the last. {remedy}")
    if end := _end_of_repeat(rows, seen.targets[-_COMPARED_ROWS:]):
        raise ValueError(
            f"Row {end} of the new data and those before it repeat the last rows seen. {remedy}"
        )
    return 0


def _end_of_repeat(rows: Floats, stored: Floats) -> int:
    """The number of the row at which the stored rows end again, or 0 if they do not."""
    tolerance = _tolerance(rows, stored)
    padded = np.vstack([np.full((len(stored) - 1, rows.shape[1]), np.nan), rows])
    windows = sliding_window_view(padded, len(stored), axis=0)
    n_equal, n_compared = np.zeros((2, len(rows)), int)
    for lag, row in enumerate(stored):
        differences = np.abs(windows[:, :, lag] - row)
        n_equal += (differences <= tolerance).all(axis=1)
        n_compared += np.isfinite(differences).all(axis=1)
    for end in np.flatnonzero((n_equal >= _TELLING_VALUES) & (n_equal >= 0.8 * n_compared)) + 1:
        shared = rows[max(0, end - len(stored)) : end]
        if _is_telling(shared) and repeats(shared, -len(shared), stored):
            return int(end)
    return 0


def _is_telling(rows: Floats) -> bool:
    return len(np.unique(rows[np.isfinite(rows)])) >= _TELLING_VALUES


def _resembles(given: Floats, stored: Floats) -> bool:
    if not len(given):
        return False
    return bool((np.abs(given - stored).mean(axis=0) < stored.std(axis=0) / 4).all())


def _tolerance(given: Floats, stored: Floats) -> Floats:
    """By how much each column may differ through rounding, of either side."""
    spread = np.nanmax(stored, axis=0) - np.nanmin(stored, axis=0)
    tolerance = 1e-4 * spread + 1e-7 * np.nanmax(np.abs(stored), axis=0)
    for unit in 10.0 ** np.arange(-8, 10):
        one_is_rounded = _are_multiples(given, unit) != _are_multiples(stored, unit)
        plausible = one_is_rounded & (unit < spread / 2)
        tolerance = np.where(plausible, np.maximum(tolerance, 0.501 * unit), tolerance)
    return np.asarray(tolerance)


def _are_multiples(rows: Floats, unit: float) -> NDArray[np.bool_]:
    remainders = np.abs(rows / unit - np.round(rows / unit))
    return np.asarray(~(remainders > 1e-6).any(axis=0))
