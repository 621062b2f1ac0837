"""Putting a series on a regular grid, continuing its dates, and describing it.

An index is *dated* if it is a ``DatetimeIndex`` or ``PeriodIndex``. Increasing integers count
steps. Any other index only labels the rows, which are then taken as consecutive.
"""

from collections.abc import Mapping
from datetime import timedelta, timezone
from typing import Any

import numpy as np
import pandas as pd
from pandas import offsets

from qrc_circuits.checks import one_of, whole_number
from qrc_circuits.storage import reading

from .limits import MAX_GROWTH, MAX_ROWS
from .spacing import Spacing, date_grid, fit_grid, months_per_step, refuse_sparse, step_length

_MINUTE, _HOUR, _DAY, _WEEK = pd.to_timedelta(["1min", "1h", "1D", "7D"])
_YEAR = 365.25 * _DAY


def on_regular_grid(data: pd.Series | pd.DataFrame) -> pd.Series | pd.DataFrame:
    """Return ``data`` oldest first, with a row of NaN for each absent time.

    The spacing is inferred: any fixed step, working days, half months, months, quarters or
    years. A date that misses the grid by under a fifth of a step is moved onto it. Data with a
    (group, time) index get one grid per group. Rows without dates keep their order.

    Raises
    ------
    ValueError
        If times repeat, have no regular spacing, or would fill under a third of the grid.

    Examples
    --------
    >>> dates = pd.to_datetime(["2024-01-31", "2024-02-29", "2024-04-30"])
    >>> on_regular_grid(pd.Series([1.0, 2.0, 4.0], dates)).tolist()
    [1.0, 2.0, nan, 4.0]
    """
    if isinstance(data.index, pd.MultiIndex):
        parts = {name: on_regular_grid(part) for name, part in _groups(data)}
        return pd.concat(parts, names=data.index.names)
    index = as_dates(data.index)
    if not is_dated(index):
        steps = _integer_grid(index)
        return data if steps is None else data.reindex(steps)
    data = data.set_axis(index).sort_index()
    grid, places = _dated_grid(data.index)
    return data.set_axis(places).reindex(np.arange(len(grid))).set_axis(grid)


def future_index(index: pd.Index, horizon: int) -> pd.Index:
    """Return the ``horizon`` times that follow ``index``, at its spacing.

    Examples
    --------
    >>> future_index(pd.bdate_range(end="2024-03-01", periods=9), 1)[0].day_name()
    'Monday'
    """
    horizon = whole_number("horizon", horizon, low=0, high=MAX_ROWS)
    grid = _regular(index)
    if isinstance(grid, pd.RangeIndex):
        start = grid.start + len(grid) * grid.step
        return pd.RangeIndex(start, start + horizon * grid.step, grid.step, name=grid.name)
    if isinstance(grid, pd.PeriodIndex):
        ordinals = grid[-1].ordinal + _period_step(grid) * np.arange(1, horizon + 1)
        return pd.PeriodIndex.from_ordinals(ordinals, freq=grid.freq, name=grid.name)
    return date_grid(grid[-1], horizon + 1, fit_grid(grid)[2])[1:].rename(grid.name)


