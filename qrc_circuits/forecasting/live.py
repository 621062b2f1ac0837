"""A fitted model at the end of its data: all that forecasting and updating need."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qrc_circuits.checks import Floats
from qrc_circuits.execution import State
from qrc_circuits.forecasting.dynamics import QuantumDynamics, trace
from qrc_circuits.forecasting.encoding import EncodedPanel, Encoding
from qrc_circuits.forecasting.form import DataForm, series_title
from qrc_circuits.forecasting.intake import Addition
from qrc_circuits.forecasting.intervals import VOLATILITY_ROWS, Calibration
from qrc_circuits.forecasting.panel import Panel
from qrc_circuits.forecasting.predictor import Predictor
from qrc_circuits.learning.bank import ReservoirBank
from qrc_circuits.learning.spending import ClosedLoopGuard

_DIVERGED = 3  # widths of the range of the history
_WARM_UP_ROWS = 300  # from rest, these bring the reservoirs to their state again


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
class LiveReservoirs:
    """The reservoirs, and their states at the end of each series."""

    bank: ReservoirBank
    states: list[tuple[State, ...]]


@dataclass(frozen=True, eq=False)
class LiveModel:
    """The last rows of each series, the reservoirs' states there, and what was learned.

    ``extremes`` holds the least and the greatest value seen, as (2, series, target). ``closed``
    marks the points of each series' season that were never observed, and get no forecast.
    ``reservoirs`` is ``None`` if nothing reads them.
    """

    form: DataForm
    tail: Panel
    reservoirs: LiveReservoirs | None
    encoding: Encoding
    predictor: Predictor
    calibration: Calibration
    extremes: Floats
    closed: NDArray[np.bool_]

    def forecast(self, future: Sequence[Floats], level: float) -> Forecast:
        """Run the closed loop over ``future``, one block of rows per series."""
        horizon, panel = len(future[0]), self.tail.extended(future)
        origins = panel.starts + self.tail.lengths
        times = self.form.future([horizon] * len(future))
        if any(getattr(index[-1], "year", 0) > 9000 for index in times):
            raise ValueError(f"{horizon:,} steps would end after the year 9000; lower the horizon.")
        dynamics, states = None, []
        if self.reservoirs is not None:
            bank, states = self.reservoirs.bank, self.reservoirs.states
            dynamics = QuantumDynamics(bank, guard=ClosedLoopGuard(bank.priced_runners, horizon))
        paths = self.predictor.closed_loop(
            EncodedPanel(panel, self.encoding), origins, horizon, dynamics, states
        )
        phases = (self.tail.offsets + self.tail.lengths)[:, None] + np.arange(horizon)
        paths.values[np.take_along_axis(self.closed, phases % self.closed.shape[1], 1)] = np.nan
        widths = self.calibration.half_widths(panel, origins, horizon, level)
        low, high = self.extremes[:, :, None]
        beyond = np.maximum(low - paths.values, paths.values - high)
        # A series that has touched zero and never gone below it, as sales do, has a floor there.
        floor = np.where(low == 0, 0, -np.inf)
        values, lower, upper = (
            self.form.wrap(list(np.maximum(paths.values + sign * widths, floor)), times)
            for sign in (0, -1, 1)
        )
        diverged = bool((beyond > _DIVERGED * (high - low) + 1e-9 * np.abs(high)).any())
        return Forecast(values, lower, upper, int(paths.clipped.sum()), diverged)

    def advanced(self, additions: Sequence[Addition]) -> tuple["LiveModel", list[Floats]]:
        """The model after more rows, and its one-step prediction of each of the new ones."""
        pairs = zip(self.tail.parts(), additions, strict=True)
        known = [stored if one.revised is None else one.revised for stored, one in pairs]
        n_known = np.array([len(rows) for rows in known])
        offsets = self.tail.offsets + self.tail.lengths - n_known
        panel = Panel.join(known, self.tail.n_targets, offsets)
        panel = panel.extended([one.new for one in additions])
        encoded = EncodedPanel(panel, self.encoding)
        reservoirs, features = self.reservoirs, None
        if reservoirs is not None:
            resume = [self._resume(reservoirs, k, one) for k, one in enumerate(additions)]
            run = trace(QuantumDynamics(reservoirs.bank), encoded, resume=resume)
            reservoirs, features = replace(reservoirs, states=run.last), run.features
        predicted = self.predictor.one_step(encoded, panel.rows(n_known, panel.lengths), features)
        lengths = [len(one.new) for one in additions]
        low, high = extremes_of(panel)
        model = replace(
            self,
            form=self.form.advanced(lengths, [one.next_label for one in additions]),
            tail=tail_of(panel, self.predictor),
            reservoirs=reservoirs,
            extremes=np.array(
                [np.minimum(low, self.extremes[0]), np.maximum(high, self.extremes[1])]
            ),
        )
        return model, np.split(predicted, np.cumsum(lengths)[:-1])

    def _resume(
        self, reservoirs: LiveReservoirs, number: int, addition: Addition
    ) -> tuple[int, tuple[State, ...] | None]:
        """Where one series' run goes on. After a revision, that is from rest."""
        if addition.revised is None:
            return int(self.tail.lengths[number]), reservoirs.states[number]
        title = series_title(self.form.names[number])
        if reservoirs.bank.capabilities.spends:
            raise ValueError(
                f"{title} revises rows seen, and the device would have to run them all again. "
                "Give the new rows alone, or fit a new model."
            )
        if len(addition.revised) < min(_WARM_UP_ROWS, self.form.lengths[number]):
            raise ValueError(
                f"{title} revises rows seen, and this model holds too few to run the reservoirs "
                "over them again. Give the whole series so far."
            )
        return 0, None


def tail_of(panel: Panel, predictor: Predictor) -> Panel:
    """The rows that the recipe, the intervals and a revision look back on."""
    looked_back = max(predictor.recipe.reach, VOLATILITY_ROWS) + 2
    if predictor.readout is None:
        return panel.tail(looked_back)
    return panel.tail(max(looked_back, _WARM_UP_ROWS + predictor.recipe.trend.lag))


def extremes_of(panel: Panel) -> Floats:
    """The least and the greatest value of each series and target."""
    return np.array([f.reduceat(panel.values, panel.starts) for f in (np.minimum, np.maximum)])
