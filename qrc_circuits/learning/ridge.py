"""Ridge regression that keeps the features' smallest directions.

With X the features, centred and each scaled to length 1, and σ the largest singular value of X,
the weights w minimise

    ‖X w − y‖² + α σ² ‖w‖².

The strength α is thus relative, and one grid serves features of any size and number. The intercept
is not penalised. Features are (time, feature), targets (time, target), weights (feature, target).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from qrc_circuits.checks import Floats, real_number
from qrc_circuits.learning.splits import first_held_out

ALPHAS = 10.0 ** np.arange(1, -17, -1)
"""The strengths that validation tries. The strongest is first, so that it wins a tie."""

# Leaving one out divides by 1 − leverage, which is as small as α. So it stops well above round-off.
# It validates on every row, and can tell half decades apart.
_LEAVE_ONE_OUT_ALPHAS = 10.0 ** np.arange(1, -10, -0.5)


@dataclass(frozen=True, eq=False)
class RidgeFit:
    """Weights for the features as they were given, and each target's intercept and strength.

    After a fit with ``leave_one_out``, ``left_out`` holds each row's prediction by the others.
    """

    weights: Floats
    intercepts: Floats
    alphas: Floats
    left_out: Floats | None = None

    def predict(self, features: Floats) -> Floats:
        """The predictions (time, target)."""
        return features @ self.weights + self.intercepts


def fit_ridge(
    features: Floats,
    targets: Floats,
    alpha: float | None = None,
    validation_fraction: float = 0.2,
    *,
    leave_one_out: bool = False,
) -> RidgeFit:
    """Fit on all rows, at the strength ``alpha`` or, with ``None``, at the best for each target.

    The best is that with which the earlier rows best predict the last ``validation_fraction``. With
    ``leave_one_out``, it is that with which the other rows best predict each row, so one odd
    stretch at the end cannot mislead it. That suits independent rows, and many noisy features. In a
    series without noise, a row's neighbours would give it away.

    Examples
    --------
    >>> x = np.arange(10.0)[:, None]
    >>> fit_ridge(x, 2 * x + 1).predict(np.array([[20.0]])).round(6)
    array([[41.]])
    """
    fraction = real_number("validation_fraction", validation_fraction, 0.01, 0.9)
    path = RidgePath(features.shape[1])
    alpha = None if alpha is None else real_number("alpha", alpha, 0)
    if leave_one_out:
        path = path.extended(features, targets)
        tried = _LEAVE_ONE_OUT_ALPHAS if alpha is None else np.array([alpha])
        misses = path.leave_one_out_errors(features, targets, tried.clip(_LEAVE_ONE_OUT_ALPHAS[-1]))
        best = (misses**2).sum(axis=1).argmin(axis=0)
        return RidgeFit(*path.solve(tried[best]), tried[best], targets - np.choose(best, misses))
    if alpha is not None:
        alphas = np.full(targets.shape[1], alpha)
        path = path.extended(features, targets)
    else:
        cut = first_held_out(len(features), fraction)
        path = path.extended(features[:cut], targets[:cut])
        tail, truth = features[cut:], targets[cut:]
        errors = [((tail @ w + b - truth) ** 2).sum(axis=0) for w, b in map(path.solve, ALPHAS)]
        alphas = ALPHAS[np.argmin(errors, axis=0)]
        path = path.extended(tail, truth)
    return RidgeFit(*path.solve(alphas), alphas)


def least_squares(
    design: Floats, targets: Floats, penalties: float | Floats | None = None
) -> Floats:
    """The w that minimises ‖design w − targets‖² + Σ penalties_i w_i², with no intercept.

    It solves the normal equations. That is many times quicker than a ``RidgePath``, and suits a few
    well-scaled regressors, but is too coarse for a reservoir's features. By default the penalties
    are only as large as keeps nearly dependent columns, such as a smooth series' lags, solvable.
    """
    gram = design.T @ design
    if penalties is None:
        penalties = 1e-11 * np.diag(gram) + 1e-14 * max(1, len(design))
    return np.asarray(np.linalg.solve(gram + penalties * np.eye(len(gram)), design.T @ targets))


class RidgePath:
    """Ridge solutions at any strength, on rows that can be added without revisiting old ones.

    It keeps R of the QR decomposition of [1, features, targets], which holds all that least squares
    needs without squaring the condition number. One SVD, X = U Σ Vᵀ, then serves every strength:

        w = V · Σ / (Σ² + α σ²) · Uᵀ y
    """

    _BLOCK = 4096

    def __init__(self, n_features: int, factor: Floats | None = None) -> None:
        self._n_features = n_features
        self._factor = factor

    def extended(self, features: Floats, targets: Floats) -> "RidgePath":
        """A new path with these rows added."""
        return self._with_rows(1.0, features, targets)

    def penalised(self, moves: Floats, target_moves: Floats) -> "RidgePath":
        """A new path that also keeps ``moves @ weights - target_moves`` small."""
        return self._with_rows(0.0, moves, target_moves)

    def solve(self, alpha: float | Floats) -> tuple[Floats, Floats]:
        """Weights and intercepts, at one strength or at one for each target."""
        means, directions, values, projections = self._decomposition
        ridge = alpha * values.max(initial=0) ** 2
        weights = directions @ (values / (values**2 + ridge) * projections)
        return weights, means[self._n_features :] - means[: self._n_features] @ weights

    def leave_one_out_errors(self, features: Floats, targets: Floats, alphas: Floats) -> Floats:
        """The errors (strength, row, target) if the other rows predict each row.

        The rows must be those of the path. A row's error is its residual over 1 − its leverage, so
        nothing is refitted.
        """
        means, directions, values, projections = self._decomposition
        scores = (features - means[: self._n_features]) @ directions  # U Σ
        centred, squares, errors = targets - means[self._n_features :], scores**2, []
        for ridge in alphas * values.max(initial=0) ** 2:
            residuals = centred - scores @ (values / (values**2 + ridge) * projections)
            leverages = 1 / len(features) + squares @ (1 / (values**2 + ridge))
            errors.append(residuals / (1 - leverages))
        return np.array(errors)

    def _with_rows(self, constant: float, features: Floats, targets: Floats) -> "RidgePath":
        """Stack rows [constant, features, targets] under R, a block at a time, and factor again."""
        factor = self._factor
        for start in range(0, len(features), self._BLOCK):
            rows = slice(start, start + self._BLOCK)
            constants = np.full(len(features[rows]), constant)
            block = np.column_stack([constants, features[rows], targets[rows]])
            if factor is not None:
                block = np.vstack([factor, block])
            # The recursive QR of dgeqrt is several times quicker than the usual one on tall blocks.
            packed = scipy.linalg.lapack.dgeqrt(min(32, *block.shape), block)[0]
            factor = np.triu(packed[: 1 + self._n_features])
        return RidgePath(self._n_features, factor)

    @cached_property
    def _decomposition(self) -> tuple[Floats, Floats, Floats, Floats]:
        """The columns' means, V for the unscaled features, Σ as a column, and Uᵀ y."""
        assert self._factor is not None
        n = self._n_features
        # The first row holds the means, and the rest is the factor of the centred columns.
        means = self._factor[0, 1:] / self._factor[0, 0]
        centred, targets = np.hsplit(self._factor[1:, 1:], [n])
        norms = np.linalg.norm(centred, axis=0)
        # A column that varies only by round-off must not be scaled up into a feature.
        sizes = np.hypot(norms, self._factor[0, 1 : 1 + n])
        varies = norms > 1e-13 * sizes.max(initial=0)
        scales = np.where(varies, norms, np.inf)
        left, values, right = scipy.linalg.svd(
            centred / scales, full_matrices=False, check_finite=False
        )
        kept = values > 1e-14 * values.max(initial=0)
        return means, right[kept].T / scales[:, None], values[kept, None], left[:, kept].T @ targets
