"""A step that reads the reservoir as it goes, by measuring what it would otherwise discard.

Damping with probability p hands part of a qubit to a helper, whose ⟨X⟩ and ⟨Y⟩ are then √p times
the qubit's, and whose 1 − ⟨Z⟩ is p times the qubit's. The helper is reset anyway, so measuring it
first changes nothing. A reset is damping with p = 1, and a model's own measurement shows its axis.

The step is written in three passes. It is recorded as a list of events, in which dampings and
measurements are still whole. Each qubit's dampings and measurement next to a read are moved to that
read. The events are then written as gates, and at each read one measurement, a *tap*, per qubit.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from qiskit import QuantumCircuit

from qrc_circuits.circuits.step import count_parameters, write_stage
from qrc_circuits.circuits.trotter import ProductFormula
from qrc_circuits.circuits.windows import drop_last_resets, open_step, writer_for
from qrc_circuits.circuits.writer import StepWriter
from qrc_circuits.physics.bases import measurement_bases
from qrc_circuits.physics.instructions import READ, Condition
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import Observables, are_bits
from qrc_circuits.physics.pauli_basis import pauli_label, support
from qrc_circuits.physics.stages import Measure, Read
from qrc_circuits.physics.taps import Tap, direct_taps
from qrc_circuits.physics.walker import Operation, walk

MAX_JOINT_BITS = 6

# Gates that commute with damping and with a measurement of Z.
_ALONG_Z = {"rz", "p", "z", "s", "sdg", "t", "tdg", "id"}


class NotStreamableError(ValueError):
    """The model, its observables or the device rule out streaming, and replay may still serve."""


@dataclass(frozen=True, eq=False)
class _Event:
    """A gate, or a ``kind`` of thing that is not yet gates, and how to ``write`` it in place."""

    kind: str
    qubits: tuple[int, ...]
    write: Callable[[StepWriter], object]
    strength: float = 1.0
    axis: str = "Z"


@dataclass
class _Side:
    """What one qubit meets on one side of a read, up to the first gate that is in the way.

    ``survival`` is its chance to come through the dampings there.
    """

    survival: float = 1.0
    measurement: _Event | None = None


class _Recorder(StepWriter):
    """Lists a step's events, with damping, dephasing and measuring left as they are."""

    def __init__(self, model: ReservoirModel, trotter_steps: int, helpers: int) -> None:
        count = count_parameters(model)
        super().__init__(model.n_qubits, model.n_state_qubits, count, helpers=helpers)
        self.events: list[_Event] = []
        for stage in model.step if Read() in model.step else (*model.step, Read()):
            if isinstance(stage, Measure):
                self._measure_stage(stage)
            else:
                write_stage(self, stage, ProductFormula(trotter_steps))
        self._take_gates()

    def _measure_stage(self, stage: Measure) -> None:
        for qubit in stage.qubits:
            if stage.reset:  # which undoes whatever the measurement did
                self.damp(qubit, 1.0)
            elif stage.strength:
                alone = Measure([qubit], stage.basis, stage.strength)
                write = partial(write_stage, stage=alone, formula=ProductFormula())
                self._note(_Event("measure", (qubit,), write, stage.strength, stage.basis))

    def _note(self, event: _Event) -> None:
        self._take_gates()
        self.events.append(event)

    def _take_gates(self) -> None:
        for op in walk(self.circuit):
            # A state qubit's reset is a damping of full strength.
            kind = "damp" if op.name == "reset" and op.qubits[0] < self.n_state_qubits else op.name
            self.events.append(_Event(kind, op.qubits, partial(_append, op)))
        self.circuit.clear()

    def damp(self, qubit: int, probability: float) -> None:
        if probability:
            self._note(_Event("damp", (qubit,), partial(_damp, qubit, probability), probability))

    def flip(self, letters: Mapping[int, str], probability: float) -> None:
        if list(letters.values()) == ["Z"]:
            self._note(_Event("dephase", tuple(letters), lambda w: w.flip(letters, probability)))
        else:
            super().flip(letters, probability)

    def measure(self, qubit: int, bit: int | None = None) -> None:
        self._note(_Event("measure", (qubit,), lambda w: w.measure(qubit, bit)))

    def mark(self, condition: Condition | None) -> None:
        self._note(_Event("marker", tuple(range(self.n_state_qubits)), lambda w: w.mark(condition)))


def stream_step(
    model: ReservoirModel, trotter_steps: int, basis: str, *, helpers: int
) -> tuple[QuantumCircuit, list[Tap]]:
    """One step that measures ``basis`` at each read, and its taps. A qubit with I is not read.

    The dampings on both sides of a read merge into one, even across the end of the step. From
    |0…0⟩ that changes nothing. As in ``open_step``, each helper's last reset is left out.
    """
    recorder, axes = _Recorder(model, trotter_steps, helpers), support(basis)
    events = recorder.events
    reads = [at for at, event in enumerate(events) if event.kind == READ]
    places = [(read, q) for read in range(len(reads)) for q in range(model.n_state_qubits)]
    moved: set[_Event] = set()
    # What follows a read shows the state as it is there, so that side has the first choice.
    after = {(r, q): _claim(events, reads[r], q, axes.get(q), moved, +1) for r, q in places}
    before = {(r, q): _claim(events, reads[r], q, axes.get(q), moved, -1) for r, q in places}
    for place in places:
        if after[place].measurement and (spare := before[place].measurement):
            moved.remove(spare)

    writer = writer_for(model, helpers)
    if used := recorder.circuit.num_qubits - model.n_state_qubits:
        writer.helpers(0, used)
    taps: list[Tap] = []
    for at, event in enumerate(events):
        if event.kind == READ:
            read = reads.index(at)
            for qubit in range(model.n_state_qubits):
                sides = before[read, qubit], after[read, qubit]
                taps += _write_read(writer, read, qubit, axes.get(qubit), *sides)
        elif event not in moved:
            event.write(writer)
    return drop_last_resets(writer.finish(), model.n_state_qubits), taps


