"""Saving: a forecaster as a NumPy ``.npz`` archive of arrays and one JSON header, without pickle.

Each array or number of a ``LiveModel`` and its parts is stored under its field's name. Only the
classes listed here are ever rebuilt from a file, and every size is checked before it is used. A
change to what is stored needs a migration from the version before.
"""

import json
import os
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np
import pandas as pd
from qiskit.quantum_info import SparsePauliOp
from sklearn import linear_model

from qrc_circuits import storage
from qrc_circuits.backends.select import make_backend
from qrc_circuits.checks import Floats, finite_array, one_of, real_number, whole_number
from qrc_circuits.circuits.trotter import NetworkFormula, ProductFormula
from qrc_circuits.execution import Backend, State
from qrc_circuits.forecasting.encoding import Encoding, Trend
from qrc_circuits.forecasting.features import States
from qrc_circuits.forecasting.filtering import NoiseLevels
from qrc_circuits.forecasting.intake import KEPT_TIMES, DataForm
from qrc_circuits.forecasting.intervals import N_LEVELS, Calibration, Limits
from qrc_circuits.forecasting.live import LiveModel
from qrc_circuits.forecasting.migrations import MIGRATIONS
from qrc_circuits.forecasting.prediction import AffineReadout, LinearForm, Predictor
from qrc_circuits.forecasting.smoothing import METHODS, Average, Smoother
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

ATTRIBUTES = ("horizon_", "n_gaps_", "tuned_", "backtested_", "input_names_", "_preset")
"""What a fitted forecaster holds as plain data, beside its live model and its scores."""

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
_PROBE_STEPS = 6
# The axes of each array: series, targets, columns, regressors, features, steps ahead, phases of the
# season, smoothing methods, levels, and two sides.
_AXES = {
    "lengths": "s", "offsets": "s", "jump_limits": "st", "never_negative": "st", "closed": "sp",
    "knee": "st", "low": "sc", "span": "sc", "linear": "rt", "adjustment": "rt", "bound": "t",
    "weights": "ft", "intercept": "t", "measurement": "t", "model": "t", "shares": "stm",
    "unit": "st", "growth": "ht", "quantiles": "2lt", "least": "st", "greatest": "st",
    "bounded": "st",
}  # fmt: skip


def require_replaceable(path: str | os.PathLike[str]) -> None:
    """Refuse a path that cannot be written, or that holds anything but a saved forecaster."""
    storage.require_replaceable(
        path, "a saved forecaster", lambda start: start[:2] == b"PK" and _FORMAT.encode() in start
    )


def save(path: str | os.PathLike[str], forecaster: Any) -> None:
    """Write a fitted ``ReservoirForecaster``, whole or not at all."""
    live: LiveModel = forecaster.live_
    predictor, bank = live.predictor, live.bank
    parts = [live, live.tail, live.encoding, live.calibration, live.limits, predictor]
    arrays: Arrays = {"given": live.given.raw, "tail": live.tail.raw}
    header = {
        "format": _FORMAT,
        "version": len(MIGRATIONS) + 1,
        "parameters": to_plain(forecaster.get_params(deep=False), forecaster.n_qubits),
        "form": to_plain(vars(live.form) | {"indexes": None}),
        "indexes": list(map(index_to_dict, live.form.indexes)),
        "scores": to_plain(forecaster.scores_.to_dict("list")),
        "linear_form": asdict(predictor.linear_form),
        "smoothers": live.average and asdict(live.average)["smoothers"],
        "period": live.period,
        "floors_inputs": live.floors_inputs,
        "margin": live.encoding.margin,
        "n_rows": live.calibration.n_rows,
        "n_origins": live.calibration.n_origins,
        "reservoirs": bank and _describe_reservoirs(bank, live.states, arrays),
    } | {name.strip("_"): to_plain(getattr(forecaster, name)) for name in ATTRIBUTES}
    readout = bank and as_affine(predictor.readout, len(bank.feature_names))
    for part in filter(None, [*parts, live.average, readout, predictor.noise]):
        arrays |= {k: value for k, value in vars(part).items() if k in _AXES and value is not None}
    require_replaceable(path)
    # The header comes first, so that even a damaged model is recognised by its start.
    storage.write_archive(path, {"header": np.bytes_(json.dumps(header))} | arrays, compress=False)


