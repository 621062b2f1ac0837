"""From a preset and a user's changes to reservoirs and a backend.

Estimators, sweeps and commands all come through here, so they refuse the same things: an unknown
key, and a setting that would have no effect.
"""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeAlias

import numpy as np

from qrc_circuits.backends.select import BACKEND_NAMES, make_backend
from qrc_circuits.checks import one_of, refuse_unknown, whole_number
from qrc_circuits.execution import Backend
from qrc_circuits.learning.presets import Preset, get_preset
from qrc_circuits.learning.settings import MAX_RESERVOIRS, MEMORY_OF, ReservoirSettings
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.model_files import load_model
from qrc_circuits.physics.observables import Observables

Settings: TypeAlias = Mapping[str, Any]

RESERVOIR_KEYS = tuple(setting.name for setting in fields(ReservoirSettings))
BACKEND_OPTIONS = ("trotter_steps", "tolerance", "shots", "device", "protocol")


@dataclass(frozen=True)
class Setup:
    """Checked settings, and the reservoirs and the backend that they stand for.

    Attributes
    ----------
    settings
        The value of every setting, whether it comes from the preset or was changed.
    """

    settings: Settings

    @property
    def observables(self) -> Observables:
        """What is read from each reservoir."""
        observables: Observables = self.settings["observables"]
        return observables

    def in_use(self) -> dict[str, Any]:
        """The settings that have an effect."""
        return {
            key: value
            for key, value in self.settings.items()
            if not _why_unused(key, self.settings)
        }

    def draw_models(
        self, rng: np.random.Generator, n_inputs: int | None = None
    ) -> list[ReservoirModel]:
        """The user's own models, or else random Ising reservoirs.

        ``n_inputs`` is the number of columns of the data, if there are any yet.
        """
        own = self.settings["model"]
        if own is None:
            reservoir = ReservoirSettings(**{key: self.settings[key] for key in RESERVOIR_KEYS})
            return reservoir.draw_models(rng, n_inputs or 1)
        if callable(own):
            arguments = {name: self.settings[name] for name in _parameters(own)}
            count = whole_number("n_reservoirs", self.settings["n_reservoirs"], 1, MAX_RESERVOIRS)
            models = [own(rng, **arguments) for _ in range(count)]
        else:
            models = list(own) if isinstance(own, Sequence) else [own]
        for model in models or [own]:
            if not isinstance(model, ReservoirModel):
                raise ValueError(
                    "model must be a ReservoirModel, a list of them, a model file, or a function "
                    f"that returns a model; got {model!r}."
                )
            if n_inputs is not None and model.n_inputs != n_inputs:
                raise ValueError(
                    f"The model has {model.n_inputs} input channel(s), but the data have "
                    f"{n_inputs} column(s); give the model one channel per column."
                )
        return models

    def make_backend(self, seed: int | None = None) -> Backend:
        """Build the backend from its name and options. A backend object is returned as it is."""
        backend: str | Backend = self.settings["backend"]
        if not isinstance(backend, str):
            return backend
        options = {key: value for key, value in self.in_use().items() if key in BACKEND_OPTIONS}
        return make_backend(backend, seed=seed, **options)


def preset_settings(preset: str) -> dict[str, Any]:
    """Every setting that can be changed, with its value under ``preset``."""
    chosen = get_preset(preset)
    return {
        **vars(ReservoirSettings(**chosen.settings)),
        "model": None,
        "backend": "fused",
        **dict.fromkeys(BACKEND_OPTIONS),
    }


def resolve(preset: str, changes: Settings, extra: Settings | None = None) -> Setup:
    """Apply ``changes`` to a preset, and refuse any that is unknown or would have no effect.

    Parameters
    ----------
    preset
        The name of a preset.
    changes
        What the user gave: parameters of ``ReservoirSettings``, ``model``, ``backend`` and the
        backend's options. For the last three, ``None`` means that it was not given.
    extra
        The caller's own settings, with their defaults. ``changes`` may hold these too.

    Examples
    --------
    >>> setup = resolve("hardware", {"n_qubits": 2, "shots": 100})
    >>> setup.make_backend().trotter_steps, setup.draw_models(np.random.default_rng(0))[0].n_qubits
    (1, 2)
    """
    return resolve_grid(preset, changes, [{}], extra)[0]


