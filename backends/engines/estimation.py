"""Features and their standard errors from measurement outcomes, on any backend.

Each measurement basis has its own shots. In one shot, every measured qubit gives one of two
*levels*: ±1, or other numbers that undo misreading or a weak measurement. The product of the
levels of a Pauli's qubits has that Pauli's expectation as its mean. A Pauli that k bases measure
gets a share of 1/k from each, so

    feature = Σ_bases mean over shots of value,    value = Σ_Paulis weight · share · Π_qubits level

and the variance of the feature is the sum of the variances of those means.

``Estimator`` finds the values of one basis shot by shot, so nothing in it grows as 2ⁿ. ``Pooling``
lists them for every outcome, to read counts instead.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import eye_array

from qrc_circuits.checks import Floats, Integers
from qrc_circuits.physics.bases import coverage
from qrc_circuits.physics.observables import ObservableSet
from qrc_circuits.physics.pauli_basis import pauli_label, support
from qrc_circuits.physics.taps import Tap, direct_taps

MAX_PRODUCT_QUBITS = 3
"""Products of outcomes one step apart are taken on reservoirs with at most so many taps a step."""

_CHUNK = 2**19  # shots × steps


@dataclass(frozen=True)
class Moments:
    """The means over the shots of some values, and of their squares."""

    means: Floats
    squares: Floats

    def variances(self, coins: "Moments", shots: Any) -> Floats:
        """The variance of each mean over so many shots.

        Two imagined shots, whose outcomes are tossed ``coins``, keep a unanimous sample from
        claiming to be exact.
        """
        weight = 2 / (shots + 2)
        mean = (1 - weight) * self.means + weight * coins.means
        square = (1 - weight) * self.squares + weight * coins.squares
        return np.asarray(np.maximum(square - mean**2, 0) / shots)


class Estimator:
    """Turns the outcomes of one basis into values, whose means are shares of features.

    Parameters
    ----------
    observables, shares
        What to estimate, and the share that this basis gives of each of their ``paulis``.
    basis, taps
        The Pauli label of what is measured, and the bits that show its qubits.
    misreading
        Shape (tap, 2): the chance of misreading |0⟩ and |1⟩. Undoing it removes its bias, and
        widens the errors.
    products
        Whether each outcome times each outcome of the step before follows the other values.

    Attributes
    ----------
    levels
        Shape (tap, 2): what the outcomes 0 and 1 stand for.
    terms
        For each value, the weight of each of its Paulis and the numbers of that Pauli's taps.
    columns
        The feature of the reservoir that each value adds to.
    product_names
        The name of each value after those, such as ``IX*XI[-1]``.
    """

    def __init__(
        self,
        observables: ObservableSet,
        shares: Floats,
        basis: str,
        taps: Sequence[Tap],
        misreading: Floats | None = None,
        products: bool = False,
    ) -> None:
        self.taps = taps
        zero, one = np.zeros((2, len(taps), 1)) if misreading is None else misreading.T[..., None]
        signs = (np.array([1.0, -1.0]) - (one - zero)) / (1 - zero - one)
        self.levels = np.array([t.offset + t.gain * z for t, z in zip(taps, signs, strict=True)])
        share_of = {observables.paulis[at]: shares[at] for at in np.flatnonzero(shares)}
        tap_of = {(tap.read, tap.qubit): at for at, tap in enumerate(taps)}
        self.terms: list[list[tuple[float, list[int]]]] = []
        self.columns: list[int] = []
        for read in range(taps[0].read, taps[-1].read + 1):
            for column, pauli_sum in enumerate(observables.sums, read * len(observables)):
                if terms := [
                    (weight * share_of[pauli], [tap_of[read, qubit] for qubit in support(pauli)])
                    for pauli, weight in pauli_sum
                    if pauli in share_of
                ]:
                    self.terms.append(terms)
                    self.columns.append(column)
        self.product_names: list[str] = []
        if products and len(taps) <= MAX_PRODUCT_QUBITS and taps[-1].read == 0:
            axes = support(basis)
            labels = [pauli_label(len(basis), {t.qubit: axes[t.qubit]}) for t in taps]
            self.product_names = [f"{now}*{before}[-1]" for now, before in product(labels, labels)]

    def values(self, now: NDArray[Any], before: NDArray[Any]) -> Iterator[Floats]:
        """Yield each value, from the bits (tap, …) of a step and of the step before."""
        pairs = zip(self.levels, now, strict=True)
        factors = [zero + (one - zero) * bits for (zero, one), bits in pairs]
        for terms in self.terms:
            total = np.zeros(now.shape[1:])
            for weight, taps in terms:
                total += math.prod((factors[tap] for tap in taps), start=weight)
            yield total
        for later, earlier in product(now, before) if self.product_names else ():
            yield 1.0 - 2.0 * (later ^ earlier)

    def moments(self, bits: NDArray[np.uint8]) -> Moments:
        """The moments (row, step, value) of outcomes of shape (tap, row, shot, step)."""
        _, rows, shots, steps = bits.shape
        sums = np.zeros((2, rows, steps, len(self.terms) + len(self.product_names)))
        n_shots = max(1, _CHUNK // steps)
        n_rows = max(1, n_shots // shots)
        for row, shot in product(range(0, rows, n_rows), range(0, shots, n_shots)):
            own = slice(row, row + n_rows)
            now = bits[:, own, shot : shot + n_shots]
            before = np.pad(now[..., :-1], [(0, 0)] * 3 + [(1, 0)])
            for column, value in enumerate(self.values(now, before)):
                sums[0, own, :, column] += value.sum(axis=1)
                sums[1, own, :, column] += np.einsum("rst,rst->rt", value, value)
        return Moments(*(sums / shots))

    @cached_property
    def coins(self) -> Moments:
        """Each value's moments if every outcome is a tossed coin, with its Paulis independent."""
        first, second = self.levels.mean(axis=1), (self.levels**2).mean(axis=1)
        means, variances = np.zeros((2, len(self.terms) + len(self.product_names)))
        variances[len(self.terms) :] = 1
        for column, terms in enumerate(self.terms):
            for weight, taps in terms:
                mean = weight * first[taps].prod()
                means[column] += mean
                variances[column] += weight**2 * second[taps].prod() - mean**2
        return Moments(means, variances + means**2)


