"""Forecasting a series with quantum reservoirs, with a backtest that says how well it works.

``fit`` takes these steps, each in the module of its name:

    intake      any container becomes a ``Stack`` of rows (row, column) on a regular grid
    cleaning    spikes become gaps, and shifts of level are taken out
    backtest    the rows are split into training, validation and backtest
    linear      a season, a trend and lags are chosen; on a short series ``smoothing`` joins in
    selection   a ``readout`` of the reservoirs' ``features`` is added, if it helps
    training    that choice and the baselines are backtested, and it is fitted on all rows
    intervals   the backtest's errors give the widths

What is left is the ``live`` model, which forecasts by the closed loop of ``prediction``, in the
scaled units of ``encoding``. ``lining_up`` places the rows of an update beside those that it keeps.
"""

import copy
import math
import os
import warnings
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from qrc_circuits.checks import one_of, real_number, whole_number
from qrc_circuits.execution import Backend, state_bytes
from qrc_circuits.forecasting import saving
from qrc_circuits.forecasting.backtest import (
    Backtest,
    SplitStack,
    clear_differences,
    require_variation,
    score_table,
)
from qrc_circuits.forecasting.cleaning import clean, level_shifts, since_launch
from qrc_circuits.forecasting.encoding import NARROW_MARGIN, WIDE_MARGIN
from qrc_circuits.forecasting.intake import DataForm, read_training
from qrc_circuits.forecasting.intervals import Limits
from qrc_circuits.forecasting.linear import find_seasons, first_period
from qrc_circuits.forecasting.lining_up import Addition, read_following, read_future
from qrc_circuits.forecasting.live import Forecast, LiveModel, never_negative
from qrc_circuits.forecasting.stack import MIN_ROWS
from qrc_circuits.forecasting.training import ProgressBars, train
from qrc_circuits.learning.bank import ReservoirBank, seeded_backend
from qrc_circuits.learning.estimators import ReservoirEstimator
from qrc_circuits.learning.regressors import seeded_readout
from qrc_circuits.learning.settings import VARIETY
from qrc_circuits.learning.splits import resolve_washout
from qrc_circuits.learning.varied_banks import draw_banks
from qrc_circuits.series.calendar import seasonal_periods
from qrc_circuits.series.frames import is_pandas, series_title

MAX_HORIZON = 100_000
_PHYSICS = ("field", "dt", "damping_rate", "coupling_scale")
_STATE_BUDGET = 5e8  # bytes of reservoir states kept for the origins of a backtest


