"""Features: the reservoirs, or an echo state network, and driving them through the rows.

Either is a ``Dynamics``. Row t of its features (row, feature) is read after it was fed the targets
of row t − 1, so it holds nothing of the row that it helps to predict.

The forecaster's own reservoirs come in three banks, which spread time scales and input strengths.
Slow reservoirs remember, as a noisy or partly observed system needs. Fast ones are functions of the
last row, or almost, which suits a system whose whole state is seen. Validation picks one bank.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Protocol, TypeAlias, cast

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

from qrc_circuits.checks import Floats, Integers, require_memory
from qrc_circuits.execution import Progress, State
from qrc_circuits.forecasting.encoding import EncodedStack
from qrc_circuits.learning.bank import ReservoirBank
from qrc_circuits.learning.settings import ReservoirSettings
from qrc_circuits.learning.spending import ClosedLoopGuard
from qrc_circuits.physics.ising import ising_terms, random_couplings
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.stages import Channel, Gates

DynamicsState: TypeAlias = tuple[State, ...] | Floats | None
"""The state of each reservoir, or of a network's units. ``None`` is the state at rest."""

States: TypeAlias = Sequence[DynamicsState]

Range: TypeAlias = tuple[float, float]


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
    resume: Sequence[tuple[int, DynamicsState]] | None = None,
    end: Sequence[int] | None = None,
) -> Trace:
    """Drive ``dynamics`` through each series, from rest or from (position, state) in ``resume``.

    Rows before that position, and from position ``end`` on, have NaN as features.
    """
    stack, inputs, stops = encoded.stack, encoded.inputs(), np.unique(np.fromiter(marks, int))
    if isinstance(dynamics, QuantumDynamics):
        dynamics.bank.choose_circuits(inputs)
    require_memory(32 * len(inputs) * dynamics.n_features, "The features", "Use fewer rows.")
    features = np.full((len(inputs), dynamics.n_features), np.nan)
    resume = resume or [(0, None)] * len(stack.lengths)
    firsts = np.array([position for position, _ in resume])
    ends = stack.lengths if end is None else np.array(end)
    before, last = {}, []
    for first, stop, (_, state) in zip(
        stack.starts + firsts, stack.starts + ends, resume, strict=True
    ):
        for a, b in pairwise([first, *stops[(stops > first) & (stops < stop)], stop]):
            before[int(a)] = state
            if b > a:
                features[a:b], state = dynamics.run(inputs[a:b], state)
        last.append(state)
    return Trace(firsts, ends, features, before, last)


def completed(run: Trace, dynamics: Dynamics, encoded: EncodedStack, marks: Integers) -> Trace:
    """A pass over all rows, which goes on from ``run`` if that began with the first ones."""
    if run.first.any():
        return trace(dynamics, encoded, marks)
    later = trace(dynamics, encoded, marks, resume=list(zip(run.end, run.last, strict=True)))
    return replace(later, features=np.fmax(run.features, later.features))  # Each has NaN elsewhere.


def forgets(dynamics: Dynamics, encoded: EncodedStack, run: Trace, row: int) -> bool:
    """Whether the features that ``run`` had at ``row`` came from that row's input alone."""
    alone = dynamics.run(encoded.inputs()[[row]], None)[0]
    return bool(np.abs(alone - run.features[row]).max() < 1e-12)


@dataclass(frozen=True)
class _BankRanges:
    """The least and the greatest damping rate and RMS input weight in a bank.

    ``mixing`` scales its fixed angles, or its fixed fields and couplings. Little of it keeps what
    the reservoir remembers in order, and its features smooth.
    """

    rates: Range
    strengths: Range
    mixing: float = 1.0


