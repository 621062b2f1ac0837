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
from qrc_circuits.forecasting.intake import Layout
from qrc_circuits.forecasting.intervals import Calibration
from qrc_circuits.forecasting.linear_choice import choose_linear, linear_folds
from qrc_circuits.forecasting.live import LiveModel, extremes_of, tail_of
from qrc_circuits.forecasting.predictor import Recipe
from qrc_circuits.forecasting.selection import (
    Choice,
    choose_readout,
    fit,
    fit_folds,
    screen,
)
from qrc_circuits.forecasting.study import Outcome, Study
from qrc_circuits.learning.bank import ReservoirBank
from qrc_circuits.learning.spending import check_runs

Stages: TypeAlias = Callable[[str, int | None], AbstractContextManager[Progress | None]]
"""Opens a stage, given its name and its number of steps, and yields a progress callback."""

_SAMPLE_ROWS = 500


@dataclass(frozen=True, eq=False)
class Backtest:
    """What each method predicted on the held-out rows.

    Attributes
    ----------
    study
        The data and their splits.
    outcomes
        The predictions, by method.
    sample
        The first inputs of the reservoirs, and the features that their own backend gave.
    """

    study: Study
    outcomes: dict[str, Outcome]
    sample: tuple[Floats, Floats]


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

    study: Study
    layout: Layout
    make_bank: Callable[[Mapping[str, Any]], ReservoirBank]
    memory: object
    readout: Any
    season: int
    periods: list[int]
    linear: bool
    all_baselines: bool
    tune_seconds: float
    seed: int
    stages: Stages
    forecast_steps: int
    tuned: dict[str, dict[str, Any]] = field(default_factory=dict)

    def run(self) -> tuple[LiveModel, Backtest, pd.DataFrame]:
        """Return the fitted model, its backtest, and the scores of every method."""
        study, panel, splits = self.study, self.study.panel, self.study.backtest
        bank = self.make_bank({})
        has_memory = any(model.memory for model in bank.models)
        self._share = self.tune_seconds / (1 + self.all_baselines * (1 + has_memory))
        with self.stages("Choosing on validation data", None):
            best_linear = choose_linear(study, self.season, self.periods)
            self._recipes = best_linear if self.linear else []
            settings, dynamics, choice = self._choose(baselines.RESERVOIR, self.make_bank)
        bank = self.make_bank(settings)
        with self.stages("Backtesting", None):
            outcome, run = self._backtest(dynamics, choice)

        signal = study.signal(choice.recipe.trend)
        # Device time is not spent on features that nothing will read.
        unused = choice.readout is None and bank.capabilities.spends
        if unused or stand_in(bank) is bank:
            bank = dynamics.bank
        else:
            runs = [(inputs, None) for inputs in np.split(signal.inputs(), panel.starts[1:])]
            check_runs(bank.priced_runners, runs, self.forecast_steps * len(runs))
            with self.stages("Running the circuits", len(panel.raw) * len(bank.models)) as progress:
                run = trace(QuantumDynamics(bank, progress), signal)
            pairs = zip(splits.folds, fit_folds(study, splits, choice, run.features), strict=True)
            one_step = [model.one_step(signal, fold.rows, run.features) for fold, model in pairs]
            outcome = replace(outcome, one_step=np.vstack(one_step))
        model = LiveModel(
            bank,
            self.layout,
            tail_of(panel, choice.recipe),
            run.last,
            signal.encoding,
            fit(study, choice, run.features, panel.lengths),
            Calibration.fit(panel, study.unit, splits.origins, study.errors(splits, outcome)[1]),
            extremes_of(panel),
            panel.closed_phases(self.periods),
        )
        first = min(_SAMPLE_ROWS, panel.lengths[0])
        sample = signal.inputs()[:first].copy(), run.features[:first].copy()
        del run

        outcomes = {baselines.RESERVOIR: outcome}
        with self.stages("Backtesting the baselines", None):
            if self.all_baselines and has_memory:
                _, markovian, its_choice = self._choose(
                    baselines.MEMORYLESS, lambda chosen: without_memory(self.make_bank(chosen))
                )
                outcomes[baselines.MEMORYLESS] = self._backtest(markovian, its_choice)[0]
            if self.all_baselines and dynamics.n_features <= baselines.MAX_NETWORK_UNITS:
                outcomes[baselines.NETWORK] = self._network(dynamics.n_features)
            linear = linear_folds(study, splits, best_linear[0])
            outcomes[baselines.LINEAR] = study.predict(splits, linear)
        if self.season:
            outcomes[baselines.SEASONAL] = baselines.repeat_last(study, self.season)
        outcomes[baselines.LAST] = baselines.repeat_last(study, 1)
        scores = baselines.score_table(study, self.layout, outcomes)
        return model, Backtest(study, outcomes, sample), scores

    def _choose(
        self, method: str, make_bank: Callable[[Mapping[str, Any]], ReservoirBank]
    ) -> tuple[dict[str, Any], Any, Choice]:
        def build(settings: Mapping[str, Any]) -> Dynamics:
            return QuantumDynamics(stand_in(make_bank(settings)))

        return self._tune(method, build({}), build)

    def _network(self, units: int) -> Outcome:
        n_inputs = self.study.panel.raw.shape[1]
        recipe = self._recipes[0] if self._recipes else Recipe(Trend(), covariates=False)
        start = screen(self.study, baselines.network_grid(units, n_inputs, self.seed), recipe)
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
            return choose_readout(self.study, dynamics, self._recipes, self.readout)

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

    def _backtest(self, dynamics: Dynamics, choice: Choice) -> tuple[Outcome, Trace]:
        study, splits = self.study, self.study.backtest
        run = trace(dynamics, study.signal(choice.recipe.trend), splits.origins)
        predictors = fit_folds(study, splits, choice, run.features)
        return study.predict(splits, predictors, dynamics, run), run
