"""Writing a step circuit. Channels are gates and resets on helpers that start and end in |0⟩."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.circuit import Barrier, CircuitInstruction, Clbit, Instruction, ParameterVector, Qubit
from qiskit.circuit.library import UnitaryGate
from qiskit.quantum_info import Pauli
from scipy.linalg import null_space

from qrc_circuits.checks import Complexes
from qrc_circuits.physics.channels import (
    MAX_MATRIX_QUBITS,
    damping_kraus,
    fewest_kraus,
    in_part,
)
from qrc_circuits.physics.instructions import Condition

END_IF = "end if"


class StepWriter:
    """A step circuit in the making. Helper qubits and outcome bits are added as they are needed.

    Parameters
    ----------
    n_qubits, n_state_qubits, n_parameters
        The reservoir qubits, those and the memory qubits, and the length of ``parameters``.
    helpers
        How many helper qubits take turns.
    as_kraus
        Write channels as Kraus maps, in place of gates and resets.
    """

    def __init__(
        self,
        n_qubits: int,
        n_state_qubits: int,
        n_parameters: int = 1,
        *,
        helpers: int = 1,
        as_kraus: bool = False,
    ) -> None:
        self.circuit = QuantumCircuit(QuantumRegister(n_qubits, "reservoir"), name="step")
        if n_state_qubits > n_qubits:
            self.circuit.add_register(QuantumRegister(n_state_qubits - n_qubits, "memory"))
        self.parameters = ParameterVector("s", n_parameters)
        self.n_state_qubits = n_state_qubits
        self.as_kraus, self._turns = as_kraus, helpers
        self._latest: dict[int | None, int] = {}  # the outcome that each of a user's bits holds
        self._markers: list[tuple[int, Condition | None, dict[int | None, int]]] = []

    def finish(self) -> QuantumCircuit:
        """The circuit, with its helpers in the register ``helper`` and its bits in ``outcome``."""
        circuit, n = self.circuit, self.n_state_qubits
        for position, condition, measured in reversed(self._markers):
            if condition:  # It tests this step's outcome so far, or else the last step's.
                bit, value = condition
                if bit not in self._latest:  # It stays 0.
                    self._add_bit(bit)
                condition = measured.get(bit, self._latest[bit]), value
            barrier = CircuitInstruction(marker(n, condition), circuit.qubits[:n])
            circuit.data.insert(position, barrier)
        if helpers := circuit.qubits[n:]:
            circuit.add_register(QuantumRegister(name="helper", bits=helpers))
        if circuit.clbits:
            circuit.add_register(ClassicalRegister(name="outcome", bits=circuit.clbits))
        return circuit

    def helpers(self, qubit: int, count: int = 1) -> list[int]:
        """The numbers of ``count`` helper qubits, the first of which is the one of ``qubit``."""
        size = max(self._turns, count)
        missing = self.n_state_qubits + size - self.circuit.num_qubits
        self.circuit.add_bits([Qubit() for _ in range(missing)])
        return [self.n_state_qubits + (qubit % self._turns + k) % size for k in range(count)]

    def measure(self, qubit: int, bit: int | None = None) -> None:
        """Measure along Z, into an outcome bit of its own. Conditions know it as ``bit``."""
        self.circuit.measure(qubit, self._add_bit(bit))

    def _add_bit(self, bit: int | None) -> int:
        self._latest[bit] = self.circuit.num_clbits
        self.circuit.add_bits([Clbit()])
        return self._latest[bit]

    def mark(self, condition: Condition | None) -> None:
        """Put the gates from here on under a condition or, with ``None``, end it."""
        self._markers.append((len(self.circuit), condition, dict(self._latest)))

    def to_z(self, qubit: int, letter: str) -> None:
        """Turn a Pauli into Z."""
        if letter == "Y":
            self.circuit.sdg(qubit)
        if letter != "Z":
            self.circuit.h(qubit)

    def from_z(self, qubit: int, letter: str) -> None:
        """The inverse of ``to_z``."""
        if letter != "Z":
            self.circuit.h(qubit)
        if letter == "Y":
            self.circuit.s(qubit)

    def rotate(self, letters: Mapping[int, str], angle: Any) -> None:
        """Append exp(−i · angle · P / 2), where ``angle`` is a number or a parameter expression."""
        native = "r" + "".join(letters.values()).lower()
        if native in ("rx", "ry", "rz", "rxx", "ryy", "rzz"):
            getattr(self.circuit, native)(angle, *letters)
            return
        # Turn each letter into Z and collect the parity on the last qubit.
        qubits, chain = list(letters), list(pairwise(letters))
        for qubit, letter in letters.items():
            self.to_z(qubit, letter)
        for control, target in chain:
            self.circuit.cx(control, target)
        self.circuit.rz(angle, qubits[-1])
        for control, target in reversed(chain):
            self.circuit.cx(control, target)
        for qubit in reversed(qubits):
            self.from_z(qubit, letters[qubit])

    def damp(self, qubit: int, probability: float) -> None:
        """Append amplitude damping: hand the excitation to the helper, then reset the helper."""
        if probability and self.as_kraus:
            self.kraus(damping_kraus(probability), [qubit])
        elif probability:
            self.circuit.reset(self.hand_over(qubit, probability))

    def hand_over(self, qubit: int, probability: float) -> int:
        """Move a qubit's excitation to its helper with this probability, and return the helper."""
        (helper,), angle = self.helpers(qubit), math.asin(math.sqrt(probability))
        self.circuit.rxx(angle, qubit, helper)
        self.circuit.ryy(angle, qubit, helper)
        return helper

    def flip(self, letters: Mapping[int, str], probability: float) -> None:
        """Apply a Pauli with this probability, with the helper as a coin."""
        if probability and self.as_kraus:
            pauli = Pauli("".join(letters.values())[::-1]).to_matrix()
            self.kraus(in_part(pauli[None], probability), list(letters))
        elif probability:
            (helper,) = self.helpers(min(letters))
            self.circuit.ry(2 * math.asin(math.sqrt(probability)), helper)
            for qubit, letter in letters.items():
                getattr(self.circuit, f"c{letter.lower()}")(helper, qubit)
            self.circuit.reset(helper)

    def channel(self, kraus: Complexes, qubits: Sequence[int]) -> None:
        """Append any channel, as one gate on its qubits and on helpers that are then reset."""
        kraus = fewest_kraus(kraus)
        if self.as_kraus and len(kraus) > 1:
            self.kraus(kraus, qubits)
            return
        count, size = (len(kraus) - 1).bit_length(), kraus.shape[1]
        require_small_gate(len(qubits), count)
        # With the helpers in |0⟩, the gate applies operator r and leaves them in |r⟩.
        columns = np.zeros((2**count * size, size), complex)
        columns[: len(kraus) * size] = kraus.reshape(-1, size)
        gate = UnitaryGate(np.hstack([columns, null_space(columns.conj().T)]), check_input=False)
        helpers = self.helpers(qubits[0], count) if count else []
        self.circuit.append(gate, [*qubits, *helpers])
        for helper in helpers:
            self.circuit.reset(helper)

    def kraus(self, kraus: Complexes, qubits: Sequence[int]) -> None:
        """Append a channel as it is, which only simulators run."""
        self.circuit.append(kraus_instruction(kraus), qubits)


def marker(n_qubits: int, condition: Condition | None) -> Barrier:
    """The barrier that opens the gates of ``condition`` or, without one, closes them.

    ``conditions.py`` reads it.
    """
    return Barrier(n_qubits, "if {}={}".format(*condition) if condition else END_IF)


def kraus_instruction(kraus: Complexes) -> Instruction:
    """The instruction of a channel that is known to be one, without Qiskit's slow check."""
    return Instruction("kraus", kraus.shape[1].bit_length() - 1, 0, list(kraus))


def depolarizing_flip(strength: float) -> float:
    """The chance of each of the X, Y and Z flips that together depolarize a qubit."""
    # Two of the three flips shrink each Bloch component, so (1 − 2p)² = 1 − Ω.
    return (1 - math.sqrt(1 - strength)) / 2


def require_small_gate(n_qubits: int, n_helpers: int) -> None:
    """Refuse a channel or a jump whose gate would be too large a matrix."""
    if n_qubits + n_helpers > MAX_MATRIX_QUBITS:
        raise ValueError(
            f"as gates it would tie {n_qubits} qubits to {n_helpers} helper(s), and the limit is "
            f"{MAX_MATRIX_QUBITS} together; give it in smaller parts, or use ExactBackend"
        )
