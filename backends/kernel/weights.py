"""The numbers through which the inputs enter a step's maps."""

from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from qrc_circuits.backends.kernel.parts import Generator
from qrc_circuits.checks import Floats, Integers
from qrc_circuits.physics.expressions import Expression

Source: TypeAlias = Expression | Generator | Literal["inputs"]


class Weights:
    """The function from inputs (step, channel) to weights (step, column).

    Column 0 is 1, and each source has its own columns after it: an angle its cosine and sine, a
    generator its ``weights``, and ``"inputs"`` the input channels.
    """

    def __init__(self, n_inputs: int) -> None:
        self._n_inputs = n_inputs
        self._columns: dict[Source, slice] = {}
        self._count = 1

    def columns(self, source: Source) -> slice:
        """Where a source's weights are. Slices repeat the same few angles, which share theirs."""
        if source not in self._columns:
            count = _evaluate(source, np.full((1, self._n_inputs), 0.5)).shape[1]
            self._columns[source] = slice(self._count, self._count + count)
            self._count += count
        return self._columns[source]

    def __call__(self, inputs: Floats) -> Floats:
        """Shape (time, weight). Every source must have been given its columns."""
        weights = np.empty((len(inputs), self._count))
        weights[:, 0] = 1
        firsts, slopes, others = self._by_kind
        if len(firsts):
            angles = slopes[0] + inputs @ slopes[1:]
            weights[:, firsts], weights[:, firsts + 1] = np.cos(angles), np.sin(angles)
        for source, columns in others:
            weights[:, columns] = _evaluate(source, inputs)
        return weights

    @cached_property
    def _by_kind(self) -> tuple[Integers, Floats, list[tuple[Source, slice]]]:
        """The linear angles, which are evaluated together, and the other sources and columns.

        The angles are given by their first columns, and by (1 + channel, angle) offsets and slopes.
        """
        firsts, slopes, others = [], [], []
        for source, columns in self._columns.items():
            if isinstance(source, Expression) and source.slopes is not None:
                firsts.append(columns.start)
                slopes.append([source.slopes.get(m, 0.0) for m in (None, *range(self._n_inputs))])
            else:
                others.append((source, columns))
        return np.array(firsts), np.transpose(slopes), others


def _evaluate(source: Source, inputs: Floats) -> Floats:
    if isinstance(source, Generator):
        return source.weights(inputs)
    if isinstance(source, Expression):
        angles = source(inputs)
        return np.column_stack([np.cos(angles), np.sin(angles)])
    return inputs
