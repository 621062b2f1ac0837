"""Splitting a text file into rows and cells."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from statistics import multimode
from typing import Any

from charset_normalizer import from_bytes

from qrc_circuits.series import limits

from .cells import Kind, is_value, kind_of
from .table import Row, Sheet, option

_NAMED = {"tab": "\t", "\\t": "\t", "space": " ", "none": ""}
# In order of preference where two explain a file equally well.
_SEPARATORS = ("\t", ";", "|", ",", " ", "")
_COMMENT = re.compile(r"\s*(#(?![,;|]|N/A|[A-Z/0]+[!?])|//|% |```)")
_TOKEN = re.compile(r'"([^"]*)"|([^ \t]+)')
# A table has too few letters to tell rarer code pages apart; its digits are the same in all.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
_SAMPLE_LINES = 60


def text_sheet(
    data: bytes, separator: str | None, decimal: str | None, encoding: str | None
) -> Sheet:
    """Decode a text file and split it at ``separator``, which is found if not given."""
    # Scoring the text as prose would take a table's symbols for noise and prefer a wrong code
    # page, so the library gets a minimal sample and the first encoding that fits every byte wins.
    candidates = [encoding] if encoding else _ENCODINGS
    decoded = from_bytes(data, steps=1, chunk_size=1, threshold=10, cp_isolation=candidates).best()
    if decoded is None:
        raise ValueError(f"The text cannot be decoded. Give the right {option('encoding')}.")
    text = io.StringIO(str(decoded), newline=None).read()
    if "\0" in text[:1000]:
        raise ValueError("The file holds binary data, not text. Save it as CSV, xlsx or .npy.")
    limits.refuse_large(text.count("\n") - 1, limits.MAX_ROWS, "rows")
    lines = text.split("\n")
    if hint := re.fullmatch(r'"?sep=(.)"?[,;\s]*', lines[0], re.IGNORECASE):
        separator, lines[0] = separator or hint[1], ""
    comments = {}
    for position, line in enumerate(lines):
        if mark := _COMMENT.match(line):
            comments[position + 1], lines[position] = line[mark.end() :], ""

    separator = _find(lines, decimal) if separator is None else _NAMED.get(separator, separator)
    if len(separator) > 1 or separator in ('"', "\n", "\r"):
        raise ValueError(f"{option('separator')} must be one character, tab, space or none.")
    if (padding := separator * 50).strip() and padding in text:
        # Short series in a wide table are mostly empty cells, which need not be kept.
        lines = [line.rstrip(separator) if line.endswith(padding) else line for line in lines]
    sheet, n_cells = Sheet(separator=separator), 0
    for number, row in _split(lines, separator):
        # In a file of one column, "" is how an empty cell is written.
        if any(row) or (not separator and lines[number - 1].strip() == '""'):
            sheet.rows.append(row)
            sheet.lines.append(number)
            n_cells += len(row)
            limits.refuse_large(n_cells, limits.MAX_CELLS, "cells")
    sheet.comments = {number: _cells(line, separator) for number, line in comments.items()}
    return sheet


def _split(lines: list[str], separator: str) -> Iterator[tuple[int, Row]]:
    """Yield each row with the number of its first line."""
    if separator == " ":
        yield from enumerate((_cells(line, " ") for line in lines), 1)
        return
    reader = _reader((f"{line}\n" for line in [*lines, ""]), separator)
    number = 1
    with suppress(csv.Error):
        for row in reader:
            if reader.line_num <= len(lines):
                yield number, tuple(map(str.strip, row))
                number = reader.line_num + 1
            elif not row:  # No open quotation has swallowed the added line.
                return
    raise ValueError(
        f"Line {number} opens a quotation mark that is never closed, or holds a cell of over "
        f"{csv.field_size_limit():,} characters. Correct that line."
    )


def _cells(line: str, separator: str) -> Row:
    """Split one line, which may have been cut off within a quotation."""
    if separator == " ":
        return tuple(map("".join, _TOKEN.findall(line)))
    return tuple(map(str.strip, next(_reader([line[:100_000]], separator))))


def _reader(lines: Iterable[str], separator: str) -> Any:
    """Read quotations as CSV has them. Without a separator, one that no text holds stands in."""
    return csv.reader(lines, delimiter=separator or "\x1f", skipinitialspace=True)


def _find(lines: list[str], decimal: str | None) -> str:
    """Choose the separator under which the most digits belong to numbers and dates."""
    filled = [line for line in lines if line.strip()]
    sample = [line[:2000] for line in filled[:: max(1, len(filled) // _SAMPLE_LINES)]]
    scores, widths = {}, {}
    for separator in _SEPARATORS:
        rows = [_cells(line, separator) for line in sample]
        widths[separator] = [len(row) for row in rows if any(map(is_value, row))]
        split = sum(width > 1 for width in widths[separator])
        if separator == " ":  # Prose splits at spaces too, but not into the usual number of cells.
            rows = [row for row in rows if len(row) in multimode(widths[" "])]
        if separator == "" or 2 * split > len(widths[separator]):
            values = "".join(cell for row in rows for cell in row if is_value(cell))
            scores[separator] = sum(map(str.isdigit, values))
    best = max(scores, key=lambda separator: scores[separator])
    # Splitting at spaces also finds stray numbers in text: "Week 1,55" would hold 1.55.
    for mark in "\t;|," if best == " " else "":
        if mark in scores and _has_header(filled, mark):
            return mark
    doubtful = best in (",", " ") and scores[best] <= scores[""]
    return "" if doubtful and not _has_columns(filled, best, widths[best], decimal) else best


def _has_header(lines: list[str], mark: str) -> bool:
    """Tell whether ``mark`` cuts the line above the data into as many names as they have cells."""
    rows = [_cells(line[:2000], mark) for line in lines[:_SAMPLE_LINES]]
    for above, (names, first) in enumerate(pairwise(rows)):
        if len(first) > 1 and any(map(is_value, first)):
            # The comma in a title such as "Berlin, Germany" has a space after it.
            alike = ", " not in lines[above] or ", " in lines[above + 1]
            return alike and len(names) == len(first) and not any(map(is_value, names))
    return False


def _has_columns(lines: list[str], mark: str, widths: list[int], decimal: str | None) -> bool:
    """Tell whether a line such as ``12,5`` or ``1 200`` holds two cells or one."""
    if re.match(rf'"[^"]*"{mark}\S', lines[-1]):  # No number runs on past a quotation.
        return True
    texts = [line for line in lines[:50] if kind_of(line.strip()) is Kind.TEXT]
    labels = [line for line, below in pairwise(lines[:50]) if line in texts and below not in texts]
    if labels and len(_cells(labels[-1], mark)) == max(widths):
        return mark == "," or len(set(widths)) == 1
    if labels or len(set(widths)) > 1 or (mark == "," and decimal == ","):
        return False
    firsts = [line.partition(",")[0].strip() for line in lines[:1000]]
    counted = all(a.isdecimal() and b == str(int(a) + 1) for a, b in pairwise(firsts))
    if mark == " " or decimal == "." or lines[0] == ",0" or counted:
        return True
    raise ValueError(
        f"A line such as {lines[0]!r} could be two columns or one number. Pass "
        f"{option('separator', ',')} for columns, or {option('decimal', 'comma')} for one number."
    )
