"""Turning a column's cells into numbers, under one decimal mark and one unit, without markers."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import islice

import numpy as np

from qrc_circuits.checks import Floats

from .cells import DIGITS, Kind, Native, is_missing, is_value, possible_marks, split_number, tidy
from .table import MOST_SHOWN, Table, option

_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
# Runs of nines and eights, and the ends of 16- and 32-bit integers.
_CUSTOMARY = re.compile(r"-?99+(\.9+)?|-9(\.9+)?|-?8888+|-?3276[78]|65535|-?214748364[78]")
# Statistics offices flag values as breaks, estimates and so on. But 2b is a billion, and 99p pence.
_FLAGGED = re.compile(r".*(\s[bdefpru]{1,3}|\d[er]|[.,]\d+p)")
_ROUND = re.compile(r"-[1-9]0*")


def read_numbers(
    table: Table, column: int, missing: Collection[str], mark: str | None, keep: list[float]
) -> Floats:
    """Return a column as floats, with NaN for empty cells and for the ``missing`` markers.

    A marker matches by its text and by its value, so -200 also matches ``-200,0``.
    """
    cells = table.cells(column)
    values = _plain_numbers(cells, missing, mark)
    if values is None:
        texts = dict.fromkeys(cell for cell in cells if not isinstance(cell, Native))
        spelled = [cell for cell in texts if cell not in missing and not is_missing(tidy(cell))]
        known = {cell: _TRUTH[cell.lower()] for cell in spelled if cell.lower() in _TRUTH}
        if len(known) < len(spelled):
            known = _parse(table, column, spelled, mark)
        values = np.array([c if isinstance(c, Native) else known.get(c) for c in cells], np.float64)
    for marker in missing:
        with suppress(ValueError):
            values[values == float(tidy(marker).replace(",", "."))] = np.nan
    infinite = {cells[row] for row in np.flatnonzero(np.isinf(values))}
    _report(table, column, infinite, "infinite, so not a finite number")
    if np.isnan(values).all():
        raise ValueError(f"{table.name(column)!r} holds no number. Correct it or choose another.")
    if (suspect := suspect_marker(values, keep)) is not None:
        short = int(suspect) if repr(suspect).endswith(".0") else suspect
        table.faults.append(
            f"{short} looks like a marker for missing values, as it lies far from the others: "
            f"{table.where(np.flatnonzero(values == suspect).tolist(), column)}. If it is one, "
            f"pass {option('missing', [short])}; if it is real, {option('keep', [short])}."
        )
    return values


def _plain_numbers(cells: list[str], missing: Collection[str], mark: str | None) -> Floats | None:
    """Read a whole column at once if it holds bare numbers whose decimal mark is beyond doubt."""
    blank = {"", *missing, *filter(is_missing, cells[:1000])}
    marks = {mark} if mark else set(_proven_marks(cells[:1000]))
    texts, has_point = ["nan" if cell in blank else cell for cell in cells], "." in "".join(cells)
    if marks == {","} and not has_point:
        texts = [text.replace(",", ".") for text in texts]
    with suppress(ValueError):
        return np.array(texts, np.float64) if marks == {"."} or not has_point else None
    return None


def _report(table: Table, column: int, bad: Collection[str], problem: str) -> None:
    """Add every cell that has one of the ``bad`` texts to the table's faults."""
    if bad:
        rows = [row for row, cell in enumerate(table.cells(column)) if cell in bad]
        remedies = [option("missing", sorted(bad))] if len(bad) <= MOST_SHOWN else []
        if rows[-1] < 10 and not table.roles and not any(map(is_value, table.rows[rows[-1]])):
            remedies.append(f"{option('header_line', table.lines[rows[-1]])} if it is a name")
        remedy = ", or pass ".join(["Correct that", *remedies])
        table.faults.append(f"{table.where(rows, column)}: {problem}. {remedy}.")


def _parse(table: Table, column: int, spelled: list[str], mark: str | None) -> dict[str, float]:
    """Return the value of each distinct cell, and report those that have none."""
    parts = {cell: split for cell in spelled if (split := split_number(cell))}
    _report(table, column, set(spelled) - set(parts), "not a finite number")
    units = {cell: unit for cell, (digits, _, unit) in parts.items() if digits.strip("0.,")}
    # Flags, or a currency sign on only some cells, change no value, but 5k beside 900 would.
    counts = Counter(units.values())
    flags = all(_FLAGGED.fullmatch(cell) for cell, unit in units.items() if unit)
    if len(counts) > 1 and not (flags or "".join(counts) in set("$€£¥")):
        usual = counts.most_common(1)[0][0]
        odd = {cell for cell, unit in units.items() if unit != usual}
        _report(table, column, odd, "not in the same unit as the others")

    mark = mark or _decimal_mark(table, column, [digits for digits, _, _ in parts.values()])
    if mark is None:
        row = table.cells(column).index(next(c for c in parts if not parts[c][0].isdecimal()))
        raise ValueError(
            f"{table.where([row], column)} could have a decimal mark or a thousands mark. Name "
            f"the decimal mark with {option('decimal', 'point')} or {option('decimal', 'comma')}."
        )
    known = {
        cell: float(template.format(re.sub(rf"[^\d{mark}]", "", digits).replace(",", ".")))
        for cell, (digits, template, _) in parts.items()
        if DIGITS[mark].fullmatch(digits)
    }
    _report(table, column, set(parts) - set(known), f"no number if the decimal mark is {mark!r}")
    return known


