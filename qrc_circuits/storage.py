"""What everything stored shares: one hash of settings, records, archives and safe writes.

A record is a JSON object with a format version. An archive is a ``.npz`` file of named arrays.
Neither holds code. Open them inside ``reading``, which names a damaged file.

NumPy is imported only where it is used, so that a command can check a path before that wait.
"""

import hashlib
import json
import math
import os
import secrets
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import NDArray

Record: TypeAlias = dict[str, Any]
Arrays: TypeAlias = dict[str, "NDArray[Any]"]
Migration: TypeAlias = Callable[[Record], Record]

_CSV_ROWS_AT_ONCE = 100_000


class NewerFormatError(ValueError):
    """Something stored is whole, but comes from a later release."""


def digest(data: Any, length: int = 16) -> str:
    """A name of ``length`` hexadecimal digits for plain data and arrays, the same in any process.

    Saved rows, shot noise and paid device runs are found by these names. So a setting that was
    added later must be left out of ``data`` while it has its default.
    """
    text = json.dumps(data, sort_keys=True, default=lambda array: array.tolist())
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def plain_data(value: Any, *, finite: bool = False) -> Any:
    """Turn arrays, tuples and paths into the lists, numbers and text that JSON holds.

    Any other object raises ``TypeError``. With ``finite``, NaN and infinities become ``None``.
    """
    text = json.dumps(value, default=_plain_item)
    return json.loads(text, parse_constant=(lambda _: None) if finite else None)


def _plain_item(item: Any) -> Any:
    if isinstance(item, os.PathLike):
        return os.fspath(item)
    if hasattr(item, "tolist"):
        return item.tolist()
    raise TypeError(f"{item!r} is not a number, text or a list of them.")


def migrate(record: Record, version: int, migrations: Sequence[Migration], name: object) -> Record:
    """Bring a record of ``version`` up to date, or refuse one from a later release.

    ``migrations[0]`` turns version 1 into version 2, and so on. ``name`` is where it was stored.
    """
    latest = len(migrations) + 1
    if isinstance(version, bool) or not isinstance(version, int) or version < 1:
        raise ValueError(f"{version!r} is not a format version")
    if version > latest:
        raise NewerFormatError(
            f"{name} has format version {version}, which is newer than this qrc-circuits reads "
            f"(up to {latest}). Upgrade qrc-circuits."
        )
    for migration in migrations[version - 1 :]:
        record = migration(record)
    return record


@contextmanager
def reading(path: object, remedy: str, *, expected: str = "") -> Iterator[None]:
    """Turn whatever goes wrong in making sense of a stored file into one message.

    ``expected`` says what the file should be, such as "a model", if users choose it by name.
    """
    from qrc_circuits.checks import TooLargeError

    try:
        yield
    except (NewerFormatError, TooLargeError, PermissionError):
        raise
    except Exception as error:  # Each parser has errors of its own, some without a message.
        if expected and isinstance(error, FileNotFoundError | IsADirectoryError):
            raise
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        fault = f"is damaged, or is not {expected}" if expected else "is damaged"
        raise ValueError(f"{path} {fault} ({cause or 'it cannot be parsed'}). {remedy}") from error


def read_record(
    path: str | os.PathLike[str], migrations: Sequence[Migration] = (), key: str = "version"
) -> Record:
    """Read a record, up to date and without the version that it holds under ``key``."""
    record = json.loads(Path(path).read_bytes())
    return migrate(record, record.pop(key), migrations, path)


def write_record(
    path: str | os.PathLike[str],
    record: Record,
    migrations: Sequence[Migration] = (),
    key: str = "version",
) -> None:
    """Write a record as the version that the last of ``migrations`` leads to."""
    write_json(path, record | {key: len(migrations) + 1})


def read_archive(path: str | os.PathLike[str], max_expansion: float = math.inf) -> Arrays:
    """Read every array, unless they would unpack to ``max_expansion`` times the file's size."""
    import numpy as np

    from qrc_circuits.checks import require_memory

    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if size > max_expansion * os.path.getsize(path):
            raise ValueError(f"it would unpack to {size / 1e6:,.0f} MB")
        require_memory(size, f"Loading {path}", "Use a machine with more.")
        arrays = {}
        for name in archive.namelist():
            with archive.open(name) as member:
                arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member)
                member.read(1)  # Its checksum is tested at its end.
    return arrays


def write_archive(
    path: str | os.PathLike[str], arrays: Mapping[str, Any], *, compress: bool = True
) -> None:
    """Write named arrays in their order, whole or not at all."""
    import numpy as np

    with atomic_write(path) as stream:
        (np.savez_compressed if compress else np.savez)(stream, allow_pickle=False, **arrays)


def require_replaceable(
    path: str | os.PathLike[str], what: str, is_ours: Callable[[bytes], bool]
) -> None:
    """Refuse a path that cannot be written, or that holds anything but ``what``.

    ``is_ours`` is given the file's first kilobyte, so that it can recognise a damaged one too.
    """
    target = Path(path).resolve()
    require_writable(target.parent)
    if not target.exists():
        return
    if target.is_file():
        with target.open("rb") as stream:
            start = stream.read(1024)
        if not start or is_ours(start):
            return
    raise FileExistsError(
        f"{path} exists and is not {what}, so it is left as it is; choose another name."
    )


def require_writable(folder: str | os.PathLike[str]) -> None:
    """Refuse a ``folder`` in which no file could be made. Nothing is left behind."""
    place = Path(folder).resolve()
    nearest = next(path for path in (place, *place.parents) if os.path.exists(path))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise type(error)(
            f"Cannot write to the folder {folder} ({error.strerror}); choose another place."
        ) from None


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Open a binary file that replaces ``path`` only once it is whole and on disk.

    An existing file keeps its permissions, and a symbolic link keeps pointing to it.
    """
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, partial)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: str | os.PathLike[str], data: Any) -> None:
    """Write a file that is either whole and on disk, or unchanged."""
    with atomic_write(path) as stream:
        stream.write(json.dumps(data, indent=1).encode())


def write_csv(frame: "pd.DataFrame", path: str | os.PathLike[str]) -> None:
    """Write ``frame`` without its index, marking text that a spreadsheet would evaluate."""
    with atomic_write(path) as stream:
        for start in range(0, max(1, len(frame)), _CSV_ROWS_AT_ONCE):
            safe = frame.iloc[start : start + _CSV_ROWS_AT_ONCE].rename(columns=_as_text)
            for position, dtype in enumerate(safe.dtypes):
                if dtype.kind == "O":
                    safe.isetitem(position, safe.iloc[:, position].map(_as_text))
            safe.to_csv(stream, index=False, header=start == 0)


def _as_text(cell: Any) -> Any:
    formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if formula else cell
