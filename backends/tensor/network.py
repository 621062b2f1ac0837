"""Where the tensors of a network stand in the one vector that holds a state."""

import math
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qrc_circuits.backends.tensor.graph import Graph
from qrc_circuits.checks import Floats, Integers

BOND, ZERO, ONE, SPARE = range(4)
"""The first places of a state: its bond, what padding reads, and where padding is written."""

MAX_ENTRIES = 2**20
"""Of one tensor. It allows a bond of 64 on a qubit with three neighbours."""

FAINTEST = 1e-6
"""The weight of an entry of a bond that carries nothing. Weights are divided by, so it is not 0."""


class BondTooLargeError(ValueError):
    """A network would be too large at this bond."""


class Network:
    """The layout of a state on ``graph``, with bonds of at most ``bond``.

    ``levels`` is 4 for each qubit, or 2 if it only ever holds a classical bit.

    Attributes
    ----------
    tensors
        The places of each qubit's tensor, of shape (Pauli, bond to each of its neighbours).
    weights
        By pair of neighbours, the places of the square roots of their bond's singular values. Both
        tensors hold those as a factor already.
    size
        The length of a state.
    """

    def __init__(self, graph: Graph, levels: Sequence[int], bond: int) -> None:
        self.graph, self.levels, self.bond, self.size = graph, levels, bond, SPARE + 1
        self.facing, around = cache(self._facing), graph.neighbours
        pairs = [(qubit, other) for qubit, own in enumerate(around) for other in own]
        # A bond needs no more entries than there are Paulis on either side of it.
        most = {pair: bond if graph.is_coupled[pair] else 1 for pair in pairs}
        for a, b in pairs * bond.bit_length():
            behind = math.prod(most[c, a] for c in around[a] if c != b)
            most[a, b] = most[b, a] = min(most[a, b], levels[a] * behind)
        self.tensors = [self._take(4, *(most[a, b] for b in own)) for a, own in enumerate(around)]
        self.weights = {(a, b): self._take(most[a, b]) for a, b in pairs if a < b}
        self.weights |= {(b, a): places for (a, b), places in self.weights.items()}

    def _take(self, *shape: int) -> Integers:
        if (size := math.prod(shape)) > MAX_ENTRIES:
            raise BondTooLargeError(
                f"At a bond of {self.bond}, a qubit with {len(shape) - 1} neighbours needs more "
                f"than {MAX_ENTRIES:,} numbers. Give it fewer couplings, or lower the bond."
            )
        self.size += size
        return np.arange(self.size - size, self.size).reshape(shape)

    def _facing(self, qubit: int, *legs: int | None) -> Integers:
        """A tensor's places with an axis for each of ``legs``, and all other sides traced out.

        A leg is the bond to that neighbour, or ``None`` for the qubit's own (1, X, Y, Z).
        """
        own = [None, *self.graph.neighbours[qubit]]
        moved = np.moveaxis(self.tensors[qubit], list(map(own.index, legs)), range(-len(legs), 0))
        return np.asarray(moved[(0,) * (len(own) - len(legs))])

    @cached_property
    def ground(self) -> Floats:
        """The state |0…0⟩."""
        state = np.zeros(self.size)
        state[[BOND, ONE]] = self.bond, 1
        for qubit in range(len(self.tensors)):
            state[self.facing(qubit, None)] = 1, 0, 0, 1
        for places in self.weights.values():
            state[places], state[places[0]] = FAINTEST, 1
        return state

    def adopt(self, given: Floats, state: Floats) -> None:
        """Turn ``state`` from |0…0⟩ into ``given``, which has any bond and may end in padding."""
        if given[BOND] == self.bond and len(given) == self.size:
            state[:] = given
        elif given[BOND] > 0:
            old = Network(self.graph, self.levels, int(given[BOND]))
            if len(given) < old.size or given[old.size :].any():
                raise ValueError(
                    "This state comes from a network with other couplings. Continue it on the "
                    "backend that made it, or give state=None to start afresh."
                )
            for source, target in zip(old.places, self.places, strict=True):
                shared = tuple(map(slice, np.minimum(source.shape, target.shape)))
                state[target[shared]] = given[source[shared]]

    @property
    def places(self) -> list[Integers]:
        """Those of every tensor and of every bond's weights."""
        return [*self.tensors, *self.weights.values()]


def padded(arrays: Sequence[NDArray[Any]], filling: float) -> NDArray[Any]:
    """Arrays of several shapes in one, with ``filling`` after the end of each."""
    stack = np.full((len(arrays), *np.max([array.shape for array in arrays], axis=0)), filling)
    for row, array in zip(stack, arrays, strict=True):
        row[tuple(map(slice, array.shape))] = array
    return stack
