"""Training from start to end: choose on validation, backtest, and then fit on all rows.

The baselines with features go through the same steps as the reservoirs, so that the comparison is
fair. Each also gets the same time for tuning.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from typing import Any, TypeAlias, cast

import numpy as np
from sklearn.base import BaseEstimator

from qrc_circuits.checks import Floats, Integers
from qrc_circuits.execution import Backend, Progress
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
    States,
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
from qrc_circuits.forecasting.prediction import LinearForm, Predictor
from qrc_circuits.forecasting.selection import Choice, choose_readout, screen
from qrc_circuits.forecasting.smoothing import Average, suits_smoothing
from qrc_circuits.learning.bank import ReservoirBank
from qrc_circuits.learning.spending import check_runs

ProgressBars: TypeAlias = Callable[[str, int | None], AbstractContextManager[Progress | None]]
"""Opens a bar, given its name and its number of steps, and yields a progress callback."""

Settings: TypeAlias = Mapping[str, Any]
SearchSpace: TypeAlias = dict[str, tuple[float, float, bool]]
"""For each setting, the least and the greatest value, and whether to search on a log scale."""

_NO_LINEAR_PART = LinearForm(Trend(), covariates=False)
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
class Fit:
    """A forecast that was backtested, and then fitted on all rows.

    Attributes
    ----------
    backtest, calibration
        Its predictions of the held-out rows, and the sizes of its errors.
    predictor, average
        The final fit, and the smoothers that join it.
    bank, states
        The reservoirs that it reads, if any, and their states after each series.
    sample
        Their first inputs, and the features that their own backend gave.
    """

    backtest: Predictions
    calibration: Calibration
    predictor: Predictor
    average: Average | None = None
    bank: ReservoirBank | None = None
    states: States = ()
    sample: tuple[Floats, Floats] | None = None


def train(
    data: SplitStack,
    banks: list[ReservoirBank],
    redraw: Callable[[Settings], list[ReservoirBank]],
    *,
    memory: object,
    readout: BaseEstimator | None,
    periods: list[int] | None,
    linear: bool,
    all_baselines: bool,
    tune_seconds: float,
    seed: int,
    progress_bars: ProgressBars,
    forecast_steps: int,
) -> tuple[Fit, dict[str, Predictions], dict[str, Any]]:
    """Return the forecast's fit, each method's backtest, and what tuning found for each.

    Parameters
    ----------
    banks, redraw
        The banks to choose from, and what draws them again with some settings changed.
    memory
        The kind of memory, which decides what is tuned.
    periods
        The seasons that the dates or the user suggest, or ``None`` to search for one.
    linear
        Whether a trend and a linear part may be used.
    forecast_steps
        The closed-loop steps per series that a device's budget must have left after the fit.
    """
    # Candidates and backtests take many thousands of short runs. For Aer those use the fused
    # backend, whose features are the same, and for a device its twin.
    first = banks[0]
    stand_in = first.capabilities.stand_in
    on_simulator = partial(
        ReservoirBank, observables=first.observables, backend=stand_in or first.backend
    )
    has_memory = any(model.memory for bank in banks for model in bank.models)
    seconds = tune_seconds / (2 + has_memory if all_baselines else 1)
    seasons = find_seasons(data.known, periods)
    ranked = choose_linear(data, seasons)
    form = ranked[0]
    forms = beside_readout(ranked, periods or []) if linear else [_NO_LINEAR_PART]
    to_beat = linear_predictions(data, data.validation, form) if linear else None
    plain = cache(partial(_fit_without_features, data, form, to_beat, seasons, periods))
    tuned = {}

    def choose(
        method: str,
        build: Callable[[Settings], Sequence[Dynamics]],
        space: SearchSpace,
        forms: Sequence[LinearForm] = forms,
        to_beat: Predictions | None = to_beat,
    ) -> Choice | None:
        """The best choice that the time for tuning allows, or ``None`` if no readout helps."""

        def best_with(settings: Settings) -> Choice:
            # A filter reruns the reservoirs at every forecast, so it needs a quick simulator.
            return choose_readout(data, build(settings), forms, to_beat, readout, not stand_in)

        if to_beat and data.stack.complete[data.validation.rows].sum() < _FEWEST_VALIDATION_ROWS:
            return None
        choice = best_with({})
        if seconds:
            choice, tuned[method] = _tune(best_with, choice, space, seconds, seed)
        return choice if choice.helps else None

    def reservoirs(settings: Settings) -> list[Dynamics]:
        return [on_simulator(bank.models) for bank in (redraw(settings) if settings else banks)]

    def markovian(settings: Settings) -> list[Dynamics]:
        models = redraw(settings)[0].models if settings else in_use
        return [on_simulator([model.with_memory(None) for model in models])]

    def backtest(choice: Choice | None) -> Predictions:
        return _backtest(data, choice)[0] if choice else plain().backtest

    with progress_bars("Choosing on validation data", None):
        choice = choose(RESERVOIR, reservoirs, _ISING_SPACE | _MEMORY_SPACES.get(memory, {}))
    if choice:
        own_backend = first.backend if stand_in else None
        fit = _fit_with_reservoirs(data, choice, own_backend, forecast_steps, progress_bars)
    else:
        fit = plain()
    in_use = fit.bank.models if fit.bank else []
    methods = {RESERVOIR: fit.backtest}
    with progress_bars("Backtesting the baselines", None):
        if all_baselines and has_memory:
            # The reservoirs without memory are read whenever those with it are.
            methods[MEMORYLESS] = fit.backtest
            if any(seconds or model.memory for model in in_use):
                own_form = [fit.predictor.linear_form]
                choice = choose(MEMORYLESS, markovian, _ISING_SPACE, own_form, None)
                methods[MEMORYLESS] = backtest(choice)
        if all_baselines and (units := len(first.feature_names)) <= _MAX_NETWORK_UNITS:
            networks = partial(_networks, data, forms[0], units, seed)
            methods[NETWORK] = backtest(choose(NETWORK, networks, _NETWORK_SPACE))
    methods[LINEAR] = _clamped(data, linear_predictions(data, data.backtest, form))
    if 0 < (period := first_period(seasons or periods)) < data.start.max():
        methods[SEASONAL] = data.repeat_last(period)
    methods[LAST] = data.repeat_last(1)
    return fit, methods, tuned


def _backtest(data: SplitStack, choice: Choice) -> tuple[Predictions, Trace]:
    """Backtest a readout. With that comes the dynamics' run over all rows."""
    splits = data.backtest
    encoded = data.encoded(choice.linear_form)
    run = completed(choice.run, choice.dynamics, encoded, splits.origins)
    fits = [choice.fit(data, run, start) for start in splits.starts]
    return _clamped(data, data.predict(splits, fits, choice.dynamics, run)), run


