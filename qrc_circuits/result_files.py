"""Where results are written, so that no file of the user's and no other result is lost.

A hidden record in each folder says which files were written here, for what, and with which
content. A file that is not in it, or that has been edited since, is the user's own.
"""

import hashlib
import os
from collections.abc import Collection, Iterator, Sequence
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
        for stem in _numbered(name):
            paths = [folder / f"{stem}.{suffix}" for suffix in suffixes]
            earlier = {
                path: _made_with(path, record.get(path.name), subject, claim)
                for path in filter(Path.exists, paths)
            }
            if None not in earlier.values():
                break
        if others := set(earlier.values()) - {settings}:
            _set_aside(earlier, folder / "earlier", str(others.pop()))
        try:
            yield paths
        finally:
            for path in filter(Path.is_file, paths):
                record[path.name] = {"subject": subject, "settings": settings, "hash": _hash(path)}
            write_record(folder / _RECORD, {"files": record})


def _read_record(path: Path) -> Record:
    """What was written here, by name. Without a sound record, every file is the user's."""
    try:
        return dict(read_record(path)["files"])
    except NewerFormatError:
        raise
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
        return {}


def _made_with(path: Path, entry: object, subject: str, claim: bool) -> str | None:
    """The settings of a file, if its ``entry`` in the record shows a result on ``subject``."""
    if not path.is_file():
        return None
    match entry:
        case None if claim:
            return _hash(path)[:8]
        case {"subject": about, "settings": str(settings), "hash": content}:
            if about == subject and content == _hash(path):
                return settings
    return None


def _numbered(name: str) -> Iterator[str]:
    yield name
    for number in count(2):
        yield f"{name}-{number}"


def _set_aside(present: Collection[Path], folder: Path, settings: str) -> None:
    """Move files to ``folder``, under names that nothing there has."""
    folder.mkdir(exist_ok=True)
    for tag in _numbered(settings):
        targets = {path: folder / f"{path.stem}-{tag}{path.suffix}" for path in present}
        if not any(map(os.path.lexists, targets.values())):
            break
    for path, target in targets.items():
        if path.is_symlink():  # The link stays, and the new result is written through it.
            target.write_bytes(path.read_bytes())
        else:
            path.replace(target)


def _hash(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
