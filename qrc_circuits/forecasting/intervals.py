"""Intervals: their widths come from the errors of the backtest, and one clamp holds all in range.

    width(step, level) = max(volatility · growth(step) · quantile(level),  still · RMS · z(level))

The volatility is the mean size of the last 60 changes. Dividing it and the growth out lets the
errors of all origins, steps and series share one quantile. The second term is the least width:
errors of zero while a series stood still do not show that it will never move again, or move back.
``still`` is the share of those changes that were zero, RMS their root mean square, but no less than
the last two of them, and z the normal quantile.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression
from scipy.special import ndtri, stdtrit

from qrc_circuits.checks import Floats, Integers
from qrc_circuits.forecasting.cleaning import PROVISIONAL_ROWS
from qrc_circuits.forecasting.stack import Stack

VOLATILITY_ROWS = 60
_N_STEPS = 1000  # between the levels 0 and 1
_LEVELS = np.linspace(0, 1, _N_STEPS + 1)
_SKEW_ROWS = 100  # Errors on this many rows are believed halfway in how lopsided they are.
_PRIOR_ROWS = 10  # The typical change in training counts as this many recent ones.
_FEWEST_BOUNDED_ROWS = 100
# Distances beyond the range of the history, in widths of that range.
_HELD_AT = 0.1  # for the forecasts and bounds of a bounded series
_SUSPECT = 0.5  # where a forecast is warned of
_DIVERGED = 3.0  # where one that follows a trend is


@dataclass(frozen=True, eq=False)
class Calibration:
    """The sizes of past errors.

    Attributes
    ----------
    unit
        The typical change in training, (series, target).
    growth
        The typical error at each step ahead in volatilities, (step, target).
    quantiles
        How many typical errors an interval reaches below and above, at 1,001 even levels, as
        (2, level, target).
    n_origins, n_rows
        How many forecasts they come from, and how many rows those cover.
    """

    unit: Floats
    growth: Floats
    quantiles: Floats
    n_origins: int
    n_rows: int

    @classmethod
    def fit(cls, stack: Stack, unit: Floats, origins: Integers, errors: Floats) -> "Calibration":
        """Learn from forecasts less truth (origin, step, target), NaN where that is unknown."""
        misses = -errors / _recent_changes(stack, unit, origins - 1)[0]
        origin, step, _ = np.isfinite(errors).nonzero()
        n_rows = max(1, len(set(origins[origin] + step)))
        growth = np.empty(misses.shape[1:])
        for target in range(stack.n_targets):
            sizes = pd.DataFrame(misses[..., target]).abs()
            # Where most errors are zero, as between rare events, the mean still has their scale.
            typical = np.maximum(sizes.quantile(0.8), sizes.mean()).ffill().bfill().fillna(1.0)
            typical = typical.clip(lower=1e-9 * typical.max() + 1e-12)
            growth[:, target] = np.exp(isotonic_regression(np.log(typical)).x)
        pooled = pd.DataFrame(np.concatenate(misses / growth))
        sides = [(sign * pooled).quantile((1 + _LEVELS) / 2) for sign in (-1, 1)]
        either = pooled.abs().quantile(_LEVELS).to_numpy()
        trust = n_rows / (n_rows + _SKEW_ROWS)
        quantiles = np.nan_to_num(trust * np.maximum(sides, 0) + (1 - trust) * either, nan=1)
        return cls(unit, growth, quantiles, len(set(origin)), n_rows)

    def widths(self, stack: Stack, forecasts: Floats, level: float) -> Floats:
        """The reach below and above the ``forecasts`` after ``stack``: (2, series, step, target).

        Past the backtest's horizon it grows as a random walk's does whose drift is estimated, and
        in proportion to a forecast that climbs to new heights.
        """
        steps = 1 + np.arange(forecasts.shape[1])
        tested = steps.clip(max=len(self.growth))
        tail = (1 + level) / 2
        beyond = np.sqrt(steps / tested * (1 + (steps - tested) / self.n_rows))
        # Forecasts that overlap err alike, so few of them are independent.
        few = stdtrit(np.maximum(self.n_rows / (1.5 * tested), 2), tail) / ndtri(tail)
        peaks = np.maximum.reduceat(np.abs(stack.values), stack.starts)[:, None]
        heights = np.maximum.accumulate(np.fmax(np.abs(forecasts), peaks + 1e-300), axis=1)
        climb = heights / heights[:, tested - 1]
        # The finite-sample correction of split conformal prediction, with an origin as one sample.
        corrected = min(1.0, level * (self.n_origins + 1) / max(1, self.n_origins))
        quantiles = self.quantiles[:, math.ceil(corrected * _N_STEPS), None, None]
        errors = quantiles * self.growth[tested - 1] * (beyond * few)[:, None] * climb
        volatility, least = _recent_changes(stack, self.unit, stack.last_rows)
        return np.asarray(np.maximum(volatility * errors, least * ndtri(tail)))


def _recent_changes(stack: Stack, unit: Floats, rows: Integers) -> tuple[Floats, Floats]:
    """The volatility, and still · RMS, of the changes up to each row, as (row, 1, target)."""
    recent = np.abs(stack.changes[stack.back(rows[:, None], np.arange(VOLATILITY_ROWS))])
    sizes = np.hstack([recent, np.repeat(unit[stack.series[rows], None], _PRIOR_ROWS, axis=1)])
    mean, still, square = np.nanmean([sizes, 1 - np.sign(sizes), sizes**2], axis=2, keepdims=True)
    latest = np.fmax.reduce(recent[:, :PROVISIONAL_ROWS], axis=1, keepdims=True)
    return mean, still * np.fmax(np.sqrt(square), latest)


@dataclass(frozen=True, eq=False)
class Limits:
    """The range of the cleaned history, by series and target.

    Attributes
    ----------
    least, greatest
        The extremes.
    bounded
        Whether the values keep returning over that range, with no trend.
    """

    least: Floats
    greatest: Floats
    bounded: NDArray[np.bool_]

    @classmethod
    def fit(cls, stack: Stack) -> "Limits":
        """Learn from these rows. Covariates may take a series anywhere."""
        least, greatest = stack.extremes(stack.values)
        bounded = np.zeros_like(least, bool)
        for number, part in enumerate(np.split(stack.values, stack.starts[1:])):
            if len(part) >= _FEWEST_BOUNDED_ROWS and not stack.has_covariates:
                bounded[number] = _is_bounded(part)
        return cls(least, greatest, bounded)

    def widened(self, stack: Stack) -> "Limits":
        """The limits after these rows."""
        least, greatest = stack.extremes(stack.values)
        return Limits(np.fmin(least, self.least), np.fmax(greatest, self.greatest), self.bounded)

    def clamp(self, values: Floats, series: Integers, floor: Floats) -> Floats:
        """Hold (origin, step, target) near a bounded series' range, and above ``floor``."""
        low, high = self._range(np.inf)[:, series]
        return np.asarray(np.maximum(values.clip(low, high), floor[:, None]))

    def are_far_outside(self, values: Floats, *, follows_trend: bool) -> bool:
        """Whether forecasts (series, step, target) leave the range by more than is plausible."""
        low, high = self._range(_DIVERGED if follows_trend else _SUSPECT)
        return bool((np.fmax(low - values, values - high) > 1e-9 * np.abs(high)).any())

    def _range(self, widths: float) -> Floats:
        """Its ends (2, series, 1, target), moved out by ``widths``, or by less if it is bounded."""
        width = self.greatest - self.least
        reach = np.where(self.bounded, _HELD_AT * width, widths * (width + 1e-300))
        return np.array([self.least - reach, self.greatest + reach])[:, :, None]


def _is_bounded(values: Floats) -> NDArray[np.bool_]:
    """Whether each quarter of a column has about the same mean, and much of the whole range."""
    quarters = np.array_split(values, 4)
    means = np.array([quarter.mean(axis=0) for quarter in quarters])
    narrowest = np.min([np.ptp(quarter, axis=0) for quarter in quarters], axis=0)
    width = np.ptp(values, axis=0)
    shift = np.ptp(means, axis=0)
    steps = np.diff(means, axis=0)
    trends = (steps * steps[0] > 0).all(axis=0) & (shift > 0.3 * values.std(axis=0))
    return np.asarray((shift < 0.2 * width) & (narrowest > 0.5 * width) & ~trends)
