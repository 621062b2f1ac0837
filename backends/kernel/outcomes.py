"""Following the outcomes that a step records, on many Pauli vectors side by side.

The vectors are the columns of one array, of shape (entry, column), so that each number of a map
serves a block of columns at once. A rotation is Σ_j weight_j · matrices[j], with the weights of its
step. A measurement acts as

    column → Σ_outcome share(outcome, column) · matrices[outcome] · column.

For the means of products, the shares are given. For a shot, they pick the outcome that it drew and
divide by its chance. Entry 0 of a column is its trace.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qrc_circuits.backends.kernel.compiling import compiled, inner
from qrc_circuits.backends.kernel.parts import LocalMap, Outcomes
from qrc_circuits.backends.kernel.simd import BLOCK, fma, load, splat, store
from qrc_circuits.checks import Floats, Integers
from qrc_circuits.physics.pauli_basis import ground_state

_NANOSECONDS_PER_PRODUCT = 0.15


class OutcomeLoop:
    """Repeats ``maps`` on ``n_qubits`` qubits, from |0…0⟩.

    The methods are those of ``StreamEngine``, with the weights of all maps side by side, as
    (time, matrix), in place of the inputs.
    """

    def __init__(self, maps: Sequence[LocalMap], n_qubits: int) -> None:
        self._ground = ground_state(n_qubits)
        self._numbers = np.concatenate([local.matrices.ravel() for local in maps])
        self.work = 0.0
        self._measurements: list[tuple[int, tuple[int, ...]]] = []
        table, entries, first, offset = [], [], 0, 0
        for local in maps:
            count, size, _ = local.matrices.shape
            bit = -1
            if isinstance(local.weights, Outcomes):
                self._measurements.append((first, local.weights.bits))
                bit = local.weights.bits[0]
            self.work += _NANOSECONDS_PER_PRODUCT * 4**n_qubits * size * (1 if bit < 0 else count)
            table.append((first, count, size, offset, bit))
            first, offset = first + count, offset + local.matrices.size
            # With the map's qubits last, the entries that it mixes follow one another.
            axes = [n_qubits - 1 - qubit for qubit in reversed(local.qubits)]
            by_qubit = np.arange(4**n_qubits).reshape([4] * n_qubits)
            entries.append(np.moveaxis(by_qubit, axes, range(-len(axes), 0)).ravel())
        self._table, self._entries = np.array(table), np.array(entries)

    def means(self, weights: Floats, lengths: Integers, factors: Floats) -> Floats:
        """Column 0 is the true state. Each lag of each product has a column too.

        After a step, a product's column of lag 0 is read. Then every column is replaced by the same
        product's column of the next lag, and that of the last lag by the true state.
        """
        count, _, n_bits, _ = factors.shape
        by_column = np.vstack([np.ones((1, n_bits, 2)), *factors.swapaxes(0, 1)])
        used = len(by_column)
        shares = np.ones((weights.shape[1], _whole_blocks(used)))
        for first, bits in self._measurements:
            for j, outcome in enumerate(product((0, 1), repeat=len(bits))):
                shares[first + j, :used] = by_column[:, bits, outcome].prod(axis=1)
        sources = np.zeros(used, np.int64)
        sources[1 : used - count] = np.arange(1 + count, used)
        traces, _ = self._run(weights, lengths, shares, sources, np.empty((0, 0, 0), np.float32))
        return traces[:, 1 : 1 + count]

    def sample(
        self, weights: Floats, lengths: Integers, draws: NDArray[np.float32]
    ) -> NDArray[np.uint8]:
        """Each column is one shot."""
        shares = np.ones((weights.shape[1], _whole_blocks(draws.shape[2])))
        _, found = self._run(weights, lengths, shares, np.empty(0, np.int64), draws)
        for _, bits in self._measurements:
            if len(bits) > 1:  # The number of the joint outcome stands in the first bit's place.
                outcomes = np.unravel_index(found[:, bits[0]], [2] * len(bits))
                found[:, bits] = np.stack(outcomes, axis=1)
        return found

    def _run(
        self,
        weights: Floats,
        lengths: Integers,
        shares: Floats,
        sources: Integers,
        draws: NDArray[np.float32],
    ) -> tuple[Floats, NDArray[np.uint8]]:
        traces, found = np.empty((len(weights), len(sources))), np.empty(draws.shape, np.uint8)
        in_use = np.arange(shares.shape[1]) < len(sources) + draws.shape[2]
        for end, length in zip(lengths.cumsum(), lengths, strict=True):
            own, states = slice(end - length, end), np.outer(self._ground, in_use)
            _follow(
                self._table,
                self._numbers,
                self._entries,
                weights[own],
                shares,
                sources,
                draws[own],
                states,
                np.empty_like(states),
                self._numbers.copy(),
                traces[own],
                found[own],
            )
        return traces, found


def _whole_blocks(columns: int) -> int:
    return columns + -columns % BLOCK


@inner
def _row_times_block(
    numbers: Floats, at: int, entries: Integers, states: Floats, column: int
) -> Any:
    """The matrix row that starts at ``numbers[at]``, times ``entries`` of a block of columns."""
    total = splat(0.0)
    for k in range(len(entries)):
        block = load(states, entries[k] * states.shape[1] + column)
        total = fma(splat(numbers[at + k]), block, total)
    return total


@inner
def _pick(chances: Floats, draws: NDArray[np.float32], found: NDArray[np.uint8]) -> None:
    """Draw each shot's outcome from ``chances`` (outcome, shot), and turn those into its shares."""
    for shot in range(len(draws)):
        # A draw of 0 must not pick an outcome whose chance is only round-off.
        left, picked = draws[shot] + 1e-9, 0
        for outcome in range(len(chances) - 1):
            left -= chances[outcome, shot]
            picked += left >= 0
        share = 1 / chances[picked, shot]
        for outcome in range(len(chances)):
            chances[outcome, shot] = share * (outcome == picked)
        found[shot] = picked


