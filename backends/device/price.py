"""Jobs, with their price and their checks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from qiskit import QuantumCircuit

from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.routing import wires

JOB_OVERHEAD = 2.0
"""Seconds that IBM charges for loading a job."""

MAX_ANGLE = 1e6
"""Radians. A larger angle comes from inputs that were not scaled."""

MAX_JOB_SECONDS = 3 * 3600
START_WEIGHT = 50
"""What starting a circuit counts towards IBM's limit on instructions per qubit."""

_WEIGHTS = {"rz": 1, "delay": 1, "sx": 2, "x": 2, "measure": 10, "reset": 17, "barrier": 0}
# IBM lists no weight for these, so each is counted as the instruction that it resembles.
_WEIGHTS |= {"measure_2": 10, "reset_2": 17, "measure_reset": 17, "measure_reset_2": 17}
_TWO_QUBIT_WEIGHT = 5


@dataclass(frozen=True)
class Job:
    """Time points ``start`` up to ``stop`` of one workload, and their price in device seconds.

    A streamed job's circuits have at most ``steps``. A ``trial`` runs one of them for a few shots,
    only to learn whether the device takes it.
    """

    workload: int
    start: int
    stop: int
    seconds: float
    steps: int | None = None
    trial: bool = False


def job_price(running_seconds: float) -> float:
    """The price of a job whose shots take so long. Like IBM, round it up to whole seconds."""
    return float(math.ceil(JOB_OVERHEAD + running_seconds))


def total_seconds(jobs: Sequence[Job]) -> float:
    """The price of some jobs."""
    return math.fsum(job.seconds for job in jobs)


def instruction_load(circuit: QuantumCircuit) -> float:
    """What a circuit counts towards IBM's limit on instructions, on its busiest qubit."""
    weights = np.zeros(circuit.num_qubits)
    for op, wire in zip(circuit.data, wires(circuit), strict=True):
        weights[list(wire)] += _WEIGHTS.get(op.name, _TWO_QUBIT_WEIGHT)
    return float(weights.max())


def require_runnable(circuit: QuantumCircuit, device: Device) -> None:
    """Refuse instructions that the device lacks, or that have stopped working."""
    for name, wire in {(op.name, w) for op, w in zip(circuit, wires(circuit), strict=True)}:
        if name in ("barrier", "delay"):
            continue
        if not device.target.instruction_supported(name, wire):
            raise ValueError(
                f"The circuits do not fit {device.name}, which has no {name} on qubits {wire}. "
                "Plan the run again, in a new folder."
            )
        if device.error(name, wire) >= 1:
            raise ValueError(
                f"{name} on qubits {wire} of {device.name} has stopped working since this run "
                "chose its qubits. Wait for the next calibration, or start in a new folder."
            )


def require_sane_angle(radians: float) -> None:
    """Refuse inputs that make a rotation's angle huge or not finite."""
    if not radians <= MAX_ANGLE:
        raise ValueError(
            f"The inputs turn a qubit by up to {radians:.3g} radians, and the limit is "
            f"{MAX_ANGLE:.0e}. Scale them to about [0, 1]."
        )
