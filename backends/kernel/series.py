"""A channel E(s) as a Chebyshev series in the input, so that a step is one dense product.

E(s) is a sum of oscillations exp(iωs) with ω up to a known bound, so its series converges to
round-off after a few more terms than ω times half the range.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import psutil
from numpy.polynomial.chebyshev import chebpts1
from scipy.fft import dctn
from scipy.special import jv

from qrc_circuits.backends.kernel.compiling import aligned_copy
from qrc_circuits.backends.kernel.maps import in_strips
from qrc_circuits.checks import Floats, Integers

REACHES = np.array([0.5, 3.5])
"""How far from 1/2 the inputs of each series may lie: in [0, 1], and in [−3, 4]."""

APART = len(REACHES)
"""A step's route is the number of its series, or this if it has none."""

MAX_NODES = 400
"""Past this many, summing a series costs more than applying the operations directly."""

_TOLERANCE = 1e-14


@dataclass(frozen=True, eq=False)
class ChebyshevSeries:
    """Σ_k terms[k] Π_m T_{orders[m, k]}(x_m), where x = (s − 1/2) / ``reach``.

    ``terms`` is a matrix in strips. Its row k is a transposed matrix, itself in strips.
    ``orders`` is (input channel, term).
    """

    terms: Floats
    orders: Integers
    reach: float

    def basis(self, inputs: Floats) -> Floats:
        """The polynomials at each input, of shape (step, term). It is held to the ``reach``."""
        x = np.minimum(np.maximum((inputs - 0.5) / self.reach, -1), 1)
        return np.ascontiguousarray(np.cos(np.arccos(x)[:, :, None] * self.orders).prod(axis=1))


def count_nodes(frequencies: Floats) -> list[int]:
    """How many nodes each channel needs for round-off, or else more than ``MAX_NODES``.

    The ``frequencies`` are those in x. The coefficients of exp(iωx) on [−1, 1] are the Bessel
    functions J_k(ω).
    """
    if frequencies.max() > MAX_NODES:
        return [2 * MAX_NODES]
    orders = np.arange(2 * int(frequencies.max()) + 40)
    return [1 + int(orders[np.abs(jv(orders, w)) > _TOLERANCE / 10].max()) for w in frequencies]


def fit_series(
    matrix: Callable[[Floats], Floats], n_qubits: int, counts: Sequence[int], reach: float
) -> ChebyshevSeries | None:
    """Interpolate ``matrix`` at so many nodes per channel, if there is the memory to build it."""
    if 32 * 16**n_qubits * math.prod(counts) > psutil.virtual_memory().available:
        return None
    nodes = product(*(0.5 - reach * chebpts1(count) for count in counts))
    values = np.array([in_strips(matrix(np.array(node)).T) for node in nodes])
    # A cosine transform along each channel takes the values at the nodes to the coefficients.
    terms = dctn(
        values.reshape(*counts, -1), axes=range(len(counts)), norm="forward", overwrite_x=True
    )
    terms *= 2.0 ** np.count_nonzero(np.indices(counts), axis=0)[..., None]
    kept = np.abs(terms).max(axis=-1) > _TOLERANCE
    return ChebyshevSeries(aligned_copy(in_strips(terms[kept])), np.array(kept.nonzero()), reach)
