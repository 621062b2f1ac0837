"""Ridge regression that keeps the features' smallest directions. Every linear fit uses it."""

import numpy as np
import scipy

from qrc_circuits.checks import Floats, real_number

ALPHAS = 10.0 ** np.arange(-16, 2)


def fit_ridge(
    features: Floats, targets: Floats, alpha: float | None, validation_fraction: float = 0.2
) -> tuple[Floats, Floats, Floats]:
    """Return the weights (feature, target), the intercepts and each target's strength.

    ``targets`` has shape (time, target). ``alpha`` and ``validation_fraction`` are those of
    ``RidgeReadout``.
    """
    fraction = real_number("validation_fraction", validation_fraction, 0.01, 0.9)
    path = RidgePath(features.shape[1])
    if alpha is None:
        split = max(1, int(len(features) * (1 - fraction)))
        path = path.extended(features[:split], targets[:split])
        tail, truth = features[split:], targets[split:]
        fits = map(path.solve, ALPHAS)
        errors = np.array([((tail @ w + b - truth) ** 2).sum(axis=0) for w, b in fits])
        alphas = ALPHAS[::-1][errors[::-1].argmin(axis=0)]  # a tie goes to the stronger
        path = path.extended(tail, truth)
    else:
        alphas = np.full(targets.shape[1], real_number("alpha", alpha, 0))
        path = path.extended(features, targets)
    return *path.solve(alphas), alphas


def leave_one_out_alphas(features: Floats, targets: Floats) -> Floats:
    """For each target, the strength at which the other rows best predict each row.

    It validates on every row, so one odd stretch at the end cannot mislead it. That suits many
    noisy features, and needs noise in them: without any, a row's neighbours would give it away.
    """
    centred, wanted = features - features.mean(axis=0), targets - targets.mean(axis=0)
    norms = np.linalg.norm(centred, axis=0)
    varies = norms > 1e-13 * np.linalg.norm(features, axis=0).max()
    left, values, _ = np.linalg.svd(centred[:, varies] / norms[varies], full_matrices=False)
    left, values = left[:, values > 1e-12], values[values > 1e-12]
    projections, squares = left.T @ wanted, left**2
    unreached = np.maximum(1 - 1 / len(left) - squares.sum(axis=1), 0)
    unexplained, alphas, errors = wanted - left @ projections, 10.0 ** np.arange(1, -10, -0.5), []
    for ridge in alphas * values.max(initial=0) ** 2:
        shrunk = ridge / (values**2 + ridge)
        residuals = unexplained + left @ (shrunk[:, None] * projections)
        errors.append(((residuals / (unreached + squares @ shrunk)[:, None]) ** 2).sum(axis=0))
    return np.asarray(alphas[np.argmin(errors, axis=0)])


def least_squares(design: Floats, targets: Floats) -> Floats:
    """Weights of a few well-scaled regressors, without an intercept.

    The normal equations are many times quicker than a ``RidgePath``, and too coarse for features.
    """
    gram = design.T @ design
    # The lags of a smooth series are nearly dependent, and a constant covariate wholly so.
    ridge = 1e-11 * np.diag(gram) + 1e-14 * max(1, len(design))
    return np.asarray(np.linalg.solve(gram + np.diag(ridge), design.T @ targets), float)


class RidgePath:
    """Ridge solutions at any strength, on rows that can be added without revisiting old ones.

    It keeps the triangular factor of [1, features, targets], which holds all that least squares
    needs without squaring the condition number.
    """

    _BLOCK = 4096

    def __init__(self, n_features: int, factor: Floats | None = None) -> None:
        self._n_features = n_features
        self._factor = factor
        self._decomposition: tuple[Floats, Floats, Floats, Floats] | None = None

    def extended(self, features: Floats, targets: Floats) -> "RidgePath":
        """A new path with these rows added."""
        return self._with_rows(1.0, features, targets)

    def penalised(self, moves: Floats, target_moves: Floats) -> "RidgePath":
        """A new path that also keeps ``moves @ weights - target_moves`` small."""
        return self._with_rows(0.0, moves, target_moves)

    def solve(self, alpha: float | Floats) -> tuple[Floats, Floats]:
        """Weights (feature, target) and intercepts, at one relative strength or one per target."""
        if self._decomposition is None:
            self._decomposition = self._decompose()
        means, directions, values, projections = self._decomposition
        ridge = alpha * values.max(initial=0) ** 2
        weights = directions @ (values / (values**2 + ridge) * projections)
        return weights, means[self._n_features :] - means[: self._n_features] @ weights

    def _with_rows(self, constant: float, features: Floats, targets: Floats) -> "RidgePath":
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

    def _decompose(self) -> tuple[Floats, Floats, Floats, Floats]:
        assert self._factor is not None
        n = self._n_features
        # The first row holds the means, and the rest is the factor of the centred columns.
        means = self._factor[0, 1:] / self._factor[0, 0]
        centred, targets = self._factor[1:, 1 : 1 + n], self._factor[1:, 1 + n :]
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
