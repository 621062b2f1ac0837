import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from sklearn.utils.estimator_checks import check_estimator

import qrc_circuits as qrc


def small(**parameters):
    return qrc.ReservoirForecaster(
        **{"n_qubits": 2, "n_reservoirs": 2, "random_state": 0} | parameters
    )


def monthly(values):
    return pd.Series(values, pd.date_range("1990-01", periods=len(values), freq="MS"), name="sales")


def trend_and_season(n, seed=0, noise=0.3):
    t = np.arange(n)
    return monthly(
        100 + 0.5 * t + 8 * np.sin(np.pi * t / 6) + np.random.default_rng(seed).normal(0, noise, n)
    )


def henon(n):
    x = np.zeros(n + 100)
    for t in range(2, len(x)):
        x[t] = 1 - 1.4 * x[t - 1] ** 2 + 0.3 * x[t - 2]
    return x[100:]


def test_scikit_learn_checks_on_the_forecaster():
    results = check_estimator(
        small(n_reservoirs=1, backend="exact", memory="none"),
        expected_failed_checks={
            "check_methods_sample_order_invariance": "rows are time steps",
            "check_methods_subset_invariance": "rows are time steps",
        },
        on_fail=None,
        on_skip=None,
    )
    assert len(results) > 25
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


def test_the_defaults_follow_mackey_glass_for_150_steps():
    series = qrc.mackey_glass(2150)
    forecaster = qrc.ReservoirForecaster(random_state=0).fit(series[:2000])
    assert np.mean((forecaster.forecast(150) - series[2000:]) ** 2) < 1e-4


def test_trend_and_season_continue_beyond_the_training_range_with_dates():
    series = trend_and_season(204)
    forecast = small().fit(series[:180]).forecast(24)
    pd.testing.assert_index_equal(forecast.index, series.index[180:])
    assert forecast.name == "sales"
    assert np.abs(forecast - series[180:]).max() < 1.5  # five times the noise


def test_three_years_of_months_are_enough():
    series = trend_and_season(48, seed=1)
    assert np.abs(small().fit(series[:36]).forecast(12) - series[36:]).mean() < 1.5


def test_growth_is_followed_in_relative_terms():
    series = monthly(5 * 1.02 ** np.arange(160) * np.random.default_rng(2).lognormal(0, 0.005, 160))
    np.testing.assert_allclose(small().fit(series[:148]).forecast(12), series[148:], rtol=0.04)


def test_the_reservoirs_are_used_only_where_they_help():
    walk = small(baselines="all").fit(np.random.default_rng(3).normal(size=200).cumsum())
    assert not walk.scores_["uses_features"].any()
    assert "unused" in walk.description_
    scores = (
        small(baselines="all", horizon=2, n_qubits=3, n_reservoirs=2)
        .fit(henon(500))
        .scores_.set_index("method")
    )
    nonlinear = ["quantum reservoir", "same reservoir without memory", "echo state network"]
    assert scores["uses_features"][nonlinear].all()
    assert (scores["mae"][nonlinear] < scores["mae"]["linear autoregression"] / 2).all()


def test_the_simple_baselines_score_as_worked_out_by_hand():
    series = monthly(np.arange(100) + 20.0 * (np.arange(100) % 12 == 0))
    mae = small(horizon=1).fit(series).scores_.set_index("method")["mae"]
    assert mae["last value"] == pytest.approx(series.diff().abs()[80:].mean())
    assert mae["seasonal last value"] == pytest.approx(12)


@pytest.mark.parametrize("series", [henon(500), trend_and_season(200).to_numpy()])
def test_the_held_out_part_changes_nothing_that_came_before(series):
    split = int(0.8 * len(series))
    changed = np.concatenate([series[: split + 1], -40 * series[split + 1 :][::-1]])
    changed[split] = 1e3
    one, other = (small(baselines="all").fit(values) for values in (series, changed))
    assert one.live_.predictor.linear_form == other.live_.predictor.linear_form
    assert (one.live_.bank is None) == (other.live_.bank is None)
    np.testing.assert_array_equal(one.live_.encoding.low, other.live_.encoding.low)
    np.testing.assert_array_equal(one.live_.encoding.span, other.live_.encoding.span)
    assert one.backtest_.methods.keys() == other.backtest_.methods.keys()
    for method, outcome in one.backtest_.methods.items():
        np.testing.assert_array_equal(outcome.paths[0], other.backtest_.methods[method].paths[0])


def test_the_closed_loop_equals_feeding_one_step_predictions_back():
    for series in (henon(500), trend_and_season(450).to_numpy()):
        forecaster = small().fit(series)
        live = forecaster.live_
        states = live.states[0] if live.bank else []
        before = [state.data.copy() for state in states]
        forecast = forecaster.forecast(8)
        np.testing.assert_allclose(forecaster.predict(forecast), forecast, atol=1e-6)
        np.testing.assert_array_equal(forecaster.forecast(8), forecast)
        assert forecaster.live_ is live
        np.testing.assert_array_equal([state.data for state in states], before)


