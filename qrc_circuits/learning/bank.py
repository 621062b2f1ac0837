"""Several independent reservoirs that feed one readout."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, is_dataclass, replace
from itertools import repeat
from threading import Event
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from qrc_circuits.backends.kernel.threads import allowed_threads
from qrc_circuits.checks import Floats, Integers, require_memory
from qrc_circuits.circuits.trotter import ProductFormula
from qrc_circuits.execution import (
    Backend,
    BatchRunner,
    PackingBackend,
    PricedRunner,
    Progress,
    Runner,
    RunResult,
    State,
    StateLike,
    capabilities,
    run_one_by_one,
    state_bytes,
    wide_remedy,
)
from qrc_circuits.learning.spending import check_runs
from qrc_circuits.physics.evolve import Evolve
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import Observables

if TYPE_CHECKING:
    from qrc_circuits.backends.circuit_simulator import CircuitRunner
    from qrc_circuits.backends.device.runner import DeviceRunner
    from qrc_circuits.backends.engines.choice import Choice

_MIN_THREADED_STEPS = 256


@dataclass(frozen=True, eq=False)
class BankResult:
    """The reservoirs' features and standard errors side by side, and the state of each."""

    features: Floats
    std_errors: Floats
    states: tuple[State, ...]


class BankStates(Sequence[tuple[State, ...]]):
    """For each of many runs, the state of every reservoir. They are unpacked only on demand."""

    def __init__(self, by_reservoir: Sequence[Sequence[State]]) -> None:
        self.by_reservoir = by_reservoir

    def __len__(self) -> int:
        return len(self.by_reservoir[0])

    def __getitem__(self, index: Any) -> Any:
        chosen = tuple(states[index] for states in self.by_reservoir)
        return BankStates(chosen) if isinstance(index, slice) else chosen