def load(path: str | os.PathLike[str], backend: Backend | None) -> tuple[Record, Record]:
    """Read what ``save`` wrote: the forecaster's parameters, and its fitted attributes."""
    remedy = "Restore it from a copy, or fit and save the model again."
    with storage.reading(path, remedy, expected="a saved forecaster"):
        arrays = storage.read_archive(path, _MAX_EXPANSION)
        header = json.loads(arrays.pop("header").item())
        one_of("the format", header["format"], [_FORMAT])
        header = storage.migrate(header | {"arrays": arrays}, header["version"], MIGRATIONS, path)
        parameters, live = from_plain(header["parameters"]), _live_model(header, arrays)
        attributes = {name: from_plain(header[name.strip("_")]) for name in ATTRIBUTES}
        attributes["scores_"] = pd.DataFrame(from_plain(header["scores"]))
        whole_number("the horizon", attributes["horizon_"])
        if described := header["reservoirs"]:
            reservoirs, states = _read_reservoirs(described, arrays, len(live.form.names))
    if described:
        bank = _bank_on(path, backend, probe=arrays.get("probe"), **reservoirs)
        live = replace(live, bank=bank, states=states)
    if backend is not None:
        parameters["backend"] = backend
    return parameters, attributes | {"live_": live}


def _live_model(header: Record, arrays: Arrays) -> LiveModel:
    """All but the reservoirs."""
    for index in header["indexes"]:
        whole_number("the number of times", index["length"], 2, KEPT_TIMES)
    indexes = list(map(index_from_dict, header["indexes"]))
    form = DataForm(**from_plain(header["form"]) | {"indexes": indexes})
    (n_series,) = set(map(len, [form.names, indexes, form.lengths, form.next_labels]))
    n_targets, n_columns = len(form.targets), len(form.targets + form.covariates)
    lengths = arrays["lengths"]
    given, tail = (
        Stack(arrays[name].reshape(lengths.sum(), n_columns), n_targets, lengths, arrays["offsets"])
        for name in ("given", "tail")
    )
    finite_array("its last rows", [given.filled, tail.filled])
    trend = Trend(**header["linear_form"]["trend"])
    linear_form = LinearForm(**header["linear_form"] | {"trend": trend})
    for size in (linear_form.order, linear_form.drift, trend.lag, linear_form.harmonics):
        whole_number("a lag", size, 0, lengths.max())
    sizes = {"s": n_series, "t": n_targets, "c": n_columns, "r": linear_form.size(tail)}
    sizes |= {"m": len(METHODS), "l": N_LEVELS, "2": 2}
    for name in _AXES.keys() & arrays:
        shape = finite_array(name, arrays[name]).shape
        if shape != tuple(map(sizes.get, _AXES[name], shape)) or len(shape) != len(_AXES[name]):
            raise ValueError(f"its array {name!r} has the wrong shape")
    for name in ("period", "n_origins", "n_rows"):
        whole_number(name, header[name], 0)
    real_number("the margin", header["margin"], 0, 0.4)

    def build(kind: Any, **parts: Any) -> Any:
        names = {field.name for field in fields(kind)}
        return kind(**{k: v for k, v in (header | arrays | parts).items() if k in names})

    smoothers = header["smoothers"] and [
        [[Smoother(**one) for one in own] for own in each] for each in header["smoothers"]
    ]
    if smoothers:
        numbers = [np.hstack([*vars(one).values()]) for one in np.ravel(smoothers)]
        finite_array("a smoother", np.hstack(numbers))
    model: LiveModel = build(
        LiveModel,
        form=form,
        given=given,
        tail=tail,
        encoding=build(Encoding, trend=trend),
        predictor=build(
            Predictor,
            linear_form=linear_form,
            readout=header["reservoirs"] and build(AffineReadout),
            noise=build(NoiseLevels) if "measurement" in arrays else None,
        ),
        calibration=build(Calibration),
        limits=build(Limits),
        average=smoothers
        and Average(np.reshape(smoothers, arrays["shares"].shape).tolist(), arrays["shares"]),
    )
    return model


