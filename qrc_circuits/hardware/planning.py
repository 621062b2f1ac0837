"""Planning a device run: its circuits, its price and the result that the twin predicts."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.backends.device.diagnostics import NotSimulatedError, Signal, signal_complaint
from qrc_circuits.backends.device.price import total_seconds
from qrc_circuits.backends.device.twin import Twin
from qrc_circuits.backends.device.workload import Prediction
from qrc_circuits.backends.ibm.account import describe_instance
from qrc_circuits.backends.ibm.budget import Budget
from qrc_circuits.backends.ibm.folder import NewRun
from qrc_circuits.backends.ibm.submission import require_funds
from qrc_circuits.backends.tensor.network import BondError
from qrc_circuits.checks import Floats
from qrc_circuits.execution import Progress
from qrc_circuits.hardware.chip_preset import on_chip
from qrc_circuits.hardware.plots import plot_curve
from qrc_circuits.hardware.request import Request
from qrc_circuits.hardware.tailored import runners, tailored
from qrc_circuits.hardware.task import Task
from qrc_circuits.physics.model import ReservoirModel

_SHOTS = (64, 256, 1024, 4096, 16_384, 65_536)
_SAMPLES = 3
_PATIENCE = 60.0  # seconds of the twin


def plan(
    series: ArrayLike,
    target: ArrayLike | None = None,
    *,
    horizon: int | None = None,
    preset: str | None = None,
    progress: Progress = lambda _: None,
    **settings: Any,
) -> "Plan":
    """Compile and price a device run. Nothing is sent or stored.

    Parameters
    ----------
    series
        What drives the reservoirs, of shape (time,) or (time, channel). Each channel is scaled.
    target
        What to predict, row for row. By default it is the next value of each channel.
    horizon
        Predict 1 to so many rows ahead, with a readout for each, and forecast past the last row.
    preset
        The reservoirs, unless ``model`` is given. The default, ``"tailored"``, fits a bank to the
        training rows, which takes about half a minute. Beside a setting of the reservoirs, or for
        under 100 points, it is ``"stream"``, and for the replay protocol ``"hardware"``. ``"chip"``
        is one connected reservoir on all the device's working couplers.
    progress
        Called with each number of steps that tailoring has taken, of ``tailored.N_STEPS`` in all.
    **settings
        Changes to the preset; ``model``, as one model, a list or a file; and either a
        ``RuntimeBackend`` as ``backend`` or its options. By default the ``device`` is
        ``"fake_kingston"``, the ``seed`` is 0, the ``shots`` are a streamed preset's own or 1,024,
        and the ``protocol`` is ``"stream"`` wherever that can read the observables. ``products``
        says whether a stream's readout also takes the products of outcomes one step apart.
        Unless ``shots`` is given, a stream takes as many as ``seconds`` of device time pay for. For
        ``tailored`` and ``chip``, that is 60 by default.

    Examples
    --------
    >>> series = np.sin(np.arange(100) / 3)
    >>> plan(series, horizon=5, n_reservoirs=2, shots=1000)
    <Plan: 2 reservoir(s) on fake_kingston, by stream, 1,000 shots, 3 s>
    """
    request = Request.from_preset(Task.of(series, target, horizon), preset, settings)
    return Plan(request, partial(tailored, progress=progress))


class Plan:
    """A request, compiled and priced. Making one sends and stores nothing.

    Attributes
    ----------
    request
        As it was asked. ``tailor`` completes one that is still to be tailored.
    models, backend
        The reservoirs that will be sent, and the backend with the shots that they will get.
    workloads, jobs
        The circuits with their inputs, and the jobs that they are cut into.
    """

    def __init__(self, request: Request, tailor: Callable[[Request], Request] = tailored) -> None:
        request.backend.device.require_calibration("plan with")
        complete = tailor(request) if request.tailors else request
        complete = on_chip(request) if request.fills_chip else complete
        self.request, self.models, self._runners = request, list(complete.models), runners(complete)
        self.backend, self._is_tailored = self._runners[0].backend, bool(complete.forgetting)
        self.task = replace(request.task, leave_one_out=self.backend.protocol == "stream")
        self._inputs = [self._scaled(runner.program.models) for runner in self._runners]
        self.workloads, self._jobs = [], []
        for number, runner in enumerate(self._runners):
            workload = runner.workload(self._inputs[number])
            workload.validate(self.backend.device)
            runner.warn_of_truncation(workload)
            self.workloads.append(workload)
            self._jobs.append(runner.jobs(workload, number))
        self.jobs = [job for own in self._jobs for job in own]

    def _scaled(self, models: Sequence[ReservoirModel]) -> Floats:
        """The scaled series, held to the range of the stages. Input states are not scaled."""
        inputs = self.task.inputs
        if models[0].state_input:
            return self.task.series[: len(inputs)]
        for model in models:
            inputs = model.clip_inputs(inputs)
        return inputs

    def __repr__(self) -> str:
        return (
            f"<Plan: {len(self.models)} reservoir(s) on {self.backend.device.name}, by "
            f"{self.backend.protocol}, {self.backend.shots:,} shots, {self.device_seconds:g} s>"
        )

    @property
    def device_seconds(self) -> float:
        """The price by IBM's formula."""
        return total_seconds(self.jobs)

    @cached_property
    def signal(self) -> Signal:
        """The signal against the shot noise. Replay gives that of its weakest reservoir."""
        pairs = zip(self._runners, self._inputs, strict=True)
        return min((runner.signal(inputs) for runner, inputs in pairs), key=lambda s: s.strongest)

    def refusals(self, budget: Budget | None = None) -> list[str]:
        """Every reason not to send it."""
        reasons, override = [], "--allow-weak-signal (allow_weak_signal=True)"
        must_check = not self.backend.allow_weak_signal
        if must_check and (complaint := signal_complaint(lambda: self.signal, override)):
            reasons.append(complaint)
        try:
            require_funds(self.backend.device, self.device_seconds, budget)
        except ValueError as error:
            reasons.append(str(error))
        return reasons

    def new_run(self) -> NewRun:
        """What its run folder would hold."""
        arrays = self.task.arrays()
        if self._predictions:
            arrays["twin"] = self.twin_features(self.backend.shots)
        notes = self.task.notes() | {
            "request": self.request.key,
            "seed": self.backend.seed,
            **self.backend.assumptions.options,
            "predicted_nmse": self.predicted_nmse,
        }
        return NewRun(self.workloads, self.jobs, notes, arrays)

    def twin_features(self, shots: int) -> Floats:
        """One sample of the features that the twin predicts at these shots."""
        return np.hstack([at(shots, 0).features for at in self._predictions])

    @cached_property
    def predicted_nmse(self) -> float | None:
        """The twin's held-out error at the planned shots, unless that would take minutes."""
        return self._nmse(self._predictions, self.backend.shots) if self._predictions else None

    @cached_property
    def tripled_nmse(self) -> float | None:
        """The same for a stream with three times all the noise that the twin assumes."""
        twin = self._runners[0].twin
        if not (twin.program.streams and self._predictions):
            return None
        noisier = Twin(twin.program, twin.device, twin.assumed.tripled)
        with suppress(BondError):
            return self._nmse([self._predict(0, noisier)], self.backend.shots)
        return None

    @cached_property
    def curve(self) -> dict[int, float]:
        """The twin's held-out error against shots."""
        every = sorted({*_SHOTS, self.backend.shots}) if self._predictions else []
        return {shots: self._nmse(self._predictions, shots) for shots in every}

    @cached_property
    def _predictions(self) -> list[Prediction]:
        """The twin's for each workload, or none if they would be too slow or too rough."""
        twins = [runner.twin for runner in self._runners]
        if sum(self.workloads[n].twin_seconds(twin) for n, twin in enumerate(twins)) <= _PATIENCE:
            with suppress(BondError):
                return [self._predict(number, twin) for number, twin in enumerate(twins)]
        return []

    @property
    def _samples(self) -> int:
        """Sampling is slow where each time point has many draws, and on a wide twin."""
        first = self._runners[0]
        return 1 if first.program.draws > 1 or first.twin.is_wide else _SAMPLES

    def _predict(self, number: int, twin: Twin) -> Prediction:
        workload, patience = self.workloads[number], _PATIENCE / len(self.workloads)
        # The last entry keeps this noise apart from that of a rehearsal with the same seed.
        key = [workload.models[0].fingerprint, self.backend.seed or 0, 1 + number]
        return workload.predict(twin, self._jobs[number], key, self._samples, patience)

    def _nmse(self, predictions: Sequence[Prediction], shots: int) -> float:
        """The held-out error, as a mean over the samples of the noise."""
        errors = []
        for sample in range(self._samples):
            features = np.hstack([at(shots, sample).features for at in predictions])
            errors.append(self.task.nmse(features))
        return float(np.mean(errors))

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the twin's held-out error against shots, with the planned point marked."""
        if not self.curve:
            raise ValueError("The twin of this reservoir would take too long; use a smaller one.")
        title = f"{self.task.title} on {self.backend.device.name}"
        linear = self.task.linear_nmse()
        plot_curve(self.curve, self.backend.shots, self.device_seconds, linear, title, path)

    def summary(self) -> dict[str, Any]:
        """The plan as plain data. Circuits are described by the largest of them.

        What cannot be simulated is ``None``.
        """
        device, signal = self.backend.device, None
        with suppress(NotSimulatedError):
            signal = self.signal
        circuits = map(self._circuits, range(len(self.workloads)))
        errors: list[Any] = [runner.truncation_error for runner in self._runners]
        return {
            "device": device.name,
            "instance": describe_instance(device.backend) if device.is_real else None,
            "steps_ahead": list(self.task.steps_ahead),
            "points": len(self.task.series),
            "reservoirs": len(self.models),
            "tailored": self._is_tailored,
            "protocol": self.backend.protocol,
            **max(circuits, key=lambda own: own["two_qubit_gates"]),
            "truncation_error": None if None in errors else max(errors),
            "jobs": len(self.jobs),
            "trial_jobs": sum(job.trial for job in self.jobs),
            "device_seconds": self.device_seconds,
            "signal_to_noise": signal and signal.strongest,
            "median_signal_to_noise": signal and signal.median,
            "shots_needed": signal and signal.shots_needed(signal.strongest),
            **self.backend.assumptions.options,
            "predicted_nmse": self.predicted_nmse,
            "tripled_nmse": self.tripled_nmse,
            "twin_error": self._runners[0].estimated_error if self._predictions else None,
            "linear_nmse": self.task.linear_nmse(),
            "kernel_nmse": self.task.kernel_nmse,
        }

    def _circuits(self, number: int) -> dict[str, Any]:
        """What the summary says of one workload's patches and longest circuit."""
        runner = self._runners[number]
        program, steps = runner.program, self.workloads[number].longest(self._jobs[number])
        circuits = [patch.step for patch in program.patches]
        depth = max(own.depth(lambda op: op.name not in ("barrier", "delay")) for own in circuits)
        return {
            "shots": program.all_shots,
            "draws": program.draws,
            "bases": len(program.patches) // len(program.models),
            "qubits": len(program.qubits),
            "patches": [list(patch.qubits) for patch in program.patches],
            "turns": len(program.turns),
            program.length_option: getattr(program, program.length_option),
            "circuit_steps": steps,
            "two_qubit_gates": steps * runner.costs.two_qubit_gates,
            "depth": steps * depth,
            "step_seconds": max(patch.seconds for patch in program.patches),
            "measurements": sorted({op.name for own in circuits for op in own if op.clbits}),
            "products": len(program.product_names),
        }
