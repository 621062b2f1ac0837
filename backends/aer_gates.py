"""A step circuit in the instructions that Aer's density-matrix method runs exactly and fastest.

Aer fuses gates, resets and noise on up to two qubits. A long run of gates on the reservoir qubits
is quicker still as one ``unitary``, so those are multiplied out here, for many steps at once.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Instruction
from qiskit.circuit.library import UnitaryGate
from scipy.linalg import schur

from qrc_circuits.checks import Complexes, Floats, require_memory
from qrc_circuits.circuits.step import parameter_values
from qrc_circuits.physics.channels import measurement_kraus
from qrc_circuits.physics.instructions import IDLE, READ, ROTATIONS
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.operators import apply_gate
from qrc_circuits.physics.walker import Operation, walk

FUSION = {"fusion_threshold": 5, "fusion_max_qubit": 2}
"""Aer's options. On five qubits or fewer, fusing gates takes longer than applying them."""

_NATIVE = {*ROTATIONS, "cx", "cz", "x", "h", "sx", "reset", "unitary"}
# Aer applies a unitary on up to 4 qubits as a superoperator, and a wider one from both sides.
_TWO_SIDED = 5


class AerStep:
    """Writes circuits of many steps, which save the density matrix of the qubits ``shown``.

    Saved expectation values can be wrong on a subset of the qubits (Aer issue 2442).

    Attributes
    ----------
    work
        Roughly the nanoseconds of one step.
    """

    def __init__(self, step: QuantumCircuit, model: ReservoirModel, shown: Sequence[int]) -> None:
        self._model, self._shown, self.n_qubits = model, shown, (n := step.num_qubits)
        # Aer's state, and the copies made while it is checked, passed in and saved.
        remedy = "FusedBackend gives the same features in far less."
        require_memory(128 * 4.0**n, f"Simulating {n} qubits on Aer", remedy)
        self._parts: list[QuantumCircuit | _Product | None] = []  # None stands for a read.

        def on_reservoir(part: Operation) -> bool:
            return max(part.qubits) < model.n_qubits and part.source.is_standard_gate()

        cost = 1  # products for each entry of the state
        parts = (part for operation in walk(step) for part in operation.parts())
        for joinable, run in groupby(parts, key=on_reservoir):
            gates = list(run)
            apart = sum(4 ** len(gate.qubits) for gate in gates if len(gate.qubits) > 1)
            if joinable and (product := _Product(gates, n)).cost < apart:
                self._parts.append(product)
                cost += product.cost
                continue
            cost += 4 * len(gates) + apart
            for gate in gates:
                self._append(gate)
        if not any(part is None for part in self._parts):
            self._parts.append(None)
        self.work = cost * (1000 + 4.0**n)

    def circuit(self, inputs: Floats, start: Complexes | None = None) -> QuantumCircuit:
        """A step for each input, from a density matrix of the lowest qubits or from |0…0⟩.

        It saves at each read and at its end, under numbers that rise.
        """
        circuit, values = QuantumCircuit(self.n_qubits), parameter_values(self._model, inputs)

        def save() -> None:
            circuit.save_density_matrix(self._shown, label=str(len(circuit)))

        if start is not None:
            circuit.set_density_matrix(np.pad(start, (0, 2**self.n_qubits - len(start))))
        # Aer fuses a reset with its gates only in a circuit that holds a channel.
        circuit.append(_superoperator([np.eye(2)]), [0])
        matrices = {id(p): p.matrices(values) for p in self._parts if isinstance(p, _Product)}
        for time, row in enumerate(values):
            for part in self._parts:
                if part is None:
                    save()
                elif isinstance(part, _Product):
                    gate = UnitaryGate(matrices[id(part)][time], check_input=False)
                    circuit.append(gate, part.qubits, copy=False)
                else:
                    binding = {s: row[s.index] for s in part.parameters}
                    bound = part.assign_parameters(binding) if binding else part
                    circuit.compose(bound, inplace=True)
        save()
        return circuit

    def _append(self, gate: Operation) -> None:
        operation = gate.source.operation
        if gate.name == READ:
            self._parts.append(None)
        if operation.name in IDLE:
            return
        if gate.name == "measure":  # which Aer would sample
            operation = _superoperator(measurement_kraus())
        elif gate.name == "kraus":
            operation = _superoperator(operation.params)
        elif gate.name not in _NATIVE:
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
        product = np.array([np.eye(2 ** len(self.qubits), dtype=complex)] * len(values))
        for gate in self._gates:
            positions = list(map(self.qubits.index, gate.qubits))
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
    turned = vectors * np.exp(1j * np.outer(angle(values), phases))[:, None]
    return np.asarray(turned @ vectors.conj().T)


@cache
def _eigenbasis(rotation: type) -> tuple[Floats, Complexes]:
    """A rotation's eigenphases per radian, which are multiples of a half, and its eigenvectors."""
    diagonal, vectors = schur(rotation(1.0).to_matrix(), output="complex")
    return np.round(2 * np.angle(np.diag(diagonal))) / 2, vectors
