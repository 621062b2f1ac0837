"""A patch's step as a simulator runs it, with the noise of just its qubits.

The calibration gives each gate and wait its decay and depolarizing. That is the model which Aer
builds for a device, and which takes Aer seconds per patch. ``assumptions.py`` has the rest.

``disturbed_step`` writes into the step what a noise model cannot hold. ``noisy_step`` then adds a
channel after each instruction, for the twin, and ``local.py`` has Aer add the same ones.
"""

import math
from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qiskit import QuantumCircuit
from qiskit.circuit import Instruction
from qiskit.circuit.library import RZGate
from qiskit.quantum_info import Kraus, Operator, SuperOp, average_gate_fidelity

from qrc_circuits.backends.device import instructions
from qrc_circuits.backends.device.assumptions import Assumptions
from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.patch import Patch
from qrc_circuits.backends.engines.sampling import misreading_map
from qrc_circuits.checks import Floats
from qrc_circuits.circuits.angles import flips_in
from qrc_circuits.circuits.conditions import is_marker
from qrc_circuits.circuits.measurement import turn_to_z
from qrc_circuits.circuits.windows import flip_probabilities
from qrc_circuits.circuits.writer import kraus_instruction
from qrc_circuits.physics.instructions import IDLE, READ, standard_gates
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.pauli_basis import PAULIS, support, transfer_matrix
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
    step = disturbed_step(patch, model.n_state_qubits, device, assumed)
    chances, failures = flip_probabilities(model), reset_failures(patch, device, assumed)
    circuit = step.copy_empty_like()
    for op in walk(step):
        if op.name == READ:
            _append_read(circuit, op.qubits)
        elif op.source.is_parameterized():
            _append_averaged(circuit, op, chances)
        elif op.name not in IDLE or is_marker(op.source):
            circuit.append(op.source, copy=False)
        qubits = tuple(patch.qubits[position] for position in op.qubits)
        if op.name == "reset":
            circuit.append(flip("X", failures[op.qubits[0]]), op.source.qubits, copy=False)
        elif (error := _noise(device, assumed, op.source.operation, qubits)) is not None:
            circuit.append(error, op.source.qubits, copy=False)
    return circuit


def reset_failures(patch: Patch, device: Device, assumed: Assumptions) -> list[float]:
    """For each position, the chance that its reset leaves |1⟩."""
    resets = (*instructions.RESETS, *instructions.MEASURE_RESETS)
    names = {op.qubits[0]: op.name for op in walk(patch.step) if op.name in resets}
    return [
        assumed.reset_failure(device, names.get(position, "reset"), qubit)
        for position, qubit in enumerate(patch.qubits)
    ]


def disturbed_step(
    patch: Patch, n_state: int, device: Device, assumed: Assumptions
) -> QuantumCircuit:
    """The patch's step in instructions that simulators know, with what disturbs it.

    A qubit turns about Z while it waits, and a gate's own angle is too large or small. In a stream,
    each measurement or reset also dephases the model's qubits next to it.
    """
    circuit, qubits = patch.step.copy_empty_like(), patch.qubits

    def dephase(position: int, pulses: int) -> None:
        if patch.streams and position < n_state and (lost := 1 - assumed.coherence_kept**pulses):
            circuit.append(flip("Z", lost / 2), [position], copy=False)

    # Where one instruction measures and resets, a helper was last reset in the step before.
    for helper in range(n_state, len(qubits)):
        circuit.reset(helper)
    for op in walk(patch.step):
        gate, on = op.source.operation, tuple(qubits[position] for position in op.qubits)
        if op.name in _BY_ANGLE and (excess := assumed.over_rotation(device, op.name, on)):
            circuit.append(type(gate)(gate.params[0] * (1 + excess), *gate.params[1:]), op.qubits)
        else:
            circuit.append(op.source, copy=False)
        if op.name == "delay" and (detuning := assumed.detuning(device, *on)):
            turn = RZGate(detuning * _wait(device, gate), label=_DETUNED)
            circuit.append(turn, op.qubits, copy=False)
        if op.name in instructions.READOUT_PULSES:
            for neighbour in sorted(device.neighbours[on[0]] & set(qubits)):
                dephase(qubits.index(neighbour), 1)
    for position, pulses in enumerate(patch.crosstalk):
        dephase(position, pulses)
    return instructions.with_standard_instructions(circuit)


def excess_turn(name: str, excess: float) -> NDArray[np.complex128]:
    """What follows a gate that has no angle, if it turns too far: the gate to that power."""
    return np.asarray(Operator(standard_gates()[name]).power(excess).data)


