"""Streaming inputs through a step that is a drive followed by fixed local channels."""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from qrc_circuits.backends.kernel.drive import Drive
from qrc_circuits.backends.kernel.loops import advance
from qrc_circuits.backends.kernel.maps import Program, local_map, pack
from qrc_circuits.backends.kernel.series import Series, interleave
from qrc_circuits.backends.kernel.simd import LANES
from qrc_circuits.checks import Floats, Integers
from qrc_circuits.physics.memory import ResidualMemory
from qrc_circuits.physics.model import ReservoirModel

LocalChannel: TypeAlias = tuple[tuple[int, ...], Floats]
"""Qubits, lowest digit first, and the Pauli transfer matrix on them."""

# By the drive's width, the ``cost`` from which a dense product with the summed series is quicker.
_DENSE_ON_MATRIX = {4: 0, 4**2: 0, 4**3: 0, 4**4: 0, 4**5: 25_000}
_DENSE_ON_VECTOR = {4**2: 4000, 4**3: 4000}
_NO_TERMS = np.empty((0, 0, LANES))
_NO_BASIS = np.empty((0, 0))


class Kernel:
    """Takes the steps of one model by the quickest route.

    With memory qubits the state is a matrix, and up to 4 + 4 qubits one dense product with the
    summed series is quickest. So it is for a long drive on 5 + 5 qubits, or on a small vector.
    Otherwise, and for inputs outside [0, 1], the drive is applied directly. The route depends on
    each input alone, so how a run is split changes nothing.
    """

    def __init__(self, model: ReservoirModel, drive: Drive, tail: Sequence[LocalChannel]) -> None:
        self._drive = drive
        self._mixing = model.memory.weight if isinstance(model.memory, ResidualMemory) else 1.0
        self._tail = _pack_channels(tail)
        size = 4**model.n_state_qubits
        is_matrix = drive.width < size
        self._forgetful = _without_memory_qubits(model.n_qubits, tail) if is_matrix else None
        least = (_DENSE_ON_MATRIX if is_matrix else _DENSE_ON_VECTOR).get(drive.width)
        dense = self._forgetful is None and least is not None and drive.cost >= least
        self._series = drive.series if dense else None
        # Enough to hide the cost of a call, and few enough to answer Ctrl-C soon.
        self.chunk_size = max(1, min(2048, 2**23 // size))

    def advance(self, history: Floats, inputs: Floats, indices: Integers) -> tuple[Floats, Floats]:
        """Return the entries at ``indices`` after each input, and the new history."""
        if self._forgetful is None:
            return self._stream(history, inputs, indices, self._tail, self._series)
        memory, tail = self._forgetful
        first = np.empty((0, len(indices)))
        if not np.array_equal(history[0], np.outer(memory, history[0, : len(memory)]).ravel()):
            first, history = self._stream(history, inputs[:1], indices, self._tail, None)
        rest, vector = self._stream(history[:, : len(memory)], inputs[len(first) :], indices, tail)
        return np.concatenate([first, rest]), np.outer(memory, vector).reshape(1, -1)

    def advance_each(
        self, vectors: Floats, inputs: Floats, indices: Integers
    ) -> tuple[Floats, Floats]:
        """Take one step from each of several states, of a model without a residual history."""
        if self._forgetful is None:
            return self._stream(vectors, inputs, indices, self._tail, self._series, separate=True)
        steps = [
            self.advance(v[None], s[None], indices) for v, s in zip(vectors, inputs, strict=True)
        ]
        return np.vstack([step[0] for step in steps]), np.vstack([step[1] for step in steps])

    def _stream(
        self,
        history: Floats,
        inputs: Floats,
        indices: Integers,
        tail: Program,
        series: Series | None = None,
        separate: bool = False,
    ) -> tuple[Floats, Floats]:
        drive = self._drive
        length, size = history.shape
        ring = history.copy() if size >= LANES else np.pad(history, [(0, 0), (0, LANES - size)])
        features = np.empty((len(inputs), len(indices)))
        weights, repeats = drive.weights(inputs)
        terms, basis = _NO_TERMS, _NO_BASIS
        if series is not None:
            terms, basis = series.terms, series.basis(inputs)
            repeats[(np.abs(inputs - 0.5) <= 0.5).all(axis=1)] = 0

        def run(rows: slice, terms: Floats, basis: Floats) -> None:
            advance(
                ring, rows.start, separate, self._mixing, drive.program, drive.expansion,
                weights[rows], repeats[rows], drive.width, terms, basis, tail, indices,
                features[rows],
            )  # fmt: skip

        dense = drive.prefers_matrix(repeats, size // drive.width).tolist()
        for before, after in pairwise([-1, *dense, len(inputs)]):
            run(slice(before + 1, after), terms, basis[before + 1 : after])
            if after < len(inputs):
                repeats[after] = 0
                matrix = interleave(drive.matrix(inputs[after])[None])
                run(slice(after, after + 1), matrix, np.ones((1, 1)))
        oldest = len(inputs) % length
        if oldest:
            ring = np.concatenate([ring[oldest:], ring[:oldest]])
        return features, ring[:, :size]


def _pack_channels(channels: Sequence[LocalChannel]) -> Program:
    return pack([local_map(matrix[None], qubits) for qubits, matrix in channels])


def _without_memory_qubits(n: int, tail: Sequence[LocalChannel]) -> tuple[Floats, Program] | None:
    """The memory qubits' state and the tail on the reservoir alone, if each step resets them.

    That is so at Ω = 1, where the state shrinks from a matrix to a vector.
    """
    if sorted(qubits for qubits, _ in tail) != [(q, n + q) for q in range(n)]:
        return None
    states, channels = [], []
    for qubits, matrix in sorted(tail, key=lambda channel: channel[0]):
        blocks = matrix.reshape(4, 4, 4, 4)  # memory out, reservoir out, memory in, reservoir in
        state = blocks[:, 0, 0, 0] / blocks[0, 0, 0, 0]
        if np.abs(blocks - np.multiply.outer(state, blocks[0])).max() > 1e-14:
            return None
        states.append(state)
        channels.append((qubits[:1], np.einsum("omi,m->oi", blocks[0], state)))
    return reduce(np.kron, reversed(states)), _pack_channels(channels)