_RESET = (100.0, 100.0)  # damping that leaves nothing of the last step
# Two banks of gates, then one of Ising models. One channel seldom is a whole state, so for it all
# of them remember for longer.
_ONE_CHANNEL = (
    _BankRanges((0.7, 3.0), (0.7, 3.0)),
    _BankRanges((0.3, 2.5), (0.7, 3.0), mixing=0.06),
    _BankRanges((0.15, 1.5), (0.7, 2.5), mixing=0.3),
)
_SEVERAL_CHANNELS = (
    _BankRanges(_RESET, (1.0, 8.0)),
    _BankRanges((3.0, 12.0), (3.0, 16.0)),
    _BankRanges((0.4, 3.0), (0.3, 1.5)),
)
_MEMORY_SHARE = 0.25
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def draw_banks(
    settings: ReservoirSettings, rng: np.random.Generator, n_inputs: int
) -> list[list[ReservoirModel]]:
    """Draw the banks of gates and the Ising bank, with the size and the graph of ``settings``.

    Embedded memory goes on the slowest quarter of the Ising bank. Any other memory was asked for,
    and goes on every reservoir; a bank that would erase it is left out.
    """
    count, memory = settings.n_reservoirs, settings.make_memory()
    *gate_ranges, ising_ranges = _ONE_CHANNEL if n_inputs == 1 else _SEVERAL_CHANNELS
    ising = [
        _ising(settings, rng, ising_ranges, n_inputs, *pair)
        for pair in _spread(ising_ranges, count)
    ]
    gates = [
        [_gates(settings, rng, ranges, n_inputs, *pair) for pair in _spread(ranges, count)]
        for ranges in gate_ranges
        if ranges.rates != _RESET or settings.memory in ("embedded", "none")
    ]
    if settings.memory != "embedded":
        return [[model.with_memory(memory) for model in bank] for bank in (*gates, ising)]
    n_slowest = int(np.ceil(_MEMORY_SHARE * count))
    return [*gates, [model.with_memory(memory) for model in ising[:n_slowest]] + ising[n_slowest:]]


def _spread(ranges: _BankRanges, count: int) -> list[tuple[float, float]]:
    """Rising rates, each with a strength, so that weak and strong inputs meet each time scale."""
    rates, strengths = ranges.rates, ranges.strengths
    shares = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
    mixed = shares[np.argsort(np.arange(count) * _GOLDEN_RATIO % 1)]
    return [
        (rates[0] * (rates[1] / rates[0]) ** a, strengths[0] * (strengths[1] / strengths[0]) ** b)
        for a, b in zip(shares, mixed, strict=True)
    ]


def _weights(rng: np.random.Generator, n_inputs: int, n_qubits: int, strength: float) -> Floats:
    weights = rng.uniform(-1, 1, (n_inputs, n_qubits))
    return np.asarray(weights * strength / np.sqrt((weights**2).sum(axis=0).mean()))


def _ising(
    settings: ReservoirSettings,
    rng: np.random.Generator,
    ranges: _BankRanges,
    n_inputs: int,
    rate: float,
    strength: float,
) -> ReservoirModel:
    """H(s) = √γ [Σ_{i<j} J_ij X_i X_j + Σ_i z_i Z_i + Σ_i (x_i + Σ_m (s_m − 1/2) w_mi) X_i]."""
    n, unit = settings.n_qubits, np.sqrt(rate)
    weights = _weights(rng, n_inputs, n, strength)
    z_fields = unit * (ranges.mixing * rng.uniform(-0.8, 0.8, n))
    x_fields = unit * (ranges.mixing * rng.uniform(-0.6, 0.6, n) - weights.sum(axis=0) / 2)
    couplings = random_couplings(n, graph=settings.graph, scale=ranges.mixing * unit / 2, seed=rng)
    return ReservoirModel(*ising_terms(couplings, z_fields, x_fields, unit * weights), 1.0, rate)


def _gates(
    settings: ReservoirSettings,
    rng: np.random.Generator,
    ranges: _BankRanges,
    n_inputs: int,
    rate: float,
    strength: float,
) -> ReservoirModel:
    """Damping, then twice a rotation by the inputs and a layer of couplings.

    These are gates, as strong damping beside a Hamiltonian would take dozens of slices.
    """
    n, inputs, angle = settings.n_qubits, ParameterVector("s", n_inputs), ranges.mixing * np.pi
    circuit = QuantumCircuit(n)
    for _ in range(2):
        for qubit, weights in enumerate(_weights(rng, n_inputs, n, strength).T):
            drive = sum(
                float(weight) * value for weight, value in zip(weights, inputs, strict=True)
            )
            middle = float(weights.sum()) / 2
            circuit.rx(drive - middle + rng.uniform(-angle, angle), qubit)
        couplings = random_couplings(n, graph=settings.graph, scale=angle / 2, seed=rng)
        for i, j in np.argwhere(np.triu(couplings, 1)).tolist():
            circuit.rzz(couplings[i, j], i, j)
        for qubit in range(n):
            circuit.ry(rng.uniform(-angle, angle), qubit)
    damping = [Channel("damping", qubit, strength=-np.expm1(-rate)) for qubit in range(n)]
    return ReservoirModel.from_stages(n, [*damping, Gates(circuit)])
