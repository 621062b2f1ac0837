"""Where results are written, so that no file of the user's and no other result is lost.

A hidden record in each folder says which files were written here, for what, and with which
content. A file that is not in it, or that has been edited since, is the user's own.
"""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from qrc_circuits.storage import NewerFormatError, Record, digest, read_record, write_record

_RECORD = ".qrc-results"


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
        The caller knows that a file of this name is an earlier result, even without a record.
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
            write_record(folder / _RECORD, {"files": record})


def _read_record(path: Path) -> Record:
    """What was written here, by name. Without a sound record, every file is the user's."""
    try:
        return {
            name: {key: str(entry[key]) for key in ("subject", "settings", "hash")}
            for name, entry in read_record(path)["files"].items()
        }
    except NewerFormatError:
        raise
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
        return {}


def _earlier_settings(present: list[Path], record: Record, subject: str, claim: bool) -> str | None:
    """The settings of these files, or ``None`` unless all are our results on ``subject``."""
    if not all(path.is_file() for path in present):
        return None
    entries = [record.get(path.name) for path in present]
    if not any(entries):
        return _hash(present[0])[:8] if claim else None
    for path, entry in zip(present, entries, strict=True):
        if entry is None or (entry["subject"], entry["hash"]) != (subject, _hash(path)):
            return None
    return str(record[present[0].name]["settings"])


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
