"""The run folder: all that is needed to finish a device run from another process."""

import json
import math
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.price import Job, total_seconds
from qrc_circuits.backends.device.replay import Replay
from qrc_circuits.backends.device.streaming.workload import Stream
from qrc_circuits.backends.device.workload import Counts, Measured, Workload
from qrc_circuits.backends.ibm.storage import load_arrays, locked, reading, save_arrays
from qrc_circuits.checks import Floats
from qrc_circuits.storage import Record, migrate, require_writable, write_json

PROTOCOLS: dict[str, type[Workload]] = {Replay.protocol: Replay, Stream.protocol: Stream}

_OWN_NAMES = ("run.json", "attempts", "counts", "task.npz", "reservoir-[0-9]*.*")
_BEING_CREATED = ".qrc-creating"


def _from_version_1(manifest: Record) -> Record:
    """Version 2 names protocols, replaces and rounds jobs, and has tasks of several columns."""
    notes = dict(manifest["notes"])
    if "series" in notes:
        notes |= {"names": [notes.pop("series")], "horizon": None, "leave_one_out": False}
    jobs = [
        asdict(Job(job["reservoir"], job["start"], job["stop"], float(math.ceil(job["seconds"]))))
        for job in manifest["jobs"]
    ]
    protocols = [Replay.protocol] * (jobs[-1]["workload"] + 1)
    changes = {"notes": notes, "protocols": protocols, "jobs": jobs, "replaced": []}
    return manifest | changes | {"first_format": 1}


_MIGRATIONS = [_from_version_1]
FORMAT = len(_MIGRATIONS) + 1


@dataclass(frozen=True, eq=False)
class NewRun:
    """What a run would send. ``notes`` (plain data) and ``task`` (arrays) are the caller's own."""

    workloads: Sequence[Workload]
    jobs: Sequence[Job]
    notes: Mapping[str, Any] = field(default_factory=dict)
    task: Mapping[str, Floats] = field(default_factory=dict)


class RunFolder:
    """An existing run. Change it only while it is ``locked``.

    ``run.json`` names the device and lists the jobs. ``reservoir-N.*`` hold workload N,
    ``attempts/`` what was sent, and ``counts/`` what came back. A job keeps its
    number for good, even once smaller ones have replaced it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        if not self.exists(path):
            raise ValueError(f"{path} holds no device run. Give the folder that qrc submit named.")
        self._read_manifest()

    def _read_manifest(self) -> None:
        path = self.path / "run.json"
        with reading(path):
            stored = json.loads(path.read_bytes())
            self._manifest = migrate(stored, stored["format"], _MIGRATIONS, self.path)
            self.first_format: int = self._manifest.get("first_format", FORMAT)
            self.tag: str = self._manifest["tag"]
            self.device_name: str = self._manifest["device"]
            self.instance: str | None = self._manifest["instance"]
            self.notes: dict[str, Any] = dict(self._manifest["notes"])
            self.jobs = [Job(**job) for job in self._manifest["jobs"]]
            replaced = set(self._manifest["replaced"])
            self.numbers = [n for n in range(len(self.jobs)) if n not in replaced]
            self.protocols: list[str] = list(self._manifest["protocols"])
            self._kinds = [PROTOCOLS[name] for name in self.protocols]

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

    def device(self) -> Device:
        """The run's device, on the instance that it began with. Nothing is fetched yet."""
        return Device(self.device_name, self.instance)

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
    def create(cls, path: Path, device: Device, run: NewRun) -> "RunFolder":
        """Record a run before anything is sent."""
        cls.require_free(path)
        (path / _BEING_CREATED).touch()
        if run.task:
            save_arrays(path / "task.npz", **run.task)
        for number, workload in enumerate(run.workloads):
            workload.save(path / f"reservoir-{number}")
        manifest = {
            "format": FORMAT,
            "tag": f"qrc-{secrets.token_hex(6)}",
            "device": device.name,
            "instance": device.instance,
            "notes": run.notes,
            "protocols": [workload.protocol for workload in run.workloads],
            "jobs": [asdict(job) for job in run.jobs],
            "replaced": [],
        }
        write_json(path / "run.json", manifest)
        (path / _BEING_CREATED).unlink()
        return cls(path)

    def replace_jobs(self, parts: Mapping[int, Sequence[Job]]) -> list[int]:
        """Let smaller jobs take the place of some, all at once. Return the new numbers."""
        first = len(self.jobs)
        changes = {
            "format": FORMAT,
            "jobs": [asdict(job) for job in chain(self.jobs, *parts.values())],
            "replaced": [*self._manifest["replaced"], *parts],
        }
        write_json(self.path / "run.json", self._manifest | changes)
        self._read_manifest()
        return list(range(first, len(self.jobs)))

    @cached_property
    def workloads(self) -> list[Workload]:
        """The circuits and their inputs."""
        found = []
        for number, kind in enumerate(self._kinds):
            stem = self.path / f"reservoir-{number}"
            with reading(stem.with_suffix(".*")):
                found.append(kind.load(stem))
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
        with reading(path):
            ids = json.loads(path.read_bytes())["job_ids"] if path.exists() else []
            if not (isinstance(ids, list) and all(isinstance(one, str | None) for one in ids)):
                raise ValueError("its job ids are not a list of text")
        return ids

    def record_attempts(self, number: int, ids: Sequence[str | None]) -> None:
        """Put the attempts on disk."""
        record = {"tag": self.job_tag(number), "job_ids": list(ids)}
        write_json(self.attempts_path(number), record)

    def attempts_path(self, number: int) -> Path:
        """The file that records a job's attempts."""
        return self.path / "attempts" / f"{number}.json"

    def missing(self) -> list[int]:
        """The jobs whose counts have not arrived. A trial no longer matters once the rest have."""
        numbers = [n for n in self.numbers if not self._counts_path(n).exists()]
        return [] if all(self.jobs[number].trial for number in numbers) else numbers

    def save_counts(self, number: int, counts: Counts) -> None:
        """Keep one job's raw counts."""
        save_arrays(self._counts_path(number), counts=counts)

    def estimate(self, workload: int) -> tuple[Floats, Floats]:
        """A workload's features and standard errors, once all its counts are in."""
        measured = self.measured(workload)
        return measured.features, measured.std_errors

    def measured(self, workload: int) -> Measured:
        """All that a workload's counts come to. They are read one job at a time."""
        own = [(self.jobs[n].start, n) for n in self.numbers if self.jobs[n].workload == workload]
        numbers = [number for _, number in sorted(own) if not self.jobs[number].trial]
        parts = ((self.jobs[number], self._load_counts(number)) for number in numbers)
        return self.workloads[workload].estimate(parts)

    def _load_counts(self, number: int) -> Counts:
        path, (workload, job) = self._counts_path(number), self.work(number)
        remedy = "Delete it and run the same command again: fetching a finished job costs nothing."
        if self.is_rehearsal:
            remedy = "Delete it, and simulate the job again with qrc collect --resend."
        with reading(path, remedy):
            counts: Counts = load_arrays(path)["counts"]
            workload.check_counts(job, counts)
        return counts

    def _counts_path(self, number: int) -> Path:
        return self.path / "counts" / f"{number}.npz"
