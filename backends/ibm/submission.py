"""The one way in which jobs are paid for: check the price, ask, record the run and send it."""

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeAlias

from qrc_circuits.backends.device.assumptions import Assumptions
from qrc_circuits.backends.device.price import Job, total_seconds
from qrc_circuits.backends.device.twin import Twin
from qrc_circuits.backends.device.workload import Workload
from qrc_circuits.backends.engines.simulation import noise_key
from qrc_circuits.backends.ibm import remote
from qrc_circuits.backends.ibm.account import require_allowance
from qrc_circuits.backends.ibm.budget import Budget
from qrc_circuits.backends.ibm.devices import RuntimeDevice
from qrc_circuits.backends.ibm.folder import NewRun, RunFolder, locked

Approve: TypeAlias = Callable[[int, float], bool]
"""Asked with a number of jobs and their device seconds, before they are sent."""

TRIAL_WAIT = 60.0
"""Seconds for which a trial job may hold back the others, by default."""

logger = logging.getLogger(__name__)


def require_funds(device: RuntimeDevice, seconds: float, budget: Budget | None) -> None:
    """Refuse a price that is over the budget, or over what the IBM instance has left."""
    if budget:
        count_real_charges(device, budget)
        budget.require(seconds, "This run")
    if device.is_real:
        require_allowance(device.backend, seconds)


