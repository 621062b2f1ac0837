"""Sparse linear maps on Pauli vectors, laid out for the compiled loops.

A vector is cut into blocks of sixteen entries. Multiplying by a Pauli sends entry q to q XOR p,
so gates, channels and Lindbladians are all short sums of one kind of entry:

    target block += pattern × (source block, with lane j moved to j XOR exchange)

A pattern depends on the input only through a row of weights, which the map's owner supplies:
pattern = Σ_j weights[slots[j]] · parts[j]. Weight 0 is always 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from qrc_circuits.backends.kernel.simd import LANES
from qrc_circuits.checks import Floats, Integers

PARTS = 3  # enough for a rotation: a constant, a cosine and a sine

Program: TypeAlias = tuple[Integers, NDArray[np.int32], NDArray[np.int32], Integers, Floats]
"""Maps in sequence, as plain arrays: (maps, rows, entries, slots, parts). See ``pack``."""


@dataclass(frozen=True)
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
    slots, parts
        Shapes (pattern, 3) and (pattern, 3, 16).
    """

    mask: int
    targets: Integers
    counts: Integers
    entries: NDArray[Any]
    slots: Integers
    parts: Floats


def local_map(
    matrices: Floats, qubits: Sequence[int], slots: Sequence[int] = (0, 0, 0)
) -> BlockMap:
    """Lay out Σ_j weights[slots[j]] · matrices[j], where ``qubits[0]`` is the lowest digit."""
    local = np.arange(4 ** len(qubits))
    offsets = sum((local >> 2 * digit & 3) << 2 * qubit for digit, qubit in enumerate(qubits))
    offsets = np.asarray(offsets)
    mask = int(offsets[-1])
    spectators = np.unique(np.arange(LANES) & ~mask)
    # Entries this small are the round-off of exact zeros.
    rows, columns = np.nonzero(np.abs(matrices).max(axis=0) > 1e-15)
    target, source = offsets[rows], offsets[columns]
    keys = np.column_stack([target & -LANES, (target ^ source) % LANES, source & -LANES])
    keys, pattern = np.unique(keys, axis=0, return_inverse=True)
    parts = np.zeros((len(keys), PARTS, LANES))
    lanes = (target % LANES)[:, None] | spectators
    for j, matrix in enumerate(matrices):
        parts[pattern.reshape(-1, 1), j, lanes] = matrix[rows, columns][:, None]
    targets = np.unique(offsets & -LANES)
    return BlockMap(
        mask & -LANES,
        targets,
        np.bincount(np.searchsorted(targets, keys[:, 0]), minlength=len(targets)),
        np.column_stack([keys[:, 2], np.arange(len(keys)), keys[:, 1]]),
        np.tile(slots, (len(keys), 1)),
        parts,
    )


def pack(maps: Sequence[BlockMap]) -> Program:
    """Join maps into the arrays that the loops read.

    ``maps[i]`` is (mask, first row, end row), ``rows[r]`` is (target offset, first entry, end
    entry), and ``entries[e]`` is (source offset, pattern offset, lane exchange).
    """
    table = np.empty((len(maps), 3), np.int64)
    rows = np.empty((sum(len(m.targets) for m in maps), 3), np.int32)
    entries = np.empty((sum(len(m.entries) for m in maps), 3), np.int32)
    slots = np.concatenate([np.empty((0, PARTS), np.int64), *(m.slots for m in maps)])
    parts = np.concatenate([np.empty((0, PARTS, LANES)), *(m.parts for m in maps)])
    row = entry = pattern = 0
    for i, m in enumerate(maps):
        table[i] = m.mask, row, row + len(m.targets)
        ends = entry + np.cumsum(m.counts)
        rows[row : table[i, 2]] = np.column_stack([m.targets, ends - m.counts, ends])
        own = entries[entry : ends[-1]]
        own[:] = m.entries
        own[:, 1] = (own[:, 1] + pattern) * LANES
        row, entry, pattern = table[i, 2], ends[-1], pattern + len(m.parts)
    return table, rows, entries, slots, parts
