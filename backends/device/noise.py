"""A patch's step as a simulator runs it, with the noise of just its qubits.

The calibration gives each gate and wait its decay and depolarizing. That is the model which Aer
builds for a device, and which takes Aer seconds per patch. ``assumptions.py`` has the rest.

``disturbed`` lists the step with what a noise model cannot hold. ``noisy_step`` then adds a channel
after each instruction, for the twin, and ``local.py`` has Aer add the same ones.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Instruction, Measure, Reset
from qiskit.circuit.library import RZGate
from qiskit.quantum_info import Operator
from qiskit.synthesis import synth_permutation_basic
from scipy.linalg import expm, logm

from qrc_circuits.backends.device.assumptions import Assumptions
from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.instructions import READOUT_PULSES
from qrc_circuits.backends.device.patch import Patch
from qrc_circuits.backends.engines.sampling import misreading_map
from qrc_circuits.checks import Complexes, Floats
from qrc_circuits.circuits.angles import flips_in
from qrc_circuits.circuits.conditions import is_marker
from qrc_circuits.circuits.measurement import turn_to_z
from qrc_circuits.circuits.windows import flip_probabilities
from qrc_circuits.circuits.writer import kraus_instruction
from qrc_circuits.physics.channels import fewest_kraus
from qrc_circuits.physics.instructions import IDLE, READ, standard_gates
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.pauli_basis import PAULIS, transfer_matrix
from qrc_circuits.physics.walker import Operation, walk

_AXES = {"rx": "X", "ry": "Y", "rz": "Z", "p": "Z"}
# The gates whose first parameter is the angle that a pulse turns them by.
_BY_ANGLE = ("rx", "ry", "r", "rxx", "ryy", "rzz", "rzx")
_DETUNED = "detuned"  # labels a turn that is no gate of the device, and has no error of its own


def noisy_step(
    patch: Patch, model: ReservoirModel, device: Device, assumed: Assumptions
) -> QuantumCircuit:
    """The patch's step with a channel after each gate, wait and reset.

    A Pauli flip that the device would sample acts as its average.
    """
    circuit, failures = patch.step.copy_empty_like(), reset_failures(patch, device, assumed)
    for op in disturbed(patch, model.n_state_qubits, device, assumed):
        item = op.source
        if op.name == READ:
            _append_read(circuit, op.qubits)
        elif item.is_parameterized():
            _append_averaged(circuit, op, flip_probabilities(model))
        elif op.name not in IDLE or is_marker(item):
            circuit.append(item, copy=False)
        qubits = tuple(patch.qubits[position] for position in op.qubits)
        if op.name == "reset":
            circuit.append(flip("X", failures[op.qubits[0]]), item.qubits, copy=False)
        elif error := _noise(device, assumed, item, qubits):
            circuit.append(CircuitInstruction(error, item.qubits), copy=False)
    return circuit


def reset_failures(patch: Patch, device: Device, assumed: Assumptions) -> list[float]:
    """For each position, the chance that its reset leaves |1⟩."""
    names = {op.qubits[0]: op.name for op in walk(patch.step) if "reset" in op.name}
    return [
        assumed.reset_failure(device, names.get(position, "reset"), qubit)
        for position, qubit in enumerate(patch.qubits)
    ]


def disturbed(
    patch: Patch, n_state: int, device: Device, assumed: Assumptions
) -> Iterator[Operation]:
    """The patch's step with what disturbs it, and only the plain ``measure`` and ``reset``.

    A qubit turns about Z while it waits, and a gate's own angle is too large or small. In a stream,
    each measurement or reset also dephases the model's qubits next to it.
    """
    qubits, wires = patch.qubits, patch.step.qubits

    def on(position: int, gate: Instruction) -> Operation:
        return Operation(gate.name, (position,), (), CircuitInstruction(gate, [wires[position]]))

    def dephased(position: int, pulses: int) -> Iterator[Operation]:
        if patch.streams and position < n_state and (lost := 1 - assumed.coherence_kept**pulses):
            yield on(position, flip("Z", lost / 2))

    # Where one instruction measures and resets, a helper was last reset in the step before.
    yield from (on(helper, Reset()) for helper in range(n_state, len(qubits)))
    for op in walk(patch.step):
        name, item, where = op.name, op.source, tuple(qubits[at] for at in op.qubits)
        if name in READOUT_PULSES:
            if op.bits:
                yield op._replace(name="measure", source=item.replace(operation=Measure()))
            if "reset" in name:
                yield on(op.qubits[0], Reset())
            for neighbour in sorted(device.neighbours[where[0]] & set(qubits)):
                yield from dephased(qubits.index(neighbour), 1)
        elif name in _BY_ANGLE:
            angle, *others = item.params
            angle *= 1 + assumed.over_rotation(device, name, where)
            yield op._replace(source=item.replace(params=[angle, *others]))
        else:
            yield op
        if name == "delay" and (detuning := assumed.detuning(device, *where)):
            yield on(op.qubits[0], RZGate(detuning * _wait(device, item), label=_DETUNED))
    for position, pulses in enumerate(patch.crosstalk):
        yield from dephased(position, pulses)


def excess_turn(name: str, excess: float) -> Complexes:
    """What follows a gate that has no angle, if it turns too far: the gate to that power."""
    return np.asarray(expm(excess * _logarithm(name)))


@cache
def _logarithm(name: str) -> Complexes:
    """Taken by way of the root, as the eigenvalue −1 has two."""
    return np.asarray(2 * logm(Operator(standard_gates()[name]).power(0.5).data))


def confusion(errors: Floats) -> Floats:
    """The chance of each outcome (row) at each level, from those of misreading |0⟩ and |1⟩."""
    zero, one = errors
    return np.array([[1 - zero, one], [zero, 1 - one]])


def readout_maps(patch: Patch, device: Device, assumed: Assumptions) -> Floats:
    """Shape (qubit, 2, 2): how measuring turns the true (1, ⟨P⟩) into the observed one.

    It covers the gates that turn X or Y into Z, and misreading. If they turn too far, a little of
    ⟨Z⟩ is also seen as ⟨P⟩, and that is left out.
    """
    maps = []
    for axis, position in zip(reversed(patch.basis), patch.positions, strict=True):
        rotation = np.eye(4)[:, [0, "IXYZ".index(axis)]]
        for item in turn_to_z(axis, device.one_qubit_gates):
            rotation = transfer_matrix([item.matrix]) @ rotation
            if error := _noise(device, assumed, item, (patch.qubits[position],)):
                rotation = transfer_matrix(error.params) @ rotation
        maps.append(misreading_map(confusion(patch.readout_errors[position])) @ rotation[[0, 3]])
    return np.array(maps)


def _append_read(circuit: QuantumCircuit, positions: Sequence[int]) -> None:
    """Simulators read the first qubits, so perfect swaps bring those there and take them back."""
    swaps = synth_permutation_basic(list(dict.fromkeys([*positions, *range(circuit.num_qubits)])))
    circuit.compose(swaps, inplace=True)
    circuit.barrier(range(len(positions)), label=READ)
    circuit.compose(swaps.inverse(), inplace=True)


def _append_averaged(circuit: QuantumCircuit, op: Operation, flip_chances: Floats) -> None:
    """Append a gate with parameters. Each sampled flip in an angle becomes a channel."""
    for part in op.parts():
        gate = part.source.operation
        if gate.is_parameterized() and (flips := flips_in(gate.params[0].parameters)):
            for sampled in flips:
                circuit.append(flip(_AXES[gate.name], flip_chances[sampled.index]), part.qubits)
            gate = type(gate)(gate.params[0].bind(dict.fromkeys(flips, 0.0)))
        circuit.append(gate, part.qubits)


def _noise(
    device: Device, assumed: Assumptions, item: CircuitInstruction, qubits: tuple[int, ...]
) -> Instruction | None:
    """The noise after a gate or a wait. As on Aer, a measurement has only its readout error."""
    name = item.name
    if name in ("barrier", "measure", "kraus") or item.label == _DETUNED:
        return None
    seconds, error = device.duration(name, qubits), device.error(name, qubits)
    if name == "delay":
        seconds, error = _wait(device, item), 0.0
    if not (seconds or error):
        return None
    excess = 0.0 if item.params else assumed.over_rotation(device, name, qubits)
    return _channel(name, excess, seconds, error, *(tuple(device.lifetimes[q]) for q in qubits))


def _wait(device: Device, delay: CircuitInstruction) -> float:
    """Its seconds. Waits are in ticks wherever the device has a clock."""
    return float(delay.params[0] * (device.target.dt or 1.0))


@lru_cache(maxsize=1024)
def flip(axis: str, probability: float) -> Instruction:
    """The channel that applies a Pauli with this probability."""
    sizes = np.sqrt([1 - probability, probability])
    return kraus_instruction(sizes[:, None, None] * PAULIS[[0, "IXYZ".index(axis)]])


@lru_cache(maxsize=8192)
def _channel(
    name: str, excess: float, seconds: float, error: float, *lifetimes: tuple[float, float]
) -> Instruction:
    """Decay for so long, after as much depolarizing as makes up ``error``.

    The gate then turns on by the share ``excess``.
    """
    decay = reduce(np.kron, [_decay(seconds, *own) for own in reversed(lifetimes)])
    size = 2 ** len(lifetimes)
    fidelity = (size + np.sum(abs(np.trace(decay, axis1=1, axis2=2)) ** 2)) / (size * (size + 1))
    strength = np.clip(size * (error + fidelity - 1) / max(size * fidelity - 1, 1e-12), 0, 1)
    chances = np.full((size**2, 1, 1), strength / size**2)
    chances[0] += 1 - strength
    depolarizing = np.sqrt(chances) * reduce(np.kron, [PAULIS] * len(lifetimes))
    kraus = fewest_kraus(np.concatenate(decay[:, None] @ depolarizing))
    return kraus_instruction(excess_turn(name, excess) @ kraus if excess else kraus)


def _decay(seconds: float, t1: float, t2: float) -> NDArray[Any]:
    """Kraus operators that leave exp(−t/T1) of |1⟩, and exp(−t/T2) of the coherence."""
    excited, coherent = math.exp(-seconds / t1), math.exp(-seconds / t2)
    dephased = math.sqrt(max(excited - coherent**2, 0))
    return np.array(
        [np.diag([1, coherent]), np.diag([0, dephased]), [[0, math.sqrt(1 - excited)], [0, 0]]]
    )
