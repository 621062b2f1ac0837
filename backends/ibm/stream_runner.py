"""A bank compiled for streaming, on a device or on its twin."""

import math
import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from qiskit import QuantumCircuit

from qrc_circuits.backends.device import diagnostics
from qrc_circuits.backends.device.price import Job, total_seconds
from qrc_circuits.backends.device.streaming.building import build_stream
from qrc_circuits.backends.device.streaming.costs import StreamCosts
from qrc_circuits.backends.device.streaming.packing import least_gain
from qrc_circuits.backends.device.streaming.program import StreamProgram
from qrc_circuits.backends.device.streaming.twin import StreamTwin
from qrc_circuits.backends.device.streaming.workload import Stream
from qrc_circuits.backends.device.workload import Measured
from qrc_circuits.backends.ibm import submission
from qrc_circuits.backends.ibm.budget import Budget
from qrc_circuits.backends.ibm.folder import NewRun
from qrc_circuits.backends.ibm.options import RuntimeOptions
from qrc_circuits.backends.ibm.priced import DeviceRunner
from qrc_circuits.backends.simulation import noise_key
from qrc_circuits.checks import Floats, require_memory
from qrc_circuits.circuits.trotter import ProductFormula
from qrc_circuits.execution import DeviceState, Progress, RunResult, StateLike
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import Observables
from qrc_circuits.storage import digest

_SIGNAL_STEPS, _QUICK_SECONDS = 300, 5.0


