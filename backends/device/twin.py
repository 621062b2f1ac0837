"""A device's twin: each patch's step as the device would run it, simulated with its noise.

Patches do not interact, so each has its own ``Step``, with the noise of ``noise.py``, on any
engine. What is asked of the engine depends on the protocol.

Replay measures a patch once, at the end of a circuit. Its shots are independent, so the twin needs
only the chance of each outcome, which follows from expectations, as on any simulator.

A stream measures in every step, and each outcome changes the state that the next is drawn from. So
its shot noise is correlated in time. Following thousands of shots would be slow, and the twin
follows a few, s, beside the exact means. The departure of their mean m_s from the exact m has every
covariance of one shot divided by s, so for S shots it takes

    m + √(s / S) · (m_s − m),

which has those of S shots, in time as well as between features. That holds even for
s = 1, which is what a tensor network follows, as each of its shots costs as much as the means.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, compress, product
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from qrc_circuits.backends.device.assumptions import Assumptions
from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.noise import confusion, noisy_step, readout_maps
from qrc_circuits.backends.device.program import Program
from qrc_circuits.backends.device.wide import ANY_WIDTH
from qrc_circuits.backends.engines.dense import StepSimulator
from qrc_circuits.backends.engines.estimation import Estimator, Moments
from qrc_circuits.backends.engines.interface import Engine, StreamEngine
from qrc_circuits.backends.engines.sampling import CountedShots
from qrc_circuits.backends.engines.simulation import SimulatorRunner
from qrc_circuits.backends.engines.steps import Step
from qrc_circuits.backends.tensor.bonds import choose_bonds
from qrc_circuits.backends.tensor.engine import TensorEngine
from qrc_circuits.checks import Floats, Integers
from qrc_circuits.circuits.conditions import with_if_tests
from qrc_circuits.circuits.trotter import ProductFormula
from qrc_circuits.circuits.windows import Windows, without_mixing
from qrc_circuits.execution import State, StateLike, TwinState
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import Observables
from qrc_circuits.physics.pauli_basis import pauli_label

_FEWEST_SHOTS, _MOST_SHOTS = 16, 1024
_STEP_WORK = 8e4  # nanoseconds for one step of one sample of all patches
_BYTES_AT_ONCE = 2**23  # of the states of windows that are replayed together


class Twin:
    """Simulates the patches of a program on the engine of ``simulator``.

    Attributes
    ----------
    estimated_error
        That of a network's bonds on the latest stream, as a share of the features' spread.
    """

    estimated_error: float | None = None

    def __init__(
        self,
        program: Program,
        device: Device,
        assumed: Assumptions,
        simulator: StepSimulator = ANY_WIDTH,
    ) -> None:
        self.program, self.device, self.simulator = program, device, simulator
        self.assumed = assumed

    def step(self, number: int, model: ReservoirModel, shown: Sequence[str] = ()) -> Step:
        """The noisy step of a patch, for its model with or without the mixing of past states."""
        patch = self.program.patches[number]
        circuit = noisy_step(patch, model, self.device, self.assumed)
        confusions = list(map(confusion, patch.readout_errors))
        pairs = zip(patch.taps, patch.positions, strict=True) if patch.streams else ()
        recorded = {tap.bit: confusions[position] for tap, position in pairs}
        if recorded:
            terms = chain(*self.program.estimators[number].terms)
            shown = [pauli_label(len(recorded), dict.fromkeys(taps, "Z")) for _, taps in terms]
        return Step(model, circuit, recorded, confusions=confusions, shown=shown)

    # Replay

    @cached_property
    def replay_step_seconds(self) -> float:
        """Roughly the most time that the dense engine takes for one step of one patch."""
        step = self.step(0, self.program.models[0])
        return float(1e-9 * self.program.patches[0].step.num_nonlocal_gates() * 4.0**step.n_qubits)

    @cached_property
    def _window_runner(self) -> "ReplayTwinRunner":
        return ReplayTwinRunner(self, without_mixing(self.program.models[0]))

    def replay(self, windows: Windows) -> Floats:
        """The chances (time, draw, patch, outcome) in the circuits of ``windows``.

        Each window runs from |0…0⟩, and equal ones run only once.
        """
        runner, last_steps = self._window_runner, list[Floats]()
        ground, places = runner.ground.data, np.empty_like(windows.lengths)
        for length in np.unique(windows.lengths):
            inputs = windows.of_length(length)[..., : runner.model.n_inputs]
            distinct, inverse = np.unique(inputs, axis=0, return_inverse=True)
            places[windows.lengths == length] = len(last_steps) + inverse
            size = max(1, min(runner.chunk_size // length, _BYTES_AT_ONCE // ground.nbytes))
            for runs in np.split(distinct, range(size, len(distinct), size)):
                starts, lengths = np.array([ground] * len(runs)), np.full(len(runs), length)
                expectations, _ = runner.engine.advance(starts, np.concatenate(runs), lengths)
                last_steps.extend(expectations[lengths.cumsum() - 1])
        return runner.chances(np.array(last_steps))[places]

    def without_windows(self, inputs: Floats) -> Floats:
        """The chances (time, patch, outcome) in one long run, with residual paths mixed."""
        runner = ReplayTwinRunner(self, self.program.models[0])
        states, found = runner.ground.data[None], []
        for first in range(0, len(inputs), runner.chunk_size):
            own = inputs[first : first + runner.chunk_size]
            expectations, states = runner.engine.advance(states, own, np.array([len(own)]))
            found.append(runner.chances(expectations))
        return np.vstack(found)

    # Streams

    @cached_property
    def engines(self) -> list[StreamEngine]:
        """The engine of each streaming patch. A sampled path has no mixing of past states."""
        engines = []
        for number, patch in enumerate(self.program.patches):
            model = without_mixing(self.program.models[patch.reservoir])
            engine = self.simulator.engine(self.step(number, model), ["I" * model.n_qubits])
            if not isinstance(engine, StreamEngine):
                raise ValueError(
                    f"A stream's twin follows measurement outcomes, and {type(engine).__name__} "
                    "cannot. Give it outcome_means and sample, or use protocol='replay'."
                )
            engines.append(engine)
        return engines

    def expect(self, inputs: Floats, steps_before: float) -> None:
        """Get ready for a stream of inputs that continue a run of so many steps."""
        self.estimated_error = choose_bonds(self.engines, inputs, steps_before)

    @cached_property
    def is_refused(self) -> bool:
        """Whether no engine can follow some patch of the stream."""
        try:
            return not self.engines
        except ValueError:
            return True

    @property
    def is_wide(self) -> bool:
        """Whether it follows some patch of a stream on a tensor network."""
        if not self.program.streams or self.is_refused:
            return False
        return any(isinstance(engine, TensorEngine) for engine in self.engines)

    @property
    def _fewest_shots(self) -> int:
        return 1 if self.is_wide else _FEWEST_SHOTS

    def stream_seconds(self, steps: float, shots: int | None = None) -> float:
        """Roughly how long so many steps of so many shots take, or infinity if they are refused.

        By default the shots stand for the exact means and one sample.
        """
        if self.is_refused:
            return math.inf
        work = sum(engine.work for engine in self.engines)
        return 1e-9 * steps * (shots or 2 * self._fewest_shots) * work

    @cached_property
    def sampled_shots(self) -> int:
        """s, the shots of one sample in each row. More make its noise more nearly normal."""
        affordable = _STEP_WORK / sum(engine.work for engine in self.engines)
        shots = min(max(affordable, self._fewest_shots), _MOST_SHOTS) / self.program.draws
        return min(math.ceil(shots), self.program.shots_per_draw)

    def exact_moments(self, number: int, inputs: Floats, lengths: Integers) -> Moments:
        """The moments (row, step, value) of a patch's estimator over infinitely many shots.

        Each row of ``inputs``, of shape (row, step, channel), runs for its ``lengths`` steps.

        The engine gives the mean of any product of outcomes, and each value is a sum of those. So
        is its square: with outcomes a and b, the value 2a + 3b is [(2, a), (3, b)], and its square
        [(4, aa), (6, ab), (6, ba), (9, bb)]. The matrix ``adding`` turns products into sums.
        """
        sums = _as_sums(self.program.estimators[number])
        sums += [[(v * w, f * g) for (v, f), (w, g) in product(own, repeat=2)] for own in sums]
        weights, factors = zip(*(term for own in sums for term in own), strict=True)
        in_use = _in_use(inputs, lengths)
        # Sums and their squares repeat the same few products.
        distinct, places = np.unique(factors, axis=0, return_inverse=True)
        adding = csr_array((weights, (places, np.repeat(range(len(sums)), list(map(len, sums))))))
        found = np.zeros((*in_use.shape, len(sums)))
        found[in_use] = (
            self.engines[number].outcome_means(inputs[in_use], lengths, distinct) @ adding
        )
        return Moments(*np.split(found, 2, axis=2))

    def outcomes(
        self, number: int, inputs: Floats, lengths: Integers, uniforms: NDArray[Any]
    ) -> NDArray[np.uint8]:
        """Whole shots of a patch, as (tap, row, shot, step).

        Each outcome is decided by one of ``uniforms`` (row, step, tap, shot), random in [0, 1).
        """
        in_use = _in_use(inputs, lengths)
        found = np.zeros(uniforms.shape, np.uint8)
        found[in_use] = self.engines[number].sample(inputs[in_use], lengths, uniforms[in_use])
        return found.transpose(2, 0, 3, 1)


def _in_use(inputs: Floats, lengths: Integers) -> NDArray[np.bool_]:
    """Which of the (row, step) of ``inputs`` are run. The rest only pad rows to one length."""
    return np.arange(inputs.shape[1]) < lengths[:, None]


def _as_sums(estimator: Estimator) -> list[list[tuple[float, Floats]]]:
    """Each value of an estimator as a sum of weights times products of outcomes.

    A product is given by its factors (lag, tap, outcome), as ``StreamEngine`` takes them.
    """
    n_taps = len(estimator.taps)

    def factors(lags: int | list[int], taps: list[int], levels: Floats | list[int]) -> Floats:
        table = np.ones((2 if estimator.product_names else 1, n_taps, 2))
        table[lags, taps] = levels
        return table

    sums = [
        [(weight, factors(0, taps, estimator.levels[taps])) for weight, taps in terms]
        for terms in estimator.terms
    ]
    pairs = product(range(n_taps), repeat=2) if estimator.product_names else ()
    return sums + [[(1.0, factors([0, 1], list(pair), [1, -1]))] for pair in pairs]


class ReplayTwinRunner(SimulatorRunner):
    """Replay without windows: it runs like any simulator, and remembers without limit.

    Each basis at each read is taken from the patch that would measure it, with that patch's
    misreading.

    Attributes
    ----------
    patches
        Those of the first turn, the best first. Later turns use their qubits again.
    circuit, formula
        The step on the best patch in the device's gates, and its slices if they are known.
    estimated_error
        That of a network's bonds on the latest run, as a share of the features' spread.
    """

    formula: ProductFormula | None = None
    estimated_error: float | None = None

    def __init__(self, twin: Twin, model: ReservoirModel, observables: Observables | None = None):
        program = twin.program
        self.patches = [program.patches[number] for number in program.turns[0]]
        self.circuit, count = with_if_tests(self.patches[0].step), len(self.patches)
        bases = tuple(patch.basis for patch in program.patches if not patch.read)
        shape = len(program.patches) // len(bases), len(bases)

        def prepare(simulated: ReservoirModel, paulis: Sequence[str]) -> Engine:
            assert self._shots is not None  # There is misreading, so it measures in bases.
            sizes = [len(labels) for labels in self._shots.paulis]
            places = np.arange(len(program.patches)).reshape(shape).repeat(sizes, axis=1) % count
            wanted = [places == place for place in range(count)]
            self._engines = [
                twin.simulator.engine(
                    twin.step(place, simulated, self._observables.paulis),
                    list(compress(paulis, own.any(axis=0))),
                )
                for place, own in enumerate(wanted)
            ]
            return _SideBySide(self._engines, wanted, twin.simulator.state_class)

        misreading = np.array(
            [readout_maps(patch, twin.device, twin.assumed) for patch in program.patches]
        )
        misreading = misreading.reshape(*shape, -1, 2, 2)
        observables = program.observables if observables is None else observables
        super().__init__(twin.simulator, model, observables, prepare, misreading, bases)

    def chances(self, expectations: Floats) -> Floats:
        """The chances (time, patch, outcome), from what its engine gives."""
        return cast(CountedShots, self._shots).chances(expectations)

    def _expect(self, inputs: Floats, steps_before: float) -> None:
        self.estimated_error = choose_bonds(self._engines, inputs, steps_before)

    def _start(self, state: StateLike) -> State:
        count, kind = len(self.patches), self._simulator.state_class
        if not isinstance(state, TwinState):
            start = kind.start(self.model, state)
            return TwinState.like(start, np.tile(start.data, (count, 1)))
        state.require_model(self.model)
        if len(state.data) != len(self.ground.data):
            raise ValueError(
                "This state comes from a twin with another number of patches. "
                "Continue it on a backend of the same kind, with the same device and observables."
            )
        kind(self.model, state.data[: len(state.data) // count])  # which refuses another engine's
        return state


class _SideBySide(Engine):
    """The engines of several patches as one, whose state has the rows of each, the first last.

    For each engine, ``wanted`` marks the expectations (read, Pauli) that are taken from it. It was
    built for the Paulis that have a mark at any read.
    """

    def __init__(
        self, engines: Sequence[Engine], wanted: Sequence[NDArray[np.bool_]], kind: type[State]
    ) -> None:
        self._engines, self._wanted, self._kind = engines, wanted, kind
        self.chunk_size = min(engine.chunk_size for engine in engines)

    def advance(self, states: Floats, inputs: Floats, lengths: Integers) -> tuple[Floats, Floats]:
        """Drive each patch's state with the same inputs. See ``Engine``."""
        expectations, ends = np.empty((len(inputs), self._wanted[0].size)), []
        starts = np.split(states, len(self._engines), axis=1)[::-1]
        for engine, wanted, start in zip(self._engines, self._wanted, starts, strict=True):
            found, end = engine.advance(start, inputs, lengths)
            expectations[:, wanted.ravel()] = found[:, wanted[:, wanted.any(axis=0)].ravel()]
            ends.append(end)
        return expectations, np.concatenate(self._kind.stack(ends[::-1]), axis=1)
