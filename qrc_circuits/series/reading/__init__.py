"""Reading a user's own file as a series or a table, oldest row first."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from qrc_circuits.checks import one_of, real_number, whole_number

from .across import time_down
from .cells import Kind
from .dates import ORDERS
from .layout import find_tables
from .ordering import in_zone, oldest_first, refuse_joining, without_duplicates
from .sheets import open_sheets
from .table import Table, option
from .timeline import find_roles, given_roles, row_dates, row_steps
from .values import read_numbers

Column: TypeAlias = str | int
Markers: TypeAlias = str | float | Iterable[str | float]

_DECIMALS = {"point": ".", ".": ".", "comma": ",", ",": ","}
# Notes and legends often have a few lines that look like data.
_NOTES_ROWS = 5


def read_series(
    path: str | os.PathLike[str],
    column: Column | None = None,
    missing: Markers = (),
    **options: Any,
) -> pd.Series:
    """Read one column of a CSV, TSV, whitespace, xlsx or ``.npy`` file.

    ``column`` is a name, or a position counted from 1, and is needed if several columns hold
    numbers. The other arguments, the index of the result and the errors are those of
    :func:`read_table`.
    """
    return read_table(path, column, missing, **options).iloc[:, 0]


def read_table(
    path: str | os.PathLike[str],
    columns: Column | Sequence[Column] | None = None,
    missing: Markers = (),
    *,
    covariates: Column | Sequence[Column] = (),
    group: Column | Sequence[Column] | None = None,
    keep: float | Iterable[float] = (),
    sheet: str | int | None = None,
    date_column: Column | Sequence[Column] | None = None,
    date_order: str | None = None,
    timezone: str | None = None,
    undated: bool = False,
    duplicates: str | None = None,
    decimal: str | None = None,
    separator: str | None = None,
    header_line: int | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read several columns of a CSV, TSV, whitespace, xlsx or ``.npy`` file.

    A damaged, oversized or ambiguous file raises a ``ValueError`` that names the remedy.

    Parameters
    ----------
    path : path
        The file. Its format is recognized from its content.
    columns : list of str or int, optional
        Names, or positions counted from 1. By default, the only column that could be meant.
        If each row of the file is a series, these are the labels or positions of rows.
    missing : str, float or a list of them
        Values that stand for "missing", beyond empty cells and signs such as NA.
    covariates : list of str or int
        More columns, placed last. They play no part in the default choice of ``columns``.
    group : str, int or a list of them, optional
        The columns that label separate series, or "none" if the rows are all one series.
        After some columns, "none" says that no other divides the rows further.
    keep : float or a list of them
        Real values that would otherwise be refused for looking like a missing marker.
    sheet : str or int, optional
        A worksheet's name or position.
    date_column : str, int or a list of them, optional
        The dates, followed perhaps by the times; or the year, month, day, hour and so on.
    date_order : {"dmy", "mdy", "ymd"}, optional
        How to read a date such as 01/02/03.
    timezone : str, optional
        The zone that the times are in or, if they have offsets, are to be converted to.
    undated : bool
        Take the rows as consecutive steps. Dates, if they can be read, only order them.
    duplicates : {"first", "last", "mean", "sum"}, optional
        How to combine rows that have the same time.
    decimal : {"point", "comma"}, optional
        The decimal mark. The other one is then a thousands mark.
    separator : str, optional
        One character, "tab", "space" for any white space, or "none" for a single column.
    header_line : int, optional
        The line that holds the names, with the data below it; 0 if there are no names.
    encoding : str, optional
        The encoding of a text file.

    Returns
    -------
    DataFrame
        Floats, oldest first, NaN where missing. The index holds the dates or counts from 0;
        with ``group`` it is (group, time). Rows with a date but no values are kept.
        ``attrs["notes"]`` lists what was skipped or decided.
    """
    one_of(option("date_order"), date_order, [None, *ORDERS])
    one_of(option("duplicates"), duplicates, [None, "first", "last", "mean", "sum"])
    one_of(option("decimal"), decimal, [None, *_DECIMALS])
    if header_line is not None:
        whole_number(option("header_line"), header_line, low=0)
    mark = decimal and _DECIMALS[decimal]
    markers = {str(marker).strip() for marker in _listed(missing)}
    real = [real_number(option("keep"), value) for value in _listed(keep)]
    targets, extras, when = _listed(columns), _listed(covariates), _listed(date_column)
    grouping = [name for name in _listed(group) if name != "none"]

    try:
        sheets = open_sheets(Path(path).expanduser(), sheet, separator, mark, encoding)
        tables = [table for one in sheets for table in find_tables(one, header_line, markers)]
        if not when:
            tables = [time_down(t, targets + extras, bool(grouping), undated) for t in tables]
        table = _only_table(tables, targets + extras)
        if len(sheets) > 1:
            table.notes.insert(0, f"from sheet {table.sheet.name!r}")
        chosen = [table.find(name) for name in targets + extras]
        labels = [table.find(name) for name in grouping]
        times, time_columns = _times(table, chosen + labels, when, date_order, undated)
        if not targets:
            chosen.insert(0, _only_candidate(table, chosen + labels + time_columns))
        if len(set(chosen + labels)) < len(chosen + labels):
            raise ValueError(f"A column is chosen twice among {table.names(chosen + labels)}.")

        values = {table.name(c): read_numbers(table, c, markers, mark, real) for c in chosen}
        groups = _groups(table, labels) if labels else np.zeros(len(times), dtype=np.int64)
        if table.faults:
            raise ValueError("\n".join(table.faults))
        dated = isinstance(times, pd.DatetimeIndex)
        if timezone is not None and dated:
            times = in_zone(times, groups, timezone)
        frame = pd.DataFrame(values, pd.MultiIndex.from_arrays([groups, times]))
        if not (dated and duplicates) and "none" not in _listed(group):
            free = [c for c in table.columns if c not in chosen + labels + time_columns]
            refuse_joining(table, frame.iloc[:, 0], free, labels, undated)
        if dated and not undated:
            frame = without_duplicates(frame, table, duplicates)
    except ValueError as error:
        raise ValueError(f"{Path(path).name}: {error}") from None

    frame = oldest_first(frame, keep_dates=dated and not undated)
    if labels:
        frame.index = frame.index.set_names(", ".join(map(table.name, labels)), level=0)
    else:
        frame = frame.droplevel(0) if dated and not undated else frame.reset_index(drop=True)
        if table.roles and not dated:  # A row's series ends at its last value.
            frame = frame.loc[: frame.last_valid_index()]
    frame.attrs["notes"] = table.notes
    return frame


