"""Leaving out memory qubits that every step resets, as at Ω = 1.

If a step leaves memory qubit m in the state μ_m whatever came before, the state is always
μ ⊗ v for a vector v on the reservoir qubits. The map P of m and its partner then acts on the
partner alone, as

    R[out, in] = Σ_j P[(I, out), (j, in)] · μ_m[j]

That shrinks the state by a factor of 4 for each memory qubit.
"""

from collections.abc import Sequence
from functools import reduce
from typing import cast

import numpy as np

from qrc_circuits.backends.kernel.parts import LocalMap, Readout
from qrc_circuits.backends.kernel.planning import Operation
from qrc_circuits.checks import Floats


def without_memory_qubits(
    operations: Sequence[Operation], n_qubits: int, n_state_qubits: int
) -> tuple[Floats, list[Operation]] | None:
    """The Pauli vector μ of all memory qubits and the step on the reservoir alone, if there is one.

    Each memory qubit must meet one reservoir qubit once, in a fixed map, and then only fixed maps
    of its own.
    """
    kept: list[Operation] = []
    pairs: dict[int, int] = {}  # for each memory qubit, the position of its pair's map
    for own in operations:
        memory = max(own.qubits)
        if isinstance(own, Readout) or memory < n_qubits:
            kept.append(own)
        elif not isinstance(own, LocalMap) or own.weights:
            return None
        elif memory not in pairs and len(own.qubits) == 2 and min(own.qubits) < n_qubits:
            pairs[memory] = len(kept)
            kept.append(own)
        elif memory in pairs and len(own.qubits) == 1:
            kept[pairs[memory]] = cast(LocalMap, kept[pairs[memory]]).then(own)
        else:
            return None
    if len(pairs) < n_state_qubits - n_qubits:
        return None
    states = []
    for _, position in sorted(pairs.items(), reverse=True):
        pair = cast(LocalMap, kept[position])
        # Its axes are memory out, reservoir out, memory in and reservoir in.
        both = pair.on(sorted(pair.qubits)).reshape(4, 4, 4, 4)
        state = both[:, 0, 0, 0] / both[0, 0, 0, 0]
        if np.abs(both - np.multiply.outer(state, both[0])).max() > 1e-14:
            return None
        kept[position] = LocalMap((min(pair.qubits),), np.einsum("oji,j->oi", both[0], state)[None])
        states.append(state)
    return reduce(np.kron, states), kept
