"""Choosing good qubits from a chip's calibration."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress, islice, permutations
from typing import NamedTuple, TypeAlias

import numpy as np
import rustworkx as rx
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import block_array, csc_array, eye_array

from qrc_circuits.backends.device import instructions
from qrc_circuits.backends.device.assumptions import MEASUREMENT_DEPHASING
from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.options import LAYOUT
from qrc_circuits.backends.device.routing import Graph, embeddings
from qrc_circuits.checks import Floats, Integers

# Past these errors a coupler or a qubit counts as dead.
MAX_COUPLER_ERROR, MAX_GATE_ERROR = 0.1, 0.05

_MAX_EMBEDDINGS, _MAX_CANDIDATES, _MAX_NODES = 20_000, 1500, 50

Place: TypeAlias = tuple[int, ...]
"""The chip's qubit for each position of a step."""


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


class _Candidate(NamedTuple):
    shape: Shape
    qubits: Place
    error: float


class Placer:
    """Ranks and shares out the working qubits of one calibration.

    A patch that ``streams`` is read by the device's quickest measurement, and its helpers disturb
    the state qubits of other patches that lie beside them. Version 1 of the ``layout`` overlooks
    that, and places one shape after another, the widest first.

    Attributes
    ----------
    graph
        The qubits and couplers that work. A node's payload is its qubit's number.
    places
        ``_places``, which remembers its answers.
    """

    def __init__(self, device: Device, streams: bool, layout: int = LAYOUT) -> None:
        offered = (name for name in instructions.QUICK if streams and name in device.target)
        measurements = [*(name for name in offered if "measure" in name), "measure"]
        qubits = range(device.target.num_qubits)
        self._gate_errors = np.array([device.error(device.pulse_gate, (q,)) for q in qubits])
        self._coupler_errors = _coupler_errors(device)
        self._misreading = np.mean(
            [instructions.misreading(device, measurements[0], q) for q in qubits], axis=1
        )
        self._decay_rates = 1 / (4 * device.lifetimes[:, 0]) + 1 / (2 * device.lifetimes[:, 1])
        self._reset_seconds = device.longest("reset", qubits)
        # A helper is measured and reset, and each flips a phase with half that chance.
        self._crosstalk = MEASUREMENT_DEPHASING * (streams and layout > 1)
        self._layout = layout
        self._neighbours = np.array([np.isin(qubits, list(device.neighbours[q])) for q in qubits])
        self.places = cache(self._places)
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

    def _places(self, shapes: tuple[Shape, ...]) -> dict[Shape, list[Place]]:
        """Places that share no qubit, for as many of ``shapes`` as fit. Each list is best first.

        The qubits that they fill set the price, so those come first, and their summed error second.
        """
        wanted, free = Counter(shapes), self.graph
        chosen: list[_Candidate] = []
        # A second pass finds more only where the first could not look through every embedding.
        while candidates := [own for shape in +wanted for own in self._candidates(shape, free)]:
            now = wanted
            if self._layout == 1:
                widest = max(candidates, key=lambda own: own.shape.width).shape
                candidates = [own for own in candidates if own.shape == widest]
                now = Counter({widest: wanted[widest]})
            picks = self._best_disjoint(candidates, now)
            chosen += picks
            wanted -= Counter(pick.shape for pick in picks)
            taken = {qubit for pick in picks for qubit in pick.qubits}
            free = free.subgraph([node for node in free.node_indices() if free[node] not in taken])
        states, helpers = self._roles(chosen)
        errors = self._crosstalk * (helpers.sum(axis=1) @ self._neighbours @ states)
        found: dict[Shape, list[Place]] = {}
        for at in np.argsort(errors + [pick.error for pick in chosen], kind="stable"):
            found.setdefault(chosen[at].shape, []).append(chosen[at].qubits)
        return found

    def _candidates(self, shape: Shape, free: Graph) -> list[_Candidate]:
        """The best places among ``free``, without those that only reorder the qubits of another."""
        found = list(islice(embeddings(shape.width, shape.gates, free), _MAX_EMBEDDINGS))
        errors = self._errors(shape, np.array(found, dtype=int).reshape(-1, shape.width))
        best: dict[object, _Candidate] = {}
        for at in np.argsort(errors, kind="stable"):
            helpers = found[at][shape.n_state :] if self._crosstalk else ()
            candidate = _Candidate(shape, tuple(found[at]), errors[at])
            best.setdefault((frozenset(found[at]), frozenset(helpers)), candidate)
        return list(best.values())[:_MAX_CANDIDATES]

    def _roles(self, candidates: Sequence[_Candidate]) -> Floats:
        """Shape (2, qubit, candidate): 1 where it has a state qubit, and where it has a helper."""
        roles = np.zeros((2, len(self._neighbours), len(candidates)))
        for at, (shape, qubits, _) in enumerate(candidates):
            roles[0, qubits[: shape.n_state], at] = roles[1, qubits[shape.n_state :], at] = 1
        return roles

    def _best_disjoint(
        self, candidates: Sequence[_Candidate], wanted: Counter[Shape]
    ) -> list[_Candidate]:
        """Solve the set-packing problem. A limit on nodes, unlike one on time, is repeatable.

        There is an unknown for each candidate, and one for each direction of each coupler, which
        must be 1 if it leads from the state qubit of one place to the helper of another.
        """
        if wanted.total() == 1:
            return [candidates[0]]
        states, helpers = self._roles(candidates)
        starts, ends = np.nonzero(self._neighbours)
        shapes = np.array([[own.shape == shape for own in candidates] for shape in wanted])
        matrix = block_array(
            [
                [csc_array(states + helpers), None],
                [csc_array(np.maximum(states[starts], helpers[ends])), -eye_array(len(starts))],
                [csc_array(shapes), None],
            ]
        )
        errors = np.array([own.error for own in candidates])
        widths = np.array([own.shape.width for own in candidates])
        scale = max(errors.max() + self._crosstalk, 1e-12)
        costs = errors / scale - (wanted.total() + 1) * widths / widths.min()
        solution = milp(
            np.append(costs, np.full(len(starts), self._crosstalk / scale)),
            integrality=np.arange(matrix.shape[1]) < len(candidates),
            bounds=Bounds(0, 1),
            constraints=LinearConstraint(
                matrix, ub=np.append(np.ones(len(states) + len(starts)), list(wanted.values()))
            ),
            options={"node_limit": _MAX_NODES},
        )
        picks = [] if solution.x is None else list(compress(candidates, solution.x > 0.5))
        return picks or [candidates[0]]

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


def _coupler_errors(device: Device) -> Floats:
    """Shape (qubit, qubit): the error of the best two-qubit gate, or 1 where there is none."""
    errors = np.ones((device.target.num_qubits,) * 2)
    for gate in device.entanglers:
        for pair in permutations(range(len(errors)), 2):
            errors[pair] = min(errors[pair], device.error(gate, pair))
    return np.minimum(errors, errors.T)
