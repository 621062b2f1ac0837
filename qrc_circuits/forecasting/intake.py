"""Checking the data of a fit, an update or a forecast, and turning them into arrays."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from qrc_circuits.checks import Floats, Integers, one_of
from qrc_circuits.forecasting import covariates as lining_up
from qrc_circuits.forecasting.continuation import Seen, find_places, require_sequel
from qrc_circuits.forecasting.form import KEPT_TIMES, OPENING_ROWS, DataForm, series_title
from qrc_circuits.forecasting.frames import (
    are_names,
    as_covariates,
    as_frame,
    is_pandas,
    labels_of,
    separate,
    with_columns,
)
from qrc_circuits.forecasting.matching import count_agreement, overlap
from qrc_circuits.forecasting.panel import Panel
from qrc_circuits.series.calendar import is_dated, on_regular_grid, seasonal_periods

GAP_RULES = ("auto", "fill", "raise")
MAX_CHANNELS = 32


@dataclass(frozen=True, eq=False)
class Addition:
    """Rows given for one series of a fitted model.

    Attributes
    ----------
    new
        Those that follow the rows seen, with NaN in the gaps.
    revised
        If a stored value was revised, all the latest rows seen as they now stand.
    next_label
        As in ``DataForm``.
    """

    new: Floats
    revised: Floats | None
    next_label: int | None


def read_training(data: Any, covariates: Any, gaps: str) -> tuple[Panel, DataForm, list[pd.Index]]:
    """Put each series on a regular grid. Returns the rows, their form, and all their times."""
    given = separate(data)
    known = None if covariates is None else separate(covariates, given)
    parts, indexes, left_out = [], [], 0
    targets: list[Hashable] = []
    extra: list[Hashable] = []
    for name, one in given.items():
        title = series_title(name)
        frame = as_frame(one, title)
        if frame.empty:
            raise ValueError(
                f"{title} is empty: {len(frame)} sample(s) and {frame.shape[1]} "
                f"feature(s) (shape={frame.shape}) while a minimum of 1 is required."
            )
        targets = targets or list(frame.columns)
        frame = with_columns(frame, targets)
        if known is not None:
            side = as_covariates(known[name], labels_of(one))
            extra = extra or list(side.columns)
            labelled = is_pandas(one) and is_pandas(known[name])
            beside = lining_up.for_training(
                with_columns(side, extra), frame.index, title, labelled=labelled
            )
            frame = pd.DataFrame(np.hstack([frame, beside]), frame.index)
        frame = on_regular_grid(frame)
        _check_gaps(frame.to_numpy(), frame.index, gaps, title)
        observed = frame.notna().to_numpy()
        if not observed.all(axis=1).any():
            raise ValueError(f"{title} has no row with a value in every column.")
        last = np.flatnonzero(observed[:, : len(targets)].any(axis=1))[-1]
        start = observed.all(axis=1).argmax()
        left_out += int(observed[:start, : len(targets)].any(axis=1).sum())
        frame = frame.iloc[start : last + 1]
        parts.append(frame.to_numpy())
        on_grid = is_dated(frame.index) or isinstance(frame.index, pd.RangeIndex)
        indexes.append(frame.index if on_grid else pd.RangeIndex(len(frame)))
    if len(targets) + len(extra) > MAX_CHANNELS:
        raise ValueError(
            f"There are {len(targets) + len(extra)} target and covariate columns, and the limit is "
            f"{MAX_CHANNELS}. Time must run down the rows; pass separate series as a dict."
        )
    first = next(iter(given.values()))
    form = DataForm(
        names=list(given),
        indexes=[index[-KEPT_TIMES:] for index in indexes],
        lengths=[len(index) for index in indexes],
        next_labels=[None] * len(given),
        openings=[part[:OPENING_ROWS, : len(targets)].tolist() for part in parts],
        targets=targets,
        covariates=extra,
        flat=np.asarray(first).ndim == 1,
        labelled=is_pandas(first),
        elapsed=is_pandas(first) and isinstance(first.index, pd.TimedeltaIndex),
        left_out=left_out,
    )
    return Panel.join(parts, len(targets), _phases(indexes)), form, indexes


def read_following(
    form: DataForm,
    tail: Panel,
    data: Any,
    covariates: Any,
    gaps: str,
    *,
    may_overlap: bool,
    new_rows: bool = False,
) -> list[Addition]:
    """Line rows up with the stored ones, ``tail``. Returns one addition per series of the model.

    ``may_overlap`` is for an update, in which ``new_rows`` is the user's word that none does.
    """
    given = separate(data)
    known = _separate_covariates(form, covariates, given)
    if unknown := given.keys() - form.names:
        raise ValueError(
            f"The model knows the series {form.names}, and got {list(unknown)}. Separate the "
            "series as they were in training, with --group or a dict."
        )
    additions = []
    for name, seen in zip(form.names, _seen(form, tail), strict=True):
        if name not in given:
            additions.append(Addition(tail.raw[:0], None, seen.next_label))
            continue
        frame = with_columns(as_frame(given[name], seen.title), form.targets)
        places = find_places(frame, seen, may_overlap=may_overlap and not new_rows)
        if isinstance(given[name], pd.DataFrame):
            _require_same_columns(frame, places, form.targets, seen)
        rows = frame.to_numpy()
        if known is not None:
            side = with_columns(as_covariates(known[name], labels_of(given[name])), form.covariates)
            rows = np.hstack([rows, lining_up.for_rows(side, frame.index, places, seen)])
        # In an update, rows after the last observation are still to come.
        real = frame.notna().any(axis=1).to_numpy() if may_overlap else np.ones(len(rows), bool)
        n_new = int(places[real].max(initial=-1)) + 1
        new = _laid_out(rows, places, 0, max(0, n_new))
        if np.isnan(new).any():
            times = form.future([len(new)] * len(form.names))[len(additions)]
            _check_gaps(new, times, gaps, seen.title, dated=is_dated(frame.index))
        next_label = seen.next_label
        if len(new):
            own_numbers = is_pandas(given[name]) and frame.index.dtype.kind in "iu"
            own_numbers &= places[0] == 0 and not seen.is_timeline_of(frame.index)
            next_label = int(frame.index[len(new) - 1]) + 1 if own_numbers else None
        additions.append(Addition(new, _revised(rows, places, seen), next_label))
    return additions


def read_future(form: DataForm, tail: Panel, covariates: Any, horizon: int) -> list[Floats]:
    """One block of future rows per series: unknown targets, then the known covariates."""
    known = _separate_covariates(form, covariates, dict.fromkeys(form.names))
    unknown = np.full((horizon, len(form.targets)), np.nan)
    if known is None:
        return [unknown] * len(form.names)
    blocks = []
    futures = form.future([horizon] * len(form.names))
    for name, times, seen in zip(form.names, futures, _seen(form, tail), strict=True):
        labels = times if seen.next_label is None else pd.RangeIndex(horizon) + seen.next_label
        side = with_columns(
            as_covariates(known[name], labels if form.labelled else None), form.covariates
        )
        blocks.append(np.hstack([unknown, lining_up.for_future(side, times, seen)]))
    return blocks


def require_sequels(form: DataForm, tail: Panel, table: pd.DataFrame) -> None:
    """Refuse a file that nothing ties to the model. A wrong file is likelier than a wrong array."""
    given = separate(table)
    for name, seen in zip(form.names, _seen(form, tail), strict=True):
        if name in given:
            frame = with_columns(as_frame(given[name], seen.title), form.targets)
            undated = len(frame) > 0 and not seen.is_timeline_of(frame.index)
            if undated and find_places(frame, seen, may_overlap=True)[0] == 0:
                require_sequel(frame.to_numpy(), seen)


def _seen(form: DataForm, tail: Panel) -> list[Seen]:
    return [
        Seen(
            title=series_title(form.names[number]),
            times=form.indexes[number],
            length=form.lengths[number],
            next_label=form.next_labels[number],
            labelled=form.labelled,
            targets=rows[:, : tail.n_targets],
            covariates=rows[:, tail.n_targets :],
            opening=np.array(form.openings[number], float).reshape(-1, tail.n_targets),
        )
        for number, rows in enumerate(tail.parts())
    ]


def _laid_out(rows: Floats, places: Integers, first: int, end: int) -> Floats:
    """A row for each place from ``first`` up to ``end``, with NaN where none was given."""
    block = np.full((end - first, rows.shape[1]), np.nan)
    inside = (places >= first) & (places < end)
    block[places[inside] - first] = rows[inside]
    return block


def _revised(rows: Floats, places: Integers, seen: Seen) -> Floats | None:
    """The stored rows with the given values in them, and any given before, if that changes one."""
    stored = np.hstack([seen.targets, seen.covariates])
    block = _laid_out(rows, places, -max(len(seen.times), len(stored)), 0)
    latest = block[-len(stored) :]
    latest[np.isnan(latest)] = stored[np.isnan(latest)]
    if np.allclose(latest, stored, rtol=1e-12, atol=0, equal_nan=True):
        return None
    return block[np.isfinite(block).all(axis=1).argmax() :]


def _require_same_columns(
    frame: pd.DataFrame, places: Integers, targets: list[Hashable], seen: Seen
) -> None:
    """Accept a column of another name only if its values show that it was merely renamed."""
    columns = list(frame.columns)
    if columns == targets or not (are_names(columns) and are_names(targets)):
        return
    equal, different = count_agreement(*overlap(frame.to_numpy(), places, seen.targets))
    if equal <= different:
        raise ValueError(
            f"The model forecasts {targets}, and these rows hold {columns}. Give that column, "
            "or fit a new model."
        )


def _separate_covariates(
    form: DataForm, covariates: Any, like: Mapping[Hashable, Any]
) -> dict[Hashable, Any] | None:
    if form.covariates and covariates is None:
        raise ValueError(f"The model was fitted with the covariates {form.covariates}; pass them.")
    if covariates is not None and not form.covariates:
        raise ValueError("The model was fitted without covariates; refit it with them.")
    return None if covariates is None else separate(covariates, like)


def _check_gaps(
    rows: Floats, times: pd.Index, gaps: str, title: str, *, dated: bool = True
) -> None:
    one_of("gaps", gaps, GAP_RULES)
    missing = np.isnan(rows).any(axis=1)
    if missing.any() and not (gaps == "fill" or (gaps == "auto" and dated and is_dated(times))):
        raise ValueError(
            f"{title} has NaN in {missing.sum()} row(s), first at {times[missing.argmax()]}. If "
            "those are missing observations, pass gaps='fill'."
        )


def _phases(indexes: list[pd.Index]) -> Integers:
    """How many steps after the earliest series each one starts, so that their seasons line up."""
    dated = [index for index in indexes if is_dated(index)]
    spacings = {(str(i.dtype)[:6], *seasonal_periods(i)) for i in dated if len(i) > 2}
    if len(spacings) > 1:
        raise ValueError("The series have different spacings; forecast each spacing on its own.")
    if len(dated) < len(indexes):
        return np.zeros(len(indexes), np.int64)
    walls = [i.tz_localize(None) if isinstance(i, pd.DatetimeIndex) else i for i in indexes]
    longest = max(walls, key=len)
    starts = np.array([(longest < own[0]).sum() - (own < longest[0]).sum() for own in walls])
    return np.asarray(starts - starts.min())
