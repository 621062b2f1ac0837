"""Sending a run folder's jobs to IBM and fetching their counts, without paying for one twice.

An attempt is on disk before it is sent, and carries a tag. So after any interruption IBM can be
asked what it has, and a job is sent again only if every copy that IBM has of it has failed.
"""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

from qiskit.exceptions import QiskitError
from qiskit_ibm_runtime import Batch
from qiskit_ibm_runtime.executor_sampler import Sampler

from qrc_circuits.backends.ibm.account import talking_to_ibm
from qrc_circuits.backends.ibm.budget import Budget
from qrc_circuits.backends.ibm.device import Device
from qrc_circuits.backends.ibm.folder import RunFolder
from qrc_circuits.backends.ibm.jobs import validate
from qrc_circuits.backends.ibm.program import Program
from qrc_circuits.backends.ibm.storage import locked
from qrc_circuits.checks import Integers
from qrc_circuits.circuits.windows import Windows

SETTLE_SECONDS = 20.0
"""How long a request that got no reply is given to show up in IBM's list of jobs."""

POLL_SECONDS = 5.0

_TRY_AGAIN = "Nothing is lost: run the same command again."

logger = logging.getLogger(__name__)


@dataclass
class Status:
    """The jobs, by number, whose counts have not arrived. ``failed`` gives the reasons."""

    unsent: list[int] = field(default_factory=list)
    pending: list[int] = field(default_factory=list)
    failed: dict[int, str] = field(default_factory=dict)

    @property
    def to_send(self) -> list[int]:
        """The jobs that IBM is not working on."""
        return sorted([*self.unsent, *self.failed])


def synchronise(folder: RunFolder, device: Device, *, settle: bool = False) -> Status:
    """Save the counts of finished jobs and say where the others stand. It spends nothing.

    Pass ``settle`` before sending, so that a request that may still be on its way is waited for.
    """
    status = _look(folder, device)
    if settle and any(folder.attempts(number)[-1:] == [None] for number in status.to_send):
        logger.warning("A request got no reply. Giving IBM %g seconds to list it.", SETTLE_SECONDS)
        time.sleep(SETTLE_SECONDS)
        status = _look(folder, device)
    return status


def send(
    folder: RunFolder, device: Device, numbers: Sequence[int], budget: Budget | None = None
) -> None:
    """Send these jobs as one batch. Take them from ``synchronise``, under the same lock."""
    for reservoir in {folder.jobs[number].reservoir for number in numbers}:
        validate(*folder.reservoirs[reservoir], device)
    require_allowance(device, folder.seconds(numbers))
    charged = budget.charge(folder.seconds(numbers), "This run") if budget else 0.0

    untried = list(numbers)
    try:
        with (
            talking_to_ibm(f"send every job to {device.name}", _TRY_AGAIN),
            _mode(device, numbers) as mode,
        ):
            while untried:
                _send_job(folder, untried.pop(0), mode)
    finally:
        # The job that was being sent stays charged, since IBM may have it.
        if budget and untried:
            budget.refund(folder.seconds(untried), charged)


def _send_job(folder: RunFolder, number: int, mode: Any) -> None:
    program, windows = folder.work(number)
    pubs = [program.pub(turn, windows, length) for length, turn in _circuits(program, windows)]
    earlier = [job_id for job_id in folder.attempts(number) if job_id]
    # IBM stops a job at this limit. It doubles each time, in case the estimate was low.
    limit = math.ceil((folder.jobs[number].seconds + 5) * 2 ** (1 + len(earlier)))
    options = program.sampler_options() | {
        "environment": {"job_tags": [folder.tag, folder.job_tag(number)]},
        "max_execution_time": min(limit, 3 * 3600),
    }
    folder.record_attempts(number, [*earlier, None])
    job = Sampler(mode, options).run(pubs, shots=program.shots_per_draw)
    folder.record_attempts(number, [*earlier, job.job_id()])


def wait(folder: RunFolder, device: Device, seconds: float = math.inf) -> Status:
    """Synchronise until no job is pending, or for ``seconds``. It takes the lock for each look."""
    deadline = time.monotonic() + seconds
    while True:
        with locked(folder.path):
            status = synchronise(folder, device)
        if not status.pending or time.monotonic() >= deadline:
            return status
        time.sleep(max(0.0, min(POLL_SECONDS, deadline - time.monotonic())))


def _circuits(program: Program, windows: Windows) -> list[tuple[int, range]]:
    """The length and the bases of each circuit of a job, in the order of its results."""
    return [(length, turn) for length in windows.distinct_lengths() for turn in program.turns]


