"""The built-in tasks of a sweep.

Each is a function from a ``Trial`` to records. Its keyword arguments are the task's options.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache, partial
from typing import TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from qrc_circuits.analysis.capacity import MAX_POINTS, delayed
from qrc_circuits.analysis.contraction import (
    MAX_CONTRACTION_QUBITS,
    capacity_envelope,
    check_envelope,
    contraction,
)
from qrc_circuits.analysis.non_markovianity import MAX_BLP_QUBITS, blp_measure
from qrc_circuits.analysis.processing import count_targets, processing_capacity
from qrc_circuits.analysis.states import check_numbers
from qrc_circuits.analysis.targets import SYMBOLS, narma, noisy_channel, parity
from qrc_circuits.analysis.trial import READOUT_KEYS, TRIAL_SETTINGS, Trial
from qrc_circuits.checks import Floats, one_of, whole_number
from qrc_circuits.execution import State
from qrc_circuits.experiments.trial import Record, Task
from qrc_circuits.learning.bank import ReservoirBank
from qrc_circuits.learning.scaling import UnitScale
from qrc_circuits.learning.valid_time import valid_steps
from qrc_circuits.series.datasets import lorenz, mackey_glass, santa_fe

_SERIES: dict[str, Callable[[int], Floats]] = {
    "lorenz": lambda n_points: lorenz(n_points)[:, 0],
    "mackey-glass": mackey_glass,
    "santa-fe": santa_fe,
}
_MOST_GENERATED = 500_000
_LOOPS_AT_ONCE = 4
_DELAYS = ("max_delay", "product_delay", "order", "max_length")  # which the washout must cover
_COUNTS = ("order", "max_length", "pairs", "steps", "horizon", "starts", "spacing")

Check: TypeAlias = Callable[[Trial], object]
Measure: TypeAlias = Callable[..., Iterator[Record]]

TASKS: dict[str, Task] = {}


def _task(
    name: str,
    y: str,
    x: str | None = None,
    *,
    checks: Sequence[Check] = (),
    lower_is_better: bool = False,
    ignores: Collection[str] = (),
) -> Callable[[Measure], Measure]:
    """Enter a function in ``TASKS``. Its delays and counts are checked before the ``checks``."""

    def enter(function: Measure) -> Measure:
        options = function.__kwdefaults__ or {}
        measure, check = partial(_measure, function, options), partial(_check, options, checks)
        TASKS[name] = Task(
            name, measure, y, x, options, check, lower_is_better=lower_is_better, ignores=ignores
        )
        return function

    return enter


def _measure(function: Measure, options: Collection[str], trial: Trial) -> Iterator[Record]:
    return function(trial, **{name: trial.settings[name] for name in options})


def _check(options: Collection[str], checks: Sequence[Check], trial: Trial) -> None:
    for name in options:
        if name in _COUNTS:
            whole_number(name, trial.settings[name], 1, MAX_POINTS)
        if name in _DELAYS:
            trial.split.check_delay(name, trial.settings[name])
    for check in checks:
        check(trial)


def _one_channel(trial: Trial) -> None:
    if trial.models[0].n_inputs > 1:
        raise ValueError("This task has one series, so it needs a model with one input channel.")


def _whole_state(trial: Trial, most_qubits: int) -> None:
    is_hidden = trial.bank().capabilities.spends or trial.settings["shots"] or trial.settings["esn"]
    if is_hidden or len(trial.models) > 1:
        raise ValueError(
            "This task follows the whole state of one quantum reservoir. Use n_reservoirs = 1 and "
            "a simulator without shots."
        )
    whole_number("For this task, n_qubits", trial.models[0].n_qubits, 1, most_qubits)


def _check_processing(trial: Trial) -> None:
    model, settings = trial.models[0], trial.settings
    check_numbers(model)
    count_targets(settings["max_degree"], settings["max_delay"], model.n_inputs)


def _check_envelope(trial: Trial) -> None:
    _whole_state(trial, MAX_CONTRACTION_QUBITS)
    check_envelope(trial.models[0])


def _check_santa_fe(trial: Trial) -> None:
    name = "For the Santa Fe series, washout + train + test + horizon"
    whole_number(name, trial.split.n_points + trial.settings["horizon"], 1, len(santa_fe()))


def _check_closed_loops(trial: Trial) -> None:
    settings = trial.settings
    series = settings.get("series", "mackey-glass")
    one_of("series", series, _SERIES)
    most = len(santa_fe()) if series == "santa-fe" else _MOST_GENERATED
    reach = settings["starts"] * (settings["spacing"] + settings["horizon"])
    name = f"For {series}, washout + train + starts × (spacing + horizon)"
    whole_number(name, trial.split.train_rows.stop + reach, 1, most)


def _features(trial: Trial, inputs: Floats) -> Floats:
    return trial.after_washout(inputs).features


@_task("memory", "capacity", "delay")
def _memory(trial: Trial, *, max_delay: int = 25) -> Iterator[Record]:
    inputs = trial.random_inputs()
    curve = trial.memory_curve(_features(trial, inputs), inputs)
    for delay in range(max_delay + 1):
        yield {"delay": delay, "capacity": curve.capacity[delay], "floor": curve.floor}


@_task("product", "capacity")
def _product(trial: Trial, *, product_delay: int = 10) -> Iterator[Record]:
    inputs = trial.random_inputs()
    signal = trial.signal(inputs)
    target = signal * delayed(signal, product_delay)
    yield {"capacity": trial.capacity(_features(trial, inputs), target)}


@_task("narma10", "capacity")
def _narma10(trial: Trial) -> Iterator[Record]:
    return _narma(trial)


@_task("narma", "capacity", checks=[lambda trial: narma([0], trial.settings["order"])])
def _narma(trial: Trial, *, order: int = 10) -> Iterator[Record]:
    inputs = trial.random_inputs()
    yield {"capacity": trial.capacity(_features(trial, inputs), narma(trial.signal(inputs), order))}


@_task("parity", "capacity", "length", checks=[_one_channel])
def _parity(trial: Trial, *, max_length: int = 5) -> Iterator[Record]:
    bits, lengths = trial.random_inputs().round(), range(1, max_length + 1)
    targets = np.column_stack([parity(bits, length) for length in lengths])
    for length, value in enumerate(trial.capacity(_features(trial, bits), targets), 1):
        yield {"length": length, "capacity": value}


@_task(
    "channel-equalisation",
    "error_rate",
    checks=[_one_channel, lambda trial: noisy_channel(1, trial.settings["snr_db"], trial.rng)],
    lower_is_better=True,
)
def _equalisation(trial: Trial, *, snr_db: float = 20.0) -> Iterator[Record]:
    split = trial.split
    received, sent = noisy_channel(split.n_points, snr_db, trial.rng)
    scaled = UnitScale.of(received[split.train_rows])(received)
    features, test = _features(trial, trial.models[0].clip_inputs(scaled[:, None])), split.test_rows
    nearest = SYMBOLS[abs(trial.fit(features, sent)(features[test]) - SYMBOLS).argmin(axis=1)]
    yield {"error_rate": np.mean(nearest != sent[test])}


@_task("processing", "capacity", "degree", checks=[_check_processing], ignores=READOUT_KEYS)
def _processing(trial: Trial, *, max_degree: int = 3, max_delay: int = 25) -> Iterator[Record]:
    inputs = trial.random_inputs()
    result = processing_capacity(
        _features(trial, inputs),
        inputs,
        max_degree=max_degree,
        max_delay=max_delay,
        washout=trial.split.washout,
    )
    for degree, value in enumerate(result.by_degree[1:], start=1):
        yield {"degree": degree, "capacity": value, "rank": result.rank}


@_task(
    "blp",
    "blp",
    checks=[partial(_whole_state, most_qubits=MAX_BLP_QUBITS)],
    ignores=(*TRIAL_SETTINGS, "observables"),
)
def _blp(trial: Trial, *, pairs: int = 1, steps: int = 1000) -> Iterator[Record]:
    result = blp_measure(trial.models[0], trial.backend, pairs=pairs, steps=steps, seed=trial.rng)
    yield {"blp": result.measure, "floor": result.floor}


@_task(
    "envelope",
    "envelope",
    "delay",
    checks=[_check_envelope],
    ignores=(*READOUT_KEYS, "initial_state"),
)
def _envelope(trial: Trial, *, max_delay: int = 25) -> Iterator[Record]:
    model, observables, backend = trial.models[0], trial.settings["observables"], trial.backend
    rate = contraction(model, backend).rate
    envelope = capacity_envelope(
        model, max_delay, observables, backend, split=trial.split, seed=trial.rng
    )
    for delay, value in enumerate(envelope):
        yield {"delay": delay, "envelope": value, "rate": rate}


@_task("santa-fe", "capacity", "ahead", checks=[_one_channel, _check_santa_fe])
def _santa_fe(trial: Trial, *, horizon: int = 20) -> Iterator[Record]:
    series = _rescaled("santa-fe", trial.split.n_points + horizon)
    targets = sliding_window_view(series[1:], horizon)
    for ahead, value in enumerate(trial.capacity(_features(trial, series[:-horizon]), targets), 1):
        yield {"ahead": ahead, "capacity": value}


_LOOP_CHECKS = (_one_channel, _check_closed_loops)


@_task("mackey-glass", "mse", "start", checks=_LOOP_CHECKS, lower_is_better=True, ignores=["test"])
def _mackey_glass(
    trial: Trial, *, horizon: int = 150, starts: int = 4, spacing: int = 100
) -> Iterator[Record]:
    loops = _closed_loops(trial, "mackey-glass", horizon, starts, spacing)
    for start, (raw, truth, _) in enumerate(loops):
        forecast = raw.clip(0, 1)
        yield {
            "start": start,
            "mse": np.mean((forecast - truth) ** 2),
            "clipped": np.mean(forecast != raw),
            "forecast": forecast,
            "truth": truth,
        }


@_task("valid-time", "valid_steps", checks=_LOOP_CHECKS, ignores=["test"])
def _valid_time(
    trial: Trial, *, series: str = "lorenz", horizon: int = 300, starts: int = 4, spacing: int = 100
) -> Iterator[Record]:
    loops = _closed_loops(trial, series, horizon, starts, spacing)
    for start, (raw, truth, spread) in enumerate(loops):
        errors = (raw.clip(0, 1) - truth)[:, None] / spread
        yield {"start": start, "valid_steps": valid_steps(errors)}


def _closed_loops(
    trial: Trial, name: str, horizon: int, starts: int, spacing: int
) -> Iterator[tuple[Floats, Floats, float]]:
    """Train one step ahead, then run the closed loop from several points of the true series.

    Yields each forecast, the truth, and the standard deviation of the series in training.
    """
    bank, end = trial.bank(), trial.split.train_rows.stop
    # The last training target is known, so the first forecast is of the value after it.
    last_known = end + spacing * np.arange(starts)
    series = _rescaled(name, last_known[-1] + 1 + horizon)
    driven = trial.after_washout(series[:end])
    predict = trial.fit(driven.features, series[1:])
    for group in np.split(last_known, range(_LOOPS_AT_ONCE, starts, _LOOPS_AT_ONCE)):
        states = []
        for last in group:
            if last > end:
                driven = bank.run(series[last - spacing : last], driven.states)
            states.append(driven.states)
        raw = _forecast(bank, states, series[group, None], horizon, predict)
        for first, forecast in zip(group + 1, raw, strict=True):
            yield forecast.ravel(), series[first : first + horizon], series[:end].std()


def _forecast(
    bank: ReservoirBank,
    states: Sequence[tuple[State, ...]],
    last_known: Floats,
    horizon: int,
    predict: Callable[[Floats], Floats],
) -> Floats:
    """Predictions (start, step, 1), each of which was clipped to [0, 1] and fed back."""
    inputs = last_known
    predictions = []
    for _ in range(horizon):
        features, states = bank.step_each(inputs, states)
        predictions.append(predict(features))
        inputs = predictions[-1].clip(0, 1)
    return np.stack(predictions, axis=1)


@lru_cache(maxsize=8)
def _rescaled(name: str, n_points: int) -> Floats:
    series = _SERIES[name](n_points)
    rescaled = UnitScale.of(series)(series)
    rescaled.flags.writeable = False
    return rescaled
