"""The engine of a step that resets every qubit and has no other noise, and so is a state vector."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from qrc_circuits.backends.engines.interface import Engine
from qrc_circuits.backends.kernel.compiling import aligned_copy
from qrc_circuits.backends.kernel.parts import KrausMap, Part, Readout, gate_part
from qrc_circuits.backends.kernel.routine import CALL_WORK
from qrc_circuits.backends.kernel.vectors import PAIR, READ, WIDE, take_pure_steps
from qrc_circuits.checks import Complexes, Floats, Integers
from qrc_circuits.physics.channels import RESET
from qrc_circuits.physics.operators import apply_gate
from qrc_circuits.physics.pauli_basis import support


class PureEngine(Engine):
    """Runs each step from |0…0⟩, whatever it is given. Its states are those of ``VectorState``."""

    def __init__(self, parts: Sequence[Part], n_qubits: int, n_inputs: int, paulis: Sequence[str]):
        parts = [part for part in parts if getattr(part, "kraus", None) is not RESET]
        if not any(isinstance(part, Readout) for part in parts):
            parts.append(Readout(tuple(range(n_qubits))))
        # Numba needs to see the type of each table, so none starts empty.
        passes, gates, numbers, used = [], [np.eye(4, dtype=complex)], [np.empty(0)], 0
        angles: list[Any] = [None]
        for qubits, own in _in_groups(parts):
            if isinstance(own[0], Readout):
                passes.append([READ, 0, 0, 0, 0])
                continue
            order = sorted(qubits if len(qubits) > 1 else {*qubits, int(0 in qubits)})
            size, mask = 2 ** len(order), _mask(order)
            identity = np.eye(size, dtype=complex)
            matrices = [
                apply_gate(_half_turn(part), identity, list(map(order.index, part.qubits)))
                for part in own
            ]
            if len(order) == 2:
                passes.append([PAIR, len(gates), len(gates) + len(own), mask, used & ~mask])
                gates += matrices
                angles += [getattr(part, "weights", None) for part in own]
            else:
                passes.append([WIDE, sum(map(len, numbers)), size, mask, used & ~mask])
                numbers.append(matrices[0].reshape(-1, 8, size).swapaxes(1, 2).ravel().view(float))
            used |= _mask(qubits)
        # An angle that is not linear in the inputs is handed to the loop as one more input.
        self._curved = [angle for angle in dict.fromkeys(angles) if angle and angle.slopes is None]
        slopes = np.zeros((len(angles), n_inputs + len(self._curved) + 1))
        for row, angle in zip(slopes, angles, strict=True):
            linear: Any = angle.slopes if angle else {None: np.pi}
            for channel, slope in (linear or {n_inputs + self._curved.index(angle): 1}).items():
                row[-1 if channel is None else channel] = slope
        masks = [
            [_mask(q for q in letters if letters[q] in axes) for axes in ("XY", "YZ")]
            for letters in map(support, paulis)
        ]
        self._tables = (
            *(np.array(passes), np.array(gates), slopes, aligned_copy(np.concatenate(numbers))),
            *(np.array(masks), np.array([1j ** label.count("Y") for label in paulis])),
        )
        self._size, self._n_found = 2**n_qubits, len(paulis) * passes.count([READ, 0, 0, 0, 0])
        self._room = max([32, *(end for kind, _, end, *_ in passes if kind == WIDE)])
        self.work = self._size * (4.0 * len(passes) + self._n_found + self._room / 4)
        self.chunk_size = max(1, min(Engine.chunk_size, int(CALL_WORK / self.work)))

    def advance(self, states: Floats, inputs: Floats, lengths: Integers) -> tuple[Floats, Floats]:
        """Drive each of ``states`` with its inputs. See ``Engine``."""
        if self._curved:
            inputs = np.column_stack([inputs, *(angle(inputs) for angle in self._curved)])
        found, ends = (
            np.empty((len(inputs), self._n_found)),
            np.empty((len(lengths), 2 * self._size)),
        )
        room = np.empty(self._room, complex), np.empty(32)
        take_pure_steps(*self._tables, inputs, lengths, *room, ends.view(complex), found)
        return found, ends.reshape(len(ends), -1, 2)


def _mask(qubits: Iterable[int]) -> int:
    return sum(1 << qubit for qubit in qubits)


def _in_groups(parts: Sequence[Part]) -> list[tuple[set[int], list[Any]]]:
    """Parts that take one pass together, as they share two qubits, and those qubits."""
    groups: list[tuple[set[int], list[Any]]] = []
    latest: dict[int, int] = {}
    for part in parts:
        at = max(latest.get(qubit, -1) for qubit in part.qubits)
        if at < 0 or len(groups[at][0].union(part.qubits)) > 2:
            at = len(groups)
            groups.append((set(), []))
        groups[at][0].update(part.qubits)
        groups[at][1].append(part)
        latest |= dict.fromkeys(part.qubits, at)
    return groups


def _half_turn(part: Any) -> Complexes:
    """G, where the gate is cos(θ/2) I + sin(θ/2) G up to a phase. A fixed gate has θ = π."""
    if isinstance(part, KrausMap):
        return np.asarray(part.kraus[0], dtype=complex)
    matrix = _half_turn(gate_part(part.rotation, part.qubits, (np.pi,)))
    return -1j * matrix if part.rotation in ("p", "cp") else matrix