def test_the_forecast_is_in_the_units_of_the_series():
    series = henon(400)
    plain, scaled = (small().fit(values).forecast(3) for values in (series, 1e6 * series - 3e6))
    np.testing.assert_allclose(scaled, 1e6 * plain - 3e6, atol=100)


def test_intervals_match_those_of_a_random_walk():
    walks = {k: np.random.default_rng(k).normal(size=500).cumsum() for k in range(8)}
    result = small(horizon=9).fit(walks).forecast_with_intervals(16, level=0.9)
    widths = np.mean([result.upper[k] - result.values[k] for k in walks], axis=0)
    # About 270 overlapping forecasts set each width, which leaves an error of some 8%.
    np.testing.assert_allclose(widths, 1.645 * np.sqrt(np.arange(1, 17)), rtol=0.2)


def test_gaps_are_filled_from_the_past_counted_and_never_scored():
    series = monthly(np.arange(100.0))
    series.iloc[[30, 90]] = np.nan
    forecaster = small(horizon=1).fit(series.drop(series.index[50]))
    assert forecaster.n_gaps_ == 3
    # Of the 19 observed rows held out, 18 follow a step of 1, and one the two steps over the gap.
    assert forecaster.scores_.set_index("method")["mae"]["last value"] == pytest.approx(20 / 19)
    np.testing.assert_allclose(forecaster.forecast(2), [100, 101], atol=0.1)


def test_known_covariates_are_used_at_the_time_they_apply():
    rng = np.random.default_rng(4)
    promotion = monthly(rng.integers(0, 2, 126)).rename("promotion")
    series = monthly(50 + 10 * promotion.to_numpy() + rng.normal(0, 0.1, 126))
    forecaster = small().fit(series[:120], covariates=promotion)
    np.testing.assert_allclose(forecaster.forecast(6, covariates=promotion), series[120:], atol=0.5)
    with pytest.raises(ValueError, match="needs the covariates"):
        forecaster.forecast(7, covariates=promotion)
    with pytest.raises(ValueError, match="fitted with the covariates"):
        forecaster.forecast(6)


def test_one_target_helps_to_predict_another():
    leader = np.random.default_rng(5).normal(size=301)
    frame = pd.DataFrame({"leader": leader[1:], "follower": 7 + 3 * leader[:-1]})
    forecaster = small().fit(frame)
    assert forecaster.forecast(1)["follower"].item() == pytest.approx(7 + 3 * leader[-1], abs=1e-3)
    pd.testing.assert_frame_equal(
        forecaster.predict(frame[["follower", "leader"]][:5]), forecaster.predict(frame[:5])
    )


def test_separate_series_keep_their_own_scale_dates_and_state():
    long, short = trend_and_season(132, seed=6), 100 * trend_and_season(102, seed=7)
    forecasts = small().fit({"a": long[:120], "b": short[:90]}).forecast(12)
    pd.testing.assert_series_equal(forecasts["a"], long[120:], rtol=0.02, check_freq=False)
    pd.testing.assert_series_equal(forecasts["b"], short[90:], rtol=0.02, check_freq=False)
    chaos = henon(900)
    forecaster = small().fit({"a": chaos[:400], "b": chaos[500:]})
    before = forecaster.forecast(2)
    after = forecaster.update({"b": [0.3]}).forecast(2)
    np.testing.assert_array_equal(after["a"], before["a"])
    assert np.abs(after["b"] - before["b"]).max() > 0.01


@pytest.mark.parametrize("wrap", [np.asarray, monthly])
def test_update_takes_new_rows_or_the_whole_series(wrap):
    series = wrap(henon(450))
    fitted = small().fit(series[:400])
    expected = np.asarray(fitted.predict(series[400:]))[-1]
    for pieces in ([series[400:420], series[420:449]], [series[:420], series[:449], series[:449]]):
        forecaster = pickle.loads(pickle.dumps(fitted))
        for piece in pieces:
            forecaster.update(piece)
        assert np.asarray(forecaster.forecast(1))[0] == pytest.approx(expected, abs=1e-7)


def test_clipping_and_divergence_are_reported():
    forecaster = small().fit(henon(500))
    assert forecaster.forecast_with_intervals(3).clipped == 0
    assert forecaster.update([3.0]).forecast_with_intervals(3).clipped > 0
    explosive = small().fit(monthly(1.05 ** np.arange(80)))
    with pytest.warns(RuntimeWarning, match="far outside"):
        assert np.isfinite(explosive.forecast(3000)).all()


def test_aer_gives_the_forecast_of_the_fused_backend():
    forecasts = [
        small(n_reservoirs=1, backend=kind(1), linear=False).fit(henon(120)).forecast(3)
        for kind in (qrc.DensityMatrixBackend, qrc.FusedBackend)
    ]
    np.testing.assert_allclose(*forecasts, atol=1e-6)


def test_any_regressor_grid_search_and_pipelines():
    series = henon(400)
    assert small(readout=SVR(C=100, epsilon=0.001)).fit(series[:350]).score(series[350:]) > 0.8
    # On four slices, such damping leaves the features constant.
    sliced = small(backend=qrc.FusedBackend(4))
    search = GridSearchCV(sliced, {"damping_rate": [0.2, 900.0]}, cv=TimeSeriesSplit(2))
    assert search.fit(series).best_params_ == {"damping_rate": 0.2}
    pipeline = make_pipeline(StandardScaler(), clone(small())).fit(series[:350, None])
    assert pipeline.score(series[350:, None]) > 0.95


