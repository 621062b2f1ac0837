"""A step circuit in the instructions that Aer's density-matrix method runs exactly."""

from collections.abc import Callable
from typing import Any

from qiskit import QuantumCircuit
from qiskit.circuit.library import UnitaryGate

from qrc_circuits.checks import Floats
from qrc_circuits.circuits.step import READ_LABEL
from qrc_circuits.circuits.writer import kraus_instruction
from qrc_circuits.physics.channels import measurement_kraus

_NATIVE = {"rx", "ry", "rz", "p", "rxx", "ryy", "rzz", "rzx", "cp", "cx", "cz", "x", "h", "sx"}


class AerStep:
    """The parts of a step between its reads."""

    def __init__(self, circuit: QuantumCircuit) -> None:
        self.n_qubits = circuit.num_qubits
        self.options: dict[str, Any] = {}
        self._parts = [QuantumCircuit(self.n_qubits)]
        for item in circuit.data:
            gate, qubits = item.operation, [circuit.find_bit(q).index for q in item.qubits]
            if item.name == "barrier" and item.label == READ_LABEL:
                self._parts.append(QuantumCircuit(self.n_qubits))
            elif item.name == "measure":  # which Aer would sample
                self._parts[-1].append(kraus_instruction(measurement_kraus()), qubits)
            elif item.is_standard_gate() and item.name not in _NATIVE:
                self._parts[-1].append(UnitaryGate(gate.to_matrix()), qubits)
            elif item.name not in ("barrier", "delay"):
                self._parts[-1].append(gate, qubits)

    def append_to(self, circuit: QuantumCircuit, values: Floats, read: Callable[[], None]) -> None:
        """Append one step for each row of parameter values, calling ``read`` at each read."""
        for row in values:
            for number, part in enumerate(self._parts, start=1):
                bound = part.assign_parameters({s: row[s.index] for s in part.parameters})
                circuit.compose(bound, inplace=True, copy=False)
                if number < len(self._parts) or number == 1:
                    read()
