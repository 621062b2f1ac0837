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
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.special import stdtr

from qrc_circuits.checks import Floats, Integers
from qrc_circuits.forecasting.encoding import EncodedStack, Encoding, Trend
from qrc_circuits.forecasting.features import Dynamics, Trace
from qrc_circuits.forecasting.intake import DataForm
from qrc_circuits.forecasting.prediction import LinearForm, Predictor, closed_loops
from qrc_circuits.forecasting.stack import Stack
from qrc_circuits.learning.closed_loop import valid_steps
from qrc_circuits.learning.splits import first_held_out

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

_BACKTEST_STEPS, _VALIDATION_STEPS = 2400, 1200  # of closed loops, which set the number of origins
_BACKTEST_HORIZON, _VALIDATION_HORIZON = 500, 150  # at most
_MAX_ORIGINS, _MIN_ORIGINS = 400, 6
_VALIDATION_ROWS = 300
_CHANCE = 0.01  # A difference is clear if chance gives one so large less often than this.


@dataclass(frozen=True, eq=False)
class Fold:
    """Rows to predict from a fit on the positions before ``start``, and the origins among them."""

    start: Integers
    rows: Integers
    origins: Integers


@dataclass(frozen=True, eq=False)
class Splits:
    """Folds in time order. Their forecasts are scored up to position ``end``."""

    folds: list[Fold]
    end: Integers
    horizon: int

    @property
    def rows(self) -> Integers:
        """Every predicted row."""
        return np.concatenate([fold.rows for fold in self.folds])

    @property
    def origins(self) -> Integers:
        """Every row at which a closed loop starts."""
        return np.concatenate([fold.origins for fold in self.folds])


@dataclass(frozen=True, eq=False)
class Predictions:
    """One method's predictions on some splits.

    ``one_step`` is (row, target), and ``paths`` is (origin, step, target). ``clipped`` is the share
    of closed-loop steps whose input was clipped. ``uses_features`` is false for a method that has
    none, or whose readout was dropped on validation.
    """

    one_step: Floats
    paths: Floats
    clipped: float = 0.0
    uses_features: bool = False


