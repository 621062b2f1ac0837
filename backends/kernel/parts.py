"""What the kernel is given: a step as a list of linear maps on a Pauli vector.

The exact backend makes them from a model's stages, and the fused backend from a circuit's gates.
In every list of qubits here, the first is the lowest digit of a matrix.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, TypeAlias

import numpy as np

from qrc_circuits.backends.kernel.maps import (
    ROUND_OFF,
    BlockMap,
    block_map,
    mixes_quartets,
    quartet_map,
)
from qrc_circuits.backends.kernel.simd import BLOCK
from qrc_circuits.checks import Complexes, Floats, Integers
from qrc_circuits.physics.channels import RESET, measurement_kraus
from qrc_circuits.physics.expressions import Expression
from qrc_circuits.physics.instructions import standard_gates
from qrc_circuits.physics.operators import apply_gate
from qrc_circuits.physics.pauli_basis import transfer_matrix

PASS_COST, QUARTET_COST = 3.0, 1.8
"""The cost of a sparse map before its entries, and that of a map that ``mixes_quartets``."""

PROJECTIONS = np.array([transfer_matrix([np.diag(level)]) for level in np.eye(2)])
"""The maps of finding a qubit in |0⟩, and in |1⟩."""

_AXES = {"rx": "X", "ry": "Y", "rz": "Z", "rxx": "X", "ryy": "Y", "rzz": "Z"}


@dataclass(frozen=True)
class Outcomes:
    """As a map's weights: it measures ``bits``, and has a matrix for each of their outcomes.

    The matrices add up to the channel. They go 00, 01, 10, 11, with the first bit on the left.
    """

    bits: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class LocalMap:
    """Σ_j weight j · matrices[j], as Pauli transfer matrices (j, 4^k, 4^k) on k qubits.

    Weight 0 is 1. With an angle as ``weights``, its cosine and sine follow, and with ``"inputs"``
    the input channels. A rotation about X, Y or Z on each of its qubits has that ``axis``.
    ``rotation`` names the Qiskit gate whose angle ``weights`` is.
    """

    qubits: tuple[int, ...]
    matrices: Floats
    weights: Expression | Outcomes | Literal["inputs"] | None = None
    axis: str | None = None
    rotation: str | None = None

    def on(self, qubits: Sequence[int]) -> Floats:
        """The matrices on a wider or reordered list of qubits."""
        if tuple(qubits) == self.qubits:
            return self.matrices
        order = [*self.qubits, *(q for q in qubits if q not in self.qubits)]
        k, rest = len(order), np.eye(4 ** (len(order) - len(self.qubits)))
        wide: Floats = np.einsum("ab,jcd->jacbd", rest, self.matrices)  # I ⊗ matrix
        # With an axis for each digit, the highest first, the digits are put in the order asked for.
        axes = [k - order.index(q) for q in reversed(qubits)]
        wide = wide.reshape(-1, *[4] * 2 * k).transpose(0, *axes, *(k + axis for axis in axes))
        return wide.reshape(-1, 4**k, 4**k)

    def then(self, later: "LocalMap") -> "LocalMap":
        """This map followed by another. If both have weights, those must be ``Outcomes``."""
        qubits = tuple(sorted({*self.qubits, *later.qubits}))
        weights = self.weights or later.weights
        if isinstance(self.weights, Outcomes) and isinstance(later.weights, Outcomes):
            weights = Outcomes(self.weights.bits + later.weights.bits)
        products = later.on(qubits) @ self.on(qubits)[:, None]
        return LocalMap(qubits, products.reshape(-1, *products.shape[2:]), weights)

    @cached_property
    def in_quartets(self) -> bool:
        """Whether it can take the quickest loop."""
        return mixes_quartets(self.matrices)

    @cached_property
    def cost(self) -> float:
        """The time to apply it to a block, where each non-zero of a sparse row costs 1."""
        if self.in_quartets:
            return QUARTET_COST
        used = np.abs(self.matrices).max(axis=0) > ROUND_OFF
        return PASS_COST + int(np.count_nonzero(used)) / len(used)

    @cached_property
    def blocks(self) -> BlockMap:
        """The map as the compiled loops read it."""
        return (quartet_map if self.in_quartets else block_map)(self.matrices, self.qubits)


@dataclass(frozen=True, eq=False)
class KrausMap:
    """ρ → Σ K ρ K†, with ``kraus`` (K, 2^k, 2^k). A rotation has its ``axis`` and ``angle``."""

    qubits: tuple[int, ...]
    kraus: Complexes
    axis: str | None = None
    angle: float = 0.0

    @cached_property
    def local(self) -> LocalMap:
        """The same channel in the Pauli basis, where it takes 16^qubits numbers."""
        return LocalMap(self.qubits, transfer_matrix(self.kraus)[None], None, self.axis)

    def after(self, kraus: Complexes, qubits: Sequence[int]) -> Complexes:
        """The operators of this channel after ``kraus``, whose rows are those of ``qubits``."""
        product = apply_gate(self.kraus[:, None], kraus, [qubits.index(q) for q in self.qubits])
        return product.reshape(-1, *kraus.shape[1:])


class Generator(ABC):
    """exp(L(s)) on the lowest qubits, as a Chebyshev expansion in L that runs several times over.

    Attributes
    ----------
    blocks, expansion
        The map whose weights make it a multiple of L, and the coefficients of the expansion.
    least_repeats
        How many times it runs at an input in [0, 1].
    frequencies
        For each input channel that it reads, a bound on how fast the exponential oscillates in s.
    """

    qubits: tuple[int, ...]
    blocks: BlockMap
    expansion: Floats
    least_repeats: int
    frequencies: Floats

    @cached_property
    def expansion_cost(self) -> float:
        """The cost of one repeat: a sparse map for each term."""
        entries_per_row = len(self.blocks.entries) / (self.blocks.bits // BLOCK + 1)
        return (PASS_COST + entries_per_row) * len(self.expansion)

    @property
    def cost(self) -> float:
        """That of all repeats, at an input in [0, 1]."""
        return self.expansion_cost * self.least_repeats

    @abstractmethod
    def repeats(self, inputs: Floats) -> Integers:
        """How many times the expansion runs at each input."""

    @abstractmethod
    def weights(self, inputs: Floats) -> Floats:
        """For each input, the repeats, and then the map's weights for 1 and for each channel."""

    @abstractmethod
    def matrix(self, value: Floats) -> Floats:
        """The dense exponential at one input, in a time that hardly depends on the repeats."""


