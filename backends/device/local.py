"""Running a program's circuits gate by gate, on Aer with the device's noise."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray
from qiskit import QuantumCircuit
from qiskit.exceptions import QiskitError
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, coherent_unitary_error, pauli_error
from qiskit_ibm_runtime.executor_sampler import Sampler

from qrc_circuits.backends.device.noise import (
    confusion,
    disturbed,
    excess_turn,
    reset_failures,
)
from qrc_circuits.backends.device.patch import Patch
from qrc_circuits.backends.device.twin import Twin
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
    twin: Twin, values: Sequence[Sequence[Floats]], shots: int, key: Sequence[int]
) -> list[list[NDArray[np.uint8]]]:
    """Each patch's register for each size of circuit, from ``Workload.values``.

    Patches are not entangled, so each runs alone: the whole chip could not be simulated.
    """
    program, device = twin.program, twin.device
    registers: list[list[NDArray[np.uint8]]] = []
    for number, patch in enumerate(program.patches):
        step, method = _for_aer(twin, patch)
        first = next(other for other in program.patches if other.qubits == patch.qubits)
        simulator, alone = _simulator(twin, first, method), replace(patch, step=step)
        width = program.width if device.is_simulator else None  # whose noise goes by its numbers
        if width is None:
            alone = replace(alone, qubits=tuple(range(step.num_qubits)))
            # Aer fails if it drops an unmeasured qubit that a condition acts on.
            simulator.set_options(enable_truncation=not conditions_in(step))
        own, found = replace(program, patches=[alone], width=width), []
        for rows in (size[number] for size in values):
            # The Sampler would reuse a job's seed for each of several circuits.
            seed = int(np.random.default_rng([*key, number, rows.shape[1]]).integers(2**31))
            options = program.sampler_options() | {"simulator": {"seed_simulator": seed}}
            try:
                (result,) = (
                    Sampler(simulator, options).run([own.pub(0, [rows])], shots=shots).result()
                )
            except QiskitError as error:
                raise RuntimeError(f"{device.name} could not run the circuit: {error}") from error
            found.append(result.data[f"{program.register}0"].array)
        registers.append(found)
    return registers


def _for_aer(twin: Twin, patch: Patch) -> tuple[QuantumCircuit, str]:
    """The patch's step as Aer is to run it, and Aer's method.

    A stream needs every outcome, so it runs shot by shot. Replay needs only the last, so one
    density matrix serves all its shots, if each earlier measurement is averaged over.
    """
    step, device = patch.step.copy_empty_like(), twin.device
    n_state = twin.program.models[patch.reservoir].n_state_qubits
    assumed = twin.assumed if device.is_calibrated else replace(twin.assumed, factor=0)
    step.data = [op.source for op in disturbed(patch, n_state, device, assumed)]
    if patch.streams:
        return step, "automatic"
    width = step.num_qubits
    require_memory(
        48 * 4.0**width, f"Simulating {width} qubits gate by gate", "Use a smaller reservoir."
    )
    if conditions_in(step) or _has_noisy_measurements(device.noise_model):
        return step, "density_matrix"
    averaged, channel = QuantumCircuit(step.qubits), kraus_instruction(measurement_kraus())
    for op in step:
        averaged.append(channel if op.clbits else op.operation, op.qubits, copy=False)
    return averaged, "density_matrix"


def _has_noisy_measurements(noise: NoiseModel | None) -> bool:
    """Whether measuring has a quantum error, and not just a chance of misreading."""
    errors = [] if noise is None else noise.to_dict()["errors"]
    return any(error["type"] == "qerror" and "measure" in error["operations"] for error in errors)


@lru_cache(maxsize=64)
def _simulator(twin: Twin, patch: Patch, method: str) -> AerSimulator:
    """Aer with a patch's noise. It uses ``method``, unless the device is an Aer that has one."""
    device = twin.device
    if device.is_simulator:
        simulator = copy.deepcopy(device.backend)
        if simulator.options.method == "automatic":
            simulator.set_options(method=method)
        return simulator
    if not device.is_calibrated:
        return AerSimulator(method=method)
    # Aer would take ten seconds to read the noise of a whole chip.
    target = device.restrict(patch.qubits, device.gates)
    noise = NoiseModel.from_backend(AerSimulator(target=target), readout_error=False)
    for position, failure in enumerate(reset_failures(patch, device, twin.assumed)):
        noise.add_readout_error(confusion(patch.readout_errors[position]).T, [position])
        flip = pauli_error([("X", failure), ("I", 1 - failure)])
        noise.add_quantum_error(flip, "reset", [position], warnings=False)
    for gate, positions in target.instructions:
        if gate.name in device.gates and not gate.params:
            qubits = tuple(patch.qubits[position] for position in positions)
            turn = excess_turn(gate.name, twin.assumed.over_rotation(device, gate.name, qubits))
            noise.add_quantum_error(coherent_unitary_error(turn), gate.name, positions, False)
    return AerSimulator(method=method, noise_model=noise)
