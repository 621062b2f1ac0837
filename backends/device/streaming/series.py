"""A stream's inputs: the rows that they make in each circuit, and the features that come back."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from qrc_circuits.backends.device.price import Job
from qrc_circuits.backends.device.streaming.estimation import Moments, over_visits
from qrc_circuits.backends.device.streaming.program import StreamProgram
from qrc_circuits.backends.device.workload import Measured
from qrc_circuits.checks import Floats
from qrc_circuits.circuits.paths import Paths, draw_paths
from qrc_circuits.circuits.step import parameter_values
from qrc_circuits.circuits.windows import has_paths

TRIAL_SHOTS = 64


@dataclass(frozen=True, eq=False)
class StreamedSeries:
    """A program with the inputs of one run.

    Attributes
    ----------
    inputs
        Shape (time, channel). The first ``n_past`` come from an earlier run, and only wash out.
    first_step, seed
        How many steps went before this run, and what else fixes its sampled paths.
    """

    program: StreamProgram
    inputs: Floats
    n_past: int = 0
    first_step: int = 0
    seed: int = 0

    def __len__(self) -> int:
        return len(self.inputs) - self.n_past

    def span(self, job: Job) -> range:
        """The rows of ``inputs`` that a job reads."""
        return range(self.n_past + job.start, self.n_past + job.stop)

    def shots(self, job: Job) -> int:
        """The shots of each row of a job."""
        shots = self.program.shots_per_draw
        return min(shots, TRIAL_SHOTS) if job.trial else shots

    def paths(self, job: Job) -> list[Paths]:
        """Each lane's own paths through a job, all of one shape."""
        program, found = self.program, []
        drawn: dict[object, Paths] = {}
        for number, lane in enumerate(program.lanes):
            model = program.models[lane.reservoir]
            name = number if has_paths(model) else model.mixing
            if name not in drawn:
                drawn[name] = draw_paths(
                    model.mixing,
                    self.span(job),
                    washout=program.washout,
                    longest=job.steps or program.circuit_steps,
                    draws=program.draws,
                    key=[self.seed, model.fingerprint, self.first_step + job.start, number],
                )
            found.append(drawn[name])
        rows, steps = np.max([paths.times.shape for paths in found], axis=0).tolist()
        return [paths.resized(1 if job.trial else rows, steps) for paths in found]

    def values(self, lane: int, paths: Paths) -> Floats:
        """The values of a lane's ``s``, of shape (row, step, value)."""
        model = self.program.models[self.program.lanes[lane].reservoir]
        times, places = np.unique(paths.times, return_inverse=True)
        return np.asarray(parameter_values(model, self.inputs[times])[places])

    def combine(
        self, parts: Iterable[tuple[Job, Sequence[Paths], Iterable[Moments]]], shots: float
    ) -> Measured:
        """The features, from each job's paths and moments by lane, at ``shots`` for each row."""
        program = self.program
        sizes = [len(model.feature_names(program.observables)) for model in program.models]
        firsts = np.cumsum([0, *sizes])
        features, variances = np.zeros((2, len(self), firsts[-1]))
        ends = np.cumsum([0, *(len(own.product_names) for own in program.estimators)])
        products = np.zeros((len(self), ends[-1]))
        for job, paths, found in parts:
            rows = slice(job.start, job.stop)
            for number, moments in enumerate(found):
                estimator = program.estimators[number]
                noise = estimator.variances(moments, shots)
                mean, variance = over_visits(paths[number], self.span(job), moments.means, noise)
                columns = firsts[program.lanes[number].reservoir] + estimator.columns
                features[rows, columns] += mean[:, : len(columns)]
                variances[rows, columns] += variance[:, : len(columns)]
                products[rows, ends[number] : ends[number + 1]] = mean[:, len(columns) :]
        names = [
            f"{name}_{number}"
            for number, estimator in enumerate(program.estimators)
            for name in estimator.product_names
        ]
        return Measured(features, np.sqrt(variances), dict(zip(names, products.T, strict=True)))
