"""A patch's step as a simulator runs it, with noise from the calibration of just its qubits.

It is the model that Aer builds for a device, which takes Aer seconds per patch, with an error on
each reset added.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, reduce

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Instruction
from qiskit.quantum_info import Kraus, SuperOp, average_gate_fidelity

from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.patch import Patch
from qrc_circuits.backends.noise_models import as_rotations
from qrc_circuits.checks import Floats
from qrc_circuits.circuits.angles import flips_in
from qrc_circuits.circuits.measurement import turn_to_z
from qrc_circuits.circuits.step import READ_LABEL
from qrc_circuits.circuits.windows import flip_probabilities
from qrc_circuits.physics.instructions import ROTATIONS
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.pauli_basis import PAULIS, support, transfer_matrix
from qrc_circuits.physics.walker import walk

_AXES = {"rx": "X", "ry": "Y", "rz": "Z", "p": "Z"}
_PARITY = np.array([[1.0, 1.0], [1.0, -1.0]])


def wires(circuit: QuantumCircuit) -> list[tuple[int, ...]]:
    """The qubits of each instruction, as numbers."""
    return [op.qubits for op in walk(circuit)]


def noisy_step(
    patch: Patch, model: ReservoirModel, device: Device, reset_error: float
) -> QuantumCircuit:
    """The patch's step with a Kraus map after each gate, wait and reset."""

    def noise(gate: Instruction, wire: tuple[int, ...]) -> Instruction | None:
        if gate.name == "reset":
            return flip("X", reset_error)
        return _noise(device, gate, tuple(patch.qubits[position] for position in wire))

    return simulated_step(patch, model, noise)


def simulated_step(
    patch: Patch,
    model: ReservoirModel,
    noise: Callable[[Instruction, tuple[int, ...]], Instruction | None] = lambda *_: None,
) -> QuantumCircuit:
    """The patch's step with each instruction's ``noise``, and with sampled flips averaged."""
    circuit, chances = patch.step.copy_empty_like(), flip_probabilities(model)
    circuit.global_phase = 0
    # What a helper suffers while it waits for its opening reset is wiped out by that reset.
    opening: dict[int, str] = {}
    for op, wire in zip(patch.step.data, wires(patch.step), strict=True):
        for position in wire if op.name != "delay" else ():
            opening.setdefault(position, op.name)
    unused = {(position,) for position, name in opening.items() if name == "reset"}
    for op, wire in zip(patch.step.data, wires(patch.step), strict=True):
        if op.label == READ_LABEL:
            _append_read(circuit, wire)
        if op.name == "barrier" or (op.name == "delay" and wire in unused):
            continue
        unused.discard(wire)
        if op.is_parameterized():
            _append_as_rotations(circuit, op.operation, wire, chances)
        elif op.name != "delay":
            circuit.append(op, copy=False)
        if (error := noise(op.operation, wire)) is not None:
            circuit.append(error, wire, copy=False)
    return circuit


def readout_maps(patch: Patch, device: Device) -> Floats:
    """Shape (qubit, 2, 2): how measuring turns the true (1, ⟨P⟩) into the observed one.

    It covers the gates that turn X or Y into Z, and misreading.
    """
    maps, positions = np.empty((len(patch.basis), 2, 2)), patch.positions
    for qubit, axis in support(patch.basis).items():
        turn = np.eye(4)
        for op in turn_to_z(axis, device.one_qubit_gates).data:
            turn = transfer_matrix([op.matrix]) @ turn
            error = _noise(device, op.operation, (patch.qubits[positions[qubit]],))
            if error is not None:
                turn = transfer_matrix(error.params) @ turn
        zero, one = patch.readout_errors[positions[qubit]]
        misreading = _PARITY @ np.array([[1 - zero, one], [zero, 1 - one]]) @ _PARITY / 2
        maps[qubit] = misreading @ turn[np.ix_([0, 3], [0, "IXYZ".index(axis)])]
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
    circuit.barrier(range(len(positions)), label=READ_LABEL)
    for pair in reversed(swaps):
        circuit.swap(*pair)


def _append_as_rotations(
    circuit: QuantumCircuit, gate: Instruction, wire: Sequence[int], flip_chances: Floats
) -> None:
    """Append a gate that follows the inputs or a sampled flip, in the form that simulators take."""
    if gate.name not in ROTATIONS:
        alone = as_rotations(gate)
        for op, own in zip(alone.data, wires(alone), strict=True):
            place = [wire[position] for position in own]
            if op.is_parameterized():
                _append_as_rotations(circuit, op.operation, place, flip_chances)
            else:
                circuit.append(op.operation, place)
        return
    (angle,) = gate.params
    if flips := flips_in(angle.parameters):
        angle = angle.bind(dict.fromkeys(flips, 0.0))
    for sampled in flips:
        circuit.append(flip(_AXES[gate.name], flip_chances[sampled.index]), wire)
    circuit.append(type(gate)(angle), wire)


def _noise(device: Device, gate: Instruction, qubits: tuple[int, ...]) -> Instruction | None:
    """The noise after a gate or a wait. As on Aer, a measurement has only its readout error."""
    seconds, error = device.duration(gate.name, qubits), device.error(gate.name, qubits)
    if gate.name == "delay":
        seconds, error = gate.duration * (device.target.dt if gate.unit == "dt" else 1.0), 0.0
    if gate.name in ("measure", "kraus") or not (seconds or error):
        return None
    lifetimes = tuple(map(tuple, device.lifetimes[list(qubits)].tolist()))
    return _decay_and_depolarizing(seconds, error, lifetimes)


@lru_cache(maxsize=64)
def flip(axis: str, probability: float) -> Instruction:
    """The channel that applies a Pauli with this probability."""
    pauli = PAULIS["IXYZ".index(axis)]
    operators = [math.sqrt(1 - probability) * PAULIS[0], math.sqrt(probability) * pauli]
    return Kraus(operators).to_instruction()


@lru_cache(maxsize=8192)
def _decay_and_depolarizing(
    seconds: float, error: float, lifetimes: tuple[tuple[float, float], ...]
) -> Instruction:
    """Decay for so long, and as much depolarizing as makes up a gate's listed ``error``."""
    decay = reduce(SuperOp.expand, (_decay(t1, t2, seconds) for t1, t2 in lifetimes))
    fidelity, size = average_gate_fidelity(decay), 2 ** len(lifetimes)
    strength = size * max(error - (1 - fidelity), 0.0) / max(size * fidelity - 1, 1e-12)
    strength = min(strength, 1.0)
    identity = np.eye(size).ravel()
    depolarizing = (1 - strength) * np.eye(size**2) + strength * np.outer(identity, identity) / size
    return Kraus(SuperOp(depolarizing).compose(decay)).to_instruction()


def _decay(t1: float, t2: float, seconds: float) -> SuperOp:
    excited, coherent = math.exp(-seconds / t1), math.exp(-seconds / t2)
    matrix = np.diag([1, coherent, coherent, excited])
    matrix[0, 3] = 1 - excited
    return SuperOp(matrix)
