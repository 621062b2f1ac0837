"""Reading the channel of a Qiskit step circuit as the kernel's parts, without its helper qubits.

Only the circuit is consulted, never the model's formulas, so a wrong gate gives a wrong channel.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, reduce

import numpy as np
from qiskit import QuantumCircuit

from qrc_circuits.backends.kernel.parts import KrausMap, LocalMap, Outcome, Part, Readout, gate_part
from qrc_circuits.checks import Floats
from qrc_circuits.physics.channels import RESET, fewest_kraus
from qrc_circuits.physics.instructions import IDLE, READ
from qrc_circuits.physics.pauli_basis import ground_state
from qrc_circuits.physics.walker import read_circuit

_MAX_PRODUCTS = 6e10  # to multiply out one use of a helper that is noisy or has an input
_MAX_OPERATORS = 256


def fuse(
    circuit: QuantumCircuit, n_state_qubits: int, recorded: Mapping[int, Floats] | None = None
) -> tuple[list[Part], int]:
    """A step as parts, and the number of qubits that they act on.

    Qubits from ``n_state_qubits`` on are helpers, each of which must begin or end with a reset.
    They are traced out, unless one is tied to too much between two resets: then all of them stay.
    A measurement acts as its channel, unless ``recorded`` holds the maps of its bit's two outcomes.
    """
    parts = _read(circuit, n_state_qubits, recorded or {})
    for helper in range(n_state_qubits, circuit.num_qubits):
        own = [part for part in parts if helper in part.qubits]
        if own and not (_resets(own[0], helper) or _resets(own[-1], helper)):
            raise ValueError(
                f"Helper qubit {helper} is not reset, so it would carry memory into the next step."
            )
    reduced, trace_out = parts, cache(_trace_out)
    for helper in range(n_state_qubits, circuit.num_qubits):
        without = _without_helper(reduced, helper, trace_out)
        if without is None:
            return parts, circuit.num_qubits
        reduced = without
    return reduced, n_state_qubits


def _read(
    circuit: QuantumCircuit, n_state_qubits: int, recorded: Mapping[int, Floats]
) -> list[Part]:
    channel = cache(lambda qubits, matrices: KrausMap(qubits, matrices.array))
    parts: list[Part] = []
    for item in read_circuit(circuit):
        if item.name == READ:
            parts.append(Readout(tuple(range(n_state_qubits))))
        elif item.bit in recorded:
            parts.append(LocalMap(item.qubits, recorded[item.bit], Outcome(f"s[{item.bit}]")))
        elif item.matrices is not None:
            parts.append(channel(item.qubits, item.matrices))
        elif item.name not in IDLE:
            parts.append(gate_part(item.name, item.qubits, item.parameters))
    return parts


def _resets(part: Part, qubit: int) -> bool:
    return isinstance(part, KrausMap) and part.kraus is RESET and part.qubits == (qubit,)


def _without_helper(
    parts: Sequence[Part], helper: int, trace_out: Callable[..., Part | None]
) -> list[Part] | None:
    """Replace each use of a helper, from one reset to the next, by its effect on other qubits."""
    done: list[Part] = []
    use: list[Part] = []
    tied = {helper}
    for part in (*parts, gate_part("reset", (helper,))):
        if _resets(part, helper):
            inside, after = _leading_up_to(use, helper)
            effect = [trace_out(tuple(inside), helper)] if inside else []
            if None in effect:
                return None
            done += [*filter(None, effect), *after]
            use, tied = [], {helper}
        elif tied.isdisjoint(part.qubits):
            done.append(part)
        else:
            use.append(part)
            tied.update(part.qubits)
    return done


def _leading_up_to(use: Sequence[Part], helper: int) -> tuple[list[Part], list[Part]]:
    """What leads up to the helper's last interaction, which has to be multiplied out; the rest."""
    inside: list[Part] = []
    after: list[Part] = []
    needed = {helper}
    for part in reversed(use):
        is_recorded = isinstance(part, LocalMap) and isinstance(part.weights, Outcome)
        if part.qubits == (helper,) and not (inside or is_recorded):
            continue
        if needed.isdisjoint(part.qubits):
            after.append(part)
        else:
            inside.append(part)
            needed.update(part.qubits)
    return inside[::-1], after[::-1]


def _trace_out(parts: Sequence[Part], helper: int) -> Part | None:
    """The effect of parts that start with the helper in |0⟩ and then discard it."""
    others = tuple(sorted({qubit for part in parts for qubit in part.qubits} - {helper}))
    fixed = [part for part in parts if isinstance(part, KrausMap)]
    if len(fixed) == len(parts) and math.prod(len(p.kraus) for p in fixed) <= _MAX_OPERATORS:
        size = 2 ** len(others)
        kraus = np.eye(2 * size, size, dtype=complex)[None]
        for part in fixed:
            kraus = part.after(kraus, (*others, helper))
        return KrausMap(others, fewest_kraus(kraus.reshape(-1, size, size)))
    if len(parts) * 64.0 ** (len(others) + 1) > _MAX_PRODUCTS:
        return None
    maps = [p.local if isinstance(p, KrausMap) else p for p in parts if not isinstance(p, Readout)]
    local = [part for part in maps if isinstance(part, LocalMap)]
    if len(local) < len(parts) or sum(part.weights is not None for part in local) > 1:
        return None
    joint, size = reduce(LocalMap.then, local), 4 ** len(others)
    blocks = joint.on([*others, helper]).reshape(-1, 4, size, 4, size)
    return LocalMap(others, np.einsum("pohi,h->poi", blocks[:, 0], ground_state(1)), joint.weights)
