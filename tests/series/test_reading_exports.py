"""Files as R, MATLAB, NumPy, observatories and central banks write them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from qrc_circuits import read_series
from qrc_circuits.series.calendar import describe
from qrc_circuits.series.reading.values import suspect_marker

FILES = Path(__file__).parent / "files"


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.mat", lambda path, values: savemat(path, {"v": values}), "MATLAB .mat files"),
        ("a.mat", lambda path, values: savemat(path, {"v": values}, format="4"), "binary data"),
        ("a.npz", lambda path, values: np.savez(path, volts=values), "NumPy .npz files"),
        ("a.npz", lambda path, values: np.savez_compressed(path, values), "NumPy .npz files"),
        ("a.dat", lambda path, values: values.tofile(path), "binary data"),
    ],
)
def test_a_binary_format_is_refused_by_name(tmp_path, name, write, message):
    write(tmp_path / name, np.sin(np.arange(600)))
    with pytest.raises(ValueError, match=message):
        read_series(tmp_path / name)


def test_dates_with_spaces_show_their_absent_hours():
    line = describe(read_series(FILES / "spaced_dates.csv"))
    assert "210 rows, 2021-03-12 22:00:00 to" in line
    assert "hourly, 30 gaps" in line


@pytest.mark.parametrize("spelling", ["%d %m %Y", "%m %d %Y", "%Y %m %d"])
def test_spaces_may_part_a_date(saved, spelling):
    days = pd.date_range("2021-02-25", periods=30)
    path = saved("when,y\n" + "".join(f"{day:{spelling}},{day.day}.5\n" for day in days))
    assert list(read_series(path).index) == list(days)


def test_three_columns_of_whole_numbers_are_not_one_date(saved):
    path = saved("".join(f"2021 {month:02} {month + 10}\n" for month in range(1, 13)))
    assert read_series(path, 3).tolist() == list(range(11, 23))


def test_decimal_years_of_the_eighteenth_century_are_dates():
    index = read_series(FILES / "decimal_years.csv").index
    assert list(index) == list(pd.date_range("1760", periods=48, freq="MS"))


@pytest.mark.parametrize(("header", "mark"), [('"","x"', ","), ('"row" "x"', " ")])
def test_quoted_row_names_are_a_column(saved, header, mark):
    rows = [f'"{row + 1}"{mark}{400 + 7 * row}' for row in range(40)]
    series = read_series(saved("\n".join([header, *rows])))
    assert (series.name, series.tolist()) == ("x", list(range(400, 680, 7)))


def test_rows_of_metadata_do_not_name_the_series():
    assert read_series(FILES / "metadata_rows.csv").name == "BBX.M.AAA"


def test_minus_one_is_asked_about_where_zero_is_a_real_value():
    with pytest.raises(ValueError, match=r"-1 looks like a marker.*--missing -1.*--keep -1"):
        read_series(FILES / "minus_one.txt", 4)
    assert read_series(FILES / "minus_one.txt", 4, missing=-1).isna().sum() == 12


@pytest.mark.parametrize("seed", range(10))
def test_minus_one_is_suspect_only_if_the_series_leaps_to_it(seed):
    rng = np.random.default_rng(seed)
    wave = 40 - 42 * np.cos(np.arange(400) / 15) + rng.normal(0, 1, 400)
    assert suspect_marker(wave.round().clip(-1), []) is None
    gapped = wave.round().clip(0)
    gapped[rng.choice(400, 12)] = -1
    assert suspect_marker(gapped, []) == -1
