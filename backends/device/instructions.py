"""Measuring and resetting within a circuit: the quick instructions, and how often each misreads.

Beside ``measure`` and ``reset``, a device may list a quicker pair whose names end in ``_2``, and
``measure_reset``, a reset that reports what it found. None of them is control flow.
"""

from collections.abc import Sequence

import numpy as np
from qiskit import QuantumCircuit
from qiskit.transpiler import Target

from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.checks import Floats
from qrc_circuits.physics.walker import walk

# Each list is in order of preference.
MEASURE_RESETS = ("measure_reset_2", "measure_reset")
MEASURES = ("measure_2", "measure")
RESETS = ("reset_2", "reset")
QUICK = (*MEASURE_RESETS, MEASURES[0], RESETS[0])

READOUT_PULSES = (*MEASURE_RESETS, *MEASURES, *RESETS)
"""The instructions that measure a qubit. A reset does too, and then flips it if it found |1⟩."""

MAX_READOUT_ERROR = 0.3
"""Past this a qubit's readout counts as dead. A dead one tosses a coin, and so lists about 0.5."""


def with_quick_instructions(step: QuantumCircuit, target: Target) -> QuantumCircuit:
    """Use the target's quickest measurements and resets, and one instruction for both if it can.

    The step is repeated, so a helper's last measurement is followed by its opening reset.
    """

    def best(names: Sequence[str], qubits: tuple[int, ...]) -> str | None:
        return next((name for name in names if target.instruction_supported(name, qubits)), None)

    ops = list(walk(step))
    names = {at: best(RESETS, op.qubits) for at, op in enumerate(ops) if op.name == "reset"}
    for at, op in enumerate(ops):
        if op.name == "measure":
            once_round = (*range(at + 1, len(ops)), *range(at + 1))
            following = next(k for k in once_round if op.qubits[0] in ops[k].qubits)
            names[at] = best(MEASURES, op.qubits)
            if ops[following].name == "reset" and (both := best(MEASURE_RESETS, op.qubits)):
                names[at], names[following] = both, None
    circuit = step.copy_empty_like()
    for at, op in enumerate(ops):
        if at not in names:
            circuit.append(op.source, copy=False)
        elif names[at]:
            circuit.append(target.operation_from_name(names[at]), op.qubits, op.bits)
    return circuit


def misreading(device: Device, name: str, qubit: int) -> Floats:
    """The chance that one of the ``READOUT_PULSES`` misreads |0⟩, and |1⟩.

    An instruction that lists no error has that of the measurement whose pulse it sends:
    ``measure_2`` if its name ends in ``_2``, and otherwise ``measure``.
    """
    for listed in (name, "measure_2" if name.endswith("_2") else name):
        if (
            listed in QUICK
            and listed in device.target
            and (error := device.error(listed, (qubit,)))
        ):
            return np.full(2, error)
    return np.array(device.readout_errors[qubit])


def has_dead_readout(device: Device, name: str, qubit: int) -> bool:
    """Whether this instruction, or the plain ``measure``, no longer tells |0⟩ from |1⟩."""
    error = max(misreading(device, name, qubit).mean(), device.error("measure", (qubit,)))
    return bool(error > MAX_READOUT_ERROR)
