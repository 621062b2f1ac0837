"""Intake: the data of a fit become a ``Stack``, with the covariates beside the targets.

``series/frames.py`` puts each series in time order. The ``DataForm`` notes what the data looked
like, so that results can look the same.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype, is_integer_dtype

from qrc_circuits.checks import Floats, Integers, one_of
from qrc_circuits.forecasting.stack import Stack
from qrc_circuits.series.calendar import (
    is_dated,
    on_regular_grid,
    seasonal_periods,
)
from qrc_circuits.series.frames import (
    EPOCH,
    as_frame,
    is_pandas,
    orders_rows,
    plain_index,
    separate,
    series_title,
    with_columns,
)

KEPT_TIMES = 1000
MAX_CHANNELS = 32


@dataclass(frozen=True, eq=False)
class DataForm:
    """The names, times and containers of the data seen so far.

    Attributes
    ----------
    names
        The name of each series, or ``[None]`` for a lone one.
    indexes, lengths
        The latest times of each series, and its number of rows.
    next_labels
        For each series whose last rows came with a numbering of their own, the number after them.
    empty_ends
        How many empty rows followed each series' last value, in the fit or in a later copy of its
        whole history. A forecast starts after that value, and new undated rows after those rows.
    targets, covariates
        Column names.
    flat, labelled, elapsed
        Whether a series was one-dimensional, a pandas object, and indexed by elapsed times.
    left_out
        The number of early rows that were dropped because some column had not begun.
    """

    names: list[Hashable]
    indexes: list[pd.Index]
    lengths: list[int]
    next_labels: list[int | None]
    empty_ends: list[int]
    targets: list[Hashable]
    covariates: list[Hashable]
    flat: bool
    labelled: bool
    elapsed: bool
    left_out: int

    def wrap(self, blocks: Iterable[Floats], indexes: Sequence[pd.Index]) -> Any:
        """Give one (time, target) block per series the form of the training data."""
        results = []
        for block, index in zip(blocks, indexes, strict=True):
            times = index - EPOCH if self.elapsed else index
            frame = pd.DataFrame(block, times, pd.Index(self.targets, dtype=object))
            result = frame.iloc[:, 0].rename(self.targets[0] or None) if self.flat else frame
            results.append(result if self.labelled else np.array(result))
        return results[0] if self.names == [None] else dict(zip(self.names, results, strict=True))


def read_training(data: Any, covariates: Any, gaps: str) -> tuple[Stack, DataForm, list[pd.Index]]:
    """The rows of a fit, their form, and all the times of each series."""
    given = separate(data)
    known = {} if covariates is None else separate(covariates, given)
    targets: list[Hashable] = []
    extra: list[Hashable] = []
    parts = []
    indexes = []
    empty_ends = []
    left_out = 0
    for name, own in given.items():
        title = series_title(name)
        frame = as_frame(own, title)
        if frame.empty:
            raise ValueError(
                f"{title} is empty: {len(frame)} sample(s) and {len(frame.columns)} feature(s) "
                f"(shape={frame.shape}) while a minimum of 1 is required."
            )
        targets = targets or list(frame)
        frame = with_columns(frame, targets)
        if known:
            side = as_covariates(known[name], own)
            extra = extra or list(side)
            labelled = is_pandas(own) and is_pandas(known[name])
            beside = covariates_at(frame.index, with_columns(side, extra), title, labelled=labelled)
            frame = pd.DataFrame(np.hstack([frame, beside]), frame.index)
        frame = on_regular_grid(frame)
        rows = frame.to_numpy()
        times = frame.index
        dated = is_dated(times)
        check_gaps(rows, times, gaps, title, dated=dated)
        observed = np.isfinite(rows)
        complete = observed.all(axis=1)
        if not complete.any():
            raise ValueError(f"{title} has no row with a value in every column.")
        with_target = np.flatnonzero(observed[:, : len(targets)].any(axis=1))
        start = complete.argmax()
        end = int(with_target[-1]) + 1
        left_out += int((with_target < start).sum())
        parts.append(rows[start:end])
        empty_ends.append(0 if dated else len(rows) - end)
        on_grid = dated or isinstance(times, pd.RangeIndex)
        indexes.append(times[start:end] if on_grid else pd.RangeIndex(end - start))
    if (n_columns := len(targets + extra)) > MAX_CHANNELS:
        raise ValueError(
            f"There are {n_columns} target and covariate columns, and the limit is "
            f"{MAX_CHANNELS}. Time must run down the rows; pass separate series as a dict."
        )
    first, *_ = given.values()
    form = DataForm(
        names=list(given),
        indexes=[index[-KEPT_TIMES:] for index in indexes],
        lengths=list(map(len, indexes)),
        next_labels=[None] * len(given),
        empty_ends=empty_ends,
        targets=targets,
        covariates=extra,
        flat=np.asarray(first).ndim == 1,
        labelled=is_pandas(first),
        elapsed=is_pandas(first) and isinstance(first.index, pd.TimedeltaIndex),
        left_out=left_out,
    )
    return Stack(parts, len(targets), _phases(indexes)), form, indexes


def as_covariates(data: Any, rows: Any) -> pd.DataFrame:
    """The covariates of ``rows``. If both are numbered, and they have every label, those decide."""
    if is_pandas(rows) and is_pandas(data):
        own = plain_index(data.index)
        labels = plain_index(rows.index)
        if (
            is_integer_dtype(own)
            and is_integer_dtype(labels)
            and own.is_unique
            and labels.isin(own).all()
        ):
            data = data.set_axis(own).sort_index()
            if not orders_rows(labels):
                data = data.loc[labels].reset_index(drop=True)
        elif (
            is_float_dtype(own)
            and is_float_dtype(labels)
            and not (
                len(own) == len(labels) and np.allclose(np.sort(own), np.sort(labels), 1e-12, 1e-12)
            )
        ):
            raise ValueError(
                "The series and its covariates are indexed by different numbers. Give both the "
                "same index, or pass the covariates as an array with one row per row."
            )
    return as_frame(data, "The covariates")


def covariates_at(index: pd.Index, side: pd.DataFrame, title: str, *, labelled: bool) -> Floats:
    """The covariates ``side`` for the rows ``index``: by label if both have one, or one to one."""
    by_label = labelled and same_kind(side.index, index)
    if by_label and side.index.is_unique and index.isin(side.index).all():
        return np.asarray(side.reindex(index))
    if len(side) != len(index) or (by_label and has_times(side.index)):
        raise ValueError(
            f"{title} has {describe_rows(index)}, and the covariates do not cover them one to "
            f"one: they have {describe_rows(side.index)}. Give one row of covariates per row of "
            "the series, or index both by the same times."
        )
    return np.asarray(side)


def check_gaps(rows: Floats, times: pd.Index, gaps: str, title: str, *, dated: bool) -> None:
    """Refuse NaN in ``rows``, unless the setting ``gaps`` allows it."""
    one_of("gaps", gaps, ("auto", "fill", "raise"))
    missing = np.isnan(rows).any(axis=1)
    if missing.any() and not (gaps == "fill" or (gaps == "auto" and dated)):
        raise ValueError(
            f"{title} has NaN in {missing.sum()} row(s), first at {times[missing.argmax()]}. If "
            "those are missing observations, pass gaps='fill'."
        )


def describe_rows(index: pd.Index) -> str:
    """How many rows there are and, if they have times, from when to when."""
    times = f" from {index[0]} to {index[-1]}" if has_times(index) else ""
    return f"{len(index):,} row(s){times}"


def has_times(index: pd.Index) -> bool:
    """Whether an index says when its rows are. A count from 0 does not: pandas gives it to any."""
    return is_dated(index) or (is_integer_dtype(index) and any(index[:1] != 0))


def same_kind(first: pd.Index, second: pd.Index) -> bool:
    """Whether both hold dates, or both integers."""
    return any(is_kind(first) and is_kind(second) for is_kind in (is_dated, is_integer_dtype))


def _phases(indexes: list[pd.Index]) -> Integers:
    """How many steps after the earliest series each one starts, so that their seasons line up."""
    dated = [index for index in indexes if is_dated(index)]
    spacings = {(str(i.dtype)[:6], *seasonal_periods(i)) for i in dated if len(i) > 2}
    if len(spacings) > 1:
        raise ValueError("The series have different spacings; forecast each spacing on its own.")
    if len(dated) < len(indexes):
        return np.zeros(len(indexes), int)
    walls = [i.tz_localize(None) if isinstance(i, pd.DatetimeIndex) else i for i in indexes]
    longest = max(walls, key=len)
    starts = np.array([(longest < own[0]).sum() - (own < longest[0]).sum() for own in walls])
    return np.asarray(starts - starts.min())
