"""A step, transpiled and scheduled on each of several patches of a chip."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import rustworkx as rx
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Delay
from qiskit.circuit.library import XGate
from qiskit.exceptions import QiskitError
from qiskit.transpiler import PassManager, Target, generate_preset_pass_manager, passes

from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.placement import choose_patches, working_graph
from qrc_circuits.backends.device.routing import compact, route, wires
from qrc_circuits.backends.device.views import Views
from qrc_circuits.backends.noise_models import in_basis_gates, require_errors_met
from qrc_circuits.checks import Floats
from qrc_circuits.circuits.step import READ_LABEL
from qrc_circuits.circuits.windows import open_step, stage_using
from qrc_circuits.physics.model import ReservoirModel


@dataclass(frozen=True, eq=False)
class Patch:
    """One copy of the reservoir on a chip.

    Attributes
    ----------
    qubits
        The chip's qubits, in the order reservoir, memory, helpers. A position is an index of it.
    step
        One step in native gates on ``len(qubits)`` qubits, with every wait written out. It begins
        by resetting the helpers and leaves each qubit where it was, so it can be repeated.
    seconds
        How long the step takes.
    readout_errors
        Shape (position, 2): the chance of misreading |0⟩, and of misreading |1⟩.
    """

    qubits: tuple[int, ...]
    step: QuantumCircuit
    seconds: float
    readout_errors: Floats

    def to_dict(self) -> dict[str, Any]:
        """All but the step, as plain data."""
        errors = self.readout_errors.tolist()
        return {"qubits": self.qubits, "seconds": self.seconds, "readout_errors": errors}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], step: QuantumCircuit) -> "Patch":
        """The inverse of ``to_dict``."""
        return cls(tuple(data["qubits"]), step, data["seconds"], np.array(data["readout_errors"]))

    def until_read(self, read: int) -> QuantumCircuit:
        """The step up to one of its reads."""
        circuit = self.step.copy()
        del circuit.data[self._reads[read][0] :]
        return circuit

    def positions(self, read: int, count: int) -> list[int]:
        """Where the model's first ``count`` qubits are at a read, as routing may move them."""
        return list(self._reads[read][1][:count])

    @cached_property
    def _reads(self) -> list[tuple[int, tuple[int, ...]]]:
        """Each read's place among the instructions, and its qubits. The default is the end."""
        data, used = self.step.data, wires(self.step)
        reads = [(at, used[at]) for at, op in enumerate(data) if op.label == READ_LABEL]
        return reads or [(len(data), tuple(range(len(self.qubits))))]


def lay_out(
    model: ReservoirModel,
    device: Device,
    trotter_steps: int,
    views: Views,
    *,
    paulis: bool = False,
    decoupling: bool = False,
) -> tuple[Patch, ...]:
    """Fit the model on the device. View v runs on patch ``v % len(patches)``.

    If the chip has no room for a patch per view, the views take turns, on as few patches as need
    no more turns.
    """
    n, n_state = model.n_qubits, model.n_state_qubits

    def with_helpers(count: int) -> QuantumCircuit:
        return narrowed(open_step(model, trotter_steps, helpers=count, paulis=paulis), n_state)

    if "reset" not in device.target and (stage := stage_using(model, "reset", paulis=paulis)):
        raise ValueError(
            f"{device.name} has no reset instruction, and {stage} resets a qubit or a helper. "
            "Choose a device that has one, such as fake_kingston or ibm_kingston."
        )
    if decoupling:
        device.require_decoupling()
    with compiling_for(device):
        step = with_helpers(n if device.is_chip else 1)
        if not device.is_chip:
            require_room(device, step, device.target.num_qubits or step.num_qubits)
            return (on_simulator(with_resets(step, n_state), device),)
        chip = working_graph(device)
        room = max(map(len, rx.connected_components(chip)), default=0)
        if step.num_qubits > room and n > 1:
            step = with_helpers(max(room - n_state, 1))
        require_room(device, step, room)
        step = route(step, n_state, chip)
        places = choose_patches(step, views.n_qubits, n_state, device, len(views))
        enough = math.ceil(len(views) / math.ceil(len(views) / len(places)))
        if enough < len(places):
            places = choose_patches(step, views.n_qubits, n_state, device, enough)
        step = with_resets(step, n_state)
        decoupled = list(range(n_state)) if decoupling else []
        return tuple(_on_patch(step, device, qubits, decoupled) for qubits in places)


