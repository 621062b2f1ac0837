"""The ways in which a reservoir is made non-Markovian. A memory only composes stages."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, cast

from qrc_circuits.checks import one_of, real_number, refuse_unknown, whole_number
from qrc_circuits.physics.channels import NAMED_CHANNELS, checked_channel, read_channel
from qrc_circuits.physics.operators import Matrices, plain
from qrc_circuits.physics.stage import (
    QubitsLike,
    Stage,
    naming,
    read_qubits,
    stage_from_dict,
    stage_to_dict,
)
from qrc_circuits.physics.stages import Channel, Mix, PartialSwap

SWAP_ANGLE = math.pi / 4


class Memory:
    """Stages around the reservoir's own, perhaps on further qubits. Subclass it for your own.

    Each method is given N, the number of reservoir qubits. Memory qubits are numbered from N.

    Examples
    --------
    >>> class SharedQubit(Memory):
    ...     def count_qubits(self, n):
    ...         return 1
    ...
    ...     def after(self, n):
    ...         swaps = [PartialSwap([qubit, n], 0.3) for qubit in range(n)]
    ...         return [*swaps, Channel("damping", n, strength=0.2)]
    """

    def count_qubits(self, n: int) -> int:
        """How many memory qubits it adds."""
        return 0

    def before(self, n: int) -> Sequence[Stage]:
        """The stages that open each step."""
        return ()

    def after(self, n: int) -> Sequence[Stage]:
        """The stages that close each step."""
        return ()


@dataclass(frozen=True)
class ResidualMemory(Memory):
    """Mix an older state into each step: ρ_k = E(s_k) [λ ρ_{k−1} + (1 − λ) ρ_{k−delay}].

    Memory revives at exactly ``delay``, as in the paper's Fig. 2. Its Eq. 8 as printed would
    revive one step later.

    Parameters
    ----------
    weight
        λ, in [0, 1]. At 1 the reservoir is Markovian.
    delay
        τ_E, in steps.
    """

    weight: float = 0.5
    delay: int = 10

    def __post_init__(self) -> None:
        vars(self).update(Mix(self.weight, self.delay).to_dict())

    def before(self, n: int) -> Sequence[Stage]:
        """The mixing."""
        return [Mix(self.weight, self.delay)]


@dataclass(frozen=True, init=False)
class AncillaMemory(Memory):
    """Give reservoir qubits a memory qubit each: the paper's embedded reservoir.

    After the reservoir's own stages, each pair undergoes cos η · I + i sin η · SWAP, and then each
    memory qubit passes through a channel of strength Ω.

    Parameters
    ----------
    swap_angle
        η, in radians: π/4 by default. It may be negative.
    strength
        Ω, in [0, 1]: 0.5 by default, or 1 with a channel of your own.
    channel
        ``"depolarizing"``, ρ → (1 − Ω) ρ + Ω I/2; ``"damping"``, decay to |0⟩ with probability Ω;
        ``"dephasing"``, ρ → (1 − Ω) ρ + Ω diag(ρ); or a one-qubit Qiskit channel C, which acts as
        ρ → (1 − Ω) ρ + Ω C(ρ).
    interaction
        A two-qubit gate, circuit or matrix on (reservoir qubit, memory qubit). It takes the place
        of the partial swap, so it cannot be given beside ``swap_angle``.
    qubits
        The reservoir qubits that have a memory qubit, by default all. That of ``qubits[k]`` is
        qubit N + k.
    """

    swap_angle: float | None
    strength: float
    channel: str | Matrices
    interaction: Matrices | None
    qubits: tuple[int, ...] | None

    def __init__(
        self,
        swap_angle: float | None = None,
        strength: float | None = None,
        channel: Any = "depolarizing",
        *,
        interaction: Any = None,
        qubits: QubitsLike | None = None,
    ) -> None:
        if interaction is None:
            swap_angle = SWAP_ANGLE if swap_angle is None else swap_angle
            swap_angle = real_number("swap_angle (η)", swap_angle)
        elif swap_angle is None:
            interaction = _matrices("interaction", interaction, 2)
        else:
            raise ValueError(
                "interaction takes the place of the partial swap, so swap_angle has no effect "
                "beside it. Give only one of them."
            )
        if strength is None:
            strength = 0.5 if isinstance(channel, str) else 1.0
        if isinstance(channel, str):
            one_of("channel", channel, NAMED_CHANNELS)
        else:
            channel = _matrices("channel", channel, 1)
        with naming("AncillaMemory"):
            qubits = None if qubits is None else read_qubits(qubits)
        vars(self).update(
            swap_angle=swap_angle,
            strength=real_number("strength (Ω)", strength, 0, 1),
            channel=channel,
            interaction=interaction,
            qubits=qubits,
        )

    def count_qubits(self, n: int) -> int:
        """One for each reservoir qubit that has a memory."""
        return len(self.qubits or range(n))

    def after(self, n: int) -> Sequence[Stage]:
        """The interaction of each pair, and the channel on its memory qubit."""
        stages: list[Stage] = []
        for memory, qubit in enumerate(self.qubits or range(n), start=n):
            whole_number("A qubit of AncillaMemory", qubit, 0, n - 1)
            if self.interaction is None:
                stages.append(PartialSwap((qubit, memory), cast(float, self.swap_angle)))
            else:
                stages.append(Channel(self.interaction, (qubit, memory)))
            stages.append(Channel(self.channel, memory, strength=self.strength))
        return stages


@dataclass(frozen=True)
class StoredMemory(Memory):
    """A user's own memory as a file gives it back: its stages, without its class."""

    n_qubits: int
    opening: tuple[Stage, ...]
    closing: tuple[Stage, ...]

    def count_qubits(self, n: int) -> int:
        """The stored number."""
        return self.n_qubits

    def before(self, n: int) -> Sequence[Stage]:
        """The stored stages."""
        return self.opening

    def after(self, n: int) -> Sequence[Stage]:
        """The stored stages."""
        return self.closing


