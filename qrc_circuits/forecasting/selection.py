"""Choosing whether and how to add a readout to the linear part, on the validation rows only."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator

from qrc_circuits.checks import Floats, Integers
from qrc_circuits.forecasting.dynamics import Dynamics, Trace, trace
from qrc_circuits.forecasting.predictor import Predictor, Recipe, closed_loops
from qrc_circuits.forecasting.readouts import Penalty, ReadoutFitter, Response
from qrc_circuits.forecasting.splits import Outcome, SplitPanel

# Among many candidates one wins by luck, and a readout can fail badly where a linear part does
# not. So its one-step gain must be this many standard errors.
_SIGNIFICANCE = 3.0
_FEWEST_ROWS, _FEW_ROWS = 10, 200
_ALPHAS = (10.0 ** np.array([1, *range(0, -10, -1), *range(-10, -25, -2)])).tolist()
_NOISES = (3e-2, 1e-2, 4e-3, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8)
_ONE_STEP_SHARE = 0.25
_NOT_SIGNIFICANT = 100.0  # added to a loss, to rank it after all others


@dataclass(frozen=True, eq=False)
class Choice:
    """A way to read some dynamics, and how it did on validation.

    Attributes
    ----------
    readout
        The penalty of the ridge, or the user's unfitted regressor.
    run, response
        The dynamics' pass over the validation rows, and what training noise does to it.
    loss
        Ranks choices with each other.
    gains, helps
        Whether it beats the forecast without features one step ahead, and all in all.
    """

    dynamics: Dynamics
    recipe: Recipe
    readout: Penalty | BaseEstimator
    run: Trace
    response: Response | None
    loss: float
    gains: bool = False
    helps: bool = False

    def fit(self, data: SplitPanel, features: Floats, end: Integers) -> Predictor:
        """Fit it on the rows before position ``end``."""
        fitter = ReadoutFitter(data, self.recipe, features, end)
        if isinstance(self.readout, Penalty):
            return fitter.ridges([self.readout.alpha], self.readout.noise, self.response)[0]
        return fitter.regressor(self.readout)


def can_validate(data: SplitPanel) -> bool:
    """Whether there are enough validation rows for any readout to prove itself."""
    return int(data.panel.complete[data.validation.rows].sum()) >= _FEWEST_ROWS


def choose_readout(
    data: SplitPanel,
    candidates: Sequence[Dynamics],
    recipes: Sequence[Recipe],
    rival: Outcome | None,
    regressor: BaseEstimator | None = None,
) -> Choice:
    """The best candidate with its best readout, against ``rival``, which uses no features.

    A later recipe is tried only if those before it do not help, or if it follows a trend. On few
    rows, where a readout seldom helps, a later candidate is tried only if the first shows a gain.
    """
    best = None
    for recipe in recipes:
        if best is None or not best.helps or recipe.follows_trend:
            for dynamics in candidates:
                choice = _choose(data, dynamics, recipe, rival, regressor)
                if best is None or (not choice.helps, choice.loss) < (not best.helps, best.loss):
                    best = choice
                if not choice.gains and len(data.panel.raw) <= _FEW_ROWS:
                    break
    assert best is not None
    return best


def screen(data: SplitPanel, candidates: Sequence[Dynamics], recipe: Recipe) -> list[Dynamics]:
    """The two candidates with the least one-step validation error under ``recipe``."""

    def error(dynamics: Dynamics) -> float:
        run = _validation_run(data, dynamics, recipe)
        fits = _fitter(data, recipe, run).ridges(_ALPHAS)
        return min(_one_step_errors(data, fits, run))

    return sorted(candidates, key=error)[:2]


def _choose(
    data: SplitPanel,
    dynamics: Dynamics,
    recipe: Recipe,
    rival: Outcome | None,
    regressor: BaseEstimator | None,
) -> Choice:
    splits, encoded = data.validation, data.encoded(recipe.trend)
    run = _validation_run(data, dynamics, recipe)
    fitter = _fitter(data, recipe, run)

    def best_ridge(noise: float, response: Response | None) -> tuple[float, Penalty, Predictor]:
        fits = fitter.ridges(_ALPHAS, noise, response)
        errors = _one_step_errors(data, fits, run)
        best = int(np.argmin(errors))
        return errors[best], Penalty(_ALPHAS[best], noise), fits[best]

    if regressor is None:
        error, readout, predictor = best_ridge(0.0, None)
    else:
        readout, predictor = regressor, fitter.regressor(regressor)
        error = _one_step_errors(data, [predictor], run)[0]
    if rival and not _gains(data, predictor.one_step(encoded, splits.rows, run.features), rival):
        return Choice(dynamics, recipe, readout, run, None, _NOT_SIGNIFICANT + np.log(error))

    options, response = [(error, readout, predictor)], None
    # Shot noise would swamp the response, and is a training noise of its own.
    if regressor is None and not dynamics.is_noisy:
        response = Response.measure(data, recipe, dynamics, run)
        for noise in _NOISES:
            options.append(best_ridge(noise, response))
            if options[-1][0] < 1.1 * error:
                # The data have as much noise of their own, so what is left to vary is the ridge.
                for alpha in (readout.alpha / 1e4, readout.alpha / 1e2):
                    options.append((error, Penalty(alpha), fitter.ridges([alpha])[0]))
                break
    fits = [fit for _, _, fit in options]
    states = [run.before[origin] for origin in splits.origins] * len(fits)
    origins = [splits.origins] * len(fits)
    loops = closed_loops(fits, encoded, origins, splits.horizon, dynamics, states)
    outcomes = [
        Outcome(fit.one_step(encoded, splits.rows, run.features), paths)
        for fit, paths in zip(fits, np.split(loops.values, len(fits)), strict=True)
    ]
    losses = [_loss(data, outcome) for outcome in outcomes]
    best = int(np.argmin(losses))
    helps = rival is None or losses[best] < _loss(data, rival)
    return Choice(dynamics, recipe, options[best][1], run, response, losses[best], True, helps)


def _loss(data: SplitPanel, outcome: Outcome) -> float:
    """Mostly the mean logarithm of each closed loop's error, so that one early miss is not all."""
    splits, series = data.validation, data.panel.series
    one_step, paths = data.errors(splits, outcome)
    sizes = np.abs(paths / data.unit[series[splits.origins], None])
    counts = np.isfinite(sizes).sum(axis=(1, 2))
    means = np.nansum(sizes, axis=(1, 2))[counts > 0] / counts[counts > 0]
    first = np.nanmean(np.abs(one_step / data.unit[series[splits.rows]]))
    # The floor keeps one forecast that is right by chance from deciding.
    loops = np.log(means + first + 1e-12).mean() if len(means) else 0.0
    return float(_ONE_STEP_SHARE * np.log(first + 1e-12) + (1 - _ONE_STEP_SHARE) * loops)


