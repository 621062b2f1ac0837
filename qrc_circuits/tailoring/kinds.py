"""The small reservoirs that a chip is filled with, as models and as steps with a gradient.

A step is a list of operations with one angle each. The angle of a driven one is a + w · input, and
that of any other is a. A reservoir's *numbers* have the shape (operation, 1 + channel), a first.

Every operation's map is a short series in its angle,

    M_0 + cos θ · M_1 + sin θ · M_2 + cos 2θ · M_3 + sin 2θ · M_4,

which is fitted to maps that the simulators build. So no physics is written here.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

from qrc_circuits.backends.kernel.parts import KrausMap, LocalMap, gate_part
from qrc_circuits.backends.kernel.simd import BLOCK
from qrc_circuits.checks import Floats, Integers
from qrc_circuits.physics.channels import partial_swap_matrix
from qrc_circuits.physics.gates import Gates
from qrc_circuits.physics.memory import AncillaMemory
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.pauli_basis import ground_state
from qrc_circuits.physics.stage import Stage
from qrc_circuits.physics.stages import Channel, PartialSwap, Read
from qrc_circuits.tailoring.tape import Tape

OBSERVABLES = "x-pairs"

_LEAST_LEAK = 1e-3  # A stream cannot read a qubit from which nothing leaks.
_ROUND_OFF = 1e-9


@dataclass(frozen=True)
class Operation:
    """A Qiskit rotation, a partial ``"swap"``, or a ``"leak"``: damping by sin² θ that shows X."""

    name: str
    qubits: tuple[int, ...]
    driven: bool = False


def waves(angles: Floats) -> Floats:
    """The five factors of the series, along a new first axis."""
    cos, sin = np.cos(angles), np.sin(angles)
    return np.array([np.ones_like(cos), cos, sin, cos**2 - sin**2, 2 * cos * sin])


def fit_series(angles: Floats, maps: Sequence[Floats]) -> Floats:
    """The five matrices whose series is closest to these maps at these angles."""
    series = np.tensordot(np.linalg.pinv(waves(angles).T), maps, 1)
    return np.where(np.abs(series) > _ROUND_OFF, series, 0)


@dataclass(frozen=True)
class Kind:
    """Rotations, a leak from each qubit that is read, and perhaps a swap with a memory qubit."""

    operations: tuple[Operation, ...]

    @property
    def n_read(self) -> int:
        """The qubits that are read. Any other is a memory qubit."""
        return sum(op.name == "leak" for op in self.operations)

    @property
    def n_state(self) -> int:
        """Reservoir and memory qubits together."""
        return 1 + max(max(op.qubits) for op in self.operations)

    @property
    def width(self) -> int:
        """The chip's qubits that it takes, with a helper for each leak."""
        return self.n_state + self.n_read

    def model(self, numbers: Floats) -> ReservoirModel:
        """The ordinary model with these numbers."""
        circuit, inputs = QuantumCircuit(self.n_read), ParameterVector("s", numbers.shape[1] - 1)
        later: list[Stage] = [Read()]
        memory = None
        for op, (angle, *slopes) in zip(self.operations, numbers.tolist(), strict=False):
            if op.name == "leak":
                strength = max(np.sin(angle) ** 2, _LEAST_LEAK)
                later.append(Channel("damping", op.qubits, strength=strength))
                if np.cos(angle) < 0:  # Past a full swap, what stays in the qubit changes its sign.
                    circuit.z(*op.qubits)
            elif op.name != "swap":
                angle += np.dot(slopes, inputs.params) if op.driven else 0
                getattr(circuit, op.name)(angle, *op.qubits)
            elif self.n_read > 1:
                later.append(PartialSwap(op.qubits, angle))
            else:
                memory = AncillaMemory(angle, 0.0, "damping")
        return ReservoirModel.from_stages(self.n_read, [Gates(circuit), *later], memory)


def _turns(*qubits: int) -> list[Operation]:
    return [Operation(name, (q,), driven=True) for name in ("rz", "rx") for q in qubits]


def _reads(*qubits: int) -> list[Operation]:
    return [Operation(name, (q,), name == "rz") for name in ("rz", "leak") for q in qubits]


SINGLE = Kind((*_turns(0), *_reads(0)))
PAIR = Kind((*_turns(0, 1), Operation("rzz", (0, 1)), *_reads(0, 1)))
EMBEDDED = Kind((*SINGLE.operations, Operation("swap", (0, 1))))
"""The paper's embedded reservoir: a single qubit, and a memory qubit that is not driven or read."""


