"""Forecasting: a fitted model at the end of its data, and taking in the rows that follow.

One forecast takes four steps, all in ``LiveModel.forecast``:

1. The closed loop runs on from the last cleaned rows, and from the reservoirs' states there.
2. On a short series, the smoothers' forecasts are averaged in.
3. The intervals are put around it, and all three are clamped.
4. A jump in the last row is allowed for, and the shifts that cleaning took out are added back.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qrc_circuits.checks import Floats
from qrc_circuits.forecasting.cleaning import (
    PROVISIONAL_ROWS,
    Cleaned,
    clean,
    continued,
    level_shifts,
)
from qrc_circuits.forecasting.encoding import EncodedStack, Encoding
from qrc_circuits.forecasting.features import States, trace
from qrc_circuits.forecasting.intake import DataForm
from qrc_circuits.forecasting.intervals import VOLATILITY_ROWS, Calibration, Limits
from qrc_circuits.forecasting.lining_up import Addition
from qrc_circuits.forecasting.prediction import Predictor, closed_loops
from qrc_circuits.forecasting.smoothing import Average
from qrc_circuits.forecasting.stack import Stack
from qrc_circuits.learning.bank import ReservoirBank
from qrc_circuits.learning.spending import ClosedLoopGuard
from qrc_circuits.series.calendar import future_index
from qrc_circuits.series.frames import series_title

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
        Whether the forecast went far outside the range of the history, or was held back from it.
    floored
        The number of values that were raised to 0, as the series was never negative.
    """

    values: Any
    lower: Any
    upper: Any
    clipped: int
    diverged: bool
    floored: int


