"""The stream protocol: one long circuit, whose mid-circuit measurements read every time point.

Every reservoir of a bank has a patch for each basis, and each patch follows its own paths through
the series. ``circuits/streams.py`` explains what is measured.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from qrc_circuits.backends.device import drift
from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.price import (
    MAX_JOB_SECONDS,
    Costs,
    Job,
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
from qrc_circuits.circuits.windows import circuit_values, has_paths
from qrc_circuits.storage import Arrays, digest

_SHOTS_AT_ONCE = 128
_LONGEST_REHEARSAL = 1800.0  # seconds of the twin


@dataclass(frozen=True, eq=False)
class Stream(Workload):
    """A bank's program and inputs.

    A job has one size of circuit, with a row for each stretch of a path. Its counts are its packed
    outcomes, of shape (row, shot, byte): each patch's register as the Sampler gives it, one after
    another. A register holds one step's bits after another, and its last byte holds its bit 0.

    A wide twin cannot follow every shot. So its rehearsal keeps, in place of outcomes, the features
    that it predicts with their noise and their standard errors, of shape (2, time, feature).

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
        size = 64.0 * len(inputs) * sum(map(len, program.columns)) * program.draws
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
        pairs = zip(self.program.patches, self.paths(job), strict=True)
        yield [circuit_values(self.models[p.reservoir], self.inputs[own.times]) for p, own in pairs]

    def split(self, costs: Costs, limits: Mapping[str, float], number: int) -> list[Job]:
        """As few equal jobs as keep within ``limits``, after a trial unless they are as cheap."""
        points, count = len(self), 1
        # A time point that is too large alone would be so in every job.
        self.priced(Job(number, points - 1, points), costs, limits)
        if self.program.draws > 1:  # each job has as many rows, so more jobs would only cost more
            limits = {**limits, "seconds": MAX_JOB_SECONDS}
        while True:
            cuts = [points * at // count for at in range(count + 1)]
            jobs = [Job(number, start, stop) for start, stop in pairwise(cuts)]
            jobs = [self._shortened(job, costs, limits["upload_bytes"]) for job in jobs]
            excess = max(self.excess(job, costs, limits) for job in jobs)
            if excess <= 1 or count == points:
                break
            count = min(math.ceil(count * excess), points)
        jobs = [self.priced(job, costs, limits) for job in jobs]
        longest = max(jobs, key=lambda job: self.longest([job]))
        trial = self.priced(replace(longest, trial=True), costs)
        return [trial, *jobs] if count > 1 or longest.seconds > 2 * trial.seconds else jobs

    def _shortened(self, job: Job, costs: Costs, upload_bytes: float) -> Job:
        """The job with circuits short enough to upload, as more rows cost less than more jobs."""
        surplus = costs.loads(self.sizes(job), self.shots(job))["upload_bytes"] - upload_bytes
        steps = self.longest([job]) - surplus / costs.gate_bytes
        fits = surplus > 0 and steps > 2 * self.program.washout
        return replace(job, steps=int(steps)) if fits else job

    def cut(self, job: Job, device: Device, shorter: bool = True) -> list[Job]:
        """The two halves of a job's time points, or just the second of a trial's.

        With ``shorter``, their circuits are about half as long.
        """
        if shorter:
            washout, steps = self.program.washout, self.longest([job])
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
        """They may also be the features of a wide rehearsal."""
        if counts.shape != self._features_shape(job):
            super().check_counts(job, counts)

    def estimate(self, parts: Iterable[tuple[Job, Counts]]) -> Measured:
        """Features, standard errors and the measured qubits that drift."""
        program, found = self.program, []
        settled = defaultdict(list)
        for job, counts in parts:
            if counts.dtype != self.counts_type:
                found.append(counts)
                continue
            paths, moments = self.paths(job), []
            for number, bits in enumerate(self._unpacked(job, counts)):
                signs = 1 - 2 * np.moveaxis(bits.mean(axis=2, dtype=np.float32), 0, -1)
                settled[number].append(drift.settled(paths[number], signs, program.washout))
                moments.append(program.estimators[number].moments(bits))
            found.append(self._features(job, paths, moments, self.shots(job)))
        drifts = {}
        for number, own in settled.items():
            patch, joined = program.patches[number], map(np.concatenate, zip(*own, strict=True))
            for tap, change in drift.drifts(self.inputs, *joined).items():
                drifts[patch.qubits[patch.positions[tap]]] = change
        features, std_errors = np.hstack(found)
        return Measured(features, std_errors, drifts)

    def _unpacked(self, job: Job, counts: Counts) -> Iterator[NDArray[np.uint8]]:
        """Each patch's outcomes, of shape (tap, row, shot, step)."""
        steps = self.longest([job])
        registers = np.split(counts, self._register_ends(steps)[:-1], axis=2)
        for patch, register in zip(self.program.patches, registers, strict=True):
            size = patch.step.num_clbits
            bits = np.unpackbits(register[..., ::-1], axis=2, count=steps * size, bitorder="little")
            yield np.array([bits[..., tap.bit :: size] for tap in patch.taps])

    def _features(
        self, job: Job, paths: Sequence[Paths], moments: Sequence[Moments], shots: float
    ) -> Floats:
        """A job's features and standard errors, from each patch's moments over so many shots."""
        program, found = self.program, np.zeros(self._features_shape(job))
        for number, own in enumerate(moments):
            noise = own.variances(program.estimators[number].coins, shots)
            shares = paths[number].average(self._span(job), own.means, noise)
            found[..., program.columns[number]] += shares
        found[1] **= 0.5
        return found

    def _features_shape(self, job: Job) -> tuple[int, int, int]:
        return 2, job.stop - job.start, 1 + max(map(max, self.program.columns))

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
        """Follow the paths of ``jobs``: exactly, and with a few whole shots for each sample.

        The shots' departure from the exact moments is then shrunk, as ``twin.py`` explains.
        """
        twin.expect(self.inputs, self.first_step)
        # Each time point shifts its random numbers, modulo 1, by others that depend on the inputs
        # up to it. So other inputs have other noise, and later inputs change no earlier row.
        program = self.program
        shape = max(len(patch.taps) for patch in program.patches), samples * twin.sampled_shots
        rngs = generators(key, range(self.first_step, self.first_step + len(self)), self.pasts)
        shifts = np.array([rng.random(shape, np.float32) for rng in rngs])

        def follow(job: Job, number: int, paths: Paths) -> tuple[Moments, list[Moments]]:
            estimator, inputs = program.estimators[number], self.inputs[paths.times]
            exact = twin.exact_moments(number, inputs, paths.lengths)
            if not samples:
                return exact, [exact]
            rng = np.random.default_rng([*key, self.first_step + job.start, 1 + number])
            uniforms = shifts[np.maximum(paths.times - self.n_past, 0), : len(estimator.taps)]
            uniforms += rng.random(uniforms.shape, np.float32)
            bits = twin.outcomes(number, inputs, paths.lengths, uniforms - (uniforms >= 1))
            return exact, [estimator.moments(own) for own in np.split(bits, samples, axis=2)]

        paths = {job: self.paths(job) for job in jobs if not job.trial}
        followed = {job: [follow(job, *each) for each in enumerate(paths[job])] for job in paths}

        def at(shots: float, sample: int) -> Measured:
            each, found = np.ceil(shots / program.draws), []
            scale = math.sqrt(twin.sampled_shots / each)
            for job, own in followed.items():
                moments = [_shrunk(exact, drawn[sample], scale) for exact, drawn in own]
                found.append(self._features(job, paths[job], moments, each))
            return Measured(*np.hstack(found))

        return at

    def counts_from_twin(self, twin: Twin, job: Job, key: list[int]) -> Counts:
        """Its outcomes or, from a wide twin, its features."""
        ((rows, steps),), shots = self.sizes(job), self.shots(job)
        seconds = twin.stream_seconds(rows * steps, None if twin.is_wide else shots)
        if seconds > _LONGEST_REHEARSAL and not twin.is_refused:  # which gives its own reason
            raise ValueError(
                "Simulating every shot of this stream would take hours. Rehearse with fewer shots "
                "or points, or with smaller reservoirs."
            )
        if twin.is_wide:
            measured = self.predict(twin, [job], key)(self.program.all_shots, 0)
            return np.array([measured.features, measured.std_errors])
        registers = []
        for number, paths in enumerate(self.paths(job)):
            patch, rng = self.program.patches[number], np.random.default_rng([*key, number])
            bits = np.zeros((rows, shots, steps, patch.step.num_clbits), np.uint8)
            tapped = [tap.bit for tap in patch.taps]
            for block in np.split(bits, range(_SHOTS_AT_ONCE, shots, _SHOTS_AT_ONCE), axis=1):
                uniforms = rng.random((rows, steps, len(tapped), block.shape[1]), np.float32)
                found = twin.outcomes(number, self.inputs[paths.times], paths.lengths, uniforms)
                np.moveaxis(block, 3, 0)[tapped] = found
            little = np.packbits(bits.reshape(rows, shots, -1), axis=2, bitorder="little")
            registers.append([little[..., ::-1]])
        return self.keep(job, registers)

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

    def _arrays(self) -> dict[str, Any]:
        return {"inputs": self.inputs, "place": [self.n_past, self.first_step, self.seed % 2**32]}

    @classmethod
    def _restore(cls, program: StreamProgram, arrays: Arrays) -> Self:
        n_past, first_step, seed = arrays["place"].tolist()
        return cls(program, arrays["inputs"], n_past, seed, first_step=first_step)

    def _span(self, job: Job) -> range:
        """The rows of ``inputs`` that a job reads."""
        return range(self.n_past + job.start, self.n_past + job.stop)

    def _register_ends(self, steps: int) -> list[int]:
        sizes = [math.ceil(steps * patch.step.num_clbits / 8) for patch in self.program.patches]
        return list(accumulate(sizes))


def _shrunk(exact: Moments, drawn: Moments, scale: float) -> Moments:
    return Moments(
        exact.means + scale * (drawn.means - exact.means),
        exact.squares + scale * (drawn.squares - exact.squares),
    )
