"""The replay protocol: each time point runs a window of its recent inputs, and is then measured.

Measuring the reservoir itself ends its run, so each basis at each ``Read`` needs a patch of its
own. All patches are given the same windows. A program holds one reservoir.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from qiskit import QuantumCircuit

from qrc_circuits.backends.device import local
from qrc_circuits.backends.device.price import Costs, Job
from qrc_circuits.backends.device.replay_program import ReplayProgram
from qrc_circuits.backends.device.twin import Twin
from qrc_circuits.backends.device.workload import (
    Counts,
    Measured,
    Prediction,
    Registers,
    Workload,
)
from qrc_circuits.backends.engines.sampling import draw_counts, generators
from qrc_circuits.checks import Floats, Integers, require_memory
from qrc_circuits.circuits.windows import (
    Windows,
    circuit_values,
    draw_windows,
)
from qrc_circuits.storage import Arrays, digest


@dataclass(frozen=True, eq=False)
class Replay(Workload):
    """One reservoir's program and windows.

    A job has a size of circuit for each length of window, with a row for each time point and draw
    of that length. Its counts have the shape (time, draw, patch, outcome).
    """

    protocol, program_class, counts_type = "replay", ReplayProgram, np.int64

    program: ReplayProgram
    windows: Windows

    @classmethod
    def of(
        cls, program: ReplayProgram, past: Floats, inputs: Floats, seed: int, **place: Any
    ) -> Self:
        """Draw the windows. A run split in two replays the same ones as a whole run."""
        outcomes = len(program.patches) * 2 ** len(program.patches[0].taps)
        size = 48 * len(inputs) * program.draws * outcomes
        require_memory(size, "Keeping the counts", "Run the series in pieces.")
        windows = draw_windows(
            program.models[0],
            past,
            inputs,
            window=program.window,
            draws=program.draws,
            paulis=program.paulis,
            seed=seed,
            first_step=place["first_step"],
        )
        return cls(program, windows, **place)

    def __len__(self) -> int:
        return len(self.windows)

    @property
    def input_rows(self) -> Floats:
        """The inputs and flips of every step of every window."""
        return self.windows.values.reshape(-1, self.windows.values.shape[-1])

    @property
    def name(self) -> str:
        """A hash of the windows and their place in the series."""
        return digest([self.first_step, self.windows.values, self.windows.lengths])

    def sizes(self, job: Job) -> list[tuple[int, int]]:
        """How many windows there are of each length, shortest first."""
        lengths, rows = np.unique(self._windows(job).lengths, return_counts=True)
        return list(zip(rows.tolist(), lengths.tolist(), strict=True))

    def values(self, job: Job) -> Iterator[list[Floats]]:
        """The windows of each length, in order of time and draw."""
        for _, length in self.sizes(job):
            values = circuit_values(self.models[0], self._windows(job).of_length(length))
            yield [values] * len(self.program.patches)

    def split(self, costs: Costs, limits: Mapping[str, float], number: int) -> list[Job]:
        """Fill one job after another with as many time points as it can hold."""
        jobs, start = [], 0

        def excess(stop: int) -> float:
            return self.excess(Job(number, start, stop), costs, limits)

        while start < len(self):
            stop = start + 1 + bisect_right(range(start + 2, len(self) + 1), 1.0, key=excess)
            jobs.append(self.priced(Job(number, start, stop), costs, limits))
            start = stop
        return jobs

    def keep(self, job: Job, registers: Registers) -> Integers:
        """How often each outcome came up. Bit q of an outcome is qubit q."""
        counts, lengths = np.zeros(self.counts_shape(job), np.int64), self._windows(job).lengths
        for number, own in enumerate(registers):
            for length, data in zip(np.unique(lengths), own, strict=True):
                outcomes = data @ 256 ** np.arange(data.shape[-1])[::-1]
                tallies = [np.bincount(row, minlength=counts.shape[3]) for row in outcomes]
                counts[lengths == length, number] = tallies
        return counts

    def counts_shape(self, job: Job) -> tuple[int, ...]:
        """(time, draw, patch, outcome)."""
        patches = self.program.patches
        return *self._windows(job).lengths.shape, len(patches), 2 ** len(patches[0].taps)

    def check_counts(self, job: Job, counts: Counts) -> None:
        """Refuse stored counts of another shape or number of shots."""
        super().check_counts(job, counts)
        if counts.min() < 0 or (counts.sum(axis=-1) != self.shots(job)).any():
            raise ValueError(f"its counts do not add up to {self.shots(job)} shots")

    def estimate(self, parts: Iterable[tuple[Job, Counts]]) -> Measured:
        """Features and standard errors."""
        return Measured(*self.program.pooling.estimate(np.concatenate([own for _, own in parts])))

    def runs_on_aer(self, twin: Twin, gate_by_gate: bool | None = None) -> bool:
        """By default it does if that is quick, or quicker than the twin, for the whole run."""
        if gate_by_gate is None and not super().runs_on_aer(twin):
            each = local.step_seconds(self.program.patches[0])
            steps = self.windows.lengths.sum() * len(self.program.patches)
            return bool(each * steps < local.PATIENCE or each < twin.replay_step_seconds)
        return super().runs_on_aer(twin, gate_by_gate)

    def twin_seconds(self, twin: Twin) -> float:
        """That of one pass over the series, without windows."""
        return len(self) * len(self.program.turns[0]) * twin.replay_step_seconds

    def predict(
        self,
        twin: Twin,
        jobs: Sequence[Job],
        key: Sequence[int],
        samples: int = 1,
        patience: float = np.inf,
    ) -> Prediction:
        """A long run skips the windows, and so their truncation and the noise of sampled paths."""
        lengths = self.windows.lengths
        if self.twin_seconds(twin) * lengths.sum() / len(self) <= patience:
            chances = twin.replay(self.windows)
        else:
            newest = self.windows.values[range(len(self)), 0, lengths[:, 0] - 1]
            chances = twin.without_windows(newest[:, : self.models[0].n_inputs])[:, None]

        def at(shots: float, sample: int) -> Measured:
            each = math.ceil(shots / chances.shape[1])
            counts = self._draw(chances, each, [*key, self.first_step], sample)
            return Measured(*self.program.pooling.estimate(counts))

        return at

    def counts_from_twin(self, twin: Twin, job: Job, key: list[int]) -> Integers:
        """Drawn from the chances of the job's windows."""
        return self._draw(twin.replay(self._windows(job)), self.shots(job), key, 0)

    def _draw(self, chances: Floats, shots: int, key: list[int], sample: int) -> Integers:
        """Counts from the twin's chances, of shape (time, draw, patch, outcome)."""
        rows = chances.reshape(-1, *chances.shape[2:])
        pasts = [past for past in self.pasts for _ in range(chances.shape[1])]
        rngs = generators(key, range(sample * len(rows), (sample + 1) * len(rows)), pasts)
        return draw_counts(rows, shots, rngs).reshape(chances.shape)

    def bound_circuits(self, jobs: Sequence[Job]) -> list[QuantumCircuit]:
        """Every circuit with its values, in order of time point, draw and turn."""
        circuits = super().bound_circuits(jobs)
        return sorted(circuits, key=lambda own: (own.metadata["point"], own.metadata["draw"]))

    def _describe(self, job: Job, steps: int, turn: Sequence[int]) -> list[dict[str, Any]]:
        patches = self.program.patches
        registers = {
            f"basis{n}": {"read": patches[n].read, "basis": patches[n].basis} for n in turn
        }
        return [
            {"point": job.start + time, "draw": draw, "registers": registers}
            for time, draw in np.argwhere(self._windows(job).lengths == steps).tolist()
        ]

    def _arrays(self) -> Arrays:
        return asdict(self.windows)

    @classmethod
    def _restore(cls, program: ReplayProgram, arrays: Arrays) -> Self:
        return cls(program, Windows(**arrays))

    def _windows(self, job: Job) -> Windows:
        return self.windows[job.start : job.stop]
