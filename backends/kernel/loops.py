"""The compiled loops. Numba caches them on disk, so only the first use pays for compiling."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit

from qrc_circuits.backends.kernel.maps import PARTS, Program
from qrc_circuits.backends.kernel.simd import AVX512, LANES, exchange, fma, load, splat, store
from qrc_circuits.checks import Floats, Integers

_Function = TypeVar("_Function", bound=Callable[..., Any])

_BATCH = 8  # inputs whose matrices are summed in one pass over the series
_PANEL = 1024  # entries that go through a whole drive together, which keeps them in cache
_CACHED = 2**16  # entries of a dense matrix that meet every row before the next ones are read

# Arguments of ``_apply``. Numba would compile it again for each Python constant.
_GENERATOR, _OVERWRITE, _ADD = np.int64(0), np.False_, np.True_


def _compiled(function: _Function) -> _Function:
    return cast(_Function, njit(function, cache=True, nogil=True, no_cfunc_wrapper=True))


def _inner(function: _Function) -> _Function:
    # These allocate nothing, and counting references would cost more than a small map does.
    compiled = njit(function, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
    return cast(_Function, compiled)


@_compiled
def aligned(size: int) -> Floats:
    """Uninitialised memory that starts on a cache line."""
    raw = np.empty(size + 8)
    start = (8 - np.int64(raw.ctypes.data // 8)) % 8
    return raw[start : start + size]


@_inner
def _combine(a: float, first: Floats, b: float, second: Floats, out: Floats) -> None:
    """out = a · first + b · second."""
    for i in range(0, len(out), LANES):
        scaled = fma(splat(a), load(first, i), splat(0.0))
        store(out, i, fma(splat(b), load(second, i), scaled))


@_inner
def _copy(source: Floats, out: Floats) -> None:
    for i in range(0, len(out), LANES):
        store(out, i, load(source, i))


@_inner
def _fill_patterns(program: Program, weights: Floats, patterns: Floats) -> None:
    slots, parts = program[3], program[4]
    for p in range(len(slots)):
        total = splat(0.0)
        for j in range(PARTS):
            total = fma(splat(weights[slots[p, j]]), load(parts, (p * PARTS + j) * LANES), total)
        store(patterns, p * LANES, total)


@_inner
def _next(offset: int, mask: int) -> int:
    """Count up in the bits outside the mask."""
    return ((offset | mask) + 1) & ~mask


@_inner
def _apply(
    program: Program,
    index: int | np.int64,
    patterns: Floats,
    source: Floats,
    out: Floats,
    add: np.bool,
) -> None:
    """out = map · source, or out += map · source."""
    maps, rows, entries = program[0], program[1], program[2]
    mask = maps[index, 0] | (LANES - 1)
    first, end = np.uint64(maps[index, 1]), np.uint64(maps[index, 2])
    zero = splat(0.0)
    if _next(0, mask) >= len(out):  # The map covers the whole vector.
        for row in range(first, end):
            total = load(out, rows[row, 0]) if add else zero
            for e in range(np.uint64(rows[row, 1]), np.uint64(rows[row, 2])):
                block = load(source, entries[e, 0])
                if entries[e, 2]:
                    (block,) = exchange((block,), entries[e, 2])
                total = fma(load(patterns, entries[e, 1]), block, total)
            store(out, rows[row, 0], total)
        return
    # The four values of one other qubit share each entry, which halves the cost of reading it.
    i = _next(0, mask)
    mask |= 3 * i
    base = 0
    while base < len(out):
        for row in range(first, end):
            at = base + rows[row, 0]
            a = b = c = d = zero
            if add:
                a, b = load(out, at), load(out, at + i)
                c, d = load(out, at + 2 * i), load(out, at + 3 * i)
            for e in range(np.uint64(rows[row, 1]), np.uint64(rows[row, 2])):
                start, pattern = base + entries[e, 0], load(patterns, entries[e, 1])
                w, x = load(source, start), load(source, start + i)
                y, z = load(source, start + 2 * i), load(source, start + 3 * i)
                if entries[e, 2]:
                    w, x, y, z = exchange((w, x, y, z), entries[e, 2])
                a, b = fma(pattern, w, a), fma(pattern, x, b)
                c, d = fma(pattern, y, c), fma(pattern, z, d)
            store(out, at, a)
            store(out, at + i, b)
            store(out, at + 2 * i, c)
            store(out, at + 3 * i, d)
        base = _next(base, mask)


@_inner
def _apply_all(program: Program, patterns: Floats, vector: Floats, spare: Floats) -> None:
    """Apply every map in turn, in place."""
    for index in range(len(program[0])):
        _apply(program, index, patterns, vector, spare, _OVERWRITE)
        vector, spare = spare, vector
    if len(program[0]) % 2:
        _copy(vector, spare)


@_inner
def _exponentiate(
    program: Program, patterns: Floats, expansion: Floats, vector: Floats, old: Floats, new: Floats
) -> None:
    """vector = Σ_k expansion[k] φ_k, where φ_{k+1} = map · φ_k + φ_{k−1} and φ_0 = vector."""
    _copy(vector, old)
    _apply(program, _GENERATOR, patterns, old, new, _OVERWRITE)
    _combine(0.5, new, 0.0, new, new)
    _combine(expansion[0], old, expansion[1], new, vector)
    for k in range(2, len(expansion)):
        _apply(program, _GENERATOR, patterns, new, old, _ADD)
        _combine(1.0, vector, expansion[k], old, vector)
        old, new = new, old


@_compiled
def apply_drive(
    program: Program,
    expansion: Floats,
    weights: Floats,
    repeats: int,
    width: int,
    vectors: Floats,
    work: Floats,
) -> None:
    """Apply a drive in place to vectors of ``width`` entries that lie end to end.

    With an empty ``expansion`` the program's maps are gates; otherwise its one map is a generator.
    ``work`` has room for twice max(width, 1024) entries and the program's patterns.
    """
    panel = min(len(vectors), max(width, _PANEL))
    first, second, patterns = work[:panel], work[panel : 2 * panel], work[2 * panel :]
    _fill_patterns(program, weights, patterns)
    for start in range(0, len(vectors), panel):
        part = vectors[start : start + panel]
        for _ in range(repeats):
            if len(expansion):
                _exponentiate(program, patterns, expansion, part, first, second)
            else:
                _apply_all(program, patterns, part, first)


@_compiled
def drive_workspace(program: Program, width: int) -> Floats:
    """Scratch memory for ``apply_drive``."""
    return aligned(2 * max(width, _PANEL) + LANES * len(program[3]))


@_inner
def _sum_series(series: Floats, basis: Floats, out: Floats) -> None:
    """out[t] = Σ_k basis[t, k] · term k, for a series of shape (block, term, lane)."""
    blocks, terms = series.shape[0], series.shape[1]
    size, fours = blocks * LANES, len(basis) // 4 * 4
    for block in range(blocks):
        start, at = block * terms * LANES, block * LANES
        for t in range(0, fours, 4):
            a = b = c = d = splat(0.0)
            for k in range(terms):
                term = load(series, start + k * LANES)
                a = fma(splat(basis[t, k]), term, a)
                b = fma(splat(basis[t + 1, k]), term, b)
                c = fma(splat(basis[t + 2, k]), term, c)
                d = fma(splat(basis[t + 3, k]), term, d)
            store(out, t * size + at, a)
            store(out, (t + 1) * size + at, b)
            store(out, (t + 2) * size + at, c)
            store(out, (t + 3) * size + at, d)
        for t in range(fours, len(basis)):
            a = splat(0.0)
            for k in range(terms):
                a = fma(splat(basis[t, k]), load(series, start + k * LANES), a)
            store(out, t * size + at, a)


@_inner
def _multiply(state: Floats, strips: Floats, width: int, out: Floats) -> None:
    """out = state · matrix, for a matrix that is stored as strips of sixteen columns.

    The sums of eight rows fill half of AVX-512's registers, and keep its multipliers busy.
    """
    tiled = len(state) // (8 * width) * 8 * width
    span = min(width, _CACHED // width)
    for left in range(0, width, span):
        for top in range(0, tiled, 8 * width):
            rows = state[top:]
            for column in range(left, left + span, LANES):
                a = b = c = d = e = f = g = h = splat(0.0)
                for k in range(width):
                    line = load(strips, column * width + k * LANES)
                    a = fma(splat(rows[np.uint64(k)]), line, a)
                    b = fma(splat(rows[np.uint64(k + width)]), line, b)
                    c = fma(splat(rows[np.uint64(k + 2 * width)]), line, c)
                    d = fma(splat(rows[np.uint64(k + 3 * width)]), line, d)
                    e = fma(splat(rows[np.uint64(k + 4 * width)]), line, e)
                    f = fma(splat(rows[np.uint64(k + 5 * width)]), line, f)
                    g = fma(splat(rows[np.uint64(k + 6 * width)]), line, g)
                    h = fma(splat(rows[np.uint64(k + 7 * width)]), line, h)
                at = top + column
                store(out, at, a)
                store(out, at + width, b)
                store(out, at + 2 * width, c)
                store(out, at + 3 * width, d)
                store(out, at + 4 * width, e)
                store(out, at + 5 * width, f)
                store(out, at + 6 * width, g)
                store(out, at + 7 * width, h)
    for top in range(tiled, len(state), width):
        for column in range(0, width, LANES):
            a = splat(0.0)
            for k in range(width):
                a = fma(splat(state[top + k]), load(strips, column * width + k * LANES), a)
            store(out, top + column, a)


@_compiled
def advance(
    history: Floats,
    oldest: int,
    separate: bool,
    mixing: float,
    drive: Program,
    expansion: Floats,
    weights: Floats,
    repeats: Integers,
    width: int,
    series: Floats,
    basis: Floats,
    tail: Program,
    indices: Integers,
    features: Floats,
) -> None:
    """Take one step per row of ``features``, and fill it with the state's entries at ``indices``.

    ``history`` is a ring of past states, updated in place, whose oldest row is ``oldest``. A step
    mixes that row in with weight 1 − ``mixing``, applies the drive, and then the maps of ``tail``.
    If the rows are ``separate``, step t advances row ``oldest + t`` alone.
    Where ``repeats[t]`` is 0, the drive is the transposed matrix Σ_k basis[t, k] · series term k.
    """
    length, size = history.shape
    steps = len(features)
    state, spare = aligned(size), aligned(size if len(series) or len(tail[0]) else 0)
    matrices = aligned(min(steps, _BATCH) * len(series) * LANES)
    work = drive_workspace(drive, width)
    tail_patterns = aligned(LANES * len(tail[3]))
    _fill_patterns(tail, np.ones(1), tail_patterns)
    _copy(history[(oldest - 1) % length], state)
    summed = -_BATCH
    for t in range(steps):
        slot = history[(oldest + t) % length]
        if separate:
            _copy(slot, state)
        elif length > 1:
            _combine(mixing, state, 1 - mixing, slot, state)
        if repeats[t]:
            apply_drive(drive, expansion, weights[t], repeats[t], width, state, work)
        else:
            if t >= summed + _BATCH:
                summed = t
                _sum_series(series, basis[t : t + _BATCH], matrices)
            start = (t - summed) * width * width
            matrix = matrices[start : start + width * width]
            if AVX512 and width >= LANES:
                _multiply(state, matrix, width, spare)
            else:
                shape = -1, width
                np.dot(state.reshape(shape), matrix.reshape(shape), spare.reshape(shape))
            state, spare = spare, state
        _apply_all(tail, tail_patterns, state, spare)
        state[0] = 1.0  # nothing pulls the trace back, so its round-off would add up
        for j in range(len(indices)):
            features[t, j] = state[indices[j]]
        if length > 1 or t == steps - 1:
            _copy(state, slot)
