"""Several independent reservoirs that feed one readout."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from threading import Event
from typing import Any, cast

import numpy as np
from joblib import cpu_count
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_info, threadpool_limits

from qrc_circuits.backends.select import make_backend
from qrc_circuits.checks import Floats, require_memory
from qrc_circuits.execution import (
    Backend,
    BatchRunner,
    PricedRunner,
    Progress,
    Runner,
    RunResult,
    State,
    StateLike,
    capabilities,
)
from qrc_circuits.learning.spending import check_runs
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import Observables, pauli_observables

_MIN_THREADED_STEPS = 256


@dataclass(frozen=True, eq=False)
class BankResult:
    """The reservoirs' features and standard errors side by side, and the state of each."""

    features: Floats
    std_errors: Floats
    states: tuple[State, ...]

    @classmethod
    def join(cls, results: Sequence[RunResult]) -> "BankResult":
        """Put the reservoirs' results side by side."""
        return cls(
            np.concatenate([result.features for result in results], axis=1),
            np.concatenate([result.std_errors for result in results], axis=1),
            tuple(result.state for result in results),
        )


class ReservoirBank:
    """Reservoirs that all see the same inputs. They are compiled on first use."""

    def __init__(
        self, models: Sequence[ReservoirModel], observables: Observables, backend: Backend
    ) -> None:
        self.models = list(models)
        self.capabilities = capabilities(backend)
        if self.capabilities.simulates:
            # A run holds every reservoir's state twice: as it was given, and as it is returned.
            require_memory(
                sum(16.0 * m.history_length * 4.0**m.n_state_qubits for m in self.models),
                f"Running {len(self.models)} × {self.models[0].n_state_qubits} qubits",
                "Use fewer or smaller reservoirs.",
            )
        self.observables = observables
        if not isinstance(observables, str):
            self.observables = pauli_observables(self.models[0].n_qubits, observables)
        self.backend = backend
        self.feature_names = [
            f"{label}_{number}" if len(self.models) > 1 else label
            for number, model in enumerate(self.models)
            for label in pauli_observables(model.n_qubits, self.observables)
        ]

    @cached_property
    def runners(self) -> list[Runner]:
        """One runner per model."""
        runners, copies = [], Counter[ReservoirModel]()
        for model in self.models:
            backend: Any = self.backend
            # Shot noise is keyed by model and seed, so a repeated model needs a seed of its own.
            if copies[model] and getattr(backend, "seed", None) is not None:
                rng = np.random.default_rng([backend.seed, copies[model]])
                backend = dataclasses.replace(backend, seed=int(rng.integers(2**31)))
            runner = backend.compile(model, self.observables)
            if copies[model] and self.capabilities.spends:
                runner = cast(PricedRunner, runner).repeated(copies[model])
            runners.append(runner)
            copies[model] += 1
        return runners

    @property
    def priced_runners(self) -> list[PricedRunner]:
        """The runners if their runs have a price, and otherwise none."""
        return cast(list[PricedRunner], self.runners) if self.capabilities.spends else []

    def run(
        self,
        inputs: ArrayLike,
        states: Sequence[StateLike] | None = None,
        progress: Progress | None = None,
    ) -> BankResult:
        """Run every reservoir. ``progress`` counts the steps of each one."""
        values = self.models[0].check_inputs(inputs)
        require_memory(
            32 * len(values) * len(self.feature_names), "The features", "Use a shorter series."
        )

        abandoned = Event()

        def report(steps: int) -> None:
            if abandoned.is_set():  # Ctrl-C reaches only the main thread, which waits for the rest.
                raise CancelledError
            if progress:
                progress(steps)

        def run_one(runner: Runner, state: StateLike) -> RunResult:
            return runner.run(values, state, progress=report)

        jobs = self.runners, [None] * len(self.models) if states is None else states
        if len(self.models) > 1:
            check_runs(self.priced_runners, [(values, states)])
        if (threads := self._threads(len(values))) > 1:
            with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
                try:
                    results = list(pool.map(run_one, *jobs))
                finally:
                    abandoned.set()
        else:
            results = list(map(run_one, *jobs))
        return BankResult.join(results)

    def step_each(
        self, inputs: Floats, states: Sequence[Sequence[StateLike]]
    ) -> tuple[Floats, list[tuple[State, ...]]]:
        """Take one step from each set of states, with its own row of ``inputs``."""
        results = self.run_each(list(inputs[:, None]), states)
        return np.vstack([r.features for r in results]), [r.states for r in results]

    def run_each(
        self, sequences: Sequence[Floats], states: Sequence[Sequence[StateLike]] | None = None
    ) -> list[BankResult]:
        """Run every reservoir on each sequence, from |0…0⟩ or from that sequence's states."""
        if states is None:
            states = [[None] * len(self.models)] * len(sequences)
            check_runs(self.priced_runners, [(inputs, None) for inputs in sequences])
        by_runner = []
        for runner, starts in zip(self.runners, zip(*states, strict=True), strict=True):
            if self.capabilities.batches:
                by_runner.append(cast(BatchRunner, runner).run_each(sequences, starts))
            else:
                by_runner.append(list(map(runner.run, sequences, starts)))
        return [BankResult.join(results) for results in zip(*by_runner, strict=True)]

    def _threads(self, steps: int) -> int:
        """As many threads as BLAS may use, so that a worker limited to one stays at one."""
        if len(self.models) == 1 or steps < _MIN_THREADED_STEPS:
            return 1
        # Large reservoirs take turns, as their memory was checked one at a time.
        if not self.capabilities.simulates or self.models[0].n_state_qubits > 8:
            return 1
        allowed = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
        return int(min(len(self.models), cpu_count(), *allowed))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "runners"}


def seeded_backend(backend: str | Backend, rng: np.random.Generator) -> Backend:
    """Resolve a backend's name, and give it a seed from ``rng`` if it has none."""
    seed = int(rng.integers(2**31))
    if isinstance(backend, str):
        return make_backend(backend, seed=seed)
    if isinstance(backend, type) or not isinstance(backend, Backend):
        raise ValueError(
            f"backend must be a name such as 'fused', or a backend such as FusedBackend(); "
            f"got {backend!r}."
        )
    if dataclasses.is_dataclass(backend) and getattr(backend, "seed", 0) is None:
        return dataclasses.replace(backend, seed=seed)
    return backend
