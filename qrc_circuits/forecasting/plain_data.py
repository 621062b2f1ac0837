"""A forecaster's parameters as JSON. Only the classes listed here are ever rebuilt from a file."""

import os
from dataclasses import fields
from typing import Any

import numpy as np
from qiskit.quantum_info import SparsePauliOp
from sklearn import linear_model

from qrc_circuits.backends.select import make_backend
from qrc_circuits.execution import Backend
from qrc_circuits.forecasting.predictor import AffineReadout
from qrc_circuits.learning.readout import RidgeReadout
from qrc_circuits.physics.memory import (
    AncillaMemory,
    Memory,
    ResidualMemory,
    memory_from_dict,
    memory_to_dict,
)
from qrc_circuits.physics.model import ReservoirModel

_SIMULATORS = {"ExactBackend": "exact", "FusedBackend": "fused", "DensityMatrixBackend": "aer"}
_MEMORIES = {"AncillaMemory": AncillaMemory, "ResidualMemory": ResidualMemory}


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
        return {"type": "ReservoirModel", "value": value.to_dict()}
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
        if type(value) is not _readout_class(name):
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
    if settings.get("device") is None:  # Version 1 could hold this without one, to no effect.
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
    return _MEMORIES.get(name) or _readout_class(name)


def _readout_class(name: str) -> Any:
    if name == "RidgeReadout":
        return RidgeReadout
    kind = getattr(linear_model, name) if name in linear_model.__all__ else None
    return kind if isinstance(kind, type) else None


def _unsafe(readout: Any) -> ValueError:
    return ValueError(
        f"The readout {type(readout).__name__} cannot be saved without pickle, which could run "
        "code on loading. Fit with the default readout, or a linear one from sklearn.linear_model."
    )
