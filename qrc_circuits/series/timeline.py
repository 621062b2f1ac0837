"""Finding the columns that say when each row happened, and joining them into one index."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from qrc_circuits.checks import Floats
from qrc_circuits.series.cells import MONTHS, Kind, tidy, time_role
from qrc_circuits.series.dates import (
    BadDateError,
    add_clock,
    assemble,
    dates_from_numbers,
    dates_in_context,
    full_years,
    parse_dates,
)
from qrc_circuits.series.table import Table

DATE_OPTION = "date_column= (--date-column)"
_PARTS = ("year", "month", "day", "hour", "minute", "second")
_DATE_ROLES = ("date", "time", "week", *_PARTS[:3])
_HIGHEST = {
    "year": 2300,
    "quarter": 4,
    "month": 12,
    "week": 53,
    "day": 366,
    "doy": 366,
    "hour": 2400,
    "minute": 60,
    "second": 60,
}
_SECONDS = {"hour": 3600, "minute": 60, "second": 1}


@dataclass(frozen=True)
class Timeline:
    """The columns that order the rows, by the role of each, such as "date" or "year"."""

    table: Table
    roles: dict[str, int]

    def dates(self, order: str | None) -> pd.DatetimeIndex | None:
        """Return each row's time, or None if the columns hold no dates."""
        roles = self.roles
        column = roles.get("date", roles.get("year"))
        if column is None:
            return None
        try:
            dates = self._days(order)
            if dates.hasnans:
                raise BadDateError(int(dates.isna().argmax()), "is not part of a valid date")
            if dates.tz is None and (dates == dates.normalize()).all():
                # One row a day needs no hour, and such a column may well mean something else.
                needed = not dates.is_unique
                if "clock" in roles and (needed or time_role(self.table.labels[roles["clock"]])):
                    column = roles["clock"]
                    dates = add_clock(dates, [tidy(cell) for cell in self.table.cells(column)])
                for role in (role for role in _SECONDS if needed and role in roles):
                    column = roles[role]
                    dates += self._duration(role)
        except BadDateError as error:
            remedy = (
                f". Correct it, name the dates with {DATE_OPTION}, or pass undated=True (--undated)"
            )
            raise ValueError(
                f"{self.table.where(error.row, column)} {error}{remedy * ('--' not in str(error))}."
            ) from None
        return dates.rename(
            self.table.labels[roles["date"]] or "date" if "date" in roles else "date"
        )

    def steps(self) -> pd.RangeIndex:
        """Number the rows of an undated table, following a column of plain times if it has one."""
        table, steps = self.table, pd.RangeIndex(len(self.table.rows))
        if len(steps) < 2:
            return steps
        column = self.roles.get("time")
        if column is None:
            counters = (self.roles[role] for role in ("day", "week", "month") if role in self.roles)
            column = next((c for c in counters if _is_monotonic(table, c, step=1)), None)
        if column is None:
            for unread, (label, kind) in enumerate(zip(table.labels, table.kinds, strict=True)):
                if kind is Kind.TEXT and time_role(label) in (*_DATE_ROLES, "quarter"):
                    name = table.name(unread)
                    table.notes.append(f"kept the file's order of rows, as {name!r} has no dates")
                    break
            return steps
        gaps = np.diff(_numbers(table, column))
        if not np.allclose(gaps, np.median(gaps), rtol=0.25, atol=0):
            name = table.name(column)
            table.notes.append(f"took the rows as evenly spaced, although {name!r} is not")
        return steps[::-1] if gaps.sum() < 0 else steps

    def _days(self, order: str | None) -> pd.DatetimeIndex:
        table, roles = self.table, self.roles
        if "date" in roles:
            if (dates := dates_in_context(table.cells(roles["date"]))) is not None:
                return dates
            if table.kinds[roles["date"]] is not Kind.NUMBER:
                return parse_dates(table.cells(roles["date"]), order, table.notes)
            values = _numbers(table, roles["date"])
            dates = None if np.isnan(values).any() else dates_from_numbers(values, serials=True)
            if dates is None:
                raise BadDateError(int(np.isnan(values).argmax()))
            return dates
        part = {role: _numbers(table, column) for role, column in roles.items() if role != "clock"}
        years = full_years(part["year"])
        if "month" in part:
            return assemble(years, part["month"], part.get("day", 1))
        if (days := part.get("doy", part.get("day"))) is not None and "week" not in part:
            dates = assemble(years) + _whole_days(days - 1)
            return dates.where(dates.year == years)
        if "week" in part:
            # ISO week 1 is the one with 4 January in it.
            fourth = assemble(years, 1, 4)
            weeks = np.where((part["week"] >= 1) & (part["week"] <= 53), part["week"], np.nan)
            days = 7 * (weeks - 1) - fourth.day_of_week + part.get("day", 1) - 1
            return fourth + _whole_days(days)
        return assemble(years, 3 * part.get("quarter", np.ones(1)) - 2)

    def _duration(self, role: str) -> pd.TimedeltaIndex:
        values = _numbers(self.table, self.roles[role])
        if role == "hour" and np.nanmax(values, initial=0) >= 100:
            values = values // 100 + values % 100 / 60
        bad = ~((values >= 0) & (values <= (24 if role == "hour" else 60)))
        if bad.any():
            raise BadDateError(int(bad.argmax()), f"is not a valid {role}")
        return pd.to_timedelta(np.rint(values * _SECONDS[role] * 1e6).astype(np.int64), unit="us")


