"""Splitting a run into jobs, pricing them and checking them. IBM's client checks none of this."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.exceptions import QiskitError
from qiskit_ibm_runtime.executor_sampler.prepare import prepare
from qiskit_ibm_runtime.options_models import SamplerOptions
from qiskit_ibm_runtime.utils import validate_isa_circuits

from qrc_circuits.backends.ibm.device import Device
from qrc_circuits.backends.ibm.program import Program
from qrc_circuits.backends.ibm.routing import wires
from qrc_circuits.checks import Floats, real_number
from qrc_circuits.circuits.windows import Windows, value_columns

JOB_OVERHEAD = 2.0
"""Seconds that IBM charges for loading a job."""

MAX_ANGLE = 1e6
"""Radians. A larger angle comes from inputs that were not scaled."""

MAX_JOB_SECONDS = 3 * 3600
# What each instruction counts towards IBM's limit per qubit, and what starting a circuit does.
_WEIGHTS = {"rz": 1, "delay": 1, "sx": 2, "x": 2, "measure": 10, "reset": 17, "barrier": 0}
_TWO_QUBIT_WEIGHT, _START_WEIGHT = 5, 50
# Bounds on the encoded size of an instruction and of a parameter, from encoding real circuits.
_GATE_BYTES, _TWIRLED_GATE_BYTES = 20, 250
_VALUE_BYTES, _TWIRLED_PARAMETER_BYTES = 11, 2000


@dataclass(frozen=True)
class JobLimits:
    """The most that one job may hold. IBM changes its limits from time to time.

    Parameters
    ----------
    executions
        Circuits times shots.
    instructions
        Weighted control instructions on any one qubit, over all the job's circuits.
    two_qubit_gates
        In any one circuit.
    upload_bytes
        The estimated size of the request.
    seconds
        Not IBM's: smaller jobs lose less when one fails. A single time point may take longer.
    """

    executions: float = 10_000_000
    instructions: float = 26_800_000
    two_qubit_gates: float = 5_000_000
    upload_bytes: float = 32_000_000
    seconds: float = 60.0

    def __post_init__(self) -> None:
        for field in fields(self):
            real_number(f"The job limit {field.name}", getattr(self, field.name), 0)


@dataclass(frozen=True)
class Job:
    """Time points ``start`` up to ``stop`` of one reservoir, and their price in device seconds."""

    reservoir: int
    start: int
    stop: int
    seconds: float


class Costs:
    """What a program's circuits take, as a function of the window's length."""

    def __init__(self, program: Program, device: Device) -> None:
        self._program = program
        circuit = program.circuit(program.turns[0], 1)
        self.two_qubit_gates = sum(op.name != "barrier" and len(op.qubits) == 2 for op in circuit)
        self._values = circuit.num_parameters
        self._bytes = len(circuit) * _GATE_BYTES
        if program.twirling == "measure":
            self._bytes += self._values * _TWIRLED_PARAMETER_BYTES
        self._step_seconds = max(patch.seconds for patch in program.patches)
        if program.twirling == "gates" and device.is_chip:
            circuit = _twirled(circuit, program)
            self._bytes = len(circuit) * _TWIRLED_GATE_BYTES
            self._step_seconds = circuit.estimate_duration(device.target)
        used = [qubit for patch in program.patches for qubit in patch.qubits]
        ends = sum(device.duration(name, used) for name in ("reset", "sx", "measure"))
        self._fixed_seconds = device.repetition_delay + ends
        weights = np.zeros(circuit.num_qubits)
        for op, wire in zip(circuit.data, wires(circuit), strict=True):
            weights[list(wire)] += _WEIGHTS.get(op.name, _TWO_QUBIT_WEIGHT)
        self._weight = float(weights.max())

    def seconds(self, lengths: Any) -> Floats:
        """IBM's formula for one draw: executions × (repetition delay + reset + circuit)."""
        executions = self._program.shots_per_draw * len(self._program.turns)
        return np.asarray(executions * (self._fixed_seconds + lengths * self._step_seconds))

    def halves(self, job: Job, windows: Windows) -> list[Job]:
        """Two jobs that share the time points of one."""
        middle = (job.start + job.stop) // 2
        spans = [(job.start, middle), (middle, job.stop)]
        return [self._job(job.reservoir, windows, start, stop) for start, stop in spans]

    def _job(self, reservoir: int, windows: Windows, start: int, stop: int) -> Job:
        seconds = float(self.seconds(windows.lengths[start:stop]).sum())
        return Job(reservoir, start, stop, job_price(seconds))

    def split(self, windows: Windows, limits: JobLimits, reservoir: int = 0) -> list[Job]:
        """Cut the time points into consecutive jobs that each keep within ``limits``."""
        program, lengths = self._program, windows.lengths
        turns = len(program.turns)
        _require("two-qubit gates", self.two_qubit_gates * lengths.max(), limits.two_qubit_gates)
        loads = {
            "executions": np.full(lengths.shape, turns * program.shots_per_draw),
            "instructions": turns * program.twirls * (_START_WEIGHT + self._weight * lengths),
            "upload_bytes": turns * _VALUE_BYTES * self._values * lengths,
            "seconds": self.seconds(lengths),
        }
        points = np.column_stack([load.sum(axis=1) for load in loads.values()]).astype(float)
        caps = np.array([getattr(limits, name) for name in loads], dtype=float)

        def uploads(sent: set[int]) -> Floats:
            return np.array([0, 0, turns * self._bytes * sum(sent), 0])

        jobs: list[Job] = []
        start, total = 0, np.zeros(4)
        sent: set[int] = set()
        for time, point in enumerate(points):
            own = set(lengths[time].tolist())
            if time > start and (total + point + uploads(sent | own) > caps).any():
                jobs.append(self._job(reservoir, windows, start, time))
                start, total, sent = time, np.zeros(4), set()
            if time == start:
                hard = [*caps[:3], MAX_JOB_SECONDS]
                for name, load, cap in zip(loads, point + uploads(own), hard, strict=True):
                    _require(name.replace("_", " "), load, cap)
            total, sent = total + point, sent | own
        return [*jobs, self._job(reservoir, windows, start, len(points))]


