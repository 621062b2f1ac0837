"""The names under which a sweep's results are saved and found again."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, is_dataclass
from typing import Any

from qrc_circuits.analysis.trial import TRIAL_SETTINGS
from qrc_circuits.experiments.fingerprint import fingerprint
from qrc_circuits.experiments.store import BUILT_IN, Row
from qrc_circuits.experiments.tasks import TASKS
from qrc_circuits.experiments.trial import Record, Task
from qrc_circuits.learning.resolver import Settings, Setup, preset_settings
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
    """

    task: Task
    settings: Settings
    seed: int
    identity: dict[str, Any]
    columns: dict[str, Any]
    code: str


class Realization:
    """One random draw at one point. It gives one saved row."""

    __slots__ = ("key", "number", "point")

    def __init__(self, point: Point, number: int) -> None:
        self.point, self.number = point, number
        self.key = digest(point.identity | {"realization": number}, 24)

    def row(self, records: list[Record], error: Exception | None = None) -> Row:
        """The row that holds these records, or this failure."""
        return {
            "key": self.key,
            "code": self.point.code,
            "settings": self.point.identity | {"realization": self.number},
            "records": records,
            "error": None if error is None else f"{type(error).__name__}: {error}",
        }


def name_points(
    task: Task, grid: Sequence[Settings], given: Sequence[Settings], seed: int
) -> list[Point]:
    """Identify each point, from its full settings in ``grid`` and those that the user gave."""
    code = BUILT_IN if task is TASKS.get(task.name) else fingerprint(task.measure)
    defaults = preset_settings("default") | TRIAL_SETTINGS
    # A model or a backend is usually the same object at every point, and slow to describe.
    values = {id(value): value for settings in grid for value in settings.values()}
    labels = {address: label(value) for address, value in values.items()}
    points = []
    for settings, own in zip(grid, given, strict=True):
        named = {"task": task.name} | {key: labels[id(value)] for key, value in settings.items()}
        named["seed"] = seed
        is_usual = settings["model"] is None and isinstance(settings["backend"], str)
        left_out = settings.keys() - Setup(settings).in_use().keys()
        if is_usual:
            left_out -= _ALWAYS_IN_KEYS
        left_out |= {
            key for key in defaults.keys() - _ALWAYS_IN_KEYS if named[key] == defaults[key]
        }
        identity = {key: value for key, value in named.items() if key not in left_out}
        # Lists become text, so that rows can be grouped by them.
        columns = {
            key: json.dumps(value) if isinstance(value, list | dict) else value
            for key, value in named.items()
            if key in identity or key in own
        }
        if isinstance(own.get("model"), str | os.PathLike):
            columns["model"] = os.fspath(own["model"])
        points.append(Point(task, settings, seed, identity, columns, code))
    return points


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
    name = getattr(value, "__name__", type(value).__name__)
    shows_settings = is_dataclass(value) or hasattr(value, "get_params")
    if shows_settings and len(repr(value)) <= _LONGEST_LABEL and " at 0x" not in repr(value):
        name = repr(value)
    return f"{name} #{fingerprint(value)}"
