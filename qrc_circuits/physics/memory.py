"""The two ways in which a reservoir is made non-Markovian."""

import math
from dataclasses import dataclass
from typing import TypeAlias

from qrc_circuits.checks import one_of, real_number, whole_number

MAX_DELAY = 100_000
MEMORY_CHANNELS = ("depolarizing", "damping")


@dataclass(frozen=True)
class ResidualMemory:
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
        object.__setattr__(self, "weight", real_number("weight (λ)", self.weight, 0, 1))
        object.__setattr__(self, "delay", whole_number("delay", self.delay, 1, MAX_DELAY))


@dataclass(frozen=True)
class AncillaMemory:
    """Give each reservoir qubit a memory qubit: the paper's embedded reservoir.

    After E(s), each pair undergoes cos η · I + i sin η · SWAP, and then each memory qubit passes
    through a channel of strength Ω.

    Parameters
    ----------
    swap_angle
        η, in radians. It may be negative.
    strength
        Ω, in [0, 1]. At 1 the memory qubits keep nothing and the reservoir is Markovian.
    channel
        ``"depolarizing"``, ρ → (1 − Ω) ρ + Ω I/2, or ``"damping"``, decay to |0⟩ with
        probability Ω.
    """

    swap_angle: float = math.pi / 4
    strength: float = 0.5
    channel: str = "depolarizing"

    def __post_init__(self) -> None:
        object.__setattr__(self, "swap_angle", real_number("swap_angle (η)", self.swap_angle))
        object.__setattr__(self, "strength", real_number("strength (Ω)", self.strength, 0, 1))
        one_of("channel", self.channel, MEMORY_CHANNELS)


Memory: TypeAlias = ResidualMemory | AncillaMemory | None
