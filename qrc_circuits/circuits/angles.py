"""A step's angles as functions of its values, so that a device is sent only plain numbers.

A step's values are those of the vector ``s``, and then any sampled flips.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterExpression, ParameterVector

from qrc_circuits.checks import Floats
from qrc_circuits.physics.expressions import Expression

FLIPS = "flip"
"""The name of the parameters that are 0 or π at random, and so sample a Pauli."""

_expression = lru_cache(maxsize=4096)(Expression)


@dataclass(frozen=True, eq=False)
class Template:
    """A circuit, and the function of a step's values that each of its parameters takes."""

    circuit: QuantumCircuit
    functions: Sequence[Expression]

    @classmethod
    def of(cls, step: QuantumCircuit, n_parameters: int, *, share: bool = True) -> "Template":
        """Give each angle that is not linear a parameter, whose value is computed here.

        Without ``share``, every angle of every gate gets a parameter of its own.
        """
        functions = {p: _function(p, n_parameters) for p in step.parameters}
        fresh: dict[str, Parameter] = {}

        def simplified(angle: ParameterExpression | float) -> ParameterExpression | float:
            if not _is_open(angle):
                return angle
            function = _function(angle, n_parameters)
            if share and function.slopes is not None:
                return angle
            key = function.text if share else str(len(fresh))
            if key not in fresh:
                fresh[key] = Parameter(f"angle{len(fresh)}")
                functions[fresh[key]] = function
            return fresh[key]

        circuit = step.copy_empty_like()
        circuit.global_phase = 0
        for op in step.data:
            if op.is_parameterized():
                op = op.replace(operation=type(op.operation)(*map(simplified, op.params)))
            circuit.append(op, copy=False)
        return cls(circuit, [functions[parameter] for parameter in circuit.parameters])

    def arguments(self, values: Floats) -> Floats:
        """The parameters' values (row, step × parameter), from values of (row, step, value)."""
        rows = values.reshape(-1, values.shape[-1])
        arguments = np.empty((len(rows), len(self.functions)))
        for column, function in enumerate(self.functions):
            arguments[:, column] = function(rows)
        return arguments.reshape(len(values), values.shape[1] * len(self.functions))


def repeat_steps(step: Template, last: Template, length: int) -> QuantumCircuit:
    """``length`` steps that end with ``last``, each with its own parameters, oldest first."""
    parts = [*[step.circuit] * (length - 1), last.circuit]
    fresh = iter(ParameterVector("x", sum(part.num_parameters for part in parts)))
    circuit = last.circuit.copy_empty_like(name=f"window{length}")
    for part in parts:
        own = [next(fresh) for _ in range(part.num_parameters)]
        circuit.compose(part.assign_parameters(own), clbits=part.clbits, inplace=True, copy=False)
    return circuit


def largest_angle(step: QuantumCircuit, n_parameters: int, values: Floats) -> float:
    """A bound on the part of any angle that follows ``values`` (row, value). It may be NaN."""
    angles = {str(angle) for op in step.data for angle in op.params if _is_open(angle)}
    peaks, bounds = np.abs(values).max(axis=0).tolist(), [0.0]
    for function in (_function(angle, n_parameters) for angle in angles):
        if (slopes := function.slopes) is None:
            bounds.append(np.abs(function(values)).max())
        else:
            bounds.append(sum(abs(slopes[at]) * peaks[at] for at in function.channels))
    return float(np.max(bounds))


def flips_in(parameters: Sequence[Parameter]) -> list[Parameter]:
    """Those of a step's parameters that are sampled flips."""
    return [parameter for parameter in parameters if parameter.vector.name == FLIPS]


def _is_open(angle: object) -> bool:
    return isinstance(angle, ParameterExpression) and bool(angle.parameters)


def _function(angle: ParameterExpression | str, n_parameters: int) -> Expression:
    text = re.sub(rf"{FLIPS}\[(\d+)\]", lambda at: f"s[{n_parameters + int(at[1])}]", str(angle))
    return _expression(text)
