"""Features: driving a bank of reservoirs, or an echo state network, through the rows.

Either is a ``Dynamics``. Row t of its features (row, feature) is read after it was fed the targets
of row t − 1, so it holds nothing of the row that it helps to predict.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, zip_longest
from typing import Any, Protocol, TypeAlias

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
    is_noisy: bool
    """Whether the features of its last run were sampled."""

    def run(self, inputs: Floats, state: DynamicsState) -> tuple[Floats, DynamicsState]:
        """The features after each input, and the last state."""

    def step_each(self, inputs: Floats, states: States) -> tuple[Floats, States]:
        """One step from each of several states, with its own row of ``inputs``."""


class QuantumDynamics:
    """A bank of reservoirs. A ``guard`` sees each closed-loop step before it is taken.

    ``own`` is the bank that the user asked for, if ``bank`` stands in for it.
    """

    is_noisy = False

    def __init__(
        self,
        bank: ReservoirBank,
        own: ReservoirBank | None = None,
        progress: Progress | None = None,
        guard: ClosedLoopGuard | None = None,
    ) -> None:
        self.bank = bank
        self.own = own
        self.n_features = len(bank.feature_names)
        self._progress = progress
        self._guard = guard

    @classmethod
    def for_validation(cls, bank: ReservoirBank) -> "QuantumDynamics":
        """Where candidates are tried and backtests run: many thousands of short runs.

        For Aer that is the fused backend, whose features are the same. For a device it is the twin.
        """
        if backend := bank.capabilities.stand_in:
            return cls(ReservoirBank(bank.models, bank.observables, backend), own=bank)
        return cls(bank)

    def run(self, inputs: Floats, state: Any) -> tuple[Floats, DynamicsState]:
        """The features after each input, and the last state."""
        result = self.bank.run(inputs, state, self._progress)
        self.is_noisy = bool(result.std_errors.any())
        return result.features, result.states

    def step_each(self, inputs: Floats, states: Sequence[Any]) -> tuple[Floats, States]:
        """One step from each of several states, with its own row of ``inputs``."""
        if self._guard:
            self._guard.before_step(zip(inputs[:, None], states, strict=True))
        return self.bank.step_each(inputs, states)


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
        self._node = node
        self._leak = leak

    def run(self, inputs: Floats, state: Any) -> tuple[Floats, DynamicsState]:
        """The features after each input, and the last state."""
        features = self._drive(inputs)
        units = np.zeros(self.n_features) if state is None else state
        for row in features:
            row[:] = units = self._update(units, row)
        return features, units

    def step_each(self, inputs: Floats, states: States) -> tuple[Floats, States]:
        """One step from each of several states, with its own row of ``inputs``."""
        features = self._update(np.asarray(states).T, self._drive(inputs).T).T
        return features, features

    def _drive(self, inputs: Floats) -> Any:
        return (2 * inputs - 1) @ self._node.Win.T + self._node.bias

    def _update(self, state: Floats, drive: Floats) -> Any:
        return state + self._leak * (np.tanh(self._node.W @ state + drive) - state)


@dataclass(frozen=True, eq=False)
class Trace:
    """A pass over a stack: each row's features, the state before chosen rows, and the last ones.

    It ran from position ``first`` up to position ``end`` of each series.
    """

    first: Integers | int
    end: Integers
    features: Floats
    before: dict[int, DynamicsState]
    last: list[DynamicsState]


def trace(
    dynamics: Dynamics,
    encoded: EncodedStack,
    first: Integers | int,
    end: Integers,
    marks: Iterable[int] = (),
    states: States = (),
) -> Trace:
    """Drive ``dynamics`` through each series, from position ``first`` up to position ``end``.

    It starts from ``states``, or from rest, and keeps the state before each row of ``marks``. The
    rows that it does not reach have NaN as features.
    """
    starts = encoded.stack.starts
    inputs = encoded.inputs()
    stops = np.unique(np.fromiter(marks, int))
    if isinstance(dynamics, QuantumDynamics):
        dynamics.bank.choose_circuits(inputs)
    require_memory(32 * len(inputs) * dynamics.n_features, "The features", "Use fewer rows.")
    features = np.full((len(inputs), dynamics.n_features), np.nan)
    before = {}
    last = []
    for start, stop, state in zip_longest(starts + first, starts + end, states):
        for a, b in pairwise([start, *stops[(stops > start) & (stops < stop)], stop]):
            before[a] = state
            if b > a:
                features[a:b], state = dynamics.run(inputs[a:b], state)
        last.append(state)
    return Trace(first, end, features, before, last)


def completed(run: Trace, dynamics: Dynamics, encoded: EncodedStack, marks: Integers) -> Trace:
    """A pass over all rows, which goes on from ``run`` if that began with the first ones."""
    end = encoded.stack.lengths
    if np.any(run.first):
        return trace(dynamics, encoded, 0, end, marks)
    later = trace(dynamics, encoded, run.end, end, marks, run.last)
    return replace(later, features=np.fmax(run.features, later.features))  # Each has NaN elsewhere.


def features_alone(dynamics: Dynamics, encoded: EncodedStack, rows: Integers) -> Floats:
    """The features of ``rows`` without the rows between them, for dynamics that forget those."""
    return dynamics.run(encoded.inputs()[rows], None)[0]


def forgets(dynamics: Dynamics, encoded: EncodedStack, run: Trace, row: int) -> bool:
    """Whether the features that ``run`` had at ``row`` came from that row's input alone."""
    alone = features_alone(dynamics, encoded, np.array([row]))
    return np.allclose(alone, run.features[row], rtol=0, atol=1e-12)
