"""Streaming inputs through a step, by the quickest route."""

import math
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache, reduce
from typing import cast

import numpy as np

from qrc_circuits.backends.kernel.compiling import aligned
from qrc_circuits.backends.kernel.gpu import Run
from qrc_circuits.backends.kernel.lockstep import current_lockstep
from qrc_circuits.backends.kernel.parts import LocalMap, Part, Readout
from qrc_circuits.backends.kernel.planning import (
    MAX_DENSE_QUBITS,
    PRODUCT_COST,
    Piece,
    Product,
    cost,
    frequencies,
    simplify,
    spans,
)
from qrc_circuits.backends.kernel.routine import (
    CALL_COST,
    Routine,
    check_trace,
    count_qubits,
    dense_matrix,
)
from qrc_circuits.backends.kernel.series import RANGES, ChebyshevSeries, count_nodes, fit_series
from qrc_circuits.backends.kernel.simd import LANES
from qrc_circuits.checks import Floats, Integers
from qrc_circuits.physics.stages import Mix

_SUM_COST = 0.6  # of one block of one term of a series
_BUILD_COST, _NODE_COST = 3e6, 1e5  # of laying out its pieces once more, and of each node
_GPU_GAIN = 50  # about how many more steps a GPU takes in the same time
_MARGIN = 1.2  # by which a dense matrix must win, since it takes time to build