def seasonal_periods(index: pd.Index) -> list[int]:
    """Return the season lengths, in steps, that the spacing suggests, most likely first.

    The values play no part. Undated and yearly data give an empty list.

    Examples
    --------
    >>> seasonal_periods(pd.date_range("2024", periods=9, freq="h"))
    [24, 168]
    """
    if not is_dated(as_dates(index)):
        return []
    spacing = _spacing(_regular(index))
    if months := months_per_step(spacing):
        return [12 // months] if months < 12 and 12 % months == 0 else []
    if isinstance(spacing, offsets.BusinessDay):
        return [_days_per_week(spacing)] if spacing.n == 1 else []
    if isinstance(spacing, offsets.SemiMonthBegin | offsets.SemiMonthEnd):
        return [24] if spacing.n == 1 else []
    if (step := step_length(spacing)) is None:
        return []
    cycles = [_MINUTE, _HOUR] if step < _MINUTE else [_DAY, _HOUR if step < 5 * _MINUTE else _WEEK]
    periods = [cycle // step for cycle in cycles if cycle % step == pd.Timedelta(0)]
    if step >= _DAY:
        periods.append(round(_YEAR / step))
    return [int(period) for period in periods if period > 1]


def index_to_dict(index: pd.Index) -> dict[str, Any]:
    """Describe the regular grid of ``index`` in a few JSON-safe values."""
    grid = _regular(index)
    shared = {"length": len(grid), "name": None if grid.name is None else str(grid.name)}
    if isinstance(grid, pd.RangeIndex):
        return {"kind": "steps", "start": grid.start, "step": grid.step, **shared}
    if isinstance(grid, pd.PeriodIndex):
        start, step = int(grid[0].ordinal), _period_step(grid)
        return {"kind": "periods", "start": start, "step": step, "spacing": grid.freqstr, **shared}
    return {
        "kind": "dates",
        "start": (grid[0] if grid.tz is None else grid[0].tz_convert("UTC")).isoformat(),
        "spacing": _spacing_to_json(fit_grid(grid)[2]),
        "zone": _zone_to_json(grid),
        "unit": grid.unit,
        **shared,
    }


def index_from_dict(data: Mapping[str, Any]) -> pd.Index:
    """Rebuild the index that :func:`index_to_dict` described."""
    with reading("The description of the time index", "Save it again."):
        kind, start, name = data["kind"], data["start"], data["name"]
        one_of("kind", kind, ["steps", "periods", "dates"])
        length = whole_number("length", data["length"], low=0, high=MAX_GROWTH * MAX_ROWS)
        if kind in ("steps", "periods"):
            step = whole_number("step", data["step"])
            steps = pd.RangeIndex(start, start + length * step, step, name=name)
            if kind == "steps":
                return steps
            return pd.PeriodIndex.from_ordinals(steps, freq=data["spacing"], name=name)
        first, zone = pd.Timestamp(start).as_unit(data["unit"]), data["zone"]
        if zone is not None:
            named = isinstance(zone, str)
            first = first.tz_convert(zone if named else timezone(timedelta(seconds=zone)))
        return date_grid(first, length, _spacing_from_json(data["spacing"])).rename(name)


def describe(data: pd.Series | pd.DataFrame) -> str:
    """Say in one line what ``data`` hold: columns, rows, span, spacing and gaps.

    The line ends with what the reader skipped or decided, if ``data`` came from a file.

    Examples
    --------
    >>> dates = pd.to_datetime(["2024-01-01", "2024-02-01", "2024-04-01"])
    >>> describe(pd.Series([1.0, None, 4.0], dates, name="sales"))
    'sales: 3 rows, 2024-01-01 to 2024-04-01, monthly, 2 gaps (1 missing value, 1 absent date)'
    """
    names = data.columns if data.ndim == 2 else ["series" if data.name is None else data.name]
    grouped = isinstance(data.index, pd.MultiIndex)
    indexes = [part.index for _, part in _groups(data)] if grouped else [data.index]
    facts = [_count(len(data), "row") + (f" in {len(indexes):,} series" if grouped else "")]
    times = as_dates(data.index.get_level_values(-1))
    absent = moved = 0
    if is_dated(times) and len(times):
        facts.append(" to ".join(times[[times.argmin(), times.argmax()]].astype(str)))
        try:
            grids = [_regular(index) for index in indexes]
            facts.append(" or ".join(dict.fromkeys(_spacing_name(_spacing(g)) for g in grids)))
        except ValueError:
            facts.append("no regular spacing")
        else:
            absent = sum(map(len, grids)) - len(data)
            moved = sum((~as_dates(i).isin(g)).sum() for i, g in zip(indexes, grids, strict=True))
    else:
        facts.append("undated")
    missing = int(data.isna().to_numpy().sum())
    kinds = [_count(n, k) for n, k in ((missing, "missing value"), (absent, "absent date")) if n]
    facts.append(f"{_count(missing + absent, 'gap')} ({', '.join(kinds)})" if kinds else "no gaps")
    notes = [f"{_count(moved, 'date')} moved onto the grid"] if moved else []
    line = f"{', '.join(map(str, names))}: {', '.join(facts)}"
    return "; ".join([line, *notes, *data.attrs.get("notes", ())])


def _groups(data: pd.Series | pd.DataFrame) -> list[tuple[Any, pd.Series | pd.DataFrame]]:
    if data.index.nlevels != 2:
        raise ValueError(f"The index needs two levels, (group, time); got {data.index.nlevels}.")
    return [(name, part.droplevel(0)) for name, part in data.groupby(level=0, sort=False)]


def is_dated(index: pd.Index) -> bool:
    """Whether the index holds dates or periods."""
    return isinstance(index, pd.DatetimeIndex | pd.PeriodIndex)


def as_dates(index: pd.Index) -> pd.Index:
    """Turn an index of Python dates into a ``DatetimeIndex``, and leave any other alone."""
    if index.inferred_type not in ("date", "datetime"):
        return index
    return pd.to_datetime(index, utc=getattr(index[0], "tzinfo", None) is not None)


def _regular(index: pd.Index) -> pd.Index:
    """The grid under any index, as a ``DatetimeIndex``, ``PeriodIndex`` or ``RangeIndex``."""
    if isinstance(index, pd.MultiIndex):
        raise ValueError("The index holds several series; pass the time index of one of them.")
    index = as_dates(index)
    if is_dated(index):
        return _dated_grid(index if index.is_monotonic_increasing else index.sort_values())[0]
    steps = _integer_grid(index)
    return pd.RangeIndex(len(index)) if steps is None else steps


def _integer_grid(index: pd.Index) -> pd.RangeIndex | None:
    """The range under increasing integers, unless they are so sparse as to be mere labels."""
    if isinstance(index, pd.RangeIndex) and index.step > 0:
        return index
    integers = index.dtype.kind in "iu" and not index.empty and not index.hasnans
    if not (integers and index.is_monotonic_increasing and index.is_unique):
        return None
    step = int(np.gcd.reduce(np.diff(index.to_numpy(np.int64)))) or 1
    grid = pd.RangeIndex(int(index[0]), int(index[-1]) + step, step, name=index.name)
    return grid if len(grid) <= MAX_GROWTH * len(index) else None


def _dated_grid(index: pd.Index) -> tuple[pd.Index, np.ndarray]:
    if index.empty or index.hasnans:
        raise ValueError("The index is empty or has a missing date (NaT); give every row a date.")
    if not index.is_unique:
        raise ValueError(
            f"The time {index[index.duplicated()][0]} occurs more than once. Combine the duplicate "
            "rows first, for instance with data.groupby(level=0).mean()."
        )
    if isinstance(index, pd.DatetimeIndex):
        return fit_grid(index)[:2]
    steps = pd.RangeIndex(index[0].ordinal, index[-1].ordinal + 1, _period_step(index))
    refuse_sparse(index, len(steps))
    grid = pd.PeriodIndex.from_ordinals(steps, freq=index.freq, name=index.name)
    return grid, steps.get_indexer(index.asi8)


def _period_step(index: pd.PeriodIndex) -> int:
    return int(np.gcd.reduce(np.diff(index.asi8))) or int(index.freq.n)


def _spacing(grid: pd.Index) -> Spacing:
    if isinstance(grid, pd.PeriodIndex):
        return grid.freq.base * _period_step(grid)
    return fit_grid(grid)[2]


def _days_per_week(spacing: Spacing) -> int:
    return 5 if spacing.calendar is None else int(spacing.calendar.weekmask.sum())


def _spacing_to_json(spacing: Spacing) -> str | dict[str, Any]:
    if type(spacing) is pd.DateOffset:
        return {"n": spacing.n, **spacing.kwds}
    if isinstance(spacing, offsets.CustomBusinessDay):
        weekmask = "".join(str(int(day)) for day in spacing.calendar.weekmask)
        return {"n": spacing.n, "weekmask": weekmask, "holidays": list(map(str, spacing.holidays))}
    return str(spacing.freqstr)


def _spacing_from_json(spacing: str | dict[str, Any]) -> Spacing:
    if isinstance(spacing, str):
        return pd.tseries.frequencies.to_offset(spacing)
    return (offsets.CustomBusinessDay if "weekmask" in spacing else pd.DateOffset)(**spacing)


def _zone_to_json(grid: pd.DatetimeIndex) -> str | int | None:
    """The zone's name if it has one, and otherwise its latest offset from UTC in seconds."""
    if grid.tz is None:
        return None
    name = getattr(grid.tz, "key", None) or getattr(grid.tz, "zone", None)
    return str(name) if name else int(grid[-1].utcoffset().total_seconds())


def _spacing_name(spacing: Spacing) -> str:
    if months := months_per_step(spacing):
        return {1: "monthly", 3: "quarterly", 12: "yearly"}.get(months, f"every {months} months")
    if isinstance(spacing, offsets.BusinessDay) and spacing.n == 1:
        return f"daily on {_days_per_week(spacing)} days a week"
    if isinstance(spacing, offsets.SemiMonthBegin | offsets.SemiMonthEnd) and spacing.n == 1:
        return "twice a month"
    if (step := step_length(spacing)) is None:
        return f"every {spacing.freqstr}"
    for unit, size in (("week", _WEEK), ("day", _DAY), ("hour", _HOUR), ("minute", _MINUTE)):
        if not step % size:
            every = f"every {_count(step // size, unit).removeprefix('1 ')}"
            return {_HOUR: "hourly", _DAY: "daily", _WEEK: "weekly"}.get(step, every)
    return f"every {step.total_seconds():g} s"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
