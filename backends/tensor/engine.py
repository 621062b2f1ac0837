"""The tensor network behind the interface of an engine, at one bond."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from qrc_circuits.backends.engines.interface import StreamEngine
from qrc_circuits.backends.tensor.network import padded
from qrc_circuits.backends.tensor.operations import ROUNDS
from qrc_circuits.backends.tensor.reading import Pauli, Reader
from qrc_circuits.backends.tensor.schedule import Schedule
from qrc_circuits.backends.tensor.stepping import Stepper
from qrc_circuits.checks import Floats, Integers
from qrc_circuits.execution import State
from qrc_circuits.physics.model import ReservoirModel

_USUAL_BYTES = 2**14  # of a qubit with three bonds of 8


class TensorState(State):
    """A tensor network's state. ``data`` is one row: its bond, and then its tensors and weights.

    It can be continued at any other bond. A bond of 0 stands for |0…0⟩.
    """

    kind = "network"

    def _has_shape(self, rows: int, columns: int) -> bool:
        return rows == 1 and columns > 0

    @classmethod
    def ground(cls, model: ReservoirModel) -> Floats:
        """The ``data`` of |0…0⟩."""
        return np.zeros((1, 1))

    @classmethod
    def size(cls, model: ReservoirModel) -> float:
        """The bytes of a typical state. The engine checks the true size, which the bond sets."""
        return _USUAL_BYTES * model.n_state_qubits

    @classmethod
    def stack(cls, data: Sequence[Floats]) -> Floats:
        """Several states' ``data`` in one array, with zeros after the shorter."""
        return padded(data, 0.0)


class TensorEngine(StreamEngine):
    """Its states are those of ``TensorState``.

    Its ``bond``, and the ``rounds`` of each cut, may be changed between calls.
    """

    rounds = ROUNDS

    def __init__(self, schedule: Schedule, paulis: Sequence[Pauli], bond: int) -> None:
        self.bond, self._schedule, self._reader = bond, schedule, Reader(schedule.graph, paulis)
        self._built = lru_cache(1)(Stepper)
        self.work = self._stepper().work
        self.chunk_size = max(1, min(int(5e8 / self.work), self.chunk_size))

    def _stepper(self) -> Stepper:
        return self._built(self._schedule, self.bond, self.rounds)

    def advance(self, states: Floats, inputs: Floats, lengths: Integers) -> tuple[Floats, Floats]:
        """Drive each of ``states`` with its inputs. See ``Engine``."""
        stepper = self._stepper()
        own = stepper.grounds(len(states))
        for state, (given,) in zip(own, states, strict=True):
            stepper.network.adopt(given, state)
        return stepper.expectations(self._reader, own, inputs, lengths), own[:, None]

    def outcome_means(self, inputs: Floats, lengths: Integers, factors: Floats) -> Floats:
        """The exact means of products of outcomes. See ``StreamEngine``."""
        n_lags = factors.shape[1]
        schedule = Schedule(self._schedule.step, n_lags) if n_lags > 1 else self._schedule
        stepper = self._built(schedule, self.bond, self.rounds)
        registers = schedule.registers.ravel().tolist()
        # A factor is a + b · Z on its register. A run's first steps leave out the longer lags.
        parts = np.tile(factors @ [[0.5, 0.5], [0.5, -0.5]], (n_lags, 1, 1, 1, 1))
        for age in range(n_lags):
            parts[age, :, age + 1 :] = 1, 0
        sums = [_multiplied_out(own, registers) for own in parts.reshape(-1, len(registers), 2)]
        paulis, weights = zip(*chain(*sums), strict=True)
        reader = Reader(schedule.graph, paulis)
        terms = stepper.expectations(reader, stepper.grounds(len(lengths)), inputs, lengths)
        found = np.add.reduceat(terms * weights, np.cumsum([0, *map(len, sums[:-1])]), axis=1)
        by_age = found.reshape(len(inputs), n_lags, -1)
        ages = np.concatenate([np.arange(length) for length in lengths])
        return np.asarray(by_age[np.arange(len(inputs)), np.minimum(ages, n_lags - 1)])

    def sample(
        self, inputs: Floats, lengths: Integers, draws: NDArray[np.float32]
    ) -> NDArray[np.uint8]:
        """The outcomes of whole shots. See ``StreamEngine``."""
        stepper, found = self._stepper(), np.empty(draws.shape, np.uint8)
        n_shots = draws.shape[2]
        states = stepper.grounds(len(lengths) * n_shots)
        for runs, rows in stepper.reads(states, inputs, lengths):
            own = np.s_[rows, :, runs % n_shots]
            found[own] = stepper.draw(states, runs, draws[own])
        return found


def _multiplied_out(parts: Floats, registers: list[int]) -> list[tuple[Pauli, float]]:
    """The terms of Π (a + b · Z), from (a, b) for each register."""
    terms: list[tuple[Pauli, float]] = [((), 1.0)]
    for qubit, (a, b) in zip(registers, parts.tolist(), strict=True):
        with_z = [((*pauli, (qubit, 3)), weight * b) for pauli, weight in terms if b]
        terms = [(pauli, weight * a) for pauli, weight in terms if a or not b] + with_z
    return terms
