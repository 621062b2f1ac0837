"""Filling a chip with a bank of different reservoirs, one patch for each reservoir and basis."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TypeAlias

import numpy as np
import rustworkx as rx
from qiskit import QuantumCircuit
from qiskit.transpiler import PassManager, Target

from qrc_circuits.backends.device import layout
from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.layout import Patch
from qrc_circuits.backends.device.placement import MAX_READOUT_ERROR, choose_patches, working_graph
from qrc_circuits.backends.device.routing import gate_wires, route, wires
from qrc_circuits.backends.device.streaming import instructions
from qrc_circuits.circuits.streams import NotStreamableError, Tap, needed_axes, stream_step
from qrc_circuits.physics.bases import measurement_bases
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import Observables

_SHORTEST_WAIT = 2  # ticks

Shape: TypeAlias = tuple[int, int, frozenset[tuple[int, ...]]]
"""A step's number of qubits and of state qubits, and the pairs that its gates couple."""


@dataclass(frozen=True, eq=False)
class Lane:
    """One reservoir of a bank, read in one basis on a patch of its own.

    Attributes
    ----------
    reservoir, basis
        The reservoir's number, and the Pauli label of what is measured, with I for nothing.
    turn
        Lanes of one turn share a circuit. There is more than one only if the chip is too small.
    crosstalk
        For each position of the patch, how often a step of other lanes measures its neighbours.
    """

    reservoir: int
    basis: str
    turn: int
    patch: Patch
    taps: Sequence[Tap]
    crosstalk: Sequence[int]

    @cached_property
    def positions(self) -> dict[int, int]:
        """For each outcome bit, the position in the patch at which it is measured."""
        step = self.patch.step
        pairs = zip(step.data, wires(step), strict=True)
        return {step.find_bit(op.clbits[0]).index: wire[0] for op, wire in pairs if op.clbits}


def require_streamable(
    models: Sequence[ReservoirModel], observables: Observables, device: Device, trotter_steps: int
) -> None:
    """Raise ``NotStreamableError`` if ``pack`` would. It is much quicker."""
    for model in models:
        for basis in _bases(model, observables):
            _step(model, basis, device, trotter_steps, 1)


def pack(
    models: Sequence[ReservoirModel],
    observables: Observables,
    device: Device,
    trotter_steps: int,
    *,
    decoupling: bool,
) -> list[Lane]:
    """Place every reservoir and basis, in as few turns as the working qubits allow."""
    wanted = [(n, basis) for n, model in enumerate(models) for basis in _bases(model, observables)]
    if decoupling:
        device.require_decoupling()
    with layout.compiling_for(device):
        if not device.is_chip:
            return [
                _alone(models[number], number, basis, turn, device, trotter_steps)
                for turn, (number, basis) in enumerate(wanted)
            ]
        chip = _chip(device, id(device.target))
        routed = [chip.route(models[n], basis, trotter_steps) for n, basis in wanted]
        sizes = [models[number].n_state_qubits for number, _ in wanted]
        shapes = [_shape(step, size) for (step, _), size in zip(routed, sizes, strict=True)]
        lanes = []
        for at, (turn, qubits) in enumerate(chip.place(shapes)):
            (step, taps), decoupled = routed[at], range(sizes[at] if decoupling else 0)
            patch = chip.patch(layout.with_resets(step, sizes[at]), qubits, list(decoupled))
            lanes.append(Lane(*wanted[at], turn, patch, taps, ()))
    turns = [[lane for lane in lanes if lane.turn == turn] for turn in range(len(lanes))]
    together = {old: new for turn in turns if turn for old, new in chip.side_by_side(turn).items()}
    return [together[lane] for lane in lanes]


def least_gain(lanes: Sequence[Lane]) -> float:
    """The least by which a tap magnifies the shot noise, or 1 if one does not."""
    return max(1.0, min(tap.gain for lane in lanes for tap in lane.taps))


def neighbours(device: Device, qubit: int) -> set[int]:
    """The qubits that share a coupler with one, whether or not it works."""
    return _chip(device, id(device.target)).neighbours[qubit]


def _bases(model: ReservoirModel, observables: Observables) -> list[str]:
    paulis = model.check_observables(observables).paulis
    if not any(pauli.strip("I") for pauli in paulis):
        raise NotStreamableError(
            "The observables are constants. Give one that is not the identity."
        )
    return [needed_axes(basis, paulis) for basis in measurement_bases(paulis)]


def _step(
    model: ReservoirModel, basis: str, device: Device, trotter_steps: int, helpers: int
) -> tuple[QuantumCircuit, list[Tap]]:
    step, taps = stream_step(model, trotter_steps, basis, helpers=helpers)
    step = layout.narrowed(step, model.n_state_qubits)
    if not device.measures_mid_circuit:
        raise NotStreamableError(
            f"{device.name} cannot measure in the middle of a circuit, as a stream must. Choose a "
            "device such as fake_kingston or ibm_kingston, or use protocol='replay'."
        )
    resets = step.num_qubits > model.n_state_qubits or "reset" in step.count_ops()
    if resets and not any(name in device.target for name in instructions.RESETS):
        raise NotStreamableError(
            f"{device.name} has no reset instruction, and this stream resets a qubit or a helper "
            "at every step. Choose a device that has one, such as fake_kingston or ibm_kingston."
        )
    return step, taps


def _alone(
    model: ReservoirModel, number: int, basis: str, turn: int, device: Device, trotter_steps: int
) -> Lane:
    """A lane on a simulator, where one helper keeps the circuit narrow."""
    step, taps = _step(model, basis, device, trotter_steps, 1)
    layout.require_room(device, step, device.target.num_qubits or step.num_qubits)
    patch = layout.on_simulator(layout.with_resets(step, model.n_state_qubits), device)
    return Lane(number, basis, turn, patch, taps, [0] * step.num_qubits)


