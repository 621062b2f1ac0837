"""A user's Qiskit circuit as plain, immutable instructions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from qrc_circuits.checks import real_number, whole_number
from qrc_circuits.physics.channels import MAX_MATRIX_QUBITS, check_channel, read_channel
from qrc_circuits.physics.expressions import Expression
from qrc_circuits.physics.operators import Matrices

MAX_INSTRUCTIONS = 1_000_000

ROTATIONS = ("rx", "ry", "rz", "p", "rxx", "ryy", "rzz", "rzx", "cp")
"""The gates whose angle may depend on the inputs. Other gates are taken apart into these."""

_MATRIX_NAMES = ("unitary", "kraus")
_TIME_UNITS = ("dt", "s", "ms", "us", "ns", "ps")


@dataclass(frozen=True)
class Instruction:
    """A standard Qiskit instruction, a barrier, or a ``"unitary"`` or ``"kraus"`` with matrices.

    A delay has its duration as its one parameter, and a ``unit``.
    """

    name: str
    qubits: tuple[int, ...]
    parameters: tuple[float | Expression, ...] = ()
    matrices: Matrices | None = None
    unit: str | None = None

    def __post_init__(self) -> None:
        for qubit in self.qubits:
            whole_number("a qubit", qubit, 0)
        for parameter in self.parameters:
            if not (isinstance(parameter, Expression) and self.name in ROTATIONS):
                real_number(f"the parameter of {self.name}", parameter)
        shape = len(set(self.qubits)), len(self.parameters)
        if self.name in _MATRIX_NAMES and self.matrices is not None:
            check_channel(self.matrices.array, shape[0])
        elif self.name != "barrier" and _standard_shapes().get(self.name) != shape:
            raise ValueError(f"{self.name!r} on the qubits {self.qubits} is not a Qiskit gate")
        if self.name == "delay" and self.unit not in _TIME_UNITS:
            raise ValueError("a delay needs a fixed duration")

    @property
    def angle(self) -> Expression | None:
        """The angle, if it depends on the inputs."""
        return next((p for p in self.parameters if isinstance(p, Expression)), None)

    def to_dict(self) -> dict[str, Any]:
        """The instruction as plain data, with a expression as its text."""
        data: dict[str, Any] = {"name": self.name, "qubits": list(self.qubits)}
        if self.parameters:
            data["parameters"] = [
                p.text if isinstance(p, Expression) else p for p in self.parameters
            ]
        if self.matrices is not None:
            data["matrices"] = self.matrices.to_dict()
        if self.unit is not None:
            data["unit"] = self.unit
        return data

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Instruction":
        """The inverse of ``to_dict``."""
        parameters = (
            Expression(p) if isinstance(p, str) else p for p in data.get("parameters", ())
        )
        matrices = Matrices.from_dict(data["matrices"]) if "matrices" in data else None
        return cls(
            data["name"], tuple(data["qubits"]), tuple(parameters), matrices, data.get("unit")
        )


def read_circuit(circuit: Any, qubits: Sequence[int]) -> tuple[Instruction, ...]:
    """The instructions of a Qiskit circuit, moved to ``qubits``.

    ``circuit.parameters[m]`` becomes the input channel ``s[m]``.
    """
    from qiskit.circuit import ParameterVector

    # The names change in two moves, as the circuit's own may be among the new ones.
    for name in ("channel of the stage", "s"):
        circuit = circuit.assign_parameters(list(ParameterVector(name, circuit.num_parameters)))
    instructions = []
    for instruction in _flatten(circuit, qubits):
        instructions.append(instruction)
        if len(instructions) > MAX_INSTRUCTIONS:
            raise ValueError(f"it has more than {MAX_INSTRUCTIONS:,} instructions; shorten it")
    return tuple(instructions)


@cache
def standard_gates() -> dict[str, Any]:
    """Qiskit's standard instructions, by name."""
    from qiskit.circuit.library import get_standard_gate_name_mapping

    return dict(get_standard_gate_name_mapping())


@cache
def _standard_shapes() -> dict[str, tuple[int, int]]:
    return {name: (gate.num_qubits, len(gate.params)) for name, gate in standard_gates().items()}


def _flatten(circuit: Any, qubits: Sequence[int]) -> Iterator[Instruction]:
    place = dict(zip(circuit.qubits, qubits, strict=True))
    for item in circuit.data:
        gate, wires = item.operation, tuple(place[qubit] for qubit in item.qubits)
        if item.is_control_flow() or item.name in ("store", "break_loop", "continue_loop"):
            raise ValueError(
                f"it holds control flow ({item.name}), and a step must be the same for every "
                "outcome; use a controlled gate before the measurement, and write loops out"
            )
        if not wires:  # a global phase
            continue
        if item.name in ("measure", "reset", "barrier"):
            yield Instruction(item.name, wires)
        elif item.name == "delay":
            yield Instruction("delay", wires, (gate.duration,), unit=gate.unit)
        elif item.is_standard_gate() and (item.name in ROTATIONS or not item.is_parameterized()):
            yield Instruction(item.name, wires, tuple(map(_parameter, gate.params)))
        elif (parts := _parts(item)) is not None:
            yield from _flatten(parts, wires)
        else:
            try:
                kraus = read_channel(gate.params if item.name in _MATRIX_NAMES else gate)
            except ValueError:
                raise ValueError(
                    f"its instruction {item.name!r} has no definition or matrix; write it with "
                    "standard gates"
                ) from None
            name = "unitary" if len(kraus) == 1 else "kraus"
            yield Instruction(name, wires, matrices=Matrices.of(kraus))


def _parts(item: Any) -> Any:
    """The circuit that an instruction stands for, or ``None`` if its matrices are to be used."""
    from qiskit import QuantumCircuit
    from qiskit.exceptions import QiskitError

    gate = item.operation
    if item.name in (*_MATRIX_NAMES, "quantum_channel"):
        return None
    if item.name == "u" and item.is_standard_gate():  # which has no definition
        circuit, (theta, phi, lam) = QuantumCircuit(1), gate.params
        circuit.rz(lam, 0)
        circuit.ry(theta, 0)
        circuit.rz(phi, 0)
        return circuit
    # The definition of an evolution is one Trotter slice, which is right only if its terms commute.
    if item.name == "PauliEvolution" and not _commutes(gate.operator):
        if item.is_parameterized() or gate.num_qubits > MAX_MATRIX_QUBITS:
            raise ValueError(
                "the terms of its PauliEvolutionGate do not commute, so it has no exact gates; use "
                "an Evolve stage, or circuit.decompose() for Qiskit's product formula"
            )
        return None
    try:
        return getattr(gate, "definition", None)
    except (TypeError, QiskitError):
        raise ValueError(
            f"its gate {item.name!r} cannot take an input; write it with standard gates, or use an "
            "Evolve stage"
        ) from None


def _commutes(operators: Any) -> bool:
    from qiskit.quantum_info import SparsePauliOp

    listed = operators if isinstance(operators, list) else [operators]
    sums = [
        op if isinstance(op, SparsePauliOp) else SparsePauliOp.from_sparse_observable(op)
        for op in listed
    ]
    paulis = SparsePauliOp.sum(sums).paulis
    return len(paulis.commutes_with_all(paulis)) == len(paulis)


def _parameter(value: Any) -> float | Expression:
    return Expression(str(value)) if getattr(value, "parameters", None) else float(value)