@compiled
def _follow(
    table: Integers,
    numbers: Floats,
    entries: Integers,
    weights: Floats,
    shares: Floats,
    sources: Integers,
    draws: NDArray[np.float32],
    states: Floats,
    results: Floats,
    summed: Floats,
    traces: Floats,
    found: NDArray[np.uint8],
) -> None:
    """One run. It samples if there are ``draws``, and replaces columns if there are ``sources``.

    A row of ``table`` describes a map: the number of its first matrix among all, how many it has,
    their size, where they start in ``numbers``, and the first bit that it measures, or −1. Its row
    of ``entries`` lists the state's entries in groups that it mixes. ``results`` is room to work
    in. ``summed`` is a copy of ``numbers``, where a rotation's first matrix becomes their sum.
    """
    n_entries, n_columns = states.shape
    for time in range(len(weights)):
        for m in range(len(table)):
            first, count, size, offset, bit = table[m]
            if bit < 0 and count > 1:
                for k in range(offset, offset + size * size):
                    summed[k] = 0.0
                    for j in range(count):
                        summed[k] += weights[time, first + j] * numbers[k + j * size * size]
                count = 1
            if bit >= 0 and len(draws):
                # An outcome's chance is the trace after its map, which row 0 gives.
                for j in range(count):
                    for column in range(0, n_columns, BLOCK):
                        at, mixed = offset + j * size * size, entries[m, :size]
                        chance = _row_times_block(numbers, at, mixed, states, column)
                        store(shares[first + j], column, chance)
                _pick(shares[first : first + count], draws[time, bit], found[time, bit])
            for group in range(0, n_entries, size):
                mixed = entries[m, group : group + size]
                for column in range(0, n_columns, BLOCK):
                    for row in range(size):
                        total = splat(0.0)
                        for j in range(count):
                            at = offset + (j * size + row) * size
                            term = _row_times_block(summed, at, mixed, states, column)
                            total = fma(load(shares[first + j], column), term, total)
                        store(results[mixed[row]], column, total)
            states, results = results, states
        for column in range(len(sources)):
            traces[time, column] = states[0, column]
            for entry in range(n_entries):
                states[entry, column] = states[entry, sources[column]]
