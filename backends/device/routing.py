"""Making a step fit a chip's couplers, such that it can be repeated."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import TypeAlias

import rustworkx as rx
from qiskit import QuantumCircuit
from qiskit.transpiler import CouplingMap, PassManager
from qiskit.transpiler.passes import SabreLayout, Unroll3qOrMore

from qrc_circuits.circuits.conditions import walk_conditions
from qrc_circuits.physics.instructions import READ
from qrc_circuits.physics.walker import walk

Graph: TypeAlias = "rx.PyGraph[int, None]"
"""Qubits and the couplers between them. A node's payload is its qubit's number."""

# Sabre's default number of trials follows the number of cores, and so would the layout.
_SEEDS, _TRIALS = 8, 8
_SEARCH_LIMIT = 2_000_000


def gate_qubits(circuit: QuantumCircuit) -> tuple[tuple[int, ...], ...]:
    """The qubits of each instruction but the barriers, which need no coupler."""
    return tuple(op.qubits for op in walk(circuit) if op.name not in ("barrier", READ))


def narrowed(step: QuantumCircuit, n_state: int) -> QuantumCircuit:
    """The step in gates on at most two qubits, and without helpers that it does not use."""
    if any(len(qubits) > 2 for qubits in gate_qubits(step)):
        step = Unroll3qOrMore()(step)
    return _compact(step, list(range(n_state)))


def embeddings(width: int, gates: Iterable[tuple[int, ...]], chip: Graph) -> Iterator[list[int]]:
    """Yield ways to put ``gates`` on the chip without a swap: a chip qubit for each of their own.

    Parts that do not interact are kept next to each other if they can be. Otherwise there would be
    too many ways to look through.
    """
    shape: Graph = rx.PyGraph(multigraph=False)
    shape.add_nodes_from(range(width))
    shape.add_edges_from_no_data([qubits for qubits in gates if len(qubits) == 2])
    joined = shape.copy()
    parts = [
        sorted(part, key=lambda q: (shape.degree(q), q)) for part in rx.connected_components(shape)
    ]
    for first, second in pairwise(parts):
        joined.add_edge(first[:2][-1], second[0], None)
    for graph in (joined, shape)[: len(parts)]:
        for mapping in rx.vf2_mapping(
            chip, graph, subgraph=True, induced=False, id_order=False, call_limit=_SEARCH_LIMIT
        ):
            yield [chip[node] for node in sorted(mapping, key=mapping.__getitem__)]


def route(step: QuantumCircuit, n_state: int, chip: Graph) -> QuantumCircuit:
    """Add swaps until a ``narrowed`` step fits the chip, and more to bring the state qubits home.

    The first ``n_state`` qubits keep their numbers. Helpers, and qubits that routing passes
    through, follow them.
    """
    if next(embeddings(step.num_qubits, gate_qubits(step), chip), None):
        return step
    region = chip.subgraph(max(map(sorted, rx.connected_components(chip)), key=len))
    routed = (_route_once(step, n_state, region, seed) for seed in range(_SEEDS))
    # A swap among conditional gates would move the qubits only in some shots.
    if not (candidates := [own for own in routed if not _swaps_on_condition(own)]):
        raise ValueError(
            "A gate inside an if_test joins qubits that the chip cannot keep side by side. Use "
            "one-qubit gates there, or fewer couplings."
        )
    return min(candidates, key=lambda c: (c.count_ops().get("swap", 0), c.num_qubits, c.depth()))


def _swaps_on_condition(step: QuantumCircuit) -> bool:
    return any(condition and op.name == "swap" for op, condition in walk_conditions(step))


def _used(circuit: QuantumCircuit) -> set[int]:
    return {qubit for op in walk(circuit) for qubit in op.qubits}


def _compact(circuit: QuantumCircuit, first: list[int]) -> QuantumCircuit:
    """Renumber the qubits so that ``first`` lead, and drop the others that nothing touches."""
    order = first + sorted(_used(circuit) - set(first))
    result = QuantumCircuit(len(order), circuit.num_clbits)
    for op in walk(circuit):
        result.append(op.source.operation, list(map(order.index, op.qubits)), op.bits, copy=False)
    return result


def _route_once(step: QuantumCircuit, n_state: int, region: Graph, seed: int) -> QuantumCircuit:
    couplers = CouplingMap(list(region.edge_list()))
    couplers.make_symmetric()
    sabre = SabreLayout(couplers, seed=seed, swap_trials=_TRIALS, layout_trials=_TRIALS)
    routed = PassManager([sabre]).run(step)
    homes = routed.layout.initial_index_layout(filter_ancillas=True)[:n_state]
    ends = routed.layout.final_index_layout()[:n_state]
    used = sorted(_used(routed) | set(homes))
    graph: Graph = rx.PyGraph()
    graph.add_nodes_from(used)
    graph.add_edges_from_no_data(
        [(used.index(a), used.index(b)) for a, b in region.edge_list() if a in used and b in used]
    )
    # Helpers are reset before their next use, so it does not matter where they end up.
    for component in rx.connected_components(graph):
        part = graph.subgraph(sorted(component))
        nodes = part.nodes()
        moves = {
            nodes.index(e): nodes.index(h) for e, h in zip(ends, homes, strict=True) if e in nodes
        }
        for a, b in rx.graph_token_swapper(part, moves, _TRIALS, seed):
            routed.swap(nodes[a], nodes[b])
    return _compact(routed, homes)
