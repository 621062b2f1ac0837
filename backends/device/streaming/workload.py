"""A streamed run as run folders, sending and collecting take it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from qiskit import QuantumCircuit
from qiskit.primitives import PrimitiveResult

from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.price import Job, require_runnable, require_sane_angle
from qrc_circuits.backends.device.streaming.costs import StreamCosts
from qrc_circuits.backends.device.streaming.drift import DriftWatch
from qrc_circuits.backends.device.streaming.estimation import Moments
from qrc_circuits.backends.device.streaming.local import on_aer
from qrc_circuits.backends.device.streaming.program import StreamProgram
from qrc_circuits.backends.device.streaming.series import StreamedSeries
from qrc_circuits.backends.device.streaming.twin import StreamTwin
from qrc_circuits.backends.device.workload import Counts, Measured, SamplerCall, Workload
from qrc_circuits.backends.simulation import Assumptions
from qrc_circuits.checks import Floats, require_memory
from qrc_circuits.circuits.angles import largest_angle
from qrc_circuits.circuits.paths import Paths
from qrc_circuits.circuits.step import count_parameters
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import Observables
from qrc_circuits.storage import read_archive, write_archive

_BYTES_PER_INSTRUCTION = 150
_LONGEST_REHEARSAL = 1800.0  # seconds for one job


@dataclass(frozen=True, eq=False)
class Stream(StreamedSeries, Workload):
    """A bank's program and inputs.

    A job's counts are its packed outcomes, of shape (row, shot, byte): each lane's register as the
    Sampler gives it, one after another.
    """

    protocol = "stream"

    @property
    def models(self) -> Sequence[ReservoirModel]:
        """The bank."""
        return self.program.models

    @property
    def observables(self) -> Observables:
        """What is read from each reservoir."""
        return self.program.observables

    def validate(self, device: Device) -> None:
        """Refuse gates that the device lacks, qubits that have died and meaningless angles."""
        for lane in self.program.lanes:
            model = self.models[lane.reservoir]
            if model.state_input is None:  # whose angles are all within a few turns
                step = lane.patch.step
                require_sane_angle(largest_angle(step, count_parameters(model), self.inputs))
        for turn in self.program.turns:
            require_runnable(self.program.circuit(turn, 1), device)

    def cut(self, job: Job, device: Device, shorter: bool = True) -> list[Job]:
        """The two halves of a job's time points, in circuits that are about half as long."""
        if job.stop - job.start == 1:
            return []
        middle, washout = (job.start + job.stop) // 2, self.program.washout
        half = washout + max(1, (self.paths(job)[0].times.shape[1] - washout + 1) // 2)
        steps = half if shorter else job.steps
        halves = [replace(job, stop=middle, steps=steps), replace(job, start=middle, steps=steps)]
        return list(map(StreamCosts(self, device).priced, halves[1:] if job.trial else halves))

    def sampler_call(self, job: Job) -> SamplerCall:
        """One circuit for each turn, with a row of values for each piece of a path."""
        paths, pubs = self.paths(job), []
        for number, turn in enumerate(self.program.turns):
            arguments = np.hstack([self._arguments(lane, paths[lane]) for lane in turn])
            pubs.append((_circuit(self.program, number, paths[0].times.shape[1]), arguments))
        return SamplerCall(pubs, self.shots(job), {})

    def bound_circuits(self, jobs: Sequence[Job]) -> list[QuantumCircuit]:
        """Every circuit of ``jobs`` with its values, in order of job, turn and row."""
        program, circuits = self.program, []
        steps = sum(self.paths(job)[0].times.size for job in jobs)
        size = _BYTES_PER_INSTRUCTION * steps * sum(len(lane.patch.step) for lane in program.lanes)
        require_memory(size, "Binding every circuit", "Ask for fewer inputs at a time.")
        for job in jobs:
            paths, call = self.paths(job), self.sampler_call(job)
            for turn, (circuit, rows) in zip(program.turns, call.pubs, strict=True):
                for row, arguments in enumerate(rows):
                    circuits.append(bound := circuit.assign_parameters(arguments))
                    registers = {f"stream{n}": self._describe(n, paths[n], row) for n in turn}
                    bound.metadata = {"shots": call.shots, "registers": registers}
        return circuits

    def counts(self, job: Job, result: PrimitiveResult) -> Counts:
        """The packed outcomes in a job's result."""
        rows, steps = self.paths(job)[0].times.shape
        packed = {}
        for turn, part in zip(self.program.turns, result, strict=True):
            for number in turn:
                bits, n_bits = part.data[f"stream{number}"], steps * self._bits_per_step(number)
                found = bits.shape, bits.num_shots, bits.num_bits
                if found != ((rows,), self.shots(job), n_bits):
                    raise ValueError("it holds {} rows of {} shots of {} bits".format(*found))
                packed[number] = bits.array
        return np.concatenate([packed[number] for number in sorted(packed)], axis=2)

    def check_counts(self, job: Job, counts: Counts) -> None:
        """Refuse stored outcomes of another shape."""
        rows, steps = self.paths(job)[0].times.shape
        shape = rows, self.shots(job), int(self._register_ends(steps)[-1])
        if counts.shape != shape or counts.dtype != np.uint8:
            raise ValueError(f"it holds {counts.dtype} of shape {counts.shape}, not {shape} bytes")

    def simulate(self, job: Job, device: Device, key: list[int], assumed: Assumptions) -> Counts:
        """A job's outcomes from the twin, which runs every shot."""
        if device.is_simulator:
            return self.simulate_on_aer(job, device, key, assumed)
        twin, paths, packed = _twin(self.program, device, assumed), self.paths(job), []
        if (
            twin.instruments
            and twin.seconds(paths[0].times.size, self.shots(job)) > _LONGEST_REHEARSAL
        ):
            raise ValueError(
                "Simulating every shot of this stream would take hours. Rehearse with fewer shots "
                "or points, or with smaller reservoirs."
            )
        for number, own in enumerate(paths):
            rng = np.random.default_rng([*key, number])
            bits = twin.outcomes(
                number, self.values(number, own), own.lengths, self.shots(job), rng
            )
            little = np.packbits(bits.reshape(*bits.shape[:2], -1), axis=2, bitorder="little")
            packed.append(little[..., ::-1])
        return np.concatenate(packed, axis=2)

    def simulate_on_aer(
        self, job: Job, device: Device, key: list[int], assumed: Assumptions
    ) -> Counts:
        """A job's outcomes from Aer, gate by gate."""
        paths = self.paths(job)
        shape = self.shots(job), paths[0].times.shape[1]
        packed = [
            on_aer(self.program, number, self._arguments(number, own), shape, device, key, assumed)
            for number, own in enumerate(paths)
        ]
        return np.concatenate(packed, axis=2)

    def estimate(self, parts: Iterable[tuple[Job, Counts]]) -> Measured:
        """Features, standard errors and the measured qubits that drift."""
        program = self.program
        watches = [DriftWatch(program.washout) for _ in program.lanes]

        def moments(paths: Sequence[Paths], counts: Counts) -> Iterator[Moments]:
            steps = paths[0].times.shape[1]
            registers = np.split(counts, self._register_ends(steps)[:-1], axis=2)
            for number, register in enumerate(registers):
                bits = self._unpack(number, register, steps)
                outcomes = 1 - 2 * np.moveaxis(bits.mean(axis=2, dtype=np.float32), 0, -1)
                watches[number].add(paths[number], self.inputs, outcomes)
                yield program.estimators[number].moments(bits)

        with_paths = ((job, self.paths(job), counts) for job, counts in parts)
        found = ((job, paths, moments(paths, counts)) for job, paths, counts in with_paths)
        measured = self.combine(found, program.shots_per_draw)
        drifts = {
            lane.patch.qubits[lane.positions[lane.taps[tap].bit]]: change
            for lane, watch in zip(program.lanes, watches, strict=True)
            for tap, change in watch.drifts().items()
        }
        return replace(measured, drifts=drifts)

    def save(self, stem: Path) -> None:
        """Write the program, and the inputs as ``stem.npz``."""
        self.program.save(stem)
        place = [self.n_past, self.first_step, self.seed % 2**32]
        write_archive(stem.with_suffix(".npz"), {"inputs": self.inputs, "place": place})

    @classmethod
    def load(cls, stem: Path) -> Self:
        """The inverse of ``save``."""
        arrays = read_archive(stem.with_suffix(".npz"))
        return cls(StreamProgram.load(stem), arrays["inputs"], *arrays["place"].tolist())

    def _arguments(self, lane: int, paths: Paths) -> Floats:
        return self.program.templates[lane].arguments(self.values(lane, paths))

    def _bits_per_step(self, lane: int) -> int:
        return int(self.program.lanes[lane].patch.step.num_clbits)

    def _register_ends(self, steps: int) -> NDArray[np.int64]:
        lanes = range(len(self.program.lanes))
        return np.cumsum([(steps * self._bits_per_step(lane) + 7) // 8 for lane in lanes])

    def _unpack(self, lane: int, register: Counts, steps: int) -> NDArray[np.uint8]:
        """A lane's outcomes as (tap, row, shot, step). A register's last byte holds its bit 0."""
        count = steps * self._bits_per_step(lane)
        little = np.asarray(register[..., ::-1], np.uint8)
        bits = np.unpackbits(little, axis=2, count=count, bitorder="little")
        by_step = bits.reshape(*register.shape[:2], steps, -1)
        return np.array([by_step[..., tap.bit] for tap in self.program.lanes[lane].taps])

    def _describe(self, number: int, paths: Paths, row: int) -> dict[str, object]:
        lane = self.program.lanes[number]
        points = np.where(paths.kept[row], paths.times[row] - self.n_past, -1)
        return {
            "reservoir": lane.reservoir,
            "basis": lane.basis,
            "points": points.tolist(),
            "bits_per_step": self._bits_per_step(number),
            "taps": [vars(tap).copy() for tap in lane.taps],
        }


@lru_cache(maxsize=1)
def _circuit(program: StreamProgram, turn: int, steps: int) -> QuantumCircuit:
    """The jobs of a run mostly have one length, and a chip's circuit takes seconds to write."""
    return program.circuit(program.turns[turn], steps)


_twin = lru_cache(maxsize=1)(StreamTwin)
