"""Measuring in this process, on local workers or on a Dask cluster, with the same results."""

import os
import threading
import warnings
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial

import joblib
import psutil
import scipy.linalg  # noqa: F401 (its BLAS must be loaded before its threads can be limited)
from threadpoolctl import threadpool_limits

from qrc_circuits.checks import whole_number
from qrc_circuits.execution import state_bytes
from qrc_circuits.experiments.keys import Point, Realization, name_models
from qrc_circuits.experiments.store import CIRCUITS, Row
from qrc_circuits.storage import plain_data

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 120
_GPU_BATCH, _GPU_BYTES = 64, 12 * 2**20  # the most realizations in a batch, and their states' size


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
    try:
        with _ONE_THREAD.held():
            trial = realization.trial()
            records = plain_data(list(realization.point.task.measure(trial)))
        if fault := realization.fault_in(records):
            raise ValueError(fault)
    except Exception as error:
        return realization.row([], error)
    row = realization.row(records)
    if circuits := trial.bank().chosen_circuits():
        row[CIRCUITS] = "; ".join(circuits)
    if realization.point.draws_own and name_models(trial) != realization.models:
        # The key was made from other models, so no later sweep may take this row.
        row |= {"code": None, "has_source": True}
    return row


@dataclass(frozen=True)
class Workers:
    """Where realizations are measured. The options are those of ``run_sweep``."""

    jobs: int | None = None
    scheduler: str | None = None
    gpu: bool = False

    def __post_init__(self) -> None:
        if self.jobs is not None:
            whole_number("jobs", self.jobs)
            if self.scheduler is not None:
                raise ValueError("Give jobs or scheduler, not both; a cluster has its own workers.")
        if self.gpu and self.scheduler is None:
            from qrc_circuits.backends.kernel.gpu import load_cupy

            load_cupy()

    def rows(self, realizations: Sequence[Realization]) -> Generator[Row]:
        """Yield each row as its batch finishes. Only a GPU takes batches of more than one."""
        if realizations:
            yield from (self._on_cluster if self.scheduler else self._locally)(realizations)

    def _locally(self, realizations: Sequence[Realization]) -> Generator[Row]:
        cores = joblib.cpu_count()
        count = min(self.jobs or cores, len(realizations), max(cores, 2))
        with joblib.parallel_config(backend="loky", inner_max_num_threads=1):
            parallel = joblib.Parallel(count, return_as="generator_unordered", batch_size=1)
        calls = (
            joblib.delayed(_run_for)(os.getpid(), batch, self.gpu)
            for batch in self._batches(realizations, count)
        )
        try:
            with warnings.catch_warnings(), closing(parallel(calls)) as finished:
                # joblib replaces a worker that has grown, as one with a GPU does. Nothing is lost.
                warnings.filterwarnings("ignore", "A worker stopped while some jobs")
                for rows in finished:
                    yield from rows
        except BrokenProcessPool as error:
            raise RuntimeError(
                "A worker process died, most likely for lack of memory. Finished rows are saved; "
                "run the sweep again, with fewer jobs, to continue."
            ) from error

    def _on_cluster(self, realizations: Sequence[Realization]) -> Generator[Row]:
        try:
            from distributed import Client, as_completed
        except ImportError:
            raise ImportError('A scheduler needs Dask: pip install ".[dask]".') from None
        try:
            client = Client(self.scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
        except OSError as error:
            raise OSError(
                f"No Dask scheduler answers at {self.scheduler}. Check the address, or leave it "
                "out to run on this machine."
            ) from error
        with client:
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
            batches = list(self._batches(realizations, len(client.nthreads())))
            futures = client.map(_measure_batch, batches, gpu=self.gpu, pure=False)
            pending = dict(zip(futures, batches, strict=True))
            for future in as_completed(list(pending), loop=client.loop):
                batch = pending.pop(future)
                try:
                    rows = future.result()
                except Exception as error:  # its workers died, or could not load the task
                    rows = [realization.row([], error) for realization in batch]
                future.release()
                yield from rows

    def _batches(
        self, realizations: Sequence[Realization], n_workers: int
    ) -> Iterator[Sequence[Realization]]:
        most = min(_GPU_BATCH, len(realizations) // n_workers) if self.gpu else 1
        share_of = cache(_share_of_batch)
        batch, filled = list[Realization](), 0.0
        for realization in realizations:
            share = share_of(realization.point) if most > 1 else 1
            if batch and (len(batch) >= most or filled + share > 1):
                yield batch
                batch, filled = [], 0.0
            batch.append(realization)
            filled += share
        yield batch


def _share_of_batch(point: Point) -> float:
    """How much of a GPU's batch one realization fills. One with a device or its twin is alone."""
    trial = Realization(point, 0).trial()
    if not trial.bank().capabilities.batches:
        return 1
    return state_bytes(trial.backend, trial.models) / _GPU_BYTES


def _measure_batch(batch: Sequence[Realization], gpu: bool) -> list[Row]:
    if not gpu:
        return [measure(realization) for realization in batch]
    from qrc_circuits.backends.kernel.gpu import run_together

    return run_together([partial(measure, realization) for realization in batch])


def _run_for(parent: int, batch: Sequence[Realization], gpu: bool) -> list[Row]:
    if os.getpid() != parent:
        _exit_with(parent)
    return _measure_batch(batch, gpu)


@cache
def _exit_with(parent: int) -> None:
    """End this worker when its parent dies; a killed sweep would otherwise leave it behind."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(parent).wait()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