def _listed(value: Any) -> list[Any]:
    several = isinstance(value, Iterable) and not isinstance(value, str)
    return [item for item in (value if several else [value]) if item is not None]


def _only_table(tables: list[Table], wanted: list[Column]) -> Table:
    """Choose the table that has the ``wanted`` names, and is more than a few lines of notes."""
    if not tables:
        raise ValueError(
            f"Found no rows of numbers. Check that the file holds data, below any "
            f"{option('header_line')}, and that it needs no unusual {option('separator')}."
        )
    names = [name for name in wanted if isinstance(name, str)]
    tables = [t for t in tables if all(map(t.matches, names))] or tables
    long = [t for t in tables if Kind.NUMBER in t.kinds and t.cells(0)[_NOTES_ROWS:]]
    tables = long or [t for t in tables if Kind.DATE in t.kinds] or tables
    tables = [table for table in tables if table.header or long] or tables
    by_sheet = len({table.sheet.name for table in tables}) > 1
    if not by_sheet and Kind.DATE in max(tables, key=lambda table: len(table.rows)).kinds:
        tables = [table for table in tables if Kind.DATE in table.kinds]
    if len(tables) > 1:
        places = [table.sheet.name if by_sheet else table.header_line for table in tables]
        raise ValueError(
            f"There are tables {'in the sheets' if by_sheet else 'under the lines'} {places}. "
            f"Choose one, as with {option('sheet' if by_sheet else 'header_line', places[0])}."
        )
    if tables[0].faults:
        raise ValueError(tables[0].faults[0])
    return tables[0]


def _times(
    table: Table, taken: list[int], named: list[Column], order: str | None, undated: bool
) -> tuple[pd.Index, list[int]]:
    """Return the rows' dates or steps, unnamed if the file has neither, and their columns."""
    roles, times = {}, None
    try:
        roles = table.roles or (given_roles(table, named) if named else find_roles(table, taken))
        times = row_dates(table, roles, order)
        times = row_steps(table, roles) if times is None else times
    except ValueError as error:
        if undated:
            table.notes.append("kept the file's order of rows, as its dates cannot be read")
        elif roles:
            table.faults.append(str(error))
        else:
            raise
    return pd.RangeIndex(len(table.cells(0))) if times is None else times, list(roles.values())


def _only_candidate(table: Table, taken: list[int]) -> int:
    numeric = [column for column, kind in enumerate(table.kinds) if kind is Kind.NUMBER]
    # A lone column of numbers is the series, even if it is called "time" or "index".
    candidates = [column for column in numeric if column not in taken or len(table.kinds) == 1]
    if not candidates:
        raise ValueError(f"No column of numbers is left. Correct that, or pass {option('column')}.")
    if len(candidates) > 1:
        raise ValueError(
            f"Several columns could be the series: {table.names(candidates)}. Choose by name or "
            f"position, as with {option('column', table.name(candidates[-1]))}."
        )
    return candidates[0]


def _groups(table: Table, columns: list[int]) -> np.ndarray:
    labels = [", ".join(filter(None, row)) for row in zip(*map(table.cells, columns), strict=True)]
    if blank := [row for row, label in enumerate(labels) if not label]:
        table.faults.append(f"{table.where(blank, columns[0])}: no series' label. Correct that.")
    return np.array(labels, dtype=object)
