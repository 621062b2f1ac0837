"""The expectations of Paulis in a network.

A Pauli's tensors are summed inwards to its first qubit, along shortest paths. What arrives over a
bond is a *message*, a vector of the bond's size. Paulis that end alike share their messages.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, reduce
from itertools import product
from typing import TypeAlias

import numpy as np

from qrc_circuits.backends.tensor.graph import Graph
from qrc_circuits.backends.tensor.network import Network
from qrc_circuits.checks import Floats
from qrc_circuits.physics.pauli_basis import support

Pauli: TypeAlias = tuple[tuple[int, int], ...]
"""Its qubits in order, each with 1, 2 or 3 for X, Y or Z."""

Junction: TypeAlias = tuple[int, int, tuple[int, ...], tuple[int, ...]]
"""Where messages are made: how many came before, a qubit, who sends to it, and whom it sends to."""


def as_pauli(label: str) -> Pauli:
    """The ``Pauli`` with this label."""
    return tuple((qubit, "IXYZ".index(letter)) for qubit, letter in support(label).items())


class Reader:
    """Reads ``paulis`` from networks on ``graph``. Their longest path has ``reach`` couplings."""

    def __init__(self, graph: Graph, paulis: Sequence[Pauli]) -> None:
        # At each junction, every set of incoming messages gives one message for each letter.
        incoming: dict[Junction, dict[tuple[tuple[Junction, int], ...], int]] = defaultdict(dict)
        towards = graph.towards.tolist()

        @cache
        def message(qubit: int, to: tuple[int, ...], pauli: Pauli) -> tuple[Junction, int]:
            branches = defaultdict(list)
            for factor in pauli:
                if factor[0] != qubit:
                    branches[towards[factor[0]][qubit]].append(factor)
            sources = tuple(message(q, (qubit,), tuple(own)) for q, own in branches.items())
            depth = max((source[0] + 1 for source, _ in sources), default=0)
            known = incoming[junction := (depth, qubit, tuple(branches), to)]
            return junction, 4 * known.setdefault(sources, len(known)) + dict(pauli).get(qubit, 0)

        ends = [message(pauli[0][0] if pauli else 0, (), pauli) for pauli in paulis]
        order = sorted(incoming)
        self.reach = order[-1][0]
        bounds = np.cumsum([0, *(4 * len(incoming[junction]) for junction in order)]).tolist()
        firsts, self.n_messages = dict(zip(order, bounds, strict=False)), bounds[-1]
        self._ends = [firsts[junction] + row for junction, row in ends]
        self._junctions = [
            (*junction[1:], np.array([[firsts[j] + k for j, k in own] for own in known], int).T)
            for junction, known in sorted(incoming.items())
        ]

    def read(self, network: Network, states: Floats) -> Floats:
        """Shape (state, Pauli), from ``states`` of shape (state, place)."""
        messages, done = np.empty((len(states), self.n_messages, network.bond)), 0
        for qubit, senders, to, sources in self._junctions:
            places = network.facing(qubit, *senders, None, *to)
            made = states[:, None, places.ravel()]
            for size, own in zip(places.shape, sources, strict=False):
                made = messages[:, own, None, :size] @ made.reshape(*made.shape[:2], size, -1)
            made = made.reshape(len(states), 4 * sources.shape[1], -1)
            messages[:, done : done + made.shape[1], : made.shape[2]] = made
            done += made.shape[1]
        return messages[:, self._ends, 0]


def loop_error(network: Network, state: Floats, reach: int) -> float:
    """The RMS error that loops leave in Paulis on two qubits, up to ``reach`` couplings apart.

    Each loop is summed the whole way round, as a trace. A ``Reader`` takes only its entry (0, 0).
    """
    errors = []
    for loop in network.graph.loops:
        sides = zip(loop, np.roll(loop, 1), np.roll(loop, -1), strict=True)
        ring = [state[network.facing(qubit, None, *others)] for qubit, *others in sides]
        for first, far in product(range(len(loop)), range(min(max(reach, 1), len(loop) // 2))):
            others = enumerate(ring[first + 1 :] + ring[:first])
            factors = (own if at == far else own[0] for at, own in others)
            around = reduce(np.matmul, factors, ring[first][:, None])
            whole = np.trace(around, axis1=2, axis2=3)
            errors.append(np.mean((whole / whole[0, 0] - around[..., 0, 0]) ** 2))
    return float(np.sqrt(np.mean(errors or 0.0)))
