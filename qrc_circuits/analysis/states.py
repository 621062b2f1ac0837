"""Random initial states, and the distance between two runs' states."""

import numpy as np

from qrc_circuits.checks import Complexes, require_memory, whole_number
from qrc_circuits.execution import State

Seed = int | np.random.Generator | None


def random_state(n_qubits: int, seed: Seed = None) -> Complexes:
    """Draw a state vector uniformly (from the Haar measure)."""
    size = 2 ** whole_number("n_qubits", n_qubits, 1, 32)
    require_memory(16.0 * size**2, f"A density matrix of {n_qubits} qubits", "Use fewer qubits.")
    vector = np.random.default_rng(seed).normal(size=(size, 2)) @ np.array([1, 1j])
    return np.asarray(vector / np.linalg.norm(vector))


def separation(first: State, second: State) -> float:
    """An upper bound on the trace distance of two runs under the same inputs, from now on.

    It covers the memory qubits and the residual history, whose largest trace distance no step can
    raise. By Cauchy–Schwarz, that is at most half the Euclidean distance of the Pauli vectors.
    """
    return float(np.linalg.norm(first.data - second.data, axis=1).max() / 2)
