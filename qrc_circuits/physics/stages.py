"""The stages that act at an instant: gates, channels, writing, measuring and reading."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.checks import Complexes, Floats, one_of, real_number, refuse_unknown, whole_number
from qrc_circuits.physics.channels import NAMED_CHANNELS, check_channel, read_channel
from qrc_circuits.physics.expressions import MAX_CHANNELS, Expression
from qrc_circuits.physics.input_names import in_name_order, read_names, unnamed_channels
from qrc_circuits.physics.instructions import READ, Instruction
from qrc_circuits.physics.operators import Matrices
from qrc_circuits.physics.pauli_basis import as_density_matrices, to_density_matrix, to_pauli_vector
from qrc_circuits.physics.stage import QubitsLike, Stage, naming, read_qubits, register_stage

MAX_DELAY = 100_000
MAX_INPUT_QUBITS = 4

MAX_PHASE = 1e9
"""Radians per step. Rounding an angle this large already moves a feature by about 1e-7."""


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
            vars(self).update(vars(self._of(places, moved, names)))

    @classmethod
    def _of(
        cls, qubits: tuple[int, ...], instructions: Iterable[Instruction], names: Sequence[str]
    ) -> Self:
        stage = object.__new__(cls)
        vars(stage).update(qubits=qubits, instructions=tuple(instructions))
        vars(stage).update(n_parameters=len(names), parameter_names=tuple(names))
        for item in stage.instructions:
            item.check()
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
        return [i.angle for i in self.instructions if i.angle is not None]

    @cached_property
    def _curved(self) -> list[Expression]:
        return [
            expression for expression in dict.fromkeys(self._angles) if expression.slopes is None
        ]


@register_stage
@dataclass(frozen=True, init=False)
class Channel(Stage):
    """Apply a quantum channel.

    Parameters
    ----------
    channel
        A Qiskit channel such as ``Kraus`` or ``SuperOp``, an Aer ``QuantumError``, a gate, or a
        list of Kraus matrices. Or ``"damping"`` (decay to |0⟩), ``"dephasing"`` or
        ``"depolarizing"``.
    qubits
        Where it acts, its own qubit 0 first. A one-qubit channel acts on each of them.
    strength
        The probability of decay for ``"damping"``. Any other channel C becomes
        ρ → (1 − strength) ρ + strength · C(ρ).
    """

    channel: str | Matrices
    qubits: tuple[int, ...]
    strength: float

    def __init__(self, channel: Any, qubits: QubitsLike, *, strength: float = 1.0) -> None:
        with naming("Channel"):
            places = read_qubits(qubits)
            if isinstance(channel, str):
                one_of("channel", channel, NAMED_CHANNELS)
            else:
                kraus = read_channel(channel)
                check_channel(kraus, 1 if kraus.shape[1:] == (2, 2) else len(places))
                channel = Matrices.of(kraus)
            strength = real_number("strength", strength, 0, 1)
        vars(self).update(channel=channel, qubits=places, strength=strength)

    @cached_property
    def kraus(self) -> Complexes:
        """The Kraus operators, with the strength included."""
        if isinstance(self.channel, str):
            return NAMED_CHANNELS[self.channel](self.strength)
        if self.strength == 1:
            return self.channel.array
        idle = np.sqrt(1 - self.strength) * np.eye(self.channel.size)
        return np.concatenate([idle[None], np.sqrt(self.strength) * self.channel.array])

    @property
    def targets(self) -> list[tuple[int, ...]]:
        """The qubits of each use of ``kraus``."""
        return [(qubit,) for qubit in self.qubits] if self.kraus.shape[1] == 2 else [self.qubits]

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain data."""
        channel = self.channel if isinstance(self.channel, str) else self.channel.to_dict()
        return super().to_dict() | {"channel": channel}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The inverse of ``to_dict``."""
        if not isinstance(data["channel"], str):
            data = {**data, "channel": Matrices.from_dict(data["channel"])}
        return super().from_dict(data)


@register_stage
@dataclass(frozen=True, init=False)
class Write(Stage):
    """Replace each qubit by √(1 − s) |0⟩ + √s |1⟩, as Fujii and Nakajima do.

    The input s comes from ``channel``, and must lie in [0, 1].
    """

    qubits: tuple[int, ...]
    channel: int

    def __init__(self, qubits: QubitsLike, *, channel: int = 0) -> None:
        with naming("Write"):
            channel = whole_number("channel", channel, 0, MAX_CHANNELS - 1)
            vars(self).update(qubits=read_qubits(qubits), channel=channel)

    @property
    def n_inputs(self) -> int:
        """Enough channels to reach its own."""
        return self.channel + 1

    @property
    def bounded_channels(self) -> tuple[int, ...]:
        """Its own channel."""
        return (self.channel,)

    def check_inputs(self, inputs: Floats) -> None:
        """Refuse an input outside [0, 1]."""
        values = inputs[:, self.channel]
        for row in np.flatnonzero((values < 0) | (values > 1))[:1]:
            raise ValueError(
                f"Write: the input {float(values[row])!r} at row {row} is outside [0, 1], where "
                "√s and √(1 − s) are defined. Scale the inputs to [0, 1]."
            )


@register_stage
@dataclass(frozen=True, init=False)
class WriteState(Stage):
    """Replace the qubits by the input, which is a quantum state of dimension d = 2^len(qubits).

    The inputs are state vectors (time, d), density matrices (time, d, d), or Bloch vectors
    (time, d² − 1), which hold the expectation of each Pauli but the identity, in alphabetical
    order. The first of ``qubits`` is the state's qubit 0.
    """

    qubits: tuple[int, ...]

    def __init__(self, qubits: QubitsLike) -> None:
        with naming("WriteState"):
            vars(self).update(qubits=read_qubits(qubits))
            whole_number("the number of qubits", len(self.qubits), 1, MAX_INPUT_QUBITS)

    @property
    def n_inputs(self) -> int:
        """The length of a Bloch vector."""
        return int(4 ** len(self.qubits) - 1)

    def bloch_vectors(self, inputs: ArrayLike) -> Floats:
        """Check the input states, and return them as Bloch vectors."""
        size = 2 ** len(self.qubits)
        try:
            states = np.asarray(inputs, dtype=complex)
        except (TypeError, ValueError):
            raise ValueError("WriteState: the inputs must be states of one size.") from None
        name = "WriteState: row {row} of the inputs"
        if len(states.shape) == 2 and states.shape[1] == self.n_inputs and not states.imag.any():
            as_density_matrices(to_density_matrix(np.insert(states.real, 0, 1, axis=1)), name)
            return np.ascontiguousarray(states.real)
        if states.shape[1:] not in ((size,), (size, size)) or not states.size:
            raise ValueError(
                f"WriteState: the inputs must be states of dimension {size}, in the shape "
                f"(time, {size}) or (time, {size}, {size}); got {states.shape}."
            )
        return np.ascontiguousarray(to_pauli_vector(as_density_matrices(states, name))[:, 1:])


@register_stage
@dataclass(frozen=True, init=False)
class Measure(Stage):
    """Measure each qubit, with the Kraus operators √((1 ± strength · P) / 2).

    Simulators average over the outcomes, so it acts as its channel. The observables ``"outcomes"``
    take what it reveals as features.

    Parameters
    ----------
    qubits
        The measured qubits.
    basis
        P: ``"X"``, ``"Y"`` or ``"Z"``.
    strength
        1 is a projective measurement, and 0 none. The mean outcome is strength · ⟨P⟩.
    reset
        Put each qubit in |0⟩ afterwards.
    """

    qubits: tuple[int, ...]
    basis: str
    strength: float
    reset: bool

    def __init__(
        self, qubits: QubitsLike, basis: str = "Z", strength: float = 1.0, reset: bool = False
    ) -> None:
        with naming("Measure"):
            one_of("basis", basis, ("X", "Y", "Z"))
            one_of("reset", reset, (True, False))
            strength = real_number("strength", strength, 0, 1)
            places = read_qubits(qubits)
        vars(self).update(qubits=places, basis=basis, strength=strength, reset=bool(reset))


@register_stage
@dataclass(frozen=True)
class Read(Stage):
    """Take the observables here, without disturbing the state. Several give virtual nodes."""


@register_stage
@dataclass(frozen=True, init=False)
class PartialSwap(Stage):
    """Apply cos η · I + i sin η · SWAP to two qubits, where η is ``angle``."""

    qubits: tuple[int, ...]
    angle: float

    def __init__(self, qubits: QubitsLike, angle: float) -> None:
        with naming("PartialSwap"):
            vars(self).update(qubits=read_qubits(qubits), angle=real_number("angle", angle))
            whole_number("the number of qubits", len(self.qubits), 2, 2)


@register_stage
@dataclass(frozen=True)
class Mix(Stage):
    """Begin step k from the classical mixture weight · ρ_{k−1} + (1 − weight) · ρ_{k−delay}.

    It can only be a step's first stage.
    """

    weight: float = 0.5
    delay: int = 10

    def __post_init__(self) -> None:
        weight = real_number("weight (λ)", self.weight, 0, 1)
        vars(self).update(weight=weight, delay=whole_number("delay", self.delay, 1, MAX_DELAY))
