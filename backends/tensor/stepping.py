"""Repeating a step on networks, and drawing its outcomes."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache, partial
from itertools import chain, starmap
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from qrc_circuits.backends.kernel.parts import LocalMap
from qrc_circuits.backends.kernel.threads import allowed_threads
from qrc_circuits.backends.tensor.graph import Graph
from qrc_circuits.backends.tensor.network import Leg, Network
from qrc_circuits.backends.tensor.operations import (
    DRAW,
    ON_PAIR,
    ON_SITE,
    PASS_ON,
    ROUNDS,
    Places,
    apply,
)
from qrc_circuits.backends.tensor.reading import Reader
from qrc_circuits.backends.tensor.schedule import Schedule
from qrc_circuits.checks import Floats, Integers, require_memory

_SHARED_WORK = 2e5  # nanoseconds of a layer, from which on it is worth waking another thread

_Operation: TypeAlias = list[tuple[int, ...]]


class Stepper:
    """Takes the steps of a ``Schedule`` at one bond, each in about ``work`` nanoseconds.

    Each cut takes so many ``rounds`` of subspace iteration. ``discarded`` adds up the squares of
    the singular values that cuts have dropped.
    """

    discarded = 0.0

    def __init__(self, schedule: Schedule, bond: int, rounds: int = ROUNDS) -> None:
        self._step, self.network = schedule.step, (network := Network(schedule.graph, bond))
        places: list[int] = []
        matrices: list[float] = []
        # One map stands for all that follow the inputs in the same way. Each has three values.
        self._by_weights = {local.weights: local for local in schedule.matrices}
        kinds, registers = list(self._by_weights), schedule.registers[0].tolist()

        @cache
        def side(site: int, *legs: Leg) -> _Operation:
            return [_appended(places, own) for own in network.side(site, legs)]

        @cache
        def applying(local: LocalMap) -> _Operation:
            (a, on_a), *others = schedule.sides[local].items()
            first = 3 * kinds.index(local.weights)
            own = _appended(matrices, schedule.matrices[local])
            if not others:
                return [(ON_SITE, first, 0), own, *2 * side(a, *on_a)]
            ((b, on_b),) = others
            sides = side(a, *on_a, (a, b)) + side(b, *on_b, (b, a))
            return [(ON_PAIR, first, network.weights[b, a][0]), own, *sides]

        def drawing(a: int, b: int) -> list[_Operation]:
            if a != b:
                return [[(PASS_ON, 0, 0), (0, 0, 0), *side(a, (a, b)), *side(b, (b, a))]]
            own = (qubit for qubit in schedule.graph.sites[a] if qubit in registers)
            return [[(DRAW, registers.index(q), 0), (0, 0, 0), *2 * side(a, q)] for q in own]

        self._layers = []
        for layer in schedule.layers:
            maps = [local for local in layer if isinstance(local, LocalMap)]
            sizes = [network.tensors[site].size for own in maps for site in schedule.sides[own]]
            work = (3e3 + 100 * bond**2) * len(sizes) + (4 + bond / 2) * sum(sizes)
            self._layers.append((_table(map(applying, maps)), work, maps != layer))
        self.work = sum(work for _, work, _ in self._layers)
        tour = list(_tour(schedule.graph, 0, set())) if registers else []
        self._drawing = _table(chain(*starmap(drawing, tour + [(a, b) for a, b in tour if a != b])))
        self._tables = np.array(places, np.uint32), np.array(matrices), rounds

    def grounds(self, count: int) -> Floats:
        """So many states |0…0⟩, as (state, place), if there is room for them."""
        size = 16.0 * count * self.network.size
        require_memory(size, f"{count:,} networks", "Raise the tolerance, or run fewer at once.")
        return np.tile(self.network.ground, (count, 1))

    def expectations(
        self, reader: Reader, states: Floats, inputs: Floats, lengths: Integers
    ) -> Floats:
        """Drive ``states`` in place, and read them. The result is (time, read × Pauli)."""
        found: list[list[Floats]] = [[] for _ in inputs]
        for runs, rows in self.reads(states, inputs, lengths):
            for run, row in zip(runs, rows, strict=True):
                found[row].append(reader.read(self.network, states[run]))
        return np.reshape(found, (len(inputs), -1))

    def reads(
        self, states: Floats, inputs: Floats, lengths: Integers
    ) -> Iterator[tuple[Integers, Integers]]:
        """Drive ``states`` (state, place) in place. Each run may have several, one after another.

        It pauses at each read, and yields the states that are still going and their rows of
        ``inputs``.
        """
        values = np.zeros((len(inputs), len(self._by_weights), 3))
        for kind, local in enumerate(self._by_weights.values()):
            values[:, kind, : len(local.matrices)] = self._step.weights(local, inputs)
        firsts, lengths = np.repeat(
            [lengths.cumsum() - lengths, lengths], len(states) // len(lengths), 1
        )
        # Asking for the threads takes milliseconds.
        threads = allowed_threads() if len(inputs) * self.work > 250 * _SHARED_WORK else 1
        one_blas_thread = threadpool_limits(1) if threads > 1 else nullcontext()
        with one_blas_thread, ThreadPoolExecutor(threads) as pool:
            for time in range(lengths.max()):
                runs = np.flatnonzero(lengths > time)
                rows = firsts[runs] + time
                own = values[rows].reshape(len(rows), -1)
                take = partial(apply, states, own, runs, *self._tables)
                for table, work, is_read in self._layers:
                    if threads > 1 and work > _SHARED_WORK:
                        # Dealt in turns, the shares get about as many of the costly junctions.
                        shares = [table[k::threads].copy() for k in range(threads)]
                        others = pool.map(take, shares[1:])
                        self.discarded += take(shares[0]) + sum(others)
                    else:
                        self.discarded += take(table)
                    if is_read:
                        yield runs, rows

    def draw(self, states: Floats, runs: Integers, draws: NDArray[np.float32]) -> Floats:
        """Outcomes (run, bit) from uniform ``draws`` of that shape, each given all before it.

        Knowing an outcome changes the qubits around it, so the network leaves its form: the
        identity beyond a bond no longer sums to (1, 0, 0, …). A change of basis on the bond
        passes that on to the next site. One tour of the graph carries it from each register to the
        next, and a second restores the form everywhere. On a tree all of this is exact.
        """
        values = np.array(draws, float, order="C")
        apply(states, values, runs, *self._tables, self._drawing)
        return values


def _appended(pool: list[Any], matrix: NDArray[Any]) -> tuple[int, ...]:
    """Where ``matrix`` starts once it is added to ``pool``, and its shape."""
    pool += matrix.ravel().tolist()
    return len(pool) - matrix.size, *matrix.shape


def _table(operations: Iterable[_Operation]) -> Places:
    return np.array(list(operations), np.uint32).reshape(-1, 6, 3)


def _tour(graph: Graph, site: int, seen: set[int]) -> Iterator[tuple[int, int]]:
    """Who passes on to whom, in a depth-first walk. A site names itself when it is reached."""
    earlier = sorted(seen.intersection(graph.neighbours[site]))
    seen.add(site)
    yield from ((other, site) for other in [*earlier, site])
    for other in reversed(graph.neighbours[site]):
        if other not in seen:
            yield from _tour(graph, other, seen)
    yield from ((site, other) for other in earlier)
