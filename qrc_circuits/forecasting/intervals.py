"""Prediction intervals from the errors of the backtest.

A half-width is (recent volatility) × (growth with the step ahead) × (a quantile). Dividing the
first two out lets the errors of all origins, steps and series share one quantile.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from qrc_circuits.checks import Floats, Integers
from qrc_circuits.forecasting.panel import Panel

VOLATILITY_ROWS = 60
N_LEVELS = 1001
_LEVELS = np.linspace(0, 1, N_LEVELS)


@dataclass(frozen=True, eq=False)
class Calibration:
    """The sizes of past errors.

    Attributes
    ----------
    unit
        The typical change in training, (series, target).
    growth
        The typical error at each step ahead, (step, target).
    quantiles
        Of error over typical error, at 1,001 even levels, (level, target).
    n_origins
        How many forecasts they come from.
    """

    unit: Floats
    growth: Floats
    quantiles: Floats
    n_origins: int

    @classmethod
    def fit(cls, panel: Panel, unit: Floats, origins: Integers, errors: Floats) -> "Calibration":
        """Learn from errors (origin, step, target), in which NaN marks a value not observed."""
        sizes = np.abs(errors) / _volatility(panel, unit, origins)[:, None]
        growth, quantiles = np.empty(sizes.shape[1:]), np.empty((len(_LEVELS), sizes.shape[2]))
        for target in range(sizes.shape[2]):
            own = pd.DataFrame(sizes[:, :, target])
            typical = own.quantile(0.8).ffill().bfill().fillna(1.0).clip(lower=1e-12)
            growth[:, target] = np.exp(isotonic_regression(np.log(typical)).x)
            quantiles[:, target] = pd.Series(np.ravel(own / growth[:, target])).quantile(_LEVELS)
        return cls(unit, growth, quantiles, len(origins))

    def half_widths(self, panel: Panel, origins: Integers, horizon: int, level: float) -> Floats:
        """Half-widths (origin, step, target). Past the backtest they grow as a random walk's do."""
        steps, known = np.arange(horizon), len(self.growth)
        growth = self.growth[np.minimum(steps, known - 1)]
        growth = growth * np.sqrt(np.maximum((steps + 1) / known, 1))[:, None]
        # The finite-sample correction of split conformal prediction, with an origin as one sample.
        corrected = min(1.0, level * (self.n_origins + 1) / self.n_origins)
        quantile = self.quantiles[int(np.ceil(corrected * (len(_LEVELS) - 1)))]
        return np.asarray(_volatility(panel, self.unit, origins)[:, None] * growth * quantile)


def _volatility(panel: Panel, unit: Floats, origins: Integers) -> Floats:
    """The mean size of the last changes before each origin, drawn towards that of training."""
    back = np.arange(1, VOLATILITY_ROWS + 1)
    inside = back < panel.local[origins, None]
    rows = (origins[:, None] - back) * inside
    changes = np.abs(panel.truth[rows] - panel.values[rows - 1])
    changes[~inside] = np.nan
    prior = 10
    total = np.nansum(changes, axis=1) + prior * unit[panel.series[origins]]
    return np.asarray(total / (np.isfinite(changes).sum(axis=1) + prior))
