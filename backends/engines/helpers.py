"""Tracing helper qubits out of a step, so that an engine holds only the model's own qubits.

A helper starts in |0⟩, meets a few qubits, and is reset. Such a *use* has the same effect as one
channel on the qubits that it met, ρ → Tr_helper[ use(|0⟩⟨0| ⊗ ρ) ]. If the use records outcomes,
that channel splits into one map for each.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial, reduce

import numpy as np

from qrc_circuits.backends.kernel.parts import KrausMap, LocalMap, Outcomes, Part, gate_part
from qrc_circuits.physics.channels import RESET, fewest_kraus
from qrc_circuits.physics.pauli_basis import ground_state

_MAX_PRODUCTS = 6e10  # to multiply out one use of a helper that is noisy or has an input
_MAX_OPERATORS = 256


def without_helpers(
    parts: list[Part], n_state_qubits: int, n_qubits: int, widest: float = math.inf
) -> list[Part]:
    """The same step with the qubits from ``n_state_qubits`` on traced out, as far as they can be.

    A helper stays if one use is tied to too much: over ``widest`` qubits, a read, or several input
    angles. Those that stay are numbered from ``n_state_qubits`` on.
    """
    helpers = range(n_state_qubits, n_qubits)
    for helper in helpers:
        own = [part for part in parts if helper in part.qubits]
        if own and not (_resets(own[0], helper) or _resets(own[-1], helper)):
            raise ValueError(
                f"Helper qubit {helper} is not reset, so it would carry memory into the next step."
            )
    kept, trace_out = list(range(n_state_qubits)), cache(partial(_trace_out, widest))
    # A helper that routing passes through is busy, and is tied to fewer once the others are gone.
    gates = Counter(qubit for part in parts for qubit in part.qubits)
    for helper in sorted(helpers, key=gates.__getitem__):
        if (without := _without_helper(parts, helper, trace_out)) is None:
            kept.append(helper)
        else:
            parts = without
    if len(kept) == n_state_qubits:
        return parts
    renumbered = cache(lambda part: replace(part, qubits=tuple(map(kept.index, part.qubits))))
    return [part if max(part.qubits) < n_state_qubits else renumbered(part) for part in parts]


def _resets(part: Part, qubit: int) -> bool:
    return isinstance(part, KrausMap) and part.kraus is RESET and part.qubits == (qubit,)


def _records(part: Part) -> bool:
    return isinstance(part, LocalMap) and isinstance(part.weights, Outcomes)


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
        if part.qubits == (helper,) and not (inside or _records(part)):
            continue
        if needed.isdisjoint(part.qubits):
            after.append(part)
        else:
            inside.append(part)
            needed.update(part.qubits)
    return inside[::-1], after[::-1]


def _trace_out(widest: float, parts: Sequence[Part], helper: int) -> Part | None:
    """The effect of parts that start with the helper in |0⟩ and then discard it."""
    # A map needs a qubit, so that of a helper that meets none acts on qubit 0, as the identity.
    others = tuple(sorted({qubit for part in parts for qubit in part.qubits} - {helper})) or (0,)
    if len(others) > widest:
        return None
    fixed = [part for part in parts if isinstance(part, KrausMap)]
    if len(fixed) == len(parts) and math.prod(len(p.kraus) for p in fixed) <= _MAX_OPERATORS:
        size = 2 ** len(others)
        kraus = np.eye(2 * size, size, dtype=complex)[None]
        for part in fixed:
            kraus = part.after(kraus, (*others, helper))
        return KrausMap(others, fewest_kraus(kraus.reshape(-1, size, size)))
    if len(parts) * 64.0 ** (len(others) + 1) > _MAX_PRODUCTS:
        return None
    maps = [part.local if isinstance(part, KrausMap) else part for part in parts]
    local = [part for part in maps if isinstance(part, LocalMap)]
    weighted = [part for part in local if part.weights]
    # One map can follow one input angle, or any outcomes, and cannot hold a read.
    if len(local) < len(parts) or (len(weighted) > 1 and not all(map(_records, weighted))):
        return None
    joint, size = reduce(LocalMap.then, local), 4 ** len(others)
    blocks = joint.on([*others, helper]).reshape(-1, 4, size, 4, size)
    return LocalMap(others, np.einsum("pohi,h->poi", blocks[:, 0], ground_state(1)), joint.weights)
