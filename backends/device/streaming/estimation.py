"""Features and their standard errors from a stream's outcomes, shot by shot.

Nothing here grows as 2ⁿ, so a reservoir may be as wide as the chip.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qrc_circuits.backends.device.streaming.packing import Lane
from qrc_circuits.checks import Floats
from qrc_circuits.circuits.paths import Paths
from qrc_circuits.physics.bases import coverage
from qrc_circuits.physics.observables import ObservableSet
from qrc_circuits.physics.pauli_basis import pauli_label, support

MAX_PRODUCT_QUBITS = 3
"""Products of outcomes one step apart are taken on reservoirs with at most so many taps a step."""

_CHUNK = 2**19  # shots × steps


@dataclass(frozen=True)
class Moments:
    """Shape (row, step, column): the mean over the shots of a lane's values and their squares."""

    means: Floats
    squares: Floats


class LaneEstimator:
    """Turns the outcomes of one shot and step into values whose means are shares of features.

    Each Pauli is shared equally among the ``bases`` that measure it. ``misreading``, of shape
    (tap, 2), is undone. With ``products``, each outcome times each of the step before follows.

    Attributes
    ----------
    columns, reads
        The feature of the reservoir that each value adds to, and the number of its ``Read``.
    product_names
        The name of each value after those, such as ``IX*XI[-1]``.
    """

    def __init__(
        self,
        observables: ObservableSet,
        bases: Sequence[str],
        lane: Lane,
        misreading: Floats,
        products: bool,
    ) -> None:
        self.taps = taps = lane.taps
        zero, one = misreading.T[..., None]
        signs = (np.array([1.0, -1.0]) - (one - zero)) / (1 - zero - one)
        self._levels = np.array([t.offset + t.gain * z for t, z in zip(taps, signs, strict=True)])
        covers = coverage(bases, observables.paulis)
        shares = covers[list(bases).index(lane.basis)] / covers.sum(axis=0)
        share_of = dict(zip(observables.paulis, shares.tolist(), strict=True))
        tap_of = {(tap.read, tap.qubit): at for at, tap in enumerate(taps)}
        self._terms: list[list[tuple[float, list[int]]]] = []
        self.columns: list[int] = []
        self.reads: list[int] = []
        for column, (read, pauli_sum) in enumerate(
            product(range(taps[-1].read + 1), observables.sums)
        ):
            if terms := [
                (weight * share_of[pauli], [tap_of[read, qubit] for qubit in support(pauli)])
                for pauli, weight in pauli_sum
                if share_of[pauli]
            ]:
                self._terms.append(terms)
                self.columns.append(column)
                self.reads.append(read)
        self.product_names: list[str] = []
        if products and len(taps) <= MAX_PRODUCT_QUBITS and taps[-1].read == 0:
            axes = support(lane.basis)
            labels = [pauli_label(len(lane.basis), {t.qubit: axes[t.qubit]}) for t in taps]
            self.product_names = [f"{now}*{before}[-1]" for now, before in product(labels, labels)]

    def values(self, now: NDArray[Any], before: NDArray[Any]) -> Iterator[Floats]:
        """Yield each value, from the bits (tap, …) of a step and of the step before."""
        pairs = zip(self._levels, now, strict=True)
        factors = [zero + (one - zero) * bits for (zero, one), bits in pairs]
        for terms in self._terms:
            total = np.zeros(now.shape[1:])
            for weight, taps in terms:
                total += math.prod((factors[tap] for tap in taps), start=weight)
            yield total
        for later, earlier in product(now, before) if self.product_names else ():
            yield 1.0 - 2.0 * (later ^ earlier)

    def moments(self, bits: NDArray[np.uint8]) -> Moments:
        """From outcomes of shape (tap, row, shot, step)."""
        _, rows, shots, steps = bits.shape
        sums = np.zeros((2, rows, steps, len(self.columns) + len(self.product_names)))
        n_shots = max(1, _CHUNK // steps)
        n_rows = max(1, n_shots // shots)
        for row, shot in product(range(0, rows, n_rows), range(0, shots, n_shots)):
            own = slice(row, row + n_rows)
            now = bits[:, own, shot : shot + n_shots]
            before = np.pad(now[..., :-1], [(0, 0)] * 3 + [(1, 0)])
            for column, value in enumerate(self.values(now, before)):
                sums[0, own, :, column] += value.sum(axis=1)
                sums[1, own, :, column] += np.einsum("rst,rst->rt", value, value)
        return Moments(sums[0] / shots, sums[1] / shots)

    def variances(self, moments: Moments, shots: float) -> Floats:
        """The variance of each mean over so many shots."""
        # Two imagined shots of tossed coins keep a unanimous sample from claiming to be exact.
        mean, variance = self._coin_moments()
        weight = 2 / (shots + 2)
        first = (1 - weight) * moments.means + weight * mean
        second = (1 - weight) * moments.squares + weight * (variance + mean**2)
        return np.asarray(np.maximum(second - first**2, 0) / shots)

    def _coin_moments(self) -> Floats:
        first, second = self._levels.mean(axis=1), (self._levels**2).mean(axis=1)
        found = [
            (
                sum(w * first[taps].prod() for w, taps in terms),
                sum(w**2 * (second[taps].prod() - first[taps].prod() ** 2) for w, taps in terms),
            )
            for terms in self._terms
        ]
        return np.array(found + [(0.0, 1.0)] * len(self.product_names)).T

    def variance_bounds(self) -> Floats:
        """About the variance of one shot of each of ``columns``, whatever the state."""
        return np.asarray(self._coin_moments()[1, : len(self.columns)])


def over_visits(
    paths: Paths, span: range, means: Floats, variances: Floats
) -> tuple[Floats, Floats]:
    """Average (row, step, column) over the visits to each point of ``span``, with the variances.

    The scatter between visits holds the variance of both their paths and their shots. It is itself
    noisy, so the shots' variance is kept as a floor.
    """
    points = paths.times[paths.kept] - span.start
    visits = np.bincount(points, minlength=len(span))[:, None]

    def total(values: Floats) -> Floats:
        return np.column_stack([np.bincount(points, column, len(span)) for column in values.T])

    mean = total(means[paths.kept]) / visits
    scatter = total((means[paths.kept] - mean[points]) ** 2) / np.maximum(visits - 1, 1)
    return mean, np.maximum(total(variances[paths.kept]) / visits, scatter) / visits
