"""An OpenQASM 3 program as a Qiskit circuit.

Qiskit's importer reads the declarations, measurements and operands. The gates are built here, since
it binds a gate's arguments in the order of their names, cannot compute many angles that Qiskit's
exporter writes, and has no limit on size. So it is handed an empty stand-in for each call.
"""

import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np
import openqasm3
from openqasm3 import ast
from openqasm3.visitor import QASMTransformer
from qiskit import QuantumCircuit
from qiskit.circuit import Gate, Parameter
from qiskit.circuit.library import UGate
from qiskit_qasm3_import import convert

from qrc_circuits.checks import whole_number
from qrc_circuits.physics.channels import MAX_MATRIX_QUBITS
from qrc_circuits.physics.expressions import parse_angle
from qrc_circuits.physics.instructions import MAX_INSTRUCTIONS, standard_gates
from qrc_circuits.physics.observables import MAX_QUBITS
from qrc_circuits.physics.user_circuits import ON_CHIP

MAX_BITS = 100_000
"""The largest register of bits, and the highest number of a chip's qubit."""

MAX_ANGLE_LENGTH = 100_000

Scope: TypeAlias = Mapping[str, Callable[[], Any]]
"""Each name's value, found only if it is used: Qiskit exports unused arguments that have none."""

_CONSTANTS = {
    "pi": math.pi,
    "π": math.pi,
    "tau": math.tau,
    "τ": math.tau,
    "euler": math.e,
    "ℇ": math.e,
}
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    # As a real number, a huge power overflows at once.
    "**": lambda base, power: (float(base) if isinstance(base, int) else base) ** power,
}
_ALIASES = {"U": "u", "CX": "cx", "phase": "p", "cphase": "cp"}


def read_qasm(text: str) -> QuantumCircuit:
    """The circuit of a program. It is marked ``ON_CHIP`` if its qubits are ``$0``, ``$1``, …"""
    if re.search(r"^\s*OPENQASM\s+2", text, re.MULTILINE):
        raise ValueError(
            "it is OpenQASM 2, which has no inputs. Load it with QuantumCircuit.from_qasm_file, "
            "add a gate whose angle is a Parameter, and save that"
        )
    # Qiskit exports a GlobalPhaseGate as a gate without qubits, which the language does not have.
    text = re.sub(r"^ *(gate )?global_phase\w*\(.*\) (;|{\n})$", "", text, flags=re.MULTILINE)
    gates = _Gates()
    program = gates.visit(openqasm3.parse(text))
    outline = convert(ast.Program([*gates.stand_ins, *program.statements]))

    # Qiskit exports the element x[0] of a vector as _x_0_.
    inputs = {
        p.name: Parameter(re.sub(r"^_(.+)_(\d+)_$", r"\1[\2]", p.name)) for p in outline.parameters
    }
    scope = {name: partial(inputs.get, name) for name in inputs}
    # The phase keeps an input that no gate reads among the parameters.
    circuit = QuantumCircuit(
        outline.qubits, outline.clbits, *outline.cregs, global_phase=sum(inputs.values())
    )
    circuit.metadata[ON_CHIP] = outline.layout is not None

    def filled(empty: QuantumCircuit, outline: QuantumCircuit) -> QuantumCircuit:
        for item in outline.data:
            operation = item.operation
            if item.name in gates.calls:
                operation = gates.build(gates.calls[item.name], scope)
            elif item.is_control_flow():
                blocks = [filled(block.copy_empty_like(), block) for block in operation.blocks]
                operation = operation.replace_blocks(blocks)
            empty.append(operation, item.qubits, item.clbits, copy=False)
        return empty

    return filled(circuit, outline)