class Kernel:
    """Takes the steps of one model.

    With memory qubits the state is a matrix, and up to 4 + 4 qubits the quickest route is one dense
    product with a series in the input. So it is for a long step on 5 + 5 qubits, or on a small
    vector. Otherwise the parts are applied directly. The route depends on each input alone, so how
    a run is split changes nothing.

    Parameters
    ----------
    parts
        The step. Without a ``Readout``, it ends with one.
    n_qubits, n_state_qubits, n_inputs, mixing
        As in the model.
    indices
        The entries of the state that each readout takes.
    n_steps
        How many steps it will take in all, if that is known: a few may not pay for a matrix.

    Attributes
    ----------
    work
        Roughly how many nanoseconds a step takes, by a count that is the same on every machine.
    """

    def __init__(
        self,
        parts: Sequence[Part],
        n_qubits: int,
        n_state_qubits: int,
        n_inputs: int,
        mixing: Mix,
        indices: Integers,
        n_steps: float = math.inf,
    ) -> None:
        if not any(isinstance(part, Readout) for part in parts):
            parts = [*parts, Readout(tuple(range(n_state_qubits)))]
        self._n_qubits, self._n_state_qubits = n_qubits, n_state_qubits
        self._n_inputs, self._mixing, self._indices = n_inputs, mixing, indices
        self._pieces = simplify(parts, n_qubits, indices)
        self._n_steps = n_steps
        self._middle = np.full(n_inputs, 0.5)
        self._forgetful = None
        if indices.max() < 4**n_qubits < 4**n_state_qubits and mixing.delay == 1:
            self._forgetful = _without_memory_qubits(self._pieces, n_qubits, n_state_qubits)
        pieces, n = self._pieces, n_state_qubits
        if self._forgetful:
            pieces, n = self._forgetful[1], n_qubits
        self._routine, self.work = self._plan(pieces, max(2, n))
        # Enough to hide the cost of a call, and few enough to answer Ctrl-C soon.
        on_gpu = current_lockstep() and self._routine.dense_step(self._middle[None])
        steps = CALL_COST / self.work * (_GPU_GAIN if on_gpu else 1)
        self.chunk_size = max(1, min(2048, int(steps)))

    def advance(
        self, histories: Floats, inputs: Floats, lengths: Integers
    ) -> tuple[Floats, Floats]:
        """Drive each of ``histories`` (run, past state, entry) with its next ``lengths`` inputs.

        Return the entries that each step reads, and the new histories.
        """
        if self._forgetful is None:
            return _advance(self._routine, histories, inputs, lengths)
        memory, width = self._forgetful[0], 4**self._n_qubits
        reservoirs = histories[:, :, :width].copy()
        entries = np.empty((len(inputs), self._routine.n_features))
        rest, firsts = np.ones(len(inputs), bool), np.cumsum(lengths) - lengths
        # Memory qubits that start in another state take part in the first step.
        fresh = (histories != _joined(memory, reservoirs)).any(axis=(1, 2))
        if fresh.any():
            steps, ones = firsts[fresh], np.ones(fresh.sum(), np.int64)
            entries[steps], ends = _advance(self._whole, histories[fresh], inputs[steps], ones)
            reservoirs[fresh], rest[steps] = ends[:, :, :width], False
        if rest.any():
            remaining = np.where(fresh, lengths - 1, lengths)
            entries[rest], reservoirs = _advance(self._routine, reservoirs, inputs[rest], remaining)
        return entries, _joined(memory, reservoirs)

    @cached_property
    def _whole(self) -> Routine:
        n = max(2, self._n_state_qubits)
        return Routine(self._pieces, n, self._n_inputs, indices=self._indices, mixing=self._mixing)

    def _plan(self, pieces: Sequence[Piece], n: int) -> tuple[Routine, float]:
        """The routine for a state of ``n`` qubits, and the work of one of its steps.

        A costly span that is fixed becomes a matrix. Of those that are not, one gets a series.
        """
        fixed_matrix = cache(self._fixed_matrix)
        runs, gains = [], []
        for on_reservoir, run in spans(pieces, self._n_qubits):
            gain = self._gain(run, n, self._nodes(run, RANGES[0])) if on_reservoir else 0.0
            if gain and not frequencies(run, self._n_inputs).any():
                run, gain = [fixed_matrix(tuple(run))], 0.0
            runs.append(run)
            gains.append(gain)
        best = int(np.argmax(gains)) if any(gains) else len(runs)
        before, summed, after = (
            [piece for run in chosen for piece in run]
            for chosen in (runs[:best], runs[best : best + 1], runs[best + 1 :])
        )
        series = None
        if summed:
            needed = [self._nodes(summed, limits) for limits in RANGES]
            counts = [own if self._gain(summed, n, own) else None for own in needed]
            series = _Series(tuple(summed), self._n_inputs, counts)
            series(1)
        routine = Routine(
            before,
            n,
            self._n_inputs,
            summed=summed,
            after=after,
            series=series,
            indices=self._indices,
            mixing=self._mixing,
        )
        per_block = cost([*before, *summed, *after], self._middle) - max(gains)
        return routine, per_block * 4**n / LANES

    def _gain(self, run: Sequence[Piece], n: int, counts: list[int] | None) -> float:
        """What a dense matrix in place of ``run`` saves in ``cost``, or 0 if it is too little."""
        if count_qubits(run) > MAX_DENSE_QUBITS or counts is None:
            return 0.0
        width = 4 ** count_qubits(run)
        dense = PRODUCT_COST * width + _SUM_COST * math.prod(counts) * width**2 / 4**n
        direct = cost(run, self._middle)
        building = _BUILD_COST + math.prod(counts) * (direct * width**2 / LANES + _NODE_COST)
        pays = (direct - dense) * self._n_steps * 4**n / LANES > building
        return direct - dense if direct > _MARGIN * dense and pays else 0.0

    def _nodes(self, run: Sequence[Piece], limits: tuple[float, float]) -> list[int] | None:
        return count_nodes(4 ** count_qubits(run), frequencies(run, self._n_inputs), limits)

    def _fixed_matrix(self, run: Sequence[Piece]) -> Piece:
        matrix = dense_matrix(run, self._n_inputs)(self._middle)
        return Product(tuple(range(count_qubits(run))), matrix)


class _Series:
    """The series of some pieces for each of ``RANGES``, fitted on first use at ``counts`` nodes."""

    def __init__(
        self, pieces: tuple[Piece, ...], n_inputs: int, counts: Sequence[list[int] | None]
    ) -> None:
        self._pieces, self._n_inputs, self._counts = pieces, n_inputs, counts
        self._fitted: dict[int, ChebyshevSeries | None] = {}

    def __call__(self, number: int) -> ChebyshevSeries | None:
        if number not in self._fitted and (counts := self._counts[number - 1]):
            fit = _fit_small if count_qubits(self._pieces) <= 4 else _fit
            limits = RANGES[number - 1]
            self._fitted[number] = fit(self._pieces, self._n_inputs, tuple(counts), limits)
        return self._fitted.get(number)


