"""Sparse linear maps on Pauli vectors, laid out for the compiled loops.

A vector is cut into blocks of sixteen entries. Multiplying by a Pauli sends entry q to q XOR p,
so gates, channels and Lindbladians are all short sums of one kind of entry:

    target block += pattern × (source block, with place j moved to j XOR exchange)

A pattern is a sum of terms, each of which is a weight times sixteen fixed values. It depends on the
input only through those weights, and weight 0 is always 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qrc_circuits.backends.kernel.simd import BLOCK
from qrc_circuits.checks import Floats, Integers

ROUND_OFF = 1e-15
"""Entries this small are the round-off of exact zeros."""


@dataclass(frozen=True, eq=False)
class BlockMap:
    """A map on some qubits, repeated over the values of all others.

    Attributes
    ----------
    bits
        The bits of a block's offset that belong to the map's qubits. But see ``quartet_map``.
    targets, counts
        For each row, the offset of the block that it writes and its number of entries.
    entries
        Shape (entry, 3), row after row: source offset, pattern number and exchange.
    terms, values
        Shapes (term, 2) and (term, 16), in order of pattern: each term's pattern number and weight
        number, and its values.
    """

    bits: int
    targets: Integers
    counts: Integers
    entries: Integers
    terms: Integers
    values: Floats

    def matrix(self, weights: Floats) -> Floats:
        """The dense matrix of a map on the lowest qubits, at these weights."""
        numbers, own_weights = self.terms.T
        patterns = np.zeros((numbers[-1] + 1, BLOCK))
        np.add.at(patterns, numbers, weights[own_weights, None] * self.values)
        sources, used, exchanges = self.entries.T
        places = np.arange(BLOCK)
        rows = np.repeat(self.targets, self.counts)[:, None] + places
        columns = sources[:, None] + (places ^ exchanges[:, None])
        matrix = np.zeros((self.bits + BLOCK,) * 2)
        np.add.at(matrix, (rows, columns), patterns[used])
        return matrix


def block_map(matrices: Floats, qubits: Sequence[int]) -> BlockMap:
    """Lay out Σ_j weight j · matrices[j], where ``qubits[0]`` is the lowest digit."""
    offsets = _move_digits(np.arange(4 ** len(qubits)), range(len(qubits)), qubits)
    bits = int(offsets[-1])
    weights, rows, columns = np.nonzero(np.abs(matrices) > ROUND_OFF)
    target, source = offsets[rows], offsets[columns]
    # Non-zeros with the same target block, exchange and source block share an entry and a pattern.
    shape = bits // BLOCK + 1, BLOCK, bits // BLOCK + 1
    keys = target // BLOCK, (target ^ source) % BLOCK, source // BLOCK
    distinct, pattern = np.unique(np.ravel_multi_index(keys, shape), return_inverse=True)
    target_blocks, exchanges, source_blocks = np.unravel_index(distinct, shape)
    terms, term = np.unique(pattern * len(matrices) + weights, return_inverse=True)
    # A value stands at every place that differs only on qubits that the map leaves alone.
    untouched = np.flatnonzero(np.arange(BLOCK) & bits == 0)
    places = (target % BLOCK)[:, None] + untouched
    values = np.zeros((len(terms), BLOCK))
    values[term[:, None], places] = matrices[weights, rows, columns][:, None]
    blocks = np.unique(offsets // BLOCK)
    return BlockMap(
        bits - bits % BLOCK,
        BLOCK * blocks,
        np.bincount(np.searchsorted(blocks, target_blocks), minlength=len(blocks)),
        np.column_stack([BLOCK * source_blocks, np.arange(len(distinct)), exchanges]),
        np.column_stack(np.divmod(terms, len(matrices))),
        values,
    )


def _move_digits(positions: Integers, old: Sequence[int], new: Sequence[int]) -> Integers:
    """Keep only the digits ``old`` of each position in base 4, and put them at ``new``."""
    moved = [positions // 4**a % 4 * 4**b for a, b in zip(old, new, strict=True)]
    return np.asarray(np.sum(moved, axis=0))


def mixes_quartets(matrices: Floats) -> bool:
    """Whether a map only multiplies a Pauli by I, X, Y or Z on all of its qubits at once.

    Every map on one qubit does. On two, so do XX, YY and ZZ rotations, the partial swap and Pauli
    channels.
    """
    if matrices.shape[1] != 16:
        return bool(matrices.shape[1] == 4)
    changes = np.arange(16)[:, None] ^ np.arange(16)
    unequal_digits = changes % 4 != changes // 4
    return bool(np.abs(matrices[:, unequal_digits]).max() <= ROUND_OFF)


def quartet_map(matrices: Floats, qubits: tuple[int, ...]) -> BlockMap:
    """Lay out a map that ``mixes_quartets``. It needs no rows, as its patterns have a fixed order.

    That is by quartet of blocks, then by block in the quartet, then by the Pauli that multiplies.
    Its ``bits`` are the position of X on all of its qubits.
    """
    bits, rows, columns = _quartet_places(qubits)
    values = matrices[:, rows, columns].swapaxes(0, 1)
    used = np.abs(values).max(axis=2) > ROUND_OFF
    used[:, 0] = True  # Every pattern needs a term, even if it is zero.
    none = np.empty(0, np.int64)
    return BlockMap(bits, none, none, none.reshape(0, 3), np.argwhere(used), values[used])


@cache
def _quartet_places(qubits: tuple[int, ...]) -> tuple[int, Integers, Integers]:
    """The ``bits``, and each value's row and column in a matrix on ``qubits``, as (pattern, 16)."""
    bits, above = sum(4**q for q in qubits), sorted(4**q for q in qubits if 4**q >= BLOCK)
    quartets = above[0] * np.arange(4) if len(above) == 2 else np.zeros(1, np.int64)
    blocks = quartets[:, None] ^ sum(above) * np.arange(4 if above else 1)
    targets = (blocks.reshape(-1, 1) + np.arange(BLOCK)).repeat(4, axis=0)
    paulis = np.arange(len(targets))[:, None] % 4
    digits = qubits, range(len(qubits))
    return bits, _move_digits(targets, *digits), _move_digits(targets ^ bits * paulis, *digits)


def diagonal_map(diagonal: Floats) -> BlockMap:
    """Lay out a fixed diagonal map on the lowest qubits, which has few different blocks."""
    values, numbers = distinct_rows(diagonal.reshape(-1, BLOCK))
    blocks = np.arange(0, len(diagonal), BLOCK)
    entries = np.column_stack([blocks, numbers, np.zeros_like(blocks)])
    terms = np.column_stack([np.arange(len(values)), np.zeros(len(values), int)])
    return BlockMap(int(blocks[-1]), blocks, np.ones_like(blocks), entries, terms, values)


def distinct_rows(rows: NDArray[Any]) -> tuple[NDArray[Any], Integers]:
    """The different rows of an array, and the number of each given row among them."""
    # Sorting bytes is far quicker than sorting rows. Adding 0 makes −0 equal to 0.
    as_bytes = np.ascontiguousarray(rows + 0).view(f"V{rows.itemsize * rows.shape[1]}")
    _, firsts, numbers = np.unique(as_bytes[:, 0], return_index=True, return_inverse=True)
    return rows[firsts], numbers


def in_strips(matrices: Floats) -> Floats:
    """Lay out the right-hand factors of products (…, rows, columns) as strips of 16 columns."""
    strips = matrices.reshape(*matrices.shape[:-1], -1, BLOCK).swapaxes(-2, -3)
    return strips.reshape(*matrices.shape[:-2], -1)
