"""What a stream takes, and how it is split into jobs that keep within the limits."""

import math
from dataclasses import replace
from itertools import pairwise

from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.costs import GATE_BYTES, VALUE_BYTES
from qrc_circuits.backends.device.price import (
    MAX_JOB_SECONDS,
    START_WEIGHT,
    Job,
    instruction_load,
    job_price,
    total_seconds,
)
from qrc_circuits.backends.device.streaming.series import StreamedSeries
from qrc_circuits.backends.ibm.jobs import JobLimits
from qrc_circuits.checks import require_memory

_BYTES_PER_REPLY_BIT = 4  # while the client decodes it
_FEWER_SHOTS = "Use fewer shots or reservoirs, or a shorter washout."


class StreamCosts:
    """Prices the jobs of one streamed series."""

    def __init__(self, series: StreamedSeries, device: Device) -> None:
        self._series, program = series, series.program
        steps = [template.circuit for template in program.templates]
        turns = [[steps[number] for number in turn] for turn in program.turns]
        self.two_qubit_gates = max(sum(s.num_nonlocal_gates() for s in turn) for turn in turns)
        self._weight = sum(max(map(instruction_load, turn)) for turn in turns)
        self._bytes = GATE_BYTES * sum(map(len, steps))
        self._values = sum(step.num_parameters for step in steps)
        self._bits = sum(step.num_clbits for step in steps)
        self._step_seconds = sum(program.lanes[turn[0]].patch.seconds for turn in program.turns)
        used = [qubit for lane in program.lanes for qubit in lane.patch.qubits]
        self._fixed_seconds = len(turns) * (device.repetition_delay + device.longest("reset", used))

    def split(self, limits: JobLimits, workload: int = 0) -> list[Job]:
        """As few equal jobs as keep within ``limits``, after a trial unless they are as cheap."""
        series, program = self._series, self._series.program
        if program.draws > 1:  # each job has as many rows, so more jobs would only cost more
            limits = replace(limits, seconds=MAX_JOB_SECONDS)
        least = max(
            program.shots * self._bits / limits.reply_bits,
            program.draws * self._values * VALUE_BYTES / limits.upload_bytes,
        )
        count = math.ceil(len(series) * least)
        while True:
            count = min(max(count, 1), len(series))
            cuts = [len(series) * number // count for number in range(count + 1)]
            jobs = [Job(workload, start, stop, 0.0) for start, stop in pairwise(cuts)]
            if count > 1:  # a time point that is too large alone would be so in every job
                self._require_room(self._loads(Job(workload, cuts[-1] - 1, cuts[-1], 0.0)), limits)
            loads = [self._loads(job) for job in jobs]
            excess = max(load[name] / getattr(limits, name) for load in loads for name in load)
            if excess <= 1 or count == len(series):
                break
            count = math.ceil(count * excess)
        for load in loads:
            self._require_room(load, limits)
        jobs = [
            replace(job, seconds=job_price(load["seconds"]))
            for job, load in zip(jobs, loads, strict=True)
        ]
        largest = max(zip(jobs, loads, strict=True), key=lambda pair: pair[1]["two_qubit_gates"])[0]
        trial = self.priced(replace(largest, trial=True))
        return [trial, *jobs] if total_seconds(jobs) > 2 * trial.seconds or count > 1 else jobs

    def priced(self, job: Job) -> Job:
        """The job with its price."""
        return replace(job, seconds=job_price(self._loads(job)["seconds"]))

    def _loads(self, job: Job) -> dict[str, float]:
        """What a job counts towards each of the limits."""
        rows, steps = self._series.paths(job)[0].times.shape
        shots, turns = rows * self._series.shots(job), len(self._series.program.turns)
        return {
            "reply_bits": shots * steps * self._bits,
            "executions": shots * turns,
            "instructions": rows * (turns * START_WEIGHT + steps * self._weight),
            "two_qubit_gates": steps * self.two_qubit_gates,
            "upload_bytes": steps * (self._bytes + rows * self._values * VALUE_BYTES),
            "seconds": shots * (self._fixed_seconds + steps * self._step_seconds),
        }

    def _require_room(self, loads: dict[str, float], limits: JobLimits) -> None:
        for name, load in loads.items():
            if load > (limit := MAX_JOB_SECONDS if name == "seconds" else getattr(limits, name)):
                raise ValueError(
                    f"One time point and its washout need {load:,.0f} {name.replace('_', ' ')}, "
                    f"and a job may hold {limit:,.0f}. {_FEWER_SHOTS}"
                )
        require_memory(_BYTES_PER_REPLY_BIT * loads["reply_bits"], "A job's reply", _FEWER_SHOTS)
