"""How far features are from the exact ones, and the cheapest circuit that is close enough."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np

from qrc_circuits.backends.engines.dense import StepSimulator
from qrc_circuits.backends.engines.simulation import SimulatorRunner
from qrc_circuits.backends.engines.steps import Step
from qrc_circuits.backends.exact import ExactBackend
from qrc_circuits.checks import Floats
from qrc_circuits.circuits.step import step_circuit
from qrc_circuits.circuits.trotter import MAX_TROTTER_STEPS, ONE_RULE_SLICES, ProductFormula
from qrc_circuits.execution import ReservoirState
from qrc_circuits.physics.evolve import Evolve
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import ObservableSet
from qrc_circuits.physics.pauli_basis import support

TOLERANCE = 0.01

FLAT_SPREAD = 0.01
"""The spread that stands in for that of features which do not vary."""

_FLAT = 1e-9  # a smaller spread is round-off
_ROUND_OFF = 1e-9  # of the longest circuits, over the spread
_LONG_GUESS = 16
_FINER = 4  # times the slices leave a sixteenth of the error, or less
MARGIN = 0.85  # for what a short probe can miss
# A probe's steps, and its work in nanoseconds unless the reservoir is slow to forget.
_FEWEST_STEPS, _USUAL_STEPS, _MOST_STEPS = 64, 300, 4000
_USUAL_WORK = 3e7


@dataclass(frozen=True)
class Deviation:
    """The difference between features and the exact ones.

    Attributes
    ----------
    largest, rms
        Over all time steps and observables.
    relative
        ``rms`` over the exact features' spread in time. The features carry their information in
        that spread, which can be as small as 1e-3. Both are taken on the second half of the run,
        so that the start-up transient does not count as spread.
    """

    largest: float
    rms: float
    relative: float

    @classmethod
    def between(cls, features: Floats, exact: Floats) -> "Deviation":
        """Compare two arrays of shape (time, observable)."""
        errors, late = features - exact, slice(len(exact) // 2, None)
        variance = exact[late].var(axis=0).mean()
        relative = np.sqrt(np.mean(errors[late] ** 2) / variance) if variance > 0 else np.nan
        return cls(float(np.abs(errors).max()), float(np.sqrt(np.mean(errors**2))), float(relative))


@dataclass(frozen=True, eq=False)
class Sample:
    """A short run to measure circuits on.

    Attributes
    ----------
    inputs
        Shape (time, channel). All but the last ``len(exact)`` rows are washout.
    exact
        The model's own features at those last rows.
    spread
        What the RMS error there is divided by.
    """

    inputs: Floats
    exact: Floats
    spread: float


class Probe:
    """Runs a model's circuits beside a reference, on short samples of inputs.

    On the dense engine the reference is the exact backend. Another engine may hold models that are
    too wide for that, so there each circuit is set against one with several times its slices.

    Attributes
    ----------
    margin, slack
        The shares of the tolerance that the error may take when a circuit is chosen, and later.
    most_work
        The nanoseconds that one sample may take, if the reservoir is slow to forget.
    errors
        The latest that was measured for each circuit.
    """

    margin, slack, most_work = MARGIN, 2, 3e8

    def __init__(
        self, model: ReservoirModel, observables: ObservableSet, simulator: StepSimulator
    ) -> None:
        self.model, self._observables, self._simulator = model, observables, simulator
        self._is_exact = simulator.state_of(model) is ReservoirState
        self.errors: dict[ProductFormula, float] = {}

    @staticmethod
    def is_needed(model: ReservoirModel, simulator: StepSimulator) -> bool:
        """Whether there is anything to choose."""
        return any(isinstance(stage, Evolve) for stage in model.step)

    @cached_property
    def _reference(self) -> SimulatorRunner:
        if self._is_exact:
            return ExactBackend().compile(self.model, self._observables)
        angle = _angle(self.model, np.ones(self.model.n_inputs))
        return self._finer(ProductFormula(_first_guess(angle)))

    def cheapest(
        self, samples: Sequence[Sample], tolerance: float, order: int | None
    ) -> ProductFormula:
        """The circuit with the fewest gates that meets ``tolerance`` on the samples."""
        return _cheapest_formula(self, samples, tolerance, order)

    def uniform_sample(self) -> Sample:
        """Random inputs in [0, 1]: twice as many as it takes to forget, within limits."""
        model, run, rng = self.model, self._reference.run, np.random.default_rng(0)
        work = self._reference.engine.work
        steps = min(max(int(_USUAL_WORK / work), _FEWEST_STEPS), _USUAL_STEPS)
        steps = max(steps, 8 * model.history_length)
        while True:
            inputs, other_inputs = model.random_inputs(steps, rng), model.random_inputs(steps, rng)
            late = slice(steps // 2, None)
            exact, other = run(inputs).features[late], run(other_inputs)
            # The gap between two runs shows what the inputs do, even if the start is remembered.
            spread = _rms(exact - other.features[late]) / math.sqrt(2)
            steps *= 3
            if steps > _MOST_STEPS or steps * work > self.most_work:
                break
            remembered = _rms(exact - run(inputs, other.state).features[late])
            if remembered < max(spread / 3, _FLAT):
                break
        return Sample(inputs, exact, spread if spread > _FLAT else FLAT_SPREAD)

    def sample(self, inputs: Floats, rows: int, least_spread: float = 0.0) -> Sample:
        """The last ``rows`` of ``inputs``, with the spread that they give the features."""
        exact = self._reference.run(inputs).features[-rows:]
        # A run at their mean shows what is left of the start, which is no spread.
        steady = np.tile(inputs[-rows:].mean(axis=0), (len(inputs), 1))
        response = exact - self._reference.run(steady).features[-rows:]
        spread = max(_rms(response - response.mean(axis=0)), least_spread)
        return Sample(inputs, exact, spread if spread > _FLAT else FLAT_SPREAD)

    def error(self, formula: ProductFormula, samples: Sequence[Sample]) -> float:
        """A circuit's RMS error over the spread, on the sample where that is largest."""
        runner = self._runner(formula, sum(len(sample.inputs) for sample in samples))
        errors = []
        for sample in samples:
            late, exact = slice(-len(sample.exact), None), sample.exact
            if not self._is_exact:
                exact = self._finer(formula).run(sample.inputs).features[late]
            errors.append(_rms(runner.run(sample.inputs).features[late] - exact) / sample.spread)
        self.errors[formula] = max(errors)
        return max(errors)

    def _runner(self, formula: ProductFormula, repeats: float = math.inf) -> SimulatorRunner:
        circuit = step_circuit(self.model, formula.trotter_steps, order=formula.order)
        return self._simulator.runner(Step(self.model, circuit, repeats=repeats), self._observables)

    def _finer(self, formula: ProductFormula) -> SimulatorRunner:
        if _FINER * formula.trotter_steps > MAX_TROTTER_STEPS:
            raise ValueError(
                f"The error of {formula.trotter_steps:,} slices cannot be measured on this engine. "
                "Raise the tolerance, lower dt, or give the backend a number of slices."
            )
        return self._runner(ProductFormula(_FINER * formula.trotter_steps, formula.order))


