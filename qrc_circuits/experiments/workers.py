"""Measuring in this process, on local workers or on a Dask cluster, with the same results."""

import math
import os
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, suppress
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


def measure(realization: Realization) -> Row:
    """Measure one realization. An exception becomes a row that records it."""
    try:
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

    def rows(self, realizations: Iterable[Realization]) -> Iterator[Row]:
        """Yield each row as its batch finishes. Only a GPU takes batches of more than one."""
        # An interrupted sweep has then covered its grid evenly, and the points of one
        # realization, which often share a reservoir, share its set-up.
        if ordered := sorted(realizations, key=lambda each: each.number):
            yield from self._on_cluster(ordered) if self.scheduler else self._locally(ordered)

    def _locally(self, realizations: Sequence[Realization]) -> Iterator[Row]:
        cores = joblib.cpu_count()
        count = min(self.jobs or cores, len(realizations), max(cores, 2))
        with joblib.parallel_config(backend="loky", inner_max_num_threads=1):
            parallel = joblib.Parallel(count, return_as="generator_unordered", batch_size=1)
        run = joblib.delayed(_run_for)
        calls = (run(os.getpid(), batch, self.gpu) for batch in self._batches(realizations, count))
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

    def _on_cluster(self, realizations: Sequence[Realization]) -> Iterator[Row]:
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
            client.run(_keep_one_thread)
            batches = {
                client.submit(_measure_batch, batch, self.gpu, pure=False): batch
                for batch in self._batches(realizations, len(client.nthreads()))
            }
            for future in as_completed(batches, loop=client.loop):
                batch = batches.pop(future)
                try:
                    yield from future.result()
                except Exception as error:  # its workers died, or could not load the task
                    yield from (realization.row([], error) for realization in batch)

    def _batches(
        self, realizations: Sequence[Realization], n_workers: int
    ) -> Iterator[Sequence[Realization]]:
        most = min(_GPU_BATCH, len(realizations) // n_workers)
        size_of = cache(_size_in_batch)
        batch, filled = list[Realization](), 0.0
        for realization in realizations:
            size = size_of(realization.point) if self.gpu else math.inf
            if batch and (len(batch) >= most or filled + size > _GPU_BYTES):
                yield batch
                batch, filled = [], 0.0
            batch.append(realization)
            filled += size
        yield batch


def _size_in_batch(point: Point) -> float:
    """The bytes of one realization's states. One with a device or its twin has to be alone."""
    bank = Realization(point, 0).trial().bank()
    return state_bytes(bank.backend, bank.models) if bank.capabilities.batches else math.inf


def _measure_batch(batch: Sequence[Realization], gpu: bool) -> list[Row]:
    # With one thread, workers do not compete for cores, and sums round alike wherever they run.
    with threadpool_limits(1):
        if not gpu:
            return [measure(realization) for realization in batch]
        from qrc_circuits.backends.kernel.gpu import run_together

        return run_together([partial(measure, realization) for realization in batch])


def _keep_one_thread() -> None:
    """A Dask worker runs batches side by side, and the first to end must not lift their limit."""
    threadpool_limits(1)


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
