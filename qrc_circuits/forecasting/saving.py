"""Saving: a forecaster as a NumPy ``.npz`` archive of arrays and one JSON header, without pickle.

Each array or number of a ``LiveModel`` and its parts is stored under its field's name, and all else
in the header. Only the classes named here are ever rebuilt from a file. Every size is bounded
before it is used, and a model that cannot forecast is refused when it is read. A change to what is
stored needs a migration from the version before.
"""

import json
import os
from collections.abc import Callable
from dataclasses import asdict, astuple, fields, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.linalg import norm
from qiskit.quantum_info import SparsePauliOp
from sklearn import linear_model

from qrc_circuits import storage
from qrc_circuits.backends.select import make_backend
from qrc_circuits.checks import Floats, finite_array, one_of, real_number, whole_number
from qrc_circuits.circuits.trotter import NetworkFormula, ProductFormula
from qrc_circuits.execution import Backend, State
from qrc_circuits.forecasting.encoding import Encoding, Trend
from qrc_circuits.forecasting.filtering import NoiseLevels
from qrc_circuits.forecasting.intake import KEPT_TIMES, DataForm
from qrc_circuits.forecasting.intervals import Calibration, Limits
from qrc_circuits.forecasting.live import LiveModel
from qrc_circuits.forecasting.migrations import MIGRATIONS, without_dict_tag
from qrc_circuits.forecasting.prediction import LinearForm, Predictor
from qrc_circuits.forecasting.smoothing import Average, Smoother
from qrc_circuits.forecasting.stack import Stack
from qrc_circuits.learning.bank import ReservoirBank, bank_feature_names
from qrc_circuits.learning.readout import RidgeReadout
from qrc_circuits.learning.settings import MAX_RESERVOIRS
from qrc_circuits.physics.memory import (
    AncillaMemory,
    Memory,
    ResidualMemory,
    memory_from_dict,
    memory_to_dict,
)
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.series.calendar import index_from_dict, index_to_dict
from qrc_circuits.storage import Arrays, Record

# What a fitted forecaster holds as plain data, beside its live model and its scores.
_ATTRIBUTES = ("horizon_", "n_gaps_", "tuned_", "backtested_", "input_names_", "_preset")
_FORMAT = "qrc-circuits forecaster"
_MAX_EXPANSION = 16  # We compress nothing, but a user may have packed the archive again.
_SIMULATORS = {
    "ExactBackend": "exact",
    "FusedBackend": "fused",
    "DensityMatrixBackend": "aer",
    "TensorNetworkBackend": "tensor",
}
_CLASSES = {kind.__name__: kind for kind in (AncillaMemory, ResidualMemory, RidgeReadout)}
# What decides a device's features. They cannot be compared directly, as that would spend.
_DEVICE_SETTINGS = ("device", "trotter_steps", "window", "protocol", "mitigate_readout")
_STATE_FIELDS = ("kind", "steps", "past", "feedback")
_PROBE_STEPS = 6
_Numbers = np.ndarray | np.generic | int | float


def require_replaceable(path: str | os.PathLike[str]) -> None:
    """Refuse a path that cannot be written, or that holds anything but a saved forecaster."""
    storage.require_replaceable(
        path, "a saved forecaster", lambda start: start[:2] == b"PK" and _FORMAT.encode() in start
    )


def save(path: str | os.PathLike[str], forecaster: Any) -> None:
    """Write a fitted ``ReservoirForecaster``, whole or not at all."""
    live: LiveModel = forecaster.live_
    bank = live.bank
    average = live.average
    tail = live.tail
    predictor = live.predictor
    if bank and predictor.regressor is not None:
        predictor = with_weights(predictor, len(bank.feature_names))
    arrays: Record = {
        "given": live.given.raw,
        "tail": tail.raw,
        "lengths": tail.lengths,
        "offsets": tail.offsets,
    }
    parts = [live, live.encoding, live.calibration, live.limits, predictor, predictor.noise]
    for part in filter(None, parts):
        arrays |= {name: one for name, one in vars(part).items() if isinstance(one, _Numbers)}
    header = {name.strip("_"): getattr(forecaster, name) for name in _ATTRIBUTES} | {
        "parameters": forecaster.get_params(deep=False),
        "scores": forecaster.scores_.to_dict("list"),
        "form": vars(live.form) | {"indexes": list(map(index_to_dict, live.form.indexes))},
        "linear_form": asdict(predictor.linear_form),
        "smoothers": average and list(map(asdict, average.smoothers.flat)),
        "reservoirs": bank and _describe_reservoirs(bank, live.states, arrays),
    }
    if average:
        arrays["shares"] = average.shares
    # The format comes first, so that even a damaged model is recognised by its start.
    header = {"format": _FORMAT, "version": len(MIGRATIONS) + 1} | header
    text = json.dumps(to_plain(header, forecaster.n_qubits))
    require_replaceable(path)
    storage.write_archive(path, {"header": np.bytes_(text)} | arrays, compress=False)


