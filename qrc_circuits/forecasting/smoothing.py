"""Smoothing: a short series is forecast by a weighted average of smoothers and the linear part.

A smoother keeps a level l, a slope b and a season s. With the error e = y − s − (l + φ b),

    l ← l + φ b + α e,    b ← φ b + β e,    s ← s + γ (y − l − s),

or with y / s in place of y − s. statsmodels estimates the numbers, and keeping just those lets a
saved model go on without it. Theta is smoothing with half the slope of a fitted line (Hyndman and
Billah, 2003). On few rows, validation picks the best method so seldom that an average does better.
So the weights start from fixed ones, and move as far as the errors so far warrant.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import softmax

from qrc_circuits.checks import Floats, Integers
from qrc_circuits.forecasting.backtest import Predictions, Splits, SplitStack
from qrc_circuits.forecasting.stack import Stack

METHODS = ("ETS", "Theta", "smoothing with a drift")
_PRIOR = np.array([1.0, 1.0, 2.0, 0.5])  # The last is the linear part's.
# A log-likelihood would gain 1 per row and unit of log error. Forecasts that overlap say less.
_EVIDENCE_PER_ROW = 0.2
_LEAST_WEIGHT, _CLEAR_WEIGHT = 0.05, 2 / 3
_MIN_ROWS, _TREND_ROWS = 5, 8
# Longer series and seasons suit the linear part better, and so do many series, which share it.
_MAX_ROWS, _MAX_SEASON, _MAX_COLUMNS = 400, 12, 30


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
        level, slope, *season = self.states(values)[-1].tolist()
        start = max(0, self.start - len(values))
        return replace(self, level=level, slope=slope, season=season, start=start)

    def forecasts(self, values: Floats, origins: Integers, horizon: int) -> Floats:
        """Forecasts (origin, step) of the rows from each origin on, from the rows before it."""
        states, steps = self.states(values)[origins], np.arange(horizon)
        trend = states[:, :1] + states[:, 1:2] * np.cumsum(self.damping ** (steps + 1))
        season = states[:, 2 + steps % len(self.season)]
        return np.asarray(trend * season if self.multiplies else trend + season)

    def states(self, values: Floats) -> Floats:
        """Level, slope and season before each row, and after the last."""
        level, slope, season = self.level, self.slope, list(self.season)
        states = [[level, slope, *season]] * (1 + self.start)
        for value in values[self.start :].tolist():
            slope *= self.damping
            level += slope
            own = season.pop(0)
            if not np.isnan(value):
                error = (value / own if self.multiplies else value - own) - level
                level += self.level_gain * error
                slope += self.slope_gain * error
                if not self.multiplies:
                    own += self.season_gain * (value - level - own)
                elif level > 0 and value > 0:
                    own += self.season_gain * (value / level - own)
            season.append(own)
            states.append([level, slope, *season])
        return np.array(states)


@dataclass(frozen=True, eq=False)
class Average:
    """``smoothers`` and their ``shares`` of the forecast, both by series, target and method.

    The linear part has the share that is left.
    """

    smoothers: list[list[list[Smoother]]]
    shares: Floats

    @classmethod
    def fit(cls, stack: Stack, end: Integers, period: int) -> "Average":
        """Fit on the rows before position ``end``. The linear part has no share yet."""
        smoothers = [
            [fit_smoothers(column, period) for column in rows[:stop].T]
            for rows, stop in zip(stack.parts(), end, strict=True)
        ]
        shares = _PRIOR[:-1] / _PRIOR[:-1].sum()
        return cls(smoothers, np.tile(shares, (len(end), stack.n_targets, 1)))

    @property
    def period(self) -> int:
        """The steps in the smoothers' season, or 1 if none has one."""
        return max(len(own[0].season) for each in self.smoothers for own in each)

    def evidence(self, data: SplitStack, splits: Splits, linear: Predictions) -> Floats:
        """Log-odds of each smoother, then of the linear part, from their loss on some splits."""
        one_step = self._each(data.stack, splits.rows, 1)[:, :, 0]
        paths = self._each(data.stack, splits.origins, splits.horizon)
        losses = [data.loss(splits, one) for one in (*map(Predictions, one_step, paths), linear)]
        return np.asarray(np.multiply(losses, -_EVIDENCE_PER_ROW * len(splits.rows)))

    def weighted(self, evidence: Floats) -> "Average":
        """The same smoothers, with shares in proportion to prior · exp(``evidence``)."""
        weights = softmax(np.log(_PRIOR) + evidence)
        # A linear part that is clearly best has found a law, which the smoothers would only blur.
        weights[weights < (_CLEAR_WEIGHT if weights[-1] >= _CLEAR_WEIGHT else _LEAST_WEIGHT)] = 0
        return replace(self, shares=np.full(self.shares.shape, weights[:-1] / weights.sum()))

    def forecasts(self, stack: Stack, origins: Integers, linear: Floats) -> Floats:
        """The average (origin, step, target), given the forecasts of the linear part."""
        shares, each = (
            self.shares[stack.series[origins]],
            self._each(stack, origins, linear.shape[1]),
        )
        return np.asarray(linear + np.einsum("otm,most->ost", shares, each - linear))

    def one_step(self, stack: Stack, rows: Integers, linear: Floats) -> Floats:
        """The same for predictions (row, target) of one step."""
        return self.forecasts(stack, rows, linear[:, None])[:, 0]

    def _each(self, stack: Stack, origins: Integers, horizon: int) -> Floats:
        """Every smoother's forecasts, as (method, origin, step, target)."""
        paths = np.empty((len(METHODS), len(origins), horizon, stack.n_targets))
        parts = stack.parts()
        for number, target, method in np.ndindex(self.shares.shape):
            own = stack.series[origins] == number
            positions = stack.local[origins[own]]
            known = parts[number][: positions.max(initial=0), target]
            smoother = self.smoothers[number][target][method]
            paths[method, own, :, target] = smoother.forecasts(known, positions, horizon)
        return paths

    def for_tail(self, stack: Stack, tail: Stack) -> "Average":
        """The same average for use with ``tail``, which is the last rows of ``stack``."""
        smoothers = [
            [[one.after(rows[:-kept, target]) for one in own] for target, own in enumerate(each)]
            for rows, kept, each in zip(stack.parts(), tail.lengths, self.smoothers, strict=True)
        ]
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
    too_long = stack.lengths.max() > _MAX_ROWS or season > _MAX_SEASON
    too_many = len(stack.lengths) * stack.n_targets > _MAX_COLUMNS
    # A series too short to show its own season can borrow it from others through the linear part.
    borrows = len(stack.lengths) > 1 and stack.lengths.min() < 3 * season
    return not (too_long or too_many or borrows or stack.has_covariates)


