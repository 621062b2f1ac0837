"""Spotting a value such as -99.99 that stands for "missing" and is not a measurement."""

import re
from collections.abc import Sequence

import numpy as np

from qrc_circuits.checks import Floats

# Runs of nines and eights, and the ends of 16- and 32-bit integers.
_CUSTOMARY = re.compile(r"-?99+(\.9+)?|-9(\.9+)?|-?8888+|-?3276[78]|65535|-?214748364[78]")
_ROUND = re.compile(r"-[1-9]0*")


def suspect_marker(values: Floats, keep: Sequence[float] = ()) -> tuple[float, int] | None:
    """Return a value that looks like a missing marker, with its count, if there is one.

    Only the lowest and the highest value can be suspects, and zero never is. How far a suspect
    must lie from the other values depends on how much it looks like a marker.
    """
    distinct, counts = np.unique(
        values[~np.isnan(values) & ~np.isin(values, keep)], return_counts=True
    )
    if len(distinct) < 3:
        return None
    # A second marker must not hide the first by stretching the range.
    ends = {*distinct[:3].tolist(), *distinct[-3:].tolist()}
    customary = [value for value in ends if _is_customary(value) and abs(value) >= 99]
    for end in (0, -1):
        value, count = float(distinct[end]), int(counts[end])
        others = distinct[~np.isin(distinct, [value, *customary])]
        if value != 0 and len(others) >= 2 and _is_far_off(value, count, others):
            return value, count
    return None


def _is_customary(value: float) -> bool:
    # Six digits undo the rounding of a marker that was stored in single precision.
    spellings = (f"{value:.6g}", f"{value:.12g}")
    return abs(value) >= 1e20 or any(map(_CUSTOMARY.fullmatch, spellings))


def _is_far_off(value: float, count: int, others: Floats) -> bool:
    low, high = float(others[0]), float(others[-1])
    gap, spread = max(low - value, value - high), high - low
    customary = _is_customary(value)
    if value < 0 <= low and (customary or _ROUND.fullmatch(f"{value:.12g}")):
        # The only negative value of a series: even -1 stands out, unless it is just the next step.
        apart = gap > 3 * float(np.median(np.diff(others)))
        if apart and customary and value <= -99:
            return True
        if apart and count > 1 and gap > 0.1 * spread:
            return True
    if customary and (value < 0 or len(others) >= 10 or value > 10 * high):
        return gap > (0.5 if value < 0 else 1) * spread if count > 1 else gap > 3 * spread
    if value < low:
        return value < 0 and count > 1 and len(others) >= 5 and gap > 2 * spread
    return count > 2 and len(others) >= 10 and gap > 100 * spread
