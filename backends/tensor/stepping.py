"""Repeating a step on networks.

Each recorded outcome is written to a *register*: one more qubit, which holds a classical bit and is
coupled only to the measured one. A product of outcomes is then a feature like any other.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, islice
from typing import TypeAlias

import numpy as np

from qrc_circuits.backends.engines.steps import Step, fewest_maps
from qrc_circuits.backends.kernel.parts import LocalMap, Outcomes, Part, Readout
from qrc_circuits.backends.kernel.threads import allowed_threads
from qrc_circuits.backends.tensor.graph import Graph
from qrc_circuits.backends.tensor.layers import Pairs, Singles, in_layers
from qrc_circuits.backends.tensor.network import SPARE, Network, padded
from qrc_circuits.backends.tensor.reading import Reader
from qrc_circuits.checks import Floats, Integers, require_memory

_PREPARE = np.array([np.outer([1, 0, 0, z], [1, 0, 0, 0]) for z in (1, -1)])  # a register's 0 or 1
_COPY = np.array([np.outer([1, 0, 0, z], [1, 0, 0, z]) / 2 for z in (1, -1)])
_BATCH_ENTRIES = 2**15  # of the tensors that are worked on together, to stay in the cache
_READ_ENTRIES = 2**22  # of the states and messages that are read together

Batch: TypeAlias = tuple[Singles | Pairs, Floats, list[int]]
"""What applies some maps of a layer, their matrices, and the number of each one's weights."""


class Schedule:
    """A step in layers, with registers for its outcomes and those of ``lags`` − 1 steps before.

    Attributes
    ----------
    registers
        Their numbers as qubits, of shape (lag, bit).
    """

    def __init__(self, step: Step, lags: int = 1) -> None:
        self.step, n, n_bits = step, step.n_qubits, len(step.recorded)
        self.registers = n + np.arange(lags * n_bits).reshape(lags, n_bits)
        self.levels = [4] * n + [2] * self.registers.size
        parts: list[Part] = [
            _recording(_COPY, *pair)
            for lag in reversed(range(1, lags))
            for pair in self.registers[lag - 1 : lag + 1].T.tolist()
        ]
        for part in step.parts:
            if isinstance(part, LocalMap) and isinstance(part.weights, Outcomes):
                part = _recording(part.matrices, *part.qubits, *(n + b for b in part.weights.bits))
            parts.append(part)
        self.graph = Graph(len(self.levels), {p.qubits for p in parts if type(p) is not Readout})
        if n_bits:  # Registers are read when the step is over.
            parts = [part for part in parts if not isinstance(part, Readout)]
        # Gates that commute are spread over few layers before they are multiplied together.
        self.layers = in_layers(fewest_maps(chain(*in_layers(parts))))


def _recording(matrices: Floats, *qubits: int) -> LocalMap:
    """The map that applies one of two ``matrices`` to a qubit, and tells a register which."""
    return LocalMap(qubits, np.sum(list(map(np.kron, _PREPARE, matrices)), axis=0, keepdims=True))


