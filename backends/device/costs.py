"""What replaying windows takes, and how a run is split into jobs that keep within the limits."""

from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit_ibm_runtime.executor_sampler.prepare import prepare
from qiskit_ibm_runtime.options_models import SamplerOptions

from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.price import (
    MAX_JOB_SECONDS,
    START_WEIGHT,
    Job,
    instruction_load,
    job_price,
)
from qrc_circuits.backends.device.program import Program
from qrc_circuits.backends.ibm.jobs import JobLimits
from qrc_circuits.checks import Floats
from qrc_circuits.circuits.windows import Windows
from qrc_circuits.physics.stages import Read

# Bounds on the encoded size of an instruction and of a parameter, from encoding real circuits.
GATE_BYTES, _TWIRLED_GATE_BYTES = 20, 250
VALUE_BYTES, _TWIRLED_PARAMETER_BYTES = 11, 2000


class Costs:
    """What a program's circuits take, as a function of the window's length."""

    def __init__(self, program: Program, device: Device) -> None:
        self._program = program
        turn = program.turns[0]
        self.two_qubit_gates = sum(program.patch(view).step.num_nonlocal_gates() for view in turn)
        circuits = [template.circuit for template in program.templates(turn)]
        self._values = max(circuit.num_parameters for circuit in circuits)
        self._bytes = max(map(len, circuits)) * GATE_BYTES
        self._weight = max(map(instruction_load, circuits))
        if program.twirling == "measure":
            self._bytes += self._values * _TWIRLED_PARAMETER_BYTES
        self._step_seconds = max(patch.seconds for patch in program.patches)
        if program.twirling == "gates" and device.is_calibrated:
            # A last step that stops at a Read is short, so a whole one is put before it.
            length = 2 if Read() in program.model.step else 1
            twirled = _twirled(program.circuit(turn, length), program)
            self._bytes = len(twirled) * _TWIRLED_GATE_BYTES
            self._step_seconds = twirled.estimate_duration(device.target)
        used = [qubit for patch in program.patches for qubit in patch.qubits]
        ends = sum(device.longest(name, used) for name in ("reset", device.pulse_gate, "measure"))
        self._fixed_seconds = device.repetition_delay + ends

    def seconds(self, lengths: Any) -> Floats:
        """IBM's formula for one draw: executions × (repetition delay + reset + circuit)."""
        executions = self._program.shots_per_draw * len(self._program.turns)
        return np.asarray(executions * (self._fixed_seconds + lengths * self._step_seconds))

    def job(self, workload: int, windows: Windows, start: int, stop: int) -> Job:
        """The job of some time points, with its price."""
        seconds = float(self.seconds(windows.lengths[start:stop]).sum())
        return Job(workload, start, stop, job_price(seconds))

    def split(self, windows: Windows, limits: JobLimits, workload: int = 0) -> list[Job]:
        """Cut the time points into consecutive jobs that each keep within ``limits``."""
        program, lengths = self._program, windows.lengths
        turns = len(program.turns)
        _require("two-qubit gates", self.two_qubit_gates * lengths.max(), limits.two_qubit_gates)
        loads = {
            "executions": np.full(lengths.shape, turns * program.shots_per_draw),
            "instructions": turns * program.twirls * (START_WEIGHT + self._weight * lengths),
            "upload_bytes": turns * VALUE_BYTES * self._values * lengths,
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
                jobs.append(self.job(workload, windows, start, time))
                start, total, sent = time, np.zeros(4), set()
            if time == start:
                hard = [*caps[:3], MAX_JOB_SECONDS]
                for name, load, cap in zip(loads, point + uploads(own), hard, strict=True):
                    _require(name.replace("_", " "), load, cap)
            total, sent = total + point, sent | own
        return [*jobs, self.job(workload, windows, start, len(points))]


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
