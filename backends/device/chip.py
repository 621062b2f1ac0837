"""From a step to a patch: routed for a chip's couplers, placed, in its gates and scheduled."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from typing import TypeAlias

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Delay
from qiskit.circuit.library import RZGate, XGate
from qiskit.exceptions import QiskitError
from qiskit.transpiler import PassManager, Target, generate_preset_pass_manager, passes

from qrc_circuits.backends.device import instructions
from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.options import LAYOUT
from qrc_circuits.backends.device.patch import Patch
from qrc_circuits.backends.device.placement import Place, Placer, Shape
from qrc_circuits.backends.device.routing import largest_part, narrowed, route
from qrc_circuits.backends.engines.noise_models import in_basis_gates, require_errors_met
from qrc_circuits.circuits.conditions import conditions_in, opens, walk_conditions
from qrc_circuits.circuits.windows import stage_using
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.taps import Tap
from qrc_circuits.physics.walker import walk

CONDITION_WAIT = 60e-9
"""Seconds for an outcome to reach the gates that depend on it, as in IBM's one-qubit example."""

Write: TypeAlias = Callable[[int], tuple[QuantumCircuit, list[Tap]]]
"""Gives a step that uses so many helpers, and any taps that it has."""


@contextmanager
def compiling_for(device: Device, *, quick: bool, layout: int = LAYOUT) -> Iterator["Chip"]:
    """The device's chip, with the transpiler's errors put in plain words.

    With ``quick``, steps use the quickest measurements and resets that the device has. ``layout``
    is the version of the rules that route and place them.
    """
    try:
        yield _chip(device, id(device.target), quick, layout)
    except QiskitError as error:
        raise ValueError(
            f"The reservoir cannot be compiled for {device.name}: {error.message}. Choose another "
            "device, such as fake_kingston."
        ) from error


@lru_cache(maxsize=4)
def _chip(device: Device, calibration: int, quick: bool, layout: int) -> "Chip":
    """What has been worked out for a device is kept until its next calibration."""
    return CalibratedChip(device, quick, layout) if device.is_chip else Chip(device)


def require_reset(device: Device, model: ReservoirModel, *, paulis: bool = False) -> None:
    """Refuse a device without a reset, if the model's step has one."""
    if "reset" not in device.target and (stage := stage_using(model, "reset", paulis=paulis)):
        raise ValueError(
            f"{device.name} has no reset instruction, and {stage} resets a qubit or a helper. "
            "Choose a device that has one, such as fake_kingston or ibm_kingston."
        )


class Chip:
    """A simulator's qubits. They are all alike and all coupled, and run one patch at a time."""

    def __init__(self, device: Device) -> None:
        self._device, self._target = device, device.target  # held, so that its id stays its own

    def fit(self, write: Write, n_state: int, helpers: int) -> tuple[QuantumCircuit, list[Tap]]:
        """A step that fits, with up to so many ``helpers``. One keeps a simulation narrow."""
        step, taps = write(1)
        step = narrowed(step, n_state)
        self._require_room(step, self._target.num_qubits or step.num_qubits)
        return step, taps

    def places(self, shapes: tuple[Shape, ...]) -> dict[Shape, list[Place]]:
        """Places for as many fitted steps as can run side by side. Each list is best first."""
        return {shapes[0]: [tuple(range(shapes[0].width))]}

    def pack(self, shapes: Sequence[Shape]) -> list[tuple[int, Place]]:
        """A turn and a place for each of ``shapes``, in few turns. Earlier ones choose first."""
        waiting, placed = dict(enumerate(shapes)), {}
        for turn in range(len(shapes)):
            for shape, places in self.places(tuple(waiting.values())).items():
                queue = [at for at, own in waiting.items() if own == shape]
                for at, qubits in zip(queue, places, strict=False):
                    placed[at] = turn, qubits
                    del waiting[at]
            if not waiting:
                return [placed[at] for at in range(len(shapes))]
        raise ValueError(
            f"No working qubits of {self._device.name} fit this reservoir. Use fewer qubits or "
            "couplings, or another device."
        )

    def patch(
        self, step: QuantumCircuit, n_state: int, qubits: tuple[int, ...], decoupling: bool
    ) -> Patch:
        """A fitted step on ``qubits``. ``decoupling`` puts X pulses in the state qubits' waits."""
        if decoupling and not self._device.can_decouple:
            raise ValueError(
                f"{self._device.name} has no timed X gate and RZ to decouple with. Leave "
                "decoupling off."
            )
        opened = step.copy_empty_like()
        for helper in range(n_state, step.num_qubits):
            opened.reset(helper)
        # Written as CX gates, a swap cannot be mistaken for a relabelling and dropped.
        opened.compose(step.decompose("swap"), inplace=True)
        return self._native(opened, qubits, list(range(n_state * decoupling)))

    def _native(self, step: QuantumCircuit, qubits: tuple[int, ...], decoupled: list[int]) -> Patch:
        if self._device.noise_model is None:
            step.data = [op for op in step.data if op.name != "delay"]  # waiting does nothing here
            step = transpile(step, basis_gates=self._device.gates, optimization_level=1)
        else:
            step = in_basis_gates(step, self._device.noise_model)
        return Patch(qubits, step, 0.0, np.zeros((len(qubits), 2)))

    def _require_room(self, step: QuantumCircuit, room: int) -> None:
        if step.num_qubits > room:
            raise ValueError(
                f"The reservoir needs {step.num_qubits} connected qubits with its memory and "
                f"helpers, and {self._device.name} has {room} that work. Use fewer qubits or a "
                "larger device."
            )


