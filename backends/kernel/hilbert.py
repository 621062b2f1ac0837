"""Channels that are quicker on the density matrix than in the Pauli basis: wide or long ones.

A Hermitian ρ is held as the real matrix M = Re ρ + Im ρ. Each Pauli is i^y times a real product of
one-qubit matrices, where y counts its Ys, so M is a sign and one-qubit maps away from the Pauli
vector. For K = X + iY, the M of K ρ K† is (X M + Y Mᵀ) Xᵀ + (Y M − X Mᵀ) Yᵀ, which takes three
quarters of the work of the complex product.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import groupby

import numpy as np

from qrc_circuits.backends.kernel.maps import BlockMap, count_ys, in_strips, whole_map
from qrc_circuits.backends.kernel.parts import PASS_COST, KrausMap, LocalMap, Part, Readout
from qrc_circuits.backends.kernel.simd import BLOCK
from qrc_circuits.checks import Complexes, Floats, Integers, require_memory
from qrc_circuits.physics.pauli_basis import PAULIS, to_density_matrix, to_pauli_vector

_LEAST_QUBITS = 4  # whose matrices fill a strip
_MOST_FOLDED = 2**23  # entries of a matrix that reads features


@dataclass(frozen=True, eq=False)
class Conjugation:
    """Kraus operators (operator, 2^n, 2^n) on the lowest n qubits, applied to the matrix M."""

    qubits: tuple[int, ...]
    kraus: Complexes
    cost: float

    @cached_property
    def factors(self) -> Floats:
        """The right-hand factors of the two products of ``products.conjugate``, end to end."""
        pairs = [(operator.real.T, operator.imag.T) for operator in self.kraus]
        first = np.hstack([np.block([[x, y], [y, -x]]) for x, y in pairs])
        second = np.stack([half for pair in pairs for half in pair], axis=1)
        return np.concatenate([in_strips(first), in_strips(second.reshape(-1, len(second)))])

    @property
    def places(self) -> Integers:
        """Each column's number, with its bits read as digits in base 4."""
        return np.array([int(f"{column:b}", 4) for column in range(self.kraus.shape[1])])


@dataclass(frozen=True, eq=False)
class Signs:
    """Multiply each Pauli of the lowest qubits by Re i^y + Im i^y."""

    qubits: tuple[int, ...]
    cost = PASS_COST

    @cached_property
    def blocks(self) -> BlockMap:
        """The map as the compiled loops read it."""
        ys = count_ys(np.arange(4 ** len(self.qubits)))
        signs = np.where(ys % 4 < 2, 1.0, -1.0).reshape(-1, 1, BLOCK)
        return whole_map(np.array([0]), np.arange(len(signs))[:, None], signs)


@dataclass(frozen=True, eq=False)
class FoldedReadouts:
    """The features of later readouts, taken now as v · ``matrix`` on the lowest qubits.

    After a unitary U, ⟨P⟩ is ⟨U† P U⟩ before it. So a column of ``matrix`` (entry, feature) holds
    the Pauli coefficients of U† P U. Columns of zeros follow, up to a whole block.
    """

    qubits: tuple[int, ...]
    n_features: int
    matrix: Floats
    cost = PASS_COST


def _conjugation_cost(n_qubits: int, n_operators: int) -> float:
    """The cost of a conjugation, with both changes of basis."""
    return float(2 * n_operators * 2**n_qubits + 8 * n_qubits + 40)


def join_unitaries(
    parts: Sequence[Part], n_qubits: int, indices: Integers
) -> Iterator[Part | FoldedReadouts]:
    """Multiply out each run of fixed gates on the reservoir qubits that is long enough to gain.

    Few enough observables are carried back through the run, so that readouts do not cut it.
    """
    width, joined_cost = 4**n_qubits, _conjugation_cost(n_qubits, 1)
    few = len(indices) < joined_cost / 2 and indices.max() < width
    count = sum(isinstance(part, Readout) for part in parts)
    folds = few and count * len(indices) * width <= _MOST_FOLDED

    def joins(part: Part) -> bool:
        if isinstance(part, KrausMap):
            return len(part.kraus) == 1 and max(part.qubits) < n_qubits
        return folds and isinstance(part, Readout)

    for is_run, group in groupby(parts, key=joins):
        run = list(group)
        # What joining saves on each gate, and what it adds to each readout.
        savings = (
            min(_local_cost(part), joined_cost) if isinstance(part, KrausMap) else -len(indices) / 2
            for part in run
        )
        gains = is_run and n_qubits >= _LEAST_QUBITS and sum(savings) > joined_cost
        yield from _multiplied(run, n_qubits, indices) if gains else run


def lower(part: KrausMap, n_qubits: int) -> Sequence[LocalMap | Signs | Conjugation]:
    """A channel in the Pauli basis, or on the matrix of the lowest qubits if that is quicker."""
    n = max(n_qubits, max(part.qubits) + 1)
    cost = _conjugation_cost(n, len(part.kraus))
    if n < _LEAST_QUBITS or _local_cost(part) <= cost:
        require_memory(64 * 16.0 ** len(part.qubits), "A wide channel", "Give it in parts.")
        return [part.local]
    require_memory(160 * len(part.kraus) * 4.0**n, "A wide channel", "Give it in parts.")
    qubits = tuple(range(n))
    kraus = part.after(np.eye(2**n, dtype=complex)[None], qubits)
    into, back = zip(*map(_basis_change, qubits), strict=True)
    return [_signs(qubits), *into, Conjugation(qubits, kraus, cost), *back, _signs(qubits)]


def _local_cost(part: KrausMap) -> float:
    """About its cost in the Pauli basis, without building a wide matrix to find out."""
    if part.axis or len(part.qubits) == 1:
        return 1.5  # as it will mostly be merged, or be part of a layer
    return part.local.cost if len(part.qubits) <= 3 else 4.0 ** len(part.qubits)


def _multiplied(run: list[Part], n_qubits: int, indices: Integers) -> list[Part | FoldedReadouts]:
    """The readouts between the gates, folded; the gates' product; and the readouts after them."""
    qubits, size = tuple(range(n_qubits)), 2**n_qubits
    last = max(at for at, part in enumerate(run) if isinstance(part, KrausMap))
    unitary, columns = np.eye(size, dtype=complex)[None], []
    for part in run[: last + 1]:
        if isinstance(part, KrausMap):
            unitary = part.after(unitary, qubits)
        else:
            paulis = to_density_matrix(indices[:, None] == np.arange(size**2))
            columns.append(to_pauli_vector(unitary[0].conj().T @ paulis @ unitary[0]).T)
    joined: list[Part | FoldedReadouts] = [KrausMap(qubits, unitary), *run[last + 1 :]]
    if columns:
        matrix = np.hstack(columns)
        padded = np.pad(matrix, [(0, 0), (0, -matrix.shape[1] % BLOCK)])
        joined.insert(0, FoldedReadouts(qubits, matrix.shape[1], padded))
    return joined


_signs = cache(Signs)


@cache
def _basis_change(qubit: int) -> tuple[LocalMap, LocalMap]:
    """From a qubit's I, X, Y, Z to the four entries of its 2 × 2 matrix, and back."""
    entries = (PAULIS.real + PAULIS.imag).reshape(4, 4)
    return LocalMap((qubit,), entries.T[None] / 2), LocalMap((qubit,), entries[None])
