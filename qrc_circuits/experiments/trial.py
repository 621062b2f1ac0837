"""What a sweep measures on each trial."""

import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeAlias

from qrc_circuits.analysis.trial import Trial
from qrc_circuits.learning.resolver import Settings

Record: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True)
class Task:
    """What a sweep measures on each realization.

    Parameters
    ----------
    name
        It is part of the key of every saved row.
    measure
        Takes a ``Trial`` and returns records: mappings from column names to plain numbers, text
        or lists. Each record is one row of the sweep's table. Saved rows are computed again when
        this function changes, or anything of yours that it uses.
    y, x
        The column to average and plot, and the one that tells a realization's records apart.
    options
        The task's own settings, with their defaults.
    check
        Raises ``ValueError`` for a ``Trial`` that cannot be measured. It runs before any work.
    lower_is_better
        Whether the best point of a grid is the one with the lowest ``y``.
    ignores
        Settings that have no effect on this task, so that a sweep refuses to vary them.
    """

    name: str
    measure: Callable[[Trial], Iterable[Record]]
    y: str
    x: str | None = None
    options: Settings = field(default_factory=dict)
    check: Callable[[Trial], object] | None = None
    _: KW_ONLY
    lower_is_better: bool = False
    ignores: Collection[str] = ()

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w-]*", self.name):
            raise ValueError(f"A task's name is letters, digits, _ and -; got {self.name!r}.")

    @property
    def adds_up(self) -> bool:
        """Whether a realization's score is its records' total, as capacities add, or their mean."""
        return self.x is not None and self.y == "capacity"

    def fault_in(self, records: object, settings: Collection[str]) -> str | None:
        """Say why ``records`` cannot be rows of a table beside ``settings``, if they cannot."""
        if not isinstance(records, list) or not records:
            return "The task returned no records."
        taken = {"key", "error", "realization", *settings}
        for record in records:
            if not isinstance(record, dict):
                return f"Each record must map column names to values; got {record!r}."
            value = record.get(self.y)
            if not isinstance(value, int | float) or not abs(value) <= sys.float_info.max:
                return f"Each record needs a finite number as {self.y!r}; got {value!r}."
            if self.x is not None and not isinstance(record.get(self.x), int | float | str):
                return f"Each record needs a number or text in the column {self.x!r}."
            if not taken.isdisjoint(record):
                hidden = min(taken.intersection(record))
                return f"The record's column {hidden!r} hides a setting; rename it."
        return None
