"""Predicting: one step as a linear part plus a readout of what it misses, and the closed loop.

In the scaled units of ``encoding.py``, with the regressors d_t of a ``LinearForm`` (lags, drift,
covariates and season) and the reservoirs' features f_t after they were fed row t − 1,

    prediction_t = d_t · linear + clip([f_t, d_t] · weights + intercept)

The closed loop takes each prediction for the next row, and goes on. It starts at an *origin*, the
first row that is not known. Many loops run side by side, so forecasts are (origin, step, target).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qrc_circuits.checks import Floats, Integers
from qrc_circuits.forecasting.encoding import EncodedStack, Trend
from qrc_circuits.forecasting.features import Dynamics, States, features_alone
from qrc_circuits.forecasting.filtering import ErrorCovariance, NoiseLevels
from qrc_circuits.learning.regressors import Regressor
from qrc_circuits.learning.ridge import least_squares
from qrc_circuits.learning.spending import ClosedLoopGuard

_RUNAWAY = 1e6  # training ranges; an unstable loop is held here, so that it stays finite
_FILTER_ROWS = 250  # the earlier rows that a filter is run over
_BLOCK_ROWS = 1_000_000
_SHIFT = 1e-5  # of the training range, to measure slopes


@dataclass(frozen=True)
class LinearForm:
    """The linear part's terms: ``order`` lags, and ``harmonics`` of a season of ``period`` steps.

    A ``drift`` is the mean of that many past changes, which follows a trend whose slope moves.
    With a period and no harmonics, the season moves too: it is the mean of those changes that fall
    on the same point of the cycle. Covariates enter at the predicted row and one trend lag earlier.

    With ``fade`` = (size, rate, start), a lag counts in full up to half of size · exp(rate ·
    (position − start)), and not at all beyond twice that. Only the migrations set it.
    """

    trend: Trend
    order: int = 0
    intercept: bool = False
    period: int = 0
    harmonics: int = 0
    covariates: bool = True
    drift: int = 0
    fade: Sequence[float] | None = None

    @property
    def reach(self) -> int:
        """How many earlier rows a prediction looks at."""
        return self.trend.lag + max(1, self.order, self.drift)

    @property
    def follows_trend(self) -> bool:
        """Whether it is meant to carry a forecast out of the range of the history."""
        return bool(self.trend.lag and (self.intercept or self.drift))

    def size(self, encoded: EncodedStack) -> int:
        """The number of regressors."""
        return len(self.design_at(encoded, np.array([0]))[0])

    def design(self, windows: Floats, positions: Integers, n_targets: int) -> Floats:
        """Regressors, from windows (row, time, column) that end at the predicted rows."""
        earlier = windows[:, :-1, :n_targets]
        lags = earlier[:, earlier.shape[1] - self.order :]
        if self.fade:
            size, rate, start = self.fade
            room = size * np.exp(np.clip(rate * (positions[:, None, None] - start), 0, 70))
            lags = 2 * lags.clip(-room / 2, room / 2) - lags.clip(-room, room)
        columns = [lags.reshape(len(windows), self.order * n_targets)]
        if self.drift:
            recent = earlier[:, -self.drift :]
            columns.append(recent.mean(axis=1))
            if self.period and not self.harmonics:
                columns.append(recent[:, :: self.period].mean(axis=1))
        if self.covariates:
            columns += [windows[:, -1 - k, n_targets:] for k in (0, self.trend.lag or 1)]
        if self.harmonics:
            cycles = np.outer(positions % self.period, 1 + np.arange(self.harmonics))
            columns += [f(2 * np.pi * cycles / self.period) for f in (np.cos, np.sin)]
        return np.hstack([*columns, np.ones((len(windows), int(self.intercept)))])

    def design_at(self, encoded: EncodedStack, rows: Integers) -> Floats:
        """The regressors of these rows."""
        stack = encoded.stack
        depth = max(1, self.order, self.drift, self.trend.lag * self.covariates)
        blocks = []
        # In blocks, because a long season makes each window wide.
        for block in np.array_split(rows, 1 + len(rows) * depth // _BLOCK_ROWS):
            sources = stack.back(block[:, None], np.arange(depth, -1, -1))
            windows = encoded.scaled.take(sources, axis=0)  # far quicker than indexing
            blocks.append(self.design(windows, stack.phase[block], stack.n_targets))
        return np.vstack(blocks)

    def __str__(self) -> str:
        kind = "fixed" if self.harmonics else "moving"
        terms = {
            f"predicts the {self.trend}": True,
            f"{self.order} linear lag{'s' if self.order > 1 else ''}": self.order,
            f"a {kind} season of {self.period} steps": self.period,
            f"the drift of the last {self.drift} steps": self.drift,
            "a constant drift": self.intercept and self.trend.lag,
        }
        return ", ".join(filter(terms.get, terms))


@dataclass(frozen=True, eq=False)
class Predictor:
    """A fitted rule for one step.

    Attributes
    ----------
    linear
        The weights of the linear form's regressors.
    bound
        The most that the readout may add to each target, or ``None`` without a readout. Away from
        its training data, a high-dimensional fit can return anything.
    weights, intercept
        The readout, which predicts the linear part's error from the features and the regressors.
    regressor
        The user's readout in their place. It sees the features alone.
    noise
        If it is set, a prediction starts from the last row less its likeliest measurement noise.
        That needs dynamics that forget, and a linear form of levels that looks back one row.
    """

    linear_form: LinearForm
    linear: Floats
    bound: Floats | None = None
    weights: Any = None
    intercept: Any = None
    regressor: Regressor | None = None
    noise: NoiseLevels | None = None

    def one_step(
        self, encoded: EncodedStack, rows: Integers, features: Any = None, dynamics: Any = None
    ) -> Floats:
        """Predict ``rows`` from the values before each, as forecasts (row, 1, target) of one step.

        Only a filter needs ``dynamics``.
        """
        own = None if features is None else features[rows]
        if self.noise and len(rows):
            encoded = self.filtered(encoded, rows, dynamics)
            own = features_alone(dynamics, encoded, rows)
        scaled = self.predict(self.linear_form.design_at(encoded, rows), own, encoded.fence)
        return encoded.decoded(scaled[:, None], rows)

    def predict(self, design: Floats, features: Any, fence: float) -> Floats:
        """Scaled predictions. Only the linear part may take one beyond ``fence``."""
        scaled = design @ self.linear
        if self.bound is None:
            return scaled
        if self.regressor is None:
            correction = np.hstack([features, design]) @ self.weights + self.intercept
        else:
            correction = self.regressor.predict(features).reshape(scaled.shape)
        corrected: Floats = scaled + correction.clip(-self.bound, self.bound)
        return corrected.clip(np.minimum(scaled, -fence), np.maximum(scaled, fence))

    def filtered(self, encoded: EncodedStack, rows: Integers, dynamics: Dynamics) -> EncodedStack:
        """A copy without the noise of the rows before ``rows``. None is judged by a later row."""
        assert self.noise
        stack = encoded.stack
        first, last = stack.span(rows)
        seen = stack.rows(np.maximum(first - _FILTER_ROWS, 1), last)
        seen = seen[stack.paired[seen]]
        if not len(seen):
            return encoded

        def predict(own: EncodedStack) -> Floats:
            design = self.linear_form.design_at(own, seen)
            return self.predict(design, features_alone(dynamics, own, seen), own.fence)

        predicted, slopes = with_slopes(predict, encoded)
        errors = encoded.scaled[seen, : stack.n_targets] - predicted
        noise = np.zeros_like(encoded.warped)
        noise[seen] = ErrorCovariance(errors, slopes, seen, self.noise).noise_so_far()
        return encoded.nudged(-noise)


def with_slopes(
    function: Callable[[EncodedStack], Floats], encoded: EncodedStack
) -> tuple[Floats, Floats]:
    """``function(encoded)``, and along a further axis its slopes as each target is shifted."""
    values = function(encoded)
    shifts = np.full_like(encoded.warped, _SHIFT)
    units = np.eye(encoded.stack.n_targets)
    slopes = [(function(encoded.nudged(unit * shifts)) - values) / _SHIFT for unit in units]
    return values, np.dstack(slopes)


def closed_loops(
    predictors: Sequence[Predictor],
    encoded: EncodedStack,
    their_origins: Sequence[Integers],
    horizon: int,
    dynamics: Dynamics | None,
    states: States,
    floor: Floats | float,
    guard: ClosedLoopGuard | None = None,
) -> tuple[Floats, int]:
    """Predict ``horizon`` rows from each origin on, feeding each prediction back.

    The predictors share a linear form, and run side by side. Each has its own origins, and
    ``states`` has the dynamics' state at each. No level below ``floor`` (origin, target) drives
    the dynamics, which would not find their way back from it. A ``guard`` sees each step before it
    is taken.

    Returns the forecasts (origin, step, target), and how many steps' inputs had to be clipped.
    """
    stack = encoded.stack
    n = stack.n_targets
    linear_form = predictors[0].linear_form
    reach = linear_form.reach
    origins = np.concatenate(their_origins)
    owners = np.repeat(np.arange(len(predictors)), list(map(len, their_origins)))
    shares = [(predictors[number], owners == number) for number in np.unique(owners)]
    # Each loop has a window from ``reach`` rows before its origin, with the known covariates.
    rows = stack.back(origins[:, None], np.arange(reach, -horizon, -1))
    scaled = encoded.scaled[np.minimum(rows, stack.last_rows[stack.series[origins], None])]
    for predictor, own in shares:
        if predictor.noise and dynamics:
            filtered = predictor.filtered(encoded, origins[own], dynamics)
            scaled[own, reach - 1] = filtered.scaled[origins[own] - 1]
    least = (floor - encoded.low[origins]) / encoded.span[origins] - 0.5
    features = np.empty((len(origins), 0))
    n_clipped = 0
    for step in range(horizon):
        now = reach + step
        if dynamics:
            previous = scaled[:, now - 1, :n]
            if not linear_form.trend.lag:
                previous = np.maximum(previous, least)
            wanted = encoded.drive(previous, scaled[:, now])
            inputs = wanted.clip(0, 1)
            n_clipped += int((inputs != wanted).any(axis=1).sum())
            if guard:
                guard.before_step(zip(inputs[:, None], states, strict=True))
            features, states = dynamics.step_each(inputs, states)
        design = linear_form.design(scaled[:, step : now + 1], stack.phase[origins] + step, n)
        for predictor, own in shares:
            predicted = predictor.predict(design[own], features[own], encoded.fence)
            scaled[own, now, :n] = predicted.clip(-_RUNAWAY, _RUNAWAY)
    return encoded.decoded(scaled[:, reach:, :n], origins), n_clipped


def fit_linear(
    linear_form: LinearForm, encoded: EncodedStack, rows: Integers
) -> tuple[Predictor, Floats, Floats]:
    """Fit the linear part on ``rows``, and return it with its regressors and errors there."""
    design = linear_form.design_at(encoded, rows)
    targets = encoded.scaled[rows, : encoded.stack.n_targets]
    weights = least_squares(design, targets)
    return Predictor(linear_form, weights), design, targets - design @ weights