def outcome_step(
    model: ReservoirModel, trotter_steps: int, *, helpers: int
) -> tuple[QuantumCircuit, list[Tap]]:
    """The step as it is written, and a tap for each of its own measurements."""
    step = open_step(model, trotter_steps, helpers=helpers)
    step.data = [op.source for op in walk(step) if op.name != READ]
    return step, direct_taps(len(model.measured_qubits))


def stream_bases(model: ReservoirModel, observables: Observables) -> list[str]:
    """Bases that cover the observables, with I on each qubit that none of their Paulis needs."""
    if model.feedback:
        raise NotStreamableError(
            "Feedback from expectations cannot stream, as each step waits for all the shots of the "
            "one before. Read Paulis with protocol='replay', a job for each step, or feed back one "
            "shot's bits with if_test."
        )
    paulis = model.check_observables(observables).paulis
    if are_bits(observables) and observables == "probabilities" and len(paulis[0]) > MAX_JOINT_BITS:
        raise ValueError(
            f"The step measures {len(paulis[0])} bits, and a stream takes the probabilities of at "
            f"most {MAX_JOINT_BITS}. Use 'outcomes', or measure fewer."
        )
    if not any(supports := list(map(support, paulis))):
        raise NotStreamableError(
            "The observables are constants. Give one that is not the identity."
        )
    bases = []
    for axes in map(support, measurement_bases(paulis)):
        needed = {qubit for own in supports if own.items() <= axes.items() for qubit in own}
        bases.append(pauli_label(len(axes), {qubit: axes[qubit] for qubit in needed}))
    return bases


def greatest_survival(model: ReservoirModel) -> float:
    """The chance that the least damped qubit comes through one step undamped."""
    survivals = [1.0] * model.n_state_qubits
    for event in _Recorder(model, 1, 1).events:
        if event.kind == "damp":
            survivals[event.qubits[0]] *= 1 - event.strength
    return max(survivals)


def _claim(
    events: Sequence[_Event], read: int, qubit: int, axis: str | None, moved: set[_Event], way: int
) -> _Side:
    """Find what can move to a read on one qubit, and add it to ``moved``.

    ``way`` is +1 to look at the events after the read and −1 for those before it. The step repeats,
    so the search goes on past its end. It stops at the first event that does not commute with
    damping, or at a measurement of ``axis``.
    """
    side, is_adjacent = _Side(), True
    for at in range(read + way, read + way * len(events), way):
        event = events[at % len(events)]
        if qubit not in event.qubits or event.kind in ("barrier", "delay"):
            continue
        if event in moved:
            break
        if event.kind == "damp":
            side.survival *= 1 - event.strength
            moved.add(event)
        elif event.kind == "measure" and event.axis == axis and side.survival == 1:
            # A measurement that moves across the end of the step is missing from a circuit's first
            # step, or added to it. That is harmless only along Z, which leaves |0⟩ as it is.
            if axis == "Z" or (is_adjacent and 0 <= at < len(events)):
                side.measurement = event
                moved.add(event)
            break
        elif event.kind not in (*_ALONG_Z, "dephase", "measure") or event.axis != "Z":
            break
        is_adjacent = False
    return side


def _write_read(
    writer: StepWriter, read: int, qubit: int, axis: str | None, before: _Side, after: _Side
) -> list[Tap]:
    """Write what has moved to a read on one qubit. Return its tap, unless ``axis`` is ``None``."""
    if measurement := after.measurement or before.measurement:
        _damp(qubit, 1 - before.survival, writer)
        measurement.write(writer)
        tap = Tap(read, qubit, writer.circuit.num_clbits - 1, 0.0, 1 / measurement.strength)
        _damp(qubit, 1 - after.survival, writer)
        return [tap]
    chance = 1 - before.survival * after.survival
    if axis is None:
        _damp(qubit, chance, writer)
        return []
    if not chance:
        raise NotStreamableError(
            f"A stream reads only what leaks from a qubit, and nothing shows {axis} on qubit "
            f"{qubit} where the observables are taken. Next to that place, with no other jump or "
            "channel between, put damping (damping_rate or Channel('damping', ...)), or put a Read "
            f"and then a Measure of {axis}. Or leave the qubit out of the observables, or use "
            "protocol='replay' (--protocol replay)."
        )
    measured = qubit
    if chance < 1:
        measured = writer.hand_over(qubit, chance)
        writer.circuit.s(measured)  # the exchange turns the helper by a quarter about Z
    writer.to_z(measured, axis)
    writer.measure(measured)
    writer.circuit.reset(measured)
    # The outcome shows the state before both dampings, and the read lies between them.
    bit, share = writer.circuit.num_clbits - 1, before.survival / chance
    if axis == "Z":
        return [Tap(read, qubit, bit, 1 - share, share)]
    return [Tap(read, qubit, bit, 0.0, math.sqrt(share))]


def _append(op: Operation, writer: StepWriter) -> None:
    writer.circuit.append(op.source.operation, op.qubits, copy=False)


def _damp(qubit: int, chance: float, writer: StepWriter) -> None:
    if chance == 1:
        writer.circuit.reset(qubit)
    else:
        writer.damp(qubit, chance)
