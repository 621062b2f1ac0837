"""Finding the tables in a sheet: the names and the rows of each, without the text around them."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile

from .across import times_across
from .cells import VALUES, Kind, is_missing, is_value, kind_of, time_role
from .table import Row, Sheet, Table, listing, option
from .timeline import counts

_SUMMARY = re.compile(
    r"((grand|sub) ?)?(totals?|totale|sum|summe|gesamt|average|avg|mean|median|min|max|count):?",
    re.IGNORECASE,
)
# A mistyped value, such as "about 1.5" or "2024-01-3O", as opposed to a name such as "Sensor 2".
_MISTYPED = re.compile(r"(^|\s)-?\d+[.,]\d|^([<>~≈]=?|about|approx\.?|ca?\.|est\.?) ?-?\d|^\d\S{3}")
_UNIT = re.compile(r"[\[(].*[\])]|\W+|.{0,3}|\S+/\S+|deg.*|units?|[ymdhs:/. -]+", re.IGNORECASE)
_COARSE = {"yearly": re.compile(r"\d{4}"), "quarterly": re.compile(r"\d{4}\W?Q\d")}
_SAMPLE_ROWS = 120
_HEADER_ROWS = 10
_FOOTER_VALUE_ROWS = 4


@dataclass(frozen=True)
class _Pattern:
    """What the rows of data look like: the kind of each column."""

    kinds: list[Kind]
    markers: Collection[str]

    def compare(self, row: Row) -> tuple[int, int]:
        """Count the cells of value columns that fit their column, and those that clash."""
        fits = [
            kind_of(cell) is kind or {kind_of(cell), kind} == {Kind.DATE, Kind.TIME}
            for cell, kind in zip(row, self.kinds, strict=False)
            if kind in VALUES and cell not in self.markers and not is_missing(cell)
        ]
        return fits.count(True), fits.count(False)

    def is_flawless(self, row: Row) -> bool:
        """Tell whether the row is data beyond doubt."""
        fits, clashes = self.compare(row)
        enough = min(2, sum(map(self.kinds.count, VALUES)))
        return fits >= enough and not clashes and self.is_data(row)

    def is_data(self, row: Row) -> bool:
        """Tell whether the row is data, perhaps faulty. Its date, or else first value, decides."""
        dated = Kind.DATE in self.kinds
        cells = list(zip(row, self.kinds, strict=False))
        keys = [cell for cell, kind in cells if kind in ((Kind.DATE,) if dated else VALUES)]
        fits, clashes = self.compare(row)
        mistyped = any(len(key) < 20 and _MISTYPED.search(key) for key in keys[:1])
        if dated:
            return Kind.DATE in map(kind_of, keys) or (mistyped and fits > 0)
        if _is_summary(row):
            return False
        if clashes:
            return is_value(keys[0]) or (mistyped and (fits > 0 or len(self.kinds) == 1))
        return any(keys) or not any(row)


def find_tables(sheet: Sheet, header_line: int | None, markers: Collection[str]) -> list[Table]:
    """Return the tables in ``sheet``, or only the one under ``header_line``.

    Only lines above a table's first row of data and below its last are ever left out, apart from
    empty lines, comments and repeats of the header.
    """
    if sheet.lines[:1] == [0]:  # An array's names are on its line 0.
        header_line = 0
    top = 0 if header_line is None else sum(line <= header_line for line in sheet.lines)
    ends = [top, *_later_headers(sheet, top), len(sheet.rows)]
    spans = pairwise(ends if header_line is None else ends[:2])
    return [t for span in spans if (t := _table(sheet, range(*span), header_line, markers))]


def _later_headers(sheet: Sheet, top: int) -> Iterator[int]:
    """Yield each row of names that is set off from the values above by a gap or by a title."""
    rows, lines, header = sheet.rows, sheet.lines, sheet.rows[: top + _HEADER_ROWS]
    for position in range(top + 1, len(rows) - 1):
        row, titled = rows[position], not any(rows[position - 1][1:])
        apart = lines[position] > lines[position - 1] + 1 and row not in header[:position]
        if (titled or apart) and len(row) > 1 and sum(not is_missing(cell) for cell in row) > 1:
            above = rows[max(top, position - _HEADER_ROWS) : position]
            names = len(row) >= len(rows[position + 1]) and not any(map(is_value, row))
            if names and any(is_value(cell) for other in above for cell in other):
                yield (top := position)


def _table(
    sheet: Sheet, span: range, header_line: int | None, markers: Collection[str]
) -> Table | None:
    rows, lines = sheet.rows, sheet.lines
    if header_line is None and (heading := _numeric_header(rows[span.start : span.stop][:50])):
        span, header_line = span[heading:], lines[span.start + heading - 1]
    pattern = _Pattern(_column_kinds(rows[span.start : span.stop], markers, 0.3), markers)
    start = next((i for i in span if pattern.is_flawless(rows[i])), None)
    if start is None or not set(pattern.kinds) & set(VALUES):
        return None
    while start > span.start and _is_early_data(sheet, start - 1, pattern):
        start -= 1
    stop = 1 + next(i for i in reversed(span) if pattern.is_data(rows[i]))
    # Many rows of values that go on without dates are data with a fault, which must be reported.
    faulty = [r for r in rows[stop : span.stop] if pattern.compare(r)[0] and not _is_summary(r)]
    if len(faulty) > _FOOTER_VALUE_ROWS and lines[stop] == lines[stop - 1] + 1:
        stop = span.stop

    kinds = _column_kinds(rows[start:stop], markers, 0)
    if header_line is None:
        above = _header(sheet, range(span.start, start), kinds)
    else:
        named = rows[span.start - 1] if header_line in lines else sheet.comments.get(header_line)
        above = {header_line: named} if named else {}
    header = list(above.values())
    kept = [i for i in range(start, stop) if rows[i] not in header] or [start]
    notes = [f"left out a footer from line {lines[stop]}"] if stop < len(rows) else []
    if len(kinds) == 1 and (empty := lines[stop - 1] - lines[start] + 1 - stop + start):
        notes.append(f"skipped {empty:,} empty or comment line{'s' if empty > 1 else ''}")
    # Statistics offices list years, quarters and months in one column. The finest are the series.
    for period, spelling in _COARSE.items() if kinds[0] is Kind.DATE and len(kept) < 10_000 else ():
        finer = [i for i in kept if not spelling.fullmatch(rows[i][0])]
        if len(kept) / 2 < len(finer) < len(kept):
            notes.append(f"left out {len(kept) - len(finer):,} {period} rows among finer ones")
            kept = finer
    body, numbers = [rows[i] for i in kept], [lines[i] for i in kept]
    table = Table(body, numbers, header, kinds, sheet, next(iter(above), 0), notes)
    # Rows above a comment of names may be metadata, unless dates or a count run on across it.
    if header_line is None and Kind.DATE not in kinds and (len(kinds) > 1 or not header):
        top = replace(table, rows=body[: _HEADER_ROWS if len(kinds) > 1 else 2])
        counted = len(top.rows) > 2 and counts(top.numbers(0), share=0.99)
        for line in () if counted else range(numbers[0], numbers[len(top.rows) - 1]):
            if list(map(kind_of, sheet.comments.get(line, ()))) == [Kind.TEXT] * len(body[-1]):
                table.faults.append(
                    f"Line {line} may hold the names. If so, pass {option('header_line', line)}; "
                    f"if it is only a comment, {option('header_line', table.header_line)}."
                )
    return _aligned(table)


def _numeric_header(rows: list[Row]) -> int:
    """Return how many rows end with a header of times, or of pandas' 0, 1, 2; otherwise 0."""
    for count, (row, below) in enumerate(pairwise(rows), 1):
        labels = row[1:] if row[0] == "" else row
        if count == 1 and labels == tuple(map(str, range(len(labels)))):
            decimals = len(row) > 1 and all("." in other[0] for other in rows[1:])
            return 1 if row[0] == "" or decimals else 0
        if sum(map(is_value, row)) >= 3 and len(row) >= len(below):
            if (run := times_across(row)) is None or times_across(below) is not None:
                return 0
            # Values such as 1998, 2001, 2003 are not years if the next row's are much the same.
            cells = below[run.columns.start : run.columns.stop]
            alike = cells and all(re.fullmatch(r"(1[6-9]|2[01])\d\d", cell) for cell in cells)
            return 0 if alike or any(map(is_value, row[: min(1, run.columns.start)])) else count
    return 0


