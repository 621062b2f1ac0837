"""Workbooks, arrays, look-alikes of published files, limits and random files."""

import datetime
import itertools
import zipfile

import numpy as np
import pandas as pd
import pytest
from openpyxl import Workbook

from qrc_circuits import read_series, read_table
from qrc_circuits.series import limits

MONTHS = pd.date_range("2020-01-01", periods=24, freq="MS")
VALUES = (50 + 10 * np.sin(np.arange(24))).round(3)
ROWS = [["month", "rate"], *zip(MONTHS.to_pydatetime(), VALUES.tolist(), strict=True)]
NOTES = [["About this file"], ["Version", 2], ["Created", datetime.date(2024, 5, 1)]]


def workbook(folder, **sheets):
    book = Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(folder / "book.xlsx")
    return folder / "book.xlsx"


def test_data_on_a_later_sheet_away_from_the_corner(tmp_path):
    data = [["Rates"], [], *([None, *row] for row in ROWS), [None, "Total", "=SUM(C4:C27)"]]
    path = workbook(tmp_path, Notes=NOTES, Data=data)
    for column in (None, "rate", 2):
        assert read_series(path, column).equals(pd.Series(VALUES, MONTHS))


def test_stored_numbers_ignore_the_decimal_mark_of_text_cells(tmp_path):
    path = workbook(tmp_path, Data=[["y"], [1.234], ["2,5"], ["#N/A"], [1234]])
    np.testing.assert_array_equal(read_series(path), [1.234, 2.5, np.nan, 1234])


def test_several_sheets_of_data_need_a_sheet_or_a_telling_column(tmp_path):
    path = workbook(tmp_path, North=ROWS, South=[["month", "price"], *ROWS[1:13]])
    with pytest.raises(ValueError, match=r"'North', 'South'.*sheet=.*--sheet"):
        read_series(path)
    with pytest.raises(ValueError, match="no sheet 'East'"):
        read_series(path, sheet="East")
    for choice in ({"sheet": "south"}, {"sheet": 2}, {"column": "price"}):
        assert len(read_series(path, **choice)) == 12


def test_arrays(tmp_path):
    path = tmp_path / "array.npy"
    np.save(path, np.append(np.nan, VALUES))
    np.testing.assert_array_equal(read_series(path), np.append(np.nan, VALUES))
    np.save(path, np.column_stack([VALUES, VALUES / 7e9]))
    np.testing.assert_array_equal(read_series(path, 2), VALUES / 7e9)
    np.save(path, np.rec.fromarrays([MONTHS.to_numpy(), VALUES], names="month,rate"))
    assert read_series(path, "rate").equals(pd.Series(VALUES, MONTHS))


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([{"a": 1}]), "Pickled objects are never loaded"),
        (np.ones((2, 2, 2)), r"shape \(2, 2, 2\)"),
        (np.ones(0), r"shape \(0,\)"),
        (np.ones(3, dtype=complex), "complex"),
        (np.array([1, np.inf, 2]), "infinite"),
    ],
)
def test_unusable_arrays_are_refused(tmp_path, array, message):
    np.save(tmp_path / "array.npy", array)
    with pytest.raises(ValueError, match=message):
        read_series(tmp_path / "array.npy")


def test_a_whitespace_table_with_names_only_in_comments(saved):
    co2 = np.where(np.arange(24) % 9 == 3, -99.99, 300 + VALUES / 10)
    rows = [
        f"{day.year} {day.month:3} {day.year + (day.month - 0.5) / 12:10.3f} {value:9.2f} -1"
        for day, value in zip(MONTHS, co2, strict=True)
    ]
    path = saved("\n".join(["# Station data, 2020", "#  decimal  mean", "#  date", *rows]), "a.txt")
    with pytest.raises(ValueError, match=r"-99\.99 looks like a marker"):
        read_series(path, 4)
    series = read_series(path, 4, ["-99.99"])
    assert list(series.index) == list(MONTHS)
    np.testing.assert_allclose(series, np.where(co2 < 0, np.nan, co2), atol=0.005)


def test_a_european_logger_file(saved):
    hours = pd.date_range("2004-03-12 01:00", periods=24, freq="h")
    cells = ["-200" if i in (4, 5) else str(v).replace(".", ",") for i, v in enumerate(VALUES)]
    rows = [f"{hour:%d/%m/%Y;%H.%M.%S};7;{cell};;" for hour, cell in zip(hours, cells, strict=True)]
    path = saved("\n".join(["Date;Time;CO;T;;", *rows, ";;;;;"]))
    with pytest.raises(ValueError, match="-200 looks like a marker"):
        read_series(path, "T")
    expected = pd.Series(VALUES, hours).mask(np.isin(np.arange(24), [4, 5]))
    assert read_series(path, "T", [-200]).equals(expected)


