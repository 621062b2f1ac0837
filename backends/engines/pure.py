"""The engine of a step that resets every qubit and has no other noise, and so is a state vector.

Measurements may end the step. They leave the vector as it is, and shrink the expectations of any
read that follows them.
"""

from collections.abc import Iterable, Sequence
from typing import Any, TypeGuard

import numpy as np

from qrc_circuits.backends.engines.interface import Engine
from qrc_circuits.backends.kernel.compiling import aligned_copy
from qrc_circuits.backends.kernel.maps import in_strips
from qrc_circuits.backends.kernel.parts import KrausMap, LocalMap, Part, Readout, gate_part
from qrc_circuits.backends.kernel.routine import CALL_WORK
from qrc_circuits.backends.kernel.vectors import STRIP, take_pure_steps
from qrc_circuits.backends.kernel.weights import Angles
from qrc_circuits.checks import Complexes, Floats, Integers
from qrc_circuits.physics.channels import RESET
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.structure import left_by_measurements

_GROUP_QUBITS = 3  # whose gates fill a strip
_GROUP_GATES = 24  # each of which may add a term


class PureEngine(Engine):
    """Runs each step from |0…0⟩, whatever it is given. Its states are those of ``VectorState``."""

    def __init__(self, model: ReservoirModel, parts: Sequence[Part], paulis: Sequence[str]):
        n = model.n_state_qubits
        gates = [part for part in parts if not _is_channel(part)]
        angles = list(dict.fromkeys(_angles(gates)))
        passes, numbers, used, first = [], [np.empty(0, complex)], set[int](), 0
        for group in _in_groups(gates):
            if isinstance(group[0], Readout):
                passes.append([0] * 6)
                continue
            own = _qubits(group)
            spare = [qubit for qubit in range(_GROUP_QUBITS) if qubit not in own]
            qubits = sorted([*own, *spare][: max(_GROUP_QUBITS, len(own))])
            terms, others = _terms(group, qubits), used.difference(qubits)
            numbers += [in_strips(term.T, STRIP) for term in terms]
            count, size, _ = terms.shape
            angle = max(map(angles.index, _angles(group)), default=0)
            passes.append([_mask(qubits), _mask(others), size, first, count, angle])
            first, used = first + terms.size, used | own
        self._passes = np.array(passes)
        self._numbers = aligned_copy(np.hstack(numbers).view(float)).view(complex)
        self._masks, self._factors = _reads(model, parts, paulis)
        self._angles, self._size, rows = Angles(angles, model.n_inputs), 2**n, self._passes[:, 2]
        self._room = max(STRIP**2, rows.max())
        self.work = self._size * float(rows.sum() / 2 + len(self._factors))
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
        found = np.empty((len(inputs), len(self._factors)))
        ends = np.empty((len(lengths), self._size), complex)
        take_pure_steps(
            self._passes,
            self._numbers,
            self._masks,
            self._factors,
            self._angles(inputs),
            np.arange(len(lengths)).repeat(lengths),
            fed,
            slopes,
            weights,
            np.empty((3, self._room), complex),
            ends,
            found,
        )
        return found, ends[:, :, None].view(float)


def _reads(
    model: ReservoirModel, parts: Sequence[Part], paulis: Sequence[str]
) -> tuple[Integers, Complexes]:
    """The loop's ``masks``, and its ``factors`` for one read after another."""
    n = model.n_state_qubits
    letters = np.array([["IXYZ".index(letter) for letter in label[::-1]] for label in paulis])
    x, z = np.isin(letters, (1, 2)), letters > 1
    phases = 1j ** (x & z).sum(axis=1)  # as Y = iXZ
    left, so_far, factors = left_by_measurements(model.step, n), np.ones((n, 4)), []
    for part in parts:
        if isinstance(part, Readout):
            factors.append(phases * so_far[range(n), letters].prod(axis=1))
        elif _is_channel(part) and part.kraus is not RESET:
            so_far[part.qubits] = left[part.qubits]
    return np.stack([x, z], axis=1) @ 2 ** np.arange(n), np.concatenate(factors)


def _is_channel(part: Part) -> TypeGuard[KrausMap]:
    """Whether it is one of the first resets, or of the last measurements."""
    return isinstance(part, KrausMap) and len(part.kraus) > 1


def _in_groups(parts: Sequence[Part]) -> list[list[Part]]:
    """Parts that take one pass together: a read, a wide gate, or a few small ones with one angle.

    Each joins the last group that holds one of its qubits, or else the last of all, if it fits.
    """
    groups: list[list[Part]] = [[]]
    latest: dict[int, int] = {}
    for part in parts:
        at = max(latest.get(qubit, 0) for qubit in part.qubits)
        if not _fit(*groups[at], part):
            at = len(groups) - 1
        if groups[at] and not _fit(*groups[at], part):
            at += 1
            groups.append([])
        groups[at].append(part)
        latest |= dict.fromkeys(part.qubits, at)
    return groups


def _fit(*parts: Part) -> bool:
    is_small = len(_qubits(parts)) <= _GROUP_QUBITS and len(parts) <= _GROUP_GATES
    return is_small and len(set(_angles(parts))) < 2


def _qubits(parts: Iterable[Part]) -> set[int]:
    return {qubit for part in parts for qubit in part.qubits}


def _angles(parts: Iterable[Part]) -> list[Any]:
    return [part.weights for part in parts if isinstance(part, LocalMap)]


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
