"""The compiled loop over steps, each of which is a list of passes over the state.

Numba compiles no Python objects, so ``tables.TableWriter`` lays a step out as arrays of records.
Each record type below names its fields. A pass works through the state tile by tile. Tiles are
independent, so they stay in cache, and threads can share them out.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from qrc_circuits.backends.kernel.compiling import ADJACENT, START, compiled, inlined
from qrc_circuits.backends.kernel.loops import (
    apply_quartets,
    apply_sparse,
    combine,
    exponentiate,
    following,
    rotate,
)
from qrc_circuits.backends.kernel.products import ROWS, UNSHARED, conjugate, multiply, multiply_row
from qrc_circuits.backends.kernel.simd import BLOCK
from qrc_circuits.checks import Floats, Integers

Records: TypeAlias = NDArray[np.void]

MIX, FILL, MAPS, EXPONENTIAL, PRODUCT, SUM, KRAUS, READ, READ_THROUGH, CLOSE = range(10)
SPARSE, QUARTETS, ROTATION = range(3)

WHOLE = -1
"""As ``Share.term``: every term of an exponential."""

BATCH = ROWS * math.ceil(8 / ROWS)
"""Inputs whose matrices are summed in one pass over the series."""


class Pass(NamedTuple):
    """One pass, on ``n_tiles`` tiles.

    ``frozen`` has the bits of an entry's position that number its tile. ``data`` is an offset into
    ``Tables.data``, and ``first:end`` a range of another table. By ``kind``, a pass does this:

    ============  ==============================================================================
    MIX           state = w · latest state + (1 − w) · state, with w at ``data``
    FILL          ``amount`` weights from ``column`` on, times the matrix at ``data``, are
                  ``patterns[first:end]``
    MAPS          apply ``maps[first:end]``
    EXPONENTIAL   apply the exponential of ``maps[first]``, by ``amount`` coefficients at
                  ``data``, as many times as the weight in ``column`` says
    SUM           sum the series to the next ``BATCH`` steps' matrices, of ``amount`` entries each
    PRODUCT       multiply by the matrix of ``width`` rows at ``data``, or if that is −1, by
                  this step's summed matrix
    KRAUS         apply ``amount`` Kraus operators at ``data``; ``numbers[first:end]`` place
                  the density matrix in a tile
    READ          copy the entries ``numbers[:amount]`` to the features from ``column`` on
    READ_THROUGH  the first ``width`` entries, times the matrix of ``end`` columns at ``data``,
                  are ``amount`` features from ``column`` on
    CLOSE         check the trace, and set it to 1
    ============  ==============================================================================
    """

    kind: int
    frozen: int
    n_tiles: int
    first: int = 0
    end: int = 0
    data: int = 0
    amount: int = 0
    width: int = 0
    column: int = 0


class Map(NamedTuple):
    """One map of a pass. Its numbers lie at offset ``data``: of the patterns if it ``varies``.

    A SPARSE map has the rows ``first:end`` of ``Tables.rows``, and its qubits' ``bits`` above the
    block. The others have as ``bits`` the lower bit of each qubit that they change.
    A ROTATION's angle depends on the position up to ``width``.
    """

    kind: int
    varies: bool
    bits: int
    first: int = 0
    end: int = 0
    data: int = 0
    width: int = 0


class Tables(NamedTuple):
    """All that a step needs and that does not depend on the inputs."""

    passes: Records
    maps: Records
    rows: Records
    entries: Records
    data: Floats
    numbers: Integers


class Steps(NamedTuple):
    """What differs from step to step.

    Attributes
    ----------
    slots
        Step t overwrites state ``slots[t]``, counted through all rings. That is its run's oldest.
    weights, features
        Shapes (step, weight) and (step, feature). The loop fills in the features.
    routes
        For each step, the number of its series.
    series
        For each series, its ``terms`` and its polynomials at each step.
    """

    slots: Integers
    weights: Floats
    features: Floats
    routes: Integers
    series: tuple[tuple[Floats, Floats], ...]


class Share(NamedTuple):
    """The work of one call: some passes of some steps, on share ``number`` of ``n_shares``.

    An exponential of the whole state has one tile. Threads share out its entries instead, one
    ``term`` of its expansion at a time.
    """

    first_step: int
    end_step: int
    first_pass: int
    end_pass: int
    number: int = 0
    n_shares: int = 1
    term: int = WHOLE


@inlined
def _own_range(share: Share, count: int) -> tuple[int, int]:
    """The first and the end of this share's part of ``count`` things."""
    return count * share.number // share.n_shares, count * (share.number + 1) // share.n_shares


