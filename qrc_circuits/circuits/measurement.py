"""Measuring qubits in a Pauli basis, with a device's own gates."""

import math
from collections.abc import Sequence
from functools import cache

from qiskit import ClassicalRegister, QuantumCircuit, transpile

from qrc_circuits.physics.pauli_basis import support

IBM_GATES = ("rz", "sx")


@cache
def turn_to_z(axis: str, gates: tuple[str, ...] = IBM_GATES) -> QuantumCircuit:
    """The one-qubit circuit, in ``gates``, after which measuring Z measures ``axis``."""
    circuit = QuantumCircuit(1)
    if axis == "X":
        circuit.rz(math.pi / 2, 0)  # X to Y
    if axis != "Z":
        circuit.sx(0)  # Y to Z
    if set(IBM_GATES) <= set(gates):
        return circuit
    return transpile(circuit, basis_gates=list(gates), optimization_level=1)


def append_measurement(
    circuit: QuantumCircuit,
    basis: str,
    qubits: Sequence[int],
    register: str,
    gates: tuple[str, ...] = IBM_GATES,
) -> None:
    """Measure ``qubits`` along the axes of ``basis``, into a new register.

    Bit q of the register is ``qubits[q]``, the rightmost letter being the first, and 0 means +1.

    Examples
    --------
    >>> circuit = QuantumCircuit(3)
    >>> append_measurement(circuit, "ZX", [2, 0], "outcome")
    >>> dict(circuit.count_ops())
    {'measure': 2, 'rz': 1, 'sx': 1}
    """
    circuit.add_register(bits := ClassicalRegister(len(basis), register))
    for position, axis in support(basis).items():
        circuit.compose(turn_to_z(axis, gates), [qubits[position]], inplace=True)
    circuit.measure(qubits, bits)
