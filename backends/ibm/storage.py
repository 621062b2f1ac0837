"""Files that several processes share, and that a crash must not damage."""

import logging
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from qiskit.exceptions import QiskitError

from qrc_circuits.storage import atomic_write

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
def reading(path: Path) -> Iterator[None]:
    """Name a damaged file of a run."""
    try:
        yield
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, QiskitError) as error:
        raise ValueError(
            f"{path} is damaged ({error}). Restore it from a copy; IBM still holds any jobs, "
            "under tags that start with qrc-."
        ) from error


def save_arrays(path: Path, **arrays: Any) -> None:
    """Write named arrays, whole or not at all."""
    with atomic_write(path) as stream:
        np.savez_compressed(stream, **arrays)


def load_arrays(path: Path) -> dict[str, Any]:
    """The inverse of ``save_arrays``."""
    with reading(path), path.open("rb") as stream:
        return dict(np.load(stream, allow_pickle=False))