@inlined
def _sum(steps: Steps, t: int, size: int, share: Share, matrices: Floats) -> None:
    """Sum the matrices of the batch from step t, neighbours with the same series together."""
    routes, first = steps.routes[t : t + BATCH], 0
    for end in range(1, len(routes) + 1):
        if end == len(routes) or routes[end] != routes[first]:
            terms, basis = steps.series[routes[first]]
            count, out = basis.shape[1], matrices[first * size : end * size]
            own = share.number, share.n_shares
            multiply(basis[t + first], (count, ADJACENT), terms, (count, size), out, own)
            first = end


@inlined
def _apply_maps(
    tables: Any, now: Any, patterns: Floats, state: Floats, scratch: Floats, start: int
) -> None:
    """Apply the maps of the pass ``now`` to the tile that begins at ``start``."""
    frozen = now.frozen
    for one in tables.maps[now.first : now.end]:
        own, bits = (patterns if one.varies else tables.data)[one.data :], one.bits
        if one.kind == SPARSE:
            rows = tables.rows[one.first : one.end]
            apply_sparse(rows, tables.entries, own, state, scratch, start, bits | frozen)
        elif one.kind == QUARTETS:
            apply_quartets(own, bits, state, start, frozen)
        else:
            rotate(own, bits, one.width, state, start, frozen)


@compiled
def take_steps(
    tables: Any,
    steps: Steps,
    rings: Floats,
    patterns: Floats,
    matrices: Floats,
    scratch: Floats,
    share: Share,
) -> float:
    """Do a ``share`` of the steps in place on ``rings`` (run, past state, entry).

    ``patterns`` and ``matrices`` are room for what FILL and SUM compute, and common to all shares.
    ``scratch`` is this share's own, except for one term of an exponential, where it is common.
    Return the largest error in a trace.
    """
    data, numbers, worst = tables.data, tables.numbers, 0.0
    for t in range(share.first_step, share.end_step):
        run, slot = divmod(steps.slots[t], rings.shape[1])
        state, features, weights = rings[run, slot], steps.features[t], steps.weights[t]
        for now in tables.passes[share.first_pass : share.end_pass]:
            own_data = data[now.data :]
            if now.kind == FILL:
                out = patterns[now.first : now.end]
                multiply_row(weights, now.column, ADJACENT, own_data, now.amount, out)
            elif now.kind == SUM:
                if t % BATCH == 0:
                    _sum(steps, t, now.amount, share, matrices)
            elif now.kind == READ:
                for j in range(now.amount):
                    features[now.column + j] = state[numbers[j]]
            elif now.kind == READ_THROUGH:
                multiply_row(state, START, ADJACENT, own_data, now.width, scratch[: now.end])
                for j in range(now.amount):
                    features[now.column + j] = scratch[j]
            elif now.kind == CLOSE:
                if not abs(state[0] - 1) <= worst:  # NaN counts as worse
                    worst = abs(state[0] - 1)
                state[0] = 1.0  # nothing pulls the trace back, so its round-off would add up
            elif share.term != WHOLE:
                generator, terms = tables.maps[now.first], (share.term, share.term + 1)
                blocks = _own_range(share, len(state) // BLOCK)
                exponentiate(tables, generator, patterns, own_data, state, scratch, terms, blocks)
            else:
                size, next_start = len(state) // now.n_tiles, START
                first_tile, end_tile = _own_range(share, now.n_tiles)
                for number in range(end_tile):
                    start, next_start = next_start, following(next_start, ~now.frozen)
                    if number < first_tile:
                        continue
                    tile = state[start : start + size]  # Only MAPS has tiles with gaps.
                    if now.kind == MAPS:
                        _apply_maps(tables, now, patterns, state, scratch, start)
                    elif now.kind == PRODUCT:
                        width = now.width
                        matrix = own_data if now.data >= 0 else matrices[t % BATCH * width**2 :]
                        strides, shape = (width, ADJACENT), (width, width)
                        multiply(tile, strides, matrix, shape, scratch[:size], UNSHARED)
                        combine(1.0, scratch, 0.0, scratch, tile)
                    elif now.kind == EXPONENTIAL:
                        generator = tables.maps[now.first]
                        terms, blocks = (START, now.amount), (START, size // BLOCK)
                        for _ in range(int(weights[now.column])):
                            exponentiate(
                                tables, generator, patterns, own_data, tile, scratch, terms, blocks
                            )
                    elif now.kind == KRAUS:
                        conjugate(own_data, now.amount, numbers[now.first : now.end], tile, scratch)
                    else:  # MIX
                        latest = rings[run, slot - 1, start:]
                        combine(own_data[0], latest, 1 - own_data[0], tile, tile)
    return worst
