"""The names under which a sweep's results are saved and found again.

A row's key is a hash of its settings and its realization. Where the user's code draws the
reservoirs, it also covers the models that were drawn, so nothing need be known of how they were.
"""

import json
import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from types import NoneType
from typing import Any

from qrc_circuits.analysis.trial import TRIAL_SETTINGS, Trial
from qrc_circuits.experiments.fingerprint import NO_SOURCE, fingerprint
from qrc_circuits.experiments.network import ESN_SETTINGS, trial_class, why_unused
from qrc_circuits.experiments.store import BUILT_IN, Row
from qrc_circuits.experiments.tasks import TASKS
from qrc_circuits.experiments.trial import Record, Task
from qrc_circuits.learning.resolver import Settings, preset_settings
from qrc_circuits.physics.gates import Gates
from qrc_circuits.physics.memory import AncillaMemory, ResidualMemory
from qrc_circuits.storage import digest, plain_data

# Every key of an Ising reservoir on a named backend holds all of these, used or not. Never add to
# them: any other setting enters a key only when it is set, so that saved rows are still found.
_ALWAYS_IN_KEYS = {
    *("n_qubits", "n_reservoirs", "field", "dt", "damping_rate", "graph", "coupling_scale"),
    *("memory", "swap_angle", "memory_strength", "memory_channel"),
    *("residual_weight", "residual_delay", "observables"),
    *("backend", "trotter_steps", "shots", "device"),
    *("washout", "train", "test", "alpha", "initial_state"),
}
DEFAULTS = preset_settings("default") | TRIAL_SETTINGS | ESN_SETTINGS
_LONGEST_LABEL = 60


@dataclass(frozen=True, eq=False)
class Point:
    """A task at one point of a grid.

    Attributes
    ----------
    identity
        All on which a result depends but its realization and the task's code, as plain data.
    columns
        The same, as a table shows it.
    code
        The fingerprint of the task's code.
    has_source
        Whether the source of all the user's code was at hand for the fingerprints.
    draws_own
        Whether the user's code has a part in drawing the reservoirs, or a noise model reads more of
        them than the identity holds. Either way, keys cover the models.
    """

    task: Task
    settings: Settings
    seed: int
    identity: dict[str, Any]
    columns: dict[str, Any]
    code: str
    has_source: bool
    draws_own: bool


class Realization:
    """One random draw at one point. It gives one saved row."""

    __slots__ = ("key", "models", "number", "point", "trial_class")

    def __init__(self, point: Point, number: int) -> None:
        self.point, self.number, self.trial_class = point, number, trial_class(point.settings)
        self.models = None
        if point.draws_own:
            with suppress(Exception):  # It is raised again, and saved, when this is measured.
                self.models = name_models(self.trial())
        self.key = digest([self.settings, self.models] if self.models else self.settings, 24)

    @property
    def settings(self) -> dict[str, Any]:
        """The point's identity, with the realization's number."""
        return self.point.identity | {"realization": self.number}

    def trial(self) -> Trial:
        """Draw the reservoirs, and all else that a task is given."""
        return self.trial_class(self.point.settings, self.point.seed, self.number)

    def fault_in(self, records: object) -> str | None:
        """Say why ``records`` cannot be this realization's, if they cannot."""
        return self.point.task.fault_in(records, self.point.columns)

    def row(self, records: list[Record], error: Exception | None = None) -> Row:
        """The row that holds these records, or this failure."""
        return {
            "key": self.key,
            "code": self.point.code,
            "has_source": self.point.has_source,
            "models": self.models,
            "settings": self.settings,
            "records": records,
            "error": None if error is None else f"{type(error).__name__}: {error}",
        }


def name_models(trial: Trial) -> str:
    """A hash of the reservoirs that were drawn."""
    return digest([*(model.fingerprint for model in trial.models), *_noise_marks(trial)])


def _noise_marks(trial: Trial) -> list[object]:
    """The gates' labels and places on a chip, by which a noise model finds its errors.

    A model's fingerprint leaves them out, as nothing else reads them.
    """
    if not _has_noise_model(trial.backend):
        return []
    stages = [stage for model in trial.models for stage in model.step if isinstance(stage, Gates)]
    gates = enumerate(gate for stage in stages for gate in stage.instructions)
    return [
        (k, gate.label, gate.chip_qubits) for k, gate in gates if gate.label or gate.chip_qubits
    ]


def _has_noise_model(backend: object) -> bool:
    return getattr(backend, "noise_model", None) is not None


def name_points(
    task: Task,
    grid: Sequence[Settings],
    given: Sequence[Settings],
    seed: int,
    names: Collection[str],
) -> list[Point]:
    """Identify each point, from its full settings in ``grid`` and those that the user gave.

    The settings ``names`` only name a point in tables, and are no part of its identity.
    """
    code = BUILT_IN if task is TASKS.get(task.name) else fingerprint(task.measure)
    # A model or a backend is usually the same object at every point, and slow to describe.
    values = {id(value): value for settings in grid for value in settings.values()}
    labels = {address: label(value) for address, value in values.items()}
    labels |= _function_names([settings["model"] for settings in grid])
    has_source = not any(str(name).endswith(NO_SOURCE) for name in [code, *labels.values()])
    points = []
    for settings, own in zip(grid, given, strict=True):
        named = {"task": task.name} | {key: labels[id(value)] for key, value in settings.items()}
        named["seed"] = seed
        identity = {
            key: value
            for key, value in named.items()
            if key not in names and _is_in_keys(key, value, settings)
        }
        # Lists become text, so that rows can be grouped by them.
        columns = {
            key: json.dumps(value) if isinstance(value, list | dict) else value
            for key, value in named.items()
            if key in identity or key in own
        }
        if isinstance(own.get("model"), str | os.PathLike):
            columns["model"] = os.fspath(own["model"])
        is_built_in = type(settings["memory"]) in (str, NoneType, AncillaMemory, ResidualMemory)
        draws_own = callable(settings["model"]) or not is_built_in
        if _has_noise_model(settings["backend"]):
            draws_own |= bool(_noise_marks(Trial(settings, seed, 0)))
        points.append(Point(task, settings, seed, identity, columns, code, has_source, draws_own))
    return points


def _is_in_keys(key: str, value: object, settings: Settings) -> bool:
    """Whether a setting with this ``value`` is part of the keys at a point."""
    is_used = not why_unused(key, settings)
    if key in _ALWAYS_IN_KEYS:
        return is_used or (settings["model"] is None and isinstance(settings["backend"], str))
    return is_used and (key, value) not in DEFAULTS.items()


def _function_names(models: Sequence[object]) -> dict[int, str]:
    """The name of each model function by its id. A name that recurs gets a number."""
    names = {id(model): _name(model) for model in models if callable(model)}
    if len(set(names.values())) == len(names):
        return names
    return {address: f"{name} {k}" for k, (address, name) in enumerate(names.items(), 1)}


def is_plain(value: object) -> bool:
    """Whether JSON holds ``value``."""
    try:
        plain_data(value)
    except (TypeError, ValueError):
        return False
    return True


def label(value: Any) -> Any:
    """A plain value as it is, and an object as a readable name that ends in its fingerprint."""
    if is_plain(value):
        return plain_data(value)
    return f"{_name(value)} #{fingerprint(value)}"


def _name(value: object) -> str:
    shows_settings = is_dataclass(value) or hasattr(value, "get_params")
    if shows_settings and len(repr(value)) <= _LONGEST_LABEL and " at 0x" not in repr(value):
        return repr(value)
    return getattr(value, "__name__", type(value).__name__)