def load(path: str | os.PathLike[str], backend: Backend | None) -> tuple[Record, Record]:
    """Read what ``save`` wrote: the forecaster's parameters, and its fitted attributes."""
    remedy = "Restore it from a copy, or fit and save the model again."
    with storage.reading(path, remedy, expected="a saved forecaster"):
        arrays = storage.read_archive(path, _MAX_EXPANSION)
        header = json.loads(arrays.pop("header").item(), object_hook=without_dict_tag)
        one_of("the format", header["format"], [_FORMAT])
        record = header | {name: array[()] for name, array in arrays.items()}
        record = from_plain(storage.migrate(record, header["version"], MIGRATIONS, path))
        live = _live_model(record)
        attributes = {name: record[name.strip("_")] for name in _ATTRIBUTES}
        attributes["scores_"] = pd.DataFrame(record["scores"])
        whole_number("the horizon", record["horizon"])
        parameters = record["parameters"]
        if described := record["reservoirs"]:
            live = replace(live, states=_read_states(described, record, len(live.form.names)))
            make_bank = _bank_maker(described, live.predictor)
            fitted_on = described["backend"], described["device"], record.get("probe")
    if described:
        live = replace(live, bank=_bank_on(path, make_bank, backend, *fitted_on))
    if backend is not None:
        parameters["backend"] = backend
    return parameters, attributes | {"live_": live}


def _live_model(record: Record) -> LiveModel:
    """All but the reservoirs."""

    def build(kind: Any, found: Record = record, **parts: Any) -> Any:
        """A dataclass of these ``parts`` and of the numbers that are ``found`` under its fields."""
        own = {field.name: found[field.name] for field in fields(kind) if field.name in found}
        for name in own.keys() - parts.keys():
            finite_array(name, own[name])
        return kind(**own | parts)

    indexes = record["form"].pop("indexes")
    for index in indexes:
        whole_number("the number of times", index["length"], 2, KEPT_TIMES)
    form = DataForm(**record["form"], indexes=list(map(index_from_dict, indexes)))
    lengths = record["lengths"]
    given, tail = (
        Stack(np.split(record[name], np.cumsum(lengths))[:-1], len(form.targets), record["offsets"])
        for name in ("given", "tail")
    )
    finite_array("its last rows", [given.filled, tail.filled])
    if list(tail.lengths) != list(lengths) or len(form.lengths) != len(lengths):
        raise ValueError("its rows do not fit its series")
    trend = Trend(**record["linear_form"].pop("trend"))
    linear_form = LinearForm(trend, **record["linear_form"])
    for size in (linear_form.order, linear_form.drift, trend.lag, linear_form.harmonics):
        whole_number("a lag", size, 0, lengths.max())
    for name in ("period", "n_origins", "n_rows"):
        whole_number(name, record[name], 0)
    real_number("the margin", record["margin"], 0, 0.4)
    average = None
    if smoothers := record["smoothers"]:
        smoothers = [build(Smoother, one) for one in smoothers]
        average = build(Average, smoothers=np.reshape(smoothers, record["shares"].shape))
    noise = build(NoiseLevels) if "measurement" in record else None
    predictor = build(Predictor, linear_form=linear_form, noise=noise)
    live: LiveModel = build(
        LiveModel,
        form=form,
        given=given,
        tail=tail,
        encoding=build(Encoding, trend=trend),
        predictor=predictor,
        calibration=build(Calibration),
        limits=build(Limits),
        average=average,
    )
    # The parts fit together if they can forecast a step. That is tried without the reservoirs.
    step = [part[:1] for part in tail.parts]
    replace(live, predictor=Predictor(linear_form, predictor.linear)).forecast(step, 0.9, True)
    return live