def test_a_wide_yearly_table_whose_last_row_is_incomplete(saved):
    text = "Anomalies\nYear,Jan,Feb,J-D\n1880,-.17,***,-.16\n1881,.1,.2,.08\n1882,.93,***,***\n"
    series = read_series(saved(text), "J-D")
    np.testing.assert_array_equal(series, [-0.16, 0.08, np.nan])
    assert list(series.index.year) == [1880, 1881, 1882]


@pytest.mark.parametrize("limit", ["MAX_FILE_BYTES", "MAX_ROWS", "MAX_CELLS"])
def test_limits_hold_in_every_format(tmp_path, saved, monkeypatch, limit):
    np.save(tmp_path / "array.npy", VALUES)
    paths = [tmp_path / "array.npy", workbook(tmp_path, Data=ROWS), saved("1.5\n" * 24)]
    monkeypatch.setattr(limits, limit, 20)
    for path in paths:
        with pytest.raises(ValueError, match="the limit is 20"):
            read_series(path)


def test_a_workbook_is_measured_before_it_is_unpacked(tmp_path, monkeypatch):
    path = workbook(tmp_path, Data=ROWS)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", " " * 1_000_000)
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 500_000)
    with pytest.raises(ValueError, match="bytes once unpacked"):
        read_series(path)


def test_other_formats_and_damaged_files_are_refused(tmp_path, saved):
    np.save(tmp_path / "array.npy", VALUES)
    for content, message in [
        (workbook(tmp_path, Data=ROWS).read_bytes()[:900], "damaged workbook"),
        ((tmp_path / "array.npy").read_bytes()[:-8], "not a plain NumPy array"),
        (b"\xd0\xcf\x11\xe0 and so on", "plain CSV"),
        (b'{"y": [1, 2, 3]}', "plain CSV"),
        (np.random.default_rng(5).bytes(5000), "binary data"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_series(saved(content))
    with pytest.raises(FileNotFoundError, match="absent"):
        read_series(tmp_path / "absent.csv")
    with pytest.raises(IsADirectoryError, match="directory"):
        read_series(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": "price"}, "no column 'price'.*'date', 'y'"),
        ({"columns": 0}, "no column 0"),
        ({"columns": 1.5}, "name or a position"),
        ({"columns": ["y", 2]}, "chosen twice"),
        ({"sheet": 1}, "not a workbook"),
        ({"date_order": "dym"}, "--date-order"),
        ({"duplicates": "drop"}, "--duplicates"),
        ({"decimal": ";"}, "--decimal"),
        ({"separator": ";;"}, "--separator"),
        ({"timezone": "Paris"}, "--timezone"),
        ({"encoding": "klingon"}, "--encoding"),
        ({"header_line": 99}, "--header-line"),
    ],
)
def test_bad_options_are_named(saved, options, message):
    with pytest.raises(ValueError, match=message):
        read_table(saved("date,y\n2024-01-01,1\n2024-01-02,2\n"), **options)


@pytest.mark.parametrize("seed", range(60))
def test_any_mix_of_quirks_reads_back_exactly(saved, seed):
    rng = np.random.default_rng(seed)
    dates = pd.date_range("2019-11-20", periods=30, freq=str(rng.choice(["D", "B", "7D", "ME"])))
    values = (rng.normal(size=30) * 10.0 ** rng.integers(0, 6)).round(2)
    values[rng.choice(30, 3)] = np.nan
    separator = str(rng.choice([",", ";", "\t", "|"]))
    marks = str.maketrans(",.", str(rng.choice([",.", ".,", " ,", "'."])))
    spelling = str(rng.choice(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%b %d, %Y", "%d.%m.%Y"]))
    cells = [f"{value:,.2f}".translate(marks).replace("nan", "") for value in values]
    frame = pd.DataFrame({"Day": dates.strftime(spelling), "Note": "a b, 7", "y": cells})
    frame = frame.iloc[:: rng.choice([1, -1]), rng.permutation(3)]
    above, below = rng.choice(["", "Report 7\n\n", "# note\n"]), rng.choice(["", "\nEnd of report"])
    text = above + frame.to_csv(sep=separator, index=False) + below
    path = saved(text, encoding=str(rng.choice(["utf-8", "utf-16"])))
    assert read_series(path).equals(pd.Series(values, dates))


def test_random_damage_gives_a_series_or_one_of_our_refusals(saved):
    rng = np.random.default_rng(6)
    originals = ["date,y\n" + "".join(f"1{day}/01/2024 10:00,{day}.5\n" for day in range(3, 9))]
    originals += ["year month y\n" + "".join(f"2024 {month} {month}.5\n" for month in range(1, 7))]
    for original, _ in itertools.product(originals, range(100)):
        text = list(original)
        for place in rng.choice(len(text), 3):
            text[place] = str(rng.choice([*',;"\n #-.:/0e(', "", "99999999999999999999"]))
        try:
            outcome = read_series(saved("".join(text)))
        except ValueError as error:
            outcome = str(error)
        if isinstance(outcome, str):
            assert any(remedy in outcome for remedy in ("(--", "Correct")), outcome
        else:
            assert outcome.index.is_monotonic_increasing
            assert outcome.dtype == np.float64
