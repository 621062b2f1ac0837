"""The container of a saved forecaster: a NumPy ``.npz`` archive of arrays and one JSON header.

Nothing in it is code. Importing this module is quick, so that a command can check a path first.
"""

import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from qrc_circuits.checks import TooLargeError, require_memory
from qrc_circuits.storage import NewerFormatError, Record, atomic_write, require_writable

Arrays: TypeAlias = dict[str, NDArray[Any]]

FORMAT = "qrc-circuits forecaster"
_MAX_EXPANSION = 16  # We compress nothing, but a user may have packed the archive again.


def require_replaceable(path: str | os.PathLike[str]) -> None:
    """Refuse a path that cannot be written, or that holds anything but a saved forecaster."""
    target = Path(path).resolve()
    require_writable(target.parent)
    if not target.exists():
        return
    if target.is_file():
        with target.open("rb") as stream:
            start = stream.read(1024)
        # The header comes first, so a damaged model is recognised too.
        if not start or (start.startswith(b"PK") and FORMAT.encode() in start):
            return
    raise FileExistsError(
        f"{path} exists and is not a saved forecaster, so it is left as it is; choose another name."
    )


def write_archive(path: str | os.PathLike[str], header: Record, arrays: Mapping[str, Any]) -> None:
    """Write a file that is either whole or unchanged."""
    require_replaceable(path)
    text = json.dumps({"format": FORMAT} | header)
    with atomic_write(path) as stream:
        np.savez(stream, header=np.bytes_(text), allow_pickle=False, **arrays)


def read_archive(path: str | os.PathLike[str]) -> tuple[Record, Arrays]:
    """The header and the arrays, in no more memory than the file's size warrants."""
    with open(path, "rb") as stream, naming_damage(path), zipfile.ZipFile(stream) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if size > _MAX_EXPANSION * os.path.getsize(path):
            raise ValueError(f"it would unpack to {size / 1e6:,.0f} MB")
        require_memory(size, f"Loading {path}", "Use a machine with more.")
        arrays = {}
        for name in archive.namelist():
            with archive.open(name) as member:
                arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member)
                member.read(1)  # Its checksum is tested at its end.
        header = json.loads(arrays.pop("header").item())
        if header["format"] != FORMAT:
            raise ValueError(f"it holds a {header['format']}")
    return header, arrays


@contextmanager
def naming_damage(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn whatever goes wrong in making sense of a file into one message."""
    try:
        yield
    except (TooLargeError, NewerFormatError):
        raise
    except (
        zipfile.BadZipFile, zlib.error, ValueError, LookupError, TypeError, EOFError, OSError,
        AttributeError, RuntimeError, ArithmeticError, MemoryError, SyntaxError,
    ) as error:  # fmt: skip
        raise ValueError(
            f"{path} is damaged, or is not a saved forecaster ({error}). Restore it from a "
            "copy, or fit and save the model again."
        ) from None
