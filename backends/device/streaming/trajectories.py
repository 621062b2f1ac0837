"""Following a step's measurement outcomes: the chance of each, and shots that draw them.

The state is a Pauli vector with many columns. Some hold the exact state, split by the outcomes of
one read. Each of the others holds one shot, whose state follows the outcomes that it drew.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from qrc_circuits.backends.kernel.parts import KrausMap, LocalMap, Outcome, Part
from qrc_circuits.checks import Floats, Integers
from qrc_circuits.physics.expressions import Expression
from qrc_circuits.physics.pauli_basis import ground_state

_FIXED, _ANGLE, _OUTCOME = range(3)
_1, _2, _3 = np.arange(1, 4, dtype=np.uint64)


@dataclass(frozen=True, eq=False)
class Branches:
    """The columns that hold the exact state.

    Attributes
    ----------
    takes
        Shape (tap, outcome, column): 1 where a column takes that outcome, and otherwise 0.
    gives_to, starts_from
        After a step each column is added to a pool, and then starts afresh from a pool.
    start
        Each column's share of |0…0⟩ before the first step.
    """

    takes: Floats
    gives_to: Integers
    starts_from: Integers
    start: Floats

    @classmethod
    def none(cls, n_taps: int) -> "Branches":
        """No exact state."""
        no_pools = np.zeros(0, np.int64)
        return cls(np.zeros((n_taps, 2, 0)), no_pools, no_pools, np.zeros(0))


class Instrument:
    """A step as local maps, of which those that record ``bits`` have one matrix per outcome.

    Attributes
    ----------
    work
        The multiplications in one step of one column.
    """

    def __init__(self, parts: Sequence[Part], n_qubits: int, bits: Sequence[int]) -> None:
        maps = _merged([p.local if isinstance(p, KrausMap) else p for p in parts])
        self._n_qubits, self._n_taps = n_qubits, len(bits)
        self._angles: list[Expression] = []
        table, first, self.work = [], 0, 0
        for local in maps:
            kind, argument = _FIXED, 0
            if isinstance(local.weights, Outcome):
                kind, argument = _OUTCOME, list(bits).index(local.weights.channels[0])
            elif isinstance(local.weights, Expression):
                kind, argument = _ANGLE, len(self._angles)
                self._angles.append(local.weights)
            table.append((kind, argument, 4 ** len(local.qubits), first))
            first += local.matrices.size
            self.work += 4 ** (n_qubits + len(local.qubits)) * (2 if kind == _OUTCOME else 1)
        self._table, self._qubits = np.array(table), [local.qubits for local in maps]
        self._matrices = np.concatenate([local.matrices.ravel() for local in maps])

    def run(
        self,
        values: Floats,
        lengths: Integers,
        branches: Branches,
        shots: int,
        rng: np.random.Generator,
    ) -> tuple[Floats, NDArray[np.uint8]]:
        """Run each row of ``values`` (row, step, value) from |0…0⟩, for its ``lengths`` steps.

        Return the chances (row, step, branch), and the outcomes (tap, row, step, shot).
        """
        rows, steps = values.shape[:2]
        angles = np.empty((rows, steps, len(self._angles)))
        for at, angle in enumerate(self._angles):
            angles[..., at] = angle(values.reshape(rows * steps, -1)).reshape(rows, steps)
        draws = rng.random((rows, steps, self._n_taps, shots), np.float32)
        chances = np.zeros((rows, steps, len(branches.start)))
        outcomes = np.zeros((self._n_taps, rows, steps, shots), np.uint8)
        start = np.outer(ground_state(self._n_qubits), np.append(branches.start, np.ones(shots)))
        places = np.array([_places(qubits, self._n_qubits) for qubits in self._qubits])
        step = self._table, self._matrices, places
        pools = branches.takes, branches.gives_to, branches.starts_from
        _follow(*step, *pools, start, lengths, angles, draws, chances, outcomes)
        return chances, outcomes


def _merged(parts: Sequence[Part]) -> list[LocalMap]:
    """Multiply each map into the last one on its qubits, wherever that saves work."""
    maps: list[LocalMap] = []
    for part in (part for part in parts if isinstance(part, LocalMap)):
        own = set(part.qubits)
        at = next((k for k in reversed(range(len(maps))) if own & set(maps[k].qubits)), None)
        if at is not None and not (part.weights and maps[at].weights):
            small, large = sorted([part, maps[at]], key=lambda local: len(local.qubits))
            stays_small = isinstance(small.weights, Outcome) and len(large.qubits) > len(
                small.qubits
            )
            if set(small.qubits) <= set(large.qubits) and not stays_small:
                maps[at] = maps[at].then(part)
                continue
        maps.append(part)
    return maps


@lru_cache(maxsize=256)
def _places(qubits: tuple[int, ...], n_qubits: int) -> Integers:
    """The state's entries, in groups that a map on ``qubits`` mixes."""
    entries = np.arange(4**n_qubits).reshape([4] * n_qubits)
    axes = [n_qubits - 1 - qubit for qubit in reversed(qubits)]
    return np.moveaxis(entries, axes, range(-len(qubits), 0)).ravel()


