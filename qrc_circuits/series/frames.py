"""Turning any container that users pass into frames of floats, oldest row first.

Data are a list, array, Series or DataFrame, a dict of those, or have a (series, time) index.
``separate`` gives one entry per series, and ``as_frame`` puts one in time order. Absent times are
left to ``calendar.on_regular_grid``.
"""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from qrc_circuits.checks import real_array
from qrc_circuits.series.calendar import as_dates, is_dated

EPOCH = pd.Timestamp(0).as_unit("s")
"""Elapsed times are held as dates that count from here."""

MAX_MAGNITUDE = 1e150  # squared errors must not overflow
_FIRST_YEAR, _LAST_YEAR = 1500, 2200


def separate(data: Any, like: Mapping[Hashable, Any] | None = None) -> dict[Hashable, Any]:
    """One entry per series. Covariates, given ``like``, may be shared by all of them."""
    if issparse(data):
        raise TypeError("Sparse input is not supported; convert it with toarray().")
    if isinstance(getattr(data, "index", None), pd.MultiIndex):
        data = {name: part.droplevel(0) for name, part in data.groupby(level=0, sort=False)}
    if isinstance(data, list | tuple) and data and is_pandas(data[0]):
        data = dict(enumerate(data))
    if not isinstance(data, Mapping):
        return dict.fromkeys(like or [None], data)
    if not data or (like and any(name not in data for name in like)):
        raise ValueError(f"Expected one entry for each series; got entries for {list(data)}.")
    return dict(data)


def as_frame(data: Any, title: str) -> pd.DataFrame:
    """One series, or its covariates. Rows without times of their own are numbered from 0."""
    if is_pandas(data):
        frame = pd.DataFrame(data)
        if any(dtype.kind in "mM" for dtype in frame.dtypes):
            raise ValueError(f"{title} has a column of dates; make it the index with set_index.")
        values = real_array(title, frame.to_numpy(na_value=np.nan) if frame.size else frame)
        frame = _in_time_order(pd.DataFrame(values, plain_index(frame.index), frame.columns), title)
    else:
        values = real_array(title, data)
        if values.ndim not in (1, 2):
            raise ValueError(
                f"{title} must have shape (time,) or (time, column); got {values.shape}."
            )
        frame = pd.DataFrame(values)
    too_large = (np.abs(frame.to_numpy()) > MAX_MAGNITUDE).any(axis=1)
    if too_large.any():
        raise ValueError(
            f"{title} has an infinite value, or one above {MAX_MAGNITUDE:g}, at "
            f"{frame.index[too_large.argmax()]}; correct it or mark it as missing."
        )
    return frame


def series_title(name: Hashable) -> str:
    """How a message begins that is about this series."""
    return "The series" if name is None else f"The series {name!r}"


def is_pandas(data: object) -> bool:
    """Whether ``data`` has an index."""
    return isinstance(data, pd.Series | pd.DataFrame)


def with_columns(frame: pd.DataFrame, names: list[Hashable]) -> pd.DataFrame:
    """Match columns by name where both sides have names, and otherwise by position."""
    if frame.columns.is_unique and are_names(names) and set(names) <= set(frame.columns):
        return frame[names]
    both_named = are_names(names) and are_names(list(frame.columns))
    other_names = both_named and len(names) > 1 and list(frame.columns) != names
    if frame.shape[1] != len(names) or other_names:
        raise ValueError(
            f"X has {frame.shape[1]} features, but ReservoirForecaster is expecting {len(names)} "
            f"features as input: the columns {names}. Reshape your data to match."
        )
    return frame


def are_names(columns: list[Hashable]) -> bool:
    """Whether columns have names, and not just their positions."""
    return columns != list(range(len(columns)))


def plain_index(index: pd.Index) -> pd.Index:
    """Numbers and dates as such, even if they are held as objects or categories."""
    if isinstance(index, pd.CategoricalIndex) or index.dtype == object:
        plain = index.astype(object).infer_objects()
        if plain.dtype.kind in "iufmM" or is_dated(as_dates(plain)):
            index = plain
    return as_dates(index)


def orders_rows(index: pd.Index) -> bool:
    """Whether numbers give the order of their rows. Otherwise the rows stay as they are.

    They do not if they may be row numbers, left over from before the rows were sorted or reversed.
    """
    years = index.min() >= _FIRST_YEAR and index.max() <= _LAST_YEAR
    meant = index.name is not None or index.dtype.kind == "f" or years
    counts_rows = index.min() == 0 or isinstance(index, pd.RangeIndex)
    newest_first = index.is_monotonic_decreasing and not counts_rows
    return bool(index.is_unique and (index.is_monotonic_increasing or meant or newest_first))


def _in_time_order(frame: pd.DataFrame, title: str) -> pd.DataFrame:
    index = frame.index
    if index.inferred_type == "string":
        raise ValueError(
            f"{title} is indexed by text, which says nothing of the order. Convert dates with "
            "pd.to_datetime, or drop the index with reset_index(drop=True)."
        )
    if isinstance(index, pd.TimedeltaIndex):
        return frame.set_axis(EPOCH + index).sort_index(kind="stable")
    if is_dated(index):
        return frame.sort_index(kind="stable")
    if index.dtype.kind not in "iuf" or index.hasnans or index.empty:
        return frame.reset_index(drop=True)
    if orders_rows(index):
        return frame.sort_index()
    if index.is_monotonic_decreasing and index[0] > index[-1]:
        raise ValueError(
            f"{title} has an index that runs down from {index[0]} to {index[-1]}, so it is not "
            "clear which end is the latest. If the index is the time, call sort_index(); if the "
            "rows are oldest first already, call reset_index(drop=True)."
        )
    return frame.reset_index(drop=True)
