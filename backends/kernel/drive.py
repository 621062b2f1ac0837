"""The input-dependent part of a step, applied without ever forming its matrix."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from qrc_circuits.backends.kernel.loops import apply_drive, drive_workspace
from qrc_circuits.backends.kernel.maps import Program
from qrc_circuits.backends.kernel.series import Series, fit_series
from qrc_circuits.backends.kernel.simd import LANES
from qrc_circuits.checks import Floats, Integers


class Drive(ABC):
    """A channel E(s) on the lowest qubits of a Pauli vector.

    Attributes
    ----------
    width
        4 to the power of the number of qubits that it acts on.
    program
        Gates in sequence or, if ``expansion`` is not empty, the generator that it expands.
    frequencies
        For each input channel, a bound on how fast E(s) oscillates in s.
    """

    width: int
    program: Program
    expansion: Floats
    frequencies: Floats

    @abstractmethod
    def weights(self, inputs: Floats) -> tuple[Floats, Integers]:
        """For each input, the program's weights and how many times to run it."""

    @cached_property
    def series(self) -> Series | None:
        """E(s) on [0, 1], if few enough terms describe it."""
        return fit_series(self.matrix, self.width, self.frequencies)

    @property
    def cost(self) -> int:
        """How many blocks a step reads when it applies the program to one vector."""
        maps, rows = self.program[:2]
        first, end = maps[:, 1], maps[:, 2]
        per_block = ((rows[end - 1, 2] - rows[first, 1]) / (end - first)).sum()
        repeats = self.weights(np.full((1, len(self.frequencies)), 0.5))[1]
        passes = max(1, len(self.expansion)) * int(repeats[0])
        return round(float(per_block) * max(1, self.width // LANES) * passes)

    def prefers_matrix(self, repeats: Integers, n_vectors: int) -> Integers:
        """The positions of the inputs for which ``matrix`` beats repeating on each vector."""
        return np.empty(0, np.int64)

    def matrix(self, value: Floats) -> Floats:
        """The dense matrix of E(s) at one input."""
        weights, repeats = self.weights(value[None])
        return self._on_identity(self.expansion, weights[0], int(repeats[0]))

    def _on_identity(self, expansion: Floats, weights: Floats, repeats: int) -> Floats:
        columns = np.eye(self.width)
        work = drive_workspace(self.program, self.width)
        apply_drive(self.program, expansion, weights, repeats, self.width, columns.ravel(), work)
        return columns.T