def _compiled(function: Any) -> Any:
    return njit(function, cache=True, nogil=True, fastmath=True, error_model="numpy")


@_compiled
def _apply(
    matrices: Floats, first: int, size: int, places: Integers, state: Floats, result: Floats
) -> None:
    """Apply the matrix that starts at ``first``. Unsigned indices spare the checks for a wrap."""
    for group in range(0, len(places), size):
        for row in range(size):
            out = np.uint64(places[group + row])
            for k in range(0, size, 4):
                at, own = np.uint64(first + row * size + k), np.uint64(group + k)
                a, b = matrices[at], matrices[at + _1]
                c, d = matrices[at + _2], matrices[at + _3]
                p, q = np.uint64(places[own]), np.uint64(places[own + _1])
                r, s = np.uint64(places[own + _2]), np.uint64(places[own + _3])
                for column in range(state.shape[1]):
                    total = a * state[p, column] + b * state[q, column]
                    total += c * state[r, column] + d * state[s, column]
                    result[out, column] = total + result[out, column] if k else total


@_compiled
def _follow(
    table: Integers,
    matrices: Floats,
    places: Integers,
    takes: Floats,
    gives_to: Integers,
    starts_from: Integers,
    start: Floats,
    lengths: Integers,
    angles: Floats,
    draws: Floats,
    chances: Floats,
    outcomes: NDArray[np.uint8],
) -> None:
    (n_entries, n_columns), n_branches = start.shape, len(gives_to)
    state, zero, one = np.empty_like(start), np.empty_like(start), np.empty_like(start)
    weights, pools = np.empty((2, n_columns)), np.empty(n_branches + 1)
    turned = np.empty(table[:, 2].max() ** 2)
    for row in range(angles.shape[0]):
        for entry in range(n_entries):
            for column in range(n_columns):
                state[entry, column] = start[entry, column]
        for step in range(lengths[row]):
            for at in range(len(table)):
                kind, argument, size = table[at, 0], table[at, 1], table[at, 2]
                first, count, own = table[at, 3], size * size, places[at]
                if kind == _ANGLE:
                    angle = angles[row, step, argument]
                    cos, sin = np.cos(angle), np.sin(angle)
                    for k in range(first, first + count):
                        turning = cos * matrices[count + k] + sin * matrices[2 * count + k]
                        turned[k - first] = matrices[k] + turning
                    _apply(turned, 0, size, own, state, zero)
                else:
                    _apply(matrices, first, size, own, state, zero)
                if kind != _OUTCOME:
                    state, zero = zero, state
                    continue
                _apply(matrices, first + count, size, own, state, one)
                for column in range(n_branches):
                    weights[0, column] = takes[argument, 0, column]
                    weights[1, column] = takes[argument, 1, column]
                for shot in range(n_columns - n_branches):
                    column = n_branches + shot
                    chance = one[0, column] / (zero[0, column] + one[0, column])
                    is_one = draws[row, step, argument, shot] + 1e-9 < chance
                    outcomes[argument, row, step, shot] = is_one
                    scale = 1 / (one[0, column] if is_one else zero[0, column])
                    weights[0, column] = 0.0 if is_one else scale
                    weights[1, column] = scale if is_one else 0.0
                for entry in range(n_entries):
                    for column in range(n_columns):
                        kept = weights[0, column] * zero[entry, column]
                        state[entry, column] = kept + weights[1, column] * one[entry, column]
            for column in range(n_branches):
                chances[row, step, column] = state[0, column]
            for entry in range(n_entries):
                for column in range(n_branches):
                    pools[column] = 0.0
                for column in range(n_branches):
                    pools[gives_to[column]] += state[entry, column]
                for column in range(n_branches):
                    state[entry, column] = pools[starts_from[column]]