def _fit(
    pieces: Sequence[Piece], n_inputs: int, counts: Sequence[int], limits: tuple[float, float]
) -> ChebyshevSeries | None:
    return fit_series(dense_matrix(pieces, n_inputs), 4 ** count_qubits(pieces), counts, limits)


# A sweep runs one small reservoir with one memory after another.
_fit_small = lru_cache(maxsize=4)(_fit)


def _advance(
    routine: Routine, histories: Floats, inputs: Floats, lengths: Integers
) -> tuple[Floats, Floats]:
    if (lockstep := current_lockstep()) and (step := routine.dense_step(inputs)):
        own_inputs = np.split(inputs, np.cumsum(lengths)[:-1])
        runs = [Run(step, state, own) for (state,), own in zip(histories, own_inputs, strict=True)]
        read, ends = zip(*lockstep.ask(runs), strict=True)
        states = np.array(ends)
        check_trace(np.abs(states[:, 0] - 1).max())
        states[:, 0] = 1
        return np.vstack(read), states[:, None]
    count, length, size = histories.shape
    rings = aligned(count * length * max(size, LANES)).reshape(count, length, -1)
    rings[:, :, :size], rings[:, :, size:] = histories, 0
    slots = np.arange(count).repeat(lengths)
    if length > 1:
        steps = np.arange(len(inputs)) - (np.cumsum(lengths) - lengths)[slots]
        slots = slots * length + steps % length
    entries = routine.run(rings.reshape(count * length, -1), slots, inputs)
    if length > 1:
        oldest_first = (lengths[:, None] + np.arange(length)) % length
        rings = rings[np.arange(count)[:, None], oldest_first]
    return entries, rings[:, :, :size]


def _joined(memory: Floats, reservoirs: Floats) -> Floats:
    return (memory[:, None] * reservoirs[:, :, None]).reshape(*reservoirs.shape[:2], -1)


def _without_memory_qubits(
    pieces: Sequence[Piece], n: int, n_state: int
) -> tuple[Floats, list[Piece]] | None:
    """The memory qubits' state and the step on the reservoir alone, if each step resets them.

    That is so at Ω = 1, where the state shrinks from a matrix to a vector.
    """
    kept: list[Piece] = []
    pairs: dict[int, int] = {}  # for each memory qubit, the position of its pair's map
    for piece in pieces:
        memory = max(piece.qubits)
        if isinstance(piece, Readout) or memory < n:
            kept.append(piece)
        elif not isinstance(piece, LocalMap) or piece.weights:
            return None
        elif memory not in pairs and len(piece.qubits) == 2 and min(piece.qubits) < n:
            pairs[memory] = len(kept)
            kept.append(piece)
        elif memory in pairs and len(piece.qubits) == 1:
            kept[pairs[memory]] = cast(LocalMap, kept[pairs[memory]]).then(piece)
        else:
            return None
    if len(pairs) < n_state - n:
        return None
    states = {}
    for memory, position in pairs.items():
        pair = cast(LocalMap, kept[position])
        # Its axes are memory out, reservoir out, memory in and reservoir in.
        blocks = pair.on(sorted(pair.qubits)).reshape(4, 4, 4, 4)
        states[memory] = blocks[:, 0, 0, 0] / blocks[0, 0, 0, 0]
        if np.abs(blocks - np.multiply.outer(states[memory], blocks[0])).max() > 1e-14:
            return None
        matrix = np.einsum("omi,m->oi", blocks[0], states[memory])
        kept[position] = LocalMap((min(pair.qubits),), matrix[None])
    joint = reduce(np.multiply.outer, [states[qubit] for qubit in sorted(states, reverse=True)])
    return joint.ravel(), kept
