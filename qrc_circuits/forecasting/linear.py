"""Choosing the linear part: its season, trend, drift and lags, from the rows before the backtest.

Offered every form, validation would find drifts and seasons in a random walk. So a season or a
drift is offered only if a test finds one, and Akaike's criterion proposes the number of lags. The
loss on validation then picks among the rest.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product, starmap

import numpy as np

from qrc_circuits.checks import Integers
from qrc_circuits.forecasting.backtest import Predictions, Splits, SplitStack
from qrc_circuits.forecasting.encoding import Trend
from qrc_circuits.forecasting.prediction import LinearForm, Predictor, fit_linear
from qrc_circuits.forecasting.stack import Stack

_ORDERS = (0, 1, 2, 3, 6, 12, 24, 48, 96)
_DRIFT_ROWS = 96
_MAX_REGRESSORS = 400
_MAX_SEASON = 400
_MAX_ORDER_ROWS = 4000
_MAX_FIT_ROWS = 30_000
_MARGIN = 0.02  # Validation is noisy, so a form must beat the last value by this much in loss.


def find_seasons(stack: Stack, suggested: Sequence[int] | None) -> list[int]:
    """The periods with which the rows repeat, the clearest first.

    A period passes if the changes over one step, or over a quarter of it, are correlated with those
    a period earlier by three standard errors. ``suggested`` come from the dates or the user. With
    ``None``, the best of all lags is tested. As it was picked from many, it must be more evident.
    """
    rows = np.arange(len(stack.raw))[-_MAX_FIT_ROWS:]
    unit = stack.mean_change()
    unit = np.where(unit > 0, unit, 1.0)[stack.series]
    values = stack.values / unit

    def evidence(period: int, span: int = 1) -> float:
        """The correlation, in multiples of the least that passes."""
        later = rows[stack.local[rows] >= span + period]
        if len(later) < 3:
            return 0.0
        # Changes that grow or fade are alike at any lag, so the drift between the two is taken off.
        drift = (values[later] - values[later - period]) * span / period
        pairs = np.array([later, later - period])
        changes = values[pairs] - values[pairs - span] - drift
        now, before = changes - changes.mean(axis=1, keepdims=True)
        norms = np.linalg.norm(now, axis=0) * np.linalg.norm(before, axis=0) + 1e-9
        error = np.sqrt(span / len(later))
        least = np.clip(4 * error, 0.3, 0.6) if suggested is None else min(3 * error, 0.5)
        return float(((now * before).sum(axis=0) / norms).max() / least)

    if suggested is None:
        # The changes' autocovariance at every lag, with zeros between the series to part them.
        changes = np.nan_to_num(stack.changes[rows] / unit[rows])
        places = np.arange(len(rows)) + _MAX_SEASON * stack.series[rows]
        spaced = np.zeros((places[-1] + 1, stack.n_targets))
        spaced[places] = changes - changes.mean(axis=0)
        lags = range(1, 1 + min(stack.lengths.max() // 3, _MAX_SEASON))
        found = np.array([0, *(np.vdot(spaced[lag:], spaced[:-lag]) for lag in lags)])
        # A smooth series' changes are alike at short lags too, so they must first become unlike.
        best = int(np.where(np.minimum.accumulate(found) < 0, found, 0).argmax())
        return [best] if best and evidence(best) > 1 else []
    passing = [p for p in suggested if max(evidence(p), evidence(p, max(1, p // 4))) > 1]
    return sorted(passing, key=evidence, reverse=True)


def first_period(periods: Sequence[int] | None) -> int:
    """The first of ``periods``, or 0 for no season."""
    return periods[0] if periods else 0


def choose_linear(data: SplitStack, seasons: Sequence[int]) -> list[LinearForm]:
    """The best form overall, which is the autoregression baseline, and the best on levels."""
    splits = data.validation
    orders = sorted({*_ORDERS, *(p * k + 1 for p in seasons for k in (1, 2) if p * k < 200)})
    forms = [LinearForm(Trend(1), covariates=False)]  # The last value needs no data to fit.
    for shape in _shapes(data, [period for period in seasons if period < data.start.max()]):
        forms += _with_orders(data, shape, orders)

    def loss(form: LinearForm) -> float:
        size = form.size(data.encoded(form))
        # A constant drift is carried on for ever, so it must win by three times the margin.
        # The last value has no regressors, and no margin. On few rows, each regressor adds to it.
        margin = _MARGIN * (3 if form.intercept and form.trend.lag else min(size, 1))
        margin += min(size, 8) / 4 / len(splits.rows)
        return data.loss(splits, linear_predictions(data, splits, form)) + margin

    ranked = sorted(dict.fromkeys(forms), key=loss)
    return list(dict.fromkeys([ranked[0], *[one for one in ranked if not one.trend.lag][:1]]))


def beside_readout(ranked: Sequence[LinearForm], periods: Sequence[int]) -> list[LinearForm]:
    """What a readout is added to, given the forms of ``choose_linear``: levels first.

    The dynamics can do the work of lags, and of any season that no calendar vouches for.
    """
    return [
        form
        if form.period in periods or form.trend.lag in periods
        else LinearForm(
            replace(form.trend, lag=min(form.trend.lag, 1)),
            order=1,
            intercept=form.intercept or bool(form.drift and not form.period),
            covariates=form.covariates,
        )
        for form in reversed(ranked)
    ]


def linear_predictions(data: SplitStack, splits: Splits, form: LinearForm) -> Predictions:
    """Fit ``form`` once per fold, on the rows before it, and predict that fold."""
    fits = [fit_alone(data, form, start, _MAX_FIT_ROWS) for start in splits.starts]
    return data.predict(splits, fits)


def fit_alone(
    data: SplitStack, form: LinearForm, end: Integers, most: int | None = None
) -> Predictor:
    """Fit ``form`` on the last ``most`` rows before position ``end``, for use without a readout."""
    return fit_linear(form, data.encoded(form), data.fit_rows(form, end, most))[0]


def _shapes(data: SplitStack, seasons: Sequence[int]) -> Iterator[LinearForm]:
    """The combinations of trend, season and drift for which there is evidence, without lags."""
    has_covariates = data.stack.has_covariates
    available = int(data.start.max())
    logs = [False, True] if data.known.values.min() > 0 else [False]
    trends = [*starmap(Trend, product([1, *seasons[:1]], logs)), Trend()]
    span = max(first_period(seasons), 1, min(12, available // 8))
    drifts = {trend: trend.lag and _drifts(data, trend, span) for trend in trends}
    waves = [(0, 0), *((p, min(most, p // 2)) for p in seasons for most in (0, 2, 6))]
    for trend, (period, harmonics) in product(trends, dict.fromkeys(waves)):
        if period == trend.lag > 1:
            continue
        intercept = has_covariates or not trend.lag
        plain = LinearForm(trend, 0, intercept, period, harmonics, has_covariates)
        cycle = period or 1
        window = min(max(_DRIFT_ROWS, 8 * cycle), available // 2) // cycle * cycle
        if period and not harmonics:
            if trend.lag and window >= 2 * period:
                yield replace(plain, drift=window)
        # Waves would be free to do anything at times that were never observed.
        elif not harmonics or _widest_hole(data, plain) <= period / (2 * harmonics) + 1:
            yield plain
            if drifts[trend]:
                yield from (replace(plain, intercept=True), replace(plain, drift=window))


def _widest_hole(data: SplitStack, form: LinearForm) -> int:
    """The largest distance between neighbouring points of the season that can be fitted."""
    phases = np.unique(data.stack.phase[data.fit_rows(form, data.start)] % form.period)
    return int(np.diff(phases, append=phases[:1] + form.period).max(initial=1))


def _drifts(data: SplitStack, trend: Trend, span: int) -> bool:
    """Whether the mean change over ``span`` steps is more than two standard errors, anywhere.

    It is the relative change, if ``trend`` predicts that.
    """
    values = data.encoded(LinearForm(trend)).warped
    rows = data.stack.rows(span, data.end)
    changes = data.stack.by_series(values[rows] - values[rows - span], rows)
    return bool((changes.mean().abs() > 2 * changes.sem() * np.sqrt(span)).any(axis=None))


def _with_orders(data: SplitStack, shape: LinearForm, orders: Sequence[int]) -> list[LinearForm]:
    """``shape`` with the fewest lags, and with the number that Akaike's criterion picks.

    The criterion sees all rows before the backtest, so it is steadier than the validation folds.
    """
    encoded = data.encoded(shape)
    forms = []
    for order in orders:
        form = replace(shape, order=order)
        room = min(_MAX_REGRESSORS, len(data.fit_rows(form, data.start)) / 2)
        if form.reach >= data.start.max() or form.size(encoded) > room:
            break
        forms.append(form)
    if not forms:
        return []
    rows = data.fit_rows(forms[-1], data.end, _MAX_ORDER_ROWS)

    def criterion(form: LinearForm) -> float:
        _, design, errors = fit_linear(form, encoded, rows)
        spread = np.log(np.mean(errors**2, axis=0) + 1e-20).mean()
        size = design.shape[1]
        return float(spread + 2 * size / max(1, len(rows) - size - 1))

    return [forms[0], min(forms, key=criterion)]
