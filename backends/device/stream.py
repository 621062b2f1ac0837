"""The stream protocol: one long circuit, whose mid-circuit measurements read every time point.

Every reservoir of a bank has a patch for each basis, and each patch follows its own paths through
the series. ``circuits/streams.py`` explains what is measured.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, Self, TypeAlias

import numpy as np

from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.drift import DriftWatch
from qrc_circuits.backends.device.price import (
    MAX_JOB_SECONDS,
    VALUE_BYTES,
    Costs,
    Job,
    total_seconds,
)
from qrc_circuits.backends.device.stream_program import StreamProgram
from qrc_circuits.backends.device.twin import Twin
from qrc_circuits.backends.device.workload import (
    Counts,
    Measured,
    Prediction,
    Registers,
    Workload,
)
from qrc_circuits.backends.engines.estimation import Moments
from qrc_circuits.backends.engines.sampling import generators
from qrc_circuits.checks import Floats, require_memory
from qrc_circuits.circuits.paths import Paths, draw_paths
from qrc_circuits.circuits.step import parameter_values
from qrc_circuits.circuits.windows import has_paths
from qrc_circuits.storage import Arrays, digest

TRIAL_SHOTS = 64
_SIGNAL_STEPS = 300
_SHOTS_AT_ONCE = 128
_QUICK, _LONGEST_REHEARSAL = 5.0, 1800.0  # seconds of the twin

Part: TypeAlias = tuple[Job, int, Paths, Moments]
"""What one patch, given by its number, shows along its paths through one job."""


@dataclass(frozen=True, eq=False)
class Stream(Workload):
    """A bank's program and inputs.

    A job has one size of circuit, with a row for each stretch of a path. Its counts are its packed
    outcomes, of shape (row, shot, byte): each patch's register as the Sampler gives it, one after
    another. A register holds one step's bits after another, and its last byte holds its bit 0.

    A wide twin cannot follow every shot. So its rehearsal keeps, in place of outcomes, the means
    and mean squares that it expects of them with their noise, of shape (2, row, step, value).

    Attributes
    ----------
    inputs
        Shape (time, channel). The first ``n_past`` come from an earlier run, and only wash out.
    seed
        With ``first_step``, it fixes the sampled paths.
    """

    protocol, program_class, counts_type = "stream", StreamProgram, np.uint8

    program: StreamProgram
    inputs: Floats
    n_past: int = 0
    seed: int = 0

    @classmethod
    def of(
        cls, program: StreamProgram, past: Floats, inputs: Floats, seed: int, **place: Any
    ) -> Self:
        """A run that is continued washes out again on the inputs before it."""
        n_values = sum(len(estimator.columns) for estimator in program.estimators)
        size = 64.0 * len(inputs) * n_values * program.draws
        require_memory(size, "The features", "Run the series in pieces.")
        return cls(program, np.vstack([past, inputs]), len(past), seed, **place)

    def __len__(self) -> int:
        return len(self.inputs) - self.n_past

    @property
    def input_rows(self) -> Floats:
        """The inputs."""
        return self.inputs

    @property
    def name(self) -> str:
        """A hash of the inputs, their place in the series and the seed of any paths."""
        seed = self.seed if self.program.draws > 1 else 0
        return digest([self.first_step, self.inputs, self.n_past, seed])

    def shots(self, job: Job) -> int:
        """The shots of each row of a job, which are few in a trial."""
        shots = self.program.shots_per_draw
        return min(shots, TRIAL_SHOTS) if job.trial else shots

    def paths(self, job: Job) -> list[Paths]:
        """Each patch's own paths through a job, all of one size."""
        program, found = self.program, []
        drawn: dict[object, Paths] = {}
        for number, patch in enumerate(program.patches):
            model = program.models[patch.reservoir]
            name = number if has_paths(model) else model.mixing
            if name not in drawn:
                drawn[name] = draw_paths(
                    model.mixing,
                    self._span(job),
                    washout=program.washout,
                    longest=job.steps or program.circuit_steps,
                    draws=program.draws,
                    key=[self.seed, model.fingerprint, self.first_step + job.start, number],
                )
            found.append(drawn[name])
        rows, steps = np.max([paths.times.shape for paths in found], axis=0).tolist()
        return [paths.resized(1 if job.trial else rows, steps) for paths in found]

    def sizes(self, job: Job) -> list[tuple[int, int]]:
        """That of the paths."""
        return [self.paths(job)[0].times.shape]

    def values(self, job: Job) -> Iterator[list[Floats]]:
        """The inputs along each patch's paths."""
        yield [self._along(number, paths) for number, paths in enumerate(self.paths(job))]

    def starts_within(self, jobs: Sequence[Job]) -> bool:
        """Whether some row begins after the start of the series, and so relies on the washout."""
        latest = max(paths.times[:, 0].max() for job in jobs for paths in self.paths(job))
        history = min(model.history_length for model in self.models)
        return bool(latest + self.first_step - self.n_past >= history)

    def split(self, costs: Costs, limits: Mapping[str, float], number: int) -> list[Job]:
        """As few equal jobs as keep within ``limits``, after a trial unless they are as cheap."""
        program, points = self.program, len(self)
        # A time point that is too large alone would be so in every job.
        self.priced(Job(number, points - 1, points), costs, limits)
        if program.draws > 1:  # each job has as many rows, so more jobs would only cost more
            limits = {**limits, "seconds": MAX_JOB_SECONDS}
        share_of_a_job = max(
            program.shots * costs.bits / limits["reply_bits"],
            program.draws * costs.values * VALUE_BYTES / limits["upload_bytes"],
        )
        count = math.ceil(points * share_of_a_job)
        while True:
            count = min(count, points)
            cuts = [points * at // count for at in range(count + 1)]
            jobs = [Job(number, start, stop) for start, stop in pairwise(cuts)]
            excess = max(self.excess(job, costs, limits) for job in jobs)
            if excess <= 1 or count == points:
                break
            count = math.ceil(count * excess)
        jobs = [self.priced(job, costs, limits) for job in jobs]
        longest = max(jobs, key=lambda job: self.sizes(job)[0][1])
        trial = self.priced(replace(longest, trial=True), costs)
        return [trial, *jobs] if total_seconds(jobs) > 2 * trial.seconds or count > 1 else jobs

    def cut(self, job: Job, device: Device, shorter: bool = True) -> list[Job]:
        """The two halves of a job's time points, or just the second of a trial's.

        With ``shorter``, their circuits are about half as long.
        """
        if shorter:
            washout, steps = self.program.washout, self.sizes(job)[0][1]
            job = replace(job, steps=washout + max(1, (steps - washout + 1) // 2))
        halves = super().cut(job, device)
        return halves[1:] if job.trial else halves

    def keep(self, job: Job, registers: Registers) -> Counts:
        """Every outcome."""
        return np.concatenate([own[0] for own in registers], axis=2)

    def counts_shape(self, job: Job) -> tuple[int, ...]:
        """(row, shot, byte)."""
        ((rows, steps),) = self.sizes(job)
        return rows, self.shots(job), self._register_ends(steps)[-1]

    def check_counts(self, job: Job, counts: Counts) -> None:
        """They may also be the moments of a wide rehearsal."""
        if counts.shape != (2, *self.sizes(job)[0], self._value_ends()[-1]):
            super().check_counts(job, counts)

    def estimate(self, parts: Iterable[tuple[Job, Counts]]) -> Measured:
        """Features, standard errors and the measured qubits that drift."""
        program = self.program
        watches = [DriftWatch(program.washout) for _ in program.patches]

        def moments() -> Iterator[Part]:
            for job, counts in parts:
                paths = self.paths(job)
                if counts.dtype != self.counts_type:
                    for number, own in enumerate(np.split(counts, self._value_ends()[:-1], axis=3)):
                        yield job, number, paths[number], Moments(*own)
                    continue
                rows, steps = paths[0].times.shape
                registers = np.split(counts, self._register_ends(steps)[:-1], axis=2)
                for number, patch in enumerate(program.patches):
                    little = np.asarray(registers[number][..., ::-1], np.uint8)
                    size = steps * patch.step.num_clbits
                    bits = np.unpackbits(little, axis=2, count=size, bitorder="little")
                    by_step = bits.reshape(rows, self.shots(job), steps, -1)
                    bits = np.array([by_step[..., tap.bit] for tap in patch.taps])
                    signs = 1 - 2 * np.moveaxis(bits.mean(axis=2, dtype=np.float32), 0, -1)
                    watches[number].add(paths[number], self.inputs, signs)
                    yield job, number, paths[number], program.estimators[number].moments(bits)

        measured = self._combine(moments(), program.shots_per_draw)
        drifts = {
            patch.qubits[patch.positions[tap]]: change
            for patch, watch in zip(program.patches, watches, strict=True)
            for tap, change in watch.drifts().items()
        }
        return replace(measured, drifts=drifts)

    def twin_seconds(self, twin: Twin) -> float:
        """That of following a few shots along every path."""
        return twin.stream_seconds(len(self) * self.program.draws)

    def predict(
        self,
        twin: Twin,
        jobs: Sequence[Job],
        key: Sequence[int],
        samples: int = 1,
        patience: float = np.inf,
    ) -> Prediction:
        """The features that the twin expects along the paths of ``jobs``."""
        at = self._follow(twin, [job for job in jobs if not job.trial], key, samples)

        def measured(shots: float, sample: int) -> Measured:
            each = np.ceil(shots / self.program.draws)
            return self._combine(at(each, sample), each)

        return measured

    def _follow(
        self, twin: Twin, jobs: Sequence[Job], key: Sequence[int], samples: int
    ) -> Callable[[float, int], Iterator[Part]]:
        """Follow the paths of ``jobs``: exactly, and with a few whole shots for each sample.

        The shots' departure from the exact moments is then shrunk, as ``twin.py`` explains. The
        result takes the shots of each row and the number of a sample.
        """
        # Each time point shifts its random numbers, modulo 1, by others that depend on the inputs
        # up to it. So other inputs have other noise, and later inputs change no earlier row.
        shape = max(len(patch.taps) for patch in self.program.patches), samples * twin.sampled_shots
        rngs = generators(key, range(self.first_step, self.first_step + len(self)), self.pasts)
        shifts, followed = np.array([rng.random(shape, np.float32) for rng in rngs]), []
        for job in jobs:
            for number, paths in enumerate(self.paths(job)):
                estimator, inputs = self.program.estimators[number], self.inputs[paths.times]
                exact, drawn = twin.exact_moments(number, inputs, paths.lengths), []
                if samples:
                    rng = np.random.default_rng([*key, self.first_step + job.start, 1 + number])
                    points = np.maximum(paths.times - self.n_past, 0)
                    uniforms = shifts[points, : len(estimator.taps)]
                    uniforms += rng.random(uniforms.shape, np.float32)
                    bits = twin.outcomes(number, inputs, paths.lengths, uniforms - (uniforms >= 1))
                    drawn = [estimator.moments(own) for own in np.split(bits, samples, axis=2)]
                followed.append((job, number, paths, exact, drawn))

        def at(shots: float, sample: int) -> Iterator[Part]:
            scale = math.sqrt(twin.sampled_shots / shots)
            for job, number, paths, exact, drawn in followed:
                noisy = drawn[sample] if scale else exact
                means = exact.means + scale * (noisy.means - exact.means)
                squares = exact.squares + scale * (noisy.squares - exact.squares)
                yield job, number, paths, Moments(means, squares)

        return at

    @classmethod
    def twin_signal(cls, twin: Twin, inputs: Floats) -> tuple[Floats, Floats] | None:
        """The twin's features on the first inputs, and the mean variance of their noise."""
        is_quick = twin.device.is_calibrated and twin.stream_seconds(_SIGNAL_STEPS) < _QUICK
        if not (is_quick or twin.is_wide):
            return None
        program: Any = twin.program
        inputs = inputs[:_SIGNAL_STEPS]
        stream = cls.of(program, np.resize(inputs, (program.reach, inputs.shape[1])), inputs, 0)
        at = stream.predict(twin, [Job(0, 0, len(inputs))], [0])
        return at(math.inf, 0).features, np.mean(at(program.shots, 0).std_errors ** 2, axis=0)

    def _counts_from_twin(self, twin: Twin, job: Job, key: list[int]) -> Counts:
        paths = self.paths(job)
        (rows, steps), shots = paths[0].times.shape, self.shots(job)
        seconds = twin.stream_seconds(rows * steps, None if twin.is_wide else shots)
        if seconds > _LONGEST_REHEARSAL and not twin.is_refused:  # which gives its own reason
            raise ValueError(
                "Simulating every shot of this stream would take hours. Rehearse with fewer shots "
                "or points, or with smaller reservoirs."
            )
        if twin.is_wide:
            parts = self._follow(twin, [job], key, 1)(shots, 0)
            return np.concatenate([[own.means, own.squares] for *_, own in parts], axis=3)
        registers = []
        for number, (patch, own) in enumerate(zip(self.program.patches, paths, strict=True)):
            rng, tapped = np.random.default_rng([*key, number]), [tap.bit for tap in patch.taps]
            bits = np.zeros((rows, shots, steps, patch.step.num_clbits), np.uint8)
            for block in np.split(bits, range(_SHOTS_AT_ONCE, shots, _SHOTS_AT_ONCE), axis=1):
                uniforms = rng.random((rows, steps, len(tapped), block.shape[1]), np.float32)
                found = twin.outcomes(number, self.inputs[own.times], own.lengths, uniforms)
                np.moveaxis(block, 3, 0)[tapped] = found
            little = np.packbits(bits.reshape(rows, shots, -1), axis=2, bitorder="little")
            registers.append([little[..., ::-1]])
        return self.keep(job, registers)

    def _combine(self, parts: Iterable[Part], shots: float) -> Measured:
        """The features, from the moments of each job and patch at so many shots in each row."""
        program = self.program
        firsts = np.cumsum([0, *(len(m.feature_names(self.observables)) for m in self.models)])
        features, variances = np.zeros((2, len(self), firsts[-1]))
        products, errors = dict[str, Floats](), dict[str, Floats]()
        for job, number, paths, moments in parts:
            estimator, rows = program.estimators[number], slice(job.start, job.stop)
            noise = moments.variances(estimator.coins, shots)
            mean, variance = paths.average(self._span(job), moments.means, noise)
            columns = firsts[program.patches[number].reservoir] + estimator.columns
            features[rows, columns] += mean[:, : len(columns)]
            variances[rows, columns] += variance[:, : len(columns)]
            for column, name in enumerate(estimator.product_names, len(columns)):
                for table, values in ((products, mean), (errors, np.sqrt(variance))):
                    own = table.setdefault(f"{name}_{number}", np.zeros(len(self)))
                    own[rows] = values[:, column]
        return Measured(features, np.sqrt(variances), products, product_errors=errors)

    def _describe(self, job: Job, steps: int, turn: Sequence[int]) -> list[dict[str, Any]]:
        paths = self.paths(job)

        def register(number: int, row: int) -> dict[str, Any]:
            patch, own = self.program.patches[number], paths[number]
            return {
                "reservoir": patch.reservoir,
                "basis": patch.basis,
                "points": np.where(own.kept[row], own.times[row] - self.n_past, -1).tolist(),
                "bits_per_step": patch.step.num_clbits,
                "taps": [vars(tap).copy() for tap in patch.taps],
            }

        rows = range(len(paths[0].times))
        return [{"registers": {f"stream{n}": register(n, row) for n in turn}} for row in rows]

    def summary(self, jobs: Sequence[Job]) -> dict[str, Any]:
        """Its patches, their step and measurements, and its longest circuit."""
        program, patches = self.program, self.program.patches
        return {
            "patches": [list(patch.qubits) for patch in patches],
            "turns": len(program.turns),
            "circuit_steps": max(self.sizes(job)[0][1] for job in jobs),
            "step_seconds": max(patch.seconds for patch in patches),
            "washout": program.washout,
            "measurements": sorted({op.name for p in patches for op in p.step if op.clbits}),
            "products": sum(len(estimator.product_names) for estimator in program.estimators),
            "trial_jobs": sum(job.trial for job in jobs),
        }

    def _arrays(self) -> dict[str, Any]:
        return {"inputs": self.inputs, "place": [self.n_past, self.first_step, self.seed % 2**32]}

    @classmethod
    def _restore(cls, program: StreamProgram, arrays: Arrays) -> Self:
        n_past, first_step, seed = arrays["place"].tolist()
        return cls(program, arrays["inputs"], n_past, seed, first_step=first_step)

    def _span(self, job: Job) -> range:
        """The rows of ``inputs`` that a job reads."""
        return range(self.n_past + job.start, self.n_past + job.stop)

    def _along(self, number: int, paths: Paths) -> Floats:
        """What a patch's steps are given along its paths, of shape (row, step, value)."""
        model = self.models[self.program.patches[number].reservoir]
        times, places = np.unique(paths.times, return_inverse=True)
        return np.asarray(parameter_values(model, self.inputs[times])[places])

    def _value_ends(self) -> list[int]:
        return list(accumulate(len(estimator.coins.means) for estimator in self.program.estimators))

    def _register_ends(self, steps: int) -> list[int]:
        sizes = [math.ceil(steps * patch.step.num_clbits / 8) for patch in self.program.patches]
        return list(np.cumsum(sizes).tolist())
