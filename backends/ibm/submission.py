"""The one way in which jobs are paid for: check the price, ask, record the run and send it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

from qrc_circuits.backends.ibm import local, remote
from qrc_circuits.backends.ibm.account import require_allowance
from qrc_circuits.backends.ibm.budget import Budget
from qrc_circuits.backends.ibm.device import Device
from qrc_circuits.backends.ibm.folder import NewRun, RunFolder
from qrc_circuits.backends.ibm.jobs import Costs, total_seconds, validate
from qrc_circuits.backends.ibm.storage import locked
from qrc_circuits.backends.simulation import noise_key

Approve: TypeAlias = Callable[[int, float], bool]
"""Asked with a number of jobs and their device seconds, before they are sent."""


def require_funds(device: Device, seconds: float, budget: Budget | None) -> None:
    """Refuse a price that is over the budget, or over what the IBM instance has left."""
    if budget:
        budget.require(seconds, "This run")
    if device.is_real:
        require_allowance(device.backend, seconds)


def start(
    path: Path, run: NewRun, device: Device, budget: Budget, approve: Approve | None = None
) -> list[int] | None:
    """Record a run in a folder and send all its jobs. Return their numbers.

    A run that is refused leaves nothing behind. If another process has meanwhile put a run in the
    folder, nothing is sent and the answer is ``None``.
    """
    RunFolder.require_free(path)
    device.refresh()
    for program, windows in run.reservoirs:
        validate(program, windows, device)
    _clear_to_send(device, len(run.jobs), total_seconds(run.jobs), budget, approve)
    with locked(path):
        if RunFolder.exists(path):
            return None
        folder = RunFolder.create(path, device, run)
        return _send(folder, device, remote.Status(unsent=folder.missing()), budget)


def resume(
    folder: RunFolder, device: Device, budget: Budget, approve: Approve | None = None
) -> list[int]:
    """Send the jobs of a run that failed or never left, and no others. Return their numbers."""
    with folder.locked():
        status = remote.synchronise(folder, device, settle=True)
        if not status.to_send:
            return []
        if device.instance != folder.instance:
            raise ValueError(
                f"The jobs of {folder.path} belong to the instance {folder.instance}, and your "
                "account now uses another. Switch back to finish this run."
            )
        device.refresh()
        for reservoir in {folder.jobs[number].reservoir for number in status.to_send}:
            validate(*folder.reservoirs[reservoir], device)
        for number in status.too_large:
            status.unsent += _cut(folder, device, number, status.failed.pop(number))
        numbers = status.to_send
        _clear_to_send(device, len(numbers), folder.seconds(numbers), budget, approve)
        return _send(folder, device, status, budget)


def _cut(folder: RunFolder, device: Device, number: int, reason: str) -> list[int]:
    """Replace a job that was too large for the device by its halves, and return their numbers."""
    job = folder.jobs[number]
    if job.stop - job.start == 1:
        raise ValueError(
            f"A single time point of {folder.path} is too large for {device.name} ({reason}). "
            "Start in a new folder, with fewer shots, draws or slices, or a shorter window."
        )
    program, windows = folder.reservoirs[job.reservoir]
    return folder.replace_job(number, Costs(program, device).halves(job, windows))


def _clear_to_send(
    device: Device, n_jobs: int, seconds: float, budget: Budget, approve: Approve | None
) -> None:
    require_funds(device, seconds, budget)
    if approve and not approve(n_jobs, seconds):
        raise ValueError("Nothing was sent. Answer y, or pass --yes, to send the jobs.")


def _send(folder: RunFolder, device: Device, status: remote.Status, budget: Budget) -> list[int]:
    if device.is_real:
        remote.send(folder, device, status, budget)
    else:
        budget.charge(folder.seconds(status.to_send), "This run")
        _rehearse(folder, device, status.to_send)
    return status.to_send


def _rehearse(folder: RunFolder, device: Device, numbers: Sequence[int]) -> None:
    """Simulate jobs on this machine, with the seed and the reset error in the folder's notes."""
    models = [program.model for program, _ in folder.reservoirs]
    for number in numbers:
        job, (program, windows) = folder.jobs[number], folder.work(number)
        key = [*noise_key(program.model, folder.notes["seed"]), job.start]
        if program.model in models[: job.reservoir]:  # a repeated model has noise of its own
            key += [0, 0, job.reservoir]
        counts = local.simulate(
            program, windows, device, key, reset_error=folder.notes["reset_error"]
        )
        folder.save_counts(number, counts)
