"""Features: driving a bank of reservoirs, or an echo state network, through the rows.

Either is a ``Dynamics``. Row t of its features (row, feature) is read after it was fed the targets
of row t − 1, so it holds nothing of the row that it helps to predict.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, zip_longest
from typing import Any, TypeAlias

import numpy as np

from qrc_circuits.checks import Floats, Integers, require_memory
from qrc_circuits.execution import Progress
from qrc_circuits.forecasting.encoding import EncodedStack
from qrc_circuits.learning.bank import BankResult, ReservoirBank

States: TypeAlias = Sequence[Any]
"""For each of several runs, the states of a bank or a network's units. ``None`` is at rest."""


class EchoStateNetwork:
    """The classical baseline, which runs as a ``ReservoirBank`` does.

    Its features are its units, x ← (1 − leak) x + leak · tanh(W x + W_in u + b).
    """

    def __init__(
        self, units: int, n_inputs: int, seed: int, *, radius: float, scaling: float, leak: float
    ) -> None:
        from reservoirpy.mat_gen import uniform
        from reservoirpy.nodes import Reservoir

        self.feature_names = range(units)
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

    def run(self, inputs: Floats, states: Any = None, progress: object = None) -> BankResult:
        """The features after each input, and the last state."""
        features = self._drive(inputs)
        units: Any = np.zeros(len(self.feature_names)) if states is None else states
        for row in features:
            row[:] = units = self._update(units, row)
        return BankResult(features, np.zeros_like(features), units)

    def step_each(self, inputs: Floats, states: States) -> tuple[Floats, States]:
        """One step from each of several states, with its own row of ``inputs``."""
        features = self._update(np.asarray(states).T, self._drive(inputs).T).T
        return features, list(features)

    def _drive(self, inputs: Floats) -> Any:
        return (2 * inputs - 1) @ self._node.Win.T + self._node.bias

    def _update(self, state: Floats, drive: Floats) -> Any:
        return state + self._leak * (np.tanh(self._node.W @ state + drive) - state)


Dynamics: TypeAlias = ReservoirBank | EchoStateNetwork


@dataclass(frozen=True, eq=False)
class Trace:
    """A pass over a stack: each row's features, the state before chosen rows, and the last ones.

    It ran from position ``first`` up to position ``end`` of each series, and ``is_noisy`` if the
    features were sampled.
    """

    first: Integers | int
    end: Integers
    features: Floats
    before: dict[int, Any]
    last: States
    is_noisy: bool


def trace(
    dynamics: Dynamics,
    encoded: EncodedStack,
    first: Integers | int,
    end: Integers,
    marks: Iterable[int] = (),
    states: States = (),
    progress: Progress | None = None,
) -> Trace:
    """Drive ``dynamics`` through each series, from position ``first`` up to position ``end``.

    It starts from ``states``, or from rest, and keeps the state before each row of ``marks``. The
    rows that it does not reach have NaN as features.
    """
    starts = encoded.stack.starts
    inputs = encoded.inputs()
    stops = np.unique(np.fromiter(marks, int))
    if isinstance(dynamics, ReservoirBank):
        dynamics.choose_circuits(inputs)
    shape = len(inputs), len(dynamics.feature_names)
    require_memory(32 * math.prod(shape), "The features", "Use fewer rows.")
    features = np.full(shape, np.nan)
    is_noisy = False
    before = {}
    last = []
    for start, stop, state in zip_longest(starts + first, starts + end, states):
        for a, b in pairwise([start, *stops[(stops > start) & (stops < stop)], stop]):
            before[a] = state
            if b > a:
                result = dynamics.run(inputs[a:b], state, progress)
                features[a:b] = result.features
                state = result.states
                is_noisy = bool(result.std_errors.any())
        last.append(state)
    return Trace(first, end, features, before, last, is_noisy)


def completed(run: Trace, dynamics: Dynamics, encoded: EncodedStack, marks: Integers) -> Trace:
    """A pass over all rows, which goes on from ``run`` if that began with the first ones."""
    end = encoded.stack.lengths
    if np.any(run.first):
        return trace(dynamics, encoded, 0, end, marks)
    later = trace(dynamics, encoded, run.end, end, marks, run.last)
    return replace(later, features=np.fmax(run.features, later.features))  # Each has NaN elsewhere.


def features_alone(dynamics: Dynamics, encoded: EncodedStack, rows: Integers) -> Floats:
    """The features of ``rows`` without the rows between them, for dynamics that forget those."""
    return dynamics.run(encoded.inputs()[rows]).features


def forgets(dynamics: Dynamics, encoded: EncodedStack, run: Trace, row: int) -> bool:
    """Whether the features that ``run`` had at ``row`` came from that row's input alone."""
    alone = features_alone(dynamics, encoded, np.array([row]))
    return np.allclose(alone, run.features[row], rtol=0, atol=1e-12)
