"""Operators as immutable data: sums of Paulis, and stacks of matrices."""

import cmath
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.checks import Complexes, Integers
from qrc_circuits.physics.pauli_basis import pauli_index, support, to_density_matrix

PauliSum: TypeAlias = tuple[tuple[str, float], ...]
"""A Hermitian operator, as sorted pairs of a label and its coefficient."""

ComplexPauliSum: TypeAlias = tuple[tuple[str, complex], ...]
"""The same for any operator."""

OperatorLike: TypeAlias = Any
"""A Qiskit ``SparsePauliOp``, a mapping from labels to coefficients, or a list of such pairs."""


def complex_pauli_sum(name: str, operator: OperatorLike) -> ComplexPauliSum:
    """Read any operator, adding up repeated labels."""
    totals: dict[str, complex] = defaultdict(complex)
    try:
        pairs = operator.to_list() if hasattr(operator, "to_sparse_list") else operator
        # A file holds a coefficient as its real and its imaginary part.
        for label, *parts in pairs.items() if isinstance(pairs, Mapping) else pairs:
            if not isinstance(label, str) or not parts:
                raise TypeError
            totals[str(label)] += complex(*parts)
    except (TypeError, ValueError):
        raise ValueError(
            f"{name} must be a SparsePauliOp with numeric coefficients, or a mapping such as "
            f"{{'XZ': 0.5}}; got {operator!r}. SparsePauliOp.from_operator converts a matrix."
        ) from None
    if not totals:
        raise ValueError(f"{name} has no terms; give at least one, even with coefficient 0.")
    for label, total in totals.items():
        if not cmath.isfinite(total):
            raise ValueError(f"{name} has the coefficient {total} on {label}; it must be finite.")
    return tuple(sorted(totals.items()))


def pauli_sum(name: str, operator: OperatorLike) -> PauliSum:
    """Read a Hermitian operator."""
    terms = complex_pauli_sum(name, operator)
    for label, total in terms:
        if abs(total.imag) > 1e-12 * max(1.0, abs(total.real)):
            raise ValueError(
                f"{name} is not Hermitian: the coefficient of {label} is {total}; it must be real."
            )
    return tuple((label, total.real) for label, total in terms)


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
    vector = np.zeros(4 ** len(qubits), complex)
    for label, coefficient in operator:
        vector[pauli_index("".join(label[-1 - qubit] for qubit in reversed(qubits)))] += coefficient
    return to_density_matrix(vector * 2 ** len(qubits))


def apply_gate(gate: Complexes, matrices: Complexes, positions: Sequence[int]) -> Complexes:
    """The products gate · matrix, where the gate acts on some of the qubits of a matrix's rows.

    ``gate`` is (…, 2^k, 2^k) and ``matrices`` (…, 2^n, columns), and their leading axes broadcast.
    ``positions`` says which of the n qubits the gate's qubit 0, 1, … are.
    """
    *batch, size, columns = matrices.shape
    order, back = _row_orders(size, tuple(positions))
    product = gate @ matrices.take(order, axis=-2).reshape(*batch, gate.shape[-1], -1)
    return product.reshape(*product.shape[:-2], size, columns).take(back, axis=-2)


@lru_cache(maxsize=256)
def _row_orders(size: int, positions: tuple[int, ...]) -> tuple[Integers, Integers]:
    """The order of rows in which these qubits are the highest, and the order that undoes it."""
    rows = np.arange(size)
    order = np.lexsort([rows >> position & 1 for position in positions])
    return order, order.argsort()


@dataclass(frozen=True, repr=False)
class Matrices:
    """Square complex matrices of one size, which can be compared and hashed."""

    data: bytes
    size: int

    @classmethod
    def of(cls, matrices: ArrayLike) -> "Matrices":
        """Copy an array of shape (count, size, size)."""
        array = np.asarray(matrices, dtype=complex) + 0.0
        return cls(array.tobytes(), array.shape[2])

    @property
    def array(self) -> Complexes:
        """A read-only array of shape (count, size, size)."""
        return np.frombuffer(self.data, complex).reshape(-1, self.size, self.size)

    def __repr__(self) -> str:
        return f"<{len(self.array)} matrices of size {self.size}>"


def plain(value: Any) -> Any:
    """A field as JSON holds it. ``read_channel`` reads matrices back."""
    if isinstance(value, Matrices):
        return {"real": value.array.real.tolist(), "imag": value.array.imag.tolist()}
    return value
