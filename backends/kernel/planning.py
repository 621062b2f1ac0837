"""Rewriting a step's parts as the operations that are quickest to apply, and what each costs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias, cast

import numpy as np

from qrc_circuits.backends.kernel.couplings import ConditionalRotation, with_conditional_rotations
from qrc_circuits.backends.kernel.hilbert import (
    Conjugation,
    FoldedReadouts,
    Signs,
    join_unitaries,
    lower,
)
from qrc_circuits.backends.kernel.parts import (
    Generator,
    KrausMap,
    LocalMap,
    Part,
    Readout,
)
from qrc_circuits.checks import Floats, Integers
from qrc_circuits.physics.expressions import Expression

MAX_DENSE_QUBITS = 5
PRODUCT_COST = 0.4
"""Of one entry per row of a dense matrix, where that of a sparse map costs 1."""


@dataclass(frozen=True, eq=False)
class Product:
    """A dense matrix of shape (4^n, 4^n) on the lowest n ≥ 2 ``qubits``."""

    qubits: tuple[int, ...]
    matrix: Floats

    @property
    def cost(self) -> float:
        """The time to apply it to a block."""
        return PRODUCT_COST * len(self.matrix)


@dataclass(frozen=True, eq=False)
class Summed:
    """Operations on the lowest qubits, whose product is summed from a series in the input.

    Attributes
    ----------
    direct
        The operations, which are applied one by one at an input that no series covers.
    counts
        For each series that would pay, the nodes of each input channel.
    cost
        Of summing the first series and applying the matrix.
    """

    qubits: tuple[int, ...]
    direct: tuple["Operation", ...]
    counts: Mapping[int, tuple[int, ...]]
    cost: float


Operation: TypeAlias = (
    LocalMap
    | ConditionalRotation
    | Signs
    | Conjugation
    | Generator
    | Product
    | Summed
    | Readout
    | FoldedReadouts
)


def simplify(parts: Sequence[Part], n_qubits: int, indices: Integers) -> list[Operation]:
    """The same step in fewer and cheaper operations, for ``n_qubits`` reservoir qubits.

    Long runs of fixed gates are multiplied out, and dense layers of couplings become conditional
    rotations. Each channel that is left goes to its cheaper basis, and neighbours are merged.
    """
    joined = cast(list[Part], list(join_unitaries(parts, n_qubits, indices)))
    lowered = cache(lower)
    operations: list[Operation] = []
    for part in with_conditional_rotations(joined):
        operations += lowered(part, n_qubits) if isinstance(part, KrausMap) else [part]
    return merge(operations, _join)


def merge(operations: Iterable[Operation], join: Callable[..., LocalMap | None]) -> list[Operation]:
    """Multiply each map into the last one that holds its qubits, where ``join`` gives a product."""
    join = cache(join)
    merged: list[Operation] = []
    latest: dict[int, int] = {}  # for each qubit, the position of the last operation on it
    for operation in operations:
        before = max(latest.get(qubit, -1) for qubit in operation.qubits)
        earlier = merged[before] if before >= 0 else None
        both_local = isinstance(earlier, LocalMap) and isinstance(operation, LocalMap)
        if both_local and (joint := join(earlier, operation)):
            merged[before] = joint
        else:
            latest.update(dict.fromkeys(operation.qubits, len(merged)))
            merged.append(operation)
    return merged


def _join(earlier: LocalMap, later: LocalMap) -> LocalMap | None:
    """Their product, if one pass over the state with it is cheaper than two."""
    if not set(later.qubits) <= set(earlier.qubits) or (earlier.weights and later.weights):
        return None
    if len(earlier.matrices) > 3 and len(earlier.qubits) > 2:  # a wide input state, slow to join
        return None
    joint = earlier.then(later)
    return joint if joint.cost <= earlier.cost + later.cost else None


def lowest_qubits(operations: Sequence[Operation]) -> tuple[int, ...]:
    """The lowest qubits that hold all of these operations, and at least one block."""
    return tuple(range(max(2, *(max(operation.qubits) + 1 for operation in operations))))


def cost(operations: Iterable[Operation]) -> float:
    """The cost of applying the operations at an input in [0, 1]."""
    return sum(operation.cost for operation in operations)


def frequencies(operations: Iterable[Operation], n_inputs: int) -> Floats:
    """For each input channel, a bound on the ω of any exp(iωs) in the operations' product.

    It is infinite if an input enters in any other way than by a generator or a linear angle.
    """
    total = np.zeros(n_inputs)
    for operation in operations:
        if isinstance(operation, Generator):
            total[: len(operation.frequencies)] += operation.frequencies
        elif isinstance(operation, LocalMap) and (angle := operation.weights):
            if not isinstance(angle, Expression) or angle.slopes is None:
                return np.full(n_inputs, np.inf)
            for channel in angle.channels:
                total[channel] += abs(angle.slopes[channel])
    return total


def most_repeats(generator: Generator, n_qubits: int) -> float:
    """Past how many repeats on a state of so many qubits a dense exponential is quicker."""
    if len(generator.qubits) > MAX_DENSE_QUBITS:
        return np.inf
    return float(max(8, 4 * 16 ** len(generator.qubits) / 4**n_qubits))