@dataclass(frozen=True, eq=False)
class Readout:
    """The place where the features are taken. It waits for these qubits."""

    qubits: tuple[int, ...]
    cost = PASS_COST


Part: TypeAlias = LocalMap | KrausMap | Generator | Readout


@lru_cache(maxsize=8192)
def gate_part(
    name: str, qubits: tuple[int, ...], parameters: tuple[float | Expression, ...] = ()
) -> LocalMap | KrausMap:
    """A standard Qiskit gate, a reset or a measurement. Equal gates give the same object."""
    if name in ("reset", "measure"):
        return KrausMap(qubits, RESET if name == "reset" else measurement_kraus())
    kind, axis = standard_gates()[name].base_class, _AXES.get(name)
    match parameters:
        case [Expression() as angle]:
            return LocalMap(qubits, _rotation_matrices(name), angle, axis, name)
        case [float(angle)] if axis:
            return KrausMap(qubits, kind(angle).to_matrix()[None], axis, angle)
    return KrausMap(qubits, kind(*parameters).to_matrix()[None])


@lru_cache
def _rotation_matrices(name: str) -> Floats:
    """The parts of a rotation that go with 1, cos θ and sin θ."""
    kind = standard_gates()[name].base_class
    zero, quarter, half = (transfer_matrix([kind(t).to_matrix()]) for t in (0, np.pi / 2, np.pi))
    return np.array([zero + half, zero - half, 2 * quarter - zero - half]) / 2
