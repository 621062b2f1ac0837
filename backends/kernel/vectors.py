"""The loop of a step that keeps a state vector. Bit q of an amplitude's position is qubit q.

A step is a table of passes, each a row (qubits, others, size, first, count, angle). ``qubits`` and
``others`` are bit masks: the pass's own qubits, and the others that have left |0⟩ by then. The
pass applies the gate of ``size`` rows

    U(θ) = Σ_k exp(ikθ) M_k,

where θ is that one of the step's angles, and the ``count`` transposes of the M_k lie in
``numbers[first:]``, in strips of eight columns. A fixed gate has only M_0. A pass without
qubits is a read: it takes the expectation of each XᵃZᵇ, where a row of ``masks`` has the qubits of
a and b, times the next of ``factors``.
"""

import cmath
from typing import Any

import numpy as np

from qrc_circuits.backends.kernel.compiling import compiled, inner
from qrc_circuits.backends.kernel.simd import BLOCK, exchange, fma, load, splat, store
from qrc_circuits.checks import Complexes, Floats, Integers

STRIP = BLOCK // 2
"""The complex numbers in a block, and so the fewest rows of a gate."""


_SIGNS = np.tile([-1.0, 1.0], STRIP)  # i (x + iy) = −y + ix


@inner
def _combine(factors: Complexes, blocks: Complexes, at: int, stride: int) -> Any:
    """Σ_k factors[k] · (the block at offset ``at`` + k · ``stride``)."""
    by_real = by_imaginary = splat(0.0)
    for k, factor in enumerate(factors):
        block = load(blocks, at + k * stride)
        by_real = fma(splat(factor.real), block, by_real)
        by_imaginary = fma(splat(factor.imag), block, by_imaginary)
    (swapped,) = exchange((by_imaginary,), 1)
    return fma(load(_SIGNS, 0), swapped, by_real)


@inner
def _apply(gate: Complexes, qubits: int, state: Complexes, old: Complexes, new: Complexes) -> None:
    """Apply a gate to the amplitudes that differ from the first of ``state`` only on ``qubits``."""
    size, offset = len(old), 0
    for row in range(size):
        old[row] = state[np.uint64(offset)]
        offset = (offset - qubits) & qubits  # the next value of those bits, and at last 0 again
    for row in range(0, size, STRIP):
        store(new, row, _combine(old, gate, row * size, STRIP))
    for row in range(size):
        state[np.uint64(offset)] = new[row]
        offset = (offset - qubits) & qubits


@inner
def _expect(flipped: int, signed: int, state: Complexes) -> complex:
    total = 0j
    for at in range(len(state)):
        bits, count = at & signed, 0
        while bits:  # which the compiler turns into one instruction
            bits, count = bits & (bits - 1), count + 1
        term = state[at ^ flipped].conjugate() * state[at]
        total += -term if count & 1 else term
    return total


@compiled
def take_pure_steps(
    passes: Integers,
    numbers: Complexes,
    masks: Integers,
    factors: Complexes,
    angles: Floats,
    runs: Integers,
    fed: Floats,
    slopes: Floats,
    weights: Floats,
    room: Complexes,
    states: Complexes,
    found: Floats,
) -> None:
    """Take step t at ``angles[t]`` on ``states[runs[t]]``, and fill in ``found[t]``.

    Before a step, ``fed`` · ``slopes`` is added to its angles, and after it ``fed`` becomes
    ``weights`` · ``found[t]``. ``room`` has three rows to work in, each as long as any
    gate's rows, its number of terms and, if it has several, the entries of one.
    """
    old, new, summed = room[0], room[1], room[2]
    for time in range(len(angles)):
        for channel, value in enumerate(fed):
            for angle in range(angles.shape[1]):
                angles[time, angle] += slopes[channel, angle] * value
        state, column = states[runs[time]], 0
        for at in range(len(state)):
            state[at] = at == 0
        for number in range(len(passes)):
            qubits, others, size, first, count, angle = passes[number]
            if not qubits:
                for k in range(len(masks)):
                    total = factors[column] * _expect(masks[k, 0], masks[k, 1], state)
                    found[time, column], column = total.real, column + 1
                continue
            gate = numbers[first:]
            if count > 1:
                old[0], turn = 1, cmath.rect(1.0, angles[time, angle])
                for k in range(1, count):
                    old[k] = old[k - 1] * turn
                for at in range(0, size**2, STRIP):
                    store(summed, at, _combine(old[:count], gate, at, size**2))
                gate = summed
            at = others
            while True:  # through every value of the other qubits, down to 0
                _apply(gate, qubits, state[at:], old[:size], new)
                if not at:
                    break
                at = (at - 1) & others
        for channel in range(len(fed)):
            fed[channel] = 0.0
            for k in range(column):
                fed[channel] += weights[channel, k] * found[time, k]
