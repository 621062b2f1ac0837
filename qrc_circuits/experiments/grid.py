"""The description of a sweep, checked in full before any work starts."""

import math
import os
import tomllib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import filterfalse, groupby, product
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeAlias

from qrc_circuits.analysis.trial import TRIAL_SETTINGS
from qrc_circuits.checks import one_of, real_number, refuse_unknown, whole_number
from qrc_circuits.experiments.fingerprint import running
from qrc_circuits.experiments.keys import DEFAULTS, Point, is_plain, label, name_points
from qrc_circuits.experiments.network import ESN_SETTINGS, trial_class, why_unused
from qrc_circuits.experiments.tasks import TASKS
from qrc_circuits.experiments.trial import Task
from qrc_circuits.learning.resolver import Settings, Setup, preset_settings, resolve_grid
from qrc_circuits.storage import plain_data

MAX_GRID_POINTS = 10_000
MAX_REALIZATIONS = 1_000_000
CONFIDENCES = (0.5, 0.9999)  # the lowest and the highest level of an interval
RESERVED_COLUMNS = ("key", "task", "seed", "realization", "error")
PLOT_PLACES = {"x": MAX_GRID_POINTS, "colour": MAX_GRID_POINTS, "across": 6, "down": 6}
"""Where a plot can show a setting, and the most values for which each place has room."""
_PLOT_STYLES = {
    "title": (True, False),
    "band": ("std", "std_error", "interval"),
    **dict.fromkeys(("x_scale", "y_scale"), ("linear", "log")),
}
# Other fixed settings may be spare: the tasks of a figure share their lengths, for one.
_NEVER_SPARE = {*ESN_SETTINGS, "shots", "device", "ridge", "readout"}
_MAY_BE_OBJECTS = ("model", "memory", "memory_channel", "observables", "backend", "readout")