def _describe_reservoirs(bank: ReservoirBank, states: Any, arrays: Arrays) -> Record:
    """The reservoirs for the header. Their states' numbers are added to ``arrays``."""
    backend = bank.backend
    models = bank.models
    spends = bank.capabilities.spends
    for number, row in enumerate(states):
        for k, state in enumerate(row):
            if not isinstance(state, State):
                raise ValueError(
                    f"The states of {backend!r} cannot be saved; its runs must return a "
                    "qrc_circuits.execution.State."
                )
            arrays[f"state_{number}_{k}"] = state.data
    if not (spends or to_plain(backend)):
        arrays["probe"] = _probe(bank)
    return {
        "models": models,
        "observables": bank.observables,
        "backend": backend,
        "formulas": bank.formulas and list(map(asdict, bank.formulas)),
        "device": _device_settings(backend) if spends else None,
        "n_products": len(bank.feature_names) - len(bank_feature_names(models, bank.observables)),
        "states": [
            [{name: getattr(s, name) for name in _STATE_FIELDS} for s in row] for row in states
        ],
    }


def _read_states(described: Record, arrays: Record, n_series: int) -> list[tuple[State, ...]]:
    """The reservoirs' states after each series."""
    return [
        tuple(
            State.of_kind(one.pop("kind"))(model, arrays[f"state_{number}_{k}"], **one)
            for k, (model, one) in enumerate(
                zip(described["models"], described["states"][number], strict=True)
            )
        )
        for number in range(n_series)
    ]


def _bank_maker(described: Record, predictor: Predictor) -> Callable[[Backend], ReservoirBank]:
    """What puts the reservoirs on a backend, once their readout is known to fit them."""
    models = described["models"]
    observables = described["observables"]
    formulas = described["formulas"] and [
        (NetworkFormula if "bond" in one else ProductFormula)(**one)
        for one in described["formulas"]
    ]
    whole_number("the number of reservoirs", len(models), 1, MAX_RESERVOIRS)
    n_features = len(bank_feature_names(models, observables)) + described.get("n_products", 0)
    n_regressors, n_targets = predictor.linear.shape
    by_target: list[Any] = [
        predictor.intercept,
        predictor.bound,
        *(astuple(predictor.noise) if predictor.noise else ()),
    ]
    if (
        predictor.weights.shape != (n_features + n_regressors, n_targets)
        or {np.shape(one) for one in by_target} != {(n_targets,)}
        or len(formulas or models) != len(models)
    ):
        raise ValueError("its readout does not fit its reservoirs")
    return partial(ReservoirBank, models, observables, formulas=formulas)


def _bank_on(
    path: object,
    make_bank: Callable[[Backend], ReservoirBank],
    backend: Backend | None,
    stored: Backend | None,
    device: dict[str, str] | None,
    probe: Floats | None,
) -> ReservoirBank:
    """The reservoirs on ``backend`` or the ``stored`` one, if they give the features of the fit.

    The fit's backend is known by its ``device`` settings, by being stored, or by its ``probe``.
    """
    chosen = backend or stored
    if chosen is None:
        raise ValueError(
            f"{path} was fitted on a device or a backend of your own, which a file does not "
            "store. Pass it again: ReservoirForecaster.load(path, backend=...)."
        )
    bank = make_bank(chosen)
    difference = ""
    if bank.capabilities.spends != (device is not None):
        difference = "one is a device and the other a simulator"
    elif device:
        given = _device_settings(chosen)
        difference = ", ".join(f"{k} was {v}" for k, v in device.items() if given.get(k) != v)
    elif stored and chosen != stored:
        difference = _difference(_probe(bank), _probe(make_bank(stored)))
    elif probe is not None:
        difference = _difference(_probe(bank), probe)
    if difference:
        remedy = "Leave out backend" if stored else "Pass the backend that it was fitted on"
        raise ValueError(
            f"The readout of {path} was not fitted on this backend: {difference}. {remedy}, or "
            "fit a new model on this one."
        )
    return bank


def _probe(bank: ReservoirBank) -> Floats:
    """The features of a few fixed inputs and their standard errors, as (2, time, feature)."""
    inputs = np.random.default_rng(0).uniform(size=(_PROBE_STEPS, bank.models[0].n_inputs))
    result = bank.run(inputs)
    return np.array([result.features, result.std_errors])


def _difference(probe: Floats, fitted: Floats) -> str:
    """How one ``_probe`` differs from that of the fit, beyond their shot noise."""
    features, errors = probe
    fitted_features, fitted_errors = fitted
    if norm(errors) > 1.5 * norm(fitted_errors):
        return "it has more shot noise"
    distance = norm(features - fitted_features)
    if distance > 2 * norm([errors, fitted_errors]) + 1e-8:
        return f"its features differ by {distance / np.sqrt(features.size):.2g}"
    return ""