def basis_shares(bases: Sequence[str], paulis: Sequence[str]) -> Floats:
    """Shape (basis, Pauli): 1/k where a basis is one of k that measure a Pauli, and otherwise 0."""
    covers = coverage(bases, paulis)
    return np.asarray(covers / covers.sum(axis=0))


class Pooling:
    """Features from how often each outcome of each basis came up. Bit k of an outcome is tap k.

    There is one of ``estimators`` for each basis, and all have the same number of taps.
    """

    def __init__(self, estimators: Sequence[Estimator]) -> None:
        n = len(estimators[0].taps)
        bits = np.arange(2**n) >> np.arange(n)[:, None] & 1
        shape = len(estimators), max(len(estimator.terms) for estimator in estimators)
        # A basis with fewer values is padded with zeros, which may be added to any feature.
        values, columns = np.zeros((*shape, 2**n)), np.zeros(shape, int)
        for basis, estimator in enumerate(estimators):
            for row, value in enumerate(estimator.values(bits, bits)):
                values[basis, row], columns[basis, row] = value, estimator.columns[row]
        self._adding = eye_array(columns.max() + 1, format="csr")[:, columns.ravel()]
        # Taken about their mean over all outcomes, constant values have no error at all.
        centres = values.mean(axis=2, keepdims=True)
        self._constants, self._values = self._add_up(centres), values - centres
        self._squares = self._values**2
        self._coins = Moments(np.zeros(1), values.var(axis=2, keepdims=True))

    @staticmethod
    @lru_cache(maxsize=8)
    def of(observables: ObservableSet, bases: tuple[str, ...]) -> "Pooling":
        """For measuring every qubit itself, qubit q into bit q, in each of ``bases``."""
        pairs = zip(basis_shares(bases, observables.paulis), bases, strict=True)
        taps = direct_taps(len(bases[0]))
        return Pooling([Estimator(observables, shares, basis, taps) for shares, basis in pairs])

    def means(self, chances: Floats) -> Floats:
        """Features (time, feature) from the outcomes' chances, of shape (time, basis, outcome)."""
        return self._constants + self._add_up(self._values @ chances.transpose(1, 2, 0))

    def estimate(self, counts: Integers) -> tuple[Floats, Floats]:
        """Features and standard errors (time, feature) from counts (time, draw, basis, outcome).

        With several draws of paths or Paulis, the scatter between them holds both their own
        variance and the shots'. It is itself noisy, so the shots' variance is kept as a floor.
        """
        n_times, draws, *shape = counts.shape
        totals = counts.sum(axis=1).transpose(1, 2, 0)
        shots = totals.sum(axis=1, keepdims=True)
        shares = totals / shots
        moments = Moments(self._values @ shares, self._squares @ shares)
        variances = self._add_up(moments.variances(self._coins, shots))
        if draws > 1:
            by_draw = self.means((counts / counts.sum(axis=3, keepdims=True)).reshape(-1, *shape))
            scatter = by_draw.reshape(n_times, draws, -1).var(axis=1, ddof=1)
            variances = np.maximum(variances, scatter / draws)
        return self._constants + self._add_up(moments.means), np.sqrt(variances)

    def _add_up(self, parts: Floats) -> Floats:
        """Sum (basis, value, time) over the bases, to (time, feature)."""
        return np.asarray(self._adding @ parts.reshape(-1, parts.shape[2])).T
