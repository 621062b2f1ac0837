"""A table of text cells, and finding its columns by name or position."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral

from qrc_circuits.series.cells import Kind, name_key

_NAMES_SHOWN = 25


@dataclass(frozen=True)
class Table:
    """The rows of data in a file.

    Attributes
    ----------
    rows, lines : list
        Each row's cells, and its line number in the file. A row may end early.
    header : list
        The rows of labels, the most name-like first.
    kinds : list of Kind
        What most cells of each column look like.
    sheet, separator
        As in ``Sheet``.
    notes : list of str
        What was skipped or decided on the user's behalf.
    """

    rows: list[list[str]]
    lines: list[int]
    header: list[list[str]]
    kinds: list[Kind]
    sheet: str = ""
    separator: str | None = None
    notes: list[str] = field(default_factory=list)

    @cached_property
    def labels(self) -> list[str]:
        """Each column's name in the file, or "" if it has none."""
        return [
            " ".join(next((row[column] for row in self.header if row[column]), "").split())
            for column in range(len(self.kinds))
        ]

    @cached_property
    def _margin(self) -> int:
        """How many empty columns lie left of the table. Positions do not count them."""
        used = (c for c, label in enumerate(self.labels) if label or any(self.cells(c)))
        return next(used, 0)

    def name(self, column: int) -> str:
        """Return a name that no other column has."""
        label, position = self.labels[column], column - self._margin + 1
        if not label:
            return f"column {position}"
        return label if self.labels.count(label) == 1 else f"{label} (column {position})"

    def names(self, columns: Iterable[int]) -> str:
        """List some columns for a message."""
        columns = list(columns)
        more = f" and {len(columns) - _NAMES_SHOWN:,} more" * (len(columns) > _NAMES_SHOWN)
        return ", ".join(repr(self.name(column)) for column in columns[:_NAMES_SHOWN]) + more

    def cells(self, column: int) -> list[str]:
        """Return one column's cells."""
        return [row[column] if column < len(row) else "" for row in self.rows]

    def where(self, row: int, column: int) -> str:
        """Quote a cell and say where it is, for a message."""
        cell = "".join(self.rows[row][column : column + 1])
        return f"{cell[:60]!r} on line {self.lines[row]} of {self.name(column)!r}"

    def matches(self, name: str) -> list[int]:
        """Return the columns called ``name``, ignoring case and spacing only if none is exact."""
        columns, key = range(len(self.kinds)), name_key(name)
        if not key:
            return []
        return (
            [c for c in columns if self.labels[c] == name]
            or [c for c in columns if name_key(self.labels[c]) == key]
            or [c for c in columns if any(name_key(row[c]) == key for row in self.header)]
        )

    def find(self, wanted: str | int, option: str) -> int:
        """Return the column with a name or 1-based position that was given as ``option``."""
        if isinstance(wanted, bool) or not isinstance(wanted, str | Integral):
            raise ValueError(f"{option} must be a name or a position from 1; got {wanted!r}.")
        found = self.matches(wanted) if isinstance(wanted, str) else []
        if len(found) == 1:
            return found[0]
        if found:
            raise ValueError(
                f"Several columns are called {wanted!r}: {self.names(found)}. "
                f"Give {option} a position instead."
            )
        columns = range(self._margin, len(self.kinds))
        position = str(wanted).removeprefix("column ")
        if position.isdecimal() and 1 <= int(position) <= len(columns):
            return columns[int(position) - 1]
        raise ValueError(
            f"There is no column {wanted!r}. Give {option} one of {self.names(columns)}, "
            f"or a position from 1 to {len(columns)}."
        )
