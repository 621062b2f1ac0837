"""The stage that applies a Qiskit circuit."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any, Self

import numpy as np

from qrc_circuits.checks import Floats, refuse_unknown, whole_number
from qrc_circuits.physics.expressions import MAX_CHANNELS, Expression
from qrc_circuits.physics.input_names import in_name_order, read_names, unnamed_channels
from qrc_circuits.physics.instructions import READ, Instruction
from qrc_circuits.physics.stage import (
    MAX_PHASE,
    QubitsLike,
    Stage,
    naming,
    read_qubits,
    register_stage,
)
from qrc_circuits.physics.stages import Read


@register_stage
@dataclass(frozen=True, init=False)
class Gates(Stage):
    """Apply a Qiskit circuit: gates, resets, measurements, channels and ``if_test`` on a bit.

    Parameters
    ----------
    circuit
        Its parameters may enter in any expression. Each is the model's input channel of that name.
        A barrier labelled ``read`` is a ``Read``. A transpiled circuit counts as the one that it
        was made from: its qubits have their old numbers, and the chip's idle ones are dropped.
        An ``if_test`` reads its bit's latest outcome, from this step or else the last, and at first
        0. Bits of one number are one bit, in whichever stages they stand.
    qubits
        Where the circuit's qubits go. By default they are the model's first.

    Examples
    --------
    >>> from qiskit.circuit import Parameter, QuantumCircuit
    >>> circuit = QuantumCircuit(2)
    >>> _ = circuit.ry(Parameter("x") ** 2, 0), circuit.cx(0, 1), circuit.reset(0)
    >>> Gates(circuit).instructions[0].angle
    Expression(text='s[0]**2')
    """

    qubits: tuple[int, ...]
    instructions: tuple[Instruction, ...]
    n_parameters: int
    parameter_names: tuple[str, ...] = field(compare=False)

    def __init__(self, circuit: Any, qubits: QubitsLike | None = None) -> None:
        from qiskit import QuantumCircuit

        from qrc_circuits.physics.user_circuits import read_step

        with naming("Gates"):
            if not isinstance(circuit, QuantumCircuit) or not circuit.num_qubits:
                raise ValueError(f"circuit must be a QuantumCircuit with qubits; got {circuit!r}")
            whole_number("its number of parameters", circuit.num_parameters, 0, MAX_CHANNELS)
            names = in_name_order(parameter.name for parameter in circuit.parameters)
            instructions, width = read_step(circuit, names)
            places = read_qubits(range(width) if qubits is None else qubits)
            if len(places) != width:
                raise ValueError(
                    f"the circuit has {width} qubit(s), and qubits lists {len(places)}; list one "
                    "for each"
                )
            moved = [replace(i, qubits=tuple(places[q] for q in i.qubits)) for i in instructions]
            vars(self).update(vars(self._of(places, map(Instruction.checked, moved), names)))

    @classmethod
    def _of(
        cls, qubits: tuple[int, ...], instructions: Iterable[Instruction], names: Sequence[str]
    ) -> Self:
        stage = object.__new__(cls)
        vars(stage).update(
            qubits=qubits,
            instructions=tuple(instructions),
            n_parameters=len(names),
            parameter_names=tuple(names),
        )
        return stage

    def only(self, instruction: Instruction) -> Self:
        """The stage with just one of its instructions, on just that one's qubits."""
        return self._of(instruction.qubits, [instruction], self.parameter_names)

    @property
    def n_inputs(self) -> int:
        """One input channel for each of the circuit's parameters."""
        return self.n_parameters

    @property
    def input_names(self) -> tuple[str, ...]:
        """The parameters that its angles call ``s[0]``, ``s[1]``, …"""
        return self.parameter_names

    def in_model(self, channels: Mapping[str, int]) -> Sequence[Stage]:
        """The gates between its reads, with each ``s[m]`` renumbered as the model's channel."""
        numbers = [channels[name] for name in self.parameter_names]
        names = tuple(channels)[: max(numbers, default=-1) + 1]
        if names == self.parameter_names and all(i.name != READ for i in self.instructions):
            return [self]
        renumbered = (
            replace(i, parameters=(i.angle.on_channels(numbers),)) if i.angle else i
            for i in self.instructions
        )
        stages: list[Stage] = []
        for are_reads, run in groupby(renumbered, lambda item: item.name == READ):
            items = list(run)
            stages += [Read()] * len(items) if are_reads else [self._of(self.qubits, items, names)]
        return stages

    @cached_property
    def bounded_channels(self) -> tuple[int, ...]:
        """The channels of angles that are not defined everywhere, such as arcsin s."""
        probe = np.outer([-10.5, -0.5, 1.5, 10.5], np.ones(self.n_inputs))
        partial = [f for f in self._curved if np.isnan(f(probe)).any()]
        return tuple(sorted({channel for expression in partial for channel in expression.channels}))

    def check_inputs(self, inputs: Floats) -> None:
        """Refuse inputs at which an angle is not a real number of a usable size."""
        for expression in self._curved:
            angles = expression(inputs)
            for row in np.flatnonzero(~(np.abs(angles) <= MAX_PHASE))[:1]:
                raise ValueError(
                    f"Gates: the angle {expression.text} is {angles[row]:.3g} at row {row} of the "
                    f"inputs, {inputs[row].tolist()}. Scale the inputs to where it is defined."
                )

    def phases(self, n_inputs: int) -> Floats:
        """Bounds on the angle that it turns by: at input 0, and for each unit of each channel."""
        phases = np.zeros(1 + n_inputs)
        for expression in self._angles:
            for channel, slope in (expression.slopes or {}).items():
                phases[0 if channel is None else 1 + channel] += abs(slope)
        return phases

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain data."""
        instructions = [item.to_dict(whole=False) for item in self.instructions]
        return {"qubits": self.qubits, "instructions": instructions, "n_parameters": self.n_inputs}

    def to_whole_dict(self) -> dict[str, Any]:
        """The same, with the parameters' names, and the instructions' bits and labels."""
        return super().to_dict() | {"instructions": [i.to_dict(True) for i in self.instructions]}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The inverse of both. Parameters stored without names are ``s[0]``, ``s[1]``, …"""
        with naming("Gates"):
            refuse_unknown(data, cls.__dataclass_fields__, "the stage")
            count = whole_number("n_parameters", data["n_parameters"], 0, MAX_CHANNELS)
            names = read_names(data.get("parameter_names", unnamed_channels(count)))
            instructions = map(Instruction.from_dict, data["instructions"])
            stage = cls._of(read_qubits(data["qubits"]), instructions, names)
            used = {qubit for instruction in stage.instructions for qubit in instruction.qubits}
            channels = {channel for expression in stage._angles for channel in expression.channels}
            if not used <= set(stage.qubits) or max(channels, default=-1) >= stage.n_parameters:
                raise ValueError("an instruction uses a qubit or a channel that is not listed")
        return stage

    @cached_property
    def _angles(self) -> list[Expression]:
        return [i.angle for i in self.instructions if i.angle]

    @cached_property
    def _curved(self) -> list[Expression]:
        return [angle for angle in dict.fromkeys(self._angles) if not angle.slopes]
