"""The replay protocol: each time point runs a window of its recent inputs, and is then measured.

Measuring the reservoir itself ends its run, so each basis at each ``Read`` needs a patch of its
own. All patches are given the same windows. A program holds one reservoir.
"""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np
from qiskit import QuantumCircuit
from qiskit_ibm_runtime.executor_sampler.prepare import prepare
from qiskit_ibm_runtime.options_models import SamplerOptions

from qrc_circuits.backends.circuit_kernel import CircuitKernel
from qrc_circuits.backends.device import local
from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.chip import compiling_for
from qrc_circuits.backends.device.options import DeviceOptions
from qrc_circuits.backends.device.placement import Shape
from qrc_circuits.backends.device.price import Costs, Job
from qrc_circuits.backends.device.program import Labels, Program
from qrc_circuits.backends.device.routing import gate_qubits
from qrc_circuits.backends.device.twin import Twin, twin_step_seconds
from qrc_circuits.backends.device.workload import (
    Counts,
    Measured,
    Prediction,
    Registers,
    Workload,
)
from qrc_circuits.backends.estimation import Pooling
from qrc_circuits.backends.outcomes import outcome_chances
from qrc_circuits.backends.sampling import Measurement
from qrc_circuits.backends.simulation import Assumptions
from qrc_circuits.checks import Floats, Integers, require_memory
from qrc_circuits.circuits.angles import Template
from qrc_circuits.circuits.measurement import IBM_GATES, append_measurement
from qrc_circuits.circuits.step import count_parameters
from qrc_circuits.circuits.windows import (
    Windows,
    circuit_values,
    draw_windows,
    flip_probabilities,
    has_paths,
    open_step,
    stage_using,
)
from qrc_circuits.physics.bases import measurement_bases
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.stages import Read
from qrc_circuits.physics.taps import direct_taps
from qrc_circuits.physics.walker import walk
from qrc_circuits.storage import Arrays, Record, digest

MAX_AUTO_WINDOW = 64
MAX_MEASURED_QUBITS = 12
"""Counts are kept for every outcome, which limits the number of measured qubits."""

_TWIRLS = 16
_QUICK_STEP = 1e-3  # seconds of the twin
# Bounds on the encoded size of a twirled gate and parameter, from encoding real circuits.
_TWIRLED_GATE_BYTES, _TWIRLED_PARAMETER_BYTES = 250, 2000


def _share_out(n_reads: int, bases: Sequence[str], n_places: int) -> Iterator[tuple[int, Record]]:
    """For each read and basis in turn, its place and what sets its patch apart."""
    for number, (read, basis) in enumerate(product(range(n_reads), bases)):
        turn, place = divmod(number, n_places)
        taps = direct_taps(len(basis), read)
        yield place, {"read": read, "basis": basis, "turn": turn, "taps": taps}


def _from_version_2(record: Record) -> Record:
    """Version 3 lists a patch for each read and basis, and has the fields of any program."""
    model, places = record.pop("model"), record["patches"]
    shares = _share_out(ReservoirModel.from_dict(model).n_reads, record.pop("bases"), len(places))
    record["patches"] = [
        places[place] | own | {"step": place, "taps": list(map(vars, own["taps"]))}
        for place, own in shares
    ]
    record["shots"] = record["draws"] * record["twirls"] * record.pop("shots_per_twirl")
    record["washout"] = record.pop("window") - 1
    return record | {"models": [model]}


