"""Running a program on this machine, for a fake device or an ``AerSimulator``."""

import copy
from typing import Any

import numpy as np
from qiskit.exceptions import QiskitError
from qiskit.providers import BackendV2, Options
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, pauli_error
from qiskit_ibm_runtime.executor_sampler import Sampler

from qrc_circuits.backends.ibm.device import Device
from qrc_circuits.backends.ibm.diagnostics import program_twin, twin_step_seconds
from qrc_circuits.backends.ibm.layout import Patch
from qrc_circuits.backends.ibm.program import Program
from qrc_circuits.backends.sampling import Measurement
from qrc_circuits.checks import Floats, Integers, require_memory
from qrc_circuits.circuits.windows import Windows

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
    """Counts of shape (time, draw, basis, outcome), with noise that depends only on ``key``.

    A fake device runs through the Sampler, gate by gate, where that is quick. Otherwise the counts
    are drawn from its twin, which has the same noise, on the same windows.
    """
    if gate_by_gate is None:
        patch, steps = program.patches[0], windows.lengths.sum() * len(program.bases)
        each = len(patch.step) * (_SECONDS_PER_GATE + _SECONDS_PER_ENTRY * 4.0 ** len(patch.qubits))
        gate_by_gate = steps * each < _PATIENCE or each < twin_step_seconds(program.model, patch)
    if gate_by_gate or device.is_simulator or not device.is_chip:
        return _through_sampler(program, windows, device, key, reset_error)
    expectations = program_twin(program, device, reset_error).replay(windows)
    return draw_counts(program, expectations, program.shots_per_draw, key)


def draw_counts(program: Program, expectations: Floats, shots: int, key: list[int]) -> Integers:
    """Draw ``shots`` for each draw and basis from what ``Twin.replay`` returned."""
    rows = expectations.reshape(-1, *expectations.shape[2:])
    return Measurement(program.observables).draw(rows, shots, key, 0).reshape(expectations.shape)


def _through_sampler(
    program: Program, windows: Windows, device: Device, key: list[int], reset_error: float
) -> Integers:
    """Patches do not interact, so each runs alone: the whole chip could not be simulated."""
    width = len(program.patches[0].qubits)
    require_memory(
        48 * 4.0**width, f"Simulating {width} qubits gate by gate", "Use a smaller reservoir."
    )
    counts = program.empty_counts(windows)
    for basis in range(len(program.bases)):
        simulator = _simulator(device, program.patch(basis), reset_error)
        for length in windows.distinct_lengths():
            pub = program.pub([basis], windows, length, compact=not device.is_simulator)
            # Local mode reuses a job's seed for each circuit, so each gets a job of its own.
            seed = int(np.random.default_rng([*key, basis, length]).integers(2**31))
            options = program.sampler_options() | {"simulator": {"seed_simulator": seed}}
            try:
                job = Sampler(simulator, options).run([pub], shots=program.shots_per_draw)
                program.tally(counts, windows.lengths == length, [basis], job.result()[0])
            except QiskitError as error:
                raise RuntimeError(f"{device.name} could not run the circuit: {error}") from error
    return counts


def _simulator(device: Device, patch: Patch, reset_error: float) -> Any:
    # Aer's automatic choice of method would sample the resets, one shot at a time.
    if device.is_simulator:
        simulator = copy.deepcopy(device.backend)
        if simulator.options.method == "automatic":
            simulator.set_options(method="density_matrix")
        return simulator
    if not device.is_chip:
        return AerSimulator(method="density_matrix")
    noise = NoiseModel.from_backend(_Part(device.restrict(patch.qubits)), readout_error=False)
    flip = pauli_error([("X", reset_error), ("I", 1 - reset_error)])
    for position, (zero, one) in enumerate(device.readout_errors[list(patch.qubits)]):
        noise.add_readout_error([[1 - zero, zero], [one, 1 - one]], [position])
        noise.add_quantum_error(flip, "reset", [position], warnings=False)
    return AerSimulator(method="density_matrix", noise_model=noise)


class _Part(BackendV2):  # type: ignore[misc]
    """A patch as a backend, since Aer takes ten seconds to read the noise of a whole chip."""

    max_circuits = None

    def __init__(self, target: Any) -> None:
        super().__init__()
        self._target = target

    @property
    def target(self) -> Any:
        return self._target

    @classmethod
    def _default_options(cls) -> Any:
        return Options()

    def run(self, run_input: Any, **options: Any) -> Any:
        return AerSimulator.from_backend(self).run(run_input, **options)
