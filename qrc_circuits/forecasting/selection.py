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
from functools import partial
from operator import attrgetter
from typing import TypeAlias

import numpy as np
from sklearn.base import BaseEstimator

from qrc_circuits.checks import Floats, Integers
from qrc_circuits.forecasting.backtest import (
    ONE_STEP_SHARE,
    SELECTION_ROWS,
    Predictions,
    SplitStack,
)
from qrc_circuits.forecasting.features import Dynamics, Trace, forgets, trace
from qrc_circuits.forecasting.filtering import NoiseLevels, looks_measured
from qrc_circuits.forecasting.prediction import LinearForm, Predictor
from qrc_circuits.forecasting.readout import ReadoutFitter, Response
from qrc_circuits.learning.ridge import ALPHAS

Method: TypeAlias = partial[Predictor]
"""One way to get a readout from a ``ReadoutFitter``, such as a ridge of some strength."""

# Among many candidates one wins by luck, and a readout can fail badly where a linear part does
# not. So its one-step gain must be this many standard errors.
_SIGNIFICANCE = 3.0
_FEW_ROWS = 200
_LEAD_IN = 200  # the rows that warm dynamics up when a run starts in the middle of a series
# Features without noise gain from far weaker ridges than the usual ones.
_ALPHAS = [*ALPHAS[:12], *ALPHAS[13::2], 1e-18, 1e-20, 1e-22, 1e-24]
_NOISES = (3e-2, 1e-2, 4e-3, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8)
_SLACKS = (0.4, 0.1, 0.03, 0.01)
_FILTERED_TARGETS = 6
_FEWEST_FILTERED_ROWS = 100
_EXACT_LOSS = np.log(1e-4)
# A filter is linearised at the observations, so it is at its best with little noise.
_SMALL_NOISE = 0.006
_TIGHT_SLACK = 0.05
_SMOOTH_ERROR = 0.1  # typical changes
_NOT_SIGNIFICANT = 100.0  # added to a loss, to rank it after all others
_BY_ERROR = attrgetter("error")


@dataclass(frozen=True, eq=False)
class Choice:
    """A way to read some dynamics, and how it did on validation.

    Attributes
    ----------
    run
        The dynamics' pass over the validation rows.
    loss
        Ranks choices with each other.
    helps
        Whether it beats the forecast without features.
    is_last
        Whether no other bank need be tried. Either what error is left is tiny or measurement noise,
        or the rows are so few that a readout seldom helps, and this one gained nothing.
    """

    dynamics: Dynamics
    linear_form: LinearForm
    method: Method
    run: Trace
    loss: float
    helps: bool
    is_last: bool

    def fit(self, data: SplitStack, run: Trace, end: Integers) -> Predictor:
        """Fit it on the features of ``run`` before position ``end``."""
        return self.method(ReadoutFitter(data, self.linear_form, run.features, end))


@dataclass(frozen=True, eq=False)
class _Option:
    """A method, its fit, and its one-step predictions of the validation rows with their error."""

    method: Method
    fit: Predictor
    one_step: Floats
    error: float


class _Validation:
    """Some dynamics' ``run`` over just the rows that validating a form needs, and its readouts."""

    def __init__(self, data: SplitStack, dynamics: Dynamics, linear_form: LinearForm) -> None:
        first, _ = data.stack.span(data.fit_rows(linear_form, data.start, SELECTION_ROWS))
        lead_in = max(data.washout, linear_form.reach, _LEAD_IN)
        first = np.maximum(np.minimum(first, data.start) - lead_in, 0)
        self._data = data
        self._dynamics = dynamics
        self._encoded = data.encoded(linear_form)
        self.run = trace(dynamics, self._encoded, first, data.end, data.validation.origins)
        self.fitter = ReadoutFitter(
            data, linear_form, self.run.features, data.start, SELECTION_ROWS
        )

    def option(self, method: Method, fit: Predictor | None = None) -> _Option:
        """Try ``method``, whose ``fit`` may be at hand already."""
        fit = fit or method(self.fitter)
        rows = self._data.validation.rows
        one_step = fit.one_step(self._encoded, rows, self.run.features, self._dynamics)
        return _Option(method, fit, one_step, _one_step_error(self._data, one_step))

    def best_ridge(self, noise: float = 0.0, response: Response | None = None) -> _Option:
        """The ridge whose strength does best one step ahead."""
        ridge = partial(ReadoutFitter.ridge, noise=noise, response=response)
        return min((self.option(partial(ridge, alpha=a)) for a in _ALPHAS), key=_BY_ERROR)


def choose_readout(
    data: SplitStack,
    candidates: Sequence[Dynamics],
    linear_forms: Sequence[LinearForm],
    to_beat: Predictions | None,
    regressor: BaseEstimator | None = None,
    may_filter: bool = True,
) -> Choice:
    """The best candidate with its best readout, against ``to_beat``, which uses no features.

    A later form is tried only if those before it do not help, or if it follows a trend.
    """
    best = None
    for linear_form in linear_forms:
        if best is None or not best.helps or linear_form.follows_trend:
            for dynamics in candidates:
                choice = _choose(data, dynamics, linear_form, to_beat, regressor, may_filter)
                if best is None or (not choice.helps, choice.loss) < (not best.helps, best.loss):
                    best = choice
                if choice.is_last:
                    break
    assert best is not None
    return best


