"""Reading a user's own file as a series or a table, oldest row first."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from qrc_circuits.checks import Floats, one_of, real_number, whole_number
from qrc_circuits.series.cells import Kind
from qrc_circuits.series.dates import ORDERS
from qrc_circuits.series.markers import suspect_marker
from qrc_circuits.series.opening import open_table
from qrc_circuits.series.ordering import in_zone, oldest_first, without_duplicates
from qrc_circuits.series.table import Table
from qrc_circuits.series.timeline import find_timeline, named_timeline
from qrc_circuits.series.values import read_numbers

Column: TypeAlias = str | int
Markers: TypeAlias = str | float | Iterable[str | float]

_COLUMN_OPTION = "column= (--column)"
_DECIMALS = {"point": ".", ".": ".", "comma": ",", ",": ","}


def read_series(
    path: str | os.PathLike[str],
    column: Column | None = None,
    missing: Markers = (),
    **options: Any,
) -> pd.Series:
    """Read one column of a CSV, TSV, whitespace, xlsx or ``.npy`` file.

    Parameters
    ----------
    path : path
        The file. Its format is recognized from its content.
    column : str or int, optional
        A name, or a position counted from 1. It is needed if several columns hold numbers.
    missing : str, float or a list of them
        Values that stand for "missing", beyond empty cells and signs such as NA.
    **options
        The keyword arguments of :func:`read_table`, which settle what a file leaves ambiguous.

    Returns
    -------
    Series
        Floats, oldest first, NaN where missing, named after the column. There is one value per
        row of the file. The index holds the dates, or counts from 0 if the file has none.

    Raises
    ------
    ValueError
        If the file is damaged, too large or ambiguous. The message names the remedy.
    """
    return read_table(path, None if column is None else [column], missing, **options).iloc[:, 0]


def read_table(
    path: str | os.PathLike[str],
    columns: Column | Sequence[Column] | None = None,
    missing: Markers = (),
    *,
    covariates: Column | Sequence[Column] = (),
    group: Column | None = None,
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

    Parameters
    ----------
    path : path
        The file. Its format is recognized from its content.
    columns : list of str or int, optional
        Names, or positions counted from 1. By default, the only column that could be meant.
    missing : str, float or a list of them
        Values that stand for "missing", beyond empty cells and signs such as NA.
    covariates : list of str or int
        More columns, placed last. They play no part in the default choice of ``columns``.
    group : str or int, optional
        A column that labels separate series in one long table.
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
        The line that holds the names, with the data below it; 0 if the data start the file.
    encoding : str, optional
        The encoding of a text file.

    Returns
    -------
    DataFrame
        Floats, oldest first, NaN where missing. The index holds the dates or counts from 0;
        with ``group`` it is (group, time). Rows with a date but no values are kept.
        ``attrs["notes"]`` lists what was skipped or decided.

    Raises
    ------
    ValueError
        If the file is damaged, too large or ambiguous. The message names the remedy.
    """
    one_of("date_order= (--date-order)", date_order, [None, *ORDERS])
    one_of("duplicates= (--duplicates)", duplicates, [None, "first", "last", "mean", "sum"])
    one_of("decimal= (--decimal)", decimal, [None, *_DECIMALS])
    if header_line is not None:
        whole_number("header_line= (--header-line)", header_line, low=0)
    mark = decimal and _DECIMALS[decimal]
    markers = {str(marker).strip() for marker in _listed(missing)}
    real = [real_number("keep= (--keep)", value) for value in _listed(keep)]
    targets, extras, when = _listed(columns), _listed(covariates), _listed(date_column)

    try:
        table = open_table(
            Path(path).expanduser(),
            wanted=[name for name in targets + extras if isinstance(name, str)],
            markers=markers,
            sheet=sheet,
            separator=separator,
            decimal=mark,
            header_line=header_line,
            encoding=encoding,
        )
        chosen = [table.find(name, _COLUMN_OPTION) for name in targets + extras]
        labels = [] if group is None else [table.find(group, "group= (--group)")]
        times, time_columns = _times(table, chosen + labels, when, date_order, undated)
        if not targets:
            chosen.insert(0, _only_candidate(table, chosen + labels + time_columns))
        if len(set(chosen + labels)) < len(chosen + labels):
            raise ValueError(f"A column is chosen twice among {table.names(chosen + labels)}.")

        frame = pd.DataFrame(
            {table.name(column): _values(table, column, markers, mark, real) for column in chosen}
        )
        groups = _groups(table, labels[0]) if labels else np.zeros(len(frame), dtype=np.int64)
        if timezone is not None and isinstance(times, pd.DatetimeIndex):
            times = in_zone(times, groups, timezone)
        frame.index = pd.MultiIndex.from_arrays([groups, times])
        if not undated:
            frame = without_duplicates(frame, table, duplicates)
    except ValueError as error:
        raise ValueError(f"{Path(path).name}: {error}") from None

    frame = oldest_first(frame, dated=isinstance(times, pd.DatetimeIndex) and not undated)
    if labels:
        frame.index = frame.index.set_names(table.name(labels[0]), level=0)
    else:
        index = frame.index.droplevel(0)
        frame.index = index if isinstance(index, pd.DatetimeIndex) else pd.RangeIndex(len(frame))
    frame.attrs["notes"] = table.notes
    return frame


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _times(
    table: Table, taken: list[int], named: list[Column], order: str | None, undated: bool
) -> tuple[pd.Index, list[int]]:
    """Return the rows' dates, or numbers that order them, and the columns that these use up."""
    used: list[int] = []
    try:
        timeline = named_timeline(table, named) if named else find_timeline(table, taken)
        used = list(timeline.roles.values())
        dates = timeline.dates(order)
    except ValueError:
        if not undated:
            raise
        table.notes.append("kept the file's order of rows, as its dates cannot be read")
        return pd.RangeIndex(len(table.rows)), used
    return (timeline.steps() if dates is None else dates), used