def memory_to_dict(memory: Memory, n: int, whole: bool = True) -> dict[str, Any]:
    """The memory of ``n`` reservoir qubits as plain data, without the options that are not set."""
    if type(memory) is ResidualMemory:
        return asdict(memory)
    if type(memory) is AncillaMemory:
        # An angle is stored even beside an interaction, and is part of the model's fingerprint.
        given = {name: plain(value) for name, value in vars(memory).items() if value is not None}
        return {"swap_angle": SWAP_ANGLE} | given
    return {
        "n_qubits": int(memory.count_qubits(n)),
        "before": [stage_to_dict(stage, whole) for stage in memory.before(n)],
        "after": [stage_to_dict(stage, whole) for stage in memory.after(n)],
    }


def memory_from_dict(data: Mapping[str, Any]) -> Memory:
    """The inverse of ``memory_to_dict``."""
    if "weight" in data or "delay" in data:
        refuse_unknown(data, ResidualMemory.__dataclass_fields__, "the memory")
        return ResidualMemory(**data)
    if "n_qubits" in data:
        refuse_unknown(data, ("n_qubits", "before", "after"), "the memory")
        opening, closing = (tuple(map(stage_from_dict, data[key])) for key in ("before", "after"))
        return StoredMemory(data["n_qubits"], opening, closing)
    refuse_unknown(data, AncillaMemory.__dataclass_fields__, "the memory")
    options = dict(data)
    angle = AncillaMemory(options.pop("swap_angle", None)).swap_angle
    memory = AncillaMemory(**options)
    if angle != SWAP_ANGLE:  # It is kept even beside an interaction, for the fingerprint.
        vars(memory).update(swap_angle=angle)
    return memory


def _matrices(name: str, channel: Any, n_qubits: int) -> Matrices:
    with naming(f"The {name} of AncillaMemory"):
        return checked_channel(read_channel(channel), n_qubits)
