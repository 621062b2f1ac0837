"""The noise of one patch, from the calibration of just its qubits."""

from functools import lru_cache
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.quantum_info import Kraus
from qiskit_aer.noise import QuantumError, pauli_error, thermal_relaxation_error
from qiskit_aer.noise.device import basic_device_gate_errors

from qrc_circuits.backends.ibm.device import Device
from qrc_circuits.backends.ibm.layout import Patch
from qrc_circuits.backends.ibm.routing import wires
from qrc_circuits.checks import Floats
from qrc_circuits.circuits.windows import FLIPS
from qrc_circuits.physics.observables import support


def noisy_step(
    patch: Patch, device: Device, reset_error: float, flip_probability: float = 0.0
) -> QuantumCircuit:
    """The patch's step with a Kraus map after each gate, wait and reset.

    A sampled Pauli flip is replaced by its average, which has ``flip_probability``.
    """
    errors = _gate_kraus(device, patch.qubits)
    circuit = QuantumCircuit(len(patch.qubits))
    for op, wire in zip(patch.step.data, wires(patch.step), strict=True):
        gate = op.operation
        if gate.name == "delay":
            circuit.append(_idle(device, patch.qubits[wire[0]], gate.duration), wire)
            continue
        if op.is_parameterized():
            flips = [p for p in gate.params[0].parameters if p.vector.name == FLIPS]
            gate = type(gate)(gate.params[0].bind(dict.fromkeys(flips, 0.0)))
            for _ in flips:
                circuit.append(_flip("Z", flip_probability), wire)
        circuit.append(gate, wire)
        if gate.name == "reset":
            circuit.append(_flip("X", reset_error), wire)
        elif (gate.name, wire) in errors:
            circuit.append(errors[gate.name, wire], wire)
    return circuit


def readout_maps(patch: Patch, device: Device, basis: str) -> Floats:
    """Shape (qubit, 2, 2): how measuring turns the true (1, ⟨P⟩) into the observed one.

    It covers the gate that turns X or Y into Z, whose noise keeps to populations, and misreading.
    """
    errors = _gate_kraus(device, patch.qubits)
    parity = np.array([[1.0, 1.0], [1.0, -1.0]])
    maps = np.empty((len(basis), 2, 2))
    for qubit, axis in support(basis).items():
        zero, one = patch.readout_errors[qubit]
        outcomes = np.array([[1 - zero, one], [zero, 1 - one]])
        if axis != "Z" and ("sx", (qubit,)) in errors:
            outcomes = outcomes @ (np.abs(errors["sx", (qubit,)].params) ** 2).sum(axis=0)
        maps[qubit] = parity @ outcomes @ parity / 2
    return maps


def flip_error(axis: str, probability: float) -> QuantumError:
    """A Pauli that strikes with this probability. After a reset, X leaves the qubit in |1⟩."""
    return pauli_error([(axis, probability), ("I", 1 - probability)])


@lru_cache(maxsize=64)
def _flip(axis: str, probability: float) -> Any:
    return Kraus(flip_error(axis, probability)).to_instruction()


@lru_cache(maxsize=256)
def _gate_kraus(device: Device, qubits: tuple[int, ...]) -> dict[tuple[str, tuple[int, ...]], Any]:
    errors = basic_device_gate_errors(target=device.restrict(qubits))
    return {(name, tuple(wire)): Kraus(error).to_instruction() for name, wire, error in errors}


@lru_cache(maxsize=4096)
def _idle(device: Device, qubit: int, ticks: int) -> Any:
    properties = device.target.qubit_properties[qubit]
    t2 = min(properties.t2, 2 * properties.t1)  # calibrations can break this bound
    error = thermal_relaxation_error(properties.t1, t2, ticks * device.target.dt)
    return Kraus(error).to_instruction()
