"""The run folder: all that is needed to finish a device run from another process."""

import json
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from qrc_circuits.backends.ibm.device import Device
from qrc_circuits.backends.ibm.jobs import Job, total_seconds
from qrc_circuits.backends.ibm.program import Program
from qrc_circuits.backends.ibm.storage import load_arrays, reading, save_arrays
from qrc_circuits.checks import Integers
from qrc_circuits.circuits.windows import Windows
from qrc_circuits.storage import write_json

FORMAT = 1


class RunFolder:
    """An existing run. Hold ``locked(path)`` while changing it.

    ``run.json`` names the device and lists the jobs. ``reservoir-N.*`` hold the circuits and their
    parameter values, ``attempts/`` what was sent, and ``counts/`` what came back.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        if not self.exists(path):
            raise ValueError(f"{path} holds no device run. Give the folder that qrc submit named.")
        with reading(path / "run.json"):
            manifest = json.loads((path / "run.json").read_bytes())
            version = manifest["format"]
        if version != FORMAT:
            raise ValueError(
                f"{path} is in run format {version!r}, and this version of qrc-circuits reads "
                f"format {FORMAT}. Collect it with the version that made it."
            )
        with reading(path / "run.json"):
            self.tag: str = manifest["tag"]
            self.device_name: str = manifest["device"]
            self.instance: str | None = manifest["instance"]
            self.notes: dict[str, Any] = manifest["notes"]
            self.jobs = [Job(**job) for job in manifest["jobs"]]

    @staticmethod
    def exists(path: Path) -> bool:
        """Whether ``path`` holds a run. ``run.json`` is written last."""
        return (path / "run.json").is_file()

    @classmethod
    def create(
        cls,
        path: Path,
        device: Device,
        reservoirs: Sequence[tuple[Program, Windows]],
        jobs: Sequence[Job],
        notes: Mapping[str, Any],
    ) -> "RunFolder":
        """Record a run before anything is sent. ``notes`` is the caller's own plain data."""
        if any((path / name).exists() for name in ("run.json", "attempts", "counts")):
            raise ValueError(f"{path} holds files of an earlier run. Choose another folder.")
        for number, (program, windows) in enumerate(reservoirs):
            program.save(path / f"reservoir-{number}")
            save_arrays(path / f"reservoir-{number}.npz", **asdict(windows))
        manifest = {
            "format": FORMAT,
            "tag": f"qrc-{secrets.token_hex(6)}",
            "device": device.name,
            "instance": device.instance,
            "notes": notes,
            "jobs": [asdict(job) for job in jobs],
        }
        write_json(path / "run.json", manifest)
        return cls(path)

    @cached_property
    def reservoirs(self) -> list[tuple[Program, Windows]]:
        """Each reservoir's program and windows."""
        found = []
        for number in range(self.jobs[-1].reservoir + 1):
            stem = self.path / f"reservoir-{number}"
            with reading(stem):
                program = Program.load(stem)
            found.append((program, Windows(**load_arrays(stem.with_suffix(".npz")))))
        return found

    def work(self, number: int) -> tuple[Program, Windows]:
        """The program and the windows of one job."""
        job = self.jobs[number]
        program, windows = self.reservoirs[job.reservoir]
        return program, windows[job.start : job.stop]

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
            return list(json.loads(path.read_bytes())["job_ids"]) if path.exists() else []

    def record_attempts(self, number: int, ids: Sequence[str | None]) -> None:
        """Put the attempts on disk."""
        record = {"tag": self.job_tag(number), "job_ids": list(ids)}
        write_json(self.attempts_path(number), record)

    def attempts_path(self, number: int) -> Path:
        """The file that records a job's attempts."""
        return self.path / "attempts" / f"{number}.json"

    def missing(self) -> list[int]:
        """The jobs whose counts have not arrived."""
        return [n for n in range(len(self.jobs)) if not self._counts_path(n).exists()]

    def save_counts(self, number: int, counts: Integers) -> None:
        """Keep one job's raw counts."""
        save_arrays(self._counts_path(number), counts=counts)

    def counts(self, reservoir: int) -> Integers:
        """A reservoir's counts, of shape (time, draw, basis, outcome)."""
        numbers = [n for n, job in enumerate(self.jobs) if job.reservoir == reservoir]
        return np.concatenate([self._load_counts(n) for n in numbers])

    def _load_counts(self, number: int) -> Any:
        path = self._counts_path(number)
        try:
            return load_arrays(path)["counts"]
        except (ValueError, KeyError) as error:
            raise ValueError(
                f"{path} is damaged. Delete it and run the same command again: fetching a "
                "finished job from IBM costs nothing."
            ) from error

    def _counts_path(self, number: int) -> Path:
        return self.path / "counts" / f"{number}.npz"
