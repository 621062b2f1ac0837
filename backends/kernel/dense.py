"""Replacing many operations on the reservoir qubits by one dense matrix, where that is quicker.

With memory qubits, the state is a matrix with a row for each Pauli of theirs. Whatever acts on the
n reservoir qubits alone is then one matrix product, at a cost that grows as 4^n but not with the
number of gates. The same holds for a long step on a small state.
"""

import math
from collections.abc import Sequence
from functools import cache, lru_cache, partial
from itertools import groupby
from typing import TypeAlias

import numpy as np

from qrc_circuits.backends.kernel.hilbert import FoldedReadouts
from qrc_circuits.backends.kernel.parts import Readout
from qrc_circuits.backends.kernel.planning import (
    MAX_DENSE_QUBITS,
    PRODUCT_COST,
    Operation,
    Product,
    Summed,
    cost,
    count_qubits,
    frequencies,
)
from qrc_circuits.backends.kernel.routine import dense_matrix
from qrc_circuits.backends.kernel.series import (
    APART,
    REACHES,
    ChebyshevSeries,
    count_nodes,
    fit_series,
)
from qrc_circuits.backends.kernel.simd import BLOCK

_Span: TypeAlias = tuple[Operation, ...]

_SUM_COST = 0.6  # of one block of one term of a series
_BUILD_WORK, _NODE_WORK = 3e6, 1e5  # of laying out a span once more, and of each node
_MARGIN = 1.2  # by which a dense matrix must win, as costs are rough


def with_dense_matrices(
    operations: Sequence[Operation],
    n_qubits: int,
    n_state_qubits: int,
    n_inputs: int,
    n_steps: float,
) -> list[Operation]:
    """The same step, with a matrix for each costly span of operations on the reservoir qubits.

    A fixed span becomes a ``Product``. Of those that depend on the input, the one that saves most
    becomes ``Summed``. The arguments are those of ``Kernel``.
    """

    def on_reservoir(operation: Operation) -> bool:
        reads = isinstance(operation, Readout | FoldedReadouts)
        return not reads and max(operation.qubits) < n_qubits

    @cache
    def fixed(span: _Span) -> _Span:
        return (Product(dense_matrix(span, n_inputs)(np.full(n_inputs, 0.5))),)

    saving = partial(_saving, n_state_qubits, n_inputs, n_steps)
    spans, savings = [], []
    for is_on_reservoir, group in groupby(operations, key=on_reservoir):
        span = tuple(group)
        saved = saving(span, REACHES[0]) if is_on_reservoir else 0.0
        if saved and not frequencies(span, n_inputs).any():
            span, saved = fixed(span), 0.0
        spans.append(span)
        savings.append(saved)
    if any(savings):
        best = int(np.argmax(savings))
        span = spans[best]
        series = _LazySeries(span, n_inputs)
        series[0]  # Nearly every run needs it, so it is part of the set-up.
        if not saving(span, REACHES[1]):
            series[1] = None
        spans[best] = (Summed(span, series, cost(span, n_inputs) - savings[best]),)
    return [operation for span in spans for operation in span]


def _saving(n_qubits: int, n_inputs: int, n_steps: float, span: _Span, reach: float) -> float:
    """The cost that a matrix saves on a state of ``n_qubits``, or 0 if that is too little."""
    width = 4 ** count_qubits(span)
    if width > 4**MAX_DENSE_QUBITS or not (counts := _count_nodes(span, n_inputs, reach)):
        return 0.0
    n_nodes, direct = math.prod(counts), cost(span, n_inputs)
    dense = PRODUCT_COST * width + _SUM_COST * n_nodes * width**2 / 4**n_qubits
    building = _BUILD_WORK + n_nodes * (direct * width**2 / BLOCK + _NODE_WORK)
    pays = (direct - dense) * n_steps * 4**n_qubits / BLOCK > building
    return direct - dense if direct > _MARGIN * dense and pays else 0.0


def _count_nodes(span: _Span, n_inputs: int, reach: float) -> list[int]:
    return count_nodes(4 ** count_qubits(span), frequencies(span, n_inputs) * reach)


class _LazySeries(dict[int, ChebyshevSeries | None]):
    """A span's series for each route, fitted when it is first looked up."""

    def __init__(self, span: _Span, n_inputs: int) -> None:
        self._span, self._n_inputs = span, n_inputs
        self[APART] = None

    def __missing__(self, route: int) -> ChebyshevSeries | None:
        fit = _fit_small if count_qubits(self._span) <= 4 else _fit
        self[route] = fit(self._span, self._n_inputs, REACHES[route])
        return self[route]


def _fit(span: _Span, n_inputs: int, reach: float) -> ChebyshevSeries | None:
    counts = _count_nodes(span, n_inputs, reach)
    return fit_series(dense_matrix(span, n_inputs), 4 ** count_qubits(span), counts, reach)


# A sweep runs one small reservoir with one memory after another.
_fit_small = lru_cache(maxsize=4)(_fit)
