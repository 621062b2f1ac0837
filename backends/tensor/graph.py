"""Which qubits share a tensor, and which tensors a step couples.

A network cannot follow a *knot*: a map on three or more sites, or a short loop. A bit that a
condition tests makes such knots all the time, so sites are merged until none is left.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, combinations, pairwise
from typing import TypeAlias

import numpy as np
import rustworkx as rx
from scipy.sparse.csgraph import connected_components, shortest_path

SHORTEST_LOOP = 10
"""Heavy-hex chips have loops of 12, and Qiskit's ``from_heavy_hex`` has some of 10 at its edge."""

MAX_WHOLE, MAX_SITE = 2**15, 2**10
"""The most Paulis of a model that is held as one exact site, and of a site among others."""

Groups: TypeAlias = Collection[Collection[int]]
"""The qubits, or the sites, that each map acts on."""

REMEDY = (
    "Couple the qubits in pairs, as a chain, a tree or heavy-hex (graph='chain' or 'heavy-hex'), "
    "or use the fused backend, which takes any couplings on about 10 qubits."
)


def require_sparse(n_qubits: int, groups: Groups) -> None:
    """Refuse couplings with a knot, unless all their qubits fit into one site."""
    if 4**n_qubits > MAX_WHOLE and (knot := _knot(_coupled(n_qubits, groups), groups)):
        raise ValueError(
            f"The qubits {knot} share one stage, or their couplings form a loop. A wide tensor "
            f"network takes stages on one or two qubits, and errs on loops of fewer than "
            f"{SHORTEST_LOOP}, whatever its bond. {REMEDY}"
        )


class Graph:
    """The sites for ``groups`` of qubits, whose ``levels`` are 4 each, or 2 for a classical bit.

    Attributes
    ----------
    site_of, sites
        The site of each qubit, and the qubits of each site.
    is_coupled
        Shape (site, site).
    neighbours
        Of each site. Parts that nothing couples are joined too, so that a path leads anywhere.
    distances, towards
        Shape (goal, site): the length of the shortest path, and the next site on it.
    loops
        The sites in order around the shortest loop through each coupling that has one.
    """

    def __init__(self, levels: Sequence[int], groups: Groups) -> None:
        self.levels, self.sites = levels, [[qubit] for qubit in range(len(levels))]
        self.site_of = list(range(len(levels)))
        while True:
            spans = [{self.site_of[qubit] for qubit in group} for group in groups]
            graph = _coupled(len(self.sites), spans)
            if not (knot := _knot(graph, spans)):
                break
            self._merge(graph, knot)
            for site, qubits in enumerate(self.sites):
                for qubit in qubits:
                    self.site_of[qubit] = site
        self.loops = list({frozenset(loop): loop for loop in _loops(graph)}.values())
        self.is_coupled = rx.adjacency_matrix(graph) > 0
        joined = self.is_coupled.copy()
        _, firsts = np.unique(connected_components(joined)[1], return_index=True)
        joined[firsts[1:], firsts[:-1]] = joined[firsts[:-1], firsts[1:]] = True
        self.neighbours: list[list[int]] = [np.flatnonzero(row).tolist() for row in joined]
        self.distances, self.towards = shortest_path(joined, return_predecessors=True)

    def by_site(self, qubits: Collection[int]) -> dict[int, list[int]]:
        """Those of ``qubits`` on each of their sites, the site with the most legs first."""
        sites = sorted({self.site_of[qubit] for qubit in qubits})
        sites.sort(key=lambda site: -len(self.sites[site] + self.neighbours[site]))
        return {site: [qubit for qubit in self.sites[site] if qubit in qubits] for site in sites}

    def _size(self, site: int) -> int:
        """The number of Paulis on a site."""
        return math.prod(self.levels[qubit] for qubit in self.sites[site])

    def _merge(self, graph: "rx.PyGraph[int, None]", knot: list[int]) -> None:
        """Merge all sites if they are few, or else the two of a knot that give the least tensor."""
        if math.prod(self.levels) <= MAX_WHOLE:
            self.sites = [list(chain(*self.sites))]
            return

        def entries(pair: tuple[int, int]) -> int:
            around = {other for site in pair for other in graph.neighbors(site)}
            return math.prod(map(self._size, pair), start=4 ** len(around))

        kept, gone = sorted(min(pairwise([*knot, knot[0]]), key=entries))
        self.sites[kept] += self.sites.pop(gone)
        if self._size(kept) > MAX_SITE:
            raise ValueError(
                f"This step's conditions or helpers tie the qubits {sorted(self.sites[kept])} too "
                "closely for a tensor network, counting bits and helpers after the model's own "
                "qubits. Let each bit steer only qubits next to the one that it was measured on, "
                "or use the fused backend, which holds about 10 qubits."
            )


def _coupled(count: int, groups: Groups) -> "rx.PyGraph[int, None]":
    graph: rx.PyGraph[int, None] = rx.PyGraph(multigraph=False)
    graph.add_nodes_from(range(count))
    graph.add_edges_from_no_data([pair for group in groups for pair in combinations(group, 2)])
    return graph


def _knot(graph: "rx.PyGraph[int, None]", groups: Groups) -> list[int]:
    """The sites of one knot, or none."""
    wide = [sorted(group) for group in groups if len(group) > 2]
    return wide[0] if wide else next((own for own in _loops(graph) if len(own) < SHORTEST_LOOP), [])


def _loops(graph: "rx.PyGraph[int, None]") -> Iterator[list[int]]:
    """The shortest loop through each coupling. Those of bits, which are numbered last, lead."""
    for pair in sorted(graph.edge_list(), key=max, reverse=True):
        others = graph.copy()
        others.remove_edge(*pair)
        yield from map(list, rx.dijkstra_shortest_paths(others, *pair).values())
