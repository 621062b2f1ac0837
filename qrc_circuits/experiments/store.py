"""The saved rows of sweeps: one line of JSON per realization, only ever appended to."""

import json
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any, TypeAlias

from filelock import FileLock

# Raise this when the layout of a row changes, or what a built-in task measures.
ROW_VERSION = 1

Row: TypeAlias = dict[str, Any]


class RowStore:
    """The file ``rows.jsonl`` in a folder, which several sweeps may share, even at once.

    A row holds ``version``, ``key``, ``settings``, ``records``, and ``error`` if it failed.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.path = Path(folder) / "rows.jsonl"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(self.path.with_name(".rows.lock"))

    def read(self, keys: Collection[str]) -> dict[str, Row]:
        """Return the saved rows that have these keys. A success outranks a failure.

        A line that was cut short, or has another version, is passed over and so counts as missing.
        """
        rows: dict[str, Row] = {}
        with self._lock, self.path.open("a+b") as stream:
            stream.seek(0)
            for line in stream:
                row = _parse(line)
                if row and row["key"] in keys and rows.get(row["key"], {"error": True})["error"]:
                    rows[row["key"]] = row
        return rows

    def append(self, row: Row) -> None:
        """Add a row, and return once it is on disk."""
        line = json.dumps({"version": ROW_VERSION, **row}).encode() + b"\n"
        with self._lock, self.path.open("a+b") as stream:
            if stream.seek(0, os.SEEK_END):
                stream.seek(-1, os.SEEK_END)
                if stream.read(1) != b"\n":
                    line = b"\n" + line  # a killed writer left half a row
            stream.write(line)
            stream.flush()
            os.fsync(stream.fileno())


def _parse(line: bytes) -> Row | None:
    try:
        row = json.loads(line)
    except ValueError:
        return None
    whole = isinstance(row, dict) and row.keys() >= {"version", "key", "records", "error"}
    return row if whole and row["version"] == ROW_VERSION else None