@dataclass(frozen=True)
class Sweep:
    """Settings × random realizations. The parameters are the keys of a sweep file.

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
    points
        A list of changes to ``settings``, each perhaps with a ``name`` for the column ``point``.
        The whole grid is run at each.
    baseline
        What a report compares the other points with: a point's name, or values of the grid.
    confirm_seed
        Another seed, on which a report measures the best point again.
    confidence
        The level of a report's intervals.
    plot
        The settings on a report's ``x`` axis, as ``colour``, and as panels ``across`` and ``down``;
        its ``band``, ``x_scale``, ``y_scale`` and ``title``.
    """

    task: str | Task = "memory"
    preset: str = "default"
    settings: Settings = field(default_factory=dict)
    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    realizations: int = 10
    seed: int = 0
    points: Sequence[Settings] = ()
    baseline: str | Settings | None = None
    confirm_seed: int | None = None
    confidence: float = 0.95
    plot: Settings = field(default_factory=dict)

    def __post_init__(self) -> None:
        whole_number("realizations", self.realizations, 1, MAX_REALIZATIONS)
        whole_number("seed", self.seed, 0)
        for name in ("settings", "grid", "plot"):
            table = getattr(self, name)
            if not isinstance(table, Mapping):
                raise ValueError(f"{name} must be a table, [{name}]; got {table!r}.")
        size = len(self._listed) * math.prod(len(self._axis(key)) for key in self.grid)
        whole_number("The number of grid points", size, 1, MAX_GRID_POINTS)
        whole_number("Grid points × realizations", size * self.realizations, 1, MAX_REALIZATIONS)
        with running(self.own_objects()):
            for settings in self.point_settings:
                self._check(settings)
        self._check_report()

    @classmethod
    def of(cls, description: "SweepLike") -> "Sweep":
        """A sweep from a mapping, or from a TOML file, beside which its model files lie."""
        if isinstance(description, Sweep):
            return description
        if isinstance(description, Mapping):
            for key in description.keys() & DEFAULTS:
                raise ValueError(f"{key} is a setting; put it under [settings] or [grid].")
            refuse_unknown(description, [key.name for key in fields(cls)], "the sweep")
            return cls(**description)
        path = Path(description)
        try:
            return cls.of(_models_beside(path, tomllib.loads(path.read_text("utf-8-sig"))))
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

    @property
    def varied(self) -> list[str]:
        """The columns that tell the points apart."""
        return ["point", *self.grid] if self.points else list(self.grid)

    @cached_property
    def point_settings(self) -> list[Settings]:
        """The full settings at each point."""
        setups = resolve_grid(
            self.preset, self._all_plain(self.settings), self._varied, self._defaults
        )
        full = [setup.settings for setup in setups]
        self._refuse_unused([*self.grid, *(self.settings.keys() & _NEVER_SPARE)], full)
        if self.points:
            for name, own in groupby(full, itemgetter("point")):
                self._refuse_unused(self._listed[name], list(own))
        return full

    @cached_property
    def baseline_columns(self) -> dict[str, Any]:
        """The baseline as a table shows it. Without one it is empty."""
        if self.baseline is None:
            return {}
        given = self.baseline if isinstance(self.baseline, Mapping) else {"point": self.baseline}
        found = [
            {key: point.columns[key] for key in given}
            for point, own in zip(self.named_points(), self._varied, strict=True)
            if all(key in self.varied and label(own[key]) == label(given[key]) for key in given)
        ]
        if len(found) in (0, len(self._varied)):
            raise ValueError(
                "baseline must pick some points, and not all: the name of one in [[points]], "
                f"or values from [grid], as in {{dt = 1}}; got {self.baseline!r}."
            )
        return found[0]

    def named_points(self) -> list[Point]:
        """The points, identified by their settings and by the user's code as it is now."""
        given = [dict(self.settings) | varied for varied in self._varied]
        names = ["point"] if self.points else []
        return name_points(self.measurement, self.point_settings, given, int(self.seed), names)

    def own_objects(self) -> list[object]:
        """The task's function, and the settings that are not plain data."""
        values = {
            id(value): value for own in (self.settings, *self._varied) for value in own.values()
        }
        return [self.measurement.measure, *filterfalse(is_plain, values.values())]

    @cached_property
    def _listed(self) -> dict[str | None, Settings]:
        """The listed points by name, which each holds as ``point``, or else one that is empty."""
        if not isinstance(self.points, Sequence) or not all(
            isinstance(own, Mapping) for own in self.points
        ):
            raise ValueError(f"points must be a list of tables, [[points]]; got {self.points!r}.")
        listed: dict[str | None, Settings] = {}
        for own in map(self._all_plain, self.points):
            name = own.pop("name", ", ".join(f"{key} = {label(own[key])}" for key in own))
            if not isinstance(name, str) or name in listed:
                raise ValueError(f"Each point needs a name of its own, as text; got {name!r}.")
            listed[name] = own | {"point": name}
            for key in listed[name].keys() & self.grid:
                raise ValueError(f"{key} is in both [[points]] and [grid]; keep one.")
        return listed or {None: {}}

    @cached_property
    def _varied(self) -> list[dict[str, Any]]:
        combinations = product(self._listed.values(), *map(self._axis, self.grid))
        return [own | dict(zip(self.grid, values, strict=True)) for own, *values in combinations]

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        defaults = preset_settings(self.preset) | TRIAL_SETTINGS | ESN_SETTINGS
        if self.points:
            defaults["point"] = None
        for key, value in self.measurement.options.items():
            if key in defaults:
                raise ValueError(f"The task's option {key!r} hides a setting; rename it.")
            defaults[key] = value
        return defaults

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

    def _all_plain(self, settings: Settings) -> dict[str, Any]:
        return {key: self._plain(key, value) for key, value in settings.items()}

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

    def _refuse_unused(self, keys: Iterable[str], points: Sequence[Settings]) -> None:
        for key in keys:
            if key in self.measurement.ignores:
                raise ValueError(f"{key} has no effect on the task {self.measurement.name}.")
            if all(why_unused(key, settings) for settings in points):
                raise ValueError(f"{key} has no effect {why_unused(key, points[0])}")

    def _check(self, settings: Settings) -> None:
        for key in settings.keys() & RESERVED_COLUMNS:
            raise ValueError(
                f"The task's option or the model function's argument {key!r} hides a column; "
                "rename it."
            )
        setup = Setup(settings)
        device = setup.in_use().get("device")
        if (device is not None or setup.capabilities.spends) and not str(device).startswith(
            "fake_"
        ):
            raise ValueError(
                "A sweep never uses a real device, since every worker would spend a budget of its "
                'own. Name the backend, and set device to a local snapshot such as "fake_kingston".'
            )
        trial = trial_class(settings)(settings, self.seed, 0)
        if self.measurement.check:
            self.measurement.check(trial)

    def _check_report(self) -> None:
        """Refuse now what a report could not do once the rows are there."""
        real_number("confidence", self.confidence, *CONFIDENCES)
        self.baseline_columns  # noqa: B018
        if self.confirm_seed is not None and (
            whole_number("confirm_seed", self.confirm_seed, 0) == self.seed or not self.varied
        ):
            raise ValueError("confirm_seed needs points or a grid, and must differ from seed.")
        refuse_unknown(self.plot, [*PLOT_PLACES, *_PLOT_STYLES], "[plot]")
        free = {key: len(self.grid.get(key, self.points)) for key in self.varied}
        for key, value in self.plot.items():
            if key in _PLOT_STYLES:
                one_of(f"In [plot], {key}", value, _PLOT_STYLES[key])
            elif (key, value) != ("x", self.measurement.x):
                one_of(f"In [plot], {key}", value, free)
                whole_number(
                    f"For panels, the number of values of {value}",
                    free.pop(value),
                    1,
                    PLOT_PLACES[key],
                )


SweepLike: TypeAlias = Sweep | Mapping[str, Any] | str | os.PathLike[str]


def _models_beside(file: Path, data: Any, key: str = "") -> Any:
    """The contents of a sweep file, with each model's path taken from that file's folder."""
    if isinstance(data, dict):
        return {name: _models_beside(file, value, name) for name, value in data.items()}
    if isinstance(data, list):
        return [_models_beside(file, value, key) for value in data]
    return str(file.parent / data) if key == "model" and isinstance(data, str) else data
