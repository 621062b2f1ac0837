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
        values = self._offsets + inputs @ self.slopes
        for at, angle in self.curved.items():
            values[:, at] = angle(inputs)
        return values


class Weights:
    """The function from inputs (step, channel) to weights (step, column).

    Each source has its own ``columns``, from the one given there. An angle has 1, its cosine and
    its sine; ``"inputs"`` has 1 and the channels; and a generator has its ``weights``.
    """

    def __init__(self, sources: Collection[Source | None], n_inputs: int) -> None:
        angles = [own for own in sources if isinstance(own, Expression)]
        self._angles, self._end = Angles(angles, n_inputs), 3 * len(angles)
        self.columns: dict[Source, int] = {angle: 3 * at for at, angle in enumerate(angles)}
        self._others = [own for own in sources if own and own not in self.columns]
        self._count = self._end
        for source in self._others:
            self.columns[source] = self._count
            self._count += 2 + n_inputs

    def __call__(self, inputs: Floats) -> Floats:
        """Shape (step, column)."""
        weights = np.ones((len(inputs), self._count))
        if end := self._end:
            angles = self._angles(inputs)
            weights[:, 1:end:3], weights[:, 2:end:3] = np.cos(angles), np.sin(angles)
        for source in self._others:
            own = weights[:, self.columns[source] :]
            if isinstance(source, Generator):
                own[:, : 2 + len(source.frequencies)] = source.weights(inputs)
            else:
                own[:, 1 : 1 + inputs.shape[1]] = inputs
        return weights
