"""Recognizing a file's format and choosing the one table in it."""

from collections.abc import Collection
from pathlib import Path

from qrc_circuits.series import limits
from qrc_circuits.series.cells import Kind
from qrc_circuits.series.delimited import text_sheet
from qrc_circuits.series.layout import find_table
from qrc_circuits.series.sheets import array_sheet, refuse_large, workbook_sheets
from qrc_circuits.series.table import Table

_UNREAD_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old-style or password-protected Excel workbook",
    b"\x1f\x8b": "compressed with gzip",
    b"PAR1": "a Parquet file",
    b"%PDF": "a PDF",
    b"\x89HDF": "an HDF5 file",
    b"<!DOCTYPE": "a web page",
    b"<html": "a web page",
    b"<?xml": "XML",
    b"{": "JSON",
    b"[{": "JSON",
}
# A sheet of notes often has a few lines that look like data.
_NOTES_ROWS = 5


def open_table(
    path: Path,
    *,
    wanted: Collection[str],
    markers: Collection[str],
    sheet: str | int | None,
    separator: str | None,
    decimal: str | None,
    header_line: int | None,
    encoding: str | None,
) -> Table:
    """Return the file's table. In a workbook, the ``wanted`` column names help to choose it."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the path of a file in it.")
    if not path.exists():
        raise FileNotFoundError(f"There is no file {path}. Check the name and the folder.")
    refuse_large(path.stat().st_size, limits.MAX_FILE_BYTES, "bytes")
    with path.open("rb") as stream:
        # A pipe reports no size, so the limit is checked on what arrives as well.
        data = stream.read(limits.MAX_FILE_BYTES + 1)
    refuse_large(len(data), limits.MAX_FILE_BYTES, "bytes")
    if not data.strip():
        raise ValueError("The file is empty. Export or download it again.")
    for start, description in _UNREAD_FORMATS.items():
        if data.startswith(start):
            raise ValueError(f"The file is {description}. Save the table as plain CSV or xlsx.")

    if data.startswith(b"PK\x03\x04"):
        sheets = workbook_sheets(path, sheet)
    elif sheet is not None:
        raise ValueError("The file is not a workbook, so leave out sheet= (--sheet).")
    elif data.startswith(b"\x93NUMPY") or path.suffix.lower() == ".npy":
        sheets, header_line = [array_sheet(path)], 0
    else:
        sheets = [text_sheet(data, separator, decimal, encoding)]

    tables = [table for one in sheets if (table := find_table(one, header_line, markers))]
    if not tables:
        raise ValueError(
            "Found no rows of numbers. Check that the file holds data below its header, or "
            "describe it with separator= (--separator) and header_line= (--header-line)."
        )
    tables = [t for t in tables if all(map(t.matches, wanted))] or tables
    tables = [t for t in tables if Kind.NUMBER in t.kinds and len(t.rows) > _NOTES_ROWS] or tables
    if len(tables) > 1:
        raise ValueError(
            f"Several sheets hold data: {', '.join(repr(table.sheet) for table in tables)}. "
            "Choose one with sheet= (--sheet)."
        )
    if len(sheets) > 1:
        tables[0].notes.insert(0, f"from sheet {tables[0].sheet!r}")
    return tables[0]
