"""Running a model on any engine: checks, chunks, shots and the state that is handed back."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qrc_circuits.backends.engines.interface import Engine, FeedbackEngine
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
    BatchResult,
    Capabilities,
    Progress,
    ReservoirState,
    RunResult,
    State,
    StateBatch,
    StateLike,
    run_one_by_one,
    wide_remedy,
)
from qrc_circuits.physics.bases import measurement_bases
from qrc_circuits.physics.model import ReservoirModel, check_model
from qrc_circuits.physics.observables import Observables
from qrc_circuits.physics.pauli_basis import to_density_matrix
from qrc_circuits.physics.stage import MAX_PHASE

_MOST_EXPECTATIONS = 2**20  # from one call of an engine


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
        asked = model.check_observables(observables)
        self.model, self.observables = model, list(asked.names)
        self.reading = reading = Reading.of(model, asked)
        simulated, observed = reading.model, reading.with_feedback
        kind = simulator.state_of(simulated)
        self._simulator, self._kind, self._observables = simulator, kind, observed
        # A dense engine is handed the spare qubits beside its state. Another must have room.
        self._spares = len(reading.sources) if kind is ReservoirState else 0
        is_in_state = len(reading.sources) > self._spares
        if is_in_state and kind.ground(simulated).shape != kind.ground(model).shape:
            raise ValueError(
                "This engine gives outcomes only if no measurement depends on what follows "
                "another. Measure each qubit once, at the end of the step, or use FusedBackend."
            )
        self._state_bytes = kind.size(simulated)
        # The given, the working and the returned state, and room to work on the latest of each.
        require_memory(
            (3 + 4 / model.history_length) * self._state_bytes,
            f"Simulating {simulated.n_held_qubits} qubits",
            wide_remedy(model),
        )
        # Each channel may take an equal share of the phase that the fixed terms leave.
        n_channels = model.open_loop.n_inputs
        fixed, *slopes = np.sum([stage.phases(n_channels) for stage in model.step], axis=0)
        self._limits = max(MAX_PHASE - fixed, -1) / n_channels / np.maximum(slopes, 1e-200)
        self._check_phase(np.ones((1, model.n_inputs)))
        self._shots: CountedShots | NormalShots | None = None
        paulis, misreading = observed.paulis, reading.misreading(misreading)
        if simulator.shots or misreading is not None:
            bases, n = bases or measurement_bases(paulis), len(paulis[0])
            maps = np.eye(2) if misreading is None else misreading[..., :n, :, :]
            maps = np.broadcast_to(maps, (simulated.n_reads, len(bases), n, 2, 2))
            if n <= MAX_COUNTED_QUBITS:
                self._shots = CountedShots(observed, bases, maps)
            else:
                self._shots = NormalShots(observed, bases, maps, simulator.near(simulated))
            paulis = list(chain(*self._shots.paulis))
        self._paulis, self._shape = paulis, (simulated.n_reads, len(observed))
        # Where the estimates, as (value or error, time, read, observable), hold the features.
        self._asked = np.s_[:, :, reading.reads, : len(asked)]
        self._use(prepare(simulated.open_loop, paulis))

    def _use(self, engine: Engine) -> None:
        spares, model = self._spares, self.model
        self.engine = WithSpares(engine, model.n_state_qubits, spares) if spares else engine
        most_steps = max(1, _MOST_EXPECTATIONS // len(self._paulis) // model.n_reads)
        self.chunk_size = min(engine.chunk_size, most_steps)
        self._closed_loop = None
        if model.feedback and not self._shots and isinstance(self.engine, FeedbackEngine):
            at_read = np.eye(self._shape[0])[self.reading.fed_read]
            weights = np.kron(at_read, self._observables.weights[len(self.observables) :].toarray())
            channels = np.flatnonzero(model.is_fed)
            self._closed_loop = partial(self.engine.advance_fed, channels=channels, weights=weights)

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
        model, values, start = self.model, self._check(inputs), self._start(state)
        results, steps = self._allocate(len(values)), range(start.steps, start.steps + len(values))
        self._expect(values, start.steps)
        key, pasts = [], []
        if self._simulator.shots:
            key, pasts = noise_key(model, self._simulator.seed), hash_pasts(start, values)
        rngs, states, fed = generators(key, steps, pasts), start.data[None], start.feedback
        channels, rows = model.all_channels(values), slice(0)
        while (first := rows.stop) < len(values):
            own = channels[first : first + self.chunk_size]
            expectations, states = self._advance(states, own, fed)
            found, rows = (
                self._estimate(expectations, rngs),
                slice(first, first + len(expectations)),
            )
            results[: len(found), rows] = found[self._asked]
            if model.feedback:
                fed = found[0, -1, self.reading.fed_read, len(self.observables) :].tolist()
            if progress:
                progress(len(expectations))
        end = type(start)(model, states[0], steps.stop, pasts[-1] if pasts else start.past, fed)
        results = results.reshape(2, len(values), -1)
        return RunResult(results[0], results[1], end)

    def _advance(
        self, states: Floats, inputs: Floats, fed: Sequence[float]
    ) -> tuple[Floats, Floats]:
        """Drive one state. With feedback it takes one step, unless the engine closes the loop."""
        model = self.model
        if model.feedback:
            inputs[0, model.is_fed] = fed or 0
            if self._closed_loop and (found := self._closed_loop(states, inputs)):
                return found
            inputs = inputs[:1]
            if not model.bounded_names.isdisjoint(model.feedback):
                inputs = model.check_feedback(inputs)
        return self.engine.advance(states, inputs, np.array([len(inputs)]))

    def run_each(
        self, inputs: Floats, lengths: Integers, states: Sequence[StateLike]
    ) -> BatchResult:
        """The same as one ``run`` from each state, with the next ``lengths`` of the inputs."""
        if self._simulator.shots or self.model.feedback or lengths.max() > self.chunk_size:
            return run_one_by_one(self, inputs, lengths, states)
        values, size = self._check(inputs), 3 * self._state_bytes * len(lengths)
        require_memory(size, f"{len(lengths):,} states", "Run fewer at once.")
        start, results = StateBatch.of(self.ground, states), self._allocate(len(values))
        if len(start) != len(lengths) or lengths.sum() != len(values) or lengths.min() < 1:
            raise ValueError("Each state needs a length of at least 1, and so many of the inputs.")
        self._expect(values, math.inf)
        at_once, rows, ends = max(1, self.chunk_size // lengths.max()), slice(0), []
        for first in range(0, len(lengths), at_once):
            runs = slice(first, first + at_once)
            rows = slice(rows.stop, rows.stop + lengths[runs].sum())
            expectations, data = self.engine.advance(start.data[runs], values[rows], lengths[runs])
            results[:1, rows] = self._estimate(expectations, iter(()))[self._asked]
            ends.append(data)
        data = ends[0] if len(ends) == 1 else np.concatenate(ends)
        end = StateBatch(start.ground, data, start.steps + lengths)
        results = results.reshape(2, len(values), -1)
        return BatchResult(results[0], results[1], end)

    def density_matrices(
        self, inputs: ArrayLike, state: StateLike = None, *, with_memory: bool = False
    ) -> Complexes:
        """The state after every step, of the reservoir qubits or of all, as (time, d, d)."""
        values, latest = self._check(inputs), self._start(state)
        size = len(latest.pauli_vector(with_memory=with_memory))
        require_memory(56.0 * len(values) * size, "Every state", "Run the series in pieces.")
        self._expect(values, math.inf)
        vectors = np.empty((len(values), size))
        for time, value in enumerate(values[:, None]):
            if self.model.feedback:  # which needs the features, with any shot noise
                latest = self.run(value, latest).state
            else:
                _, (data,) = self._advance(latest.data[None], value, ())
                latest = type(latest)(self.model, data)
            vectors[time] = latest.pauli_vector(with_memory=with_memory)
        return to_density_matrix(vectors)

    def _check(self, inputs: ArrayLike) -> Floats:
        values = self.model.check_inputs(inputs)
        self._check_phase(values)
        return values

    def _allocate(self, n_steps: int) -> Floats:
        """Zeros for the features and their errors, as (2, time, read, observable)."""
        reads = self.reading.reads
        shape = 2, n_steps, reads.stop - reads.start, len(self.observables)
        require_memory(8 * math.prod(shape), "The features", "Run the series in pieces.")
        return np.zeros(shape)

    def _estimate(self, expectations: Floats, rngs: Iterator[np.random.Generator]) -> Floats:
        """Values and, with shots, their standard errors, as (1 or 2, time, read, observable)."""
        if self._shots is None:
            found = self._observables.combine(expectations.reshape(-1, len(self._paulis)))
        else:
            found = self._shots.features(expectations, self._simulator.shots, rngs)
        return found.reshape(-1, len(expectations), *self._shape)

    def _check_phase(self, inputs: Floats) -> None:
        if np.count_nonzero(np.abs(self.model.all_channels(inputs, 1.0)) > self._limits):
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
