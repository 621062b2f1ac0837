"""The description of a sweep, checked in full before any work starts."""

import inspect
import math
import os
import tomllib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain, filterfalse, groupby, product
from operator import itemgetter
from pathlib import Path
from types import MappingProxyType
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
_EMPTY: Settings = MappingProxyType({})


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

    Attributes
    ----------
    point_settings
        The full settings at each point.
    varied, naming
        The columns that tell the points apart, and among them that of the listed points' names.
    baseline
        The baseline as a table shows it. Without one it is empty.
    plot
        Every option of the plot, and the setting at each of its places, if any.
    """

    def __init__(
        self,
        task: str | Task = "memory",
        preset: str = "default",
        settings: Settings = _EMPTY,
        grid: Settings = _EMPTY,
        realizations: int = 10,
        seed: int = 0,
        points: Sequence[Settings] = (),
        baseline: str | Settings | None = None,
        confirm_seed: int | None = None,
        confidence: float = 0.95,
        plot: Settings = _EMPTY,
    ) -> None:
        for name, table in [("settings", settings), ("grid", grid), ("plot", plot)]:
            if not isinstance(table, Mapping):
                raise ValueError(f"{name} must be a table, [{name}]; got {table!r}.")
        if not isinstance(task, Task):
            one_of("task", task, TASKS)
            task = TASKS[task]
        self.task, self.seed = task, whole_number("seed", seed, 0)
        self.realizations = whole_number("realizations", realizations, 1, MAX_REALIZATIONS)

        naming = ["point"] if points else []
        defaults = preset_settings(preset) | TRIAL_SETTINGS | ESN_SETTINGS | dict.fromkeys(naming)
        for key in defaults.keys() & task.options:
            raise ValueError(f"The task's option {key!r} hides a setting; rename it.")
        defaults |= task.options
        fixed, listed = _plain(settings, defaults), _listed(points, defaults)
        axes = {key: _axis(key, values, defaults) for key, values in grid.items()}
        for key in axes.keys() & chain(fixed, *listed):
            raise ValueError(f"{key} is in both [grid] and [settings] or [[points]]; keep one.")
        counts = dict.fromkeys(naming, len(listed)) | {key: len(axes[key]) for key in axes}
        size = whole_number(
            "The number of grid points", math.prod(counts.values()), 1, MAX_GRID_POINTS
        )
        whole_number("Grid points × realizations", size * realizations, 1, MAX_REALIZATIONS)
        combinations = product(listed or [{}], *axes.values())
        changes = [own | dict(zip(axes, values, strict=True)) for own, *values in combinations]
        self._given = [fixed | own for own in changes]
        self.varied, self.naming = list(counts), naming

        with running(self.own_objects()):
            full = [setup.settings for setup in resolve_grid(preset, fixed, changes, defaults)]
            _refuse_unused(task, [*axes, *(fixed.keys() & _NEVER_SPARE)], full)
            for own, (_, group) in zip(listed, groupby(full, itemgetter("point")), strict=False):
                _refuse_unused(task, own, list(group))
            for point in full:
                _check_point(task, point, seed)
        self.point_settings = full

        # Refuse now what a report could not do once the rows are there.
        self.baseline = {} if baseline is None else self._find_baseline(baseline)
        self.confidence = real_number("confidence", confidence, *CONFIDENCES)
        self.confirm_seed = confirm_seed
        if confirm_seed is not None and (
            whole_number("confirm_seed", confirm_seed, 0) == seed or not counts
        ):
            raise ValueError("confirm_seed needs points or a grid, and must differ from seed.")
        self.plot = _plot_options(plot, counts, task.x)

    @classmethod
    def of(cls, description: "SweepLike", changes: Settings = _EMPTY) -> "Sweep":
        """A sweep from a mapping or a TOML file. ``changes`` replace some of a file's keys."""
        if isinstance(description, Sweep):
            return description
        if isinstance(description, Mapping):
            for key in description.keys() & DEFAULTS:
                raise ValueError(f"{key} is a setting; put it under [settings] or [grid].")
            refuse_unknown(description, inspect.signature(cls).parameters, "the sweep")
            return cls(**description)
        path = Path(description)
        try:
            contents = tomllib.loads(path.read_text("utf-8-sig"))
            return cls.of(_models_beside(path, contents) | changes)
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise ValueError(f"{path} is not a TOML file in UTF-8: {error}.") from None
        except ValueError as error:
            raise ValueError(f"In {path}: {error}") from None

    def named_points(self) -> list[Point]:
        """The points, identified by their settings and by the user's code as it is now."""
        return name_points(self.task, self.point_settings, self._given, self.seed, self.naming)

    def own_objects(self) -> list[object]:
        """The task's function, and the settings that are not plain data."""
        values = {id(value): value for own in self._given for value in own.values()}
        return [self.task.measure, *filterfalse(is_plain, values.values())]

    def _find_baseline(self, baseline: str | Settings) -> dict[str, Any]:
        wanted = baseline if isinstance(baseline, Mapping) else {"point": baseline}
        found = [
            point.columns
            for point, own in zip(self.named_points(), self._given, strict=True)
            if all(key in self.varied and label(own[key]) == label(wanted[key]) for key in wanted)
        ]
        if len(found) in (0, len(self._given)):
            raise ValueError(
                "baseline must pick some points, and not all: the name of one in [[points]], "
                f"or values from [grid], as in {{dt = 1}}; got {baseline!r}."
            )
        return {key: found[0][key] for key in wanted}


