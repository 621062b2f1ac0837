"""Putting rows in order, with each time occurring once and separate series kept apart."""

import re
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from qrc_circuits.checks import Integers

from .cells import Kind, name_key, time_role
from .dates import is_ordered
from .table import Table, option

_SERIES_LABEL = re.compile(
    r"id|(unique|series|item|station|stn|sensor|device|meter|site|store|shop|ticker|symbol"
    r"|country|entity|geo|variable|run|trial|subject)[ _]?(id|name|code|no|nbr)?"
)
_ROW_LABEL = re.compile(r"(status|flag|quality|promo\w*|holiday|weather|season|split|week|day)s?$")
_TUESDAY = {"tue", "tuesday", "dienstag", "mardi", "martes", "martedì", "dinsdag", "terça-feira"}


def in_zone(times: pd.DatetimeIndex, groups: np.ndarray, name: str) -> pd.DatetimeIndex:
    """Place local times in a zone, or convert to it those that have an offset."""
    try:
        zone = ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{option('timezone')} must be like 'Asia/Tokyo'; got {name!r}.") from None
    if times.tz is not None:
        return times.tz_convert(zone)
    # Of an hour that the clocks repeat, the copy that comes first in time is the summer one.
    pairs = pd.MultiIndex.from_arrays([groups, times])
    summer = ~pairs.duplicated(keep="first" if times[0] <= times[-1] else "last")
    zoned = times.tz_localize(zone, ambiguous=summer, nonexistent="NaT")
    if zoned.hasnans:
        skipped = times[zoned.isna()][0]
        raise ValueError(f"The clocks in {name} skipped {skipped}. Leave out {option('timezone')}.")
    return zoned


def refuse_joining(
    table: Table, values: pd.Series, free: list[int], group: list[int], undated: bool
) -> None:
    """Refuse values, indexed by (group, time), that a ``free`` column divides into several series.

    It explains why times repeat, or has a name such as "station", or its labels keep rows apart.
    """
    named = [c for c in free if _SERIES_LABEL.fullmatch(name_key(table.labels[c]))]
    texts = [column for column in free if table.kinds[column] is Kind.TEXT]
    index, times = values.index, values.index.get_level_values(1)
    repeats = not undated and index.duplicated().mean() > 0.1
    found = _telling_apart(table, index, [*named, *texts, *free]) if repeats else []
    found = found or [c for c in named + texts if _divides(table, c, values, c in named)][:1]
    given = [table.name(column) for column in group]
    anyway = f"{_group_option([*given, 'none'])} if they are one series after all"
    if found:
        names = given + [table.name(column) for column in found]
        remedy = _group_option(names)
        # Numbers, or labels under a name such as "season", may be steps within each time.
        if repeats and found[0] not in named and times.is_monotonic_increasing:
            steps = f"{option('undated', True)} for consecutive steps"
            if time_role(names[-1]):
                remedy = steps
            elif found[0] not in texts:
                remedy += f", or {steps}"
        remedy += f", or {anyway}" if index.is_unique else ""
        raise ValueError(f"Pass {remedy}, as {table.names(found)} divides the rows into sets.")
    if repeats and times.dtype == np.float64 and np.ptp(np.sign(np.diff(times))) == 2:
        raise ValueError(f"{times.name!r} starts again. Label each series' rows, or pass {anyway}.")


def _group_option(names: list[str]) -> str:
    return option("group", names if len(names) > 1 else names[0])


def without_duplicates(frame: pd.DataFrame, table: Table, how: str | None) -> pd.DataFrame:
    """Combine the rows of ``table`` that share a time, or refuse them if ``how`` is None."""
    repeated = frame.index.duplicated()
    if not repeated.any():
        return frame
    if how is not None:
        table.notes.append(f"took the {how} of rows with the same time ({repeated.sum():,} fewer)")
        alike = frame.groupby(level=[0, 1], sort=False)
        return alike.sum(min_count=1) if how == "sum" else alike.agg(how)
    second = int(repeated.argmax())
    first, time = int(frame.index.isin([frame.index[second]]).argmax()), frame.index[second][1]
    remedy = f"Combine such rows with {option('duplicates', 'mean')}, or first, last or sum"
    if time.tz is None and time.day_name() == "Sunday" and 1 <= time.hour <= 3:
        remedy += f". If the clocks went back that night, give their zone as {option('timezone')}"
    lines = f"Lines {table.line(first, -1)} and {table.line(second, -1)}"
    raise ValueError(f"{lines} have a duplicate time, {time}. {remedy}.")


