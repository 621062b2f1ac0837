"""The part of a plan that depends on the protocol: its jobs, and what the twin expects of them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from qrc_circuits.backends.device import diagnostics
from qrc_circuits.backends.device.costs import Costs
from qrc_circuits.backends.device.price import Job
from qrc_circuits.backends.device.replay import Replay
from qrc_circuits.backends.device.streaming.building import build_stream
from qrc_circuits.backends.device.streaming.costs import StreamCosts
from qrc_circuits.backends.device.streaming.twin import Prediction, StreamTwin
from qrc_circuits.backends.device.workload import Workload
from qrc_circuits.backends.ibm.runner import RuntimeRunner
from qrc_circuits.backends.ibm.stream_runner import StreamRunner
from qrc_circuits.backends.simulation import Assumptions
from qrc_circuits.checks import Floats
from qrc_circuits.hardware.request import Request
from qrc_circuits.physics.model import ReservoirModel

_SAMPLES = 3
_PATIENCE = 60.0  # seconds, by an estimate that errs on the long side


class Design(ABC):
    """A request, compiled and cut into jobs.

    Attributes
    ----------
    samples
        How many samples of the shot noise a prediction averages over.
    """

    workloads: Sequence[Workload]
    jobs: list[Job]
    samples: int

    def __init__(self, request: Request) -> None:
        self._request, self._backend = request, request.backend

    @abstractmethod
    def signal(self) -> diagnostics.Signal:
        """The signal against the shot noise, in whatever is paid for by itself and shows least."""

    @property
    @abstractmethod
    def has_twin(self) -> bool:
        """Whether the twin can follow the run in about a minute."""

    @abstractmethod
    def twin_features(self, shots: int, sample: int) -> Floats:
        """One sample of what the twin predicts that the readout gets, at these shots."""

    def tripled_features(self) -> list[Floats]:
        """Samples at the planned shots, with three times the assumed noise. Replay gives none."""
        return []

    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """Its circuits as plain data, described by the largest of them."""

    def _inputs(self, *models: ReservoirModel) -> Floats:
        """The scaled series, held to the range of the stages. Input states are not scaled."""
        task = self._request.task
        if models[0].state_input:
            return task.series[: len(task.inputs)]
        inputs = task.inputs
        for model in models:
            inputs = model.clip_inputs(inputs)
        return inputs


class ReplayDesign(Design):
    """Each reservoir replays its windows in jobs of its own."""

    workloads: list[Replay]

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        backend = self._backend
        programs = (backend.build(model, request.observables) for model in request.models)
        self._runners = [RuntimeRunner(backend, program) for program in programs]
        self.workloads = [
            Replay(r.program, r.windows(self._inputs(r.model))) for r in self._runners
        ]
        self.jobs = []
        for number, workload in enumerate(self.workloads):
            workload.validate(backend.device)
            costs = Costs(workload.program, backend.device)
            self.jobs += costs.split(workload.windows, backend.limits, number)
        # Sampling is slow where each time point has many draws.
        self.samples = _SAMPLES if self._runners[0].program.draws == 1 else 1

    def signal(self) -> diagnostics.Signal:
        """That of the weakest reservoir."""
        signals = [runner.signal(self._inputs(runner.model)) for runner in self._runners]
        return min(signals, key=lambda signal: signal.strongest)

    @cached_property
    def _step_seconds(self) -> Floats:
        """How long the twin takes for one step of each reservoir."""
        programs = [workload.program for workload in self.workloads]
        return np.array(
            [
                len(p.patches) * diagnostics.twin_step_seconds(p.model, p.patches[0])
                for p in programs
            ]
        )

    @property
    def has_twin(self) -> bool:
        """Whether one pass over the series is quick enough."""
        return bool(self._step_seconds.sum() * len(self._request.task.inputs) <= _PATIENCE)

    @cached_property
    def _expectations(self) -> list[Floats]:
        """A long run skips the windows, and so their truncation and the noise of sampled paths."""
        steps = [workload.windows.lengths.sum() for workload in self.workloads]
        backend, found = self._backend, []
        for workload in self.workloads:
            twin = diagnostics.program_twin(workload.program, backend.device, backend.reset_error)
            if self._step_seconds @ steps <= _PATIENCE:
                found.append(twin.replay(workload.windows))
            else:
                found.append(twin.observe(self._inputs(twin.model))[0][:, None])
        return found

    def twin_features(self, shots: int, sample: int) -> Floats:
        """The features of counts that are drawn from what the twin expects."""
        columns, models = [], self._request.models
        for number, expected in enumerate(self._expectations):
            program = self.workloads[number].program
            # The last entry keeps this noise apart from that of a rehearsal with the same seed.
            key = [program.model.fingerprint, self._backend.seed or 0, shots, sample, 1]
            if program.model in models[:number]:
                key.append(number)
            counts = program.views.draw(expected, -(-shots // expected.shape[1]), key)
            columns.append(program.estimate(counts)[0])
        return np.hstack(columns)

    def summary(self) -> dict[str, Any]:
        """The largest reservoir's patches and window."""
        runner = max(self._runners, key=lambda r: r.costs.two_qubit_gates * r.window)
        program = runner.program
        circuit = program.circuit(program.turns[0], runner.window)
        return {
            "shots": program.draws * program.shots_per_draw,
            "bases": len(program.views),
            "patches": [list(patch.qubits) for patch in program.patches],
            "qubits": sum(len(patch.qubits) for patch in program.patches),
            "window": runner.window,
            "truncation_error": max(runner.truncation_error for runner in self._runners),
            "draws": program.draws,
            "two_qubit_gates": runner.costs.two_qubit_gates * runner.window,
            "depth": circuit.depth(lambda op: op.name not in ("barrier", "delay")),
        }


