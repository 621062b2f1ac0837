"""The Breuer–Laine–Piilo (BLP) measure of non-Markovianity, the paper's Eq. S4."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.analysis.capacity import MAX_POINTS
from qrc_circuits.analysis.states import (
    Seed,
    pauli_vectors,
    random_state,
    separation,
    shows_whole_state,
    tomography_runner,
)
from qrc_circuits.backends.engines.forgetting import side_by_side
from qrc_circuits.checks import Floats, whole_number
from qrc_circuits.execution import Backend, Runner, State, StateLike, capabilities, initial_state
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.pauli_basis import to_density_matrix

if TYPE_CHECKING:
    from qrc_circuits.backends.circuit_simulator import CircuitRunner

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
    runner = _compile(model, backend)
    rng = np.random.default_rng(seed)
    sums = np.empty(pairs)
    for pair in range(pairs):
        first, second = (random_state(model.n_qubits, rng) for _ in range(2))
        inputs = model.random_inputs(steps, rng)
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
    runner, inputs = _compile(model, backend), model.check_inputs(inputs)
    if backend and capabilities(backend).chooses_circuit:  # for all the inputs, not the first few
        cast("CircuitRunner", runner).choose_for(inputs)
    first, second = (
        replace(initial_state(model, start), model=runner.model)
        if isinstance(start, State)
        else start
        for start in (first, second)
    )
    return _distances(runner, inputs, first, second)


def _compile(model: ReservoirModel, backend: Backend | None) -> Runner:
    whole_number("For trace distances, the number of qubits", model.n_qubits, 1, MAX_BLP_QUBITS)
    return tomography_runner(model, backend)


def _floor(model: ReservoirModel, steps: int) -> float:
    """One rounding error per eigenvalue and step."""
    return float(steps * 2**model.n_qubits * np.finfo(float).eps)


def _rises(distances: ArrayLike) -> float:
    return float(np.maximum(np.diff(distances), 0).sum())


def _distances(
    runner: Runner, inputs: Floats, first: StateLike, second: StateLike, negligible: float = 0.0
) -> Floats:
    """D_k from k = 0. It stays 0 once none can exceed a share ``negligible`` of the rises."""
    model = runner.model
    gap = initial_state(model, first).data - initial_state(model, second).data
    distances = _half_trace_norm(gap[-1:, : 4**model.n_qubits]).tolist()
    floor, total = _floor(model, len(inputs)), 0.0
    stretches = (inputs[at : at + _CHUNK] for at in range(0, len(inputs), _CHUNK))
    for one, other in side_by_side(runner, stretches, first, second):
        if one.std_errors.any():
            raise ValueError(
                "Shot noise makes distances rise at random, which would read as backflow. Use a "
                "simulator without shots."
            )
        gaps = pauli_vectors(one.features - other.features, trace=0)
        distances += _half_trace_norm(gaps).tolist()
        total += _rises(distances[-1 - len(gaps) :])
        if shows_whole_state(one.state) and separation(one, other) < max(floor, negligible * total):
            break
    return np.pad(distances, (0, len(inputs) + 1 - len(distances)))


def _half_trace_norm(vectors: Floats) -> Floats:
    return np.asarray(np.abs(np.linalg.eigvalsh(to_density_matrix(vectors))).sum(axis=-1) / 2)
