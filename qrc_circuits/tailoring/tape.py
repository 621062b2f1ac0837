"""A small recurrence and its gradient, for sixteen reservoirs at once.

A step is recorded as a list of products on a *tape* of numbers,

    tape[target] += value · tape[weight] · tape[source],

where each number is a block with one place for each reservoir. The tape begins with the weights
that never change, then those of this step, then the state. Running the list backwards, with the
roles of target and factors exchanged, gives the derivative by every weight.
"""

from collections.abc import Callable, Sequence

import numpy as np

from qrc_circuits.backends.kernel.compiling import aligned_copy, compiled, inner
from qrc_circuits.backends.kernel.simd import BLOCK, fma, load, splat, store
from qrc_circuits.checks import Floats, Integers


class Tape:
    """Records one step. A vector is given by the positions of its entries on the tape.

    Attributes
    ----------
    state
        The positions of the state at the start of the step.
    """

    def __init__(self, n_weights: int, start: Floats) -> None:
        self.state, self._start = n_weights + np.arange(len(start)), start
        self._size = n_weights + len(start)
        self._products: list[tuple[int, int, int, float]] = []

    def apply(
        self, matrices: Floats, weights: Sequence[int] | Integers, vector: Integers
    ) -> Integers:
        """Record Σ_j weight j · matrices[j] · vector, where the first weight is 1."""
        result = vector.copy()
        for row, own in enumerate(matrices.swapaxes(0, 1)):
            if np.count_nonzero(own) > 1 or not np.isclose(own[0, row], 1):
                result[row], self._size = self._size, self._size + 1
                for j, column in np.argwhere(own):
                    self._products.append((result[row], weights[j], vector[column], own[j, column]))
        return result

    def finish(self, features: Sequence[int], state: Integers) -> None:
        """Say where the features and the next state are, and drop what leads to neither."""
        self._outputs = np.append(state, features)
        needed, kept = set(self._outputs), []
        for product in reversed(self._products):
            if product[0] in needed:
                needed.add(product[2])
                kept.append(product)
        table = np.array(kept[::-1])
        self._places, self._values = BLOCK * table[:, :3].astype(np.int64), table[:, 3].copy()

    def run(
        self, fixed: Floats, moving: Floats
    ) -> tuple[Floats, Callable[[Floats], tuple[Floats, Floats]]]:
        """The features (time, feature, 16), from weights (weight, 16) and (time, weight, 16).

        The function that comes with them turns derivatives by the features into those by both.
        """
        count, tape = len(self.state), aligned_copy(np.zeros((self._size, BLOCK)))
        tape[: len(fixed)] = fixed
        results = np.empty((len(moving) + 1, len(self._outputs), BLOCK))
        results[0, :count] = self._start[:, None]
        step = self._places, self._values, self._outputs, len(fixed), count, moving, results, tape
        _forwards(*step)

        def backwards(by_features: Floats) -> tuple[Floats, Floats]:
            by_tape, by_moving = aligned_copy(np.zeros_like(tape)), np.empty_like(moving)
            _backwards(*step, by_features, np.zeros((count, BLOCK)), by_tape, by_moving)
            return by_tape[: len(fixed)], by_moving

        return results[1:, count:], backwards


@inner
def _copy(source: Floats, first: int, target: Floats, at: int, count: int) -> None:
    for k in range(count):
        store(target, BLOCK * (at + k), load(source, BLOCK * (first + k)))


@inner
def _clear(tape: Floats, first: int) -> None:
    for k in range(first, len(tape)):
        store(tape, BLOCK * k, splat(0.0))


@inner
def _step(
    places: Integers, values: Floats, first: int, weights: Floats, state: Floats, tape: Floats
) -> None:
    _copy(weights, 0, tape, first, len(weights))
    _copy(state, 0, tape, first + len(weights), len(state))
    _clear(tape, first + len(weights) + len(state))
    for k in range(len(values)):
        target, weight, source = places[k]
        factor = fma(splat(values[k]), load(tape, weight), splat(-0.0))
        store(tape, target, fma(factor, load(tape, source), load(tape, target)))


@compiled
def _forwards(
    places: Integers,
    values: Floats,
    outputs: Integers,
    n_fixed: int,
    n_state: int,
    moving: Floats,
    results: Floats,
    tape: Floats,
) -> None:
    """Fill in ``results``: for each step, the state after it and its features."""
    for time in range(len(moving)):
        _step(places, values, n_fixed, moving[time], results[time, :n_state], tape)
        for k in range(len(outputs)):
            _copy(tape, outputs[k], results[time + 1], k, 1)


@compiled
def _backwards(
    places: Integers,
    values: Floats,
    outputs: Integers,
    n_fixed: int,
    n_state: int,
    moving: Floats,
    results: Floats,
    tape: Floats,
    by_features: Floats,
    by_state: Floats,
    by_tape: Floats,
    by_moving: Floats,
) -> None:
    """Take each step again, the last first. The derivatives by the fixed weights add up."""
    n_moving = moving.shape[1]
    for time in range(len(moving) - 1, -1, -1):
        _step(places, values, n_fixed, moving[time], results[time, :n_state], tape)
        _clear(by_tape, n_fixed)
        _add(by_state, by_tape, outputs[:n_state])
        _add(by_features[time], by_tape, outputs[n_state:])
        for k in range(len(values) - 1, -1, -1):
            target, weight, source = places[k]
            factor = fma(splat(values[k]), load(by_tape, target), splat(-0.0))
            store(by_tape, source, fma(factor, load(tape, weight), load(by_tape, source)))
            store(by_tape, weight, fma(factor, load(tape, source), load(by_tape, weight)))
        _copy(by_tape, n_fixed, by_moving[time], 0, n_moving)
        _copy(by_tape, n_fixed + n_moving, by_state, 0, n_state)


@inner
def _add(source: Floats, target: Floats, positions: Integers) -> None:
    for k in range(len(positions)):
        at = BLOCK * positions[k]
        store(target, at, fma(splat(1.0), load(source, BLOCK * k), load(target, at)))