@dataclass(frozen=True, eq=False)
class LiveModel:
    """The last rows of each series, the reservoirs' states there, and what was learned.

    Attributes
    ----------
    given, tail
        The last rows, as they were given and as they were cleaned.
    period, jump_limits
        The season and the limits (series, target) with which new rows are cleaned.
    bank, states
        The reservoirs and their states after each series, if the predictor reads them.
    average
        The smoothers, or ``None`` if the predictor stands alone.
    never_negative
        By series and target, whether forecasts have a floor at 0.
    floors_inputs
        Whether that floor also holds for what the closed loop feeds the reservoirs.
    closed
        The points (series, phase) of the season that were never observed, and get no forecast.
    """

    form: DataForm
    given: Stack
    tail: Stack
    period: int
    jump_limits: Floats
    encoding: Encoding
    predictor: Predictor
    calibration: Calibration
    limits: Limits
    never_negative: NDArray[np.bool_]
    closed: NDArray[np.bool_]
    bank: ReservoirBank | None = None
    states: States = ()
    average: Average | None = None
    floors_inputs: bool = True

    def forecast(self, future: Sequence[Floats], level: float, allow_negative: bool) -> Forecast:
        """Run the closed loop over ``future``, one block of rows (step, column) per series."""
        horizon = len(future[0])
        stack = self.tail.extended(future)
        origins = stack.starts + self.tail.lengths
        series = stack.series[origins]
        times = [future_index(index, horizon) for index in self.form.indexes]
        if any(getattr(index[-1], "year", 0) > 9000 for index in times):
            raise ValueError(f"{horizon:,} steps would end after the year 9000; lower the horizon.")
        shift = self.shift
        # The loop runs at the cleaned level, where the given level's 0 lies at −shift.
        floor = np.where(self.never_negative & (not allow_negative), -shift, -np.inf)
        bank = self.bank
        values, n_clipped = closed_loops(
            [self.predictor],
            EncodedStack(stack, self.encoding),
            [origins],
            horizon,
            bank,
            self.states,
            floor if self.floors_inputs else -np.inf,
            ClosedLoopGuard(bank.priced_runners, horizon) if bank else None,
        )
        if self.average:
            values = self.average.forecasts(stack, origins, values)
        # Times at which a series was never observed get no forecast.
        phases = stack.phase[origins, None] + np.arange(horizon)
        values[self.closed[series[:, None], phases % self.closed.shape[1]]] = np.nan

        limits = self.limits
        recent, _, lasting = self.recent
        below, above = self.calibration.widths(recent, values, level)
        held = limits.clamp(values, series, floor)
        curves = limits.clamp(np.array([held, held - below, held + above]), series, floor)
        # A jump in the last row may yet prove to be the new level, so the interval reaches both.
        jump = self.last_jump
        moves = np.array([lasting * jump, jump.clip(max=0), jump.clip(min=0)])
        curves = np.maximum(curves + moves[:, :, None], floor[:, None]) + shift[:, None]
        middle, lower, upper = (self.form.wrap(curve, times) for curve in curves)
        follows_trend = self.predictor.linear_form.follows_trend or stack.has_covariates
        # A bounded series is judged before its clamp, as being held back is what is warned of.
        diverged = limits.are_far_outside(
            np.where(limits.bounded[:, None], values, held),
            follows_trend=follows_trend or bool(self.average),
        )
        n_floored = np.count_nonzero(values < floor[:, None])
        return Forecast(middle, lower, upper, n_clipped, diverged, int(n_floored))

    @property
    def shift(self) -> Floats:
        """The sum of all shifts of level, by series and target."""
        return level_shifts(self.given, self.tail)[self.tail.last_rows]

    @cached_property
    def recent(self) -> Cleaned:
        """The last rows, cleaned anew, since a later row may show that a settled one was odd."""
        return clean(self.given, self.period, self.jump_limits)

    @property
    def last_jump(self) -> Floats:
        """By series and target, how far the last row lies off if it was taken for a spike, or 0."""
        given = self.given
        recent = self.recent.stack
        return (given.values - recent.values - level_shifts(given, recent))[given.last_rows]

    def advanced(self, addition: Addition) -> tuple["LiveModel", Floats]:
        """The model after more rows, and its one-step prediction of the new ones, end to end."""
        old = self.given
        bank = self.bank
        n_revised = addition.n_revised
        # Given rows from before the kept ones are of use only to warm the reservoirs up.
        offsets = old.offsets + old.lengths - list(map(len, addition.kept))
        known = Stack(addition.kept, old.n_targets, offsets)
        known = known.tail(np.maximum(old.lengths, _WARM_UP_ROWS if bank else 0))
        n_known = known.lengths
        given = known.extended(addition.new)
        settled = np.clip(n_known - n_revised, 1, n_known - PROVISIONAL_ROWS)
        settled[n_known > old.lengths] = 0  # With earlier rows in front, all are cleaned anew.
        stack = continued(self.tail, clean(given, self.period, self.jump_limits).stack, settled)
        encoded = EncodedStack(stack, self.encoding)
        features = None
        states = self.states
        if bank:
            # After a revision, the reservoirs run over the known rows again, from rest.
            states = list(states)
            for number in np.flatnonzero(n_revised).tolist():
                self._require_rerun(bank, number, n_known[number])
                states[number] = None
            first = np.where(n_revised, 0, n_known)
            run = trace(bank, encoded, first, stack.lengths, states=states)
            features = run.features
            states = run.last
        rows = stack.rows(n_known, stack.lengths)
        predicted = self.predictor.one_step(encoded, rows, features, bank)
        if self.average:
            predicted = self.average.forecasts(stack, rows, predicted)
        model = replace(
            self,
            form=addition.form,
            given=given,
            tail=stack,
            states=states,
            limits=self.limits.widened(stack),
            never_negative=self.never_negative & never_negative(given),
        )
        return model.shortened(), predicted[:, 0] + level_shifts(given, stack)[rows - 1]

    def shortened(self) -> "LiveModel":
        """The model with only the rows that forecasts, intervals and revisions look back on."""
        form = self.predictor.linear_form
        n_rows = max(form.reach, VOLATILITY_ROWS) + 2
        if self.bank:
            n_rows = max(n_rows, _WARM_UP_ROWS + form.trend.lag)
        return replace(
            self,
            given=self.given.tail(n_rows),
            tail=self.tail.tail(n_rows),
            average=self.average and self.average.for_tail(self.tail, n_rows),
        )

    def _require_rerun(self, bank: ReservoirBank, number: int, n_known: int) -> None:
        """Refuse a revision of a series, unless the reservoirs can run over its rows again."""
        title = series_title(self.form.names[number])
        if bank.capabilities.spends:
            raise ValueError(
                f"{title} revises rows seen, and the device would have to run them all again. "
                "Give the new rows alone, or fit a new model."
            )
        if n_known < min(_WARM_UP_ROWS, self.form.lengths[number]):
            raise ValueError(
                f"{title} revises rows seen, and this model holds too few to run the reservoirs "
                "over them again. Give the whole series so far."
            )


def never_negative(given: Stack) -> NDArray[np.bool_]:
    """By series and target, whether no value is below 0."""
    return given.extremes(given.values)[0] >= 0