def job_price(running_seconds: float) -> float:
    """The price of a job whose shots take so long. Like IBM, round it up to whole seconds."""
    return float(math.ceil(JOB_OVERHEAD + running_seconds))


def total_seconds(jobs: Sequence[Job]) -> float:
    """The price of some jobs."""
    return math.fsum(job.seconds for job in jobs)


def validate(program: Program, windows: Windows, device: Device) -> None:
    """Refuse gates that the device lacks, qubits that have died and angles that mean nothing."""
    check_angles(program, windows)
    for turn in program.turns:
        circuit = program.circuit(turn, 1)
        try:
            validate_isa_circuits([circuit], device.target)
        except QiskitError as error:
            raise ValueError(
                f"The circuits do not fit {device.name}: {error.message.split('. ')[0]}. Plan the "
                "run again, in a new folder."
            ) from error
        for name, wire in {(op.name, w) for op, w in zip(circuit, wires(circuit), strict=True)}:
            if (
                device.is_chip
                and name not in ("barrier", "delay")
                and device.error(name, wire) >= 1
            ):
                raise ValueError(
                    f"{name} on qubits {wire} of {device.name} has stopped working since this run "
                    "chose its qubits. Wait for the next calibration, or start in a new folder."
                )


def check_angles(program: Program, windows: Windows) -> None:
    """Refuse inputs that make a rotation's angle huge or not finite."""
    step = program.patches[0].step
    values = windows.values[..., value_columns(step.parameters, program.model.n_inputs)]
    largest = dict(zip(step.parameters, np.abs(values).max(axis=(0, 1, 2)), strict=True))
    for angle in {op.params[0] for op in step.data if op.is_parameterized()}:
        reach = sum(abs(complex(angle.gradient(p))) * float(largest[p]) for p in angle.parameters)
        if not reach <= MAX_ANGLE:
            raise ValueError(
                f"The inputs turn a qubit by up to {reach:.3g} radians, and the limit is "
                f"{MAX_ANGLE:.0e}. Scale them to about [0, 1]."
            )


def _twirled(circuit: QuantumCircuit, program: Program) -> QuantumCircuit:
    """The template that the Sampler makes of a circuit, whose gates run in aligned layers."""
    options = SamplerOptions(**program.sampler_options())
    prepared, _ = prepare([(circuit, np.zeros(circuit.num_parameters))], options)
    return prepared.items[0].circuit


def _require(what: str, load: float, limit: float) -> None:
    if load > limit:
        raise ValueError(
            f"One time point needs {load:,.0f} {what}, and a job may hold {limit:,.0f}. Use fewer "
            "shots, draws or slices, or a shorter window."
        )
