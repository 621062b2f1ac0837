"""E(s) as a Chebyshev series in the input, so that a step needs no exponential."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
import psutil
from scipy.special import jv

from qrc_circuits.backends.kernel.loops import aligned
from qrc_circuits.backends.kernel.simd import AVX512, LANES
from qrc_circuits.checks import Floats, Integers

_MAX_NODES = 400  # past this, summing the series costs more than applying the drive directly
_MAX_BYTES = 2**28
_MAX_CHANNELS = 8
_TOLERANCE = 1e-14


@dataclass(frozen=True)
class Series:
    """Σ_k terms[k] Π_m T_{orders[k, m]}(2 s_m − 1), for inputs in [0, 1].

    ``terms`` holds the transposed matrices, as (block, term, lane) so that they stream in order.
    """

    terms: Floats
    orders: Integers

    def basis(self, inputs: Floats) -> Floats:
        """The polynomials at each input, of shape (time, term)."""
        angles = np.arccos(np.minimum(np.maximum(2 * inputs - 1, -1), 1))
        return np.asarray(np.cos(angles[:, None, :] * self.orders).prod(axis=2))


def interleave(matrices: Floats) -> Floats:
    """Lay out matrices as the ``terms`` of a series.

    Their sum then comes out as its product wants it: in strips of columns, or whole for BLAS.
    """
    count, width = matrices.shape[:2]
    strips = matrices.reshape(count, -1, min(width, LANES) if AVX512 else width, width)
    blocks = strips.swapaxes(2, 3).reshape(count, -1, LANES)
    terms = aligned(blocks.size).reshape(-1, count, LANES)
    terms[:] = blocks.swapaxes(0, 1)
    return terms


def fit_series(
    matrix: Callable[[Floats], Floats], width: int, frequencies: Floats
) -> Series | None:
    """Interpolate ``matrix`` to round-off, unless that takes too many terms to pay or to hold."""
    # The coefficients of exp(iωs) on [0, 1] are the Bessel functions J_k(ω/2).
    if frequencies.max() > _MAX_NODES or len(frequencies) > _MAX_CHANNELS:
        return None
    orders = np.arange(_MAX_NODES + 1)
    counts = [
        1 + int(orders[np.abs(jv(orders, frequency / 2)) > _TOLERANCE / 10].max())
        for frequency in frequencies
    ]
    n_bytes = 8 * width**2 * math.prod(counts)
    if math.prod(counts) > _MAX_NODES or n_bytes > _MAX_BYTES:
        return None
    if 4 * n_bytes > psutil.virtual_memory().available:  # what building it takes
        return None
    angles = [np.pi * (np.arange(count) + 0.5) / count for count in counts]
    terms = np.array([matrix((1 + np.cos(node)) / 2) for node in product(*angles)])
    shape = terms.shape[1:]
    terms = terms.reshape(*counts, -1)
    for axis, (count, nodes) in enumerate(zip(counts, angles, strict=True)):
        transform = np.cos(np.outer(orders[:count], nodes)) * 2 / count
        transform[0] /= 2
        terms = np.moveaxis(np.tensordot(transform, terms, (1, axis)), 0, axis)
    kept = np.abs(terms).max(axis=-1) > _TOLERANCE
    return Series(interleave(terms[kept].reshape(-1, *shape)), np.argwhere(kept))