class Stepper:
    """Takes the steps of a ``Schedule`` at one bond, each in about ``work`` nanoseconds."""

    def __init__(self, schedule: Schedule, bond: int) -> None:
        self.schedule = schedule
        self.network = Network(schedule.graph, schedule.levels, bond)
        maps = (local for local in chain(*schedule.layers) if isinstance(local, LocalMap))
        # One map stands for all that follow the inputs in the same way.
        self._by_weights = {local.weights: local for local in maps}
        self._appliers: dict[tuple[tuple[int, ...], ...], Singles | Pairs] = {}
        self._layers = [
            (list(self._batched(layer)), any(isinstance(local, Readout) for local in layer))
            for layer in schedule.layers
        ]
        self.work = sum(applier.work for layer, _ in self._layers for applier, *_ in layer)

    def _batched(self, layer: Sequence[LocalMap | Readout]) -> Iterator[Batch]:
        kinds = list(self._by_weights)

        def size(qubit: int) -> int:
            return self.network.tensors[qubit].size

        for count in (1, 2):
            waiting = [m for m in layer if isinstance(m, LocalMap) and len(m.qubits) == count]
            waiting.sort(key=lambda local: -max(map(size, local.qubits)))
            while waiting:
                room = max(1, _BATCH_ENTRIES // max(map(size, waiting[0].qubits)))
                maps, waiting = waiting[:room], waiting[room:]
                groups = tuple(tuple(sorted(m.qubits, key=size, reverse=True)) for m in maps)
                if groups not in self._appliers:
                    self._appliers[groups] = (Singles if count == 1 else Pairs)(
                        self.network, groups
                    )
                matrices = padded(list(map(LocalMap.on, maps, groups)), 0.0)
                yield self._appliers[groups], matrices, [kinds.index(m.weights) for m in maps]

    def grounds(self, count: int) -> Floats:
        """So many states |0…0⟩, as (state, place), if there is room to work on them."""
        job = f"Running {count:,} network(s) at a bond of {self.network.bond}"
        size = 8.0 * self.network.size * (3 + self.schedule.step.model.n_reads)
        require_memory(count * size, job, "Raise the tolerance, or run fewer at once.")
        return np.tile(self.network.ground, (count, 1))

    def expectations(
        self, reader: Reader, states: Floats, inputs: Floats, lengths: Integers
    ) -> Floats:
        """Drive ``states`` in place, and read them. The result is (time, read × Pauli)."""
        network, order, found = self.network, [], []
        # Reading costs little more for many steps than for one.
        size = len(states) * (network.size + reader.n_messages * network.bond)
        steps = self.steps(states, inputs, lengths)
        while some := list(islice(steps, 1 + _READ_ENTRIES // size)):
            rows, reads = map(np.concatenate, zip(*some, strict=True))
            found.append(
                reader.read(network, reads.reshape(-1, network.size)).reshape(len(rows), -1)
            )
            order += rows.tolist()
        return np.concatenate(found)[np.argsort(order)]

    def steps(
        self, states: Floats, inputs: Floats, lengths: Integers
    ) -> Iterator[tuple[Integers, Floats]]:
        """Drive ``states`` (state, place) in place. Each run may have several, one after another.

        Each step yields the row of ``inputs`` that each state took, and the states at its reads, as
        (state, read, place). A step with registers yields the states that it goes on from, which
        the caller may change.
        """
        weights = np.zeros((len(inputs), len(self._by_weights), 1, 3))
        for number, local in enumerate(self._by_weights.values()):
            weights[:, number, 0, : len(local.matrices)] = self.schedule.step.weights(local, inputs)
        firsts, lengths = np.repeat(
            [lengths.cumsum() - lengths, lengths], len(states) // len(lengths), 1
        )
        # Small batches would only wait for each other's Python.
        threads = allowed_threads() if self.network.size > _BATCH_ENTRIES else 1
        with ThreadPoolExecutor(threads) as pool:
            for time in range(lengths.max()):
                going = lengths > time
                own, rows, reads = states[going], firsts[going] + time, []
                for layer, is_read in self._layers:
                    apply = partial(_apply, own, weights[rows])
                    list((pool.map if min(threads, len(layer)) > 1 else map)(apply, layer))
                    reads += [own[:, None].copy()] if is_read else []
                yield rows, np.hstack(reads) if len(reads) > 1 else [*reads, own[:, None]][0]
                states[going], states[:, SPARE] = own, 0


def _apply(states: Floats, weights: Floats, batch: Batch) -> None:
    applier, matrices, kinds = batch
    maps = weights[:, kinds, :, : matrices.shape[1]] @ matrices.reshape(*matrices.shape[:2], -1)
    applier.apply(states, maps.reshape(len(states), -1, *matrices.shape[2:]))
