"""Turning the cells of a date column into times."""

import datetime
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from qrc_circuits.checks import Floats
from qrc_circuits.series.cells import DOTTED_TIME, MONTHS, TIME, WORD, Kind, kind_of, tidy

ORDERS = ("dmy", "mdy", "ymd")
_ISO = re.compile(r"\d{4}-\d\d-\d\d|\d{8}T")
_DIGITS = re.compile(r"\d+")
_COUNTED = re.compile(r"(\d{4})\W?([QW])(\d+)|(Q)(\d)\W?(\d{4})", re.IGNORECASE)
_FISCAL = re.compile(r"(?:FY ?)?(\d{4})(?:[-/](\d\d|\d{4}))?", re.IGNORECASE)
_MONTH_AND_YEAR = re.compile(r"(\d\d?)(?:\.(19\d\d|20\d\d)|[-/](\d\d))")
_DAY = pd.Timedelta(days=1)


class BadDateError(ValueError):
    """The cell in ``row`` cannot be read. The caller knows its line and adds it."""

    def __init__(self, row: int, problem: str = "is not a date") -> None:
        super().__init__(problem)
        self.row = row


def parse_dates(cells: Sequence[str], order: str | None, notes: list[str]) -> pd.DatetimeIndex:
    """Read dates, with or without times of day, that share one ``order`` of day, month and year.

    Times whose offsets from UTC differ are returned in UTC, unless they are one reading a day.
    """
    if all(_ISO.match(cell) for cell in cells):
        try:
            return pd.DatetimeIndex(pd.to_datetime(cells, format="ISO8601"))
        except ValueError:
            pass  # Mixed offsets, 24:00 and bad cells are all dealt with below.

    days, clocks = [], []
    for cell in map(tidy, cells):
        if " " in cell:
            cell = DOTTED_TIME.sub(r"\1\2:\3:\4", cell)
        match = TIME.search(cell)
        clocks.append(match[0] if match else "")
        days.append(f"{cell[: match.start()]} {cell[match.end() :]}".strip() if match else cell)
    codes, distinct = pd.factorize(np.array(days, dtype=object))
    try:
        dates = _parse_days(list(distinct), order, notes)[codes]
    except BadDateError as error:
        raise BadDateError(int((codes == error.row).argmax()), str(error)) from None
    return add_clock(dates, clocks)


def dates_in_context(cells: Sequence[str]) -> pd.DatetimeIndex | None:
    """Read spellings that only a whole column shows to be dates, or return None.

    They are fiscal years, as ``FY2020`` or ``2010-11``, and months, as ``1.2021`` or ``01/21``.
    """
    codes, distinct = pd.factorize(np.array(cells, dtype=object))
    if len(distinct) < 2 or all(map(str.isdecimal, distinct)):
        return None
    if (fields := _matched(_FISCAL, distinct)) is not None:
        first, second = fields.T
        spans = np.isnan(second) | (second % 100 == (first + 1) % 100)
        return assemble(first)[codes] if spans.all() else None
    if (fields := _matched(_MONTH_AND_YEAR, distinct)) is None:
        return None
    first, year, second = fields.T
    if not (dates := assemble(year, first)).hasnans:
        return dates[codes]
    # 01/21 could be a day as well, unless the rows then step through more than a year of months.
    for year, month in ((second, first), (first, second)):
        dates = assemble(full_years(year), month)
        steps = np.abs(np.diff(dates.year * 12 + dates.month))
        if len(dates) > 12 and _is_ordered(dates) and np.median(steps) == 1:
            return dates[codes]
    return None


def _matched(pattern: re.Pattern[str], cells: Sequence[str]) -> Floats | None:
    """The numbers that ``pattern`` captures in each cell, if it matches them all."""
    fields = []
    for cell in cells:
        if not (match := pattern.fullmatch(tidy(cell))):
            return None
        fields.append([float(number) for number in match.groups("nan")])
    return np.array(fields)


def add_clock(dates: pd.DatetimeIndex, clocks: Sequence[str]) -> pd.DatetimeIndex:
    """Add times of day such as ``6:30 PM`` or ``18:30+01:00`` to dates without a zone."""
    codes, distinct = pd.factorize(np.array(clocks, dtype=object))
    read = [_parse_clock(clock) for clock in distinct]
    if None in read:
        raise BadDateError(int((codes == read.index(None)).argmax()), "has no valid time of day")
    seconds, offsets = np.array(read)[codes].T
    wall = dates + pd.to_timedelta(np.rint(seconds * 1e6).astype(np.int64), unit="us")
    unzoned = np.isnan(offsets)
    if unzoned.all():
        return wall
    if unzoned.any():
        raise BadDateError(int(unzoned.argmax()), "has no offset from UTC, although others do")
    if np.ptp(offsets) == 0:
        return wall.tz_localize(datetime.timezone(datetime.timedelta(seconds=offsets[0])))
    # Local midnights would fall on two different days in UTC, by season.
    if np.ptp(seconds) == 0:
        return wall
    return (wall - pd.to_timedelta(offsets.astype(np.int64), unit="s")).tz_localize("UTC")


