"""How rows and covariates meet a fitted forecaster."""

import copy
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import qrc_circuits as qrc

STORED = Path(__file__).with_name("stored")
henon = runpy.run_path(STORED / "stored_cases.py")["henon"]
CHAOS = henon(700)


def small(**parameters):
    return qrc.ReservoirForecaster(n_qubits=2, n_reservoirs=2, random_state=0, **parameters)


def daily(values):
    return pd.Series(values, pd.date_range("2020", periods=len(values)))


@pytest.fixture(scope="module")
def fitted_once():
    forecaster = small().fit(pd.Series(CHAOS[:500]))
    assert "reads" in forecaster.description_
    return forecaster


@pytest.fixture
def fitted(fitted_once):
    return copy.copy(fitted_once)


def test_slices_of_a_second_series_follow_each_other(fitted, tmp_path):
    expected = copy.copy(fitted).update(CHAOS[500:520]).forecast(3)
    second = pd.Series(CHAOS[500:])
    for start in range(0, 20, 5):
        fitted.update(second[start : start + 5]).save(tmp_path / "model")
        fitted = qrc.ReservoirForecaster.load(tmp_path / "model")
    pd.testing.assert_series_equal(fitted.forecast(3), expected, atol=1e-8)
    with pytest.raises(ValueError, match="pass them as an array"):
        fitted.update(second[50:55])


def with_revisions(values):
    revised = values.copy()
    revised[[100, *range(450, 500, 5)]] += 0.2
    return revised


@pytest.mark.parametrize(
    "change", [lambda x: x.round(1), lambda x: x.round(4), np.float32, with_revisions]
)
def test_the_whole_history_is_recognised_when_rounded_or_revised(fitted, change):
    assert fitted.update(change(CHAOS[:510])).forecast(1).index[0] == 510


@pytest.mark.parametrize("seed", range(6))
def test_new_counts_are_never_taken_for_old_ones(seed):
    counts = np.random.default_rng(seed).poisson([0.2, 1.0][seed % 2], 130).astype(float)
    forecaster = small().fit(pd.Series(counts[:50]))
    for piece in np.split(counts[50:], [1, 2, 5, 10]):
        forecaster.update(piece)
    assert forecaster.forecast(1).index[0] == 130


@pytest.mark.parametrize("given", [slice(None), slice(509, None), slice(505, 510)])
def test_a_corrected_value_gives_the_forecast_of_the_right_one(fitted, given):
    right = pd.Series(CHAOS[:510])
    expected = copy.copy(fitted).update(right).forecast(4)
    fitted.update(right.mask(right.index == 509, -1.0))
    assert np.abs(fitted.forecast(4) - expected).max() > 0.1
    pd.testing.assert_series_equal(fitted.update(right[given]).forecast(4), expected, atol=1e-6)


def test_a_whole_history_may_fill_its_empty_rows_one_by_one():
    def filled(count):
        return np.where(np.arange(90) < count, CHAOS[:90], np.nan)

    forecaster = small(gaps="fill").fit(filled(80))
    for count in (80, 81, 82):
        expected = copy.copy(forecaster).update(CHAOS[:count]).forecast(3)
        np.testing.assert_array_equal(forecaster.update(filled(count)).forecast(3), expected)
        assert forecaster.live_.form.lengths == [count]
    assert forecaster.update(CHAOS[90:95]).live_.form.lengths == [95]


def test_a_version_1_model_takes_a_revision_from_the_whole_series():
    old, right = qrc.ReservoirForecaster.load(STORED / "embedded-v1.npz"), henon(250)
    wrong = right[:243] + 0.3 * (np.arange(243) == 241)
    revised = copy.copy(old).update(wrong)
    assert np.abs(revised.forecast(4) - old.forecast(4)).max() > 0.05
    np.testing.assert_allclose(revised.update(right).forecast(4), old.update(right).forecast(4))


def test_other_data_are_refused():
    series = daily(CHAOS[:200]).rename("a")
    forecaster = small().fit(series[:150].to_frame())
    with pytest.raises(ValueError, match="not the one that the model has seen"):
        forecaster.update(daily(CHAOS[300:500]))
    with pytest.raises(ValueError, match="these rows hold"):
        forecaster.update(series[150:].to_frame("b"))
    assert forecaster.update(series.to_frame("renamed")).forecast(1).index[0].day_of_year == 201


def test_covariates_are_matched_by_time_or_one_to_one():
    price = np.random.default_rng(1).normal(size=125)
    sales = 5 * price[:120] + np.random.default_rng(2).normal(0, 0.01, 120)
    forecaster = small().fit(sales[:100], covariates=price[:100])
    for given in (price[100:120], price[:120], price):
        assert forecaster.score(sales[100:], covariates=given) > 0.999
    with pytest.raises(ValueError, match="one to one"):
        forecaster.score(sales[100:], covariates=price[90:])
    with pytest.raises(ValueError, match="one to one"):
        small().fit(sales[20:], covariates=price)

    years = pd.Series(price, range(1900, 2025))
    series = pd.Series(sales, years.index[:120])
    forecaster = small().fit(series, covariates=years[::-1])
    np.testing.assert_allclose(forecaster.forecast(5, covariates=years), 5 * price[120:], atol=0.1)
    with pytest.raises(ValueError, match="from 2020 to 2024"):
        forecaster.forecast(5, covariates=years[:5])
    with pytest.raises(ValueError, match="one to one"):
        small().fit(series, covariates=years[5:])


