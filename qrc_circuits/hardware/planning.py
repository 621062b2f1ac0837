"""Planning a device run: its circuits, its price and the result that the twin predicts."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.backends.ibm import diagnostics
from qrc_circuits.backends.ibm.account import describe_instance
from qrc_circuits.backends.ibm.budget import Budget
from qrc_circuits.backends.ibm.folder import NewRun
from qrc_circuits.backends.ibm.jobs import total_seconds
from qrc_circuits.backends.ibm.replay import Replay
from qrc_circuits.backends.ibm.runner import RuntimeRunner
from qrc_circuits.backends.ibm.runtime import RuntimeBackend
from qrc_circuits.backends.ibm.submission import require_funds
from qrc_circuits.checks import Floats
from qrc_circuits.hardware.plots import plot_curve
from qrc_circuits.hardware.task import Task
from qrc_circuits.learning.resolver import resolve
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import Observables
from qrc_circuits.storage import digest

DEFAULT_DEVICE, DEFAULT_SHOTS = "fake_kingston", 1024

_BACKEND_OPTIONS = (
    *("window", "draws", "depolarizing", "mitigate_readout", "twirling", "decoupling"),
    *("allow_weak_signal", "reset_error"),
)
_SHOTS = (64, 256, 1024, 4096, 16_384, 65_536)
_REPEATS = 3
_PATIENCE = 60.0  # seconds, by an estimate that errs on the long side


def plan(
    series: ArrayLike,
    target: ArrayLike | None = None,
    *,
    horizon: int | None = None,
    preset: str = "hardware",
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
        The reservoirs to draw, unless ``model`` is given.
    **settings
        Changes to the preset; ``model``, as one model, a list or a file; and either a
        ``RuntimeBackend`` as ``backend`` or its options, such as ``device``, ``shots`` and
        ``seed``. The defaults for those three are ``"fake_kingston"``, 1,024 and 0.

    Examples
    --------
    >>> series = np.sin(np.arange(100) / 3)
    >>> plan(series, horizon=5, device="fake_manila", n_qubits=1, observables="z").device_seconds
    38.0
    """
    return Plan(Request.from_preset(Task.of(series, target, horizon), preset, settings))


@dataclass(frozen=True, eq=False)
class Request:
    """What a user asks of a device."""

    task: Task
    models: Sequence[ReservoirModel]
    observables: Observables
    backend: RuntimeBackend

    @classmethod
    def from_preset(cls, task: Task, preset: str, changes: Mapping[str, Any]) -> "Request":
        """Draw a preset's reservoirs from the backend's seed, as an estimator with it would."""
        backend = changes.get("backend")
        if isinstance(backend, RuntimeBackend):
            setup = resolve(preset, changes)
        elif backend in (None, "ibm"):
            defaults = {name: getattr(RuntimeBackend, name) for name in _BACKEND_OPTIONS}
            setup = resolve(preset, dict(changes) | {"backend": "ibm"}, defaults | {"seed": 0})
            chosen = setup.settings
            backend = RuntimeBackend(
                DEFAULT_DEVICE if chosen["device"] is None else chosen["device"],
                DEFAULT_SHOTS if chosen["shots"] is None else chosen["shots"],
                **{name: chosen[name] for name in (*defaults, "trotter_steps", "seed")},
            )
        else:
            raise ValueError(f"A device run needs a RuntimeBackend as backend; got {backend!r}.")
        models = setup.draw_models(np.random.default_rng(backend.seed), task.series.shape[1])
        return cls(task, models, setup.observables, backend)

    @property
    def key(self) -> str:
        """The same for two requests that would send the same jobs, calibration aside."""
        models, backend = [model.to_dict() for model in self.models], self.backend
        settings, arrays = backend.settings(), self.task.arrays()
        if not backend.device.is_real:  # where it decides the counts, and not just the prediction
            settings["reset_error"] = backend.reset_error
        if "target" in arrays or self.task.horizon:
            settings |= {"target": arrays.get("target"), "horizon": self.task.horizon}
        observables = list(self.models[0].check_observables(self.observables))
        return digest([arrays["series"], models, observables, settings, backend.seed])


