"""A workload: a program with the inputs of one run, which is cut into jobs, sent and read."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import product
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from qiskit import QuantumCircuit
from qiskit.primitives import PrimitiveResult

from qrc_circuits.backends.device import instructions, local
from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.price import MAX_JOB_SECONDS, Costs, Job, job_price
from qrc_circuits.backends.device.program import Program
from qrc_circuits.backends.device.twin import Twin
from qrc_circuits.checks import Floats, require_memory
from qrc_circuits.circuits.angles import largest_angle
from qrc_circuits.circuits.step import count_parameters
from qrc_circuits.physics.instructions import READ
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.walker import walk
from qrc_circuits.storage import Arrays, read_archive, write_archive

TRIAL_SHOTS = 64

MAX_ANGLE = 1e6
"""Radians. A larger angle comes from inputs that were not scaled."""

Counts: TypeAlias = NDArray[Any]
"""What is kept of one job's result. Each protocol gives its shape."""

Registers: TypeAlias = Sequence[Sequence[NDArray[np.uint8]]]
"""For each patch and size of circuit, the bytes (row, shot, byte) that the Sampler gave."""

Prediction: TypeAlias = Callable[[float, int], "Measured"]
"""Takes the shots per time point and the number of a sample. A stream's shots may be infinite."""

_BYTES_PER_INSTRUCTION = 150
_BYTES_PER_REPLY_BIT = 4  # while the client decodes it
_SMALLER = "Use fewer shots, draws, slices or reservoirs, or a shorter window or washout."


@dataclass(frozen=True, eq=False)
class Measured:
    """What a workload's counts come to.

    Attributes
    ----------
    features, std_errors
        Shape (time, feature). Any products of a stream's outcomes come last.
    drifts
        For each measured qubit whose mean outcome drifts along the circuit, by how much.
    """

    features: Floats
    std_errors: Floats
    drifts: Mapping[int, float] = field(default_factory=dict)

    def warn_of_drifts(self) -> None:
        """Name them, if there are any."""
        if found := [f"qubit {qubit} by {change:+.2f}" for qubit, change in self.drifts.items()]:
            warnings.warn(
                f"The mean outcome drifts along the circuit on {', '.join(found)}. That is a "
                "sign of leakage, and it biases those features. Shorter circuits (circuit_steps) "
                "limit it.",
                stacklevel=3,
            )


