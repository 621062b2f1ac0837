"""The built-in tasks of a sweep."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial

import numpy as np

from qrc_circuits.analysis.capacity import MAX_POINTS, delayed
from qrc_circuits.analysis.contraction import (
    MAX_CONTRACTION_QUBITS,
    capacity_envelope,
    check_envelope,
    contraction,
)
from qrc_circuits.analysis.non_markovianity import MAX_BLP_QUBITS, blp_measure
from qrc_circuits.analysis.processing import count_targets, processing_capacity
from qrc_circuits.analysis.targets import SYMBOLS, narma, noisy_channel, parity
from qrc_circuits.analysis.trial import READOUT_KEYS, TRIAL_SETTINGS, Trial
from qrc_circuits.checks import Floats, one_of, whole_number
from qrc_circuits.execution import State
from qrc_circuits.experiments.trial import Record, Task
from qrc_circuits.learning.bank import ReservoirBank
from qrc_circuits.learning.closed_loop import closed_loop, valid_steps
from qrc_circuits.learning.scaling import UnitScale
from qrc_circuits.series.datasets import lorenz, mackey_glass, santa_fe

_SERIES: dict[str, Callable[[int], Floats]] = {
    "lorenz": lambda n_points: lorenz(n_points)[:, 0],
    "mackey-glass": mackey_glass,
    "santa-fe": santa_fe,
}
_MOST_GENERATED = 500_000
_LOOPS_AT_ONCE = 4


def _features(trial: Trial, inputs: Floats) -> Floats:
    return trial.after_washout(inputs).features


def _memory(trial: Trial) -> Iterator[Record]:
    inputs = trial.random_inputs()
    curve = trial.memory_curve(_features(trial, inputs), inputs)
    for delay, value in enumerate(curve.capacity):
        yield {"delay": delay, "capacity": value, "floor": curve.floor}


def _product(trial: Trial) -> Iterator[Record]:
    inputs = trial.random_inputs()
    signal = trial.signal(inputs)
    target = signal * delayed(signal, trial.settings["product_delay"])
    yield {"capacity": trial.capacity(_features(trial, inputs), target)}


def _narma(trial: Trial, order: int | None = None) -> Iterator[Record]:
    inputs = trial.random_inputs()
    target = narma(trial.signal(inputs), order or trial.settings["order"])
    yield {"capacity": trial.capacity(_features(trial, inputs), target)}


def _parity(trial: Trial) -> Iterator[Record]:
    bits = trial.random_inputs().round()
    lengths = range(1, trial.settings["max_length"] + 1)
    targets = np.column_stack([parity(bits, length) for length in lengths])
    for length, value in zip(lengths, trial.capacity(_features(trial, bits), targets), strict=True):
        yield {"length": length, "capacity": value}


def _equalisation(trial: Trial) -> Iterator[Record]:
    received, sent = noisy_channel(trial.split.n_points, trial.settings["snr_db"], trial.rng)
    scaled = UnitScale.of(received[trial.split.train_rows])(received)
    features = _features(trial, trial.models[0].clip_inputs(scaled[:, None]))
    test = trial.split.test_rows
    nearest = SYMBOLS[np.abs(trial.fit(features, sent)(features[test]) - SYMBOLS).argmin(axis=1)]
    yield {"error_rate": np.mean(nearest != sent[test])}


def _processing(trial: Trial) -> Iterator[Record]:
    inputs = trial.random_inputs()
    result = processing_capacity(
        _features(trial, inputs),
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
    values = trial.capacity(_features(trial, series[:n]), targets)
    for ahead, value in zip(horizons, values, strict=True):
        yield {"ahead": ahead, "capacity": value}


def _mackey_glass(trial: Trial) -> Iterator[Record]:
    for start, (raw, truth, _) in enumerate(_closed_loops(trial, "mackey-glass")):
        forecast = raw.clip(0, 1)
        yield {
            "start": start,
            "mse": np.mean((forecast - truth) ** 2),
            "clipped": np.mean(forecast != raw),
            "forecast": forecast,
            "truth": truth,
        }


def _valid_time(trial: Trial) -> Iterator[Record]:
    for start, (raw, truth, spread) in enumerate(_closed_loops(trial, trial.settings["series"])):
        errors = (raw.clip(0, 1) - truth)[:, None] / spread
        yield {"start": start, "valid_steps": int(valid_steps(errors))}


def _closed_loops(trial: Trial, name: str) -> Iterator[tuple[Floats, Floats, float]]:
    """Train one step ahead, then run the closed loop from several points of the true series.

    Yields each forecast, the truth, and the standard deviation of the series in training.
    """
    horizon, starts, spacing = (trial.settings[key] for key in ("horizon", "starts", "spacing"))
    end = trial.split.train_rows.stop
    series = _rescaled(name, end + (starts - 1) * spacing + horizon + 1)
    bank = trial.bank()
    driven = trial.after_washout(series[:end])
    predict = trial.fit(driven.features, series[1:])
    seen = end
    for group in range(0, starts, _LOOPS_AT_ONCE):
        # The last training target is known, so the first forecast is of the value after it.
        firsts = end + 1 + spacing * np.arange(group, min(starts, group + _LOOPS_AT_ONCE))
        states = []
        for last_known in firsts - 1:
            if last_known > seen:
                driven, seen = bank.run(series[seen:last_known], driven.states), last_known
            states.append(driven.states)
        raw = _forecast(bank, states, series[firsts - 1], horizon, predict)
        for k, first in enumerate(firsts):
            yield raw[k], series[first : first + horizon], float(series[:end].std())


def _forecast(
    bank: ReservoirBank,
    states: Sequence[tuple[State, ...]],
    last_known: Floats,
    horizon: int,
    predict: Callable[[Floats], Floats],
) -> Floats:
    """Predictions (start, step), each of which was clipped to [0, 1] and fed back."""
    return closed_loop(
        bank.step_each,
        states,
        horizon,
        drive=lambda _, before: last_known[:, None] if before is None else before.clip(0, 1),
        predict=lambda _, features: predict(features),
    )[:, :, 0]


@lru_cache(maxsize=8)
def _rescaled(name: str, n_points: int) -> Floats:
    series = _SERIES[name](n_points)
    rescaled = UnitScale.of(series)(series)
    rescaled.flags.writeable = False
    return rescaled


def _check_delays(trial: Trial) -> None:
    for name in trial.settings.keys() & {"max_delay", "product_delay"}:
        trial.split.check_delay(name, trial.settings[name])


def _check_processing(trial: Trial) -> None:
    _check_delays(trial)
    if trial.models[0].state_input:
        raise ValueError("Processing capacity is defined for uniform numbers, not input states.")
    settings = trial.settings
    count_targets(settings["max_degree"], settings["max_delay"], trial.models[0].n_inputs)


def _check_one_channel(trial: Trial) -> None:
    if trial.models[0].n_inputs > 1:
        raise ValueError("This task has one series, so it needs a model with one input channel.")


def _check_narma(trial: Trial) -> None:
    trial.split.check_delay("order", whole_number("order", trial.settings["order"], 1, 10_000))


def _check_parity(trial: Trial) -> None:
    trial.split.check_delay("max_length", whole_number("max_length", trial.settings["max_length"]))
    _check_one_channel(trial)


def _check_equalisation(trial: Trial) -> None:
    noisy_channel(1, trial.settings["snr_db"], trial.rng)
    _check_one_channel(trial)


def _check_counts(trial: Trial) -> None:
    for name in trial.settings.keys() & {"pairs", "steps", "horizon", "starts", "spacing"}:
        whole_number(name, trial.settings[name], 1, MAX_POINTS)


def _check_states(trial: Trial, most_qubits: int) -> None:
    is_hidden = trial.bank().capabilities.spends or trial.settings["shots"] or trial.settings["esn"]
    if is_hidden or len(trial.models) > 1:
        raise ValueError(
            "This task follows the whole state of one quantum reservoir. Use n_reservoirs = 1 and "
            "a simulator without shots."
        )
    whole_number("For this task, n_qubits", trial.models[0].n_qubits, 1, most_qubits)


def _check_blp(trial: Trial) -> None:
    _check_states(trial, MAX_BLP_QUBITS)
    _check_counts(trial)


def _check_envelope(trial: Trial) -> None:
    _check_states(trial, MAX_CONTRACTION_QUBITS)
    check_envelope(trial.models[0])
    _check_delays(trial)


def _check_closed_loops(trial: Trial) -> None:
    series = trial.settings.get("series", "mackey-glass")
    one_of("series", series, _SERIES)
    most = len(santa_fe()) if series == "santa-fe" else _MOST_GENERATED
    _check_counts(trial)
    _check_one_channel(trial)
    reach = trial.settings["starts"] * (trial.settings["spacing"] + trial.settings["horizon"])
    name = f"For {series}, washout + train + starts × (spacing + horizon)"
    whole_number(name, trial.split.washout + trial.split.train + reach, 1, most)


def _check_santa_fe(trial: Trial) -> None:
    _check_counts(trial)
    _check_one_channel(trial)
    name = "For the Santa Fe series, washout + train + test + horizon"
    whole_number(name, trial.split.n_points + trial.settings["horizon"], 1, len(santa_fe()))


TASKS = {
    task.name: task
    for task in (
        Task("memory", _memory, "capacity", "delay", {"max_delay": 25}, _check_delays),
        Task("product", _product, "capacity", None, {"product_delay": 10}, _check_delays),
        Task("narma10", partial(_narma, order=10), "capacity"),
        Task("narma", _narma, "capacity", None, {"order": 10}, _check_narma),
        Task("parity", _parity, "capacity", "length", {"max_length": 5}, _check_parity),
        Task(
            "channel-equalisation",
            _equalisation,
            "error_rate",
            options={"snr_db": 20.0},
            check=_check_equalisation,
            lower_is_better=True,
        ),
        Task(
            "processing",
            _processing,
            "capacity",
            "degree",
            {"max_degree": 3, "max_delay": 25},
            _check_processing,
            ignores=READOUT_KEYS,
        ),
        Task(
            "blp",
            _blp,
            "blp",
            options={"pairs": 1, "steps": 1000},
            check=_check_blp,
            ignores=(*TRIAL_SETTINGS, "observables"),
        ),
        Task(
            "envelope",
            _envelope,
            "envelope",
            "delay",
            {"max_delay": 25},
            _check_envelope,
            ignores=(*READOUT_KEYS, "initial_state"),
        ),
        Task("santa-fe", _santa_fe, "capacity", "ahead", {"horizon": 20}, _check_santa_fe),
        Task(
            "mackey-glass",
            _mackey_glass,
            "mse",
            "start",
            {"horizon": 150, "starts": 4, "spacing": 100},
            _check_closed_loops,
            lower_is_better=True,
            ignores=("test",),
        ),
        Task(
            "valid-time",
            _valid_time,
            "valid_steps",
            options={"series": "lorenz", "horizon": 300, "starts": 4, "spacing": 100},
            check=_check_closed_loops,
            ignores=("test",),
        ),
    )
}
