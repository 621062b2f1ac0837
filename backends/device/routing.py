"""Making a step fit a chip's couplers, such that it can be repeated."""

from collections.abc import Iterator
from itertools import pairwise

import rustworkx as rx
from qiskit import QuantumCircuit
from qiskit.transpiler import CouplingMap, PassManager
from qiskit.transpiler.passes import SabreLayout

# Sabre's default number of trials follows the number of cores, and so would the layout.
_SEEDS, _TRIALS = 8, 8
_SEARCH_LIMIT = 2_000_000


def wires(circuit: QuantumCircuit) -> list[tuple[int, ...]]:
    """The qubits of each instruction, as numbers."""
    index = {qubit: at for at, qubit in enumerate(circuit.qubits)}
    return [tuple(index[qubit] for qubit in op.qubits) for op in circuit.data]


def gate_wires(circuit: QuantumCircuit) -> list[tuple[int, ...]]:
    """The same without barriers, which need no coupler."""
    return [w for op, w in zip(circuit.data, wires(circuit), strict=True) if op.name != "barrier"]


def embeddings(circuit: QuantumCircuit, chip: "rx.PyGraph[int, None]") -> Iterator[list[int]]:
    """Yield ways to put the circuit on the chip without a swap: a chip qubit for each of its own.

    Parts that do not interact are kept next to each other if they can be. Otherwise there would be
    too many ways to look through.
    """
    shape: rx.PyGraph[int, None] = rx.PyGraph(multigraph=False)
    shape.add_nodes_from(range(circuit.num_qubits))
    shape.add_edges_from_no_data([(w[0], w[1]) for w in gate_wires(circuit) if len(w) == 2])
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
            yield [chip[node] for node, _ in sorted(mapping.items(), key=lambda pair: pair[1])]


def route(step: QuantumCircuit, n_state: int, chip: "rx.PyGraph[int, None]") -> QuantumCircuit:
    """Add swaps until ``step`` fits the chip, and more to bring the state qubits back home.

    The first ``n_state`` qubits keep their numbers. Helpers that are used, and qubits that routing
    passes through, follow them.
    """
    step = compact(step, list(range(n_state)))
    if next(embeddings(step, chip), None) is not None:
        return step
    region = chip.subgraph(max(map(sorted, rx.connected_components(chip)), key=len))
    candidates = (_route_once(step, n_state, region, seed) for seed in range(_SEEDS))
    return min(candidates, key=lambda c: (c.count_ops().get("swap", 0), c.num_qubits, c.depth()))


def compact(circuit: QuantumCircuit, first: list[int]) -> QuantumCircuit:
    """Renumber the qubits so that ``first`` lead, and drop the others that nothing touches."""
    used = wires(circuit)
    order = first + sorted({qubit for wire in used for qubit in wire} - set(first))
    result = QuantumCircuit(len(order), circuit.num_clbits)
    bits = dict(zip(circuit.clbits, result.clbits, strict=True))
    for op, wire in zip(circuit.data, used, strict=True):
        qubits = [order.index(qubit) for qubit in wire]
        result.append(op.operation, qubits, [bits[bit] for bit in op.clbits], copy=False)
    return result


def _route_once(
    step: QuantumCircuit, n_state: int, region: "rx.PyGraph[int, None]", seed: int
) -> QuantumCircuit:
    couplers = CouplingMap(list(region.edge_list()))
    couplers.make_symmetric()
    sabre = SabreLayout(couplers, seed=seed, swap_trials=_TRIALS, layout_trials=_TRIALS)
    routed = PassManager([sabre]).run(step)
    homes = routed.layout.initial_index_layout(filter_ancillas=True)[:n_state]
    ends = routed.layout.final_index_layout()[:n_state]
    used = sorted({*homes, *(qubit for wire in wires(routed) for qubit in wire)})
    graph: rx.PyGraph[int, None] = rx.PyGraph()
    graph.add_nodes_from(used)
    graph.add_edges_from_no_data(
        [(used.index(a), used.index(b)) for a, b in region.edge_list() if a in used and b in used]
    )
    # Helpers are reset before their next use, so it does not matter where they end up.
    for part in rx.connected_components(graph):
        piece = graph.subgraph(sorted(part))
        nodes = piece.nodes()
        moves = {
            nodes.index(e): nodes.index(h) for e, h in zip(ends, homes, strict=True) if e in nodes
        }
        for a, b in rx.graph_token_swapper(piece, moves, _TRIALS, seed):
            routed.swap(nodes[a], nodes[b])
    return compact(routed, homes)
