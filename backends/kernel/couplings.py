"""A layer of commuting two-qubit rotations, at a cost that does not grow with their number.

Take XX rotations, and write each qubit's I and X as I + X and I − X. In that basis, a rotation of
qubits i and j turns the Y and Z of qubit i by ±θ where qubit j is in I ± X, and likewise with the
two exchanged. So the whole layer is one turn of each qubit, by an angle that the others set.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, reduce

import numpy as np

from qrc_circuits.backends.kernel.parts import KrausMap, LocalMap, Part
from qrc_circuits.backends.kernel.simd import LANES
from qrc_circuits.checks import Floats

_SIGNS = np.array([1.0, -1.0, 0.0, 0.0])
_LEAST_GATES_PER_QUBIT = 1.4


@dataclass(frozen=True, eq=False)
class Turn:
    """One qubit's turn in a layer. ``angles[j]`` is that of its rotation with qubit j."""

    target: int
    angles: tuple[float, ...]
    layer: object

    @cached_property
    def qubits(self) -> tuple[int, ...]:
        """The qubits that set the angle, and the target."""
        return (*(j for j, angle in enumerate(self.angles) if angle), self.target)

    @cached_property
    def data(self) -> Floats:
        """The cosines and sines that ``loops.turn`` reads."""
        angles = [*self.angles, 0.0, 0.0][: max(2, len(self.angles))]
        lanes, blocks = (
            reduce(np.add.outer, [a * _SIGNS for a in reversed(part)], np.zeros(1)).ravel()
            for part in (angles[:2], angles[2:])
        )
        moved = signs = np.ones(LANES)
        if self.target < 2:
            digits = np.arange(LANES) >> 2 * self.target & 3
            signs = np.array([0.0, 0.0, -1.0, 1.0])[digits]
            moved = np.abs(signs)
        own = [factor * f(lanes) for factor in (moved, signs) for f in (np.cos, np.sin)]
        per_block = np.column_stack([np.cos(blocks), np.sin(blocks)])
        return np.concatenate([1 - moved, *own, per_block.ravel()])


def with_turns(parts: Sequence[Part]) -> Iterator[Part | Turn]:
    """Replace each dense enough layer of fixed XX, YY or ZZ rotations by turns."""
    as_turns = cache(_as_turns)
    layer: list[KrausMap] = []
    for part in parts:
        axis = part.axis if isinstance(part, KrausMap | LocalMap) else None
        if layer and axis != layer[0].axis:
            yield from as_turns(tuple(layer))
            layer = []
        if axis and isinstance(part, KrausMap) and len(part.qubits) == 2:
            layer.append(part)
        else:
            yield part  # If a layer is open, this part has its axis and commutes with it.
    yield from as_turns(tuple(layer))


def _as_turns(layer: tuple[KrausMap, ...]) -> Sequence[Part | Turn]:
    qubits = sorted({qubit for gate in layer for qubit in gate.qubits})
    if len(layer) <= _LEAST_GATES_PER_QUBIT * len(qubits):
        return layer
    angles = np.zeros((qubits[-1] + 1,) * 2)
    for gate in layer:
        angles[gate.qubits] += gate.angle
    angles = angles + angles.T
    into, back = zip(*(_basis_change(qubit, layer[0].axis) for qubit in qubits), strict=True)
    return [*into, *(Turn(qubit, tuple(angles[qubit]), layer) for qubit in qubits), *back]


@cache
def _basis_change(qubit: int, axis: str) -> tuple[LocalMap, LocalMap]:
    """To I + A, I − A and the two Paulis that follow the axis A in cyclic order, and back."""
    identity, *paulis = np.eye(4)
    first = "XYZ".index(axis)
    along, second, third = paulis[first:] + paulis[:first]
    matrix = np.array([identity + along, identity - along, second, third])
    return LocalMap((qubit,), matrix[None]), LocalMap((qubit,), np.linalg.inv(matrix)[None])
