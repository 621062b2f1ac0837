"""Estimating Pauli observables from measurement outcomes, and drawing such outcomes."""

from collections.abc import Sequence

import numpy as np

from qrc_circuits.checks import Floats, Integers
from qrc_circuits.physics.bases import coverage, measurement_bases
from qrc_circuits.physics.observables import support

MAX_SHOTS = 10**15


class Measurement:
    """The bases that cover some observables. Bit q of an outcome is qubit q's result."""

    def __init__(self, observables: Sequence[str]) -> None:
        self.bases = measurement_bases(observables)
        self.n_qubits = len(self.bases[0])
        self._covers = coverage(self.bases, observables)
        self._subsets = np.array([sum(1 << q for q in support(label)) for label in observables])

    def pauli_indices(self) -> Integers:
        """For each basis and subset of the qubits, the position of that Pauli in a state vector."""
        qubits = np.arange(self.n_qubits)
        digits = np.array([["IXYZ".index(letter) for letter in b[::-1]] for b in self.bases])
        return np.asarray(
            (digits << 2 * qubits) @ (np.arange(2**self.n_qubits) >> qubits[:, None] & 1)
        )

    def draw(self, expectations: Floats, shots: int, key: Sequence[int], start: int) -> Integers:
        """Draw counts (time, basis, outcome) from the expectations at ``pauli_indices``.

        Row t's noise depends only on ``key`` and ``start + t``, however a run is split.
        """
        weights = _parities(expectations.reshape(len(expectations), len(self.bases), -1))
        weights = np.maximum(weights, 0)
        weights /= weights.sum(axis=2, keepdims=True)
        return np.array(
            [
                np.random.default_rng([*key, start + t]).multinomial(shots, row)
                for t, row in enumerate(weights)
            ]
        )

    def estimate(self, counts: Integers) -> tuple[Floats, Floats]:
        """Means and standard errors (time, observable), pooled over every basis that covers one."""
        sums = (_parities(counts.astype(float))[:, :, self._subsets] * self._covers).sum(axis=1)
        shots = counts.sum(axis=2).astype(float) @ self._covers
        means = sums / shots
        # One imagined shot of each sign keeps a unanimous sample from claiming to be exact.
        variances = (1 - (sums / (shots + 2)) ** 2) / shots
        return means, np.sqrt(variances * (self._subsets > 0))


def _parities(values: Floats) -> Floats:
    """The Walsh–Hadamard transform of the last axis, between outcomes and subsets of qubits."""
    for _ in range(values.shape[-1].bit_length() - 1):
        even, odd = values[..., ::2], values[..., 1::2]
        values = np.concatenate([even + odd, even - odd], axis=-1)
    return values
