"""A step circuit in the instructions that Aer's density-matrix method runs exactly and fastest.

Aer fuses gates, resets and noise on up to two qubits. A long run of gates on the reservoir qubits
is quicker still as one ``unitary``, so those are multiplied out here, for many steps at once.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Instruction
from qiskit.circuit.library import UnitaryGate
from scipy.linalg import schur

from qrc_circuits.checks import Complexes, Floats
from qrc_circuits.circuits.step import READ_LABEL
from qrc_circuits.physics.channels import measurement_kraus
from qrc_circuits.physics.expressions import parse_angle
from qrc_circuits.physics.instructions import ROTATIONS

FUSION = {"fusion_threshold": 5, "fusion_max_qubit": 2}
"""Aer's options. On five qubits or fewer, fusing gates takes longer than applying them."""

_NATIVE = {*ROTATIONS, "cx", "cz", "x", "h", "sx"}
# Aer applies a unitary on up to 4 qubits as a superoperator, and a wider one from both sides.
_TWO_SIDED = 5


class _Gate(NamedTuple):
    operation: Any
    qubits: tuple[int, ...]


class AerStep:
    """Appends steps to a circuit. ``cost`` is a step's products per entry of the state."""

    def __init__(self, circuit: QuantumCircuit, n_reservoir_qubits: int) -> None:
        self.n_qubits, self.cost = circuit.num_qubits, 1
        numbers = {qubit: number for number, qubit in enumerate(circuit.qubits)}
        self._parts: list[QuantumCircuit | _Product | None] = []  # None stands for a read.

        def on_reservoir(item: Any) -> bool:
            inside = all(numbers[qubit] < n_reservoir_qubits for qubit in item.qubits)
            return bool(inside and item.is_standard_gate())

        for joinable, items in groupby(circuit.data, key=on_reservoir):
            gates = [_Gate(i.operation, tuple(numbers[qubit] for qubit in i.qubits)) for i in items]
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

    def _append(self, gate: _Gate) -> None:
        operation = gate.operation
        if operation.name == "barrier" and operation.label == READ_LABEL:
            self._parts.append(None)
        if operation.name in ("barrier", "delay"):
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

    def __init__(self, gates: Sequence[_Gate], n_qubits: int) -> None:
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
        n, size = len(self.qubits), 2 ** len(self.qubits)
        product = np.broadcast_to(np.eye(size, dtype=complex), (len(values), size, size))
        for operation, qubits in self._gates:
            axes = [n - self.qubits.index(qubit) for qubit in reversed(qubits)]
            first = range(1, 1 + len(qubits))
            rows = np.moveaxis(product.reshape(len(values), *[2] * n, size), axes, first)
            moved = _matrix(operation, values) @ rows.reshape(len(values), 2 ** len(qubits), -1)
            product = np.moveaxis(moved.reshape(rows.shape), first, axes)
        return np.ascontiguousarray(product).reshape(-1, size, size)


def _superoperator(kraus: Iterable[Any]) -> Instruction:
    """A channel in this form is fused exactly. From Kraus maps, Aer drops weights under 1e-10."""
    matrix = np.sum([np.kron(k.conj(), k) for k in kraus], axis=0, dtype=complex)
    return Instruction("superop", len(matrix).bit_length() // 2, 0, [matrix])


def _matrix(operation: Any, values: Floats) -> Complexes:
    if not any(getattr(angle, "parameters", None) for angle in operation.params):
        return np.asarray(operation.to_matrix())
    phases, vectors = _eigenbasis(operation.base_class)
    angles = parse_angle(str(operation.params[0]))(values)
    return np.asarray((vectors * np.exp(1j * angles[:, None, None] * phases)) @ vectors.conj().T)


@cache
def _eigenbasis(rotation: type) -> tuple[Floats, Complexes]:
    """A rotation's eigenphases per radian, which are multiples of a half, and its eigenvectors."""
    diagonal, vectors = schur(rotation(1.0).to_matrix(), output="complex")
    return np.round(2 * np.angle(np.diag(diagonal))) / 2, vectors
