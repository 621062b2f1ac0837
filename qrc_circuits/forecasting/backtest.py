"""Backtesting: the one split of the rows, the one loss, and the scores of every method.

    | washout | training ........ | validation ........... | backtest | backtest | backtest |
                                                            ^ the last ``holdout`` of the rows

Each *fold* is predicted by a fit on the rows before it: one step ahead at each of its rows, and in
a closed loop from each of its *origins*. What is backtested is scaled and chosen on the rows before
the backtest. Errors are in *typical changes*, the mean size of a series' steps, so that series and
columns can be pooled.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from qrc_circuits.checks import Floats, Integers
from qrc_circuits.forecasting.encoding import EncodedStack, Encoding, Trend
from qrc_circuits.forecasting.features import Dynamics, Trace
from qrc_circuits.forecasting.intake import DataForm
from qrc_circuits.forecasting.prediction import LinearForm, Predictor, closed_loops
from qrc_circuits.forecasting.stack import Stack
from qrc_circuits.learning.splits import first_held_out
from qrc_circuits.learning.valid_time import valid_steps

RESERVOIR = "quantum reservoir"
MEMORYLESS = "same reservoir without memory"
NETWORK = "echo state network"
LINEAR = "linear autoregression"
SEASONAL = "seasonal last value"
LAST = "last value"

SELECTION_ROWS = 4000
"""The most rows that a candidate readout is fitted on. It is validated on up to half as many."""

ONE_STEP_SHARE = 0.25
"""The weight of the one-step error in the loss."""

# The steps of all closed loops together, which set the number of origins. Several targets make each
# loop both dearer and more telling.
_BACKTEST_STEPS = 2400
_VALIDATION_STEPS = 1200
_JOINT_VALIDATION_STEPS = 800
_BACKTEST_HORIZON = 500  # at most
_VALIDATION_HORIZON = 150
_MAX_ORIGINS = 400
_MIN_ORIGINS = 6
_VALIDATION_ROWS = 300
_CHANCE = 0.01  # A difference is clear if chance gives one so large less often than this.


class Splits:
    """Folds in time order, from position ``start`` up to position ``end`` of each series.

    Attributes
    ----------
    starts, fold_rows, fold_origins
        For each fold: the positions before which it is fitted, its rows, and its origins.
    rows, origins
        Those of all folds together.
    horizon
        The steps of a closed loop. Those from ``end`` on are not scored.
    """

    def __init__(
        self,
        stack: Stack,
        start: Integers,
        end: Integers,
        *,
        n_folds: int,
        horizon: int,
        n_steps: int,
        max_origins: int,
    ) -> None:
        lengths = end - start
        horizon = int(min(horizon, lengths.max()))
        # Origins stop early enough for most forecasts to be scored to their end.
        possible = stack.rows(start, end - np.minimum(horizon - 1, lengths // 2))
        count = min(max(n_steps // horizon, _MIN_ORIGINS), _MAX_ORIGINS, max_origins, len(possible))
        origins = possible[np.linspace(0, len(possible) - 1, count).round().astype(int)]
        edges = [start + lengths * k // n_folds for k in range(n_folds + 1)]
        folds = [(a, b) for a, b in pairwise(edges) if (a < b).any()]
        self.starts = [a for a, _ in folds]
        self.fold_rows = [stack.rows(a, b) for a, b in folds]
        self.fold_origins = [np.intersect1d(origins, rows) for rows in self.fold_rows]
        self.rows = np.concatenate(self.fold_rows)
        self.origins = np.concatenate(self.fold_origins)
        self.end = end
        self.horizon = horizon


@dataclass(frozen=True, eq=False)
class Predictions:
    """One method's predictions on some splits.

    Both are forecasts (origin, step, target): ``one_step`` from every row, and ``paths`` from the
    origins. ``uses_features`` is false for a method that has none, or whose readout was dropped.
    """

    one_step: Floats
    paths: Floats
    uses_features: bool = False


class SplitStack:
    """The cleaned rows with their ``validation`` and ``backtest``, which begins at ``end``.

    ``known`` holds the rows before ``end``, and ``unit`` their typical change (series, target).
    ``floors`` (row, target) is the least that may be forecast after each row. ``max_origins``
    bounds how many reservoir states are kept.
    """

    def __init__(
        self,
        stack: Stack,
        floors: Floats,
        *,
        horizon: int,
        washout: int,
        holdout: float,
        max_origins: int,
        margin: float,
    ) -> None:
        lengths = stack.lengths
        end = np.clip(first_held_out(lengths, holdout), washout + 6, lengths - 2)
        # A readout is judged best when it is fitted on nearly as many rows as the final one.
        usable = end - washout
        n_rows = np.clip(_VALIDATION_ROWS, usable // 5, usable * 2 // 5)
        start = end - np.minimum(n_rows, SELECTION_ROWS // 2 // len(lengths) + 2)
        self.stack = stack
        self.known = stack.head(end)
        self.floors = floors
        self.horizon = horizon
        self.washout = washout
        self.start = start
        self.end = end
        self._margin = margin
        self._encoded: dict[Trend, EncodedStack] = {}
        # A series that has not moved by then borrows the least of any series, over all its rows.
        early = self.known.mean_change()
        whole = stack.mean_change()
        self.unit = np.where(early > 0, early, whole[whole > 0].min().fillna(1.0))
        self.validation = Splits(
            stack,
            start,
            end,
            n_folds=2,
            horizon=min(horizon, _VALIDATION_HORIZON),
            n_steps=_VALIDATION_STEPS if stack.n_targets == 1 else _JOINT_VALIDATION_STEPS,
            max_origins=max_origins,
        )
        self.backtest = Splits(
            stack,
            end,
            lengths,
            n_folds=3,
            horizon=min(horizon, _BACKTEST_HORIZON),
            n_steps=_BACKTEST_STEPS,
            max_origins=max_origins,
        )

    def encoded(self, linear_form: LinearForm) -> EncodedStack:
        """The stack under that form's trend, scaled on the rows before the backtest."""
        trend = linear_form.trend
        if trend not in self._encoded:
            encoding = Encoding.fit(self.known, trend, self._margin)
            self._encoded[trend] = EncodedStack(self.stack, encoding)
        return self._encoded[trend]

    def fit_rows(self, linear_form: LinearForm, end: Integers, most: int | None = None) -> Integers:
        """The rows before position ``end`` to learn from: no warm-up, and no filled target."""
        stack = self.stack
        rows = stack.rows(max(self.washout, linear_form.reach), end)
        rows = rows[stack.complete[rows] & stack.complete[rows - linear_form.trend.lag]]
        if most and len(rows) > most:
            age = end[stack.series[rows]] - stack.local[rows]
            rows = np.sort(rows[np.argsort(age, kind="stable")[:most]])
        return rows

    def closed_loops(
        self,
        predictors: Sequence[Predictor],
        their_origins: Sequence[Integers],
        horizon: int,
        dynamics: Dynamics | None = None,
        run: Trace | None = None,
    ) -> Floats:
        """``closed_loops`` on these rows, from the states that ``run`` had at the origins."""
        encoded = self.encoded(predictors[0].linear_form)
        origins = np.concatenate(their_origins)
        states = [run.before[origin] for origin in origins] if run else []
        floor = self.floors[origins - 1]
        return closed_loops(predictors, encoded, their_origins, horizon, dynamics, states, floor)[0]

    def one_step(
        self,
        splits: Splits,
        predictors: Sequence[Predictor],
        dynamics: Dynamics | None = None,
        run: Trace | None = None,
    ) -> Floats:
        """Predict the rows of each fold one step ahead, by its own predictor."""
        features = run and run.features
        return np.vstack(
            [
                one.one_step(self.encoded(one.linear_form), rows, features, dynamics)
                for one, rows in zip(predictors, splits.fold_rows, strict=True)
            ]
        )

    def predict(
        self,
        splits: Splits,
        predictors: Sequence[Predictor],
        dynamics: Dynamics | None = None,
        run: Trace | None = None,
    ) -> Predictions:
        """Apply one predictor per fold, one step ahead and in closed loops."""
        one_step = self.one_step(splits, predictors, dynamics, run)
        paths = self.closed_loops(predictors, splits.fold_origins, splits.horizon, dynamics, run)
        return Predictions(one_step, paths, bool(run))

    def repeat_last(self, period: int) -> Predictions:
        """Backtest repeating the last ``period`` values."""
        stack = self.stack
        splits = self.backtest
        lags = period - np.arange(splits.horizon) % period
        one_step = stack.values[stack.back(splits.rows[:, None], period)]
        return Predictions(one_step, stack.values[stack.back(splits.origins[:, None], lags)])

    def errors(self, origins: Integers, paths: Floats, end: Integers) -> Floats:
        """``paths`` (origin, step, target) less the truth: NaN at gaps, and from ``end`` on."""
        stack = self.stack
        rows = origins[:, None] + np.arange(paths.shape[1])
        errors = paths - stack.truth.take(rows, axis=0, mode="clip")
        errors[rows >= (stack.starts + end)[stack.series[origins], None]] = np.nan
        return errors

    def sizes(self, origins: Integers, paths: Floats, end: Integers) -> Floats:
        """The absolute ``errors``, in typical changes."""
        unit = self.unit[self.stack.series[origins], None]
        return np.asarray(np.abs(self.errors(origins, paths, end)) / unit)

    def one_step_errors(self, splits: Splits, one_step: Floats) -> Floats:
        """The mean of the ``sizes`` at each complete row."""
        sizes = self.sizes(splits.rows, one_step, splits.end)
        return np.asarray(sizes[self.stack.complete[splits.rows]].mean((1, 2)))

    def loop_errors(self, splits: Splits, paths: Floats) -> Floats:
        """The mean of each closed loop's ``sizes``, or NaN if it met no truth."""
        sizes = self.sizes(splits.origins, paths, splits.end)
        return np.asarray(np.ma.masked_invalid(sizes).mean((1, 2)).filled(np.nan))

    def loss(
        self, splits: Splits, predictions: Predictions, one_step_share: float = ONE_STEP_SHARE
    ) -> float:
        """How badly a method predicts, for every choice that is made.

        With the mean one-step error e and each closed loop's error E, it is

            share · log e + (1 − share) · mean log(E + e)

        The logarithm keeps one early miss from deciding, and adding e does so for one lucky hit.
        """
        errors = self.one_step_errors(splits, predictions.one_step)
        first = errors.sum() / max(1, len(errors)) + 1e-12
        loops = np.log(np.nan_to_num(self.loop_errors(splits, predictions.paths)) + first).mean()
        return float(one_step_share * np.log(first) + (1 - one_step_share) * loops)