def _gains(data: SplitPanel, one_step: Floats, rival: Outcome) -> bool:
    rows = data.validation.rows
    truth, unit = data.panel.truth[rows], data.unit[data.panel.series[rows]]
    gains = ((np.abs(rival.one_step - truth) - np.abs(one_step - truth)) / unit).mean(axis=1)
    gains = gains[np.isfinite(gains)]
    if len(gains) < _FEWEST_ROWS:
        return False
    return bool(gains.mean() > _SIGNIFICANCE * gains.std(ddof=1) / np.sqrt(len(gains)) + 1e-9)


def _fitter(data: SplitPanel, recipe: Recipe, run: Trace) -> ReadoutFitter:
    splits = data.validation
    return ReadoutFitter(data, recipe, run.features, splits.folds[0].start, splits.max_fit_rows)


def _one_step_errors(data: SplitPanel, fits: Sequence[Predictor], run: Trace) -> list[float]:
    """The mean absolute validation error of each fit, in typical changes."""
    panel, rows = data.panel, data.validation.rows
    encoded, unit = data.encoded(fits[0].recipe.trend), data.unit[panel.series[rows]]
    errors = [fit.one_step(encoded, rows, run.features) - panel.truth[rows] for fit in fits]
    return [float(np.nansum(np.abs(own) / unit) / own.size) + 1e-300 for own in errors]


def _validation_run(data: SplitPanel, dynamics: Dynamics, recipe: Recipe) -> Trace:
    """A pass over just the rows that validating this recipe needs."""
    splits, panel = data.validation, data.panel
    first = splits.folds[0].start.copy()
    rows = data.fit_rows(recipe, first, splits.max_fit_rows)
    np.minimum.at(first, panel.series[rows], panel.local[rows])
    lead_in = max(data.washout, recipe.reach, data.LEAD_IN)
    resume = [(int(position), None) for position in np.maximum(first - lead_in, 0)]
    encoded = data.encoded(recipe.trend)
    return trace(dynamics, encoded, splits.origins, resume=resume, end=list(data.end))
