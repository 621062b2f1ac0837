"""The description of a sweep, checked in full before any work starts."""

import json
import math
import os
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from qrc_circuits.checks import one_of, refuse_unknown, whole_number
from qrc_circuits.experiments.tasks import TASKS
from qrc_circuits.experiments.trial import Settings, Task, Trial, default_settings
from qrc_circuits.learning.settings import refuse_unused
from qrc_circuits.storage import digest

MAX_GRID_POINTS = 10_000
MAX_JOBS = 1_000_000
RESERVED_COLUMNS = ("key", "task", "seed", "realization", "error")


@dataclass(frozen=True)
class Job:
    """One realization at one point of the grid."""

    task: Task
    settings: Settings
    seed: int
    realization: int

    def identity(self) -> dict[str, Any]:
        """Everything on which the result depends."""
        return {
            "task": self.task.name,
            **self.settings,
            "seed": self.seed,
            "realization": self.realization,
        }

    @cached_property
    def key(self) -> str:
        """The name under which the result is saved."""
        return digest(self.identity(), 24)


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
        whole_number("realizations", self.realizations, 1, MAX_JOBS)
        whole_number("seed", self.seed, 0)
        for name in ("settings", "grid"):
            table = getattr(self, name)
            if not isinstance(table, Mapping):
                raise ValueError(f"{name} must be a table, [{name}]; got {table!r}.")
            refuse_unknown(table, self._defaults, f"[{name}]")
        size = math.prod(len(self._axis(key)) for key in self.grid)
        whole_number("The number of grid points", size, 1, MAX_GRID_POINTS)
        whole_number("Grid points × realizations", size * self.realizations, 1, MAX_JOBS)
        for point in self.points:
            self._check(point)
        refuse_unused(self.points, self._defaults)
        if "trotter_steps" in self.grid and all(p["backend"] == "exact" for p in self.points):
            raise ValueError(
                "trotter_steps is in [grid], but has no effect on the exact backend. Set backend "
                'to "fused" or "aer".'
            )

    @classmethod
    def from_mapping(cls, data: Mapping[str, Any]) -> "Sweep":
        """Build a sweep from the contents of a sweep file."""
        keys = [parameter.name for parameter in fields(cls)]
        for key in data.keys() & default_settings("default"):
            raise ValueError(f"{key} is a setting; put it under [settings] or [grid].")
        refuse_unknown(data, keys, "the sweep")
        return cls(**data)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> "Sweep":
        """Read a TOML file."""
        try:
            return cls.from_mapping(tomllib.loads(Path(path).read_text(encoding="utf-8-sig")))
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
        fixed = self._defaults | {key: self._plain(key, v) for key, v in self.settings.items()}
        combinations = product(*map(self._axis, self.grid))
        return [fixed | dict(zip(self.grid, values, strict=True)) for values in combinations]

    def jobs(self) -> list[Job]:
        """Every job, ordered so that an interrupted sweep has covered its grid evenly."""
        return [
            Job(self.measurement, point, int(self.seed), realization)
            for realization in range(self.realizations)
            for point in self.points
        ]

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        shared, options = default_settings(self.preset), self.measurement.options
        for key in options.keys() & {*shared, *RESERVED_COLUMNS}:
            raise ValueError(f"The task's option {key!r} hides a setting or a column; rename it.")
        return shared | dict(options)

    def _axis(self, key: str) -> list[Any]:
        values = self.grid[key]
        if key in self.settings:
            raise ValueError(f"{key} is in both [settings] and [grid]; keep one.")
        if isinstance(values, str | Mapping) or not isinstance(values, Collection):
            raise ValueError(f"In [grid], {key} must be a list of values; got {values!r}.")
        whole_number(f"The number of values of {key}", len(values), 1, MAX_GRID_POINTS)
        plain = [self._plain(key, value) for value in values]
        if len(set(map(repr, plain))) < len(plain):
            raise ValueError(f"In [grid], {key} lists a value twice; remove the repeat.")
        return plain

    def _plain(self, key: str, value: Any) -> Any:
        """Give a value one spelling, so that 1 and 1.0 are saved under the same key."""
        try:
            plain = json.loads(json.dumps(value, allow_nan=False, default=lambda v: v.tolist()))
            if isinstance(self._defaults[key], float) and type(plain) in (int, float):
                return plain + 0.0
        except (ValueError, AttributeError, OverflowError):
            raise ValueError(
                f"{key} must be a finite number, text or a list of them; got {value!r}."
            ) from None
        return plain

    def _check(self, point: Settings) -> None:
        device = point["device"]
        if (device is not None or point["backend"] == "ibm") and str(device)[:5] != "fake_":
            raise ValueError(
                "A sweep never uses a real device, since every worker would spend a budget of its "
                f'own. Set device to a local snapshot such as "fake_kingston"; got {device!r}.'
            )
        trial = Trial(point, self.seed, 0)
        if self.measurement.check:
            self.measurement.check(trial)
