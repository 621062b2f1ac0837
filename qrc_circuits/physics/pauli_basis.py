"""Pauli labels, and states and channels in the Pauli basis, where both are real.

A state of n qubits is the vector of all 4^n expectations Tr(ρ P). A label's position is the label
read as a base-4 number with I, X, Y, Z = 0, 1, 2, 3, so qubit 0 is the rightmost letter and the
lowest digit.
"""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.checks import Complexes, Floats

PAULIS = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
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
    n = array.shape[-1].bit_length() - 1
    paired = array.reshape(-1, *[2] * (2 * n)).transpose(_pairing(n))
    vectors = _on_each_qubit(PAULIS.conj().reshape(4, 4), paired, n)
    return np.ascontiguousarray(vectors.real).reshape(*array.shape[:-2], 4**n)


def to_density_matrix(vectors: ArrayLike) -> Complexes:
    """Turn vectors (…, 4^n) into Hermitian matrices (…, 2^n, 2^n)."""
    array = np.asarray(vectors, dtype=complex)
    n = array.shape[-1].bit_length() // 2
    paired = _on_each_qubit(PAULIS.reshape(4, 4).T / 2, array, n).reshape(-1, *[2] * (2 * n))
    return paired.transpose(np.argsort(_pairing(n))).reshape(*array.shape[:-1], 2**n, 2**n)


def transfer_matrix(kraus: Iterable[ArrayLike]) -> Floats:
    """The real matrix by which ρ → Σ K ρ K† acts on a state vector."""
    operators = [np.asarray(operator, dtype=complex) for operator in kraus]
    basis = to_density_matrix(np.eye(operators[0].size))
    return to_pauli_vector(sum(k @ basis @ k.conj().T for k in operators)).T


def as_density_matrices(states: Complexes, name: str) -> Complexes:
    """Check vectors (count, d) or matrices (count, d, d), and return matrices of trace 1."""
    matrices = states[:, :, None] * states[:, None].conj() if states.ndim == 2 else states
    traces = np.trace(matrices, axis1=1, axis2=2)
    valid = np.abs(matrices - matrices.conj().swapaxes(1, 2)).max(axis=(1, 2)) < _TOLERANCE
    valid &= np.abs(traces - 1) < _TOLERANCE
    if valid.all() and states.ndim == 3:
        valid = np.linalg.eigvalsh(matrices)[:, 0] > -_TOLERANCE
    if not valid.all():
        raise ValueError(
            f"{name.format(row=valid.argmin())} is not a quantum state: a vector must have norm 1, "
            "and a density matrix must be Hermitian with trace 1 and no negative eigenvalue."
        )
    return np.asarray(matrices / traces.real[:, None, None])


def _pairing(n: int) -> list[int]:
    """The axis order that puts each qubit's row and column bit side by side."""
    return [0, *(axis for qubit in range(1, n + 1) for axis in (qubit, n + qubit))]


def _on_each_qubit(matrix: Complexes, array: Complexes, n: int) -> Complexes:
    # Each pass transforms the top digit and moves it to the bottom, so n passes restore the order.
    for _ in range(n):
        array = array.reshape(-1, 4, 4 ** (n - 1)).swapaxes(1, 2).reshape(-1, 4) @ matrix.T
    return array
