"""A small recurrence that depends on some angles, and its gradient, for sixteen reservoirs at once.

A step is recorded as a list of products on a *tape* of numbers,

    tape[target] += value · tape[weight] · tape[source],

where each number is a block with one place for each reservoir. The tape begins with 1, the cosine
and sine of each of the step's angles, and the state. Running the list backwards, with the roles of
target and factors exchanged, gives the derivative by each of those.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from qrc_circuits.backends.kernel.compiling import aligned_copy, compiled, inner
from qrc_circuits.backends.kernel.simd import BLOCK, fma, load, splat, store
from qrc_circuits.checks import Floats, Integers

Run: TypeAlias = tuple[Floats, Callable[[Floats], Floats]]
"""Features (time, reservoir × feature), and what turns derivatives by them into those by angles."""


def waves(angles: Floats) -> Floats:
    """1, cos θ, sin θ, cos² θ and cos θ sin θ, along a new last axis."""
    cos, sin = np.cos(angles), np.sin(angles)
    return np.stack([np.ones_like(cos), cos, sin, cos**2, cos * sin], axis=-1)


class Tape:
    """Records one step. A vector is given by the positions of its entries on the tape.

    Attributes
    ----------
    state
        The positions of the state before the step. Before the first, it is ``start``.
    """

    def __init__(self, n_angles: int, start: Floats) -> None:
        self._size = 1 + 2 * n_angles + len(start)
        self.state, self._start = np.arange(1 + 2 * n_angles, self._size), start
        self._products: list[tuple[int, int, int, float]] = []
        self._waves = [
            (0, cos, sin, self._sum([(cos, cos, 1)]), self._sum([(cos, sin, 1)]))
            for cos, sin in np.arange(1, self.state[0]).reshape(-1, 2)
        ]

    def _sum(self, products: Sequence[tuple[int, int, float]]) -> int:
        """Record a sum of products, each as (weight, source, value), and return its position."""
        position, self._size = self._size, self._size + 1
        self._products += [(position, *product) for product in products]
        return position

    def apply(self, series: Floats, angle: int, vector: Integers) -> Integers:
        """Record Σ_j wave j · series[j] · vector, with the ``waves`` of this angle."""
        result, weights = vector.copy(), self._waves[angle]
        for row, own in enumerate(series.swapaxes(0, 1)):
            if np.count_nonzero(own) > 1 or not np.isclose(own[0, row], 1):
                result[row] = self._sum(
                    [(weights[j], vector[k], own[j, k]) for j, k in np.argwhere(own)]
                )
        return result

    def finish(self, features: Sequence[int], state: Integers) -> None:
        """Say where the features and the next state are, and drop what leads to neither."""
        self.n_features, self._outputs = len(features), np.append(state, features)
        needed, kept = set(self._outputs), []
        for product in reversed(self._products):
            if product[0] in needed:
                needed.update(product[1:3])
                kept.append(product)
        table = np.array(kept[::-1])
        self._places, self._values = table[:, :3].astype(np.int64), table[:, 3].copy()

    def run(self, angles: Floats) -> Run:
        """Take a step for each row of angles (time, reservoir × angle), of up to 16 reservoirs."""
        steps, state, features = len(angles), self.state[0], self.state[-1] + 1
        # Sines are ten times as quick in single precision, which is ample for a search.
        angles = angles.reshape(steps, -1, len(self._waves)).astype(np.float32)
        cos, sin, count = np.cos(angles), np.sin(angles), angles.shape[1]
        # A row holds the start of one step's tape, and then the features of the step before.
        rows = np.zeros((steps + 1, features + self.n_features, BLOCK))
        used = rows.swapaxes(1, 2)[:, :count]
        used[:, :, 0], used[0, :, state:features] = 1, self._start
        used[:-1, :, 1:state:2], used[:-1, :, 2:state:2] = cos, sin
        tape, by_tape = aligned_copy(np.zeros((2, self._size, BLOCK)))
        step = self._places, self._values, self._outputs, features, state, rows, tape
        _forwards(*step)

        def backwards(by_features: Floats) -> Floats:
            by_rows = np.zeros_like(rows)
            by_used = by_rows.swapaxes(1, 2)[:, :count]
            by_used[1:, :, features:] = by_features.reshape(steps, count, -1)
            _backwards(*step, by_rows, by_tape)
            by_angles = by_used[:-1, :, 2:state:2] * cos - by_used[:-1, :, 1:state:2] * sin
            return np.asarray(by_angles.reshape(steps, -1))

        return used[1:, :, features:].reshape(steps, -1), backwards


@inner
def _add(target: Floats, at: int, factor: Any, source: Floats, of: int) -> None:
    """target[at] += factor · source[of], where the factor is a block."""
    store(target, BLOCK * at, fma(factor, load(source, BLOCK * of), load(target, BLOCK * at)))


@inner
def _times(value: float, tape: Floats, at: int) -> Any:
    return fma(splat(value), load(tape, BLOCK * at), splat(-0.0))


@inner
def _step(places: Integers, values: Floats, start: Floats, tape: Floats) -> None:
    for k in range(len(tape)):
        store(tape, BLOCK * k, load(start, BLOCK * k) if k < len(start) else splat(0.0))
    for k in range(len(values)):
        target, weight, source = places[k]
        _add(tape, target, _times(values[k], tape, weight), tape, source)


@compiled
def _forwards(
    places: Integers,
    values: Floats,
    outputs: Integers,
    n_given: int,
    first_output: int,
    rows: Floats,
    tape: Floats,
) -> None:
    """Each step takes ``n_given`` numbers from its row, and gives its ``outputs`` to the next."""
    for time in range(len(rows) - 1):
        _step(places, values, rows[time, :n_given], tape)
        for k in range(len(outputs)):
            _add(rows[time + 1], first_output + k, splat(1.0), tape, outputs[k])


@compiled
def _backwards(
    places: Integers,
    values: Floats,
    outputs: Integers,
    n_given: int,
    first_output: int,
    rows: Floats,
    tape: Floats,
    by_rows: Floats,
    by_tape: Floats,
) -> None:
    """Take each step again, the last first, and fill in the derivatives by its row."""
    for time in range(len(rows) - 2, -1, -1):
        _step(places, values, rows[time, :n_given], tape)
        by_tape[:] = 0
        for k in range(len(outputs)):
            _add(by_tape, outputs[k], splat(1.0), by_rows[time + 1], first_output + k)
        for k in range(len(values) - 1, -1, -1):
            target, weight, source = places[k]
            factor = _times(values[k], by_tape, target)
            _add(by_tape, source, factor, tape, weight)
            _add(by_tape, weight, factor, tape, source)
        for k in range(n_given):
            _add(by_rows[time], k, splat(1.0), by_tape, k)
