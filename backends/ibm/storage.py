"""Files that several processes share, and that a crash must not damage."""

import logging
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from qiskit.exceptions import QiskitError

from qrc_circuits.storage import NewerFormatError, atomic_write

_RESTORE = "Restore it from a copy; IBM still holds any jobs, under tags that start with qrc-."
_DAMAGE = (
    *(ArithmeticError, AttributeError, EOFError, LookupError, MemoryError, RuntimeError),
    *(SyntaxError, TokenError, TypeError, ValueError, OSError),
    *(QiskitError, struct.error, zipfile.BadZipFile, zlib.error),
)
"""What the readers of JSON, QPY and NumPy files raise when a file is not what it should be."""

logger = logging.getLogger(__name__)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other processes out of a folder. The system frees the lock if its holder is killed."""
    path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path / ".lock")
    try:
        lock.acquire(timeout=2)
    except Timeout:
        logger.warning("Waiting for another process that is working in %s.", path)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def reading(path: Path, remedy: str = _RESTORE) -> Iterator[None]:
    """Name a damaged file."""
    try:
        yield
    except (NewerFormatError, PermissionError):
        raise
    except _DAMAGE as error:
        raise ValueError(f"{path} is damaged ({error}). {remedy}") from error


def save_arrays(path: Path, **arrays: Any) -> None:
    """Write named arrays, whole or not at all."""
    with atomic_write(path) as stream:
        np.savez_compressed(stream, **arrays)


def load_arrays(path: Path) -> dict[str, Any]:
    """The inverse of ``save_arrays``. Call it while ``reading``."""
    with path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as arrays:
        return dict(arrays)
