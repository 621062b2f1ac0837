"""IBM's quick instructions for measuring and resetting within a circuit, without control flow."""

from collections.abc import Sequence

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Measure, Reset
from qiskit.transpiler import Target

from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.routing import wires
from qrc_circuits.checks import Floats

# Each list is in order of preference.
MEASURE_RESETS = ("measure_reset_2", "measure_reset")
MEASURES = ("measure_2", "measure")
RESETS = ("reset_2", "reset")
MID_CIRCUIT = (*MEASURE_RESETS, MEASURES[0], RESETS[0])


def with_quick_instructions(step: QuantumCircuit, target: Target) -> QuantumCircuit:
    """Use the target's quickest measurements and resets, and one instruction for both if it can.

    The step is repeated, so a helper's last measurement is followed by its opening reset.
    """

    def best(names: Sequence[str], wire: tuple[int, ...]) -> str | None:
        return next((name for name in names if target.instruction_supported(name, wire)), None)

    data, used = list(step.data), wires(step)
    names = {}
    merged: set[int] = set()
    for at, (op, wire) in enumerate(zip(data, used, strict=True)):
        if op.name == "reset":
            names[at] = best(RESETS, wire)
        elif op.name == "measure":
            following = next(
                k for k in (*range(at + 1, len(data)), *range(at + 1)) if wire[0] in used[k]
            )
            names[at] = best(MEASURES, wire)
            if data[following].name == "reset" and (both := best(MEASURE_RESETS, wire)):
                names[at] = both
                merged.add(following)
    circuit = step.copy_empty_like()
    for at, op in enumerate(data):
        if at not in merged:
            operation = target.operation_from_name(names[at]) if at in names else op.operation
            circuit.append(operation, op.qubits, op.clbits, copy=False)
    return circuit


def with_standard_instructions(circuit: QuantumCircuit) -> QuantumCircuit:
    """The same circuit in ``measure`` and ``reset``, which are all that simulators know."""
    standard = circuit.copy_empty_like()
    for op in circuit.data:
        if op.name in (*MEASURES, *MEASURE_RESETS):
            standard.append(Measure(), op.qubits, op.clbits)
        if op.name in (*RESETS, *MEASURE_RESETS):
            standard.append(Reset(), op.qubits)
        if not measures(op.name):
            standard.append(op, copy=False)
    return standard


def measures(name: str) -> bool:
    """Whether an instruction sends a readout pulse, as a reset does too."""
    return name in (*MEASURES, *MEASURE_RESETS, *RESETS)


def misreading(device: Device, name: str, qubit: int) -> Floats:
    """The chance that an instruction misreads |0⟩, and |1⟩. If unlisted, it is ``measure``'s."""
    error = 0.0 if name == "measure" else device.error(name, (qubit,))
    return np.full(2, error) if error else np.array(device.readout_errors[qubit])


def usual_misreading(device: Device) -> Floats:
    """Each qubit's mean error in the measurement that a stream prefers on this device."""
    name = next(name for name in (*MEASURE_RESETS, *MEASURES) if name in device.target)
    qubits = range(device.target.num_qubits)
    return np.array([misreading(device, name, qubit).mean() for qubit in qubits])
