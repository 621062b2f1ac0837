"""The Breuer–Laine–Piilo (BLP) measure of non-Markovianity, the paper's Eq. S4."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.analysis.capacity import MAX_POINTS
from qrc_circuits.analysis.states import Seed, random_state, separation
from qrc_circuits.backends.exact import ExactBackend
from qrc_circuits.checks import Floats, whole_number
from qrc_circuits.execution import Backend, Runner, State, StateLike, initial_state
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.pauli_basis import pauli_index, to_density_matrix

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
        How many pairs of random pure states to try, each under its own uniform inputs in [0, 1].
        Memory qubits start in |0⟩.
    steps
        The length of each run. It ends sooner once no later distance can exceed round-off, or a
        millionth of its sum so far.
    seed
        Fixes the states and the inputs.
    """
    whole_number("pairs", pairs, 1, MAX_POINTS)
    whole_number("steps", steps, 1, MAX_POINTS)
    runner = _compile(model, backend)
    rng = np.random.default_rng(seed)
    sums = np.empty(pairs)
    for pair in range(pairs):
        first, second = (random_state(model.n_qubits, rng) for _ in range(2))
        inputs = rng.random((steps, model.n_inputs))
        sums[pair] = _rises(_distances(runner, inputs, first, second, _NEGLIGIBLE))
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
    return _distances(_compile(model, backend), model.check_inputs(inputs), first, second)


def _compile(model: ReservoirModel, backend: Backend | None) -> Runner:
    whole_number("For trace distances, the number of qubits", model.n_qubits, 1, MAX_BLP_QUBITS)
    return (backend or ExactBackend()).compile(model, "all")


def _floor(model: ReservoirModel, steps: int) -> float:
    """One rounding error per eigenvalue and step."""
    return float(steps * 2**model.n_qubits * np.finfo(float).eps)


def _rises(distances: Floats) -> float:
    return float(np.maximum(np.diff(distances), 0).sum())


def _distances(
    runner: Runner, inputs: Floats, first: StateLike, second: StateLike, negligible: float = 0.0
) -> Floats:
    model = runner.model
    size = 4**model.n_qubits
    columns = [pauli_index(label) for label in runner.observables]
    one: State = initial_state(model, first)
    other: State = initial_state(model, second)
    distances = np.zeros(len(inputs) + 1)
    distances[0] = _half_trace_norm(one.data[-1, :size] - other.data[-1, :size])
    floor, total = _floor(model, len(inputs)), 0.0
    for start in range(0, len(inputs), _CHUNK):
        chunk = inputs[start : start + _CHUNK]
        left, right = runner.run(chunk, one), runner.run(chunk, other)
        if left.std_errors.any():
            raise ValueError(
                "Shot noise makes distances rise at random, which would read as backflow. Use a "
                "simulator without shots."
            )
        differences = np.zeros((len(chunk), size))
        differences[:, columns] = left.features - right.features
        distances[start + 1 : start + 1 + len(chunk)] = _half_trace_norm(differences)
        one, other = left.state, right.state
        total += _rises(distances[start : start + 1 + len(chunk)])
        if separation(one, other) < max(floor, negligible * total):
            break
    return distances


def _half_trace_norm(vectors: Floats) -> Floats:
    return np.asarray(np.abs(np.linalg.eigvalsh(to_density_matrix(vectors))).sum(axis=-1) / 2)
