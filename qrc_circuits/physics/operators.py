"""Operators as immutable data: sums of Paulis, and stacks of matrices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.checks import Complexes, refuse_unknown
from qrc_circuits.physics.pauli_basis import PAULIS, support

PauliSum: TypeAlias = tuple[tuple[str, float], ...]
"""A Hermitian operator, as sorted pairs of a label and its coefficient."""

ComplexPauliSum: TypeAlias = tuple[tuple[str, complex], ...]
"""The same for any operator."""

OperatorLike: TypeAlias = Any
"""A Qiskit ``SparsePauliOp``, a mapping from labels to coefficients, or a list of such pairs."""


def complex_pauli_sum(name: str, operator: OperatorLike) -> ComplexPauliSum:
    """Read any operator, adding up repeated labels."""
    totals: dict[str, complex] = {}
    try:
        pairs = operator.to_list() if hasattr(operator, "to_sparse_list") else operator
        for label, coefficient in pairs.items() if isinstance(pairs, Mapping) else pairs:
            if not isinstance(label, str):
                raise TypeError
            totals[str(label)] = totals.get(label, 0) + complex(coefficient)
    except (TypeError, ValueError):
        raise ValueError(
            f"{name} must be a SparsePauliOp with numeric coefficients, or a mapping such as "
            f"{{'XZ': 0.5}}; got {operator!r}. SparsePauliOp.from_operator converts a matrix."
        ) from None
    if not totals:
        raise ValueError(f"{name} has no terms; give at least one, even with coefficient 0.")
    for label, total in totals.items():
        if not np.isfinite(total):
            raise ValueError(f"{name} has the coefficient {total} on {label}; it must be finite.")
    return tuple((label, total + 0.0) for label, total in sorted(totals.items()))


def pauli_sum(name: str, operator: OperatorLike) -> PauliSum:
    """Read a Hermitian operator."""
    terms = complex_pauli_sum(name, operator)
    for label, total in terms:
        if abs(total.imag) > 1e-12 * max(1.0, abs(total.real)):
            raise ValueError(
                f"{name} is not Hermitian: the coefficient of {label} is {total}; it must be real."
            )
    return tuple((label, total.real + 0.0) for label, total in terms)


def is_operator(value: object) -> bool:
    """Whether ``value`` is one operator, and not a list of them."""
    return isinstance(value, Mapping) or hasattr(value, "to_sparse_list")


def operator_list(name: str, operators: OperatorLike) -> Sequence[OperatorLike]:
    """One operator, or a list of them, as a list."""
    if is_operator(operators):
        return [operators]
    if not isinstance(operators, list | tuple):
        raise ValueError(f"{name} must be an operator or a list of operators; got {operators!r}.")
    return operators


def qubits_of(operator: ComplexPauliSum) -> tuple[int, ...]:
    """The qubits on which an operator is not the identity, in rising order."""
    return tuple(sorted({qubit for label, c in operator if c for qubit in support(label)}))


def local_matrix(operator: ComplexPauliSum, qubits: Sequence[int]) -> Complexes:
    """The matrix of an operator that acts only on ``qubits``, of which the first is lowest."""
    matrix = np.zeros((2 ** len(qubits), 2 ** len(qubits)), np.complex128)
    for label, coefficient in operator:
        factors: list[Any] = [PAULIS["IXYZ".index(label[-1 - qubit])] for qubit in reversed(qubits)]
        matrix += coefficient * reduce(np.kron, [np.eye(1), *factors])
    return matrix


def apply_gate(gate: Complexes, matrices: Complexes, positions: Sequence[int]) -> Complexes:
    """The products gate · matrix, where the gate acts on some of the qubits of a matrix's rows.

    ``gate`` is (…, 2^k, 2^k) and ``matrices`` (…, 2^n, columns), and their leading axes broadcast.
    ``positions`` says which of the n qubits the gate's qubit 0, 1, … are.
    """
    *batch, size, columns = matrices.shape
    axes, front = [-2 - at for at in reversed(positions)], -size.bit_length()
    first = range(front, front + len(positions))
    rows = np.moveaxis(matrices.reshape(*batch, *[2] * (-front - 1), columns), axes, first)
    product = gate @ rows.reshape(*batch, gate.shape[-1], -1)
    wide = product.shape[:-2]
    product = np.moveaxis(product.reshape(*wide, *rows.shape[front:]), first, axes)
    return product.reshape(*wide, size, columns)


@dataclass(frozen=True, repr=False)
class Matrices:
    """Square complex matrices of one size, which can be compared and hashed."""

    data: bytes
    size: int

    @classmethod
    def of(cls, matrices: ArrayLike) -> "Matrices":
        """Copy an array of shape (count, size, size)."""
        array = np.asarray(matrices, dtype=complex) + 0.0
        if array.ndim != 3 or array.shape[1] != array.shape[2] or not array.size:
            raise ValueError(f"its matrices must be square; got the shape {array.shape}")
        return cls(array.tobytes(), array.shape[2])

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Matrices":
        """The inverse of ``to_dict``."""
        refuse_unknown(data, ("real", "imag"), "a matrix")
        return cls.of(np.asarray(data["real"], float) + 1j * np.asarray(data["imag"], float))

    @property
    def array(self) -> Complexes:
        """A read-only array of shape (count, size, size)."""
        return np.frombuffer(self.data, complex).reshape(-1, self.size, self.size)

    def to_dict(self) -> dict[str, Any]:
        """The matrices as plain data."""
        return {"real": self.array.real.tolist(), "imag": self.array.imag.tolist()}

    def __repr__(self) -> str:
        return f"<{len(self.array)} matrices of size {self.size}>"
