"""The description of a sweep, checked in full before any work starts."""

import math
import os
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, TypeAlias

from qrc_circuits.analysis.trial import TRIAL_SETTINGS, Trial
from qrc_circuits.backends.select import BACKEND_NAMES
from qrc_circuits.checks import one_of, real_number, refuse_unknown, whole_number
from qrc_circuits.execution import capabilities
from qrc_circuits.experiments.fingerprint import running
from qrc_circuits.experiments.keys import Point, is_plain, label, name_points
from qrc_circuits.experiments.tasks import TASKS
from qrc_circuits.experiments.trial import Task
from qrc_circuits.learning.resolver import Settings, preset_settings, resolve_grid
from qrc_circuits.storage import plain_data

MAX_GRID_POINTS = 10_000
MAX_REALIZATIONS = 1_000_000
RESERVED_COLUMNS = ("key", "task", "seed", "realization", "error")
_MAY_BE_OBJECTS = ("model", "memory", "memory_channel", "observables", "backend", "readout")


@dataclass(frozen=True)
class Sweep:
    """A grid of settings × random realizations. The parameters are the keys of a sweep file.

    Parameters
    ----------
    task
        The name of a built-in task, or a ``Task``.
    preset
        The reservoir that ``settings`` and ``grid`` change.
    settings
        Values that are the same at every point.
    grid
        A list of values for each setting that varies. Every combination is run.
    realizations
        How many random reservoirs, initial states and input series to draw at each point.
    seed
        Fixes all randomness.
    """

    task: str | Task = "memory"
    preset: str = "default"
    settings: Settings = field(default_factory=dict)
    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    realizations: int = 10
    seed: int = 0

    def __post_init__(self) -> None:
        whole_number("realizations", self.realizations, 1, MAX_REALIZATIONS)
        whole_number("seed", self.seed, 0)
        for name in ("settings", "grid"):
            table = getattr(self, name)
            if not isinstance(table, Mapping):
                raise ValueError(f"{name} must be a table, [{name}]; got {table!r}.")
        size = math.prod(len(self._axis(key)) for key in self.grid)
        whole_number("The number of grid points", size, 1, MAX_GRID_POINTS)
        whole_number("Grid points × realizations", size * self.realizations, 1, MAX_REALIZATIONS)
        with running(self.own_objects()):
            for settings in self.points:
                self._check(settings)
        # Fixed lengths and strengths are shared by the tasks of a figure, and are in every key.
        for key in self.measurement.ignores:
            if key in self.grid or (key in self.settings and TRIAL_SETTINGS.get(key, 0) is None):
                raise ValueError(f"{key} has no effect on the task {self.measurement.name}.")

    @classmethod
    def of(cls, description: "SweepLike") -> "Sweep":
        """A sweep from a TOML file, or from the same keys as a mapping."""
        if isinstance(description, Sweep):
            return description
        if isinstance(description, Mapping):
            return cls.from_mapping(description)
        return cls.from_file(description)

    @classmethod
    def from_mapping(cls, data: Mapping[str, Any]) -> "Sweep":
        """Build a sweep from the contents of a sweep file."""
        keys = [parameter.name for parameter in fields(cls)]
        for key in data.keys() & {*preset_settings("default"), *TRIAL_SETTINGS}:
            raise ValueError(f"{key} is a setting; put it under [settings] or [grid].")
        refuse_unknown(data, keys, "the sweep")
        return cls(**data)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> "Sweep":
        """Read a TOML file. Model files that it names are looked for beside it."""
        try:
            data = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
            for table in (data.get("settings"), data.get("grid")):
                if isinstance(table, dict) and "model" in table:
                    table["model"] = _beside(Path(path), table["model"])
            return cls.from_mapping(data)
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise ValueError(f"{path} is not a TOML file in UTF-8: {error}.") from None
        except ValueError as error:
            raise ValueError(f"In {path}: {error}") from None

    @cached_property
    def measurement(self) -> Task:
        """The task, with its name looked up."""
        if isinstance(self.task, Task):
            return self.task
        one_of("task", self.task, TASKS)
        return TASKS[self.task]

    @cached_property
    def points(self) -> list[Settings]:
        """The full settings at each point of the grid."""
        fixed = {key: self._plain(key, value) for key, value in self.settings.items()}
        setups = resolve_grid(self.preset, fixed, self._varied, self._task_settings)
        return [setup.settings for setup in setups]

    def named_points(self) -> list[Point]:
        """The points, identified by their settings and by the user's code as it is now."""
        given = [dict(self.settings) | varied for varied in self._varied]
        return name_points(self.measurement, self.points, given, int(self.seed))

    def own_objects(self) -> list[object]:
        """The task's function, and the settings that are not plain data."""
        values = [*self.settings.values(), *(v for axis in self.grid.values() for v in axis)]
        return [self.measurement.measure, *(value for value in values if not is_plain(value))]

    @cached_property
    def _varied(self) -> list[dict[str, Any]]:
        combinations = product(*map(self._axis, self.grid))
        return [dict(zip(self.grid, values, strict=True)) for values in combinations]

    @cached_property
    def _task_settings(self) -> dict[str, Any]:
        options = self.measurement.options
        taken = {*preset_settings(self.preset), *TRIAL_SETTINGS, *RESERVED_COLUMNS}
        for key in options.keys() & taken:
            raise ValueError(f"The task's option {key!r} hides a setting or a column; rename it.")
        return TRIAL_SETTINGS | dict(options)

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        return preset_settings(self.preset) | self._task_settings

    def _axis(self, key: str) -> list[Any]:
        values = self.grid[key]
        if key in self.settings:
            raise ValueError(f"{key} is in both [settings] and [grid]; keep one.")
        if isinstance(values, str | Mapping) or not isinstance(values, Collection):
            raise ValueError(f"In [grid], {key} must be a list of values; got {values!r}.")
        whole_number(f"The number of values of {key}", len(values), 1, MAX_GRID_POINTS)
        plain = [self._plain(key, value) for value in values]
        if len({repr(label(value)) for value in plain}) < len(plain):
            raise ValueError(f"In [grid], {key} lists a value twice; remove the repeat.")
        return plain

    def _plain(self, key: str, value: Any) -> Any:
        """Give a value one spelling, so that 1 and 1.0 are saved under the same key."""
        if key in _MAY_BE_OBJECTS or key not in self._defaults:
            return value
        if not is_plain(value) or plain_data(value) != plain_data(value, finite=True):
            raise ValueError(
                f"{key} must be a finite number, text or a list of them; got {value!r}."
            )
        plain = plain_data(value)
        if isinstance(self._defaults[key], float) and type(plain) in (int, float):
            return real_number(key, plain) + 0.0
        return plain

    def _check(self, settings: Settings) -> None:
        for key in settings.keys() & RESERVED_COLUMNS:
            raise ValueError(f"The model function's argument {key!r} hides a column; rename it.")
        backend, device = settings["backend"], settings["device"]
        if isinstance(backend, str):
            uses_device = device is not None or BACKEND_NAMES[backend].spends
            may_spend = uses_device and not str(device).startswith("fake_")
        else:
            may_spend = capabilities(backend).spends
        if may_spend:
            raise ValueError(
                "A sweep never uses a real device, since every worker would spend a budget of its "
                'own. Name the backend, and set device to a local snapshot such as "fake_kingston".'
            )
        trial = Trial(settings, self.seed, 0)
        if self.measurement.check:
            self.measurement.check(trial)


SweepLike: TypeAlias = Sweep | Mapping[str, Any] | str | os.PathLike[str]


def _beside(file: Path, names: Any) -> Any:
    if isinstance(names, list):
        return [_beside(file, name) for name in names]
    return str(file.parent / names) if isinstance(names, str) else names
