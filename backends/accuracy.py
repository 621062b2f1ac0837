"""How far features are from the exact ones, and the fewest slices that are close enough."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from qrc_circuits.backends.engines.choice import Choice, Chooser, Samples, rms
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

_ROUND_OFF = 1e-9  # of the longest circuits, over the spread
_SLICE_ANGLE = 1.9  # Slices that turn a qubit by so many radians often meet 1%.
_LONG_GUESS = 16
_FINER = 4  # times the slices leave a sixteenth of the error, or less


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
        spread = math.sqrt(exact[late].var(axis=0).mean())
        relative = rms(errors[late]) / spread if spread else math.nan
        return cls(float(np.abs(errors).max()), rms(errors), relative)


class SliceChooser(Chooser):
    """Chooses the slices of a model that has an ``Evolve`` stage, and their order if it is free.

    Circuits run on ``simulator``, which has no shots. On the dense engine the reference is the
    exact backend. Another engine may hold models that are too wide for that, so there each circuit
    is set against one with several times its slices.
    """

    def __init__(
        self,
        model: ReservoirModel,
        tolerance: float,
        observables: ObservableSet,
        order: int | None,
        simulator: StepSimulator,
    ) -> None:
        super().__init__(model, tolerance)
        self._settings = model, tolerance, observables, order, simulator
        self._observables, self._order, self._simulator = observables, order, simulator
        self._is_exact = simulator.state_of(model) is ReservoirState

    @property
    def usual(self) -> Choice:
        """The choice before any input is known, which is remembered between runners."""
        return _usual(*self._settings)

    @cached_property
    def _reference(self) -> SimulatorRunner:
        if self._is_exact:
            return ExactBackend().compile(self.model, self._observables)
        angle = _angle(self.model, np.ones(self.model.n_inputs))
        return self._finer(ProductFormula(_first_guess(angle)))

    @property
    def work(self) -> float:
        """The nanoseconds of one step of the reference."""
        return self._reference.engine.work

    def features(self, inputs: Floats) -> Floats:
        """Those of the reference."""
        return self._reference.run(inputs).features

    def error(self, formula: ProductFormula, samples: Samples) -> float:
        """A circuit's RMS error over the spread, on the sample where that is largest."""
        if formula not in samples[0].errors:
            runner = self._runner(formula, sum(len(sample.inputs) for sample in samples))
            for sample in samples:
                exact = sample.exact
                late = slice(-len(exact), None)
                if not self._is_exact:
                    exact = self._finer(formula).run(sample.inputs).features[late]
                found = runner.run(sample.inputs).features[late]
                sample.errors[formula] = rms(found - exact) / sample.spread
        return max(sample.errors[formula] for sample in samples)

    def cheapest(self, samples: Samples) -> ProductFormula:
        """The circuit with the fewest gates that meets the tolerance on the samples."""
        model, order, target = self.model, self._order, self.margin * self.tolerance
        largest = np.abs(np.vstack([sample.inputs for sample in samples])).max(axis=0, initial=1)
        angle, single = _angle(model, largest), ProductFormula(1, order or 2)
        guess = _first_guess(angle)
        if guess > _LONG_GUESS and self.error(single, samples) <= target:
            return single  # Its terms commute.
        if guess > 3 * MAX_TROTTER_STEPS:
            raise _unreachable(self.tolerance, 1.0)
        best = self._fewest_slices(samples, order or 4, guess)
        if order is None:
            # Second order wins only if it is as accurate with no more gates.
            one, two, most = (_count_gates(model, f) for f in (single, ProductFormula(2), best))
            affordable = int(np.clip(1 + (most - one) // max(1, two - one), 1, MAX_TROTTER_STEPS))
            if self.error(ProductFormula(affordable), samples) <= target:
                best = self._fewest_slices(samples, 2, affordable)
        if largest.max() <= 1:
            return best
        # A slice that turns a qubit by more than π resonates at some inputs. Over a wide range of
        # them, a short sample can miss those.
        fewest = min(2 * math.ceil(angle / math.tau), MAX_TROTTER_STEPS)
        return ProductFormula(max(best.trotter_steps, fewest), best.order)

    def _fewest_slices(self, samples: Samples, order: int, guess: float) -> ProductFormula:
        """Follow the error's power law to the fewest slices that meet the tolerance, within 5%.

        The power lies between ``order`` and 2, which is that of the jumps.
        """
        counts = np.arange(1, MAX_TROTTER_STEPS + 1)  # those that are not ruled out
        if order == 4:  # Once slices pair up, an odd number does worse than the even one below it.
            counts = counts[(counts <= ONE_RULE_SLICES) | (counts % 2 == 0)]
        best, last, power = None, None, float(order)
        while len(counts):
            slices = int(counts[counts >= guess].min(initial=counts[-1]))
            formula = ProductFormula(slices, order)
            error = max(self.error(formula, samples), 1e-300)
            excess = error / (self.margin * self.tolerance)
            if last:
                power = np.clip(math.log(last[1] / error, slices / last[0]), 2, order)
            guess = slices * excess ** (1 / power)
            if excess <= 1:
                best = formula
                counts = counts[(counts >= slices * math.sqrt(excess)) & (counts < slices / 1.05)]
            elif last and max(last[1], error) < 0.1 and guess > 1.2 * MAX_TROTTER_STEPS:
                break  # Two small errors show the law, so the longest circuit need not be built.
            else:
                counts = counts[counts > 1.05 * slices]
            last, guess = (slices, error), min(guess, 8 * slices)
        if best is None:
            least = error * (slices / MAX_TROTTER_STEPS) ** 2
            raise _unreachable(self.tolerance, least / self.margin)
        return best

    def _runner(self, formula: ProductFormula, repeats: float = math.inf) -> SimulatorRunner:
        circuit = step_circuit(self.model, formula.trotter_steps, order=formula.order)
        return self._simulator.runner(Step(self.model, circuit, repeats=repeats), self._observables)

    def _finer(self, formula: ProductFormula) -> SimulatorRunner:
        slices = formula.trotter_steps
        if _FINER * slices > MAX_TROTTER_STEPS:
            raise ValueError(
                f"The error of {slices:,} slices cannot be measured on this engine. Raise the "
                "tolerance, lower dt, or give the backend a number of slices."
            )
        return self._runner(ProductFormula(_FINER * slices, formula.order))


@lru_cache(maxsize=1024)
def _usual(*settings: Any) -> Choice:
    return SliceChooser(*settings).for_uniform_inputs()


def evolutions(model: ReservoirModel) -> list[Evolve]:
    """The stages that slices cut up."""
    return [stage for stage in model.step if isinstance(stage, Evolve)]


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
    return max(1, math.ceil(angle / _SLICE_ANGLE))


def _angle(model: ReservoirModel, inputs: Floats) -> float:
    """A bound on how far one ``Evolve`` turns any qubit, for inputs up to these in size."""
    sizes, angle = np.append(1, model.all_channels(inputs[None], 1.0)), 0.0
    for stage in evolutions(model):
        fields = np.zeros(stage.width)
        for label, coefficients in stage.terms.items():
            fields[list(support(label))] += np.abs(coefficients) @ sizes[: len(coefficients)]
        angle = max(angle, 2 * stage.dt * fields.max())
    return angle


def _count_gates(model: ReservoirModel, formula: ProductFormula) -> int:
    circuit = step_circuit(model, formula.trotter_steps, order=formula.order)
    return int(circuit.num_nonlocal_gates() + circuit.count_ops().get("reset", 0))
