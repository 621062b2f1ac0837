"""The expectations of Paulis in a network.

A Pauli's tensors are summed inwards to its first site, along shortest paths. What arrives over a
bond is a *message*, a vector of the bond's size. Paulis that end alike share their messages.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, reduce
from itertools import product
from typing import TypeAlias

import numpy as np

from qrc_circuits.backends.kernel.compiling import compiled
from qrc_circuits.backends.tensor.graph import Graph
from qrc_circuits.backends.tensor.network import Network, padded
from qrc_circuits.checks import Floats, Integers
from qrc_circuits.physics.pauli_basis import support

Pauli: TypeAlias = tuple[tuple[int, int], ...]
"""Its qubits in order, each with 1, 2 or 3 for X, Y or Z."""


def as_pauli(label: str) -> Pauli:
    """The ``Pauli`` with this label."""
    return tuple((qubit, "IXYZ".index(letter)) for qubit, letter in support(label).items())


class Reader:
    """Reads ``paulis`` from networks on ``graph``. Their ends are up to ``reach`` sites apart."""

    def __init__(self, graph: Graph, paulis: Sequence[Pauli]) -> None:
        site_of, towards, levels = graph.site_of, graph.towards.tolist(), graph.levels
        # Each message has its site, its Pauli's number there, whom it goes to, and its sources.
        table: list[Integers] = []

        @cache
        def message(site: int, to: int, pauli: Pauli) -> int:
            branches, letters, number = defaultdict(list), dict(pauli), 0
            for qubit, letter in pauli:
                if site_of[qubit] != site:
                    branches[towards[site_of[qubit]][site]].append((qubit, letter))
            for qubit in graph.sites[site]:
                number = number * levels[qubit] + min(letters.get(qubit, 0), levels[qubit] - 1)
            sources = [message(other, site, tuple(own)) for other, own in branches.items()]
            table.append(np.array([site, number, to, *sources]))
            return len(table) - 1

        firsts = [site_of[pauli[0][0]] if pauli else 0 for pauli in paulis]
        self._ends = np.array(list(map(message, firsts, firsts, paulis)))
        self._table = padded(table, -1)
        # Legs hold halves, and a classical bit has no X or Y.
        self._factors = np.array(
            [2.0 ** len(own) * all(levels[q] == 4 or p == 3 for q, p in own) for own in paulis]
        )
        lasts = [site_of[pauli[-1][0]] if pauli else 0 for pauli in paulis]
        self.reach = int(graph.distances[firsts, lasts].max(initial=1))

    def read(self, network: Network, state: Floats) -> Floats:
        """The expectation of each Pauli in one state."""
        messages = np.zeros((len(self._table), network.bond))
        _send(state, self._table, *network.strides, messages)
        found: Floats = messages[self._ends, 0] * self._factors
        return found


@compiled
def _send(
    state: Floats,
    table: Integers,
    starts: Integers,
    sizes: Integers,
    strides: Integers,
    messages: Floats,
) -> None:
    """Fill ``messages``. The sum over the entries of all sources is taken in one count."""
    for number, row in enumerate(table):
        site, pauli, to = row[:3]
        size, stride, count = sizes[site], strides[site], 1
        for source in row[3:]:
            if source >= 0:
                count *= size[table[source, 0]]
        for entries in range(count):
            place, weight, rest = starts[site] + pauli * stride[site], 1.0, entries
            for source in row[3:]:
                if source >= 0:
                    sender = table[source, 0]
                    rest, entry = divmod(rest, size[sender])
                    place += entry * stride[sender]
                    weight *= messages[source, entry]
            for entry in range(size[to]):
                messages[number, entry] += weight * state[place + entry * stride[to]]


def loop_error(network: Network, state: Floats, reach: int) -> float:
    """The RMS error that loops leave in Paulis on two qubits, up to ``reach`` couplings apart.

    Each loop is summed the whole way round, as a trace. A ``Reader`` takes only its entry (0, 0).
    """
    errors = []
    for loop in network.graph.loops:
        ring = []
        for site, before, after in zip(loop, np.roll(loop, 1), np.roll(loop, -1), strict=True):
            legs = network.legs[site][0], (site, before), (site, after)
            ring.append(state[network.facing(site, legs)])
        for first, far in product(range(len(loop)), range(min(reach, len(loop) // 2))):
            others = enumerate(ring[first + 1 :] + ring[:first])
            factors = (own if at == far else own[0] for at, own in others)
            around = reduce(np.matmul, factors, ring[first][:, None])
            whole = np.trace(around, axis1=2, axis2=3)
            # Legs hold halves, so this is as if every Pauli were on two qubits.
            errors.append(np.mean((4 * (whole / whole[0, 0] - around[..., 0, 0])) ** 2))
    return float(np.sqrt(np.mean(errors or 0.0)))
