"""Fitting a readout of the features beside the linear part, so that its closed loop is stable.

A closed loop feeds its own errors back in. So the ridge is also charged for how far a prediction
moves when the earlier values are disturbed. With the features and regressors X, the linear part's
errors y, and the responses ΔX and Δy of both to a small disturbance, the weights minimise

    ‖X w − y‖² + α σ² ‖w‖² + noise² ‖ΔX w − Δy‖²

That is the average over all training noise of that size, from a single further run (Wikner et al.,
Neural Networks 170, 2024). ``filtering.py`` has the other way to fit a readout.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.multioutput import MultiOutputRegressor
from sklearn.utils import get_tags

from qrc_circuits.checks import Floats, Integers
from qrc_circuits.forecasting.backtest import SplitStack
from qrc_circuits.forecasting.encoding import EncodedStack
from qrc_circuits.forecasting.features import Dynamics, Trace, features_alone, trace
from qrc_circuits.forecasting.filtering import fit_through_noise
from qrc_circuits.forecasting.prediction import LinearForm, Predictor, fit_linear, with_slopes
from qrc_circuits.learning.ridge import RidgePath

_NUDGE = 1e-4  # of the training range: small enough to be linear, and far above round-off
# A fit through noise solves for all targets at once, so it takes few rows and principal components.
_FILTERED_ROWS, _COMPONENTS = 4000, 110
_FEATURE_WEIGHT, _REGRESSOR_WEIGHT = 0.3, 3.0  # expected of a standardised one, in linear errors


@dataclass(frozen=True, eq=False)
class Response:
    """How the features, the regressors and the targets of ``rows`` move per unit of input noise."""

    rows: Integers
    features: Floats
    design: Floats
    targets: Floats

    @classmethod
    def measure(
        cls, data: SplitStack, linear_form: LinearForm, dynamics: Dynamics, run: Trace
    ) -> "Response":
        """Repeat ``run`` on slightly disturbed values."""
        clean = data.encoded(linear_form)
        nudges = np.random.default_rng(0).normal(0, _NUDGE, clean.warped.shape)
        nudged = clean.nudged(nudges)
        features = trace(dynamics, nudged, run.first, data.end).features - run.features
        warm = data.stack.rows(run.first + data.washout, data.end)
        rows = np.intersect1d(data.fit_rows(linear_form, data.end), warm)
        design = linear_form.design_at(nudged, rows) - linear_form.design_at(clean, rows)
        targets = clean.carried(nudges)
        return cls(rows, features[rows] / _NUDGE, design / _NUDGE, targets[rows] / _NUDGE)


class ReadoutFitter:
    """Fits the linear part on the rows before position ``end``, and then readouts of its errors."""

    def __init__(
        self,
        data: SplitStack,
        linear_form: LinearForm,
        features: Floats,
        end: Integers,
        most_rows: int | None = None,
    ) -> None:
        rows = data.fit_rows(linear_form, end, most_rows)
        self._data = data
        self._end = end
        self._features = features[rows]
        self._linear, self._design, self._errors = fit_linear(
            linear_form, data.encoded(linear_form), rows
        )
        self._paths: dict[float, RidgePath] = {}  # by noise
        self._compressed: Floats | None = None

    def ridge(self, alpha: float, noise: float = 0.0, response: Any = None) -> Predictor:
        """A ridge of strength ``alpha``, that resists ``noise`` as a share of the range."""
        if len(self._errors) < 2:
            return self._linear
        paths = self._paths
        if not paths:
            columns = np.hstack([self._features, self._design])
            paths[0] = RidgePath(columns.shape[1]).extended(columns, self._errors)
        if noise not in paths:
            moves = noise * self._compress(response)
            paths[noise] = paths[0].penalised(*np.hsplit(moves, [-self._errors.shape[1]]))
        weights, intercept = paths[noise].solve(alpha)
        return replace(self._bounded(), weights=weights, intercept=intercept)

    def filters(self, slacks: Sequence[float], dynamics: Dynamics) -> list[Predictor]:
        """One fit through measurement noise per slack, each from the one before."""
        data = self._data
        linear_form = self._linear.linear_form
        encoded = data.encoded(linear_form)
        rows = data.fit_rows(linear_form, self._end, _FILTERED_ROWS)
        rows = rows[data.stack.paired[rows]]

        def regressors(own: EncodedStack) -> Floats:
            features = features_alone(dynamics, own, rows)
            return np.hstack([features, linear_form.design_at(own, rows)])

        columns, slopes = with_slopes(regressors, encoded)
        is_feature = np.arange(columns.shape[1]) < len(dynamics.feature_names)
        linear = self._linear.linear
        errors = encoded.scaled[rows, : data.stack.n_targets] - columns[:, ~is_feature] @ linear
        means = columns.mean(axis=0)
        centred = columns - means
        scales = np.where(is_feature, _FEATURE_WEIGHT, _REGRESSOR_WEIGHT) / (columns.std(0) + 1e-6)
        scaled = centred * scales
        basis = scales[:, None] * np.linalg.eigh(scaled.T @ scaled)[1][:, -_COMPONENTS:]
        # A last column of ones, which has no slopes, gives the intercept.
        components = np.column_stack([centred @ basis, np.ones(len(rows))])
        component_slopes = np.insert(basis.T @ slopes, basis.shape[1], 0, axis=1)
        linear_slopes = linear.T @ slopes[:, ~is_feature]
        fits = fit_through_noise(components, component_slopes, errors, linear_slopes, rows, slacks)
        predictors = []
        for found, levels in fits:
            weights = basis @ found[:-1]
            intercept = found[-1] - means @ weights
            predictors.append(
                replace(self._bounded(), weights=weights, intercept=intercept, noise=levels)
            )
        return predictors

    def regressor(self, readout: BaseEstimator) -> Predictor:
        """A fit of any scikit-learn regressor, which sees the features alone."""
        errors = self._errors
        if len(errors) < 2:
            return self._linear
        if errors.shape[1] == 1:
            errors = errors.ravel()
        elif not get_tags(readout).target_tags.multi_output:
            readout = MultiOutputRegressor(readout)
        return replace(self._bounded(), regressor=clone(readout).fit(self._features, errors))

    def _compress(self, response: Response) -> Floats:
        """A square matrix that penalises as the response of as many rows as are fitted would."""
        if self._compressed is None:
            errors = response.targets - response.design @ self._linear.linear
            moves = np.hstack([response.features, response.design, errors])
            moves = moves[np.isin(response.rows, self._data.stack.rows(0, self._end))]
            weight = np.sqrt(len(self._errors) / max(1, len(moves)))
            self._compressed = weight * np.linalg.qr(moves, mode="r")
        return self._compressed

    def _bounded(self) -> Predictor:
        return replace(self._linear, bound=1.25 * np.abs(self._errors).max(axis=0))