class Plan:
    """A request, compiled and priced. Making one sends and stores nothing.

    Attributes
    ----------
    runners, workloads
        One for each reservoir.
    jobs
        All the reservoirs' jobs.
    """

    def __init__(self, request: Request) -> None:
        self.request, self.task, self.backend = request, request.task, request.backend
        self.backend.device.require_calibration("plan with")
        programs = (self.backend.build(model, request.observables) for model in request.models)
        self.runners = [RuntimeRunner(self.backend, program) for program in programs]
        self.workloads = [Replay(r.program, r.windows(self._inputs(r))) for r in self.runners]
        self.jobs = []
        for number, (runner, workload) in enumerate(zip(self.runners, self.workloads, strict=True)):
            workload.validate(self.backend.device)
            self.jobs += runner.costs.split(workload.windows, self.backend.limits, number)

    def _inputs(self, runner: RuntimeRunner) -> Floats:
        """The scaled series, held to the range of the stages. Input states are not scaled."""
        if runner.model.state_input:
            return self.task.series[: len(self.task.inputs)]
        return runner.model.clip_inputs(self.task.inputs)

    @property
    def device_seconds(self) -> float:
        """The price by IBM's formula."""
        return total_seconds(self.jobs)

    @cached_property
    def signal(self) -> diagnostics.Signal:
        """The signal against the shot noise, in the reservoir that shows least.

        Each reservoir is paid for by itself, so each must be worth it.
        """
        signals = [runner.signal(self._inputs(runner)) for runner in self.runners]
        return min(signals, key=lambda signal: signal.strongest)

    def refusals(self, budget: Budget | None = None) -> list[str]:
        """Every reason not to send it."""
        reasons = []
        if self.signal.is_weak and not self.backend.allow_weak_signal:
            reasons.append(self.signal.complaint("--allow-weak-signal (allow_weak_signal=True)"))
        try:
            require_funds(self.backend.device, self.device_seconds, budget)
        except ValueError as error:
            reasons.append(str(error))
        return reasons

    def new_run(self) -> NewRun:
        """What its run folder would hold."""
        arrays = self.task.arrays()
        if self.predicted_nmse is not None:
            arrays["twin"] = self.twin_features(self.backend.shots)
        notes = self.task.notes() | {
            "request": self.request.key,
            "seed": self.backend.seed,
            "reset_error": self.backend.reset_error,
            "predicted_nmse": self.predicted_nmse,
        }
        return NewRun(self.workloads, self.jobs, notes, arrays)

    @cached_property
    def expectations(self) -> list[Floats] | None:
        """What the twin expects of each reservoir's circuits, unless that would take minutes.

        A long run skips the windows, and so their truncation and the noise of sampled paths.
        """
        replayed = streamed = 0.0
        for runner, workload in zip(self.runners, self.workloads, strict=True):
            patches = runner.program.patches
            each = len(patches) * diagnostics.twin_step_seconds(runner.model, patches[0])
            replayed += each * workload.windows.lengths.sum()
            streamed += each * len(workload.windows)
        if streamed > _PATIENCE:
            return None
        found = []
        for runner, workload in zip(self.runners, self.workloads, strict=True):
            twin = diagnostics.program_twin(
                runner.program, self.backend.device, self.backend.reset_error
            )
            if replayed <= _PATIENCE:
                found.append(twin.replay(workload.windows))
            else:
                found.append(twin.observe(self._inputs(runner))[0][:, None])
        return found

    def twin_features(self, shots: int, repeat: int = 0) -> Floats:
        """One sample of the features that the twin predicts at these shots."""
        if self.expectations is None:
            raise ValueError("The twin of this reservoir would take too long; use a smaller one.")
        columns, models = [], self.request.models
        for number, (runner, expected) in enumerate(
            zip(self.runners, self.expectations, strict=True)
        ):
            # The last entry keeps this noise apart from that of a rehearsal with the same seed.
            key = [runner.model.fingerprint, self.backend.seed or 0, shots, repeat, 1]
            if runner.model in models[:number]:
                key.append(number)
            counts = runner.program.views.draw(expected, -(-shots // expected.shape[1]), key)
            columns.append(runner.program.estimate(counts)[0])
        return np.hstack(columns)

    @cached_property
    def predicted_nmse(self) -> float | None:
        """The twin's held-out error at the planned shots."""
        return None if self.expectations is None else self._mean_nmse(self.backend.shots)

    @cached_property
    def curve(self) -> dict[int, float]:
        """The twin's held-out error against shots."""
        if self.predicted_nmse is None:
            return {}
        curve = {shots: self._mean_nmse(shots) for shots in _SHOTS if shots != self.backend.shots}
        return dict(sorted((curve | {self.backend.shots: self.predicted_nmse}).items()))

    def _mean_nmse(self, shots: int) -> float:
        # Sampling is slow where each time point has many draws.
        repeats = range(_REPEATS if self.runners[0].program.draws == 1 else 1)
        return float(np.mean([self.task.nmse(self.twin_features(shots, r)) for r in repeats]))

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the twin's held-out error against shots, with the planned point marked."""
        if not self.curve:
            raise ValueError("The twin of this reservoir would take too long; use a smaller one.")
        title = f"{self.task.title} on {self.backend.device.name}"
        linear = self.task.linear_nmse()
        plot_curve(self.curve, self.backend.shots, self.device_seconds, linear, title, path)

    def summary(self) -> dict[str, Any]:
        """The plan as plain data. Circuits are described by the largest of them."""
        runner = max(self.runners, key=lambda r: r.costs.two_qubit_gates * r.window)
        program = runner.program
        circuit = program.circuit(program.turns[0], runner.window)
        device = self.backend.device
        return {
            "device": device.name,
            "instance": describe_instance(device.backend) if device.is_real else None,
            "steps_ahead": list(self.task.steps_ahead),
            "points": len(self.task.series),
            "shots": program.draws * program.shots_per_draw,
            "reservoirs": len(self.runners),
            "bases": len(program.views),
            "patches": [list(patch.qubits) for patch in program.patches],
            "qubits": sum(len(patch.qubits) for patch in program.patches),
            "window": runner.window,
            "truncation_error": max(runner.truncation_error for runner in self.runners),
            "draws": program.draws,
            "two_qubit_gates": runner.costs.two_qubit_gates * runner.window,
            "depth": circuit.depth(lambda op: op.name not in ("barrier", "delay")),
            "jobs": len(self.jobs),
            "device_seconds": self.device_seconds,
            "signal_to_noise": self.signal.strongest,
            "median_signal_to_noise": self.signal.median,
            "shots_needed": self.signal.shots_needed(self.signal.strongest),
            "reset_error": self.backend.reset_error,
            "predicted_nmse": self.predicted_nmse,
            "linear_nmse": self.task.linear_nmse(),
        }