def find_timeline(table: Table, taken: Collection[int]) -> Timeline:
    """Find the time columns among those not ``taken`` for values."""
    free = [column for column in range(len(table.kinds)) if column not in taken]
    roles = _named_roles(table, free)
    dated = [c for c in free if table.kinds[c] is Kind.DATE and c != roles.get("clock")]
    if len(dated) > 1:
        dated = [column for column in dated if len(set(table.cells(column))) > 1] or dated[:1]
    if len(dated) > 1:
        raise ValueError(
            f"Several columns hold dates: {table.names(dated)}. Choose one with {DATE_OPTION}."
        )
    if not dated and not ("year" in roles and "month" in roles):
        dated = [column for column in free if _encodes_dates(table, column)][:1]

    unnamed = free[:1] == [0] and not table.labels[0] and len(table.kinds) > 1
    if dated:
        roles = {role: column for role, column in roles.items() if column != dated[0]}
        roles["date"] = dated[0]
        if unnamed and dated != [0] and _is_monotonic(table, 0, step=1):
            roles["index"] = 0
    elif "year" in roles and not _holds_years(table, roles["year"], alone=len(roles) == 1):
        roles["index"] = roles.pop("year")
    elif unnamed and not roles:
        roles = _unnamed_roles(table, free)

    if "time" in roles and not _is_monotonic(table, roles["time"]):
        column = roles.pop("time")
        if roles.keys() & {"date", "day", "doy"} and _is_within(table, column, "hour"):
            roles.setdefault("hour", column)
    if "clock" in roles:
        roles = {role: column for role, column in roles.items() if role not in _SECONDS}
    return Timeline(table, roles)


def named_timeline(table: Table, wanted: Sequence[str | int]) -> Timeline:
    """Use the given columns: a date and perhaps a time, or year, month, day and so on."""
    columns = [table.find(name, DATE_OPTION) for name in wanted]
    first = _numbers(table, columns[0])
    split = len(columns) > 1 and table.kinds[columns[0]] is Kind.NUMBER and np.max(first) < 3000
    expected = _PARTS if split else ("date", *_SECONDS)
    if len(columns) > len(expected):
        raise ValueError(f"{DATE_OPTION} takes at most these columns: {', '.join(expected)}.")
    roles = {expected[0]: columns[0]}
    for column, role in zip(columns[1:], expected[1:], strict=False):
        named = time_role(table.labels[column])
        if table.kinds[column] in (Kind.TIME, Kind.DATE):
            role = "clock"
        elif split and named in ("quarter", "week", "doy", *_PARTS[1:]):
            role = named
        roles[role] = column
    return Timeline(table, roles)


def _numbers(table: Table, column: int) -> Floats:
    """Read a column of date parts, in which Jan is 1 and Q3 is 3; anything else is NaN."""
    codes, distinct = pd.factorize(np.array(table.cells(column), dtype=object))
    texts = (tidy(cell).lower().rstrip(".").replace(",", ".") for cell in distinct)
    plain = [str(MONTHS.get(text) or text.lstrip("qmw")) for text in texts]
    values = np.asarray(pd.to_numeric(np.array(plain, dtype=object), errors="coerce"), np.float64)
    return np.asarray(np.where(np.isfinite(values), values, np.nan)[codes])


def _whole_days(days: Floats) -> pd.TimedeltaIndex:
    """Return offsets within a year, and NaT for any other."""
    return pd.to_timedelta(np.where(np.abs(days) < 400, days, np.nan), unit="D").as_unit("us")