@dataclass(frozen=True, eq=False, kw_only=True)
class ReplayProgram(Program):
    """One reservoir's patches. Those of later turns repeat the qubits and steps of the first.

    Attributes
    ----------
    one_qubit_gates
        The gates that turn the qubits to be measured.
    paulis
        Whether sampled Paulis stand in for depolarizing channels.
    twirling
        What the Sampler twirls: ``None``, ``"measure"`` or ``"gates"``.
    """

    register, keeps_every_step = "basis", False
    length_option, least_washout = "window", 0
    # Version 2 has other gates than IBM's.
    migrations = (lambda record: record | {"one_qubit_gates": IBM_GATES}, _from_version_2)

    one_qubit_gates: Sequence[str]
    paulis: bool
    twirling: str | None

    @classmethod
    def lay_out(
        cls, options: DeviceOptions, models: Sequence[ReservoirModel], observables: Labels
    ) -> Self:
        """Patches that do not all fit take turns, on as few places as need no more turns."""
        (model,), device = models, options.device
        bases = measurement_bases(model.check_observables(observables).paulis)
        paulis = options.depolarizing == "paulis" and len(flip_probabilities(model)) > 0
        _require_replayable(model, len(bases[0]), options, paulis)
        n_state, count = model.n_state_qubits, model.n_reads * len(bases)

        def write(helpers: int) -> tuple[QuantumCircuit, list[Any]]:
            return open_step(model, options.trotter_steps, helpers=helpers, paulis=paulis), []

        with compiling_for(device, quick=False) as chip:
            step, _ = chip.fit(write, n_state, model.n_qubits)
            resets = Counter(op.qubits for op in walk(step) if op.name == "reset")
            most = max(resets.values(), default=0)
            shape = Shape(step.num_qubits, n_state, gate_qubits(step), len(bases[0]), most)
            turns = math.ceil(count / len(chip.places(shape, count, frozenset())))
            places = [
                chip.patch(step, n_state, qubits, bool(options.decoupling))
                for qubits in chip.places(shape, math.ceil(count / turns), frozenset())
            ]
        if options.twirling:  # which flips the qubit before half of the measurements
            halves = np.full((2, 2), 0.5)
            places = [replace(p, readout_errors=p.readout_errors @ halves) for p in places]
        shares = _share_out(model.n_reads, bases, len(places))
        draws = options.count_draws(has_paths(model) or paulis)
        return cls(
            models=[model],
            observables=observables,
            patches=[replace(places[place], **own) for place, own in shares],
            width=device.target.num_qubits if device.is_chip else None,
            washout=int(options.window or MAX_AUTO_WINDOW) - 1,
            shots=int(options.shots),
            draws=draws,
            twirls=math.ceil(min(_TWIRLS, options.shots) / draws) if options.twirling else 1,
            mitigate_readout=bool(options.mitigate_readout),
            one_qubit_gates=device.one_qubit_gates,
            paulis=paulis,
            twirling=options.twirling,
        )

    @property
    def window(self) -> int:
        """The most steps that a circuit replays: the washout, and the step that is measured."""
        return self.washout + 1

    @cached_property
    def pooling(self) -> Pooling:
        """What turns counts into features."""
        return Pooling(self.estimators)

    def _templates(self, numbers: Sequence[int]) -> tuple[Template, Template]:
        """A whole step, and one that runs up to each patch's read and is measured."""
        width = self.width or len(self.patches[numbers[0]].qubits)
        # The Sampler's twirling fails if each parameter is used by more than about five gates.
        step, last = (Template(width, share=self.twirling != "measure") for _ in range(2))
        count = count_parameters(self.models[0])
        for number in numbers:
            patch = self.patches[number]
            for template, part in ((step, patch.step), (last, patch.until(patch.read or 0))):
                template.add(part, patch.qubits, f"unread{number}", 0, count)
                template.circuit.barrier(patch.qubits)
            measured = [patch.qubits[position] for position in patch.positions]
            name, gates = f"{self.register}{number}", tuple(self.one_qubit_gates)
            append_measurement(last.circuit, patch.basis, measured, name, gates)
        for circuit in (step.circuit, last.circuit) if self.twirling == "gates" else ():
            # Twirling lines the gates up in layers, and each wait would hold up a whole layer.
            circuit.data = [op for op in circuit.data if op.name != "delay"]
        return step, last

    def sampler_options(self) -> dict[str, Any]:
        """The Sampler's twirling."""
        twirling = {
            "enable_measure": True,
            "enable_gates": self.twirling == "gates",
            "num_randomizations": self.twirls,
            "shots_per_randomization": self.shots_per_draw // self.twirls,
        }
        return {"twirling": twirling} if self.twirling else {}

    def costs(self, device: Device) -> Costs:
        """What one step takes once it is twirled. Each shot also ends in a measurement."""
        costs = super().costs(device)
        ending = sum(device.longest(name, self.qubits) for name in (device.pulse_gate, "measure"))
        gate_bytes, step_seconds = costs.gate_bytes, costs.step_seconds
        if self.twirling == "measure":
            gate_bytes += costs.values * _TWIRLED_PARAMETER_BYTES
        if self.twirling == "gates" and device.is_calibrated:
            # A last step that stops at a Read is short, so a whole one is put before it.
            circuit = self.circuit(0, 2 if Read() in self.models[0].step else 1)
            pub = circuit, np.zeros(circuit.num_parameters)
            twirled = prepare([pub], SamplerOptions(**self.sampler_options()))[0].items[0].circuit
            gate_bytes = costs.turns * len(twirled) * _TWIRLED_GATE_BYTES
            step_seconds = costs.turns * twirled.estimate_duration(device.target)
        shot_seconds = costs.shot_seconds + costs.turns * ending
        return replace(
            costs, gate_bytes=gate_bytes, step_seconds=step_seconds, shot_seconds=shot_seconds
        )

    def twin(self, device: Device, assumed: Assumptions) -> Twin:
        """The twin of exactly the circuits that would be sent."""
        return Twin(self, device, CircuitKernel, reset_error=assumed.reset_error)

    def quick_twin(self, options: DeviceOptions, model: ReservoirModel) -> Twin | None:
        """The twin with every basis on the best qubits, if thousands of steps take seconds."""
        best = self.patches[0]
        if not options.device.is_calibrated or twin_step_seconds(model, best) >= _QUICK_STEP:
            return None
        shares = _share_out(model.n_reads, [p.basis for p in self.patches if not p.read], 1)
        alone = replace(
            self,
            models=[model],
            observables=model.check_observables(self.observables).paulis,
            patches=[replace(best, **own) for _, own in shares],
            mitigate_readout=False,
        )
        return alone.twin(options.device, options.assumptions)


