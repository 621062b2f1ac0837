"""The model's channels as matrices, which the gate versions are tested against."""

import numpy as np

from qrc_circuits.checks import Complexes
from qrc_circuits.physics.memory import AncillaMemory
from qrc_circuits.physics.pauli_basis import PAULIS


def damping_kraus(probability: float) -> Complexes:
    """Kraus operators of decay from |1⟩ to |0⟩ with this probability."""
    stay, decay = np.sqrt(1 - probability), np.sqrt(probability)
    return np.array([[[1, 0], [0, stay]], [[0, decay], [0, 0]]], dtype=complex)


def depolarizing_kraus(strength: float) -> Complexes:
    """Kraus operators of ρ → (1 − Ω) ρ + Ω I/2."""
    weights = np.sqrt([1 - 3 * strength / 4, *[strength / 4] * 3])
    return np.asarray(weights[:, None, None] * PAULIS)


def memory_kraus(memory: AncillaMemory) -> Complexes:
    """Kraus operators of the channel on one memory qubit."""
    kraus = damping_kraus if memory.channel == "damping" else depolarizing_kraus
    return kraus(memory.strength)


def partial_swap_matrix(angle: float) -> Complexes:
    """cos η · I + i sin η · SWAP."""
    return np.asarray(np.cos(angle) * np.eye(4) + 1j * np.sin(angle) * np.eye(4)[[0, 2, 1, 3]])
