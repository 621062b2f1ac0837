"""Predicting: one step as a linear part plus a readout of what it misses, and the closed loop.

In the scaled units of ``encoding.py``, with the regressors d_t of a ``LinearForm`` (lags, drift,
covariates and season) and the reservoirs' features f_t after they were fed row t − 1,

    prediction_t = d_t · linear + clip(f_t · weights + intercept + d_t · adjustment)

The closed loop takes each prediction for the next row, and goes on. It starts at an *origin*, the
first row that is not known. Many loops run side by side, so forecasts are (origin, step, target).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from qrc_circuits.checks import Floats, Integers
from qrc_circuits.forecasting.encoding import EncodedStack, Trend
from qrc_circuits.forecasting.features import Dynamics, States
from qrc_circuits.forecasting.filtering import ErrorCovariance, NoiseLevels
from qrc_circuits.forecasting.stack import Stack
from qrc_circuits.learning.closed_loop import closed_loop
from qrc_circuits.learning.regressors import Regressor
from qrc_circuits.learning.ridge import least_squares

_RUNAWAY = 1e6  # training ranges; an unstable loop is held here, so that it stays finite
_FILTER_ROWS = 250  # the earlier rows that a filter is run over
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

    def size(self, stack: Stack) -> int:
        """The number of regressors, for the columns of ``stack``."""
        window = np.empty((0, self.reach + 1, stack.raw.shape[1]))
        return int(self.design(window, np.empty(0, int), stack.n_targets).shape[1])

    def design(self, windows: Floats, positions: Integers, n_targets: int) -> Floats:
        """Regressors, from windows (row, time, column) that end at the predicted rows."""
        past = windows[:, windows.shape[1] - 1 - self.order : -1, :n_targets]
        if self.fade:
            size, rate, start = self.fade
            room = size * np.exp(np.clip(rate * (positions[:, None, None] - start), 0, 70))
            past = 2 * np.clip(past, -room / 2, room / 2) - np.clip(past, -room, room)
        columns = [past.reshape(len(windows), self.order * n_targets)]
        if self.drift:
            recent = windows[:, -1 - self.drift : -1, :n_targets]
            columns.append(recent.mean(axis=1))
            if self.period and not self.harmonics:
                columns.append(recent[:, :: self.period].mean(axis=1))
        if self.covariates:
            columns += [windows[:, -k, n_targets:] for k in (1, 1 + max(1, self.trend.lag))]
        if self.harmonics:
            cycles = np.outer(positions % self.period, np.arange(1, self.harmonics + 1))
            columns += [f(2 * np.pi * cycles / self.period) for f in (np.cos, np.sin)]
        return np.hstack([*columns, np.ones((len(windows), int(self.intercept)))])

    def design_at(self, encoded: EncodedStack, rows: Integers) -> Floats:
        """The regressors of these rows."""
        stack = encoded.stack
        depth = max(1, self.order, self.drift, self.trend.lag * self.covariates)
        lags = np.arange(depth, -1, -1)
        # In blocks, because a long season makes each window wide.
        blocks = np.array_split(rows, 1 + len(rows) * depth // 2**20)
        return np.vstack(
            [
                self.design(
                    encoded.scaled[stack.back(r[:, None], lags)], stack.phase[r], stack.n_targets
                )
                for r in blocks
            ]
        )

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
class AffineReadout:
    """features @ weights + intercept."""

    weights: Floats
    intercept: Floats

    def predict(self, features: Floats) -> Floats:
        """Apply the readout."""
        return features @ self.weights + self.intercept


@dataclass(frozen=True, eq=False)
class Predictor:
    """A fitted rule for one step.

    Attributes
    ----------
    linear
        The weights of the linear form's regressors.
    readout
        Predicts the linear part's error from the features, or is ``None``.
    adjustment
        Weights of the regressors that belong to the readout.
    bound
        The most that the readout may add to each target. Away from its training data, a
        high-dimensional fit can return anything.
    noise
        If it is set, a prediction starts from the last row less its likeliest measurement noise.
        That needs dynamics that forget, and a linear form of levels that looks back one row.
    """

    linear_form: LinearForm
    linear: Floats
    readout: AffineReadout | Regressor | None = None
    adjustment: Floats | None = None
    bound: Floats | None = None
    noise: NoiseLevels | None = None

    def one_step(
        self,
        encoded: EncodedStack,
        rows: Integers,
        features: Floats | None,
        dynamics: Dynamics | None = None,
    ) -> Floats:
        """Predict each of ``rows`` from the values before it. Only a filter needs ``dynamics``."""
        own = None if features is None else features[rows]
        if self.noise is not None and len(rows):
            assert dynamics is not None
            encoded = self.filtered(encoded, rows, dynamics)
            own = dynamics.run(encoded.inputs()[rows], None)[0]
        design = self.linear_form.design_at(encoded, rows)
        scaled = self.predict(design, own, encoded.encoding.fence)
        series = encoded.stack.series[rows]
        earlier = encoded.warped[encoded.stack.back(rows, self.linear_form.trend.lag)]
        return encoded.unwarp(encoded.restore(scaled, earlier, series), series)

    def predict(self, design: Floats, features: Floats | None, fence: float) -> Floats:
        """Scaled predictions. Only the linear part may take one beyond ``fence``."""
        scaled = design @ self.linear
        if self.readout is not None and features is not None and self.bound is not None:
            correction = np.reshape(self.readout.predict(features), scaled.shape)
            if self.adjustment is not None:
                correction = correction + design @ self.adjustment
            correction = np.clip(correction, -self.bound, self.bound)
            lowest, highest = np.minimum(scaled, -fence), np.maximum(scaled, fence)
            scaled = np.clip(scaled + correction, lowest, highest)
        return scaled

    def filtered(self, encoded: EncodedStack, rows: Integers, dynamics: Dynamics) -> EncodedStack:
        """A copy without the noise of the rows before ``rows``. None is judged by a later row."""
        assert self.noise is not None
        stack = encoded.stack
        first, end = stack.lengths.copy(), np.zeros_like(stack.lengths)
        np.minimum.at(first, stack.series[rows], stack.local[rows])
        np.maximum.at(end, stack.series[rows], stack.local[rows])
        seen = stack.rows(np.maximum(first - _FILTER_ROWS, 1), end)
        seen = seen[stack.complete[seen] & stack.complete[seen - 1]]
        if not len(seen):
            return encoded

        def predict(own: EncodedStack) -> Floats:
            features = dynamics.run(own.inputs()[seen], None)[0]
            return self.predict(self.linear_form.design_at(own, seen), features, own.encoding.fence)

        predicted, slopes = with_slopes(predict, encoded)
        errors = encoded.scaled[seen, : stack.n_targets] - predicted
        covariance = ErrorCovariance(errors, slopes, np.diff(seen, prepend=-1) == 1, self.noise)
        noise = np.zeros_like(encoded.warped)
        noise[seen] = covariance.noise_so_far()
        return encoded.nudged(-noise)[0]


def with_slopes(
    function: Callable[[EncodedStack], Floats], encoded: EncodedStack
) -> tuple[Floats, Floats]:
    """``function(encoded)``, and along a further axis its slopes as each target is shifted."""
    values, ones = function(encoded), np.ones_like(encoded.warped)
    shifted = [function(encoded.nudged(_SHIFT * unit * ones)[0]) for unit in np.eye(ones.shape[1])]
    return values, (np.stack(shifted, axis=-1) - values[..., None]) / _SHIFT


def closed_loops(
    predictors: Sequence[Predictor],
    encoded: EncodedStack,
    their_origins: Sequence[Integers],
    horizon: int,
    dynamics: Dynamics | None,
    states: States,
    floor: Floats | None = None,
) -> tuple[Floats, NDArray[np.bool_]]:
    """Predict ``horizon`` rows from each origin on, feeding each prediction back.

    The predictors share a linear form, and run side by side. Each has its own origins, and
    ``states`` has the dynamics' state at each. No level below ``floor`` (origin, target) drives
    the dynamics, which would not find their way back from it.

    Returns the forecasts (origin, step, target), and which steps' inputs had to be clipped.
    """
    stack, n, linear_form = encoded.stack, encoded.stack.n_targets, predictors[0].linear_form
    origins, reach, fence = np.concatenate(their_origins), linear_form.reach, encoded.encoding.fence
    edges = np.cumsum([0, *map(len, their_origins)])
    shares = [(one, slice(a, b)) for one, (a, b) in zip(predictors, pairwise(edges), strict=True)]
    series = stack.series[origins]
    positions = stack.phase[origins]
    last = stack.last_rows[series]
    rows = np.minimum(stack.back(origins[:, None], np.arange(reach, -horizon, -1)), last[:, None])
    scaled, warped = encoded.scaled[rows], encoded.warped[rows]
    scaled[:, reach:, :n] = warped[:, reach:] = np.nan
    for predictor, own in shares:
        if predictor.noise is not None and dynamics is not None:
            filtered = predictor.filtered(encoded, origins[own], dynamics)
            scaled[own, reach - 1] = filtered.scaled[origins[own] - 1]
    clipped = np.zeros((len(origins), horizon), bool)
    least: Floats | float = -np.inf
    if floor is not None and not linear_form.trend.lag:
        least = (floor - encoded.encoding.low[series, :n]) / encoded.encoding.span[series, :n] - 0.5

    def inputs_at(step: int, _: Floats | None) -> Floats:
        now = reach + step
        previous = np.maximum(scaled[:, now - 1, :n], least)
        inputs, clipped[:, step] = encoded.drive(previous, scaled[:, now])
        return inputs

    def predict(step: int, features: Floats) -> Floats:
        now = reach + step
        design = linear_form.design(scaled[:, step : now + 1], positions + step, n)
        for predictor, own in shares:
            if own.stop > own.start:
                predicted = predictor.predict(design[own], features[own], fence)
                scaled[own, now, :n] = np.clip(predicted, -_RUNAWAY, _RUNAWAY)
        earlier = warped[:, now - linear_form.trend.lag]
        warped[:, now] = encoded.restore(scaled[:, now, :n], earlier, series)
        return warped[:, now]

    step_each = None if dynamics is None else dynamics.step_each
    values = closed_loop(step_each, states, horizon, drive=inputs_at, predict=predict)
    return encoded.unwarp(values, series[:, None]), clipped


def fit_linear(
    linear_form: LinearForm, encoded: EncodedStack, rows: Integers
) -> tuple[Predictor, Floats]:
    """Fit the linear part on ``rows``, and return it with its errors there."""
    design = linear_form.design_at(encoded, rows)
    targets = encoded.scaled[rows, : encoded.stack.n_targets]
    weights = least_squares(design, targets)
    return Predictor(linear_form, weights), targets - design @ weights