def _require_replayable(
    model: ReservoirModel, n_measured: int, options: DeviceOptions, paulis: bool
) -> None:
    device = options.device
    if n_measured > MAX_MEASURED_QUBITS:
        raise ValueError(
            f"A device measures at most {MAX_MEASURED_QUBITS} qubits of one reservoir; got "
            f"{n_measured}. Use several smaller reservoirs."
        )
    if options.twirling and (stage := stage_using(model, "measure")):
        raise ValueError(
            f"IBM's twirling cannot pass the measurement in {stage}. Leave twirling off."
        )
    if options.twirling and not {"rz", "sx"} <= set(device.gates):
        raise ValueError(f"Twirling adds rz and sx gates, which {device.name} lacks. Leave it off.")
    if "reset" not in device.target and (stage := stage_using(model, "reset", paulis=paulis)):
        raise ValueError(
            f"{device.name} has no reset instruction, and {stage} resets a qubit or a helper. "
            "Choose a device that has one, such as fake_kingston or ibm_kingston."
        )


@dataclass(frozen=True, eq=False)
class Replay(Workload):
    """One reservoir's program and windows.

    A job has a size of circuit for each length of window, with a row for each time point and draw
    of that length. Its counts have the shape (time, draw, patch, outcome).
    """

    protocol, program_class = "replay", ReplayProgram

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

    def starts_within(self, jobs: Sequence[Job]) -> bool:
        """Whether the series is longer than a window."""
        return self.first_step + len(self) > self.program.window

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
        while start < len(self):
            job = Job(number, start, start + 1)
            stops = range(start + 1, len(self) + 1)
            fitting = bisect_right(
                stops, 1, key=lambda stop, j=job: self.excess(replace(j, stop=stop), costs, limits)
            )
            start += max(fitting, 1)
            jobs.append(self.priced(replace(job, stop=start), costs, limits))
        return jobs

    def keep(self, job: Job, registers: Registers) -> Integers:
        """How often each outcome came up. Bit q of an outcome is qubit q."""
        counts, lengths = np.zeros(self._shape(job), np.int64), self._windows(job).lengths
        for number, own in enumerate(registers):
            for length, data in zip(np.unique(lengths), own, strict=True):
                outcomes = data @ 256 ** np.arange(data.shape[-1])[::-1]
                tallies = [np.bincount(row, minlength=counts.shape[3]) for row in outcomes]
                counts[lengths == length, number] = tallies
        return counts

    def check_counts(self, job: Job, counts: Counts) -> None:
        """Refuse stored counts of another shape or number of shots."""
        if counts.shape != (shape := self._shape(job)) or counts.dtype.kind not in "iu":
            raise ValueError(f"it holds {counts.dtype} of shape {counts.shape}, not {shape} counts")
        if counts.min() < 0 or (counts.sum(axis=-1) != self.shots(job)).any():
            raise ValueError(f"its counts do not add up to {self.shots(job)} shots")

    def estimate(self, parts: Iterable[tuple[Job, Counts]]) -> Measured:
        """Features and standard errors."""
        return Measured(*self.program.pooling.estimate(np.concatenate([own for _, own in parts])))

    def runs_on_aer(self, device: Device, gate_by_gate: bool | None = None) -> bool:
        """By default it does if that is quick, or quicker than the twin, for the whole run."""
        if gate_by_gate is None and not super().runs_on_aer(device):
            patch, steps = self.program.patches[0], self.windows.lengths.sum()
            each = local.step_seconds(patch)
            is_quick = each * steps * len(self.program.patches) < local.PATIENCE
            return is_quick or each < twin_step_seconds(self.models[0], patch)
        return super().runs_on_aer(device, gate_by_gate)

    def twin_seconds(self, device: Device, assumed: Assumptions) -> float:
        """That of one pass over the series, without windows."""
        program = self.program
        step_seconds = twin_step_seconds(self.models[0], program.patches[0])
        return len(self) * len(program.turns[0]) * step_seconds

    def predict(
        self,
        jobs: Sequence[Job],
        device: Device,
        assumed: Assumptions,
        key: Sequence[int],
        samples: int = 1,
        patience: float = np.inf,
    ) -> Prediction:
        """A long run skips the windows, and so their truncation and the noise of sampled paths."""
        twin, lengths = self.program.twin(device, assumed), self.windows.lengths
        if self.twin_seconds(device, assumed) * lengths.sum() / len(self) <= patience:
            expected = twin.replay(self.windows)
        else:
            inputs = self.windows.values[range(len(self)), 0, lengths[:, 0] - 1]
            expected = twin.observe(inputs[:, : twin.model.n_inputs])[0][:, None]

        def at(shots: int | None, sample: int) -> Measured:
            if shots is None:
                features = self.program.pooling.means(outcome_chances(expected.mean(axis=1)))
                return Measured(features, np.zeros_like(features))
            each = math.ceil(shots / expected.shape[1])
            counts = self._draw(expected, each, [*key, self.first_step], sample)
            return Measured(*self.program.pooling.estimate(counts))

        return at

    def _counts_from_twin(
        self, job: Job, device: Device, key: list[int], assumed: Assumptions
    ) -> Integers:
        expected = self.program.twin(device, assumed).replay(self._windows(job))
        return self._draw(expected, self.shots(job), key, 0)

    def _draw(self, expected: Floats, shots: int, key: list[int], sample: int) -> Integers:
        """Counts from the expectations (time, draw, patch, subset of the qubits) of the twin."""
        rows = expected.reshape(-1, *expected.shape[2:])
        pasts = [past for past in self.pasts for _ in range(expected.shape[1])]
        measurement = Measurement([self.program.patches[0].basis])
        return measurement.draw(rows, shots, key, sample * len(rows), pasts).reshape(expected.shape)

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

    def summary(self, jobs: Sequence[Job]) -> dict[str, Any]:
        """Its window, and the qubits of the first turn, which later turns use again."""
        patches = [list(self.program.patches[n].qubits) for n in self.program.turns[0]]
        return {"window": self.program.window, "patches": patches}

    def _arrays(self) -> Arrays:
        return asdict(self.windows)

    @classmethod
    def _restore(cls, program: ReplayProgram, arrays: Arrays) -> Self:
        return cls(program, Windows(**arrays))

    def _windows(self, job: Job) -> Windows:
        return self.windows[job.start : job.stop]

    def _shape(self, job: Job) -> tuple[int, ...]:
        patches = self.program.patches
        return *self._windows(job).lengths.shape, len(patches), 2 ** len(patches[0].taps)
