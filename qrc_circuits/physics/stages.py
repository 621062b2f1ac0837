"""The stages that a few numbers describe: channels, writing, measuring, reading and mixing."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.checks import Complexes, Floats, one_of, real_number, whole_number
from qrc_circuits.physics.channels import NAMED_CHANNELS, checked_channel, in_part, read_channel
from qrc_circuits.physics.expressions import MAX_CHANNELS
from qrc_circuits.physics.operators import Matrices
from qrc_circuits.physics.pauli_basis import as_density_matrices, to_density_matrix, to_pauli_vector
from qrc_circuits.physics.stage import QubitsLike, Stage, naming, read_qubits, register_stage

MAX_DELAY = 100_000
MAX_INPUT_QUBITS = 4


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
                channel = checked_channel(kraus, 1 if kraus.shape[-1] == 2 else len(places))
            strength = real_number("strength", strength, 0, 1)
        vars(self).update(channel=channel, qubits=places, strength=strength)

    @cached_property
    def kraus(self) -> Complexes:
        """The Kraus operators, with the strength included."""
        if isinstance(self.channel, str):
            return NAMED_CHANNELS[self.channel](self.strength)
        return in_part(self.channel.array, self.strength)

    @property
    def targets(self) -> list[tuple[int, ...]]:
        """The qubits of each use of ``kraus``."""
        return [(qubit,) for qubit in self.qubits] if self.kraus.shape[1] == 2 else [self.qubits]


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
        is_bloch = states.shape[1:] == (self.n_inputs,) and not states.imag.any()
        if is_bloch and states.size:
            as_density_matrices(to_density_matrix(np.insert(states, 0, 1, axis=1)), name)
            return states.real.copy()
        if states.shape[1:] not in ((size,), (size, size)) or not states.size:
            raise ValueError(
                f"WriteState: the inputs must be states of dimension {size}, in the shape "
                f"(time, {size}) or (time, {size}, {size}); got {states.shape}."
            )
        return to_pauli_vector(as_density_matrices(states, name))[:, 1:].copy()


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
