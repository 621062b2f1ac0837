"""A step, transpiled and scheduled on one patch of a chip for each measurement basis."""

import math
from dataclasses import dataclass

import numpy as np
import rustworkx as rx
from qiskit import QuantumCircuit, transpile
from qiskit.circuit.library import XGate
from qiskit.exceptions import QiskitError
from qiskit.transpiler import PassManager, Target, generate_preset_pass_manager
from qiskit.transpiler.passes import ALAPScheduleAnalysis, PadDelay, PadDynamicalDecoupling

from qrc_circuits.backends.ibm.device import ENTANGLERS, Device
from qrc_circuits.backends.ibm.placement import choose_patches, working_graph
from qrc_circuits.backends.ibm.routing import compact, route
from qrc_circuits.checks import Floats
from qrc_circuits.circuits.windows import open_step
from qrc_circuits.physics.model import ReservoirModel

MAX_MEASURED_QUBITS = 12
"""Counts are kept for every outcome, which limits the number of reservoir qubits."""

_USUAL_GATES = (*ENTANGLERS, "rz", "sx", "x")


@dataclass(frozen=True, eq=False)
class Patch:
    """One copy of the reservoir on a chip.

    Attributes
    ----------
    qubits
        The chip's qubits, in the order reservoir, memory, helpers.
    step
        One step in native gates on ``len(qubits)`` qubits, with every wait written out. It begins
        by resetting the helpers and leaves each qubit where it was, so it can be repeated.
    seconds
        How long the step takes.
    readout_errors
        Shape (reservoir qubit, 2): the chance of misreading |0⟩, and of misreading |1⟩.
    """

    qubits: tuple[int, ...]
    step: QuantumCircuit
    seconds: float
    readout_errors: Floats


def lay_out(
    model: ReservoirModel,
    device: Device,
    trotter_steps: int,
    n_bases: int,
    *,
    paulis: bool = False,
    decoupling: bool = False,
) -> tuple[Patch, ...]:
    """Fit the model on the device. Basis b runs on patch ``b % len(patches)``.

    If the chip has no room for a patch per basis, the bases take turns, on as few patches as need
    no more turns.
    """
    n, n_state = model.n_qubits, model.n_state_qubits
    if n > MAX_MEASURED_QUBITS:
        raise ValueError(
            f"A device runs at most {MAX_MEASURED_QUBITS} reservoir qubits; got {n}. Use several "
            "smaller reservoirs."
        )
    step = open_step(model, trotter_steps, helpers=n if device.is_chip else 1, paulis=paulis)
    step = compact(step, list(range(n_state)))
    if step.num_qubits > n_state and "reset" not in device.target:
        raise ValueError(
            f"{device.name} has no reset instruction, and the reservoir forgets by resetting "
            "helper qubits. Choose a device that has one, such as fake_kingston or ibm_kingston."
        )
    try:
        if not device.is_chip:
            _require_room(device, step, device.target.num_qubits)
            return (_on_simulator(step, model, device),)
        chip = working_graph(device)
        room = max(map(len, rx.connected_components(chip)), default=0)
        if step.num_qubits > room and n > 1:
            step = open_step(model, trotter_steps, helpers=max(room - n_state, 1), paulis=paulis)
        _require_room(device, compact(step, list(range(n_state))), room)
        step = route(step, n_state, chip)
        places = choose_patches(step, n, n_state, device, n_bases)
        enough = math.ceil(n_bases / math.ceil(n_bases / len(places)))
        if enough < len(places):
            places = choose_patches(step, n, n_state, device, enough)
        step = _with_resets(step, n_state)
        return tuple(_on_patch(step, model, device, qubits, decoupling) for qubits in places)
    except QiskitError as error:
        raise ValueError(
            f"The reservoir cannot be compiled for {device.name}: {error.message}. Choose another "
            "device, such as fake_kingston."
        ) from error


def _require_room(device: Device, step: QuantumCircuit, room: int) -> None:
    if step.num_qubits > room:
        raise ValueError(
            f"The reservoir needs {step.num_qubits} connected qubits with its memory and helpers, "
            f"and {device.name} has {room} that work. Use fewer qubits or a larger device."
        )


def _with_resets(step: QuantumCircuit, n_state: int) -> QuantumCircuit:
    circuit = step.copy_empty_like()
    for helper in range(n_state, step.num_qubits):
        circuit.reset(helper)
    # Written as CX gates, a swap cannot be mistaken for a relabelling and dropped.
    return circuit.compose(step.decompose("swap"))


def _on_simulator(step: QuantumCircuit, model: ReservoirModel, device: Device) -> Patch:
    """Write the step in the gates that the simulator's noise is on, as far as they suffice."""
    noisy = [name for name in device.noisy_gates if name not in ("measure", "reset", "id", "delay")]
    usual = [name for name in _USUAL_GATES if name in device.target]
    step = _with_resets(step, model.n_state_qubits)
    if set(noisy) <= set(_USUAL_GATES):
        gates = [name for name in usual if name not in ENTANGLERS]
        gates += [name for name in noisy if name in ENTANGLERS] or usual
        native = transpile(step, basis_gates=gates, optimization_level=1)
    else:
        # Optimising would merge rotations into gates that have no noise.
        native = transpile(step, basis_gates=[*noisy, *usual], optimization_level=0)
    if noisy and not set(device.noisy_gates) & {*native.count_ops(), "measure"}:
        raise ValueError(
            f"The noise model has errors only on {', '.join(noisy)}, and the reservoir's circuit "
            f"uses {', '.join(native.count_ops())}. Put errors on those."
        )
    return Patch(tuple(range(step.num_qubits)), native, 0.0, np.zeros((model.n_qubits, 2)))


def _on_patch(
    step: QuantumCircuit,
    model: ReservoirModel,
    device: Device,
    qubits: tuple[int, ...],
    decoupling: bool,
) -> Patch:
    target = device.restrict(qubits)
    stages = generate_preset_pass_manager(2, target=target, seed_transpiler=0)
    # The step already fits, and these stages would be free to move its qubits.
    stages.init = stages.layout = stages.routing = stages.scheduling = None
    holders = list(range(model.n_state_qubits))
    scheduled = _schedule(stages.run(step), target, holders if decoupling else [])
    seconds = scheduled.estimate_duration(target)
    return Patch(qubits, scheduled, seconds, device.readout_errors[list(qubits[: model.n_qubits])])


def _schedule(step: QuantumCircuit, target: Target, decoupled: list[int]) -> QuantumCircuit:
    padding = PadDelay(target=target)
    if decoupled:
        # A state qubit that waits at the start of a step is not in |0⟩, so no wait is skipped.
        padding = PadDynamicalDecoupling(
            target=target, dd_sequence=[XGate(), XGate()], qubits=decoupled, skip_reset_qubits=False
        )
    return PassManager([ALAPScheduleAnalysis(target=target), padding]).run(step)
