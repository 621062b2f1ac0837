"""Reading the channel of a Qiskit step circuit as a few small Pauli transfer matrices.

Only the circuit is consulted, never the model's formulas, so a wrong gate gives a wrong channel.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.quantum_info import Kraus

from qrc_circuits.checks import Floats
from qrc_circuits.physics.pauli_basis import ground_state, transfer_matrix

_MAX_GROUP = 5  # qubits that one use of a helper may tie together
_RESET = np.outer(ground_state(1), np.eye(4)[0])


@dataclass(frozen=True, eq=False)
class Operation:
    """A channel on a few qubits, of which ``qubits[0]`` is the lowest digit.

    It is ``matrices[0]``, plus cos θ · ``matrices[1]`` + sin θ · ``matrices[2]`` if it has an
    ``angle``, where θ = angle[0] + Σ_m angle[1 + m] · s_m.
    """

    qubits: tuple[int, ...]
    matrices: Floats
    angle: Floats | None = None
    is_reset: bool = field(default=False, kw_only=True)

    def on(self, qubits: Sequence[int]) -> Floats:
        """The matrices on a wider or reordered list of qubits."""
        order = [*self.qubits, *(q for q in qubits if q not in self.qubits)]
        k, rest = len(order), np.eye(4 ** (len(order) - len(self.qubits)))
        wide = rest[None, :, None, :, None] * self.matrices[:, None, :, None, :]
        axes = [k - order.index(q) for q in reversed(qubits)]
        wide = wide.reshape(-1, *[4] * 2 * k).transpose(0, *axes, *(k + axis for axis in axes))
        return wide.reshape(-1, 4**k, 4**k)

    def then(self, later: "Operation") -> "Operation":
        """This operation followed by another. At most one of the two may have an angle."""
        qubits = tuple(sorted({*self.qubits, *later.qubits}))
        angle = later.angle if self.angle is None else self.angle
        return Operation(qubits, later.on(qubits) @ self.on(qubits), angle)

    @property
    def density(self) -> float:
        """Non-zeros per row, which is what applying it costs."""
        return np.count_nonzero(np.abs(self.matrices).max(axis=0) > 1e-15) / 4.0 ** len(self.qubits)


def fuse(
    circuit: QuantumCircuit, n_qubits: int, n_state_qubits: int, n_inputs: int
) -> tuple[list[Operation], list[Operation]]:
    """Turn a step into an input-dependent head and a fixed tail, both free of helper qubits.

    Qubits from ``n_state_qubits`` on are helpers, each of which must begin or end with a reset.
    The head keeps to the first ``n_qubits`` qubits wherever the circuit allows it.
    """
    operations = _read(circuit, n_inputs)
    operations = _without_helpers(operations, range(n_state_qubits, circuit.num_qubits))
    head, tail = [], []
    blocked = set(range(n_qubits, n_state_qubits))
    for operation in operations:
        if blocked.isdisjoint(operation.qubits):
            head.append(operation)
        else:
            tail.append(operation)
            blocked.update(operation.qubits)
    if any(operation.angle is not None for operation in tail):
        return _merge(operations), []
    return _merge(head), _merge(tail)


def _read(circuit: QuantumCircuit, n_inputs: int) -> list[Operation]:
    operations = []
    known: dict[Any, Floats] = {}
    for item in circuit.data:
        gate, qubits = item.operation, tuple(circuit.find_bit(q).index for q in item.qubits)
        if gate.name in ("barrier", "delay"):
            continue
        if gate.name == "reset":
            operations.append(Operation(qubits, _RESET[None], is_reset=True))
        elif item.is_parameterized():
            operations.append(_rotation(gate, qubits, n_inputs, known))
        elif item.is_standard_gate():
            operations.append(Operation(qubits, _gate_matrix(gate, gate.params, known)[None]))
        else:
            kraus = gate.params if gate.name == "kraus" else Kraus(gate).data
            operations.append(Operation(qubits, transfer_matrix(kraus)[None]))
    return operations


def _gate_matrix(gate: Any, angles: Sequence[float], known: dict[Any, Floats]) -> Floats:
    key = (gate.name, *angles)
    if key not in known:
        bound = gate.to_mutable()
        bound.params = list(angles)
        known[key] = transfer_matrix([bound.to_matrix()])
    return known[key]


def _rotation(
    gate: Any, qubits: tuple[int, ...], n_inputs: int, known: dict[Any, Floats]
) -> Operation:
    expression = gate.params[0]
    if len(gate.params) == 1:
        angle = np.zeros(1 + n_inputs)
        angle[0] = float(expression.bind(dict.fromkeys(expression.parameters, 0.0)))
        slopes = {s.index: expression.gradient(s) for s in expression.parameters}
        zero, quarter, half, probe = (
            _gate_matrix(gate, [theta], known) for theta in (0.0, np.pi / 2, np.pi, 1.0)
        )
        matrices = np.array([zero + half, zero - half, 2 * quarter - zero - half]) / 2
        linear = not any(getattr(slope, "parameters", None) for slope in slopes.values())
        if linear and np.allclose(np.tensordot([1, np.cos(1), np.sin(1)], matrices, 1), probe):
            for channel, slope in slopes.items():
                angle[1 + channel] = complex(slope).real
            return Operation(qubits, matrices, angle)
    raise ValueError(
        f"The fused backend cannot follow {gate.name}({expression}): an input may enter only as "
        "the angle of a Pauli rotation, and linearly. Use DensityMatrixBackend."
    )


def _without_helpers(operations: list[Operation], helpers: range) -> list[Operation]:
    """Replace each use of a helper, from one reset to the next, by its effect on other qubits."""
    for helper in helpers:
        own = [operation for operation in operations if helper in operation.qubits]
        if own and not (own[0].is_reset or own[-1].is_reset):
            raise ValueError(
                f"Helper qubit {helper} is not reset, so it would carry memory into the next step."
            )
        done: list[Operation] = []
        use: list[Operation] = []
        tied = {helper}
        for operation in operations:
            if operation.is_reset and operation.qubits == (helper,):
                done += _trace_out(use, helper)
                use, tied = [], {helper}
            elif tied.isdisjoint(operation.qubits):
                done.append(operation)
            else:
                use.append(operation)
                tied.update(operation.qubits)
        operations = done + _trace_out(use, helper)
    return operations


def _trace_out(use: list[Operation], helper: int) -> list[Operation]:
    """The effect of operations that start with the helper in |0⟩ and then discard it."""
    # Only what leads up to the helper's last interaction has to be multiplied out.
    inside: list[Operation] = []
    after: list[Operation] = []
    needed = {helper}
    for operation in reversed(use):
        if operation.qubits == (helper,) and not inside:
            continue
        if needed.isdisjoint(operation.qubits):
            after.insert(0, operation)
        else:
            inside.insert(0, operation)
            needed.update(operation.qubits)
    if not inside:
        return after
    if len(needed) > _MAX_GROUP or sum(operation.angle is not None for operation in inside) > 1:
        raise ValueError(
            f"Helper qubit {helper} is tied to too many qubits or input-dependent gates between "
            "two resets to be fused. Use DensityMatrixBackend."
        )
    joint = reduce(Operation.then, inside)
    others = tuple(q for q in joint.qubits if q != helper)
    size = 4 ** len(others)
    blocks = joint.on([*others, helper]).reshape(-1, 4, size, 4, size)
    matrices = np.einsum("pohi,h->poi", blocks[:, 0], ground_state(1))
    return [Operation(others, matrices, joint.angle), *after]


def _merge(operations: list[Operation]) -> list[Operation]:
    """Multiply neighbours together wherever one pass over the state is cheaper than two."""
    merged: dict[int, Operation] = {}
    latest: dict[int, int] = {}
    for position, operation in enumerate(operations):
        before = max(latest.get(qubit, -1) for qubit in operation.qubits)
        if before >= 0:
            earlier = merged[before]
            if set(operation.qubits) <= set(earlier.qubits) and (
                operation.angle is None or earlier.angle is None
            ):
                joint = earlier.then(operation)
                same = len(operation.qubits) == len(earlier.qubits)
                if same or joint.density <= earlier.density + operation.density + 1:
                    merged[before] = joint
                    continue
        merged[position] = operation
        latest.update(dict.fromkeys(operation.qubits, position))
    return list(merged.values())
