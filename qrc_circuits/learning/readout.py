"""The default readouts: the ridge as a scikit-learn regressor, and as a classifier."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import log_softmax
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

    A score s is a rough chance, which may lie outside [0, 1]. The calibrated chances are

        p ∝ exp(β s) · max(s, 0.01)^γ,

    which keeps the classes' order. β and γ are the likeliest for the scores that each row gets when
    it is left out, as its own fit would be too sure. With n rows, a label counts as n / (n + 1)
    certain, so they stay finite where no row is mistaken.
    """

    def __init__(self, alpha: float | None = None) -> None:
        self.alpha = alpha

    def fit(self, X: Floats, y: ArrayLike) -> Self:
        """Fit on rows in any order."""
        self.classes_, numbers = np.unique(y, return_inverse=True)
        indicators = np.eye(len(self.classes_))[numbers]
        self.ridge_ = fit_ridge(X, indicators, self.alpha, leave_one_out=True)
        terms = _terms(self.ridge_.left_out)
        chances = (len(X) * indicators + 1 / len(self.classes_)) / (len(X) + 1)
        self.calibration_ = minimize(
            lambda powers: -(chances * log_softmax(terms @ powers, axis=1)).mean(),
            x0=[1, 1],
            bounds=[(1e-6, None), (0, None)],  # At β = 0, classes could tie.
        ).x
        return self

    def decision_function(self, X: Floats) -> Any:
        """The log-chances (row, class) or, for two classes, the log-odds of the second."""
        logs = self._log_chances(X)
        return logs[:, 1] - logs[:, 0] if len(self.classes_) == 2 else logs

    def predict_proba(self, X: Floats) -> Any:
        """The chances (row, class)."""
        return np.exp(self._log_chances(X))

    def predict(self, X: Floats) -> Any:
        """The label of each row."""
        return self.classes_[self.ridge_.predict(X).argmax(axis=1)]

    def _log_chances(self, X: Floats) -> Any:
        return log_softmax(_terms(self.ridge_.predict(X)) @ self.calibration_, axis=1)


def _terms(scores: Any) -> Floats:
    """What β and γ multiply in the logarithm of a chance, along a new last axis."""
    return np.stack([scores, np.log(scores.clip(0.01))], axis=-1)