def _decimal_mark(table: Table, column: int, numbers: Collection[str]) -> str | None:
    """Return the column's decimal mark, or None if its numbers all look like 1,234 or 1.234."""
    marked = [digits for digits in numbers if not digits.isdecimal()]
    if (proven := _proven_marks(marked)) or not marked:
        return max(DIGITS, key=proven.count)
    seen = "." if "." in marked[0] else ","
    if any(seen not in digits for digits in marked):
        return None

    # 987 beside 1.234 suggests thousands, since as a decimal it would be a thousand times smaller.
    whole = [float(digits) for digits in numbers if digits.isdecimal() and float(digits)]
    leading = [float(digits.partition(seen)[0] or 0) for digits in marked]
    grouped = bool(whole) and np.median(whole) > 10 * (np.median(leading) + 1)
    others = [c for c, kind in enumerate(table.kinds) if kind is Kind.NUMBER and c != column]
    sample = (cell for c in others[:50] for cell in table.cells(c)[:: 1 + len(table.rows) // 200])
    neighbours = set(_proven_marks(cell for cell in sample if not isinstance(cell, Native)))
    if len(neighbours) == 1 and not (grouped and seen in neighbours):
        return neighbours.pop()
    if neighbours or table.sheet.separator == ";":
        return None
    # With nothing else to go by, a point marks decimals and a comma thousands, if the sizes agree.
    return "." if grouped == (seen == ",") else None


def _proven_marks(numbers: Iterable[str]) -> list[str]:
    """Return the decimal mark of each of the first numbers that only one mark can explain."""
    possible = (possible_marks(split[0]) for split in map(split_number, numbers) if split)
    return list(islice((marks[0] for marks in possible if len(marks) == 1), 100))


def suspect_marker(values: Floats, keep: list[float]) -> float | None:
    """Return a value that looks like a missing marker, if there is one.

    Only the lowest and the highest value can be suspects, and zero never is. How far a suspect
    must lie from the other values depends on how much it looks like a marker.
    """
    doubted = values[np.isfinite(values) & ~np.isin(values, keep)]
    distinct = np.unique(doubted)
    # A second marker must not hide the first by stretching the range.
    ends = {*distinct[:3].tolist(), *distinct[-3:].tolist()}
    customary = [value for value in ends if _is_customary(value) and abs(value) >= 99]
    for value in [*distinct[:1].tolist(), *distinct[-1:].tolist()]:
        others = distinct[~np.isin(distinct, [value, *customary])]
        if value != 0 and len(others) >= 2 and _is_far_off(value, doubted, others):
            return float(value)
    return None


def _is_customary(value: float) -> bool:
    # Six digits undo the rounding of a marker that was stored in single precision.
    spellings = (f"{value:.6g}", f"{value:.12g}")
    return abs(value) >= 1e20 or any(map(_CUSTOMARY.fullmatch, spellings))


def _is_far_off(value: float, series: Floats, others: Floats) -> bool:
    """Tell whether ``value`` lies far from the ``others``, the sorted values of the ``series``."""
    count = int(np.count_nonzero(series == value))
    low, high = float(others[0]), float(others[-1])
    gap, spread = max(low - value, value - high), high - low
    customary = _is_customary(value)
    if value < 0 <= low and (customary or _ROUND.fullmatch(f"{value:.12g}")):
        # The only negative value of a series: even -1 stands out, unless it is just the next step.
        apart = gap > 3 * float(np.median(np.diff(others)))
        if apart and ((customary and value <= -99) or (count > 1 and gap > 0.1 * spread)):
            return True
        # Where 0 is a real value, -1 still stands out if the series leaps to it and back.
        steps, at_edge = abs(np.diff(series)), np.diff(series == value)
        usual = steps[~at_edge & (steps > 0)]
        if count > 1 and usual.size and np.median(steps[at_edge]) > 5 * np.median(usual):
            return True
    if customary and (value < 0 or len(others) >= 10 or value > 10 * high):
        return gap > (0.5 if value < 0 else 1) * spread if count > 1 else gap > 3 * spread
    if value < low:
        return value < 0 and count > 1 and len(others) >= 5 and gap > 2 * spread
    return count > 2 and len(others) >= 10 and gap > 100 * spread
