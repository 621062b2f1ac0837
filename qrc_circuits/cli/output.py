"""Printing. Results go to standard output; progress and errors go to standard error."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from qrc_circuits.storage import plain_data

# Control characters but for tab and line feed, and those that turn the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """Spell out each character that a terminal would obey, as Python writes it."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def console(*, stderr: bool = False) -> Console:
    """A console on which users' text is never read as markup."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(text: str, *, stderr: bool = False) -> None:
    """Print a line without wrapping it."""
    console(stderr=stderr).print(printable(text), soft_wrap=True)


def show_warning(message: Warning | str, *_: object, **__: object) -> None:
    """Print a Python warning as a note. It stands in for ``warnings.showwarning``."""
    say(f"Note: {message}", stderr=True)


def say_circuits(chosen: Iterable[str], *, stderr: bool = False) -> None:
    """Say which circuits a tolerance chose, and how often, if it chose any."""
    counts = Counter(chosen).most_common()
    named = [
        f"{circuit} ({count:,} ×)" if len(counts) > 1 else circuit for circuit, count in counts
    ]
    if named:
        more = " and others" if len(named) > 4 else ""
        say(f"Chosen to meet the tolerance: {', '.join(named[:4])}{more}.", stderr=stderr)


def say_inputs(
    input_names: Sequence[str], columns: Iterable[object] | None = None, *, stderr: bool = False
) -> None:
    """Say which column drives which of a model's ``input_names``, unless one unnamed is all.

    Without names of their own, the columns are numbered from 1.
    """
    if list(input_names) != ["s[0]"]:
        columns = range(1, len(input_names) + 1) if columns is None else columns
        pairs = zip(columns, input_names, strict=True)
        drives = ", ".join(f"column {column} drives {name}" for column, name in pairs)
        say(f"Inputs: {drives}.", stderr=stderr)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a short table, with floats to three significant digits."""
    table = Table(box=box.SIMPLE_HEAD)
    for position, header in enumerate(headers):
        table.add_column(
            printable(header), justify="right" if position else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(
            *(f"{cell:.3g}" if isinstance(cell, float) else printable(cell) for cell in row)
        )
    console().print(table)


def print_json(report: Mapping[str, Any]) -> None:
    """Print one strict JSON object, in which a number that is not finite is null."""
    print(json.dumps(plain_data(dict(report), finite=True), allow_nan=False))


@contextmanager
def progress_bar(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Show a bar on a terminal, and yield the function that advances it."""
    screen = console(stderr=True)
    with Progress(console=screen, transient=True, disable=not screen.is_terminal) as bar:
        task = bar.add_task(printable(description), total=total)
        yield lambda done: bar.advance(task, done)