def screen(
    data: SplitStack, candidates: Sequence[Dynamics], linear_form: LinearForm
) -> list[Dynamics]:
    """The two candidates with the least one-step validation error under ``linear_form``."""
    return sorted(
        candidates, key=lambda one: _Validation(data, one, linear_form).best_ridge().error
    )[:2]


def _choose(
    data: SplitStack,
    dynamics: Dynamics,
    linear_form: LinearForm,
    to_beat: Predictions | None,
    regressor: BaseEstimator | None,
    may_filter: bool,
) -> Choice:
    splits = data.validation
    validation = _Validation(data, dynamics, linear_form)
    run = validation.run
    if regressor is None:
        plain = validation.best_ridge()
    else:
        plain = validation.option(partial(ReadoutFitter.regressor, readout=regressor))
    options = [plain]
    if (
        regressor is None
        and may_filter
        and _can_filter(data, dynamics, linear_form, run, plain.one_step)
    ):
        fits = validation.fitter.filters(_SLACKS, dynamics)
        for k in range(1, len(fits)):
            options.append(validation.option(partial(_filter, _SLACKS[: k + 1], dynamics), fits[k]))
    closest = min(options, key=_BY_ERROR)
    by_loops = to_beat and not linear_form.trend.lag and _is_only_smooth(data, to_beat)
    if to_beat and not by_loops and not _gains(data, closest.one_step, to_beat):
        loss = _NOT_SIGNIFICANT + np.log(closest.error)
        is_last = len(data.stack.raw) <= _FEW_ROWS
        return Choice(dynamics, linear_form, closest.method, run, loss, False, is_last)

    # Shot noise would swamp the response, and is a training noise of its own.
    if regressor is None and len(options) == 1 and not run.is_noisy:
        response = Response.measure(data, linear_form, dynamics, run)
        for noise in _NOISES:
            options.append(validation.best_ridge(noise, response))
            if options[-1].error < 1.1 * plain.error:
                # The data have as much noise of their own, so what is left to vary is the ridge.
                alpha = plain.method.keywords["alpha"]
                weaker = (partial(plain.method, alpha=alpha / ratio) for ratio in (1e4, 1e2))
                options += map(validation.option, weaker)
                break
    fits = [one.fit for one in options]
    paths = data.closed_loops(fits, [splits.origins] * len(fits), splits.horizon, dynamics, run)
    tried = [*map(Predictions, [one.one_step for one in options], np.split(paths, len(fits)))]
    losses = [data.loss(splits, one) for one in tried]
    best = np.argmin(losses)
    share = 0.0 if by_loops else ONE_STEP_SHARE
    helps = not to_beat or data.loss(splits, tried[best], share) < data.loss(splits, to_beat, share)
    is_last = helps and (losses[best] < _EXACT_LOSS or _explains_all(fits[best].noise))
    return Choice(dynamics, linear_form, options[best].method, run, losses[best], helps, is_last)


def _filter(slacks: Sequence[float], dynamics: Dynamics, fitter: ReadoutFitter) -> Predictor:
    return fitter.filters(slacks, dynamics)[-1]


def _explains_all(noise: NoiseLevels | None) -> bool:
    """Whether a filter finds little measurement noise, and far less fault in the model."""
    if noise is None or noise.measurement.max() > _SMALL_NOISE:
        return False
    return bool((noise.model < _TIGHT_SLACK * noise.measurement).all())


def _can_filter(
    data: SplitStack, dynamics: Dynamics, linear_form: LinearForm, run: Trace, one_step: Floats
) -> bool:
    """Whether each row is predicted from the last alone, and seems to be measured with noise."""
    stack = data.stack
    rows = data.validation.rows
    return (
        linear_form.reach == 1
        and stack.n_targets <= _FILTERED_TARGETS
        and stack.paired[data.fit_rows(linear_form, data.start)].sum() >= _FEWEST_FILTERED_ROWS
        and looks_measured(data.errors(rows, one_step, data.end))
        and forgets(dynamics, data.encoded(linear_form), run, rows[-1])
    )


def _is_only_smooth(data: SplitStack, to_beat: Predictions) -> bool:
    """Whether lags predict one step nearly exactly, but soon go wrong in a closed loop.

    Smoothness alone does that, so one step says little of who has learned the dynamics.
    """
    is_smooth = _one_step_error(data, to_beat.one_step) < _SMOOTH_ERROR
    return is_smooth and data.loss(data.validation, to_beat, 0.0) > np.log(10 * _SMOOTH_ERROR)


def _gains(data: SplitStack, one_step: Floats, to_beat: Predictions) -> bool:
    """Whether the one-step errors are less than those of ``to_beat``, beyond chance."""
    errors = partial(data.one_step_errors, data.validation)
    gains = errors(to_beat.one_step) - errors(one_step)
    return bool(gains.mean() > _SIGNIFICANCE * gains.std(ddof=1) / np.sqrt(len(gains)) + 1e-9)


def _one_step_error(data: SplitStack, one_step: Floats) -> float:
    return float(data.one_step_errors(data.validation, one_step).mean()) + 1e-300