def _cheapest_formula(
    probe: Probe, samples: Sequence[Sample], tolerance: float, order: int | None
) -> ProductFormula:
    """``order`` allows only that order. The model must have an ``Evolve`` stage."""
    model, target = probe.model, MARGIN * tolerance
    error = cache(partial(probe.error, samples=samples))
    largest = np.maximum(np.abs(np.vstack([sample.inputs for sample in samples])).max(axis=0), 1)
    angle = _angle(model, largest)
    guess = _first_guess(angle)
    if guess > _LONG_GUESS and error(ProductFormula(1, order or 2)) <= target:
        return ProductFormula(1, order or 2)  # Its terms commute.
    if guess > 3 * MAX_TROTTER_STEPS:
        raise _unreachable(tolerance, 1.0)
    best = _fewest_slices(error, order or 4, guess, tolerance)
    if order is None:
        # Second order wins only if it is as accurate with no more gates.
        one, two = (_count_gates(model, ProductFormula(slices)) for slices in (1, 2))
        affordable = 1 + (_count_gates(model, best) - one) // max(1, two - one)
        rival = ProductFormula(min(max(1, affordable), MAX_TROTTER_STEPS))
        if error(rival) <= target:
            best = _fewest_slices(error, 2, rival.trotter_steps, tolerance)
    # A slice that turns a qubit by more than π resonates at some inputs. Over a wide range of
    # them, a short sample can miss those.
    fewest = min(2 * math.ceil(angle / math.tau), MAX_TROTTER_STEPS) if (largest > 1).any() else 1
    return ProductFormula(max(best.trotter_steps, fewest), best.order)


