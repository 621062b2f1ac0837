"""Cleaning: what happened once says nothing of how a series usually moves, so it is taken out.

With x less its usual change at that point of the season, and m the running median of five rows,

    x_t is a spike if |x_t − m_t| > limit,  and the level shifts at t if |m_t − m_{t−1}| > limit.

The limit is five standard deviations of a step, or five times the nearby steps of m if that is
more. A spike becomes a gap, and so does a level that lasts for under three rows. The rows from a
shift on are moved back to the old level, if half of it shows between the twenty rows on each side,
and is left by the next shift or the end. Zeros before a launch take the first value after them.

A jump in the last two rows may be either. It becomes a gap too, but a forecast moves towards it by
the share of the column's jumps that lasted, in which it counts as a spike itself.

All fitting and backtesting is done on the cleaned rows, and ``level_shifts`` takes a result back to
the given ones. Series with covariates are left alone, as those may explain any jump.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.ndimage import median_filter
from scipy.special import ndtri

from qrc_circuits.checks import Floats, Integers
from qrc_circuits.forecasting.stack import Stack

PROVISIONAL_ROWS = 2
"""The last rows, of which it is too early to tell whether a jump in them will last."""

_WINDOW = 2 * PROVISIONAL_ROWS + 1
_WIDE_WINDOW = 20  # rows that show a level, where a few may be the crest of a wave
_LIMIT = 5.0  # standard deviations of a step
_LEAST_LIMIT = 1e-12  # of a typical value, so that round-off is never odd
_ODD_STEPS = 10  # the largest steps, which say nothing of that deviation


class Cleaned(NamedTuple):
    """The cleaned rows, with each column's limit and the share of its jumps that lasted."""

    stack: Stack
    limits: Floats
    lasting: Floats


def clean(given: Stack, period: int, least_limits: Floats | float = 0.0) -> Cleaned:
    """Clean each column. ``period`` is the season's length, or 0.

    ``least_limits`` (series, target) are the limits of earlier rows.

    Examples
    --------
    >>> values = np.random.default_rng(0).normal(size=(40, 1))
    >>> values[[12, 30]] += 50
    >>> cleaned = clean(Stack([values], 1, np.array([0])), 0).stack
    >>> np.flatnonzero(~cleaned.complete).tolist()
    [12, 30]
    """
    parts = [part.copy() for part in given.parts]
    lasting = np.zeros((len(parts), given.n_targets))
    limits = lasting + least_limits
    if not given.has_covariates:
        for (number, target), least in np.ndenumerate(limits):
            found = _clean_column(parts[number][:, target], period, least)
            limits[number, target], lasting[number, target] = found
    return Cleaned(given.with_parts(parts), limits, lasting)


def level_shifts(given: Stack, cleaned: Stack) -> Floats:
    """What to add to the cleaned level at each row (row, target), to be at the given level."""
    return np.asarray(pd.DataFrame(given.truth - cleaned.truth).ffill())


def continued(earlier: Stack, fresh: Stack, settled: Integers) -> Stack:
    """Join two cleanings: ``earlier`` up to position ``settled``, then ``fresh`` at its level.

    A model has learned from the earlier rows as they are, so new rows must not change them.
    """
    parts = []
    for old, new, count in zip(earlier.parts, fresh.parts, settled, strict=True):
        apart = pd.DataFrame(old[:count] - new[:count]).ffill().tail(1).sum()
        parts.append(np.vstack([old[:count], new[count:] + apart.to_numpy()]))
    return fresh.with_parts(parts)


def since_launch(given: Stack, fewest: int) -> Stack:
    """Each series from its launch on, or earlier if that would leave under ``fewest`` rows."""
    kept = given.lengths - [min(map(_launch, rows.T[: given.n_targets])) for rows in given.parts]
    return given.tail(np.where(kept < fewest, fewest + PROVISIONAL_ROWS, kept))


