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
from functools import cached_property

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.multioutput import MultiOutputRegressor
from sklearn.utils import get_tags

from qrc_circuits.checks import Floats, Integers
from qrc_circuits.forecasting.backtest import SplitStack
from qrc_circuits.forecasting.encoding import EncodedStack
from qrc_circuits.forecasting.features import Dynamics, Trace, trace
from qrc_circuits.forecasting.filtering import fit_through_noise
from qrc_circuits.forecasting.prediction import (
    AffineReadout,
    LinearForm,
    Predictor,
    fit_linear,
    with_slopes,
)
from qrc_circuits.learning.regressors import Regressor
from qrc_circuits.learning.ridge import RidgePath

_NUDGE = 1e-4  # of the training range: small enough to be linear, and far above round-off
# A fit through noise solves for all targets at once, so it takes few rows and principal components.
_FILTERED_ROWS, _COMPONENTS = 4000, 110
_FEATURE_WEIGHT, _REGRESSOR_WEIGHT = 0.3, 3.0  # expected of a standardised one, in linear errors


@dataclass(frozen=True)
class Penalty:
    """A ridge strength as in ``RidgeReadout``, and training noise as a share of the range."""

    alpha: float
    noise: float = 0.0


@dataclass(frozen=True)
class Filter:
    """A fit through measurement noise, with the ``slacks`` of ``fit_through_noise``."""

    slacks: tuple[float, ...]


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
        clean = data.encoded(linear_form.trend)
        nudges = np.random.default_rng(0).normal(0, _NUDGE, clean.warped.shape)
        nudged, target_moves = clean.nudged(nudges)
        features = trace(dynamics, nudged, first=run.first, end=run.end).features
        rows = data.fit_rows(linear_form, data.end)
        rows = rows[data.stack.local[rows] >= (run.first + data.washout)[data.stack.series[rows]]]
        return cls(
            rows,
            (features[rows] - run.features[rows]) / _NUDGE,
            (linear_form.design_at(nudged, rows) - linear_form.design_at(clean, rows)) / _NUDGE,
            target_moves[rows] / _NUDGE,
        )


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
        self._data, self._end, self._features = data, end, features
        self._rows = data.fit_rows(linear_form, end, most_rows)
        self._linear, self._errors = fit_linear(
            linear_form, data.encoded(linear_form.trend), self._rows
        )
        self._compressed: Floats | None = None

    def ridges(
        self, alphas: Sequence[float], noise: float = 0.0, response: Response | None = None
    ) -> list[Predictor]:
        """One fit per strength. The ridge adjusts the linear part's weights as well."""
        if len(self._rows) < 2:
            return [self._linear] * len(alphas)
        path, n_features = self._path, self._features.shape[1]
        if noise and response is not None:
            moves = noise * self._compress(response)
            path = path.penalised(*np.hsplit(moves, [-self._errors.shape[1]]))
        return [
            self._with(AffineReadout(weights[:n_features], intercept), weights[n_features:])
            for weights, intercept in map(path.solve, alphas)
        ]

    def filters(self, slacks: Sequence[float], dynamics: Dynamics) -> list[Predictor]:
        """One fit through measurement noise per slack, each from the one before."""
        data, linear, n_features = self._data, self._linear, dynamics.n_features
        encoded = data.encoded(linear.linear_form.trend)
        rows = data.fit_rows(linear.linear_form, self._end, _FILTERED_ROWS)
        rows = rows[data.stack.complete[rows - 1]]

        def regressors(own: EncodedStack) -> Floats:
            features = dynamics.run(own.inputs()[rows], None)[0]
            return np.hstack([features, linear.linear_form.design_at(own, rows)])

        columns, slopes = with_slopes(regressors, encoded)
        errors = encoded.scaled[rows, : data.stack.n_targets]
        errors = errors - columns[:, n_features:] @ linear.linear
        means, is_feature = columns.mean(axis=0), np.arange(columns.shape[1]) < n_features
        scales = np.where(is_feature, _FEATURE_WEIGHT, _REGRESSOR_WEIGHT) / (columns.std(0) + 1e-6)
        scaled = (columns - means) * scales
        basis = scales[:, None] * np.linalg.eigh(scaled.T @ scaled)[1][:, -_COMPONENTS:]
        fits = fit_through_noise(
            np.column_stack([(columns - means) @ basis, np.ones(len(rows))]),
            np.pad(basis.T @ slopes, [(0, 0), (0, 1), (0, 0)]),
            errors,
            linear.linear.T @ slopes[:, n_features:],
            np.diff(rows, prepend=-1) == 1,
            slacks,
        )
        predictors = []
        for found, levels in fits:
            weights = basis @ found[:-1]
            readout = AffineReadout(weights[:n_features], found[-1] - means @ weights)
            predictors.append(replace(self._with(readout, weights[n_features:]), noise=levels))
        return predictors

    def regressor(self, readout: BaseEstimator) -> Predictor:
        """A fit of any scikit-learn regressor, which sees the features alone."""
        if len(self._rows) < 2:
            return self._linear
        features, errors = self._features[self._rows], self._errors
        if errors.shape[1] == 1:
            errors = errors[:, 0]
        elif not get_tags(readout).target_tags.multi_output:
            readout = MultiOutputRegressor(readout)
        return self._with(clone(readout).fit(features, errors), np.zeros_like(self._linear.linear))

    @cached_property
    def _path(self) -> RidgePath:
        linear_form = self._linear.linear_form
        design = linear_form.design_at(self._data.encoded(linear_form.trend), self._rows)
        columns = np.hstack([self._features[self._rows], design])
        return RidgePath(columns.shape[1]).extended(columns, self._errors)

    def _compress(self, response: Response) -> Floats:
        """A square matrix that penalises as the response of as many rows as are fitted would."""
        if self._compressed is None:
            stack = self._data.stack
            own = stack.local[response.rows] < self._end[stack.series[response.rows]]
            errors = response.targets[own] - response.design[own] @ self._linear.linear
            moves = np.hstack([response.features[own], response.design[own], errors])
            weight = np.sqrt(len(self._rows) / max(1, len(moves)))
            self._compressed = weight * np.linalg.qr(moves, mode="r")
        return self._compressed

    def _with(self, readout: AffineReadout | Regressor, adjustment: Floats) -> Predictor:
        bound = 1.25 * np.abs(self._errors).max(axis=0)
        return replace(self._linear, readout=readout, adjustment=adjustment, bound=bound)
