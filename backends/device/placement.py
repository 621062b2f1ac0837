"""Choosing good qubits from a chip's calibration."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import rustworkx as rx
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import csc_array

from qrc_circuits.backends.device import instructions
from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.routing import Graph, embeddings
from qrc_circuits.checks import Floats, Integers

# Past these errors a coupler or a qubit counts as dead.
MAX_COUPLER_ERROR, MAX_GATE_ERROR = 0.1, 0.05

_MAX_EMBEDDINGS, _MAX_CANDIDATES, _MAX_NODES = 20_000, 1500, 50


@dataclass(frozen=True)
class Shape:
    """All that placing needs to know of a routed step. Steps of one shape get the same places.

    Attributes
    ----------
    width, n_state
        Its number of qubits, and of reservoir and memory qubits. The rest are helpers.
    gates
        The positions that each of its gates acts on.
    n_measured, resets
        How many state qubits are themselves measured, and the most resets on one qubit.
    """

    width: int
    n_state: int
    gates: tuple[tuple[int, ...], ...]
    n_measured: int = 0
    resets: int = 0


class Placer:
    """Ranks and shares out the working qubits of one calibration.

    ``measurements`` are the instructions that will read the qubits, the most used first.

    Attributes
    ----------
    graph
        The qubits and couplers that work. A node's payload is its qubit's number.
    """

    def __init__(self, device: Device, measurements: Sequence[str]) -> None:
        qubits = range(device.target.num_qubits)
        self._gate_errors = np.array([device.error(device.pulse_gate, (q,)) for q in qubits])
        self._coupler_errors = _coupler_errors(device)
        self._misreading = np.mean(
            [instructions.misreading(device, measurements[0], q) for q in qubits], axis=1
        )
        self._decay_rates = 1 / (4 * device.lifetimes[:, 0]) + 1 / (2 * device.lifetimes[:, 1])
        self._reset_seconds = device.longest("reset", qubits)
        self._found: dict[tuple[Shape, int, frozenset[int]], list[tuple[int, ...]]] = {}
        self.graph: Graph = rx.PyGraph(multigraph=False)
        nodes = {
            q: self.graph.add_node(q)
            for q in qubits
            if not np.isnan(self._decay_rates[q]) and self._gate_errors[q] <= MAX_GATE_ERROR
            if not any(instructions.has_dead_readout(device, name, q) for name in measurements)
        }
        for a, b in np.argwhere(self._coupler_errors <= MAX_COUPLER_ERROR):
            if a in nodes and b in nodes:
                self.graph.add_edge(nodes[a], nodes[b], None)

    def places(self, shape: Shape, count: int, taken: frozenset[int]) -> list[tuple[int, ...]]:
        """Up to ``count`` places that share no qubit with each other or ``taken``, best first.

        Their number sets the price, so it comes first, and their summed error second.
        """
        if (shape, count, taken) in self._found:
            return self._found[shape, count, taken]
        free = _without(self.graph, taken)
        chosen: list[tuple[float, tuple[int, ...]]] = []
        # A second pass finds more only where the first could not look through every embedding.
        while len(chosen) < count:
            found = embeddings(shape.width, shape.gates, free)
            places = np.array(list(islice(found, _MAX_EMBEDDINGS)))
            if not places.size:
                break
            errors = self._errors(shape, places)
            picks = _best_disjoint(places, errors, count - len(chosen))
            chosen += [(errors[pick], tuple(places[pick].tolist())) for pick in picks]
            free = _without(free, set(places[picks].ravel()))
        return self._found.setdefault((shape, count, taken), [place for _, place in sorted(chosen)])

    def _errors(self, shape: Shape, places: Integers) -> Floats:
        """A rough chance of an error in one step at each place, good enough to rank them."""
        waiting = (1 + shape.resets) * self._reset_seconds
        total = waiting * self._decay_rates[places[:, : shape.n_state]].sum(axis=1)
        for positions, count in Counter(shape.gates).items():
            qubits = places[:, positions]
            total += count * self._gate_errors[qubits].sum(axis=1)
            if len(positions) == 2:
                total += count * self._coupler_errors[qubits[:, 0], qubits[:, 1]]
        # A helper's reset is a measurement too. Readout errors count for less than the others, as
        # they do not act on the reservoir's state at every step.
        measured = places[:, [*range(shape.n_measured), *range(shape.n_state, shape.width)]]
        return np.asarray(total + self._misreading[measured].sum(axis=1) / 4)


def _without(graph: Graph, qubits: Collection[int]) -> Graph:
    if not qubits:
        return graph
    return graph.subgraph([node for node in graph.node_indices() if graph[node] not in qubits])


def _coupler_errors(device: Device) -> Floats:
    """Shape (qubit, qubit): the error of the best two-qubit gate, or 1 where there is none."""
    errors = np.ones((device.target.num_qubits,) * 2)
    for gate in device.entanglers:
        for pair in device.places(gate):
            errors[pair] = min(errors[pair], device.error(gate, pair))
    return np.minimum(errors, errors.T)


def _best_disjoint(places: Integers, errors: Floats, wanted: int) -> list[int]:
    """Solve the set-packing problem. A limit on nodes, unlike one on time, is repeatable."""
    order = np.argsort(errors, kind="stable")
    _, firsts = np.unique(np.sort(places[order], axis=1), axis=0, return_index=True)
    candidates = order[np.sort(firsts)][:_MAX_CANDIDATES]
    if wanted == 1:
        return [int(candidates[0])]
    rows = places[candidates].ravel()
    columns = np.repeat(np.arange(len(candidates)), places.shape[1])
    costs = errors[candidates] / max(errors[candidates].max(), 1e-12)
    solution = milp(
        costs - wanted - 1,
        integrality=np.ones(len(candidates)),
        bounds=Bounds(0, 1),
        constraints=[
            LinearConstraint(csc_array((np.ones(len(rows)), (rows, columns))), ub=1),
            LinearConstraint(np.ones(len(candidates)), ub=wanted),
        ],
        options={"node_limit": _MAX_NODES},
    )
    picks = [] if solution.x is None else candidates[solution.x > 0.5].tolist()
    return picks or [int(candidates[0])]
