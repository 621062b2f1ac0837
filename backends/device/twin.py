"""A device's twin: the step that the device would run, simulated with its calibrated noise."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from qiskit import QuantumCircuit

from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.noise import noisy_step, readout_maps, simulated_step
from qrc_circuits.backends.device.patch import Patch
from qrc_circuits.backends.device.program import Program
from qrc_circuits.backends.estimation import Pooling
from qrc_circuits.backends.fusion import fuse
from qrc_circuits.backends.outcomes import on_each_qubit, outcome_chances
from qrc_circuits.backends.sampling import Measurement
from qrc_circuits.backends.simulation import Evolution, Simulator, SimulatorRunner, noise_key
from qrc_circuits.checks import Floats, Integers, require_memory
from qrc_circuits.circuits.trotter import ProductFormula
from qrc_circuits.circuits.windows import Windows, without_mixing
from qrc_circuits.execution import (
    Progress,
    ReservoirState,
    RunResult,
    StateLike,
    TwinState,
    initial_state,
)
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.pauli_basis import pauli_index

Simulate: TypeAlias = Callable[[ReservoirModel, QuantumCircuit, Integers], Evolution]

_BATCH_ENTRIES = 2**20


class Twin:
    """Simulates each view on the patch that it would have on the device.

    Its state holds each patch's history in turn, the best patch last. ``formula`` says how the
    patches' step was sliced, where that is known.
    """

    def __init__(
        self,
        program: Program,
        device: Device,
        simulate: Simulate,
        *,
        reset_error: float,
        shots: int | None = None,
        seed: int | None = None,
        formula: ProductFormula | None = None,
    ) -> None:
        self.formula, (self.model,), self._all = formula, program.models, program.patches
        self.patches = [program.patches[number] for number in program.turns[0]]
        self.observables = list(self.model.check_observables(program.observables).names)
        self._simulate, self._shots, self._seed = simulate, shots, seed
        self._pooling = Pooling(program.estimators)
        self._steps = [noisy_step(p, self.model, device, reset_error) for p in self.patches]
        self._readout = np.array([readout_maps(patch, device) for patch in program.patches])

    @property
    def circuit(self) -> QuantumCircuit:
        """The step on the best patch, in the device's gates."""
        return self.patches[0].step

    @cached_property
    def runners(self) -> list[SimulatorRunner]:
        """For each patch, a runner that reads every Pauli of its bases."""
        return [
            SimulatorRunner(
                Simulator(), self.model, self._paulis(at), partial(self._simulate, self.model, step)
            )
            for at, step in enumerate(self._steps)
        ]

    def run(
        self, inputs: ArrayLike, state: StateLike = None, *, progress: Progress | None = None
    ) -> RunResult:
        """Drive the reservoir with ``inputs``, with no limit on how far back it remembers."""
        expectations, end = self.observe(inputs, state, progress)
        if self._shots is None:
            features = self._pooling.means(outcome_chances(expectations))
            return RunResult(features, np.zeros_like(features), end)
        key = noise_key(self.model, self._seed)
        counts = Measurement([self._all[0].basis]).draw(
            expectations, self._shots, key, end.steps - len(expectations)
        )
        return RunResult(*self._pooling.estimate(counts[:, None]), end)

    def observe(
        self, inputs: ArrayLike, state: StateLike = None, progress: Progress | None = None
    ) -> tuple[Floats, TwinState]:
        """What measuring would show, of shape (time, view, subset of qubits), and the state."""
        values = self.model.check_inputs(inputs)
        expectations = self._allocate(len(values))
        count, reported = len(self.patches), 0
        ends: list[Floats] = []
        for position, start in enumerate(self._split(state)):
            result = self.runners[position].run(values, start)
            expectations[:, position::count] = self._own_views(position, result.features)
            ends.insert(0, result.state.data)
            if progress:
                progress((done := len(values) * (position + 1) // count) - reported)
                reported = done
        end = TwinState(self.model, np.concatenate(ends), result.state.steps)
        return on_each_qubit(self._readout, expectations), end

    def replay(self, windows: Windows) -> Floats:
        """What the windows' circuits would show, of shape (time, draw, view, subset)."""
        model, count = without_mixing(self.model), len(self.patches)
        flat = windows.values[..., : model.n_inputs].reshape(windows.lengths.size, -1)
        rows = np.column_stack([windows.lengths.ravel(), flat])
        distinct, inverse = np.unique(rows, axis=0, return_inverse=True)
        lengths = distinct[:, 0].astype(np.int64)
        inputs = distinct[:, 1:].astype(np.float64).reshape(len(distinct), -1, model.n_inputs)
        in_use = np.arange(inputs.shape[1]) < lengths[:, None]
        expectations, ground = self._allocate(len(distinct)), initial_state(model).data
        for position, step in enumerate(self._steps):
            indices = np.array([pauli_index(label) for label in self._paulis(position)])
            evolution = self._simulate(model, step, indices)
            size = min(evolution.chunk_size // lengths.max(), _BATCH_ENTRIES // 4**step.num_qubits)
            size = max(1, size)
            for first in range(0, len(distinct), size):
                own = slice(first, first + size)
                starts = np.array([ground] * len(lengths[own]))
                entries, _ = evolution.advance(starts, inputs[own][in_use[own]], lengths[own])
                last_steps = entries[lengths[own].cumsum() - 1]
                expectations[own, position::count] = self._own_views(position, last_steps)
        observed = on_each_qubit(self._readout, expectations)
        return observed[inverse.reshape(windows.lengths.shape)]

    def _bases(self, position: int) -> list[str]:
        """The bases of a patch's views, each once."""
        return list(dict.fromkeys(p.basis for p in self._all[position :: len(self.patches)]))

    def _paulis(self, position: int) -> list[str]:
        """For each of those bases, its Pauli on each subset of the qubits."""
        n = len(self._all[0].basis)
        return [
            "".join(axis if subset >> (n - 1 - at) & 1 else "I" for at, axis in enumerate(basis))
            for basis in self._bases(position)
            for subset in range(2**n)
        ]

    def _own_views(self, position: int, entries: Floats) -> Floats:
        """Pick a patch's views, as (row, view, subset), from those Paulis at every read."""
        own, bases = self._all[position :: len(self.patches)], self._bases(position)
        table = entries.reshape(len(entries), self.model.n_reads, len(bases), -1)
        return table[:, [p.read or 0 for p in own], [bases.index(p.basis) for p in own]]

    def _allocate(self, rows: int) -> Floats:
        shape = rows, len(self._all), 2 ** len(self._all[0].basis)
        require_memory(
            48 * np.prod(shape, dtype=float), "The outcomes", "Run the series in pieces."
        )
        return np.empty(shape)

    def _split(self, state: StateLike) -> list[ReservoirState]:
        if not isinstance(state, TwinState):
            return [initial_state(self.model, state)] * len(self.patches)
        state.require_model(self.model)
        if len(starts := state.patches()) != len(self.patches):
            raise ValueError(
                "This state comes from a twin with another number of patches. Continue it on a "
                "backend with the same device and observables."
            )
        return starts


def twin_step_seconds(model: ReservoirModel, patch: Patch) -> float:
    """Roughly how long the twin takes for one step of one patch."""
    width = fuse(simulated_step(patch, model), model.n_state_qubits)[1]
    return float(1e-9 * patch.step.num_nonlocal_gates() * 4.0**width)
