"""Sending a run folder's jobs to IBM and fetching their counts, without paying for one twice.

An attempt is on disk before it is sent, and carries a tag. So after any interruption IBM can be
asked what it has, and a job is sent again only if every copy that IBM has of it has failed.
"""

import contextvars
import logging
import math
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field

from qiskit.exceptions import QiskitError
from qiskit.primitives import PrimitiveResult
from qiskit_ibm_runtime import Batch, IBMBackend, RuntimeJobV2
from qiskit_ibm_runtime.api.exceptions import RequestsApiError
from qiskit_ibm_runtime.executor_sampler import Sampler

from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.price import MAX_JOB_SECONDS, Job
from qrc_circuits.backends.device.workload import Counts, Workload
from qrc_circuits.backends.ibm.account import talking_to_ibm
from qrc_circuits.backends.ibm.budget import Budget
from qrc_circuits.backends.ibm.folder import RunFolder
from qrc_circuits.backends.ibm.pace import was_too_soon

SETTLE_SECONDS = 20.0
"""How long a request that got no reply is given to show up in IBM's list of jobs."""

POLL_SECONDS = 5.0

_TRY_AGAIN = "Nothing is lost: run the same command again."
_MOST_BACK_OFFS = 10

# IBM's error codes: the control hardware's memory or its buffer of results is full, and the job
# was stopped at its time limit.
_TOO_LARGE = ("6073", "8045")
_TIMED_OUT = ("1304", "1305")

logger = logging.getLogger(__name__)


@dataclass
class Status:
    """The jobs, by number, whose counts have not arrived.

    Attributes
    ----------
    failed
        The reason for each job that failed.
    too_large
        Those of them that would fail again unless they are cut smaller.
    timeouts
        How often each of them was stopped at its time limit.
    """

    unsent: list[int] = field(default_factory=list)
    pending: list[int] = field(default_factory=list)
    failed: dict[int, str] = field(default_factory=dict)
    too_large: list[int] = field(default_factory=list)
    timeouts: dict[int, int] = field(default_factory=dict)

    def only(self, numbers: Sequence[int]) -> "Status":
        """The same with just some of the jobs to send."""
        return Status(unsent=[n for n in self.to_send if n in numbers], timeouts=self.timeouts)

    @property
    def to_send(self) -> list[int]:
        """The jobs that IBM is not working on."""
        return sorted([*self.unsent, *self.failed])


def synchronise(folder: RunFolder, device: Device, *, settle: bool = False) -> Status:
    """Save the counts of finished jobs and say where the others stand. It spends nothing.

    It needs IBM's service, but not the device. Pass ``settle`` before sending, so that a request
    that may still be on its way is waited for.
    """
    status = _look(folder, device)
    if settle and any(folder.attempts(number)[-1:] == [None] for number in status.to_send):
        logger.warning("A request got no reply. Giving IBM %g seconds to list it.", SETTLE_SECONDS)
        time.sleep(SETTLE_SECONDS)
        status = _look(folder, device)
    return status


def wait(folder: RunFolder, device: Device, seconds: float = math.inf) -> Status:
    """Synchronise until no job is pending, or for ``seconds``. It takes the lock for each look."""
    deadline = time.monotonic() + seconds
    while True:
        with folder.locked():
            status = synchronise(folder, device)
        if not status.pending or time.monotonic() >= deadline:
            return status
        time.sleep(max(0.0, min(POLL_SECONDS, deadline - time.monotonic())))


def send(folder: RunFolder, device: Device, status: Status, budget: Budget) -> None:
    """Send ``status.to_send`` as one batch. Take it from ``synchronise``, under the same lock."""
    # An empty context hides a Session that the user has open, which IBM bills by elapsed time.
    contextvars.Context().run(_send, folder, device, status, budget)


def _send(folder: RunFolder, device: Device, status: Status, budget: Budget) -> None:
    untried = status.to_send
    charged = budget.charge(folder.seconds(untried), "This run")
    try:
        with (
            talking_to_ibm(f"send every job to {device.name}", _TRY_AGAIN),
            Batch(device.backend) if len(untried) > 1 else nullcontext(device.backend) as mode,
        ):
            while untried:
                device.pace.wait_for_turn()
                number = untried.pop(0)
                _send_job(folder, device, number, mode, status.timeouts.get(number, 0))
    finally:
        # The job that was being sent stays charged, since IBM may have it.
        if untried:
            budget.refund(folder.seconds(untried), charged)


