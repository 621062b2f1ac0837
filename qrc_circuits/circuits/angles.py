"""A step's angles as functions of its values, so that a device is sent only plain numbers.

A step's values are those of the vector ``s``, and then any sampled flips.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit import Clbit, Parameter, ParameterExpression, ParameterVector

from qrc_circuits.checks import Floats
from qrc_circuits.circuits.conditions import append_with_if_tests, conditions_in, opens
from qrc_circuits.circuits.writer import marker
from qrc_circuits.physics.expressions import Expression, parse_angle

FLIPS = "flip"
"""The name of the parameters that are 0 or π at random, and so sample a Pauli."""


class Template:
    """Steps side by side in one circuit, whose parameters are computed on this machine.

    Each step that is added takes its values from a numbered *source*. An angle that is linear in
    them stays an expression, and any other gets a parameter. Steps of one source share their
    parameters. Without ``share``, every angle of every gate gets a parameter of its own.
    """

    def __init__(self, width: int, *, share: bool = True) -> None:
        self.circuit, self._share = QuantumCircuit(width), share
        self._parameters: dict[object, Parameter] = {}
        self._functions: dict[Parameter, tuple[int, Expression]] = {}

    def add(
        self, step: QuantumCircuit, qubits: Sequence[int], register: str, source: int, n_values: int
    ) -> None:
        """Append ``step``, whose vector ``s`` has ``n_values``, with its bits in a new register."""

        def parameter(angle: ParameterExpression) -> Parameter:
            function = _function(angle, n_values)
            key = (source, function) if self._share else len(self._parameters)
            own = self._parameters.setdefault(key, Parameter(f"angle{len(self._parameters)}"))
            self._functions[own] = source, function
            return own

        def simplified(angle: Any) -> Any:
            if not _is_open(angle):
                return angle
            if self._share and _function(angle, n_values).slopes is not None:
                return angle.subs({own: parameter(own) for own in angle.parameters})
            return parameter(angle)

        bits, first_bit = ClassicalRegister(step.num_clbits, register), self.circuit.num_clbits
        if bits.size:
            self.circuit.add_register(bits)
        part = step.copy_empty_like()
        part.global_phase = 0
        for op in step.data:
            if op.is_parameterized():
                gate = op.operation.copy()
                gate.params = list(map(simplified, op.params))
                op = op.replace(operation=gate)
            elif test := opens(op):
                op = op.replace(operation=marker(len(op.qubits), (first_bit + test[0], test[1])))
            part.append(op, copy=False)
        self.circuit.compose(part, qubits, bits[:], inplace=True, copy=False)

    def arguments(self, sources: Sequence[Floats]) -> Floats:
        """The parameters (row, step × parameter), from each source's values (row, step, value)."""
        rows, steps, _ = sources[0].shape
        arguments = np.empty((rows * steps, self.circuit.num_parameters))
        for column, parameter in enumerate(self.circuit.parameters):
            source, function = self._functions[parameter]
            arguments[:, column] = function(sources[source].reshape(-1, sources[source].shape[2]))
        return arguments.reshape(rows, steps * self.circuit.num_parameters)


def repeat_steps(step: Template, last: Template, length: int, keep_bits: bool) -> QuantumCircuit:
    """``length`` steps that end with ``last``, each with its own parameters, oldest first.

    With ``keep_bits``, each register holds the bits of one step after another. Otherwise each step
    overwrites them.
    """
    parts = [*[step.circuit] * (length - 1), last.circuit]
    fresh = iter(ParameterVector("x", sum(part.num_parameters for part in parts)))
    copies = length if keep_bits else 1
    registers = {r.name: ClassicalRegister(copies * r.size, r.name) for r in last.circuit.cregs}
    circuit = QuantumCircuit(*last.circuit.qregs, *registers.values(), name=f"steps{length}")

    def bits(part: QuantumCircuit, time: int) -> list[Clbit]:
        at = time % copies
        return [b for r in part.cregs for b in registers[r.name][at * r.size : (at + 1) * r.size]]

    has_conditions = conditions_in(step.circuit)
    for time, part in enumerate(parts):
        bound = part.assign_parameters([next(fresh) for _ in range(part.num_parameters)])
        if has_conditions:  # The first step tests its own bits, which are still 0.
            append_with_if_tests(circuit, bound, bits(part, time), bits(part, max(time - 1, 0)))
        else:
            circuit.compose(bound, clbits=bits(part, time), inplace=True, copy=False)
    return circuit


def largest_angle(step: QuantumCircuit, n_values: int, values: Floats) -> float:
    """The largest size of any angle that follows ``values`` (row, value). It may be NaN."""
    angles = {str(angle) for op in step.data for angle in op.params if _is_open(angle)}
    sizes = [np.abs(_function(angle, n_values)(values)).max() for angle in angles]
    return float(np.max(sizes, initial=0))


def flips_in(parameters: Sequence[Parameter]) -> list[Parameter]:
    """Those of a step's parameters that are sampled flips."""
    return [parameter for parameter in parameters if parameter.vector.name == FLIPS]


def _is_open(angle: object) -> bool:
    return isinstance(angle, ParameterExpression) and bool(angle.parameters)


def _function(angle: ParameterExpression | str, n_values: int) -> Expression:
    text = re.sub(rf"{FLIPS}\[(\d+)\]", lambda at: f"s[{n_values + int(at[1])}]", str(angle))
    return parse_angle(text)
