"""Sparse linear maps on Pauli vectors, laid out for the compiled loops.

A vector is cut into blocks of sixteen entries. Multiplying by a Pauli sends entry q to q XOR p,
so gates, channels and Lindbladians are all short sums of one kind of entry:

    target block += pattern × (source block, with lane j moved to j XOR exchange)

A pattern is a sum of terms, each of which is a weight times sixteen fixed values. It depends on the
input only through those weights, and weight 0 is always 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qrc_circuits.backends.kernel.simd import LANES
from qrc_circuits.checks import Floats, Integers

ROUND_OFF = 1e-15
"""Entries this small are the round-off of exact zeros."""


@dataclass(frozen=True, eq=False)
class BlockMap:
    """A map on some qubits, repeated over the values of all others.

    Attributes
    ----------
    mask
        The bits of a block's offset that belong to the map's qubits.
    targets, counts
        For each row, the offset of the block that it writes and its number of entries.
    entries
        Shape (entry, 3), row after row: source offset, pattern number and lane exchange.
    terms, values
        Shapes (term, 2) and (term, 16), in order of pattern: each term's pattern number and weight
        number, and its values.
    """

    mask: int
    targets: Integers
    counts: Integers
    entries: Integers
    terms: Integers
    values: Floats

    def patterns(self, weights: Floats) -> Floats:
        """Shape (pattern, 16), at these weights."""
        firsts = np.flatnonzero(np.diff(self.terms[:, 0], prepend=-1))
        return np.add.reduceat(weights[self.terms[:, 1], None] * self.values, firsts)

    def matrix(self, weights: Floats) -> Floats:
        """The dense matrix of a map on the lowest qubits, at these weights."""
        lanes, (sources, numbers, exchanges) = np.arange(LANES), self.entries.T[:, :, None]
        rows = np.repeat(self.targets, self.counts)[:, None] + lanes
        matrix = np.zeros((self.mask + LANES,) * 2)
        values = self.patterns(weights)[numbers[:, 0]]
        np.add.at(matrix, (rows, sources + (lanes ^ exchanges)), values)
        return matrix


def block_map(matrices: Floats, qubits: Sequence[int]) -> BlockMap:
    """Lay out Σ_j weight j · matrices[j], where ``qubits[0]`` is the lowest digit."""
    local = np.arange(4 ** len(qubits))
    offsets = np.sum([(local >> 2 * digit & 3) << 2 * q for digit, q in enumerate(qubits)], axis=0)
    mask = int(offsets[-1])
    weights, rows, columns = np.nonzero(np.abs(matrices) > ROUND_OFF)
    target, source = offsets[rows], offsets[columns]
    # One number per entry, which sorts by target block, then exchange, then source block.
    keys = (target & -LANES | (target ^ source) % LANES) * (mask + LANES) + (source & -LANES)
    keys, pattern = np.unique(keys, return_inverse=True)
    terms, term = np.unique(pattern * len(matrices) + weights, return_inverse=True)
    values = np.zeros((len(terms), LANES))
    spectators = np.flatnonzero(np.arange(LANES) & mask == 0)
    lanes = (target % LANES)[:, None] | spectators
    values[term[:, None], lanes] = matrices[weights, rows, columns][:, None]
    places, sources = np.divmod(keys, mask + LANES)
    targets = np.unique(offsets & -LANES)
    return BlockMap(
        mask & -LANES,
        targets,
        np.bincount(np.searchsorted(targets, places & -LANES), minlength=len(targets)),
        np.column_stack([sources, np.arange(len(keys)), places % LANES]),
        np.column_stack(np.divmod(terms, len(matrices))),
        values,
    )


def mixes_quartets(matrices: Floats) -> bool:
    """Whether a map only multiplies a Pauli by I, X, Y or Z on all of its qubits at once.

    Every map on one qubit does. On two, so do XX, YY and ZZ rotations, the partial swap and Pauli
    channels.
    """
    if matrices.shape[1] != 16:
        return bool(matrices.shape[1] == 4)
    changes = np.arange(16)[:, None] ^ np.arange(16)
    return bool(np.abs(matrices[:, changes % 5 != 0]).max() <= ROUND_OFF)


def quartet_map(matrices: Floats, qubits: tuple[int, ...]) -> BlockMap:
    """Lay out a map that ``mixes_quartets``. It needs no rows, as its patterns have a fixed order.

    That is by quartet of blocks, then by block in the quartet, then by the Pauli that multiplies.
    """
    rows, columns = _quartet_places(qubits)
    values = matrices[:, rows, columns].swapaxes(0, 1)
    used = np.abs(values).max(axis=2) > ROUND_OFF
    used[:, 0] = True
    none = np.empty(0, np.int64)
    return BlockMap(0, none, none, none.reshape(0, 3), np.argwhere(used), values[used])


@cache
def _quartet_places(qubits: tuple[int, ...]) -> tuple[Integers, Integers]:
    """Shapes (pattern, lane): where each value is found in a matrix on ``qubits``."""
    step, high = sum(4**q for q in qubits), sorted(4**q for q in qubits if 4**q >= LANES)
    firsts = high[0] * np.arange(4) if len(high) == 2 else np.zeros(1, np.int64)
    blocks = firsts[:, None] ^ sum(high) * np.arange(4 if high else 1)
    targets = (blocks.reshape(-1, 1) + np.arange(LANES)).repeat(4, axis=0)
    sources = targets ^ step * (np.arange(len(targets))[:, None] % 4)
    rows, columns = (
        np.sum([(places >> 2 * q & 3) << 2 * digit for digit, q in enumerate(qubits)], axis=0)
        for places in (targets, sources)
    )
    return rows, columns


def diagonal_map(diagonal: Floats) -> BlockMap:
    """Lay out a fixed diagonal map on the lowest qubits, which has few different blocks."""
    values, numbers = distinct_rows(diagonal.reshape(-1, LANES))
    blocks = np.arange(0, len(diagonal), LANES)
    entries = np.column_stack([blocks, numbers, np.zeros_like(blocks)])
    terms = np.column_stack([np.arange(len(values)), np.zeros(len(values), int)])
    return BlockMap(int(blocks[-1]), blocks, np.ones_like(blocks), entries, terms, values)


def distinct_rows(rows: NDArray[Any]) -> tuple[NDArray[Any], Integers]:
    """The different rows of an array, and the number of each given row among them."""
    as_bytes = np.ascontiguousarray(rows + 0).view(f"V{rows.itemsize * rows.shape[1]}")
    _, firsts, numbers = np.unique(as_bytes[:, 0], return_index=True, return_inverse=True)
    return rows[firsts], numbers


def in_strips(matrices: Floats) -> Floats:
    """Lay out the right-hand factors of products (…, rows, columns) as strips of 16 columns."""
    strips = matrices.reshape(*matrices.shape[:-1], -1, LANES).swapaxes(-2, -3)
    return strips.reshape(*matrices.shape[:-2], -1)
