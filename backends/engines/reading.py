"""A step's outcomes as Paulis at a ``Read``, which every engine can give.

Measuring P with strength g gives an outcome whose mean is g · ⟨P⟩ just before it. So if all the
measurements can be made to follow one ``Read``, that shows their outcomes, and shots of those
Paulis, each shrunk by its g, have the measurements' own noise. They cannot if one depends on what
follows another, as when a qubit is measured twice. Each outcome is then kept in a spare qubit, at
four times the cost for each, and the spares are read after the step.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qrc_circuits.backends.engines.interface import Engine
from qrc_circuits.backends.kernel.parts import KrausMap
from qrc_circuits.checks import Floats, Integers
from qrc_circuits.physics.channels import measurement_kraus
from qrc_circuits.physics.gates import Gates
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import ObservableSet
from qrc_circuits.physics.pauli_basis import ground_state, pauli_label, support
from qrc_circuits.physics.stage import Stage
from qrc_circuits.physics.stages import Measure, Read
from qrc_circuits.physics.structure import measured_qubits


@dataclass(frozen=True, eq=False)
class Reading:
    """The model to simulate, and where it shows the observables.

    Attributes
    ----------
    observables
        As Paulis on the qubits of ``model``.
    reads, fed_read
        The reads that give the features, and the one that gives any feedback.
    gains
        Shape (read, qubit): the factor by which measuring shrinks ⟨P⟩, if a measurement is weak.
    sources
        For each spare qubit, the qubit whose outcome it holds.
    """

    model: ReservoirModel
    observables: ObservableSet
    reads: slice
    fed_read: int = -1
    gains: Floats | None = None
    sources: Sequence[int] = ()

    @classmethod
    def of(cls, model: ReservoirModel, observables: ObservableSet) -> "Reading":
        """For Paulis, that is the model itself."""
        if not observables.of_bits:
            return cls(model, observables, slice(0, model.n_reads))
        # The model's own reads serve only its feedback.
        pieces = [piece for piece in _pieces(model) if model.feedback or piece != Read()]
        pieces += [Read()] * bool(model.feedback and Read() not in pieces)
        shown, sources = list(filter(None, map(_measurement, pieces))), []
        if not (halves := _around_one_read(pieces, model.n_state_qubits)):
            sources = model.measured_qubits
            halves = list(_with_spares(pieces, model.n_state_qubits)), []
            shown = [Measure(model.n_state_qubits + bit) for bit in range(len(sources))]
        early, late = halves
        model, read = model.with_step([*early, Read(), *late], len(sources)), early.count(Read())
        n, gains = model.n_state_qubits, np.ones((model.n_reads, model.n_state_qubits))
        gains[read, [own.qubits[0] for own in shown]] = [own.strength for own in shown]
        labels = {
            label: pauli_label(n, {shown[b].qubits[0]: shown[b].basis for b in support(label)})
            for label in observables.paulis
        }
        sums = tuple(tuple((labels[label], c) for label, c in own) for own in observables.sums)
        names = tuple(labels.get(name, name) for name in observables.names)
        return cls(
            model,
            ObservableSet(names, sums),
            slice(read, read + 1),
            -1 if Read() in late else read - 1,
            gains if gains.min() < 1 else None,
            sources,
        )

    @property
    def with_feedback(self) -> ObservableSet:
        """The observables and then any that are fed back, on the qubits of the wider."""
        if not self.model.feedback:
            return self.observables
        return self.model.check_observables([*self.observables, *self.model.feedback.values()])

    def misreading(self, of_qubits: Floats | None) -> Floats | None:
        """That of ``SimulatorRunner``, with the spare qubits and weak measurements included."""
        if of_qubits is not None and self.sources:
            of_qubits = np.concatenate([of_qubits, of_qubits[list(self.sources)]])
        if self.gains is None:
            return of_qubits
        shrinking = np.stack([np.ones_like(self.gains), self.gains], axis=-1)[:, None, :, None]
        return np.asarray((np.eye(2) if of_qubits is None else of_qubits) * shrinking)


def _pieces(model: ReservoirModel) -> Iterator[Stage]:
    """The step, with a stage for each instruction and for each measured qubit."""
    for stage in model.step:
        if isinstance(stage, Gates):
            yield from (stage.only(i) for i in stage.instructions if i.name != "barrier")
        elif isinstance(stage, Measure):
            yield from (replace(stage, qubits=(qubit,)) for qubit in stage.qubits)
        else:
            yield stage


def _measurement(piece: Stage) -> Measure | None:
    if not (qubits := measured_qubits(piece)):
        return None
    return piece if isinstance(piece, Measure) else Measure(qubits)


def _around_one_read(pieces: Sequence[Stage], n: int) -> tuple[list[Stage], list[Stage]] | None:
    """What precedes all measurements, and the rest, unless one of them would have to wait."""
    early: list[Stage] = []
    late: list[Stage] = []
    touched: set[int] = set()
    for piece in pieces:
        qubits, measures = getattr(piece, "qubits", range(n)), _measurement(piece)
        waits = not touched.isdisjoint(qubits)
        if measures and waits:
            return None
        if (
            measures
            or waits
            or (late and isinstance(piece, Gates) and piece.instructions[0].condition)
        ):
            late.append(piece)
            touched.update(qubits)
        else:
            early.append(piece)
    return early, late


def _with_spares(pieces: Sequence[Stage], spare: int) -> Iterator[Stage]:
    for piece in pieces:
        if measure := _measurement(piece):
            yield _Keep((*measure.qubits, spare), measure.basis, measure.strength)
            spare += 1
        # Repeating a measurement changes nothing, unless it is weak.
        if not measure or measure.strength == 1 or measure.reset:
            yield piece


@dataclass(frozen=True)
class _Keep(Stage):
    """Measure the first qubit, and replace the second by the outcome."""

    qubits: tuple[int, ...]
    basis: str
    strength: float

    def maps(self, _: int) -> list[KrausMap]:
        outcomes, flips = measurement_kraus(self.basis, self.strength), np.eye(4).reshape(4, 2, 2)
        kraus = [np.kron(flip, outcomes[at // 2]) for at, flip in enumerate(flips)]
        return [KrausMap(self.qubits, np.array(kraus))]

    def write_gates(self, writer: Any, _: object) -> None:
        writer.kraus(self.maps(0)[0].kraus, self.qubits)


class WithSpares(Engine):
    """A dense engine that has ``count`` more qubits than its states, from qubit ``first`` on.

    Its step must reset them before it uses them.
    """

    def __init__(self, engine: Engine, first: int, count: int) -> None:
        self._engine, self._below, self._ground = engine, 4**first, ground_state(count)
        self.chunk_size, self.work = engine.chunk_size, engine.work

    def advance(self, states: Floats, inputs: Floats, lengths: Integers) -> tuple[Floats, Floats]:
        """Drive each of ``states`` with its inputs. See ``Engine``."""
        runs_and_rows = states.shape[:2]
        wide = states.reshape(*runs_and_rows, -1, 1, self._below) * self._ground[:, None]
        expectations, ends = self._engine.advance(wide.reshape(*runs_and_rows, -1), inputs, lengths)
        return expectations, ends.reshape(wide.shape)[..., 0, :].reshape(states.shape).copy()