def fit_smoothers(column: Floats, period: int) -> list[Smoother]:
    """ETS with a damped trend, Theta, and smoothing with a drift, before the first row.

    They have a season of ``period`` steps, unless that is 0 or the rows are too few for it.
    """
    values = pd.Series(column).interpolate().to_numpy()
    if len(values) < _MIN_ROWS or not np.ptp(values):
        return [Smoother(float(values[0]))] * len(METHODS)
    if period > min(len(values) // 2, len(values) - _MIN_ROWS, _MAX_SEASON):
        period = 0
    has_trend = len(values) >= period + _TREND_ROWS
    kinds = ["add", "mul"] if values.min() > 0 else ["add"]
    fits = {kind: _ets(values, kind, period, has_trend) for kind in kinds}
    kind = max(fits, key=lambda kind: fits[kind][0])
    flat = _ets(values, kind, period, has_trend=False)[1]
    # The slopes are those of the smoothed level, which noise around a fixed mean does not move.
    levels = flat.states(values)[1:, 0]
    line, ends = np.polyfit(np.arange(len(levels)), levels, 1)[0], np.diff(levels).mean()
    return [fits[kind][1], *(replace(flat, slope=float(b)) for b in (line / 2, (line + ends) / 2))]


def _ets(values: Floats, kind: str, period: int, has_trend: bool) -> tuple[float, Smoother]:
    """The log-likelihood and the fit. Error and season are of one ``kind``, "add" or "mul"."""
    # The optimiser expects values near 1.
    scale = float(np.abs(values).mean())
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
        likelihood = float(np.nan_to_num(fit.llf, nan=-np.inf))
    smoother = Smoother(float(fit.initial_level) * scale, level_gain=float(fit.alpha))
    if has_trend:
        slope = float(fit.initial_trend) * scale
        smoother = replace(
            smoother, slope=slope, slope_gain=float(fit.beta), damping=float(fit.phi)
        )
    if period:
        smoother = replace(
            smoother,
            season=(fit.initial_seasonal * (1 if kind == "mul" else scale)).tolist(),
            multiplies=kind == "mul",
            season_gain=float(fit.gamma / (1 - fit.alpha)),
        )
    return likelihood, smoother
