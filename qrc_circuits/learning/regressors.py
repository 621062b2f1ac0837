"""Fitting either the default ridge or any scikit-learn regressor as a readout.

scikit-learn is slow to import, so only a regressor of the user's own brings it in.
"""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import numpy as np

from qrc_circuits.checks import Floats
from qrc_circuits.learning.ridge import fit_ridge

_Estimator = TypeVar("_Estimator")


class Regressor(Protocol):
    """A scikit-learn regressor."""

    def fit(self, X: Any, y: Any) -> Any:
        """Learn ``y`` from the rows of ``X``."""

    def predict(self, X: Any) -> Any:
        """Predict for each row of ``X``."""


def fit_readout(
    features: Floats, targets: Floats, alpha: float | None, readout: Regressor | None = None
) -> Callable[[Floats], Floats]:
    """Fit ``targets`` (time, target), and return the function from features to predictions.

    ``readout`` is left unfitted. Without one, ``alpha`` is the strength of ``RidgeReadout``.
    """
    if readout is None:
        return fit_ridge(features, targets, alpha).predict

    from sklearn.multioutput import MultiOutputRegressor

    fitted = MultiOutputRegressor(readout).fit(features, targets)
    return lambda rows: np.asarray(fitted.predict(rows), dtype=float)


def seeded_readout(readout: _Estimator, rng: np.random.Generator) -> _Estimator:
    """An unfitted copy of ``readout``, with every unset ``random_state`` drawn from ``rng``."""
    from sklearn.base import clone

    if isinstance(readout, type) or not hasattr(readout, "predict"):
        raise ValueError(f"readout must be a scikit-learn estimator, as Ridge(); got {readout!r}.")
    copy = clone(readout)
    unset = [k for k, v in copy.get_params().items() if k.endswith("random_state") and v is None]
    seeded: _Estimator = copy.set_params(**{name: int(rng.integers(2**31)) for name in unset})
    return seeded