class StreamRunner(DeviceRunner):
    """Reservoirs that stream side by side on one device. A state is the recent inputs.

    Attributes
    ----------
    program
        The lanes and their step.
    washout
        The steps that a circuit runs before it is read, unless it begins the series.
    """

    def __init__(
        self, backend: RuntimeOptions, program: StreamProgram, home: Path | None = None
    ) -> None:
        super().__init__(backend, program.models[0], program.reach, home)
        self.program, self.washout = program, program.washout
        self.observables = list(self.model.check_observables(program.observables).names)
        self.formula = ProductFormula(backend.trotter_steps)

    @property
    def circuit(self) -> QuantumCircuit:
        """The first lane's step, in the device's gates."""
        return self.program.lanes[0].patch.step

    @cached_property
    def twin(self) -> StreamTwin:
        """The simulation of its lanes."""
        return StreamTwin(self.program, self._device, self.backend.assumptions)

    def stream(self, inputs: ArrayLike, state: StateLike = None) -> Stream:
        """What a run would stream."""
        values, start = self.model.check_inputs(inputs), self._start(state)
        for model in self.program.models[1:]:
            model.check_inputs(values)
        n_features = len(self.program.models) * self.model.n_reads * len(self.observables)
        size = 64.0 * len(values) * n_features * self.program.draws
        require_memory(size, "The features", "Run the series in pieces.")
        # Without a seed the paths are still fixed, or a paid run could not be recognised.
        place = len(start.data), start.steps, self.backend.seed or 0
        return Stream(self.program, np.vstack([start.data, values]), *place)

    def jobs(self, stream: Stream) -> list[Job]:
        """The jobs of a run, with any trial first."""
        return StreamCosts(stream, self._device).split(self.backend.limits)

    def circuits(self, inputs: ArrayLike, state: StateLike = None) -> list[QuantumCircuit]:
        """The circuits that a run would send after its trial, with their values bound.

        Nothing is sent. Each one's ``metadata`` give its ``shots`` and describe its ``registers``:
        the ``reservoir`` and ``basis``, the time point of each step (``points``, −1 if it is not
        read), the ``bits_per_step``, and the ``taps`` that turn those bits into Paulis.
        """
        stream = self.stream(inputs, state)
        stream.validate(self._device)
        return self._for_export(
            stream.bound_circuits([j for j in self.jobs(stream) if not j.trial])
        )

    def device_seconds(self, inputs: ArrayLike, state: StateLike = None) -> float:
        """The price of a run, by IBM's formula."""
        return total_seconds(self.jobs(self.stream(inputs, state)))

    def signal(self, inputs: ArrayLike) -> diagnostics.Signal:
        """How the simulated features of the whole bank compare with their shot noise."""
        program = self.program
        values = diagnostics.signal_inputs(self.model, self.model.check_inputs(inputs))
        if self._device.is_calibrated and self.twin.seconds(_SIGNAL_STEPS) < _QUICK_SECONDS:
            values = values[:_SIGNAL_STEPS]
            warm_up = np.resize(values, (program.reach, values.shape[1]))
            series = Stream(program, np.vstack([warm_up, values]), len(warm_up))
            prediction = self.twin.predict(series, [Job(0, 0, len(values), 0.0)], [0])
            features = prediction.at(None).features
            noise = np.sqrt(np.mean(prediction.at(program.shots).std_errors ** 2, axis=0))
        else:
            features, noise = self._without_device_noise(values)
        ratios = features.std(axis=0) / np.maximum(noise, 1e-12)
        return diagnostics.Signal(float(ratios.max()), float(np.median(ratios)), program.shots)

    def run(
        self, inputs: ArrayLike, state: StateLike = None, *, progress: Progress | None = None
    ) -> RunResult:
        """Drive the reservoirs with ``inputs``. On a real device this spends time, and waits.

        The features of a bank are side by side. A run that is continued washes out again on the
        inputs before it, so it differs from a whole one by its noise and the truncation error.
        """
        start = self._start(state)
        stream = self.stream(inputs, start)
        self.warn_of_truncation(stream)
        measured = self._measure(stream, start)
        if measured.drifts:
            warnings.warn(measured.complaint(), stacklevel=2)
        if progress:
            progress(len(stream) * len(self.program.models))
        end = self._end(start, stream.inputs[stream.n_past :])
        return RunResult(measured.features, measured.std_errors, end)

    def warn_of_truncation(self, stream: Stream) -> None:
        """Warn if some circuit starts within the series, and its washout is too short."""
        error, washout = self.program.truncation_error, self.washout
        if error and error > self._noise_level and self._starts_within(stream):
            warnings.warn(
                f"The reservoir has not forgotten its start after {washout} steps: a circuit that "
                f"begins within the series errs by {error:.2g}. Give a longer washout and "
                "circuit_steps, or more damping.",
                stacklevel=3,
            )

    def _starts_within(self, stream: Stream) -> bool:
        paths = (own for job in self.jobs(stream) for own in stream.paths(job))
        latest = max(own.times[:, 0].max() for own in paths) + stream.first_step - stream.n_past
        return bool(latest >= min(model.history_length for model in self.program.models))

    @property
    def _noise_level(self) -> float:
        return max(least_gain(self.program.lanes) / math.sqrt(self.program.shots), 1e-3)

    def _measure(self, stream: Stream, start: DeviceState) -> Measured:
        device, budget = self._device, self._budget()
        if self._home:
            values = stream.inputs[stream.n_past :]
            self.require_signal(values, start)
            return submission.complete(
                self._path(self._home, values, start),
                lambda: NewRun([stream], self.jobs(stream)),
                device,
                budget or Budget.default(),
            ).measured(0)
        stream.validate(device)
        jobs, key = self.jobs(stream), noise_key(self.model, self.backend.seed)
        if budget:
            budget.charge(total_seconds(jobs), "This run")
        if device.is_calibrated and not (device.is_simulator or self.backend.gate_by_gate):
            return self.twin.predict(stream, jobs, key).at(self.program.shots)
        assumed = self.backend.assumptions
        return stream.estimate(
            (job, stream.simulate_on_aer(job, device, [*key, start.steps + job.start], assumed))
            for job in jobs
            if not job.trial
        )

    def _path(self, home: Path, inputs: ArrayLike, start: DeviceState) -> Path:
        stream = self.stream(inputs, start)
        seed = stream.seed if self.program.draws > 1 else 0
        return home / digest([stream.first_step, stream.inputs, stream.n_past, seed])

    @cached_property
    def _step_seconds(self) -> float:
        past = diagnostics.probe_inputs(self.model, self.program.reach + 1)
        return total_seconds(self.jobs(Stream(self.program, past, len(past) - 1)))

    def _one_step_seconds(self) -> float:
        return self._step_seconds

    def _without_device_noise(self, inputs: Floats) -> tuple[Floats, Floats]:
        """The circuit's own features, and about the noise with which the taps show them."""
        program, columns, noise = self.program, [], []
        for number, model in enumerate(program.models):
            runner = diagnostics.noiseless_runner(
                model, program.observables, self.backend.trotter_steps
            )
            columns.append(diagnostics.steady_features(runner, inputs))
            variances = np.zeros(columns[-1].shape[1])
            for lane, estimator in zip(program.lanes, program.estimators, strict=True):
                if lane.reservoir == number:
                    variances[estimator.columns] += estimator.variance_bounds()
            noise.append(np.sqrt(variances / program.shots))
        return np.hstack(columns), np.concatenate(noise)


class StreamTwinRunner(StreamRunner):
    """The same on the twin, which has no jobs to keep small and may leave out the shot noise."""

    def __init__(
        self,
        options: RuntimeOptions,
        models: Sequence[ReservoirModel],
        observables: Observables,
        shots: int | None,
    ) -> None:
        options.device.require_calibration("take noise from")
        super().__init__(options, build_stream(options, models, observables))
        self._shots = shots

    def jobs(self, stream: Stream) -> list[Job]:
        """The whole series as one job, which costs nothing."""
        return [Job(0, 0, len(stream), 0.0)]

    def _measure(self, stream: Stream, start: DeviceState) -> Measured:
        key = noise_key(self.model, self.backend.seed)
        samples = 1 if self._shots else 0
        return self.twin.predict(stream, self.jobs(stream), key, samples).at(self._shots)
