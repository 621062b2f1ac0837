"""Turning any container that users pass into frames of floats, oldest row first."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from qrc_circuits.checks import real_array
from qrc_circuits.forecasting.form import EPOCH
from qrc_circuits.series.calendar import as_dates, is_dated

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
        frame = _in_time_order(
            pd.DataFrame(values, _plain_index(frame.index), frame.columns), title
        )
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


def as_covariates(data: Any, labels: pd.Index | None) -> pd.DataFrame:
    """The covariates of rows with these ``labels``. If they have every label, those decide."""
    if labels is not None and is_pandas(data):
        own, labels = _plain_index(data.index), _plain_index(labels)
        integers = own.dtype.kind in "iu" and labels.dtype.kind in "iu" and len(labels) > 0
        if integers and own.is_unique and labels.isin(own).all():
            data = data.set_axis(own).sort_index()
            if not _orders_rows(labels):
                data = data.loc[labels].reset_index(drop=True)
        elif own.dtype.kind == labels.dtype.kind == "f" and not _same_numbers(own, labels):
            raise ValueError(
                "The series and its covariates are indexed by different numbers. Give both the "
                "same index, or pass the covariates as an array with one row per row."
            )
    return as_frame(data, "The covariates")


def _same_numbers(first: pd.Index, second: pd.Index) -> bool:
    if len(first) != len(second):
        return False
    return np.allclose(np.sort(first), np.sort(second), rtol=1e-12, atol=1e-12, equal_nan=True)


def labels_of(data: Any) -> pd.Index | None:
    """The index of a pandas object."""
    return data.index if is_pandas(data) else None


def is_pandas(data: object) -> bool:
    """Whether ``data`` has an index."""
    return isinstance(data, pd.Series | pd.DataFrame)


def has_times(index: pd.Index) -> bool:
    """Whether an index says when its rows are. A count from 0 does not: pandas gives it to any."""
    return is_dated(index) or (index.dtype.kind in "iu" and len(index) > 0 and index[0] != 0)


def same_kind(first: pd.Index, second: pd.Index) -> bool:
    """Whether both hold dates, or both integers."""
    integers = first.dtype.kind in "iu" and second.dtype.kind in "iu"
    return integers or (is_dated(first) and is_dated(second))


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


def _plain_index(index: pd.Index) -> pd.Index:
    """Numbers and dates as such, even if they are held as objects or categories."""
    if isinstance(index, pd.CategoricalIndex) or index.dtype == object:
        plain = index.astype(object).infer_objects()
        if plain.dtype.kind in "iufmM" or is_dated(as_dates(plain)):
            index = plain
    return as_dates(index)


def _orders_rows(index: pd.Index) -> bool:
    """Whether numbers give the order of their rows. Otherwise the rows stay as they are."""
    return index.is_unique and (index.is_monotonic_increasing or not _may_be_row_numbers(index))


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
    descends = index.is_monotonic_decreasing and index[0] > index[-1]
    if _orders_rows(index):
        return frame.sort_index()
    if descends:
        raise ValueError(
            f"{title} has an index that runs down from {index[0]} to {index[-1]}, so it is not "
            "clear which end is the latest. If the index is the time, call sort_index(); if the "
            "rows are oldest first already, call reset_index(drop=True)."
        )
    return frame.reset_index(drop=True)


def _may_be_row_numbers(index: pd.Index) -> bool:
    """Whether the labels may be left over from before the rows were sorted or reversed."""
    years = index.min() >= _FIRST_YEAR and index.max() <= _LAST_YEAR
    if index.name is not None or index.dtype.kind == "f" or years:
        return False
    shuffled = not (index.is_monotonic_decreasing or index.is_monotonic_increasing)
    return bool(shuffled or index.min() == 0 or isinstance(index, pd.RangeIndex))
