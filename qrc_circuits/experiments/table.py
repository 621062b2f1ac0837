"""From saved rows to the one table of a sweep, without holding every row at once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from qrc_circuits.checks import Integers
from qrc_circuits.experiments.keys import Realization
from qrc_circuits.experiments.store import CIRCUITS, Row
from qrc_circuits.experiments.trial import Record

_RECORDS_AT_ONCE = 50_000
LARGE_TABLE = 1_000_000
"""Past this many rows, a setting that never varies is stored once, and its column is read-only."""


class Table:
    """Takes the rows of ``realizations`` in any order.

    Points that differ only in settings without effect there share a key, and each gets its row.
    """

    def __init__(self, realizations: Sequence[Realization]) -> None:
        self._realizations = realizations
        self._positions: dict[str, list[int]] = {}
        for position, each in enumerate(realizations):
            self._positions.setdefault(each.key, []).append(position)
        self._errors: list[str | None] = [None] * len(realizations)
        self._circuits: list[str | None] = [None] * len(realizations)
        self._waiting: list[Record] = []
        self._owners: list[int] = []
        self._parts: list[pd.DataFrame] = []

    def add(self, row: Row) -> None:
        """Take in one row, if it is of this table. A failed one gives a line without values."""
        records = row["records"] or [{}]
        for position in self._positions.get(row["key"], ()):
            self._errors[position] = row["error"]
            self._circuits[position] = row.get(CIRCUITS)
            self._waiting += records
            self._owners += [position] * len(records)
        if len(self._waiting) >= _RECORDS_AT_ONCE:
            self._pack()

    def frame(self) -> pd.DataFrame:
        """One line per record, in the order of the realizations."""
        self._pack()
        measured = pd.concat(self._parts)
        self._parts.clear()
        measured = measured.sort_index(kind="stable")
        owners = measured.index.to_numpy()
        points = {each.point: None for each in self._realizations}
        at_point = pd.Index(points).get_indexer([each.point for each in self._realizations])[owners]
        settings = pd.DataFrame([point.columns for point in points])
        columns = {name: _repeated(values, at_point) for name, values in settings.items()}
        columns["realization"] = _repeated([each.number for each in self._realizations], owners)
        columns |= dict(measured.reset_index(drop=True))
        # The measured columns exist even if every realization failed.
        for point in points:
            for name in filter(None, (point.task.x, point.task.y)):
                columns.setdefault(name, np.nan)
        if any(self._circuits):
            columns[CIRCUITS] = _repeated(self._circuits, owners)
        columns["key"] = _repeated([each.key for each in self._realizations], owners)
        columns["error"] = _repeated(self._errors, owners)
        return pd.DataFrame(columns, copy=False)

    def _pack(self) -> None:
        if self._waiting:
            self._parts.append(pd.DataFrame(self._waiting, index=self._owners))
            self._waiting, self._owners = [], []


def per_realization(rows: pd.DataFrame, column: str) -> pd.Series:
    """One value of a table's ``column`` for each realization. Its lines stand together."""
    keys = rows["key"].array
    return rows[column][np.append(True, keys[1:] != keys[:-1])]


def matches(table: pd.DataFrame, settings: Mapping[str, Any]) -> pd.Series:
    """Whether each line of a table has all these settings."""
    same = pd.Series(True, table.index)
    for key, value in settings.items():
        same &= table[key].isna() if pd.isna(value) else table[key] == value
    return same


def _repeated(items: Sequence[object], positions: Integers) -> pd.Series:
    """The column that holds ``items`` at these ``positions``."""
    values = pd.Series(items)
    if len(positions) > LARGE_TABLE and values.nunique(dropna=False) == 1:
        shared = np.broadcast_to(values.to_numpy()[:1], len(positions))
        return pd.Series(shared, dtype=shared.dtype, copy=False)
    return pd.Series(values.array.take(positions), dtype=values.dtype, copy=False)
