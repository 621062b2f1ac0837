"""Selecting: whether and how to add a readout to the linear part, on the validation rows only.

For each linear form and each bank of reservoirs:

1. Run the bank through the rows, and fit a ridge of each strength. Keep the best at one step.
2. If the errors look like measurement noise, also fit filters.
3. Give up unless one of them clearly beats the linear part alone, ``to_beat``, one step ahead.
4. Without filters, also fit ridges that resist noise on their inputs.
5. Run the closed loops of all those fits, and keep the one with the least loss.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
from sklearn.base import BaseEstimator

from qrc_circuits.checks import Floats, Integers
from qrc_circuits.forecasting.backtest import (
    ONE_STEP_SHARE,
    SELECTION_ROWS,
    Predictions,
    SplitStack,
)
from qrc_circuits.forecasting.features import Dynamics, QuantumDynamics, Trace, forgets, trace
from qrc_circuits.forecasting.filtering import NoiseLevels, looks_measured
from qrc_circuits.forecasting.prediction import LinearForm, Predictor, closed_loops
from qrc_circuits.forecasting.readout import Filter, Penalty, ReadoutFitter, Response
from qrc_circuits.learning.ridge import ALPHAS

# Among many candidates one wins by luck, and a readout can fail badly where a linear part does
# not. So its one-step gain must be this many standard errors.
_SIGNIFICANCE = 3.0
_FEW_ROWS = 200
_LEAD_IN = 200  # the rows that warm dynamics up when a run starts in the middle of a series
# Features without noise gain from far weaker ridges than the usual ones.
_ALPHAS = [*ALPHAS[:12], *ALPHAS[13::2], 1e-18, 1e-20, 1e-22, 1e-24]
_NOISES = (3e-2, 1e-2, 4e-3, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8)
_SLACKS = (0.4, 0.1, 0.03, 0.01)
_FILTERED_TARGETS, _FEWEST_FILTERED_ROWS = 6, 100
_EXACT_LOSS = float(np.log(1e-4))
# A filter is linearised at the observations, so it is at its best with little noise.
_SMALL_NOISE, _TIGHT_SLACK = 0.006, 0.05
_SMOOTH_ERROR = 0.1  # typical changes
_NOT_SIGNIFICANT = 100.0  # added to a loss, to rank it after all others
_BY_ERROR = attrgetter("error")


@dataclass(frozen=True, eq=False)
class Choice:
    """A way to read some dynamics, and how it did on validation.

    Attributes
    ----------
    readout
        The penalty of the ridge, a filter, or the user's unfitted regressor.
    run, response
        The dynamics' pass over the validation rows, and what training noise does to it.
    loss
        Ranks choices with each other.
    gains, helps
        Whether it beats the forecast without features one step ahead, and all in all.
    leaves_nothing
        Whether no other bank need be tried, as what error is left is tiny or measurement noise.
    """

    dynamics: Dynamics
    linear_form: LinearForm
    readout: Penalty | Filter | BaseEstimator
    run: Trace
    response: Response | None
    loss: float
    gains: bool = False
    helps: bool = False
    leaves_nothing: bool = False

    def fit(self, data: SplitStack, features: Floats, end: Integers) -> Predictor:
        """Fit it on the rows before position ``end``."""
        fitter = ReadoutFitter(data, self.linear_form, features, end)
        if isinstance(self.readout, Penalty):
            return fitter.ridges([self.readout.alpha], self.readout.noise, self.response)[0]
        if isinstance(self.readout, Filter):
            return fitter.filters(self.readout.slacks, self.dynamics)[-1]
        return fitter.regressor(self.readout)


@dataclass(frozen=True, eq=False)
class _Option:
    """A readout, its fit, and its one-step predictions of the validation rows with their error."""

    readout: Penalty | Filter | BaseEstimator
    fit: Predictor
    one_step: Floats
    error: float


def choose_readout(
    data: SplitStack,
    candidates: Sequence[Dynamics],
    linear_forms: Sequence[LinearForm],
    to_beat: Predictions | None,
    regressor: BaseEstimator | None = None,
) -> Choice:
    """The best candidate with its best readout, against ``to_beat``, which uses no features.

    A later form is tried only if those before it do not help, or if it follows a trend. On few
    rows, where a readout seldom helps, a later candidate is tried only if the first shows a gain.
    Nor is it tried after one that leaves nothing to gain.
    """
    best = None
    for linear_form in linear_forms:
        if best is None or not best.helps or linear_form.follows_trend:
            for dynamics in candidates:
                choice = _choose(data, dynamics, linear_form, to_beat, regressor)
                if best is None or (not choice.helps, choice.loss) < (not best.helps, best.loss):
                    best = choice
                if choice.leaves_nothing or (not choice.gains and len(data.stack.raw) <= _FEW_ROWS):
                    break
    assert best is not None
    return best


def screen(
    data: SplitStack, candidates: Sequence[Dynamics], linear_form: LinearForm
) -> list[Dynamics]:
    """The two candidates with the least one-step validation error under ``linear_form``."""

    def error(dynamics: Dynamics) -> float:
        run = _validation_run(data, dynamics, linear_form)
        fits = ReadoutFitter(data, linear_form, run.features, data.start, SELECTION_ROWS).ridges(
            _ALPHAS
        )
        encoded, rows = data.encoded(linear_form.trend), data.validation.rows
        return min(_one_step_error(data, fit.one_step(encoded, rows, run.features)) for fit in fits)

    return sorted(candidates, key=error)[:2]


def _choose(
    data: SplitStack,
    dynamics: Dynamics,
    linear_form: LinearForm,
    to_beat: Predictions | None,
    regressor: BaseEstimator | None,
) -> Choice:
    splits, encoded = data.validation, data.encoded(linear_form.trend)
    run = _validation_run(data, dynamics, linear_form)
    fitter = ReadoutFitter(data, linear_form, run.features, data.start, SELECTION_ROWS)

    def option(readout: Penalty | Filter | BaseEstimator, fit: Predictor) -> _Option:
        one_step = fit.one_step(encoded, splits.rows, run.features, dynamics)
        return _Option(readout, fit, one_step, _one_step_error(data, one_step))

    def best_ridge(noise: float, response: Response | None) -> _Option:
        fits = zip(_ALPHAS, fitter.ridges(_ALPHAS, noise, response), strict=True)
        return min((option(Penalty(alpha, noise), fit) for alpha, fit in fits), key=_BY_ERROR)

    if regressor is None:
        plain = best_ridge(0.0, None)
    else:
        plain = option(regressor, fitter.regressor(regressor))
    options, response = [plain], None
    is_filtered = regressor is None and _can_filter(
        data, dynamics, linear_form, run, plain.one_step
    )
    if is_filtered:
        fits = enumerate(fitter.filters(_SLACKS, dynamics), 1)
        options += [option(Filter(_SLACKS[:count]), fit) for count, fit in fits][1:]
    closest = min(options, key=_BY_ERROR)
    by_loops = to_beat is not None and not linear_form.trend.lag and _is_only_smooth(data, to_beat)
    if to_beat and not by_loops and not _gains(data, closest.one_step, to_beat):
        loss = _NOT_SIGNIFICANT + np.log(closest.error)
        return Choice(dynamics, linear_form, closest.readout, run, None, loss)

    # Shot noise would swamp the response, and is a training noise of its own.
    if isinstance(plain.readout, Penalty) and not is_filtered and not dynamics.is_noisy:
        response = Response.measure(data, linear_form, dynamics, run)
        for noise in _NOISES:
            options.append(best_ridge(noise, response))
            if options[-1].error < 1.1 * plain.error:
                # The data have as much noise of their own, so what is left to vary is the ridge.
                for alpha in (plain.readout.alpha / 1e4, plain.readout.alpha / 1e2):
                    options.append(option(Penalty(alpha), fitter.ridges([alpha])[0]))
                break
    states = [run.before[origin] for origin in splits.origins] * len(options)
    origins = [splits.origins] * len(options)
    predictors = [one.fit for one in options]
    floor = data.floors[np.concatenate(origins) - 1]
    paths, _ = closed_loops(predictors, encoded, origins, splits.horizon, dynamics, states, floor)
    tried = [*map(Predictions, [one.one_step for one in options], np.split(paths, len(options)))]
    losses = [data.loss(splits, one) for one in tried]
    best, share = int(np.argmin(losses)), 0.0 if by_loops else ONE_STEP_SHARE
    helps = not to_beat or data.loss(splits, tried[best], share) < data.loss(splits, to_beat, share)
    is_final = helps and (losses[best] < _EXACT_LOSS or _explains_all(options[best].fit.noise))
    readout = options[best].readout
    return Choice(
        dynamics, linear_form, readout, run, response, losses[best], True, helps, is_final
    )


def _explains_all(noise: NoiseLevels | None) -> bool:
    """Whether a filter finds little measurement noise, and far less fault in the model."""
    if noise is None or noise.measurement.max() > _SMALL_NOISE:
        return False
    return bool((noise.model < _TIGHT_SLACK * noise.measurement).all())


def _can_filter(
    data: SplitStack, dynamics: Dynamics, linear_form: LinearForm, run: Trace, one_step: Floats
) -> bool:
    """Whether each row is predicted from the last alone, and seems to be measured with noise."""
    stack, splits = data.stack, data.validation
    rows = data.fit_rows(linear_form, data.start)
    # A filter reruns the reservoirs at every forecast, which only a quick simulator can afford.
    stands_in = isinstance(dynamics, QuantumDynamics) and dynamics.own is not dynamics.bank
    return (
        not stands_in
        and linear_form.reach == 1
        and stack.n_targets <= _FILTERED_TARGETS
        and stack.complete[rows - 1].sum() >= _FEWEST_FILTERED_ROWS
        and looks_measured(one_step - stack.truth[splits.rows])
        and forgets(dynamics, data.encoded(linear_form.trend), run, splits.rows[-1])
    )


def _is_only_smooth(data: SplitStack, to_beat: Predictions) -> bool:
    """Whether lags predict one step nearly exactly, but soon go wrong in a closed loop.

    Smoothness alone does that, so one step says little of who has learned the dynamics.
    """
    is_smooth = _one_step_error(data, to_beat.one_step) < _SMOOTH_ERROR
    return is_smooth and data.loss(data.validation, to_beat, 0.0) > np.log(10 * _SMOOTH_ERROR)


def _validation_run(data: SplitStack, dynamics: Dynamics, linear_form: LinearForm) -> Trace:
    """A pass over just the rows that validating this form needs."""
    splits, stack = data.validation, data.stack
    first = data.start.copy()
    rows = data.fit_rows(linear_form, first, SELECTION_ROWS)
    np.minimum.at(first, stack.series[rows], stack.local[rows])
    lead_in = max(data.washout, linear_form.reach, _LEAD_IN)
    first = np.maximum(first - lead_in, 0)
    return trace(
        dynamics, data.encoded(linear_form.trend), splits.origins, first=first, end=data.end
    )


def _gains(data: SplitStack, one_step: Floats, to_beat: Predictions) -> bool:
    """Whether the one-step errors are less than those of ``to_beat``, beyond chance."""
    theirs, ours = (data.one_step_errors(data.validation, p) for p in (to_beat.one_step, one_step))
    gains = theirs - ours
    return bool(gains.mean() > _SIGNIFICANCE * gains.std(ddof=1) / np.sqrt(len(gains)) + 1e-9)


def _one_step_error(data: SplitStack, one_step: Floats) -> float:
    return float(data.one_step_errors(data.validation, one_step).mean()) + 1e-300
