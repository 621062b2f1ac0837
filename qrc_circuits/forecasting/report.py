"""Reporting: a forecast as tables, with a verdict and all else that a reader needs to judge it."""

from collections.abc import Hashable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from qrc_circuits.backends.accuracy import Deviation
from qrc_circuits.backends.exact import ExactBackend
from qrc_circuits.forecasting.backtest import LAST, MEMORYLESS, NETWORK, RESERVOIR
from qrc_circuits.forecasting.forecaster import ReservoirForecaster
from qrc_circuits.forecasting.live import Forecast
from qrc_circuits.forecasting.stack import Stack
from qrc_circuits.forecasting.training import Backtest
from qrc_circuits.learning.bank import ReservoirBank
from qrc_circuits.physics.evolve import Evolve
from qrc_circuits.series.frames import separate

_WITH_FEATURES = (RESERVOIR, MEMORYLESS, NETWORK)
_FEW_ORIGINS = 20


def split_table(
    table: pd.DataFrame, n_covariates: int, horizon: int | None
) -> tuple[pd.DataFrame, pd.DataFrame, dict[Hashable, pd.DataFrame]]:
    """The targets up to their last value, their covariates, and each series' future covariates."""
    grouped = table.index.nlevels > 1
    seen = table.iloc[::-1, :-n_covariates].notna().any(axis=1)
    groups = seen.index.get_level_values(0) if grouped else np.zeros(len(seen))
    past = seen.groupby(groups).cummax()
    available = int((~past).groupby(groups).sum().min())
    if available < (horizon or 1):
        raise ValueError(
            f"A forecast of {horizon or 1} step(s) needs the covariates for as many future rows, "
            f"and the file has {available}. Add rows with the target left empty."
        )
    rows = past.to_numpy()[::-1]
    later = separate(table.iloc[~rows, -n_covariates:])
    future = {name: part[: horizon or available] for name, part in later.items()}
    return table.iloc[rows, :-n_covariates], table.iloc[rows, -n_covariates:], future


