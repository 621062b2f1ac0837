"""Shot noise: from the expectations that an engine gives, to the features that shots would show.

Each basis is measured on fresh copies of the state. On a few qubits its counts are drawn, which
takes the expectation of every Pauli that the basis shows. On many, the estimates are drawn from the
normal distribution that has their true covariance, which takes only the products of two Paulis.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from hashlib import blake2b
from itertools import product
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from qrc_circuits.backends.engines.estimation import Pooling, basis_shares
from qrc_circuits.checks import Floats, Integers
from qrc_circuits.execution import State
from qrc_circuits.physics.observables import ObservableSet
from qrc_circuits.physics.pauli_basis import pauli_label, support

Generators: TypeAlias = Iterator[np.random.Generator]

MAX_SHOTS = 10**15
MAX_COUNTED_QUBITS = 12
_MAX_PRODUCTS = 500_000

_TO_CHANCES = np.array([[0.5, 0.5], [0.5, -0.5]])  # from a qubit's (1, ⟨P⟩)


class CountedShots:
    """Measures observables by counting each outcome of each basis.

    Parameters
    ----------
    misreading
        Shape (read, basis, qubit, 2, 2): how measuring turns a qubit's true (1, ⟨P⟩) into the
        observed one.

    Attributes
    ----------
    paulis
        For each basis, the Paulis whose expectations it needs.
    """

    def __init__(self, observables: ObservableSet, bases: tuple[str, ...], misreading: Floats):
        self._pooling = Pooling.of(observables, bases)
        self._maps = np.concatenate(_TO_CHANCES @ misreading).swapaxes(0, 1)  # by qubit
        self.paulis = [
            list(map("".join, product(*("I" + letter for letter in basis)))) for basis in bases
        ]

    def chances(self, expectations: Floats) -> Floats:
        """Shape (time, read × basis, outcome). Bit q of an outcome is qubit q's result."""
        # With time last, each product is one long one.
        values, n_times = expectations.T, len(expectations)
        for qubit, maps in enumerate(self._maps):
            values = maps[:, None] @ values.reshape(len(maps), -1, 2, 2**qubit * n_times)
        return values.reshape(len(maps), -1, n_times).transpose(2, 0, 1)

    def features(self, expectations: Floats, shots: int | None, rngs: Generators) -> Floats:
        """Features and, with shots, their standard errors, as (1 or 2, row, observable)."""
        chances, shape = self.chances(expectations), (-1, len(self.paulis), len(self.paulis[0]))
        if shots is None:
            return self._pooling.means(chances.reshape(shape))
        counts = draw_counts(chances, shots, rngs).reshape(shape)
        return np.array(self._pooling.estimate(counts[:, None]))


class NormalShots:
    """The same for any number of qubits, with normal noise in place of counts.

    In one shot, two Paulis of a basis have the covariance ⟨PQ⟩ − ⟨P⟩⟨Q⟩. Their means over S shots
    have 1/S of that, and are close to normal from a few dozen shots on.

    ``near``, of shape (qubit, qubit), marks the pairs that are correlated. Two Paulis without such
    a pair get independent noise.
    """

    def __init__(
        self,
        observables: ObservableSet,
        bases: tuple[str, ...],
        misreading: Floats,
        near: NDArray[np.bool_] | None = None,
    ) -> None:
        self.paulis: list[list[str]] = []
        self._n_observables, self._bases = len(observables), []
        shares, n = basis_shares(bases, observables.paulis), len(bases[0])
        near = np.ones((n, n), bool) if near is None else near[:n, :n]
        for basis, share, errors in zip(bases, shares, misreading.swapaxes(0, 1), strict=True):
            own = np.flatnonzero(share)
            acts = np.array([list(observables.paulis[k][::-1]) for k in own]).reshape(-1, n) != "I"
            pairs = np.nonzero(np.triu(acts @ near.astype(float) @ acts.T))
            if len(bases) * len(pairs[0]) > _MAX_PRODUCTS:
                raise ValueError(
                    f"The shot noise of {len(observables.paulis):,} Paulis on {n} qubits needs too "
                    "many of their products. Read 'neighbours', 'one-body' or a shorter list."
                )
            products = [*acts, *(acts[pairs[0]] ^ acts[pairs[1]])]
            labels, matrices = _observing(basis, map(np.flatnonzero, products), errors)
            self.paulis.append(labels)
            self._bases.append((matrices, pairs, observables.weights[:, own] * share[own]))

    def features(self, expectations: Floats, shots: int | None, rngs: Generators) -> Floats:
        """Features and, with shots, their standard errors, as (1 or 2, time, read, observable)."""
        ends = np.cumsum([len(labels) for labels in self.paulis])
        by_read = expectations.reshape(len(expectations), -1, ends[-1])
        features, variances = np.zeros((2, *by_read.shape[:2], self._n_observables))
        for time, row in enumerate(by_read):
            by_basis, rng = np.split(row, ends[:-1], axis=1), next(rngs) if shots else None
            for true, (matrices, (a, b), weights) in zip(by_basis, self._bases, strict=True):
                for read, matrix in enumerate(matrices):
                    means, products = np.split(matrix @ true[read], [weights.shape[1]])
                    features[time, read] += weights @ means
                    if shots and rng:
                        covariance = np.zeros((len(means), len(means)))
                        covariance[b, a] = products - means[a] * means[b]
                        noise = weights @ _square_root(covariance) / math.sqrt(shots)
                        features[time, read] += noise @ rng.normal(size=len(means))
                        variances[time, read] += np.vecdot(noise, noise)
        return np.array([features, np.sqrt(variances)]) if shots else features


