"""The compiled loops of dense products. None of them checks bounds."""

import numpy as np

from qrc_circuits.backends.kernel.compiling import ADJACENT, START, inner
from qrc_circuits.backends.kernel.simd import (
    AVX512,
    BLOCK,
    fma,
    load,
    splat,
    splat_each,
    store,
    store_each,
    zeros,
)
from qrc_circuits.checks import Floats, Integers

ROWS = 8 if AVX512 else 3
"""Of a product, that are summed at once."""

UNSHARED = (START, ADJACENT)
"""The first share of one."""

_CACHED = 2**16 if AVX512 else 2**12  # entries of a matrix that meet every row before the next


@inner
def multiply(
    left: Floats,
    strides: tuple[int, int],
    strips: Floats,
    shape: tuple[int, int],
    out: Floats,
    share: tuple[int, int],
) -> None:
    """out = left · matrix, for a matrix of this ``shape`` that lies ``in_strips``.

    Entry (i, k) of the left factor lies at (i, k) · ``strides``, and ``out`` is flat, row after
    row. Each entry is summed in the same order, however many rows there are. With a ``share`` of
    (k, n), only the k-th of n parts of the columns is done.
    """
    (down, along), (depth, columns), (number, n_shares) = strides, shape, share
    n_rows = len(out) // columns
    together = n_rows - n_rows % ROWS
    span = max(BLOCK, _CACHED // depth & -BLOCK)
    for first in range(number * span, columns, n_shares * span):
        end = min(columns, first + span)
        for row in range(0, together, ROWS):
            for column in range(first, end, BLOCK):
                sums = zeros(ROWS)
                for k in range(depth):
                    factors = splat_each(left, row * down + k * along, down, ROWS)
                    sums = fma(factors, load(strips, column * depth + k * BLOCK), sums)
                store_each(out, row * columns + column, columns, sums)
        for row in range(together, n_rows):
            own = out[row * columns :][first:end]
            multiply_row(left, row * down, along, strips[first * depth :], depth, own)


@inner
def multiply_row(
    left: Floats, at: int, along: int, strips: Floats, depth: int, out: Floats
) -> None:
    """The same for one row of the left factor, whose entry k is ``left[at + k · along]``."""
    for column in range(0, len(out), BLOCK):
        total = splat(0.0)
        for k in range(depth):
            factor = splat(left[np.uint64(at + k * along)])
            total = fma(factor, load(strips, column * depth + k * BLOCK), total)
        store(out, column, total)


@inner
def conjugate(
    factors: Floats, count: int, places: Integers, vector: Floats, scratch: Floats
) -> None:
    """Apply ``count`` Kraus operators to a matrix M that lies in ``vector``, as two products.

    Entry (i, j) of M is ``vector[2 · places[i] + places[j]]``. See ``hilbert.py`` for the formula.
    [Mᵀ M] is gathered into ``both``, multiplied by the first factors, transposed, multiplied by the
    second, and scattered back.
    """
    d, size = len(places), len(vector)
    both, halfway = scratch[: 2 * size], scratch[2 * size : 2 * size * (1 + count)]
    for i in range(d):
        row, column, out = vector[2 * places[i] :], vector[places[i] :], both[2 * d * i :]
        for j in range(np.uint64(d)):
            out[j] = column[np.uint64(2 * places[j])]
            out[np.uint64(d) + j] = row[np.uint64(places[j])]
    multiply(both, (2 * d, ADJACENT), factors, (2 * d, 2 * count * d), halfway, UNSHARED)
    second = factors[4 * count * size :]
    multiply(halfway, (ADJACENT, d), second, (2 * count * d, d), both[:size], UNSHARED)
    for i in range(d):
        row, result = vector[2 * places[i] :], both[d * i :]
        for j in range(np.uint64(d)):
            row[np.uint64(places[j])] = result[j]
