"""Finding the columns that say when each row happened, and joining them into one index."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from qrc_circuits.checks import Floats

from . import dates
from .cells import MONTH_NUMBERS, TIME, Kind, is_missing, name_key, time_role
from .table import Table, option

Roles = dict[str, int]
"""The columns that order the rows, by the role of each, such as "date" or "year"."""

_PARTS = ("year", "month", "day", "hour", "minute", "second")
_DATE_ROLES = ("date", "time", "week", *_PARTS[:3])
_HIGHEST = {"year": 2300, "quarter": 4, "month": 12, "week": 53, "day": 366, "doy": 366}
_HIGHEST |= {"hour": 24, "minute": 60, "second": 60}
_MENTIONS_TIME = re.compile(r"(year|jahr|\bfy|time|zeit|unix|epoch)s?(\b|_)", re.IGNORECASE)
_SECONDS = {"hour": 3600, "minute": 60, "second": 1}


def find_roles(table: Table, taken: Collection[int]) -> Roles:
    """Find the time columns among those not ``taken`` for values."""
    free = [column for column in range(len(table.kinds)) if column not in taken]
    roles = _roles_by_name(table, free)
    worded = [column for column in free if table.kinds[column] is not Kind.NUMBER]
    fiscal = [column for column in worded if dates.fiscal_years(table.cells(column)) is not None]
    dated = [c for c in free if table.kinds[c] is Kind.DATE and c != roles.get("clock")]
    varied = [c for c in dated if c not in fiscal and len(set(table.cells(c))) > 1]
    if len(varied) > 1:
        choice = option("date_column", table.name(varied[0]))
        raise ValueError(f"Several columns hold dates: {table.names(varied)}. Pass one: {choice}.")
    if not varied and not ("year" in roles and "month" in roles):
        varied = [c for c in free if c not in fiscal and _encodes_dates(table, c)]
    # Beside years, a date that never changes says when the file was made.
    dated = (varied or fiscal or ([] if "year" in roles and "clock" not in roles else dated))[:1]

    if dated:
        roles = {role: column for role, column in roles.items() if column != dated[0]}
        roles.setdefault("year" if dated[0] in fiscal else "date", dated[0])
        if free[0] == 0 and not table.labels[0] and dated != [0] and counts(table.numbers(0)):
            roles["index"] = 0
    elif "year" in roles and not 1000 <= np.nanmedian(table.numbers(roles["year"])) <= 2300:
        # These are years 1, 2, 3 of an experiment, unless they have two digits and finer parts.
        if len(roles) == 1 and (np.diff(table.numbers(roles["year"])) < 0).all():
            roles["time"] = roles.pop("year")
        elif len(roles) == 1 or set(map(len, table.cells(roles["year"]))) != {2}:
            roles["index"] = roles.pop("year")
    elif free[:1] == [0] and len(table.kinds) > 1 and roles.keys() <= {"month"}:
        roles |= {} if table.labels[0] and 0 in worded else _roles_by_values(table, free)

    if "time" in roles and not dates.is_ordered(times := table.numbers(roles["time"])):
        if roles.keys() & {"date", "day", "doy"} and _is_within(table, roles["time"], "hour"):
            roles.setdefault("hour", roles.pop("time"))
        elif not counts(times):
            del roles["time"]
    return roles


def given_roles(table: Table, wanted: Sequence[str | int]) -> Roles:
    """Use the given columns: a date and perhaps a time, or year, month, day and so on."""
    first, *others = map(table.find, wanted)
    split = others and table.kinds[first] is Kind.NUMBER and table.numbers(first).max() < 3000
    split = split or dates.fiscal_years(table.cells(first)) is not None
    expected = _PARTS if split else ("date", *_SECONDS)
    if len(wanted) > len(expected):
        raise ValueError(f"{option('date_column')} takes at most: {', '.join(expected)}.")
    roles = {expected[0]: first}
    for column, role in zip(others, expected[1:], strict=False):
        named = time_role(table.labels[column])
        if table.kinds[column] in (Kind.TIME, Kind.DATE):
            role = "clock"
        elif split and named in ("quarter", "week", "doy", *_PARTS[1:]):
            role = named
        roles[role] = column
    return roles


def row_dates(table: Table, roles: Roles, order: str | None) -> pd.DatetimeIndex | None:
    """Return each row's time, or None if the columns hold no dates."""
    if "date" in roles:
        times, used = dates.read_dates(table, roles["date"], order), [roles["date"]]
    elif "year" in roles:
        times, used = _from_parts(table, roles), [roles[r] for r in roles if r not in _SECONDS]
    else:
        return None
    if times.tz is None and times.dropna().is_normalized:
        # One row a day needs no hour, and such a column may well mean something else.
        needed = not times.dropna().is_unique
        if "clock" in roles and (needed or time_role(table.labels[roles["clock"]])):
            used.append(roles["clock"])
            times = dates.add_clock(times, table.cells(roles["clock"]))
        elif needed:
            for role in sorted(roles.keys() & _SECONDS):
                used.append(roles[role])
                times += dates.duration(_part(table, roles[role], role) * _SECONDS[role])
    if times.hasnans:
        rows = np.flatnonzero(times.isna()).tolist()
        cells = " with ".join(table.where(rows, column) for column in used)
        raise ValueError(f"{cells}: bad date. Correct that, or pass {option('undated', True)}.")
    return times.rename(table.labels[roles["date"]] or "date" if "date" in roles else "date")


