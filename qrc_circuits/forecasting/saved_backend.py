"""Making sure that a loaded readout gets the features that it was fitted on."""

from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from qrc_circuits.checks import Floats
from qrc_circuits.execution import Backend
from qrc_circuits.learning.bank import ReservoirBank

_PROBE_STEPS = 6
# What decides a device's features. They cannot be compared directly, as that would spend.
_DEVICE_SETTINGS = ("device", "trotter_steps", "window", "protocol", "mitigate_readout")


def probe(bank: ReservoirBank) -> Floats:
    """The features of a few fixed inputs and their standard errors, as (2, time, feature)."""
    inputs = np.random.default_rng(0).uniform(size=(_PROBE_STEPS, bank.models[0].n_inputs))
    result = bank.run(inputs)
    return np.array([result.features, result.std_errors])


def device_settings(backend: Backend) -> dict[str, str]:
    """The settings of a backend that spends, as text."""
    own: dict[str, Any] = {}
    if is_dataclass(backend):
        own = {field.name: getattr(backend, field.name) for field in fields(backend)}
    return {key: str(getattr(own[key], "name", own[key])) for key in _DEVICE_SETTINGS if key in own}


def difference_from_simulator(bank: ReservoirBank, fitted: Floats) -> str | None:
    """How ``bank`` differs from the one whose ``probe`` was ``fitted``, if it does."""
    if bank.capabilities.spends:
        return "it runs on a device, and the model was fitted on a simulator"
    (features, errors), (fitted_features, fitted_errors) = probe(bank), fitted
    if np.linalg.norm(errors) > 1.5 * np.linalg.norm(fitted_errors):
        return "it has more shot noise"
    distance = np.sqrt(np.mean((features - fitted_features) ** 2))
    noise = np.sqrt(np.mean(errors**2 + fitted_errors**2))
    if distance > 2 * noise + 1e-9:
        return f"its features differ by {distance:.2g}"
    return None


def difference_from_device(bank: ReservoirBank, fitted: dict[str, str]) -> str | None:
    """How ``bank`` differs from the one whose ``device_settings`` were ``fitted``, if it does."""
    if not bank.capabilities.spends:
        return "it is a simulator, and the model was fitted on a device"
    given = device_settings(bank.backend)
    changed = [f"{key} was {value}" for key, value in fitted.items() if given.get(key) != value]
    return ", ".join(changed) or None
