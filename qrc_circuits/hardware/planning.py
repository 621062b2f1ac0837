"""Planning a device run: its circuits, its price and the result that the twin predicts."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from qrc_circuits.backends.ibm import diagnostics
from qrc_circuits.backends.ibm.jobs import total_seconds, validate
from qrc_circuits.backends.ibm.local import draw_counts
from qrc_circuits.backends.ibm.runner import RuntimeRunner
from qrc_circuits.backends.ibm.runtime import RuntimeBackend
from qrc_circuits.checks import Floats, refuse_unknown
from qrc_circuits.hardware.task import OneStepTask
from qrc_circuits.learning.presets import get_preset
from qrc_circuits.learning.settings import ReservoirSettings, refuse_unused
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import pauli_observables
from qrc_circuits.storage import digest

_SHOTS = (64, 256, 1024, 4096, 16_384, 65_536)
_REPEATS = 3
_PATIENCE = 60.0  # seconds, by an estimate that errs on the long side


@dataclass(frozen=True, eq=False)
class Request:
    """What a user asks of a device."""

    task: OneStepTask
    models: Sequence[ReservoirModel]
    observables: list[str]
    backend: RuntimeBackend

    @classmethod
    def from_preset(
        cls,
        task: OneStepTask,
        preset: str,
        backend: RuntimeBackend,
        changes: Mapping[str, Any] | None = None,
    ) -> "Request":
        """Draw a preset's reservoirs from the backend's seed, as an estimator with it would."""
        defaults = asdict(ReservoirSettings(**get_preset(preset).settings))
        refuse_unknown(changes or {}, defaults, "the settings")
        chosen = defaults | dict(changes or {})
        settings = ReservoirSettings(**chosen)
        models = settings.draw_models(np.random.default_rng(backend.seed))
        refuse_unused([chosen], defaults)
        observables = pauli_observables(settings.n_qubits, settings.observables)
        return cls(task, models, observables, backend)

    @property
    def key(self) -> str:
        """The same for two requests that would send the same jobs, calibration aside."""
        models, backend = [model.to_dict() for model in self.models], self.backend
        settings = backend.settings()
        if not backend.device.is_real:  # where it decides the counts, and not just the prediction
            settings["reset_error"] = backend.reset_error
        return digest([self.task.series, models, self.observables, settings, backend.seed])


class Plan:
    """A request, compiled and priced. Making one sends and stores nothing.

    Attributes
    ----------
    runners, windows
        One for each reservoir.
    jobs
        All the reservoirs' jobs.
    """

    def __init__(self, request: Request) -> None:
        self.request, self.task, self.backend = request, request.task, request.backend
        if not self.backend.device.is_chip:
            raise ValueError(
                f"{self.backend.device.name} has no calibration to plan with. Name a device such "
                "as fake_kingston."
            )
        programs = (self.backend.build(model, request.observables) for model in request.models)
        self.runners = [RuntimeRunner(self.backend, program) for program in programs]
        self.windows = [runner.windows(self.task.inputs) for runner in self.runners]
        self.jobs = []
        for number, (runner, windows) in enumerate(zip(self.runners, self.windows, strict=True)):
            validate(runner.program, windows, self.backend.device)
            self.jobs += runner.costs.split(windows, self.backend.limits, number)

    @property
    def device_seconds(self) -> float:
        """The price by IBM's formula."""
        return total_seconds(self.jobs)

    @cached_property
    def signal(self) -> diagnostics.Signal:
        """The signal against the shot noise, in the reservoir that shows most."""
        signals = [runner.signal(self.task.inputs) for runner in self.runners]
        return max(signals, key=lambda signal: signal.strongest)

    @cached_property
    def expectations(self) -> list[Floats] | None:
        """What the twin expects of each reservoir's circuits, unless that would take minutes.

        A long run skips the windows, and so their truncation and the noise of sampled paths.
        """
        replayed = streamed = 0.0
        for runner, windows in zip(self.runners, self.windows, strict=True):
            patches = runner.program.patches
            each = len(patches) * diagnostics.twin_step_seconds(runner.model, patches[0])
            replayed += each * windows.lengths.sum()
            streamed += each * len(windows)
        if streamed > _PATIENCE:
            return None
        found = []
        for runner, windows in zip(self.runners, self.windows, strict=True):
            twin = diagnostics.program_twin(
                runner.program, self.backend.device, self.backend.reset_error
            )
            if replayed <= _PATIENCE:
                found.append(twin.replay(windows))
            else:
                found.append(twin.observe(self.task.inputs)[0][:, None])
        return found

    def twin_features(self, shots: int, repeat: int = 0) -> Floats:
        """One sample of the features that the twin predicts at these shots."""
        if self.expectations is None:
            raise ValueError("The twin of this reservoir would take too long; use a smaller one.")
        columns = []
        for runner, expected in zip(self.runners, self.expectations, strict=True):
            # The last entry keeps this noise apart from that of a rehearsal with the same seed.
            key = [runner.model.fingerprint, self.backend.seed or 0, shots, repeat, 1]
            counts = draw_counts(runner.program, expected, -(-shots // expected.shape[1]), key)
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

    def summary(self) -> dict[str, Any]:
        """The plan as plain data. Circuits are described by the largest of them."""
        runner = max(self.runners, key=lambda r: r.costs.two_qubit_gates * r.window)
        program = runner.program
        circuit = program.circuit(program.turns[0], runner.window)
        return {
            "device": self.backend.device.name,
            "points": len(self.task.series),
            "shots": program.draws * program.shots_per_draw,
            "reservoirs": len(self.runners),
            "bases": len(program.bases),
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