def _named_roles(table: Table, free: list[int]) -> dict[str, int]:
    """Return the columns whose names announce a part of a time and whose values agree."""
    named = {column: time_role(table.labels[column]) for column in free}
    roles: dict[str, int] = {}
    for column, role in named.items():
        if table.kinds[column] is Kind.TIME or _holds_clock(table, column, role):
            roles.setdefault("clock", column)
        elif role is None or table.kinds[column] is Kind.DATE:
            continue
        elif role in ("date", "time"):
            if table.kinds[column] is Kind.NUMBER:
                roles.setdefault("time", column)
        elif role == "index":
            if _is_monotonic(table, column, step=1):
                roles.setdefault(role, column)
        # Away from a year, "mm" is rainfall and "hr" a heart rate.
        elif len(table.labels[column]) > 2 or "year" in named.values():
            if _is_within(table, column, role):
                roles.setdefault(role, column)
            elif _is_monotonic(table, column):
                roles.setdefault("time", column)
    return roles


def _is_within(table: Table, column: int, role: str) -> bool:
    """Tell whether most of a column could be that part of a time. The rest are errors."""
    values = _numbers(table, column)
    valid = (values >= 0) & (values <= _HIGHEST[role]) & ((values % 1 == 0) | (role == "second"))
    return bool(valid.mean() > 0.7)


def _is_monotonic(table: Table, column: int, step: int | None = None) -> bool:
    gaps = np.diff(_numbers(table, column))
    stepped = step is None or (np.abs(gaps) == step).sum() > len(gaps) / 2
    return bool(stepped and ((gaps >= 0).all() or (gaps <= 0).all()))


def _holds_clock(table: Table, column: int, role: str | None) -> bool:
    """Tell whether a column called "time" holds times like 10.05.00, which look like dates."""
    cells = table.cells(column)[:100] if role in ("time", "hour") else [""]
    dotted = all(re.fullmatch(r"\d\d?\.\d\d\.\d\d", cell) for cell in cells)
    return dotted and table.kinds.count(Kind.DATE) > 1


def _holds_years(table: Table, column: int, *, alone: bool) -> bool:
    """Tell calendar years from years 1, 2, 3 of an experiment."""
    years = _numbers(table, column)
    two_digits = all(len(cell) == 2 for cell in table.cells(column)) and not alone
    return two_digits or bool(1000 <= np.nanmedian(years) <= 2300)


def _encodes_dates(table: Table, column: int) -> bool:
    """Tell whether a column named for a time holds whole dates, as 20240131, 2024.5 or FY2024."""
    role = time_role(table.labels[column])
    if role not in _DATE_ROLES:
        return False
    if role != "time" and dates_in_context(table.cells(column)) is not None:
        return True
    if table.kinds[column] is not Kind.NUMBER:
        return False
    values = _numbers(table, column)
    values = values[~np.isnan(values)]
    if not values.size:
        return False
    if values.max() <= 2300:
        if role == "year":
            return bool(values.min() >= 1000 and (values % 1).any())
        return bool(values.min() >= (1000 if role == "date" else 1800) and values.max() <= 2100)
    # Under the name "time", 45000 is more likely a count of seconds than a spreadsheet's date.
    return dates_from_numbers(values, serials=role != "time") is not None


def _unnamed_roles(table: Table, free: list[int]) -> dict[str, int]:
    """Guess from the values alone what the first columns of a table without names hold."""
    first = _numbers(table, 0)
    steps = np.diff(first)
    if len(first) < 3 or not steps.any() or not ((steps >= 0).all() or (steps <= 0).all()):
        return {}
    years = first.min() >= 1600 and first.max() <= 2100
    if years and not (first % 1).any() and np.abs(steps).max() <= 10:
        roles = {"year": 0}
        stamps = first
        for column, highest in enumerate((12, 31, 24, 59, 59), 1):
            if len(np.unique(stamps)) == len(stamps):
                break
            part = _numbers(table, column) if column in free else np.array([np.nan])
            if not ((part >= 0) & (part <= highest) & (part % 1 == 0)).all():
                return roles if column > 1 else {}
            roles[_PARTS[column]] = column
            stamps = stamps * 100 + part
        if len(roles) == 2 and _numbers(table, 1).max() == 4 and np.ptp(first) > 1:
            roles["quarter"] = roles.pop("month")
        return roles
    even = np.allclose(steps, steps[0], rtol=0.15 if years else 1e-3)
    if (years and even) or first.min() > 1e5:
        dates = dates_from_numbers(first, serials=False)
        if dates is not None and not dates.hasnans and (even or dates.tz is None):
            return {"date": 0}
    return {"time": 0} if even else {}
