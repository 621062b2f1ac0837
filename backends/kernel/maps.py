"""Sparse linear maps on Pauli vectors, laid out for the compiled loops.

A vector is cut into blocks of sixteen entries. Multiplying by a Pauli sends entry q to q XOR p,
so gates, channels and Lindbladians are all short sums of one kind of entry:

    target block += pattern × (source block, with place j moved to j XOR exchange)

A pattern is a sum of weights, each times sixteen fixed values. It depends on the input only
through those weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qrc_circuits.backends.kernel.simd import BLOCK
from qrc_circuits.checks import Floats, Integers

PLACES = np.arange(BLOCK)
"""The places in a block."""

LOW_BITS = 0x1555_5555_5555_5555
"""The lower bit of each digit of a position."""

ROUND_OFF = 1e-15
"""Entries this small are the round-off of exact zeros."""


@dataclass(frozen=True, eq=False)
class BlockMap:
    """A map on some qubits, repeated over the values of all others.

    Attributes
    ----------
    bits
        The bits of a block's offset that belong to the map's qubits. But see ``quartet_map``.
    entries
        Shape (entry, 4), in order of target: the offsets of the target and the source block, the
        exchange, and the offset of the pattern among the map's.
    values
        Shape (pattern, weight, 16).
    """

    bits: int
    entries: Any
    values: Floats

    def matrix(self, weights: Floats) -> Floats:
        """The dense matrix of a map on the lowest qubits, at these weights."""
        targets, sources, exchanges, patterns = self.entries.T[:, :, None]
        matrix, values = np.zeros((self.bits + BLOCK,) * 2), (weights @ self.values).ravel()
        matrix[targets + PLACES, sources + (PLACES ^ exchanges)] = values[patterns + PLACES]
        return matrix


def block_map(matrices: Floats, qubits: Sequence[int]) -> BlockMap:
    """Lay out Σ_j weight j · matrices[j], where ``qubits[0]`` is the lowest digit."""
    offsets = _move_digits(np.arange(matrices.shape[1]), range(len(qubits)), qubits)
    bits = int(offsets[-1])
    rows, columns = np.nonzero(np.abs(matrices).max(axis=0) > ROUND_OFF)
    target, source = offsets[rows], offsets[columns]
    # Non-zeros with the same target block, exchange and source block share an entry and a pattern.
    keys = target & -BLOCK, (target ^ source) % BLOCK, source & -BLOCK
    shape = bits + 1, BLOCK, bits + 1
    distinct, pattern = np.unique(np.ravel_multi_index(keys, shape), return_inverse=True)
    targets, exchanges, sources = np.unravel_index(distinct, shape)
    # A value stands at every place that differs only on qubits that the map leaves alone.
    places = target[:, None] % BLOCK + PLACES[PLACES & bits == 0]
    values = np.zeros((len(distinct), len(matrices), BLOCK))
    values[pattern[:, None], :, places] = matrices.T[columns, rows, None]
    entries = np.column_stack([targets, sources, exchanges, BLOCK * np.arange(len(distinct))])
    return BlockMap(bits & -BLOCK, entries, values)


def _move_digits(positions: Integers, old: Sequence[int], new: Sequence[int]) -> Integers:
    """Keep only the digits ``old`` of each position in base 4, and put them at ``new``."""
    moved: Integers = (positions[..., None] // np.power(4, old) % 4) @ np.power(4, new)
    return moved


def count_ys(positions: Any) -> Any:
    """How many Ys the Pauli at each position has."""
    return np.bitwise_count(positions >> 1 & ~positions & LOW_BITS)


def mixes_quartets(matrices: Floats) -> bool:
    """Whether a map only multiplies a Pauli by I, X, Y or Z on all of its qubits at once.

    Every map on one qubit does. On two, so do XX, YY and ZZ rotations, the partial swap and Pauli
    channels.
    """
    if matrices.shape[1] != 16:
        return bool(matrices.shape[1] == 4)
    # The positions of II, XX, YY and ZZ are the multiples of 5.
    others = (PLACES[:, None] ^ PLACES) % 5 > 0
    return bool(np.abs(matrices[:, others]).max() <= ROUND_OFF)


def quartet_map(matrices: Floats, qubits: tuple[int, ...]) -> BlockMap:
    """Lay out a map that ``mixes_quartets``. It has no entries, as its patterns have a fixed order.

    That is by quartet of blocks, then by block in the quartet, then by the Pauli that multiplies.
    Its ``bits`` are the position of X on all of its qubits.
    """
    bits, rows, columns = _quartet_places(qubits)
    return BlockMap(bits, None, matrices[:, rows, columns].swapaxes(0, 1))


@cache
def _quartet_places(qubits: tuple[int, ...]) -> tuple[int, Integers, Integers]:
    """The ``bits``, and each value's row and column in a matrix on ``qubits``, as (pattern, 16)."""
    bits, above = sum(4**q for q in qubits), [4**q for q in qubits if q > 1]
    blocks = np.arange(4 if above else 1) * sum(above)
    if len(above) == 2:
        blocks = min(above) * np.arange(4)[:, None] ^ blocks
    targets = blocks.repeat(4)[:, None] + PLACES
    paulis = np.arange(len(targets))[:, None] % 4
    digits = qubits, range(len(qubits))
    return bits, _move_digits(targets, *digits), _move_digits(targets ^ bits * paulis, *digits)


def whole_map(flips: Integers, table: Integers, values: Floats) -> BlockMap:
    """Lay out a map on the lowest qubits that adds multiples of entry q XOR flip to each entry q.

    ``table`` (block, flip) says which of ``values`` (pattern, weight, 16) holds those multiples.
    """
    distinct, numbers = distinct_rows(values)
    acts: Any = values.any(axis=(1, 2))
    blocks, used = np.nonzero(acts[table])
    targets, flipped, patterns = BLOCK * blocks, flips[used], numbers[table[blocks, used]]
    entries = [targets, targets ^ flipped & -BLOCK, flipped % BLOCK, BLOCK * patterns]
    return BlockMap(BLOCK * (len(table) - 1), np.column_stack(entries), distinct)


def distinct_rows(array: NDArray[Any]) -> tuple[NDArray[Any], Integers]:
    """The different items along an array's first axis, and each given one's number among them."""
    # Sorting bytes is far quicker than sorting rows. Adding 0 makes −0 equal to 0.
    as_bytes = np.ravel(array + 0).view(f"V{array[0].nbytes}")
    _, firsts, numbers = np.unique(as_bytes, return_index=True, return_inverse=True)
    return array[firsts], numbers


def in_strips(matrix: NDArray[Any], width: int = BLOCK) -> NDArray[Any]:
    """Lay out the right-hand factor of a product as strips of so many columns, end to end."""
    return matrix.reshape(len(matrix), -1, width).swapaxes(0, 1).ravel()
