"""Spellings of dates, split dates, time zones, duplicates and groups."""

import numpy as np
import pandas as pd
import pytest

from qrc_circuits import read_series, read_table
from qrc_circuits.series.calendar import describe, on_regular_grid

DAYS = pd.date_range("2023-12-25", periods=40)
HOURS = pd.date_range("2024-03-12", periods=40, freq="h")
MONTHS = pd.date_range("1998-03-01", periods=40, freq="MS")
QUARTERS = pd.date_range("1998-01-01", periods=40, freq="QS")
WEEKS = pd.date_range("2020-10-05", periods=40, freq="7D")
YEARS = pd.date_range("1980-01-01", periods=40, freq="YS")
EXCEL_EPOCH = pd.Timestamp("1899-12-30")


def table(header, cells):
    rows = [f"{cell};{value * value}.5" for value, cell in enumerate(cells)]
    return "\n".join([f"{header};y", *rows] if header else rows)


@pytest.mark.parametrize(
    ("header", "dates", "spelling"),
    [
        *(
            ("when", DAYS, spelling)
            for spelling in (
                *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d.%m.%y", "%m-%d-%y", "%Y/%m/%d"),
                *("%d %b %Y", "%d-%b-%y", "%A, %B %d, %Y", "%Y-%b-%d", "%Y年%m月%d日"),
            )
        ),
        ("Date", DAYS, "%Y%m%d"),
        ("", DAYS, "%Y%m%d"),
        ("", DAYS, "%Y;%m;%d"),
        ("Day;Month;Year", DAYS, "%d;%B;%Y"),
        ("YEAR;DOY", DAYS, "%Y;%j"),
        ("date;year;month", DAYS, "%Y-%m-%d;%Y;%m"),
        ("date", DAYS, lambda day: (day - EXCEL_EPOCH).days),
        ("when", HOURS, "%Y-%m-%dT%H:%M:%S"),
        ("when", HOURS, "%Y%m%dT%H%M"),
        ("when", HOURS, "%m/%d/%Y %I:%M %p"),
        ("when", HOURS, "%a %b %d %H:%M:%S %Y"),
        ("when", HOURS, "%d/%m/%Y %H.%M.%S"),
        ("Date;Time", HOURS, "%d/%m/%Y;%H.%M.%S"),
        ("Date;Time", HOURS, "%d/%m/%Y;%I %p"),
        ("Date;Time", HOURS, "%Y-%m-%d;%H%M"),
        ("date;hour", HOURS, "%Y-%m-%d;%H"),
        ("year;month;day;hour", HOURS, "%Y;%m;%d;%H"),
        ("date", HOURS, "%Y%m%d%H"),
        ("timestamp", HOURS, lambda hour: round((hour - EXCEL_EPOCH) / pd.Timedelta(days=1), 8)),
        ("time", HOURS.tz_localize("UTC"), lambda hour: int(hour.timestamp())),
        ("timestamp", HOURS.tz_localize("UTC"), lambda hour: int(hour.timestamp() * 1000)),
        ("when", HOURS.tz_localize("Asia/Kolkata"), "%d %b %Y %H:%M %z"),
        *(
            ("Month", MONTHS, spelling)
            for spelling in ("%Y-%m", "%m/%Y", "%b-%y", "%Y %B", "%YM%m", "%Y%m", "%Y.%m")
        ),
        ("Month", MONTHS, "%m/%d/%Y"),
        ("Month", MONTHS, "%d/%m/%y"),
        ("Jahr;Monat", MONTHS, "%Y;%b"),
        ("time", MONTHS, lambda month: round(month.year + (month.month - 1) / 12, 2)),
        ("", MONTHS, lambda month: round(month.year + (month.month - 0.5) / 12, 3)),
        ("period", QUARTERS, lambda day: f"{day.year}-Q{day.quarter}"),
        ("period", QUARTERS, lambda day: f"Q{day.quarter} {day.year}"),
        ("year;quarter", QUARTERS, lambda day: f"{day.year};Q{day.quarter}"),
        ("week", WEEKS, "%G-W%V"),
        ("year;week", WEEKS, "%G;%V"),
        ("Year", YEARS, "%Y"),
        ("", YEARS, "%Y"),
    ],
)
def test_spellings_of_dates(saved, header, dates, spelling):
    cells = [spelling(day) if callable(spelling) else day.strftime(spelling) for day in dates]
    series = read_series(saved(table(header, cells)))
    assert list(series.index) == list(dates)
    np.testing.assert_array_equal(series, np.arange(40) ** 2 + 0.5)


def test_two_digit_years_stay_in_order_across_a_century(saved):
    years = pd.date_range("1950-01-31", periods=70, freq="YE-JAN")
    assert list(read_series(saved(table("date", years.strftime("%d/%m/%y")))).index) == list(years)


def test_day_or_month_first_needs_the_option(saved):
    path = saved(table("date", ["01/02/2024", "02/02/2024", "03/02/2024"]))
    with pytest.raises(ValueError, match=r"line 2.*day or the month.*date_order=.*--date-order"):
        read_series(path)
    assert read_series(path, date_order="dmy").index[-1] == pd.Timestamp("2024-02-03")
    assert read_series(path, date_order="mdy").index[-1] == pd.Timestamp("2024-03-02")


def test_a_short_year_that_may_come_first_needs_the_option(saved):
    path = saved(table("date", DAYS.strftime("%y-%m-%d")))
    with pytest.raises(ValueError, match="--date-order"):
        read_series(path)
    assert list(read_series(path, date_order="ymd").index) == list(DAYS)


