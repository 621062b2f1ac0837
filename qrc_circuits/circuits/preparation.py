"""Preparing any input state with one circuit, whose angles are computed from the state.

A mixed state ρ is half of the pure state Σ (√ρ)_ij |i⟩|j⟩, whose other half is on helper qubits.
That pure state is built from the top qubit down, by rotations that depend on the qubits above
(Möttönen et al., 2005).
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from scipy.linalg import hadamard

from qrc_circuits.checks import Floats
from qrc_circuits.physics.pauli_basis import to_density_matrix


def append_preparation(
    circuit: QuantumCircuit, qubits: Sequence[int], angles: Iterable[Any]
) -> None:
    """Prepare a pure state of ``qubits`` from |0…0⟩, with 2 (2^n − 1) angles."""
    remaining = iter(angles)
    for target in reversed(range(len(qubits))):
        controls = qubits[target + 1 :]
        for rotate in (circuit.ry, circuit.rz):
            for step in range(1, 2 ** len(controls) + 1):
                rotate(next(remaining), qubits[target])
                if controls:  # the bit in which this step's Gray code changes
                    changed = min((step & -step).bit_length(), len(controls)) - 1
                    circuit.cx(controls[changed], qubits[target])


def preparation_angles(bloch_vectors: Floats) -> Floats:
    """The angles of each state, for its own qubits followed by as many helpers."""
    weights, vectors = np.linalg.eigh(to_density_matrix(np.insert(bloch_vectors, 0, 1, axis=1)))
    roots = (vectors * np.sqrt(weights.clip(0))[:, None]) @ vectors.conj().swapaxes(1, 2)
    amplitudes = roots.swapaxes(1, 2).reshape(len(roots), -1)
    sizes, phases = np.abs(amplitudes), np.angle(amplitudes)
    levels: list[Floats] = []
    while sizes.shape[1] > 1:
        count = sizes.shape[1] // 2
        gray = np.arange(count) ^ np.arange(count) >> 1
        spread = hadamard(count)[:, gray] / count
        tilts = 2 * np.arctan2(sizes[:, 1::2], sizes[:, ::2])
        levels = [tilts @ spread, (phases[:, 1::2] - phases[:, ::2]) @ spread, *levels]
        sizes = np.hypot(sizes[:, ::2], sizes[:, 1::2])
        phases = (phases[:, ::2] + phases[:, 1::2]) / 2
    return np.hstack(levels)
