"""A *stack* is one or more series laid end to end, so that one array operation serves them all.

A *row* is an index into the whole stack, and a *position* is an index within one series.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from qrc_circuits.checks import Floats, Integers

MIN_ROWS = 8  # of a series, after the washout


@dataclass(frozen=True, eq=False)
class Stack:
    """Series that share their columns.

    Attributes
    ----------
    raw
        Shape (row, target + covariate), with NaN in the gaps. No series starts with a gap.
    n_targets
        How many of the columns are forecast. The others are covariates.
    lengths
        The number of rows of each series.
    offsets
        The position of each series' first row in the season.
    """

    raw: Floats
    n_targets: int
    lengths: Integers
    offsets: Integers

    @classmethod
    def join(
        cls, parts: Sequence[Floats], n_targets: int, offsets: Integers | None = None
    ) -> "Stack":
        """Lay ``parts`` end to end."""
        lengths = np.array([len(part) for part in parts])
        offsets = 0 * lengths if offsets is None else offsets
        return cls(np.concatenate(parts), n_targets, lengths, offsets)

    @cached_property
    def starts(self) -> Integers:
        """The first row of each series."""
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def last_rows(self) -> Integers:
        """The last row of each series."""
        return np.cumsum(self.lengths) - 1

    @cached_property
    def series(self) -> Integers:
        """For each row, the series that it belongs to."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def local(self) -> Integers:
        """For each row, its position within its series."""
        return np.asarray(np.arange(len(self.raw)) - self.starts[self.series])

    @cached_property
    def filled(self) -> Floats:
        """All columns, with each gap holding the last value before it."""
        return np.asarray(pd.DataFrame(self.raw).ffill())

    @property
    def values(self) -> Floats:
        """The filled targets."""
        return self.filled[:, : self.n_targets]

    @property
    def truth(self) -> Floats:
        """The targets with their gaps, so that a filled value is never scored."""
        return self.raw[:, : self.n_targets]

    @cached_property
    def complete(self) -> NDArray[np.bool_]:
        """Whether every target of a row was observed."""
        return np.asarray(np.isfinite(self.truth).all(axis=1))

    @cached_property
    def phase(self) -> Integers:
        """For each row, its position counted from the start of the earliest series."""
        return np.asarray(self.local + self.offsets[self.series])

    @cached_property
    def changes(self) -> Floats:
        """The step into each row (row, target), with NaN where there is none."""
        changes = self.truth - np.roll(self.values, 1, axis=0)
        changes[self.starts] = np.nan
        return changes

    @property
    def has_covariates(self) -> bool:
        """Whether any column is known in advance."""
        return bool(self.raw.shape[1] > self.n_targets)

    def parts(self) -> list[Floats]:
        """The inverse of ``join``."""
        return np.split(self.raw, self.starts[1:])

    def rows(self, first: Integers | int, end: Integers) -> Integers:
        """The rows from position ``first`` up to position ``end``, given per series."""
        first = np.broadcast_to(first, self.lengths.shape)
        return np.flatnonzero((self.local >= first[self.series]) & (self.local < end[self.series]))

    def back(self, rows: Integers, steps: Integers | int) -> Integers:
        """The rows so many steps earlier. A short series repeats its first row."""
        return np.asarray(np.maximum(rows - steps, self.starts[self.series[rows]]))

    def closed_phases(self, periods: Sequence[int]) -> NDArray[np.bool_]:
        """(series, phase) of the longest period seen three times: never observed, as at night."""
        period = max((p for p in periods if 3 * p <= self.lengths.max()), default=1)
        phases = self.phase % period
        seen = np.zeros((len(self.lengths), period), bool)
        observed = np.isfinite(self.truth).any(axis=1)
        seen[self.series[observed], phases[observed]] = True
        return ~seen & (self.lengths >= 3 * period)[:, None]

    def extended(self, more: Sequence[Floats]) -> "Stack":
        """The stack with more rows after each series."""
        parts = [np.concatenate(pair) for pair in zip(self.parts(), more, strict=True)]
        return Stack.join(parts, self.n_targets, self.offsets)

    def tail(self, n_rows: Integers | int) -> "Stack":
        """The last rows of each series. A gap in the first of them is filled."""
        kept = np.minimum(self.lengths, n_rows)
        raw = self.raw[self.rows(self.lengths - kept, self.lengths)]
        raw[np.cumsum(kept) - kept] = self.filled[self.starts + self.lengths - kept]
        return Stack(raw, self.n_targets, kept, self.offsets + self.lengths - kept)

    def extremes(self, columns: Floats, end: Integers) -> tuple[Floats, Floats]:
        """The least and the greatest of ``columns`` before position ``end``, by series."""
        rows, starts = columns[self.rows(0, end)], np.cumsum(end) - end
        return np.minimum.reduceat(rows, starts), np.maximum.reduceat(rows, starts)

    def typical_change(self, end: Integers) -> Floats:
        """The mean size of a step before position ``end``, of shape (series, target).

        A series that has not moved by then borrows the least of any series, over all its rows.
        """
        sizes, rows = pd.DataFrame(np.abs(self.changes)), self.rows(0, end)
        early = sizes.iloc[rows].groupby(self.series[rows]).mean()
        whole = sizes.groupby(self.series).mean()
        return np.asarray(np.where(early > 0, early, whole[whole > 0].min().fillna(1.0)))
