"""Splitting a text file into rows and cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, pairwise

from charset_normalizer import from_bytes

from qrc_circuits.series import limits
from qrc_circuits.series.cells import Kind, kind_of
from qrc_circuits.series.sheets import Sheet, refuse_large

_NAMED = {"tab": "\t", "\\t": "\t", "space": " ", "none": ""}
# In order of preference where two explain a file equally well.
_SEPARATORS = ("\t", ";", "|", ",", " ", "")
_COMMENT = re.compile(r"\s*(#(?![,;|]|N/A|[A-Z/0]+[!?])|//|% |```)")
_TOKEN = re.compile(r'"([^"]*)"|([^ \t]+)')
# A table has too few letters to tell rarer code pages apart; its digits are the same in all.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
_END = "\x04"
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
        raise ValueError(
            f"The file is not text in {encoding or 'any known encoding'}. Save it as UTF-8 CSV or "
            "as xlsx, or name its encoding with encoding= (--encoding)."
        )
    text = str(decoded).replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a\0")
    refuse_large(text.count("\n") - 1, limits.MAX_ROWS, "rows")
    lines = text.split("\n")
    if hint := re.fullmatch(r'"?sep=(.)"?[,;\s]*', lines[0], re.IGNORECASE):
        separator, lines[0] = separator or hint[1], ""
    comments = {}
    for position, line in enumerate(lines):
        if mark := _COMMENT.match(line):
            comments[position + 1], lines[position] = line[mark.end() :], ""

    separator = _find(lines, decimal) if separator is None else _NAMED.get(separator, separator)
    if len(separator) > 1 or separator in ('"', "\n", "\r"):
        raise ValueError(
            "separator= (--separator) must be one character, tab, space or none; "
            f"got {separator!r}."
        )
    sheet, n_cells = Sheet(separator=separator), 0
    for number, row in _split(lines, separator):
        # In a file of one column, "" is how an empty cell is written.
        if any(row) or (not separator and lines[number - 1].strip() == '""'):
            sheet.rows.append(row)
            sheet.lines.append(number)
            n_cells += len(row)
            refuse_large(n_cells, limits.MAX_CELLS, "cells")
    sheet.comments = {number: _cells(line, separator) for number, line in comments.items()}
    return sheet


def _split(lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row with the number of its first line."""
    if separator == " ":
        for number, line in enumerate(lines, 1):
            yield number, [quoted or bare for quoted, bare in _TOKEN.findall(line)]
        return
    source = chain((f"{line}\n" for line in lines), [_END])
    reader = csv.reader(source, delimiter=separator or "\x1f", skipinitialspace=True)
    number = 1
    try:
        for row in reader:
            if reader.line_num > len(lines):
                if row == [_END]:
                    return
                break
            yield number, [cell.strip() for cell in row]
            number = reader.line_num + 1
    except csv.Error:
        pass
    raise ValueError(
        f"Line {number} opens a quotation mark that is never closed, or holds a cell of over "
        f"{csv.field_size_limit():,} characters. Correct that line."
    )


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(_split([line], separator))[1]
    except ValueError:
        return []


def _find(lines: list[str], decimal: str | None) -> str:
    """Choose the separator under which the most digits belong to numbers and dates."""
    filled = [line for line in lines if line.strip()]
    sample = [line[:2000] for line in filled[:: max(1, len(filled) // _SAMPLE_LINES)]]
    scores, widths = {}, {}
    for separator in _SEPARATORS:
        rows = [_cells(line, separator) for line in sample]
        widths[separator] = [len(row) for row in rows if any(map(_is_value, row))]
        split = sum(width > 1 for width in widths[separator])
        if separator == "" or 2 * split > len(widths[separator]):
            values = "".join(cell for row in rows for cell in row if _is_value(cell))
            scores[separator] = sum(map(str.isdigit, values))
    # Splitting at spaces also finds stray numbers inside text cells, so it must win clearly.
    if " " in scores and any(scores.get(mark, 0) > 0 for mark in "\t;|,"):
        steady = Counter(widths[" "]).most_common(1)[0][1] / len(widths[" "])
        scores[" "] = int(0.9 * steady * scores[" "]) if steady < 1 else scores[" "]
    best = max(scores, key=lambda separator: scores[separator])
    # Split at its space, "Week 1,55" would hold the number 1.55.
    if best == " " and "," in scores and _has_comma_header(filled):
        return ","
    if best in (",", " ") and scores[best] <= scores[""]:
        return best if _has_columns(filled, best, widths[best], decimal) else ""
    return best


def _has_comma_header(lines: list[str]) -> bool:
    """Tell whether commas cut the line above the data into as many names as they have cells."""
    rows = [_cells(line[:2000], ",") for line in lines[:_SAMPLE_LINES]]
    for above, (names, first) in enumerate(pairwise(rows)):
        if len(first) > 1 and any(map(_is_value, first)):
            # The comma in a title such as "Berlin, Germany" has a space after it.
            alike = ", " not in lines[above] or ", " in lines[above + 1]
            return alike and len(names) == len(first) and not any(map(_is_value, names))
    return False


def _has_columns(lines: list[str], mark: str, widths: list[int], decimal: str | None) -> bool:
    """Tell whether a line such as ``12,5`` or ``1 200`` holds two cells or one."""
    labels = [line for line in lines[:50] if kind_of(line.strip()) is Kind.TEXT]
    if labels and len(_cells(labels[-1], mark)) == max(widths):
        return mark == "," or len(set(widths)) == 1
    if labels or len(set(widths)) > 1 or (mark == "," and decimal == ","):
        return False
    if mark == " " or decimal == "." or lines[0] == ",0":
        return True
    firsts = [line.partition(",")[0].strip() for line in lines[:1000]]
    if all(map(str.isdecimal, firsts)) and firsts == [
        str(int(firsts[0]) + step) for step in range(len(firsts))
    ]:
        return True
    raise ValueError(
        f"A line such as {lines[0]!r} could be two columns or one number. Pass separator=',' "
        "(--separator ,) for columns, or decimal='comma' (--decimal comma) for a decimal comma."
    )


def _is_value(cell: str) -> bool:
    return kind_of(cell) in (Kind.NUMBER, Kind.DATE, Kind.TIME)
