"""A channel E(s) as a Chebyshev series in the input, so that a step is one dense product.

E(s) is a sum of oscillations exp(iωs) with ω up to a known bound, so its series converges to
round-off after a few more terms than ω times half the range.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TypeAlias

import numpy as np
import psutil
from scipy.special import jv

from qrc_circuits.backends.kernel.compiling import aligned_copy
from qrc_circuits.backends.kernel.maps import in_strips
from qrc_circuits.backends.kernel.simd import BLOCK
from qrc_circuits.checks import Floats, Integers

Limits: TypeAlias = tuple[float, float]

RANGES = ((0.0, 1.0), (-3.0, 4.0))
"""The inputs that the first and the second series cover. The second is fitted on first use."""

_MAX_NODES = 400  # past this, summing the series costs more than applying the operations directly
_MAX_BYTES = 2**28
_MAX_CHANNELS = 8
_TOLERANCE = 1e-14


@dataclass(frozen=True, eq=False)
class ChebyshevSeries:
    """Σ_k terms[k] Π_m T_{orders[k, m]}(x_m), where x runs from −1 to 1 as s does over ``limits``.

    ``terms`` holds the transposed matrices in strips, as (block, term, 16) so that they are
    read in order. ``orders`` is (term, input channel).
    """

    terms: Floats
    orders: Integers
    limits: Limits

    def basis(self, inputs: Floats) -> Floats:
        """The polynomials at each input, of shape (step, term). It is held to the ``limits``."""
        low, high = self.limits
        x = (2 * np.minimum(np.maximum(inputs, low), high) - (low + high)) / (high - low)
        return np.asarray(np.cos(np.arccos(x)[:, None, :] * self.orders).prod(axis=2))


def count_nodes(width: int, frequencies: Floats, limits: Limits) -> list[int] | None:
    """How many nodes each channel needs for round-off, unless that is too many to pay or hold."""
    reaches = frequencies * (limits[1] - limits[0]) / 2
    if reaches.max() > _MAX_NODES / 2 or len(reaches) > _MAX_CHANNELS:
        return None
    # The coefficients of exp(iωx) on [−1, 1] are the Bessel functions J_k(ω).
    orders = np.arange(min(_MAX_NODES + 1, 2 * int(reaches.max()) + 40))
    counts = [1 + int(orders[np.abs(jv(orders, r)) > _TOLERANCE / 10].max()) for r in reaches]
    n_bytes = 8 * width**2 * math.prod(counts)
    if math.prod(counts) > _MAX_NODES or n_bytes > _MAX_BYTES:
        return None
    return counts


def fit_series(
    matrix: Callable[[Floats], Floats],
    width: int,
    counts: Sequence[int],
    limits: Limits,
) -> ChebyshevSeries | None:
    """Interpolate ``matrix`` at so many nodes per channel, if there is the memory to build it."""
    if 32 * width**2 * math.prod(counts) > psutil.virtual_memory().available:
        return None
    low, high = limits
    angles = [np.pi * (np.arange(count) + 0.5) / count for count in counts]
    values = (low + (high - low) * (1 + np.cos(node)) / 2 for node in product(*angles))
    terms = np.array([in_strips(matrix(value).T) for value in values]).reshape(*counts, -1)
    # A cosine transform along each channel takes the values at the nodes to the coefficients.
    for axis, (count, nodes) in enumerate(zip(counts, angles, strict=True)):
        transform = np.cos(np.outer(np.arange(count), nodes)) * 2 / count
        transform[0] /= 2
        terms = np.moveaxis(np.tensordot(transform, terms, (1, axis)), 0, axis)
    kept = np.abs(terms).max(axis=-1) > _TOLERANCE
    blocks = terms[kept].reshape(kept.sum(), -1, BLOCK)
    return ChebyshevSeries(aligned_copy(blocks.swapaxes(0, 1)), np.argwhere(kept), limits)
