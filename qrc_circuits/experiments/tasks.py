"""The built-in tasks of a sweep."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from qrc_circuits.analysis.capacity import MAX_POINTS, capacity, delayed, memory_curve, narma10
from qrc_circuits.analysis.contraction import MAX_CONTRACTION_QUBITS, capacity_envelope, contraction
from qrc_circuits.analysis.non_markovianity import MAX_BLP_QUBITS, blp_measure
from qrc_circuits.analysis.processing import count_targets, processing_capacity
from qrc_circuits.checks import Floats, whole_number
from qrc_circuits.experiments.trial import Record, Task, Trial
from qrc_circuits.learning.readout import RidgeReadout
from qrc_circuits.series.datasets import mackey_glass, santa_fe

_MOST_MACKEY_GLASS = 500_000
_LOOPS_AT_ONCE = 4


def _memory(trial: Trial) -> Iterator[Record]:
    inputs = trial.random_inputs()
    curve = memory_curve(
        trial.features(inputs), inputs, trial.settings["max_delay"], trial.split, alpha=trial.alpha
    )
    for delay, value in enumerate(curve.capacity):
        yield {"delay": delay, "capacity": value, "floor": curve.floor}


def _product(trial: Trial) -> Iterator[Record]:
    inputs = trial.random_inputs()
    target = inputs * delayed(inputs, trial.settings["product_delay"])
    yield {"capacity": capacity(trial.features(inputs), target, trial.split, alpha=trial.alpha)}


def _narma10(trial: Trial) -> Iterator[Record]:
    inputs = trial.random_inputs()
    target = narma10(inputs)
    yield {"capacity": capacity(trial.features(inputs), target, trial.split, alpha=trial.alpha)}


def _processing(trial: Trial) -> Iterator[Record]:
    inputs = trial.random_inputs()
    result = processing_capacity(
        trial.features(inputs),
        inputs,
        max_degree=trial.settings["max_degree"],
        max_delay=trial.settings["max_delay"],
        washout=trial.split.washout,
    )
    for degree, value in enumerate(result.by_degree[1:], start=1):
        yield {"degree": degree, "capacity": value, "rank": result.rank}


def _blp(trial: Trial) -> Iterator[Record]:
    result = blp_measure(
        trial.models[0],
        trial.backend,
        pairs=trial.settings["pairs"],
        steps=trial.settings["steps"],
        seed=trial.rng,
    )
    yield {"blp": result.measure, "floor": result.floor}


def _envelope(trial: Trial) -> Iterator[Record]:
    model, settings = trial.models[0], trial.settings
    rate = contraction(model, trial.backend).rate
    envelope = capacity_envelope(
        model,
        settings["max_delay"],
        settings["observables"],
        trial.backend,
        split=trial.split,
        seed=trial.rng,
    )
    for delay, value in enumerate(envelope):
        yield {"delay": delay, "envelope": value, "rate": rate}


def _santa_fe(trial: Trial) -> Iterator[Record]:
    n = trial.split.n_points
    horizons = range(1, trial.settings["horizon"] + 1)
    series = _rescaled("santa-fe", n + horizons[-1])
    targets = np.column_stack([series[ahead : ahead + n] for ahead in horizons])
    values = capacity(trial.features(series[:n]), targets, trial.split, alpha=trial.alpha)
    for ahead, value in zip(horizons, values, strict=True):
        yield {"ahead": ahead, "capacity": value}


def _mackey_glass(trial: Trial) -> Iterator[Record]:
    """Train one step ahead, then run the closed loop from several points of the true series."""
    horizon, starts, spacing = (trial.settings[key] for key in ("horizon", "starts", "spacing"))
    washout, end = trial.split.washout, trial.split.washout + trial.split.train
    series = _rescaled("mackey-glass", end + (starts - 1) * spacing + horizon + 1)
    bank = trial.bank()
    driven = bank.run(series[:end], trial.initial_states())
    readout = RidgeReadout(alpha=trial.alpha).fit(
        driven.features[washout:], series[washout + 1 : end + 1]
    )
    # The last training target is known, so the first forecast is of the value after it.
    seen = end
    for group in range(0, starts, _LOOPS_AT_ONCE):
        firsts = end + 1 + spacing * np.arange(group, min(starts, group + _LOOPS_AT_ONCE))
        features, states = np.empty((len(firsts), driven.features.shape[1])), []
        for k, first in enumerate(firsts):
            driven, seen = bank.run(series[seen:first], driven.states), first
            features[k] = driven.features[-1]
            states.append(driven.states)
        raw = np.empty((len(firsts), horizon))
        for step in range(horizon):
            if step:
                features, states = bank.step_each(raw[:, step - 1 : step].clip(0, 1), states)
            raw[:, step] = [row @ readout.coef_ + readout.intercept_ for row in features]
        for k, first in enumerate(firsts):
            forecast, truth = raw[k].clip(0, 1), series[first : first + horizon]
            yield {
                "start": group + k,
                "mse": np.mean((forecast - truth) ** 2),
                "clipped": np.mean(forecast != raw[k]),
                "forecast": forecast,
                "truth": truth,
            }


@lru_cache(maxsize=8)
def _rescaled(name: str, n_points: int) -> Floats:
    series = santa_fe(n_points) if name == "santa-fe" else mackey_glass(n_points)
    rescaled = np.asarray((series - series.min()) / np.ptp(series))
    rescaled.flags.writeable = False
    return rescaled


def _check_delays(trial: Trial) -> None:
    for name in trial.settings.keys() & {"max_delay", "product_delay"}:
        trial.split.check_delay(name, trial.settings[name])
    if "max_degree" in trial.settings:
        count_targets(trial.settings["max_degree"], trial.settings["max_delay"])


def _check_counts(trial: Trial) -> None:
    for name in trial.settings.keys() & {"pairs", "steps", "horizon", "starts", "spacing"}:
        whole_number(name, trial.settings[name], 1, MAX_POINTS)


def _check_states(trial: Trial, most_qubits: int) -> None:
    if trial.settings["backend"] == "ibm" or trial.settings["shots"] or len(trial.models) > 1:
        raise ValueError(
            "This task follows the whole state of one reservoir. Use n_reservoirs = 1 and a "
            "simulator without shots."
        )
    whole_number("For this task, n_qubits", trial.settings["n_qubits"], 1, most_qubits)


def _check_blp(trial: Trial) -> None:
    _check_states(trial, MAX_BLP_QUBITS)
    _check_counts(trial)


def _check_envelope(trial: Trial) -> None:
    _check_states(trial, MAX_CONTRACTION_QUBITS)
    _check_delays(trial)


def _check_mackey_glass(trial: Trial) -> None:
    _check_counts(trial)
    reach = trial.settings["starts"] * (trial.settings["spacing"] + trial.settings["horizon"])
    name = "For Mackey-Glass, washout + train + starts × (spacing + horizon)"
    whole_number(name, trial.split.washout + trial.split.train + reach, 1, _MOST_MACKEY_GLASS)


def _check_santa_fe(trial: Trial) -> None:
    _check_counts(trial)
    name = "For the Santa Fe series, washout + train + test + horizon"
    whole_number(name, trial.split.n_points + trial.settings["horizon"], 1, len(santa_fe()))


TASKS = {
    task.name: task
    for task in (
        Task("memory", _memory, "capacity", "delay", {"max_delay": 25}, _check_delays),
        Task("product", _product, "capacity", None, {"product_delay": 10}, _check_delays),
        Task("narma10", _narma10, "capacity"),
        Task(
            "processing",
            _processing,
            "capacity",
            "degree",
            {"max_degree": 3, "max_delay": 25},
            _check_delays,
        ),
        Task("blp", _blp, "blp", None, {"pairs": 1, "steps": 1000}, _check_blp),
        Task("envelope", _envelope, "envelope", "delay", {"max_delay": 25}, _check_envelope),
        Task("santa-fe", _santa_fe, "capacity", "ahead", {"horizon": 20}, _check_santa_fe),
        Task(
            "mackey-glass",
            _mackey_glass,
            "mse",
            "start",
            {"horizon": 150, "starts": 4, "spacing": 100},
            _check_mackey_glass,
        ),
    )
}