def assemble(years: Floats, months: Floats | int = 1, days: Floats | int = 1) -> pd.DatetimeIndex:
    """Return the dates with these parts, and NaT where there is no such date."""
    year, month, day = np.broadcast_arrays(years, months, days)
    valid = np.ones(len(year), dtype=bool)
    for part, highest in ((year, 9999), (month, 12), (day, 31)):
        valid &= (part >= 1) & (part <= highest) & (part == np.floor(part))
    first = np.where(valid, (year - 1970) * 12 + month - 1, 0).astype(np.int64).view("M8[M]")
    dates = first + np.where(valid, day - 1, 0).astype(np.int64).view("m8[D]")
    dates[~valid | (dates.astype("M8[M]") != first)] = np.datetime64("NaT", "D")
    return pd.DatetimeIndex(dates.astype("M8[us]"))


def full_years(years: Floats) -> Floats:
    """Give two-digit years the centuries that keep them together, and not far in the future."""
    short = np.unique(years[years < 100])
    if not short.size:
        return years
    last = short[np.diff(short, append=short[0] + 100).argmax()]
    end = last + (2000 if last < 50 else 1900)
    return np.asarray(np.where(years < 100, end - (last - years) % 100, years))


def dates_from_numbers(values: Floats, serials: bool) -> pd.DatetimeIndex | None:
    """Read numbers that encode dates, or return None if they do not.

    They may be years, decimal years, 2024.01, 202401, 20240131, 2024013118, Unix times or, if
    ``serials`` is set, a spreadsheet's day numbers.
    """
    low, high = values.min(), values.max()
    whole = bool((values == np.floor(values)).all())
    if low >= 1000 and high <= 2300:
        return _from_years(values)
    for digits in (6, 8, 10, 12, 14):
        if whole and low >= 16 * 10 ** (digits - 2) and high < 22 * 10 ** (digits - 2):
            text = values.astype(np.int64).astype(str)
            dates = pd.to_datetime(text, format="%Y%m%d%H%M%S"[: digits - 2], errors="coerce")
            # Unix times of the 2020s have ten digits too, and a few look like dates.
            if not dates.hasnans or digits < 10:
                return pd.DatetimeIndex(dates)
    if serials and low >= 10_000 and high < 80_000:
        seconds = np.rint(values * 86_400).astype(np.int64)
        return pd.DatetimeIndex(pd.Timestamp("1899-12-30") + pd.to_timedelta(seconds, unit="s"))
    for per_second in (1, 1e3, 1e6, 1e9):
        if low >= 3e8 * per_second and high < 4e9 * per_second:
            microseconds = np.rint(values * (1e6 / per_second)).astype(np.int64)
            return pd.DatetimeIndex(pd.to_datetime(microseconds, unit="us", utc=True))
    return None


