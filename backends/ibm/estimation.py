"""Features and their standard errors from a device's counts."""

from collections.abc import Sequence

import numpy as np

from qrc_circuits.checks import Floats, Integers
from qrc_circuits.physics.bases import coverage
from qrc_circuits.physics.observables import support


def on_each_qubit(maps: Floats, values: Floats) -> Floats:
    """Apply ``maps`` (basis, qubit, 2, 2) to the bits that index ``values`` (…, basis, 2^n)."""
    for qubit in range(maps.shape[1]):
        # The lowest bit is transformed and becomes the highest, so n passes restore the order.
        pairs = values.reshape(*values.shape[:-1], -1, 2)
        values = (maps[:, qubit] @ pairs.swapaxes(-1, -2)).reshape(values.shape)
    return values


class Pooling:
    """Pools each observable over the bases that measure it.

    Parameters
    ----------
    observables, bases
        Pauli labels.
    readout_errors
        Shape (basis, qubit, 2), to undo misreading. That removes its bias and widens the errors.
    """

    def __init__(
        self, observables: Sequence[str], bases: Sequence[str], readout_errors: Floats | None = None
    ) -> None:
        covers = coverage(bases, observables)
        self._weights = covers / covers.sum(axis=0)
        self._subsets = np.array([sum(1 << q for q in support(label)) for label in observables])
        if readout_errors is None:
            readout_errors = np.zeros((len(bases), len(bases[0]), 2))
        zero, one = np.split(readout_errors, 2, axis=-1)
        signs = (np.array([1.0, -1.0]) - (one - zero)) / (1 - zero - one)
        # What each outcome of a qubit gives to a Pauli that skips it, and to one that does not.
        self._values = np.stack([np.ones_like(signs), signs], axis=-2)

    def pool(self, expectations: Floats) -> Floats:
        """Features from expectations of shape (…, basis, subset of the qubits)."""
        return np.asarray((expectations[..., self._subsets] * self._weights).sum(axis=-2))

    def estimate(self, counts: Integers) -> tuple[Floats, Floats]:
        """Means and standard errors (time, observable) from counts (time, draw, basis, outcome).

        With several draws of paths or Paulis, the scatter between them holds both their own
        variance and the shots'. It is itself noisy, so the shots' variance is kept as a floor.
        """
        draws = counts.shape[1]
        by_draw = self.pool(on_each_qubit(self._values, counts / counts.sum(axis=3, keepdims=True)))
        totals = counts.sum(axis=1)
        shots = totals.sum(axis=2, keepdims=True)
        # Two imagined shots of mean zero keep a unanimous sample from claiming to be exact.
        first = on_each_qubit(self._values, totals / (shots + 2))[..., self._subsets]
        second = on_each_qubit(self._values**2, totals / shots)[..., self._subsets]
        variances = ((second - first**2) / shots * self._weights**2).sum(axis=1)
        if draws > 1:
            variances = np.maximum(variances, by_draw.var(axis=1, ddof=1) / draws)
        return by_draw.mean(axis=1), np.sqrt(variances * (self._subsets > 0))
