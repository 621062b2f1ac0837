"""The saved rows of sweeps: one line of JSON per realization, only ever appended to.

Several sweeps may share a folder's file, even at once. A row holds its ``version``, the fields of
``Realization.row`` and perhaps ``CIRCUITS``.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

from filelock import FileLock

from qrc_circuits.storage import NewerFormatError, migrate

Row: TypeAlias = dict[str, Any]

CIRCUITS = "chosen_circuits"
"""The field, and the column, that names the circuits which a tolerance chose."""

BUILT_IN = "built-in"
"""The ``code`` of a built-in task. If what one measures changes, so must its rows' version."""

_TASKS_OF_VERSION_1 = (
    *("memory", "product", "narma10", "processing"),
    *("blp", "envelope", "santa-fe", "mackey-glass"),
)


def _add_code(row: Row) -> Row:
    """Version 1 kept no record of a custom task's code."""
    return row | {"code": BUILT_IN if row["settings"]["task"] in _TASKS_OF_VERSION_1 else None}


def _add_source(row: Row) -> Row:
    """Version 2 named a user's code by its bytecode, and kept no record of the models drawn.

    Its shot noise was drawn as it still is from a state without a ``past``.
    """
    old_noise = dict(row["settings"]).get("shots") is not None
    return row | {"has_source": False, "models": None, "old_noise": old_noise}


_MIGRATIONS = (_add_code, _add_source)
_FILE = "rows.jsonl"


def saved_rows(folder: str | os.PathLike[str]) -> Iterator[Row]:
    """Yield the rows without an error. One that is damaged or cut short is passed over."""
    path = Path(folder, _FILE)
    if not path.exists():
        return
    with path.open("rb") as stream:
        for line in stream:
            try:
                row = json.loads(line)
                row = migrate(row, row["version"], _MIGRATIONS, f"A row of {path}")
            except NewerFormatError:
                raise
            except (ValueError, LookupError, TypeError, RecursionError):
                continue
            match row:
                case {
                    "key": str(),
                    "code": _,
                    "has_source": bool(),
                    "models": _,
                    "settings": dict(),
                    "records": list(),
                    "error": None,
                } if isinstance(row.get(CIRCUITS, ""), str):
                    yield row


def save_row(folder: str | os.PathLike[str], row: Row) -> None:
    """Add a row, and return once it is on disk."""
    os.makedirs(folder, exist_ok=True)
    line = json.dumps(row | {"version": len(_MIGRATIONS) + 1}) + "\n"
    with FileLock(Path(folder, ".rows.lock")), Path(folder, _FILE).open("a+b") as stream:
        if stream.tell():
            stream.seek(-1, os.SEEK_END)
            if stream.read() != b"\n":
                line = "\n" + line  # a killed writer left half a row
        stream.write(line.encode())
        stream.flush()
        os.fsync(stream.fileno())
