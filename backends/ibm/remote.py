"""Sending a run folder's jobs to IBM and fetching their counts, without paying for one twice.

An attempt is on disk before it is sent, and carries a tag. So after any interruption IBM can be
asked what it has, and a job is sent again only if every copy that IBM has of it has failed.
"""

import contextvars
import logging
import math
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field

from qiskit.exceptions import QiskitError
from qiskit.primitives import PrimitiveResult
from qiskit_ibm_runtime import Batch, IBMBackend, RuntimeJobV2
from qiskit_ibm_runtime.api.exceptions import RequestsApiError
from qiskit_ibm_runtime.executor_sampler import Sampler

from qrc_circuits.backends.device.price import MAX_JOB_SECONDS
from qrc_circuits.backends.ibm.account import talking_to_ibm
from qrc_circuits.backends.ibm.budget import Budget
from qrc_circuits.backends.ibm.devices import RuntimeDevice
from qrc_circuits.backends.ibm.folder import RunFolder
from qrc_circuits.backends.ibm.pace import pause, was_too_soon

SETTLE_SECONDS = 20.0
"""How long a request that got no reply is given to show up in IBM's list of jobs."""

POLL_SECONDS = 5.0

# The client shows IBM's error codes only in a job's message, and words 1305 in its own way.
TOO_MANY_EXECUTIONS = "Error code 1520;"
_TOO_LARGE = (
    TOO_MANY_EXECUTIONS,
    "Error code 1336;",  # the job ran out of memory
    "Error code 5302;",  # its result was too large to deliver
    "Error code 6073;",  # the control hardware's memory is full
    "Error code 8045;",  # so is its buffer of results
)
_TIMED_OUT = "Error code 130[45];|ran longer than"

_TRY_AGAIN = "Nothing is lost: run the same command again."
_MOST_PAUSES = 10

logger = logging.getLogger(__name__)


@dataclass
class Status:
    """The jobs, by number, whose counts have not arrived.

    ``failed`` says why each attempt at a job failed, the earliest first.
    """

    unsent: list[int] = field(default_factory=list)
    pending: list[int] = field(default_factory=list)
    failed: dict[int, str] = field(default_factory=dict)

    @property
    def to_send(self) -> list[int]:
        """The jobs that IBM is not working on."""
        return sorted([*self.unsent, *self.failed])

    def is_too_large(self, number: int | None) -> bool:
        """Whether a job would fail again unless it is cut smaller."""
        return number in self.failed and any(code in self.failed[number] for code in _TOO_LARGE)


def synchronise(folder: RunFolder, device: RuntimeDevice) -> Status:
    """Save the counts of finished jobs and say where the others stand. It spends nothing.

    It needs IBM's service, but not the device.
    """
    missing = folder.missing()
    if not missing or folder.is_rehearsal:
        return Status(unsent=missing)
    status, listed, trial = Status(), _list_jobs(folder, device), folder.trial_job
    errors = []  # One job that cannot be read must not keep the others' counts from being saved.
    for number in sorted(missing, key=lambda number: number != trial):
        remedy = (
            "Run the same command again. If IBM has lost the job for good, delete "
            f"{folder.attempts_path(number)} to have it sent again."
        )
        try:
            with talking_to_ibm(f"read job {number} of {folder.path}", remedy):
                copies = _copies(folder, number, listed, device)
                if status.is_too_large(trial):  # and so are the jobs that wait behind it
                    _cancel(job for job in copies if job.status() == "QUEUED")
                _collect_job(folder, device, number, copies, status)
        except RuntimeError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    if status.to_send in ([], [trial]):  # A trial job alone has nothing left to protect.
        return Status(pending=status.pending if folder.missing() else [])
    return status


def before_sending(folder: RunFolder, device: RuntimeDevice) -> Status:
    """Synchronise, and wait for any request that may still be on its way to IBM."""
    status = synchronise(folder, device)
    if any(None in folder.attempts(number) for number in status.to_send):
        logger.warning("A request got no reply. Giving IBM %g seconds to list it.", SETTLE_SECONDS)
        time.sleep(SETTLE_SECONDS)
        return synchronise(folder, device)
    return status


def wait(folder: RunFolder, device: RuntimeDevice, seconds: float = math.inf) -> Status:
    """Synchronise until no job is pending, or for ``seconds``. It takes the lock for each look."""
    deadline = time.monotonic() + seconds
    while True:
        with folder.locked():
            status = synchronise(folder, device)
        left = deadline - time.monotonic()
        if not status.pending or left <= 0:
            return status
        time.sleep(min(POLL_SECONDS, left))


def real_charge(device: RuntimeDevice, job_id: str) -> float | None:
    """The seconds that IBM charged for a job, or ``None`` if it does not say so yet."""
    # The estimate stands meanwhile, so no trouble with a bill may stop a run or lose its counts.
    with suppress(Exception):
        job = device.service.job(job_id)
        # job.usage() would give 0 both for a job that was free and for one not yet billed.
        if job.in_final_state() and (usage := job.metrics()["usage"])["status"] != "pending":
            return float(usage["qpu_charge_time_seconds"])
    return None


def send(
    folder: RunFolder, device: RuntimeDevice, numbers: Sequence[int], status: Status, budget: Budget
) -> None:
    """Send jobs as one batch. Take ``status`` from ``before_sending``, under the same lock."""
    # An empty context hides a Session that the user has open, which IBM bills by elapsed time.
    contextvars.Context().run(_send, folder, device, list(numbers), status, budget)


