"""Making a step fit a chip's couplers, such that it can be repeated."""

from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from typing import TypeAlias

import rustworkx as rx
from qiskit import QuantumCircuit
from qiskit.transpiler import CouplingMap, PassManager
from qiskit.transpiler.passes import SabreLayout, Unroll3qOrMore
from scipy.optimize import linear_sum_assignment

from qrc_circuits.circuits.conditions import walk_conditions
from qrc_circuits.physics.instructions import READ
from qrc_circuits.physics.walker import walk

Graph: TypeAlias = "rx.PyGraph[int, None]"
"""Qubits and the couplers between them. A node's payload is its qubit's number."""

# Sabre's default number of trials follows the number of cores, and so would the layout.
_SEEDS, _TRIALS = 8, 8
_SEARCH_LIMIT = 2_000_000
_PLACES = 200  # of the state qubits, that are searched for room for their helpers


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
    shape = _graph(width, gates)
    joined = shape.copy()
    parts = [
        sorted(part, key=lambda q: (shape.degree(q), q)) for part in rx.connected_components(shape)
    ]
    for first, second in pairwise(parts):
        joined.add_edge(first[:2][-1], second[0], None)
    for graph in (joined, shape)[: len(parts)]:
        yield from ([chip[node] for node in nodes] for nodes in _matches(graph, chip))


def _graph(width: int, gates: Iterable[tuple[int, ...]]) -> Graph:
    graph: Graph = rx.PyGraph(multigraph=False)
    graph.add_nodes_from(range(width))
    graph.add_edges_from_no_data([qubits for qubits in gates if len(qubits) == 2])
    return graph


def _matches(graph: Graph, chip: Graph) -> Iterator[list[int]]:
    """Yield ways to lay a graph on the chip's: a node of that for each of its own."""
    for mapping in rx.vf2_mapping(
        chip, graph, subgraph=True, induced=False, id_order=False, call_limit=_SEARCH_LIMIT
    ):
        yield sorted(mapping, key=mapping.__getitem__)


def largest_part(chip: Graph) -> Graph:
    """The most qubits that are connected."""
    return chip.subgraph(max(map(sorted, rx.connected_components(chip)), key=len, default=[]))


def route(step: QuantumCircuit, n_state: int, chip: Graph, *, streams: bool) -> QuantumCircuit:
    """Add swaps until a ``narrowed`` step fits the chip, and more to bring the state qubits home.

    The first ``n_state`` qubits keep their numbers. Helpers, and qubits that routing passes
    through, follow them. A step that ``streams`` leaves its helpers in place if it can.
    """
    if _fits(step, chip):
        return step
    if streams and (direct := _visiting_helpers(step, n_state, chip)) and _fits(direct, chip):
        return direct
    routed = (_route_once(step, n_state, largest_part(chip), seed) for seed in range(_SEEDS))
    # A swap among conditional gates would move the qubits only in some shots.
    if not (candidates := [own for own in routed if not _swaps_on_condition(own)]):
        raise ValueError(
            "A gate inside an if_test joins qubits that the chip cannot keep side by side. Use "
            "one-qubit gates there, or fewer couplings."
        )
    return min(candidates, key=lambda c: (c.count_ops().get("swap", 0), c.num_qubits, c.depth()))


def _fits(step: QuantumCircuit, chip: Graph) -> bool:
    return any(embeddings(step.num_qubits, gate_qubits(step), chip))


def _visiting_helpers(step: QuantumCircuit, n_state: int, chip: Graph) -> QuantumCircuit | None:
    """The step with each helper beside some state qubit, which others swap with to reach it.

    A helper is busy being measured and reset for most of a step, so a swap through it has to wait.
    It would also carry part of the state, and a twin could not trace it out.
    """
    gates = gate_qubits(step)
    among_state = [qubits for qubits in gates if max(qubits) < n_state]
    users = {max(qubits): min(qubits) for qubits in gates if min(qubits) < n_state <= max(qubits)}
    graph, options = _graph(n_state, among_state), []
    if not rx.is_connected(graph):
        return None
    distances = rx.distance_matrix(graph)[list(users.values())]
    for nodes in islice(_matches(graph, chip), _PLACES):
        # Each free qubit that is next to a state qubit has room for one helper.
        beside = {node: qubit for qubit, own in enumerate(nodes) for node in chip.neighbors(own)}
        hosts = [qubit for node, qubit in beside.items() if node not in nodes]
        if len(hosts) >= len(users):
            rows, picks = linear_sum_assignment(costs := distances[:, hosts])
            options.append((costs[rows, picks].sum(), [hosts[pick] for pick in picks]))
    if not options:
        return None
    host_of, circuit = dict(zip(users, min(options)[1], strict=True)), step.copy_empty_like()
    for op in walk(step):
        user, helper = min(op.qubits), max(op.qubits)
        host = host_of[helper] if users.get(helper) == user else user
        swaps = (
            [] if host == user else list(pairwise(rx.dijkstra_shortest_paths(graph, user)[host]))
        )
        for pair in swaps:
            circuit.swap(*pair)
        circuit.append(op.source.operation, [host if q == user else q for q in op.qubits], op.bits)
        for pair in reversed(swaps):
            circuit.swap(*pair)
    return circuit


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
    used = _used(routed).union(homes)
    graph = _graph(len(region), filter(used.issuperset, region.edge_list()))
    # Helpers are reset before their next use, so it does not matter where they end up.
    for component in filter(used.issuperset, rx.connected_components(graph)):
        nodes = sorted(component)
        moves = {
            nodes.index(e): nodes.index(h) for e, h in zip(ends, homes, strict=True) if e in nodes
        }
        for a, b in rx.graph_token_swapper(graph.subgraph(nodes), moves, _TRIALS, seed):
            routed.swap(nodes[a], nodes[b])
    return _compact(routed, homes)