@pytest.mark.parametrize(
    "times",
    [
        pd.Index(np.arange(1970, 2024)),
        pd.RangeIndex(54, name="day"),
        pd.timedelta_range(0, periods=54, freq="10min"),
    ],
)
def test_a_series_that_is_newest_first_is_forecast_forwards(times):
    series = pd.Series(100 + 3.0 * np.arange(54), times)
    forecaster = small().fit(series[:48][::-1]).update(series[45:51][::-1])
    pd.testing.assert_series_equal(
        forecaster.forecast(3), series[51:], atol=0.5, check_freq=False, check_index_type=False
    )


def test_row_numbers_that_run_backwards_are_refused():
    with pytest.raises(ValueError, match="which end is the latest"):
        small().fit(pd.Series(CHAOS[:50])[::-1])


@pytest.mark.parametrize(("start", "spacing", "n"), [("1900", "MS", 1500), ("1700", "YS", 320)])
def test_nanosecond_dates_from_long_ago_can_be_updated(start, spacing, n):
    times = pd.date_range(start, periods=n + 1, freq=spacing, unit="ns")
    series = pd.Series(np.random.default_rng(3).normal(size=n).cumsum(), times[:-1])
    assert small().fit(series[:-5]).update(series).forecast(1).index[0] == times[-1]


def series_of(kind, rng):
    time, noise = np.arange(520), rng.normal(size=520)
    counts = rng.poisson(3, 520).astype(float)
    return {
        "noise": 50 + noise,
        "walk": noise.cumsum(),
        "trend": 0.5 * time + noise,
        "seasonal": 100 * np.sin(2 * np.pi * time / 20) + noise,
        "stretches": np.repeat(noise, rng.integers(1, 12, 520))[:520],
        "ends in zeros": np.where((time >= 130) & (time < 210), 0, counts),
        "counts": counts,
        "sparse": rng.poisson(0.4, 520).astype(float),
    }[kind]


KINDS = ("noise", "walk", "trend", "seasonal", "stretches", "ends in zeros", "counts", "sparse")


@pytest.mark.parametrize("kind", KINDS)
def test_undated_rows_are_new_unless_they_repeat_the_whole_history(kind):
    values = series_of(kind, np.random.default_rng(0))
    fitted = small(backend="exact", horizon=2).fit(pd.Series(values[:200]))
    whole = values[:206]
    new = [values[200 : 200 + n] for n in (1, 25, 200, 310)] + [values[:120], values[100:206]]
    for rows in [*new, whole + 1]:
        assert copy.copy(fitted).update(rows).forecast(1).index[0] == 200 + len(rows)
    for rows in (whole, whole.round(2), whole + (whole != 0) * (np.arange(206) // 5 == 39)):
        assert copy.copy(fitted).update(rows).forecast(1).index[0] == 206
    assert fitted.update(whole, new_rows=True).forecast(1).index[0] == 406


@pytest.mark.parametrize("n_fitted", [100, 108])
def test_empty_undated_rows_keep_the_season_in_step(n_fitted):
    values = 10 * np.sin(np.pi * np.arange(125) / 6) + np.random.default_rng(0).normal(0, 0.1, 125)
    given = np.where(np.isin(np.arange(125), [105, 106, 107]), np.nan, values)
    forecaster = small(gaps="fill", season=12).fit(pd.Series(given[:n_fitted]))
    forecast = forecaster.update(given[n_fitted:108]).update(given[108:113]).forecast(12)
    assert forecast.index[0] == 113
    assert np.abs(forecast - values[113:]).mean() < 1


def test_another_dated_series_is_refused_on_a_short_overlap():
    series = daily(50 + CHAOS[:130])
    forecaster = small(backend="exact").fit(series[:120])
    with pytest.raises(ValueError, match="not the one that the model has seen"):
        forecaster.update(100 * series[118:])


def test_covariates_out_of_order_are_matched_by_label():
    price = pd.Series(np.random.default_rng(1).normal(size=110))
    sales, mixed = 5 * price, price[:100].sample(frac=1, random_state=0)
    for given in (mixed, price[:100][::-1]):
        forecaster = small(backend="exact").fit(sales[:100], covariates=given)
        forecast = forecaster.forecast(3, covariates=price[[102, 100, 101]])
        np.testing.assert_allclose(forecast, sales[100:103], atol=0.05)
    assert forecaster.score(sales[100:103], covariates=price[[102, 100, 101]]) > 0.999
    for given in (mixed, price):  # The series keeps row numbers from before it was sorted.
        forecaster = small(backend="exact").fit(5 * mixed, covariates=given)
        assert forecaster.score(sales[100:], covariates=price[100:]) > 0.999


@pytest.mark.parametrize("dtype", [object, "category"])
def test_years_held_as_objects_are_put_in_order(dtype):
    series = pd.Series(3.0 * np.arange(50), pd.Index(range(1970, 2020)).astype(dtype))
    forecast = small(backend="exact").fit(series[::-1]).forecast(1)
    assert forecast[2020] == pytest.approx(150, abs=0.5)


def test_covariates_at_other_fractional_times_are_refused():
    price = pd.Series(np.random.default_rng(1).normal(size=105), np.arange(105) / 2)
    sales = 5 * price.iloc[:100]
    with pytest.raises(ValueError, match="indexed by different numbers"):
        small().fit(sales, covariates=price.iloc[5:])
    forecaster = small(backend="exact").fit(sales, covariates=price.iloc[99::-1])
    assert forecaster.score(5 * price.iloc[100:], covariates=price.iloc[100:]) > 0.999
