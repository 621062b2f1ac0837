"""What every stage of a step has in common."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np

from qrc_circuits.checks import Floats, whole_number

QubitsLike: TypeAlias = int | Sequence[int]
_Entry = TypeVar("_Entry")


@dataclass(frozen=True)
class Stage:
    """One part of a time step, as immutable data that JSON can hold."""

    @property
    def width(self) -> int:
        """How many qubits a model needs for it: one more than the highest that it acts on."""
        return max(getattr(self, "qubits", ()), default=-1) + 1

    @property
    def n_inputs(self) -> int:
        """How many input channels a model needs for it."""
        return 0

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
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The inverse of ``to_dict``."""
        return cls(**data)


@contextmanager
def naming(stage: str) -> Iterator[None]:
    """Start the message of any refusal with the stage's name."""
    try:
        yield
    except ValueError as error:
        raise type(error)(f"{stage}: {str(error).rstrip('.')}.") from None


def look_up(table: Mapping[type[Stage], _Entry], stage: Stage, who: str) -> _Entry:
    """The entry for this kind of stage. A kind that the table lacks is refused, never skipped."""
    if type(stage) not in table:
        raise ValueError(
            f"{who} cannot run the stage {type(stage).__name__}. Build it from "
            f"{', '.join(kind.__name__ for kind in table)}, or use a backend that knows it."
        )
    return table[type(stage)]


def read_qubits(qubits: QubitsLike) -> tuple[int, ...]:
    """One qubit, or several different ones, as a tuple."""
    listed: Any = [qubits] if isinstance(qubits, Integral) else qubits
    if isinstance(listed, str) or not isinstance(listed, Sequence | np.ndarray) or not len(listed):
        raise ValueError(f"qubits must be a qubit's number or a list of them; got {qubits!r}")
    numbers = tuple(whole_number("a qubit", qubit, 0) for qubit in listed)
    if len(set(numbers)) < len(numbers):
        raise ValueError(f"qubits lists a qubit twice, in {list(numbers)}; remove the repeat")
    return numbers