def resolve_grid(
    preset: str,
    changes: Settings,
    points: Sequence[Settings],
    extra: Settings | None = None,
) -> list[Setup]:
    """Do ``resolve`` at each point of a grid. A change needs an effect at only one of them."""
    defaults = preset_settings(preset) | dict(extra or {})
    unset = [key for key in ("model", "backend", *BACKEND_OPTIONS) if changes.get(key, 0) is None]
    fixed = {key: value for key, value in changes.items() if key not in unset}
    files: dict[Any, ReservoirModel] = {}
    setups = []
    for point in points:
        given = fixed | dict(point)
        if isinstance(path := given.get("model"), str | os.PathLike):
            if path not in files:
                files[path] = load_model(path)
            given["model"] = files[path]
        setups.append(Setup(_complete(preset, defaults, given)))

    known = dict.fromkeys(defaults)
    for setup in setups:
        if callable(function := setup.settings["model"]):
            known |= dict.fromkeys(_parameters(function))
    varied = list({key: None for point in points for key in point})
    refuse_unknown([*fixed, *varied], known, "the settings")
    # Turning the memory off, for a baseline, may leave its settings behind.
    baseline = all(setup.settings["memory"] in ("none", None) for setup in setups)
    baseline &= get_preset(preset).settings.get("memory") != "none"
    for key in [*(key for key in fixed if not (baseline and key in MEMORY_OF)), *varied]:
        reasons = [_why_unused(key, setup.settings) for setup in setups]
        if all(reasons):
            name = "trotter_steps or --slices" if key == "trotter_steps" else key
            raise ValueError(f"{name} has no effect {reasons[0]}")
    return setups


def _complete(preset: str, defaults: Settings, given: Settings) -> dict[str, Any]:
    """Fill in what was not given. Some defaults depend on the model and on the backend."""
    settings = {**defaults, **given}
    backend, model = settings["backend"], settings["model"]
    if isinstance(backend, str):
        one_of("backend", backend, BACKEND_NAMES)
    elif isinstance(backend, type) or not isinstance(backend, Backend):
        raise ValueError(
            "backend must be a name such as 'fused', or a backend such as FusedBackend(); got "
            f"{backend!r}."
        )
    if settings["trotter_steps"] is None:
        settings["trotter_steps"] = _default_slices(get_preset(preset), settings)
    if _is_on_device(settings):
        settings["protocol"] = settings["protocol"] or get_preset(preset).protocol
        if settings["protocol"] == "stream" and settings["shots"] is None:
            settings["shots"] = get_preset(preset).shots
    if model is None:
        ReservoirSettings(**{key: settings[key] for key in RESERVOIR_KEYS}).check()
    elif callable(model):
        for name in _parameters(model).keys() & defaults.keys() - set(RESERVOIR_KEYS):
            raise ValueError(f"The model function's argument {name!r} hides a setting; rename it.")
        own = {name: p.default for name, p in _parameters(model).items() if name not in given}
        for name, default in own.items():
            if default is inspect.Parameter.empty and name not in RESERVOIR_KEYS:
                raise ValueError(
                    f"The model's function takes {name!r}, which is not set. After the random "
                    "generator, it gets each setting as the argument of that name."
                )
        settings["n_reservoirs"] = given.get("n_reservoirs", 1)
        settings |= {name: v for name, v in own.items() if v is not inspect.Parameter.empty}
    return settings


def _is_on_device(settings: Settings) -> bool:
    return bool(settings["backend"] == "ibm" or settings["device"] is not None)


def _default_slices(preset: Preset, settings: Settings) -> int | None:
    """``None`` leaves the choice to the simulator."""
    if settings["backend"] not in ("fused", "aer") or settings["device"] is not None:
        return preset.trotter_steps or preset.device_steps
    return preset.trotter_steps if settings["tolerance"] is None else None


def _parameters(function: Callable[..., object]) -> dict[str, inspect.Parameter]:
    """The named parameters of a model's function, after the random generator."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


def _why_unused(key: str, settings: Settings) -> str | None:
    """End the sentence "``key`` has no effect …" with a remedy, or give ``None`` if it has one."""
    model, backend = settings["model"], settings["backend"]
    if callable(model) and key in ("n_reservoirs", *_parameters(model)):
        return None
    if model is not None and key in RESERVOIR_KEYS and key != "observables":
        return "beside a model of your own. Build the model with it, or leave it out."
    if key in MEMORY_OF and settings["memory"] != MEMORY_OF[key]:
        return f'unless memory = "{MEMORY_OF[key]}". Set that too, or choose another preset.'
    if key in BACKEND_OPTIONS and not isinstance(backend, str):
        return "beside a backend object. Build the backend with it, or give the backend's name."
    if key in ("trotter_steps", "tolerance") and backend == "exact":
        return "on the exact backend, which runs no circuit. Leave it out, or use --backend fused."
    if key == "protocol" and not _is_on_device(settings):
        return "without a device, as it says how one is read. Give --device too."
    if key == "tolerance" and _is_on_device(settings):
        return "on a device, which runs a fixed number of second-order slices. Use --slices."
    if key == "tolerance" and settings["trotter_steps"] is not None:
        return "beside a number of slices, which it would choose. Give only one of them."
    return None
