"""The compiled loops of sparse maps. Each works in place on one tile, and checks no bounds.

A tile is the entries whose ``frozen`` bits equal those of ``base``. A loop visits its blocks by
counting up in the bits that neither the tile nor the map fixes; see ``following``.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from qrc_circuits.backends.kernel.compiling import START, inlined, inner
from qrc_circuits.backends.kernel.simd import (
    BLOCK,
    COPIES,
    exchange,
    fma,
    load,
    load_each,
    mix_quartet,
    splat,
    store,
    store_each,
    zeros,
)
from qrc_circuits.checks import Floats


class Row(NamedTuple):
    """The block at offset ``target`` is the sum of the entries ``first:end``."""

    target: int
    first: int
    end: int


class Entry(NamedTuple):
    """The ``pattern`` times the block at ``source``, with place j moved to j XOR ``exchange``."""

    source: int
    exchange: int
    pattern: int


@inner
def combine(a: float, first: Floats, b: float, second: Floats, out: Floats) -> None:
    """out = a · first + b · second."""
    for i in range(0, len(out), BLOCK):
        scaled = fma(splat(a), load(first, i), splat(0.0))
        store(out, i, fma(splat(b), load(second, i), scaled))


@inner
def following(offset: int, mask: int) -> int:
    """The next number with no bit of ``mask``. Setting those bits lets the carry pass them."""
    return ((offset | mask) + 1) & ~mask


def _sparse_loop(copies: int, in_place: bool) -> Callable[..., None]:
    """The loop over some of a map's ``rows``, for ``copies`` blocks that share its entries.

    ``mask`` has the bits that the map, the tile and a block fix. In place, the rows wait in ``out``
    until all are summed, and then replace their part of ``source``. Otherwise they are added to
    ``out``. Unsigned indices spare Numba's checks for a negative one.
    """

    def loop(
        rows: Any, entries: Any, patterns: Floats, source: Floats, out: Floats, base: int, mask: int
    ) -> None:
        offset, stride = 0, following(0, mask)
        mask |= (copies - 1) * stride
        while offset < len(source):
            start = base + offset
            for number in range(len(rows)):  # With enumerate, the loop takes a tenth longer.
                row = rows[number]
                at = start + row.target
                sums = zeros(copies) if in_place else load_each(out, at, stride, copies)
                for e in range(np.uint64(row.first), np.uint64(row.end)):
                    entry = entries[e]
                    blocks = load_each(source, start + entry.source, stride, copies)
                    if entry.exchange:
                        blocks = exchange(blocks, entry.exchange)
                    sums = fma(load(patterns, entry.pattern), blocks, sums)
                if in_place:
                    store_each(out, number * copies * BLOCK, BLOCK, sums)
                else:
                    store_each(out, at, stride, sums)
            if in_place:
                for number, row in enumerate(rows):
                    sums = load_each(out, number * copies * BLOCK, BLOCK, copies)
                    store_each(source, start + row.target, stride, sums)
            offset = following(offset, mask)

    return inner(loop)


def _sparse_map(in_place: bool) -> Callable[..., None]:
    """That loop with as many copies as there are: a map that covers its tile has only one."""
    alone, together = _sparse_loop(1, in_place), _sparse_loop(COPIES, in_place)

    def apply(
        rows: Any, entries: Any, patterns: Floats, source: Floats, out: Floats, base: int, bits: int
    ) -> None:
        mask = bits | (BLOCK - 1)
        if following(0, mask) < len(source):
            together(rows, entries, patterns, source, out, base, mask)
        else:
            alone(rows, entries, patterns, source, out, base, mask)

    return inlined(apply)


apply_sparse, _add_sparse = _sparse_map(in_place=True), _sparse_map(in_place=False)


@inner
def exponentiate(
    tables: Any,
    generator: Any,
    patterns: Floats,
    expansion: Floats,
    vector: Floats,
    scratch: Floats,
    terms: tuple[int, int],
    blocks: tuple[int, int],
) -> None:
    """Add a range of ``terms`` to vector = Σ_k expansion[k] φ_k, in a range of its ``blocks``.

    With the map G of the record ``generator``, φ_0 is the vector as it was, φ_1 = G φ_0 / 2, and
    φ_k = G φ_{k−1} + φ_{k−2}. The halves of ``scratch`` keep the latest even and odd φ.
    """
    size, (low, high) = len(vector), blocks
    first, end = BLOCK * low, BLOCK * high
    even, odd, total = scratch[:size], scratch[size : 2 * size], vector[first:end]
    rows = tables.rows[generator.first : generator.end][low:high]
    own = patterns[generator.data :]
    for k in range(*terms):
        new, old = (odd, even) if k % 2 else (even, odd)
        term = new[first:end]
        if k == 0:
            combine(1.0, total, 0.0, total, term)
            combine(0.0, total, 0.0, total, old[first:end])  # φ_1 is added to zeros
        else:
            _add_sparse(rows, tables.entries, own, old, new, START, generator.bits)
        if k == 1:
            combine(0.5, term, 0.0, term, term)
        combine(1.0 if k else 0.0, total, expansion[k], term, total)


@inner
def apply_quartets(patterns: Floats, bits: int, state: Floats, base: int, frozen: int) -> None:
    """new[q] = Σ_d factor(q, d) · old[q XOR d · ``bits``], for d from 0 to 3, in registers.

    The four entries that mix lie in one block if the map's qubits are 0 or 1, and otherwise in four
    blocks. ``maps.quartet_map`` gives the order of the factors in ``patterns``.
    """
    inside, above = bits % BLOCK, bits - bits % BLOCK
    mask = frozen | (BLOCK - 1) | 3 * above
    if not above:
        by_i, by_x, by_y, by_z = load_each(patterns, 0, BLOCK, 4)
        offset = 0
        while offset < len(state):
            own = (load(state, base + offset),)
            x, y, z = _partners(own, inside)
            total = fma(by_z, z, fma(by_y, y, fma(by_x, x, fma(by_i, own, zeros(1)))))
            store(state, base + offset, total[0])
            offset = following(offset, mask)
        return
    # Two qubits above the block have four quartets of blocks, one for each digit of the lower.
    lowest_bit = above & -above
    for quartet in range(1 if lowest_bit == above else 4):
        factors, offset = patterns[quartet * 16 * BLOCK :], 0
        while offset < len(state):
            at = base + offset + quartet * lowest_bit
            if inside == 0:  # The last argument must be a constant.
                mix_quartet(state, at, above, factors, 0)
            elif inside == 1:
                mix_quartet(state, at, above, factors, 1)
            else:
                mix_quartet(state, at, above, factors, 4)
            offset = following(offset, mask)


@inlined
def _partners(own: Any, bits: int) -> tuple[Any, Any, Any]:
    """A tuple of blocks, exchanged by 1, 2 and 3 times ``bits``. Constants make that quick."""
    if bits == 1:
        return exchange(own, 1), exchange(own, 2), exchange(own, 3)
    if bits == 4:
        return exchange(own, 4), exchange(own, 8), exchange(own, 12)
    return exchange(own, 5), exchange(own, 10), exchange(own, 15)


@inner
def rotate(data: Floats, stride: int, width: int, state: Floats, base: int, frozen: int) -> None:
    """(y, z) ← (y cos θ − z sin θ, z cos θ + y sin θ), for digits 2 and 3 at ``stride``.

    θ is the sum of an angle for the place in a block and one for the block, which repeats every
    ``width`` entries. ``couplings.ConditionalRotation.data`` holds the cosines and sines of both.
    """
    stay, cosines, sines = load(data, 0), load(data, BLOCK), load(data, 2 * BLOCK)
    signed_cosines, signed_sines = load(data, 3 * BLOCK), load(data, 4 * BLOCK)
    mask, zero, offset = frozen | (BLOCK - 1) | 3 * stride, splat(0.0), 0
    while offset < width:
        block_number = ((base + offset) & (width - 1)) // BLOCK
        entry = np.uint64(5 * BLOCK + 2 * block_number)
        cosine, sine = data[entry], data[entry + np.uint64(1)]
        cos_theta = fma(splat(cosine), cosines, fma(splat(-sine), sines, stay))
        sin_theta = fma(splat(sine), signed_cosines, fma(splat(cosine), signed_sines, zero))
        minus_sin, row = fma(splat(-1.0), sin_theta, zero), 0
        while row < len(state):  # The qubits above the layer leave the angle as it is.
            at = base + offset + row
            if stride < BLOCK:
                block = load(state, at)
                (partner,) = exchange((block,), 1) if stride == 1 else exchange((block,), 4)
                store(state, at, fma(cos_theta, block, fma(sin_theta, partner, zero)))
            else:
                y, z = load(state, at + 2 * stride), load(state, at + 3 * stride)
                store(state, at + 2 * stride, fma(minus_sin, z, fma(cos_theta, y, zero)))
                store(state, at + 3 * stride, fma(cos_theta, z, fma(sin_theta, y, zero)))
            row = following(row, frozen | (width - 1))
        offset = following(offset, mask)
