"""Forecasting: a fitted model at the end of its data, and taking in the rows that follow.

One forecast takes four steps, all in ``LiveModel.forecast``:

1. The closed loop runs on from the last cleaned rows, and from the reservoirs' states there.
2. On a short series, the smoothers' forecasts are averaged in.
3. The intervals are put around it, and all three are clamped.
4. The shifts of level that cleaning took out are added back.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qrc_circuits.checks import Floats
from qrc_circuits.forecasting.cleaning import PROVISIONAL_ROWS, clean, continued, level_shifts
from qrc_circuits.forecasting.encoding import EncodedStack, Encoding
from qrc_circuits.forecasting.features import QuantumDynamics, States, trace
from qrc_circuits.forecasting.intake import KEPT_TIMES, DataForm
from qrc_circuits.forecasting.intervals import VOLATILITY_ROWS, Calibration, Limits
from qrc_circuits.forecasting.lining_up import Addition
from qrc_circuits.forecasting.prediction import Predictor, closed_loops
from qrc_circuits.forecasting.smoothing import Average
from qrc_circuits.forecasting.stack import Stack
from qrc_circuits.learning.bank import ReservoirBank
from qrc_circuits.learning.spending import ClosedLoopGuard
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
        horizon, stack = len(future[0]), self.tail.extended(future)
        origins, series = stack.starts + self.tail.lengths, np.arange(len(future))
        times = self.form.future([horizon] * len(future))
        if any(getattr(index[-1], "year", 0) > 9000 for index in times):
            raise ValueError(f"{horizon:,} steps would end after the year 9000; lower the horizon.")
        shift, doubt = self.shift, self.last_spike
        # The loop runs at the cleaned level, where the given level's 0 lies at −shift.
        floor = np.where(self.never_negative & (not allow_negative), -shift, -np.inf)
        dynamics = None
        if self.bank:
            guard = ClosedLoopGuard(self.bank.priced_runners, horizon)
            dynamics = QuantumDynamics(self.bank, guard=guard)
        values, clipped = closed_loops(
            [self.predictor],
            EncodedStack(stack, self.encoding),
            [origins],
            horizon,
            dynamics,
            self.states,
            floor if self.floors_inputs else None,
        )
        if self.average:
            values = self.average.forecasts(stack, origins, values)
        # Times at which a series was never observed get no forecast.
        phases = stack.phase[origins, None] + np.arange(horizon)
        values[self.closed[series[:, None], phases % self.closed.shape[1]]] = np.nan

        below, above = self.calibration.widths(self.recent, values, level)
        middle = self.limits.clamp(values, series, floor)
        lower, upper = (self.limits.clamp(middle + w, series, floor) for w in (-below, above))
        # If the last row was taken for a spike, it may yet prove to be the new level.
        lower = np.maximum(lower + np.minimum(doubt, 0)[:, None], floor[:, None])
        upper = upper + np.maximum(doubt, 0)[:, None]
        curves = [self.form.wrap(one + shift[:, None], times) for one in (middle, lower, upper)]
        follows_trend = self.predictor.linear_form.follows_trend or stack.has_covariates
        # A bounded series is judged before its clamp, as being held back is what is warned of.
        diverged = self.limits.are_far_outside(
            np.where(self.limits.bounded[:, None], values, middle),
            follows_trend=follows_trend or bool(self.average),
        )
        floored = int((values < floor[:, None]).sum())
        return Forecast(curves[0], curves[1], curves[2], int(clipped.sum()), diverged, floored)

    @cached_property
    def shift(self) -> Floats:
        """The sum of all shifts of level, by series and target."""
        return level_shifts(self.given, self.tail)[self.tail.last_rows]

    @cached_property
    def recent(self) -> Stack:
        """The last rows, cleaned anew, since a later row may show that a settled one was odd."""
        return clean(self.given, self.period, self.jump_limits)[0]

    @property
    def last_spike(self) -> Floats:
        """The size of a spike in the last row, or 0, by series and target."""
        jumps = self.given.values - self.recent.values - level_shifts(self.given, self.recent)
        last = self.tail.last_rows
        return np.where(np.isnan(self.recent.truth[last]), jumps[last], 0)

    def advanced(self, additions: Sequence[Addition]) -> tuple["LiveModel", list[Floats]]:
        """The model after more rows, and its one-step prediction of each of the new ones."""
        known, lengths = self._known_rows(additions), [len(one.new) for one in additions]
        n_known, n_revised = known.lengths, np.array([one.n_revised for one in additions])
        given = known.extended([one.new for one in additions])
        settled = np.clip(n_known - n_revised, 1, n_known - PROVISIONAL_ROWS)
        settled[n_known > self.tail.lengths] = (
            0  # With earlier rows in front, all are cleaned anew.
        )
        stack = continued(self.tail, clean(given, self.period, self.jump_limits)[0], settled)
        encoded = EncodedStack(stack, self.encoding)
        dynamics, features, states = None, None, self.states
        if self.bank:
            # After a revision, the reservoirs run over the known rows again, from rest.
            for number in np.flatnonzero(n_revised).tolist():
                self._require_rerun(self.bank, number, n_known[number])
            states = [None if n else state for n, state in zip(n_revised, states, strict=True)]
            dynamics = QuantumDynamics(self.bank)
            run = trace(dynamics, encoded, first=np.where(n_revised, 0, n_known), states=states)
            features, states = run.features, run.last
        rows = stack.rows(n_known, stack.lengths)
        predicted = self.predictor.one_step(encoded, rows, features, dynamics)
        if self.average:
            predicted = self.average.one_step(stack, rows, predicted)
        predicted = predicted + level_shifts(given, stack)[rows - 1]
        futures = zip(self.form.indexes, self.form.future(lengths), strict=True)
        form = replace(
            self.form,
            indexes=[old.append(new)[-KEPT_TIMES:] if len(new) else old for old, new in futures],
            lengths=np.add(self.form.lengths, lengths).tolist(),
            next_labels=[one.next_label for one in additions],
            empty_ends=[one.empty_end for one in additions],
        )
        model = replace(
            self,
            form=form,
            given=given,
            tail=stack,
            states=states,
            limits=self.limits.widened(stack),
            never_negative=self.never_negative & never_negative(given),
        )
        return model.shortened(), np.split(predicted, np.cumsum(lengths)[:-1])

    def shortened(self) -> "LiveModel":
        """The model with only the rows that forecasts, intervals and revisions look back on."""
        form = self.predictor.linear_form
        n_rows = max(form.reach, VOLATILITY_ROWS) + 2
        if self.bank:
            n_rows = max(n_rows, _WARM_UP_ROWS + form.trend.lag)
        tail = self.tail.tail(n_rows)
        average = self.average and self.average.for_tail(self.tail, tail)
        return replace(self, given=self.given.tail(n_rows), tail=tail, average=average)

    def _known_rows(self, additions: Sequence[Addition]) -> Stack:
        """The kept rows as they now stand, after any earlier ones that a warm-up has room for."""
        known = Stack.join([one.kept for one in additions], self.given.n_targets)
        known = replace(known, offsets=self.given.offsets + self.given.lengths - known.lengths)
        return known.tail(np.maximum(self.given.lengths, _WARM_UP_ROWS if self.bank else 0))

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
    return np.asarray(np.minimum.reduceat(given.values, given.starts) >= 0)
