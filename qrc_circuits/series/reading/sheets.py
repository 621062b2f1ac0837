"""Opening a file as rows of text cells, whatever its format."""

import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from qrc_circuits.series import limits

from .cells import Native, name_key
from .delimited import text_sheet
from .table import Row, Sheet

# How the files of formats that are not read start. Their digits are no table.
_OTHER_FORMATS = {
    "xls": rb"\xd0\xcf\x11",
    "gzip": rb"\x1f\x8b",
    "Parquet": rb"PAR1",
    "HDF5": rb"\x89HDF",
    "MATLAB .mat": rb"MATLAB \d\.\d MAT-file",
    "NumPy .npz": rb"(?s)PK\x03\x04.{26}[ -~]+\.npy",
    "PDF": rb"%PDF",
    "HTML or XML": rb"<!DOCTYPE|<html|<\?xml",
    "JSON": rb"\[?{",
}


def open_sheets(
    path: Path, sheet: str | int | None, separator: str | None, mark: str | None, coding: str | None
) -> list[Sheet]:
    """Open a file in the format that its content shows."""
    with path.open("rb") as stream:
        data = stream.read(limits.MAX_FILE_BYTES + 1)
    limits.refuse_large(len(data), limits.MAX_FILE_BYTES, "bytes")
    if not data.strip():
        raise ValueError("The file is empty. Export or download it again.")
    for name, start in _OTHER_FORMATS.items():
        if re.match(start, data):
            raise ValueError(f"{name} files are not read. Save plain CSV, xlsx or .npy.")
    if data.startswith(b"PK\x03\x04"):
        return _workbook_sheets(path, sheet)
    if sheet is not None:
        raise ValueError("The file is not a workbook, so leave out sheet= (--sheet).")
    if data.startswith(b"\x93NUMPY") or path.suffix.lower() == ".npy":
        return [_array_sheet(path)]
    return [text_sheet(data, separator, mark, coding)]


def _array_sheet(path: Path) -> Sheet:
    """Open a ``.npy`` file. Its line 0 holds the field names, or blanks."""
    try:
        # Mapping checks the declared shape against the file's size before allocating anything.
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError, OverflowError) as error:
        raise ValueError(
            f"This is not a plain NumPy array ({error}). Pickled objects are never loaded; "
            "save the values with numpy.save(path, numpy.asarray(values, dtype=float))."
        ) from None
    fields = array.dtype.names or ()
    types = [array.dtype[name] for name in fields] or [array.dtype]
    shaped = array.size and array.ndim in ((1,) if fields else (1, 2))
    if not shaped or any(dtype.kind not in "biufMU" for dtype in types):
        raise ValueError(f"Save rows of real numbers, not {array.dtype} of shape {array.shape}.")
    limits.refuse_large(len(array), limits.MAX_ROWS, "rows")
    limits.refuse_large(array.size * len(types), limits.MAX_CELLS, "cells")
    columns = [array[name] for name in fields] or list(array.reshape(len(array), -1).T)
    cells = [map(_text, (c.astype(str) if c.dtype.kind == "M" else c).tolist()) for c in columns]
    rows: list[Row] = [fields or ("",) * len(columns), *zip(*cells, strict=True)]
    return Sheet(rows, list(range(len(rows))))


def _workbook_sheets(path: Path, wanted: str | int | None) -> list[Sheet]:
    """Open the ``wanted`` worksheet of an xlsx file, or every visible one."""
    from openpyxl import load_workbook

    try:
        with path.open("rb") as stream, warnings.catch_warnings():
            # openpyxl warns of styles and extensions that it would lose on saving.
            warnings.filterwarnings("ignore", module="openpyxl")
            unpacked = sum(entry.file_size for entry in zipfile.ZipFile(stream).infolist())
            limits.refuse_large(unpacked, limits.MAX_UNPACKED_BYTES, "bytes once unpacked")
            book = load_workbook(stream, read_only=True, data_only=True, keep_links=False)
            return [_read_worksheet(sheet) for sheet in _choose(book.worksheets, wanted)]
    except (ValueError, MemoryError):
        raise
    # openpyxl has no error of its own for a broken file: any built-in one can come out of it.
    except Exception as error:
        raise ValueError("This is a damaged workbook or another zip. Save it as xlsx.") from error


def _choose(sheets: list[Any], wanted: str | int | None) -> list[Any]:
    if wanted is None:
        return [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    named = [sheet for sheet in sheets if name_key(sheet.title) == name_key(str(wanted))]
    placed = [sheet for position, sheet in enumerate(sheets, 1) if str(position) == str(wanted)]
    if chosen := (named if isinstance(wanted, str) else []) or placed:
        return chosen
    raise ValueError(f"There is no sheet {wanted!r}. The sheets are {[s.title for s in sheets]}.")


def _read_worksheet(worksheet: Any) -> Sheet:
    # The size that a sheet declares is often wrong, in either direction.
    worksheet.reset_dimensions()
    sheet, n_cells = Sheet(name=worksheet.title), 0
    for line, values in enumerate(worksheet.iter_rows(values_only=True), 1):
        n_cells += len(values)
        limits.refuse_large(line, limits.MAX_ROWS, "rows")
        limits.refuse_large(n_cells, limits.MAX_CELLS, "cells")
        if any(row := tuple(map(_text, values))):
            sheet.rows.append(row)
            sheet.lines.append(line)
    return sheet


def _text(value: Any) -> str:
    if isinstance(value, int | float):
        return Native(repr(+value).removesuffix(".0"))
    return "" if value is None else str(value).strip()