@dataclass(kw_only=True, eq=False, repr=False)
class ReservoirForecaster(ReservoirEstimator):
    """Forecast by feeding each one-step prediction back into the reservoirs.

    A prediction is a linear part, which carries trend, season and values outside the training
    range, plus a readout of the reservoirs' features. Both are chosen on validation rows, where
    the readout is dropped if it does not help; on short series ETS and Theta join in. The last
    rows are backtested from rolling origins, beside simple methods, and the final fit uses all.

    It also takes the parameters of ``ReservoirSettings`` and ``ReservoirEstimator``.

    Parameters
    ----------
    field, dt, damping_rate, coupling_scale
        While all four are ``None``, the reservoirs are the forecaster's own, which differ in time
        scale and input strength. With any of them, they are those of ``ReservoirSettings``.
    horizon
        The number of steps that validation, the backtest and the intervals are made for. The
        default is about one season, or a twentieth of the series up to 100.
    season
        The season's length in steps, 0 for none, or ``"auto"`` for what the dates suggest.
    linear
        ``False`` leaves out the trend and the linear part, so the reservoirs alone predict.
    readout
        Any scikit-learn regressor. The default is ridge regression, its strength validated.
    washout
        How many first rows of each series only warm the reservoirs up. ``"auto"`` is a tenth of
        the shortest series, and at most 100.
    holdout
        The share of each series that is backtested, by methods chosen on the rows before it.
    gaps
        ``"fill"`` repeats the last value over NaN and absent dates, ``"raise"`` refuses them, and
        ``"auto"`` fills only in a dated series. A filled value is never a target, or scored.
    baselines
        ``"simple"`` backtests the last value, the seasonal last value and autoregression.
        ``"all"`` adds an echo state network and the same reservoirs without memory.
    allow_negative
        Let forecasts and bounds go below 0 even if the series never has.
    tune_seconds
        Time for searching settings, shared equally by the reservoirs and those two baselines.

    Attributes
    ----------
    scores_
        A table of backtest errors by series, column and method.
    description_
        What validation chose, in words.
    backtested_
        The backtest's number of ``"origins"`` and its ``"horizon"``. Under ``"clear"``, each method
        has +1 if it clearly erred more than this one, −1 if less, and 0 if that cannot be told.
    input_names_
        The reservoirs' inputs, which the targets and then the covariates drive in their order.
    horizon_, n_gaps_, tuned_
        The horizon in use, the number of values filled, and what tuning found for each method.

    Examples
    --------
    >>> from qrc_circuits import mackey_glass
    >>> forecaster = ReservoirForecaster(n_reservoirs=2, random_state=0).fit(mackey_glass(300))
    >>> forecaster.forecast(5).shape
    (5,)
    """

    field: float | None = None  # type: ignore[assignment]
    dt: float | None = None  # type: ignore[assignment]
    damping_rate: float | None = None  # type: ignore[assignment]
    coupling_scale: float | None = None  # type: ignore[assignment]
    horizon: int | None = None
    season: int | str = "auto"
    linear: bool = True
    readout: Any = None
    washout: int | str = "auto"
    holdout: float = 0.2
    gaps: str = "auto"
    baselines: str = "simple"
    allow_negative: bool = False
    tune_seconds: float = 0.0

    @classmethod
    def from_preset(cls, name: str, **parameters: Any) -> Self:
        """Build the forecaster of a named preset. That of ``"default"`` has its own reservoirs."""
        forecaster = super().from_preset(name, **parameters)
        if name == "default":
            forecaster.set_params(**{key: None for key in _PHYSICS if key not in parameters})
        return forecaster

    def fit(
        self,
        X: Any,
        y: object = None,
        *,
        covariates: Any = None,
        progress_bars: ProgressBars | None = None,
        budget_forecast: bool = False,
    ) -> Self:
        """Learn from a series.

        Parameters
        ----------
        X
            A list, array, Series or DataFrame, oldest first, with one column per target. Separate
            series come as a dict, or with a (series, time) index; they share one readout.
        y
            Ignored: the targets are the series' own next values.
        covariates
            Columns whose future will be known, with a row for each row of ``X``.
        progress_bars
            Shows progress; see ``ProgressBars``.
        budget_forecast
            On a device, spend nothing unless the budget also covers forecasting ``horizon`` steps.
        """
        one_of("baselines", self.baselines, ("simple", "all"))
        one_of("linear", self.linear, (True, False))
        one_of("allow_negative", self.allow_negative, (True, False))
        if real_number("tune_seconds", self.tune_seconds, 0) and self.model is not None:
            raise ValueError("Tuning searches Ising reservoirs; leave out model or tune_seconds.")
        given, form, times = read_training(X, covariates, self.gaps)
        # A launch leaves room for a washout that was given, and shortens an automatic one.
        room = 0 if self.washout == "auto" else whole_number("washout", self.washout, 0)
        given = since_launch(given, MIN_ROWS + room)
        title = series_title(form.names[given.lengths.argmin()])
        washout = resolve_washout(self.washout, given.lengths.min(), MIN_ROWS, title)
        periods = self._periods(form)
        horizon = self._horizon(form, periods)
        seasons = periods or find_seasons(given, periods)
        period = first_period(seasons)
        stack, jump_limits, _ = clean(given, period)
        positive = never_negative(given)
        has_floor = positive[given.series] & (not self.allow_negative)
        bank_rng = self._rng()
        rng = bank_rng.spawn(1)[0]

        def draw(settings: Mapping[str, Any]) -> list[ReservoirBank]:
            """The banks with some settings changed, as in tuning, from the same random numbers."""
            variant = copy.copy(self).set_params(**settings)
            return variant._make_banks(copy.deepcopy(bank_rng), stack.raw.shape[1])

        banks = draw({})
        largest = banks[-1]
        models = largest.models
        if any(model.state_input for model in models):
            raise ValueError("A series cannot drive WriteState, which takes states; use Write.")
        data = SplitStack(
            stack,
            np.where(has_floor, -level_shifts(given, stack), -np.inf),
            horizon=horizon,
            washout=washout,
            holdout=real_number("holdout", self.holdout, 0.01, 0.5),
            max_origins=max(2, int(_STATE_BUDGET / state_bytes(largest.backend, models))),
            margin=WIDE_MARGIN if self._has_own_reservoirs else NARROW_MARGIN,
        )
        require_variation(data, form)
        fit, methods, self.tuned_ = train(
            data,
            banks,
            draw,
            memory=self.memory,
            readout=None if self.readout is None else seeded_readout(self.readout, rng),
            periods=periods,
            linear=self.linear,
            all_baselines=self.baselines == "all",
            tune_seconds=self.tune_seconds,
            seed=int(rng.integers(2**31)),
            progress_bars=progress_bars or (lambda *_: nullcontext()),
            forecast_steps=horizon if budget_forecast else 0,
        )
        self.live_ = LiveModel(
            form=form,
            given=given,
            tail=stack,
            period=period,
            jump_limits=jump_limits,
            encoding=data.encoded(fit.predictor.linear_form).encoding,
            predictor=fit.predictor,
            calibration=fit.calibration,
            limits=Limits.fit(stack),
            never_negative=positive,
            closed=stack.closed_phases(seasons),
            bank=fit.bank,
            states=fit.states,
            average=fit.average,
        ).shortened()
        self.backtest_ = Backtest(data, given, times, methods, fit.sample)
        self.scores_ = score_table(data, form, methods)
        self.backtested_ = {
            "origins": len(data.backtest.origins),
            "horizon": data.backtest.horizon,
            "clear": clear_differences(data, methods),
        }
        self.horizon_ = horizon
        self.input_names_ = models[0].input_names
        self.n_gaps_ = int(np.isnan(given.raw).sum())
        return self

    def forecast(self, horizon: int | None = None, *, covariates: Any = None) -> Any:
        """The next ``horizon`` values, in the series' units and in the form of the training data.

        ``covariates`` holds their future rows. A forecast that diverges, or that was raised to 0,
        gives a warning.
        """
        result = self.forecast_with_intervals(horizon, covariates=covariates)
        if result.diverged:
            warnings.warn(
                "The forecast runs far outside the range of the history; shorten the horizon.",
                RuntimeWarning,
                stacklevel=2,
            )
        if result.floored:
            warnings.warn(
                f"{result.floored} value(s) of the forecast were raised to 0, as the series was "
                "never negative. Set allow_negative=True if it can be.",
                stacklevel=2,
            )
        return result.values

    def forecast_with_intervals(
        self, horizon: int | None = None, *, level: float = 0.9, covariates: Any = None
    ) -> Forecast:
        """The forecast, the interval that should hold a share ``level`` of values, and checks."""
        check_is_fitted(self)
        steps = whole_number(
            "horizon", self.horizon_ if horizon is None else horizon, 1, MAX_HORIZON
        )
        level = real_number("level", level, 0.01, 0.999)
        live = self.live_
        future = read_future(live.form, live.given, covariates, steps)
        return live.forecast(future, level, self.allow_negative)

    def predict(self, X: Any, *, covariates: Any = None) -> Any:
        """Predict each row of ``X``, which follows the data seen, from the true rows before it."""
        addition = self._read(X, covariates, "predict")
        _, predicted = self.live_.advanced(addition)
        ends = np.cumsum(list(map(len, addition.new)))
        result = addition.form.wrap(np.split(predicted, ends[:-1]), addition.times)
        if is_pandas(result) and is_pandas(X):
            index = X.index
            if index.isin(result.index).all():
                return result.loc[index]
            if len(X) == len(result) and index.is_monotonic_increasing:
                return result.set_axis(index)
        return result

    def score(self, X: Any, y: object = None, *, covariates: Any = None) -> float:
        """R² of ``predict`` on the observed rows of ``X``, averaged over the targets."""
        addition = self._read(X, covariates, "predict")
        _, predicted = self.live_.advanced(addition)
        truth = np.vstack(addition.new)[:, : self.n_features_in_]
        observed = np.isfinite(truth).all(axis=1)
        return float(r2_score(truth[observed], predicted[observed]))

    def update(self, X: Any, *, covariates: Any = None, new_rows: bool = False) -> Self:
        """Take in new observations without refitting, so that forecasts start after them.

        Rows with times lie at those times, and may revise a few of the latest values. Rows without
        times are new, empty ones included, unless they repeat the whole history. ``new_rows=True``
        says that every row is new.
        """
        addition = self._read(X, covariates, "new" if new_rows else "update")
        new = np.vstack(addition.new)
        if len(new) or addition.n_revised.any():
            self.live_, _ = self.live_.advanced(addition)
        self.n_gaps_ += int(np.isnan(new).sum())
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and its live state atomically, as arrays and JSON without pickle.

        Only a saved forecaster is ever replaced.
        """
        check_is_fitted(self)
        saving.save(path, self)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, backend: Backend | None = None) -> Self:
        """Read a saved model. One fitted on a device needs ``backend``, which no file can grant.

        A backend whose features are not those of the fit is refused.
        """
        parameters, fitted = saving.load(path, backend)
        forecaster = cls(**cls().get_params() | parameters)
        for name, value in fitted.items():
            setattr(forecaster, name, value)
        return forecaster

    @property
    def description_(self) -> str:
        """What validation chose, in words."""
        live = self.live_
        linear_form = live.predictor.linear_form
        linear = str(linear_form)
        if live.form.covariates and linear_form.covariates:
            linear += ", the covariates"
        if live.predictor.noise:
            linear += ", filters measurement noise"
        if live.average:
            linear = live.average.describe(linear)
        if live.bank:
            return f"{linear}, and reads {len(live.bank.feature_names)} features"
        return f"{linear}; the reservoirs did not help on validation, and are unused"

    @property
    def n_features_in_(self) -> int:
        """The number of target columns."""
        return self.live_.tail.n_targets

    @property
    def _has_own_reservoirs(self) -> bool:
        if any(getattr(self, key) is not None for key in ("model", *_PHYSICS)):
            return False
        return all(getattr(self, key) == getattr(ReservoirEstimator, key) for key in VARIETY)

    def _make_banks(self, rng: np.random.Generator, n_inputs: int) -> list[ReservoirBank]:
        """The banks among which validation chooses."""
        if not self._has_own_reservoirs:
            return [self._make_bank(rng, n_inputs)]
        setup = self._setup()
        backend = seeded_backend(setup.make_backend(), rng)
        banks = draw_banks(self, rng, n_inputs)
        return [ReservoirBank(models, setup.observables, backend) for models in banks]

    def _read(self, X: Any, covariates: Any, role: str) -> Addition:
        check_is_fitted(self)
        live = self.live_
        return read_following(live.form, live.given, X, covariates, self.gaps, role=role)

    def _periods(self, form: DataForm) -> list[int] | None:
        """The seasons that the user or the dates suggest, or ``None`` to search for one."""
        if self.season == "auto":
            return seasonal_periods(max(form.indexes, key=len)) or None
        season = whole_number("season", self.season, 0)
        return [season] if season > 1 else []

    def _horizon(self, form: DataForm, periods: list[int] | None) -> int:
        if self.horizon is not None:
            return whole_number("horizon", self.horizon, 1, MAX_HORIZON)
        rows = int(np.median(form.lengths))
        # Whole seasons, of at least 8 steps together.
        usual = periods[0] * math.ceil(8 / periods[0]) if periods else rows // 20
        return max(1, min(usual, 100, rows // 3))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.no_validation = True  # the only tag under which a 1-D X may be accepted
        return tags