class StreamDesign(Design):
    """The whole bank streams side by side."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        program = build_stream(self._backend, request.models, request.observables)
        self._runner = StreamRunner(self._backend, replace(program, products=request.products))
        self._stream = self._runner.stream(self._inputs(*request.models))
        self._stream.validate(self._backend.device)
        self._runner.warn_of_truncation(self._stream)
        self.workloads, self.jobs = [self._stream], self._runner.jobs(self._stream)
        self.samples = _SAMPLES if program.draws == 1 else 1

    def signal(self) -> diagnostics.Signal:
        """That of the bank, which has one price."""
        return self._runner.signal(self._stream.inputs)

    @property
    def has_twin(self) -> bool:
        """Whether its reservoirs are small enough for the length of the series."""
        return (
            self._runner.twin.seconds(len(self._stream) * self._stream.program.draws) <= _PATIENCE
        )

    @cached_property
    def _prediction(self) -> Prediction:
        return self._predict(self._runner.twin)

    def _predict(self, twin: StreamTwin) -> Prediction:
        key = [self._runner.model.fingerprint, self._backend.seed or 0, 1]
        return twin.predict(self._stream, self.jobs, key, self.samples)

    def twin_features(self, shots: int, sample: int) -> Floats:
        """The features and any products, with the noise's correlation in time."""
        return self._prediction.at(shots, sample).for_readout

    def tripled_features(self) -> list[Floats]:
        """The same with three times the reset error and the dephasing by measurements."""
        backend = self._backend
        tripled = Assumptions(
            *(min(1.0, 3 * value) for value in vars(backend.assumptions).values())
        )
        prediction = self._predict(StreamTwin(self._stream.program, backend.device, tripled))
        return [prediction.at(backend.shots, sample).for_readout for sample in range(self.samples)]

    def summary(self) -> dict[str, Any]:
        """The lanes, and the longest circuit."""
        stream, program = self._stream, self._stream.program
        steps = max(stream.paths(job)[0].times.shape[1] for job in self.jobs)
        step_circuits = [lane.patch.step for lane in program.lanes]
        depths = (s.depth(lambda op: op.name not in ("barrier", "delay")) for s in step_circuits)
        return {
            "shots": program.draws * program.shots_per_draw,
            "bases": len(program.lanes) // len(program.models),
            "patches": [list(lane.patch.qubits) for lane in program.lanes],
            "qubits": len({qubit for lane in program.lanes for qubit in lane.patch.qubits}),
            "turns": len(program.turns),
            "circuit_steps": steps,
            "step_seconds": max(lane.patch.seconds for lane in program.lanes),
            "washout": program.washout,
            "truncation_error": program.truncation_error,
            "draws": program.draws,
            "two_qubit_gates": steps * StreamCosts(stream, self._backend.device).two_qubit_gates,
            "depth": steps * max(depths),
            "measurements": sorted({op.name for step in step_circuits for op in step if op.clbits}),
            "products": sum(len(estimator.product_names) for estimator in program.estimators),
            "trial_jobs": len([job for job in self.jobs if job.trial]),
            "measurement_dephasing": self._backend.measurement_dephasing,
        }