def oldest_first(frame: pd.DataFrame, *, keep_dates: bool) -> pd.DataFrame:
    """Order each group by time, and replace the times by a count from 0 unless ``keep_dates``."""
    groups, times = frame.index.codes[0], frame.index.get_level_values(1)
    # Rows with the same date or none keep their order, which a newest-first file reverses.
    newest_first = (times[1:] < times[:-1]).sum() > (times[1:] > times[:-1]).sum()
    rows = np.arange(len(frame)) * (-1 if newest_first else 1)
    when = times.asi8 if isinstance(times, pd.DatetimeIndex) else rows
    frame = frame.iloc[np.lexsort([rows, when, pd.factorize(groups)[0]])]
    if keep_dates:
        return frame
    steps = frame.groupby(level=0, sort=False).cumcount().to_numpy()
    return frame.set_axis(pd.MultiIndex.from_arrays([frame.index.get_level_values(0), steps]))


def _codes(table: Table, column: int) -> Integers:
    """Number a column's labels. One that has a blank or a fraction holds none, and gives zeros."""
    codes, labels = pd.factorize(np.array(table.cells(column), dtype=object))
    whole = table.kinds[column] is not Kind.NUMBER or all(map(str.isalnum, labels))
    return np.asarray(codes) if whole and all(labels) else np.zeros_like(codes)


def _telling_apart(table: Table, index: pd.Index, columns: list[int]) -> list[int]:
    """Return the first ``columns`` whose labels leave hardly a time repeated, if there are such."""
    found: list[int] = []
    times, series = index.factorize()[0], np.zeros(len(index), dtype=np.int64)
    n_distinct, most_series = times.max() + 1, 2 * np.bincount(times).max()
    for column in dict.fromkeys(columns):
        finer = pd.factorize(series * len(times) + _codes(table, column))[0]
        n_pairs = len(pd.unique(finer * len(times) + times))
        if n_pairs > 1.1 * n_distinct and finer.max() < most_series:
            found, series, n_distinct = [*found, column], finer, n_pairs
        if n_distinct > 0.95 * len(times):
            return found
    return []


def _divides(table: Table, column: int, values: pd.Series, is_named: bool) -> bool:
    """Tell whether a column's labels divide a group of rows, in which no time repeats.

    Under a name such as "station", they need only recur. Any others must come in blocks or in
    turns, and the rows must not run on across them. The group with the most labels is judged.
    """
    codes, groups = _codes(table, column), values.index.codes[0]
    rows = groups == pd.Series(codes).groupby(groups).nunique().idxmax()
    codes, values = pd.factorize(codes[rows])[0], values[rows]
    if is_named:
        return bool(0 < codes.max() < len(codes) // 3)
    name, times = table.labels[column], values.index.droplevel(0)
    in_turns = np.array_equal(codes, np.arange(len(codes)) % (codes.max() + 1))
    if not codes.any() or np.bincount(codes).min() < 3 or not (in_turns or is_ordered(codes)):
        return False
    weekdays = _TUESDAY & set(map(name_key, table.cells(column)[:7]))
    if weekdays or time_role(name) or _ROW_LABEL.search(name_key(name)):
        return False
    if isinstance(times, pd.DatetimeIndex):
        cycles = times.hour, times.day_of_week, times.day_of_week > 4, times.month
        if any(np.array_equal(codes, pd.factorize(cycle)[0]) for cycle in cycles):
            return False
    leap = values.diff()[np.diff(codes, prepend=0) != 0].abs().median()
    widest_step = values.groupby(codes).diff().abs().max()
    return times.name is None or not is_ordered(times) or bool(leap > 2 * widest_step)