def _send(
    folder: RunFolder, device: RuntimeDevice, untried: list[int], status: Status, budget: Budget
) -> None:
    when = budget.charge(folder.seconds(untried), "This run")
    try:
        with (
            talking_to_ibm(f"send every job to {device.name}", _TRY_AGAIN),
            Batch(device.backend) if len(untried) > 1 else nullcontext(device.backend) as mode,
        ):
            while untried:
                device.pace.wait_for_turn()
                number = untried.pop(0)
                timeouts = len(re.findall(_TIMED_OUT, status.failed.get(number, "")))
                job = _send_job(folder, device, number, mode, timeouts)
                budget.await_bill(job.job_id(), folder.seconds([number]), when)
    finally:
        # The job that was being sent stays charged, since IBM may have it.
        if untried:
            budget.refund(folder.seconds(untried), when)


def _send_job(
    folder: RunFolder, device: RuntimeDevice, number: int, mode: Batch | IBMBackend, timeouts: int
) -> RuntimeJobV2:
    workload, planned = folder.work(number)
    pubs, shots = workload.pubs(planned), workload.shots(planned)
    earlier = [job_id for job_id in folder.attempts(number) if job_id]
    # IBM stops a job at this limit. Once it has done so, the estimate was low.
    limit = math.ceil((planned.seconds + 5) * 2 ** (1 + timeouts))
    options = workload.program.sampler_options() | {
        "environment": {"job_tags": [folder.tag, folder.job_tag(number)]},
        "max_execution_time": min(limit, MAX_JOB_SECONDS),
    }
    folder.record_attempts(number, [*earlier, None])
    pauses = 0
    while True:
        try:
            job = Sampler(mode, options).run(pubs, shots=shots)
            folder.record_attempts(number, [*earlier, job.job_id()])
            return job
        except QiskitError as error:
            if not was_too_soon(error) or pauses == _MOST_PAUSES:
                raise
        finally:
            device.pace.count_request()
        pause()
        pauses += 1
        # What IBM refused may have been the client's own retry of a request that it had taken.
        if taken := _copies(folder, number, _list_jobs(folder, device), device)[len(earlier) :]:
            return taken[0]


def _list_jobs(folder: RunFolder, device: RuntimeDevice) -> Sequence[RuntimeJobV2]:
    with talking_to_ibm(f"ask IBM about the jobs of {folder.path}", _TRY_AGAIN):
        # Without limit=None the list stops at ten jobs.
        return list(device.service.jobs(None, job_tags=[folder.tag], instance=folder.instance))


def _copies(
    folder: RunFolder, number: int, listed: Sequence[RuntimeJobV2], device: RuntimeDevice
) -> list[RuntimeJobV2]:
    """Every copy that IBM has of one job. Any that the folder did not know is recorded."""
    jobs = {job.job_id(): job for job in listed if folder.job_tag(number) in job.tags}
    known = [job_id for job_id in folder.attempts(number) if job_id]
    if found := [job_id for job_id in jobs if job_id not in known]:
        folder.record_attempts(number, known + found)
    # The list can lag behind. A recorded job that IBM denies is an error, not a failure.
    return [jobs.get(job_id) or device.service.job(job_id) for job_id in known + found]


def _collect_job(
    folder: RunFolder,
    device: RuntimeDevice,
    number: int,
    copies: Sequence[RuntimeJobV2],
    status: Status,
) -> None:
    """Save the counts of any copy that has them, or else enter the job in ``status``."""
    active = [job for job in copies if not job.in_final_state()]
    reasons = []
    for job in (job for job in copies if job not in active):
        reason = _save_counts(folder, device, number, job)
        if reason is None:
            _cancel(active)
            return
        reasons.append(reason)
    if len(active) > 1:  # The client retries on some server errors, which can queue a job twice.
        running_first = sorted(active, key=RuntimeJobV2.running, reverse=True)
        _cancel(running_first[1:])
    if active:
        status.pending.append(number)
    elif reasons:
        status.failed[number] = "; then ".join(reasons)
    else:
        status.unsent.append(number)


def _cancel(jobs: Iterable[RuntimeJobV2]) -> None:
    for job in jobs:
        with suppress(QiskitError):  # it may have just finished
            job.cancel()


def _save_counts(
    folder: RunFolder, device: RuntimeDevice, number: int, job: RuntimeJobV2
) -> str | None:
    """Save the counts of a copy that has ended, or say why it has none."""
    if job.errored():
        return _one_line(job.error_message())
    workload, planned = folder.work(number)
    if job.cancelled():
        # The client hides why, as when IBM stops it at its limit with 1304. The bill shows that.
        if (real_charge(device, job.job_id()) or 0) > planned.seconds:
            return f"job {job.job_id()} was cancelled after it ran longer than planned"
        return f"job {job.job_id()} was cancelled"
    if not (result := _result(job)):
        return f"job {job.job_id()} finished, but its result is empty"
    try:
        counts = workload.counts(planned, result)
    except (ValueError, KeyError) as error:
        return f"job {job.job_id()} finished, but its result is incomplete: {error}"
    folder.save_counts(number, counts)
    return None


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
