"""Opening a file as rows of text cells, whatever its format."""

import datetime
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from qrc_circuits.series import limits
from qrc_circuits.series.cells import Native


@dataclass
class Sheet:
    """The non-empty rows of a text file, worksheet or array.

    Attributes
    ----------
    rows, lines : list
        Each row's stripped cells, and its line number in the file.
    name : str
        The worksheet's name, if it is one.
    separator : str or None
        What split a text file's lines: a character, " " for any white space, or "" for nothing.
    comments : dict
        The cells of each comment line, by line number.
    """

    rows: list[list[str]] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    name: str = ""
    separator: str | None = None
    comments: dict[int, list[str]] = field(default_factory=dict)


class OverLimitError(ValueError):
    """The file is larger than any that is read."""


def refuse_large(count: int, limit: int, unit: str) -> None:
    """Refuse a file with more than ``limit`` of some ``unit``."""
    if count > limit:
        raise OverLimitError(
            f"The file has at least {count:,} {unit}, and the limit is {limit:,}. "
            "Save only the columns and the period that you need."
        )


def array_sheet(path: Path) -> Sheet:
    """Open a ``.npy`` file. Its first row holds the field names, or blanks."""
    try:
        # Mapping checks the declared shape against the file's size before allocating anything.
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError, OverflowError) as error:
        raise ValueError(
            f"This is not a plain NumPy array ({error}). Pickled objects are never loaded; "
            "save the values with numpy.save(path, numpy.asarray(values, dtype=float))."
        ) from None
    fields = array.dtype.names or ()
    if array.ndim not in ((1,) if fields else (1, 2)) or array.size == 0:
        raise ValueError(
            f"The array has shape {array.shape}. Save it as (time,) or (time, column), not empty."
        )
    refuse_large(len(array), limits.MAX_ROWS, "rows")
    refuse_large(array.size * max(len(fields), 1), limits.MAX_CELLS, "cells")
    columns = [array[name] for name in fields] or list(array.reshape(len(array), -1).T)
    if any(column.dtype.kind not in "biufMU" or column.ndim > 1 for column in columns):
        raise ValueError(f"The array holds {array.dtype} values. Save real numbers instead.")
    cells = [
        column.astype(str).tolist()
        if column.dtype.kind in "MU"
        else [_text(value) for value in column.tolist()]
        for column in columns
    ]
    rows = [list(fields) or [""] * len(columns), *map(list, zip(*cells, strict=True))]
    return Sheet(rows, list(range(len(rows))))


def workbook_sheets(path: Path, wanted: str | int | None) -> list[Sheet]:
    """Open the ``wanted`` worksheet of an xlsx file, or every visible one."""
    from openpyxl import load_workbook

    with path.open("rb") as stream, warnings.catch_warnings():
        # openpyxl warns of styles and extensions that it would lose on saving.
        warnings.filterwarnings("ignore", module="openpyxl")
        with _reporting_damage():
            unpacked = sum(entry.file_size for entry in zipfile.ZipFile(stream).infolist())
            refuse_large(unpacked, limits.MAX_UNPACKED_BYTES, "bytes once unpacked")
            book = load_workbook(stream, read_only=True, data_only=True, keep_links=False)
        chosen = _choose(book.worksheets, wanted)
        with _reporting_damage():
            return [_read_worksheet(sheet) for sheet in chosen]


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except (OverLimitError, MemoryError):
        raise
    # openpyxl has no error of its own for a broken file: any built-in one can come out of it.
    except Exception as error:
        raise ValueError(
            "This is a damaged workbook, or a zip file that is not xlsx. "
            "Save the table again as xlsx or CSV."
        ) from error


def _choose(sheets: list[Any], wanted: str | int | None) -> list[Any]:
    if wanted is None:
        return [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    titles = [sheet.title.strip().casefold() for sheet in sheets]
    if isinstance(wanted, str) and wanted.strip().casefold() in titles:
        return [sheets[titles.index(wanted.strip().casefold())]]
    if str(wanted).isdecimal() and 1 <= int(wanted) <= len(sheets):
        return [sheets[int(wanted) - 1]]
    raise ValueError(
        f"There is no sheet {wanted!r}. Give sheet= (--sheet) one of "
        f"{', '.join(repr(sheet.title) for sheet in sheets)}, or a position from 1."
    )


def _read_worksheet(worksheet: Any) -> Sheet:
    # The size that a sheet declares is often wrong, in either direction.
    worksheet.reset_dimensions()
    sheet, n_cells = Sheet(name=worksheet.title), 0
    for line, values in enumerate(worksheet.iter_rows(values_only=True), 1):
        n_cells += len(values)
        refuse_large(line, limits.MAX_ROWS, "rows")
        refuse_large(n_cells, limits.MAX_CELLS, "cells")
        if any(row := [_text(value) for value in values]):
            sheet.rows.append(row)
            sheet.lines.append(line)
    return sheet


def _text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, int | float):
        return Native(repr(+value).removesuffix(".0"))
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return str(value).strip()
