"""Filtering: telling measurement noise from dynamics, where one row alone predicts the next.

If the observed rows are off by e, a prediction with the slopes J errs by

    r_t = e_t − J_t e_{t−1} + w_t,

where w is the model's own fault. So errors of neighbouring rows are correlated, and their
covariance is a band. Its Cholesky factor is an extended Kalman filter, linearised at the
observations. Least squares weighted by it learns the dynamics far better than plain least squares,
which takes the noise in its inputs for signal.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from qrc_circuits.checks import Floats, Integers
from qrc_circuits.learning.ridge import least_squares

_OUTLIER = 4.0  # standard deviations of an error, beyond which the model is blamed


@dataclass(frozen=True, eq=False)
class NoiseLevels:
    """Standard deviations by target: of the measurements, and of the model's fault in one step."""

    measurement: Floats
    model: Floats


class ErrorCovariance:
    """The covariance of ``errors`` (row, target), given ``slopes`` (row, target, earlier target).

    Those of ``rows`` that are neighbours in the stack share a measurement.
    """

    def __init__(self, errors: Floats, slopes: Floats, rows: Integers, levels: NoiseLevels) -> None:
        n = errors.shape[1]
        variance = levels.measurement**2
        follows = np.diff(rows, prepend=-1)[:, None] == 1
        self._errors = errors
        self._slopes = slopes
        self._follows = follows
        self._variance = variance
        carried = slopes * variance
        expected = variance + (carried * slopes).sum(axis=2)
        fault = levels.model**2 + np.maximum(errors**2 - _OUTLIER**2 * expected, 0)
        # Each row's own block stands on that with the next row, and on zeros.
        blocks = np.zeros((len(errors), 3 * n, n))
        blocks[:, :n] = carried @ slopes.mT + (variance + fault)[..., None] * np.eye(n)
        blocks[:-1, n : 2 * n] = -(carried * follows[..., None])[1:]
        band = [blocks.diagonal(-k, 1, 2).ravel() for k in range(2 * n)]
        self._factor = scipy.linalg.cholesky_banded(band, lower=True)

    def whiten(self, columns: Floats) -> Floats:
        """Columns with an entry per row and target, mixed so that the errors would be white."""
        return np.asarray(scipy.linalg.lapack.dtbtrs(self._factor, columns, uplo="L")[0])

    def noise_so_far(self) -> Floats:
        """The likeliest measurement noise of each row, given it and the rows above it."""
        n = len(self._variance)
        own_blocks = self._factor * (
            np.arange(2 * n)[:, None] + np.arange(self._errors.size) % n < n
        )
        surprises = self.whiten(self._errors.reshape(-1, 1))
        pulls = scipy.linalg.lapack.dtbtrs(own_blocks, surprises, uplo="L", trans="T")[0]
        return np.asarray(pulls.reshape(-1, n) * self._variance)

    def noise_of_inputs(self) -> Floats:
        """The likeliest measurement noise of what each row was predicted from, given all rows."""
        pulls = scipy.linalg.cho_solve_banded((self._factor, True), self._errors.ravel())
        pulls = pulls.reshape(self._errors.shape)
        above = np.roll(pulls, 1, axis=0) * self._follows
        return np.asarray((above - np.einsum("tij,ti->tj", self._slopes, pulls)) * self._variance)


def looks_measured(errors: Floats) -> bool:
    """Whether one-step errors tend to undo the one before, as those of measurement noise do."""
    products = errors[1:] * errors[:-1]
    return bool((products < 0).sum() > 0.55 * np.isfinite(products).sum())


def fit_through_noise(
    columns: Floats,
    column_slopes: Floats,
    targets: Floats,
    known_slopes: Floats,
    rows: Integers,
    slacks: Sequence[float],
) -> Iterator[tuple[Floats, NoiseLevels]]:
    """Weights of ``columns`` for ``targets``, by one Gauss-Newton step for each of ``slacks``.

    A slack is the model's fault as a share of the measurement noise. They should fall, so that each
    step starts near its answer. ``column_slopes`` is (row, column, earlier target), and
    ``known_slopes`` are those of the prediction that left ``targets`` as its errors. Columns are
    scaled so that a weight is expected to be about as large as its target.
    """
    n_rows, n = targets.shape
    size = columns.shape[1]
    spread = targets.std(axis=0) + 1e-12
    weights = least_squares(columns, targets, 1.0)
    noise = _deviation(targets - columns @ weights) / np.sqrt(2)
    for slack in slacks:
        errors = targets - columns @ weights
        slopes = known_slopes + weights.T @ column_slopes
        covariance = ErrorCovariance(errors, slopes, rows, NoiseLevels(noise, slack * noise))
        input_noise = covariance.noise_of_inputs()
        moves = np.einsum("tmj,tj->tm", column_slopes, input_noise)
        # The targets' errors are correlated, so all their weights are found at once.
        system = np.zeros((n * size + 1, n_rows, n))
        for k in range(n):
            system[k * size : (k + 1) * size, :, k] = (columns - moves).T
        system[-1] = targets - moves @ weights
        white = covariance.whiten(system.reshape(len(system), -1).T)
        weights = least_squares(white[:, :-1], white[:, -1], np.repeat(spread**-2, size))
        weights = weights.reshape(n, size).T
        noise = _deviation(input_noise)
        yield weights, NoiseLevels(noise, slack * noise)


def _deviation(values: Floats) -> Floats:
    """The standard deviation of each column about 0, if it is normal but for outliers."""
    return np.asarray(1.48 * np.median(np.abs(values), axis=0) + 1e-7)
