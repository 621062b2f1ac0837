"""Lining up: where later rows and covariates lie beside the rows that a fitted model has seen.

Rows with times lie at those times. Rows without times are new, empty ones included, unless they
repeat the whole history: they are at least as many, and agree with the last rows seen, to rounding,
at least as often as not. Agreeing in the median value of those rows does not count.

A *place* counts steps from the end of the rows seen: the last is −1, and the first new one is 0.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_integer_dtype

from qrc_circuits.checks import Floats, Integers, finite_array
from qrc_circuits.forecasting.intake import (
    KEPT_TIMES,
    DataForm,
    as_covariates,
    check_gaps,
    covariates_at,
    describe_rows,
    has_times,
    same_kind,
)
from qrc_circuits.forecasting.stack import Stack
from qrc_circuits.series.calendar import future_index, is_dated
from qrc_circuits.series.frames import (
    are_names,
    as_frame,
    is_pandas,
    separate,
    series_title,
    with_columns,
)

_DATE_TOLERANCE = 0.3  # of a step, by which a date may miss the grid
_FEW_REVISIONS = 2  # so many may always differ, as when only the corrected rows are given


@dataclass(frozen=True, eq=False)
class Addition:
    """Rows given to a fitted model: a block (row, column) for each series, with NaN in the gaps.

    Attributes
    ----------
    kept
        The last rows seen, as they now stand. After a revision, earlier given rows come with them.
    n_revised
        How many of them there are from the first that has changed on, or 0.
    new, times
        The rows that follow them, and their times.
    form
        The model's ``DataForm`` after those rows.
    """

    kept: list[Floats]
    n_revised: Integers
    new: list[Floats]
    times: list[pd.Index]
    form: DataForm


@dataclass(frozen=True, eq=False)
class _Seen:
    """What a model knows of one series: its ``kept`` last rows, and its part of ``DataForm``."""

    name: Hashable
    times: pd.Index
    length: int
    next_label: int | None
    empty_end: int
    kept: Floats
    form: DataForm

    def is_timeline_of(self, index: pd.Index) -> bool:
        """Whether ``index`` holds times of this series, and not a numbering of its own."""
        is_like = self.form.labelled and has_times(index) and same_kind(index, self.times)
        return is_like and (is_dated(index) or index[0] != self.next_label)

    def as_history(self, rows: Floats, kept: Floats) -> Integers | None:
        """The places of undated ``rows``, if they repeat the whole history that ``kept`` ends."""
        # The fit left out the rows before every column had begun.
        n_seen = [self.length + np.isfinite(rows).all(axis=1).argmax()]
        if isinstance(self.times, pd.RangeIndex):
            n_seen.append(self.times.stop)
        for count in n_seen:
            places = np.arange(len(rows)) - count
            equal, different = _compare(rows, places, kept)
            if -1 in places and different <= equal:
                return places
        return None


def read_following(
    form: DataForm, tail: Stack, data: Any, covariates: Any, gaps: str, *, role: str
) -> Addition:
    """Line rows up with ``tail``, the last ones seen.

    The rows' ``role`` is "update", in which they may overlap those seen, "new" for an update in
    which the user says that none does, or "predict", in which every row given gets an answer.
    """
    given = separate(data)
    known = _separate_covariates(form, covariates, given)
    if unknown := given.keys() - form.names:
        raise ValueError(
            f"The model knows the series {form.names}, and got {list(unknown)}. Separate the "
            "series as they were in training, with --group or a dict."
        )
    found = [
        _read_one(seen, given.get(seen.name, tail.truth[:0]), known.get(seen.name), gaps, role)
        for seen in _seen(form, tail)
    ]
    kept, n_revised, new, times, next_labels, empty_ends = map(list, zip(*found, strict=True))
    indexes = map(pd.Index.append, form.indexes, times)
    form = replace(
        form,
        indexes=[index[-KEPT_TIMES:] for index in indexes],
        lengths=np.add(form.lengths, list(map(len, new))).tolist(),
        next_labels=next_labels,
        empty_ends=empty_ends,
    )
    return Addition(kept, np.array(n_revised), new, times, form)


def _read_one(seen: _Seen, data: Any, covariates: Any, gaps: str, role: str) -> tuple[Any, ...]:
    """One series' kept rows, number revised, new rows, their times, next label and empty end."""
    title = series_title(seen.name)
    frame = with_columns(as_frame(data, title), seen.form.targets)
    if frame.empty:
        return seen.kept, 0, seen.kept[:0], seen.times[:0], seen.next_label, seen.empty_end
    rows = frame.to_numpy()
    index = frame.index
    places = _find_places(frame, seen, role, is_frame=isinstance(data, pd.DataFrame))
    if covariates is not None:
        side = with_columns(as_covariates(covariates, data), seen.form.covariates)
        if has_times(index) and has_times(side.index):
            beside = covariates_at(index, side, title, labelled=True)
        else:
            beside = _covariates_at_places(side, places, seen)
        rows = np.hstack([rows, beside])
    end = n_new = max(0, int(places[-1]) + 1)
    next_label = None
    if seen.is_timeline_of(index) or places[0] < 0:
        if role != "predict":  # As in a fit, the rows after the last value are still to come.
            n_new = int(places[frame.notna().any(axis=1)].max(initial=-1)) + 1
    elif is_pandas(data) and is_integer_dtype(index):
        next_label = int(index[-1]) + 1
    new = _laid_out(rows, places, 0, n_new)
    times = future_index(seen.times, n_new)
    dated = is_dated(times)
    check_gaps(new, times, gaps, title, dated=dated and is_dated(index))
    empty_end = 0 if dated else max(seen.empty_end, end) - n_new
    return *_revised(seen.kept, rows, places), new, times, next_label, empty_end


