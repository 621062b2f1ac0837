"""What a simulation can tell before a device run: how soon it forgets, and how much it shows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from qrc_circuits.backends.device.noise import readout_maps
from qrc_circuits.backends.device.options import DeviceOptions
from qrc_circuits.backends.device.program import Program
from qrc_circuits.backends.device.twin import Twin
from qrc_circuits.backends.device.wide import MAX_NARROW_QUBITS
from qrc_circuits.backends.engines.dense import DENSE
from qrc_circuits.backends.engines.forgetting import (
    RESTART_SPACING,
    RESTARTS,
    restart_errors,
)
from qrc_circuits.backends.engines.interface import Engine
from qrc_circuits.backends.engines.simulation import SimulatorRunner
from qrc_circuits.backends.engines.steps import Step
from qrc_circuits.backends.tensor.engine import TensorEngine
from qrc_circuits.backends.tensor.operations import FORGETFUL_ROUNDS
from qrc_circuits.checks import Floats
from qrc_circuits.circuits.step import step_circuit
from qrc_circuits.circuits.streams import greatest_survival
from qrc_circuits.circuits.windows import without_mixing
from qrc_circuits.execution import Runner
from qrc_circuits.physics.model import ReservoirModel

MAX_SIMULATED_QUBITS = 10

_QUICKLY_SIMULATED_QUBITS = 8
_PROBE_STEPS = 200
_QUICK = 1e-3  # seconds for a step of replay's twin
_WIDE_RESTARTS, _FIRST_WIDE_STEPS = 3, 24


class NotSimulatedError(ValueError):
    """Why a reservoir cannot be simulated beforehand. Whoever asked knows the remedy."""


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
    def of(cls, features: Floats, variances: Floats, shots: int) -> "Signal":
        """From features of shape (time, feature), and the variance of each one's shot noise."""
        ratios = features.std(axis=0) / np.sqrt(np.maximum(variances, 1e-24))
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
        """Why a weak signal is refused, and what would work. ``override`` says how to insist."""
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


def signal_complaint(measure: Callable[[], Signal], override: str) -> str | None:
    """Why not to pay for a run whose signal is weak or unknown. ``override`` says how to insist."""
    try:
        signal = measure()
    except NotSimulatedError as error:
        return f"Checking the signal takes {error}, or pass {override} to run it anyway."
    return signal.complaint(override) if signal.is_weak else None


def probe_inputs(model: ReservoirModel, steps: int) -> Floats:
    """Uniform inputs in [0, 1], the range to which the estimators scale theirs."""
    try:
        return model.check_inputs(model.random_inputs(steps, np.random.default_rng(0)))
    except ValueError as error:
        raise NotSimulatedError(
            f"inputs in [0, 1], which this model refuses ({error}). Let it take them"
        ) from None


def signal_inputs(model: ReservoirModel, inputs: Floats) -> Floats:
    """What to measure the signal on: the first of these inputs or, if they are few, a probe."""
    if len(inputs) < _PROBE_STEPS // 4:
        return probe_inputs(model, _PROBE_STEPS)
    return inputs[: 5 * _PROBE_STEPS]


def allowed_error(program: Program) -> float:
    """What a washout may leave of the start: a quarter of the shot noise."""
    return 0.25 * program.least_gain / math.sqrt(program.shots)


def truncation_errors(program: Program, options: DeviceOptions) -> Floats:
    """The error in the bank's worst Pauli after each washout, from 0 up to the program's own."""
    steps, errors = program.washout + 1, []
    twin = Twin(program, options.device, options.assumptions.known)
    if max(model.n_state_qubits for model in program.models) > MAX_NARROW_QUBITS and twin.is_wide:
        return _wide_errors(twin, steps)
    for model in dict.fromkeys(program.models):
        is_wide = model.n_state_qubits > _QUICKLY_SIMULATED_QUBITS
        if is_wide and (survival := greatest_survival(model)) < 1:
            # Coherence fades as the square root of the chance to come through undamped.
            errors.append(survival ** (np.arange(1, steps + 1) / 2))
            continue
        runner = _simulation(program, options, without_mixing(model))
        inputs = probe_inputs(model, _PROBE_STEPS + RESTART_SPACING * (RESTARTS - 1) + steps)
        errors.append(restart_errors(partial(_features, runner), inputs, steps).max(axis=1))
    return np.asarray(np.max(errors, axis=0))


