"""One time step of a reservoir as a Qiskit circuit: the table from each stage to its gates."""

import math
from collections.abc import Callable
from itertools import groupby
from typing import Any

from qiskit import QuantumCircuit
from qiskit.circuit.library import UnitaryGate

from qrc_circuits.checks import Floats, one_of, whole_number
from qrc_circuits.circuits.evolution import write_evolution
from qrc_circuits.circuits.preparation import append_preparation, preparation_angles
from qrc_circuits.circuits.trotter import ProductFormula
from qrc_circuits.circuits.writer import StepWriter, depolarizing_flip
from qrc_circuits.physics.evolve import Evolve
from qrc_circuits.physics.gates import Gates
from qrc_circuits.physics.instructions import READ, Instruction, standard_gates
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.stage import Stage, look_up, naming
from qrc_circuits.physics.stages import (
    Channel,
    Measure,
    Mix,
    PartialSwap,
    Read,
    Write,
    WriteState,
)

CHANNEL_STYLES = ("reset", "kraus")


def step_circuit(
    model: ReservoirModel,
    trotter_steps: int,
    *,
    order: int = 2,
    helpers: int = 1,
    channels: str = "reset",
) -> QuantumCircuit:
    """One step in so many slices. ``qrc.step_circuit`` describes it, and can choose the slices."""
    formula = ProductFormula(trotter_steps, order)
    one_of("channels", channels, CHANNEL_STYLES)
    writer = StepWriter(
        model.n_qubits,
        model.n_state_qubits,
        count_parameters(model),
        helpers=whole_number("helpers", helpers, 1, model.n_state_qubits),
        as_kraus=channels == "kraus",
    )
    for stage in model.step:
        write_stage(writer, stage, formula)
    return writer.finish()


def write_stage(writer: StepWriter, stage: Stage, formula: ProductFormula) -> None:
    """Append the gates of one stage."""
    write = look_up(_GATES_OF, stage, "A circuit", "write_gates")
    with naming(type(stage).__name__):
        write(stage, writer, formula)


def count_parameters(model: ReservoirModel) -> int:
    """The length of the step circuit's vector ``s``."""
    return 2 * model.n_inputs if model.state_input else model.open_loop.n_inputs


def parameter_values(model: ReservoirModel, inputs: Floats) -> Floats:
    """The values of ``s`` for checked inputs: those, or the angles that prepare input states."""
    return preparation_angles(inputs) if model.state_input else inputs


def _gates(stage: Gates, writer: StepWriter, _: ProductFormula) -> None:
    for condition, items in groupby(stage.instructions, lambda item: item.condition):
        if condition:
            writer.mark(condition)
        for item in items:
            _instruction(item, writer)
        if condition:
            writer.mark(None)


def _instruction(item: Instruction, writer: StepWriter) -> None:
    circuit = writer.circuit
    if item.name == "measure":
        writer.measure(item.qubits[0], item.bit)
    elif item.name == "barrier":
        circuit.barrier(item.qubits)
    elif item.name == "delay":
        duration: Any = item.parameters[0]
        circuit.delay(int(duration) if item.unit == "dt" else duration, item.qubits, item.unit)
    elif item.matrices is None:
        angles = [item.angle.in_terms_of(writer.parameters)] if item.angle else item.parameters
        gate = standard_gates()[item.name].base_class(*angles, label=item.label)
        circuit.append(gate, item.qubits)
    elif item.name == "unitary":
        gate = UnitaryGate(item.matrices.array[0], item.label, check_input=False)
        circuit.append(gate, item.qubits)
    else:
        writer.channel(item.matrices.array, item.qubits)


def _channel(stage: Channel, writer: StepWriter, _: ProductFormula) -> None:
    for qubits in stage.targets:
        if stage.channel == "damping":
            writer.damp(qubits[0], stage.strength)
        elif stage.channel == "depolarizing" and not writer.as_kraus:
            for letter in "XYZ":
                writer.flip({qubits[0]: letter}, depolarizing_flip(stage.strength))
        elif stage.channel == "dephasing":
            writer.flip({qubits[0]: "Z"}, stage.strength / 2)
        else:
            writer.channel(stage.kraus, qubits)


def _write(stage: Write, writer: StepWriter, _: ProductFormula) -> None:
    for qubit in stage.qubits:
        writer.circuit.reset(qubit)
        writer.circuit.ry(2 * (writer.parameters[stage.channel] ** 0.5).arcsin(), qubit)


def _write_state(stage: WriteState, writer: StepWriter, _: ProductFormula) -> None:
    helpers = writer.helpers(stage.qubits[0], len(stage.qubits))
    writer.circuit.reset(stage.qubits)
    append_preparation(writer.circuit, [*stage.qubits, *helpers], writer.parameters)
    writer.circuit.reset(helpers)


def _measure(stage: Measure, writer: StepWriter, _: ProductFormula) -> None:
    for qubit in stage.qubits:
        if stage.strength == 1:
            writer.to_z(qubit, stage.basis)
            writer.measure(qubit)
            if not stage.reset:
                writer.from_z(qubit, stage.basis)
        elif stage.strength:
            # The helper tilts towards ±X as P is ±1, until its ⟨X⟩ is strength · ⟨P⟩.
            (helper,) = writer.helpers(qubit)
            writer.rotate({qubit: stage.basis, helper: "Y"}, math.asin(stage.strength))
            writer.to_z(helper, "X")
            writer.measure(helper)
            writer.circuit.reset(helper)
        if stage.reset:
            writer.circuit.reset(qubit)


def _read(_: Read, writer: StepWriter, __: ProductFormula) -> None:
    writer.circuit.barrier(range(writer.n_state_qubits), label=READ)


def _partial_swap(stage: PartialSwap, writer: StepWriter, _: ProductFormula) -> None:
    if stage.angle == 0:
        return
    # SWAP = (I + XX + YY + ZZ) / 2
    for letter in "XYZ":
        writer.rotate(dict.fromkeys(stage.qubits, letter), -stage.angle)
    writer.circuit.global_phase += stage.angle / 2


def _mix(*_: object) -> None:
    """Mixing is classical, so it is the backend that does it."""


_GATES_OF: dict[type[Stage], Callable[[Any, StepWriter, ProductFormula], None]] = {
    Evolve: write_evolution,
    Gates: _gates,
    Channel: _channel,
    Write: _write,
    WriteState: _write_state,
    Measure: _measure,
    Read: _read,
    PartialSwap: _partial_swap,
    Mix: _mix,
}
