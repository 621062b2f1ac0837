"""A step circuit in the instructions that Aer's density-matrix method runs exactly and fastest.

Aer fuses gates, resets and noise on up to two qubits. A long run of gates on the reservoir qubits
is quicker still as one ``unitary``, so those are multiplied out here, for many steps at once.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Instruction
from qiskit.circuit.library import UnitaryGate
from scipy.linalg import schur

from qrc_circuits.checks import Complexes, Floats
from qrc_circuits.physics.channels import measurement_kraus
from qrc_circuits.physics.instructions import IDLE, READ, ROTATIONS
from qrc_circuits.physics.operators import apply_gate
from qrc_circuits.physics.walker import Operation, walk

FUSION = {"fusion_threshold": 5, "fusion_max_qubit": 2}
"""Aer's options. On five qubits or fewer, fusing gates takes longer than applying them."""

_NATIVE = {*ROTATIONS, "cx", "cz", "x", "h", "sx"}
# Aer applies a unitary on up to 4 qubits as a superoperator, and a wider one from both sides.
_TWO_SIDED = 5


class AerStep:
    """Appends steps to a circuit. ``cost`` is a step's products per entry of the state."""

    def __init__(self, circuit: QuantumCircuit, n_reservoir_qubits: int) -> None:
        self.n_qubits, self.cost = circuit.num_qubits, 1
        self._parts: list[QuantumCircuit | _Product | None] = []  # None stands for a read.

        def on_reservoir(part: Operation) -> bool:
            return max(part.qubits) < n_reservoir_qubits and bool(part.source.is_standard_gate())

        parts = (part for operation in walk(circuit) for part in operation.parts())
        for joinable, run in groupby(parts, key=on_reservoir):
            gates = list(run)
            apart = sum(4 ** len(gate.qubits) for gate in gates if len(gate.qubits) > 1)
            if joinable and apart and (product := _Product(gates, self.n_qubits)).cost < apart:
                self._parts.append(product)
                self.cost += product.cost
                continue
            self.cost += 4 * len(gates) + apart
            for gate in gates:
                self._append(gate)
        if not any(part is None for part in self._parts):
            self._parts.append(None)

    def append_to(self, circuit: QuantumCircuit, values: Floats, read: Callable[[], None]) -> None:
        """Append one step for each row of parameter values, calling ``read`` at each read."""
        matrices = {id(p): p.matrices(values) for p in self._parts if isinstance(p, _Product)}
        # Aer fuses a reset with its gates only in a circuit that holds a channel.
        circuit.append(_superoperator(np.eye(2)[None]), [0])
        for time, row in enumerate(values):
            for part in self._parts:
                if part is None:
                    read()
                elif isinstance(part, _Product):
                    gate = UnitaryGate(matrices[id(part)][time], check_input=False)
                    circuit.append(gate, part.qubits, copy=False)
                else:
                    binding = {s: row[s.index] for s in part.parameters}
                    bound = part.assign_parameters(binding) if binding else part
                    circuit.compose(bound, inplace=True)

    def _append(self, gate: Operation) -> None:
        operation = gate.source.operation
        if gate.name == READ:
            self._parts.append(None)
        if operation.name in IDLE:
            return
        if operation.name == "measure":  # which Aer would sample
            operation = _superoperator(measurement_kraus())
        elif operation.name == "kraus":
            operation = _superoperator(operation.params)
        elif operation.name not in (*_NATIVE, "reset", "unitary"):
            operation = UnitaryGate(operation.to_matrix())
        last = self._parts[-1] if self._parts else None
        if not isinstance(last, QuantumCircuit):
            self._parts.append(last := QuantumCircuit(self.n_qubits))
        last.append(operation, gate.qubits)


class _Product:
    """A run of gates as one matrix for each input."""

    def __init__(self, gates: Sequence[Operation], n_qubits: int) -> None:
        self._gates = gates
        self.qubits = sorted({qubit for gate in gates for qubit in gate.qubits})
        if len(self.qubits) == _TWO_SIDED - 1 < n_qubits:  # An idle qubit makes it cheaper.
            self.qubits.append(min(set(range(n_qubits)) - set(self.qubits)))
        n = len(self.qubits)
        self.cost: int = 4**n if n < _TWO_SIDED else 2 ** (n + 1)
        if n > n_qubits - 2:  # Multiplying it out would take about as long as Aer does.
            self.cost += sum(4 ** (len(gate.qubits) + n - n_qubits) for gate in gates)

    def matrices(self, values: Floats) -> Complexes:
        """Shape (time, d, d), for these rows of parameter values."""
        size = 2 ** len(self.qubits)
        product = np.broadcast_to(np.eye(size, dtype=complex), (len(values), size, size))
        for gate in self._gates:
            positions = [self.qubits.index(qubit) for qubit in gate.qubits]
            product = apply_gate(_matrix(gate, values), product, positions)
        return np.ascontiguousarray(product)


def _superoperator(kraus: Iterable[Any]) -> Instruction:
    """A channel in this form is fused exactly. From Kraus maps, Aer drops weights under 1e-10."""
    matrix = np.sum([np.kron(k.conj(), k) for k in kraus], axis=0, dtype=complex)
    return Instruction("superop", len(matrix).bit_length() // 2, 0, [matrix])


def _matrix(gate: Operation, values: Floats) -> Complexes:
    angle = gate.instruction().angle
    if angle is None:
        return np.asarray(gate.source.matrix)
    phases, vectors = _eigenbasis(gate.source.operation.base_class)
    angles = angle(values)
    return np.asarray((vectors * np.exp(1j * angles[:, None, None] * phases)) @ vectors.conj().T)


@cache
def _eigenbasis(rotation: type) -> tuple[Floats, Complexes]:
    """A rotation's eigenphases per radian, which are multiples of a half, and its eigenvectors."""
    diagonal, vectors = schur(rotation(1.0).to_matrix(), output="complex")
    return np.round(2 * np.angle(np.diag(diagonal))) / 2, vectors
