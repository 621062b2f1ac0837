"""What every stage of a step has in common."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np

from qrc_circuits.checks import Floats, refuse_unknown, whole_number
from qrc_circuits.physics.operators import plain

QubitsLike: TypeAlias = int | Sequence[int]

MAX_PHASE = 1e9
"""Radians per step. Rounding an angle this large already moves a feature by about 1e-7."""

_Kind = TypeVar("_Kind", bound="type[Stage]")
_KINDS: dict[str, type["Stage"]] = {}


@dataclass(frozen=True)
class Stage:
    """One part of a time step, as immutable data that JSON can hold.

    A new kind is a frozen dataclass that subclasses this one, and goes through ``register_stage``.
    It runs wherever it has the method:

    ``maps(n_state_qubits)``
        For the exact backend: its channel, as a list of ``KrausMap`` and ``LocalMap``.
    ``write_gates(writer, formula)``
        For the circuit simulators and devices: append its gates to a ``StepWriter``.
    """

    @property
    def width(self) -> int:
        """How many qubits a model needs for it: one more than the highest that it acts on."""
        return max(getattr(self, "qubits", ()), default=-1) + 1

    @property
    def n_inputs(self) -> int:
        """How many input channels a model needs for it."""
        return 0

    @property
    def input_names(self) -> tuple[str, ...]:
        """The names of its channels, if it reads them by name and not by number."""
        return ()

    def in_model(self, channels: Mapping[str, int]) -> Sequence["Stage"]:
        """What it becomes in a model that has these channels, by name and in order."""
        return [self]

    @property
    def bounded_channels(self) -> tuple[int, ...]:
        """The input channels whose values cannot lie just anywhere, but can lie in [0, 1]."""
        return ()

    def check_inputs(self, inputs: Floats) -> None:
        """Refuse rows of (time, channel) for which the stage is not defined."""

    def phases(self, n_inputs: int) -> Floats:
        """Bounds on the angle that it turns by: at input 0, and for each unit of each channel."""
        return np.zeros(1 + n_inputs)

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain data."""
        return {field.name: plain(getattr(self, field.name)) for field in fields(self)}

    def to_whole_dict(self) -> dict[str, Any]:
        """The same, with any names and labels that do not change what it does."""
        return self.to_dict()

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The inverse of ``to_dict``."""
        refuse_unknown(data, cls.__dataclass_fields__, f"the stage {cls.__name__}")
        tuples: dict[str, Any] = {k: tuple(v) for k, v in data.items() if isinstance(v, list)}
        return cls(**{**data, **tuples})


def register_stage(kind: _Kind) -> _Kind:
    """A class decorator that lets models with this kind of stage be saved and loaded."""
    earlier = _KINDS.get(kind.__name__, kind)
    if earlier.__module__ != kind.__module__:  # A notebook may define its own again.
        raise ValueError(
            f"{earlier.__module__} already has a stage called {kind.__name__}, and files know a "
            "stage by its name. Choose another."
        )
    _KINDS[kind.__name__] = kind
    return kind


def stage_to_dict(stage: Stage, whole: bool = False) -> dict[str, Any]:
    """Any stage as plain data, with its kind under ``"stage"``."""
    return {"stage": type(stage).__name__, **(stage.to_whole_dict() if whole else stage.to_dict())}


def stage_from_dict(data: Mapping[str, Any]) -> Stage:
    """The inverse of ``stage_to_dict``. It only looks the kind up, and never imports it."""
    if data["stage"] not in _KINDS:
        raise ValueError(
            f"The stage {data['stage']!r} is none of {', '.join(_KINDS)}. If it is your own, "
            "first define or import its class, with @qrc.register_stage."
        )
    return _KINDS[data["stage"]].from_dict({k: v for k, v in data.items() if k != "stage"})


@contextmanager
def naming(stage: str) -> Iterator[None]:
    """Start the message of any refusal with the stage's name."""
    try:
        yield
    except ValueError as error:
        raise type(error)(f"{stage}: {str(error).rstrip('.')}.") from None


def look_up(
    table: Mapping[type[Stage], Callable[..., Any]], stage: Stage, who: str, method: str = "maps"
) -> Callable[..., Any]:
    """The table's function for this kind of stage, or else the kind's own ``method``.

    A kind that has neither is refused, never skipped.
    """
    function = table.get(type(stage)) or getattr(type(stage), method, None)
    if function is None:
        raise ValueError(
            f"{who} cannot run the stage {type(stage).__name__}. Give it the method {method}, or "
            f"build it from {', '.join(kind.__name__ for kind in table)}."
        )
    return function


def read_qubits(qubits: QubitsLike) -> tuple[int, ...]:
    """One qubit, or several different ones, as a tuple."""
    listed: Any = [qubits] if isinstance(qubits, Integral) else qubits
    if isinstance(listed, str) or not isinstance(listed, Sequence | np.ndarray) or not len(listed):
        raise ValueError(f"qubits must be a qubit's number or a list of them; got {qubits!r}")
    numbers = tuple(whole_number("a qubit", qubit, 0) for qubit in listed)
    if len(set(numbers)) < len(numbers):
        raise ValueError(f"qubits lists a qubit twice, in {list(numbers)}; remove the repeat")
    return numbers