class KindRunner:
    """The features that a stream takes from reservoirs of one kind, with their gradient.

    They are the means of each outcome, of the product of a step's outcomes and, with ``products``,
    of each outcome times each of the step before. For those, the state has a copy for each leak, in
    which the step before weighted that leak's outcomes by ±1.

    ``leak`` is the series of one qubit's noisy leak, of shape (2, 5, 4, 4): summed over its
    outcomes, and weighted by them. A memory qubit has the noise of a leak at θ = 0.
    """

    def __init__(self, kind: Kind, leak: Floats, products: bool) -> None:
        operations, qubits = kind.operations, range(kind.n_state)
        self._driven = np.flatnonzero([op.driven for op in operations])
        self._count = count = len(operations)
        ground = ground_state(kind.n_state)
        remembered = [(qubit,) for qubit in range(kind.n_read * products)]
        start = np.append(ground, np.zeros(len(remembered) * len(ground)))
        self._tape = tape = Tape(5 * count + 2 * len(self._driven), start)
        weights = np.arange(5 * count).reshape(5, count).T
        weights[self._driven, 1:3] = 5 * count + np.arange(2 * len(self._driven)).reshape(2, -1).T

        # A branch is a copy of the state, and the qubits whose outcomes weight it in this step.
        copies = enumerate(tape.state.reshape(-1, len(ground)))
        branches: dict[tuple[int, Any], Integers] = {(k, ()): own for k, own in copies}
        for op, own in zip(operations, weights, strict=True):
            series = leak if op.name == "leak" else _series(op.name)[None]
            maps = [LocalMap(op.qubits, matrices).on(qubits) for matrices in series]
            branches = {
                (copy, signed + op.qubits * k): tape.apply(matrices, own, vector)
                for (copy, signed), vector in branches.items()
                for k, matrices in enumerate(maps)
            }
        features = [
            vector[0]
            for (copy, signed), vector in branches.items()
            if len(signed) == 1 or (signed and not copy)
        ]
        ends = [branches[0, signed] for signed in [(), *remembered]]
        for qubit in qubits[kind.n_read :]:
            waiting = LocalMap((qubit,), np.tensordot(waves(np.zeros(1)).T, leak[0], 1))
            ends = [tape.apply(waiting.on(qubits), [0], vector) for vector in ends]
        tape.finish(features, np.concatenate(ends))
        self.n_features = len(features)

    def run(self, numbers: Floats, inputs: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
        """The features (time, reservoir × feature) of up to 16 reservoirs.

        ``inputs`` begin with a column of ones. The function that comes with the features turns
        derivatives by them into those by ``numbers``, of shape (reservoir, operation, 1 + channel).
        """
        n, driven, steps = len(numbers), self._driven, len(inputs)
        block = np.zeros((*numbers.shape[:0:-1], BLOCK))
        block[..., :n] = numbers.T
        fixed = waves(block[0, : self._count])
        # Sines are ten times as quick in single precision, which is ample for a search.
        angles = np.tensordot(inputs, block[:, driven], 1).astype(np.float32)
        cos, sin = np.cos(angles), np.sin(angles)
        features, backwards = self._tape.run(
            fixed.reshape(-1, BLOCK), np.hstack([cos, sin], dtype=float)
        )

        def gradient(by_features: Floats) -> Floats:
            padded = np.zeros(features.shape)
            padded[..., :n] = by_features.reshape(steps, n, -1).swapaxes(1, 2)
            by_fixed, by_moving = backwards(padded)
            by_cos, by_sin = np.hsplit(by_moving, 2)
            slopes = fixed[[0, 2, 1, 4, 3]] * np.reshape([0, -1, 1, -2, 2], (5, 1, 1))
            found = np.zeros_like(block)
            found[0, : self._count] = np.sum(by_fixed.reshape(fixed.shape) * slopes, axis=0)
            found[:, driven] = np.tensordot(inputs.T, by_sin * cos - by_cos * sin, 1)
            return found.T[:n]

        return features[..., :n].swapaxes(1, 2).reshape(steps, -1), gradient


def _series(name: str) -> Floats:
    """That of a rotation or of the partial swap."""
    angles = np.arange(5.0)
    qubits = (0,) if name in ("rx", "ry", "rz") else (0, 1)
    parts: list[Any]
    if name == "swap":
        parts = [KrausMap(qubits, partial_swap_matrix(angle)[None]) for angle in angles]
    else:
        parts = [gate_part(name, qubits, (angle,)) for angle in angles.tolist()]
    return fit_series(angles, [part.local.matrices[0] for part in parts])
