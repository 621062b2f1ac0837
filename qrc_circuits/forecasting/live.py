"""A fitted model at the end of its data: all that forecasting and updating need."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qrc_circuits.checks import Floats
from qrc_circuits.forecasting.dynamics import QuantumDynamics, trace
from qrc_circuits.forecasting.encoding import Encoding, Signal
from qrc_circuits.forecasting.intake import Layout
from qrc_circuits.forecasting.intervals import VOLATILITY_ROWS, Calibration
from qrc_circuits.forecasting.panel import Panel
from qrc_circuits.forecasting.predictor import Predictor, Recipe
from qrc_circuits.learning.bank import ReservoirBank
from qrc_circuits.learning.spending import ClosedLoopGuard

_DIVERGED = 3  # widths of the range of the history


@dataclass(frozen=True, eq=False)
class Forecast:
    """A forecast in the series' units and in the form of the training data.

    Attributes
    ----------
    values, lower, upper
        The forecast and its prediction interval. They are NaN at times of the day, week or year
        at which the series was never observed.
    clipped
        The number of steps at which a fed-back value left the reservoir's input range.
    diverged
        Whether the forecast left the range of the history by more than three times its width.
    """

    values: Any
    lower: Any
    upper: Any
    clipped: int
    diverged: bool


@dataclass(frozen=True, eq=False)
class LiveModel:
    """The last rows of each series, the reservoirs' states there, and what was learned.

    ``extremes`` holds the least and the greatest value seen, as (2, series, target). ``closed``
    marks the points of each series' season that were never observed, and get no forecast.
    """

    bank: ReservoirBank
    layout: Layout
    tail: Panel
    states: list[Any]
    encoding: Encoding
    predictor: Predictor
    calibration: Calibration
    extremes: Floats
    closed: NDArray[np.bool_]

    def forecast(self, future: Sequence[Floats], level: float) -> Forecast:
        """Run the closed loop over ``future``, one block of rows per series."""
        horizon, panel = len(future[0]), self.tail.extended(future)
        origins = panel.starts + self.tail.lengths
        times = self.layout.future([horizon] * len(future))
        if any(getattr(index[-1], "year", 0) > 9000 for index in times):
            raise ValueError(f"{horizon:,} steps would end after the year 9000; lower the horizon.")
        dynamics = None
        if self.predictor.readout is not None:
            dynamics = QuantumDynamics(
                self.bank, guard=ClosedLoopGuard(self.bank.priced_runners, horizon)
            )
        paths = self.predictor.closed_loop(
            Signal(panel, self.encoding), origins, horizon, dynamics, self.states
        )
        phases = (self.tail.offsets + self.tail.lengths)[:, None] + np.arange(horizon)
        paths.values[np.take_along_axis(self.closed, phases % self.closed.shape[1], 1)] = np.nan
        widths = self.calibration.half_widths(panel, origins, horizon, level)
        low, high = self.extremes[:, :, None]
        beyond = np.maximum(low - paths.values, paths.values - high)
        # A series that has touched zero and never gone below it, as sales do, has a floor there.
        floor = np.where(low == 0, 0, -np.inf)
        values, lower, upper = (
            self.layout.wrap(list(np.maximum(paths.values + sign * widths, floor)), times)
            for sign in (0, -1, 1)
        )
        diverged = bool((beyond > _DIVERGED * (high - low) + 1e-9 * np.abs(high)).any())
        return Forecast(values, lower, upper, int(paths.clipped.sum()), diverged)

    def advanced(self, blocks: Sequence[Floats]) -> tuple["LiveModel", list[Floats]]:
        """The model after more rows, and its one-step prediction of each of them."""
        panel = self.tail.extended(blocks)
        signal = Signal(panel, self.encoding)
        resume = list(zip(self.tail.lengths.tolist(), self.states, strict=True))
        run = trace(QuantumDynamics(self.bank), signal, resume=resume)
        rows = panel.rows(self.tail.lengths, panel.lengths)
        lengths = [len(block) for block in blocks]
        predicted = self.predictor.one_step(signal, rows, run.features)
        low, high = extremes_of(panel)
        model = replace(
            self,
            layout=self.layout.advanced(lengths),
            tail=tail_of(panel, self.predictor.recipe),
            states=run.last,
            extremes=np.array(
                [np.minimum(low, self.extremes[0]), np.maximum(high, self.extremes[1])]
            ),
        )
        return model, np.split(predicted, np.cumsum(lengths)[:-1])


def tail_of(panel: Panel, recipe: Recipe) -> Panel:
    """The rows that the recipe and the intervals look back on."""
    return panel.tail(max(recipe.reach, VOLATILITY_ROWS) + 2)


def extremes_of(panel: Panel) -> Floats:
    """The least and the greatest value of each series and target."""
    return np.array([f.reduceat(panel.values, panel.starts) for f in (np.minimum, np.maximum)])
