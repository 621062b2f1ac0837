"""Drawing measurement outcomes from a simulated state."""

from collections.abc import Sequence
from hashlib import blake2b

import numpy as np

from qrc_circuits.backends.outcomes import outcome_chances
from qrc_circuits.checks import Floats, Integers
from qrc_circuits.execution import State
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

    def draw(
        self,
        expectations: Floats,
        shots: int,
        key: Sequence[int],
        start: int,
        pasts: Sequence[int] = (),
    ) -> Integers:
        """Draw counts (time, basis, outcome) from the expectations at ``pauli_indices``.

        The bases of several reads follow one another. Row t's noise depends only on ``key``,
        ``start + t`` and ``pasts[t]`` from ``hash_pasts``, however a run is split.
        """
        by_basis = expectations.reshape(len(expectations), -1, 2**self.n_qubits)
        # NumPy takes another path where a chance is 0, or over half of what is left. Round-off,
        # which differs between processors, must not decide that.
        weights = np.maximum(_without_round_off(outcome_chances(by_basis) * 2**self.n_qubits), 0)
        chances = weights / weights.sum(axis=2, keepdims=True)
        counts = np.empty(chances.shape, np.int64)
        for time, row in enumerate(chances):
            rng = np.random.default_rng([*key, start + time, *pasts[time : time + 1]])
            counts[time] = rng.multinomial(shots, row)
        return counts


def hash_pasts(start: State, inputs: Floats) -> list[int]:
    """For each step, a hash of the state that the run began with and of every input since.

    The last one is the ``past`` of the state after them. A state without a past gives none.
    """
    if start.past is None:
        return []
    past, pasts = start.past or _hash(0, _without_round_off(start.data)), []
    for row in _without_round_off(inputs):
        past = _hash(past, row)
        pasts.append(past)
    return pasts


def _hash(past: int, values: Floats) -> int:
    return int.from_bytes(blake2b(past.to_bytes(8) + values.tobytes(), digest_size=8).digest())


def _without_round_off(values: Floats) -> Floats:
    """Whole multiples of 2e-10, far below the noise of ``MAX_SHOTS``. Adding 0 turns −0 into 0."""
    return np.rint(values * 2.0**32) + 0.0
