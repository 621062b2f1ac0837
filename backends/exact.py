"""The exact reference. It shares no circuit code, so agreeing with it means something."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.backends.engines.simulation import Simulator, SimulatorRunner
from qrc_circuits.backends.kernel.parts import KrausMap, LocalMap, Part, Readout, gate_part
from qrc_circuits.backends.kernel.planning import simplify
from qrc_circuits.backends.kernel.routine import dense_matrix
from qrc_circuits.backends.kernel.stepping import Kernel
from qrc_circuits.backends.lindblad import Lindbladian, hamiltonian_matrix
from qrc_circuits.checks import Floats, require_memory
from qrc_circuits.execution import Capabilities
from qrc_circuits.physics.channels import measurement_kraus, partial_swap_matrix
from qrc_circuits.physics.evolve import Evolve
from qrc_circuits.physics.expressions import Expression
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import Observables
from qrc_circuits.physics.pauli_basis import pauli_index
from qrc_circuits.physics.stage import Stage, look_up
from qrc_circuits.physics.stages import (
    Channel,
    Gates,
    Measure,
    Mix,
    PartialSwap,
    Read,
    Write,
    WriteState,
)


@dataclass(frozen=True, kw_only=True)
class ExactBackend(Simulator):
    """Apply each stage's own channel, and solve each Lindblad equation, to round-off.

    Parameters
    ----------
    shots, seed
        Sample this many shots per measurement basis, in place of exact expectations.

    Examples
    --------
    >>> from qrc_circuits import ising_model
    >>> runner = ExactBackend().compile(ising_model([[0, 0.7], [0.7, 0]]), ["IZ", "XY"])
    >>> runner.run([0.1, 0.9, 0.4]).features.shape
    (3, 2)
    """

    @property
    def capabilities(self) -> Capabilities:
        """What callers may rely on."""
        return replace(super().capabilities, exact=self.shots is None)

    def compile(
        self, model: ReservoirModel, observables: Observables = "two-body"
    ) -> SimulatorRunner:
        """Prepare ``model`` for reading ``observables``."""
        return SimulatorRunner(self, model, observables, partial(_engine, model))


def _engine(model: ReservoirModel, paulis: Sequence[str]) -> Kernel:
    """The engine of the model's own stages, which gives the expectations of ``paulis``."""
    indices = np.array([pauli_index(label) for label in paulis])
    parts = _parts(model.step, model.n_state_qubits)
    return Kernel(
        parts, model.n_qubits, model.n_state_qubits, model.n_inputs, model.mixing, indices
    )


def propagator(model: ReservoirModel, value: ArrayLike) -> Floats:
    """The reservoir's own stages at one input, as a dense real matrix in the Pauli basis."""
    require_memory(64 * 16.0**model.n_qubits, "A dense propagator", "Use fewer qubits.")
    value, size = model.check_inputs(np.reshape(value, (1, -1)))[0], 4**model.n_qubits
    parts = _parts([stage for stage in model.stages if stage != Read()], model.n_qubits)
    idle = LocalMap((model.n_qubits - 1,), np.eye(4)[None])  # so that every qubit is covered
    pieces = simplify([*parts, idle], model.n_qubits, np.zeros(1, np.int64))
    return dense_matrix(pieces, model.n_inputs)(value)[:size, :size]


def _parts(stages: Sequence[Stage], n_state_qubits: int) -> list[Part]:
    known: dict[int, list[Part]] = {}  # Virtual nodes repeat one stage many times.
    for stage in stages:
        if id(stage) not in known:
            parts_of = look_up(_PARTS_OF, stage, "The exact backend")
            known[id(stage)] = list(parts_of(stage, n_state_qubits))
    return [part for stage in stages for part in known[id(stage)]]


def _evolve(stage: Evolve, _: int) -> Sequence[Part]:
    if stage.all_jumps or any(row[1:].any() for row in stage.terms.values()):
        return [_small_lindbladian(stage) if stage.width <= 4 else Lindbladian(stage)]
    positions = [pauli_index(label) for label in stage.terms]
    coefficients = np.array([row[0] for row in stage.terms.values()])
    energies, vectors = np.linalg.eigh(hamiltonian_matrix(stage.width, positions, coefficients))
    unitary = (vectors * np.exp(-1j * stage.dt * energies)) @ vectors.conj().T
    return [KrausMap(tuple(range(stage.width)), unitary[None])]


# A sweep runs one small reservoir with one memory after another.
_small_lindbladian = lru_cache(maxsize=4)(Lindbladian)


def _gates(stage: Gates, _: int) -> Iterable[Part]:
    for item in stage.instructions:
        if item.matrices is not None:
            yield KrausMap(item.qubits, item.matrices.array)
        elif item.name not in ("barrier", "delay"):
            yield gate_part(item.name, item.qubits, item.parameters)


def _channel(stage: Channel, _: int) -> Sequence[Part]:
    return [KrausMap(qubits, stage.kraus) for qubits in stage.targets]


def _write(stage: Write, _: int) -> Sequence[Part]:
    # The new qubit has ⟨Z⟩ = 1 − 2s and ⟨X⟩ = 2 √(s (1 − s)): an angle's cosine and sine.
    matrices = np.zeros((3, 4, 4))
    matrices[range(3), [0, 3, 1], 0] = 1
    angle = Expression(f"2*asin(s[{stage.channel}]**0.5)")
    return [LocalMap((qubit,), matrices, angle) for qubit in stage.qubits]


def _write_state(stage: WriteState, _: int) -> Sequence[Part]:
    size = 1 + stage.n_inputs
    matrices = np.zeros((size, size, size))
    matrices[range(size), range(size), 0] = 1
    return [LocalMap(stage.qubits, matrices, "inputs")]


def _measure(stage: Measure, _: int) -> Sequence[Part]:
    if stage.reset:  # which leaves nothing of what the measurement did
        return [gate_part("reset", (qubit,)) for qubit in stage.qubits]
    kraus = measurement_kraus(stage.basis, stage.strength)
    return [KrausMap((qubit,), kraus) for qubit in stage.qubits]


_PARTS_OF: dict[type[Stage], Callable[[Any, int], Iterable[Part]]] = {
    Evolve: _evolve,
    Gates: _gates,
    Channel: _channel,
    Write: _write,
    WriteState: _write_state,
    Measure: _measure,
    Read: lambda _, n_state_qubits: [Readout(tuple(range(n_state_qubits)))],
    PartialSwap: lambda stage, _: [KrausMap(stage.qubits, partial_swap_matrix(stage.angle)[None])],
    Mix: lambda *_: [],  # The kernel begins each step with the model's mixing.
}
