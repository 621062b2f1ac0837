"""The flat settings that describe a family of random reservoirs."""

from dataclasses import dataclass

import numpy as np

from qrc_circuits.checks import one_of, real_number, whole_number
from qrc_circuits.physics.evolve import per_qubit
from qrc_circuits.physics.ising import Graph, ising_terms, random_couplings
from qrc_circuits.physics.memory import AncillaMemory, Memory, ResidualMemory
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import MAX_QUBITS, Observables

MAX_RESERVOIRS = 1024
MEMORY_KINDS = ("embedded", "residual", "none")

VARIETY = ("input_weight", "input_offset", "field_spread", "input_spread", "varied_bases")

MEMORY_OF = {
    **dict.fromkeys(("swap_angle", "memory_strength", "memory_channel"), "embedded"),
    **dict.fromkeys(("residual_weight", "residual_delay"), "residual"),
}


@dataclass(kw_only=True, eq=False, repr=False)
class ReservoirSettings:
    """Settings shared by the estimators, presets and sweeps.

    Parameters
    ----------
    n_qubits
        Reservoir qubits in each reservoir. Embedded memory adds as many again.
    n_reservoirs
        How many independent reservoirs feed the readout.
    field, dt, damping_rate
        h, Δt and γ.
    graph, coupling_scale
        The coupled pairs and the largest |J|, as in ``random_couplings``.
    input_weight, input_offset
        An input s gives each qubit the field h (input_offset + input_weight · s) along X.
    field_spread, input_spread
        Each qubit's h, and its input weight, is multiplied by a draw from 1 ± so much.
    varied_bases
        Swap X for Y in the Hamiltonian on a random half of the qubits. Reading X there is then
        the same as reading Y, so a bank sees varied bases through the same observables.
    memory
        ``"embedded"``, ``"residual"``, ``"none"`` or ``None``. A ``ResidualMemory`` or an
        ``AncillaMemory`` is used as it is, in place of the five settings below.
    swap_angle, memory_strength, memory_channel
        η, Ω and the channel of embedded memory.
    residual_weight, residual_delay
        λ and τ_E of residual memory.
    observables
        As in ``pauli_observables``.
    """

    n_qubits: int = 3
    n_reservoirs: int = 8
    field: float = 0.4
    dt: float = 1.5
    damping_rate: float = 0.1
    graph: Graph = "all"
    coupling_scale: float = 1.0
    input_weight: float = 1.0
    input_offset: float = 1.0
    field_spread: float = 0.0
    input_spread: float = 0.0
    varied_bases: bool = False
    memory: str | Memory = "embedded"
    swap_angle: float = 0.6
    memory_strength: float = 0.4
    memory_channel: str = "damping"
    residual_weight: float = 0.5
    residual_delay: int = 10
    observables: Observables = "two-body"

    def check(self) -> None:
        """Refuse settings from which no reservoir can be drawn."""
        whole_number("n_qubits", self.n_qubits, 1, MAX_QUBITS)
        whole_number("n_reservoirs", self.n_reservoirs, 1, MAX_RESERVOIRS)
        real_number("input_weight", self.input_weight)
        real_number("input_offset", self.input_offset)
        real_number("field_spread", self.field_spread, 0, 1)
        real_number("input_spread", self.input_spread, 0, 1)
        one_of("varied_bases", self.varied_bases, (True, False))
        self.make_memory()

    def draw_models(self, rng: np.random.Generator, n_inputs: int = 1) -> list[ReservoirModel]:
        """Draw ``n_reservoirs`` Ising reservoirs.

        H(s) = Σ_{i<j} J_ij X_i X_j + Σ_i h_i Z_i + Σ_i h_i (input_offset + Σ_m s_m w_mi) X_i

        One channel drives every qubit alike, as in the paper. Several channels get random weights
        on each qubit, or the reservoir would see only their sum.
        """
        self.check()
        return [self._draw_model(rng, n_inputs) for _ in range(self.n_reservoirs)]

    def _draw_model(self, rng: np.random.Generator, n_inputs: int) -> ReservoirModel:
        # A setting at its default draws nothing, so that it changes no seed's reservoirs.
        n, fields = self.n_qubits, np.array(per_qubit("field (h)", self.field, self.n_qubits))
        couplings = random_couplings(n, graph=self.graph, scale=self.coupling_scale, seed=rng)
        weights = np.ones((1, n))
        if n_inputs > 1:
            weights = rng.uniform(-1, 1, (n_inputs, n)) / np.sqrt(n_inputs / 3)
        if self.field_spread:
            fields *= 1 + self.field_spread * rng.uniform(-1, 1, n)
        if self.input_spread:
            weights *= 1 + self.input_spread * rng.uniform(-1, 1, n)
        axes = "".join(np.where(rng.random(n) < 0.5, "Y", "X")) if self.varied_bases else ""
        input_fields = fields * (self.input_weight * weights)
        terms = ising_terms(couplings, fields, fields * self.input_offset, input_fields, axes)
        return ReservoirModel(*terms, self.dt, self.damping_rate, self.make_memory())

    def make_memory(self) -> Memory:
        """The memory that the settings describe."""
        if not isinstance(self.memory, str):
            return self.memory
        one_of("memory", self.memory, MEMORY_KINDS)
        # Both are built, so that a value out of range is named even where it is not in use.
        return {
            "embedded": AncillaMemory(self.swap_angle, self.memory_strength, self.memory_channel),
            "residual": ResidualMemory(self.residual_weight, self.residual_delay),
        }.get(self.memory)  # type: ignore[return-value]
