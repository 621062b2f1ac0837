"""The error that a linear readout can expect under shot noise, and its gradient.

Each feature is the mean of S shots of ±1, so its noise has the variance N = (1 − feature²) / S.
With C the covariance of the exact features over T rows, and b their covariance with a target of
variance 1, the best weights are w = (C + N)⁻¹ b. The loss is

    log (1 − bᵀ w) − 2 log (1 − d / T),    d = Tr (C + N)⁻¹ C.

The second term charges for the d directions that the readout uses, as generalised cross-validation
does. Nothing is sampled, and the noise of different features is taken to be independent.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qrc_circuits.checks import Floats
from qrc_circuits.learning.splits import first_held_out, resolve_washout

MIN_ROWS = 30
VALIDATION_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class Score:
    """How well some features serve a ``Goal``.

    Attributes
    ----------
    loss, gradients
        The loss, and its derivative by each of the arrays of features.
    validation
        The ``typical_error`` to expect in the rows after the fitted ones, or else exp(loss).
    weights, inverse
        w, of shape (feature, target), and (C + N)⁻¹.
    """

    loss: float
    gradients: list[Floats]
    validation: float
    weights: Floats
    inverse: Floats


@dataclass(frozen=True, eq=False)
class Goal:
    """Standardised targets (time, target). Rows ``start:stop`` are fitted; later ones validate."""

    targets: Floats
    start: int
    stop: int

    @classmethod
    def of(cls, inputs: Floats, targets: Floats) -> "Goal":
        """Check a task, and set aside a washout and the last fifth of the rest."""
        washout = resolve_washout("auto", len(targets), 0)
        if len(targets) < washout + MIN_ROWS:
            raise ValueError(
                f"Tailoring needs {MIN_ROWS} training rows after the washout, as it validates on a "
                f"fifth of them, and has {len(targets) - washout}. Give a longer series."
            )
        stop = washout + first_held_out(len(targets) - washout, VALIDATION_SHARE)
        if not (
            np.ptp(targets[washout:stop], axis=0).all() and np.ptp(inputs[:stop], axis=0).any()
        ):
            raise ValueError(
                "A target, or every input, is constant in the rows to be fitted, so there is "
                "nothing to tailor to. Check the columns, or leave the reservoirs untailored, as "
                "the preset 'stream' does."
            )
        used = targets[washout:]
        return cls((targets - used.mean(axis=0)) / used.std(axis=0), washout, stop)

    def score(self, arrays: Sequence[Floats], shots: float | Floats) -> Score:
        """Score arrays (time, feature) of exact features in [−1, 1], read with so many shots."""
        features, fitted = np.hstack(arrays), slice(self.start, self.stop)
        means = features[fitted].mean(axis=0)
        centred, targets = features - means, self.targets - self.targets[fitted].mean(axis=0)
        x, y = centred[fitted], targets[fitted]
        rows, covariance = len(x), x.T @ x / len(x)
        # As in the estimator of a device, a unanimous feature does not count as exact.
        noise = (1 + 2 / shots - means**2 - covariance.diagonal()) / shots
        inverse = np.linalg.inv(covariance + np.diag(noise))
        weights = inverse @ (x.T @ y / rows)
        residuals, powers = targets - centred @ weights, np.mean(weights**2, axis=1)
        error = np.mean(residuals[fitted] ** 2) + noise @ powers
        unused = rows - len(noise) + noise @ inverse.diagonal()  # T − d

        scaled = inverse * np.sqrt(noise)
        sandwich = scaled @ scaled.T
        by_noise = powers / error + 2 * (sandwich - inverse).diagonal() / unused
        gradient = np.zeros_like(features)
        gradient[fitted] = (2 / rows) * (
            x @ (sandwich * (2 / unused))
            - residuals[fitted] @ (weights.T / (error * y.shape[1]))
            - features[fitted] * (by_noise / shots)
        )
        expected, later = error / (unused / rows) ** 2, residuals[self.stop :]
        validation = typical_error(later, noise @ powers) if later.size else expected
        gradients = np.hsplit(gradient, np.cumsum([own.shape[1] for own in arrays[:-1]], dtype=int))
        return Score(np.log(expected), gradients, validation, weights, inverse)


def typical_error(residuals: Floats, noise: float = 0.0) -> float:
    """The geometric mean of the rows' squared errors, from residuals (time, target) and a variance.

    Their plain mean is often decided by a few rare events, which say little about the rest.
    """
    return float(np.exp(np.mean(np.log(np.mean(residuals**2, axis=1) + noise))))