@dataclass(frozen=True, eq=False)
class Backtest:
    """What each method predicted on the held-out rows, for the report and its plot.

    Attributes
    ----------
    data, given, times
        The cleaned rows with their splits, the rows as given, and the times of each series.
    methods
        The predictions of the cleaned rows, by method.
    sample
        The first inputs of the reservoirs, and the features that their own backend gave, or
        ``None`` if nothing reads them.
    """

    data: SplitStack
    given: Stack
    times: list[pd.Index]
    methods: dict[str, Predictions]
    sample: tuple[Floats, Floats] | None


def require_variation(data: SplitStack, form: DataForm) -> None:
    """Refuse data from which nothing can be learned, or on which nothing can be scored."""
    stack = data.stack
    for column, moves in zip(form.targets, stack.mean_change().any(), strict=True):
        if not moves:
            title = "The series" if form.flat else f"The column {column!r}"
            raise ValueError(f"{title} is constant, so there is nothing to learn from it.")
    for name, rows in [
        ("first half", stack.rows(1, data.start)),
        ("last part", data.backtest.rows),
    ]:
        if not stack.paired[rows].any():
            raise ValueError(
                f"The {name} of the series has no two complete rows in a row; resample it to a "
                "coarser spacing, or leave out the stretch with gaps."
            )