def _revised(kept: Floats, rows: Floats, places: Integers) -> tuple[Floats, int]:
    """The ``kept`` and ``n_revised`` of an ``Addition`` of ``rows`` at ``places``."""
    n_kept = len(kept)
    block = _laid_out(rows, places, -max(KEPT_TIMES, n_kept), 0)
    latest = block[-n_kept:]
    np.copyto(latest, kept, where=np.isnan(latest))
    same = np.isclose(latest, kept, rtol=1e-12, atol=0, equal_nan=True).all(axis=1)
    if same.all():
        return kept, 0
    return block[np.isfinite(block).all(axis=1).argmax() :], n_kept - int(same.argmin())


def read_future(form: DataForm, tail: Stack, covariates: Any, horizon: int) -> list[Floats]:
    """One block of future rows for each series: NaN for the targets, then the known covariates."""
    known = _separate_covariates(form, covariates, dict.fromkeys(form.names))
    places = np.arange(horizon)
    blocks = []
    for seen in _seen(form, tail):
        block = np.full((horizon, tail.n_targets), np.nan)
        if known:
            times = future_index(seen.times, horizon)
            labels = times if seen.next_label is None else places + seen.next_label
            side = as_covariates(known[seen.name], form.labelled and pd.Series(index=labels))
            values = _covariates_at_places(with_columns(side, form.covariates), places, seen)
            block = np.hstack([block, finite_array("the future covariates", values)])
        blocks.append(block)
    return blocks


def _seen(form: DataForm, tail: Stack) -> list[_Seen]:
    columns = form.names, form.indexes, form.lengths, form.next_labels, form.empty_ends
    return list(map(_Seen, *columns, tail.parts, repeat(form)))


def _find_places(frame: pd.DataFrame, seen: _Seen, role: str, *, is_frame: bool) -> Integers:
    """The place of each row of targets. Rows that contradict those seen are refused."""
    title = series_title(seen.name)
    rows = frame.to_numpy()
    index = frame.index
    latest = seen.times[-1]
    targets = seen.form.targets
    kept = seen.kept[:, : len(targets)]
    if seen.is_timeline_of(index):
        places = _places_by_time(index, seen.times, seen.length)
    elif role == "update" and (history := seen.as_history(rows, kept)) is not None:
        places = history
    else:
        places = np.arange(len(rows)) + (0 if role == "predict" else seen.empty_end)
    if places[0] < 0 and role != "update":
        raise ValueError(
            f"These rows start at {index[0]}, but must follow the last one seen, which is at "
            f"{latest}."
        )
    numbering = "" if is_dated(index) else " If these are new rows, pass them as an array."
    if places[-1] < -len(kept):
        raise ValueError(
            f"{title} ends at {index[-1]}, long before the last row seen, at {latest}. Give the "
            f"later rows too, or fit a new model.{numbering}"
        )
    equal, different = _compare(rows, places, kept)
    # A revision does not miss the range of all the kept rows by twice its width.
    low = np.nanmin(kept)
    high = np.nanmax(kept)
    far = np.abs(rows[places < 0] - (low + high) / 2) > 2.5 * (high - low)
    if different > max(_FEW_REVISIONS, equal) or (different and far.all()):
        raise ValueError(
            f"{title} is not the one that the model has seen: {different} of the rows that both "
            "have are different. Check the file and the column, give a correction with the rows "
            f"before it, or fit a new model.{numbering}"
        )
    columns = list(frame)
    renamed = is_frame and columns != targets and are_names(columns) and are_names(targets)
    if renamed and equal <= different:
        raise ValueError(
            f"The model forecasts {targets}, and these rows hold {columns}. Give that column, "
            "or fit a new model."
        )
    return places


