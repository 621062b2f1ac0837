"""The one walk through a Qiskit circuit, for a user's circuit and for our own steps alike.

``walk`` lists the operations as they are written, with qubits and bits as numbers. ``read_circuit``
also takes each of them apart, into the instructions that every simulator knows.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from qiskit import QuantumCircuit, transpile
from qiskit.circuit import AnnotatedOperation, ClassicalRegister, Clbit
from qiskit.circuit.classical import expr
from qiskit.circuit.library import PauliEvolutionGate, UnitaryGate
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import SparsePauliOp

from qrc_circuits.physics.channels import MAX_MATRIX_QUBITS, read_channel
from qrc_circuits.physics.expressions import Expression, printed_angle
from qrc_circuits.physics.instructions import READ, ROTATIONS, Condition, Instruction
from qrc_circuits.physics.operators import Matrices


class Operation(NamedTuple):
    """One line of a circuit. ``source`` is Qiskit's ``CircuitInstruction``.

    The barrier that stands for a ``Read`` has the name ``"read"``.
    """

    name: str
    qubits: tuple[int, ...]
    bits: tuple[int, ...]
    source: Any

    def parts(self) -> Iterator["Operation"]:
        """The same as fixed gates, rotations that follow the inputs, channels and measurements."""
        definition = _definition(self.source)
        if definition is not None:
            for operation in walk(definition, self.qubits, self.bits):
                yield from operation.parts()
        elif self.qubits:  # A global phase has none.
            yield self

    def instruction(
        self, part_of: str | None = None, condition: Condition | None = None
    ) -> Instruction:
        """One of those parts as plain data. Its Qiskit parameters must be ``s[0]``, ``s[1]``, …"""
        name, item = self.name, self.source
        parameters: tuple[float | Expression, ...] = ()
        matrices = unit = None
        if item.is_standard_gate():
            parameters = tuple(map(_parameter, item.params))
        elif name == "delay":
            parameters, unit = tuple(item.params), item.operation.unit
        elif name not in ("measure", "reset", "barrier", READ):
            matrices = Matrices.of(_kraus(item))
            name = "unitary" if len(matrices.array) == 1 else "kraus"
        bit = self.bits[0] if self.bits else None
        return Instruction(
            name, self.qubits, parameters, matrices, unit, condition, bit, item.label, part_of
        )


def walk(
    circuit: QuantumCircuit, qubits: Sequence[int] = (), bits: Sequence[int] = ()
) -> Iterator[Operation]:
    """The operations in order. ``qubits`` and ``bits`` give the circuit's own other numbers.

    Examples
    --------
    >>> circuit = QuantumCircuit(2, 1)
    >>> _ = circuit.cx(1, 0), circuit.measure(1, 0)
    >>> [operation[:3] for operation in walk(circuit)]
    [('cx', (1, 0), ()), ('measure', (1,), (0,))]
    """
    numbers = dict(zip(circuit.qubits, qubits or range(circuit.num_qubits), strict=True))
    numbers.update(zip(circuit.clbits, bits or range(circuit.num_clbits), strict=True))
    number = numbers.__getitem__
    for item in circuit.data:
        name = READ if item.label == READ and item.name == "barrier" else item.name
        yield Operation(
            name, tuple(map(number, item.qubits)), tuple(map(number, item.clbits)), item
        )


def read_circuit(
    circuit: QuantumCircuit,
    qubits: Sequence[int] = (),
    bits: Sequence[int] = (),
    condition: Condition | None = None,
) -> Iterator[Instruction]:
    """The instructions of a circuit whose parameters are the channels ``s[0]``, ``s[1]``, …

    The other arguments are for the block of an ``if_test``, and say where and when it acts.
    """
    for whole in walk(circuit, qubits, bits):
        if whole.name == "if_else" and not condition:
            test = whole.source.operation
            bit, value = _condition(test.condition, circuit)
            for block, wanted in zip(test.blocks, (value, 1 - value), strict=False):
                yield from read_circuit(block, whole.qubits, whole.bits, (bit, wanted))
        else:
            for part in whole.parts():
                part_of = None if part is whole else whole.source.label or whole.name
                yield part.instruction(part_of, condition)


def _condition(condition: Any, circuit: QuantumCircuit) -> Condition:
    match condition:
        case (Clbit() as bit, value):
            return circuit.find_bit(bit).index, int(value)
        case (ClassicalRegister(size=1) as register, value):
            return _condition((register[0], value), circuit)
        case expr.Var(var=bit):
            return _condition((bit, 1), circuit)
        case expr.Binary(op=expr.Binary.Op.EQUAL, left=expr.Var(var=bit), right=expr.Value() as b):
            return _condition((bit, b.value), circuit)
        case expr.Unary(op=expr.Unary.Op.LOGIC_NOT | expr.Unary.Op.BIT_NOT, operand=operand):
            number, value = _condition(operand, circuit)
            return number, 1 - value
    raise ValueError(
        "an if_test must test one bit, as in if_test((bit, 1)), and this one tests more; give "
        "each bit an if_test of its own"
    )


def _definition(item: Any) -> QuantumCircuit | None:
    """The circuit that an operation stands for, or ``None`` if it is used as it is.

    Anyone may call a gate ``unitary`` or ``reset``, so its type decides, and not its name.
    """
    if item.is_standard_gate() and (item.name in ROTATIONS or not item.is_parameterized()):
        return None
    gate = item.operation
    if item.is_control_flow() or item.name in ("store", "break_loop", "continue_loop"):
        raise ValueError(
            f"it holds control flow ({item.name}) other than an if_test at its top level; write "
            "loops out, and put conditions one after another, not one inside another"
        )
    if isinstance(gate, UnitaryGate) or item.name == "quantum_channel":
        return None
    if item.name == "u" and item.is_standard_gate():  # which has no definition
        circuit, (theta, phi, lam) = QuantumCircuit(1), gate.params
        circuit.rz(lam, 0)
        circuit.ry(theta, 0)
        circuit.rz(phi, 0)
        return circuit
    # The definition of an evolution is one Trotter slice, which is right only if its terms commute.
    if isinstance(gate, PauliEvolutionGate) and not _commutes(gate.operator):
        if item.is_parameterized() or gate.num_qubits > MAX_MATRIX_QUBITS:
            raise ValueError(
                "the terms of its PauliEvolutionGate do not commute, so it has no exact gates; use "
                "an Evolve stage, or circuit.decompose() for Qiskit's product formula"
            )
        return None
    try:
        if isinstance(gate, AnnotatedOperation) and item.is_parameterized():
            alone = QuantumCircuit(gate.num_qubits).compose(gate)
            return transpile(alone, basis_gates=[*ROTATIONS, "cx"], optimization_level=0)
        return getattr(gate, "definition", None)
    except (TypeError, QiskitError):
        raise ValueError(
            f"its gate {item.name!r} cannot take an input; write it with standard gates, or use an "
            "Evolve stage"
        ) from None


def _commutes(operators: Any) -> bool:
    listed = operators if isinstance(operators, list) else [operators]
    sums = [
        op if isinstance(op, SparsePauliOp) else SparsePauliOp.from_sparse_observable(op)
        for op in listed
    ]
    return len(SparsePauliOp.sum(sums).group_commuting()) == 1


def _kraus(item: Any) -> Any:
    if item.name in ("unitary", "kraus"):
        return item.operation.params
    try:
        return read_channel(item.operation)
    except ValueError:
        raise ValueError(
            f"its instruction {item.name!r} has no definition or matrix; write it with standard "
            "gates"
        ) from None


def _parameter(value: Any) -> float | Expression:
    return printed_angle(str(value)) if getattr(value, "parameters", None) else float(value)
