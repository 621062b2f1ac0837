"""The nonlinear classical rival of a device run: Gaussian kernel ridge regression on past inputs.

With x the last few inputs, and V the summed variance of its entries in training, it predicts

    y(x) = mean + Σ_i c_i k(x, x_i),   k(x, x') = exp(−γ ‖x − x'‖² / V),   c = (K + α)⁻¹ (y − mean).

A *window* holds a row's past, as (lag, channel), with the newest input last.
"""

from itertools import product

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist

from qrc_circuits.checks import Floats

LAGS = (3, 6, 12, 25, 51)
_GAMMAS = (0.003, 0.03, 0.3, 3.0)
_ALPHAS = (1e-9, 1e-6, 1e-3, 0.3)
# The work grows as the cube of the rows, so only the latest are used to choose and to fit.
_ROWS_TO_CHOOSE, _ROWS_TO_FIT = 1000, 3000


def predict_by_kernel(windows: Floats, targets: Floats, later: Floats) -> Floats:
    """Predict (time, target) from ``later`` windows, after training on ``windows``.

    The number of lags, γ and α are those with which the earlier rows best predict the last fifth.
    """
    recent, wanted = windows[-_ROWS_TO_CHOOSE:], targets[-_ROWS_TO_CHOOSE:]
    cut = 4 * len(recent) // 5
    errors: dict[tuple[int, float, float], float] = {}
    for lags, gamma in product(LAGS, _GAMMAS):
        found = _predictions(recent[:cut], wanted[:cut], recent[cut:], lags, gamma, _ALPHAS)
        misses = (found - wanted[cut:]) ** 2 / np.maximum(targets.var(axis=0), 1e-300)
        errors |= {(lags, gamma, a): miss.mean() for a, miss in zip(_ALPHAS, misses, strict=True)}
    lags, gamma, alpha = min(errors, key=errors.__getitem__)
    rows = slice(-_ROWS_TO_FIT, None)
    return np.asarray(_predictions(windows[rows], targets[rows], later, lags, gamma, (alpha,))[0])


def _predictions(
    windows: Floats,
    targets: Floats,
    later: Floats,
    lags: int,
    gamma: float,
    alphas: tuple[float, ...],
) -> Floats:
    """The predictions (α, time, target). Only a block of ``later`` is in memory at once."""
    known, mean = windows[:, -lags:].reshape(len(windows), -1), targets.mean(axis=0)
    gamma /= max(known.var(axis=0).sum(), 1e-12)

    def kernel_of(rows: Floats) -> Floats:
        return np.asarray(np.exp(-gamma * cdist(rows.reshape(len(rows), -1), known, "sqeuclidean")))

    kernel, identity = kernel_of(known), np.eye(len(known))
    weights = [cho_solve(cho_factor(kernel + a * identity), targets - mean) for a in alphas]
    blocks = np.split(later[:, -lags:], range(_ROWS_TO_CHOOSE, len(later), _ROWS_TO_CHOOSE))
    found = [kernel_of(block) @ weights for block in blocks]
    return np.asarray(mean + np.concatenate(found, axis=1))