class CalibratedChip(Chip):
    """A chip on which it matters which qubits are used, for their couplers or their errors."""

    def __init__(self, device: Device, quick: bool, layout: int) -> None:
        super().__init__(device)
        self._quick = instructions.QUICK if quick else ()
        self._placer = Placer(device, quick, layout)
        self._keeps_helpers = quick and layout > 1
        self._room = len(largest_part(self._placer.graph))
        self._translator = cache(partial(_translator, device))

    def fit(self, write: Write, n_state: int, helpers: int) -> tuple[QuantumCircuit, list[Tap]]:
        """A step that fits the couplers, with as many of the ``helpers`` as there is room for."""
        step, taps = write(helpers)
        if narrowed(step, n_state).num_qubits > self._room:
            step, taps = write(max(self._room - n_state, 1))
        step = narrowed(step, n_state)
        self._require_room(step, self._room)
        return route(step, n_state, self._placer.graph, streams=self._keeps_helpers), taps

    def places(self, shapes: tuple[Shape, ...]) -> dict[Shape, list[Place]]:
        """Places for as many fitted steps as can run side by side. Each list is best first."""
        return self._placer.places(shapes)

    def _native(self, step: QuantumCircuit, qubits: tuple[int, ...], decoupled: list[int]) -> Patch:
        device = self._device
        # The transpiler brings a fixed angle into a gate's range, and not one that follows inputs.
        follows_inputs = any(len(op.qubits) > 1 and op.is_parameterized() for op in step.data)
        also = (*self._quick, *(() if follows_inputs else device.gates))
        target, translator = self._translator(qubits, also)
        step = translator.run(step)
        if self._quick:
            step = instructions.with_quick_instructions(step, target)
        errors = device.readout_errors[list(qubits)]
        for op in walk(step):
            if op.bits:
                errors[op.qubits] = instructions.misreading(device, op.name, qubits[op.qubits[0]])
        if conditions_in(step):
            step = _schedule(self._with_waits(step, target), target, decoupled)
            # The brief waits beside conditional gates are not conditional.
            pairs = walk_conditions(step)
            step.data = [op.source for op, test in pairs if not (test and op.name == "delay")]
        else:
            step = _schedule(step, target, decoupled)
        if device.noise_model is not None:
            require_errors_met(step, device.noise_model)
        seconds = step.estimate_duration(target)
        for at, op in enumerate(() if device.target.dt else step.data):
            if op.name == "delay":  # in seconds, for a device without a clock
                step.data[at] = op.replace(operation=Delay(op.params[0] * target.dt, "s"))
        return Patch(qubits, step, seconds, errors)

    def _with_waits(self, step: QuantumCircuit, target: Target) -> QuantumCircuit:
        """The step with a wait before each condition, unless the device could not run those."""
        name = self._device.name
        if "if_else" not in self._device.target:
            raise ValueError(
                f"{name} cannot run an if_test. Choose a device that can, such as fake_kingston or "
                "ibm_kingston, or use a controlled gate before the measurement."
            )
        circuit = step.copy_empty_like()
        grain = math.lcm(target.pulse_alignment, target.acquire_alignment)
        for op, condition in walk_conditions(step):
            if condition and op.name in instructions.RESETS:
                raise ValueError(
                    f"{name} cannot reset a qubit inside an if_test. Move the reset out, or flip "
                    "the measured qubit back with a conditional X."
                )
            if opens(op.source):
                circuit.delay(
                    grain * math.ceil(CONDITION_WAIT / target.dt / grain), op.qubits, "dt"
                )
            circuit.append(op.source, copy=False)
        return circuit


def _translator(
    device: Device, qubits: Sequence[int], also: Sequence[str]
) -> tuple[Target, PassManager]:
    """The target of ``Device.restrict``, and what writes a routed step in its gates."""
    target = device.restrict(qubits, also)
    stages = generate_preset_pass_manager(2, target=target, seed_transpiler=0)
    # The step already fits, and these stages would be free to move its qubits.
    stages.init = stages.layout = stages.routing = stages.scheduling = None
    return target, stages


def _schedule(step: QuantumCircuit, target: Target, decoupled: list[int]) -> QuantumCircuit:
    padding = passes.PadDelay(target=target)
    if decoupled:
        # A state qubit that waits at the start of a step is not in |0⟩, so no wait is skipped.
        padding = passes.PadDynamicalDecoupling(
            target=target,
            # The second pulse turns back, so that their over-rotations cancel.
            dd_sequence=[XGate(), RZGate(math.pi), XGate(), RZGate(-math.pi)],
            spacing=[0.25, 0, 0.5, 0.25, 0],
            qubits=decoupled,
            skip_reset_qubits=False,
        )
    timing = [passes.TimeUnitConversion(target=target), passes.ALAPScheduleAnalysis(target=target)]
    return PassManager([*timing, padding]).run(step)