def _describe_reservoirs(bank: ReservoirBank, states: Any, arrays: Arrays) -> Record:
    """The reservoirs as plain data. Their states' numbers are added to ``arrays``."""
    for number, row in enumerate(states):
        if not all(isinstance(state, State) for state in row):
            raise ValueError(
                f"The states of {bank.backend!r} cannot be saved; its runs must return a "
                "qrc_circuits.execution.State."
            )
        arrays |= {f"state_{number}_{k}": state.data for k, state in enumerate(row)}
    described = {
        "models": to_plain(bank.models),
        "observables": to_plain(bank.observables),
        "backend": to_plain(bank.backend),
        "formulas": [asdict(one) for one in bank.formulas or []] or None,
        "device": _device_settings(bank.backend) if bank.capabilities.spends else None,
        "n_products": len(bank.feature_names)
        - len(bank_feature_names(bank.models, bank.observables)),
        "states": [
            [
                {name: getattr(s, name) for name in ("steps", "kind", "past", "feedback")}
                for s in row
            ]
            for row in states
        ],
    }
    if described["backend"] is None and not bank.capabilities.spends:
        arrays["probe"] = _probe(bank)
    return described


def _read_reservoirs(described: Record, arrays: Arrays, n_series: int) -> tuple[Record, States]:
    """The arguments of ``_bank_on``, and the states after each series."""
    whole_number("the number of reservoirs", len(described["models"]), 1, MAX_RESERVOIRS)
    found = {name: from_plain(described[name]) for name in ("models", "observables")}
    models, formulas = found["models"], described["formulas"]
    n_features = sum(len(model.feature_names(found["observables"])) for model in models)
    n_features += described.get("n_products", 0)
    if n_features != len(arrays["weights"]) or len(formulas or models) != len(models):
        raise ValueError("its readout does not fit its reservoirs")
    states = [
        tuple(
            State.of_kind(one["kind"])(
                model, arrays[f"state_{n}_{k}"], one["steps"], one["past"], one.get("feedback", ())
            )
            for k, (model, one) in enumerate(zip(models, described["states"][n], strict=True))
        )
        for n in range(n_series)
    ]
    found["formulas"] = formulas and [
        (NetworkFormula if "bond" in one else ProductFormula)(**one) for one in formulas
    ]
    return found | {
        "stored": from_plain(described["backend"]),
        "device": described["device"],
    }, states


