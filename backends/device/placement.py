"""Choosing good qubits from a chip's calibration."""

from collections import Counter
from collections.abc import Collection
from itertools import islice

import numpy as np
import rustworkx as rx
from qiskit import QuantumCircuit
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import csc_array

from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.routing import embeddings, gate_wires, wires
from qrc_circuits.checks import Floats, Integers

# Past these errors a coupler or a qubit counts as dead.
MAX_COUPLER_ERROR, MAX_GATE_ERROR, MAX_READOUT_ERROR = 0.1, 0.05, 0.3

_MAX_EMBEDDINGS, _MAX_CANDIDATES, _MAX_NODES = 20_000, 1500, 50


def working_graph(device: Device) -> "rx.PyGraph[int, None]":
    """The qubits and couplers that work. A node's payload is its qubit's number."""
    graph: rx.PyGraph[int, None] = rx.PyGraph(multigraph=False)
    nodes = {
        qubit: graph.add_node(qubit)
        for qubit, lifetimes in enumerate(device.lifetimes)
        if not np.isnan(lifetimes).any()
        if device.error(device.pulse_gate, (qubit,)) <= MAX_GATE_ERROR
        if device.error("measure", (qubit,)) <= MAX_READOUT_ERROR
    }
    for a, b in np.argwhere(_coupler_errors(device) <= MAX_COUPLER_ERROR):
        if a in nodes and b in nodes:
            graph.add_edge(nodes[a], nodes[b], None)
    return graph


def choose_patches(
    step: QuantumCircuit,
    n_measured: int,
    n_state: int,
    device: Device,
    wanted: int,
    *,
    taken: Collection[int] = (),
    misreading: Floats | None = None,
) -> list[tuple[int, ...]]:
    """Find up to ``wanted`` disjoint places for ``step``, best first.

    The number of patches sets the price, so it comes first, and their summed error second. The
    qubits in ``taken`` are left out. ``misreading`` replaces each qubit's error in ``measure``.
    """
    chip = _without(working_graph(device), taken)
    if misreading is None:
        misreading = device.readout_errors.mean(axis=1)
    chosen: list[tuple[float, tuple[int, ...]]] = []
    # A second pass finds more only where the first could not look through every embedding.
    while len(chosen) < wanted:
        places = np.array(list(islice(embeddings(step, chip), _MAX_EMBEDDINGS)))
        if not places.size:
            break
        errors = _errors(step, n_measured, n_state, device, places, misreading)
        picks = _pack(places, errors, wanted - len(chosen))
        chosen += [(errors[pick], tuple(places[pick].tolist())) for pick in picks]
        chip = _without(chip, set(places[picks].ravel()))
    return [qubits for _, qubits in sorted(chosen)]


def _without(chip: "rx.PyGraph[int, None]", qubits: Collection[int]) -> "rx.PyGraph[int, None]":
    if not qubits:
        return chip
    return chip.subgraph([node for node in chip.node_indices() if chip[node] not in qubits])


def _coupler_errors(device: Device) -> Floats:
    errors = np.ones((device.target.num_qubits,) * 2)
    for gate in (gate for gate in device.gates if gate not in device.one_qubit_gates):
        for pair in device.places(gate):
            errors[pair] = min(errors[pair], device.error(gate, pair))
    return np.minimum(errors, errors.T)


def _errors(
    step: QuantumCircuit,
    n_measured: int,
    n_state: int,
    device: Device,
    places: Integers,
    readout: Floats,
) -> Floats:
    """A rough chance of an error in one step at each place, good enough to rank them."""
    target, couplers = device.target, _coupler_errors(device)
    qubits = range(target.num_qubits)
    gates = np.array([device.error(device.pulse_gate, (qubit,)) for qubit in qubits])
    decay = 1 / (4 * device.lifetimes[:, 0]) + 1 / (2 * device.lifetimes[:, 1])
    resets = Counter(
        w[0] for op, w in zip(step.data, wires(step), strict=True) if op.name == "reset"
    )
    idle = (1 + max(resets.values(), default=0)) * device.longest("reset", qubits)

    total = idle * decay[places[:, :n_state]].sum(axis=1)
    for wire, count in Counter(gate_wires(step)).items():
        where = places[:, wire]
        total += count * gates[where].sum(axis=1)
        if len(wire) == 2:
            total += count * couplers[where[:, 0], where[:, 1]]
    # A helper's reset is a measurement too. Readout errors count for less than the others, as they
    # do not act on the reservoir's state at every step.
    measured = places[:, [*range(n_measured), *range(n_state, places.shape[1])]]
    return np.asarray(total + readout[measured].sum(axis=1) / 4)


def _pack(places: Integers, errors: Floats, wanted: int) -> list[int]:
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
