"""What the three simulators share: checks, chunks, shots and the state that they hand back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.backends.sampling import MAX_SHOTS, Measurement
from qrc_circuits.checks import Floats, Integers, real_number, require_memory, whole_number
from qrc_circuits.execution import (
    Capabilities,
    Progress,
    ReservoirState,
    RunResult,
    StateLike,
    initial_state,
)
from qrc_circuits.physics.model import ReservoirModel, check_model
from qrc_circuits.physics.observables import Observables, pauli_observables
from qrc_circuits.physics.pauli_basis import pauli_index

MAX_PHASE = 1e9
"""Radians per step. Rounding an angle this large already moves a feature by about 1e-7."""

RESET_ERROR = 0.01
"""The assumed chance that a device's reset leaves |1⟩. No calibration lists one; a reset is a
measurement and a conditional flip, so this is about a typical readout error."""


class Evolution(Protocol):
    """The part that differs between simulators."""

    chunk_size: int

    def advance(self, history: Floats, inputs: Floats, indices: Integers) -> tuple[Floats, Floats]:
        """Return the state's entries at ``indices`` after each input, and the new history."""


@dataclass(frozen=True, kw_only=True)
class Simulator:
    """The options of every simulator.

    Parameters
    ----------
    shots
        Shots per measurement basis and time point. ``None`` gives exact expectations. Each time
        point is measured on fresh copies of the state, so measuring does not disturb the run.
    seed
        Fixes the shot noise.
    """

    shots: int | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        if self.shots is not None:
            whole_number("shots", self.shots, 1, MAX_SHOTS)
        if self.seed is not None:
            whole_number("seed", self.seed, 0)

    @property
    def capabilities(self) -> Capabilities:
        """What callers may rely on."""
        return Capabilities(simulates=True, batches=True)


@dataclass(frozen=True, kw_only=True)
class CircuitSimulator(Simulator):
    """The options with which a circuit simulator becomes a device's twin.

    Parameters
    ----------
    device
        A name such as ``"fake_kingston"``, or a Qiskit backend. The step is then transpiled and
        scheduled as for that device, and has its gate errors, idle decay and readout errors.
    reset_error
        The chance that a reset on that device leaves its qubit in |1⟩.
    """

    device: Any = None
    reset_error: float = RESET_ERROR

    def __post_init__(self) -> None:
        super().__post_init__()
        real_number("reset_error", self.reset_error, 0, 1)
        if self.device is not None:
            from qrc_circuits.backends.ibm.device import as_device

            vars(self).update(device=as_device(self.device))

    @property
    def capabilities(self) -> Capabilities:
        """What callers may rely on."""
        return Capabilities(simulates=True, batches=self.device is None)


class SimulatorRunner:
    """A model on a simulator. It holds no state of a run, so threads can share it."""

    def __init__(
        self,
        simulator: Simulator,
        model: ReservoirModel,
        observables: Observables,
        prepare: Callable[[], Evolution],
    ) -> None:
        check_model(model)
        # Three histories (given, working and returned), scratch vectors and the Lindbladian.
        vectors = 3.0 * model.history_length + 4
        require_memory(
            8 * vectors * 4.0**model.n_state_qubits + 8 * len(model.drift) * 4.0**model.n_qubits,
            f"Simulating {model.n_state_qubits} qubits",
            "Each qubit multiplies that by four; use several smaller reservoirs.",
        )
        self.model = model
        self.observables = pauli_observables(model.n_qubits, observables)
        self._simulator = simulator
        self._measurement = Measurement(self.observables) if simulator.shots else None
        if self._measurement:
            self._indices = self._measurement.pauli_indices().ravel()
        else:
            self._indices = np.array([pauli_index(label) for label in self.observables])
        self._phases = model.dt * sum(
            map(np.abs, model.terms().values()), np.zeros(1 + model.n_inputs)
        )
        self._phases[0] += model.dt * model.damping_rate
        self._check_phase(np.ones((1, model.n_inputs)))
        self._evolution = prepare()

    def run(
        self, inputs: ArrayLike, state: StateLike = None, *, progress: Progress | None = None
    ) -> RunResult:
        """Drive the reservoir with ``inputs``, of shape (time,) or (time, channel).

        ``state`` is an earlier result's state, a state vector, a density matrix, or ``None`` for
        |0…0⟩. ``progress`` is called with each number of steps done.
        """
        values = self.model.check_inputs(inputs)
        self._check_phase(values)
        shape = len(values), len(self.observables)
        require_memory(16 * shape[0] * shape[1], "The features", "Run the series in pieces.")
        start = initial_state(self.model, state)
        features, std_errors, history = np.empty(shape), np.zeros(shape), start.data
        chunk = min(self._evolution.chunk_size, max(1, 2**20 // len(self._indices)))
        for first in range(0, len(values), chunk):
            rows = slice(first, first + chunk)
            entries, history = self._evolution.advance(history, values[rows], self._indices)
            if self._measurement and self._simulator.shots:
                key = noise_key(self.model, self._simulator.seed)
                counts = self._measurement.draw(
                    entries, self._simulator.shots, key, start.steps + first
                )
                entries, std_errors[rows] = self._measurement.estimate(counts)
            features[rows] = entries
            if progress:
                progress(len(entries))
        end = ReservoirState(self.model, history, start.steps + len(values))
        return RunResult(features, std_errors, end)

    def run_each(self, sequences: Sequence[Floats], states: Sequence[StateLike]) -> list[RunResult]:
        """The same as one ``run`` for each sequence and state, in less time."""
        return [self.run(inputs, state) for inputs, state in zip(sequences, states, strict=True)]

    def _check_phase(self, inputs: Floats) -> None:
        largest = np.minimum(np.abs(inputs).max(axis=0), 1e200)
        if self._phases[0] + largest @ self._phases[1:] > MAX_PHASE:
            raise ValueError(
                f"At an input of {np.abs(inputs).max():.3g}, one step turns the state by more than "
                f"{MAX_PHASE:.0e} radians, which double precision cannot follow. Scale the inputs "
                "to about [0, 1], or lower dt, the field or the damping rate."
            )


def noise_key(model: ReservoirModel, seed: int | None) -> list[int]:
    """What shot noise is drawn from. Reservoirs that share a seed get independent noise."""
    return [
        model.fingerprint,
        int(np.random.default_rng().integers(2**63)) if seed is None else seed,
    ]
