"""The forecaster's own reservoirs: three banks that spread time scales and input strengths.

Slow reservoirs remember, as a noisy or partly observed system needs. Fast ones are functions of the
last row, or almost, which suits a system whose whole state is seen. Validation picks one bank.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

from qrc_circuits.checks import Floats
from qrc_circuits.learning.settings import ReservoirSettings
from qrc_circuits.physics.gates import Gates
from qrc_circuits.physics.ising import ising_terms, random_couplings
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.stages import Channel

Range: TypeAlias = tuple[float, float]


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