def require_allowance(device: Device, seconds: float) -> None:
    """Refuse more device seconds than the IBM instance has left."""
    # The client only warns, and sends jobs that then wait for weeks.
    with talking_to_ibm("read the account's usage", _TRY_AGAIN):
        left = device.backend.service.usage().get("usage_remaining_seconds", math.inf)
    if seconds > left:
        raise ValueError(
            f"The jobs need about {seconds:,.0f} device seconds, and your IBM instance has "
            f"{left:,.0f} left. Use fewer points or shots, or wait for the allowance to renew."
        )


def _mode(device: Device, numbers: Sequence[int]) -> AbstractContextManager[Any]:
    return Batch(device.backend) if len(numbers) > 1 else nullcontext(device.backend)


def _look(folder: RunFolder, device: Device) -> Status:
    status, missing = Status(), folder.missing()
    if not missing:
        return status
    if device.instance != folder.instance:
        raise ValueError(
            f"The jobs of {folder.path} belong to the instance {folder.instance}, and your account "
            "now uses another. Switch back to finish this run."
        )
    with talking_to_ibm(f"ask IBM about the jobs of {folder.path}", _TRY_AGAIN):
        service = device.backend.service
        # Without limit=None the list stops at ten jobs.
        listed = service.jobs(limit=None, job_tags=[folder.tag], instance=device.instance)
    # One job that cannot be read must not keep the others' counts from being saved.
    errors = []
    for number in missing:
        remedy = (
            "Run the same command again. If IBM has lost the job for good, delete "
            f"{folder.attempts_path(number)} to have it sent again."
        )
        try:
            with talking_to_ibm(f"read job {number} of {folder.path}", remedy):
                _settle_job(folder, number, _copies(folder, number, listed, service), status)
        except RuntimeError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return status


def _copies(folder: RunFolder, number: int, listed: Sequence[Any], service: Any) -> list[Any]:
    """Every copy that IBM has of one job. Any that the folder did not know is recorded."""
    jobs = {job.job_id(): job for job in listed if folder.job_tag(number) in job.tags}
    known = [job_id for job_id in folder.attempts(number) if job_id]
    if found := [job_id for job_id in jobs if job_id not in known]:
        folder.record_attempts(number, [*known, *found])
    # The list can lag behind. A recorded job that IBM denies is an error, not a failure.
    return [jobs.get(job_id) or service.job(job_id) for job_id in [*known, *found]]


def _result(job: Any) -> Any:
    try:
        return job.result()
    except (ValueError, KeyError) as error:
        # Not a failure: a newer client may read it, and sending it again would pay twice.
        raise RuntimeError(
            f"The result of job {job.job_id()} cannot be decoded ({error}). Run the same command "
            "again, and if that fails, upgrade qiskit-ibm-runtime."
        ) from error


def _settle_job(folder: RunFolder, number: int, copies: list[Any], status: Status) -> None:
    states = [(job, job.status()) for job in copies]
    active = [(job, state) for job, state in states if state not in job.JOB_FINAL_STATES]
    reason, done = None, False
    for job, state in states:
        if state == "DONE" and not done:
            try:
                folder.save_counts(number, _counts(*folder.work(number), _result(job)))
                done = True
            except _UnusableResultError as error:
                reason = f"job {job.job_id()} finished, but {error}"
        elif state == "ERROR":
            reason = " ".join(str(job.error_message()).split())
        elif state == "CANCELLED":
            reason = f"job {job.job_id()} was cancelled"
    # The client retries a request on some server errors, which can leave two copies in the queue.
    active.sort(key=lambda pair: pair[1] != "RUNNING")
    for job, _ in active[0 if done else 1 :]:
        with suppress(QiskitError):  # it may have just finished
            job.cancel()
    if done:
        return
    if active:
        status.pending.append(number)
    elif reason:
        status.failed[number] = reason
    else:
        status.unsent.append(number)


class _UnusableResultError(Exception):
    pass


def _counts(program: Program, windows: Windows, result: Any) -> Integers:
    if not result:
        raise _UnusableResultError("its result is empty")
    counts = program.empty_counts(windows)
    try:
        for (length, turn), part in zip(_circuits(program, windows), result, strict=True):
            program.tally(counts, windows.lengths == length, turn, part)
    except (ValueError, KeyError) as error:
        raise _UnusableResultError(f"its result is incomplete: {error}") from error
    return counts
