"""The noise of one patch, from the calibration of just its qubits.

It is the model that Aer builds for a device, which takes Aer seconds per patch, with an error on
each reset added.
"""

import math
from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.quantum_info import Kraus, SuperOp, average_gate_fidelity

from qrc_circuits.backends.ibm.device import Device
from qrc_circuits.backends.ibm.layout import Patch
from qrc_circuits.backends.ibm.routing import wires
from qrc_circuits.checks import Floats
from qrc_circuits.circuits.windows import FLIPS
from qrc_circuits.physics.pauli_basis import PAULIS, support


def noisy_step(
    patch: Patch, device: Device, reset_error: float, flip_probability: float = 0.0
) -> QuantumCircuit:
    """The patch's step with a Kraus map after each gate, wait and reset.

    A sampled Pauli flip is replaced by its average, which has ``flip_probability``.
    """
    circuit = QuantumCircuit(len(patch.qubits))
    # What a helper suffers while it waits for its opening reset is wiped out by that reset.
    opening: dict[int, str] = {}
    for op, wire in zip(patch.step.data, wires(patch.step), strict=True):
        for position in wire if op.name != "delay" else ():
            opening.setdefault(position, op.name)
    unused = {(position,) for position, name in opening.items() if name == "reset"}
    for op, wire in zip(patch.step.data, wires(patch.step), strict=True):
        gate, qubits = op.operation, tuple(patch.qubits[position] for position in wire)
        if gate.name == "delay":
            if wire not in unused:
                circuit.append(_idle_noise(device, qubits[0], gate.duration), wire)
            continue
        unused.discard(wire)
        if op.is_parameterized():
            flips = [p for p in gate.params[0].parameters if p.vector.name == FLIPS]
            gate = type(gate)(gate.params[0].bind(dict.fromkeys(flips, 0.0)))
            for _ in flips:
                circuit.append(_flip("Z", flip_probability), wire)
        circuit.append(gate, wire)
        if gate.name == "reset":
            circuit.append(_flip("X", reset_error), wire)
        elif gate.name != "rz":  # which is a change of frame, and takes no time
            circuit.append(_gate_noise(device, gate.name, qubits), wire)
    return circuit


def readout_maps(patch: Patch, device: Device, basis: str) -> Floats:
    """Shape (qubit, 2, 2): how measuring turns the true (1, ⟨P⟩) into the observed one.

    It covers the gate that turns X or Y into Z, whose noise keeps to populations, and misreading.
    """
    parity = np.array([[1.0, 1.0], [1.0, -1.0]])
    maps = np.empty((len(basis), 2, 2))
    for qubit, axis in support(basis).items():
        zero, one = patch.readout_errors[qubit]
        outcomes = np.array([[1 - zero, one], [zero, 1 - one]])
        if axis != "Z":
            kraus = _gate_noise(device, "sx", (patch.qubits[qubit],)).params
            outcomes = outcomes @ (np.abs(kraus) ** 2).sum(axis=0)
        maps[qubit] = parity @ outcomes @ parity / 2
    return maps


@lru_cache(maxsize=64)
def _flip(axis: str, probability: float) -> Any:
    pauli = PAULIS["IXYZ".index(axis)]
    return _instruction(
        Kraus([math.sqrt(1 - probability) * PAULIS[0], math.sqrt(probability) * pauli])
    )


def _idle_noise(device: Device, qubit: int, ticks: int) -> Any:
    return _decay_and_depolarizing(ticks * device.target.dt, 0.0, _lifetimes(device, [qubit]))


def _gate_noise(device: Device, gate: str, qubits: tuple[int, ...]) -> Any:
    seconds = getattr(device.target[gate][qubits], "duration", None) or 0.0
    return _decay_and_depolarizing(seconds, device.error(gate, qubits), _lifetimes(device, qubits))


def _lifetimes(device: Device, qubits: Sequence[int]) -> tuple[tuple[float, float], ...]:
    """T1 and T2 of each qubit."""
    listed = device.target.qubit_properties
    return tuple((listed[qubit].t1, listed[qubit].t2) for qubit in qubits)


@lru_cache(maxsize=8192)
def _decay_and_depolarizing(
    seconds: float, error: float, lifetimes: tuple[tuple[float, float], ...]
) -> Any:
    """Decay for so long, and as much depolarizing as makes up a gate's listed ``error``."""
    decay = reduce(SuperOp.expand, (_decay(t1, t2, seconds) for t1, t2 in lifetimes))
    fidelity, size = average_gate_fidelity(decay), 2 ** len(lifetimes)
    strength = size * max(error - (1 - fidelity), 0.0) / max(size * fidelity - 1, 1e-12)
    strength = min(strength, 1.0)
    identity = np.eye(size).ravel()
    depolarizing = (1 - strength) * np.eye(size**2) + strength * np.outer(identity, identity) / size
    return _instruction(SuperOp(depolarizing).compose(decay))


def _decay(t1: float, t2: float, seconds: float) -> SuperOp:
    t2 = min(t2, 2 * t1)  # calibrations can break this bound
    excited, coherent = math.exp(-seconds / t1), math.exp(-seconds / t2)
    matrix = np.diag([1, coherent, coherent, excited])
    matrix[0, 3] = 1 - excited
    return SuperOp(matrix)


def _instruction(channel: Any) -> Any:
    return Kraus(channel).to_instruction()
