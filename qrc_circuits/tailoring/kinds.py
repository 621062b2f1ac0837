"""The small reservoirs that a chip is filled with, as models and as steps with a gradient.

A step is a list of operations with one angle each. The angle of a driven one is a + w · input, and
that of any other is a. A reservoir's *numbers* have the shape (operation, 1 + channel), a first.

Every operation's map is a short *series* in its angle,

    M_0 + cos θ · M_1 + sin θ · M_2 + cos² θ · M_3 + cos θ sin θ · M_4,

which is fitted to the maps of the stages' own Kraus operators. So no physics is written here.
"""

from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

from qrc_circuits.backends.kernel.parts import KrausMap, LocalMap, gate_part
from qrc_circuits.checks import Floats, Integers
from qrc_circuits.physics.channels import damping_kraus, partial_swap_matrix
from qrc_circuits.physics.gates import Gates
from qrc_circuits.physics.memory import StoredMemory
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.pauli_basis import ground_state, transfer_matrix
from qrc_circuits.physics.stage import Stage
from qrc_circuits.physics.stages import Channel, PartialSwap, Read
from qrc_circuits.tailoring.tape import Tape, waves

OBSERVABLES = "x-pairs"

_LEAST_LEAK = 1e-3  # A stream cannot read a qubit from which nothing leaks.
_ROUND_OFF = 1e-9
_FITTED_ANGLES = np.linspace(0.1, 1.5, 5)


class Operation(NamedTuple):
    """A Qiskit rotation, a partial ``"swap"``, or a ``"leak"``: damping by sin² θ that shows X."""

    name: str
    qubits: tuple[int, ...]
    driven: bool = False


class Noise(NamedTuple):
    """The factors by which a step on a chip shrinks each entry of two maps.

    They are the ``maps_of`` a leak, and the identity on a memory qubit, which only waits.
    """

    leak: Floats
    waiting: Floats


@dataclass(frozen=True)
class Kind:
    """Rotations around a leak from each of ``n_read`` qubits. A further one is a memory qubit."""

    operations: tuple[Operation, ...]
    n_read: int = 1

    @property
    def n_state(self) -> int:
        """Reservoir and memory qubits together."""
        return 1 + max(max(op.qubits) for op in self.operations)

    def model(self, numbers: Floats) -> ReservoirModel:
        """The ordinary model with these numbers."""
        n, inputs = self.n_read, ParameterVector("s", numbers.shape[1] - 1)
        before, after, of_memory = QuantumCircuit(n), QuantumCircuit(n), QuantumCircuit(n + 1)
        dampings, closing = [], list[Stage]()
        for op, (angle, *slopes) in zip(self.operations, numbers.tolist(), strict=True):
            if op.name == "leak":
                strength = max(np.sin(angle) ** 2, _LEAST_LEAK)
                dampings.append(Channel("damping", op.qubits, strength=strength))
                if np.cos(angle) < 0:  # Past a full swap, what stays in the qubit changes its sign.
                    before.z(*op.qubits)
            elif op.name == "swap":
                closing.append(PartialSwap(op.qubits, angle))
            else:
                angle += np.dot(slopes, inputs.params) if op.driven else 0
                circuit = of_memory if n in op.qubits else after if dampings else before
                getattr(circuit, op.name)(angle, *op.qubits)
        memory = StoredMemory(1, (), (*closing, Gates(of_memory))) if of_memory else None
        stages = Gates(before), Read(), *dampings, Gates(after)
        return ReservoirModel.from_stages(n, stages, memory)

    def tape(self, noise: Noise, products: bool) -> Tape:
        """Its step, with the features that a stream takes from it.

        They are the means of each outcome, of the product of a step's outcomes and, with
        ``products``, of each outcome times each of the step before. For those, the state has a copy
        for each leak, in which the step before weighted that leak's outcomes by ±1.
        """
        qubits = range(self.n_state)
        ground = ground_state(len(qubits))
        remembered = [(qubit,) for qubit in range(self.n_read * products)]
        tape = Tape(len(self.operations), np.pad(ground, (0, len(remembered) * len(ground))))

        # A branch is a copy of the state, and the qubits whose outcomes weight it in this step.
        branches: dict[tuple[int, tuple[int, ...]], Integers] = {
            (copy, ()): own for copy, own in enumerate(tape.state.reshape(-1, len(ground)))
        }
        for number, op in enumerate(self.operations):
            series = _series(op) * (noise.leak[:, None] if op.name == "leak" else 1)
            if op[:2] == ("rz", (self.n_read,)):  # which a memory qubit has once in a step
                series = noise.waiting @ series
            maps = [LocalMap(op.qubits, matrices).on(qubits) for matrices in series]
            branches = {
                (copy, signed + op.qubits * k): tape.apply(matrices, number, vector)
                for (copy, signed), vector in branches.items()
                for k, matrices in enumerate(maps)
            }
        features = [
            vector[0]
            for (copy, signed), vector in branches.items()
            if len(signed) == 1 or (signed and not copy)
        ]
        tape.finish(features, np.concatenate([branches[0, own] for own in [(), *remembered]]))
        return tape


def _turns(names: str, *qubits: int) -> list[Operation]:
    return [Operation(name, (q,), name != "leak") for name in names.split() for q in qubits]


# The last RZ can undo the one before, so the input can choose the axis that is read without
# disturbing what the qubit remembers.
SINGLE = Kind(tuple(_turns("rz rx rz leak rz", 0)))
PAIR = Kind((*_turns("rz rx", 0, 1), Operation("rzz", (0, 1)), *_turns("rz leak rz", 0, 1)), 2)
EMBEDDED = Kind((*SINGLE.operations, Operation("swap", (0, 1)), Operation("rz", (1,))))
"""The paper's embedded reservoir: a single qubit, and a memory qubit that is not driven or read."""
_EXCHANGE = Operation("rxx", (0, 1)), Operation("ryy", (0, 1))
LINE = Kind((*_turns("rz leak", 0), *_EXCHANGE, *_turns("rz rx", 1)))
"""A delay line: the input drives the memory qubit too, and is read some steps later."""


def maps_of(op: Operation, angle: float) -> Floats:
    """An operation's one map, or a leak's two: summed over its outcomes, and weighted by them."""
    if op.name == "swap":
        return transfer_matrix([partial_swap_matrix(angle)])[None]
    if op.name != "leak":
        return cast(KrausMap, gate_part(op.name, op.qubits, (angle,))).local.matrices
    stays, leaves = damping_kraus(np.sin(angle) ** 2)
    plus, minus = transfer_matrix([stays + leaves]), transfer_matrix([stays - leaves])
    return np.array([plus + minus, plus - minus]) / 2


def _series(op: Operation) -> Floats:
    """That of each of ``maps_of``, as (map, wave, row, column)."""
    maps = [maps_of(op, angle) for angle in _FITTED_ANGLES.tolist()]
    series = np.tensordot(np.linalg.inv(waves(_FITTED_ANGLES)), maps, 1).swapaxes(0, 1)
    return np.where(np.abs(series) > _ROUND_OFF, series, 0)
