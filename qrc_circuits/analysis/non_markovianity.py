"""The Breuer–Laine–Piilo (BLP) measure of non-Markovianity, the paper's Eq. S4."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.analysis.capacity import MAX_POINTS
from qrc_circuits.analysis.states import (
    Seed,
    pauli_vectors,
    random_state,
    separation,
    shows_whole_state,
    without_reads,
)
from qrc_circuits.backends.select import make_backend
from qrc_circuits.checks import Floats, whole_number
from qrc_circuits.execution import Backend, Runner, State, StateLike, initial_state
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.pauli_basis import to_density_matrix

MAX_BLP_QUBITS = 7
_CHUNK = 16
_NEGLIGIBLE = 1e-6


@dataclass(frozen=True, eq=False)
class Backflow:
    """How much of the difference between two initial states comes back to the reservoir qubits.

    Attributes
    ----------
    sums
        Σ_k max(0, D_k − D_{k−1}) for each pair of initial states.
    floor
        What round-off alone could add up to. A smaller sum is no evidence of backflow.
    """

    sums: Floats
    floor: float

    @property
    def measure(self) -> float:
        """The largest sum: a lower bound on Eq. S4, which maximises over all pairs."""
        return float(self.sums.max())


def blp_measure(
    model: ReservoirModel,
    backend: Backend | None = None,
    *,
    pairs: int = 10,
    steps: int = 1000,
    seed: Seed = None,
) -> Backflow:
    """Add up the rises of the trace distance D_k between two runs that start apart.

    Eq. S4 misprints its first distance as D(ρ_{k,1}, ρ_{k,1}); it is D(ρ_{k,1}, ρ_{k,2}).

    Parameters
    ----------
    model
        A reservoir of up to seven reservoir qubits.
    backend
        A simulator without shots; the exact one by default.
    pairs
        How many pairs of random pure states to try, each under its own random inputs.
        Memory qubits start in |0⟩.
    steps
        The length of each run. It ends sooner once no later distance can exceed round-off, or a
        millionth of its sum so far.
    seed
        Fixes the states and the inputs.
    """
    whole_number("pairs", pairs, 1, MAX_POINTS)
    whole_number("steps", steps, 1, MAX_POINTS)
    model = without_reads(model)
    runner = _compile(model, backend)
    rng = np.random.default_rng(seed)
    sums = np.empty(pairs)
    for pair in range(pairs):
        first, second = (random_state(model.n_qubits, rng) for _ in range(2))
        inputs = model.random_inputs(steps, rng)
        sums[pair] = _rises(_distances(model, runner, inputs, first, second, _NEGLIGIBLE))
    return Backflow(sums, _floor(model, steps))


def trace_distances(
    model: ReservoirModel,
    inputs: ArrayLike,
    first: StateLike,
    second: StateLike,
    backend: Backend | None = None,
) -> Floats:
    """D_k = ½ ‖ρ_{k,1} − ρ_{k,2}‖₁ on the reservoir qubits, before the first input and after each.

    The runs stop once no later distance can exceed round-off, and the remaining entries are 0.
    """
    plain = without_reads(model)
    first, second = (
        replace(initial_state(model, start), model=plain) if isinstance(start, State) else start
        for start in (first, second)
    )
    return _distances(plain, _compile(plain, backend), plain.check_inputs(inputs), first, second)


def _compile(model: ReservoirModel, backend: Backend | None) -> Runner:
    whole_number("For trace distances, the number of qubits", model.n_qubits, 1, MAX_BLP_QUBITS)
    return (backend or make_backend("exact")).compile(model, "all")


def _floor(model: ReservoirModel, steps: int) -> float:
    """One rounding error per eigenvalue and step."""
    return float(steps * 2**model.n_qubits * np.finfo(float).eps)


def _rises(distances: Floats) -> float:
    return float(np.maximum(np.diff(distances), 0).sum())


def _distances(
    model: ReservoirModel,
    runner: Runner,
    inputs: Floats,
    one: StateLike,
    other: StateLike,
    negligible: float = 0.0,
) -> Floats:
    gap = initial_state(model, one).data - initial_state(model, other).data
    distances = np.zeros(len(inputs) + 1)
    distances[0] = _half_trace_norm(gap[-1, : 4**model.n_qubits])
    floor, total = _floor(model, len(inputs)), 0.0
    for start in range(0, len(inputs), _CHUNK):
        chunk = inputs[start : start + _CHUNK]
        left, right = runner.run(chunk, one), runner.run(chunk, other)
        if left.std_errors.any():
            raise ValueError(
                "Shot noise makes distances rise at random, which would read as backflow. Use a "
                "simulator without shots."
            )
        differences = pauli_vectors(model, left.features) - pauli_vectors(model, right.features)
        distances[start + 1 : start + 1 + len(chunk)] = _half_trace_norm(differences)
        one, other = left.state, right.state
        total += _rises(distances[start : start + 1 + len(chunk)])
        if shows_whole_state(one) and separation(one, other) < max(floor, negligible * total):
            break
    return distances


def _half_trace_norm(vectors: Floats) -> Floats:
    return np.asarray(np.abs(np.linalg.eigvalsh(to_density_matrix(vectors))).sum(axis=-1) / 2)
