"""Where results are written, so that no file of the user's and no other result is lost.

A hidden record in each folder says which files were written here, for what, and with which
content. A file that is not in it, or that has been edited since, is the user's own.
"""

import hashlib
import json
import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from qrc_circuits.storage import Record, digest, migrate, write_json

_RECORD = ".qrc-results"
_VERSION = 1

# Version 0.1.0 kept no record, so its results are told by their look.
_TABLE_COLUMNS = (
    {"column", "forecast", "lower", "upper"},
    {"delay", "capacity", "floor"},
    {"task", "realization", "key", "error"},
)
_LONE_PLOT_PIXELS = {"compare.png": (1800, 720), "plan.png": (1200, 720)}


@contextmanager
def result_files(
    folder: str | os.PathLike[str],
    name: str,
    suffixes: Sequence[str],
    *,
    subject: object = None,
    settings: str = "",
    claim: bool = False,
) -> Iterator[list[Path]]:
    """Yield one path per suffix to write a result to, and then record what was written.

    The paths are ``folder/name.suffix``. If one of those is the user's own file, or a result on
    another subject, they are ``name-2.suffix``, or the next number that is free. So tell the user
    the paths that you were given. Call ``storage.require_writable`` before the work.

    Parameters
    ----------
    subject
        Plain data that say what the result is about, such as a file and its column.
    settings
        A ``digest`` of how it was made. A result on the same subject is replaced if it had the
        same settings, and otherwise moved to ``earlier/name-settings.suffix``.
    claim
        Version 0.1.0 wrote this name in this folder, so a file without a record is an earlier
        result, whatever it looks like.
    """
    from filelock import FileLock

    folder, subject = Path(folder), digest(subject)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / f"{_RECORD}.lock"):
        record = _read_record(folder / _RECORD)
        for number in count(1):
            stem = name if number == 1 else f"{name}-{number}"
            paths = [folder / f"{stem}.{suffix}" for suffix in suffixes]
            present = [path for path in paths if path.exists()]
            earlier = _earlier_settings(present, record, subject, claim) if present else settings
            if earlier is None:
                continue
            if earlier != settings:
                _set_aside(present, earlier)
            break
        try:
            yield paths
        finally:
            for path in filter(Path.is_file, paths):
                record[path.name] = {"subject": subject, "settings": settings, "hash": _hash(path)}
            write_json(folder / _RECORD, {"version": _VERSION, "files": record})


def _read_record(path: Path) -> Record:
    try:
        stored = json.loads(path.read_bytes())
        version = int(stored["version"])
        files = {
            name: {key: str(entry[key]) for key in ("subject", "settings", "hash")}
            for name, entry in stored["files"].items()
        }
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
        return {}
    return migrate(files, version, [], path)


def _earlier_settings(present: list[Path], record: Record, subject: str, claim: bool) -> str | None:
    """The settings of these files, or ``None`` unless all are our results on ``subject``."""
    if not all(path.is_file() for path in present):
        return None
    entries = [record.get(path.name) for path in present]
    if not any(entries):
        return _hash(present[0])[:8] if claim else _unrecorded_settings(present)
    for path, entry in zip(present, entries, strict=True):
        if entry is None or (entry["subject"], entry["hash"]) != (subject, _hash(path)):
            return None
    return str(record[present[0].name]["settings"])


def _unrecorded_settings(present: list[Path]) -> str | None:
    """The same for files without a record. Unless a summary names its settings, none matches."""
    plots = [path for path in present if path.suffix in (".png", ".pdf")]
    summaries = [_summary_settings(path) for path in present if path.suffix == ".json"]
    tables = [_is_our_table(path) for path in present if path.suffix == ".csv"]
    if not all([*summaries, *tables, *(b"Matplotlib" in path.read_bytes() for path in plots)]):
        return None
    if not (summaries or tables or all(map(_is_our_lone_plot, present))):
        return None
    return summaries[0] if summaries else _hash(present[0])[:8]


def _summary_settings(path: Path) -> str | None:
    try:
        return f"{int(json.loads(path.read_bytes())['study'], 16):08x}"
    except (ValueError, LookupError, TypeError):
        return None


def _is_our_table(path: Path) -> bool:
    with path.open(errors="replace") as stream:
        header = set(stream.readline(2**16).strip().split(","))
    return any(columns <= header for columns in _TABLE_COLUMNS)


def _is_our_lone_plot(path: Path) -> bool:
    pixels = _LONE_PLOT_PIXELS.get(path.name)
    return pixels is not None and path.read_bytes()[16:24] == struct.pack(">II", *pixels)


def _set_aside(present: list[Path], settings: str) -> None:
    """Move files to ``earlier/``, under names that nothing there has."""
    folder = present[0].parent / "earlier"
    folder.mkdir(exist_ok=True)
    for number in count(1):
        tag = settings if number == 1 else f"{settings}-{number}"
        targets = [folder / f"{path.stem}-{tag}{path.suffix}" for path in present]
        if not any(os.path.lexists(target) for target in targets):
            break
    for path, target in zip(present, targets, strict=True):
        if path.is_symlink():  # The link stays, and the new result is written through it.
            target.write_bytes(path.read_bytes())
        else:
            path.replace(target)


def _hash(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
