"""The numbers through which the inputs enter a step's maps."""

from collections.abc import Collection, Sequence
from typing import Literal, TypeAlias

import numpy as np

from qrc_circuits.backends.kernel.parts import Generator
from qrc_circuits.checks import Floats
from qrc_circuits.physics.expressions import Expression

Source: TypeAlias = Expression | Generator | Literal["inputs"]


class Angles:
    """The function from inputs (step, channel) to some angles (step, angle).

    The linear ones are evaluated together, by their ``slopes`` (channel, angle). The others are
    ``curved``, and have slopes of zero.
    """

    def __init__(self, angles: Sequence[Expression], n_inputs: int) -> None:
        self.curved = {at: angle for at, angle in enumerate(angles) if angle.slopes is None}
        table = np.zeros((n_inputs + 1, len(angles)))
        for at, angle in enumerate(angles):
            for channel, slope in (angle.slopes or {}).items():
                table[n_inputs if channel is None else channel, at] = slope
        self.slopes, self._offsets = table[:-1], table[-1]

    def __call__(self, inputs: Floats) -> Floats:
        """Shape (step, angle)."""
        values: Floats = self._offsets + inputs @ self.slopes
        for at, angle in self.curved.items():
            values[:, at] = angle(inputs)
        return values


class Weights:
    """The function from inputs (step, channel) to weights (step, column).

    Each source's weights start at one of the ``columns``. An angle has 1, its cosine and its sine,
    and ``"inputs"`` has 1 and the channels. A generator's ``weights`` begin one column earlier,
    with its repeats.
    """

    def __init__(self, sources: Collection[Source | None], n_inputs: int) -> None:
        angles = [own for own in sources if isinstance(own, Expression)]
        self._generators = [own for own in sources if isinstance(own, Generator)]
        self._angles, self._count = Angles(angles, n_inputs), 3 * len(angles)
        self.columns: dict[Source, int] = {angle: 3 * at for at, angle in enumerate(angles)}
        others: list[Source] = ["inputs", *self._generators]
        for at, source in enumerate(others):
            self.columns[source] = self._count + at * (2 + n_inputs)

    def __call__(self, inputs: Floats) -> Floats:
        """Shape (step, column)."""
        weights, angles = np.ones((len(inputs), self._count + 1)), self._angles(inputs)
        weights[:, 1::3], weights[:, 2::3] = np.cos(angles), np.sin(angles)
        others = [generator.weights(inputs) for generator in self._generators]
        return np.ascontiguousarray(np.concatenate([weights, inputs, *others], axis=1))
