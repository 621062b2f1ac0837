"""The one rule for where given rows lie on the timeline of a fitted model.

Times decide where there are any, and otherwise the values do. Whatever overlaps the stored rows
must agree with them, but for a few revisions. What cannot be told is refused.

A *place* counts steps from the end of the rows seen: the last is −1, and the first new one is 0.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from qrc_circuits.checks import Floats, Integers
from qrc_circuits.forecasting.frames import has_times, same_kind
from qrc_circuits.forecasting.matching import (
    agree,
    count_agreement,
    end_of_repeat,
    is_copy,
    lie_far_outside,
    overlap,
    own_echo,
    resembles,
)
from qrc_circuits.series.calendar import future_index, is_dated

_DATE_TOLERANCE = 0.3  # of a step, by which a date may miss the grid
_FEW_REVISIONS = 2  # so many may always differ, as when only the corrected rows are given
_LONGEST_SEQUEL = 0.25  # of the rows seen, for a file that nothing else ties to them
_ROUND_OFF = 1e-12


@dataclass(frozen=True, eq=False)
class Seen:
    """What a model knows of one series. The fields are as in ``DataForm``.

    ``targets`` and ``covariates`` are its stored last rows, and ``opening`` its first targets.
    """

    title: str
    times: pd.Index
    length: int
    next_label: int | None
    labelled: bool
    targets: Floats
    covariates: Floats
    opening: Floats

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

    def shared(self, rows: Floats, first: int) -> list[tuple[Floats, Floats]]:
        """Rows that begin at ``first`` beside the first rows seen, and beside the last ones."""
        places = first + np.arange(len(rows))
        blocks = [
            overlap(rows, places + self.length - len(self.opening), self.opening),
            overlap(rows, places, self.targets),
        ]
        return [block for block in blocks if len(block[0])]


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
    alien = different == len(given) > 0 and lie_far_outside(given, seen.targets)
    if alien or different > max(_FEW_REVISIONS, equal):
        raise ValueError(
            f"{seen.title} is not the one that the model has seen: {different} of the "
            f"{len(given)} rows that both have are different. Check the file and the column, "
            f"give a correction with the rows before it, or fit a new model.{numbering}"
        )
    return places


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
    firsts = seen.first_places(rows)
    echo = own_echo(rows, seen.targets)
    for first in firsts:
        if (
            first + len(rows) >= 0
            and (place := _place_of_long_rows(rows, first, echo, seen)) is not None
        ):
            return place
    for first in firsts:
        for given, stored in seen.shared(rows, first):
            if is_copy(given, stored, repeating=echo is not None):
                raise _unclear(seen, "repeats rows seen, and ends before the last")
    end = end_of_repeat(rows, seen.targets, repeating=echo is not None)
    # A Series that counts from 0 again may be the last one given, grown longer.
    count = seen.next_label or 0
    if (
        echo is None
        and 1 < count < len(rows)
        and np.array_equal(rows[:count], seen.targets[-count:])
    ):
        end = count
    if end:
        raise _unclear(seen, f"has rows up to number {end} that repeat the last rows seen")
    return 0


def _place_of_long_rows(rows: Floats, first: int, echo: float | None, seen: Seen) -> int | None:
    """Where rows begin that are enough to be the whole series, or ``None`` if it is unlike them."""
    blocks = seen.shared(rows, first)
    if not blocks:
        return None
    given, stored = (np.vstack(parts) for parts in zip(*blocks, strict=True))
    if agree(given, stored):
        if echo is None:
            return first
        # New rows would match too. Only round-off, which grows with time, can tell them apart.
        distance = float(np.median(np.abs(given - stored)))
        if distance < echo / 4:
            return first
        if 0 < echo <= distance < _ROUND_OFF * np.abs(stored).max():
            return 0
        raise _unclear(seen, "repeats itself, so these rows may be its history or new rows")
    if any(resembles(*block) for block in blocks):
        raise _unclear(
            seen, "is much like the rows seen, so it may be a revised history or new rows"
        )
    return None


def require_sequel(rows: Floats, seen: Seen) -> None:
    """Refuse a file without times or overlap, unless it is short and goes on from the last row."""
    stored = seen.targets[np.isfinite(seen.targets).all(axis=1)]
    given = rows[np.isfinite(rows).all(axis=1)]
    if not (len(given) and len(stored) > 1):
        return
    counts = {len(given), seen.next_label or len(given)}
    if any(np.array_equal(given[:count], stored[-count:]) for count in counts):
        raise _unclear(seen, "may repeat the last rows seen")
    largest_step = np.abs(np.diff(stored, axis=0)).max(axis=0)
    jumps = (np.abs(given[0] - stored[-1]) > 2 * largest_step).any()
    if jumps or len(rows) > _LONGEST_SEQUEL * seen.length:
        raise _unclear(
            seen,
            "has no dates, and its rows repeat none of those seen and are too many or too far off "
            "to be taken for the next ones",
        )


def _unclear(seen: Seen, finding: str) -> ValueError:
    return ValueError(
        f"{seen.title} {finding}. Give only the rows after the {seen.length:,} seen, and say so "
        "with new_rows=True or --new-rows. Fit a new model on a revised or another series."
    )
