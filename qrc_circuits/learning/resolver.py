"""From a preset and a user's changes to reservoirs and a backend.

Estimators, sweeps and commands all come through here, so they refuse the same things: an unknown
key, and a setting that would have no effect. ``resolve`` does the checking, and the ``Setup`` that
it returns draws the models and builds the backend.
"""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from qrc_circuits.backends.select import BACKEND_NAMES, make_backend
from qrc_circuits.checks import one_of, refuse_unknown, whole_number
from qrc_circuits.execution import Backend, Capabilities, capabilities
from qrc_circuits.learning.presets import get_preset
from qrc_circuits.learning.settings import MAX_RESERVOIRS, MEMORY_OF, ReservoirSettings
from qrc_circuits.physics.memory import AncillaMemory, ResidualMemory
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.model_files import load_model
from qrc_circuits.physics.observables import Observables, are_bits
from qrc_circuits.physics.stages import Read

Settings: TypeAlias = Mapping[str, Any]

RESERVOIR_KEYS = tuple(setting.name for setting in fields(ReservoirSettings))
BACKEND_OPTIONS = ("trotter_steps", "tolerance", "shots", "device", "protocol")
_KIND_OF = {AncillaMemory: "embedded", ResidualMemory: "residual"}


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

    @property
    def reservoir(self) -> ReservoirSettings:
        """The settings from which random reservoirs are drawn."""
        return ReservoirSettings(**{key: self.settings[key] for key in RESERVOIR_KEYS})

    @property
    def capabilities(self) -> Capabilities:
        """Those of a backend object, or those that a backend's name has before its options."""
        backend = self.settings["backend"]
        return BACKEND_NAMES[backend] if isinstance(backend, str) else capabilities(backend)

    @property
    def is_on_device(self) -> bool:
        """Whether the reservoirs run on a device or on its twin."""
        return self.capabilities.spends or self.settings["device"] is not None

    def in_use(self) -> dict[str, Any]:
        """The settings that have an effect."""
        return {key: value for key, value in self.settings.items() if not self.why_unused(key)}

    def why_unused(self, key: str) -> str | None:
        """End the sentence "``key`` has no effect …" with a remedy. ``None`` if it has one."""
        model, memory = self.settings["model"], self.settings["memory"]
        if callable(model) and key in ("n_reservoirs", *_parameters(model)):
            return None
        if model is not None and key in RESERVOIR_KEYS and key != "observables":
            return "beside a model of your own. Build the model with it, or leave it out."
        if self.is_for_another_memory(key):
            return f'unless memory = "{MEMORY_OF[key]}". Set that too, or choose another preset.'
        if key in MEMORY_OF and not isinstance(memory, str):
            return "beside a memory object. Build the memory with it, or leave it out."
        if key in BACKEND_OPTIONS and not isinstance(self.settings["backend"], str):
            return "beside a backend object. Build the backend with it, or give the backend's name."
        if key in ("trotter_steps", "tolerance") and self.capabilities.exact:
            return (
                "on the exact backend, which runs no circuit. Leave it out, or use --backend fused."
            )
        streams = self.settings["protocol"] == "stream" and not self.capabilities.exact
        if key == "protocol" and not (self.is_on_device or streams):
            return "without a device, unless fused or aer simulates a stream. Give --device too."
        if key == "tolerance" and self.capabilities.truncates:
            return None
        if key == "tolerance" and self.is_on_device:
            return "on a device, which runs a fixed number of second-order slices. Use --slices."
        if key == "tolerance" and self.settings["trotter_steps"] is not None:
            return "beside a number of slices, which it would choose. Give only one of them."
        return None

    def is_for_another_memory(self, key: str) -> bool:
        """Whether ``key`` belongs to another kind of memory than the drawn reservoirs have."""
        memory = self.settings["memory"]
        kind = _KIND_OF.get(type(memory), memory)
        return self.settings["model"] is None and key in MEMORY_OF and MEMORY_OF[key] != kind

    def draw_models(
        self, rng: np.random.Generator, n_inputs: int | None = None
    ) -> list[ReservoirModel]:
        """The user's own models, or else random Ising reservoirs.

        ``n_inputs`` is the number of columns of the data, if there are any yet.
        """
        own = self.settings["model"]
        if own is None:
            return self.reservoir.draw_models(rng, n_inputs or 1)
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
            if not model.input_names:
                raise ValueError(
                    "The model has no input, so its features would not depend on the data. Give a "
                    "gate a Parameter (in OpenQASM 3, `input float s;`), or add a Write or a drive."
                )
            if n_inputs not in (None, model.n_inputs):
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


