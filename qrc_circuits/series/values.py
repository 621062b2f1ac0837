"""Turning a column's cells into numbers, under one decimal mark and one unit."""

import math
import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from qrc_circuits.checks import Floats
from qrc_circuits.series.cells import (
    DIGITS,
    NUMBER,
    Kind,
    Native,
    bare_digits,
    is_missing,
    possible_marks,
    tidy,
)
from qrc_circuits.series.table import Table

_OTHER = {".": ",", ",": "."}
_PLAIN = re.compile(r"-?\d+(?:\.\d+)?", re.ASCII)
_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


def read_numbers(
    table: Table, column: int, missing: Collection[str], decimal: str | None
) -> Floats:
    """Return a column as floats, with NaN for empty cells and for the ``missing`` markers.

    A marker matches by its text and by its value, so -200 also matches ``-200,0``.
    """
    cells = table.cells(column)
    spelled = {
        cell: tidy(cell)
        for cell in dict.fromkeys(cell for cell in cells if not isinstance(cell, Native))
        if cell not in missing and not is_missing(tidy(cell))
    }
    if spelled and all(text.lower() in _TRUTH for text in spelled.values()):
        known = {cell: _TRUTH[text.lower()] for cell, text in spelled.items()}
    else:
        known = _parse(table, column, spelled, decimal)
    values = np.array(
        [float(cell) if isinstance(cell, Native) else known.get(cell, math.nan) for cell in cells]
    )
    values[np.isin(values, marker_values(missing))] = np.nan
    if np.isinf(values).any():
        raise ValueError(
            f"{table.where(int(np.isinf(values).argmax()), column)} is infinite. Correct it, or "
            "declare it missing with missing= (--missing)."
        )
    return values


def marker_values(markers: Iterable[str]) -> list[float]:
    """Return the markers that are numbers, written with either decimal mark."""
    values = []
    for marker in markers:
        try:
            values.append(float(tidy(marker).replace(",", ".")))
        except ValueError:
            continue
    return values


def _parse(
    table: Table, column: int, spelled: dict[str, str], decimal: str | None
) -> dict[str, float]:
    """Return the value of each distinct cell."""

    def where(cell: str) -> str:
        return table.where(table.cells(column).index(cell), column)

    parts: dict[str, tuple[str, str, str]] = {}
    units: dict[str, str] = {}
    for cell, text in spelled.items():
        if _PLAIN.fullmatch(text):
            parts[cell], unit = ("-" * (text[0] == "-"), text.lstrip("-"), ""), ""
        elif (
            (match := NUMBER.fullmatch(text))
            and possible_marks(bare_digits(match))
            and (sign := _sign(match)) is not None
        ):
            exponent = (match["exponent"] or "").lower().replace("d", "e")
            parts[cell] = (sign, bare_digits(match), exponent)
            unit = (match["prefix"] or "") + (match["unit"] or "")
        else:
            raise ValueError(
                f"{where(cell)} is not a finite number. Correct it, declare it missing with "
                "missing= (--missing), choose another column with column= (--column) or, if it "
                "is a name, give its line as header_line= (--header-line)."
            )
        if parts[cell][1].strip("0.,"):
            units.setdefault(unit.strip(), cell)
    # A currency sign on only some cells changes no value, but 5k beside 900 would.
    if len(units) > 1 and not (len(units) == 2 and set(units) <= {"", *"$€£¥"} and "" in units):
        first, second = list(units.values())[:2]
        raise ValueError(
            f"{where(first)} and {where(second)} do not have the same unit. Write the column in "
            "one unit, or declare the odd cell missing with missing= (--missing)."
        )

    mark = decimal or _decimal_mark(table, column, [digits for _, digits, _ in parts.values()])
    if mark is None:
        example = next(cell for cell, (_, digits, _) in parts.items() if not digits.isdecimal())
        raise ValueError(
            f"{where(example)} could have a decimal mark or a thousands mark. Name the file's "
            "decimal mark with decimal='point' or 'comma' (--decimal point, --decimal comma)."
        )
    known = {}
    for cell, (sign, digits, exponent) in parts.items():
        if not DIGITS[mark].fullmatch(digits):
            raise ValueError(
                f"{where(cell)} is not a number if the decimal mark is {mark!r}. Write the column "
                "with one decimal mark, or name it with decimal= (--decimal)."
            )
        known[cell] = float(sign + digits.replace(_OTHER[mark], "").replace(",", ".") + exponent)
    return known


def _sign(match: re.Match[str]) -> str | None:
    """Return "-" or "", or None if the brackets and signs do not make one number."""
    opened = (match["open"] is not None) + (match["inner"] == "(")
    minuses = opened + [match["sign"], match["inner"], match["minus"]].count("-")
    return "-" * minuses if minuses < 2 and opened == (match["close"] is not None) else None


def _decimal_mark(table: Table, column: int, numbers: Sequence[str]) -> str | None:
    """Return the column's decimal mark, or None if its numbers all look like 1,234 or 1.234."""
    marked = [digits for digits in numbers if not digits.isdecimal()]
    if not marked:
        return "."
    if proven := _proven_marks(marked):
        return max(DIGITS, key=proven.count)
    seen = "." if "." in marked[0] else ","
    if any(seen not in digits for digits in marked):
        return None

    # 987 beside 1.234 suggests thousands, since as a decimal it would be a thousand times smaller.
    whole = [float(digits) for digits in numbers if digits.isdecimal() and float(digits)]
    leading = [float(digits.partition(seen)[0] or 0) for digits in marked]
    grouped = bool(whole) and np.median(whole) > 10 * (np.median(leading) + 1)
    neighbours = set(_proven_marks(_sample_digits(table, column)))
    if len(neighbours) == 1 and not (grouped and seen in neighbours):
        return neighbours.pop()
    if neighbours or table.separator == ";":
        return None
    if seen == ".":
        return None if grouped else "."
    return "." if grouped and table.separator == "," else None


def _proven_marks(numbers: Iterable[str]) -> list[str]:
    """Return the decimal mark of each of the first numbers that only one mark can explain."""
    proven = []
    for digits in numbers:
        marks = possible_marks(digits)
        if len(marks) == 1:
            proven += marks
            if len(proven) == 100:
                break
    return proven


def _sample_digits(table: Table, skipped: int) -> Iterable[str]:
    for row in table.rows[:: max(1, len(table.rows) // 200)]:
        for column, (cell, kind) in enumerate(zip(row, table.kinds, strict=False)):
            spelled = kind is Kind.NUMBER and column != skipped and not isinstance(cell, Native)
            if spelled and (match := NUMBER.fullmatch(tidy(cell))):
                yield bare_digits(match)
