"""Lining up: where later rows and covariates lie beside the rows that a fitted model has seen.

Rows with times lie at those times. Rows without times are new, empty ones included, unless they
repeat the whole history: they are at least as many, and agree with the last rows seen, to rounding,
at least as often as not. Agreeing in the median value of those rows does not count.

A *place* counts steps from the end of the rows seen: the last is −1, and the first new one is 0.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd

from qrc_circuits.checks import Floats, Integers, finite_array
from qrc_circuits.forecasting.intake import (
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
    """Rows given for one series of a fitted model, as (row, column) with NaN in the gaps.

    Attributes
    ----------
    kept
        The last rows seen, as they now stand. After a revision, earlier given rows come with them.
    n_revised
        How many of them there are from the first that has changed on, or 0.
    new
        The rows that follow them.
    next_label, empty_end
        As in ``DataForm``.
    """

    kept: Floats
    n_revised: int
    new: Floats
    next_label: int | None
    empty_end: int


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

    @property
    def title(self) -> str:
        return series_title(self.name)

    def is_timeline_of(self, index: pd.Index) -> bool:
        """Whether ``index`` holds times of this series, and not a numbering of its own."""
        if not (self.form.labelled and has_times(index) and same_kind(index, self.times)):
            return False
        return is_dated(index) or index[0] != self.next_label

    def as_history(self, rows: Floats, kept: Floats) -> Integers | None:
        """The places of undated ``rows``, if they repeat the whole history that ``kept`` ends."""
        # The fit left out the rows before every column had begun.
        left_out = [np.isfinite(rows).all(axis=1).argmax()]
        if isinstance(self.times, pd.RangeIndex):
            left_out.append(self.times.stop - self.length)
        for count in left_out:
            places = np.arange(len(rows)) - self.length - count
            equal, different = _compare(rows, places, kept)
            if -1 in places and different <= equal:
                return np.asarray(places)
        return None

    def revised(self, rows: Floats, places: Integers) -> tuple[Floats, int]:
        """The ``kept`` and ``n_revised`` of an ``Addition`` of ``rows`` at ``places``."""
        block = _laid_out(rows, places, -max(len(self.times), len(self.kept)), 0)
        latest = block[-len(self.kept) :]
        np.copyto(latest, self.kept, where=np.isnan(latest))
        same = np.isclose(latest, self.kept, rtol=1e-12, atol=0, equal_nan=True).all(axis=1)
        if same.all():
            return self.kept, 0
        return block[np.isfinite(block).all(axis=1).argmax() :], len(latest) - int(same.argmin())


def read_following(
    form: DataForm, tail: Stack, data: Any, covariates: Any, gaps: str, *, role: str
) -> list[Addition]:
    """Line rows up with ``tail``, the last ones seen. Returns one addition for each series.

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
    additions = []
    for seen in _seen(form, tail):
        own = given.get(seen.name, tail.truth[:0])
        frame = with_columns(as_frame(own, seen.title), form.targets)
        rows = frame.to_numpy()
        if not len(rows):
            additions.append(Addition(seen.kept, 0, seen.kept[:0], seen.next_label, seen.empty_end))
            continue
        places = _find_places(frame, seen, role, is_frame=isinstance(own, pd.DataFrame))
        if known:
            side = with_columns(as_covariates(known[seen.name], own), form.covariates)
            if has_times(frame.index) and has_times(side.index):
                beside = covariates_at(frame.index, side, seen.title, labelled=True)
            else:
                beside = _covariates_at_places(side, places, seen)
            rows = np.hstack([rows, beside])
        n_new, next_label = places[-1] + 1, None
        if seen.is_timeline_of(frame.index) or places[0] < 0:
            if role != "predict":  # As in a fit, the rows after the last value are still to come.
                n_new = places[frame.notna().any(axis=1)].max(initial=-1) + 1
        elif is_pandas(own) and frame.index.dtype.kind in "iu":
            next_label = int(frame.index[-1]) + 1
        new = _laid_out(rows, places, 0, max(0, n_new))
        if np.isnan(new).any():
            dated = is_dated(frame.index) and is_dated(seen.times)
            check_gaps(new, future_index(seen.times, len(new)), gaps, seen.title, dated=dated)
        empty_end = 0 if is_dated(seen.times) else max(seen.empty_end, places[-1] + 1) - len(new)
        additions.append(Addition(*seen.revised(rows, places), new, next_label, int(empty_end)))
    return additions


def read_future(form: DataForm, tail: Stack, covariates: Any, horizon: int) -> list[Floats]:
    """One block of future rows for each series: NaN for the targets, then the known covariates."""
    known = _separate_covariates(form, covariates, dict.fromkeys(form.names))
    unknown = np.full((horizon, len(form.targets)), np.nan)
    if not known:
        return [unknown] * len(form.names)
    blocks = []
    for seen in _seen(form, tail):
        times = future_index(seen.times, horizon)
        labels = times if seen.next_label is None else pd.RangeIndex(horizon) + seen.next_label
        side = as_covariates(known[seen.name], labels.to_series() if form.labelled else None)
        values = _covariates_at_places(
            with_columns(side, form.covariates), np.arange(horizon), seen
        )
        blocks.append(np.hstack([unknown, finite_array("the future covariates", values)]))
    return blocks


def _seen(form: DataForm, tail: Stack) -> list[_Seen]:
    columns = form.names, form.indexes, form.lengths, form.next_labels, form.empty_ends
    return list(map(_Seen, *columns, tail.parts(), repeat(form)))


