"""A patch: one copy of one reservoir on its own qubits of a chip, measured in one basis."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from qiskit import QuantumCircuit

from qrc_circuits.checks import Floats
from qrc_circuits.physics.instructions import READ
from qrc_circuits.physics.taps import Tap
from qrc_circuits.physics.walker import walk


@dataclass(frozen=True, eq=False)
class Patch:
    """One copy of one reservoir on its own qubits of a chip, measured in one basis.

    Attributes
    ----------
    qubits
        The chip's qubits, in the order reservoir, memory, helpers. A *position* is an index of it.
    step
        One step in the device's gates on ``len(qubits)`` qubits, with every wait written out. It
        resets the helpers before it uses them and leaves each qubit where it was, so it can be
        repeated.
    seconds
        How long the step takes.
    readout_errors
        Shape (position, 2): the chance of misreading |0⟩, and of misreading |1⟩.
    reservoir, basis, taps
        The reservoir's number in its bank, the Pauli label of what is measured, with I for nothing,
        and the bits that show it.
    turn
        Patches of one turn run side by side in one circuit. There is more than one turn only if
        they do not all fit on the chip.
    read
        In replay, the ``Read`` at which the last step stops and is measured. In a stream it is
        ``None``, as the step measures by itself.
    crosstalk
        In a stream, for each position: how often a step of other patches measures its neighbours.
    """

    qubits: tuple[int, ...]
    step: QuantumCircuit
    seconds: float
    readout_errors: Floats
    reservoir: int = 0
    basis: str = ""
    taps: Sequence[Tap] = ()
    turn: int = 0
    read: int | None = None
    crosstalk: Sequence[int] = ()

    @property
    def streams(self) -> bool:
        """Whether its step measures by itself, or it is replayed."""
        return self.read is None

    @cached_property
    def positions(self) -> list[int]:
        """Where each tap is measured. Routing may have moved its qubit there."""
        if self.read is not None:
            return list(self._reads[self.read][1][: len(self.taps)])
        measured = {op.bits[0]: op.qubits[0] for op in walk(self.step) if op.bits}
        return [measured[tap.bit] for tap in self.taps]

    def until(self, read: int) -> QuantumCircuit:
        """The step up to one of its reads."""
        circuit = self.step.copy()
        del circuit.data[self._reads[read][0] :]
        return circuit

    @cached_property
    def _reads(self) -> list[tuple[int, Sequence[int]]]:
        """Each read's place among the instructions, and its qubits. The default is the end."""
        reads = [(at, op.qubits) for at, op in enumerate(walk(self.step)) if op.name == READ]
        return [*reads, (len(self.step), range(len(self.qubits)))]
