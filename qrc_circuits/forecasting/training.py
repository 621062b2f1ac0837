"""Training from start to end: choose on validation, backtest, and then fit on all rows.

The baselines with features go through the same steps as the reservoirs, so that the comparison is
fair. Each also gets the same time for tuning.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any, TypeAlias, cast

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from qrc_circuits.checks import Floats, Integers
from qrc_circuits.execution import Progress
from qrc_circuits.forecasting.backtest import (
    LAST,
    LINEAR,
    MEMORYLESS,
    NETWORK,
    RESERVOIR,
    SEASONAL,
    Predictions,
    SplitStack,
)
from qrc_circuits.forecasting.encoding import Trend
from qrc_circuits.forecasting.features import (
    Dynamics,
    EchoStateNetwork,
    QuantumDynamics,
    Trace,
    completed,
    trace,
)
from qrc_circuits.forecasting.intervals import Calibration, Limits
from qrc_circuits.forecasting.linear import (
    beside_readout,
    choose_linear,
    find_seasons,
    first_period,
    fit_alone,
    linear_predictions,
)
from qrc_circuits.forecasting.prediction import LinearForm, Predictor, closed_loops
from qrc_circuits.forecasting.selection import Choice, choose_readout, screen
from qrc_circuits.forecasting.smoothing import Average, suits_smoothing
from qrc_circuits.forecasting.stack import Stack
from qrc_circuits.learning.bank import ReservoirBank
from qrc_circuits.learning.spending import check_runs

ProgressBars: TypeAlias = Callable[[str, int | None], AbstractContextManager[Progress | None]]
"""Opens a bar, given its name and its number of steps, and yields a progress callback."""

Settings: TypeAlias = Mapping[str, Any]
SearchSpace: TypeAlias = Mapping[str, tuple[float, float, bool]]
"""For each setting, the least and the greatest value, and whether to search on a log scale."""

_SAMPLE_ROWS = 500
_FEWEST_VALIDATION_ROWS = 10  # on which a readout could prove itself
_INTERVAL_ROWS = 100  # A backtest on fewer says too little of the errors.
_MAX_NETWORK_UNITS = 5000

_NETWORK_SPACE = {
    "radius": (0.1, 1.6, False),
    "scaling": (0.03, 5.0, True),
    "leak": (0.05, 1.0, False),
}
_ISING_SPACE = {
    "field": (0.1, 2.0, True),
    "dt": (0.2, 4.0, True),
    "damping_rate": (0.01, 1.0, True),
}
_MEMORY_SPACES: dict[object, SearchSpace] = {
    "embedded": {"swap_angle": (-1.4, 1.4, False), "memory_strength": (0.1, 1.0, False)},
    "residual": {"residual_weight": (0.05, 1.0, False), "residual_delay": (2, 60, True)},
}


@dataclass(frozen=True, eq=False)
class Backtest:
    """What each method predicted on the held-out rows, for the report and its plot.

    Attributes
    ----------
    data, given, times
        The cleaned rows with their splits, the rows as given, and the times of each series.
    methods
        The predictions of the cleaned rows, by method.
    sample
        The first inputs of the reservoirs, and the features that their own backend gave, or
        ``None`` if nothing reads them.
    """

    data: SplitStack
    given: Stack
    times: list[pd.Index]
    methods: dict[str, Predictions]
    sample: tuple[Floats, Floats] | None


@dataclass(kw_only=True)
class Training:
    """One fit.

    Attributes
    ----------
    make_banks
        Builds the banks to choose from, with some settings overridden.
    memory
        The kind of memory, which decides what is tuned.
    periods
        The seasons that the dates or the user suggest, or ``None`` to search for one.
    linear
        Whether a trend and a linear part may be used.
    forecast_steps
        The closed-loop steps per series that a device's budget must have left after the fit.
    tuned
        Filled with the best settings and the number of trials, by method.
    """

    data: SplitStack
    make_banks: Callable[[Settings], list[ReservoirBank]]
    memory: object
    readout: BaseEstimator | None
    periods: list[int] | None
    linear: bool
    all_baselines: bool
    tune_seconds: float
    seed: int
    progress_bars: ProgressBars
    forecast_steps: int
    tuned: dict[str, dict[str, Any]] = field(default_factory=dict)

    def run(self) -> tuple[dict[str, Any], dict[str, Predictions], tuple[Floats, Floats] | None]:
        """Return the learned fields of a ``LiveModel``, and each method's backtest.

        With them come the reservoirs' first inputs and features, if the model reads them.
        """
        data, banks = self.data, self.make_banks({})
        self._has_memory = any(model.memory for bank in banks for model in bank.models)
        space = _ISING_SPACE | dict(_MEMORY_SPACES.get(self.memory, {}))
        with self.progress_bars("Choosing on validation data", None):
            self._choose_without_features()
            choice = self._choose(RESERVOIR, self._reservoirs, space, self._forms, self._to_beat)
        with self.progress_bars("Backtesting", None):
            ours, run = self._backtest(choice)
        if choice and run:
            learned, ours, sample = self._fit_with_reservoirs(choice, ours, run)
        else:
            learned, sample = self._fit_without_reservoirs(ours), None
        del run
        methods = {RESERVOIR: ours}
        with self.progress_bars("Backtesting the baselines", None):
            if self.all_baselines and self._has_memory:
                methods[MEMORYLESS] = self._without_memory(choice, ours)
            if self.all_baselines and (units := len(banks[0].feature_names)) <= _MAX_NETWORK_UNITS:
                build = partial(self._networks, units)
                network = self._choose(NETWORK, build, _NETWORK_SPACE, self._forms, self._to_beat)
                methods[NETWORK] = self._backtest(network)[0]
        methods[LINEAR] = self._clamped(self._linear_backtest)
        if 0 < (period := first_period(self._seasons or self.periods)) < data.start.max():
            methods[SEASONAL] = data.repeat_last(period)
        methods[LAST] = data.repeat_last(1)
        learned["closed"] = data.stack.closed_phases(self.periods or self._seasons)
        return learned, methods, sample

    def _choose_without_features(self) -> None:
        """Choose the forecast that a readout must beat, and the forms that it may be added to.

        That forecast is the linear ``_form``, whose validation is ``_to_beat``. On a short series
        it is joined by the smoothers' ``_average``, which the ``_evidence`` of validation weights.
        """
        data = self.data
        self._seasons = find_seasons(data.stack, data.end, self.periods)
        ranked = choose_linear(data, self._seasons)
        self._form, season = ranked[0], first_period(self._seasons)
        self._linear_backtest = linear_predictions(data, data.backtest, self._form)
        self._average: Average | None = None
        self._to_beat: Predictions | None = None
        self._forms = [LinearForm(Trend(), covariates=False)]
        if self.linear:
            self._forms = beside_readout(ranked, self.periods or [])
            self._to_beat = linear_predictions(data, data.validation, self._form)
            if suits_smoothing(data.stack, season):
                average = Average.fit(data.stack, data.end, season)
                self._evidence = average.evidence(data, data.validation, self._to_beat)
                self._average = average.weighted(self._evidence)

    def _choose(
        self,
        method: str,
        build: Callable[[Settings], Sequence[Dynamics]],
        space: SearchSpace,
        forms: Sequence[LinearForm],
        to_beat: Predictions | None,
    ) -> Choice | None:
        """The best choice that the time for tuning allows, or ``None`` if no readout helps."""
        data = self.data

        def choose(settings: Settings) -> Choice:
            return choose_readout(data, build(settings), forms, to_beat, self.readout)

        if to_beat and data.stack.complete[data.validation.rows].sum() < _FEWEST_VALIDATION_ROWS:
            return None
        choice = choose({})
        if self.tune_seconds:
            n_tuned = 2 + self._has_memory if self.all_baselines else 1
            study = _search(
                lambda own: choose(own).loss, space, self.tune_seconds / n_tuned, self.seed
            )
            settings = study.best_params if study.trials and study.best_value < choice.loss else {}
            self.tuned[method] = {"settings": settings, "trials": len(study.trials)}
            choice = choose(settings) if settings else choice
        return choice if choice.helps else None

    def _backtest(self, choice: Choice | None) -> tuple[Predictions, Trace | None]:
        """Backtest a readout, or the forecast without one. With it comes the dynamics' run."""
        data, splits = self.data, self.data.backtest
        if choice is None:
            found = self._linear_backtest
            if average := self._average:
                one_step = average.one_step(data.stack, splits.rows, found.one_step)
                found = Predictions(
                    one_step, average.forecasts(data.stack, splits.origins, found.paths)
                )
            return self._clamped(found), None
        encoded = data.encoded(choice.linear_form.trend)
        run = completed(choice.run, choice.dynamics, encoded, splits.origins)
        fits = [choice.fit(data, run.features, fold.start) for fold in splits.folds]
        return self._clamped(data.predict(splits, fits, choice.dynamics, run)), run

    def _clamped(self, found: Predictions) -> Predictions:
        """The backtest's forecasts within the limits that a real one would have had."""
        data, origins = self.data, self.data.backtest.origins
        limits = Limits.fit(data.stack, data.end)
        paths = limits.clamp(found.paths, data.stack.series[origins], data.floors[origins - 1])
        return replace(found, paths=paths)

    def _fit_with_reservoirs(
        self, choice: Choice, found: Predictions, run: Trace
    ) -> tuple[dict[str, Any], Predictions, tuple[Floats, Floats]]:
        """The final fit. It and the one-step part of the backtest use the user's own backend."""
        data, stack, splits = self.data, self.data.stack, self.data.backtest
        encoded = data.encoded(choice.linear_form.trend)
        dynamics = cast(QuantumDynamics, choice.dynamics)
        bank = dynamics.own
        if bank is not dynamics.bank:  # So far a stand-in has run, and its circuits are kept.
            bank = ReservoirBank(
                bank.models, bank.observables, bank.backend, dynamics.bank.formulas
            )
            runs = [(inputs, None) for inputs in np.split(encoded.inputs(), stack.starts[1:])]
            check_runs(bank.priced_runners, runs, self.forecast_steps * len(runs))
            n_steps = len(stack.raw) * len(bank.models)
            with self.progress_bars("Running the circuits", n_steps) as progress:
                run = trace(QuantumDynamics(bank, progress), encoded)
            one_step = [
                choice.fit(data, run.features, fold.start).one_step(
                    encoded, fold.rows, run.features
                )
                for fold in splits.folds
            ]
            found = replace(found, one_step=np.vstack(one_step))
        predictor = choice.fit(data, run.features, stack.lengths)
        learned = self._learned(predictor, splits.origins, found.paths)
        first = min(_SAMPLE_ROWS, stack.lengths[0])
        sample = encoded.inputs()[:first].copy(), run.features[:first].copy()
        return learned | {"bank": bank, "states": run.last}, found, sample

    def _fit_without_reservoirs(self, found: Predictions) -> dict[str, Any]:
        """The final fit of the linear part and the smoothers, whose backtest was ``found``."""
        data, stack, form = self.data, self.data.stack, self._form
        # Intervals come from the errors of ``tested``, which has not seen the backtest's rows.
        tested = average = self._average
        if tested:
            evidence = self._evidence + tested.evidence(data, data.backtest, self._linear_backtest)
            seasons = find_seasons(stack, stack.lengths, self.periods)
            average = Average.fit(stack, stack.lengths, first_period(seasons))
            if average.period > tested.period:
                tested = average  # Old errors say nothing of a season that showed only now.
            else:
                average = average.weighted(evidence)
        origins, paths = data.backtest.origins, found.paths
        if len(data.backtest.rows) < _INTERVAL_ROWS:
            # Forecasts from the half before the backtest join in, and reach further ahead.
            earlier = stack.rows(np.maximum(data.end // 2, form.reach), data.end)
            origins = np.concatenate([earlier, origins])
            longest = (stack.lengths - data.end // 2).max() // 2
            horizon = max(data.backtest.horizon, min(data.horizon, longest))
            before = fit_alone(data, form, data.end)
            paths, _ = closed_loops(
                [before], data.encoded(form.trend), [origins], horizon, None, []
            )
            paths = tested.forecasts(stack, origins, paths) if tested else paths
        learned = self._learned(fit_alone(data, form, stack.lengths), origins, paths)
        return learned | {"average": average if average and average.shares.any() else None}

    def _learned(self, predictor: Predictor, origins: Integers, paths: Floats) -> dict[str, Any]:
        """The fields of a model with this final predictor, whose past forecasts were ``paths``."""
        data, stack = self.data, self.data.stack
        errors = data.path_errors(origins, paths, stack.lengths)
        return {
            "predictor": predictor,
            "encoding": data.encoded(predictor.linear_form.trend).encoding,
            "calibration": Calibration.fit(stack, data.unit, origins, errors),
            "limits": Limits.fit(stack, stack.lengths),
        }

    def _reservoirs(self, settings: Settings) -> list[Dynamics]:
        return [QuantumDynamics.for_validation(bank) for bank in self.make_banks(settings)]

    def _networks(self, units: int, settings: Settings) -> list[Dynamics]:
        """The network with these settings, or the best two of six from gentle to strong."""
        build = partial(EchoStateNetwork, units, self.data.stack.raw.shape[1], self.seed)
        if settings:
            return [build(**settings)]
        grid = product([(0.7, 1.0), (1.1, 1.0), (1.1, 0.5)], [0.3, 1.2])
        networks = [build(radius=r, scaling=scaling, leak=leak) for (r, leak), scaling in grid]
        return screen(self.data, networks, self._forms[0])

    def _without_memory(self, choice: Choice | None, ours: Predictions) -> Predictions:
        """The reservoirs in use, Markovian. They are read whenever those with memory are."""
        if choice is None:
            return ours
        own = cast(QuantumDynamics, choice.dynamics).own
        if not self.tune_seconds and not any(model.memory for model in own.models):
            return ours

        def build(settings: Settings) -> list[Dynamics]:
            bank = self.make_banks(settings)[0] if settings else own
            models = [model.with_memory(None) for model in bank.models]
            plain = ReservoirBank(models, bank.observables, bank.backend)
            return [QuantumDynamics.for_validation(plain)]

        markovian = self._choose(MEMORYLESS, build, _ISING_SPACE, [choice.linear_form], None)
        return self._backtest(markovian)[0]


def _search(
    loss: Callable[[Settings], float], space: SearchSpace, seconds: float, seed: int
) -> Any:
    """Optuna's study of ``loss``. A trial under way when the time runs out is finished."""
    import optuna

    def objective(trial: optuna.Trial) -> float:
        settings = {}
        for name, (low, high, log) in space.items():
            suggest: Any = trial.suggest_int if isinstance(low, int) else trial.suggest_float
            settings[name] = suggest(name, low, high, log=log)
        return loss(settings)

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
        study.optimize(objective, timeout=seconds)
    finally:
        optuna.logging.set_verbosity(verbosity)
    return study