def _observing(
    basis: str, products: Iterable[Integers], misreading: Floats
) -> tuple[list[str], list[csr_array]]:
    """Some Paulis and, for each read, the matrix from them to what is observed of ``products``.

    A product is given by its qubits. Misreading shows a + b · P in place of each qubit's P.
    """
    axes, columns, entries = support(basis), dict[str, int](), []
    a_and_b = misreading[:, :, 1]
    for row, qubits in enumerate(own.tolist() for own in products):
        for choice in product(*((0, 1) if a_and_b[:, q, 0].any() else (1,) for q in qubits)):
            letters = {q: axes[q] for q, takes_b in zip(qubits, choice, strict=True) if takes_b}
            column = columns.setdefault(pauli_label(len(basis), letters), len(columns))
            entries.append((row, column, a_and_b[:, qubits, list(choice)].prod(axis=1)))
    rows, places, weights = zip(*entries, strict=True)
    return list(columns), [csr_array((own, (rows, places))) for own in np.transpose(weights)]


def _square_root(covariance: Floats) -> Floats:
    """A root of a covariance that is given by its lower triangle. Round-off hardly changes it."""
    with suppress(np.linalg.LinAlgError):  # This is ten times quicker, if no variance is negative.
        return np.asarray(np.linalg.cholesky(covariance + 1e-12 * np.eye(len(covariance))))
    variances, directions = np.linalg.eigh(covariance)
    return np.asarray(directions * np.sqrt(np.maximum(variances, 0)) @ directions.T)


def misreading_map(confusion: Floats) -> Floats:
    """How a qubit's (1, ⟨Z⟩) appears, given the chance of each outcome (row) at each level."""
    return np.asarray(2 * _TO_CHANCES @ confusion @ _TO_CHANCES)


def draw_counts(chances: Floats, shots: int, rngs: Generators) -> Integers:
    """Counts from ``chances`` of shape (time, basis, outcome), with the next rng for each time."""
    # NumPy takes another path where a chance is 0, or over half of what is left. Round-off, which
    # differs between processors, must not decide that.
    weights = np.maximum(_without_round_off(chances * chances.shape[2]), 0)
    chances = weights / weights.sum(axis=2, keepdims=True)
    return np.array([next(rngs).multinomial(shots, row) for row in chances])


def generators(key: Sequence[int], steps: range, pasts: Sequence[int] = ()) -> Generators:
    """A source of noise for each step, which is the same however a run is split.

    It depends only on ``key``, the step's number, and any entry of ``pasts`` from ``hash_pasts``.
    Finish with one before taking the next.
    """
    if not pasts:  # as in the stored states that have none
        yield from (np.random.default_rng([*key, step]) for step in steps)
        return
    # Seeding takes longer than a small reservoir's step, so one generator jumps from its start.
    bits = np.random.PCG64(key)
    rng, start = np.random.Generator(bits), bits.state
    for step, past in zip(steps, pasts, strict=True):
        bits.state = start
        bits.advance(_hash(past, step.to_bytes(8)))
        yield rng


def hash_pasts(start: State, inputs: Floats) -> list[int]:
    """For each step, a hash of the state that the run began with and of every input since.

    The last one is the ``past`` of the state after them. A state without a past gives none.
    """
    if start.past is None:
        return []
    past, pasts = start.past or _hash(0, _without_round_off(start.data).tobytes()), []
    for row in _without_round_off(inputs):
        past = _hash(past, row.tobytes())
        pasts.append(past)
    return pasts


def _hash(past: int, data: bytes) -> int:
    return int.from_bytes(blake2b(past.to_bytes(8) + data, digest_size=8).digest())


@np.errstate(over="ignore")  # Inputs that large are refused later, with the reason.
def _without_round_off(values: Floats) -> Floats:
    """Whole multiples of 2e-10, far below the noise of ``MAX_SHOTS``. Adding 0 turns −0 into 0."""
    return np.rint(values * 2.0**32) + 0.0
