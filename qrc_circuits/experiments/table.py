"""From saved rows to the one table of a sweep, without holding every row at once."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from qrc_circuits.checks import Integers
from qrc_circuits.experiments.keys import Realization
from qrc_circuits.experiments.store import CIRCUITS, Row

_OUTCOME = (CIRCUITS, "key", "error")  # the fields of a row that end each of its lines
_RECORDS_AT_ONCE = 50_000
LARGE_TABLE = 1_000_000
"""Past this many rows, a setting that never varies is stored once, and its column is read-only."""


def make_table(realizations: Sequence[Realization], rows: Iterable[Row]) -> pd.DataFrame:
    """One line per record, in the order of ``realizations``, whatever that of the ``rows``.

    Points that differ only in settings without effect there share a row, and each gets its lines.
    """
    measured, outcomes = _gather(realizations, rows)
    owners = measured.index.to_numpy()
    numbers, points = pd.Series([each.point for each in realizations]).factorize()
    columns = _repeated(pd.DataFrame(point.columns for point in points), numbers[owners])
    columns["realization"] = np.take([each.number for each in realizations], owners)
    columns |= dict(measured.reset_index(drop=True)) | _repeated(outcomes, owners)
    return pd.DataFrame(columns, copy=False)


def _gather(
    realizations: Sequence[Realization], rows: Iterable[Row]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The records, indexed by their realization's position, and each realization's outcome."""
    positions = defaultdict(list)
    for position, each in enumerate(realizations):
        positions[each.key].append(position)
    outcomes: list[Row] = [{}] * len(realizations)
    parts, records, owners = [], list[Row](), list[int]()
    for row in rows:
        for position in positions[row["key"]]:
            if len(records) >= _RECORDS_AT_ONCE:
                parts.append(pd.DataFrame(records, owners))
                records, owners = [], []
            outcomes[position] = {name: row[name] for name in _OUTCOME if name in row}
            task = realizations[position].point.task
            own = row["records"] or [{task.x or task.y: np.nan, task.y: np.nan}]  # if it failed
            records += own
            owners += [position] * len(own)
    measured = pd.concat([*parts, pd.DataFrame(records, owners)])
    del parts  # before sorting makes another copy
    return measured.sort_index(kind="stable"), pd.DataFrame(outcomes)


def _repeated(table: pd.DataFrame, positions: Integers) -> dict[str, Any]:
    """The columns that hold a table's lines at these ``positions``."""
    columns = {}
    for name, values in table.items():
        if len(positions) > LARGE_TABLE and values.nunique(dropna=False) == 1:
            shared = np.broadcast_to(values[:1], len(positions))
            columns[name] = pd.Series(shared, dtype=shared.dtype, copy=False)
        else:
            columns[name] = values.take(positions).reset_index(drop=True)
    return columns


def matches(table: pd.DataFrame, settings: Mapping[str, Any]) -> pd.Series:
    """Whether each line of a table has all these settings."""
    same = pd.Series(True, table.index)
    for key, value in settings.items():
        same &= table[key].isna() if pd.isna(value) else table[key] == value
    return same
