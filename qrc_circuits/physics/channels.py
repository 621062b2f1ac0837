"""Channels as Kraus operators, which the gate versions are tested against."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from qrc_circuits.checks import Complexes, refuse_unknown
from qrc_circuits.physics.operators import Matrices
from qrc_circuits.physics.pauli_basis import PAULIS

MAX_MATRIX_QUBITS = 10
"""The most qubits of a gate or channel that is given as matrices."""


def damping_kraus(probability: float) -> Complexes:
    """Decay from |1⟩ to |0⟩ with this probability."""
    stay, decay = np.sqrt(1 - probability), np.sqrt(probability)
    return np.array([[[1, 0], [0, stay]], [[0, decay], [0, 0]]], dtype=complex)


RESET = damping_kraus(1)


def in_part(kraus: Complexes, strength: float) -> Complexes:
    """ρ → (1 − strength) ρ + strength · C(ρ), where C is the channel of ``kraus``."""
    if strength == 1:
        return kraus
    idle = np.sqrt(1 - strength) * np.eye(kraus.shape[1])
    return np.array([idle, *np.sqrt(strength) * kraus])


NAMED_CHANNELS: dict[str, Callable[[float], Complexes]] = {
    "depolarizing": partial(in_part, PAULIS / 2),  # to I/2
    "damping": damping_kraus,
    "dephasing": partial(in_part, PAULIS[[0, 3]] / np.sqrt(2)),  # to diag(ρ)
}
"""The Kraus operators of each, by its strength."""


def measurement_kraus(basis: str = "Z", strength: float = 1.0) -> Complexes:
    """√((1 ± strength · P) / 2), for the outcomes +1 and −1."""
    projectors = (PAULIS[0] + np.multiply.outer([1, -1], PAULIS["IXYZ".index(basis)])) / 2
    likely, unlikely = np.sqrt((1 + strength) / 2), np.sqrt((1 - strength) / 2)
    return np.asarray(likely * projectors + unlikely * projectors[::-1])


def controlled_kraus(kraus: Complexes, value: int) -> Complexes:
    """The channel that acts only if one more qubit, the highest, is in the level ``value``."""
    met, unmet = np.diag(np.eye(2)[value]), np.diag(np.eye(2)[1 - value])
    operators = np.asarray(np.kron(met, kraus), dtype=complex)
    operators[0] += np.kron(unmet, np.eye(kraus.shape[1]))
    return operators


def partial_swap_matrix(angle: float) -> Complexes:
    """cos η · I + i sin η · SWAP."""
    return np.asarray(np.cos(angle) * np.eye(4) + 1j * np.sin(angle) * np.eye(4)[[0, 2, 1, 3]])


def fewest_kraus(kraus: Complexes) -> Complexes:
    """The same channel with as few operators as it can have, the weightiest first."""
    if len(kraus) == 1:
        return kraus
    _, sizes, directions = np.linalg.svd(kraus.reshape(len(kraus), -1), full_matrices=False)
    # An operator this small has a weight under 1e-16.
    return np.asarray((sizes[:, None] * directions)[sizes > 1e-8].reshape(-1, *kraus.shape[1:]))


def read_channel(channel: Any) -> Complexes:
    """The Kraus operators of a Qiskit channel, gate or noise error, or of a list of matrices.

    A mapping is the form in which a file holds them.
    """
    if isinstance(channel, Matrices):
        return channel.array
    if isinstance(channel, Mapping) and "real" in channel:
        refuse_unknown(channel, ("real", "imag"), "a matrix")
        return np.asarray(channel["real"] + 1j * np.asarray(channel["imag"], float))
    from qiskit.exceptions import QiskitError
    from qiskit.quantum_info import Kraus

    if (getattr(channel, "num_qubits", None) or 0) > MAX_MATRIX_QUBITS:
        raise ValueError(f"it acts on more than {MAX_MATRIX_QUBITS} qubits; give it in parts")
    try:
        if isinstance(channel, list | tuple | np.ndarray):
            matrices = np.asarray(channel, dtype=complex)
            channel = list(matrices) if matrices.ndim == 3 else matrices
        kraus = Kraus(channel).data
    except (QiskitError, TypeError, ValueError, IndexError, np.linalg.LinAlgError):
        raise ValueError(
            f"it takes a Qiskit channel, such as Kraus or SuperOp, or a gate; got {channel!r}"
        ) from None
    if isinstance(kraus, tuple):  # Qiskit's form for maps that have no Kraus operators
        raise ValueError("it is not completely positive; check its Choi matrix")
    return np.array(kraus, dtype=complex)


def checked_channel(kraus: Complexes, n_qubits: int) -> Matrices:
    """The operators as immutable data, unless they are not a channel on so many qubits."""
    size = 2**n_qubits
    if kraus.shape[1:] != (size, size):
        raise ValueError(
            f"its matrices have the shape {kraus.shape[1:]}, and {n_qubits} qubit(s) need "
            f"{size, size}; list one qubit for each that it acts on"
        )
    stacked = kraus.reshape(-1, size)
    excess = np.abs(stacked.conj().T @ stacked - np.eye(size)).max()
    if not excess < 1e-8:
        raise ValueError(
            f"it is not trace preserving, as Σ K†K differs from the identity by {excess:.2g}; add "
            "the missing Kraus operators, or rescale them"
        )
    return Matrices.of(kraus)