def _shape(step: QuantumCircuit, n_state: int) -> Shape:
    pairs = frozenset(tuple(sorted(wire)) for wire in gate_wires(step) if len(wire) == 2)
    return step.num_qubits, n_state, pairs


@lru_cache(maxsize=4)
def _chip(device: Device, calibration: int) -> "_Chip":
    """Banks of one shape get the same places, so a chip keeps them until its next calibration."""
    return _Chip(device)


class _Chip:
    """One calibration of a device, with all that has been worked out for it."""

    def __init__(self, device: Device) -> None:
        self._device, self._target = device, device.target  # held, so that its id stays its own
        self._graph = working_graph(device)
        self._misreading = instructions.usual_misreading(device)
        self._dead = frozenset(np.flatnonzero(self._misreading > MAX_READOUT_ERROR).tolist())
        nodes = [node for node in self._graph.node_indices() if self._graph[node] not in self._dead]
        self._graph = self._graph.subgraph(nodes)
        self._room = max(map(len, rx.connected_components(self._graph)), default=0)
        self._places: dict[tuple[Shape, int, frozenset[int]], list[tuple[int, ...]]] = {}
        self._translators: dict[tuple[int, ...], tuple[Target, PassManager]] = {}
        self.neighbours: list[set[int]] = [set() for _ in range(device.target.num_qubits)]
        for a, b in device.target.build_coupling_map() or ():
            self.neighbours[a].add(b)
            self.neighbours[b].add(a)

    def route(
        self, model: ReservoirModel, basis: str, trotter_steps: int
    ) -> tuple[QuantumCircuit, list[Tap]]:
        """A step that fits the couplers, with a helper for each qubit if there is room."""
        n_state = model.n_state_qubits
        step, taps = _step(model, basis, self._device, trotter_steps, n_state)
        if step.num_qubits > self._room:
            helpers = max(self._room - n_state, 1)
            step, taps = _step(model, basis, self._device, trotter_steps, helpers)
        layout.require_room(self._device, step, self._room)
        return route(step, n_state, self._graph), taps

    def place(self, shapes: Sequence[Shape]) -> list[tuple[int, tuple[int, ...]]]:
        """A turn and the qubits for each of ``shapes``. Large shapes choose first."""
        waiting: dict[Shape, list[int]] = {}
        for at in sorted(range(len(shapes)), key=lambda at: -shapes[at][0]):
            waiting.setdefault(shapes[at], []).append(at)
        placed, turn = {}, 0
        while any(waiting.values()):
            taken = self._dead
            for shape, queue in waiting.items():
                for qubits in self._free_places(shape, len(queue), taken):
                    placed[queue.pop(0)] = turn, qubits
                    taken |= set(qubits)
            if taken == self._dead:
                raise ValueError(
                    f"No working qubits of {self._device.name} fit this reservoir. Use fewer "
                    "qubits or couplings, or another device."
                )
            turn += 1
        return [placed[at] for at in range(len(shapes))]

    def _free_places(
        self, shape: Shape, count: int, taken: frozenset[int]
    ) -> list[tuple[int, ...]]:
        if (shape, count, taken) not in self._places:
            width, n_state, pairs = shape
            outline = QuantumCircuit(width)
            for pair in sorted(pairs) * 2:
                outline.cz(*pair)
            self._places[shape, count, taken] = choose_patches(
                outline, 0, n_state, self._device, count, taken=taken, misreading=self._misreading
            )
        return self._places[shape, count, taken]

    def patch(self, step: QuantumCircuit, qubits: tuple[int, ...], decoupled: list[int]) -> Patch:
        """A routed step on these qubits, with the errors of the measurements that it uses."""
        if qubits not in self._translators:
            target = self._device.restrict(qubits, instructions.MID_CIRCUIT)
            self._translators[qubits] = target, layout.translator(target)
        target, translator = self._translators[qubits]
        native = instructions.with_quick_instructions(translator.run(step), target)
        patch = layout.scheduled_patch(native, self._device, qubits, target, decoupled)
        errors = patch.readout_errors.copy()
        for op, (position, *_) in zip(native.data, wires(native), strict=True):
            if op.clbits:
                errors[position] = instructions.misreading(self._device, op.name, qubits[position])
        return replace(patch, readout_errors=errors)

    def side_by_side(self, lanes: Sequence[Lane]) -> dict[Lane, Lane]:
        """The lanes of one circuit, each waiting for the slowest and disturbed by the others."""
        seconds = max(lane.patch.seconds for lane in lanes)
        pulses = Counter(
            lane.patch.qubits[wire[0]]
            for lane in lanes
            for op, wire in zip(lane.patch.step.data, wires(lane.patch.step), strict=True)
            if instructions.measures(op.name)
        )
        together = {}
        for lane in lanes:
            qubits, step = lane.patch.qubits, lane.patch.step.copy()
            wait, tick = seconds - lane.patch.seconds, self._target.dt
            if tick and round(wait / tick) >= _SHORTEST_WAIT:
                step.delay(round(wait / tick), step.qubits, "dt")
            elif wait and not tick:
                step.delay(wait, step.qubits, "s")
            others = (self.neighbours[qubit] - set(qubits) for qubit in qubits)
            crosstalk = [sum(pulses[qubit] for qubit in near) for near in others]
            patch = replace(lane.patch, step=step, seconds=seconds)
            together[lane] = replace(lane, patch=patch, crosstalk=crosstalk)
        return together
