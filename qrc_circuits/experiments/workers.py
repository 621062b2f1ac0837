"""Running jobs in this process, on local workers or on a Dask cluster, with the same results."""

import json
import math
import os
import threading
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

import joblib
import psutil
from threadpoolctl import threadpool_limits

from qrc_circuits.experiments.store import Row
from qrc_circuits.experiments.study import Job
from qrc_circuits.experiments.trial import Trial

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 120


class _OneThread:
    """Hold BLAS to one thread while any job of this process runs.

    Workers then do not compete for cores, and sums round the same way wherever a job runs. A Dask
    worker runs jobs in several threads, so only the last one to finish lifts the limit.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._limit = ExitStack()
        self._jobs = 0

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._jobs:
                self._limit.enter_context(threadpool_limits(1))
            self._jobs += 1
        try:
            yield
        finally:
            with self._lock:
                self._jobs -= 1
                if not self._jobs:
                    self._limit.close()


_ONE_THREAD = _OneThread()


def run_job(job: Job) -> Row:
    """Measure one realization. An exception becomes a row that records it."""
    try:
        with _ONE_THREAD.held():
            records = list(job.task.measure(Trial(job.settings, job.seed, job.realization)))
        records = json.loads(json.dumps(records, default=lambda value: value.tolist()))
        _check_records(job, records)
    except Exception as error:
        return _row(job, [], error)
    return _row(job, records)


def run_locally(jobs: Sequence[Job], workers: int | None) -> Generator[Row]:
    """Yield each job's row as it finishes. There is at most one worker per core and per job."""
    count = min(workers or joblib.cpu_count(), len(jobs), max(joblib.cpu_count(), 2))
    with joblib.parallel_config(backend="loky", inner_max_num_threads=1):
        parallel = joblib.Parallel(count, return_as="generator_unordered", batch_size=1)
    try:
        yield from parallel(joblib.delayed(_run_for)(os.getpid(), job) for job in jobs)
    except BrokenProcessPool as error:
        raise RuntimeError(
            "A worker process died, most likely for lack of memory. Finished rows are saved; run "
            "the sweep again, with fewer jobs, to continue."
        ) from error


def run_on_cluster(jobs: Sequence[Job], scheduler: str) -> Generator[Row]:
    """Yield each job's row as it finishes on the Dask cluster at ``scheduler``."""
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise ImportError("A scheduler needs Dask: pip install 'qrc-circuits[dask]'.") from None
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except OSError as error:
        raise OSError(
            f"No Dask scheduler answers at {scheduler}. Check the address, or leave it out to run "
            "on this machine."
        ) from error
    with client:
        client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        pending = dict(zip(client.map(run_job, jobs, pure=False), jobs, strict=True))
        for future in as_completed(list(pending), loop=client.loop):
            job = pending.pop(future)
            try:
                row = future.result()
            except Exception as error:  # its workers died, or could not load the task
                row = _row(job, [], error)
            future.release()
            yield row


def _run_for(parent: int, job: Job) -> Row:
    if os.getpid() != parent:
        _exit_with(parent)
    return run_job(job)


@cache
def _exit_with(parent: int) -> None:
    """End this worker when its parent dies; a killed sweep would otherwise leave it behind."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(parent).wait()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _check_records(job: Job, records: list[dict[str, Any]]) -> None:
    task = job.task
    if not records:
        raise ValueError("The task returned no records.")
    for record in records:
        value = record.get(task.y)
        if not isinstance(value, int | float) or not math.isfinite(value):
            raise ValueError(f"Each record needs a finite number as {task.y!r}; got {value!r}.")
        if task.x is not None and task.x not in record:
            raise ValueError(f"Each record needs the column {task.x!r}.")
        for name in record.keys() & {"key", "error", *job.identity()}:
            raise ValueError(f"The record's column {name!r} hides a setting; rename it.")


def _row(job: Job, records: list[dict[str, Any]], error: Exception | None = None) -> Row:
    message = None if error is None else f"{type(error).__name__}: {error}"
    return {"key": job.key, "settings": job.identity(), "records": records, "error": message}
