"""The engine of a step that resets every qubit and has no other noise, and so is a state vector.

Measurements may end the step. They leave the vector as it is, and shrink the expectations of any
read that follows them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from qrc_circuits.backends.engines.interface import Engine
from qrc_circuits.backends.kernel.compiling import aligned_copy
from qrc_circuits.backends.kernel.maps import in_strips
from qrc_circuits.backends.kernel.parts import KrausMap, Part, Readout, gate_part
from qrc_circuits.backends.kernel.routine import CALL_WORK
from qrc_circuits.backends.kernel.vectors import STRIP, take_pure_steps
from qrc_circuits.backends.kernel.weights import Angles
from qrc_circuits.checks import Complexes, Floats, Integers
from qrc_circuits.physics.channels import RESET
from qrc_circuits.physics.expressions import Expression
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.purity import left_by_measurements

_GROUP_QUBITS = 3  # whose gates fill a strip
_MOST_ROTATIONS = 8  # in one group, each of which adds a term


class PureEngine(Engine):
    """Runs each step from |0…0⟩, whatever it is given. Its states are those of ``VectorState``."""

    def __init__(self, model: ReservoirModel, parts: Sequence[Part], paulis: Sequence[str]):
        n = model.n_state_qubits
        letters = np.array([["IXYZ".index(letter) for letter in label[::-1]] for label in paulis])
        phases = 1j ** (letters == 2).sum(axis=1)  # as Y = iXZ
        left = left_by_measurements(model.step, n)[range(n), letters].prod(axis=1)
        groups: list[_Group] = []
        factors, measured = [], False
        for part in parts:
            if isinstance(part, KrausMap) and len(part.kraus) > 1:
                measured |= part.kraus is not RESET
                continue
            _add(part, groups)
            if isinstance(part, Readout):
                factors.append(phases * left if measured else phases)
        angles = list(dict.fromkeys(group.angle for group in groups if group.angle))
        passes, numbers, used, end = [], [np.empty(0, complex)], 0, 0
        for group in groups:
            if isinstance(group.parts[0], Readout):
                passes.append([0] * 6)
                continue
            spare = [qubit for qubit in range(_GROUP_QUBITS) if qubit not in group.qubits]
            qubits = sorted([*group.qubits, *spare][: max(_GROUP_QUBITS, len(group.qubits))])
            terms, mask = _terms(group.parts, qubits), _mask(qubits)
            numbers += [in_strips(term.T, STRIP) for term in terms]
            angle, end = angles.index(group.angle) if group.angle else 0, end + terms.size
            passes.append([mask, used & ~mask, terms.shape[1], end - terms.size, end, angle])
            used |= _mask(group.qubits)
        masks = np.array([np.isin(letters, (1, 2)), letters > 1]) @ 2 ** np.arange(n)
        self._tables = (
            np.array(passes),
            aligned_copy(np.concatenate(numbers).view(float)).view(complex),
            masks.T.copy(),
            np.concatenate(factors),
        )
        self._angles, self._size = Angles(angles, model.n_inputs), 2**n
        sizes = self._tables[0][:, 2]
        self._room = max(STRIP**2, sizes.max()) + STRIP
        self.work = self._size * float(sizes.sum() / 2 + len(self._tables[3]))
        self.chunk_size = max(1, min(Engine.chunk_size, int(CALL_WORK / self.work)))

    def advance(self, states: Floats, inputs: Floats, lengths: Integers) -> tuple[Floats, Floats]:
        """Drive each of ``states`` with its inputs. See ``Engine``."""
        return self._run(inputs, lengths, np.empty(0), np.empty((0, 0)), np.empty((0, 0)))

    def advance_fed(
        self, states: Floats, inputs: Floats, channels: Integers, weights: Floats
    ) -> tuple[Floats, Floats] | None:
        """Close the loop in compiled code, if the angles are linear in what is fed back."""
        if any(set(channels) & set(angle.channels) for angle in self._angles.curved.values()):
            return None
        fed, inputs[:, channels] = inputs[0, channels], 0
        slopes = self._angles.slopes[channels]
        return self._run(inputs, np.array([len(inputs)]), fed, slopes, weights.copy())

    def _run(
        self, inputs: Floats, lengths: Integers, fed: Floats, slopes: Floats, weights: Floats
    ) -> tuple[Floats, Floats]:
        runs, room = np.arange(len(lengths)).repeat(lengths), np.empty((3, self._room), complex)
        found, ends = (
            np.empty((len(inputs), len(self._tables[3]))),
            np.empty((len(lengths), self._size), complex),
        )
        take_pure_steps(
            *self._tables, self._angles(inputs), runs, fed, slopes, weights, room, ends, found
        )
        return found, ends[:, :, None].view(float)


@dataclass
class _Group:
    """Parts that take one pass together: a read, a wide gate, or small gates with one angle."""

    parts: list[Any] = field(default_factory=list)
    qubits: set[int] = field(default_factory=set)
    angle: Expression | None = None
    n_rotations: int = 0


def _add(part: Any, groups: list[_Group]) -> None:
    """Put a part in the first group that it fits and can be moved back to, or in a new one."""
    angle, home = getattr(part, "weights", None), None
    for group in reversed(groups):
        same_angle = not angle or (
            group.angle in (None, angle) and group.n_rotations < _MOST_ROTATIONS
        )
        if same_angle and len(group.qubits.union(part.qubits)) <= _GROUP_QUBITS:
            home = group
        if not group.qubits.isdisjoint(part.qubits):
            break
    if home is None:
        groups.append(home := _Group())
    home.parts.append(part)
    home.qubits.update(part.qubits)
    home.angle, home.n_rotations = home.angle or angle, home.n_rotations + bool(angle)


def _mask(qubits: Iterable[int]) -> int:
    return sum(1 << qubit for qubit in qubits)


def _terms(parts: Sequence[Any], qubits: Sequence[int]) -> Complexes:
    """The M_k, where the parts' product is Σ_k exp(ikθ) M_k on these qubits, up to a phase.

    A rotation is (I + P) / 2 + exp(iθ) (I − P) / 2, where P is its half turn with P² = I.
    """
    terms = np.eye(2 ** len(qubits), dtype=complex)[None]
    for part in parts:
        if isinstance(part, KrausMap):
            terms = part.after(terms, qubits)
            continue
        half_turn: Any = gate_part(part.rotation, part.qubits, (np.pi,))
        turned = half_turn.after(terms, qubits) * (1 if part.rotation in ("p", "cp") else 1j)
        none = np.zeros_like(terms[:1])
        terms = (np.vstack([terms + turned, none]) + np.vstack([none, terms - turned])) / 2
    return terms
