"""What the diagnostics share: random states, a run's states, and the distance between two."""

import numpy as np

from qrc_circuits.backends.select import make_backend
from qrc_circuits.checks import Complexes, Floats, require_memory, whole_number
from qrc_circuits.execution import Backend, ReservoirState, Runner, RunResult, State, TwinState
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import pauli_observables
from qrc_circuits.physics.pauli_basis import pauli_index
from qrc_circuits.physics.stages import Read

Seed = int | np.random.Generator | None


def random_state(n_qubits: int, seed: Seed = None) -> Complexes:
    """Draw a state vector uniformly (from the Haar measure)."""
    size = 2 ** whole_number("n_qubits", n_qubits, 1, 32)
    require_memory(16.0 * size**2, f"A density matrix of {n_qubits} qubits", "Use fewer qubits.")
    vector = np.random.default_rng(seed).normal(size=(size, 2)) @ np.array([1, 1j])
    return np.asarray(vector / np.linalg.norm(vector))


def input_signal(model: ReservoirModel, inputs: Floats) -> Floats:
    """One series in [0, 1]: the first channel, or each input state's chance of |1⟩ on qubit 0."""
    if model.state_input:
        return np.asarray((1 - inputs[:, pauli_index("Z") - 1]) / 2)
    return inputs if inputs.ndim == 1 else inputs[:, 0]


def check_numbers(model: ReservoirModel) -> None:
    """Refuse input states where the processing capacity is to be measured."""
    if model.state_input:
        raise ValueError("Processing capacity is defined for uniform numbers, not input states.")


def without_reads(model: ReservoirModel) -> ReservoirModel:
    """The same dynamics, with the features taken once, after the whole step."""
    if model.feedback and Read() in model.step:  # which says where the feedback is taken
        model.require_channel()
    return model.with_stages(stage for stage in model.stages if stage != Read())


def tomography_runner(model: ReservoirModel, backend: Backend | None) -> Runner:
    """A runner whose features are the reservoir qubits' state after the whole step.

    They are its Pauli vector without the identity's entry. The backend is the exact one by default.
    """
    labels = sorted(pauli_observables(model.n_qubits, "all"), key=pauli_index)
    return (backend or make_backend("exact")).compile(without_reads(model), labels)


def pauli_vectors(features: Floats, trace: float = 1.0) -> Floats:
    """Whole Pauli vectors (time, 4ⁿ) from such features. A difference of states has trace 0."""
    return np.insert(features, 0, trace, axis=1)


def shows_whole_state(state: State) -> bool:
    """Whether ``data`` holds Pauli vectors. A backend of the user's own may keep anything there."""
    is_dense = state.data.shape[1] == 4**state.model.n_held_qubits
    return isinstance(state, ReservoirState | TwinState) and is_dense


def separation(one: RunResult, other: RunResult) -> float:
    """An upper bound on the trace distance of two runs under the same inputs, from now on.

    It covers the memory qubits and the residual history, whose largest trace distance no step can
    raise. By Cauchy–Schwarz, that is at most half the Euclidean distance of the Pauli vectors.
    Where the state is hidden, the largest distance of the runs' features stands in for it. Any
    gap in the values that are fed back is added.
    """
    if shows_whole_state(one.state):
        gaps = one.state.data - other.state.data
    else:
        gaps = one.features - other.features
    fed = np.subtract(one.state.feedback or 0, other.state.feedback or 0)
    return float((np.linalg.norm(gaps, axis=1).max() + np.abs(fed).sum()) / 2)
