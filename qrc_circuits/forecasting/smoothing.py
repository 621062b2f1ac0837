"""ETS and Theta for one short series. statsmodels estimates them, and a ``Smoother`` applies them.

Both are exponential smoothing: Theta has a fixed slope and a fixed season (Hyndman and Billah,
2003). Keeping just their numbers lets a saved model go on without statsmodels, and over gaps.
"""

import warnings
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pandas as pd

from qrc_circuits.checks import Floats, Integers

_MIN_ROWS = 6


@dataclass(frozen=True)
class Smoother:
    """A level, a slope and a season before some row, and how much of an error each takes up.

    ``season[0]`` belongs to that row. ``damping`` multiplies the slope at each step. By default
    this repeats the last value.
    """

    level: float
    slope: float = 0.0
    season: tuple[float, ...] = (0.0,)
    multiplies: bool = False
    level_gain: float = 1.0
    slope_gain: float = 0.0
    season_gain: float = 0.0
    damping: float = 1.0

    def after(self, values: Floats) -> "Smoother":
        """The smoother after these rows."""
        level, slope, *season = self._states(values)[-1].tolist()
        return replace(self, level=level, slope=slope, season=tuple(season))

    def forecasts(self, values: Floats, origins: Integers, horizon: int) -> Floats:
        """Forecasts (origin, step) of the rows from each origin on, from the rows before it."""
        states, steps = self._states(values)[origins], np.arange(horizon)
        trend = states[:, :1] + states[:, 1:2] * np.cumsum(self.damping ** (steps + 1))
        season = states[:, 2 + steps % len(self.season)]
        return np.asarray(trend * season if self.multiplies else trend + season)

    def _states(self, values: Floats) -> Floats:
        """Level, slope and season before each row, and after the last."""
        level, slope, season = self.level, self.slope, list(self.season)
        states = [[level, slope, *season]]
        for value in values.tolist():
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


def fit_smoothers(values: Floats, period: int) -> tuple[Smoother, Smoother]:
    """ETS and Theta, as they stand before the first row. ``period`` is 0 without a season."""
    values = pd.Series(values).interpolate().to_numpy()
    if len(values) < _MIN_ROWS or not np.ptp(values):
        return Smoother(float(values[0])), Smoother(float(values[0]))
    if len(values) < max(2 * period, period + 10):
        period = 0
    # The optimisers expect values near 1.
    scale = float(np.abs(values).mean())
    with warnings.catch_warnings():
        # statsmodels sets filters of its own when it is first imported.
        import statsmodels.tsa  # noqa: F401

        warnings.simplefilter("ignore")
        ets, theta = _ets(values / scale, period), _theta(values / scale, period)
    return _in_units(ets, scale), _in_units(theta, scale)


def _ets(values: Floats, period: int) -> Smoother:
    """The ETS model with the best corrected Akaike criterion."""
    from statsmodels.tsa.exponential_smoothing.ets import ETSModel

    kinds = ["add", "mul"] if values.min() > 0 else ["add"]
    forms = [(kind, None) for kind in kinds] + [(kind, kind) for kind in kinds if period]
    fits = []
    for (error, season), trend in product(forms, (None, "damped", "linear")):
        model = ETSModel(
            values,
            error=error,
            trend="add" if trend else None,
            damped_trend=trend == "damped",
            seasonal=season,
            seasonal_periods=period if season else None,
            # Estimating a whole first season takes twenty times as long.
            initialization_method="heuristic" if season else "estimated",
        )
        size = 3 + {None: 0, "linear": 2, "damped": 3}[trend] + (period if season else 0)
        if size + 1 < len(values):
            parameters = model.fit(disp=False, return_params=True)
            penalty = size * len(values) / (len(values) - size - 1)
            criterion = np.nan_to_num(penalty - model.loglike(parameters), nan=np.inf)
            fits.append((criterion, model, parameters))
    _, model, parameters = min(fits, key=lambda fit: fit[0])
    result = model.smooth(parameters)
    smoother = Smoother(float(result.initial_level), level_gain=float(result.alpha))
    if model.has_trend:
        smoother = replace(
            smoother,
            slope=float(result.initial_trend),
            slope_gain=float(result.beta),
            damping=float(result.phi) if model.damped_trend else 1.0,
        )
    if model.has_seasonal:
        smoother = replace(
            smoother,
            season=tuple(result.initial_seasonal.tolist()),
            multiplies=model.seasonal == "mul",
            season_gain=float(result.gamma / (1 - result.alpha)),
        )
    return smoother


def _theta(values: Floats, period: int) -> Smoother:
    from statsmodels.tsa.forecasting.theta import ThetaModel

    result = ThetaModel(values, period=period or 1, deseasonalize=period > 0).fit()
    coming = result.forecast_components(period or 1)["seasonal"].to_numpy()
    season = np.roll(coming, len(values))
    multiplies = result.model.method.startswith("mul")
    return Smoother(
        level=float(values[0] / season[0] if multiplies else values[0] - season[0]),
        slope=float(result.params["b0"] / 2),
        season=tuple(season.tolist()),
        multiplies=multiplies,
        level_gain=float(result.params["alpha"]),
    )


def _in_units(smoother: Smoother, scale: float) -> Smoother:
    season = np.multiply(smoother.season, 1 if smoother.multiplies else scale)
    return replace(
        smoother,
        level=smoother.level * scale,
        slope=smoother.slope * scale,
        season=tuple(season.tolist()),
    )