@dataclass(frozen=True, eq=False)
class ForecastReport:
    """A fitted forecaster and its forecast, whose interval has the given ``level``."""

    forecaster: ReservoirForecaster
    forecast: Forecast
    level: float

    @property
    def backtest(self) -> Backtest | None:
        """The predictions of the backtest, which a loaded model does not have."""
        return getattr(self.forecaster, "backtest_", None)

    def rows(self) -> tuple[Stack, Stack]:
        """All the rows at hand, as given and as cleaned."""
        live, backtest = self.forecaster.live_, self.backtest
        return (backtest.given, backtest.data.stack) if backtest else (live.given, live.tail)

    def curves(self) -> Iterator[tuple[Hashable, Hashable, pd.DataFrame]]:
        """For each series and column, its forecast, lower and upper bound by time."""
        form, forecast = self.forecaster.live_.form, self.forecast
        parts = {"forecast": forecast.values, "lower": forecast.lower, "upper": forecast.upper}
        for name in form.names:
            own = {key: pd.DataFrame(p if name is None else p[name]) for key, p in parts.items()}
            for k, column in enumerate(form.targets):
                yield name, column, pd.DataFrame({key: f.iloc[:, k] for key, f in own.items()})

    def table(self) -> pd.DataFrame:
        """The forecast as one row per series, column and time."""
        frames = []
        for name, column, curve in self.curves():
            labels = {"column": column} if name is None else {"series": name, "column": column}
            dated = curve.index.dtype.kind != "i"
            times = {"date": curve.index} if dated else {"step": np.arange(1, len(curve) + 1)}
            frames.append(pd.DataFrame(times | labels | {k: curve[k].to_numpy() for k in curve}))
        return pd.concat(frames, ignore_index=True)

    def scores(self) -> pd.DataFrame:
        """Backtest scores by method. Over several series or columns, their unitless medians."""
        scores = self.forecaster.scores_
        n_methods = scores["method"].nunique()
        naive = np.repeat(scores["mae"][scores["method"] == LAST].to_numpy(), n_methods)
        scores = scores.assign(relative_mae=scores["mae"] / np.where(naive > 0, naive, np.nan))
        units = ["mae", "rmse"] if len(scores) == n_methods else []
        means = scores.groupby("method", sort=False)
        table = means[["one_step_nmse", *units, "relative_mae", "valid_steps"]].median()
        return table.assign(uses_features=means["uses_features"].any()).reset_index()

    def verdict(self) -> str:
        """Say in a sentence which method did better, if the backtest can tell."""
        scores = self.scores().set_index("method")
        errors = scores["mae" if "mae" in scores else "relative_mae"]
        # Where features went unused, or no reservoir has memory, a baseline is this very forecast.
        same = errors.index.isin(_WITH_FEATURES) & (errors == errors[RESERVOIR])
        ratios = (errors[~same] / max(errors[RESERVOIR], 1e-300))[::-1].dropna()
        if ratios.empty:
            return "The held-out rows are too few, or too flat, to rank the methods."
        clear = pd.Series(self.forecaster.backtested_.get("clear", 0), ratios.index)
        winners = ratios[(ratios < 1) & (clear < 0)]
        if len(winners):
            best, gain = winners.idxmin(), 1 - winners.min()
            return f"A baseline did better: {best}, whose MAE is {gain:.0%} lower."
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

    def reservoirs(self) -> str | None:
        """What kind of reservoirs the forecast reads, in words, if it reads any."""
        if self.forecaster.live_.bank is None:
            return None
        models = self.forecaster.live_.bank.models
        evolves = any(isinstance(stage, Evolve) for model in models for stage in model.step)
        kind = "with a Hamiltonian" if evolves else "of gates, which need no slices or tolerance"
        n_memories = sum(1 for model in models if model.memory)
        return f"{len(models)} {kind}; {n_memories or 'none'} with memory"

    def deviation(self) -> Deviation | None:
        """How far the backend's first features are from the exact ones, if they can differ."""
        bank, sample = self.forecaster.live_.bank, self.backtest and self.backtest.sample
        if not (bank and sample) or bank.capabilities.exact:
            return None
        rows = slice(None if bank.models[0].n_state_qubits <= 8 else 20)
        inputs, features = sample
        exact = ReservoirBank(bank.models, bank.observables, ExactBackend()).run(inputs[rows])
        return Deviation.between(features[rows], exact.features)

    def warnings(self) -> list[str]:
        """What should lower a reader's trust."""
        live, forecast = self.forecaster.live_, self.forecast
        horizon, tested = len(next(self.curves())[2]), len(live.calibration.growth)
        clipped = self.backtest.methods[RESERVOIR].clipped if self.backtest else 0
        given, cleaned = self.rows()
        n_spikes = int(np.isnan(cleaned.raw).sum() - np.isnan(given.raw).sum())
        blank, left_out = self.table()["forecast"].isna().sum(), live.form.left_out
        n_still = int((live.limits.least == live.limits.greatest).sum())
        n_origins = live.calibration.n_origins
        found = {
            f"{blank} forecast(s) are blank: the series is never observed at those times.": blank,
            f"The first {left_out} row(s) are left out, as some column starts later.": left_out,
            f"{n_spikes} spike(s) were taken for gaps, and neither fitted nor scored.": n_spikes,
            "A series shifted its level. The forecast goes on from the new one, and the backtest "
            "does not count the jump.": live.shift.any(),
            "A series jumped in its last row, too late to tell whether that will last. Its "
            "intervals reach both the old level and the new.": live.last_spike.any(),
            f"{n_still} series never changed, so the width of their intervals is borrowed from "
            "the others.": n_still,
            "The forecast heads far outside the range of the history.": forecast.diverged,
            f"{forecast.floored} forecast(s) were raised to 0, as the series was never negative; "
            "--allow-negative lifts that floor.": forecast.floored,
            f"The closed loop left the training range, and was clipped, in {forecast.clipped} "
            "step(s) of the forecast.": forecast.clipped,
            f"The closed loop was clipped in {clipped:.1%} of the backtest's steps.": clipped,
            f"The backtest reaches {tested} step(s) ahead; later intervals are extrapolated.": (
                horizon > tested
            ),
            f"The intervals rest on only {n_origins} past forecast(s).": n_origins < _FEW_ORIGINS,
        }
        return [text for text, applies in found.items() if applies]

    def summary(self) -> dict[str, Any]:
        """Everything as plain data. The lists of the forecast follow the rows of ``table``."""
        forecaster, scores, deviation = self.forecaster, self.scores(), self.deviation()
        table, bank = self.table(), forecaster.live_.bank
        labels = {name: str for name in ("date", "series", "column") if name in table}
        return {
            **table.astype(labels).to_dict("list"),
            "level": self.level,
            "one_step_nmse": scores["one_step_nmse"].iloc[0],
            "model": forecaster.description_,
            "backtest": forecaster.backtested_
            | {
                "methods": scores.to_dict("records"),
                "by_series": forecaster.scores_.to_dict("records"),
            },
            "verdict": self.verdict(),
            "deviation_from_exact": deviation and asdict(deviation),
            "reservoirs": self.reservoirs(),
            "circuits": bank.chosen_circuits() if bank else [],
            "gaps_filled": forecaster.n_gaps_,
            "clipped_steps": self.forecast.clipped,
            "floored": self.forecast.floored,
            "diverged": self.forecast.diverged,
            "tuned": forecaster.tuned_,
            "warnings": self.warnings(),
        }


def method_label(method: str, uses_features: bool) -> str:
    """A method's name, marked if validation dropped its features."""
    return (
        f"{method}\n(features unused)" if method in _WITH_FEATURES and not uses_features else method
    )
