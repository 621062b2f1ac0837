"""What the three simulators share: checks, chunks, shots and the state that they hand back."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.backends.estimation import Pooling
from qrc_circuits.backends.outcomes import on_each_qubit, outcome_chances
from qrc_circuits.backends.sampling import MAX_SHOTS, Measurement, hash_pasts
from qrc_circuits.checks import (
    Complexes,
    Floats,
    Integers,
    real_number,
    require_memory,
    whole_number,
)
from qrc_circuits.execution import (
    BatchResult,
    Capabilities,
    Progress,
    ReservoirState,
    RunResult,
    StateBatch,
    StateLike,
    initial_state,
    run_one_by_one,
)
from qrc_circuits.physics.model import ReservoirModel, check_model
from qrc_circuits.physics.observables import Observables
from qrc_circuits.physics.pauli_basis import pauli_index, to_density_matrix
from qrc_circuits.physics.stages import MAX_PHASE

RESET_ERROR = 0.01
"""The assumed chance that a device's reset leaves |1⟩. No calibration lists one; a reset is a
measurement and a conditional flip, so this is about a typical readout error."""

MEASUREMENT_DEPHASING = 0.01
"""The assumed share of its coherence that a streaming qubit loses whenever a neighbour on the chip
is measured or reset. No calibration lists that either."""

PROTOCOL_NAMES = ("replay", "stream")


@dataclass(frozen=True)
class Assumptions:
    """The noise that a device's twin must assume."""

    reset_error: float = RESET_ERROR
    measurement_dephasing: float = MEASUREMENT_DEPHASING

    def __post_init__(self) -> None:
        real_number("reset_error", self.reset_error, 0, 1)
        real_number("measurement_dephasing", self.measurement_dephasing, 0, 1)


class Evolution(Protocol):
    """The part that differs between simulators. It is built for the entries that it reads."""

    chunk_size: int

    def advance(
        self, histories: Floats, inputs: Floats, lengths: Integers
    ) -> tuple[Floats, Floats]:
        """Drive each of ``histories`` (run, past state, entry) with its next ``lengths`` inputs.

        Return the entries that each step reads, one read after another, and the new histories.
        """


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


