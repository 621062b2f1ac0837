"""A step that is ready to run: its tables, each input's route, and how threads share the work."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

import numpy as np

from qrc_circuits.backends.kernel import passes
from qrc_circuits.backends.kernel.compiling import aligned
from qrc_circuits.backends.kernel.parts import Generator
from qrc_circuits.backends.kernel.passes import Pass, Share, Steps
from qrc_circuits.backends.kernel.planning import (
    Operation,
    Summed,
    count_qubits,
    expansion_cost,
    is_slow,
    with_exponentials,
)
from qrc_circuits.backends.kernel.series import RANGES, ChebyshevSeries
from qrc_circuits.backends.kernel.simd import BLOCK
from qrc_circuits.backends.kernel.tables import TableWriter
from qrc_circuits.backends.kernel.threads import allowed_threads
from qrc_circuits.checks import Floats, Integers
from qrc_circuits.physics.stages import Mix

CALL_WORK = 2e8
"""About the nanoseconds of one call of the compiled loop. Ctrl-C is answered between calls."""

_THREADED_QUBITS = 9  # from which one pass takes long enough to share it out
_NO_SUM = np.empty((0, 0, BLOCK)), np.empty((0, 0))
_NO_INDICES = np.empty(0, np.int64)


class Routine:
    """Applies ``operations`` to states of ``n_qubits`` qubits, once for each input.

    Parameters
    ----------
    operations
        At most one of them is ``Summed``.
    indices
        The entries that a readout takes.
    mixing
        How a step begins. Without it, the operations are any linear map, and no trace is checked.
    """

    def __init__(
        self,
        operations: Sequence[Operation],
        n_qubits: int,
        n_inputs: int,
        indices: Integers = _NO_INDICES,
        mixing: Mix | None = None,
    ) -> None:
        self.operations, self.n_qubits, self.indices = operations, n_qubits, indices
        self.ring = mixing.delay if mixing else 1
        self._n_inputs, self._mixing = n_inputs, mixing
        written = TableWriter(operations, n_qubits, n_inputs, indices, mixing)
        self._tables, self._weights = written.tables, written.weights
        self._room = written.n_patterns, written.n_summed, written.n_scratch
        self.n_features = written.n_features
        self._passes = [Pass(*record) for record in self._tables.passes.tolist()]
        self._always = {own.kind for own in self._passes if own.when == passes.ALWAYS}
        self._summed: Summed | None = None
        self._direct: list[Operation] = []
        for operation in operations:
            if isinstance(operation, Summed):
                self._summed = operation
                self._direct += operation.direct
            else:
                self._direct.append(operation)
        self._generators = [own for own in self._direct if isinstance(own, Generator)]
        middle = np.full((1, n_inputs), 0.5)
        self._usually_slow = any(is_slow(own, middle, n_qubits)[0] for own in self._generators)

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
        entries = self.run(rings.reshape(n_runs * ring, -1), slots, inputs)
        if ring > 1:
            oldest_first = (lengths[:, None] + np.arange(ring)) % ring
            rings = rings[np.arange(n_runs)[:, None], oldest_first]
        return entries, rings[:, :, :size]

    def run(self, states: Floats, slots: Integers, inputs: Floats) -> Floats:
        """Take step t in place on ``states[slots[t]]``, and return the features (step, feature)."""
        routes, series = self.routes(inputs)
        always = passes.EXPONENTIAL in self._always
        expands = self._generators and (always or not routes.all())
        if not expands or (_all_within(inputs, RANGES[0]) and not self._usually_slow):
            return self._take_steps(states, slots, inputs, routes, series)
        # A generator's work grows with its input. So calls are cut by their work, and a step for
        # which a dense exponential is quicker gets a routine of its own.
        slow, work = np.zeros(len(inputs), bool), np.zeros(len(inputs))
        expanded = (routes == 0) | always
        for generator in self._generators:
            slow |= expanded & is_slow(generator, inputs, self.n_qubits)
            work += expanded * generator.repeats(inputs) * expansion_cost(generator)
        calls = np.cumsum(work * len(states[0]) / BLOCK) // CALL_WORK
        cuts = 1 + np.flatnonzero(slow[1:] | slow[:-1] | (calls[1:] > calls[:-1]))
        features = []
        for first, end in pairwise([0, *cuts, len(inputs)]):
            steps = states, slots[first:end], inputs[first:end]
            if slow[first]:
                operations = with_exponentials(self._direct, inputs[first], self.n_qubits)
                own = Routine(operations, self.n_qubits, self._n_inputs, self.indices, self._mixing)
                features.append(own.run(*steps))
            else:
                features.append(self._take_steps(*steps, routes[first:end], series))
        return np.vstack(features)

    def routes(self, inputs: Floats) -> tuple[Integers, dict[int, ChebyshevSeries]]:
        """For each input, the number of the first series that covers it or 0; and those series."""
        routes, used = np.zeros(len(inputs), np.int64), dict[int, ChebyshevSeries]()
        if self._summed is None:
            return routes, used
        if _all_within(inputs, RANGES[0]) and (series := self._summed.series[RANGES[0]]):
            return routes + 1, {1: series}  # the usual case, which a closed loop meets at each step
        for number, (low, high) in enumerate(RANGES, start=1):
            covered = ((low <= inputs) & (inputs <= high)).all(axis=1) & (routes == 0)
            if covered.any() and (series := self._summed.series[low, high]):
                routes[covered], used[number] = number, series
        return routes, used

    def _take_steps(
        self,
        states: Floats,
        slots: Integers,
        inputs: Floats,
        routes: Integers,
        series: dict[int, ChebyshevSeries],
    ) -> Floats:
        count, sums = len(inputs), [_NO_SUM] * len(RANGES)
        for number, own in series.items():
            sums[number - 1] = own.terms, own.basis(inputs)
        weighted = passes.FILL in self._always or not routes.all()
        weights = self._weights(inputs) if weighted else np.empty((count, 0))
        features = np.empty((count, self.n_features))
        steps = Steps(slots, self.ring, weights, features, routes, tuple(sums))
        n_patterns, n_summed, n_scratch = self._room
        room = aligned(n_patterns + min(count, passes.BATCH) * n_summed)
        patterns, matrices = room[:n_patterns], room[n_patterns:]
        take = partial(passes.take_steps, self._tables, steps, states, patterns, matrices)
        if self.n_qubits < _THREADED_QUBITS:
            check_trace(take(aligned(n_scratch), Share(0, count, 0, len(self._passes))))
        else:
            self._in_threads(take, steps, n_scratch)
        return features

    def _in_threads(self, take: Callable[..., float], steps: Steps, n_scratch: int) -> None:
        """Share each pass out, and take one share on this thread. CLOSE has only that one."""
        n_threads = allowed_threads()
        scratches = [aligned(n_scratch) for _ in range(n_threads)]
        with ThreadPoolExecutor(n_threads) as pool:
            for t, p, term, most in self._rounds(steps):
                count, calls = int(min(n_threads, most)), []
                for number in range(count):
                    scratch = scratches[number if term == passes.WHOLE else 0]
                    calls.append(
                        partial(take, scratch, Share(t, t + 1, p, p + 1, number, count, term))
                    )
                others = [pool.submit(call) for call in calls[1:]]
                check_trace(calls[0]())
                for other in others:
                    other.result()

    def _rounds(self, steps: Steps) -> Iterator[tuple[int, int, int, float]]:
        """What must end before the next begins: a step, a pass and a term; and its most shares."""
        for t, route in enumerate(steps.routes):
            for p, own in enumerate(self._passes):
                if own.when == (passes.IF_DIRECT if route else passes.IF_SUMMED):
                    continue
                if own.kind == passes.EXPONENTIAL and own.n_tiles == 1:
                    for term in [*range(own.amount)] * int(steps.weights[t, own.column]):
                        yield t, p, term, math.inf
                else:
                    yield t, p, passes.WHOLE, math.inf if own.kind == passes.SUM else own.n_tiles


def _all_within(inputs: Floats, limits: tuple[float, float]) -> bool:
    return bool(limits[0] <= inputs.min() and inputs.max() <= limits[1])


def check_trace(error: float) -> None:
    """Refuse a result whose trace is off by more than round-off."""
    if not error < 1e-6:
        raise RuntimeError(f"A step changed the state's trace by {error:.2g}, so it is wrong.")


def dense_matrix(operations: Sequence[Operation], n_inputs: int) -> Callable[[Floats], Floats]:
    """The function from one input to the operations' product, of shape (4^n, 4^n).

    Here n is their ``count_qubits``. They are applied to the identity, as a state of 2n qubits.
    """
    n = count_qubits(operations)
    routine, slot = Routine(operations, 2 * n, n_inputs), np.zeros(1, np.int64)

    def matrix(value: Floats) -> Floats:
        columns = aligned(16**n).reshape(4**n, 4**n)
        columns[:] = 0
        np.fill_diagonal(columns, 1)
        routine.run(columns.reshape(1, -1), slot, value[None])
        return columns.T

    return matrix