def _rms(values: Floats) -> float:
    return math.sqrt(np.mean(values**2))


def _fewest_slices(
    error: Callable[[ProductFormula], float], order: int, guess: int, tolerance: float
) -> ProductFormula:
    """Follow the error's power law to the fewest slices that meet ``tolerance``, within 5%."""
    # An odd number of fourth-order slices does worse than the even one below it, once they pair up.
    counts = [
        slices
        for slices in range(1, MAX_TROTTER_STEPS + 1)
        if order == 2 or slices <= ONE_RULE_SLICES or slices % 2 == 0
    ]
    target = MARGIN * tolerance
    too_few, enough = -1, len(counts)  # positions in ``counts``
    needed, power, last = float(guess), float(order), None
    while enough - too_few > max(1, too_few // 20):
        # Try the count that the law asks for, if it can improve on what is known by 5%.
        highest = enough - max(1, enough // 21)
        at = min(max(bisect_left(counts, needed), too_few + 1), highest)
        found = max(error(ProductFormula(counts[at], order)), 1e-300)
        too_few, enough = (too_few, at) if found <= target else (at, enough)
        if last:
            power = min(max(math.log(last[1] / found) / math.log(counts[at] / last[0]), 2), order)
        needed = counts[at] * (found / target) ** (1 / power)
        # Once two small errors show the law, the longest circuit need not be built to be refused.
        out_of_reach = last and max(last[1], found) < 0.1 and needed > 1.2 * MAX_TROTTER_STEPS
        if enough == len(counts) and (out_of_reach or at == len(counts) - 1):
            # Jumps leave a second-order error, which takes over in the longest circuits.
            share = counts[at] / MAX_TROTTER_STEPS
            raise _unreachable(tolerance, found * share**2 / MARGIN)
        last, needed = (counts[at], found), min(needed, 8 * counts[at])
    if enough == len(counts):
        raise _unreachable(tolerance, found / MARGIN)
    return ProductFormula(counts[enough], order)


def _unreachable(tolerance: float, best: float) -> ValueError:
    start = f"No circuit of up to {MAX_TROTTER_STEPS:,} slices meets tolerance={tolerance:g}"
    remedy = "Scale the inputs to fill [0, 1], lower dt, or use ExactBackend"
    if best > 0.5:
        return ValueError(f"{start}, and none comes close. {remedy}.")
    return ValueError(
        f"{start}; the best that one can is about {max(1.2 * best, _ROUND_OFF):.2g}. {remedy}, "
        "or ask for that tolerance."
    )


def _first_guess(angle: float) -> int:
    """The slices at which one turns a qubit by about two radians, which often meets 1%."""
    return max(1, math.ceil(angle / 1.9))


def _angle(model: ReservoirModel, inputs: Floats) -> float:
    """A bound on how far one ``Evolve`` turns a qubit, for inputs up to these in size."""
    inputs = model.all_channels(inputs[None], 1.0)[0]
    return max(s.dt * _largest_field(s, inputs) for s in model.step if isinstance(s, Evolve))


def _largest_field(stage: Evolve, inputs: Floats) -> float:
    """A bound on how fast H turns any one qubit, for inputs up to these in size."""
    fields = np.zeros(stage.width)
    for label, coefficients in stage.terms.items():
        fields[list(support(label))] += (
            np.abs(coefficients) @ np.append(1, inputs)[: len(coefficients)]
        )
    return float(2 * fields.max())


def _count_gates(model: ReservoirModel, formula: ProductFormula) -> int:
    circuit = step_circuit(model, formula.trotter_steps, order=formula.order)
    return int(circuit.num_nonlocal_gates() + circuit.count_ops().get("reset", 0))
