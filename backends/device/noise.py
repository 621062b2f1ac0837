"""A patch's step as a simulator runs it, with noise from the calibration of just its qubits.

It is the model that Aer builds for a device, which takes Aer seconds per patch, with an error on
each reset added.
"""

import math
from collections.abc import Sequence
from functools import lru_cache, reduce

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Instruction
from qiskit.quantum_info import Kraus, SuperOp, average_gate_fidelity

from qrc_circuits.backends.device import instructions
from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.options import Assumptions
from qrc_circuits.backends.device.patch import Patch
from qrc_circuits.backends.engines.sampling import misreading_map
from qrc_circuits.checks import Floats
from qrc_circuits.circuits.angles import flips_in
from qrc_circuits.circuits.measurement import turn_to_z
from qrc_circuits.circuits.windows import flip_probabilities
from qrc_circuits.physics.instructions import IDLE, READ
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.pauli_basis import PAULIS, support, transfer_matrix
from qrc_circuits.physics.walker import Operation, walk

_AXES = {"rx": "X", "ry": "Y", "rz": "Z", "p": "Z"}


def noisy_step(
    patch: Patch, model: ReservoirModel, device: Device, assumed: Assumptions
) -> QuantumCircuit:
    """The patch's step with a channel after each gate, wait and reset.

    A Pauli flip that the device would sample acts as its average.
    """
    step = disturbed_step(patch, model.n_state_qubits, device, assumed)
    chances = flip_probabilities(model)
    circuit = step.copy_empty_like()
    for op in walk(step):
        if op.name == READ:
            _append_read(circuit, op.qubits)
        elif op.source.is_parameterized():
            _append_averaged(circuit, op, chances)
        elif op.name not in IDLE:
            circuit.append(op.source, copy=False)
        qubits = tuple(patch.qubits[position] for position in op.qubits)
        if op.name == "reset":
            circuit.append(flip("X", assumed.reset_error), op.source.qubits, copy=False)
        elif (error := _noise(device, op.source.operation, qubits)) is not None:
            circuit.append(error, op.source.qubits, copy=False)
    return circuit


def disturbed_step(
    patch: Patch, n_state: int, device: Device, assumed: Assumptions
) -> QuantumCircuit:
    """The patch's step in instructions that simulators know, beginning with its helpers' resets.

    In a stream, each measurement or reset also dephases the model's qubits next to it.
    """
    circuit, qubits = patch.step.copy_empty_like(), patch.qubits
    kept = 1 - assumed.measurement_dephasing if patch.read is None else 1

    def dephase(position: int, pulses: int) -> None:
        if position < n_state and (lost := 1 - kept**pulses):
            circuit.append(flip("Z", lost / 2), [position], copy=False)

    # Where one instruction measures and resets, a helper was last reset in the step before.
    for helper in range(n_state, len(qubits)):
        circuit.reset(helper)
    for op in walk(patch.step):
        circuit.append(op.source, copy=False)
        if op.name in instructions.READOUT_PULSES:
            for neighbour in sorted(device.neighbours[qubits[op.qubits[0]]] & set(qubits)):
                dephase(qubits.index(neighbour), 1)
    for position, pulses in enumerate(patch.crosstalk):
        dephase(position, pulses)
    return instructions.with_standard_instructions(circuit)


def confusion(errors: Floats) -> Floats:
    """The chance of each outcome (row) at each level, from those of misreading |0⟩ and |1⟩."""
    zero, one = errors
    return np.array([[1 - zero, one], [zero, 1 - one]])


def readout_maps(patch: Patch, device: Device) -> Floats:
    """Shape (qubit, 2, 2): how measuring turns the true (1, ⟨P⟩) into the observed one.

    It covers the gates that turn X or Y into Z, and misreading.
    """
    maps = np.empty((len(patch.basis), 2, 2))
    for qubit, axis in support(patch.basis).items():
        rotation, position = np.eye(4), patch.positions[qubit]
        for op in turn_to_z(axis, device.one_qubit_gates).data:
            rotation = transfer_matrix([op.matrix]) @ rotation
            if (error := _noise(device, op.operation, (patch.qubits[position],))) is not None:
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


def _noise(device: Device, gate: Instruction, qubits: tuple[int, ...]) -> Instruction | None:
    """The noise after a gate or a wait. As on Aer, a measurement has only its readout error."""
    if gate.name in ("barrier", "measure", "kraus"):
        return None
    seconds, error = device.duration(gate.name, qubits), device.error(gate.name, qubits)
    if gate.name == "delay":
        seconds, error = gate.duration * (device.target.dt if gate.unit == "dt" else 1.0), 0.0
    if not (seconds or error):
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