def resolve(
    preset: str, changes: Settings, extra: Settings | None = None, *, any_memory: bool = False
) -> Setup:
    """Apply ``changes`` to a preset, and refuse any that is unknown or would have no effect.

    Parameters
    ----------
    preset
        The name of a preset.
    changes
        What the user gave: parameters of ``ReservoirSettings``, ``model``, ``backend`` and the
        backend's options. For the last three, ``None`` means that it was not given.
    extra
        The caller's own settings, with their defaults. ``changes`` may hold these too. One with the
        name of a preset's setting replaces its value, and is not refused where it has no effect.
    any_memory
        Let another kind of memory's settings stay unused, as an estimator must: a grid search sets
        each of them beside each kind.

    Examples
    --------
    >>> setup = resolve("hardware", {"n_qubits": 2, "shots": 100})
    >>> setup.make_backend().trotter_steps, setup.draw_models(np.random.default_rng(0))[0].n_qubits
    (1, 2)
    """
    return resolve_grid(preset, changes, [{}], extra, any_memory=any_memory)[0]


def resolve_grid(
    preset: str,
    changes: Settings,
    points: Sequence[Settings],
    extra: Settings | None = None,
    *,
    any_memory: bool = False,
) -> list[Setup]:
    """Do ``resolve`` at each point of a grid. A change needs an effect at only one of them."""
    defaults = preset_settings(preset) | dict(extra or {})
    fixed = {
        key: value
        for key, value in changes.items()
        if value is not None or key not in ("model", "backend", *BACKEND_OPTIONS)
    }
    load_once, setups, known = cache(load_model), [], dict.fromkeys(defaults)
    for point in points:
        given = {**fixed, **point}
        if isinstance(given.get("model"), str | os.PathLike):
            given["model"] = load_once(given["model"])
        if callable(given.get("model")):
            known |= dict.fromkeys(_parameters(given["model"]))
        setups.append(_complete(preset, defaults, given))

    changed = [*fixed, *{key: None for point in points for key in point}]
    refuse_unknown(changed, known, "the settings")
    # Turning the memory off, for a baseline, may leave its settings behind.
    baseline = all(setup.settings["memory"] in ("none", None) for setup in setups)
    baseline &= get_preset(preset).settings.get("memory") != "none"
    for key in changed:
        may_stay = (any_memory or baseline) and key in fixed
        if may_stay and setups[0].is_for_another_memory(key):
            continue
        reasons = [setup.why_unused(key) for setup in setups]
        if all(reasons):
            name = "trotter_steps or --slices" if key == "trotter_steps" else key
            raise ValueError(f"{name} has no effect {reasons[0]}")
    return setups


def _complete(preset: str, defaults: Settings, given: Settings) -> Setup:
    """Fill in what was not given. Some defaults depend on the model and on the backend."""
    settings, chosen = {**defaults, **given}, get_preset(preset)
    setup, backend, model = Setup(settings), settings["backend"], settings["model"]
    if isinstance(backend, str):
        one_of("backend", backend, BACKEND_NAMES)
    elif isinstance(backend, type) or not isinstance(backend, Backend):
        raise ValueError(
            "backend must be a name such as 'fused', or a backend such as FusedBackend(); got "
            f"{backend!r}."
        )
    if settings["trotter_steps"] is None:  # which stays so where a simulator is to choose
        if setup.is_on_device or not setup.capabilities.chooses_circuit:
            settings["trotter_steps"] = chosen.trotter_steps or chosen.device_steps
        elif settings["tolerance"] is None:
            settings["trotter_steps"] = chosen.trotter_steps
    if model is None:
        setup.reservoir.check()
    elif callable(model):
        settings["n_reservoirs"] = given.get("n_reservoirs", 1)
        for name, parameter in _parameters(model).items():
            if name in defaults and name not in RESERVOIR_KEYS:
                raise ValueError(
                    f"The model function's argument {name!r} hides a setting; rename it."
                )
            if name not in given and parameter.default is not parameter.empty:
                settings[name] = parameter.default
            if name not in settings:
                raise ValueError(
                    f"The model's function takes {name!r}, which is not set. After the random "
                    "generator, it gets each setting as the argument of that name."
                )
    if model is not None and "observables" not in given:
        drawn = Setup({**settings, "n_reservoirs": 1}).draw_models(np.random.default_rng(0))
        settings["observables"] = usual_observables(drawn, settings["observables"])
    if setup.is_on_device:
        usual = "stream" if are_bits(settings["observables"]) else chosen.protocol
        settings["protocol"] = settings["protocol"] or usual
        if settings["protocol"] == "stream" and settings["shots"] is None:
            settings["shots"] = chosen.shots
    return setup


def usual_observables(models: Sequence[ReservoirModel], otherwise: Observables) -> Observables:
    """The outcomes, if the user's models measure and do not say where to read instead."""
    measure = all(model.measured_qubits and Read() not in model.step for model in models)
    return "outcomes" if measure else otherwise


def _parameters(function: Callable[..., object]) -> dict[str, inspect.Parameter]:
    """The named parameters of a model's function, after the random generator."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
