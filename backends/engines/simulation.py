"""Running a model on any engine: checks, chunks, shots and the state that is handed back."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, pairwise
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qrc_circuits.backends.engines.interface import Engine
from qrc_circuits.backends.engines.reading import Reading, WithSpares
from qrc_circuits.backends.engines.sampling import (
    MAX_COUNTED_QUBITS,
    MAX_SHOTS,
    CountedShots,
    NormalShots,
    generators,
    hash_pasts,
)
from qrc_circuits.checks import (
    Complexes,
    Floats,
    Integers,
    require_memory,
    whole_number,
)
from qrc_circuits.execution import (
    WIDE_REMEDY,
    BatchResult,
    Capabilities,
    Progress,
    ReservoirState,
    RunResult,
    State,
    StateBatch,
    StateLike,
    run_one_by_one,
)
from qrc_circuits.physics.bases import measurement_bases
from qrc_circuits.physics.model import ReservoirModel, check_model
from qrc_circuits.physics.observables import Observables
from qrc_circuits.physics.stages import MAX_PHASE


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

    state_class: ClassVar[type[State]] = ReservoirState
    """The kind of state that its engine keeps."""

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
        is_dense = self.state_class is ReservoirState
        return Capabilities(simulates=is_dense, batches=True, state_class=self.state_class)

    def state_of(self, model: ReservoirModel) -> type[State]:
        """The kind of state that it keeps for one model."""
        return self.capabilities.state_of(model)

    def near(self, model: ReservoirModel) -> NDArray[np.bool_] | None:
        """Shape (qubit, qubit): the pairs whose shot noise is correlated, unless all may be."""
        return None


class SimulatorRunner:
    """A model on a simulator. It holds no state of a run, so threads can share it.

    Parameters
    ----------
    prepare
        Builds the engine that runs the given model and reads the given Paulis, once all else has
        been checked. That model is ``reading.model``, without any feedback.
    misreading
        How measuring turns each qubit's true (1, ⟨P⟩) into the observed one. Its shape is
        (qubit, 2, 2), or (read, basis, qubit, 2, 2).
    bases
        The bases to measure in, if they are fixed already.

    Attributes
    ----------
    engine, chunk_size
        The engine in use, and the most steps that it is given at once.
    reading
        What is simulated to show the observables.
    """

    def __init__(
        self,
        simulator: Simulator,
        model: ReservoirModel,
        observables: Observables,
        prepare: Callable[[ReservoirModel, Sequence[str]], Engine],
        misreading: Floats | None = None,
        bases: tuple[str, ...] = (),
    ) -> None:
        check_model(model)
        self.model, self._simulator = model, simulator
        asked = model.check_observables(observables)
        self.observables, self.reading = list(asked.names), Reading.of(model, asked)
        simulated, self._kind = self.reading.model, simulator.state_of(model)
        if self.reading.sources and self._kind is not ReservoirState:
            raise ValueError(
                "This engine gives outcomes only if no measurement depends on what follows "
                "another. Measure each qubit once, at the end of the step, or use FusedBackend."
            )
        self._state_bytes = self._kind.size(simulated)
        # The given, the working and the returned state, and room to work on the latest of each.
        require_memory(
            (3 + 4 / model.history_length) * self._state_bytes,
            f"Simulating {simulated.n_held_qubits} qubits",
            f"Use several smaller reservoirs, or {WIDE_REMEDY}."
            + " Each bit that has to be kept counts as a qubit."
            * (simulated.n_held_qubits > model.n_state_qubits),
        )
        self._observables = self.reading.with_feedback
        self._paulis, n_channels = self._observables.paulis, model.open_loop.n_inputs
        self._phases = np.sum([stage.phases(n_channels) for stage in model.step], axis=0)
        self._check_phase(np.ones((1, model.n_inputs)))
        self._shots: CountedShots | NormalShots | None = None
        misreading = self.reading.misreading(misreading)
        if simulator.shots or misreading is not None:
            bases, n = bases or measurement_bases(self._paulis), len(self._paulis[0])
            maps = np.eye(2) if misreading is None else misreading[..., :n, :, :]
            maps = np.broadcast_to(maps, (simulated.n_reads, len(bases), n, 2, 2))
            if n <= MAX_COUNTED_QUBITS:
                self._shots = CountedShots(self._observables, bases, maps)
            else:
                self._shots = NormalShots(self._observables, bases, maps, simulator.near(simulated))
            self._paulis = list(chain(*self._shots.paulis))
        self._use(prepare(simulated.open_loop, self._paulis))

    def _use(self, engine: Engine) -> None:
        if spares := len(self.reading.sources):
            engine = WithSpares(engine, self.model.n_state_qubits, spares)
        self.engine = engine
        most_steps = max(1, 2**20 // len(self._paulis) // self.model.n_reads)
        self.chunk_size = min(engine.chunk_size, most_steps)

    @cached_property
    def ground(self) -> State:
        """The state |0…0⟩."""
        return self._start(None)

    def _start(self, state: StateLike) -> State:
        return self._kind.start(self.model, state)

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
        start, shots = self._start(state), self._simulator.shots
        self._expect(values, start.steps)
        states, steps = start.data[None], range(start.steps, start.steps + len(values))
        pasts = hash_pasts(start, values) if shots else []
        key = noise_key(self.model, self._simulator.seed) if shots else []
        fed = start.feedback
        for first in range(0, len(values), self.chunk_size):
            rows = slice(first, first + self.chunk_size)
            own, rngs = values[rows], generators(key, steps[rows], pasts[rows])
            if self.model.feedback:
                found, states, fed = self._feed_back(states, fed, own, rngs)
            else:
                expectations, states = self.engine.advance(states, own, np.array([len(own)]))
                found = self._estimate(expectations, rngs)
            self._fill(found, features[rows], std_errors[rows])
            if progress:
                progress(len(own))
        past = pasts[-1] if pasts else start.past
        end = type(start)(self.model, states[0], steps.stop, past, fed)
        return RunResult(features, std_errors, end)

    def _feed_back(
        self, states: Floats, fed: ArrayLike, inputs: Floats, rngs: Iterator[np.random.Generator]
    ) -> tuple[Sequence[Floats], Floats, tuple[float, ...]]:
        """Take one step at a time, each with what the last one showed, and gather the estimates."""
        model, one_step, seen = self.model, np.ones(1, np.int64), []
        is_bounded = not model.bounded_names.isdisjoint(model.feedback)
        fed = np.asarray(fed) if np.size(fed) else np.zeros(len(model.feedback))
        shown = np.s_[self.reading.fed_read, len(self.observables) :]
        for row in model.all_channels(inputs)[:, None]:
            row[0][model.is_fed] = fed
            checked = model.check_feedback(row) if is_bounded else row
            expectations, states = self.engine.advance(states, checked, one_step)
            seen.append(self._estimate(expectations, islice(rngs, 1)))
            fed = seen[-1][0][shown]
        return list(map(np.concatenate, zip(*seen, strict=True))), states, tuple(fed.tolist())

    def run_each(
        self, inputs: Floats, lengths: Integers, states: Sequence[StateLike]
    ) -> BatchResult:
        """The same as one ``run`` from each state, with the next ``lengths`` of the inputs."""
        values = self._check(inputs)
        self._expect(values, math.inf)
        if self._simulator.shots or self.model.feedback or lengths.max() > self.chunk_size:
            return run_one_by_one(self, inputs, lengths, states)
        size = 3 * self._state_bytes * len(lengths)
        require_memory(size, f"{len(lengths):,} states", "Run fewer at once.")
        start = StateBatch.of(self.ground, states)
        if len(start) != len(lengths) or lengths.sum() != len(values) or lengths.min() < 1:
            raise ValueError("Each state needs a length of at least 1, and so many of the inputs.")
        features, std_errors = self._allocate(len(values))
        bounds = np.concatenate([[0], lengths]).cumsum()
        cuts = bounds[:-1].searchsorted(range(0, bounds[-2] + 1, self.chunk_size))
        ends = []
        for first, end in pairwise([*cuts, len(lengths)]):
            runs, rows = slice(first, end), slice(bounds[first], bounds[end])
            expectations, data = self.engine.advance(start.data[runs], values[rows], lengths[runs])
            rngs = generators([], range(len(expectations)))
            self._fill(self._estimate(expectations, rngs), features[rows], std_errors[rows])
            ends.append(data)
        data = ends[0] if len(ends) == 1 else np.concatenate(ends)
        return BatchResult(
            features, std_errors, StateBatch(start.ground, data, start.steps + lengths)
        )

    def density_matrices(
        self, inputs: ArrayLike, state: StateLike = None, *, with_memory: bool = False
    ) -> Complexes:
        """The state after every step, of the reservoir qubits or of all, as (time, d, d)."""
        values = self._check(inputs)
        self._expect(values, math.inf)
        size = 4 ** (self.model.n_state_qubits if with_memory else self.model.n_qubits)
        require_memory(56.0 * len(values) * size, "Every state", "Run the series in pieces.")
        latest, matrices = self._start(state), []
        for value in values:
            latest = self.run(value[None], latest).state
            matrices.append(latest.density_matrix(with_memory=with_memory))
        return np.array(matrices)

    def _check(self, inputs: ArrayLike) -> Floats:
        values = self.model.check_inputs(inputs)
        self._check_phase(values)
        return values

    def _allocate(self, n_steps: int) -> tuple[Floats, Floats]:
        shape = n_steps, len(self.reading.reads) * len(self.observables)
        require_memory(16 * shape[0] * shape[1], "The features", "Run the series in pieces.")
        return np.empty(shape), np.zeros(shape)

    def _estimate(
        self, expectations: Floats, rngs: Iterable[np.random.Generator]
    ) -> Sequence[Floats]:
        """Values and then any standard errors, each of shape (time × read, observable)."""
        if self._shots is None:
            return [self._observables.combine(expectations.reshape(-1, len(self._paulis)))]
        both = self._shots.features(expectations, self._simulator.shots, rngs)
        return [own.reshape(-1, len(self._observables)) for own in both]

    def _fill(self, estimates: Sequence[Floats], features: Floats, std_errors: Floats) -> None:
        """Copy out the reads and the observables that were asked for."""
        shape, reads = (len(features), -1, len(self._observables)), self.reading.reads
        asked = np.s_[:, reads.start : reads.stop, : len(self.observables)]
        for found, table in zip(estimates, (features, std_errors), strict=False):
            table[:] = found.reshape(shape)[asked].reshape(table.shape)

    def _check_phase(self, inputs: Floats) -> None:
        largest = np.minimum(np.abs(self.model.all_channels(inputs, 1.0)).max(axis=0), 1e200)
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
