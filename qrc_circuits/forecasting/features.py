"""Features: driving a bank of reservoirs, or an echo state network, through the rows.

Either is a ``Dynamics``. Row t of its features (row, feature) is read after it was fed the targets
of row t − 1, so it holds nothing of the row that it helps to predict.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, zip_longest
from typing import Protocol, TypeAlias, cast

import numpy as np

from qrc_circuits.checks import Floats, Integers, require_memory
from qrc_circuits.execution import Progress, State
from qrc_circuits.forecasting.encoding import EncodedStack
from qrc_circuits.learning.bank import ReservoirBank
from qrc_circuits.learning.spending import ClosedLoopGuard

DynamicsState: TypeAlias = tuple[State, ...] | Floats | None
"""The state of each reservoir, or of a network's units. ``None`` is the state at rest."""

States: TypeAlias = Sequence[DynamicsState]


class Dynamics(Protocol):
    """A system whose state is passed in and handed back."""

    n_features: int

    @property
    def is_noisy(self) -> bool:
        """Whether its features are sampled."""

    def run(self, inputs: Floats, state: DynamicsState) -> tuple[Floats, DynamicsState]:
        """The features after each input, and the last state."""

    def step_each(self, inputs: Floats, states: States) -> tuple[Floats, States]:
        """One step from each of several states, with its own row of ``inputs``."""


class QuantumDynamics:
    """A bank of reservoirs. A ``guard`` sees each closed-loop step before it is taken.

    ``own`` is the bank that the user asked for, if ``bank`` stands in for it.
    """

    def __init__(
        self,
        bank: ReservoirBank,
        progress: Progress | None = None,
        guard: ClosedLoopGuard | None = None,
    ) -> None:
        self.bank = self.own = bank
        self.n_features = len(bank.feature_names)
        self._progress, self._guard = progress, guard

    @classmethod
    def for_validation(cls, bank: ReservoirBank) -> "QuantumDynamics":
        """Where candidates are tried and backtests run: many thousands of short runs.

        For Aer that is the fused backend, whose features are the same. For a device it is the twin.
        """
        backend = bank.capabilities.stand_in
        if backend is None:
            return cls(bank)
        dynamics = cls(ReservoirBank(bank.models, bank.observables, backend))
        dynamics.own = bank
        return dynamics

    @property
    def is_noisy(self) -> bool:
        """Whether its features are sampled."""
        inputs = np.full((1, self.bank.models[0].n_inputs), 0.5)
        return bool(self.bank.run(inputs).std_errors.any())

    def run(self, inputs: Floats, state: DynamicsState) -> tuple[Floats, DynamicsState]:
        """The features after each input, and the last state."""
        result = self.bank.run(inputs, cast(tuple[State, ...] | None, state), self._progress)
        return result.features, result.states

    def step_each(self, inputs: Floats, states: States) -> tuple[Floats, States]:
        """One step from each of several states, with its own row of ``inputs``."""
        own = cast(Sequence[tuple[State, ...]], states)
        if self._guard:
            self._guard.before_step(zip(inputs[:, None], own, strict=True))
        return self.bank.step_each(inputs, own)


class EchoStateNetwork:
    """The classical baseline: x ← (1 − leak) x + leak · tanh(W x + W_in u + b)."""

    is_noisy = False

    def __init__(
        self, units: int, n_inputs: int, seed: int, *, radius: float, scaling: float, leak: float
    ) -> None:
        from reservoirpy.mat_gen import uniform
        from reservoirpy.nodes import Reservoir

        self.n_features = units
        node = Reservoir(
            units,
            sr=radius,
            input_scaling=scaling,
            input_connectivity=1.0,
            rc_connectivity=min(1.0, 10 / units),
            Win=uniform,
            bias=uniform,
            seed=seed,
        )
        node.initialize(np.zeros((1, n_inputs)))
        # A node keeps one state and a backtest starts from many, so only its weights are used.
        self._weights, self._input_weights, self._bias = node.W, node.Win, node.bias
        self._leak = leak

    def run(self, inputs: Floats, state: DynamicsState) -> tuple[Floats, DynamicsState]:
        """The features after each input, and the last state."""
        features = self._drive(inputs)
        units = np.zeros(self.n_features) if state is None else np.asarray(state)
        for row in features:
            row[:] = units = self._update(units, row)
        return features, units

    def step_each(self, inputs: Floats, states: States) -> tuple[Floats, States]:
        """One step from each of several states, with its own row of ``inputs``."""
        features = self._update(np.asarray(states).T, self._drive(inputs).T).T
        return features, list(features)

    def _drive(self, inputs: Floats) -> Floats:
        return np.asarray((2 * inputs - 1) @ self._input_weights.T + self._bias)

    def _update(self, state: Floats, drive: Floats) -> Floats:
        return np.asarray(state + self._leak * (np.tanh(self._weights @ state + drive) - state))


@dataclass(frozen=True, eq=False)
class Trace:
    """A pass over a stack: each row's features, the state before chosen rows, and the last ones.

    It ran from position ``first`` up to position ``end`` of each series.
    """

    first: Integers
    end: Integers
    features: Floats
    before: dict[int, DynamicsState]
    last: list[DynamicsState]


def trace(
    dynamics: Dynamics,
    encoded: EncodedStack,
    marks: Iterable[int] = (),
    *,
    first: Integers | None = None,
    end: Integers | None = None,
    states: States = (),
) -> Trace:
    """Drive ``dynamics`` through each series, from position ``first`` up to position ``end``.

    It starts from ``states``, or from rest, and keeps the state before each row of ``marks``. The
    rows that it does not reach have NaN as features.
    """
    stack, inputs, stops = encoded.stack, encoded.inputs(), np.unique(np.fromiter(marks, int))
    if isinstance(dynamics, QuantumDynamics):
        dynamics.bank.choose_circuits(inputs)
    require_memory(32 * len(inputs) * dynamics.n_features, "The features", "Use fewer rows.")
    features = np.full((len(inputs), dynamics.n_features), np.nan)
    first = np.zeros_like(stack.lengths) if first is None else first
    end = stack.lengths if end is None else end
    before, last = {}, []
    for start, stop, state in zip_longest(stack.starts + first, stack.starts + end, states):
        for a, b in pairwise([start, *stops[(stops > start) & (stops < stop)], stop]):
            before[int(a)] = state
            if b > a:
                features[a:b], state = dynamics.run(inputs[a:b], state)
        last.append(state)
    return Trace(first, end, features, before, last)


def completed(run: Trace, dynamics: Dynamics, encoded: EncodedStack, marks: Integers) -> Trace:
    """A pass over all rows, which goes on from ``run`` if that began with the first ones."""
    if run.first.any():
        return trace(dynamics, encoded, marks)
    later = trace(dynamics, encoded, marks, first=run.end, states=run.last)
    return replace(later, features=np.fmax(run.features, later.features))  # Each has NaN elsewhere.


def forgets(dynamics: Dynamics, encoded: EncodedStack, run: Trace, row: int) -> bool:
    """Whether the features that ``run`` had at ``row`` came from that row's input alone."""
    alone = dynamics.run(encoded.inputs()[[row]], None)[0]
    return bool(np.abs(alone - run.features[row]).max() < 1e-12)
