"""Information processing capacity (Dambre et al., 2012), by polynomial degree."""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import combinations_with_replacement, islice

import numpy as np
import scipy
from numpy.polynomial.legendre import legvander
from numpy.typing import ArrayLike

from qrc_circuits.analysis.capacity import aligned_rows
from qrc_circuits.checks import Floats, real_number, require_memory, whole_number

MAX_DEGREE = 12
MAX_TARGETS = 500_000
_BLOCK = 256


@dataclass(frozen=True, eq=False)
class ProcessingCapacity:
    """What a reservoir computes, sorted by how nonlinear it is.

    Attributes
    ----------
    by_degree
        The summed capacity for each degree. Entry 0, for constants, is zero.
    threshold
        A target counts only if its capacity exceeds this.
    rank
        The number of linearly independent features. ``total`` never exceeds it.
    """

    by_degree: Floats
    threshold: float
    rank: int

    @property
    def total(self) -> float:
        """The sum over degrees."""
        return min(float(self.by_degree.sum()), float(self.rank))  # guards the last bit only


def count_targets(max_degree: int, max_delay: int, n_channels: int = 1) -> int:
    """How many products ``processing_capacity`` tries. More than ``MAX_TARGETS`` is refused."""
    degree = whole_number("max_degree", max_degree, 1, MAX_DEGREE)
    count = math.comb((whole_number("max_delay", max_delay, 0) + 1) * n_channels + degree, degree)
    if count > MAX_TARGETS:
        raise ValueError(
            f"Degree {degree} with delays up to {max_delay:,} makes more than the limit of "
            f"{MAX_TARGETS:,} targets. Lower max_degree or max_delay."
        )
    return count - 1


def processing_capacity(
    features: ArrayLike,
    inputs: ArrayLike,
    *,
    max_degree: int = 3,
    max_delay: int = 25,
    washout: int = 1000,
    significance: float = 0.01,
) -> ProcessingCapacity:
    """Sum the capacities for products of Legendre polynomials of past inputs.

    A target's capacity is the share of its variance that lies in the span of the features, less
    the share expected by chance. The targets are orthogonal only in an endless run, so each one
    that counts is first made orthogonal to those counted before it. Bessel's inequality then
    keeps the total within the number of features at any length.

    Parameters
    ----------
    features
        Shape (time, feature).
    inputs
        Shape (time,) or (time, channel), independent and uniform in [0, 1].
    max_degree, max_delay
        The highest total degree and the longest delay of a target.
    washout
        Rows to drop, at least ``max_delay``.
    significance
        About the chance that any of the targets counts although the features are unrelated noise.
    """
    x, s = aligned_rows(features, "inputs", inputs)
    if s.min() < 0 or s.max() > 1:
        raise ValueError("The inputs must be uniform in [0, 1]; rescale them.")
    s = s.reshape(len(s), -1)
    n_targets = count_targets(max_degree, max_delay, s.shape[1])
    chance = real_number("significance", significance, 0, 1) / n_targets
    n = len(x) - whole_number("washout", washout, max_delay)
    if n < x.shape[1] + 2:
        raise ValueError(
            f"{x.shape[1]:,} features would fit any target on the {max(n, 0):,} rows after the "
            "washout. Run the reservoir for longer, or shorten the washout."
        )
    require_memory(8.0 * n * (4 * _BLOCK + 8 * x.shape[1]), "This capacity", "Use a shorter run.")
    basis = _span(x[washout:])
    rank = basis.shape[1]
    by_degree = np.zeros(max_degree + 1)
    if rank == 0:
        return ProcessingCapacity(by_degree, 0.0, 0)
    # Of a target unrelated to the features, the share in their span follows a Beta distribution.
    cutoff = float(scipy.special.betainccinv(rank / 2, (n - 1 - rank) / 2, chance))
    bias = rank / (n - 1)

    # One factor for each past input: its Legendre polynomials, as (power, time).
    polynomials = np.ascontiguousarray(legvander(2 * s - 1, max_degree).T)
    factors = [
        polynomials[:, channel, washout - delay : len(s) - delay]
        for delay in range(max_delay + 1)
        for channel in range(s.shape[1])
    ]
    counted = np.empty((0, n))  # the targets that count so far, orthonormal
    for degree in range(1, max_degree + 1):
        products = combinations_with_replacement(range(len(factors)), degree)
        while block := list(islice(products, _BLOCK)):
            targets = np.array(
                [math.prod(factors[i][power] for i, power in Counter(p).items()) for p in block]
            )
            targets -= targets.mean(axis=1, keepdims=True)
            captured = ((targets @ basis) ** 2).sum(axis=1)
            for target in targets[captured > cutoff * (targets**2).sum(axis=1)]:
                new = target - counted.T @ (counted @ target)
                if new @ new < 1e-8 * (target @ target):
                    continue
                new /= np.linalg.norm(new)
                share = float(((new @ basis) ** 2).sum())
                if share > cutoff:
                    counted = np.vstack([counted, new])
                    by_degree[degree] += (share - bias) / (1 - bias)
    return ProcessingCapacity(by_degree, (cutoff - bias) / (1 - bias), rank)


def _span(features: Floats) -> Floats:
    """Orthonormal columns that span the centred features, without what is only round-off."""
    sizes = np.linalg.norm(features, axis=0)
    scaled = (features - features.mean(axis=0)) / np.where(sizes > 0, sizes, 1)
    left, singular, _ = np.linalg.svd(scaled, full_matrices=False)
    return np.asarray(left[:, singular > 1e-13])