def start(
    path: Path,
    run: NewRun,
    device: RuntimeDevice,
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
    _validate(device, run.workloads)
    _clear_to_send(device, len(run.jobs), total_seconds(run.jobs), budget, approve)
    with locked(path):
        if RunFolder.exists(path):
            return None
        folder = RunFolder.create(path, device, run)
        return _send(folder, device, remote.Status(unsent=folder.missing()), budget, patience)


def resume(
    folder: RunFolder,
    device: RuntimeDevice | None,
    budget: Budget,
    approve: Approve | None = None,
    patience: float = TRIAL_WAIT,
) -> list[int]:
    """Send the jobs of a run that failed or never left, and no others. Return their numbers.

    Without a ``device``, the run's own is used. Jobs are sent only if the instance that the user
    names now is the one that the run began on.
    """
    named = device or RuntimeDevice(folder.device)
    device = device or folder.connect()
    with folder.locked():
        status = remote.before_sending(folder, device)
        if not status.to_send:
            return []
        if named.instance != folder.instance:
            raise ValueError(
                f"The jobs of {folder.path} belong to the instance {folder.instance}, and your "
                "account now uses another, so nothing was sent. Switch back to finish this run, "
                "as by naming that instance in QISKIT_IBM_INSTANCE, or start in a new folder."
            )
        _validate(device, {folder.work(number)[0] for number in status.to_send})
        _cut_too_large(folder, device, status)
        numbers = status.to_send
        _clear_to_send(device, len(numbers), folder.seconds(numbers), budget, approve)
        return _send(folder, device, status, budget, patience)


def complete(
    path: Path, make_run: Callable[[], NewRun], device: RuntimeDevice, budget: Budget
) -> RunFolder:
    """Send whatever the run in ``path`` still needs, beginning it if need be, and wait for it."""
    if RunFolder.exists(path) or start(path, make_run(), device, budget, None, math.inf) is None:
        resume(RunFolder(path), device, budget, None, math.inf)
    folder = RunFolder(path)
    status = remote.wait(folder, device)
    count_real_charges(device, budget)
    if failed := status.to_send:
        raise RuntimeError(
            f"{len(failed)} of {len(folder.numbers)} jobs gave no result "
            f"({status.failed.get(failed[0], 'IBM does not list it')}). The rest are kept in "
            f"{path}, so repeating the call sends only these."
        )
    return folder


def _validate(device: RuntimeDevice, workloads: Iterable[Workload]) -> None:
    """Refuse circuits that the device, as it is now, would not run well."""
    device.refresh()
    for workload in workloads:
        workload.validate(device)


def count_real_charges(device: RuntimeDevice, budget: Budget) -> None:
    """Let a budget count what IBM has billed since it was last asked."""
    if device.is_real:
        budget.correct(partial(remote.real_charge, device))


def _cut_too_large(folder: RunFolder, device: RuntimeDevice, status: remote.Status) -> None:
    """Replace each job that was too large. If it went ahead, replace all that it held back too."""
    first, parts = _first_job(folder, status), {}
    for number in status.to_send:
        failure = next(filter(status.is_too_large, (number, first)), None)
        if failure is not None:
            parts[number] = _cut(folder, device, number, status.failed[failure])
    if parts:
        status.failed = {n: reason for n, reason in status.failed.items() if n not in parts}
        status.unsent = [n for n in status.unsent if n not in parts] + folder.replace_jobs(parts)


def _first_job(folder: RunFolder, status: remote.Status) -> int | None:
    """The job that goes ahead of the rest: the trial job, or the first of shortened circuits."""
    if folder.trial_job in folder.missing():
        return folder.trial_job
    return next((number for number in status.to_send if folder.jobs[number].steps), None)


def _cut(folder: RunFolder, device: RuntimeDevice, number: int, reason: str) -> list[Job]:
    """Smaller jobs in place of one that was too large for the device."""
    workload, job = folder.work(number)
    # Shorter circuits would need more executions, not fewer.
    if parts := workload.cut(job, device, shorter=remote.TOO_MANY_EXECUTIONS not in reason):
        return parts
    raise ValueError(
        f"A single time point of {folder.path} is too large for {device.name} ({reason}). Start "
        "in a new folder, with fewer shots, draws or slices, or a shorter window or washout."
    )


def _clear_to_send(
    device: RuntimeDevice, n_jobs: int, seconds: float, budget: Budget, approve: Approve | None
) -> None:
    require_funds(device, seconds, budget)
    if approve and not approve(n_jobs, seconds):
        raise ValueError("Nothing was sent. Answer y, or pass --yes, to send the jobs.")


def _send(
    folder: RunFolder, device: RuntimeDevice, status: remote.Status, budget: Budget, patience: float
) -> list[int]:
    numbers = status.to_send
    if not device.is_real:
        budget.charge(folder.seconds(numbers), "This run")
        _rehearse(folder, device, numbers)
        return numbers
    first, rest = _first_job(folder, status), numbers
    if first is not None and numbers != [first]:
        rest = [number for number in numbers if number != first]
        ahead = [first] if first in numbers else []  # or it is at IBM already
        remote.send(folder, device, ahead, status, budget)
        waited = remote.wait(folder, device, patience)
        if first in waited.failed:
            reason = waited.failed[first]
            logger.warning("The first job failed, so the rest were not sent: %s", reason)
            return ahead
        if first in waited.pending:
            logger.warning("The first job has not finished, so the rest are queued behind it.")
        _validate(device, folder.workloads)  # It may have waited for hours.
    remote.send(folder, device, rest, status, budget)
    return numbers


def _rehearse(folder: RunFolder, device: RuntimeDevice, numbers: Sequence[int]) -> None:
    """Simulate jobs on this machine, with the seed and the assumed noise in the folder's notes."""
    models, notes = [workload.models for workload in folder.workloads], folder.notes
    twins = [Twin(own.program, device, Assumptions.of(notes)) for own in folder.workloads]
    for number in (number for number in numbers if number != folder.trial_job):
        workload, job = folder.work(number)
        # With the inputs in the key, rehearsals of two series share no noise.
        key = [*noise_key(workload.models[0], notes["seed"]), job.start, int(workload.name, 16)]
        if workload.models in models[: job.workload]:  # a repeated model has noise of its own
            key += [0, 0, job.workload]
        twin = twins[job.workload]
        draw = workload.counts_from_aer if workload.runs_on_aer(twin) else workload.counts_from_twin
        folder.save_counts(number, draw(twin, job, key))
