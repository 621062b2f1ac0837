"""Reporting: a forecast as tables, with a verdict and all else that a reader needs to judge it."""

from collections.abc import Hashable
from dataclasses import asdict
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_integer_dtype

from qrc_circuits.backends.accuracy import Deviation
from qrc_circuits.backends.exact import ExactBackend
from qrc_circuits.forecasting.backtest import LAST, MEMORYLESS, NETWORK, RESERVOIR, Backtest
from qrc_circuits.forecasting.forecaster import ReservoirForecaster
from qrc_circuits.forecasting.live import Forecast
from qrc_circuits.learning.bank import ReservoirBank
from qrc_circuits.physics.evolve import Evolve
from qrc_circuits.series.frames import separate

_WITH_FEATURES = (RESERVOIR, MEMORYLESS, NETWORK)
_FEW_ORIGINS = 20


def split_table(
    table: pd.DataFrame, n_covariates: int, horizon: int | None
) -> tuple[pd.DataFrame, pd.DataFrame, dict[Hashable, pd.DataFrame]]:
    """The targets up to their last value, their covariates, and each series' future covariates."""
    targets = table.iloc[:, :-n_covariates]
    covariates = table.iloc[:, -n_covariates:]
    groups = table.index.codes[0] if table.index.nlevels > 1 else np.zeros(len(table))
    # A row is past if it or a later one of its series has a target.
    past = targets.groupby(groups).bfill().notna().any(axis=1)
    available = int((~past).groupby(groups).sum().min())
    if available < (horizon or 1):
        raise ValueError(
            f"A forecast of {horizon or 1} step(s) needs the covariates for as many future rows, "
            f"and the file has {available}. Add rows with the target left empty."
        )
    future = {
        name: one[: horizon or available] for name, one in separate(covariates[~past]).items()
    }
    return targets[past], covariates[past], future


