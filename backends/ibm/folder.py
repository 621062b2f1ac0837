"""The run folder: all that is needed to finish a device run from another process."""

import json
import logging
import math
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from qrc_circuits.backends.device.price import Job, total_seconds
from qrc_circuits.backends.device.runner import PROTOCOLS
from qrc_circuits.backends.device.workload import Counts, Measured, Workload
from qrc_circuits.backends.ibm.devices import RuntimeDevice
from qrc_circuits.checks import Floats
from qrc_circuits.storage import (
    Record,
    read_archive,
    read_record,
    reading,
    require_writable,
    write_archive,
    write_json,
    write_record,
)

RESTORE = "Restore it from a copy; IBM still holds any jobs, under tags that start with qrc-."
"""The remedy for a damaged file that cannot be fetched again."""

_OWN_NAMES = ("run.json", "attempts", "counts", "task.npz", "reservoir-[0-9]*.*")
_BEING_CREATED = ".qrc-creating"

logger = logging.getLogger(__name__)


def _from_version_1(manifest: Record) -> Record:
    """Version 2 names protocols, replaces and rounds jobs, and has tasks of several columns."""
    notes = dict(manifest["notes"])
    if "series" in notes:
        notes |= {"names": [notes.pop("series")], "horizon": None, "leave_one_out": False}
    jobs = [
        asdict(Job(job["reservoir"], job["start"], job["stop"], float(math.ceil(job["seconds"]))))
        for job in manifest["jobs"]
    ]
    protocols = ["replay"] * (jobs[-1]["workload"] + 1)
    changes = {"notes": notes, "protocols": protocols, "jobs": jobs, "replaced": []}
    return manifest | changes | {"first_format": 1}


def _from_version_2(manifest: Record) -> Record:
    """Version 3 names the input columns, and spells out what differs in a run that 0.1.0 began.

    Its twin is miscalibrated, and a rehearsal that was begun before goes on without that.
    """
    began_in_1 = manifest.pop("first_format", None) == 1
    notes = {"columns": [], "measurement_dephasing": 0.01, "miscalibration": 0.0}
    notes |= manifest["notes"]
    return manifest | {"notes": notes, "serves_every_copy": began_in_1, "owns_results": began_in_1}


_MIGRATIONS = [_from_version_1, _from_version_2]


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other processes out of a folder. The system frees the lock if its holder is killed."""
    lock = FileLock(path / ".lock", is_singleton=True)  # so that its holder may take it again
    try:
        held = lock.acquire(timeout=2)
    except Timeout:
        logger.warning("Waiting for another process that is working in %s.", path)
        held = lock.acquire()
    with held:
        yield


@dataclass(frozen=True, eq=False)
class NewRun:
    """What a run would send. ``notes`` (plain data) and ``task`` (arrays) are the caller's own."""

    workloads: Sequence[Workload]
    jobs: list[Job]
    notes: Mapping[str, Any] = field(default_factory=dict)
    task: Mapping[str, Floats] = field(default_factory=dict)


@dataclass(eq=False)
class Manifest:
    """What ``run.json`` holds.

    Attributes
    ----------
    tag
        What IBM knows the run's jobs by.
    device, instance
        Where they go, and who pays. A rehearsal has no instance.
    notes
        The caller's own.
    protocols
        That of each workload.
    jobs, replaced
        Every job that the run has had, and the numbers of those that smaller ones have replaced.
        A job keeps its number for good.
    serves_every_copy
        Whether the run stands for each copy of its model in a bank, and not just for the first.
    owns_results
        Whether a file with a result's name is a result, even if no record of that was kept.
    """

    tag: str
    device: str
    instance: str | None
    notes: Mapping[str, Any]
    protocols: list[str]
    jobs: list[Job]
    replaced: list[int]
    serves_every_copy: bool = False
    owns_results: bool = False

    def write(self, folder: Path) -> None:
        """Put it on disk, whole or not at all."""
        write_record(folder / "run.json", asdict(self), _MIGRATIONS, key="format")


