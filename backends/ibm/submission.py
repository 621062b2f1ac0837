"""The one way in which jobs are paid for: check the price, ask, record the run and send it."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TypeAlias

from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.price import Job, total_seconds
from qrc_circuits.backends.ibm import remote
from qrc_circuits.backends.ibm.account import require_allowance
from qrc_circuits.backends.ibm.budget import Budget
from qrc_circuits.backends.ibm.folder import NewRun, RunFolder
from qrc_circuits.backends.ibm.storage import locked
from qrc_circuits.backends.simulation import Assumptions, noise_key

Approve: TypeAlias = Callable[[int, float], bool]
"""Asked with a number of jobs and their device seconds, before they are sent."""

TRIAL_WAIT = 60.0
"""Seconds for which a trial job may hold back the others, by default."""

_TRIAL_POLL_SECONDS = 3.0

logger = logging.getLogger(__name__)


def require_funds(device: Device, seconds: float, budget: Budget | None) -> None:
    """Refuse a price that is over the budget, or over what the IBM instance has left."""
    if budget:
        budget.require(seconds, "This run")
    if device.is_real:
        require_allowance(device.backend, seconds)


def start(
    path: Path,
    run: NewRun,
    device: Device,
    budget: Budget,
    approve: Approve | None = None,
    patience: float = TRIAL_WAIT,
) -> list[int] | None:
    """Record a run in a folder and send all its jobs. Return their numbers.

    A run that is refused leaves nothing behind. If another process has meanwhile put a run in the
    folder, nothing is sent and the answer is ``None``. A trial job is given ``patience`` seconds to
    finish before the others follow it, and if it fails they stay unsent.
    """
    RunFolder.require_free(path)
    device.refresh()
    for workload in run.workloads:
        workload.validate(device)
    _clear_to_send(device, len(run.jobs), total_seconds(run.jobs), budget, approve)
    with locked(path):
        if RunFolder.exists(path):
            return None
        folder = RunFolder.create(path, device, run)
        return _send(folder, device, remote.Status(unsent=folder.missing()), budget, patience)


def resume(
    folder: RunFolder,
    device: Device | None,
    budget: Budget,
    approve: Approve | None = None,
    patience: float = TRIAL_WAIT,
) -> list[int]:
    """Send the jobs of a run that failed or never left, and no others. Return their numbers.

    Without a ``device``, the run's own is used. Jobs are sent only if the instance that the user
    names now is the one that the run began on.
    """
    named = device or Device(folder.device_name)
    device = device or folder.device()
    with folder.locked():
        status = remote.synchronise(folder, device, settle=True)
        if not status.to_send:
            return []
        if named.instance != folder.instance:
            raise ValueError(
                f"The jobs of {folder.path} belong to the instance {folder.instance}, and your "
                "account now uses another, so nothing was sent. Switch back to finish this run, "
                "as by naming that instance in QISKIT_IBM_INSTANCE, or start in a new folder."
            )
        device.refresh()
        for workload in {folder.work(number)[0] for number in status.to_send}:
            workload.validate(device)
        _cut_too_large(folder, device, status)
        numbers = status.to_send
        _clear_to_send(device, len(numbers), folder.seconds(numbers), budget, approve)
        return _send(folder, device, status, budget, patience)


def complete(
    path: Path, make_run: Callable[[], NewRun], device: Device, budget: Budget
) -> RunFolder:
    """Send whatever the run in ``path`` still needs, beginning it if need be, and wait for it."""
    if RunFolder.exists(path) or start(path, make_run(), device, budget, None, math.inf) is None:
        resume(RunFolder(path), device, budget, None, math.inf)
    folder = RunFolder(path)
    status = remote.wait(folder, device)
    if failed := status.to_send:
        raise RuntimeError(
            f"{len(failed)} of {len(folder.numbers)} jobs gave no result "
            f"({status.failed.get(failed[0], 'IBM does not list it')}). The rest are kept in "
            f"{path}, so repeating the call sends only these."
        )
    return folder


def _cut_too_large(folder: RunFolder, device: Device, status: remote.Status) -> None:
    """Replace each job that was too large, and after a scout all that it held back."""
    reasons = {number: status.failed[number] for number in status.too_large}
    if (scout := _scout(folder, status)) is not None and scout in status.too_large:
        reasons |= dict.fromkeys(status.to_send, status.failed[scout])
    if parts := {n: _cut(folder, device, n, reason) for n, reason in sorted(reasons.items())}:
        status.failed = {n: reason for n, reason in status.failed.items() if n not in parts}
        status.unsent = [n for n in status.unsent if n not in parts] + folder.replace_jobs(parts)


def _scout(folder: RunFolder, status: remote.Status) -> int | None:
    """The job that goes ahead of the rest: a trial, or else the first of a stream that was cut."""
    trials = [number for number in folder.missing() if folder.jobs[number].trial]
    untried = [number for number in status.to_send if folder.jobs[number].steps]
    return next(iter(trials + untried), None)


def _cut(folder: RunFolder, device: Device, number: int, reason: str) -> list[Job]:
    """Smaller jobs in place of one that was too large for the device."""
    workload, job = folder.work(number)
    if not (parts := workload.cut(job, device)):
        raise ValueError(
            f"A single time point of {folder.path} is too large for {device.name} ({reason}). "
            "Start in a new folder, with fewer shots, draws or slices, or a shorter window "
            "or washout."
        )
    return parts


def _clear_to_send(
    device: Device, n_jobs: int, seconds: float, budget: Budget, approve: Approve | None
) -> None:
    require_funds(device, seconds, budget)
    if approve and not approve(n_jobs, seconds):
        raise ValueError("Nothing was sent. Answer y, or pass --yes, to send the jobs.")


def _send(
    folder: RunFolder, device: Device, status: remote.Status, budget: Budget, patience: float
) -> list[int]:
    if not device.is_real:
        budget.charge(folder.seconds(status.to_send), "This run")
        _rehearse(folder, device, status.to_send)
        return status.to_send
    rest = status.to_send
    if (scout := _scout(folder, status)) is not None and rest != [scout]:
        if (first := status.only([scout])).to_send:
            remote.send(folder, device, first, budget)
        if not _passes(folder, device, scout, patience):
            return first.to_send
        rest = [number for number in rest if number != scout]
    remote.send(folder, device, status.only(rest), budget)
    return status.to_send


def _passes(folder: RunFolder, device: Device, scout: int, patience: float) -> bool:
    """Wait for the job that went ahead. One that is still in the queue by then has not failed."""
    deadline = time.monotonic() + patience
    while True:
        if reason := remote.synchronise(folder, device).failed.get(scout):
            logger.warning("The trial job failed, so the rest were not sent: %s", reason)
            return False
        if scout not in folder.missing():
            return True
        if time.monotonic() >= deadline:
            logger.warning("The trial job has not finished, so the rest are queued behind it.")
            return True
        time.sleep(_TRIAL_POLL_SECONDS)


def _rehearse(folder: RunFolder, device: Device, numbers: Sequence[int]) -> None:
    """Simulate jobs on this machine, with the seed and the assumed noise in the folder's notes."""
    models = [workload.models for workload in folder.workloads]
    notes = folder.notes
    assumed = Assumptions(**{f.name: notes[f.name] for f in fields(Assumptions) if f.name in notes})
    for number in numbers:
        workload, job = folder.work(number)
        key = [*noise_key(workload.models[0], folder.notes["seed"]), job.start]
        if workload.models in models[: job.workload]:  # a repeated model has noise of its own
            key += [0, 0, job.workload]
        folder.save_counts(number, workload.simulate(job, device, key, assumed))
