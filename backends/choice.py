"""Choosing a circuit for the inputs that it will see, and holding later runs to that choice.

A circuit's error grows with the size of the inputs, and the spread that it is set against shrinks
where they are calm. So it is measured on two stretches of a run: one of median liveliness, and the
one with the farthest input. Inputs like those that were measured already are not measured again.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import ClassVar

import numpy as np

from qrc_circuits.backends.accuracy import Probe, Sample
from qrc_circuits.backends.engines.dense import StepSimulator
from qrc_circuits.checks import Floats
from qrc_circuits.circuits.trotter import ProductFormula
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import ObservableSet

_FEWEST_ROWS = 32  # A shorter run has too few rows after a washout to show a spread.
_MOST_ROWS = 2048  # A longer run is described by so many evenly spaced rows.
_MOST_STRETCHES = 64  # and searched at so many places
_OVERHANG = 0.05  # the share of a measured range by which inputs may leave it unmeasured
_LATER_SLACK = 0.4  # how unlike the measured inputs a later run's may be, as it may miss by twice


@dataclass(frozen=True, eq=False)
class Habit:
    """How inputs behave, by channel: their mean, their spread and their correlation in time."""

    mean: Floats
    std: Floats
    correlation: Floats

    @classmethod
    def of(cls, inputs: Floats) -> "Habit":
        """Describe inputs of shape (time, channel)."""
        stride = math.ceil(len(inputs) / _MOST_ROWS)
        later, earlier = inputs[1::stride], inputs[:-1:stride]
        mean, variance = later.mean(axis=0), later.var(axis=0)
        lagged = np.mean((later - mean) * (earlier - mean), axis=0)
        return cls(mean, np.sqrt(variance), lagged / np.maximum(variance, 1e-300))

    def fits(self, inputs: Floats, least_slack: float = 0.0) -> bool:
        """Whether ``inputs`` are as lively as these, to within four standard errors."""
        other = Habit.of(inputs)
        slack = max(4 / math.sqrt(min(len(inputs), _MOST_ROWS)), least_slack)
        same_mean = np.abs(other.mean - self.mean) <= slack * self.std
        same_pace = np.abs(other.correlation - self.correlation) <= slack
        return bool((same_mean & same_pace & (other.std >= (1 - slack / 2) * self.std)).all())


@dataclass(frozen=True, eq=False)
class Choice:
    """A circuit, and what it was measured on.

    Attributes
    ----------
    low, high, habit
        The range of each channel in which it holds, and how the inputs behaved.
    spread
        The features' RMS spread under those inputs.
    rows
        The length of a measured stretch, and of the washout before it.
    error
        The RMS error over the spread, if it was measured for this very circuit.
    """

    formula: ProductFormula
    low: Floats
    high: Floats
    habit: Habit
    spread: float
    rows: int
    error: float | None

    def covers(self, inputs: Floats) -> bool:
        """Whether every input is in its range."""
        return not (np.count_nonzero(inputs < self.low) or np.count_nonzero(inputs > self.high))

    def widened(self, inputs: Floats) -> "Choice":
        """The same choice, after it held for these inputs too."""
        low, high = inputs.min(axis=0), inputs.max(axis=0)
        overhang = _OVERHANG * (np.maximum(high, self.high) - np.minimum(low, self.low))
        low = np.where(low < self.low, low - overhang, self.low)
        return replace(self, low=low, high=np.where(high > self.high, high + overhang, self.high))


@dataclass(frozen=True)
class Chooser:
    """Chooses and confirms the circuits of one model. ``order`` allows only that order.

    Candidates run on ``simulator``, which has no shots.
    """

    probe_class: ClassVar[type[Probe]] = Probe

    model: ReservoirModel
    observables: ObservableSet
    tolerance: float
    order: int | None
    simulator: StepSimulator

    @property
    def usual(self) -> Choice:
        """The choice before any input is known."""
        return _remembered(self)

    def choose_for_uniform(self) -> Choice:
        """The cheapest circuit that meets the tolerance for uniform inputs in [0, 1]."""
        uniform = self.model.random_inputs(4096, np.random.default_rng(0))
        habit, far = Habit.of(uniform), np.full(self.model.n_inputs, np.inf)
        if not self.probe_class.is_needed(self.model, self.simulator):
            return Choice(ProductFormula(1, self.order or 2), -far, far, habit, 1.0, 1, None)
        probe = self._probe()
        sample = probe.uniform_sample()
        formula = probe.cheapest([sample], self.tolerance, self.order)
        measured = sample.spread, len(sample.exact), probe.errors.get(formula)
        return Choice(formula, habit.mean, habit.mean, habit, *measured).widened(uniform)

    def _probe(self) -> Probe:
        return self.probe_class(self.model, self.observables, self.simulator)

    def choose(self, inputs: Floats) -> Choice:
        """The usual circuit if it meets the tolerance on ``inputs``, or the cheapest that does."""
        choice = self.usual
        is_new = self._shows_spread(inputs) and not choice.habit.fits(inputs)
        if not is_new and choice.covers(inputs):
            return choice
        probe = self._probe()
        samples = _samples(probe, choice, inputs, is_new)
        if probe.error(choice.formula, samples) > probe.margin * self.tolerance:
            choice = replace(choice, formula=probe.cheapest(samples, self.tolerance, self.order))
        choice = replace(choice, error=probe.errors.get(choice.formula))
        if is_new:
            choice = replace(choice, habit=Habit.of(inputs), spread=samples[0].spread)
        return choice.widened(inputs)

    def confirm(self, choice: Choice, inputs: Floats, stands_alone: bool) -> Choice:
        """Refuse later inputs on which ``choice`` would miss the tolerance by more than its slack.

        Inputs that ``stands_alone`` are judged by their own spread. Others are part of something
        longer, whose spread is at least that of ``choice``.
        """
        is_new = stands_alone and self._shows_spread(inputs)
        is_new = is_new and not choice.habit.fits(inputs, _LATER_SLACK)
        if not is_new and choice.covers(inputs):
            return choice
        probe = self._probe()
        error = probe.error(choice.formula, _samples(probe, choice, inputs, is_new))
        if error > probe.slack * self.tolerance:
            raise ValueError(
                f"The circuit in use ({choice.formula}) was chosen for other inputs. On these, "
                f"from {inputs.min():.3g} to {inputs.max():.3g}, its error is {error:.2g} of the "
                f"features' spread, against tolerance={self.tolerance:g}. Compile the model again "
                "and run such inputs first, or fit the estimator on data that include them. To "
                "keep one circuit whatever its error, give the backend a number of slices, and a "
                "tensor network a bond."
            )
        return choice.widened(inputs)

    def _shows_spread(self, inputs: Floats) -> bool:
        return len(inputs) >= _FEWEST_ROWS and self.probe_class.is_needed(
            self.model, self.simulator
        )


_remembered = lru_cache(maxsize=1024)(Chooser.choose_for_uniform)


def _samples(probe: Probe, choice: Choice, inputs: Floats, is_new: bool) -> list[Sample]:
    """A stretch of median liveliness if the inputs are new, and that of the farthest if needed."""
    rows = min(choice.rows, max(1, len(inputs) // 2))

    def stretch(first: int) -> Floats:
        """The rows from ``first`` on and their washout, padded with the first input."""
        return inputs[np.maximum(np.arange(first - choice.rows, first + rows), 0)]

    samples, spread = [], choice.spread
    if is_new:
        count = min(len(inputs) // rows, _MOST_STRETCHES)
        firsts = np.linspace(0, len(inputs) - rows, count, dtype=int)
        liveliness = [inputs[first : first + rows].var(axis=0).sum() for first in firsts]
        calm = stretch(firsts[np.argsort(liveliness, kind="stable")[(count - 1) // 2]])
        varies = np.ptp(calm[-rows:], axis=0).any()  # Constant inputs give no spread of their own.
        samples.append(probe.sample(calm, rows, 0.0 if varies else spread))
        spread = samples[0].spread
    if not choice.covers(inputs):
        farthest = np.maximum(choice.low - inputs, inputs - choice.high).max(axis=1).argmax()
        samples.append(probe.sample(stretch(min(farthest, len(inputs) - rows)), rows, spread))
    return samples
