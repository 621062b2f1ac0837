"""The compiled loops of dense products. None of them checks bounds."""

import numpy as np

from qrc_circuits.backends.kernel.compiling import ADJACENT, inner
from qrc_circuits.backends.kernel.simd import (
    AVX512,
    BLOCK,
    COPIES,
    fma,
    load,
    load_each,
    splat,
    splat_each,
    store,
    store_each,
    zeros,
)
from qrc_circuits.checks import Floats, Integers

_ROWS = 8 if AVX512 else 3  # summed at once
_CACHED = 2**16 if AVX512 else 2**12  # entries of a matrix that meet every row before the next


@inner
def sum_series(terms: Floats, basis: Floats, first: int, end: int, out: Floats) -> None:
    """out[t] = Σ_k basis[t, k] · terms[:, k], in its blocks ``first:end``.

    ``terms`` is (block, term, 16), ``basis`` (step, term or more), and ``out`` has one matrix after
    another. Several steps share each load, and every step is summed in the same order.
    """
    count, size, columns = terms.shape[1], terms.shape[0] * BLOCK, basis.shape[1]
    together = len(basis) // COPIES * COPIES
    for block in range(first, end):
        start, at = block * count * BLOCK, block * BLOCK
        for t in range(0, together, COPIES):
            sums = zeros(COPIES)
            for k in range(count):
                factors = splat_each(basis, t * columns + k, columns, COPIES)
                sums = fma(factors, load(terms, start + k * BLOCK), sums)
            store_each(out, t * size + at, size, sums)
        for t in range(together, len(basis)):
            total = splat(0.0)
            for k in range(count):
                total = fma(splat(basis[t, k]), load(terms, start + k * BLOCK), total)
            store(out, t * size + at, total)


@inner
def multiply(
    left: Floats, down: int, along: int, strips: Floats, depth: int, columns: int, out: Floats
) -> None:
    """out = left · matrix, for a matrix of shape (depth, columns) in strips of sixteen columns.

    Entry (i, k) of the left factor is ``left[i · down + k · along]``, and ``out`` is flat, row
    after row. ``maps.in_strips`` lays out the matrix.
    """
    n_rows = len(out) // columns
    together = n_rows // _ROWS * _ROWS
    span = max(BLOCK, _CACHED // depth // BLOCK * BLOCK)
    for first in range(0, columns, span):
        for row in range(0, together, _ROWS):
            for column in range(first, min(columns, first + span), BLOCK):
                sums = zeros(_ROWS)
                for k in range(depth):
                    factors = splat_each(left, row * down + k * along, down, _ROWS)
                    sums = fma(factors, load(strips, column * depth + k * BLOCK), sums)
                store_each(out, row * columns + column, columns, sums)
    # A single row keeps the multipliers busy only if it is summed in several parts.
    for row in range(together, n_rows):
        for column in range(0, columns, BLOCK):
            parts = zeros(COPIES)
            for k in range(0, depth, COPIES):
                lines = load_each(strips, column * depth + k * BLOCK, BLOCK, COPIES)
                parts = fma(splat_each(left, row * down + k * along, along, COPIES), lines, parts)
            total = splat(0.0)
            for part in parts:
                total = fma(splat(1.0), part, total)
            store(out, row * columns + column, total)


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
    multiply(both, 2 * d, ADJACENT, factors, 2 * d, 2 * count * d, halfway)
    multiply(halfway, ADJACENT, d, factors[4 * count * size :], 2 * count * d, d, both[:size])
    for i in range(d):
        row, result = vector[2 * places[i] :], both[d * i :]
        for j in range(np.uint64(d)):
            row[np.uint64(places[j])] = result[j]
