"""What a circuit does, as plain, immutable instructions. ``walker.py`` reads them from Qiskit."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, Self, TypeAlias

from qrc_circuits.checks import real_number, refuse_unknown, whole_number
from qrc_circuits.physics.channels import checked_channel, read_channel
from qrc_circuits.physics.expressions import Expression, parse_angle
from qrc_circuits.physics.operators import Matrices, plain

MAX_INSTRUCTIONS = 1_000_000

ROTATIONS = ("rx", "ry", "rz", "p", "rxx", "ryy", "rzz", "rzx", "cp")
"""The gates whose angle may depend on the inputs. Other gates are taken apart into these."""

READ = "read"
"""The label of the barrier that stands for a ``Read``, and the name of that instruction."""

IDLE = ("barrier", "delay")
"""The instructions that leave the state as it is."""

Condition: TypeAlias = tuple[int, int]
"""The number of a classical bit, and the value that it must have."""

_TIME_UNITS = ("dt", "s", "ms", "us", "ns", "ps")


@dataclass(frozen=True)
class Instruction:
    """A standard Qiskit instruction, a barrier, or a ``"unitary"`` or ``"kraus"`` with matrices.

    Attributes
    ----------
    unit
        That of a delay, whose duration is its one parameter.
    condition
        It acts only if the latest outcome of this bit has this value.
    bit
        The classical bit that a measurement writes.
    label
        The gate's label, by which a noise model may single it out.
    part_of
        The label or name of the gate that it was taken out of.
    chip_qubits
        In a transpiled circuit, the chip's qubits that it was on, whose errors it takes.

    The last four take no part in comparisons. Only ``bit`` can change what happens to the state,
    and only in a model with a condition.
    """

    name: str
    qubits: tuple[int, ...]
    parameters: tuple[float | Expression, ...] = ()
    matrices: Matrices | None = None
    unit: str | None = None
    condition: Condition | None = None
    bit: int | None = field(default=None, compare=False)
    label: str | None = field(default=None, compare=False)
    part_of: str | None = field(default=None, compare=False)
    chip_qubits: Sequence[int] | None = field(default=None, compare=False)

    def checked(self) -> Self:
        """Itself, unless Qiskit does not have it, or it is not a channel."""
        for number in (*self.qubits, self.bit or 0, *(self.chip_qubits or ())):
            whole_number("a qubit or bit", number, 0)
        if self.condition:
            bit, value = self.condition
            whole_number("the bit of a condition", bit, 0)
            whole_number("the value of a condition", value, 0, 1)
            if self.name in ("measure", "kraus", READ):
                raise ValueError(
                    f"it has a {self.name} inside an if_test, which may hold only gates and "
                    "resets; move it out, so that every step measures and reads the same"
                )
        for parameter in self.parameters:
            if not (isinstance(parameter, Expression) and self.name in ROTATIONS):
                real_number(f"the parameter of {self.name}", parameter)
        width, gate = len(set(self.qubits)), standard_gates().get(self.name)
        fits = gate and (gate.num_qubits, len(gate.params)) == (width, len(self.parameters))
        if self.name in ("unitary", "kraus") and self.matrices:
            checked_channel(self.matrices.array, width)
        elif not fits and self.name not in ("barrier", READ):
            raise ValueError(f"{self.name!r} on the qubits {self.qubits} is not a Qiskit gate")
        if self.name == "delay" and self.unit not in _TIME_UNITS:
            raise ValueError("a delay needs a fixed duration")
        return self

    @property
    def angle(self) -> Expression | None:
        """The angle, if it depends on the inputs."""
        return next((p for p in self.parameters if isinstance(p, Expression)), None)

    def to_dict(self, whole: bool) -> dict[str, Any]:
        """The fields that are set, as plain data. Only ``whole`` has the last four."""
        texts = [getattr(p, "text", p) for p in self.parameters]
        data = {f.name: plain(getattr(self, f.name)) for f in fields(self) if whole or f.compare}
        data["parameters"] = texts or None
        return {name: value for name, value in data.items() if value is not None}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Instruction":
        """The inverse of ``to_dict``."""
        refuse_unknown(data, cls.__dataclass_fields__, "an instruction")
        read: dict[str, Any] = dict(data, qubits=tuple(data["qubits"]))
        read["parameters"] = tuple(
            parse_angle(p) if isinstance(p, str) else p for p in data.get("parameters", ())
        )
        if "condition" in data:
            read["condition"] = tuple(data["condition"])
        if "matrices" in data:
            read["matrices"] = Matrices.of(read_channel(data["matrices"]))
        return cls(**read).checked()


def bits_in_conditions(instructions: Iterable[Instruction]) -> tuple[list[int], list[int]]:
    """The bits that a step tests before it measures them, and those that it tests only after.

    The first kind is *carried*: it holds the outcome of the step before.
    """
    measured, carried, others = set(), list[int](), list[int]()
    for item in instructions:
        measured.add(item.bit)
        if item.condition and (bit := item.condition[0]) not in carried + others:
            (others if bit in measured else carried).append(bit)
    return carried, others


@cache
def standard_gates() -> dict[str, Any]:
    """Qiskit's standard instructions, by name."""
    from qiskit.circuit.library import get_standard_gate_name_mapping

    return dict(get_standard_gate_name_mapping())