def row_steps(table: Table, roles: Roles) -> pd.Index | None:
    """Return the numbers that count the rows of an undated table, if a column holds them."""
    for role in (role for role in ("time", "day", "week", "month") if role in roles):
        steps = table.numbers(roles[role])
        if role == "time" or (counts(steps) and dates.is_ordered(steps)):
            gaps = np.diff(np.unique(steps))
            name = table.name(roles[role])
            if gaps.size and not np.allclose(gaps, np.median(gaps), rtol=0.25, atol=0):
                table.notes.append(f"took the rows as evenly spaced, although {name!r} is not")
            return pd.Index(steps, name=name)
    if "index" in roles and (np.diff(table.numbers(roles["index"])) < 0).all():
        table.notes.append(f"kept the file's order, although {table.name(roles['index'])!r} falls")
    for label, kind in zip(table.labels, table.kinds, strict=True):
        if kind is Kind.TEXT and time_role(label) in (*_DATE_ROLES, "quarter"):
            table.notes.append(f"kept the file's order of rows, as {label!r} has no dates")
    return None


def _from_parts(table: Table, roles: Roles) -> pd.DatetimeIndex:
    part = {role: _part(table, roles[role], role) for role in roles if role in _HIGHEST}
    years = dates.full_years(part["year"])
    within = next((role for role in ("month", "week", "quarter") if role in part), None)
    if within and (first := _year_start(table, years, part[within], _HIGHEST[within])):
        table.notes.append(f"took each year to start in {within} {first} of the year in its name")
        years = years + (part[within] < first)
    if "month" in part:
        return dates.assemble(years, part["month"], part.get("day", 1))
    if "week" in part:
        # ISO week 1 is the one with 4 January in it.
        fourth = dates.assemble(years, 1, 4)
        weeks = np.where(part["week"] >= 1, part["week"] - 1, np.nan)
        elapsed = 7 * weeks - fourth.day_of_week.to_numpy() + part.get("day", 1) - 1
        return fourth + dates.duration(elapsed * 86_400)
    if (day := part.get("doy", part.get("day"))) is not None:
        days = dates.assemble(years) + dates.duration((day - 1) * 86_400)
        return days.where(days.year == years)
    return dates.assemble(years, 3 * part.get("quarter", np.ones(1)) - 2)


def _year_start(table: Table, years: Floats, parts: Floats, per_year: int) -> int | None:
    """Return a fiscal year's first month, week or quarter, if its rows run on past December."""
    filled = [not (table.roles and is_missing(row[-1])) for row in table.rows]  # if stacked
    rows = pd.DataFrame({"year": years, "part": parts})[filled].dropna().drop_duplicates()
    plain = rows.year * per_year + rows.part
    for first in np.unique(rows.part):
        places = plain + per_year * (rows.part < first)
        one_way = np.sign(places.groupby(rows.year).diff()).nunique() < 2
        # Calendar years that are merely listed from April on would be torn apart.
        if one_way and np.ptp(places) <= np.ptp(plain) + per_year / 6:
            return int(first) if first > rows.part.min() else None
    return None


