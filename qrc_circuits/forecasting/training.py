"""Fitting from start to end: choose on validation folds, backtest, then fit on everything."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from qrc_circuits.checks import Floats
from qrc_circuits.execution import Progress
from qrc_circuits.forecasting import baselines
from qrc_circuits.forecasting.dynamics import (
    Dynamics,
    EchoStateNetwork,
    QuantumDynamics,
    Trace,
    stand_in,
    trace,
    without_memory,
)
from qrc_circuits.forecasting.encoding import Trend
from qrc_circuits.forecasting.form import DataForm
from qrc_circuits.forecasting.intervals import Calibration
from qrc_circuits.forecasting.linear_choice import choose_linear, linear_folds
from qrc_circuits.forecasting.live import LiveModel, LiveReservoirs, extremes_of, tail_of
from qrc_circuits.forecasting.predictor import Recipe
from qrc_circuits.forecasting.selection import (
    Choice,
    choose_readout,
    fit,
    fit_folds,
    screen,
)
from qrc_circuits.forecasting.splits import Outcome, SplitPanel
from qrc_circuits.learning.bank import ReservoirBank
from qrc_circuits.learning.spending import check_runs

ProgressBars: TypeAlias = Callable[[str, int | None], AbstractContextManager[Progress | None]]
"""Opens a stage, given its name and its number of steps, and yields a progress callback."""

_SAMPLE_ROWS = 500


@dataclass(frozen=True, eq=False)
class Backtest:
    """What each method predicted on the held-out rows.

    Attributes
    ----------
    data
        The data and their splits.
    times
        Those of each series.
    outcomes
        The predictions, by method.
    sample
        The first inputs of the reservoirs, and the features that their own backend gave, or
        ``None`` if nothing reads them.
    """

    data: SplitPanel
    times: list[pd.Index]
    outcomes: dict[str, Outcome]
    sample: tuple[Floats, Floats] | None


@dataclass(kw_only=True)
class Training:
    """One fit.

    Attributes
    ----------
    make_bank
        Builds the reservoirs, with some settings overridden.
    memory
        The kind of memory, which decides what is tuned.
    linear
        Whether a trend and a linear part may be used.
    forecast_steps
        The closed-loop steps per series that a device's budget must have left after the fit.
    tuned
        Filled with the best settings and the number of trials, by method.
    """

    data: SplitPanel
    form: DataForm
    times: list[pd.Index]
    make_bank: Callable[[Mapping[str, Any]], ReservoirBank]
    memory: object
    readout: Any
    season: int
    periods: list[int]
    linear: bool
    all_baselines: bool
    tune_seconds: float
    seed: int
    progress_bars: ProgressBars
    forecast_steps: int
    tuned: dict[str, dict[str, Any]] = field(default_factory=dict)

    def run(self) -> tuple[LiveModel, Backtest, pd.DataFrame]:
        """Return the fitted model, its backtest, and the scores of every method."""
        data, panel, splits = self.data, self.data.panel, self.data.backtest
        bank = self.make_bank({})
        has_memory = any(model.memory for model in bank.models)
        self._share = self.tune_seconds / (1 + self.all_baselines * (1 + has_memory))
        with self.progress_bars("Choosing on validation data", None):
            best_linear = choose_linear(data, self.season, self.periods)
            self._recipes = best_linear if self.linear else []
            settings, dynamics, choice = self._choose(baselines.RESERVOIR, self.make_bank)
        bank = self.make_bank(settings)
        with self.progress_bars("Backtesting", None):
            outcome, run = self._backtest(dynamics, choice)

        encoded = data.encoded(choice.recipe.trend)
        if run is None or stand_in(bank) is bank:
            bank = dynamics.bank
        else:
            runs = [(inputs, None) for inputs in np.split(encoded.inputs(), panel.starts[1:])]
            check_runs(bank.priced_runners, runs, self.forecast_steps * len(runs))
            with self.progress_bars(
                "Running the circuits", len(panel.raw) * len(bank.models)
            ) as progress:
                run = trace(QuantumDynamics(bank, progress), encoded)
            pairs = zip(splits.folds, fit_folds(data, splits, choice, run.features), strict=True)
            one_step = [model.one_step(encoded, fold.rows, run.features) for fold, model in pairs]
            outcome = replace(outcome, one_step=np.vstack(one_step))
        predictor = fit(data, choice, run.features if run else None, panel.lengths)
        errors = data.errors(splits, outcome)[1]
        model = LiveModel(
            form=self.form,
            tail=tail_of(panel, predictor),
            reservoirs=LiveReservoirs(bank, run.last) if run else None,
            encoding=encoded.encoding,
            predictor=predictor,
            calibration=Calibration.fit(panel, data.unit, splits.origins, errors),
            extremes=extremes_of(panel),
            closed=panel.closed_phases(self.periods),
        )
        first = min(_SAMPLE_ROWS, panel.lengths[0])
        sample = (encoded.inputs()[:first].copy(), run.features[:first].copy()) if run else None
        del run

        outcomes = {baselines.RESERVOIR: outcome}
        with self.progress_bars("Backtesting the baselines", None):
            if self.all_baselines and has_memory:
                _, markovian, its_choice = self._choose(
                    baselines.MEMORYLESS, lambda chosen: without_memory(self.make_bank(chosen))
                )
                outcomes[baselines.MEMORYLESS] = self._backtest(markovian, its_choice)[0]
            if self.all_baselines and dynamics.n_features <= baselines.MAX_NETWORK_UNITS:
                outcomes[baselines.NETWORK] = self._network(dynamics.n_features)
            linear = linear_folds(data, splits, best_linear[0])
            outcomes[baselines.LINEAR] = data.predict(splits, linear)
        if self.season:
            outcomes[baselines.SEASONAL] = baselines.repeat_last(data, self.season)
        outcomes[baselines.LAST] = baselines.repeat_last(data, 1)
        scores = baselines.score_table(data, self.form, outcomes)
        return model, Backtest(data, self.times, outcomes, sample), scores

    def _choose(
        self, method: str, make_bank: Callable[[Mapping[str, Any]], ReservoirBank]
    ) -> tuple[dict[str, Any], Any, Choice]:
        def build(settings: Mapping[str, Any]) -> Dynamics:
            return QuantumDynamics(stand_in(make_bank(settings)))

        return self._tune(method, build({}), build)

    def _network(self, units: int) -> Outcome:
        n_inputs = self.data.panel.raw.shape[1]
        recipe = self._recipes[0] if self._recipes else Recipe(Trend(), covariates=False)
        start = screen(self.data, baselines.network_grid(units, n_inputs, self.seed), recipe)
        _, network, choice = self._tune(
            baselines.NETWORK,
            start,
            lambda settings: EchoStateNetwork(units, n_inputs, self.seed, **settings),
        )
        return self._backtest(network, choice)[0]

    def _tune(
        self, method: str, start: Dynamics, build: Callable[[Mapping[str, Any]], Dynamics]
    ) -> tuple[dict[str, Any], Dynamics, Choice]:
        """The best settings that the time allows, their dynamics, and the choice for them."""

        def choose(dynamics: Dynamics) -> Choice:
            return choose_readout(self.data, dynamics, self._recipes, self.readout)

        choice = choose(start)
        if not self.tune_seconds:
            return {}, start, choice
        from qrc_circuits.forecasting.tuning import NETWORK_SPACE, reservoir_space, search

        space = reservoir_space(self.memory if method == baselines.RESERVOIR else None)
        settings, trials = search(
            lambda candidate: choose(build(candidate)).loss,
            NETWORK_SPACE if method == baselines.NETWORK else space,
            self._share,
            self.seed,
            choice.loss,
        )
        self.tuned[method] = {"settings": settings, "trials": trials}
        if not settings:
            return {}, start, choice
        best = build(settings)
        return settings, best, choose(best)

    def _backtest(self, dynamics: Dynamics, choice: Choice) -> tuple[Outcome, Trace | None]:
        data, splits = self.data, self.data.backtest
        if choice.readout is None:
            return data.predict(splits, fit_folds(data, splits, choice, None)), None
        run = trace(dynamics, data.encoded(choice.recipe.trend), splits.origins)
        predictors = fit_folds(data, splits, choice, run.features)
        return data.predict(splits, predictors, dynamics, run), run
