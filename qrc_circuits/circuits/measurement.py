"""Measuring the reservoir qubits in a Pauli basis, with a device's own gates."""

import math

from qiskit import ClassicalRegister, QuantumCircuit

from qrc_circuits.physics.pauli_basis import support


def measurement_circuit(basis: str, width: int, register: str = "outcome") -> QuantumCircuit:
    """Measure the first qubits of ``width`` along the axes of ``basis``.

    Bit q of the register is qubit q, the rightmost letter being qubit 0, and 0 means +1.

    Examples
    --------
    >>> dict(measurement_circuit("ZX", 3).count_ops())
    {'measure': 2, 'rz': 1, 'sx': 1}
    """
    circuit = QuantumCircuit(width)
    circuit.add_register(ClassicalRegister(len(basis), register))
    for qubit, axis in support(basis).items():
        if axis == "X":
            circuit.rz(math.pi / 2, qubit)  # X to Y
        if axis != "Z":
            circuit.sx(qubit)  # Y to Z
    circuit.measure(range(len(basis)), range(len(basis)))
    return circuit
