"""Replacing many operations on the reservoir qubits by one dense matrix, where that is quicker.

With memory qubits, the state is a matrix with a row for each Pauli of theirs. Whatever acts on the
n reservoir qubits alone is then one matrix product, at a cost that grows as 4^n but not with the
number of gates. The same holds for a long step on a small state.
"""

import math
from collections.abc import Sequence
from functools import cache
from itertools import chain, groupby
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
    frequencies,
    lowest_qubits,
)
from qrc_circuits.backends.kernel.routine import dense_matrix
from qrc_circuits.backends.kernel.series import (
    MAX_NODES,
    REACHES,
    count_nodes,
)
from qrc_circuits.backends.kernel.simd import BLOCK

_Span: TypeAlias = tuple[Operation, ...]

_MAX_BYTES = 2**28  # of a series
_MAX_CHANNELS = 8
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
        qubits = lowest_qubits(span)
        return (Product(qubits, dense_matrix(span, len(qubits), n_inputs)(np.zeros(n_inputs))),)

    @cache
    def nodes(span: _Span, reach: float) -> tuple[int, ...]:
        return tuple(count_nodes(frequencies(span, n_inputs) * reach))

    @cache
    def saving(span: _Span, reach: float = REACHES[0]) -> float:
        """The cost that a matrix saves, or 0 if that is too little."""
        width, size = 4 ** len(lowest_qubits(span)), 4**n_state_qubits
        if not on_reservoir(span[0]) or width > 4**MAX_DENSE_QUBITS or n_inputs > _MAX_CHANNELS:
            return 0.0
        n_nodes, direct = math.prod(nodes(span, reach)), cost(span)
        dense = PRODUCT_COST * width + _SUM_COST * n_nodes * width**2 / size
        building = _BUILD_WORK + n_nodes * (direct * width**2 / BLOCK + _NODE_WORK)
        pays = (direct - dense) * n_steps * size / BLOCK > building
        fits = n_nodes <= min(MAX_NODES, _MAX_BYTES / 8 / width**2)
        return direct - dense if direct > _MARGIN * dense and pays and fits else 0.0

    spans = [tuple(group) for _, group in groupby(operations, key=on_reservoir)]
    spans = [fixed(s) if saving(s) and not frequencies(s, n_inputs).any() else s for s in spans]
    if saving(best := max(spans, key=saving)):
        counts = {route: nodes(best, r) for route, r in enumerate(REACHES) if saving(best, r)}
        summed = Summed(lowest_qubits(best), best, counts, cost(best) - saving(best))
        spans[spans.index(best)] = (summed,)
    return list(chain(*spans))