def _from_years(values: Floats) -> pd.DatetimeIndex:
    years, fractions = np.divmod(values, 1)
    months = np.rint(fractions * 100)
    hundredths = np.allclose(months, fractions * 100, atol=1e-6)
    if hundredths and months.min() >= 1 and months.max() <= 12 and np.ptp(months):
        return assemble(years, months)
    steps = np.diff(np.unique(values))
    per_year = 1 / np.median(steps) if steps.size else 1
    for parts in (1, 2, 4, 12):
        if abs(per_year / parts - 1) < 0.1:
            # The margin keeps a start of February that was rounded to 2024.08 out of January.
            return assemble(years, np.floor(fractions * parts + 0.07) * (12 // parts) + 1)
    starts = assemble(years)
    elapsed = pd.to_timedelta(fractions * (365 + starts.is_leap_year), unit="D")
    return (
        starts + (elapsed + _DAY / 4).floor("D")
        if per_year < 400
        else starts + elapsed.round("min")
    )


def _parse_clock(text: str) -> tuple[float, float] | None:
    """Return the seconds since midnight and the offset from UTC, which may be NaN."""
    if not text:
        return 0.0, np.nan
    match = TIME.fullmatch(DOTTED_TIME.sub(r"\2:\3:\4", text).removeprefix("T").removeprefix("_"))
    if match is None:
        return None
    hour, minute = int(match["hour"]), int(match["minute"] or 0)
    second = float((match["second"] or "0").replace(",", "."))
    if hour > (12 if match["half"] else 24) or minute > 59 or second >= 61:
        return None
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"].upper() == "P")
    offset = 0.0 if match["utc"] else np.nan
    if zone := match["offset"]:
        digits = zone[1:].replace(":", "")
        hours, minutes = divmod(int(digits), 100) if len(digits) > 2 else (int(digits), 0)
        if hours > 23:
            return None
        offset = (3600 * hours + 60 * minutes) * (-1 if zone[0] == "-" else 1)
    return 3600 * hour + 60 * minute + second, offset


def _parse_days(days: list[str], order: str | None, notes: list[str]) -> pd.DatetimeIndex:
    fields = np.empty((len(days), 3))
    fixed = np.empty(len(days), dtype=bool)
    for row, day in enumerate(days):
        try:
            *fields[row, :], fixed[row] = _fields(day, order)
        except (ValueError, OverflowError):
            raise BadDateError(row) from None

    readings = {}
    for name in [order] if order else ORDERS:
        ordered = np.where(fixed[:, None], fields, fields[:, [name.index(part) for part in "ymd"]])
        readings[name] = assemble(full_years(ordered[:, 0]), ordered[:, 1], ordered[:, 2])
    valid = {name: dates for name, dates in readings.items() if not dates.hasnans}
    if not valid:
        closest = min(readings.values(), key=lambda dates: int(dates.isna().sum()))
        raise BadDateError(int(closest.isna().argmax()))

    # Most dates with two-digit years can be read year first, but few are meant so.
    spans = {name: dates.max() - dates.min() for name, dates in valid.items()}
    tightest = min(spans, key=spans.__getitem__)
    if len(valid) > 1 and not (tightest == "ymd" and _is_ordered(valid["ymd"])):
        valid.pop("ymd", None)
    if "dmy" in valid and all("." in day for day in days):
        valid.pop("mdy", None)
    first, *others = valid.values()
    if all(first.equals(other) for other in others):
        # Jan-24 is a month. Taken so, the days Jan 01, Jan 02, ..., Feb 01 would leap in time.
        short = all(len("".join(_DIGITS.findall(day))) <= 2 for day in days)
        if short and not (_is_ordered(first) and first.month.nunique() > 1):
            raise BadDateError(0, "has no year")
        return first
    monthly = [name for name, dates in valid.items() if _is_monthly(dates)]
    if len(monthly) == 1:
        notes.append(f"read the dates as {monthly[0]}, which alone spaces them evenly")
        return valid[monthly[0]]
    row = max(int((first != other).argmax()) for other in others)
    choices = " or ".join(f"{dates[row]:%d %B %Y} ({name})" for name, dates in valid.items())
    raise BadDateError(
        row,
        f"is ambiguous, as nothing shows whether the day or the month comes first: it could be "
        f"{choices}. Choose with date_order= (--date-order)",
    )


def _is_ordered(dates: pd.DatetimeIndex) -> bool:
    return bool(dates.is_monotonic_increasing or dates.is_monotonic_decreasing)


def _is_monthly(dates: pd.DatetimeIndex) -> bool:
    """Tell whether dates step evenly through the months of more than a year."""
    months = np.sort(dates.year * 12 + dates.month)
    steps = np.diff(months)
    return bool(dates.day.nunique() == 1 and np.ptp(months) >= 12 > steps.max() == steps.min())


def _fields(day: str, order: str | None) -> tuple[int, int, int, bool]:
    """Return a date's three numbers, and whether they are known to be year, month and day."""
    digits = _DIGITS.findall(day)
    numbers = [int(number) for number in digits]
    if len(day) == 8 and day.isdecimal():
        return int(day[:4]), int(day[4:6]), int(day[6:]), True
    if kind_of(day) is not Kind.DATE:
        raise ValueError(day)
    if counted := _COUNTED.fullmatch(day):
        year, count = numbers if counted[1] else numbers[::-1]
        if (counted[2] or "Q").upper() == "Q":
            return year, 3 * count - 2, 1, True
        monday = datetime.date.fromisocalendar(year, count, 1)
        return monday.year, monday.month, monday.day, True
    year_first = len(digits[0]) == 4
    month = next((MONTHS[word] for word in WORD.findall(day.lower()) if word in MONTHS), None)
    if month and len(numbers) == 1:
        return numbers[0], month, 1, True
    if month:
        year, date = (
            numbers if year_first or (order == "ymd" and len(digits[1]) < 4) else numbers[::-1]
        )
        return year, month, date, True
    if len(numbers) == 2:
        year, month = numbers if year_first else numbers[::-1]
        return year, month, 1, True
    first, second, third = numbers
    return first, second, third, year_first