class _Gates(QASMTransformer[None]):
    """Takes the gates out of a program, checks its sizes on the way, and builds the gates."""

    def __init__(self) -> None:
        self.calls: dict[str, Any] = {}
        self.stand_ins: list[ast.Statement] = []
        self._definitions: dict[str, ast.QuantumGateDefinition] = {}
        self._sizes: dict[str, int] = {}
        self._total = 0

    def build(self, call: Any, scope: Scope) -> Gate:
        """The gate that a statement applies, with its modifiers."""
        name = _name(call)
        arguments = call.arguments if isinstance(call, ast.QuantumGate) else [call.argument]
        angles = [cache(partial(_angle, argument, scope)) for argument in arguments]
        if definition := self._definitions.get(name):
            _check_call(call, len(angles), len(definition.arguments))
            gate = self._own_gate(definition, angles)
        elif name == "id":  # as the language defines it
            gate = UGate(0, 0, 0)
        elif known := standard_gates().get(_ALIASES.get(name, name)):
            _check_call(call, len(angles), len(known.params))
            gate = known.base_class(*(angle() for angle in angles))
        else:
            raise ValueError(f"the gate {name!r} is not defined")
        for modifier in reversed(call.modifiers):
            kind = modifier.modifier.name
            value = _value(modifier.argument, {}) if modifier.argument else 1
            if kind == "inv":
                gate = gate.inverse()
            elif kind == "pow":  # which takes the gate's matrix
                whole_number("the qubit count under pow", gate.num_qubits, 0, MAX_MATRIX_QUBITS)
                gate = gate.power(value)
            else:
                count = whole_number("the number of controls", value, 1, len(call.qubits))
                gate = gate.control(
                    count, ctrl_state=0 if kind == "negctrl" else None, annotated=False
                )
        return gate

    def _own_gate(self, definition: Any, angles: Sequence[Callable[[], Any]]) -> Gate:
        """A gate that the program defines, with its arguments bound by position."""
        scope = {arg.name: angle for arg, angle in zip(definition.arguments, angles, strict=True)}
        qubits = [qubit.name for qubit in definition.qubits]
        body = QuantumCircuit(len(qubits))
        for statement in definition.body:
            places = [qubits.index(qubit.name) for qubit in statement.qubits]
            if isinstance(statement, ast.QuantumBarrier):
                body.barrier(*places)
            else:
                body.append(self.build(statement, scope), places, copy=False)
        gate = Gate(definition.name.name, len(qubits), list(body.parameters))
        gate.definition = body
        return gate

    def visit_QuantumGateDefinition(self, node: ast.QuantumGateDefinition) -> None:
        self._sizes[node.name.name] = 1 + sum(self._sizes.get(_name(s), 1) for s in node.body)
        self._definitions[node.name.name] = node

    def visit_QuantumGate(self, node: ast.QuantumGate | ast.QuantumPhase) -> Any:
        self._total += self._sizes.get(_name(node), 1)
        if self._total > MAX_INSTRUCTIONS:
            raise ValueError(f"its gates unfold to more than {MAX_INSTRUCTIONS:,}; shorten it")
        if not node.qubits:  # a global phase
            return None
        name = ast.Identifier(f"call {len(self.calls)}")
        self.calls[name.name] = node
        places = [ast.Identifier(f"qubit {k}") for k in range(len(node.qubits))]
        self.stand_ins.append(ast.QuantumGateDefinition(name, [], places, []))
        stand_in = ast.QuantumGate([], name, [], list(map(self.visit, node.qubits)))
        stand_in.span = node.span
        return stand_in

    visit_QuantumPhase = visit_QuantumGate

    def visit_QubitDeclaration(self, node: ast.QubitDeclaration) -> Any:
        if node.size:
            whole_number("the number of qubits", _value(node.size, {}), 0, MAX_QUBITS)
        return node

    def visit_BitType(self, node: ast.BitType) -> Any:
        if node.size:
            whole_number("the number of bits", _value(node.size, {}), 0, MAX_BITS)
        return node

    def visit_Identifier(self, node: ast.Identifier) -> Any:
        if node.name.startswith("$"):
            whole_number("the number of a chip's qubit", int(node.name[1:]), 0, MAX_BITS)
        return node


def _name(call: Any) -> str:
    return call.name.name if isinstance(call, ast.QuantumGate) else "global_phase"


def _check_call(call: Any, given: int, needed: int) -> None:
    if given != needed:
        line = call.span.start_line
        raise ValueError(f"{_name(call)} takes {needed} argument(s), and line {line} gives {given}")


def _angle(node: ast.Expression, scope: Scope) -> Any:
    value = _value(node, scope)
    if len(str(value)) > MAX_ANGLE_LENGTH:  # Nested gates can double it again and again.
        raise ValueError(
            f"an angle unfolds to more than {MAX_ANGLE_LENGTH:,} characters; shorten it"
        )
    return float(value) if isinstance(value, int) else value


def _value(node: ast.Expression, scope: Scope) -> Any:
    """A number, or an expression in Qiskit's parameters. Whole numbers divide to whole numbers."""
    match node:
        case ast.IntegerLiteral(value=value) | ast.FloatLiteral(value=value):
            return value
        case ast.Identifier(name=name) if name in scope or name in _CONSTANTS:
            return scope[name]() if name in scope else _CONSTANTS[name]
        case ast.UnaryExpression(op=op, expression=operand) if op.name == "-":
            return -_value(operand, scope)
        case ast.BinaryExpression(op=op, lhs=lhs, rhs=rhs) if op.name in _OPERATORS:
            left, right = _value(lhs, scope), _value(rhs, scope)
            if op.name == "/" and isinstance(left, int) and isinstance(right, int):
                return left // right
            return _OPERATORS[op.name](left, right)
        case ast.FunctionCall(name=function, arguments=[argument]):
            name = function.name.replace("arc", "a")
            text = "s[0]**0.5" if name == "sqrt" else f"{name}(s[0])"
            value = _value(argument, scope)
            return parse_angle(text).in_terms_of(
                [np.float64(value) if isinstance(value, int | float) else value]
            )
    raise ValueError(f"{openqasm3.dumps(node)[:80]!r} is not a real function of its inputs")
