"""Smoothing: a short series is forecast by a weighted average of smoothers and the linear part.

A smoother keeps a level l, a slope b and a season s. With the error e = y − s − (l + φ b),

    l ← l + φ b + α e,    b ← φ b + β e,    s ← s + γ (y − l − s),

or with y / s in place of y − s. statsmodels estimates the numbers, and keeping just those lets a
saved model go on without it. Theta is smoothing with half the slope of a fitted line (Hyndman and
Billah, 2003). On few rows, validation picks the best method so seldom that an average does better.
So the weights start from fixed ones, and move as far as the errors so far warrant.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import softmax

from qrc_circuits.checks import Floats, Integers
from qrc_circuits.forecasting.backtest import Predictions, Splits, SplitStack
from qrc_circuits.forecasting.stack import Stack

METHODS = ("ETS", "Theta", "smoothing with a drift")
_PRIOR = np.array([1.0, 1.0, 2.0, 0.5])  # The last is the linear part's.
# A log-likelihood would gain 1 per row and unit of log error. Forecasts that overlap say less.
_EVIDENCE_PER_ROW = 0.2
_LEAST_WEIGHT = 0.05
_CLEAR_WEIGHT = 2 / 3
_MIN_ROWS = 5
_TREND_ROWS = 8
# Longer series and seasons suit the linear part better, and so do many series, which share it.
_MAX_ROWS = 400
_MAX_SEASON = 12
_MAX_COLUMNS = 30


@dataclass(frozen=True)
class Smoother:
    """A smoother's state before the row ``start`` of a column, and its gains α, β and γ.

    ``season[0]`` belongs to that row, and ``damping`` is φ. By default it repeats the last value.
    """

    level: float
    slope: float = 0.0
    season: Sequence[float] = (0.0,)
    multiplies: bool = False
    level_gain: float = 1.0
    slope_gain: float = 0.0
    season_gain: float = 0.0
    damping: float = 1.0
    start: int = 0

    def after(self, values: Floats) -> "Smoother":
        """The smoother for a column that has lost ``values``, its first rows."""
        level, slope, season = self.states(values)[-1]
        start = max(0, self.start - len(values))
        return replace(self, level=level, slope=slope, season=season, start=start)

    def forecasts(self, values: Floats, origins: Integers, horizon: int) -> Floats:
        """Forecasts (origin, step) of the rows from each origin on, from the rows before it."""
        levels, slopes, seasons = map(np.array, zip(*self.states(values), strict=True))
        steps = np.arange(horizon)
        trend = levels[origins, None] + slopes[origins, None] * np.cumsum(
            self.damping ** (steps + 1)
        )
        season = seasons[origins][:, steps % len(self.season)]
        return np.asarray(trend * season if self.multiplies else trend + season)

    def states(self, values: Floats) -> list[tuple[float, float, Sequence[float]]]:
        """Level, slope and season before each row, and after the last."""
        level = self.level
        slope = self.slope
        season = self.season
        states = [(level, slope, season)] * (1 + min(self.start, len(values)))
        for value in values[self.start :].tolist():
            slope *= self.damping
            level += slope
            own, *later = season
            if not math.isnan(value):
                error = (value / own if self.multiplies else value - own) - level
                level += self.level_gain * error
                slope += self.slope_gain * error
                if not self.multiplies:
                    own += self.season_gain * (value - level - own)
                elif min(level, value) > 0:
                    own += self.season_gain * (value / level - own)
            season = [*later, own]
            states.append((level, slope, season))
        return states


@dataclass(frozen=True, eq=False)
class Average:
    """``smoothers`` and their ``shares`` of the forecast, both by series, target and method.

    The linear part has the share that is left.
    """

    smoothers: NDArray[Any]
    shares: Floats

    @classmethod
    def fit(cls, stack: Stack, period: int) -> "Average":
        """Fit on these rows. The linear part has no share yet."""
        smoothers = np.array(
            [[fit_smoothers(column, period) for column in rows.T] for rows in stack.parts]
        )
        return cls(smoothers, np.full(smoothers.shape, _PRIOR[:-1] / _PRIOR[:-1].sum()))

    @property
    def period(self) -> int:
        """The steps in the smoothers' season, or 1 if none has one."""
        return max(len(smoother.season) for smoother in self.smoothers.flat)

    def evidence(self, data: SplitStack, splits: Splits, linear: Predictions) -> Floats:
        """Log-odds of each smoother, then of the linear part, from their loss on some splits."""
        alone = map(self._with_weights, np.eye(len(_PRIOR)))
        losses = [data.loss(splits, one.predictions(data.stack, splits, linear)) for one in alone]
        return np.array(np.multiply(losses, -_EVIDENCE_PER_ROW * len(splits.rows)))

    def weighted(self, evidence: Floats) -> "Average":
        """The same smoothers, with shares in proportion to prior · exp(``evidence``)."""
        weights = softmax(np.log(_PRIOR) + evidence)
        # A linear part that is clearly best has found a law, which the smoothers would only blur.
        weights[weights < (_CLEAR_WEIGHT if weights[-1] >= _CLEAR_WEIGHT else _LEAST_WEIGHT)] = 0
        return self._with_weights(weights)

    def _with_weights(self, weights: Floats) -> "Average":
        return replace(self, shares=np.full_like(self.shares, weights[:-1] / weights.sum()))

    def forecasts(self, stack: Stack, origins: Integers, linear: Floats) -> Floats:
        """The average (origin, step, target), given the forecasts of the linear part."""
        paths = linear.copy()
        for number, target, method in np.argwhere(self.shares):
            own = stack.series[origins] == number
            column = stack.parts[number][:, target]
            smoother = self.smoothers[number, target, method]
            found = smoother.forecasts(column, stack.local[origins[own]], linear.shape[1])
            share = self.shares[number, target, method]
            paths[own, :, target] += share * (found - linear[own, :, target])
        return paths

    def predictions(self, stack: Stack, splits: Splits, linear: Predictions) -> Predictions:
        """The same one step ahead and in closed loops, on some splits."""
        one_step = self.forecasts(stack, splits.rows, linear.one_step)
        return Predictions(one_step, self.forecasts(stack, splits.origins, linear.paths))

    def for_tail(self, stack: Stack, n_rows: int) -> "Average":
        """The same average for use with the last ``n_rows`` of each series of ``stack``."""
        smoothers = self.smoothers.copy()
        for (number, target, method), smoother in np.ndenumerate(smoothers):
            smoothers[number, target, method] = smoother.after(
                stack.parts[number][:-n_rows, target]
            )
        return replace(self, smoothers=smoothers)

    def describe(self, linear: str) -> str:
        """The average in words, given those for the linear part."""
        shares = self.shares.mean(axis=(0, 1))
        parts = [f"{s:.0%} {name}" for s, name in zip(shares, METHODS, strict=True) if s > 0]
        text = f"is {', '.join(parts)}"
        if self.period > 1:
            text += f", with a season of {self.period} steps"
        rest = 1 - shares.sum()
        return f"{text}, and {rest:.0%} a linear part that {linear}" if rest > 1e-9 else text