@pytest.mark.parametrize("bad", ["30/02/2024", "01/14/2024", "", "15/01/2024 25:00"])
def test_one_bad_date_is_located(saved, bad):
    cells = ["13/01/2024", "14/01/2024", bad, "16/01/2024"]
    with pytest.raises(ValueError, match=f"'{bad}' on line 4"):
        read_series(saved(table("date", cells)))


def test_hour_24_is_the_next_midnight(saved):
    series = read_series(saved(table("date", ["2024-01-01 23:00", "2024-01-01 24:00"])))
    assert series.index[-1] == pd.Timestamp("2024-01-02")


AUTUMN = pd.date_range("2024-10-26 20:00", periods=12, freq="h", tz="Europe/Paris")


def test_offsets_that_change_are_followed(saved):
    series = read_series(saved(table("time", AUTUMN.astype(str))))
    assert list(series.index) == list(AUTUMN.tz_convert("UTC"))
    midnights = pd.date_range("2024-10-25", periods=5, tz="Europe/Paris")
    daily = read_series(saved(table("time", midnights.astype(str))))
    assert list(daily.index) == list(midnights.tz_localize(None))


@pytest.mark.parametrize("direction", [1, -1])
def test_a_zone_tells_apart_the_hour_that_the_clocks_repeat(saved, direction):
    path = saved(table("time", AUTUMN.tz_localize(None).astype(str)[::direction]))
    with pytest.raises(ValueError, match=r"duplicate time.*--timezone"):
        read_series(path)
    series = read_series(path, timezone="Europe/Paris")
    pd.testing.assert_index_equal(series.index, pd.DatetimeIndex(list(AUTUMN), name="time"))
    np.testing.assert_array_equal(series, (np.arange(12) ** 2 + 0.5)[::direction])


@pytest.mark.parametrize(("how", "value"), [("first", 1), ("last", 3), ("mean", 2), ("sum", 4)])
def test_duplicate_times_need_the_option(saved, how, value):
    path = saved("date,y\n2024-01-01,1\n2024-01-01,3\n2024-01-02,\n2024-01-03,5\n")
    with pytest.raises(ValueError, match=r"Lines 2 and 3.*duplicates=.*--duplicates"):
        read_series(path)
    np.testing.assert_array_equal(read_series(path, duplicates=how), [value, np.nan, 5])


def test_several_date_columns_need_the_option(saved):
    path = saved("ordered,paid,y\n2024-01-01,2024-02-09,1\n2024-01-02,2024-02-08,2\n")
    with pytest.raises(ValueError, match=r"'ordered', 'paid'.*--date-column"):
        read_series(path)
    assert read_series(path, date_column="paid").tolist() == [2, 1]


def test_date_parts_with_unknown_names_can_be_listed(saved):
    path = saved(table("rok;miesiac", MONTHS.strftime("%Y;%m")))
    assert list(read_series(path, date_column=["rok", 2]).index) == list(MONTHS)


def test_undated_rows_are_still_ordered_by_their_dates_if_possible(saved):
    path = saved("date,y\n2024-05-17,3\n2024-01-01,2\n2024-01-01,1\n")
    pd.testing.assert_series_equal(
        read_series(path, undated=True), pd.Series([1.0, 2, 3], name="y")
    )
    seasons = read_series(saved("season,y\n2018/20,1\n2020/22,2\n"), undated=True)
    assert seasons.tolist() == [1, 2]
    assert "kept the file's order" in describe(seasons)


LONG = """date,shop,sales,promo
2024-01-01,b,1,no
2024-01-01,a,10,no
2024-01-02,b,2,yes
2024-01-02,a,20,no
2024-01-03,b,,yes
2024-01-03,a,,no
"""


def test_a_long_table_keeps_its_groups_and_its_future_covariates(saved):
    path = saved(LONG)
    with pytest.raises(ValueError, match=r"--group.*'shop'"):
        read_series(path, "sales")
    frame = read_table(path, covariates="promo", group="shop")
    assert frame.index.names == ["shop", "date"]
    assert list(frame) == ["sales", "promo"]
    np.testing.assert_array_equal(frame.loc["b"], [[1, 0], [2, 1], [np.nan, 1]])
    np.testing.assert_array_equal(on_regular_grid(frame).loc["a", "sales"], [10, 20, np.nan])


def test_undated_groups_each_count_from_zero(saved):
    series = read_series(saved("run,y\n7,1.5\n8,2.5\n7,3.5\n"), group="run")
    assert series.to_dict() == {("7", 0): 1.5, ("7", 1): 3.5, ("8", 0): 2.5}


@pytest.mark.parametrize("name", ["mm", "hr", "NO", "index", "T"])
def test_a_measurement_named_like_a_part_of_a_time_is_still_a_candidate(saved, name):
    path = saved(f"date,{name},y\n2024-01-01,7,1\n2024-01-02,3,2\n2024-01-03,9,3\n")
    with pytest.raises(ValueError, match="Several columns could be the series"):
        read_series(path)
    assert list(read_series(path, "y").index) == list(pd.date_range("2024-01-01", periods=3))


def test_uneven_plain_times_are_reported(saved):
    assert "although 't' is not" in describe(read_series(saved("t,y\n0,1\n1,2\n2,3\n7,4\n")))


@pytest.mark.parametrize("spelling", ["%b %d", "%d-%b"])
def test_days_without_a_year_are_not_taken_for_months(saved, spelling):
    path = saved(table("date", DAYS.strftime(spelling)))
    with pytest.raises(ValueError, match=r"has no year.*--undated"):
        read_series(path)
    assert read_series(path, undated=True).is_monotonic_increasing