def _find_places(frame: pd.DataFrame, seen: _Seen, role: str, *, is_frame: bool) -> Integers:
    """The place of each row of targets. Rows that contradict those seen are refused."""
    rows, targets = frame.to_numpy(), seen.form.targets
    kept = seen.kept[:, : len(targets)]
    if seen.is_timeline_of(frame.index):
        places = _places_by_time(frame.index, seen)
    elif role == "update" and (history := seen.as_history(rows, kept)) is not None:
        places = history
    else:
        places = np.arange(len(rows)) + (0 if role == "predict" else seen.empty_end)
    if places[0] < 0 and role != "update":
        raise ValueError(
            f"These rows start at {frame.index[0]}, but must follow the last one seen, which is "
            f"at {seen.times[-1]}."
        )
    numbering = "" if is_dated(frame.index) else " If these are new rows, pass them as an array."
    if places[-1] < -len(kept):
        raise ValueError(
            f"{seen.title} ends at {frame.index[-1]}, long before the last row seen, at "
            f"{seen.times[-1]}. Give the later rows too, or fit a new model.{numbering}"
        )
    equal, different = _compare(rows, places, kept)
    # A revision does not miss the range of all the kept rows by twice its width.
    low, high = np.nanmin(kept), np.nanmax(kept)
    far = np.abs(rows[places < 0] - (low + high) / 2) > 2.5 * (high - low)
    if different > max(_FEW_REVISIONS, equal) or (different and far.all()):
        raise ValueError(
            f"{seen.title} is not the one that the model has seen: {different} of the rows that "
            "both have are different. Check the file and the column, give a correction with the "
            f"rows before it, or fit a new model.{numbering}"
        )
    columns = list(frame.columns)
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
    equal, both = close.all(axis=1), np.isfinite(given + kept).all(axis=1)
    telling = (kept != np.nanmedian(kept, axis=0)).any(axis=1)
    return int((equal & telling).sum()), int((both & ~equal).sum())


def _laid_out(rows: Floats, places: Integers, first: int, end: int) -> Floats:
    """A row for each place from ``first`` up to ``end``, with NaN where none was given."""
    block = np.full((end - first, rows.shape[1]), np.nan)
    inside = (places >= first) & (places < end)
    block[places[inside] - first] = rows[inside]
    return block


def _covariates_at_places(side: pd.DataFrame, places: Integers, seen: _Seen) -> Floats:
    """The covariates at ``places``, given with times, one to one, or for the whole series."""
    rows = np.asarray(side)
    if seen.is_timeline_of(side.index):
        grid = seen.times.append(future_index(seen.times, max(0, places[-1] + 1)))
        own = grid.get_indexer(side.index) - len(seen.times)
        own[~side.index.isin(grid)] = places[-1] + 1  # which leaves them out
    elif len(rows) == len(places):
        own = places
    else:
        own = seen.as_history(rows, seen.kept[:, len(seen.form.targets) :])
    if own is not None:
        values = _laid_out(rows, own, places[0], places[-1] + 1)[places - places[0]]
        if np.isin(places[places >= 0], own).all():
            return np.asarray(values)
    needed = describe_rows(future_index(seen.times, max(0, places[-1] + 1)))
    raise ValueError(
        f"{seen.title} needs the covariates {list(side.columns)} for its next {needed}, by time "
        f"or one to one; got {describe_rows(side.index)}. Add those rows, with the target left "
        "empty, or lower the horizon."
    )


def _separate_covariates(
    form: DataForm, covariates: Any, like: Mapping[Hashable, Any]
) -> dict[Hashable, Any]:
    if form.covariates and covariates is None:
        raise ValueError(f"The model was fitted with the covariates {form.covariates}; pass them.")
    if covariates is not None and not form.covariates:
        raise ValueError("The model was fitted without covariates; refit it with them.")
    return {} if covariates is None else separate(covariates, like)


def _places_by_time(index: pd.Index, seen: _Seen) -> Integers:
    """Times before those that the model keeps all get one place, further back than any."""
    # A third of a grid must be real, so a far-off date cannot make it huge.
    most = 2 * seen.length + 3 * len(index)
    try:
        n_new = int((_clock(index, seen.times) > _clock(seen.times, seen.times)[-1]).sum())
        while True:
            grid = seen.times.append(future_index(seen.times, n_new + 1))
            times, own = _clock(grid, seen.times), _clock(index, seen.times)
            if times[-1] >= own[-1] or n_new >= most:
                break
            n_new += 1 + n_new // 4
        if isinstance(times, pd.DatetimeIndex) and isinstance(own, pd.DatetimeIndex):
            tolerance = _DATE_TOLERANCE * (times[1:] - times[:-1]).min()
            found = times.get_indexer(own, "nearest", tolerance=tolerance)
        else:
            found = times.get_indexer(own)
        older = (found < 0) & (own < times[0])
    except TypeError:
        raise ValueError(
            f"The new times ({index.dtype}) must be of the kind of the old ({seen.times.dtype})."
        ) from None
    odd = ~older & ((found < 0) | pd.Index(found).duplicated())
    if odd.any():
        raise ValueError(
            f"The time {index[odd][0]} is repeated, or does not continue the series, whose next "
            f"time is {grid[len(seen.times)]}. Correct it, or fit a new model."
        )
    return np.asarray(np.where(older, -seen.length - 1, found - len(seen.times)))


def _clock(index: pd.Index, times: pd.Index) -> pd.Index:
    """Days and months are told by the wall clock, and shorter steps by elapsed time."""
    if not (isinstance(index, pd.DatetimeIndex) and isinstance(times, pd.DatetimeIndex)):
        return index
    daily = times[-1] - times[-2] >= pd.Timedelta(hours=23)
    # Nanoseconds cannot hold a difference of more than 292 years.
    return index.tz_localize(None).as_unit("s") if daily else index