def suits_smoothing(stack: Stack, season: int) -> bool:
    """Whether the series are short and few, and have no covariates."""
    lengths = stack.lengths
    too_long = lengths.max() > _MAX_ROWS or season > _MAX_SEASON
    too_many = len(lengths) * stack.n_targets > _MAX_COLUMNS
    # A series too short to show its own season can borrow it from others through the linear part.
    borrows = len(lengths) > 1 and lengths.min() < 3 * season
    return not (too_long or too_many or borrows or stack.has_covariates)


def fit_smoothers(column: Floats, period: int) -> list[Smoother]:
    """ETS with a damped trend, Theta, and smoothing with a drift, before the first row.

    They have a season of ``period`` steps, unless that is 0 or the rows are too few for it.
    """
    values = pd.Series(column).interpolate().to_numpy()
    n = len(values)
    if n < _MIN_ROWS or not np.ptp(values):
        return [Smoother(values[0])] * len(METHODS)
    if period > min(n // 2, n - _MIN_ROWS, _MAX_SEASON):
        period = 0
    kinds = ["add", "mul"] if values.min() > 0 else ["add"]
    fits = [_ets(values, kind, period, has_trend=n >= period + _TREND_ROWS) for kind in kinds]
    best = np.argmax([likelihood for likelihood, _ in fits])
    _, ets = fits[best]
    _, flat = _ets(values, kinds[best], period, has_trend=False)
    # The slopes are those of the smoothed level, which noise around a fixed mean does not move.
    levels = [level for level, _, _ in flat.states(values)[1:]]
    line, _ = np.polyfit(range(n), levels, 1)
    ends = np.diff(levels).mean()
    return [ets, replace(flat, slope=line / 2), replace(flat, slope=(line + ends) / 2)]


def _ets(values: Floats, kind: str, period: int, has_trend: bool) -> tuple[float, Smoother]:
    """The log-likelihood and the fit. Error and season are of one ``kind``, "add" or "mul"."""
    # The optimiser expects values near 1.
    scale = np.abs(values).mean()
    with warnings.catch_warnings():
        # statsmodels sets filters of its own when it is first imported.
        from statsmodels.tsa.exponential_smoothing.ets import ETSModel

        warnings.simplefilter("ignore")
        model = ETSModel(
            values / scale,
            error=kind,
            trend="add" if has_trend else None,
            damped_trend=has_trend,
            seasonal=kind if period else None,
            seasonal_periods=period or None,
            # Estimating a first season takes twenty times as long, but needs fewer rows.
            initialization_method="heuristic" if 0 < period <= len(values) - 10 else "estimated",
        )
        fit = model.smooth(model.fit(disp=False, return_params=True))
        likelihood = np.nan_to_num(fit.llf, nan=-np.inf)
    smoother = Smoother(fit.initial_level * scale, level_gain=fit.alpha)
    if has_trend:
        slope = fit.initial_trend * scale
        smoother = replace(smoother, slope=slope, slope_gain=fit.beta, damping=fit.phi)
    if period:
        multiplies = kind == "mul"
        season = list(fit.initial_seasonal * (1 if multiplies else scale))
        gain = fit.gamma / (1 - fit.alpha)
        smoother = replace(smoother, season=season, multiplies=multiplies, season_gain=gain)
    return likelihood, smoother