class SimulatorRunner:
    """A model on a simulator. It holds no state of a run, so threads can share it.

    Parameters
    ----------
    prepare
        Builds the evolution that reads the given entries, once all else has been checked.
    misreading
        Shape (qubit, 2, 2): how measuring turns each qubit's true (1, ⟨P⟩) into the observed one.
    """

    def __init__(
        self,
        simulator: Simulator,
        model: ReservoirModel,
        observables: Observables,
        prepare: Callable[[Integers], Evolution],
        misreading: Floats | None = None,
    ) -> None:
        check_model(model)
        require_simulation_memory(model, model.n_state_qubits)
        self.model, self._simulator = model, simulator
        self._observables = model.check_observables(observables)
        self.observables = list(self._observables.names)
        self._measurement, self._misreading = None, None
        if simulator.shots or misreading is not None:
            self._measurement = Measurement(self._observables.paulis)
            self._pooling = Pooling.of(self._observables, self._measurement.bases)
            indices = self._measurement.pauli_indices().ravel()
            if misreading is not None:
                own = misreading[: self._measurement.n_qubits]
                self._misreading = np.array([own] * len(self._measurement.bases))
        else:
            indices = np.array([pauli_index(label) for label in self._observables.paulis])
        self._phases = np.sum([stage.phases(model.n_inputs) for stage in model.step], axis=0)
        self._check_phase(np.ones((1, model.n_inputs)))
        self._indices = indices
        self._use(prepare(indices))

    def _use(self, evolution: Evolution) -> None:
        self._evolution = evolution
        most_steps = max(1, 2**20 // len(self._indices) // self.model.n_reads)
        self._chunk = min(evolution.chunk_size, most_steps)

    def _expect(self, inputs: Floats, steps_before: float) -> None:
        """Get ready for checked inputs that continue a run of so many steps, or refuse them."""

    def run(
        self, inputs: ArrayLike, state: StateLike = None, *, progress: Progress | None = None
    ) -> RunResult:
        """Drive the reservoir with ``inputs``, of shape (time,) or (time, channel).

        ``state`` is an earlier result's state, a state vector, a density matrix, or ``None`` for
        |0…0⟩. ``progress`` is called with each number of steps done.
        """
        values = self._check(inputs)
        features, std_errors = self._allocate(len(values))
        start = initial_state(self.model, state)
        self._expect(values, start.steps)
        histories = start.data[None]
        pasts = hash_pasts(start, values) if self._simulator.shots else []
        for first in range(0, len(values), self._chunk):
            rows = slice(first, first + self._chunk)
            lengths = np.array([len(values[rows])])
            entries, histories = self._evolution.advance(histories, values[rows], lengths)
            self._observe(
                entries, start.steps + first, pasts[rows], features[rows], std_errors[rows]
            )
            if progress:
                progress(len(entries))
        past = pasts[-1] if pasts else start.past
        end = ReservoirState(self.model, histories[0], start.steps + len(values), past)
        return RunResult(features, std_errors, end)

    def run_each(
        self, inputs: Floats, lengths: Integers, states: Sequence[StateLike]
    ) -> BatchResult:
        """The same as one ``run`` from each state, with the next ``lengths`` of the inputs."""
        values = self._check(inputs)
        self._expect(values, math.inf)
        if self._simulator.shots or lengths.max() > self._chunk:
            return run_one_by_one(self, inputs, lengths, states)
        size = 24.0 * self.model.history_length * 4.0**self.model.n_state_qubits
        require_memory(size * len(lengths), f"{len(lengths):,} states", "Run fewer at once.")
        start = StateBatch.of(self.model, states)
        if len(start) != len(lengths) or lengths.sum() != len(values) or lengths.min() < 1:
            raise ValueError("Each state needs a length of at least 1, and so many of the inputs.")
        features, std_errors = self._allocate(len(values))
        bounds = np.concatenate([[0], lengths]).cumsum()
        cuts = bounds[:-1].searchsorted(range(0, bounds[-2] + 1, self._chunk))
        ends = []
        for first, end in pairwise([*cuts, len(lengths)]):
            runs, rows = slice(first, end), slice(bounds[first], bounds[end])
            entries, histories = self._evolution.advance(
                start.histories[runs], values[rows], lengths[runs]
            )
            self._observe(entries, 0, [], features[rows], std_errors[rows])
            ends.append(histories)
        histories = ends[0] if len(ends) == 1 else np.concatenate(ends)
        return BatchResult(
            features, std_errors, StateBatch(self.model, histories, start.steps + lengths)
        )

    def density_matrices(
        self, inputs: ArrayLike, state: StateLike = None, *, with_memory: bool = False
    ) -> Complexes:
        """The state after every step, of the reservoir qubits or of all, as (time, d, d)."""
        values = self._check(inputs)
        self._expect(values, math.inf)
        size = 4 ** (self.model.n_state_qubits if with_memory else self.model.n_qubits)
        require_memory(56.0 * len(values) * size, "Every state", "Run the series in pieces.")
        histories, vectors = (
            initial_state(self.model, state).data[None],
            np.empty((len(values), size)),
        )
        for time, value in enumerate(values):
            histories = self._evolution.advance(histories, value[None], np.ones(1, np.int64))[1]
            vectors[time] = histories[0, -1, :size]
        return to_density_matrix(vectors)

    def _check(self, inputs: ArrayLike) -> Floats:
        values = self.model.check_inputs(inputs)
        self._check_phase(values)
        return values

    def _allocate(self, n_steps: int) -> tuple[Floats, Floats]:
        shape = n_steps, self.model.n_reads * len(self.observables)
        require_memory(16 * shape[0] * shape[1], "The features", "Run the series in pieces.")
        return np.empty(shape), np.zeros(shape)

    def _observe(
        self, entries: Floats, step: int, pasts: Sequence[int], features: Floats, std_errors: Floats
    ) -> None:
        """Fill in the features and errors of the steps from ``step`` on."""
        n_rows = len(entries) * self.model.n_reads
        if self._measurement is None:
            found = self._observables.combine(entries.reshape(n_rows, -1))
            features[:] = found.reshape(features.shape)
            return
        expectations = entries.reshape(n_rows, len(self._measurement.bases), -1)
        if self._misreading is not None:
            expectations = on_each_qubit(self._misreading, expectations)
        if self._simulator.shots is None:
            features[:] = self._pooling.means(outcome_chances(expectations)).reshape(features.shape)
            return
        key = noise_key(self.model, self._simulator.seed)
        by_step = expectations.reshape(entries.shape)
        counts = self._measurement.draw(by_step, self._simulator.shots, key, step, pasts)
        means, errors = self._pooling.estimate(counts.reshape(expectations.shape)[:, None])
        features[:], std_errors[:] = means.reshape(features.shape), errors.reshape(features.shape)

    def _check_phase(self, inputs: Floats) -> None:
        largest = np.minimum(np.abs(inputs).max(axis=0), 1e200)
        if self._phases[0] + largest @ self._phases[1:] > MAX_PHASE:
            raise ValueError(
                f"At an input of {np.abs(inputs).max():.3g}, one step turns the state by more than "
                f"{MAX_PHASE:.0e} radians, which double precision cannot follow. Scale the inputs "
                "to about [0, 1], or lower dt, the field or the damping rate."
            )


def require_simulation_memory(model: ReservoirModel, n_qubits: int) -> None:
    """Refuse a state of so many qubits if it would not fit."""
    # Three histories (given, working and returned), and scratch vectors.
    require_memory(
        8 * (3.0 * model.history_length + 4) * 4.0**n_qubits,
        f"Simulating {n_qubits} qubits",
        "Each qubit multiplies that by four; use several smaller reservoirs.",
    )


def noise_key(model: ReservoirModel, seed: int | None) -> list[int]:
    """What shot noise is drawn from. Reservoirs that share a seed get independent noise."""
    return [
        model.fingerprint,
        int(np.random.default_rng().integers(2**63)) if seed is None else seed,
    ]