def _part(table: Table, column: int, role: str) -> Floats:
    """Read a column as one part of a time, with NaN where it is out of range."""
    cells, values = table.cells(column), table.numbers(column)
    if role == "year" and (fiscal := dates.fiscal_years(cells)) is not None:
        return fiscal
    if role == "year" and cells.count("") > len(cells) / 3:  # as under merged cells
        values = pd.Series(values).ffill().to_numpy()
    if role == "hour" and (values >= 100).any():  # 1830 is 18:30.
        values = np.where(values % 100 < 60, values // 100 + values % 100 / 60, np.nan)
    return np.where((values >= 0) & (values <= _HIGHEST[role]), values, np.nan)


def _roles_by_name(table: Table, free: list[int]) -> Roles:
    """Return the columns whose names announce a part of a time and whose values agree."""
    named = {column: time_role(table.labels[column]) for column in free}
    roles: Roles = {}
    for column, role in named.items():
        kind, name = table.kinds[column], name_key(table.labels[column])
        first = ["".join(row[column : column + 1]) for row in table.rows[:12]]
        if "hour" in roles and name in ("mm", "mn", "min"):
            role = "minute"
        # Away from a year, "mm" is rainfall and "hr" a heart rate.
        elif name in ("mm", "hr", "kw", "dd", "dy", "mo") and "year" not in named.values():
            role = None
        # 10.05.00 looks like a date, but not under the name "time" and beside another date.
        dotted = role in ("time", "hour") and all(TIME.fullmatch(f" {cell}") for cell in first)
        if kind is Kind.TIME or (dotted and table.kinds.count(Kind.DATE) > 1):
            roles.setdefault("clock", column)
        elif all(name_key(cell) in MONTH_NUMBERS for cell in first):
            roles.setdefault("month", column)
        elif role in (None, "season") or kind is Kind.DATE:
            continue
        elif counts(table.numbers(column)) if role == "index" else _is_within(table, column, role):
            roles.setdefault(role, column)
        elif role != "index" and (kind is Kind.NUMBER or dates.is_ordered(table.numbers(column))):
            roles.setdefault("time", column)
    return roles


def _is_within(table: Table, column: int, role: str) -> bool:
    """Tell whether most of a column could be that part of a time. The rest are errors."""
    whole = ~(table.numbers(column) % 1 > 0) | (role == "second")
    return role in _HIGHEST and bool((whole & ~np.isnan(_part(table, column, role))).mean() > 0.7)


def counts(values: Floats, share: float = 0.5) -> bool:
    """Tell whether most values lie one and the same step from the last, as in 1, 2, 3, 1, 2, 3."""
    gaps = np.diff(values)
    step = np.median(gaps) if gaps.size else 0
    return bool(step and np.isclose(gaps, step, rtol=1e-3, atol=0).mean() > share)


def _encodes_dates(table: Table, column: int) -> bool:
    """Tell whether a column with a time's name holds dates as 20240131, 2024.5 or 1.2024."""
    if (role := time_role(table.labels[column])) not in _DATE_ROLES:
        return False
    if role != "time" and dates.months_in_context(table.cells(column)) is not None:
        return True
    values = pd.Series(table.numbers(column)).dropna().to_numpy()
    if table.kinds[column] is not Kind.NUMBER or not values.size:
        return False
    if values.max() <= 2300:
        # Whole years under the name "year" may be only one part of the date.
        plausible = values.min() >= (1000 if role in ("date", "year") else 1600)
        return bool(plausible and ((values % 1).any() if role == "year" else values.max() <= 2100))
    # Under the name "time", 45000 is more likely a count of seconds than a spreadsheet's date.
    return dates.dates_from_numbers(values, serials=role != "time") is not None


def _roles_by_values(table: Table, free: list[int]) -> Roles:
    """Guess from the values alone what the first columns hold, whose names say nothing.

    A guess must not reorder the rows, since 2000, 1998, ... may as well be wavenumbers. So a
    falling column only labels its rows, unless its name mentions time, as "Fiscal year" does, or it
    is spelled as dates are: as 20240131 or, without a name, as one year after another.
    """
    first, named = table.numbers(0), table.labels[0]
    steps, years = np.diff(first), first.min() >= 1600 and first.max() <= 2100
    even = np.allclose(steps, steps[:1], rtol=0.15 if years else 1e-3)
    if len(first) < 3 or not (steps.any() and (even if named else dates.is_ordered(first))):
        return {}
    may_order, label = first[0] < first[-1] or _MENTIONS_TIME.search(named), {"index": 0}
    if years and not (first % 1).any() and np.abs(steps).max() <= 10:
        year_by_year = steps.min() == -1 and not named
        return _year_and_parts(table, free) if may_order or year_by_year else label
    if (years and even) or first.min() > 1e5:
        times = dates.dates_from_numbers(first, serials=False)
        spelled = times is not None and times.tz is None and not years  # Unix times have a zone.
        if times is not None and not times.hasnans and (even or spelled):
            return {"date": 0} if may_order or spelled else label
    if named or not even:
        return {}
    return {"time": 0} if may_order else label


def _year_and_parts(table: Table, free: list[int]) -> Roles:
    """Take the first column for years, and the next for months and so on while rows repeat."""
    roles = {"year": 0}
    for column, role in enumerate(_PARTS[1:], 1):
        repeats = len({row[:column] for row in table.rows}) < len(table.rows)
        if not (repeats and column in free and _is_within(table, column, role)):
            break
        roles[role] = column
    if len(roles) == 2 and table.numbers(1).max() == 4 and np.ptp(table.numbers(0)) > 1:
        roles["quarter"] = roles.pop("month")
    return roles