def _device_settings(backend: Backend) -> dict[str, str]:
    """The settings of a backend that spends, as text."""
    own = {key: getattr(backend, key) for key in _DEVICE_SETTINGS if hasattr(backend, key)}
    return {key: str(getattr(value, "name", value)) for key, value in own.items()}


def to_plain(value: Any, n_qubits: int = 0) -> Any:
    """Turn a value into what JSON holds. Any other object is tagged: {"type": …, "value": …}.

    A memory in it is written as the stages that it gives ``n_qubits`` reservoir qubits.
    """
    name = type(value).__name__
    match value:
        case np.generic() | np.ndarray():
            return to_plain(value.tolist())
        case None | str() | int() | float():
            return value
        case list():
            return [to_plain(item) for item in value]
        case dict():
            return {key: to_plain(item, n_qubits) for key, item in value.items()}
        case os.PathLike():
            return os.fspath(value)
        case np.random.Generator() | np.random.RandomState():
            return None  # Everything that was drawn from it is stored.
        case tuple():
            name = "tuple"
            content = to_plain(list(value))
        case SparsePauliOp():
            content = [(label, weight.real) for label, weight in value.to_list()]
        case Memory():
            name = "Memory"
            content = memory_to_dict(value, n_qubits)
        case ReservoirModel():
            name = "ReservoirModel"
            content = value.to_dict(whole=True)
        case Backend():
            content = _simulator_settings(value)
            if content is None:
                return None
        case _ if hasattr(value, "predict"):
            if type(value) is not _class_named(name):
                raise _unsafe(value)
            content = to_plain(value.get_params(deep=False))
        case _:
            raise ValueError(
                f"{value!r} cannot be saved; use plain text or numbers as names and settings."
            )
    return {"type": name, "value": content}


def _simulator_settings(backend: Any) -> Any:
    """Its settings as plain data, if it is our simulator, with no noise model and no real device.

    Opening a file must never be enough to reach a device.
    """
    kind = type(backend)
    if kind is not _class_named(kind.__name__):
        return None
    settings = {field.name: getattr(backend, field.name) for field in fields(backend)}
    if device := settings.get("device"):
        settings["device"] = device.name
    is_public = not device or device.name.startswith("fake_")
    return to_plain(settings) if is_public and settings.get("noise_model") is None else None


def from_plain(data: Any) -> Any:
    """The inverse of ``to_plain``."""
    match data:
        case list():
            return list(map(from_plain, data))
        case {"type": "tuple", "value": items}:
            return tuple(from_plain(items))
        case {"type": "SparsePauliOp", "value": terms}:
            return SparsePauliOp.from_list(terms)
        case {"type": "Memory", "value": memory}:
            return memory_from_dict(memory)
        case {"type": "ReservoirModel", "value": model}:
            return ReservoirModel.from_dict(model)
        case {"type": name, "value": settings}:
            device = settings.get("device")
            if device is None:  # Without a device it has no effect, and is refused.
                settings.pop("reset_error", None)
            elif not device.startswith("fake_"):
                raise ValueError("it names a real device")
            return _class_named(name)(**from_plain(settings))
        case dict():
            return {key: from_plain(item) for key, item in data.items()}
    return data


def with_weights(predictor: Predictor, n_features: int) -> Predictor:
    """The predictor with its regressor's weights, if they are all there is to the regressor."""
    regressor: Any = predictor.regressor
    if not hasattr(regressor, "coef_"):
        raise _unsafe(regressor)
    weights = regressor.coef_.reshape(-1, n_features).T
    intercept = np.full_like(predictor.bound, regressor.intercept_)
    probe = np.random.default_rng(0).uniform(-1, 1, (3, n_features))
    if not np.allclose(np.ravel(probe @ weights + intercept), np.ravel(regressor.predict(probe))):
        raise _unsafe(regressor)
    weights = np.vstack([weights, np.zeros_like(predictor.linear)])
    return replace(predictor, weights=weights, intercept=intercept)


def _class_named(name: str) -> Any:
    if name in _SIMULATORS:
        return type(make_backend(_SIMULATORS[name]))  # which imports Aer only if it is needed
    kind = getattr(linear_model, name) if name in linear_model.__all__ else _CLASSES.get(name)
    return kind if isinstance(kind, type) else None


def _unsafe(readout: Any) -> ValueError:
    return ValueError(
        f"The readout {type(readout).__name__} cannot be saved without pickle, which could run "
        "code on loading. Fit with the default readout, or a linear one from sklearn.linear_model."
    )