def score_table(
    data: SplitStack, form: DataForm, methods: Mapping[str, Predictions]
) -> pd.DataFrame:
    """One row of backtest scores per series, column and method. Gaps are never scored."""
    stack = data.stack
    splits = data.backtest
    rows = splits.rows
    origins = splits.origins
    steps = np.repeat(origins, splits.horizon)  # the origin of each step
    truth = stack.truth[rows]
    variance = np.ravel(stack.by_series(truth, rows).var(ddof=0))
    spread = data.known.by_series(data.known.truth).std()
    spread = np.where(spread > 0, spread, data.unit)[stack.series[origins], None]
    labels = pd.DataFrame(product(form.names, form.targets), columns=["series", "column"])

    def mean(values: Floats | Integers, their_rows: Integers) -> pd.Series:
        """By series and target, in the order of ``labels``."""
        means = stack.by_series(values.reshape(len(their_rows), -1), their_rows).mean()
        return pd.Series(np.ravel(means.reindex(range(len(form.names)))))

    tables = []
    for method, found in methods.items():
        errors = data.errors(origins, found.paths, stack.lengths)
        table = labels.assign(
            method=method,
            one_step_nmse=mean((found.one_step - truth[:, None]) ** 2, rows) / variance,
            mae=mean(np.abs(errors), steps),
            rmse=np.sqrt(mean(errors**2, steps)),
            valid_steps=mean(valid_steps((errors / spread).mT[..., None]), origins),
            uses_features=found.uses_features,
        )
        tables.append(table)
    return pd.concat(tables).sort_index(kind="stable", ignore_index=True).replace(np.inf, np.nan)


def clear_differences(data: SplitStack, methods: Mapping[str, Predictions]) -> dict[str, int]:
    """For each method, +1 if it clearly errs more than the reservoir, −1 if less, and otherwise 0.

    Forecasts that overlap err alike, so those that begin within one horizon count as one sample:
    the mean logarithm of the ratio of their errors. Student's test then decides.
    """
    splits = data.backtest
    series = data.stack.series[splits.origins]
    stretch = (data.stack.local[splits.origins] - data.end[series]) // splits.horizon
    errors = {name: data.loop_errors(splits, one.paths) for name, one in methods.items()}
    samples = np.log(pd.DataFrame(errors) + 1e-9).groupby([series, stretch]).mean().dropna()
    ratios = samples.sub(samples[RESERVOIR], axis=0)
    scores = ratios.mean() / ratios.sem()
    # Too few samples give NaN, which is not clear.
    is_clear = scores.abs() > stdtrit(len(ratios) - 1, 1 - _CHANCE / 2)
    return dict(np.sign(scores).where(is_clear, 0).astype(int))