class RunFolder(Manifest):
    """An existing run. Change it only while it is ``locked``.

    ``run.json`` names the device and lists the jobs. ``reservoir-N.*`` hold workload N,
    ``attempts/`` what was sent, and ``counts/`` what came back.

    Attributes
    ----------
    numbers
        Those of the jobs that were not replaced.
    trial_job
        The number of the short job that only shows whether the device takes the circuits, if any.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        if not self.exists(path):
            raise ValueError(f"{path} holds no device run. Give the folder that qrc submit named.")
        self._read_manifest()

    def _read_manifest(self) -> None:
        path = self.path / "run.json"
        with reading(path, RESTORE):
            record = read_record(path, _MIGRATIONS, key="format")
            jobs = [Job(**job) for job in record.pop("jobs")]
            super().__init__(jobs=jobs, **record)
            self.numbers = [n for n in range(len(jobs)) if n not in self.replaced]
        self.trial_job = next((n for n in self.numbers if jobs[n].trial), None)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out, and see what they have changed."""
        with locked(self.path):
            self._read_manifest()
            yield

    @property
    def is_rehearsal(self) -> bool:
        """Whether its jobs are simulated on this machine."""
        return self.instance is None

    def connect(self) -> RuntimeDevice:
        """The run's device, on the instance that it began with. Nothing is fetched yet."""
        return RuntimeDevice(self.device, self.instance)

    @staticmethod
    def exists(path: Path) -> bool:
        """Whether ``path`` holds a run. ``run.json`` is written last."""
        return (path / "run.json").is_file()

    @classmethod
    def require_free(cls, path: Path) -> None:
        """Refuse a folder in which a new run could not be written, or would replace a file."""
        require_writable(path)
        taken = [found for name in _OWN_NAMES for found in path.glob(name)]
        if taken and not (path / _BEING_CREATED).exists() and not cls.exists(path):
            raise ValueError(
                f"{taken[0]} is in the way: it is your own, or from an earlier run. Choose "
                "another folder."
            )

    @classmethod
    def create(cls, path: Path, device: RuntimeDevice, run: NewRun) -> "RunFolder":
        """Record a run before anything is sent."""
        cls.require_free(path)
        (path / _BEING_CREATED).touch()
        if run.task:
            write_archive(path / "task.npz", run.task)
        for number, workload in enumerate(run.workloads):
            workload.save(path / f"reservoir-{number}")
        tag = f"qrc-{secrets.token_hex(6)}"
        protocols = [workload.protocol for workload in run.workloads]
        Manifest(tag, device.name, device.instance, run.notes, protocols, run.jobs, []).write(path)
        (path / _BEING_CREATED).unlink()
        return cls(path)

    def replace_jobs(self, parts: Mapping[int, Sequence[Job]]) -> list[int]:
        """Let smaller jobs take the place of some, all at once. Return the new numbers."""
        first = len(self.jobs)
        self.jobs += chain(*parts.values())
        self.replaced += parts
        self.write(self.path)
        self._read_manifest()
        return list(range(first, len(self.jobs)))

    @cached_property
    def workloads(self) -> list[Workload]:
        """The circuits and their inputs."""
        found = []
        for number, protocol in enumerate(self.protocols):
            stem = self.path / f"reservoir-{number}"
            with reading(f"{stem}.*", RESTORE):
                found.append(PROTOCOLS[protocol].load(stem))
        return found

    def work(self, number: int) -> tuple[Workload, Job]:
        """A job, after its workload."""
        job = self.jobs[number]
        return self.workloads[job.workload], job

    def seconds(self, numbers: Sequence[int]) -> float:
        """The price of some of the jobs."""
        return total_seconds([self.jobs[number] for number in numbers])

    def job_tag(self, number: int) -> str:
        """The tag by which IBM can be asked whether it has a job."""
        return f"{self.tag}-{number}"

    def attempts(self, number: int) -> list[str | None]:
        """The id of each attempt to send a job, or ``None`` where no reply was recorded."""
        path = self.attempts_path(number)
        with reading(path, RESTORE):
            ids = json.loads(path.read_bytes())["job_ids"] if path.exists() else []
            if not (isinstance(ids, list) and all(isinstance(one, str | None) for one in ids)):
                raise ValueError("its job ids are not a list of text")
        return ids

    def record_attempts(self, number: int, ids: Sequence[str | None]) -> None:
        """Put the attempts on disk."""
        write_json(self.attempts_path(number), {"tag": self.job_tag(number), "job_ids": ids})

    def attempts_path(self, number: int) -> Path:
        """The file that records a job's attempts."""
        return self.path / "attempts" / f"{number}.json"

    def missing(self) -> list[int]:
        """The jobs whose counts have not arrived. A trial job does not count by itself."""
        numbers = [n for n in self.numbers if not self._counts_path(n).exists()]
        return [] if numbers == [self.trial_job] else numbers

    def save_counts(self, number: int, counts: Counts) -> None:
        """Keep one job's raw counts."""
        write_archive(self._counts_path(number), {"counts": counts})

    def measured(self, workload: int) -> Measured:
        """All that a workload's counts come to. They are read one job at a time."""
        own = [n for n in self.numbers if self.jobs[n].workload == workload and n != self.trial_job]
        own.sort(key=lambda number: self.jobs[number].start)
        parts = ((self.jobs[number], self._load_counts(number)) for number in own)
        return self.workloads[workload].estimate(parts)

    def _load_counts(self, number: int) -> Counts:
        path, (workload, job) = self._counts_path(number), self.work(number)
        remedy = (
            "Delete it and collect the run again, which costs nothing. A rehearsal needs --resend."
        )
        with reading(path, remedy):
            counts: Counts = read_archive(path)["counts"]
            workload.check_counts(job, counts)
        return counts

    def _counts_path(self, number: int) -> Path:
        return self.path / "counts" / f"{number}.npz"
