"""Encoding: what is predicted in place of the values, and how it is scaled into a reservoir.

    warped_t = y_t, or arcsinh(y_t / knee) for a series that grows in proportion to its size
    scaled_t = (warped_t − warped_{t−lag} − low) / span − 1/2,  without the second term if lag = 0
    input_t  = 1/2 + (1 − 2 margin) scaled_{t−1},  clipped to [0, 1]

``low`` and ``span`` put the training rows in [−1/2, 1/2]. The ``knee``, a quarter of the least
training value, is where arcsinh turns from a line into a logarithm. Covariates are only scaled, and
enter at their own row.
"""

import copy
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qrc_circuits.checks import Floats, Integers
from qrc_circuits.forecasting.stack import Stack

NARROW_MARGIN, WIDE_MARGIN = 0.05, 1 / 6
"""The share of [0, 1] left free at each end for values beyond the training range.

The forecaster's own reservoirs are made for the wide one.
"""


@dataclass(frozen=True)
class Trend:
    """Predict the change since ``lag`` steps ago, or the level if that is 0.

    With ``log``, it is the change of arcsinh(value / knee). That is a logarithm on the training
    range, and stays finite if a later value is zero or negative.
    """

    lag: int = 0
    log: bool = False

    def __str__(self) -> str:
        since = f" over {self.lag} steps" if self.lag > 1 else ""
        change = "relative change" if self.log else "change"
        return f"{change}{since}" if self.lag else "level"


@dataclass(frozen=True, eq=False)
class Encoding:
    """A trend with its scaling. Arrays have one row per series."""

    trend: Trend
    knee: Floats
    low: Floats
    span: Floats
    margin: float

    @classmethod
    def fit(cls, stack: Stack, trend: Trend, end: Integers, margin: float) -> "Encoding":
        """Learn the scaling from the rows before position ``end`` of each series."""
        least = stack.extremes(stack.values, end)[0]
        knee = least / 4 if trend.log else np.ones_like(least)
        low, high = stack.extremes(_detrended(stack, trend, knee)[1], end)
        if trend.lag:  # A symmetric range keeps "no change" at zero.
            high[:, : stack.n_targets] = np.maximum(high, -low)[:, : stack.n_targets]
            low[:, : stack.n_targets] = -high[:, : stack.n_targets]
        flat = high == low
        low, span = np.where(flat, low - 0.5, low), np.where(flat, 1.0, high - low)
        return cls(trend, knee, low, span, margin)

    @property
    def fence(self) -> float:
        """How far a readout may push a scaled prediction: just past where inputs are clipped."""
        return max(0.6, 0.5 / (1 - 2 * self.margin) + 0.03)


class EncodedStack:
    """A stack under an encoding.

    Attributes
    ----------
    warped
        The targets after the logarithm, if there is one.
    scaled
        Detrended targets, then covariates. The training range is [−1/2, 1/2].
    """

    def __init__(self, stack: Stack, encoding: Encoding) -> None:
        self.stack, self.encoding = stack, encoding
        self.warped, unscaled = _detrended(stack, encoding.trend, encoding.knee)
        self.scaled = (unscaled - encoding.low[stack.series]) / encoding.span[stack.series] - 0.5

    def inputs(self) -> Floats:
        """What drives the reservoir at each row: the previous targets and the row's covariates."""
        previous = np.arange(len(self.scaled)) - (self.stack.local > 0)
        return self.drive(self.scaled[previous], self.scaled)[0]

    def drive(self, previous: Floats, current: Floats) -> tuple[Floats, NDArray[np.bool_]]:
        """Reservoir inputs in [0, 1], and which rows had to be clipped to stay there."""
        n = self.stack.n_targets
        inputs = 0.5 + np.hstack([previous[:, :n], current[:, n:]]) * (1 - 2 * self.encoding.margin)
        return np.clip(inputs, 0, 1), np.asarray((np.abs(inputs - 0.5) > 0.5).any(axis=1))

    def nudged(self, nudges: Floats) -> tuple["EncodedStack", Floats]:
        """A copy whose targets are off by ``nudges``, in scaled units.

        With it comes how far each row's prediction must move to still give the true value.
        """
        lag, stack = self.encoding.trend.lag, self.stack
        moves = -nudges[stack.back(np.arange(len(nudges)), lag)] if lag else 0 * nudges
        other = copy.copy(self)
        other.scaled = self.scaled.copy()
        other.scaled[:, : stack.n_targets] += nudges + moves
        return other, moves

    def restore(self, scaled: Floats, earlier: Floats, series: Integers) -> Floats:
        """Warped values, from scaled predictions and the warped values one lag earlier."""
        n, encoding = self.stack.n_targets, self.encoding
        values = (scaled + 0.5) * encoding.span[series, :n] + encoding.low[series, :n]
        return values + earlier if encoding.trend.lag else values

    def unwarp(self, warped: Floats, series: Integers) -> Floats:
        """Values in the series' own units."""
        if not self.encoding.trend.log:
            return warped
        return np.asarray(np.sinh(np.clip(warped, -100, 100)) * self.encoding.knee[series])


def _detrended(stack: Stack, trend: Trend, knee: Floats) -> tuple[Floats, Floats]:
    warped = np.arcsinh(stack.values / knee[stack.series]) if trend.log else stack.values
    targets = warped
    if trend.lag:
        earlier = np.arange(len(warped)) - trend.lag * (stack.local >= trend.lag)
        targets = warped - warped[earlier]
    return warped, np.hstack([targets, stack.filled[:, stack.n_targets :]])