SweepLike: TypeAlias = Sweep | Mapping[str, Any] | str | os.PathLike[str]


def _listed(points: Sequence[Settings], defaults: Settings) -> list[dict[str, Any]]:
    """The listed points, each with its name as ``point``."""
    if not isinstance(points, Sequence) or not all(isinstance(own, Mapping) for own in points):
        raise ValueError(f"points must be a list of tables, [[points]]; got {points!r}.")
    by_name = {}
    for point in points:
        own = _plain(point, defaults)
        name = own.pop("name", ", ".join(f"{key} = {label(own[key])}" for key in own))
        if not isinstance(name, str) or name in by_name:
            raise ValueError(f"Each point needs a name of its own, as text; got {name!r}.")
        by_name[name] = own | {"point": name}
    return list(by_name.values())


def _axis(key: str, values: object, defaults: Settings) -> list[Any]:
    if isinstance(values, str | Mapping) or not isinstance(values, Collection):
        raise ValueError(f"In [grid], {key} must be a list of values; got {values!r}.")
    whole_number(f"The number of values of {key}", len(values), 1, MAX_GRID_POINTS)
    plain = [_plain({key: value}, defaults)[key] for value in values]
    if len({repr(label(value)) for value in plain}) < len(plain):
        raise ValueError(f"In [grid], {key} lists a value twice; remove the repeat.")
    return plain


def _plain(settings: Settings, defaults: Settings) -> dict[str, Any]:
    """Give each value one spelling, so that 1 and 1.0 are saved under the same key."""
    plain = dict(settings)
    for key, value in settings.items():
        if key in _MAY_BE_OBJECTS or key not in defaults:
            continue
        if not is_plain(value) or plain_data(value) != plain_data(value, finite=True):
            raise ValueError(
                f"{key} must be a finite number, text or a list of them; got {value!r}."
            )
        value = plain_data(value)
        is_real = isinstance(defaults[key], float) and type(value) in (int, float)
        plain[key] = real_number(key, value) + 0.0 if is_real else value
    return plain


def _refuse_unused(task: Task, keys: Iterable[str], points: Sequence[Settings]) -> None:
    for key in keys:
        if key in task.ignores:
            raise ValueError(f"{key} has no effect on the task {task.name}.")
        if all(why_unused(key, settings) for settings in points):
            raise ValueError(f"{key} has no effect {why_unused(key, points[0])}")


def _check_point(task: Task, settings: Settings, seed: int) -> None:
    for key in settings.keys() & RESERVED_COLUMNS:
        raise ValueError(
            f"The task's option or the model function's argument {key!r} hides a column; rename it."
        )
    setup = Setup(settings)
    device = setup.in_use().get("device")
    is_snapshot = str(device).startswith("fake_")
    if (device is not None or setup.capabilities.spends) and not is_snapshot:
        raise ValueError(
            "A sweep never uses a real device, since every worker would spend a budget of its "
            'own. Name the backend, and set device to a local snapshot such as "fake_kingston".'
        )
    trial = trial_class(settings)(settings, seed, 0)
    if task.check:
        task.check(trial)


def _plot_options(plot: Settings, counts: Mapping[str, int], x: str | None) -> dict[str, Any]:
    """Check ``plot``, and give each empty place the free setting with the most values that fits.

    ``counts`` has the number of values of each setting that varies, and ``x`` is the task's axis.
    """
    refuse_unknown(plot, PLOT_PLACES | _PLOT_STYLES, "[plot]")
    free = [key for key, _ in Counter(counts).most_common()]
    for key, value in plot.items():
        if key in _PLOT_STYLES:
            one_of(f"In [plot], {key}", value, _PLOT_STYLES[key])
        elif (key, value) != ("x", x):
            one_of(f"In [plot], {key}", value, free)
            name = f"For panels, the number of values of {value}"
            whole_number(name, counts[value], 1, PLOT_PLACES[key])
            free.remove(value)
    options = {"x": x, "title": True, **plot}
    for place, most in PLOT_PLACES.items():
        fitting = (key for key in free if counts[key] <= most and key not in options.values())
        options[place] = options.get(place) or next(fitting, None)
    return options


def _models_beside(file: Path, data: Any, key: str = "") -> Any:
    """The contents of a sweep file, with each model's path taken from that file's folder."""
    if isinstance(data, dict):
        return {name: _models_beside(file, value, name) for name, value in data.items()}
    if isinstance(data, list):
        return [_models_beside(file, value, key) for value in data]
    return str(file.parent / data) if key == "model" and isinstance(data, str) else data