class SplitStack:
    """The cleaned rows with their ``validation`` and ``backtest``, which begins at ``end``.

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
        self.stack, self.floors, self.horizon, self.washout = stack, floors, horizon, washout
        self._margin, self._max_origins = margin, min(max_origins, _MAX_ORIGINS)
        self._encoded: dict[Trend, EncodedStack] = {}
        lengths = stack.lengths
        self.end = np.clip(first_held_out(lengths, holdout), washout + 6, lengths - 2)
        self.unit = stack.typical_change(self.end)
        # A readout is judged best when it is fitted on nearly as many rows as the final one.
        usable = self.end - washout
        n_rows = np.clip(_VALIDATION_ROWS, usable // 5, usable * 2 // 5)
        self.start = self.end - np.minimum(n_rows, SELECTION_ROWS // 2 // len(lengths) + 2)
        # Several targets make each closed loop both dearer and more telling.
        steps = _VALIDATION_STEPS if stack.n_targets == 1 else _VALIDATION_STEPS * 2 // 3
        self.validation = self._split(self.start, self.end, 2, steps, _VALIDATION_HORIZON)
        self.backtest = self._split(self.end, lengths, 3, _BACKTEST_STEPS, _BACKTEST_HORIZON)

    def _split(
        self, start: Integers, end: Integers, n_folds: int, steps: int, longest: int
    ) -> Splits:
        horizon = int(min(self.horizon, longest, (end - start).max()))
        # Origins stop early enough for most forecasts to be scored to their end.
        candidates = self.stack.rows(start, end - np.minimum(horizon - 1, (end - start) // 2))
        count = min(max(steps // horizon, _MIN_ORIGINS), self._max_origins, len(candidates))
        origins = candidates[np.linspace(0, len(candidates) - 1, count).round().astype(int)]
        edges = [start + (end - start) * k // n_folds for k in range(n_folds + 1)]
        rows = [(a, self.stack.rows(a, b)) for a, b in pairwise(edges)]
        folds = [Fold(a, own, np.intersect1d(origins, own)) for a, own in rows if len(own)]
        return Splits(folds, end, horizon)

    def encoded(self, trend: Trend) -> EncodedStack:
        """The stack under ``trend``, scaled on the rows before the backtest."""
        if trend not in self._encoded:
            self._encoded[trend] = EncodedStack(
                self.stack, Encoding.fit(self.stack, trend, self.end, self._margin)
            )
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

    def predict(
        self,
        splits: Splits,
        predictors: Sequence[Predictor],
        dynamics: Dynamics | None = None,
        run: Trace | None = None,
    ) -> Predictions:
        """Apply one predictor per fold."""
        encoded = self.encoded(predictors[0].linear_form.trend)
        features = run.features if run else None
        pairs = zip(splits.folds, predictors, strict=True)
        one_step = [own.one_step(encoded, fold.rows, features, dynamics) for fold, own in pairs]
        origins = [fold.origins for fold in splits.folds]
        states = [run.before[origin] for origin in splits.origins] if run else []
        floor = self.floors[splits.origins - 1]
        paths, clipped = closed_loops(
            predictors, encoded, origins, splits.horizon, dynamics, states, floor
        )
        return Predictions(np.vstack(one_step), paths, float(clipped.mean()), run is not None)

    def repeat_last(self, period: int) -> Predictions:
        """Backtest repeating the last ``period`` values."""
        stack, splits = self.stack, self.backtest
        sources = stack.back(splits.origins[:, None], period - np.arange(splits.horizon) % period)
        return Predictions(stack.values[stack.back(splits.rows, period)], stack.values[sources])

    def path_errors(self, origins: Integers, paths: Floats, end: Integers) -> Floats:
        """``paths`` (origin, step, target) less the truth: NaN at gaps, and from ``end`` on."""
        stack, steps = self.stack, np.arange(paths.shape[1])
        inside = stack.local[origins, None] + steps < end[stack.series[origins], None]
        errors = paths - stack.truth[np.where(inside, origins[:, None] + steps, 0)]
        errors[~inside] = np.nan
        return np.asarray(errors)

    def one_step_errors(self, splits: Splits, one_step: Floats) -> Floats:
        """The mean absolute error at each complete row, in typical changes."""
        stack, rows = self.stack, splits.rows
        sizes = np.abs(one_step - stack.truth[rows]) / self.unit[stack.series[rows]]
        return np.asarray(sizes.mean(axis=1)[stack.complete[rows]])

    def loop_errors(self, splits: Splits, paths: Floats) -> Floats:
        """The mean absolute error of each closed loop in typical changes, or NaN without truth."""
        errors = self.path_errors(splits.origins, paths, splits.end)
        sizes = np.abs(errors) / self.unit[self.stack.series[splits.origins], None]
        return np.asarray(np.ma.masked_invalid(sizes).mean(axis=(1, 2)).filled(np.nan))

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


def require_variation(data: SplitStack, form: DataForm) -> None:
    """Refuse data from which nothing can be learned, or on which nothing can be scored."""
    stack = data.stack
    for column, values in zip(form.targets, stack.values.T, strict=True):
        if np.array_equal(values, values[stack.starts][stack.series]):
            title = "The series" if form.flat else f"The column {column!r}"
            raise ValueError(f"{title} is constant, so there is nothing to learn from it.")
    for name, rows in (
        ("first half", stack.rows(1, data.start)),
        ("last part", data.backtest.rows),
    ):
        if not (stack.complete[rows] & stack.complete[rows - 1]).any():
            raise ValueError(
                f"The {name} of the series has no two complete rows in a row; resample it to a "
                "coarser spacing, or leave out the stretch with gaps."
            )


def score_table(
    data: SplitStack, form: DataForm, methods: Mapping[str, Predictions]
) -> pd.DataFrame:
    """One row of backtest scores per series, column and method. Gaps are never scored."""
    stack, splits = data.stack, data.backtest
    by_row, by_origin = stack.series[splits.rows], stack.series[splits.origins]
    by_step = np.repeat(by_origin, splits.horizon)
    variance = pd.DataFrame(stack.truth[splits.rows]).groupby(by_row).var(ddof=0)
    known = stack.rows(0, data.end)
    spread = pd.DataFrame(stack.truth[known]).groupby(stack.series[known]).std().to_numpy()
    spread = np.where(spread > 0, spread, data.unit)
    tables = []
    for method, predictions in methods.items():
        one_step = predictions.one_step - stack.truth[splits.rows]
        paths = data.path_errors(splits.origins, predictions.paths, splits.end)
        valid = valid_steps(paths[..., None].swapaxes(1, 2) / spread[by_origin, :, None, None])
        paths = paths.reshape(-1, stack.n_targets)
        scores = {
            "one_step_nmse": pd.DataFrame(one_step**2).groupby(by_row).mean() / variance,
            "mae": pd.DataFrame(np.abs(paths)).groupby(by_step).mean(),
            "rmse": pd.DataFrame(paths**2).groupby(by_step).mean() ** 0.5,
            "valid_steps": pd.DataFrame(valid).groupby(by_origin).mean(),
        }
        table = pd.DataFrame({name: score.stack() for name, score in scores.items()})
        tables.append(table.assign(method=method, uses_features=predictions.uses_features))
    table = pd.concat(tables).sort_index(kind="stable").replace(np.inf, np.nan)
    names = {
        "series": [form.names[k] for k in table.index.get_level_values(0)],
        "column": [form.targets[k] for k in table.index.get_level_values(1)],
    }
    table = table.assign(**names).reset_index(drop=True)
    return table[["series", "column", "method", *scores, "uses_features"]]


def clear_differences(data: SplitStack, methods: Mapping[str, Predictions]) -> dict[str, int]:
    """For each method, +1 if it clearly errs more than the reservoir, −1 if less, and otherwise 0.

    Forecasts that overlap err alike, so those that begin within one horizon count as one sample:
    the mean logarithm of the ratio of their errors. Student's test then decides.
    """
    stack, splits = data.stack, data.backtest
    series = stack.series[splits.origins]
    stretch = (stack.local[splits.origins] - data.end[series]) // splits.horizon
    errors = {name: data.loop_errors(splits, one.paths) for name, one in methods.items()}
    samples = np.log(pd.DataFrame(errors) + 1e-9).groupby([series, stretch]).mean().dropna()
    ratios = samples.sub(samples[RESERVOIR], axis=0)
    # Too few samples give NaN, which is not clear.
    is_clear = 2 * stdtr(len(ratios) - 1, -ratios.mean().abs() / ratios.sem()) < _CHANCE
    return dict(np.sign(ratios.mean()).where(is_clear, 0).astype(int))