@dataclass(frozen=True, eq=False)
class Workload(ABC):
    """A program with the inputs of one run. Its length is its number of time points.

    A job covers some of those time points. It has circuits of one or more *sizes*, a size being a
    number of rows and of steps, and for each size one circuit per turn.

    Attributes
    ----------
    first_step, pasts
        How many steps went before this run, and for each time point a hash of the inputs up to
        there. They key the shot noise of a simulation.
    """

    protocol: ClassVar[str]
    """The name by which options and run folders find the class."""
    program_class: ClassVar[type[Program]]
    counts_type: ClassVar[type]

    program: Program
    _: KW_ONLY
    first_step: int = 0
    pasts: Sequence[int] = ()

    @classmethod
    @abstractmethod
    def of(cls, program: Any, past: Floats, inputs: Floats, seed: int, **place: Any) -> Self:
        """The run on ``inputs``, which follow ``past``. The ``seed`` fixes any sampled paths."""

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def input_rows(self) -> Floats:
        """Shape (row, value): every value that any step is given."""

    @property
    @abstractmethod
    def name(self) -> str:
        """A hash of what it sends. A paid run is found by it, so it must never change."""

    @abstractmethod
    def sizes(self, job: Job) -> list[tuple[int, int]]:
        """The rows and the steps of each size of circuit in a job."""

    @abstractmethod
    def values(self, job: Job) -> Iterator[Sequence[Floats]]:
        """For each size, what each patch's steps are given, of shape (row, step, value)."""

    @abstractmethod
    def split(self, costs: Costs, limits: Mapping[str, float], number: int) -> list[Job]:
        """Cut workload ``number`` into priced jobs that each keep within ``limits``."""

    @abstractmethod
    def keep(self, job: Job, registers: Registers) -> Counts:
        """What is kept of a job's outcomes."""

    @abstractmethod
    def counts_shape(self, job: Job) -> tuple[int, ...]:
        """The shape of what is kept."""

    @abstractmethod
    def estimate(self, parts: Iterable[tuple[Job, Counts]]) -> Measured:
        """The features, from all its jobs but a trial and their counts, in order of time."""

    @abstractmethod
    def twin_seconds(self, twin: Twin) -> float:
        """Roughly how long ``predict`` takes at the least, erring on the long side."""

    @abstractmethod
    def predict(
        self,
        twin: Twin,
        jobs: Sequence[Job],
        key: Sequence[int],
        samples: int = 1,
        patience: float = np.inf,
    ) -> Prediction:
        """What the twin expects of ``jobs``, with ``samples`` of noise that depend on ``key``.

        It may simplify where it would otherwise take more than ``patience`` seconds.
        """

    @abstractmethod
    def counts_from_twin(self, twin: Twin, job: Job, key: list[int]) -> Counts:
        """A job's counts, with every shot drawn from the twin. ``predict`` is much quicker."""

    @abstractmethod
    def _describe(self, job: Job, steps: int, turn: Sequence[int]) -> list[dict[str, Any]]:
        """The metadata of each row of one circuit."""

    @abstractmethod
    def _arrays(self) -> Mapping[str, Any]:
        """What is saved beside the program."""

    @classmethod
    @abstractmethod
    def _restore(cls, program: Any, arrays: Arrays) -> Self:
        """The inverse of ``_arrays``."""

    @property
    def models(self) -> Sequence[ReservoirModel]:
        """The reservoirs that share its circuits."""
        return self.program.models

    def shots(self, job: Job) -> int:
        """The shots of each row of a job, which are few in a trial."""
        shots = self.program.shots_per_draw
        return min(shots, TRIAL_SHOTS) if job.trial else shots

    def validate(self, device: Device) -> None:
        """Refuse meaningless angles, gates that the device lacks and qubits that have died."""
        device.require_rep_delay(self.program.rep_delay)
        steps = {self.models[patch.reservoir]: patch.step for patch in self.program.patches}
        for model, step in steps.items():
            if model.state_input:  # whose angles are all within a few turns
                continue
            radians = largest_angle(step, count_parameters(model), self.input_rows)
            if not radians <= MAX_ANGLE:
                raise ValueError(
                    f"The inputs turn a qubit by up to {radians:.3g} radians, and the limit is "
                    f"{MAX_ANGLE:.0e}. Scale them to about [0, 1]."
                )
        templates = {template for both in self.program.templates for template in both}
        for name, qubits in {op[:2] for template in templates for op in walk(template.circuit)}:
            if name not in ("barrier", READ, "delay"):
                _require_working(device, name, qubits)

    def excess(self, job: Job, costs: Costs, limits: Mapping[str, float]) -> float:
        """How many times over its tightest limit a job is. It fits if that is at most 1."""
        loads = costs.loads(self.sizes(job), self.shots(job))
        return max(load / max(limits[name], 1e-9) for name, load in loads.items())

    def longest(self, jobs: Sequence[Job]) -> int:
        """The most steps in a circuit of ``jobs``."""
        return max(steps for job in jobs for _, steps in self.sizes(job))

    def priced(
        self, job: Job, costs: Costs, limits: Mapping[str, float] = MappingProxyType({})
    ) -> Job:
        """The job with its price. Give ``limits`` for one that cannot be cut any further."""
        loads = costs.loads(self.sizes(job), self.shots(job))
        limits = {**limits, "seconds": MAX_JOB_SECONDS}  # Any lower one is only a preference.
        for name, load in loads.items():
            if load > limits.get(name, load):
                raise ValueError(
                    f"One time point needs {load:,.0f} {name.replace('_', ' ')}, and a job "
                    f"may hold {limits[name]:,.0f}. {_SMALLER}"
                )
        require_memory(_BYTES_PER_REPLY_BIT * loads["reply_bits"], "A job's reply", _SMALLER)
        return replace(job, seconds=job_price(loads["seconds"]))

    def cut(self, job: Job, device: Device, shorter: bool = True) -> list[Job]:
        """The two halves of a job's time points, or none if it has only one.

        With ``shorter``, a protocol whose circuits can be shorter halves those too.
        """
        if job.stop - job.start == 1:
            return []
        middle, costs = (job.start + job.stop) // 2, self.program.costs(device)
        halves = replace(job, stop=middle), replace(job, start=middle)
        return [self.priced(half, costs) for half in halves]

    def pubs(self, job: Job) -> list[tuple[QuantumCircuit, Floats]]:
        """What is sent for a job: for each size in order, each turn's circuit and its values."""
        turns = range(len(self.program.turns))
        return [self.program.pub(turn, values) for values in self.values(job) for turn in turns]

    def counts(self, job: Job, result: PrimitiveResult) -> Counts:
        """The counts in a job's result. Raise ``ValueError`` or ``KeyError`` if any are missing."""
        program = self.program
        registers: list[list[NDArray[np.uint8]]] = [[] for _ in program.patches]
        circuits = product(self.sizes(job), program.turns)
        for ((rows, steps), turn), part in zip(circuits, result, strict=True):
            for number in turn:
                bits, patch = part.data[f"{program.register}{number}"], program.patches[number]
                size = steps * patch.step.num_clbits if patch.streams else len(patch.taps)
                found = bits.shape, bits.num_shots, bits.num_bits
                if found != ((rows,), self.shots(job), size):
                    raise ValueError("it holds {} rows of {} shots of {} bits".format(*found))
                registers[number].append(bits.array)
        return self.keep(job, registers)

    def bound_circuits(self, jobs: Sequence[Job]) -> list[QuantumCircuit]:
        """Every row of ``jobs`` as a circuit with its values, and metadata on what it reads."""
        program, circuits = self.program, []
        steps = sum(rows * steps for job in jobs for rows, steps in self.sizes(job))
        size = _BYTES_PER_INSTRUCTION * steps * sum(len(patch.step) for patch in program.patches)
        require_memory(size, "Binding every circuit", "Ask for fewer inputs at a time.")
        for job in jobs:
            order = product(self.sizes(job), program.turns)
            for ((_, steps), turn), (circuit, rows) in zip(order, self.pubs(job), strict=True):
                for row, metadata in zip(rows, self._describe(job, steps, turn), strict=True):
                    circuits.append(circuit.assign_parameters(row))
                    circuits[-1].metadata = metadata | {"shots": self.shots(job)}
        return circuits

    def check_counts(self, job: Job, counts: Counts) -> None:
        """Raise ``ValueError`` if stored counts cannot be those of the job."""
        if counts.shape != (shape := self.counts_shape(job)) or counts.dtype != self.counts_type:
            raise ValueError(f"it holds {counts.dtype} of shape {counts.shape}, not {shape} counts")

    def runs_on_aer(self, twin: Twin, gate_by_gate: bool | None = None) -> bool:
        """Whether this machine simulates each gate on Aer, or else uses the device's twin."""
        return bool(gate_by_gate) or twin.device.is_simulator or not twin.device.is_calibrated

    def counts_from_aer(self, twin: Twin, job: Job, key: list[int]) -> Counts:
        """A job's counts from simulating each gate, with noise that depends only on ``key``."""
        return self.keep(job, local.on_aer(twin, list(self.values(job)), self.shots(job), key))

    def save(self, stem: Path) -> None:
        """Write the program, and the inputs as ``stem.npz``."""
        self.program.save(stem)
        write_archive(stem.with_suffix(".npz"), self._arrays())

    @classmethod
    def load(cls, stem: Path) -> Self:
        """The inverse of ``save``."""
        return cls._restore(cls.program_class.load(stem), read_archive(stem.with_suffix(".npz")))


def _require_working(device: Device, name: str, qubits: tuple[int, ...]) -> None:
    if not device.target.instruction_supported(name, qubits):
        raise ValueError(
            f"The circuits do not fit {device.name}, which has no {name} on qubits {qubits}. "
            "Plan the run again, in a new folder."
        )
    measures = name in instructions.READOUT_PULSES
    if device.error(name, qubits) >= 1 or (
        measures and instructions.has_dead_readout(device, name, *qubits)
    ):
        raise ValueError(
            f"{name} on qubits {qubits} of {device.name} has stopped working since this run "
            "chose its qubits. Wait for the next calibration, or start in a new folder."
        )
