"""The replay protocol: each time point runs a window of recent inputs, and is then measured."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
from qiskit import QuantumCircuit
from qiskit.primitives import PrimitiveResult

from qrc_circuits.backends.device import local
from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.costs import Costs
from qrc_circuits.backends.device.price import Job, require_runnable, require_sane_angle
from qrc_circuits.backends.device.program import Program
from qrc_circuits.backends.device.workload import Counts, Measured, SamplerCall, Workload
from qrc_circuits.backends.simulation import Assumptions
from qrc_circuits.checks import Integers, require_memory
from qrc_circuits.circuits.angles import largest_angle
from qrc_circuits.circuits.step import count_parameters
from qrc_circuits.circuits.windows import Windows
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import Observables
from qrc_circuits.storage import read_archive, write_archive

_BYTES_PER_INSTRUCTION = 150


@dataclass(frozen=True, eq=False)
class Replay(Workload):
    """One reservoir's program and windows. Counts have the shape (time, draw, view, outcome)."""

    protocol = "replay"

    program: Program
    windows: Windows

    @property
    def models(self) -> list[ReservoirModel]:
        """The one reservoir."""
        return [self.program.model]

    @property
    def observables(self) -> Observables:
        """What is read from it."""
        return self.program.observables

    def validate(self, device: Device) -> None:
        """Refuse gates that the device lacks, qubits that have died and meaningless angles."""
        program, model = self.program, self.program.model
        rows = self.windows.values.reshape(-1, self.windows.values.shape[-1])
        if model.state_input is None:  # whose angles are all within a few turns
            step = program.patches[0].step
            require_sane_angle(largest_angle(step, count_parameters(model), rows))
        for turn in program.turns:
            for template in program.templates(turn):
                require_runnable(template.circuit, device)

    def cut(self, job: Job, device: Device, shorter: bool = True) -> list[Job]:
        """The two halves of a job's time points."""
        if job.stop - job.start == 1:
            return []
        costs, middle = Costs(self.program, device), (job.start + job.stop) // 2
        spans = [(job.start, middle), (middle, job.stop)]
        return [costs.job(job.workload, self.windows, start, stop) for start, stop in spans]

    def sampler_call(self, job: Job) -> SamplerCall:
        """A circuit for each length of window and each turn."""
        program, windows = self.program, self.windows[job.start : job.stop]
        pubs = [program.pub(turn, windows, length) for length, turn in self._order(windows)]
        return SamplerCall(pubs, program.shots_per_draw, program.sampler_options())

    def bound_circuits(self) -> list[QuantumCircuit]:
        """Every circuit with its values, in order of time point, draw and turn."""
        program, views, windows = self.program, self.program.views, self.windows
        size = sum(len(program.templates(turn)[0].circuit) for turn in program.turns)
        n_bytes = _BYTES_PER_INSTRUCTION * size * float(windows.lengths.sum())
        require_memory(n_bytes, "Binding every circuit", "Ask for fewer inputs at a time.")
        found = {}
        for length, turn in self._order(windows):
            circuit, rows = program.circuit(turn, length), program.arguments(turn, windows, length)
            registers = {
                f"basis{v}": {"read": views.read(v), "basis": views.basis(v)} for v in turn
            }
            places = np.argwhere(windows.lengths == length).tolist()
            for (point, draw), row in zip(places, rows, strict=True):
                bound = found[point, draw, turn.start] = circuit.assign_parameters(row)
                bound.metadata = {"point": point, "draw": draw, "registers": registers}
                bound.metadata["shots"] = program.shots_per_draw
        return [found[place] for place in sorted(found)]

    def counts(self, job: Job, result: PrimitiveResult) -> Integers:
        """The counts in a job's result."""
        windows = self.windows[job.start : job.stop]
        counts = self.program.empty_counts(windows)
        for (length, turn), part in zip(self._order(windows), result, strict=True):
            self.program.tally(counts, windows.lengths == length, turn, part)
        return counts

    def check_counts(self, job: Job, counts: Counts) -> None:
        """Refuse stored counts of another shape or number of shots."""
        shape = self.program.empty_counts(self.windows[job.start : job.stop]).shape
        if counts.shape != shape or counts.dtype.kind not in "iu":
            raise ValueError(f"it holds {counts.dtype} of shape {counts.shape}, not {shape} counts")
        if counts.min() < 0 or (counts.sum(axis=-1) != self.program.shots_per_draw).any():
            raise ValueError(f"its counts do not add up to {self.program.shots_per_draw} shots")

    def simulate(self, job: Job, device: Device, key: list[int], assumed: Assumptions) -> Integers:
        """A job's counts on a local device. All jobs take the route that suits the whole run."""
        return local.simulate(
            self.program,
            self.windows[job.start : job.stop],
            device,
            key,
            reset_error=assumed.reset_error,
            gate_by_gate=local.suits_sampler(self.program, self.windows),
        )

    def estimate(self, parts: Iterable[tuple[Job, Counts]]) -> Measured:
        """Features and standard errors."""
        counts = np.concatenate([own for _, own in parts]).astype(np.int64)
        return Measured(*self.program.estimate(counts))

    def save(self, stem: Path) -> None:
        """Write the program, and the windows as ``stem.npz``."""
        self.program.save(stem)
        write_archive(stem.with_suffix(".npz"), asdict(self.windows))

    @classmethod
    def load(cls, stem: Path) -> Self:
        """The inverse of ``save``."""
        return cls(Program.load(stem), Windows(**read_archive(stem.with_suffix(".npz"))))

    def _order(self, windows: Windows) -> list[tuple[int, range]]:
        """The length and the views of each circuit of a job, in the order of its results."""
        return [(n, turn) for n in windows.distinct_lengths() for turn in self.program.turns]
