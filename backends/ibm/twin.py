"""A device's twin: the step that the device would run, simulated with its calibrated noise."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from qiskit import QuantumCircuit

from qrc_circuits.backends.estimation import Pooling, on_each_qubit
from qrc_circuits.backends.ibm.device import Device
from qrc_circuits.backends.ibm.layout import Patch, lay_out
from qrc_circuits.backends.ibm.noise import noisy_step, readout_maps
from qrc_circuits.backends.sampling import Measurement
from qrc_circuits.backends.simulation import (
    Evolution,
    Simulator,
    SimulatorRunner,
    noise_key,
)
from qrc_circuits.checks import Floats, Integers, require_memory
from qrc_circuits.circuits.windows import Windows, flip_probability
from qrc_circuits.execution import (
    Progress,
    ReservoirState,
    RunResult,
    StateLike,
    TwinState,
    initial_state,
)
from qrc_circuits.physics.memory import ResidualMemory
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import Observables, pauli_observables

Simulate: TypeAlias = Callable[[ReservoirModel, QuantumCircuit, Integers], Evolution]


class Twin:
    """Simulates each measurement basis on the patch that it would have on the device.

    Its state holds each patch's history in turn, the best patch last.
    """

    def __init__(
        self,
        model: ReservoirModel,
        observables: Sequence[str],
        device: Device,
        patches: Sequence[Patch],
        simulate: Simulate,
        *,
        reset_error: float,
        shots: int | None = None,
        seed: int | None = None,
    ) -> None:
        self.model, self.observables, self.patches = model, list(observables), tuple(patches)
        self._simulate, self._shots, self._seed = simulate, shots, seed
        self._measurement = Measurement(observables)
        bases = self._measurement.bases
        self._pooling = Pooling(observables, bases)
        flips = flip_probability(model)
        self._steps = [noisy_step(patch, device, reset_error, flips) for patch in patches]
        self._readout = np.array(
            [
                readout_maps(patches[b % len(patches)], device, basis)
                for b, basis in enumerate(bases)
            ]
        )

    @cached_property
    def runners(self) -> list[SimulatorRunner]:
        """For each patch, a runner that reads every Pauli of its bases."""
        bases, n = self._measurement.bases, self.model.n_qubits
        runners = []
        for position, step in enumerate(self._steps):
            labels = [
                "".join(
                    axis if subset >> (n - 1 - at) & 1 else "I" for at, axis in enumerate(basis)
                )
                for basis in bases[position :: len(self._steps)]
                for subset in range(2**n)
            ]
            prepare = partial(self._simulate, self.model, step)
            runners.append(SimulatorRunner(Simulator(), self.model, labels, prepare))
        return runners

    def run(
        self, inputs: ArrayLike, state: StateLike = None, *, progress: Progress | None = None
    ) -> RunResult:
        """Drive the reservoir with ``inputs``, with no limit on how far back it remembers."""
        expectations, end = self.observe(inputs, state, progress)
        if self._shots is None:
            features = self._pooling.pool(expectations)
            return RunResult(features, np.zeros_like(features), end)
        key = noise_key(self.model, self._seed)
        counts = self._measurement.draw(
            expectations, self._shots, key, end.steps - len(expectations)
        )
        return RunResult(*self._pooling.estimate(counts[:, None]), end)

    def observe(
        self, inputs: ArrayLike, state: StateLike = None, progress: Progress | None = None
    ) -> tuple[Floats, TwinState]:
        """What measuring would show, of shape (time, basis, subset of qubits), and the state."""
        values = self.model.check_inputs(inputs)
        expectations = self._allocate(len(values))
        count, reported = len(self.patches), 0
        ends: list[Floats] = []
        for position, start in enumerate(self._split(state)):
            result = self.runners[position].run(values, start)
            expectations[:, position::count] = result.features.reshape(
                len(values), -1, expectations.shape[2]
            )
            ends.insert(0, result.state.data)
            if progress:
                progress((done := len(values) * (position + 1) // count) - reported)
                reported = done
        end = TwinState(self.model, np.concatenate(ends), result.state.steps)
        return on_each_qubit(self._readout, expectations), end

    def replay(self, windows: Windows) -> Floats:
        """What the windows' circuits would show, of shape (time, draw, basis, subset)."""
        model = markovian_part(self.model)
        indices, count = self._measurement.pauli_indices(), len(self.patches)
        ground = initial_state(model).data
        rows = np.column_stack(
            [
                windows.lengths.ravel(),
                windows.values[..., : model.n_inputs].reshape(windows.lengths.size, -1),
            ]
        )
        distinct, inverse = np.unique(rows, axis=0, return_inverse=True)
        expectations = self._allocate(len(distinct))
        for position, step in enumerate(self._steps):
            own = indices[position::count]
            evolution = self._simulate(model, step, own.ravel())
            for row, (length, *values) in enumerate(distinct):
                inputs = np.reshape(values, (-1, model.n_inputs))[: int(length)]
                entries = evolution.advance(ground[None], inputs, np.array([len(inputs)]))[0][-1]
                expectations[row, position::count] = entries.reshape(own.shape)
        observed = on_each_qubit(self._readout, expectations)
        return observed[inverse.reshape(windows.lengths.shape)]

    def _allocate(self, rows: int) -> Floats:
        shape = rows, len(self._measurement.bases), 2**self.model.n_qubits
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


def markovian_part(model: ReservoirModel) -> ReservoirModel:
    """What one window runs: a residual model without its classical mixing."""
    return model.with_memory(None) if isinstance(model.memory, ResidualMemory) else model


def compile_twin(
    model: ReservoirModel,
    observables: Observables,
    device: Device,
    trotter_steps: int,
    simulate: Simulate,
    *,
    reset_error: float,
    shots: int | None,
    seed: int | None,
) -> Twin:
    """The twin of a circuit simulator's ``device``."""
    if not device.is_chip:
        raise ValueError(
            f"{device.name} has no calibration to take noise from. Name a device such as "
            "fake_kingston, or leave device out."
        )
    labels = pauli_observables(model.n_qubits, observables)
    patches = lay_out(model, device, trotter_steps, len(Measurement(labels).bases))
    return Twin(
        model,
        labels,
        device,
        patches,
        simulate,
        reset_error=reset_error,
        shots=shots,
        seed=seed,
    )