class ForecastReport:
    """A fitted forecaster and its forecast, whose interval has the given ``level``.

    Attributes
    ----------
    backtest
        The predictions of the backtest, which a loaded model does not have.
    given, cleaned, times
        All the rows at hand, as given and as cleaned, and the times of each series.
    curves
        By series and column, the forecast, lower and upper bound at each time.
    """

    def __init__(self, forecaster: ReservoirForecaster, forecast: Forecast, level: float) -> None:
        live = forecaster.live_
        backtest: Backtest | None = getattr(forecaster, "backtest_", None)
        self.forecaster = forecaster
        self.forecast = forecast
        self.level = level
        self.live = live
        self.backtest = backtest
        self.given = backtest.given if backtest else live.given
        self.cleaned = backtest.data.stack if backtest else live.tail
        self.times = backtest.times if backtest else live.form.indexes
        self.curves: dict[tuple[Hashable, Hashable], pd.DataFrame] = {}
        parts = list(map(separate, [forecast.values, forecast.lower, forecast.upper]))
        for name, (k, column) in product(live.form.names, enumerate(live.form.targets)):
            values, lower, upper = (pd.DataFrame(part[name]).iloc[:, k] for part in parts)
            self.curves[name, column] = pd.DataFrame(
                {"forecast": values, "lower": lower, "upper": upper}
            )

    @cached_property
    def table(self) -> pd.DataFrame:
        """The forecast as one row per series, column and time."""
        frames = []
        for (name, column), curve in self.curves.items():
            steps = 1 + np.arange(len(curve))
            times = {"step": steps} if is_integer_dtype(curve.index) else {"date": curve.index}
            labels = {"column": column} if name is None else {"series": name, "column": column}
            frames.append(pd.DataFrame(times | labels | curve.to_dict("list")))
        return pd.concat(frames, ignore_index=True)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Backtest scores by method. Over several series or columns, their unitless medians."""
        scores = self.forecaster.scores_.set_index("method")
        errors = scores["mae"]
        naive = np.repeat(errors[[LAST]].to_numpy(), errors.index.nunique())
        scores["relative_mae"] = errors / np.where(naive > 0, naive, np.nan)
        units = ["mae", "rmse"] if len(self.curves) == 1 else []
        by_method = scores.groupby(level=0, sort=False)
        table = by_method[["one_step_nmse", *units, "relative_mae", "valid_steps"]].median()
        return table.join(by_method["uses_features"].any())

    def verdict(self) -> str:
        """Say in a sentence which method did better, if the backtest can tell."""
        errors = self.scores["relative_mae"]
        # Where features went unused, or no reservoir has memory, a baseline is this very forecast.
        same = errors.index.isin(_WITH_FEATURES) & (errors == errors[RESERVOIR])
        ratios = (errors[~same] / max(errors[RESERVOIR], 1e-300))[::-1].dropna()
        if ratios.empty:
            return "The held-out rows are too few, or too flat, to rank the methods."
        clear = pd.Series(self.forecaster.backtested_.get("clear", 0), ratios.index)
        winners = ratios[(ratios < 1) & (clear < 0)]
        if len(winners):
            gain = 1 - winners.min()
            return f"A baseline did better: {winners.idxmin()}, whose MAE is {gain:.0%} lower."
        close = ratios[(ratios <= 1) | (clear <= 0)]
        if len(close):
            return (
                f"The backtest cannot tell this forecast from a baseline, {close.idxmin()}, whose "
                f"MAE is {close.min():.2f} times its own."
            )
        return (
            f"This forecast beat every baseline. The best, {ratios.idxmin()}, has "
            f"{ratios.min():,.2f} times its MAE."
        )

    @cached_property
    def deviation(self) -> Deviation | None:
        """How far the backend's first features are from the exact ones, if they can differ."""
        bank = self.live.bank
        sample = self.backtest and self.backtest.sample
        if not (bank and sample) or bank.capabilities.exact:
            return None
        rows = slice(None if bank.models[0].n_state_qubits <= 8 else 20)
        inputs, features = sample
        exact = ReservoirBank(bank.models, bank.observables, ExactBackend()).run(inputs[rows])
        return Deviation.between(features[rows], exact.features)

    def warnings(self) -> list[str]:
        """What should lower a reader's trust."""
        live = self.live
        forecast = self.forecast
        horizon = len(self.table) // len(self.curves)
        tested = len(live.calibration.growth)
        n_origins = live.calibration.n_origins
        blank = self.table["forecast"].isna().sum()
        left_out = live.form.left_out
        n_spikes = np.sum(np.isnan(self.cleaned.raw) > np.isnan(self.given.raw))
        n_still = np.sum(live.limits.least == live.limits.greatest)
        found = {
            f"{blank} forecast(s) are blank: the series is never observed at those times.": blank,
            f"The first {left_out} row(s) are left out, as some column starts later.": left_out,
            f"{n_spikes} spike(s) were taken for gaps, and neither fitted nor scored.": n_spikes,
            "A series shifted its level. The forecast goes on from the new one, and the backtest "
            "does not count the jump.": live.shift.any(),
            "A series jumped in its last row, too late to tell whether that will last. Its "
            "intervals reach both the old level and the new.": live.last_jump.any(),
            f"{n_still} series never changed, so the width of their intervals is borrowed from "
            "the others.": n_still,
            "The forecast heads far outside the range of the history.": forecast.diverged,
            f"{forecast.floored} forecast(s) were raised to 0, as the series was never negative; "
            "--allow-negative lifts that floor.": forecast.floored,
            f"The closed loop left the training range, and was clipped, in {forecast.clipped} "
            "step(s) of the forecast.": forecast.clipped,
            f"The backtest reaches {tested} step(s) ahead; later intervals are extrapolated.": (
                horizon > tested
            ),
            f"The intervals rest on only {n_origins} past forecast(s).": n_origins < _FEW_ORIGINS,
        }
        return [text for text, applies in found.items() if applies]

    def summary(self) -> dict[str, Any]:
        """Everything as plain data. The lists of the forecast follow the rows of ``table``."""
        forecaster = self.forecaster
        forecast = self.forecast
        bank = self.live.bank
        labels = {name: str for name in ("date", "series", "column") if name in self.table}
        return {
            **self.table.astype(labels).to_dict("list"),
            "level": self.level,
            "one_step_nmse": self.scores["one_step_nmse"][RESERVOIR],
            "model": forecaster.description_,
            "backtest": forecaster.backtested_
            | {
                "methods": self.scores.reset_index().to_dict("records"),
                "by_series": forecaster.scores_.to_dict("records"),
            },
            "verdict": self.verdict(),
            "deviation_from_exact": self.deviation and asdict(self.deviation),
            "reservoirs": bank and describe_reservoirs(bank),
            "circuits": bank.chosen_circuits() if bank else [],
            "gaps_filled": forecaster.n_gaps_,
            "clipped_steps": forecast.clipped,
            "floored": forecast.floored,
            "diverged": forecast.diverged,
            "tuned": forecaster.tuned_,
            "warnings": self.warnings(),
        }


def describe_reservoirs(bank: ReservoirBank) -> str:
    """What kind of reservoirs these are, in words."""
    models = bank.models
    evolves = any(isinstance(stage, Evolve) for model in models for stage in model.step)
    kind = "with a Hamiltonian" if evolves else "of gates, which need no slices or tolerance"
    n_memories = sum(1 for model in models if model.memory)
    return f"{len(models)} {kind}; {n_memories or 'none'} with memory"


def method_label(method: str, uses_features: bool) -> str:
    """A method's name, marked if validation dropped its features."""
    return (
        f"{method}\n(features unused)" if method in _WITH_FEATURES and not uses_features else method
    )
