"""Leaving out memory qubits that every step resets, as at Ω = 1.

If a step leaves memory qubit m in the state μ_m whatever came before, the state is always
μ ⊗ v for a vector v on the reservoir qubits. The map P of m and its partner then acts on the
partner alone, as

    R[out, in] = Σ_j P[(I, out), (j, in)] · μ_m[j]

That shrinks the state by a factor of 4 for each memory qubit.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from qrc_circuits.backends.kernel.parts import LocalMap, Readout
from qrc_circuits.backends.kernel.planning import Operation, merge
from qrc_circuits.checks import Floats


def without_memory_qubits(
    operations: Sequence[Operation], n_qubits: int, n_state_qubits: int
) -> tuple[Floats, list[Operation]] | None:
    """The Pauli vector μ of all memory qubits and the step on the reservoir alone, if there is one.

    Each memory qubit must meet one reservoir qubit once, in a fixed map, and then only fixed maps
    of its own.
    """

    def join(pair: LocalMap, later: LocalMap) -> LocalMap | None:
        is_on_memory = min(later.qubits) >= n_qubits and not later.weights
        return pair.then(later) if is_on_memory and len(later.qubits) == 1 else None

    kept, states = merge(operations, join), {}
    for at, pair in enumerate(kept):
        *partners, memory = qubits = sorted(pair.qubits)
        if isinstance(pair, Readout) or memory < n_qubits:
            continue
        is_pair = len(partners) == 1 and partners[0] < n_qubits and memory not in states
        if not (is_pair and isinstance(pair, LocalMap)) or pair.weights:
            return None
        # Its axes are memory out, reservoir out, memory in and reservoir in.
        both = pair.on(qubits).reshape(4, 4, 4, 4)
        states[memory] = state = both[:, 0, 0, 0] / both[0, 0, 0, 0]
        if np.abs(both - np.multiply.outer(state, both[0])).max() > 1e-14:
            return None
        kept[at] = LocalMap(tuple(partners), np.einsum("oji,j->oi", both[0], state)[None])
    if len(states) < n_state_qubits - n_qubits:
        return None
    return reduce(np.kron, [states[qubit] for qubit in sorted(states, reverse=True)]), kept
