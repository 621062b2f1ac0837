"""Jobs, and what each takes of a device's time and of the limits on a job.

A job is a few circuits. Each has so many *steps*, and runs once for each of its *rows* of parameter
values, with so many shots. The price follows IBM's formula:

    seconds = 2 + Σ_circuits rows · shots · (repetition delay + reset + steps · step's duration)
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from qiskit import QuantumCircuit

from qrc_circuits.physics.instructions import READ
from qrc_circuits.physics.walker import walk

JOB_OVERHEAD = 2.0
"""Seconds that are charged for loading a job."""

MAX_JOB_SECONDS = 3 * 3600

LEAST_TRANSFERS = 8
"""What a step with a condition counts at the least. A controller may send its bits together, and
a job holds an eighth as many transfers of many bits as of one."""

# Bounds on the encoded size of an instruction and of a value, from encoding real circuits.
GATE_BYTES, VALUE_BYTES = 20, 11

# What starting a circuit, and each instruction, counts towards IBM's limit on one qubit.
_START_WEIGHT, _TWO_QUBIT_WEIGHT = 50, 5
_WEIGHTS = {"rz": 1, "delay": 1, "sx": 2, "x": 2, "measure": 10, "reset": 17, "barrier": 0, READ: 0}
# IBM lists no weight for these, so each is counted as the instruction that it resembles.
_WEIGHTS |= {"measure_2": 10, "reset_2": 17, "measure_reset": 17, "measure_reset_2": 17}


@dataclass(frozen=True)
class Job:
    """Time points ``start`` up to ``stop`` of one workload, and their price in device seconds.

    A streamed job's circuits have at most ``steps``. A ``trial`` job runs one row of them for a
    few shots, only to learn whether the device takes it.
    """

    workload: int
    start: int
    stop: int
    seconds: float = 0.0
    steps: int | None = None
    trial: bool = False


@dataclass(frozen=True)
class Costs:
    """What one step of a program takes, summed over its turns.

    Attributes
    ----------
    turns, twirls
        Each row runs in a circuit for each turn, and each of those in so many random versions.
    two_qubit_gates
        In the fullest turn, as their limit holds for each circuit.
    instructions
        Weighted, on the busiest qubit.
    gate_bytes, values, bits
        The size of the step's gates, its number of parameters, and the outcomes that it keeps.
    step_seconds, shot_seconds
        The step's duration, and what a shot takes besides its steps.
    transfers
        The outcomes that are sent back to decide conditions.
    """

    turns: int
    twirls: int
    two_qubit_gates: int
    instructions: float
    gate_bytes: float
    values: int
    bits: int
    step_seconds: float
    shot_seconds: float
    transfers: int = 0

    def loads(self, sizes: Sequence[tuple[int, int]], shots: int) -> dict[str, float]:
        """What a job counts towards each limit, from the rows and the steps of its circuits."""
        circuit_steps = [steps for _, steps in sizes]
        rows = sum(rows for rows, _ in sizes)
        steps = sum(rows * steps for rows, steps in sizes)
        return {
            "reply_bits": shots * steps * self.bits,
            "executions": shots * rows * self.turns,
            "instructions": self.twirls
            * (rows * self.turns * _START_WEIGHT + steps * self.instructions),
            "two_qubit_gates": max(circuit_steps) * self.two_qubit_gates,
            "transfers": steps * self.transfers,
            "upload_bytes": sum(circuit_steps) * self.gate_bytes
            + steps * self.values * VALUE_BYTES,
            "seconds": shots * (rows * self.shot_seconds + steps * self.step_seconds),
        }


def job_price(running_seconds: float) -> float:
    """The price of a job whose shots take so long. Like IBM, round it up to whole seconds."""
    return float(math.ceil(JOB_OVERHEAD + running_seconds))


def total_seconds(jobs: Sequence[Job]) -> float:
    """The price of some jobs."""
    return math.fsum(job.seconds for job in jobs)


def instruction_load(circuit: QuantumCircuit) -> float:
    """What a circuit counts towards the limit on instructions, on its busiest qubit."""
    weights = np.zeros(circuit.num_qubits)
    for op in walk(circuit):
        weights[list(op.qubits)] += _WEIGHTS.get(op.name, _TWO_QUBIT_WEIGHT)
    return float(weights.max())
