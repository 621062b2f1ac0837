"""Whether two blocks of rows hold the same values, and whether that could be chance."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from qrc_circuits.checks import Floats, Integers

_TELLING_VALUES = 4  # a rough match of fewer different values may be chance
_TELLING_CHANGES = 16  # and so may an exact match of common values that change less often
_COMPARED_ROWS = 60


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


def agree(given: Floats, stored: Floats) -> bool:
    """Whether the rows are the same, but for rounding and revisions of a quarter of them."""
    equal, different = count_agreement(given, stored)
    return len(given) > 0 and different <= equal / 3


def repeats(rows: Floats, first_place: int, stored: Floats) -> bool:
    """Whether rows that begin at this place are, by their values alone, the stored ones."""
    return agree(*overlap(rows, first_place + np.arange(len(rows)), stored))


def resembles(given: Floats, stored: Floats) -> bool:
    """Whether half the rows are equal, or a column is near the stored one or moves with it."""
    equal, different = count_agreement(given, stored)
    if different <= max(equal, len(given) / 10):
        return True
    near = np.abs(given - stored).mean(axis=0) < stored.std(axis=0) / 4
    if len(given) < 3:
        return bool(near.any())
    ours, theirs = np.diff(stored, axis=0), np.diff(given, axis=0)
    covariance = ((ours - ours.mean(axis=0)) * theirs).mean(axis=0)
    moves = ours.std(axis=0) > 1e-9 * np.abs(stored).max(axis=0)
    return bool((near | (moves & (covariance > 0.8 * ours.std(axis=0) * theirs.std(axis=0)))).any())


def lie_far_outside(given: Floats, stored: Floats) -> bool:
    """Whether a column's values all miss the stored range by more than twice its width."""
    low, high = np.nanmin(stored, axis=0), np.nanmax(stored, axis=0)
    return bool((np.maximum(low - given, given - high) > 2 * (high - low)).all(axis=0).any())


def own_echo(rows: Floats, stored: Floats) -> float | None:
    """If the stored rows have a period that ``rows`` carry on, their usual change over one."""
    rows, tolerance = rows[: len(stored)], _tolerance(stored, stored)
    for period in range(1, 3 * len(stored) // 4 + 1):
        changes = np.abs(stored[period:] - stored[:-period])
        if (changes > tolerance).any() or np.isnan(changes).all():
            continue
        expected = stored[-period:][np.arange(len(rows)) % period]
        if repeats(rows, -len(rows), expected):
            return float(np.nanmedian(changes))
    return None


def is_copy(given: Floats, stored: Floats, *, repeating: bool) -> bool:
    """Whether rows match beyond chance. In a ``repeating`` series, a rough match says nothing."""
    if repeating:
        return False
    is_long = len(given) >= _COMPARED_ROWS or _changes(given) >= _TELLING_CHANGES
    if is_long and np.array_equal(given, stored):
        return True
    return len(np.unique(given)) >= _TELLING_VALUES and agree(given, stored)


def end_of_repeat(rows: Floats, stored: Floats, *, repeating: bool) -> int:
    """The number of the row at which the stored rows end again, or 0 if they do not."""
    stored = stored[-_COMPARED_ROWS:]
    tolerance = _tolerance(rows, stored)
    padded = np.vstack([np.full((len(stored) - 1, rows.shape[1]), np.nan), rows])
    windows = sliding_window_view(padded, len(stored), axis=0)
    n_equal, n_compared = np.zeros((2, len(rows)), int)
    for lag, row in enumerate(stored):
        differences = np.abs(windows[:, :, lag] - row)
        n_equal += (differences <= tolerance).all(axis=1)
        n_compared += np.isfinite(differences).all(axis=1)
    ends = np.flatnonzero((n_equal > 0) & (n_equal >= 0.75 * n_compared)) + 1
    # Only the best are looked at, so that long and flat rows take no longer than others.
    for end in ends[np.argsort(-n_equal[ends - 1], kind="stable")[: 2 * _COMPARED_ROWS]]:
        given, same = overlap(rows, np.arange(len(rows)) - end, stored)
        if is_copy(given, same, repeating=repeating) or _is_rare_copy(given, same, stored):
            return int(end)
    return 0


def _is_rare_copy(given: Floats, same: Floats, stored: Floats) -> bool:
    """Whether rows are equal to the last bit, and two of them occur only once in ``stored``.

    One is enough if no stored row recurs, and it has more decimals than a measurement would.
    """
    if not np.array_equal(given, same):
        return False
    rare = given[(given[:, None] == stored).all(axis=2).sum(axis=1) == 1]
    if len(given) == 1 and len(np.unique(stored, axis=0)) == len(stored):
        return not _are_multiples(given, 1e-4).all()
    return len(rare) > 1


def _changes(rows: Floats) -> int:
    return int(np.diff(rows, axis=0).any(axis=1).sum())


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
