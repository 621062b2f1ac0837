"""Pauli labels, and states and channels in the Pauli basis, where both are real.

A state of n qubits is the vector of all 4^n expectations Tr(ρ P). A label's position is the label
read as a base-4 number with I, X, Y, Z = 0, 1, 2, 3, so qubit 0 is the rightmost letter and the
lowest digit.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.checks import Complexes, Floats

PAULIS = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
_FROM_DIGIT = PAULIS.reshape(4, 4) / 2
_TO_DIGIT = np.linalg.inv(_FROM_DIGIT)
_TOLERANCE = 1e-6  # admits states in single precision
_DIGITS = str.maketrans("IXYZ", "0123")


def pauli_label(n_qubits: int, letters: Mapping[int, str]) -> str:
    """The label that has ``letters[q]`` on qubit q and the identity elsewhere."""
    return "".join(letters.get(qubit, "I") for qubit in reversed(range(n_qubits)))


def support(label: str) -> dict[int, str]:
    """The inverse of ``pauli_label``: the letter on each qubit that has one."""
    return {qubit: letter for qubit, letter in enumerate(reversed(label)) if letter != "I"}


def check_label(label: object, n_qubits: int) -> str:
    """Return ``label`` if it is a Pauli label on ``n_qubits`` qubits."""
    if not isinstance(label, str) or not label or label.strip("IXYZ"):
        raise ValueError(f"A Pauli label is a string of the letters I, X, Y and Z; got {label!r}.")
    if len(label) != n_qubits:
        raise ValueError(
            f"The Pauli label {label!r} has length {len(label)}, but the reservoir has "
            f"{n_qubits} qubits; give one letter per qubit, with qubit 0 rightmost."
        )
    return str(label)


def pauli_index(label: str) -> int:
    """The position of a Pauli in a state vector."""
    return int(label.translate(_DIGITS), 4)


def ground_state(n_qubits: int) -> Floats:
    """The vector of |0…0⟩."""
    vector = np.ones(1)
    for _ in range(n_qubits):
        vector = np.outer(vector, [1.0, 0.0, 0.0, 1.0]).ravel()
    return vector


def to_pauli_vector(matrices: ArrayLike) -> Floats:
    """Turn Hermitian matrices (…, 2^n, 2^n) into vectors (…, 4^n)."""
    array = np.asarray(matrices, dtype=complex)
    *batch, _, size = array.shape
    count = math.prod(batch)
    while size := size // 2:  # The top qubit's row and column become the lowest digit so far.
        blocks = array.reshape(count, 2, size, 2, size, -1).transpose(1, 3, 0, 2, 4, 5)
        array = blocks.reshape(4, -1).T @ _TO_DIGIT
    return np.ascontiguousarray(array.real).reshape(*batch, -1)


def to_density_matrix(vectors: ArrayLike) -> Complexes:
    """Turn vectors (…, 4^n) into Hermitian matrices (…, 2^n, 2^n)."""
    array = np.asarray(vectors, dtype=complex)
    *batch, length = array.shape
    count, size = math.prod(batch), 1
    while size**2 < length:  # The lowest digit becomes the row and column of a new top qubit.
        blocks = array.reshape(-1, 4) @ _FROM_DIGIT
        array = blocks.reshape(count, size, size, -1, 2, 2).transpose(0, 4, 1, 5, 2, 3)
        size *= 2
    return array.reshape(*batch, size, size)


def transfer_matrix(kraus: Iterable[Any]) -> Floats:
    """The real matrix by which ρ → Σ K ρ K† acts on a state vector."""
    operators = np.array(list(kraus))
    basis = to_density_matrix(np.eye(operators[0].size))
    return to_pauli_vector(sum(k @ basis @ k.conj().T for k in operators)).T


def as_density_matrices(states: Complexes, name: str) -> Complexes:
    """Check vectors (count, d) or matrices (count, d, d), and return matrices of trace 1."""
    matrices = states[:, :, None] * states[:, None].conj() if states.ndim == 2 else states
    traces = np.einsum("kii->k", matrices)
    valid = np.abs(matrices - matrices.conj().mT).max(axis=(1, 2)) < _TOLERANCE
    valid &= np.abs(traces - 1) < _TOLERANCE
    if valid.all() and states.ndim == 3:
        valid = np.linalg.eigvalsh(matrices)[:, 0] > -_TOLERANCE
    if not valid.all():
        raise ValueError(
            f"{name.format(row=valid.argmin())} is not a quantum state: a vector must have norm 1, "
            "and a density matrix must be Hermitian with trace 1 and no negative eigenvalue."
        )
    return np.asarray(matrices / traces.real[:, None, None])
