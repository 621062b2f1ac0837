"""The default readout: ridge regression that keeps the features' smallest directions."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import lapack, svd
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from qrc_circuits.checks import Floats, real_number

ALPHAS = 10.0 ** np.arange(-16, 2)


class RidgeReadout(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Ridge regression on standardised features, solved by SVD.

    Reservoir features have condition numbers near 1e8. Normal equations lose the small directions
    to round-off, and scikit-learn's ``LinearRegression`` drops them by default.

    Parameters
    ----------
    alpha
        The ridge strength, relative to the largest squared singular value. 0 is plain least
        squares. ``None`` picks it for each target on the last rows, then refits on all rows.
    validation_fraction
        The share of the rows in that validation tail.

    Attributes
    ----------
    coef_, intercept_
        As in scikit-learn's linear models, for the features as they were given.
    alpha_
        The strength used for each target.
    """

    def __init__(self, alpha: float | None = None, validation_fraction: float = 0.2) -> None:
        self.alpha = alpha
        self.validation_fraction = validation_fraction

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit on rows in time order."""
        features, given = validate_data(
            self, X, y, dtype=np.float64, multi_output=True, y_numeric=True
        )
        targets = np.asarray(given, dtype=float).reshape(len(features), -1)
        fraction = real_number("validation_fraction", self.validation_fraction, 0.01, 0.9)
        path = RidgePath(features.shape[1])
        if self.alpha is None:
            split = max(1, int(len(features) * (1 - fraction)))
            path = path.extended(features[:split], targets[:split])
            tail, truth = features[split:], targets[split:]
            fits = (path.solve(alpha) for alpha in ALPHAS)
            errors = np.array([((tail @ w + b - truth) ** 2).sum(axis=0) for w, b in fits])
            self.alpha_ = ALPHAS[::-1][errors[::-1].argmin(axis=0)]  # a tie goes to the stronger
            path = path.extended(tail, truth)
        else:
            self.alpha_ = np.full(targets.shape[1], real_number("alpha", self.alpha, 0))
            path = path.extended(features, targets)
        weights, intercept = path.solve(self.alpha_)
        single = np.ndim(given) == 1
        self.coef_: Any = weights[:, 0] if single else weights.T
        self.intercept_: Any = intercept[0] if single else intercept
        return self

    def predict(self, X: ArrayLike) -> Floats:
        """Apply the readout."""
        check_is_fitted(self)
        features = validate_data(self, X, dtype=np.float64, reset=False)
        return np.asarray(features @ self.coef_.T + self.intercept_)


class RidgePath:
    """Ridge solutions at any strength, on rows that can be added without revisiting old ones.

    It keeps the triangular factor of [1, features, targets], which holds all that least squares
    needs without squaring the condition number.
    """

    _BLOCK = 4096

    def __init__(self, n_features: int, factor: Floats | None = None, n_rows: int = 0) -> None:
        self._n_features = n_features
        self._factor = factor
        self._n_rows = n_rows
        self._decomposition: tuple[Floats, Floats, Floats, Floats] | None = None

    def extended(self, features: Floats, targets: Floats) -> "RidgePath":
        """A new path with these rows added."""
        factor = self._factor
        for start in range(0, len(features), self._BLOCK):
            rows = slice(start, start + self._BLOCK)
            block = np.column_stack([np.ones(len(features[rows])), features[rows], targets[rows]])
            if factor is not None:
                block = np.vstack([factor, block])
            # The recursive QR of dgeqrt is several times quicker than the usual one on tall blocks.
            packed = lapack.dgeqrt(min(32, *block.shape), block)[0]
            factor = np.triu(packed[: 1 + self._n_features])
        return RidgePath(self._n_features, factor, self._n_rows + len(features))

    def solve(self, alpha: float | Floats) -> tuple[Floats, Floats]:
        """Weights (feature, target) and intercepts, at one relative strength or one per target."""
        if self._decomposition is None:
            self._decomposition = self._decompose()
        means, directions, values, projections = self._decomposition
        ridge = alpha * values.max(initial=0) ** 2
        weights = directions @ (values / (values**2 + ridge) * projections)
        return weights, means[self._n_features :] - means[: self._n_features] @ weights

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
        left, values, right = svd(centred / scales, full_matrices=False, check_finite=False)
        kept = values > 1e-14 * values.max(initial=0)
        return means, right[kept].T / scales[:, None], values[kept, None], left[:, kept].T @ targets