def _compare(rows: Floats, places: Integers, kept: Floats) -> tuple[int, int]:
    """How many rows equal the kept ones at their places, to rounding, and how many differ.

    The median row does not count as equal, since any two series of mostly zeros would agree in it.
    """
    given = _laid_out(rows, places, -len(kept), 0)
    close = np.isclose(given, kept, rtol=2e-7, atol=0)  # single precision
    for decimals in range(9):
        close |= (given == kept.round(decimals)) | (given.round(decimals) == kept)
    equal = close.all(axis=1)
    both = np.isfinite(given + kept).all(axis=1)
    telling = (kept != np.nanmedian(kept, axis=0)).any(axis=1)
    return int(np.sum(equal & telling)), int(np.sum(both & ~equal))


def _laid_out(rows: Floats, places: Integers, first: int, end: int) -> Floats:
    """A row for each place from ``first`` up to ``end``, with NaN where none was given."""
    block = np.full((end - first, rows.shape[1]), np.nan)
    inside = (places >= first) & (places < end)
    block[places[inside] - first] = rows[inside]
    return block


def _covariates_at_places(side: pd.DataFrame, places: Integers, seen: _Seen) -> Floats:
    """The covariates at ``places``, given with times, one to one, or for the whole series."""
    rows = side.to_numpy()
    end = places[-1] + 1
    needed = future_index(seen.times, max(0, end))
    own: Integers | None = places
    if seen.is_timeline_of(side.index):
        found = seen.times.append(needed).get_indexer(side.index)
        own = np.where(found < 0, end, found - len(seen.times))  # ``end`` leaves them out
    elif len(rows) != len(places):
        own = seen.as_history(rows, seen.kept[:, len(seen.form.targets) :])
    if own is None or not np.isin(places[places >= 0], own).all():
        raise ValueError(
            f"{series_title(seen.name)} needs the covariates {list(side)} for its next "
            f"{describe_rows(needed)}, by time or one to one; got {describe_rows(side.index)}. Add "
            "those rows, with the target left empty, or lower the horizon."
        )
    return np.asarray(_laid_out(rows, own, places[0], end)[places - places[0]])


def _separate_covariates(
    form: DataForm, covariates: Any, like: Mapping[Hashable, Any]
) -> dict[Hashable, Any]:
    if form.covariates and covariates is None:
        raise ValueError(f"The model was fitted with the covariates {form.covariates}; pass them.")
    if covariates is not None and not form.covariates:
        raise ValueError("The model was fitted without covariates; refit it with them.")
    return {} if covariates is None else separate(covariates, like)


def _places_by_time(index: pd.Index, times: pd.Index, length: int) -> Integers:
    """The places of ``index`` beside ``times``, the last of ``length``. Older ones share one."""
    own = _clock(index, times)
    # A third of a grid must be real, so a far-off date cannot make it huge.
    most = 2 * length + 3 * len(index)
    try:
        n_new = 1 + (own > _clock(times, times)[-1]).sum()
        while True:
            future = future_index(times, n_new)
            grid = _clock(times.append(future), times)
            if grid[-1] >= own[-1] or n_new > most:
                break
            n_new += 1 + n_new // 4
        if isinstance(grid, pd.DatetimeIndex):
            found = grid.get_indexer(own, "nearest", tolerance=_DATE_TOLERANCE * grid.diff().min())
        else:
            found = grid.get_indexer(own)
    except TypeError:
        raise ValueError(
            f"The new times ({index.dtype}) must be of the kind of the old ({times.dtype})."
        ) from None
    missed = found < 0
    odd = np.where(missed, own > grid[0], pd.Index(found).duplicated())
    if odd.any():
        raise ValueError(
            f"The time {index[odd][0]} is repeated, or does not continue the series, whose next "
            f"time is {future[0]}. Correct it, or fit a new model."
        )
    return np.where(missed, -length - 1, found - len(times))


def _clock(index: pd.Index, times: pd.Index) -> pd.Index:
    """Days and months are told by the wall clock, and shorter steps by elapsed time."""
    if not (isinstance(index, pd.DatetimeIndex) and isinstance(times, pd.DatetimeIndex)):
        return index
    daily = times[-1] - times[-2] >= pd.Timedelta(hours=23)
    # Nanoseconds cannot hold a difference of more than 292 years.
    return index.tz_localize(None).as_unit("s") if daily else index
