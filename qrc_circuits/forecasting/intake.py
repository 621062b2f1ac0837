"""Between the containers that users pass and the arrays that the forecaster works on."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from qrc_circuits.checks import Floats, Integers, one_of, real_array
from qrc_circuits.forecasting.continuation import count_seen, rows_after
from qrc_circuits.forecasting.panel import Panel
from qrc_circuits.series.calendar import (
    as_dates,
    future_index,
    is_dated,
    on_regular_grid,
    seasonal_periods,
)

GAP_RULES = ("auto", "fill", "raise")
MAX_CHANNELS = 32
MAX_MAGNITUDE = 1e150  # squared errors must not overflow


@dataclass(frozen=True, eq=False)
class Layout:
    """What the training data looked like, so that results can look the same.

    Attributes
    ----------
    names, indexes
        The name of each series, ``[None]`` for a lone one, and its times so far.
    targets, covariates
        Column names.
    flat, labelled
        Whether a series was one-dimensional, and whether it was a pandas object.
    left_out
        The number of early rows that were dropped because some column had not begun.
    """

    names: list[Hashable]
    indexes: list[pd.Index]
    targets: list[Hashable]
    covariates: list[Hashable]
    flat: bool
    labelled: bool
    left_out: int

    def wrap(self, blocks: Sequence[Floats], indexes: Sequence[pd.Index]) -> Any:
        """Give one (time, target) block per series the form of the training data."""
        results = []
        for block, index in zip(blocks, indexes, strict=True):
            frame = pd.DataFrame(block, index, pd.Index(self.targets, dtype=object))
            result = frame.iloc[:, 0].rename(self.targets[0] or None) if self.flat else frame
            results.append(result if self.labelled else np.array(result))
        return results[0] if self.names == [None] else dict(zip(self.names, results, strict=True))

    def future(self, lengths: Sequence[int]) -> list[pd.Index]:
        """The times that follow each series."""
        return [future_index(index, n) for index, n in zip(self.indexes, lengths, strict=True)]

    def advanced(self, lengths: Sequence[int]) -> "Layout":
        """The layout after more rows of each series."""
        pairs = zip(self.indexes, self.future(lengths), strict=True)
        return replace(self, indexes=[old.append(new) for old, new in pairs])


def read_training(data: Any, covariates: Any, gaps: str) -> tuple[Panel, Layout]:
    """Check the training data, and put each series on a regular grid."""
    given = _separate(data)
    known = _separate(covariates, given)
    parts, indexes, left_out = [], [], 0
    targets: list[Hashable] = []
    extra: list[Hashable] = []
    for number, (name, one) in enumerate(given.items()):
        frame = _frame(one, name)
        if frame.empty:
            raise ValueError(
                f"{series_title(name)} is empty: {len(frame)} sample(s) and {frame.shape[1]} "
                f"feature(s) (shape={frame.shape}) while a minimum of 1 is required."
            )
        side = None if known is None else _frame(known[name], name, "covariates")
        if number == 0:
            targets, extra = list(frame.columns), [] if side is None else list(side.columns)
        frame = _with_covariates(_columns(frame, targets, one), side, extra, name)
        frame = _checked_gaps(on_regular_grid(frame), gaps, name)
        observed = frame.notna().to_numpy()
        if not observed.all(axis=1).any():
            raise ValueError(f"{series_title(name)} has no row with a value in every column.")
        last = np.flatnonzero(observed[:, : len(targets)].any(axis=1))[-1]
        start = observed.all(axis=1).argmax()
        left_out += int(observed[:start, : len(targets)].any(axis=1).sum())
        frame = frame.iloc[start : last + 1]
        parts.append(frame.to_numpy())
        indexes.append(frame.index if _has_times(frame.index) else pd.RangeIndex(len(frame)))
    if len(targets) + len(extra) > MAX_CHANNELS:
        raise ValueError(
            f"There are {len(targets) + len(extra)} target and covariate columns, and the limit is "
            f"{MAX_CHANNELS}. Time must run down the rows; pass separate series as a dict."
        )
    first = next(iter(given.values()))
    flat, labelled = np.asarray(first).ndim == 1, isinstance(first, pd.Series | pd.DataFrame)
    layout = Layout(list(given), indexes, targets, extra, flat, labelled, left_out)
    return Panel.join(parts, len(targets), _phases(indexes)), layout


def read_following(
    layout: Layout, data: Any, covariates: Any, gaps: str, tail: Panel | None = None
) -> list[Floats]:
    """Check rows that follow the data seen so far, and return one block per series.

    Given ``tail``, the last rows seen, ``data`` may also start with rows that were seen already.
    """
    given = _separate(data)
    known = _separate(covariates, given)
    _require_covariates(layout, known)
    if unknown := [name for name in given if name not in layout.names]:
        raise ValueError(
            f"The model knows the series {layout.names}, and got {unknown}. Separate the series as "
            "they were in training, with --group or a dict."
        )
    blocks = []
    for number, (name, index) in enumerate(zip(layout.names, layout.indexes, strict=True)):
        if name not in given:
            blocks.append(np.empty((0, len(layout.targets) + len(layout.covariates))))
            continue
        frame = _columns(_frame(given[name], name), layout.targets, given[name])
        side = None if known is None else _frame(known[name], name, "covariates")
        frame = _with_covariates(frame, side, layout.covariates, name)
        if tail is not None:  # Rows after the last observation are still to come.
            frame = frame.sort_index() if is_dated(frame.index) else frame
            observed = frame.iloc[:, : len(layout.targets)].notna().any(axis=1).to_numpy()
            frame = frame.iloc[: np.flatnonzero(observed).max(initial=-1) + 1]
        # Integers label the rows, unless they are pandas' own count from zero.
        numbered = frame.index.dtype.kind == "i" and len(frame) and frame.index[0] != 0
        if is_dated(frame.index) if is_dated(index) else numbered and layout.labelled:
            frame = rows_after(index, frame, skip_seen=tail is not None)
        elif tail is not None:
            frame = frame.iloc[count_seen(frame.to_numpy(), tail.parts()[number][1:], len(index)) :]
        blocks.append(_checked_gaps(frame, gaps, name).to_numpy())
    return blocks


def read_future(layout: Layout, covariates: Any, horizon: int) -> list[Floats]:
    """One block of future rows per series: unknown targets, then the known covariates."""
    known = _separate(covariates, dict.fromkeys(layout.names))
    _require_covariates(layout, known)
    unknown = np.full((horizon, len(layout.targets)), np.nan)
    if known is None:
        return [unknown] * len(layout.names)
    blocks = []
    for name, times in zip(layout.names, layout.future([horizon] * len(layout.names)), strict=True):
        frame = _columns(_frame(known[name], name, "covariates"), layout.covariates, known[name])
        # Labelled rows may hold the past as well; plain rows are the future alone.
        by_label = (is_dated(times) and is_dated(frame.index)) or times.isin(frame.index).all()
        values = (frame.reindex(times) if by_label else frame).to_numpy()
        if len(values) != horizon or np.isnan(values).any():
            raise ValueError(
                f"A forecast of {horizon} steps needs the covariates {layout.covariates} at each "
                f"time from {times[0]} to {times[-1]}; got {np.isfinite(values).all(axis=1).sum()} "
                "complete row(s). Add those rows, with the target left empty, or lower the horizon."
            )
        blocks.append(np.hstack([unknown, values]))
    return blocks


def _separate(data: Any, like: Mapping[Hashable, Any] | None = None) -> Any:
    """One entry per series. Covariates, given ``like``, may be shared by all of them."""
    if data is None and like is not None:
        return None
    if issparse(data):
        raise TypeError("Sparse input is not supported; convert it with toarray().")
    if isinstance(getattr(data, "index", None), pd.MultiIndex):
        data = {name: part.droplevel(0) for name, part in data.groupby(level=0, sort=False)}
    if isinstance(data, list | tuple) and data and isinstance(data[0], pd.Series | pd.DataFrame):
        data = dict(enumerate(data))
    if not isinstance(data, Mapping):
        return dict.fromkeys(like or [None], data)
    if not data or (like and any(name not in data for name in like)):
        raise ValueError(f"Expected one entry for each series; got entries for {list(data)}.")
    return dict(data)


def _frame(data: Any, name: Hashable, what: str = "") -> pd.DataFrame:
    title = f"The {what}" if what else series_title(name)
    if isinstance(data, pd.Series | pd.DataFrame):
        frame = pd.DataFrame(data)
        if any(dtype.kind in "mM" for dtype in frame.dtypes):
            raise ValueError(f"{title} has a column of dates; make it the index with set_index.")
        values = real_array(title, frame.to_numpy(na_value=np.nan) if frame.size else frame)
        index = frame.index
        if index.inferred_type == "string":
            raise ValueError(
                f"{title} is indexed by text, which says nothing of the order. Convert dates with "
                "pd.to_datetime, or drop the index with reset_index(drop=True)."
            )
        frame = pd.DataFrame(values, as_dates(index), frame.columns)
    else:
        values = real_array(title, data)
        if values.ndim not in (1, 2):
            raise ValueError(
                f"{title} must have shape (time,) or (time, column); got {values.shape}."
            )
        frame = pd.DataFrame(values)
    if (np.abs(values) > MAX_MAGNITUDE).any():
        row = frame.index[np.argwhere(np.abs(values) > MAX_MAGNITUDE)[0, 0]]
        raise ValueError(
            f"{title} has an infinite value, or one above {MAX_MAGNITUDE:g}, at {row}; correct it "
            "or mark it as missing."
        )
    return frame


def _columns(frame: pd.DataFrame, names: list[Hashable], source: Any) -> pd.DataFrame:
    """Match columns by name where both sides have names, and otherwise by position."""
    named = isinstance(source, pd.DataFrame) and names != list(range(len(names)))
    if named and frame.columns.is_unique and set(names) <= set(frame.columns):
        return frame[names]
    if frame.shape[1] != len(names) or (named and len(names) > 1 and list(frame.columns) != names):
        raise ValueError(
            f"X has {frame.shape[1]} features, but ReservoirForecaster is expecting {len(names)} "
            f"features as input: the columns {names}. Reshape your data to match."
        )
    return frame


def _with_covariates(
    frame: pd.DataFrame, side: pd.DataFrame | None, names: list[Hashable], name: Hashable
) -> pd.DataFrame:
    if side is None:
        return frame
    side = _columns(side, names, side if list(side.columns) != list(range(side.shape[1])) else None)
    if side.index.is_unique and frame.index.isin(side.index).all():
        side = side.reindex(frame.index)
    elif len(side) != len(frame) or (is_dated(side.index) and is_dated(frame.index)):
        raise ValueError(
            f"{series_title(name)} has {len(frame)} rows, and the covariates do not cover them "
            "all; give one row of covariates per row of the series."
        )
    return pd.DataFrame(np.hstack([frame, side]), frame.index)


def _require_covariates(layout: Layout, known: Any) -> None:
    if layout.covariates and known is None:
        raise ValueError(
            f"The model was fitted with the covariates {layout.covariates}; pass them."
        )
    if known is not None and not layout.covariates:
        raise ValueError("The model was fitted without covariates; refit it with them.")


def _checked_gaps(frame: pd.DataFrame, gaps: str, name: Hashable) -> pd.DataFrame:
    one_of("gaps", gaps, GAP_RULES)
    missing = frame.isna().any(axis=1).to_numpy()
    if missing.any() and not (gaps == "fill" or (gaps == "auto" and is_dated(frame.index))):
        raise ValueError(
            f"{series_title(name)} has NaN in {missing.sum()} row(s), first at "
            f"{frame.index[missing.argmax()]}. If those are missing observations, pass gaps='fill'."
        )
    return frame


def _phases(indexes: list[pd.Index]) -> Integers:
    """How many steps after the earliest series each one starts, so that their seasons line up."""
    dated = [index for index in indexes if is_dated(index)]
    if (
        len({(str(index.dtype)[:6], *seasonal_periods(index)) for index in dated if len(index) > 2})
        > 1
    ):
        raise ValueError("The series have different spacings; forecast each spacing on its own.")
    if len(dated) < len(indexes):
        return np.zeros(len(indexes), np.int64)
    walls = [i.tz_localize(None) if isinstance(i, pd.DatetimeIndex) else i for i in indexes]
    longest = max(walls, key=len)
    starts = np.array([(longest < own[0]).sum() - (own < longest[0]).sum() for own in walls])
    return np.asarray(starts - starts.min())


def _has_times(index: pd.Index) -> bool:
    return is_dated(index) or isinstance(index, pd.RangeIndex)


def series_title(name: Hashable) -> str:
    """How a message begins that is about this series."""
    return "The series" if name is None else f"The series {name!r}"