def _launch(column: Floats) -> int:
    """The position of the first value after a run of zeros, if zeros are then rare, or else 0."""
    first = int(np.argmax(np.abs(column) > 0))
    lasts = min(first, len(column) - first) > PROVISIONAL_ROWS
    return first if lasts and np.mean(column[first:] == 0) < 0.2 else 0


def _clean_column(column: Floats, period: int, least_limit: float) -> tuple[float, float]:
    """Clean one column in place. Return the limit, and the share of jumps that lasted."""
    launch = _launch(column)
    column[:launch] = column[launch]
    column = column[launch:]
    rows = np.flatnonzero(np.isfinite(column))
    given = column[rows]
    moves = np.diff(given) != 0
    if moves.sum() < _WINDOW:  # Too few to tell an odd one from the usual.
        return least_limit, 0.0
    values = given - np.cumsum(_usual_changes(column, period))[rows]
    deviation = _deviation(np.diff(values)[moves])
    limit = max(least_limit, _LIMIT * deviation, _LEAST_LIMIT * np.median(np.abs(given)))
    medians = median_filter(values, _WINDOW, mode="mirror")
    steps = np.abs(np.diff(medians, prepend=medians[0]))
    # Growth and decay have large steps side by side. The mirror makes the outermost steps 0.
    pace = np.pad(median_filter(steps[2:-1], _WINDOW, mode="mirror"), (2, 1), "edge")
    limits = np.maximum(limit, _LIMIT * pace)
    spikes = np.abs(values - medians) > limits
    values[spikes] = medians[spikes]
    n_shifts = 0
    for at, end in pairwise([*np.flatnonzero(steps > limits), len(rows)]):
        jump = values[at] - values[at - 1]
        if abs(jump) < limit / 2:  # The series only comes back from spikes.
            continue
        if end - at <= PROVISIONAL_ROWS:
            spikes[at:end] = True
            values[at:end] = values[at - 1]
            continue
        # A few rows on each side average the noise out, but a smooth series moves on meanwhile.
        before = values[:at]
        after = values[at:end]
        error = limit / _LIMIT
        shift = np.clip(_rise(before, after, _WINDOW), jump - error, jump + error)
        left = _rise(before, after[-_WINDOW:], _WINDOW)
        wide = _rise(before, after, _WIDE_WINDOW)
        plain = _rise(given[:at], given[at:], 3)  # without the season, which may be wrong
        if min(left / shift, wide / shift, plain / shift) > 0.5:
            column[rows[at] :] -= shift
            values[at:] -= shift
            n_shifts += 1
    column[rows[spikes]] = np.nan
    if spikes[0]:  # No series starts with a gap.
        column[0] = column[np.isfinite(column)][0]
    return limit, n_shifts / max(1, n_shifts + spikes.sum())


def _rise(before: Floats, after: Floats, n_rows: int) -> Any:
    """From the median of the last rows ``before`` to that of the first rows ``after``."""
    return np.median(after[:n_rows]) - np.median(before[-n_rows:])


def _usual_changes(column: Floats, period: int) -> Floats:
    """For each row, the median step at its point of the season, with the drift as one more vote."""
    changes = np.diff(column, prepend=np.nan)
    drift = np.nan_to_num(pd.Series(changes).median())
    period = period if 0 < 2 * period < len(column) else 1
    cycles = np.append(changes, np.full(-len(changes) % period, np.nan)).reshape(-1, period)
    return np.resize(np.nanmedian([*cycles, np.full(period, drift)], axis=0), len(column))


def _deviation(steps: Floats) -> float:
    """The standard deviation of normal steps, from the highest quantile that few odd ones leave.

    A high one, so that a series in which large steps are common keeps them.
    """
    share = np.clip(1 - _ODD_STEPS / len(steps), 0.7, 0.995)
    return float(np.quantile(np.abs(steps), share) / ndtri((1 + share) / 2))
