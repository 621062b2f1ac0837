"""What the user's data looked like, so that results can look the same."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from qrc_circuits.checks import Floats
from qrc_circuits.series.calendar import future_index

EPOCH = pd.Timestamp(0).as_unit("s")
"""Elapsed times are held as dates that count from here."""

KEPT_TIMES = 1000
OPENING_ROWS = 60


@dataclass(frozen=True, eq=False)
class DataForm:
    """The names, times and containers of the data seen so far.

    Attributes
    ----------
    names
        The name of each series, or ``[None]`` for a lone one.
    indexes, lengths
        The latest times of each series, and its number of rows.
    next_labels
        For each series whose last rows came with a numbering of their own, the number after them.
    openings
        The first rows of each series' targets, by which an undated copy of it is known.
    targets, covariates
        Column names.
    flat, labelled, elapsed
        Whether a series was one-dimensional, a pandas object, and indexed by elapsed times.
    left_out
        The number of early rows that were dropped because some column had not begun.
    """

    names: list[Hashable]
    indexes: list[pd.Index]
    lengths: list[int]
    next_labels: list[int | None]
    openings: list[list[list[float]]]
    targets: list[Hashable]
    covariates: list[Hashable]
    flat: bool
    labelled: bool
    elapsed: bool
    left_out: int

    def wrap(self, blocks: Sequence[Floats], indexes: Sequence[pd.Index]) -> Any:
        """Give one (time, target) block per series the form of the training data."""
        results = []
        for block, index in zip(blocks, indexes, strict=True):
            times = index - EPOCH if self.elapsed else index
            frame = pd.DataFrame(block, times, pd.Index(self.targets, dtype=object))
            result = frame.iloc[:, 0].rename(self.targets[0] or None) if self.flat else frame
            results.append(result if self.labelled else np.array(result))
        return results[0] if self.names == [None] else dict(zip(self.names, results, strict=True))

    def future(self, lengths: Sequence[int]) -> list[pd.Index]:
        """The times that follow each series."""
        return [future_index(index, n) for index, n in zip(self.indexes, lengths, strict=True)]

    def advanced(self, lengths: Sequence[int], next_labels: list[int | None]) -> "DataForm":
        """The form after more rows of each series."""
        pairs = zip(self.indexes, self.future(lengths), strict=True)
        return replace(
            self,
            indexes=[old.append(new)[-KEPT_TIMES:] if len(new) else old for old, new in pairs],
            lengths=[old + new for old, new in zip(self.lengths, lengths, strict=True)],
            next_labels=next_labels,
        )


def series_title(name: Hashable) -> str:
    """How a message begins that is about this series."""
    return "The series" if name is None else f"The series {name!r}"