def _clamped(data: SplitStack, found: Predictions) -> Predictions:
    """The backtest's forecasts within the limits that a real one would have had."""
    origins = data.backtest.origins
    limits = Limits.fit(data.known)
    paths = limits.clamp(found.paths, data.stack.series[origins], data.floors[origins - 1])
    return replace(found, paths=paths)


def _fit_with_reservoirs(
    data: SplitStack,
    choice: Choice,
    own_backend: Backend | None,
    forecast_steps: int,
    progress_bars: ProgressBars,
) -> Fit:
    """The final fit and the one-step part of the backtest use the user's own backend.

    That is ``own_backend`` if a stand-in has run so far. The circuits that it chose are kept.
    """
    stack = data.stack
    splits = data.backtest
    with progress_bars("Backtesting", None):
        found, run = _backtest(data, choice)
    encoded = data.encoded(choice.linear_form)
    inputs = encoded.inputs()
    bank = cast(ReservoirBank, choice.dynamics)
    if own_backend:
        bank = ReservoirBank(bank.models, bank.observables, own_backend, bank.formulas)
        runs = [(part, None) for part in np.split(inputs, stack.starts[1:])]
        check_runs(bank.priced_runners, runs, forecast_steps * len(runs))
        with progress_bars("Running the circuits", len(inputs) * len(bank.models)) as progress:
            run = trace(bank, encoded, 0, stack.lengths, progress=progress)
        fits = [choice.fit(data, run, start) for start in splits.starts]
        found = replace(found, one_step=data.one_step(splits, fits, run=run))
    first = np.arange(min(_SAMPLE_ROWS, stack.lengths[0]))
    return Fit(
        found,
        _calibration(data, splits.origins, found.paths),
        choice.fit(data, run, stack.lengths),
        bank=bank,
        states=run.last,
        sample=(inputs[first], run.features[first]),
    )


