"""Choosing a circuit for the inputs that it will see, and holding later runs to that choice.

A circuit's error grows with the size of the inputs, and the spread that it is set against shrinks
where they are calm. So it is measured on two stretches of a run: a typically calm one, and the one
with the farthest input. Inputs like those that were measured already are not measured again.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from qrc_circuits.checks import Floats
from qrc_circuits.circuits.trotter import ProductFormula
from qrc_circuits.physics.model import ReservoirModel

FLAT_SPREAD = 0.01
"""The spread that stands in for that of features which do not vary."""

_FLAT = 1e-9  # a smaller spread is round-off
# A sample's steps, and its work in nanoseconds unless the reservoir is slow to forget.
_FEWEST_STEPS, _USUAL_STEPS, _MOST_STEPS = 64, 300, 4000
_USUAL_WORK = 3e7
_MOST_ROWS = 2048  # A longer run is described by so many evenly spaced rows,
_MOST_STRETCHES = 64  # and searched at so many places.
_OVERHANG = 0.05  # the share of a measured range by which inputs may leave it unmeasured
_LATER_ROWS = 32  # A shorter later run may be a calm piece of inputs that were measured.
_LATER_SLACK = 0.2  # how unlike the measured inputs a later run's may be, as it may miss by twice


@dataclass(frozen=True, eq=False)
class Sample:
    """A short run to measure circuits on.

    Attributes
    ----------
    inputs
        Shape (time, channel). All but the last ``len(exact)`` rows are washout.
    exact
        The reference's features at those last rows.
    spread
        What the RMS error there is divided by.
    errors
        Where a chooser may keep the error of each circuit that it has measured on it.
    """

    inputs: Floats
    exact: Floats
    spread: float
    errors: dict[ProductFormula, float] = field(default_factory=dict)


Samples: TypeAlias = tuple[Sample, ...]


@dataclass(frozen=True, eq=False)
class Choice:
    """A circuit, and what it was measured on.

    Attributes
    ----------
    low, high
        The range of each channel in which it holds.
    habit, spread
        How the inputs behaved, as ``_habit`` describes it, and the features' RMS spread under them.
    rows
        The length of a measured stretch, and of the washout before it.
    error
        The RMS error over the spread, if its chooser estimates that.
    """

    formula: ProductFormula
    low: Floats
    high: Floats
    habit: Floats
    spread: float
    rows: int
    error: float | None

    def covers(self, inputs: Floats) -> bool:
        """Whether every input is in its range."""
        return not np.count_nonzero((inputs < self.low) | (inputs > self.high))

    def fits(self, inputs: Floats, least_slack: float) -> bool:
        """Whether ``inputs`` have its habit, to within four standard errors or ``least_slack``."""
        slack = max(2 / math.sqrt(min(len(inputs), _MOST_ROWS)), least_slack)
        return bool(np.all(np.abs(_habit(inputs) - self.habit) <= slack * self.habit[0]))

    def widened(self, inputs: Floats) -> "Choice":
        """The same choice, after it held for these inputs too."""
        overhang = _OVERHANG * (self.high - self.low)
        low = np.minimum(self.low, inputs.min(axis=0) - overhang)
        return replace(self, low=low, high=np.maximum(self.high, inputs.max(axis=0) + overhang))


class Chooser(ABC):
    """Keeps the circuit of one model within ``tolerance`` on the inputs that it is told to expect.

    This class picks what to measure on. A subclass says how, and which circuits there are.

    Attributes
    ----------
    choice
        The one in force. It is ``None`` before the first inputs, when ``usual`` serves.
    margin, slack
        The shares of the tolerance that the error may take when a circuit is chosen, and later.
    most_work
        The nanoseconds that one sample may take, if the reservoir is slow to forget.
    may_change
        Whether later inputs get another circuit where they would otherwise be refused.
    """

    margin, slack, most_work = 0.85, 2, 3e8
    may_change = False
    choice: Choice | None = None

    def __init__(self, model: ReservoirModel, tolerance: float) -> None:
        self.model, self.tolerance = model, tolerance

    @property
    @abstractmethod
    def work(self) -> float:
        """The nanoseconds of one step of ``features``."""

    @abstractmethod
    def features(self, inputs: Floats) -> Floats:
        """The reference's features from |0…0⟩. They show the spread, and how soon it forgets."""

    @abstractmethod
    def error(self, formula: ProductFormula, samples: Samples) -> float:
        """A circuit's RMS error over the spread, on the sample where that is largest."""

    @abstractmethod
    def cheapest(self, samples: Samples) -> ProductFormula:
        """The cheapest circuit whose error is within ``margin`` times the tolerance."""

    def estimate(self, formula: ProductFormula, samples: Samples) -> float | None:
        """The error to report of a circuit that was chosen on these samples, if any."""
        return None

    @cached_property
    def usual(self) -> Choice:
        """The choice before any input is known."""
        return self.for_uniform_inputs()

    def for_uniform_inputs(self) -> Choice:
        """The cheapest circuit that meets the tolerance for uniform inputs in [0, 1]."""
        sample = self._uniform_sample()
        formula = self.cheapest((sample,))
        inputs = self.model.random_inputs(4096, np.random.default_rng(0))
        low, high, error = inputs.min(axis=0), inputs.max(axis=0), self.estimate(formula, (sample,))
        choice = Choice(formula, low, high, _habit(inputs), sample.spread, len(sample.exact), error)
        return choice.widened(inputs)

    def expect(self, inputs: Floats, steps_before: float = 0) -> Choice:
        """Choose for the first inputs, and refuse later ones on which that choice would miss.

        Later inputs that are fewer than the ``steps_before`` them are part of something longer,
        and are judged by its spread.
        """
        choice, is_free = self.choice or self.usual, self.choice is None or self.may_change
        stands_alone = self.choice is None or len(inputs) > max(steps_before, _LATER_ROWS)
        is_new = stands_alone and not choice.fits(inputs, 0 if is_free else _LATER_SLACK)
        if is_new or not choice.covers(inputs):
            samples, formula = self._samples(choice, inputs, is_new), choice.formula
            error = self.error(formula, samples)
            if is_free:
                if error > self.margin * self.tolerance:
                    formula = self.cheapest(samples)
                choice = replace(choice, formula=formula, error=self.estimate(formula, samples))
                if is_new:
                    choice = replace(choice, habit=_habit(inputs), spread=samples[0].spread)
            elif error > self.slack * self.tolerance:
                raise ValueError(
                    f"The circuit in use ({formula}) was chosen for other inputs. On these, from "
                    f"{inputs.min():.3g} to {inputs.max():.3g}, its error is {error:.2g} of the "
                    f"features' spread, against tolerance={self.tolerance:g}. Compile the model "
                    "again and run such inputs first, or fit the estimator on data that include "
                    "them. To keep one circuit whatever its error, give the backend a number of "
                    "slices, and a tensor network a bond."
                )
            choice = choice.widened(inputs)
        self.choice = choice
        return choice

    def _uniform_sample(self) -> Sample:
        """Random inputs: twice as many as it takes to forget, within limits."""
        model, work, rng = self.model, self.work, np.random.default_rng(0)
        steps = max(min(int(_USUAL_WORK / work), _USUAL_STEPS), _FEWEST_STEPS)
        steps = max(steps, 8 * model.history_length)
        while True:
            inputs, others = model.random_inputs(steps, rng), model.random_inputs(steps, rng)
            late, longer = slice(steps // 2, steps), 3 * steps
            is_longest = longer > min(_MOST_STEPS, self.most_work / work)
            exact = self.features(inputs)[late]
            # The gap between two runs shows what the inputs do, even if the start is remembered.
            # If the other run goes on with the same inputs, what is left of the gap is remembered.
            other = self.features(others if is_longest else np.vstack([others, inputs]))
            spread = rms(exact - other[late]) / math.sqrt(2)
            if is_longest or rms(exact - other[steps:][late]) < max(spread / 3, _FLAT):
                return Sample(inputs, exact, _unless_flat(spread))
            steps = longer

    def _samples(self, choice: Choice, inputs: Floats, is_new: bool) -> Samples:
        """A calm stretch if the inputs are new, and that of the farthest if it is out of range."""
        rows = min(choice.rows, max(1, len(inputs) // 2))

        def sample(first: int, least_spread: float) -> Sample:
            """The rows from ``first`` on, after a washout that is padded with the first input."""
            own = inputs[np.maximum(np.arange(first - choice.rows, first + rows), 0)]
            exact = self.features(own)[-rows:]
            # A run at their mean shows what is left of the start, which is no spread.
            steady = np.full_like(own, own[-rows:].mean(axis=0))
            response = exact - self.features(steady)[-rows:]
            spread = max(math.sqrt(response.var(axis=0).mean()), least_spread)
            return Sample(own, exact, _unless_flat(spread))

        samples, spread = [], choice.spread
        if is_new:
            first, liveliness = _calm_stretch(inputs, rows)
            # Constant inputs give no spread of their own.
            samples.append(sample(first, 0 if liveliness else spread))
            spread = samples[0].spread
        if not choice.covers(inputs):
            farthest = np.maximum(choice.low - inputs, inputs - choice.high).max(axis=1).argmax()
            samples.append(sample(min(int(farthest), len(inputs) - rows), spread))
        return tuple(samples)


def rms(values: Floats) -> float:
    """The root of the mean square."""
    return math.sqrt(np.mean(values**2))


def _unless_flat(spread: float) -> float:
    return spread if spread > _FLAT else FLAT_SPREAD


def _habit(inputs: Floats) -> Floats:
    """By channel: the inputs' standard deviation σ, their mean, and the size of their changes.

    The last two are halved, so that over n rows each has a standard error of about σ / (2 √n).
    """
    times = np.arange(0, len(inputs), math.ceil(len(inputs) / _MOST_ROWS))
    rows = inputs[times]
    changes = rows - inputs[times - 1]
    return np.array([rows.std(axis=0), rows.mean(axis=0) / 2, changes.std(axis=0) / 2])


def _calm_stretch(inputs: Floats, rows: int) -> tuple[int, float]:
    """The first row and the variance of a stretch that is as calm as the run is typically.

    That is the median, which ignores bursts, or the mean of the later half if the run dies down.
    """
    count = min(len(inputs) // rows, _MOST_STRETCHES)
    firsts = np.linspace(0, len(inputs) - rows, count, dtype=int)
    # Taken from its first row, a constant stretch has no round-off.
    variances = np.array([(inputs[at : at + rows] - inputs[at]).var(axis=0).sum() for at in firsts])
    typical = min(np.median(variances), variances[count // 2 :].mean())
    at = np.where(variances <= typical, variances, -1).argmax()
    return firsts[at], variances[at]
