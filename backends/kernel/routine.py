"""A step that is ready to run: its tables, each input's route, and how threads share the work."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from itertools import chain, pairwise, product, starmap

import numpy as np

from qrc_circuits.backends.kernel import passes
from qrc_circuits.backends.kernel.compiling import aligned, aligned_copy
from qrc_circuits.backends.kernel.parts import Generator
from qrc_circuits.backends.kernel.passes import Pass, Share, Steps
from qrc_circuits.backends.kernel.planning import (
    Operation,
    Product,
    Summed,
    lowest_qubits,
    most_repeats,
)
from qrc_circuits.backends.kernel.series import APART, REACHES, ChebyshevSeries, fit_series
from qrc_circuits.backends.kernel.simd import BLOCK
from qrc_circuits.backends.kernel.tables import TableWriter
from qrc_circuits.backends.kernel.threads import allowed_threads
from qrc_circuits.checks import Floats, Integers
from qrc_circuits.physics.stages import Mix

CALL_WORK = 2e8
"""About the nanoseconds of one call of the compiled loop. Ctrl-C is answered between calls."""

_THREADED_QUBITS = 9  # from which one pass takes long enough to share it out
_LONG_WORK = 1e6  # from which a step that a large input lengthens has a call to itself
_NO_SUM = np.empty(0), np.empty((0, 0))


@dataclass(frozen=True, eq=False)
class Routine:
    """Applies ``operations`` to states of ``n_qubits`` qubits, once for each input.

    Attributes
    ----------
    operations
        At most one of them is ``Summed``.
    indices
        The entries that a readout takes.
    mixing
        How a step begins. Without it, the operations are any linear map, and no trace is checked.
    """

    operations: Sequence[Operation]
    n_qubits: int
    n_inputs: int
    indices: Integers
    mixing: Mix | None
    _fitted: dict[int, ChebyshevSeries | None] = field(default_factory=dict, init=False)

    def advance(
        self, histories: Floats, inputs: Floats, lengths: Integers
    ) -> tuple[Floats, Floats]:
        """As ``Kernel.advance``. Each history is a ring, whose oldest state a step overwrites."""
        n_runs, ring, size = histories.shape
        rings = aligned(n_runs * ring * max(size, BLOCK)).reshape(n_runs, ring, -1)
        rings[:, :, :size], rings[:, :, size:] = histories, 0  # One qubit fills no block.
        slots = runs = np.arange(n_runs).repeat(lengths)
        if ring > 1:
            steps_in_run = np.arange(len(inputs)) - (np.cumsum(lengths) - lengths)[runs]
            slots = runs * ring + steps_in_run % ring
        entries = self.run(rings, slots, inputs)
        if ring > 1:
            oldest_first = (lengths[:, None] + np.arange(ring)) % ring
            rings = rings[np.arange(n_runs)[:, None], oldest_first]
        return entries, rings[:, :, :size]

    def run(self, rings: Floats, slots: Integers, inputs: Floats) -> Floats:
        """Take step t in place on state ``slots[t]`` of ``rings`` (run, state, entry).

        Return the features, as (step, feature).
        """
        routes, series = self.routes(inputs)
        if APART not in routes.tolist():
            return self._take_steps(rings, slots, inputs, routes, series)
        features, apart = [], routes == APART
        for first, end in pairwise([0, *np.flatnonzero(np.diff(apart)) + 1, len(inputs)]):
            steps = rings, slots[first:end], inputs[first:end]
            if not apart[first]:
                features.append(self._take_steps(*steps, routes[first:end], series))
            elif self._summed:
                features.append(self._direct.run(*steps))
            else:
                features += [
                    self._take_long_step(rings, slots[[t]], inputs[[t]]) for t in range(first, end)
                ]
        return np.vstack(features)

    def routes(self, inputs: Floats) -> tuple[Integers, dict[int, ChebyshevSeries]]:
        """Each input's route, and the series of those routes.

        A step is taken ``APART`` if no series covers it, or if a generator would repeat too often.
        """
        routes, used = np.zeros(len(inputs), np.int64), {}
        if self._summed:
            routes = REACHES.searchsorted(np.abs(inputs - 0.5).max(axis=1))
            for route in set(routes.tolist()):
                if series := self._series(self._summed, route):
                    used[route] = series
                else:
                    routes[routes == route] = APART
        for generator, most in self._generators.items():
            work = generator.expansion_cost * 4**self.n_qubits / BLOCK
            long = max(generator.least_repeats, _LONG_WORK / work)
            routes[generator.repeats(inputs) > min(most, long)] = APART
        return routes, used

    @cached_property
    def written(self) -> TableWriter:
        """Its tables, which are laid out on first use."""
        return TableWriter(self.operations, self.n_qubits, self.n_inputs, self.indices, self.mixing)

    @cached_property
    def _generators(self) -> dict[Generator, float]:
        """Each with its ``most_repeats``."""
        generators = (own for own in self.operations if isinstance(own, Generator))
        return {own: most_repeats(own, self.n_qubits) for own in generators}

    @cached_property
    def _summed(self) -> Summed | None:
        return next((own for own in self.operations if isinstance(own, Summed)), None)

    @cached_property
    def _direct(self) -> "Routine":
        """The same step without a series."""
        spans = (own.direct if isinstance(own, Summed) else [own] for own in self.operations)
        return replace(self, operations=list(chain(*spans)))

    def _series(self, summed: Summed, route: int) -> ChebyshevSeries | None:
        """That of a route, if it has one. It is fitted on first use."""
        if route in summed.counts and route not in self._fitted:
            n, counts = len(summed.qubits), summed.counts[route]
            fit = _fit_small if n <= 4 else _fit
            self._fitted[route] = fit(summed.direct, n, self.n_inputs, counts, REACHES[route])
        return self._fitted.get(route)

    def _take_long_step(self, rings: Floats, slot: Integers, value: Floats) -> Floats:
        """One step, with a dense exponential for each generator where that is quicker."""
        dense: dict[Operation, Operation] = {
            own: Product(lowest_qubits([own]), own.matrix(value[0]))
            for own, most in self._generators.items()
            if own.repeats(value)[0] > most
        }
        operations = [dense.get(own, own) for own in self.operations]
        routine = replace(self, operations=operations) if dense else self
        return routine._take_steps(rings, slot, value, np.zeros_like(slot), {})

    def _take_steps(
        self,
        rings: Floats,
        slots: Integers,
        inputs: Floats,
        routes: Integers,
        series: dict[int, ChebyshevSeries],
    ) -> Floats:
        written, count, sums = self.written, len(inputs), [_NO_SUM] * APART
        for route, own in series.items():
            sums[route] = own.terms, own.basis(inputs)
        weights = written.weights(inputs) if written.n_patterns else np.empty((count, 0))
        steps = Steps(slots, weights, np.empty((count, written.n_features)), routes, tuple(sums))
        n_common = written.n_patterns + min(count, passes.BATCH) * written.n_summed
        room = aligned(n_common + written.n_scratch)
        patterns, matrices, scratch = room, room[written.n_patterns :], room[n_common:]
        take = partial(passes.take_steps, written.tables, steps, rings, patterns, matrices)
        if self.n_qubits < _THREADED_QUBITS:
            check_trace(take(scratch, Share(0, count, 0, len(written.tables.passes))))
        else:
            _in_threads(take, written.tables.passes, weights, scratch)
        return steps.features


def _fit(
    operations: tuple[Operation, ...], n: int, n_inputs: int, counts: tuple[int, ...], reach: float
) -> ChebyshevSeries | None:
    return fit_series(dense_matrix(operations, n, n_inputs), n, counts, reach)


# A sweep runs one small reservoir with one memory after another.
_fit_small = lru_cache(maxsize=4)(_fit)


def _in_threads(
    take: Callable[..., float], table: passes.Records, weights: Floats, scratch: Floats
) -> None:
    """Share each pass out, and take one share on this thread. CLOSE has only that one."""
    scratches = [scratch, *(aligned(len(scratch)) for _ in range(1, allowed_threads()))]
    records = enumerate(starmap(Pass, table.tolist()))
    with ThreadPoolExecutor(len(scratches)) as pool:
        for t, (p, own) in product(range(len(weights)), records):
            terms = [passes.WHOLE]
            rooms = scratches if own.kind == passes.SUM else scratches[: own.n_tiles]
            if own.kind == passes.EXPONENTIAL and own.n_tiles == 1:
                terms = [*range(own.amount)] * int(weights[t, own.column])
                rooms = scratches[:1] * len(scratches)
            for term in terms:
                here, *elsewhere = (
                    partial(take, room, Share(t, t + 1, p, p + 1, number, len(rooms), term))
                    for number, room in enumerate(rooms)
                )
                others = list(map(pool.submit, elsewhere))
                check_trace(here())
                for other in others:
                    other.result()


def check_trace(error: float) -> None:
    """Refuse a result whose trace is off by more than round-off."""
    if not error < 1e-6:
        raise RuntimeError(f"A step changed the state's trace by {error:.2g}, so it is wrong.")


def dense_matrix(
    operations: Sequence[Operation], n: int, n_inputs: int
) -> Callable[[Floats], Floats]:
    """The function from one input to the operations' product on n ≥ 2 qubits, as (4^n, 4^n).

    They are applied to the identity, as a state of 2n qubits.
    """
    slot = np.zeros(1, np.int64)
    routine = Routine(operations, 2 * n, n_inputs, slot, None)

    def matrix(value: Floats) -> Floats:
        columns = aligned_copy(np.eye(4**n))
        routine.run(columns.reshape(1, 1, -1), slot, value[None])
        return columns.T

    return matrix
