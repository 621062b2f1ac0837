"""The saved rows of sweeps: one line of JSON per realization, only ever appended to."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import NoneType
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
_SUCCESS: dict[str, type] = {
    "key": str,
    "code": object,
    "has_source": bool,
    "models": object,
    "settings": dict,
    "records": list,
    "error": NoneType,
    CIRCUITS: str,
}
ROW_VERSION = len(_MIGRATIONS) + 1


class RowStore:
    """The file ``rows.jsonl`` in a folder, which several sweeps may share, even at once.

    A row holds its ``version``, the fields of ``Realization.row`` and perhaps ``CIRCUITS``.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.path = Path(folder) / "rows.jsonl"
        self._lock = FileLock(self.path.with_name(".rows.lock"))

    def successes(self) -> Iterator[Row]:
        """Yield the rows without an error. One that is damaged or cut short is passed over."""
        if not self.path.exists():
            return
        with self.path.open("rb") as stream:
            for line in stream:
                try:
                    row = json.loads(line)
                    row = migrate(row, row["version"], _MIGRATIONS, f"A row of {self.path}")
                    fields = {CIRCUITS: ""} | row
                    succeeded = all(
                        isinstance(fields[name], kind) for name, kind in _SUCCESS.items()
                    )
                except NewerFormatError:
                    raise
                except (ValueError, LookupError, TypeError, RecursionError):
                    continue
                if succeeded:
                    yield row

    def append(self, rows: Iterable[Row]) -> None:
        """Add rows, and return once they are on disk."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._lock, self.path.open("a+b") as stream:
            if stream.seek(0, os.SEEK_END):
                stream.seek(-1, os.SEEK_END)
                if stream.read(1) != b"\n":
                    stream.write(b"\n")  # a killed writer left half a row
            for row in rows:
                stream.write(json.dumps(row | {"version": ROW_VERSION}).encode() + b"\n")
            stream.flush()
            os.fsync(stream.fileno())