def _only_candidate(table: Table, taken: list[int]) -> int:
    numeric = [column for column, kind in enumerate(table.kinds) if kind is Kind.NUMBER]
    candidates = [column for column in numeric if column not in taken]
    # A lone column of numbers is the series, even if it is called "time" or "index".
    if not candidates and len(table.kinds) == 1:
        candidates = numeric
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        raise ValueError(
            f"Several columns could be the series: {table.names(candidates)}. "
            f"Choose by name or position with {_COLUMN_OPTION}."
        )
    raise ValueError(
        f"Found no column of numbers to read among {table.names(range(len(table.kinds)))}. "
        f"Name one with {_COLUMN_OPTION}, or check separator= (--separator)."
    )


def _values(
    table: Table, column: int, markers: set[str], decimal: str | None, keep: list[float]
) -> Floats:
    values = read_numbers(table, column, markers, decimal)
    if np.isnan(values).all():
        raise ValueError(
            f"Every value of {table.name(column)!r} is missing. Choose another column with "
            f"{_COLUMN_OPTION}."
        )
    if suspect := suspect_marker(values, keep):
        value, count = suspect
        text = repr(value).removesuffix(".0")
        raise ValueError(
            f"{text} looks like a marker for missing values in {table.name(column)!r}: it lies far "
            f"from the other values, in {count:,} of {len(values):,} rows from line "
            f"{table.lines[int((values == value).argmax())]} on. If it is one, pass "
            f"missing=[{text}] (--missing {text}); if it is real, keep=[{text}] (--keep {text})."
        )
    return values


def _groups(table: Table, column: int) -> np.ndarray:
    cells = [str(cell) for cell in table.cells(column)]
    if not all(cells):
        raise ValueError(
            f"Line {table.lines[cells.index('')]} has no label in {table.name(column)!r}. "
            "With group= (--group), every row must say which series it belongs to."
        )
    return np.array(cells, dtype=object)
