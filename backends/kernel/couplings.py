"""A layer of commuting two-qubit rotations, at a cost that does not grow with their number.

Take the layer Π exp(−i θ_ij X_i X_j / 2), and write each qubit's I and X as I + X and I − X. In
that basis, the gate on i and j rotates the Y and Z of qubit i by ±θ_ij where qubit j is in I ± X,
and likewise with the two exchanged. So the whole layer is one rotation of each qubit i, by

    θ_i = Σ_j θ_ij σ_j,    σ_j = 1, −1, 0, 0 where qubit j is in I + X, I − X, Y, Z

That takes three maps for each qubit, of which the two changes of basis mostly merge with their
neighbours. YY and ZZ layers are the same with the Paulis in cyclic order.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, reduce

import numpy as np

from qrc_circuits.backends.kernel.parts import QUARTET_COST, KrausMap, LocalMap, Part
from qrc_circuits.backends.kernel.simd import BLOCK
from qrc_circuits.checks import Floats

_SIGMA = np.array([1.0, -1.0, 0.0, 0.0])
_LEAST_GATES_PER_QUBIT = 1.4


@dataclass(frozen=True, eq=False)
class ConditionalRotation:
    """The rotation of qubit i = ``target`` in a ``layer``, where ``angles[j]`` is θ_ij."""

    target: int
    angles: tuple[float, ...]
    layer: object
    cost = QUARTET_COST

    @cached_property
    def qubits(self) -> tuple[int, ...]:
        """The qubits that set the angle, and the target."""
        return (*(j for j, angle in enumerate(self.angles) if angle), self.target)

    @cached_property
    def data(self) -> Floats:
        """What ``loops.rotate`` reads: five blocks, then a cosine and a sine for each block.

        The five are: 1 where a place in a block stays as it is; the cosine and the sine of each
        place's angle; and those again with the sign that the place's partner is added with.
        """
        of_places, of_blocks = _total_angles(self.angles[:2]), _total_angles(self.angles[2:])
        signs = np.ones(BLOCK)
        if self.target < 2:
            digits = np.arange(BLOCK) // 4**self.target % 4
            signs = np.array([0.0, 0.0, -1.0, 1.0])[digits]
        moved, cos, sin = np.abs(signs), np.cos(of_places), np.sin(of_places)
        per_block = np.column_stack([np.cos(of_blocks), np.sin(of_blocks)]).ravel()
        return np.concatenate(
            [1 - moved, moved * cos, moved * sin, signs * cos, signs * sin, per_block]
        )


def _total_angles(angles: Sequence[float]) -> Floats:
    """Σ_j angles[j] σ_j for each of the 4^n values of these qubits' digits."""
    return reduce(np.add.outer, [angle * _SIGMA for angle in angles[::-1]], np.zeros(1)).ravel()


def with_conditional_rotations(parts: Sequence[Part]) -> Iterator[Part | ConditionalRotation]:
    """Replace each dense enough layer of fixed XX, YY or ZZ rotations."""
    replaced = cache(_replaced)
    layer: list[KrausMap] = []
    for part in parts:
        axis = part.axis if isinstance(part, KrausMap | LocalMap) else None
        if layer and axis != layer[0].axis:
            yield from replaced(tuple(layer))
            layer = []
        if axis and isinstance(part, KrausMap) and len(part.qubits) == 2:
            layer.append(part)
        else:
            yield part  # If a layer is open, this part has its axis and commutes with it.
    yield from replaced(tuple(layer))


def _replaced(layer: tuple[KrausMap, ...]) -> Sequence[Part | ConditionalRotation]:
    qubits = sorted({qubit for gate in layer for qubit in gate.qubits})
    if len(layer) <= _LEAST_GATES_PER_QUBIT * len(qubits):
        return layer
    angles = np.zeros((qubits[-1] + 1,) * 2)
    for gate in layer:
        angles[gate.qubits] += gate.angle
    angles = angles + angles.T
    into, back = zip(*(_basis_change(qubit, layer[0].axis) for qubit in qubits), strict=True)
    return [*into, *(ConditionalRotation(q, tuple(angles[q]), layer) for q in qubits), *back]


@cache
def _basis_change(qubit: int, axis: str) -> tuple[LocalMap, LocalMap]:
    """To I + A, I − A and the two Paulis that follow the axis A in cyclic order, and back."""
    identity, *paulis = np.eye(4)
    along, second, third = np.roll(paulis, -"XYZ".index(axis), axis=0)
    matrix = np.array([identity + along, identity - along, second, third])
    return LocalMap((qubit,), matrix[None]), LocalMap((qubit,), np.linalg.inv(matrix)[None])
