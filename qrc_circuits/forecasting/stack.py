"""A *stack* is one or more series laid end to end, so that one array operation serves them all.

A *row* is an index into the whole stack, and a *position* is an index within one series.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from qrc_circuits.checks import Floats, Integers

MIN_ROWS = 8  # of a series, after the washout


class Stack:
    """Series that share their columns.

    Parameters
    ----------
    parts
        Each series as (row, target + covariate), with NaN in the gaps. None starts with a gap.
    n_targets
        How many of the columns are forecast. The others are covariates, known in advance.
    offsets
        The position of each series' first row in the season.

    Attributes
    ----------
    lengths, starts, last_rows
        For each series, its number of rows, and its first and last row.
    series, local, phase
        For each row: its series, its position, and that position counted from the start of the
        earliest series.
    raw, filled
        All columns, with their gaps and with each gap holding the last value before it.
    truth, values
        The same for the targets alone. Only the truth is ever fitted or scored.
    changes
        The step into each row (row, target), with NaN where there is none.
    complete, paired
        Whether every target of a row was observed, and whether that holds for the row before too.
    """

    def __init__(self, parts: Sequence[Floats], n_targets: int, offsets: Integers) -> None:
        raw: Floats = np.concatenate(parts)
        lengths = np.array([len(part) for part in parts])
        starts = np.cumsum(lengths) - lengths
        series = np.repeat(np.arange(len(parts)), lengths)
        local = np.arange(len(raw)) - starts[series]
        filled: Floats = pd.DataFrame(raw).ffill().to_numpy()
        truth = raw[:, :n_targets]
        complete = np.asarray(np.isfinite(truth).all(axis=1))
        self.parts = parts
        self.n_targets = n_targets
        self.offsets = offsets
        self.has_covariates = raw.shape[1] > n_targets
        self.lengths = lengths
        self.starts = starts
        self.last_rows: Integers = starts + lengths - 1
        self.series = series
        self.local = local
        self.phase = local + offsets[series]
        self.raw = raw
        self.filled = filled
        self.truth = truth
        self.values = filled[:, :n_targets]
        self.changes = truth - np.roll(self.values, 1, axis=0)
        self.changes[starts] = np.nan
        self.complete = complete
        self.paired = complete & np.roll(complete, 1)

    def with_parts(self, parts: Sequence[Floats]) -> "Stack":
        """A stack of other rows, that begin at the same times."""
        return Stack(parts, self.n_targets, self.offsets)

    def extended(self, more: Sequence[Floats]) -> "Stack":
        """The stack with more rows after each series."""
        return self.with_parts([np.vstack(pair) for pair in zip(self.parts, more, strict=True)])

    def head(self, end: Integers) -> "Stack":
        """The rows of each series before position ``end``."""
        return self.with_parts([part[:stop] for part, stop in zip(self.parts, end, strict=True)])

    def tail(self, n_rows: Integers | int) -> "Stack":
        """The last rows of each series. A gap in the first of them is filled."""
        dropped = np.maximum(self.lengths - n_rows, 0)
        pieces = zip(self.filled[self.starts + dropped], self.parts, dropped, strict=True)
        parts = [np.vstack([first, part[count + 1 :]]) for first, part, count in pieces]
        return Stack(parts, self.n_targets, self.offsets + dropped)

    def rows(self, first: Integers | int, end: Integers) -> Integers:
        """The rows from position ``first`` up to position ``end``, given per series."""
        first_rows = (self.starts + first)[self.series]
        return np.flatnonzero(
            (np.arange(len(first_rows)) >= first_rows) & (self.local < end[self.series])
        )

    def back(self, rows: Integers, steps: Integers | int) -> Integers:
        """The rows so many steps earlier. A short series repeats its first row."""
        return np.asarray(np.maximum(rows - steps, self.starts[self.series[rows]]))

    def span(self, rows: Integers) -> tuple[Integers, Integers]:
        """The first and the last position of ``rows`` in each series, or its length and 0."""
        first = self.lengths.copy()
        last = np.zeros_like(first)
        np.minimum.at(first, self.series[rows], self.local[rows])
        np.maximum.at(last, self.series[rows], self.local[rows])
        return first, last

    def by_series(self, values: Any, rows: Integers | slice = slice(None)) -> Any:
        """``values``, which stand for ``rows``, as pandas groups. Those skip NaN."""
        return pd.DataFrame(values).groupby(self.series[rows])

    def extremes(self, values: Floats) -> tuple[Floats, Floats]:
        """The least and the greatest of ``values`` (row, column), by series."""
        return np.minimum.reduceat(values, self.starts), np.maximum.reduceat(values, self.starts)

    def mean_change(self) -> pd.DataFrame:
        """The mean size of a step, by series and target."""
        return self.by_series(np.abs(self.changes)).mean()

    def closed_phases(self, periods: Sequence[int]) -> NDArray[np.bool_]:
        """(series, phase) of the longest period seen three times: never observed, as at night."""
        longest = self.lengths // 3
        period = max((p for p in periods if p <= longest.max()), default=1)
        closed = np.repeat((period <= longest)[:, None], period, axis=1)
        observed = np.isfinite(self.truth).any(axis=1)
        closed[self.series[observed], self.phase[observed] % period] = False
        return closed
