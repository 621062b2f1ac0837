"""Rewriting a step's parts as the pieces that are quickest to apply."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from qrc_circuits.backends.kernel.couplings import Turn, with_turns
from qrc_circuits.backends.kernel.hilbert import (
    Conjugation,
    FoldedReadouts,
    Signs,
    conjugation_cost,
    join_unitaries,
    lower,
)
from qrc_circuits.backends.kernel.parts import (
    PASS_COST,
    QUARTET_COST,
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
    """A dense matrix on the lowest two or more qubits."""

    qubits: tuple[int, ...]
    matrix: Floats


Piece: TypeAlias = (
    LocalMap | Turn | Signs | Conjugation | Generator | Product | Readout | FoldedReadouts
)


def simplify(parts: Sequence[Part], n_qubits: int, indices: Integers) -> list[Piece]:
    """The same step in fewer and cheaper pieces, those on the reservoir qubits coming first."""
    joined = list(join_unitaries(_reservoir_first(parts, n_qubits), n_qubits, indices))
    lowered = cache(lower)
    pieces: list[Piece] = []
    for part in with_turns(cast(list[Part], joined)):
        pieces += lowered(part, n_qubits) if isinstance(part, KrausMap) else [part]
    return merge(pieces, _join)


def spans(pieces: Sequence[Piece], n_qubits: int) -> Iterator[tuple[bool, list[Piece]]]:
    """Cut a step into runs, and say of each if one matrix on the reservoir could replace it."""

    def on_reservoir(piece: Piece) -> bool:
        return not isinstance(piece, Readout | FoldedReadouts) and max(piece.qubits) < n_qubits

    return ((key, list(run)) for key, run in groupby(pieces, key=on_reservoir))


def cost(pieces: Iterable[Piece], value: Floats) -> float:
    """The time to apply some pieces at one input, per block of the state: roughly nanoseconds."""
    total = 0.0
    for piece in pieces:
        match piece:
            case LocalMap():
                total += piece.cost
            case Turn():
                total += QUARTET_COST
            case Generator():
                total += expansion_cost(piece) * int(piece.repeats(value[None])[0])
            case Conjugation():
                total += conjugation_cost(len(piece.qubits), len(piece.kraus))
            case Product():
                total += PRODUCT_COST * len(piece.matrix)
            case _:
                total += PASS_COST
    return total


def expansion_cost(generator: Generator) -> float:
    """The ``cost`` of one of a generator's repeats."""
    entries = len(generator.blocks.entries) / len(generator.blocks.targets)
    return (PASS_COST + entries) * len(generator.expansion)


def frequencies(pieces: Iterable[Piece], n_inputs: int) -> Floats:
    """For each input channel, a bound on how fast the pieces' product oscillates in s."""
    total = np.zeros(n_inputs)
    for piece in pieces:
        if isinstance(piece, Generator):
            total[: len(piece.frequencies)] += piece.frequencies
        elif isinstance(piece, LocalMap) and piece.weights is not None:
            if not isinstance(piece.weights, Expression) or piece.weights.slopes is None:
                return np.full(n_inputs, np.inf)
            for channel in piece.weights.channels:
                total[channel] += abs(piece.weights.slopes[channel])
    return total


def with_exponentials(pieces: Iterable[Piece], value: Floats, n_qubits: int) -> list[Piece]:
    """The pieces at one input, with a dense matrix for each generator that has many repeats."""
    return [
        _as_product(piece.matrix(value))
        if isinstance(piece, Generator) and is_slow(piece, value[None], n_qubits)[0]
        else piece
        for piece in pieces
    ]


def is_slow(generator: Generator, inputs: Floats, n_qubits: int) -> NDArray[np.bool_]:
    """At each input, whether a dense exponential beats repeating on a state of so many qubits."""
    if len(generator.qubits) > MAX_DENSE_QUBITS:
        return np.zeros(len(inputs), bool)
    matrix_over_state = 16 ** max(2, len(generator.qubits)) // 4**n_qubits
    return generator.repeats(inputs) > max(8, 4 * matrix_over_state)


def _as_product(matrix: Floats) -> Product:
    return Product(tuple(range(len(matrix).bit_length() // 2)), matrix)


def _reservoir_first(parts: Sequence[Part], n_qubits: int) -> list[Part]:
    """Between two readouts, move ahead what acts on the reservoir qubits and need not wait."""
    ordered: list[Part] = []
    waiting: list[Part] = []
    blocked: set[int] = set()
    for part in parts:
        if isinstance(part, Readout):
            ordered += [*waiting, part]
            waiting, blocked = [], set()
        elif max(part.qubits) < n_qubits and blocked.isdisjoint(part.qubits):
            ordered.append(part)
        else:
            waiting.append(part)
            blocked.update(part.qubits)
    return ordered + waiting


def merge(pieces: Iterable[Piece], join: Callable[..., LocalMap | None]) -> list[Piece]:
    """Multiply each map into the last one that holds its qubits, where ``join`` gives a product."""
    join = cache(join)
    merged: list[Piece] = []
    latest: dict[int, int] = {}
    for piece in pieces:
        before = max(latest.get(qubit, -1) for qubit in piece.qubits)
        earlier = merged[before] if before >= 0 else None
        both_local = isinstance(earlier, LocalMap) and isinstance(piece, LocalMap)
        if both_local and (joint := join(earlier, piece)):
            merged[before] = joint
        else:
            latest.update(dict.fromkeys(piece.qubits, len(merged)))
            merged.append(piece)
    return merged


def _join(earlier: LocalMap, later: LocalMap) -> LocalMap | None:
    if not set(later.qubits) <= set(earlier.qubits) or (earlier.weights and later.weights):
        return None
    if len(earlier.matrices) > 3 and len(earlier.qubits) > 2:  # a wide input state, slow to join
        return None
    joint = earlier.then(later)
    return joint if joint.cost <= earlier.cost + later.cost else None