@contextmanager
def compiling_for(device: Device) -> Iterator[None]:
    """Put the transpiler's errors in plain words."""
    try:
        yield
    except QiskitError as error:
        raise ValueError(
            f"The reservoir cannot be compiled for {device.name}: {error.message}. Choose another "
            "device, such as fake_kingston."
        ) from error


def narrowed(step: QuantumCircuit, n_state: int) -> QuantumCircuit:
    """The step in gates on at most two qubits, and without helpers that it does not use."""
    if any(len(op.qubits) > 2 and op.name != "barrier" for op in step.data):
        step = passes.Unroll3qOrMore()(step)
    return compact(step, list(range(n_state)))


def require_room(device: Device, step: QuantumCircuit, room: int) -> None:
    """Refuse a step of more qubits than ``room``."""
    if step.num_qubits > room:
        raise ValueError(
            f"The reservoir needs {step.num_qubits} connected qubits with its memory and helpers, "
            f"and {device.name} has {room} that work. Use fewer qubits or a larger device."
        )


def with_resets(step: QuantumCircuit, n_state: int) -> QuantumCircuit:
    """A routed step that begins by resetting its helpers."""
    circuit = step.copy_empty_like()
    for helper in range(n_state, step.num_qubits):
        circuit.reset(helper)
    # Written as CX gates, a swap cannot be mistaken for a relabelling and dropped.
    return circuit.compose(step.decompose("swap"))


def on_simulator(step: QuantumCircuit, device: Device) -> Patch:
    """The step in the gates of a device on which all qubits are alike."""
    if device.noise_model is None:
        step.data = [op for op in step.data if op.name != "delay"]  # waiting does nothing here
        native = transpile(step, basis_gates=device.gates, optimization_level=1)
    else:
        native = in_basis_gates(step, device.noise_model)
    return Patch(tuple(range(step.num_qubits)), native, 0.0, np.zeros((step.num_qubits, 2)))


def _on_patch(
    step: QuantumCircuit, device: Device, qubits: tuple[int, ...], decoupled: list[int]
) -> Patch:
    target = device.restrict(qubits)
    return scheduled_patch(translator(target).run(step), device, qubits, target, decoupled)


def translator(target: Target) -> PassManager:
    """What writes a routed step in the target's gates."""
    stages = generate_preset_pass_manager(2, target=target, seed_transpiler=0)
    # The step already fits, and these stages would be free to move its qubits.
    stages.init = stages.layout = stages.routing = stages.scheduling = None
    return stages


def scheduled_patch(
    native: QuantumCircuit,
    device: Device,
    qubits: tuple[int, ...],
    target: Target,
    decoupled: list[int],
) -> Patch:
    """The patch of a step in native gates, with X pulses in the waits of ``decoupled``."""
    scheduled = _schedule(native, target, decoupled)
    if device.noise_model is not None:
        require_errors_met(scheduled, device.noise_model)
    seconds = scheduled.estimate_duration(target)
    if not device.target.dt:
        scheduled = _with_waits_in_seconds(scheduled, target.dt)
    return Patch(qubits, scheduled, seconds, device.readout_errors[list(qubits)])


def _schedule(step: QuantumCircuit, target: Target, decoupled: list[int]) -> QuantumCircuit:
    padding = passes.PadDelay(target=target)
    if decoupled:
        # A state qubit that waits at the start of a step is not in |0⟩, so no wait is skipped.
        padding = passes.PadDynamicalDecoupling(
            target=target, dd_sequence=[XGate(), XGate()], qubits=decoupled, skip_reset_qubits=False
        )
    timing = [passes.TimeUnitConversion(target=target), passes.ALAPScheduleAnalysis(target=target)]
    return PassManager([*timing, padding]).run(step)


def _with_waits_in_seconds(step: QuantumCircuit, tick: float) -> QuantumCircuit:
    circuit = step.copy_empty_like()
    for op in step.data:
        if op.name == "delay":
            op = op.replace(operation=Delay(op.operation.duration * tick, "s"))
        circuit.append(op, copy=False)
    return circuit
