"""The exact reference. It shares no circuit code, so agreeing with it means something."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.backends.engines.helpers import without_helpers
from qrc_circuits.backends.engines.interface import Engine
from qrc_circuits.backends.engines.pauli_vectors import kernel_engine
from qrc_circuits.backends.engines.pure import PureEngine
from qrc_circuits.backends.engines.simulation import Simulator, SimulatorRunner
from qrc_circuits.backends.kernel.parts import (
    PROJECTIONS,
    KrausMap,
    LocalMap,
    Part,
    Readout,
    gate_part,
)
from qrc_circuits.backends.kernel.planning import simplify
from qrc_circuits.backends.kernel.routine import dense_matrix
from qrc_circuits.backends.lindblad import Lindbladian, hamiltonian_matrix
from qrc_circuits.checks import Floats, require_memory
from qrc_circuits.execution import Capabilities, State, VectorState
from qrc_circuits.physics.channels import controlled_kraus, measurement_kraus, partial_swap_matrix
from qrc_circuits.physics.evolve import Evolve
from qrc_circuits.physics.expressions import Expression
from qrc_circuits.physics.gates import Gates
from qrc_circuits.physics.instructions import IDLE, bits_in_conditions
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import Observables
from qrc_circuits.physics.pauli_basis import pauli_index
from qrc_circuits.physics.stage import Stage, look_up
from qrc_circuits.physics.stages import (
    Channel,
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
        return replace(super().capabilities, exact=self.shots is None, keeps_vectors=True)

    def state_of(self, model: ReservoirModel) -> type[State]:
        """It solves an ``Evolve`` stage only on density matrices."""
        evolves = any(isinstance(stage, Evolve) for stage in model.step)
        return self.state_class if evolves else super().state_of(model)

    def compile(
        self, model: ReservoirModel, observables: Observables = "two-body"
    ) -> SimulatorRunner:
        """Prepare ``model`` for reading ``observables``."""
        return SimulatorRunner(self, model, observables, self._engine)

    def _engine(self, model: ReservoirModel, paulis: Sequence[str]) -> Engine:
        """The engine of the model's own stages, which gives the expectations of ``paulis``."""
        parts, held = _parts(model, model.step, model.n_state_qubits), model.n_held_qubits
        if Read() not in model.step:
            parts.append(Readout(tuple(range(held))))
        if self.state_of(model) is VectorState:
            return PureEngine(model, parts, paulis)
        return kernel_engine(model, parts, paulis, held, model.n_inputs)


def propagator(model: ReservoirModel, value: ArrayLike) -> Floats:
    """The reservoir's own stages at one input, as a dense real matrix in the Pauli basis."""
    model.require_channel()
    require_memory(64 * 16.0**model.n_qubits, "A dense propagator", "Use fewer qubits.")
    value, size = model.check_inputs(np.reshape(value, (1, -1)))[0], 4**model.n_qubits
    parts = _parts(model, [stage for stage in model.stages if stage != Read()], model.n_qubits)
    operations = simplify(parts, model.n_qubits, np.zeros(1, np.int64))
    return dense_matrix(operations, max(2, model.n_qubits), model.n_inputs)(value)[:size, :size]


def _parts(model: ReservoirModel, stages: Sequence[Stage], n: int) -> list[Part]:
    """Some of the model's stages on ``n`` qubits. Each tested bit gets a qubit after those."""
    carried, others = bits_in_conditions(model.instructions)
    holders = {bit: qubit for qubit, bit in enumerate([*carried, *others], n)}
    table = _PARTS_OF | {Gates: partial(_gates, holders=holders)}
    known: dict[int, list[Part]] = {}  # Virtual nodes repeat one stage many times.
    for stage in stages:
        if id(stage) not in known:
            known[id(stage)] = list(look_up(table, stage, "The exact backend")(stage, n))
    parts = [part for stage in stages for part in known[id(stage)]]
    return without_helpers(parts, n + len(carried), n + len(holders)) if others else parts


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


def _gates(stage: Gates, _: int, holders: Mapping[int, int]) -> Iterable[Part]:
    for item in stage.instructions:
        if item.name in IDLE:
            continue
        part: LocalMap | KrausMap
        if item.matrices is not None:
            part = KrausMap(item.qubits, item.matrices.array)
        else:
            part = gate_part(item.name, item.qubits, item.parameters)
        yield (
            _only_if(part, holders[item.condition[0]], item.condition[1])
            if item.condition
            else part
        )
        if item.bit is not None and item.bit in holders:
            yield gate_part("reset", (holders[item.bit],))
            yield gate_part("cx", (*item.qubits, holders[item.bit]))


def _only_if(part: LocalMap | KrausMap, holder: int, value: int) -> Part:
    if isinstance(part, KrausMap):
        return KrausMap((*part.qubits, holder), controlled_kraus(part.kraus, value))
    matrices = np.kron(PROJECTIONS[value], part.matrices)
    matrices[0] += np.kron(PROJECTIONS[1 - value], np.eye(part.matrices.shape[1]))
    return LocalMap((*part.qubits, holder), matrices, part.weights)


def _channel(stage: Channel, _: int) -> Sequence[Part]:
    return [KrausMap(qubits, stage.kraus) for qubits in stage.targets]


def _write(stage: Write, _: int) -> Sequence[Part]:
    # The new qubit has ⟨Z⟩ = 1 − 2s and ⟨X⟩ = 2 √(s (1 − s)): an angle's cosine and sine.
    matrices = np.zeros((3, 4, 4))
    matrices[range(3), [0, 3, 1], 0] = 1
    angle = Expression(f"2*asin(s[{stage.channel}]**0.5)")
    return [LocalMap((qubit,), matrices, angle, rotation="ry") for qubit in stage.qubits]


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
    Channel: _channel,
    Write: _write,
    WriteState: _write_state,
    Measure: _measure,
    Read: lambda _, n_state_qubits: [Readout(tuple(range(n_state_qubits)))],
    PartialSwap: lambda stage, _: [KrausMap(stage.qubits, partial_swap_matrix(stage.angle)[None])],
    Mix: lambda *_: [],  # The kernel begins each step with the model's mixing.
}
