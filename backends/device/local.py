"""Running a program's circuits gate by gate, on Aer with the device's noise."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qiskit import QuantumCircuit
from qiskit.exceptions import QiskitError
from qiskit.providers import BackendV2, Options
from qiskit.transpiler import Target
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, coherent_unitary_error, pauli_error
from qiskit_ibm_runtime.executor_sampler import Sampler

from qrc_circuits.backends.device.assumptions import Assumptions
from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.instructions import with_standard_instructions
from qrc_circuits.backends.device.noise import (
    confusion,
    disturbed_step,
    excess_turn,
    reset_failures,
)
from qrc_circuits.backends.device.patch import Patch
from qrc_circuits.backends.device.program import Program
from qrc_circuits.checks import Floats, require_memory
from qrc_circuits.circuits.conditions import conditions_in
from qrc_circuits.circuits.writer import kraus_instruction
from qrc_circuits.physics.channels import measurement_kraus

PATIENCE = 30.0
"""Seconds for which a run goes gate by gate by default."""

_SECONDS_PER_GATE, _SECONDS_PER_ENTRY = 3e-5, 5e-9


def step_seconds(patch: Patch) -> float:
    """Roughly how long Aer takes for one step of a density matrix, if one serves all the shots."""
    if not set(patch.step.count_ops()) <= _aer_instructions() or conditions_in(patch.step):
        return math.inf
    return len(patch.step) * (_SECONDS_PER_GATE + _SECONDS_PER_ENTRY * 4.0 ** len(patch.qubits))


@cache
def _aer_instructions() -> set[str]:
    return {"barrier", *AerSimulator(method="density_matrix").target}


def on_aer(
    program: Program,
    values: Sequence[Sequence[Floats]],
    shots: int,
    device: Device,
    key: Sequence[int],
    assumed: Assumptions,
) -> list[list[NDArray[np.uint8]]]:
    """Each patch's register for each size of circuit, from ``Workload.values``.

    Patches are not entangled, so each runs alone: the whole chip could not be simulated.
    """
    registers: list[list[NDArray[np.uint8]]] = []
    simulators: dict[tuple[int, ...], AerSimulator] = {}
    for number, patch in enumerate(program.patches):
        n_state = program.models[patch.reservoir].n_state_qubits
        step, method = _for_aer(patch, n_state, device, assumed)
        if patch.qubits not in simulators:
            simulators[patch.qubits] = _simulator(device, patch, assumed, method)
        alone = replace(program, patches=[replace(patch, step=step)])
        if not device.is_simulator:  # whose noise model goes by the chip's own numbers
            renumbered = replace(patch, step=step, qubits=tuple(range(len(patch.qubits))))
            alone = replace(program, patches=[renumbered], width=None)
        if alone.width is None and conditions_in(step):
            # Aer fails if it drops an unmeasured qubit that a condition acts on.
            simulators[patch.qubits].set_options(enable_truncation=False)
        registers.append([])
        for own in (size[number] for size in values):
            # The Sampler would reuse a job's seed for each of several circuits.
            seed = int(np.random.default_rng([*key, number, own.shape[1]]).integers(2**31))
            options = program.sampler_options() | {"simulator": {"seed_simulator": seed}}
            sampler = Sampler(simulators[patch.qubits], options)
            try:
                (result,) = sampler.run([alone.pub(0, [own])], shots=shots).result()
            except QiskitError as error:
                raise RuntimeError(f"{device.name} could not run the circuit: {error}") from error
            registers[-1].append(result.data[f"{program.register}0"].array)
    return registers


def _for_aer(
    patch: Patch, n_state: int, device: Device, assumed: Assumptions
) -> tuple[QuantumCircuit, str]:
    """The patch's step as Aer is to run it, and Aer's method.

    A stream needs every outcome, so it runs shot by shot. Replay needs only the last, so one
    density matrix serves all its shots, if each earlier measurement is averaged over.
    """
    disturbed = patch.step
    if device.is_calibrated:
        disturbed = disturbed_step(patch, n_state, device, assumed)
    if patch.streams:
        return with_standard_instructions(disturbed), "automatic"
    width = len(patch.qubits)
    require_memory(
        48 * 4.0**width, f"Simulating {width} qubits gate by gate", "Use a smaller reservoir."
    )
    must_sample = conditions_in(patch.step) or _has_noisy_measurements(device.noise_model)
    if must_sample or not patch.step.num_clbits:
        return disturbed, "density_matrix"
    step, channel = QuantumCircuit(patch.step.qubits), kraus_instruction(measurement_kraus())
    for op in disturbed.data:
        step.append(channel if op.name == "measure" else op.operation, op.qubits)
    return step, "density_matrix"


def _has_noisy_measurements(noise: NoiseModel | None) -> bool:
    """Whether measuring has a quantum error, and not just a chance of misreading."""
    errors = [] if noise is None else noise.to_dict()["errors"]
    return any(error["type"] == "qerror" and "measure" in error["operations"] for error in errors)


def _simulator(device: Device, patch: Patch, assumed: Assumptions, method: str) -> AerSimulator:
    """Aer with a patch's noise. It uses ``method``, unless the device is an Aer that has one."""
    if device.is_simulator:
        simulator = copy.deepcopy(device.backend)
        if simulator.options.method == "automatic":
            simulator.set_options(method=method)
        return simulator
    if not device.is_calibrated:
        return AerSimulator(method=method)
    target = device.restrict(patch.qubits, device.gates)
    noise = NoiseModel.from_backend(_Part(target), readout_error=False)
    for position, failure in enumerate(reset_failures(patch, device, assumed)):
        noise.add_readout_error(confusion(patch.readout_errors[position]).T, [position])
        flip = pauli_error([("X", failure), ("I", 1 - failure)])
        noise.add_quantum_error(flip, "reset", [position], warnings=False)
    for gate, positions in target.instructions:
        if gate.name in device.gates and not gate.params:
            qubits = tuple(patch.qubits[position] for position in positions)
            turn = excess_turn(gate.name, assumed.over_rotation(device, gate.name, qubits))
            noise.add_quantum_error(coherent_unitary_error(turn), gate.name, positions, False)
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
