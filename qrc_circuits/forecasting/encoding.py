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
    def fit(cls, stack: Stack, trend: Trend, margin: float) -> "Encoding":
        """Learn the scaling from the rows of ``stack``."""
        knee = stack.extremes(stack.values)[0] / 4
        low, high = stack.extremes(_detrended(stack, trend, knee)[1])
        if trend.lag:  # A symmetric range keeps "no change" at zero.
            targets = np.s_[:, : stack.n_targets]
            high[targets] = np.maximum(high, -low)[targets]
            low[targets] = -high[targets]
        flat = high == low  # Such a column lies in the middle of a range of 1.
        return cls(trend, knee, low - flat / 2, high - low + flat, margin)


class EncodedStack:
    """A stack under an encoding.

    Attributes
    ----------
    warped
        The targets after the logarithm, if there is one.
    scaled
        Detrended targets, then covariates. The training range is [−1/2, 1/2].
    low, span
        The scaling of each row's targets.
    fence
        How far a readout may push a scaled prediction: just past where inputs are clipped.
    """

    def __init__(self, stack: Stack, encoding: Encoding) -> None:
        low = encoding.low[stack.series]
        span = encoding.span[stack.series]
        self.stack = stack
        self.encoding = encoding
        self.warped, detrended = _detrended(stack, encoding.trend, encoding.knee)
        self.scaled = (detrended - low) / span - 0.5
        self.low = low[:, : stack.n_targets]
        self.span = span[:, : stack.n_targets]
        self._gain = 1 - 2 * encoding.margin
        self.fence = max(0.6, 0.5 / self._gain + 0.03)

    def inputs(self) -> Floats:
        """What drives the reservoirs at each row."""
        previous = self.stack.back(np.arange(len(self.scaled)), 1)
        return self.drive(self.scaled[previous], self.scaled).clip(0, 1)

    def drive(self, previous: Floats, current: Floats) -> Floats:
        """The ``previous`` rows' targets and the ``current`` covariates as inputs, not clipped."""
        n = self.stack.n_targets
        return 0.5 + np.hstack([previous[:, :n], current[:, n:]]) * self._gain

    def carried(self, nudges: Floats) -> Floats:
        """How far each row's change moves, if the values that it starts from are ``nudges`` off."""
        lag = self.encoding.trend.lag
        return -nudges[self.stack.back(np.arange(len(nudges)), lag)] if lag else 0 * nudges

    def nudged(self, nudges: Floats) -> "EncodedStack":
        """A copy whose targets are off by ``nudges``, in scaled units."""
        other = copy.copy(self)
        other.scaled = self.scaled.copy()
        other.scaled[:, : self.stack.n_targets] += nudges + self.carried(nudges)
        return other

    def decoded(self, scaled: Floats, origins: Integers) -> Floats:
        """Scaled predictions (origin, step, target) from ``origins`` on, in the series' units."""
        trend = self.encoding.trend
        lag = trend.lag
        warped = (scaled + 0.5) * self.span[origins, None] + self.low[origins, None]
        for step in range(scaled.shape[1] if lag else 0):
            if step < lag:
                warped[:, step] += self.warped[self.stack.back(origins, lag - step)]
            else:
                warped[:, step] += warped[:, step - lag]
        knee = self.encoding.knee[self.stack.series[origins], None]
        return np.sinh(warped.clip(-100, 100)) * knee if trend.log else warped


def _detrended(stack: Stack, trend: Trend, knee: Floats) -> tuple[Floats, Floats]:
    lag = trend.lag
    targets = warped = np.arcsinh(stack.values / knee[stack.series]) if trend.log else stack.values
    if lag:
        targets = warped - warped[np.arange(len(warped)) - lag * (stack.local >= lag)]
    return warped, np.hstack([targets, stack.filled[:, stack.n_targets :]])
