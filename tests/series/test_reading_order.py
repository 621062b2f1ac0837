"""Rows keep their order unless a column says that it is time, and series are kept apart."""

import numpy as np
import pandas as pd
import pytest

from qrc_circuits import read_series
from qrc_circuits.series.calendar import describe


def table(name, labels):
    rows = [f"{label},{row}.5" for row, label in enumerate(labels)]
    return "\n".join(rows if name is None else [f"{name},y", *rows])


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("wavenumber", range(2000, 1900, -1)),
        ("altitude_m", range(2100, 1600, -10)),
        ("altitude_m", np.arange(1800, 1790, -0.25)),
        ("frequency", range(900_000_000, 800_000_000, -1_000_000)),
        ("", range(50, 0, -1)),
        (None, range(2000, 1900, -2)),
        (None, range(4000, 400, -40)),
    ],
)
def test_a_falling_first_column_does_not_reverse_the_series(saved, name, labels):
    series = read_series(saved(table(name, labels)))
    np.testing.assert_array_equal(series, np.arange(len(labels)) + 0.5)
    assert "undated, no gaps; kept the file's order, although" in describe(series)


@pytest.mark.parametrize(
    ("name", "labels", "options"),
    [
        ("step", range(50, 0, -1), {}),
        ("year", range(2020, 1900, -5), {}),
        ("Year", range(30, 0, -1), {}),
        ("OpenTime", range(1_700_086_400, 1_700_000_000, -3600), {}),
        (None, range(2020, 1990, -1), {}),
        ("open", range(20210120, 20210101, -1), {}),
        ("census", range(2020, 1900, -10), {"date_column": "census"}),
    ],
)
def test_a_name_a_spelling_or_the_user_can_say_that_it_is_time(saved, name, labels, options):
    series = read_series(saved(table(name, labels)), **options)
    np.testing.assert_array_equal(series, np.arange(len(labels))[::-1] + 0.5)


@pytest.mark.parametrize("second", ["item", "kind"])
@pytest.mark.parametrize("dated", [True, False])
@pytest.mark.parametrize("stores_in_turns", [True, False])
def test_a_second_label_is_not_joined_once_a_group_is_given(saved, second, dated, stores_in_turns):
    frame = pd.DataFrame(
        {"date": day, "store": store, "country": store * 2, second: "ab"[row // 12], "y": row % 3}
        for store in "ns"
        for row, day in enumerate(pd.date_range("2021", periods=24))
    )
    frame["y"] += 100 * (frame[second] == "b")
    frame = frame.sort_values("date", kind="stable") if stores_in_turns else frame
    path = saved(frame.drop(columns=[] if dated else "date").to_csv(index=False))
    with pytest.raises(ValueError, match=rf"group=\['store', '{second}'\].*\['store', 'none'\]"):
        read_series(path, group="store")
    for group, sizes in ([second, [12] * 4], ["none", [24] * 2]):
        assert read_series(path, group=["store", group]).groupby(level=0).size().tolist() == sizes
