"""Taps: which measured bit shows which qubit."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tap:
    """A measurement that shows one qubit at one ``Read``.

    With z = +1 where the outcome ``bit`` is 0 and −1 where it is 1, the mean of
    ``offset + gain · z`` is the qubit's Pauli. Products over the taps of a read give the others.
    Measuring the qubit itself has offset 0 and gain 1. Measuring a helper that holds only a part
    of it has a larger gain, and so more noise.
    """

    read: int
    qubit: int
    bit: int
    offset: float = 0.0
    gain: float = 1.0


def direct_taps(n_qubits: int, read: int = 0) -> list[Tap]:
    """The taps of measuring each qubit itself, qubit q into bit q."""
    return [Tap(read, qubit, qubit) for qubit in range(n_qubits)]
