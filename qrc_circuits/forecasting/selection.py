"""Choosing whether and how to add a readout to the linear part, on validation folds only."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.multioutput import MultiOutputRegressor
from sklearn.utils import get_tags

from qrc_circuits.checks import Floats, Integers
from qrc_circuits.forecasting.dynamics import Dynamics, Trace, trace
from qrc_circuits.forecasting.encoding import Trend
from qrc_circuits.forecasting.linear_choice import linear_folds
from qrc_circuits.forecasting.predictor import AffineReadout, Predictor, Recipe, fit_linear
from qrc_circuits.forecasting.splits import Outcome, SplitPanel, Splits
from qrc_circuits.learning.ridge import ALPHAS, RidgePath

# Among many candidates one wins by luck, and a readout can fail badly where a linear part does
# not. So its one-step gain must be this many standard errors.
_SIGNIFICANCE = 3.0


@dataclass(frozen=True, eq=False)
class Choice:
    """A recipe with a readout: a ridge strength, an unfitted regressor, or ``None`` for none.

    ``loss`` is that of the best candidate with a readout, even where none was chosen.
    """

    recipe: Recipe
    readout: Any = None
    loss: float = 0.0


def choose_readout(
    data: SplitPanel, dynamics: Dynamics, linear: Sequence[Recipe], readout: Any = None
) -> Choice:
    """The best way to add features to the ``linear`` recipes, or the first of them alone.

    With no recipes, the readout predicts the level by itself.
    """
    splits = data.validation
    # Where the dynamics can do the linear part's work, a bare recipe makes a steadier closed loop.
    lean = [
        Recipe(r.trend, min(r.order, 1), r.intercept or bool(r.drift), covariates=r.covariates)
        for r in linear
    ]
    recipes = list(dict.fromkeys([*linear, *lean])) or [Recipe(Trend(), covariates=False)]
    choices = []
    plain = data.predict(splits, linear_folds(data, splits, linear[0])) if linear else None
    for trend in dict.fromkeys(recipe.trend for recipe in recipes):
        alike = [recipe for recipe in recipes if recipe.trend == trend]
        run = _validation_trace(data, dynamics, alike)
        for recipe in alike:
            strength, predictors = _fit_best(data, recipe, run.features, readout)
            outcome = data.predict(splits, predictors, dynamics, run)
            choice = Choice(recipe, strength, data.loss(splits, outcome))
            choices.append((plain is not None and not _beats(data, outcome, plain), choice))
    rejected, best = min(choices, key=lambda pair: (pair[0], pair[1].loss))
    return Choice(linear[0], None, best.loss) if rejected else best


def screen(data: SplitPanel, candidates: Sequence[Dynamics], recipe: Recipe) -> Dynamics:
    """The candidate with the least one-step validation error under ``recipe``."""

    def error(dynamics: Dynamics) -> float:
        features = _validation_trace(data, dynamics, [recipe]).features
        return _one_step_error(data, _fit_best(data, recipe, features, None)[1], features)

    return min(candidates, key=error)


def fit_folds(
    data: SplitPanel, splits: Splits, choice: Choice, features: Floats | None
) -> list[Predictor]:
    """Fit ``choice`` once per fold, on the rows before it."""
    return [fit(data, choice, features, fold.start, splits.max_fit_rows) for fold in splits.folds]


def fit(
    data: SplitPanel,
    choice: Choice,
    features: Floats | None,
    end: Integers,
    most: int | None = None,
) -> Predictor:
    """Fit ``choice`` on the rows before position ``end``."""
    return _fitter(data, choice.recipe, features, end, most)(choice.readout)


def _beats(data: SplitPanel, outcome: Outcome, other: Outcome) -> bool:
    splits = data.validation
    ours, theirs = (np.abs(data.errors(splits, one)[0]) for one in (outcome, other))
    gains = ((theirs - ours) / data.unit[data.panel.series[splits.rows]]).mean(axis=1)
    gains = gains[np.isfinite(gains)]
    if len(gains) < 10 or data.loss(splits, outcome) >= data.loss(splits, other):
        return False
    return bool(gains.mean() > _SIGNIFICANCE * gains.std(ddof=1) / np.sqrt(len(gains)) + 1e-9)


def _fitter(
    data: SplitPanel, recipe: Recipe, features: Floats | None, end: Integers, most: int | None
) -> Callable[[Any], Predictor]:
    """Fit the linear part, and return a function that adds a readout to it."""
    rows = data.fit_rows(recipe, end, most)
    linear, errors = fit_linear(recipe, data.encoded(recipe.trend), rows)
    paths: list[RidgePath] = []

    def with_readout(readout: Any) -> Predictor:
        if readout is None or features is None or len(rows) < 2:
            return linear
        if isinstance(readout, float):
            if not paths:
                paths.append(RidgePath(features.shape[1]).extended(features[rows], errors))
            fitted = AffineReadout(*paths[0].solve(readout))
        elif errors.shape[1] == 1:
            fitted = clone(readout).fit(features[rows], errors[:, 0])
        else:
            several = get_tags(readout).target_tags.multi_output
            fitted = clone(readout if several else MultiOutputRegressor(readout))
            fitted.fit(features[rows], errors)
        return Predictor(recipe, linear.linear, fitted, 1.25 * np.abs(errors).max(axis=0))

    return with_readout


def _fit_best(
    data: SplitPanel, recipe: Recipe, features: Floats, readout: Any
) -> tuple[Any, list[Predictor]]:
    """The ridge strength with the least one-step validation error, and its fit for each fold."""
    splits = data.validation
    fitters = [_fitter(data, recipe, features, f.start, splits.max_fit_rows) for f in splits.folds]
    options = ALPHAS[::-1].tolist() if readout is None else [readout]
    fits = [(option, [fitter(option) for fitter in fitters]) for option in options]
    return min(fits, key=lambda pair: _one_step_error(data, pair[1], features))


def _one_step_error(data: SplitPanel, predictors: Sequence[Predictor], features: Floats) -> float:
    panel, total = data.panel, 0.0
    for fold, predictor in zip(data.validation.folds, predictors, strict=True):
        predicted = predictor.one_step(data.encoded(predictor.recipe.trend), fold.rows, features)
        errors = (predicted - panel.truth[fold.rows]) / data.unit[panel.series[fold.rows]]
        total += float(np.nansum(errors**2))
    return total


def _validation_trace(data: SplitPanel, dynamics: Dynamics, recipes: Sequence[Recipe]) -> Trace:
    """A pass over just the rows that validating these recipes, of one trend, needs."""
    splits = data.validation
    panel, first = data.panel, splits.folds[0].start.copy()
    for fold, recipe in product(splits.folds, recipes):
        rows = data.fit_rows(recipe, fold.start, splits.max_fit_rows)
        np.minimum.at(first, panel.series[rows], panel.local[rows])
    first = np.maximum(first - data.washout, 0)
    resume = [(int(position), None) for position in first]
    encoded = data.encoded(recipes[0].trend)
    return trace(dynamics, encoded, splits.origins, resume=resume, end=list(data.end))
