"""Where the tensors of a network stand in the one vector that holds a state."""

import math
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from qrc_circuits.backends.tensor.graph import Graph
from qrc_circuits.checks import Floats, Integers, require_memory
from qrc_circuits.physics.pauli_basis import ground_state
from qrc_circuits.storage import digest

BOND, LAYOUT = range(2)
"""The first places of a state: its bond, and a hash of its legs."""

MAX_ENTRIES = 2**22
"""Of one tensor. It allows a bond of 96 on a qubit with three neighbours."""

LEG_BASES = {4: np.diag([1, 0.5, 0.5, 0.5]), 2: np.array([[1, 0, 0, 0], [0, 0, 0, 0.5]])}
"""By its size, what a qubit's leg holds of (1, X, Y, Z)."""

Leg: TypeAlias = int | tuple[int, int]
"""A qubit, or the bond from one site to another."""


class BondError(ValueError):
    """No bond that can be afforded will do."""


class Network:
    """The layout of a state on ``graph``, with bonds of at most ``bond``.

    Attributes
    ----------
    legs, tensors
        Each site's qubits and then its bonds, and its places with an axis for each of those.
    weights
        For each leg, the places of how much its entries count. One end of a bond holds the bond's
        singular values as a factor, and the other has them as weights. All other weights are 1.
    size
        The length of a state.
    """

    def __init__(self, graph: Graph, bond: int) -> None:
        self.graph, self.bond, self.size = graph, bond, LAYOUT + 1
        pairs = [(site, other) for site, own in enumerate(graph.neighbours) for other in own]
        self.legs: list[list[Leg]] = [list(qubits) for qubits in graph.sites]
        sizes: dict[Leg, int] = dict(enumerate(graph.levels))
        for a, b in pairs:
            self.legs[a].append((a, b))
            sizes[a, b] = bond if graph.is_coupled[a, b] else 1
        # A bond needs no more entries than there are Paulis on either side of it.
        for a, b in pairs * bond.bit_length():
            behind = math.prod(sizes[leg] for leg in self.legs[a] if leg != (a, b))
            sizes[a, b] = sizes[b, a] = min(sizes[a, b], behind)
        shapes = [[sizes[leg] for leg in own] for own in self.legs]
        if math.prod(largest := max(shapes, key=math.prod)) > MAX_ENTRIES:
            raise BondError(
                f"At a bond of {bond}, a qubit with {len(largest) - 1} neighbours needs more than "
                f"{MAX_ENTRIES:,} numbers. Give it fewer couplings, or ask for a larger tolerance "
                "or a smaller bond."
            )
        size = 32.0 * sum(map(math.prod, shapes))
        require_memory(size, f"A network with a bond of {bond}", "Lower the bond.")
        self.tensors = [self._take(*shape) for shape in shapes]
        self.weights = {leg: self._take(size) for leg, size in sizes.items()}
        self._places = [*self.tensors, *self.weights.values()]

    def _take(self, *shape: int) -> Integers:
        first, self.size = self.size, self.size + math.prod(shape)
        return np.arange(first, self.size).reshape(shape)

    def facing(self, site: int, legs: Sequence[Leg]) -> Integers:
        """A tensor's places with an axis for each of ``legs``, and all others traced out."""
        own = self.legs[site]
        moved = np.moveaxis(self.tensors[site], list(map(own.index, legs)), range(-len(legs), 0))
        return np.asarray(moved[(0,) * (len(own) - len(legs))])

    def side(self, site: int, legs: Sequence[Leg]) -> tuple[Integers, Integers]:
        """A tensor as a matrix whose columns go through ``legs``, as ``operations`` reads it.

        The first array has, for each row, its first place and then the places of its weights. The
        second has how far each column is from there, as (other legs, last leg).
        """
        rest = [leg for leg in self.legs[site] if leg not in legs]
        weights = np.meshgrid(*(self.weights[leg] for leg in rest), indexing="ij")
        rows = np.column_stack([own.ravel() for own in (self.facing(site, rest), *weights)])
        columns = self.facing(site, legs) - rows[0, 0]
        return rows, columns.reshape(-1, columns.shape[-1])

    @cached_property
    def strides(self) -> tuple[Integers, Integers, Integers]:
        """Each tensor's first place and, as (site, other site), the size and stride of each bond.

        The diagonal has a size of 1, and the stride of the site's Paulis.
        """
        sizes = np.ones(self.graph.is_coupled.shape, int)
        for site, others in enumerate(self.graph.neighbours):
            sizes[site, others] = [len(self.weights[site, other]) for other in others]
        whole = sizes.prod(axis=1)
        strides = whole[:, None] // sizes.cumprod(axis=1)
        np.fill_diagonal(strides, whole)
        return np.array([tensor.flat[0] for tensor in self.tensors]), sizes, strides

    @cached_property
    def ground(self) -> Floats:
        """The state |0…0⟩."""
        state, graph = np.zeros(self.size), self.graph
        state[[BOND, LAYOUT]] = self.bond, int(digest([self.legs, graph.levels], 8), 16)
        state[self.weights[0][0] :] = 1  # The weights come last.
        for site, qubits in enumerate(graph.sites):
            zeros = [LEG_BASES[graph.levels[qubit]] @ ground_state(1) for qubit in qubits]
            state[self.facing(site, qubits)] = reduce(np.multiply.outer, zeros)
        return state

    def adopt(self, given: Floats, state: Floats) -> None:
        """Turn ``state`` from |0…0⟩ into ``given``, which has any bond and may end in padding."""
        if not given[BOND]:
            return
        old = self if given[BOND] == self.bond else Network(self.graph, int(given[BOND]))
        if len(given) < old.size or given[LAYOUT] != state[LAYOUT]:
            raise ValueError(
                "This state comes from a network with other couplings. Continue it on the backend "
                "that made it and with the same observables, or give state=None to start afresh."
            )
        if old is self:
            state[:] = given[: self.size]
            return
        for source, target in zip(old._places, self._places, strict=True):
            shared = tuple(map(slice, np.minimum(source.shape, target.shape)))
            state[target[shared]] = given[source[shared]]


def padded(arrays: Sequence[NDArray[Any]], filling: float) -> NDArray[Any]:
    """Arrays of several shapes in one, with ``filling`` after the end of each."""
    stack = np.full((len(arrays), *np.max([array.shape for array in arrays], axis=0)), filling)
    for row, array in zip(stack, arrays, strict=True):
        row[tuple(map(slice, array.shape))] = array
    return stack
