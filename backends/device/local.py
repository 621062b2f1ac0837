"""Running a program on this machine, for any device but a real one of IBM's."""

import copy
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.exceptions import QiskitError
from qiskit.primitives import SamplerPubResult
from qiskit.providers import BackendV2, Options
from qiskit.transpiler import Target
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, pauli_error
from qiskit_ibm_runtime.executor_sampler import Sampler

from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.diagnostics import program_twin, twin_step_seconds
from qrc_circuits.backends.device.layout import Patch
from qrc_circuits.backends.device.program import Program
from qrc_circuits.checks import Floats, Integers, require_memory
from qrc_circuits.circuits.windows import Windows
from qrc_circuits.circuits.writer import kraus_instruction
from qrc_circuits.physics.channels import measurement_kraus

_PATIENCE = 30.0  # seconds of gate-by-gate simulation
_SECONDS_PER_GATE, _SECONDS_PER_ENTRY = 3e-5, 5e-9


def simulate(
    program: Program,
    windows: Windows,
    device: Device,
    key: list[int],
    *,
    reset_error: float,
    gate_by_gate: bool | None = None,
) -> Integers:
    """Counts of shape (time, draw, view, outcome), with noise that depends only on ``key``.

    A calibrated device runs through the Sampler, gate by gate, where that is quick. Otherwise the
    counts are drawn from its twin, which has the same noise, on the same windows.
    """
    needs_sampler = device.is_simulator or not device.is_calibrated
    if gate_by_gate is None and not needs_sampler:
        gate_by_gate = suits_sampler(program, windows)
    if gate_by_gate or needs_sampler:
        return _through_sampler(program, windows, device, key, reset_error)
    expectations = program_twin(program, device, reset_error).replay(windows)
    return program.views.draw(expectations, program.shots_per_draw, key)


def suits_sampler(program: Program, windows: Windows) -> bool:
    """Whether Aer has the gates, and would be quick, or quicker than the twin."""
    patch, steps = program.patches[0], windows.lengths.sum() * len(program.views)
    if not set(patch.step.count_ops()) <= _aer_instructions():
        return False
    each = len(patch.step) * (_SECONDS_PER_GATE + _SECONDS_PER_ENTRY * 4.0 ** len(patch.qubits))
    return bool(steps * each < _PATIENCE or each < twin_step_seconds(program.model, patch))


@cache
def _aer_instructions() -> set[str]:
    return {"barrier", *AerSimulator(method="density_matrix").target}


def _through_sampler(
    program: Program, windows: Windows, device: Device, key: list[int], reset_error: float
) -> Integers:
    """Patches do not interact, so each runs alone: the whole chip could not be simulated."""
    width = len(program.patches[0].qubits)
    require_memory(
        48 * 4.0**width, f"Simulating {width} qubits gate by gate", "Use a smaller reservoir."
    )
    if program.patches[0].step.num_clbits and not _has_noisy_measurements(device.noise_model):
        program = replace(program, patches=[_averaged(patch) for patch in program.patches])
    # Aer's automatic choice of method would sample the resets, one shot at a time.
    simulators = [simulator_for(device, p, reset_error, "density_matrix") for p in program.patches]
    counts = program.empty_counts(windows)
    for view in range(len(program.views)):
        simulator, alone = simulators[view % len(simulators)], range(view, view + 1)
        for length in windows.distinct_lengths():
            pub = program.pub(alone, windows, length, compact=not device.is_simulator)
            shots, options = program.shots_per_draw, program.sampler_options()
            result = sample(simulator, pub, shots, [*key, view, length], device, options)
            program.tally(counts, windows.lengths == length, alone, result)
    return counts


def sample(
    simulator: AerSimulator,
    pub: tuple[QuantumCircuit, Floats],
    shots: int,
    key: list[int],
    device: Device,
    options: dict[str, Any] | None = None,
) -> SamplerPubResult:
    """Run one circuit through the Sampler, which would reuse a job's seed for each of several."""
    seed = int(np.random.default_rng(key).integers(2**31))
    options = (options or {}) | {"simulator": {"seed_simulator": seed}}
    try:
        return Sampler(simulator, options).run([pub], shots=shots).result()[0]
    except QiskitError as error:
        raise RuntimeError(f"{device.name} could not run the circuit: {error}") from error


def _has_noisy_measurements(noise: NoiseModel | None) -> bool:
    """Whether measuring has a quantum error, and not just a chance of misreading."""
    errors = [] if noise is None else noise.to_dict()["errors"]
    return any(error["type"] == "qerror" and "measure" in error["operations"] for error in errors)


def _averaged(patch: Patch) -> Patch:
    """The patch with each measurement as its channel. Aer would rerun the circuit for each shot."""
    step, channel = QuantumCircuit(patch.step.qubits), kraus_instruction(measurement_kraus())
    for op in patch.step.data:
        step.append(channel if op.name == "measure" else op.operation, op.qubits)
    return replace(patch, step=step)


def simulator_for(
    device: Device, patch: Patch, reset_error: float, method: str, misreading: Floats | None = None
) -> AerSimulator:
    """Aer with a patch's noise. It uses ``method``, unless the device is an Aer that has one."""
    if device.is_simulator:
        simulator = copy.deepcopy(device.backend)
        if simulator.options.method == "automatic":
            simulator.set_options(method=method)
        return simulator
    if not device.is_calibrated:
        return AerSimulator(method=method)
    noise = NoiseModel.from_backend(_Part(device.restrict(patch.qubits)), readout_error=False)
    if misreading is None:
        misreading = device.readout_errors[list(patch.qubits)]
    flip = pauli_error([("X", reset_error), ("I", 1 - reset_error)])
    for position, (zero, one) in enumerate(misreading):
        noise.add_readout_error([[1 - zero, zero], [one, 1 - one]], [position])
        noise.add_quantum_error(flip, "reset", [position], warnings=False)
    return AerSimulator(method=method, noise_model=noise)


class _Part(BackendV2):  # type: ignore[misc]
    """A patch as a backend, since Aer takes ten seconds to read the noise of a whole chip."""

    max_circuits = None

    def __init__(self, target: Target) -> None:
        super().__init__()
        self._target = target

    @property
    def target(self) -> Target:
        return self._target

    @classmethod
    def _default_options(cls) -> Options:
        return Options()

    def run(self, run_input: Any, **options: Any) -> Any:
        return AerSimulator.from_backend(self).run(run_input, **options)
