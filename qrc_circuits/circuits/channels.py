"""The model's channels from gates and resets. A helper qubit enters and leaves in |0⟩."""

import math

from qiskit import QuantumCircuit


def append_damping(circuit: QuantumCircuit, qubit: int, helper: int, probability: float) -> None:
    """Append amplitude damping: hand the excitation to the helper, then reset the helper."""
    if probability == 0:
        return
    angle = math.asin(math.sqrt(probability))
    circuit.rxx(angle, qubit, helper)
    circuit.ryy(angle, qubit, helper)
    circuit.reset(helper)


def append_depolarizing(circuit: QuantumCircuit, qubit: int, helper: int, strength: float) -> None:
    """Append ρ → (1 − Ω) ρ + Ω I/2 as independent X, Y and Z flips, with the helper as a coin."""
    if strength == 0:
        return
    # Two of the three flips shrink each Bloch component, so (1 − 2p)² = 1 − Ω.
    probability = (1 - math.sqrt(1 - strength)) / 2
    for flip in (circuit.cx, circuit.cy, circuit.cz):
        circuit.ry(2 * math.asin(math.sqrt(probability)), helper)
        flip(helper, qubit)
        circuit.reset(helper)


def append_partial_swap(circuit: QuantumCircuit, first: int, second: int, angle: float) -> None:
    """Append cos η · I + i sin η · SWAP, using SWAP = (I + XX + YY + ZZ) / 2."""
    if angle == 0:
        return
    for rotation in (circuit.rxx, circuit.ryy, circuit.rzz):
        rotation(-angle, first, second)
    circuit.global_phase += angle / 2
