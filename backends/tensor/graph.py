"""Which qubits a step couples, and whether a tensor network can follow that."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.sparse.csgraph import connected_components, shortest_path

SHORTEST_LOOP = 10
"""Heavy-hex chips have loops of 12, and Qiskit's ``from_heavy_hex`` has some of 10 at its edge."""

_REMEDY = (
    "Couple the qubits in pairs, as a chain, a tree or heavy-hex (graph='chain' or 'heavy-hex'), "
    "or use the fused backend, which takes any couplings on about 10 qubits."
)


class Graph:
    """The graph of ``groups``, each of which holds the qubits that one map acts on.

    Attributes
    ----------
    is_coupled
        Shape (qubit, qubit).
    neighbours
        Of each qubit. Parts that nothing couples are joined too, so that a path leads anywhere.
    distances, towards
        Shape (goal, qubit): the length of the shortest path, and the next qubit on it.
    loops
        The qubits in order around the shortest loop through each coupling that has one.
    """

    def __init__(self, n_qubits: int, groups: Iterable[Sequence[int]]) -> None:
        coupled = self.is_coupled = np.zeros((n_qubits, n_qubits), bool)
        for group in groups:
            if len(group) > 2:
                raise ValueError(
                    "A tensor network takes gates and channels on one or two qubits, and this "
                    f"step has one on the qubits {sorted(group)}. {_REMEDY}"
                )
            coupled[group[0], group[-1]] = coupled[group[-1], group[0]] = len(group) == 2
        found = map(self._loop_through, np.argwhere(np.triu(coupled)).tolist())
        self.loops = list({frozenset(loop): loop for loop in found if loop}.values())
        joined = coupled.copy()
        _, firsts = np.unique(connected_components(coupled)[1], return_index=True)
        joined[firsts[1:], firsts[:-1]] = joined[firsts[:-1], firsts[1:]] = True
        self.neighbours: list[list[int]] = [np.flatnonzero(row).tolist() for row in joined]
        self.distances, self.towards = shortest_path(joined, return_predecessors=True)

    def _loop_through(self, pair: list[int]) -> list[int]:
        (first, second), others = pair, self.is_coupled.copy()
        others[first, second] = others[second, first] = False
        _, towards = shortest_path(others, indices=first, return_predecessors=True)
        loop = [second]
        while towards[loop[-1]] >= 0:
            loop.append(int(towards[loop[-1]]))
        if 1 < len(loop) < SHORTEST_LOOP:
            raise ValueError(
                f"The couplings of the qubits {loop[::-1]} form a loop. A tensor network errs on "
                f"loops of fewer than {SHORTEST_LOOP} qubits, whatever its bond. {_REMEDY}"
            )
        return loop if len(loop) > 1 else []
