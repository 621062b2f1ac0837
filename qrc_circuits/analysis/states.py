"""What the diagnostics share: random states, a run's states, and the distance between two."""

from functools import cache

import numpy as np

from qrc_circuits.checks import Complexes, Floats, require_memory, whole_number
from qrc_circuits.execution import ReservoirState, State, TwinState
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


def without_reads(model: ReservoirModel) -> ReservoirModel:
    """The same dynamics, with the features taken once, after the whole step."""
    stages = [stage for stage in model.stages if stage != Read()]
    return ReservoirModel.from_stages(model.n_qubits, stages, model.memory)


def pauli_vectors(model: ReservoirModel, features: Floats) -> Floats:
    """The reservoir qubits' state in each row of the features of a runner that reads ``"all"``."""
    vectors = np.ones((len(features), 4**model.n_qubits))
    columns = _all_indices(model.n_qubits)
    vectors[:, columns] = features[:, -len(columns) :]
    return vectors


@cache
def _all_indices(n_qubits: int) -> list[int]:
    return [pauli_index(label) for label in pauli_observables(n_qubits, "all")]


def shows_whole_state(state: State) -> bool:
    """Whether ``data`` holds Pauli vectors. A backend of the user's own may keep anything there."""
    return isinstance(state, ReservoirState | TwinState)


def separation(first: State, second: State) -> float:
    """An upper bound on the trace distance of two runs under the same inputs, from now on.

    It covers the memory qubits and the residual history, whose largest trace distance no step can
    raise. By Cauchy–Schwarz, that is at most half the Euclidean distance of the Pauli vectors.
    """
    return float(np.linalg.norm(first.data - second.data, axis=1).max() / 2)
