"""Finding the table in a sheet: its header, its rows and its footer."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from qrc_circuits.series.cells import Kind, is_missing, kind_of, time_role
from qrc_circuits.series.sheets import Sheet
from qrc_circuits.series.table import Table

_VALUES = (Kind.NUMBER, Kind.DATE, Kind.TIME)
_SUMMARY = re.compile(
    r"((grand|sub) ?)?(totals?|totale|sum|summe|gesamt|average|avg|mean|median|min|max|count):?",
    re.IGNORECASE,
)
# A measurement with a remark, such as "about 1.5", as opposed to a name such as "Sensor 2".
_REMARK = re.compile(r"(^|\s)-?\d+[.,]\d|^([<>~≈]=?|about|approx\.?|ca?\.|est\.?) ?-?\d")
_UNIT = re.compile(r"[\[(].*[\])]|\W+|.{0,3}|\S+/\S+|[ymdhs:/. -]+", re.IGNORECASE)
_SAMPLE_ROWS = 120
_FOOTER_VALUE_ROWS = 4


@dataclass(frozen=True)
class _Pattern:
    """What the rows of data look like: the kind of each column."""

    kinds: list[Kind]
    markers: Collection[str]

    def compare(self, row: list[str]) -> tuple[int, int]:
        """Count the cells of value columns that fit their column, and those that clash."""
        fits = clashes = 0
        for cell, kind in zip(row, self.kinds, strict=False):
            if kind in _VALUES and cell not in self.markers and not is_missing(cell):
                found = kind_of(cell)
                fit = found is kind or {found, kind} == {Kind.DATE, Kind.TIME}
                fits, clashes = fits + fit, clashes + (not fit)
        return fits, clashes

    def is_dated(self, row: list[str]) -> bool | None:
        """Tell whether the row has a date where the data do; None if they have none."""
        if Kind.DATE not in self.kinds:
            return None
        pairs = zip(row, self.kinds, strict=False)
        return any(kind is Kind.DATE and kind_of(cell) is Kind.DATE for cell, kind in pairs)

    def is_blank(self, row: list[str]) -> bool:
        """Tell whether the row is one of data in which every value is missing."""
        pairs = zip(row, self.kinds, strict=False)
        values = [cell for cell, kind in pairs if kind in _VALUES]
        return bool(values) and self.compare(row) == (0, 0) and (any(values) or not any(row))


def find_table(sheet: Sheet, header_line: int | None, markers: Collection[str]) -> Table | None:
    """Return the table in ``sheet``, or None if it has no rows of numbers.

    Only lines above the first row of data and below the last are ever left out, apart from
    empty lines, comments and repeats of the header.
    """
    rows, lines = sheet.rows, sheet.lines
    top = 0 if header_line is None else sum(line <= header_line for line in lines)
    pattern = _Pattern(_column_kinds(rows[top:], markers), markers)
    start = _first_row(rows, pattern) if header_line is None else top
    if start is None or not any(kind in _VALUES for kind in pattern.kinds):
        return None
    stop = _last_row(rows, start, pattern) + 1
    if stop == start:
        return None

    if header_line is None:
        header = _header(sheet, start, pattern)
    else:
        named = rows[top - 1] if header_line in lines else sheet.comments.get(header_line)
        header = [named] if named else []
    kept = [i for i in range(start, stop) if rows[i] not in header]
    body, numbers = [rows[i] for i in kept], [lines[i] for i in kept]
    if not body:
        return None
    header = _align(header, body, numbers, sheet.separator)

    notes = []
    if stop < len(rows):
        notes.append(f"left out a footer from line {lines[stop]}")
    if len(pattern.kinds) == 1 and (empty := lines[stop - 1] - lines[start] + 1 - stop + start):
        notes.append(f"skipped {empty:,} empty or comment line{'s' * (empty > 1)}")
    width = max(map(len, body + header))
    kinds = pattern.kinds + [Kind.MISSING] * (width - len(pattern.kinds))
    header = [row + [""] * (width - len(row)) for row in header]
    header.sort(key=lambda row: _rank_as_names(row, kinds), reverse=True)
    return Table(body, numbers, header, kinds[:width], sheet.name, sheet.separator, notes)


def _column_kinds(rows: list[list[str]], markers: Collection[str]) -> list[Kind]:
    """Vote on each column's kind, among rows that hold some value."""
    sample = rows[:: max(1, len(rows) // _SAMPLE_ROWS)]
    votes: list[Counter[Kind]] = [Counter() for _ in range(max(map(len, sample), default=0))]
    for row in sample:
        kinds = [Kind.MISSING if cell in markers else kind_of(cell) for cell in row]
        if any(kind in _VALUES for kind in kinds):
            for vote, kind in zip(votes, kinds, strict=False):
                vote[kind] += kind is not Kind.MISSING
    return [max(vote, key=vote.__getitem__) if vote.total() else Kind.MISSING for vote in votes]


def _first_row(rows: list[list[str]], pattern: _Pattern) -> int | None:
    """Find the first flawless row of data, then take in the flawed ones just above it."""
    enough = min(2, sum(kind in _VALUES for kind in pattern.kinds))
    for start, row in enumerate(rows):
        fits, clashes = pattern.compare(row)
        flawless = fits >= enough and not clashes and pattern.is_dated(row) is not False
        if flawless and not _numbers_the_columns(rows, start):
            break
    else:
        return None
    while start and _is_flawed_data(rows, start - 1, pattern):
        start -= 1
    return start


def _numbers_the_columns(rows: list[list[str]], position: int) -> bool:
    """Recognize the header 0, 1, 2, ... that pandas writes for unnamed columns."""
    row = rows[position]
    labels = row[1:] if row[0] == "" else row
    if position or len(rows) < 2 or labels != [str(n) for n in range(len(labels))]:
        return False
    return row[0] == "" or (len(row) > 1 and all("." in below[0] for below in rows[1:20]))


def _is_flawed_data(rows: list[list[str]], position: int, pattern: _Pattern) -> bool:
    row = rows[position]
    dated = pattern.is_dated(row)
    if _numbers_the_columns(rows, position):
        return False
    if dated:
        return len(row) > 1 or position > 0
    if pattern.is_blank(row):
        # Dashes alone, just under the names, are a row of units.
        return dated is None and set(filter(None, row)) != {"-"}
    fits, clashes = pattern.compare(row)
    above = rows[position - 1] if position else []
    if dated is None and not clashes and (len(row) > 1 or above):
        return fits > 0
    if sum(map(bool, above)) < sum(map(bool, row)) or any(map(time_role, row)):
        return False
    if fits:
        return True
    return len(row) == 1 and bool(_REMARK.search(row[0])) and not pattern.compare(above)[0]


def _last_row(rows: list[list[str]], start: int, pattern: _Pattern) -> int:
    """Find the last row of data, above any totals and remarks."""
    last, with_values = len(rows) - 1, 0
    while last >= start and _is_footer(rows[last], pattern):
        # Many rows of values without dates are data with a fault, which must be reported.
        with_values += pattern.compare(rows[last])[0] > 0 and not _is_summary(rows[last])
        if with_values > _FOOTER_VALUE_ROWS:
            break
        last -= 1
    return last


def _is_summary(row: list[str]) -> bool:
    labels = (cell for cell in row if cell and kind_of(cell) is Kind.TEXT)
    return _SUMMARY.fullmatch(next(labels, "")) is not None


def _is_footer(row: list[str], pattern: _Pattern) -> bool:
    dated = pattern.is_dated(row)
    if dated:
        return False
    if _is_summary(row):
        return True
    if dated is None:
        remark = len(pattern.kinds) == 1 and len(row[0]) < 20 and _REMARK.search(row[0])
        return not (pattern.compare(row)[0] or pattern.is_blank(row) or remark)
    # A mistyped date beside a value is an error to report, not a footer.
    when = row[pattern.kinds.index(Kind.DATE) :][:1]
    mistyped = bool(when) and when[0][:1].isdigit() and pattern.compare(row)[0] > 0
    return not mistyped


def _header(sheet: Sheet, start: int, pattern: _Pattern) -> list[list[str]]:
    """Return the rows of names above the data, lowest first."""
    width = sum(kind is not Kind.MISSING for kind in pattern.kinds)
    header: list[list[str]] = []
    for position in range(start - 1, max(start - 5, -1), -1):
        row = sheet.rows[position]
        if header and sheet.lines[position + 1] - sheet.lines[position] > 1:
            break
        numbers_named = any(
            cell for cell, kind in zip(row, pattern.kinds, strict=False) if kind is Kind.NUMBER
        )
        if sheet.separator == " " and len(sheet.rows[start]) - len(row) not in (0, 1):
            continue
        if (len(row) > 1 and (numbers_named or any(map(time_role, row)))) or width == 1:
            header.append(row)
    if header:
        return header
    above = [cells for line, cells in sheet.comments.items() if line < sheet.lines[start] and cells]
    fitting = bool(above) and len(above[-1]) == len(sheet.rows[start])
    return [above[-1]] if fitting and not above[-1][0].partition(": ")[1] else []


def _rank_as_names(row: list[str], kinds: list[Kind]) -> tuple[bool, int, bool, bool]:
    """Rank a header row, so that names come before rows of groups or units."""
    cells = [cell for cell in row if cell]
    covers = all(cell for cell, kind in zip(row, kinds, strict=False) if kind is Kind.NUMBER)
    return covers, len(set(cells)), any(map(time_role, cells)), not all(map(_UNIT.fullmatch, cells))


def _align(
    header: list[list[str]], body: list[list[str]], lines: list[int], separator: str | None
) -> list[list[str]]:
    """Refuse rows whose cells may have slipped into other columns."""
    if separator is None:
        return header
    usual = Counter(map(len, body)).most_common(1)[0][0]
    # R writes no name over its row labels.
    if separator in (" ", "\t") and all(row[-1] or len(row) < usual for row in body[:100]):
        header = [["", *row] if len(row) == usual - 1 else row for row in header]
    width = max(map(len, header)) if header and separator != " " else usual
    for line, row in zip(lines, body, strict=True):
        if any(row[width:]) or (separator == " " and 1 < len(row) < width):
            raise ValueError(
                f"Line {line} has {len(row)} cells where the table has {width}, so its values "
                "cannot be matched to columns. Correct the line, or pass separator= (--separator) "
                "or header_line= (--header-line) if the table was misjudged."
            )
    return header