def _fit_without_features(
    data: SplitStack,
    form: LinearForm,
    validated: Predictions | None,
    seasons: list[int],
    periods: list[int] | None,
) -> Fit:
    """The linear part, whose validation was ``validated``, and on a short series the smoothers."""
    stack = data.stack
    splits = data.backtest
    found = linear = linear_predictions(data, splits, form)
    # Intervals come from the errors of ``tested``, which has not seen the backtest's rows.
    tested = average = None
    if validated and suits_smoothing(stack, first_period(seasons)):
        tested = Average.fit(data.known, first_period(seasons))
        evidence = tested.evidence(data, data.validation, validated)
        tested = tested.weighted(evidence)
        found = tested.predictions(stack, splits, linear)
        average = Average.fit(stack, first_period(find_seasons(stack, periods)))
        if average.period > tested.period:
            tested = average  # Old errors say nothing of a season that showed only now.
        else:
            average = average.weighted(evidence + tested.evidence(data, splits, linear))
    found = _clamped(data, found)
    origins = splits.origins
    paths = found.paths
    if len(splits.rows) < _INTERVAL_ROWS:
        # Forecasts from the half before the backtest join in, and reach further ahead.
        half = data.end // 2
        origins = np.append(stack.rows(np.maximum(half, form.reach), data.end), origins)
        horizon = max(splits.horizon, min(data.horizon, (stack.lengths - half).max() // 2))
        paths = data.closed_loops([fit_alone(data, form, data.end)], [origins], horizon)
        paths = tested.forecasts(stack, origins, paths) if tested else paths
    average = average if average and average.shares.any() else None
    predictor = fit_alone(data, form, stack.lengths)
    return Fit(found, _calibration(data, origins, paths), predictor, average)


def _calibration(data: SplitStack, origins: Integers, paths: Floats) -> Calibration:
    errors = data.errors(origins, paths, data.stack.lengths)
    return Calibration.fit(data.stack, data.unit, origins, errors)


def _networks(
    data: SplitStack, form: LinearForm, units: int, seed: int, settings: Settings
) -> list[Dynamics]:
    """The network with these settings, or the best two of six from gentle to strong."""
    build = partial(EchoStateNetwork, units, data.stack.raw.shape[1], seed)
    if settings:
        return [build(**settings)]
    grid = product([(0.7, 1.0), (1.1, 1.0), (1.1, 0.5)], [0.3, 1.2])
    networks = [build(radius=r, scaling=scaling, leak=leak) for (r, leak), scaling in grid]
    return screen(data, networks, form)


def _tune(
    choose: Callable[[Settings], Choice],
    usual: Choice,
    space: SearchSpace,
    seconds: float,
    seed: int,
) -> tuple[Choice, dict[str, Any]]:
    """The best choice that Optuna finds, or the ``usual`` one, with its settings and trial count.

    A trial under way when the time runs out is finished.
    """
    import optuna

    def objective(trial: optuna.Trial) -> float:
        settings = {}
        for name, (low, high, log) in space.items():
            suggest: Any = trial.suggest_int if isinstance(low, int) else trial.suggest_float
            settings[name] = suggest(name, low, high, log=log)
        return choose(settings).loss

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
        study.optimize(objective, timeout=seconds)
    finally:
        optuna.logging.set_verbosity(verbosity)
    settings = study.best_params if study.trials and study.best_value < usual.loss else {}
    found = {"settings": settings, "trials": len(study.trials)}
    return choose(settings) if settings else usual, found
