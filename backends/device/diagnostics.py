"""What a simulation can tell before a device run: how soon it forgets, and how much it shows."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from qrc_circuits.backends.circuit_kernel import CircuitKernel
from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.layout import Patch
from qrc_circuits.backends.device.noise import simulated_step
from qrc_circuits.backends.device.program import Program
from qrc_circuits.backends.device.twin import Twin
from qrc_circuits.backends.forgetting import (
    RESTART_SPACING,
    RESTARTS,
    restart_errors,
    steps_to_forget,
)
from qrc_circuits.backends.fusion import fuse
from qrc_circuits.backends.simulation import Simulator, SimulatorRunner
from qrc_circuits.checks import Floats
from qrc_circuits.circuits.step import step_circuit
from qrc_circuits.execution import Runner
from qrc_circuits.physics.bases import coverage, measurement_bases
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import Observables, ObservableSet

MAX_AUTO_WINDOW = 64
MAX_SIMULATED_QUBITS = 10

_PROBE_STEPS = 200
_QUICK_STEP = 1e-3  # seconds


@dataclass(frozen=True)
class Signal:
    """Each feature's spread over time, in units of its shot noise.

    Attributes
    ----------
    strongest, median
        That ratio for the best feature and for the median one.
    shots
        The shots per basis that they hold for.
    """

    strongest: float
    median: float
    shots: int

    @classmethod
    def measure(cls, paulis: Floats, observables: ObservableSet, shots: int) -> "Signal":
        """Compare features with the noise of ``shots``, from ``paulis`` of (time, read × Pauli)."""
        labels, weights = observables.paulis, observables.weights
        by_read = paulis.reshape(len(paulis), -1, len(labels))
        pooled = shots * coverage(measurement_bases(labels), labels).sum(axis=0)
        variances = np.maximum(1 - (by_read**2).mean(axis=0), 1 / pooled) / pooled
        noise = np.sqrt(np.maximum(variances @ weights.power(2).T, 1e-300))
        features = observables.combine(paulis.reshape(-1, len(labels)))
        ratios = features.reshape(len(paulis), *noise.shape).std(axis=0) / noise
        return cls(float(ratios.max()), float(np.median(ratios)), shots)

    @property
    def is_weak(self) -> bool:
        """Whether every feature is below its noise."""
        return self.strongest < 1

    def shots_needed(self, ratio: float) -> float:
        """The shots at which a feature with this ratio would equal its noise, to two digits."""
        if ratio < 1e-9:
            return math.inf
        shots = self.shots / ratio**2
        unit = 10 ** max(0, math.floor(math.log10(shots)) - 1)
        return float(math.ceil(shots / unit) * unit)

    def complaint(self, override: str) -> str:
        """Why a weak signal is refused, and what would work."""
        strongest, median = self.shots_needed(self.strongest), self.shots_needed(self.median)
        need = "No number of shots would help, as the features do not respond to the inputs"
        if strongest < math.inf:
            need = f"It would need {strongest:,.0f} shots just to equal the noise"
            need += f", and the median feature {median:,.0f}" if median < math.inf else ""
        return (
            f"The signal is below the noise: at {self.shots:,} shots, the strongest feature varies "
            f"by {self.strongest:.2g} of its shot noise. {need}. Use a device preset or more "
            f"shots, or pass {override} to run it anyway."
        )


def noiseless_runner(model: ReservoirModel, observables: Observables, slices: int) -> Runner:
    """The circuit without device noise."""
    if model.n_state_qubits > MAX_SIMULATED_QUBITS:
        raise ValueError(
            f"Choosing a window and checking the signal take a simulation, of at most "
            f"{MAX_SIMULATED_QUBITS} reservoir and memory qubits; got {model.n_state_qubits}. Use "
            "fewer, or give RuntimeBackend a window or washout, and allow_weak_signal=True."
        )
    kernel = partial(CircuitKernel, model, step_circuit(model, slices))
    return SimulatorRunner(Simulator(), model, observables, kernel)


def program_twin(program: Program, device: Device, reset_error: float) -> Twin:
    """The twin of exactly the circuits that ``program`` would send."""
    model, views, patches = program.model, program.views, program.patches
    return Twin(model, views, device, patches, CircuitKernel, reset_error=reset_error)


def twin_step_seconds(model: ReservoirModel, patch: Patch) -> float:
    """Roughly how long the twin takes for one step of one patch."""
    width = fuse(simulated_step(patch, model), model.n_state_qubits)[1]
    return float(1e-9 * patch.step.num_nonlocal_gates() * 4.0**width)


def has_quick_twin(model: ReservoirModel, patch: Patch, device: Device) -> bool:
    """Whether a few thousand steps of the twin take no more than a few seconds."""
    return device.is_calibrated and twin_step_seconds(model, patch) < _QUICK_STEP


def probe_inputs(model: ReservoirModel, steps: int) -> Floats:
    """Uniform inputs in [0, 1], the range to which the estimators scale theirs."""
    try:
        return model.check_inputs(model.random_inputs(steps, np.random.default_rng(0)))
    except ValueError as error:
        raise ValueError(
            "Choosing a window and checking the signal take inputs in [0, 1], which this model "
            f"refuses. Give a window and allow_weak_signal=True, or mend this: {error}"
        ) from None


def truncation_errors(runner: Runner, longest: int) -> Floats:
    """Entry w − 1 is the error of a window of w steps in the worst feature, as an RMS over time."""
    inputs = probe_inputs(runner.model, _PROBE_STEPS + (RESTARTS - 1) * RESTART_SPACING + longest)
    return np.asarray(restart_errors(runner, inputs, longest).max(axis=1))


def choose_window(errors: Floats, shots: int) -> int:
    """The shortest window from which on the error stays under a quarter of the shot noise."""
    return steps_to_forget(errors, 0.25 / math.sqrt(shots))


def signal_inputs(model: ReservoirModel, inputs: Floats) -> Floats:
    """What to measure the signal on: the first of these inputs or, if they are few, a probe."""
    if len(inputs) < _PROBE_STEPS // 4:
        return probe_inputs(model, _PROBE_STEPS)
    return inputs[: 5 * _PROBE_STEPS]


def require_driven(model: ReservoirModel) -> None:
    """Refuse a model whose circuit does not depend on the inputs."""
    if not step_circuit(model, 1).num_parameters:
        raise ValueError(
            "No input drives this model, so every time point would run the same circuit. Give "
            "it a stage that takes the input, or a field and input weights that are not zero."
        )


def steady_features(runner: Runner, inputs: Floats) -> Floats:
    """Features without the first transient, on the ``signal_inputs``."""
    inputs = signal_inputs(runner.model, inputs)
    warm_up = np.resize(inputs, (_PROBE_STEPS + 10 * runner.model.history_length, inputs.shape[1]))
    return runner.run(inputs, runner.run(warm_up).state).features
