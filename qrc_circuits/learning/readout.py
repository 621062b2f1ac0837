"""The default readouts: the ridge as a scikit-learn regressor, and as a classifier."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from qrc_circuits.checks import Floats
from qrc_circuits.learning.ridge import fit_ridge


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
        fit = fit_ridge(features, targets, self.alpha, self.validation_fraction)
        single = np.ndim(given) == 1
        self.coef_: Any = fit.weights[:, 0] if single else fit.weights.T
        self.intercept_: Any = fit.intercepts[0] if single else fit.intercepts
        self.alpha_ = fit.alphas
        return self

    def predict(self, X: ArrayLike) -> Floats:
        """Apply the readout."""
        check_is_fitted(self)
        features = validate_data(self, X, dtype=np.float64, reset=False)
        return np.asarray(features @ self.coef_.T + self.intercept_)


class RidgeLabels(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Fit a ridge to each class's indicator, 1 or 0, and predict the class that scores highest.

    ``alpha`` is as in ``RidgeReadout``, but ``None`` picks it by leaving out one row at a time.
    """

    def __init__(self, alpha: float | None = None) -> None:
        self.alpha = alpha

    def fit(self, X: Floats, y: ArrayLike) -> Self:
        """Fit on rows in any order."""
        self.classes_, numbers = np.unique(y, return_inverse=True)
        indicators = np.eye(len(self.classes_))[numbers]
        self.ridge_ = fit_ridge(X, indicators, self.alpha, leave_one_out=True)
        return self

    def predict(self, X: Floats) -> Any:
        """The label of each row."""
        return self.classes_[self.ridge_.predict(X).argmax(axis=1)]
