"""Forecasting short series by the average of ETS and Theta, and deciding when to."""

from dataclasses import dataclass

import numpy as np

from qrc_circuits.checks import Floats, Integers
from qrc_circuits.forecasting.panel import Panel
from qrc_circuits.forecasting.predictor import Recipe
from qrc_circuits.forecasting.smoothing import Smoother, fit_smoothers
from qrc_circuits.forecasting.splits import Outcome, SplitPanel, Splits

# Longer series and seasons suit the linear part better, and so do many series, which share it.
_MAX_ROWS, _MAX_SEASON, _MAX_COLUMNS = 400, 12, 30
# Validation is noisy on short series, so only so clear a gap in log error overrules the average.
_CLEARLY, _CLEARLY_STATIONARY = 0.5, 0.15


@dataclass(frozen=True, eq=False)
class Average:
    """The mean of some smoothers, given by series, target and method.

    They stand before the first row of each series in the panel that they are used with.
    """

    smoothers: list[list[list[Smoother]]]
    period: int

    @classmethod
    def fit(cls, panel: Panel, end: Integers, period: int, n_methods: int = 2) -> "Average":
        """Fit the first ``n_methods`` of ETS and Theta on the rows before position ``end``."""
        smoothers = [
            [list(fit_smoothers(column, period))[:n_methods] for column in rows[:stop].T]
            for rows, stop in zip(panel.parts(), end, strict=True)
        ]
        return cls(smoothers, period)

    @property
    def n_methods(self) -> int:
        """How many of ETS and Theta are averaged."""
        return len(self.smoothers[0][0])

    def forecasts(self, panel: Panel, origins: Integers, horizon: int) -> Floats:
        """Forecasts (origin, step, target), each from the rows before its origin."""
        paths = np.empty((len(origins), horizon, panel.n_targets))
        for number, rows in enumerate(panel.parts()):
            own = panel.series[origins] == number
            positions = panel.local[origins[own]]
            known = rows[: positions.max(initial=0)]
            for target, smoothers in enumerate(self.smoothers[number]):
                each = [one.forecasts(known[:, target], positions, horizon) for one in smoothers]
                paths[own, :, target] = np.mean(each, axis=0)
        return paths

    def outcome(self, panel: Panel, splits: Splits) -> Outcome:
        """Its predictions on some splits."""
        one_step = self.forecasts(panel, splits.rows, 1)[:, 0]
        return Outcome(one_step, self.forecasts(panel, splits.origins, splits.horizon))

    def for_tail(self, panel: Panel, tail: Panel) -> "Average":
        """The same, standing before the first rows of ``tail``, which ends ``panel``."""
        dropped = [rows[:-n] for rows, n in zip(panel.parts(), tail.lengths, strict=True)]
        smoothers = [
            [[one.after(rows[:, target]) for one in own] for target, own in enumerate(by_target)]
            for rows, by_target in zip(dropped, self.smoothers, strict=True)
        ]
        return Average(smoothers, self.period)

    def __str__(self) -> str:
        name = "is ETS" if self.n_methods == 1 else "averages ETS and Theta"
        return f"{name}, allowing for a season of {self.period} steps" if self.period else name


def choose_average(
    data: SplitPanel, season: int, recipe: Recipe, linear: Outcome
) -> Average | None:
    """The average as fitted before the backtest, or ``None`` if the linear part is to be used.

    ``linear`` is the outcome of ``recipe`` on the linear validation folds.
    """
    panel, splits = data.panel, data.linear_validation
    too_long = panel.lengths.max() > _MAX_ROWS or season > _MAX_SEASON
    too_many = len(panel.lengths) * panel.n_targets > _MAX_COLUMNS
    # A series too short to show its own season can borrow it from others through the linear part.
    borrows = len(panel.lengths) > 1 and panel.lengths.min() < 3 * season
    if too_long or too_many or borrows or panel.raw.shape[1] > panel.n_targets:
        return None
    both = Average.fit(panel, data.end, season)
    ets = Average([[own[:1] for own in by_target] for by_target in both.smoothers], season)
    both_loss, ets_loss = (data.loss(splits, one.outcome(panel, splits)) for one in (both, ets))
    stationary = not (recipe.trend.lag or recipe.period)
    margin = _CLEARLY_STATIONARY if stationary else _CLEARLY
    if data.loss(splits, linear) < min(both_loss, ets_loss) - margin:
        return None
    return ets if ets_loss < both_loss - _CLEARLY else both