class ReservoirBank:
    """Reservoirs that all see the same inputs. They are compiled on first use.

    Their features stand side by side, as (time, feature), in the order of ``feature_names``. The
    bank keeps no state: a run takes one for each reservoir, and hands new ones back.

    A backend that chooses each model's product formula does so for the bank's first inputs, unless
    it is held to ``formulas``.
    """

    def __init__(
        self,
        models: Sequence[ReservoirModel],
        observables: Observables,
        backend: Backend,
        formulas: Sequence[ProductFormula] | None = None,
    ) -> None:
        self.models = list(models)
        self.capabilities = capabilities(backend)
        if self.capabilities.simulates:
            # A run holds every reservoir's state twice: as it was given, and as it is returned.
            require_memory(
                2 * state_bytes(backend, self.models),
                f"Running {len(self.models)} × {self.models[0].n_state_qubits} qubits",
                wide_remedy(self.models[0]),
            )
        self.observables = observables
        if not isinstance(observables, str):  # as plain data, and as a list that can be read again
            self.observables = list(self.models[0].check_observables(observables))
        self.backend = backend
        self._formulas = formulas if self.capabilities.chooses_circuit else None
        self._runners: list[Runner] = []
        self._choices: list[Choice | None] = []
        self._names = bank_feature_names(self.models, self.observables)

    @property
    def feature_names(self) -> list[str]:
        """Each feature's name. Those of a stream's products come last."""
        if not getattr(self.backend, "products", False):
            return self._names
        return self._names + cast("DeviceRunner", self.runners[0]).program.product_names

    @property
    def runners(self) -> list[Runner]:
        """One runner per model, or one for them all on a backend that packs."""
        # On Python 3.11, a cached_property would make every bank wait while one compiles.
        self._runners = self._runners or self._compile()
        return self._runners

    def _compile(self) -> list[Runner]:
        if self.capabilities.packs:
            return [cast(PackingBackend, self.backend).compile_bank(self.models, self.observables)]
        runners, copies = [], Counter[ReservoirModel]()
        for number, model in enumerate(self.models):
            backend: Any = self.backend
            if self._formulas is not None:
                backend = backend.with_formula(self._formulas[number])
            # Shot noise is keyed by model and seed, so a repeated model needs a seed of its own.
            if copies[model] and getattr(backend, "seed", None) is not None:
                rng = np.random.default_rng([backend.seed, copies[model]])
                backend = replace(backend, seed=int(rng.integers(2**31)))
            runner = backend.compile(model, self.observables)
            if self._choices:  # The bank was pickled, without its runners.
                cast("CircuitRunner", runner).choose_for(self._choices[number])
            if copies[model] and self.capabilities.spends:
                runner = cast(PricedRunner, runner).repeated(copies[model])
            runners.append(runner)
            copies[model] += 1
        return runners

    def choose_circuits(self, inputs: Floats) -> None:
        """Choose the circuits for inputs that stand for all later ones, unless that is settled."""
        if self.capabilities.chooses_circuit and self._formulas is None and not self._choices:
            self._choices = [cast("CircuitRunner", r).choose_for(inputs) for r in self.runners]

    @property
    def formulas(self) -> list[ProductFormula] | None:
        """The formula of each model, if the backend chose them."""
        if not self.capabilities.chooses_circuit:
            return None
        return list(
            self._formulas or [cast("CircuitRunner", runner).formula for runner in self.runners]
        )

    @property
    def priced_runners(self) -> list[PricedRunner]:
        """The runners if their runs have a price, and otherwise none."""
        return cast(list[PricedRunner], self.runners) if self.capabilities.spends else []

    def chosen_circuits(self) -> list[str]:
        """In words, the circuit that a tolerance chose for each reservoir that has run, if any."""
        if not self.capabilities.chooses_circuit:
            return []
        runners = cast("list[CircuitRunner]", self._runners)
        if self.capabilities.truncates and not self._formulas:
            return [f"{r.formula} (estimated error {r.estimated_error:.1g})" for r in runners]
        return [str(r.formula) for r in runners if any(isinstance(s, Evolve) for s in r.model.step)]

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

        self.choose_circuits(values)
        abandoned = Event()

        def report(steps: int) -> None:
            if abandoned.is_set():  # Ctrl-C reaches only the main thread, which waits for the rest.
                raise CancelledError
            if progress:
                progress(steps)

        def run_one(runner: Runner, state: StateLike) -> RunResult:
            return runner.run(values, state, progress=report)

        jobs = self.runners, states or repeat(None)
        if len(self.runners) > 1:
            check_runs(self.priced_runners, [(values, states)])
        if (threads := self._threads(len(values))) > 1:
            with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
                try:
                    results = list(pool.map(run_one, *jobs))
                finally:
                    abandoned.set()
        else:
            results = list(map(run_one, *jobs))
        return BankResult(
            np.hstack([result.features for result in results]),
            np.hstack([result.std_errors for result in results]),
            self._by_reservoir([[result.state] for result in results])[0],
        )

    def step_each(
        self, inputs: Floats, states: Sequence[Sequence[StateLike]]
    ) -> tuple[Floats, BankStates]:
        """Take one step from each set of states, with its own row of ``inputs``."""
        return self.run_each(inputs, np.ones(len(inputs), np.int64), states)

    def run_each(
        self, inputs: Floats, lengths: Integers, states: Sequence[Sequence[StateLike]]
    ) -> tuple[Floats, BankStates]:
        """Run from each set of states, with the next ``lengths`` rows of ``inputs``.

        Returns the runs' features end to end, and the states after each run.
        """
        self.choose_circuits(inputs)
        starts = (
            states.by_reservoir if isinstance(states, BankStates) else zip(*states, strict=True)
        )
        results = [
            cast(BatchRunner, runner).run_each(inputs, lengths, own)
            if self.capabilities.batches
            else run_one_by_one(runner, inputs, lengths, own)
            for runner, own in zip(self.runners, starts, strict=not self.capabilities.packs)
        ]
        features = np.hstack([result.features for result in results])
        return features, self._by_reservoir([result.states for result in results])

    def _by_reservoir(self, by_runner: Sequence[Sequence[State]]) -> BankStates:
        """A packed bank has one runner, whose state holds for every reservoir."""
        if not self.capabilities.packs:
            return BankStates(by_runner)
        return BankStates(
            [[replace(state, model=model) for state in by_runner[0]] for model in self.models]
        )

    def _threads(self, steps: int) -> int:
        """How many reservoirs to run at once."""
        # Large reservoirs run one after another, as their memory was checked one at a time.
        is_small = self.capabilities.simulates and self.models[0].n_state_qubits <= 8
        if is_small and steps >= _MIN_THREADED_STEPS:
            return min(len(self.models), allowed_threads())
        return 1

    def __getstate__(self) -> dict[str, Any]:
        """Runners hold compiled code, which is not pickled. They are compiled again on use."""
        return vars(self) | {"_runners": []}


def bank_feature_names(models: Sequence[ReservoirModel], observables: Observables) -> list[str]:
    """Each feature's name, followed by its reservoir's number if there are several."""
    return [
        f"{name}_{number}" if len(models) > 1 else name
        for number, model in enumerate(models)
        for name in model.feature_names(observables)
    ]


def seeded_backend(backend: Backend, rng: np.random.Generator) -> Backend:
    """Give a backend a seed from ``rng`` if it has none."""
    seed = int(rng.integers(2**31))
    if is_dataclass(backend) and getattr(backend, "seed", 0) is None:
        return replace(backend, seed=seed)
    return backend