def _column_kinds(rows: list[Row], markers: Collection[str], share: float) -> list[Kind]:
    """Vote on the kinds of columns that are full by ``share``. A row has a vote per value."""
    votes: list[Counter[Kind]] = [Counter() for _ in range(max(map(len, rows), default=0))]
    for row in rows[:: 1 + len(rows) // _SAMPLE_ROWS]:
        kinds = [Kind.MISSING if cell in markers else kind_of(cell) for cell in row]
        weight = sum(map(kinds.count, VALUES))
        for vote, kind in zip(votes, kinds, strict=False):
            vote[kind] += 0 if kind is Kind.MISSING else weight
    least = share * max(map(Counter.total, votes), default=0)
    return [vote.most_common()[0][0] if vote.total() > least else Kind.MISSING for vote in votes]


def _is_early_data(sheet: Sheet, position: int, pattern: _Pattern) -> bool:
    """Tell whether a row just above the data is data too, and not a title, names or units."""
    row, above = sheet.rows[position], sheet.rows[position - 1] if position else []
    fits, clashes = pattern.compare(row)
    # Dashes alone are a row of units, and a lone value on the first line is a title.
    if set(filter(None, row)) == {"-"} or (len(row) == 1 < len(pattern.kinds) and not above):
        return False
    if Kind.DATE in pattern.kinds or not clashes:
        return pattern.is_data(row)
    if any(map(time_role, row)) or sheet.lines[position + 1] - 1 in sheet.comments:
        return False
    under_names = sum(map(bool, above)) >= sum(map(bool, row))
    return under_names and (fits > 0 or (pattern.is_data(row) and not pattern.compare(above)[0]))


def _is_summary(row: Row) -> bool:
    labels = (cell for cell in row if cell and kind_of(cell) is Kind.TEXT)
    return _SUMMARY.fullmatch(next(labels, "")) is not None


def _header(sheet: Sheet, above: range, kinds: list[Kind]) -> dict[int, Row]:
    """Return the rows that could name the columns, by line, the most name-like first."""
    width, first = len(sheet.rows[above.stop]), sheet.lines[above.stop]
    numeric = [column for column, kind in enumerate(kinds) if kind is Kind.NUMBER]
    # The last two comments count as well, if they have a cell for each column.
    comments = [(n, row) for n, row in sheet.comments.items() if n < first and any(row)][:-3:-1]
    fitting = takewhile(lambda comment: len(comment[1]) == width, comments)
    candidates = {line: row for line, row in fitting if ": " not in row[0]}
    candidates |= {sheet.lines[i]: sheet.rows[i] for i in above[-_HEADER_ROWS:]}
    header: dict[int, Row] = {}
    last = first
    for line, row in sorted(candidates.items(), reverse=True):
        if header and (line < last - 1 or (line in sheet.comments and last not in sheet.comments)):
            break
        last = line
        names = any(row[c] for c in numeric if c < len(row)) or any(map(time_role, row))
        aligns = sheet.separator != " " or width - len(row) in (0, 1)
        if aligns and ((len(row) > 1 and names) or len(kinds) - kinds.count(Kind.MISSING) == 1):
            header[line] = row

    def rank(line: int) -> tuple[int, ...]:
        cells = [cell for cell in header[line] if cell]
        return (
            Kind.DATE not in map(kind_of, cells),
            len({header[line][c] for c in numeric if c < len(header[line])} - {""}),
            any(map(time_role, cells)) or cells[:1] == ["Title"],
            not any(map(is_value, cells)),
            not all(map(_UNIT.fullmatch, cells)),
            sum(map(bool, header[line][1:width])),  # Metadata leave some columns without a name.
        )

    return {line: header[line] for line in sorted(header, key=rank, reverse=True)}


def _aligned(table: Table) -> Table:
    """Give each column its names, and report rows whose cells may have slipped into others."""
    rows, header, kinds, separator = table.rows, table.header, table.kinds, table.sheet.separator
    lengths = Counter(map(len, rows))
    usual = lengths.most_common(1)[0][0]
    # A name too few is the first: R writes none over its row labels, and "date" may stand over a
    # date and a time. It is the last if rows that start with a named date end in a remark.
    dated = header and time_role(header[0][0]) and len(rows[0][0]) > 3 and Kind.TIME not in kinds
    remarks = kinds[usual - 1 : usual] != [Kind.NUMBER] and (dated or usual - 1 in lengths)
    if separator in (" ", "\t") and not remarks and all(row[-1] for row in rows[:100]):
        header = [["", *row] if len(row) == usual - 1 else row for row in header]
    width, slipped = max(map(len, header), default=usual), []
    if separator == " ":
        # Spaces leave no trace of an empty cell, but words after the last value are a remark.
        width = 1 + max(c for c, kind in enumerate(kinds[:usual]) if kind in VALUES or c == 0)
        odd = (i for i, row in enumerate(rows) if len(row) not in (1, usual, width))
        slipped = [i for i in odd if len(rows[i]) < width or is_value(rows[i][width])]
    elif separator is not None and max(lengths) > width:
        slipped = [i for i, row in enumerate(rows) if any(row[width:])]
    if slipped:
        found = (f"Line {table.lines[i]} has {len(rows[i])} cells" for i in slipped)
        table.faults.append(
            f"{listing(found, len(slipped))} where the table has {width}, so values cannot be "
            "matched to columns. Correct that."
        )
    width = max([usual if separator == " " else max(lengths), *map(len, header[:1])])
    table.kinds = (kinds + [Kind.MISSING] * width)[:width]
    table.header = [[*row, *[""] * width][:width] for row in header]
    return table