def test_tuning_rescues_bad_settings_and_gives_the_baselines_a_turn():
    parameters = {"memory": "residual", "dt": 1e-9, "horizon": 1, "baselines": "all"}
    poor, tuned = (small(**parameters, tune_seconds=t).fit(henon(300)) for t in (0, 1.5))
    assert tuned.scores_["mae"][0] < poor.scores_["mae"][0]
    assert [found["trials"] > 0 for found in tuned.tuned_.values()] == [True] * 3
    assert tuned.live_.bank.models[0].dt == tuned.tuned_["quantum reservoir"]["settings"]["dt"]
    assert tuned.dt == 1e-9


@pytest.mark.parametrize("seed", range(12))
def test_any_short_or_gappy_series_gives_a_finite_ordered_forecast(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(9, 70)
    values = [rng.poisson(0.4, n), rng.standard_cauchy(n), rng.lognormal(0, 3, n)][seed % 3] * 1.0
    values[rng.integers(1, n - 4, n // 12)] = np.nan
    result = small().fit(monthly(values)).forecast_with_intervals(int(rng.integers(1, 40)))
    assert np.isfinite([result.lower, result.upper]).all()
    assert ((result.lower <= result.values) & (result.values <= result.upper)).all()
    assert values[0] != 0 or (result.lower >= 0).all()


@pytest.mark.parametrize(
    ("parameters", "series", "message"),
    [
        ({}, [], "empty"),
        ({}, [3.0] * 50, "constant"),
        ({}, [*range(30), np.nan, 2], "NaN.*gaps='fill'"),
        ({}, [*range(30), np.inf], "infinite"),
        ({}, ["a", "b"], "real numbers"),
        ({}, range(5), "too short"),
        ({"washout": 100}, range(60), "washout of 100"),
        ({"horizon": 10**9}, range(60), "horizon must be"),
        ({"gaps": "raise"}, monthly([*range(30), np.nan, 2]), "NaN"),
        ({}, pd.Series([1.0, 2.0], ["2024-02", "2024-01"]), "to_datetime"),
        ({}, np.ma.masked_equal(range(40), 7), "NaN"),
        ({}, np.ones((3, 500)), "down the rows"),
        ({}, monthly(range(30)).reset_index(), "set_index"),
    ],
)
def test_bad_series_are_named(parameters, series, message):
    with pytest.raises(ValueError, match=message):
        small(**parameters).fit(series)


def test_no_device_time_goes_to_reservoirs_that_are_not_read():
    backend = qrc.RuntimeBackend("fake_manila", shots=64, window=2, budget=100.0)
    forecaster = small(memory="none", observables="z", backend=backend)
    forecaster.fit(trend_and_season(60)).forecast(3)
    assert "unused" in forecaster.description_
    assert backend.budget.remaining == 100.0


def test_closing_hours_get_no_forecast():
    times = pd.date_range("2024-01-01", periods=24 * 40, freq="h")
    noise = np.random.default_rng(8).normal(0, 1, len(times))
    series = pd.Series(100 + 30 * np.sin((times.hour - 9) * np.pi / 8) + noise, times)
    series = series.between_time("9:00", "17:00")
    forecast = small(horizon=24).fit(series[:-9]).forecast(24).dropna()
    pd.testing.assert_series_equal(forecast, series[-9:], atol=6, check_freq=False)


def test_a_short_series_borrows_the_season_from_a_long_one():
    series = trend_and_season(108)
    forecasts = small().fit({"long": series[:96], "short": series[82:96] + 5}).forecast(12)
    assert np.abs(forecasts["long"] - series[96:]).max() < 2
    assert np.corrcoef(forecasts["short"], series[96:])[0, 1] > 0.9


def test_overlapping_updates_never_shift_the_dates():
    values = henon(80)
    years = pd.Series(values, range(1940, 2020))
    for start in (65, 70, 72):
        assert small(gaps="fill").fit(years[:70]).update(years[start:]).forecast(1).index[0] == 2020
    days = pd.Series(values, [day.date() for day in pd.date_range("2024", periods=80)])
    assert small().fit(days[:70]).update(days[65:]).forecast(1).index[0].day_of_year == 81
    revised = values.copy()
    revised[68] += 0.01
    assert small().fit(values[:70]).update(revised).live_.form.lengths == [80]


def test_an_update_takes_dates_as_loosely_as_a_fit_and_stops_at_the_last_value():
    series = trend_and_season(72)
    series.index += pd.to_timedelta(np.arange(72) % 3, "D")
    forecaster = small().fit(series[:60]).update(series.mask(series.index > "1995-06-15"))
    assert forecaster.forecast(1).index[0].strftime("%Y-%m") == "1995-07"
    assert forecaster.update(series).forecast(1).index[0].strftime("%Y-%m") == "1996-01"
