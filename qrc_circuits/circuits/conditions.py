"""Gates that depend on a measured bit: how a step holds them, and what simulators and devices get.

Inside a step circuit, conditional gates stand flat between two barriers on all the model's qubits,
labelled ``if 3=1`` and ``end if``. Routing, translating, scheduling and adding noise then treat
them like any other gates. Each measurement has a bit of its own, so a test that comes before its
measurement means the last step's outcome.

There are two ways out. ``with_if_tests`` writes Qiskit's real conditions, for a device or a user.
``deferred`` keeps each tested bit in a qubit, which then controls the gates. As that qubit is in a
mixture of |0⟩ and |1⟩, the result is the average over outcomes,

    ρ → Σ_b (gates for b) (outcome b of the measurement) ρ.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Clbit, IfElseOp

from qrc_circuits.checks import Floats
from qrc_circuits.circuits.writer import END_IF, kraus_instruction
from qrc_circuits.physics import instructions
from qrc_circuits.physics.channels import RESET, controlled_kraus, read_channel
from qrc_circuits.physics.instructions import IDLE, Condition, bits_in_conditions
from qrc_circuits.physics.walker import Operation, walk


def opens(item: Any) -> Condition | None:
    """The condition that a ``CircuitInstruction`` opens, if it is such a marker."""
    if item.name != "barrier" or not (item.label or "").startswith("if "):
        return None
    bit, value = item.label.removeprefix("if ").split("=")
    return int(bit), int(value)


def is_marker(item: Any) -> bool:
    """Whether a ``CircuitInstruction`` opens or closes a condition."""
    return bool(item.name == "barrier" and (item.label == END_IF or opens(item)))


def conditions_in(step: QuantumCircuit) -> list[Condition]:
    """That of each block of conditional gates, in order."""
    return [condition for item in step.get_instructions("barrier") if (condition := opens(item))]


def walk_conditions(step: QuantumCircuit) -> Iterator[tuple[Operation, Condition | None]]:
    """Each operation, and the condition that it stands under. Markers stand under none."""
    condition, covered = None, set[int]()
    for op in walk(step):
        if is_marker(op.source):
            condition, covered = opens(op.source), set(op.qubits)
            yield op, None
        else:
            yield op, None if covered.isdisjoint(op.qubits) else condition


def with_if_tests(step: QuantumCircuit) -> QuantumCircuit:
    """The step with real conditions. Repeated on the same bits, it reads the last step's."""
    if not conditions_in(step):
        return step
    circuit = step.copy_empty_like()
    append_with_if_tests(circuit, step, step.clbits, step.clbits)
    return circuit


def append_with_if_tests(
    circuit: QuantumCircuit, step: QuantumCircuit, bits: Sequence[Clbit], before: Sequence[Clbit]
) -> None:
    """Append a step that measures into ``bits``, after one that measured into ``before``."""
    latest, block, test = list(before), [], (0, 0)
    for op, condition in walk_conditions(step):
        if condition:
            block.append(op)
            test = condition
        elif not is_marker(op.source):
            circuit.append(op.source.operation, op.qubits, [bits[b] for b in op.bits], copy=False)
            for bit in op.bits:
                latest[bit] = bits[bit]
        elif block:
            qubits = sorted({qubit for inside in block for qubit in inside.qubits})
            body = QuantumCircuit([circuit.qubits[qubit] for qubit in qubits], [latest[test[0]]])
            for inside in block:
                body.append(inside.source.operation, list(map(qubits.index, inside.qubits)))
            circuit.append(IfElseOp((latest[test[0]], test[1]), body), qubits, body.clbits)
            block = []


def deferred(
    step: QuantumCircuit, n_state: int, confusions: Sequence[Floats] | None = None
) -> tuple[QuantumCircuit, int]:
    """The step without conditions, and the number of bits that it carries to the next.

    The qubits of those bits follow the ``n_state`` of the model. Other tested bits get helpers.
    ``confusions`` has each qubit's chances that outcome (row) is reported for level (column). A
    test then sees the reported outcome, and the measurement moves to the qubit that holds it.
    """
    operations = list(walk_conditions(step))
    carried, others = bits_in_conditions(
        instructions.Instruction(op.name, (), bit=(*op.bits, None)[0], condition=opens(op.source))
        for op, _ in operations
    )
    width = step.num_qubits + len(carried)
    holders = {bit: n_state + k for k, bit in enumerate(carried)}
    holders |= {bit: width + k for k, bit in enumerate(others)}
    places = [*range(n_state), *range(n_state + len(carried), width)]
    circuit = QuantumCircuit(width + len(others), step.num_clbits)
    for op, condition in operations:
        qubits = [places[qubit] for qubit in op.qubits]
        if condition and op.name not in IDLE:
            for part in op._replace(qubits=tuple(qubits)).parts():
                _append_controlled(circuit, part, holders[condition[0]], condition[1])
        elif op.bits and (holder := holders.get(op.bits[0])) is not None:
            circuit.reset(holder)
            circuit.cx(qubits[0], holder)
            if confusions is not None:
                # Each of the four chances has an operator, in which it is the only entry.
                misread = np.diag(np.sqrt(confusions[op.qubits[0]]).ravel() + 0j).reshape(4, 2, 2)
                circuit.append(kraus_instruction(misread), [holder])
            circuit.measure(holder, op.bits[0])
        elif not is_marker(op.source):
            circuit.append(op.source.operation, qubits, op.bits, copy=False)
    return circuit, len(carried)


def _append_controlled(circuit: QuantumCircuit, op: Operation, control: int, value: int) -> None:
    gate = op.source.operation
    if not op.source.is_parameterized():
        kraus = controlled_kraus(RESET if op.name == "reset" else read_channel(gate), value)
        circuit.append(kraus_instruction(kraus), [*op.qubits, control])
        return
    controlled = CircuitInstruction(gate.control(1, ctrl_state=value, annotated=True))
    for part in Operation(op.name, (control, *op.qubits), (), controlled).parts():
        circuit.append(part.source.operation, part.qubits)