def _features(runner: Runner, inputs: Floats) -> Floats:
    return runner.run(inputs).features


def _wide_errors(twin: Twin, steps: int) -> Floats:
    """The same from a wide twin, whose runs are kept as short as shows the reservoir forget.

    Quick cuts would keep two runs apart, so these take many rounds. Where swaps make even those
    noisy, what is left of the gap counts as closed if one more round changes the features as much.
    """

    def means(inputs: Floats, rounds: int = FORGETFUL_ROUNDS) -> Floats:
        for engine in twin.engines:
            if isinstance(engine, TensorEngine):
                engine.rounds = rounds
        run, numbers = (inputs[None], np.array([len(inputs)])), range(len(twin.engines))
        return np.hstack([twin.exact_moments(number, *run).means[0] for number in numbers])

    length, limit = _FIRST_WIDE_STEPS, allowed_error(twin.program)
    while True:
        count = 2 * length + RESTART_SPACING * (_WIDE_RESTARTS - 1)
        inputs, late = probe_inputs(twin.program.models[0], count), slice(length * 3 // 4, None)
        errors = restart_errors(means, inputs, length, _WIDE_RESTARTS).max(axis=1)
        if (left := errors[late].max()) > limit:
            noise = np.abs(means(inputs) - means(inputs, FORGETFUL_ROUNDS + 1)).max()
            errors[errors <= min(left, noise)] = limit
        if length > steps or errors[late].max() <= limit:
            return np.pad(errors, (0, steps), "edge")[:steps]
        length *= 2


def simulated_signal(program: Program, options: DeviceOptions, inputs: Floats) -> Signal:
    """The signal of the bank, once each reservoir has forgotten its start.

    A shot of a Pauli P has about the variance of tossed coins, times 1 − ⟨P⟩².
    """
    features, variances = [], []
    for number, model in enumerate(program.models):
        runner = _simulation(program, options, model)
        warm_up = np.resize(inputs, (_PROBE_STEPS + 10 * model.history_length, inputs.shape[1]))
        means = runner.run(inputs, runner.run(warm_up).state).features
        observables = model.check_observables(program.observables)
        of_paulis = np.zeros(means.shape[1])
        for patch in (patch for patch in program.patches if patch.reservoir == number):
            estimator = program.estimator(patch, observables.terms)
            coins = estimator.coins.squares - estimator.coins.means**2
            of_paulis[estimator.columns] += coins[: len(estimator.columns)]
        of_paulis *= np.maximum(1 - np.mean(means**2, axis=0), 1 / program.shots) / program.shots
        by_read = means.reshape(-1, len(observables.paulis))
        features.append(observables.combine(by_read).reshape(len(inputs), -1))
        variances.append(of_paulis.reshape(-1, by_read.shape[1]) @ observables.weights.power(2).T)
    return Signal.of(np.hstack(features), np.concatenate(variances, axis=None), program.shots)


def _simulation(program: Program, options: DeviceOptions, model: ReservoirModel) -> Runner:
    """A runner of the observables' Paulis: replay's best patch if it is quick, or else noiseless.

    That patch is not miscalibrated, as neither a window nor a refusal should rest on a random draw.
    """
    if model.n_state_qubits > MAX_SIMULATED_QUBITS:
        raise NotSimulatedError(
            f"a simulation of at most {MAX_SIMULATED_QUBITS} reservoir and memory qubits, or of a "
            "stream that a tensor network can follow, and this one has "
            f"{model.n_state_qubits}. Use fewer"
        )
    device = options.device
    twin = Twin(program, device, options.assumptions.known)
    is_noisy = not program.streams and device.is_calibrated and twin.replay_step_seconds < _QUICK

    def prepare(own: ReservoirModel, paulis: Sequence[str]) -> Engine:
        if is_noisy:
            return DENSE.engine(twin.step(0, own), paulis)
        return DENSE.engine(Step(own, step_circuit(own, options.trotter_steps)), paulis)

    misreading = readout_maps(program.patches[0], device, twin.assumed) if is_noisy else None
    terms = model.check_observables(program.observables).terms
    return SimulatorRunner(DENSE, model, terms, prepare, misreading)