def _bank_on(
    path: object,
    backend: Backend | None,
    *,
    stored: Backend | None,
    device: dict[str, str] | None,
    probe: Floats | None,
    **reservoirs: Any,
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
    bank, difference = ReservoirBank(backend=chosen, **reservoirs), ""
    if bank.capabilities.spends != (device is not None):
        difference = "one is a device and the other a simulator"
    elif device is not None:
        given = _device_settings(chosen)
        difference = ", ".join(f"{k} was {v}" for k, v in device.items() if given.get(k) != v)
    elif chosen != stored:
        fitted = _probe(ReservoirBank(backend=stored, **reservoirs)) if stored else probe
        difference = "" if fitted is None else _difference(_probe(bank), fitted)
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
    (features, errors), (fitted_features, fitted_errors) = probe, fitted
    if np.linalg.norm(errors) > 1.5 * np.linalg.norm(fitted_errors):
        return "it has more shot noise"
    distance = np.sqrt(np.mean((features - fitted_features) ** 2))
    noise = np.sqrt(np.mean(errors**2 + fitted_errors**2))
    return f"its features differ by {distance:.2g}" if distance > 2 * noise + 1e-9 else ""


def _device_settings(backend: Backend) -> dict[str, str]:
    """The settings of a backend that spends, as text."""
    own = {key: getattr(backend, key) for key in _DEVICE_SETTINGS if hasattr(backend, key)}
    return {key: str(getattr(value, "name", value)) for key, value in own.items()}


def to_plain(value: Any, n_qubits: int = 0) -> Any:
    """Turn a value into lists, numbers, text and {"type", "value"} pairs.

    A memory in it is written as the stages that it gives ``n_qubits`` reservoir qubits.
    """
    name = type(value).__name__
    if isinstance(value, np.generic | np.ndarray):
        return to_plain(value.tolist())
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [to_plain(item) for item in value]
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return None  # Everything that was drawn from it is stored.
    if isinstance(value, tuple):
        return {"type": "tuple", "value": to_plain(list(value))}
    if isinstance(value, dict):
        items = {key: to_plain(item, n_qubits) for key, item in value.items()}
        return {"type": "dict", "value": items}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, SparsePauliOp):
        return {"type": "SparsePauliOp", "value": [(p, c.real) for p, c in value.to_list()]}
    if isinstance(value, Memory):
        return {"type": "Memory", "value": memory_to_dict(value, n_qubits)}
    if isinstance(value, ReservoirModel):
        return {"type": "ReservoirModel", "value": value.to_dict(whole=True)}
    if name in _SIMULATORS and type(value) is _class_named(name):
        settings = {field.name: getattr(value, field.name) for field in fields(value)}
        device = settings.get("device")
        is_public = device is None or device.name.startswith("fake_")
        if is_public and settings.get("noise_model") is None:
            settings |= {"device": device.name} if device else {}
            return {"type": name, "value": to_plain(settings)}
    if isinstance(value, Backend):
        return None  # Opening a file must never be enough to reach a device.
    if hasattr(value, "predict"):
        if type(value) is not _class_named(name):
            raise _unsafe(value)
        return {"type": name, "value": to_plain(value.get_params(deep=False))}
    raise ValueError(f"{value!r} cannot be saved; use plain text or numbers as names and settings.")


def from_plain(data: Any) -> Any:
    """The inverse of ``to_plain``."""
    if isinstance(data, list):
        return [from_plain(item) for item in data]
    if not isinstance(data, dict):
        return data
    name, value = data["type"], data["value"]
    if name == "tuple":
        return tuple(from_plain(value))
    if name == "dict":
        return {key: from_plain(item) for key, item in value.items()}
    if name == "SparsePauliOp":
        return SparsePauliOp.from_list(value)
    if name == "Memory":
        return memory_from_dict(value)
    if name == "ReservoirModel":
        return ReservoirModel.from_dict(value)
    settings = from_plain(value)
    if not (settings.get("device") or "fake_").startswith("fake_"):
        raise ValueError("it names a real device")
    if settings.get("device") is None:  # Without a device it has no effect, and is refused.
        settings.pop("reset_error", None)
    return _class_named(name)(**settings)


def as_affine(readout: Any, n_features: int) -> AffineReadout:
    """The weights of a fitted readout, after checking that they are all there is to it."""
    if isinstance(readout, AffineReadout):
        return readout
    if not hasattr(readout, "coef_"):
        raise _unsafe(readout)
    weights = np.reshape(readout.coef_, (-1, n_features)).T
    affine = AffineReadout(weights, np.ravel(readout.intercept_) + np.zeros(weights.shape[1]))
    probe = np.cos(np.arange(3 * n_features)).reshape(3, n_features)
    if not np.allclose(affine.predict(probe).ravel(), np.ravel(readout.predict(probe))):
        raise _unsafe(readout)
    return affine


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
