"""Few measurement bases that cover a list of Pauli observables."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import product

import numpy as np
from numpy.typing import NDArray

from qrc_circuits.checks import Integers

_SEARCH_MOVES = 3000
_SEARCH_LIMIT = 2000  # observables; for more, the greedy cover stands


def measurement_bases(observables: Sequence[str]) -> tuple[str, ...]:
    """Choose bases such that each observable agrees with one of them wherever it is not I.

    A basis is a label of X, Y and Z. All two-body Paulis on up to four qubits take nine, which is
    the least possible. The general problem is NP-hard; a deterministic search gets close.
    """
    return _cover(tuple(dict.fromkeys(observables)))


def coverage(bases: Sequence[str], observables: Sequence[str]) -> NDArray[np.bool_]:
    """Whether each basis (row) measures each observable (column)."""
    return np.equal(_misses(_encode(bases), _encode(observables)), 0)


@lru_cache(maxsize=64)
def _cover(observables: tuple[str, ...]) -> tuple[str, ...]:
    targets = _encode(observables)
    n = targets.shape[1]
    bases = _greedy(targets)
    if n <= 4 and len(bases) > 9:
        # An orthogonal array: any two of these four columns show all nine pairs of axes.
        array = np.array([(a, b, a + b, a + 2 * b) for a, b in product(range(3), repeat=2)])
        array = array[:, :n] % 3 + 1
        if (_misses(array, targets) == 0).any(axis=0).all():
            bases = array
    # Different observables on the same qubits can never share a basis.
    least = max(Counter(map(bytes, targets > 0)).values())
    rng = np.random.default_rng(0)
    while len(bases) > least and len(targets) <= _SEARCH_LIMIT:
        fewer = _repair(bases[:-1].copy(), targets, rng)
        if fewer is None:
            break
        bases = fewer
    return tuple("".join("IXYZ"[axis] for axis in basis) for basis in bases)


def _encode(labels: Sequence[str]) -> Integers:
    return np.array([["IXYZ".index(letter) for letter in label] for label in labels])


def _misses(bases: Integers, targets: Integers) -> Integers:
    """On how many qubits each basis disagrees with each observable."""
    return np.asarray(((bases[:, None] != targets) & (targets > 0)).sum(axis=2))


def _greedy(targets: Integers) -> Integers:
    bases = np.zeros_like(targets)
    count = 0
    for target in targets[np.argsort(-(targets > 0).sum(axis=1), kind="stable")]:
        fits = ((bases[: count + 1] * target == 0) | (bases[: count + 1] == target)).all(axis=1)
        row = int(fits.argmax())
        bases[row] = np.maximum(bases[row], target)
        count = max(count, row + 1)
    return np.where(bases[:count] == 0, 3, bases[:count])


def _repair(bases: Integers, targets: Integers, rng: np.random.Generator) -> Integers | None:
    """Make ``bases`` cover everything by bending one basis at a time, or give up."""
    covered = _misses(bases, targets) == 0
    last = -1
    for _ in range(_SEARCH_MOVES):
        counts = covered.sum(axis=0)
        if counts.all():
            return bases
        target = targets[rng.choice(np.flatnonzero(counts == 0))]
        bent = np.where(target > 0, target, bases)
        after = _misses(bent, targets) == 0
        left_out = (counts - covered + after == 0).sum(axis=1) + rng.random(len(bases))
        left_out[last] += len(targets)  # do not undo the previous move
        last = int(left_out.argmin())
        bases[last], covered[last] = bent[last], after[last]
    return None
