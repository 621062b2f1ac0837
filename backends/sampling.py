"""Drawing measurement outcomes from a simulated state."""

from collections.abc import Sequence

import numpy as np

from qrc_circuits.checks import Floats, Integers
from qrc_circuits.physics.bases import measurement_bases

MAX_SHOTS = 10**15


class Measurement:
    """The bases that cover some Paulis. Bit q of an outcome is qubit q's result."""

    def __init__(self, paulis: Sequence[str]) -> None:
        self.bases = measurement_bases(paulis)
        self.n_qubits = len(self.bases[0])

    def pauli_indices(self) -> Integers:
        """For each basis and subset of the qubits, the position of that Pauli in a state vector."""
        qubits = np.arange(self.n_qubits)
        digits = np.array([["IXYZ".index(letter) for letter in b[::-1]] for b in self.bases])
        return np.asarray(
            (digits << 2 * qubits) @ (np.arange(2**self.n_qubits) >> qubits[:, None] & 1)
        )

    def draw(self, expectations: Floats, shots: int, key: Sequence[int], start: int) -> Integers:
        """Draw counts (time, basis, outcome) from the expectations at ``pauli_indices``.

        The bases of several reads follow one another. Row t's noise depends only on ``key`` and
        ``start + t``, however a run is split.
        """
        weights = _parities(expectations.reshape(len(expectations), -1, 2**self.n_qubits))
        weights = np.maximum(weights, 0)
        weights /= weights.sum(axis=2, keepdims=True)
        return np.array(
            [
                np.random.default_rng([*key, start + t]).multinomial(shots, row)
                for t, row in enumerate(weights)
            ]
        )


def _parities(values: Floats) -> Floats:
    """The Walsh–Hadamard transform of the last axis, between outcomes and subsets of qubits."""
    for _ in range(values.shape[-1].bit_length() - 1):
        even, odd = values[..., ::2], values[..., 1::2]
        values = np.concatenate([even + odd, even - odd], axis=-1)
    return values
