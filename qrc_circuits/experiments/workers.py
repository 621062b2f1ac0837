"""Measuring in this process, on local workers or on a Dask cluster, with the same results."""

import os
import threading
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

import joblib
import psutil
import scipy.linalg  # noqa: F401 (its BLAS must be loaded before its threads can be limited)
from threadpoolctl import threadpool_limits

from qrc_circuits.analysis.trial import Trial
from qrc_circuits.experiments.keys import Realization
from qrc_circuits.experiments.store import CIRCUITS, Row
from qrc_circuits.storage import plain_data

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 120


class _OneThread:
    """Hold BLAS to one thread while any realization of this process runs.

    Workers then do not compete for cores, and sums round the same way wherever one runs. A Dask
    worker runs them in several threads, so only the last one to finish lifts the limit.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._limit = ExitStack()
        self._running = 0

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._running:
                self._limit.enter_context(threadpool_limits(1))
            self._running += 1
        try:
            yield
        finally:
            with self._lock:
                self._running -= 1
                if not self._running:
                    self._limit.close()


_ONE_THREAD = _OneThread()


def measure(realization: Realization) -> Row:
    """Measure one realization. An exception becomes a row that records it."""
    point = realization.point
    try:
        with _ONE_THREAD.held():
            trial = Trial(point.settings, point.seed, realization.number)
            records = plain_data(list(point.task.measure(trial)))
        if fault := point.task.fault_in(records, point.columns):
            raise ValueError(fault)
    except Exception as error:
        return realization.row([], error)
    circuits = trial.bank().chosen_circuits()
    return realization.row(records) | ({CIRCUITS: "; ".join(circuits)} if circuits else {})


def run_locally(realizations: Sequence[Realization], workers: int | None) -> Generator[Row]:
    """Yield each row as it finishes, from at most one worker per core and per realization."""
    count = min(workers or joblib.cpu_count(), len(realizations), max(joblib.cpu_count(), 2))
    with joblib.parallel_config(backend="loky", inner_max_num_threads=1):
        parallel = joblib.Parallel(count, return_as="generator_unordered", batch_size=1)
    try:
        yield from parallel(joblib.delayed(_run_for)(os.getpid(), each) for each in realizations)
    except BrokenProcessPool as error:
        raise RuntimeError(
            "A worker process died, most likely for lack of memory. Finished rows are saved; run "
            "the sweep again, with fewer jobs, to continue."
        ) from error


def run_on_cluster(realizations: Sequence[Realization], scheduler: str) -> Generator[Row]:
    """Yield each row as it finishes on the Dask cluster at ``scheduler``."""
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
        futures = client.map(measure, realizations, pure=False)
        pending = dict(zip(futures, realizations, strict=True))
        for future in as_completed(list(pending), loop=client.loop):
            realization = pending.pop(future)
            try:
                row = future.result()
            except Exception as error:  # its workers died, or could not load the task
                row = realization.row([], error)
            future.release()
            yield row


def _run_for(parent: int, realization: Realization) -> Row:
    if os.getpid() != parent:
        _exit_with(parent)
    return measure(realization)


@cache
def _exit_with(parent: int) -> None:
    """End this worker when its parent dies; a killed sweep would otherwise leave it behind."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(parent).wait()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
