"""The loop of a step that keeps a state vector. Bit q of an amplitude's position is qubit q.

A step is a table of passes, each a row (kind, first, end, qubits, others). ``qubits`` and
``others`` are bit masks: the pass's own qubits, and the others that have left |0⟩ by then.

``PAIR``
    Multiply the gates from first to end out on two qubits, and apply them. Gate k is
    cos(θ/2) I + sin(θ/2) · gates[k], where θ is the inputs and a 1, times slopes[k].
``WIDE``
    Apply the fixed gate of ``end`` rows, eight or more, that starts at ``numbers[first]``. It lies
    in strips of eight rows, column after column.
``READ``
    Take the expectation of each phase · XᵃZᵇ, where a row of ``masks`` has the qubits of a and b.
"""

import math

from qrc_circuits.backends.kernel.compiling import compiled, inner
from qrc_circuits.backends.kernel.simd import BLOCK, fma, load, splat, store
from qrc_circuits.checks import Complexes, Floats, Integers

PAIR, WIDE, READ = range(3)


@inner
def _turn(gate: Complexes, angle: float, before: Complexes, after: Complexes) -> None:
    cosine, sine = math.cos(angle / 2), math.sin(angle / 2)
    for row in range(4):
        for column in range(4):
            after[4 * row + column] = cosine * before[4 * row + column]
        for j in range(4):
            for column in range(4 if gate[row, j] else 0):
                after[4 * row + column] += sine * gate[row, j] * before[4 * j + column]


@inner
def _pair(m: Complexes, qubits: int, at: int, state: Complexes) -> None:
    low = qubits & -qubits
    places = at, at + low, at + qubits - low, at + qubits
    a, b, c, d = state[places[0]], state[places[1]], state[places[2]], state[places[3]]
    for k in range(4):
        state[places[k]] = m[4 * k] * a + m[4 * k + 1] * b + m[4 * k + 2] * c + m[4 * k + 3] * d


@inner
def _wide(
    numbers: Floats, size: int, qubits: int, at: int, state: Complexes, old: Complexes, sums: Floats
) -> None:
    offset = 0
    for column in range(size):
        old[column] = state[at + offset]
        offset = (offset - qubits) & qubits  # the next value of those bits, and at last 0 again
    for strip in range(size // 8):
        by_real = by_imaginary = splat(0.0)
        for column in range(size):
            entries = load(numbers, BLOCK * (strip * size + column))
            by_real = fma(splat(old[column].real), entries, by_real)
            by_imaginary = fma(splat(old[column].imag), entries, by_imaginary)
        store(sums, 0, by_real)
        store(sums, BLOCK, by_imaginary)
        for k in range(0, BLOCK, 2):
            state[at + offset] = complex(
                sums[k] - sums[BLOCK + k + 1], sums[k + 1] + sums[BLOCK + k]
            )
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
    gates: Complexes,
    slopes: Floats,
    numbers: Floats,
    masks: Integers,
    phases: Complexes,
    inputs: Floats,
    lengths: Integers,
    room: Complexes,
    sums: Floats,
    states: Complexes,
    found: Floats,
) -> None:
    """Fill in ``found`` (time, read × Pauli), and ``states`` after each run's last step."""
    run, end_of_run = 0, lengths[0]
    for time in range(len(inputs)):
        if time == end_of_run:
            run, end_of_run = run + 1, end_of_run + lengths[run + 1]
        state, column = states[run], 0
        for at in range(len(state)):
            state[at] = at == 0
        for number in range(len(passes)):
            kind, first, end, qubits, others = passes[number]
            if kind == READ:
                for k in range(len(masks)):
                    total = _expect(masks[k, 0], masks[k, 1], state)
                    found[time, column], column = (phases[k] * total).real, column + 1
                continue
            product, spare = room[:16], room[16:]
            for k in range(16):
                product[k] = k % 5 == 0
            for k in range(first, end if kind == PAIR else first):
                angle = slopes[k, -1]
                for channel in range(inputs.shape[1]):
                    angle += slopes[k, channel] * inputs[time, channel]
                _turn(gates[k], angle, product, spare)
                product, spare = spare, product
            at = others
            while True:  # through every value of the other qubits, down to 0
                if kind == PAIR:
                    _pair(product, qubits, at, state)
                else:
                    _wide(numbers[first:], end, qubits, at, state, room, sums)
                if not at:
                    break
                at = (at - 1) & others