def _send_job(
    folder: RunFolder, device: Device, number: int, mode: Batch | IBMBackend, timeouts: int
) -> None:
    workload, planned = folder.work(number)
    call = workload.sampler_call(planned)
    earlier = [job_id for job_id in folder.attempts(number) if job_id]
    # IBM stops a job at this limit. Once it has done so, the estimate was low.
    limit = math.ceil((planned.seconds + 5) * 2 ** (1 + timeouts))
    options = call.options | {
        "environment": {"job_tags": [folder.tag, folder.job_tag(number)]},
        "max_execution_time": min(limit, MAX_JOB_SECONDS),
    }
    folder.record_attempts(number, [*earlier, None])
    for back_offs in range(_MOST_BACK_OFFS + 1):
        try:
            job = Sampler(mode, options).run(call.pubs, shots=call.shots)
        except QiskitError as error:
            if not was_too_soon(error) or back_offs == _MOST_BACK_OFFS:
                raise
        else:
            folder.record_attempts(number, [*earlier, job.job_id()])
            return
        finally:
            device.pace.count_request()
        device.pace.back_off()
        # What IBM refused may have been the client's own retry of a request that it had taken.
        if len(_copies(folder, number, _list_jobs(folder, device), device)) > len(earlier):
            return


def _list_jobs(folder: RunFolder, device: Device) -> list[RuntimeJobV2]:
    with talking_to_ibm(f"ask IBM about the jobs of {folder.path}", _TRY_AGAIN):
        # Without limit=None the list stops at ten jobs.
        found = device.service.jobs(limit=None, job_tags=[folder.tag], instance=folder.instance)
    return list(found)


def _look(folder: RunFolder, device: Device) -> Status:
    missing = folder.missing()
    if not missing or folder.is_rehearsal:
        return Status(unsent=missing)
    status, listed = Status(), _list_jobs(folder, device)
    # One job that cannot be read must not keep the others' counts from being saved.
    errors = []
    for number in sorted(missing, key=lambda number: not folder.jobs[number].trial):
        remedy = (
            "Run the same command again. If IBM has lost the job for good, delete "
            f"{folder.attempts_path(number)} to have it sent again."
        )
        try:
            with talking_to_ibm(f"read job {number} of {folder.path}", remedy):
                _settle_job(folder, number, _copies(folder, number, listed, device), status)
        except RuntimeError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    if all(folder.jobs[number].trial for number in status.to_send):  # which has nothing to protect
        return Status(pending=status.pending if folder.missing() else [])
    return status


def _copies(
    folder: RunFolder, number: int, listed: Sequence[RuntimeJobV2], device: Device
) -> list[RuntimeJobV2]:
    """Every copy that IBM has of one job. Any that the folder did not know is recorded."""
    jobs = {job.job_id(): job for job in listed if folder.job_tag(number) in job.tags}
    known = [job_id for job_id in folder.attempts(number) if job_id]
    if found := [job_id for job_id in jobs if job_id not in known]:
        folder.record_attempts(number, [*known, *found])
    # The list can lag behind. A recorded job that IBM denies is an error, not a failure.
    return [jobs.get(job_id) or device.service.job(job_id) for job_id in [*known, *found]]


def _result(job: RuntimeJobV2) -> PrimitiveResult | None:
    try:
        result = job.result()
        if not isinstance(result, PrimitiveResult | None):
            raise ValueError("it is not a Sampler's result")
    except (RequestsApiError, OSError):
        raise
    except Exception as error:  # the client's decoders raise whatever their parsers do
        # Not a failure: a newer client may read it, and sending it again would pay twice.
        raise RuntimeError(
            f"The result of job {job.job_id()} cannot be decoded ({_one_line(error)}). Run the "
            "same command again, and if that fails, upgrade qiskit-ibm-runtime."
        ) from error
    return result


def _one_line(text: object) -> str:
    return " ".join(str(text).split())[:500]


def _settle_job(folder: RunFolder, number: int, copies: list[RuntimeJobV2], status: Status) -> None:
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
            reason = _one_line(job.error_message())
        elif state == "CANCELLED":
            reason = f"job {job.job_id()} was cancelled"
    # The client retries a request on some server errors, which can leave two copies in the queue.
    active.sort(key=lambda pair: pair[1] != "RUNNING")
    for job, _ in active[0 if done else 1 :]:
        with suppress(QiskitError):  # it may have just finished
            job.cancel()
    if done:
        return
    is_doomed = any(folder.jobs[other].trial for other in status.too_large)
    if active and is_doomed and active[0][1] != "RUNNING":
        with suppress(QiskitError):  # it may have just started
            active[0][0].cancel()
            active, reason = [], "it was cancelled, as its trial job was too large"
    if active:
        status.pending.append(number)
    elif reason:
        status.failed[number] = reason
        # The client gives the code no public name.
        codes = [str(job._reason_code) for job in copies]
        status.timeouts[number] = len([code for code in codes if code in _TIMED_OUT])
        if any(code in _TOO_LARGE for code in codes):
            status.too_large.append(number)
    else:
        status.unsent.append(number)


class _UnusableResultError(Exception):
    pass


def _counts(workload: Workload, job: Job, result: PrimitiveResult | None) -> Counts:
    if not result:
        raise _UnusableResultError("its result is empty")
    try:
        return workload.counts(job, result)
    except (ValueError, KeyError) as error:
        raise _UnusableResultError(f"its result is incomplete: {error}") from error