def confusion(errors: Floats) -> Floats:
    """The chance of each outcome (row) at each level, from those of misreading |0⟩ and |1⟩."""
    zero, one = errors
    return np.array([[1 - zero, one], [zero, 1 - one]])


def readout_maps(patch: Patch, device: Device, assumed: Assumptions) -> Floats:
    """Shape (qubit, 2, 2): how measuring turns the true (1, ⟨P⟩) into the observed one.

    It covers the gates that turn X or Y into Z, and misreading. If they turn too far, a little of
    ⟨Z⟩ is also seen as ⟨P⟩, and that is left out.
    """
    maps = np.empty((len(patch.basis), 2, 2))
    for qubit, axis in support(patch.basis).items():
        rotation, position = np.eye(4), patch.positions[qubit]
        for op in turn_to_z(axis, device.one_qubit_gates).data:
            rotation = transfer_matrix([op.matrix]) @ rotation
            error = _noise(device, assumed, op.operation, (patch.qubits[position],))
            if error is not None:
                rotation = transfer_matrix(error.params) @ rotation
        misreading = misreading_map(confusion(patch.readout_errors[position]))
        maps[qubit] = misreading @ rotation[np.ix_([0, 3], [0, "IXYZ".index(axis)])]
    return maps


def _append_read(circuit: QuantumCircuit, positions: Sequence[int]) -> None:
    """Simulators read the first qubits, so perfect swaps bring those there and take them back."""
    holders, swaps = list(range(circuit.num_qubits)), []
    for home, position in enumerate(positions):
        if (now := holders.index(position)) != home:
            holders[home], holders[now] = holders[now], holders[home]
            swaps.append((home, now))
    for pair in swaps:
        circuit.swap(*pair)
    circuit.barrier(range(len(positions)), label=READ)
    for pair in reversed(swaps):
        circuit.swap(*pair)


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
    device: Device, assumed: Assumptions, gate: Instruction, qubits: tuple[int, ...]
) -> Instruction | None:
    """The noise after a gate or a wait. As on Aer, a measurement has only its readout error."""
    if gate.name in ("barrier", "measure", "kraus") or gate.label == _DETUNED:
        return None
    seconds, error = device.duration(gate.name, qubits), device.error(gate.name, qubits)
    if gate.name == "delay":
        seconds, error = _wait(device, gate), 0.0
    if not (seconds or error):
        return None
    excess = 0.0 if gate.params else assumed.over_rotation(device, gate.name, qubits)
    lifetimes = tuple(map(tuple, device.lifetimes[list(qubits)].tolist()))
    return _channel(gate.name, excess, seconds, error, lifetimes)


def _wait(device: Device, delay: Instruction) -> float:
    """Its seconds."""
    return float(delay.duration * (device.target.dt if delay.unit == "dt" else 1.0))


@lru_cache(maxsize=1024)
def flip(axis: str, probability: float) -> Instruction:
    """The channel that applies a Pauli with this probability."""
    sizes = np.sqrt([1 - probability, probability])
    return kraus_instruction(sizes[:, None, None] * PAULIS[[0, "IXYZ".index(axis)]])


@lru_cache(maxsize=8192)
def _channel(name: str, excess: float, *calibration: Any) -> Instruction:
    """A gate's decay and depolarizing, after which it turns on by the share ``excess``."""
    operators = _decay_and_depolarizing(*calibration)
    return kraus_instruction(excess_turn(name, excess) @ operators if excess else operators)


@lru_cache(maxsize=8192)
def _decay_and_depolarizing(
    seconds: float, error: float, lifetimes: tuple[tuple[float, float], ...]
) -> NDArray[np.complex128]:
    """Kraus operators: decay for so long, and as much depolarizing as makes up ``error``."""
    decay = reduce(SuperOp.expand, (_decay(t1, t2, seconds) for t1, t2 in lifetimes))
    fidelity, size = average_gate_fidelity(decay), 2 ** len(lifetimes)
    strength = size * max(error - (1 - fidelity), 0.0) / max(size * fidelity - 1, 1e-12)
    strength = min(strength, 1.0)
    identity = np.eye(size).ravel()
    depolarizing = (1 - strength) * np.eye(size**2) + strength * np.outer(identity, identity) / size
    return np.array(Kraus(SuperOp(depolarizing).compose(decay)).data)


def _decay(t1: float, t2: float, seconds: float) -> SuperOp:
    excited, coherent = math.exp(-seconds / t1), math.exp(-seconds / t2)
    matrix = np.diag([1, coherent, coherent, excited])
    matrix[0, 3] = 1 - excited
    return SuperOp(matrix)
