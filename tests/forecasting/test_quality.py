"""What the defaults promise on kinds of series: stable loops, sane bounds, ETS and Theta."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import qrc_circuits as qrc
from qrc_circuits.forecasting.cleaning import clean
from qrc_circuits.forecasting.encoding import EncodedStack, Encoding, Trend
from qrc_circuits.forecasting.features import EchoStateNetwork, completed, trace
from qrc_circuits.forecasting.intervals import Calibration
from qrc_circuits.forecasting.linear import find_seasons
from qrc_circuits.forecasting.report import ForecastReport
from qrc_circuits.forecasting.smoothing import fit_smoothers
from qrc_circuits.forecasting.stack import Stack
from qrc_circuits.learning.ridge import RidgePath
from qrc_circuits.learning.varied_banks import draw_banks


def small(**parameters):
    usual = {"n_qubits": 2, "n_reservoirs": 1, "random_state": 0, "backend": qrc.FusedBackend(2)}
    return qrc.ReservoirForecaster(**usual | parameters)


def monthly(values):
    return pd.Series(values, pd.date_range("2020", periods=len(values), freq="MS"), dtype=float)


def stack_of(values):
    return Stack([np.asarray(values, float)[:, None]], 1, np.array([0]))


def seasonal(n, seed=0):
    t, rng = np.arange(n), np.random.default_rng(seed)
    level = 100 + 0.4 * t + rng.normal(0, 1.5, n).cumsum()
    return level * (1 + 0.2 * np.sin(np.pi * t / 6)) + rng.normal(0, 2, n)


def test_the_defaults_follow_lorenz_for_ten_lyapunov_times_and_stay_on_its_scale():
    series = qrc.lorenz(2220)
    forecaster = qrc.ReservoirForecaster(random_state=0).fit(series[:2000])
    result = forecaster.forecast_with_intervals(600)
    assert np.abs(result.values[:220] - series[2000:]).max() < 0.4 * series.std(axis=0).min()
    assert np.abs([result.lower[:, 0], result.upper[:, 0]]).max() < 24
    assert "season" not in forecaster.description_
    steps = forecaster.scores_.groupby("method")["valid_steps"].mean()
    assert steps["last value"] < 5 < 90 < steps["quantum reservoir"]


def test_a_given_setting_gives_the_reservoirs_of_the_other_estimators():
    series = qrc.mackey_glass(100)
    bank = small(field=0.7, n_reservoirs=2, linear=False).fit(series).live_.bank
    plain = qrc.QuantumReservoir(field=0.7, n_qubits=2, n_reservoirs=2, random_state=0)
    assert bank.models == plain.fit(series).bank_.models


def test_the_penalty_is_the_average_over_training_noise():
    rng = np.random.default_rng(0)
    features, moves = rng.normal(size=(2, 40, 5))
    targets, target_moves = rng.normal(size=(2, 40, 2))
    weights, intercept = (
        RidgePath(5).extended(features, targets).penalised(moves, target_moves).solve(0)
    )
    noisy = np.column_stack([np.vstack([features + moves, features - moves]), np.ones(80)])
    expected = np.linalg.lstsq(noisy, np.vstack([targets + target_moves, targets - target_moves]))[
        0
    ]
    np.testing.assert_allclose(np.vstack([weights, intercept]), expected, atol=1e-12)


@pytest.mark.parametrize("first", [0, 250])
def test_a_completed_run_equals_one_whole_run(first):
    stack = Stack(np.split(qrc.mackey_glass(900)[:, None], [700]), 1, np.array([0, 0]))
    encoded = EncodedStack(stack, Encoding.fit(stack, Trend(), 0.05))
    network = EchoStateNetwork(12, 1, 0, radius=0.7, scaling=1.0, leak=1.0)
    part = trace(network, encoded, np.array([first, 0]), np.array([560, 150]))
    whole = completed(part, network, encoded, np.array([600]))
    expected = trace(network, encoded, 0, stack.lengths)
    np.testing.assert_allclose(whole.features, expected.features, atol=1e-12)


@pytest.mark.parametrize("period", [0, 12])
def test_ets_gives_the_forecasts_of_statsmodels(period, monkeypatch):
    from statsmodels.tsa.exponential_smoothing.ets import ETSModel

    results, smooth = [], ETSModel.smooth
    monkeypatch.setattr(ETSModel, "smooth", lambda *a: results.append(smooth(*a)) or results[-1])
    values = seasonal(101)
    ets = fit_smoothers(values, period)[0].forecasts(values, [101], 15)[0]
    best = min(results[:-1], key=lambda result: result.aicc)
    assert best.model.has_seasonal == bool(period)
    np.testing.assert_allclose(ets, best.forecast(15) * values.mean(), rtol=1e-6)


def test_theta_and_the_drift_follow_a_random_walk_as_their_definitions_say():
    from statsmodels.tsa.forecasting.theta import ThetaModel

    values = 100 + np.random.default_rng(0).normal(1, 1, 100).cumsum()
    _, theta, drift = (one.forecasts(values, [100], 15)[0] for one in fit_smoothers(values, 0))
    with warnings.catch_warnings(action="ignore"):
        expected = ThetaModel(values, deseasonalize=False).fit().forecast(15)
    np.testing.assert_allclose(theta, expected, atol=0.01)
    slope = (np.diff(values).mean() + np.polyfit(np.arange(100), values, 1)[0]) / 2
    np.testing.assert_allclose(drift, values[-1] + slope * np.arange(1, 16), atol=0.01)


def test_ets_and_theta_carry_on_through_saving_updates_and_revisions(tmp_path):
    series = monthly(seasonal(110))
    forecaster = small().fit(series[:80])
    assert "ETS" in forecaster.description_
    forecaster.save(tmp_path / "model")
    loaded = qrc.ReservoirForecaster.load(tmp_path / "model")
    expected = forecaster.predict(series[80:]).iloc[-1]
    loaded.update(series[:100].mask(series.index[:100] == "2028-02", 5.0)).update(series[90:109])
    assert loaded.forecast(1).item() == pytest.approx(expected, rel=1e-10)


def test_a_late_launch_gets_bounds_on_the_scale_of_the_data_that_pass_its_peak():
    result = small().fit(monthly([0] * 48 + [51, 47, 55, 49, 53, 50])).forecast_with_intervals(6)
    assert result.values.between(49, 53).all()
    # A new draw beats the greatest of six one time in seven, so a 95% bound lies above it.
    assert result.upper.between(55.5, 75).all()
    assert result.lower.between(25, 47).all()


@pytest.mark.parametrize("values", [[0] * 48 + [51, 47, 55, 49, 53, 50], [5, 7, 4, 9, 6, 8, 5, 7]])
def test_limited_bounds_still_reach_further_at_a_higher_level(values):
    forecaster = small().fit(monthly(values))
    uppers = [forecaster.forecast_with_intervals(24, level=k).upper for k in (0.5, 0.9, 0.99)]
    assert (np.diff(uppers, axis=0) > 0.5).all()


@pytest.mark.parametrize("n_fitted", [40, 50])
@pytest.mark.parametrize(
    "spikes",
    [
        {46: 500},
        {46: 500, 20: 500},
        {46: 500, 20: 60},
        {3: -40, 30: 9, 31: 900, 44: -70},
        {41: 300, 43: 300, 45: 300},
        {42: 300, 43: 500, 44: 200},
    ],
)
def test_spikes_move_neither_forecast_nor_bounds(n_fitted, spikes, tmp_path):
    values = 100 + np.random.default_rng(0).normal(0, 0.7, 50).cumsum()
    values[list(spikes)] += list(spikes.values())
    small().fit(monthly(values[:n_fitted])).update(monthly(values)).save(tmp_path / "model")
    result = qrc.ReservoirForecaster.load(tmp_path / "model").forecast_with_intervals(3)
    assert ((result.lower < values[-1]) & (values[-1] < result.upper)).all()
    assert np.abs([result.lower - values[-1], result.upper - values[-1]]).max() < 8


@pytest.mark.parametrize(
    "values",
    [
        qrc.santa_fe()[:2000],
        qrc.lorenz(1000)[:, 2],
        2.0 ** np.arange(40),
        0.6 ** np.arange(40),
        np.random.default_rng(0).poisson(0.2, 100),
        100 + 80 * (np.arange(40) % 12 == 11) + np.random.default_rng(0).normal(size=40),
        lfilter([1], [1, -0.93], np.random.default_rng(0).normal(30 * (np.arange(300) == 240))),
    ],
    ids=[
        "bursts",
        "chaos",
        "doubling",
        "decay",
        "rare",
        "Decembers",
        "a jump that wears off",
    ],
)
def test_how_a_series_usually_moves_is_not_cleaned_away(values):
    given = stack_of(values)
    np.testing.assert_array_equal(clean(given, 12)[0].raw, given.raw)


@pytest.mark.parametrize("sign", [-1, 1])
def test_a_swing_from_crest_to_trough_is_no_shift_of_level(sign):
    values = np.sin(np.arange(400) / 4) + np.random.default_rng(0).normal(0, 0.02, 400)
    values[193:207] += [0.3, 0.6, 1, 1.5, 2, 2.5, 3, -3, -2.5, -2, -1.5, -1, -0.6, -0.3]
    given = stack_of(sign * values)
    np.testing.assert_array_equal(clean(given, 0).stack.raw[207:], given.raw[207:])


@pytest.mark.parametrize("length", [4, 8, 30])
def test_a_level_that_is_left_again_is_cleaned_at_both_ends(length):
    values = np.random.default_rng(1).normal(size=120)
    values[60 : 60 + length] += 40
    assert np.abs(clean(stack_of(values), 0).stack.values).max() < 6


def test_a_model_that_reads_reservoirs_passes_over_a_spike_and_follows_a_shift():
    values = qrc.mackey_glass(460)
    odd = values + 30 * (np.arange(460) == 150) + 8 * (np.arange(460) >= 420)
    forecaster = small(n_reservoirs=2, linear=False).fit(odd[:400])
    assert forecaster.score(values[400:420]) > 0.5
    # A shift is measured only to about one of the series' steps, which reach 0.3.
    forecast = forecaster.update(odd[400:455]).forecast_with_intervals(20).values
    assert 8 + values.min() - 0.4 < forecast.min() <= forecast.max() < 8 + values.max() + 0.4


def test_intervals_span_both_levels_after_a_jump_in_the_last_row():
    values = 100 + np.random.default_rng(0).normal(size=50)
    values[-1] += 50
    forecaster = small().fit(monthly(values))
    result = forecaster.forecast_with_intervals(3)
    assert result.values.between(98, 102).all()
    assert (result.lower < 100).all()
    assert (result.upper > values[-1]).all()
    assert "jumped" in " ".join(ForecastReport(forecaster, result, 0.9).warnings())


@pytest.mark.parametrize(
    ("shifts", "spikes", "share"),
    [([], [20], 0), ([15], [], 1 / 2), ([10, 22, 35], [], 3 / 4), ([15], [30, 40], 1 / 4)],
)
@pytest.mark.parametrize("jump", [-40, 60])
def test_a_jump_in_the_last_row_is_followed_as_far_as_earlier_ones_lasted(
    shifts, spikes, share, jump
):
    values = 300 + np.random.default_rng(0).normal(size=50)
    for row in shifts:
        values[:row] -= 50
    values[spikes] += 70
    values[-1] += jump
    result = small().fit(monthly(values)).forecast_with_intervals(3)
    np.testing.assert_allclose(result.values, 300 + share * jump, atol=3)
    assert (result.lower < values[-2:].min()).all()
    assert (result.upper > values[-2:].max()).all()


def test_two_spikes_in_the_last_rows_are_not_yet_a_shift():
    values = 100 + np.random.default_rng(0).normal(size=50)
    values[-2:] += [65, 110]
    assert small().fit(monthly(values)).forecast(3).between(98, 102).all()


@pytest.mark.parametrize("event", [[50], [50, 49]])
def test_a_first_event_in_the_last_rows_leaves_it_and_zero_inside_the_interval(event):
    result = small().fit(monthly([0] * 49 + event)).forecast_with_intervals(3)
    assert result.values.between(0, 75).all()
    assert (result.lower == 0).all()
    assert (result.upper > 50).all()


def test_spikes_among_counts_that_are_mostly_zero_do_not_widen_intervals():
    counts = np.random.default_rng(0).poisson(0.3, 100)
    counts[[40, 96]] = 500, 900
    assert small().fit(monthly(counts)).forecast_with_intervals(6).upper.between(1, 4).all()


@pytest.mark.parametrize("rate", [0.9, 1.2])
def test_steady_growth_or_decay_has_no_season(rate):
    values = rate ** np.arange(40) * np.random.default_rng(0).lognormal(0, 0.01, 40)
    assert find_seasons(stack_of(values), [12]) == []


def test_intervals_rest_on_smoothers_that_have_not_seen_the_backtest(monkeypatch):
    fit, errors = Calibration.fit, []
    monkeypatch.setattr(Calibration, "fit", lambda *given: errors.append(given[3]) or fit(*given))
    walk = 100 + np.random.default_rng(0).normal(size=30).cumsum()
    for last in (0, 3):
        assert "drift" in small(horizon=2).fit(walk + last * (np.arange(30) == 29)).description_
    np.testing.assert_array_equal(errors[0][:-2], errors[1][:-2])


@pytest.mark.parametrize("n", [60, 450])
def test_a_shift_that_comes_by_updates_is_followed_once(n):
    values = np.repeat([100, 150], [n, 80]) + np.random.default_rng(0).normal(size=n + 80)
    forecaster = small().fit(monthly(values[:n]))
    for n_new in (1, 2, 3, 4, 40, 80):
        forecast = forecaster.update(monthly(values[: n + n_new])).forecast(12)
        assert n_new < 3 or forecast.between(146, 154).all()


def test_a_revision_takes_back_a_shift_that_was_followed():
    series = monthly(100 + np.random.default_rng(0).normal(size=63))
    forecaster = small().fit(series[:60]).update(series[60:] + 50)
    assert forecaster.forecast(3).between(147, 153).all()
    expected = small().fit(series[:60]).update(series).forecast(3)
    pd.testing.assert_series_equal(forecaster.update(series).forecast(3), expected)


@pytest.mark.parametrize(("period", "n", "spacing"), [(4, 11, "QS"), (12, 27, "MS")])
def test_a_clear_season_is_used_after_little_more_than_two_years(period, n, spacing):
    rng, t = np.random.default_rng(0), np.arange(n + 4)
    values = 200 + rng.normal(0, 25, period)[t % period] + rng.normal(size=n + 4)
    series = pd.Series(values[:n], pd.date_range("2020", periods=n, freq=spacing))
    result = small().fit(series).forecast_with_intervals(4)
    assert np.abs([result.lower - values[n:], result.upper - values[n:]]).max() < 10


def test_the_verdict_does_not_compare_a_forecast_with_itself():
    forecaster = small(baselines="all").fit(monthly(seasonal(40)))
    verdict = ForecastReport(forecaster, forecaster.forecast_with_intervals(), 0.9).verdict()
    assert "linear autoregression" in verdict or "last value" in verdict


def verdict_of(forecaster):
    return ForecastReport(forecaster, forecaster.forecast_with_intervals(), 0.9).verdict()


@pytest.mark.parametrize("seed", range(6))
def test_no_method_is_called_better_on_a_random_walk(seed):
    walk = 100 + np.random.default_rng(seed).normal(size=80).cumsum()
    assert "cannot tell" in verdict_of(small().fit(monthly(walk)))


def test_a_clear_difference_is_told_either_way_and_saved(tmp_path):
    logistic = [0.3]
    for _ in range(400):
        logistic.append(3.9 * logistic[-1] * (1 - logistic[-1]))
    small(horizon=2, n_reservoirs=2).fit(logistic).save(tmp_path / "model")
    assert "beat every baseline" in verdict_of(qrc.ReservoirForecaster.load(tmp_path / "model"))
    trend = np.arange(300) + np.random.default_rng(0).normal(size=300)
    assert "A baseline did better" in verdict_of(small(horizon=2, linear=False).fit(trend))


def test_a_launch_that_is_still_rising_is_not_held_at_its_peak():
    result = small().fit(monthly([0] * 40 + [5, 12, 20, 31, 38])).forecast_with_intervals(3)
    assert (result.values > 38).all()
    assert (result.upper > [46, 54, 62]).all()


@pytest.mark.parametrize(
    ("before", "lengths"), [(0, [60, 20]), (400, [60, 5]), (400, [60, 50]), (400, [580, 20])]
)
def test_a_launch_or_a_shift_does_not_widen_intervals(before, lengths, tmp_path):
    values = np.repeat([before, 1000], lengths)
    values = values + (values > 0) * np.random.default_rng(0).normal(0, 5, len(values))
    small().fit(monthly(values)).save(tmp_path / "model")
    result = qrc.ReservoirForecaster.load(tmp_path / "model").forecast_with_intervals(6)
    # The noise alone gives 1000 ± 8, and few rows widen that up to fourfold.
    assert result.lower.between(965, 997).all()
    assert result.upper.between(1003, 1035).all()


def test_a_series_of_zeros_borrows_the_width_of_its_interval_and_says_so():
    counts = np.random.default_rng(0).poisson(5, 40).astype(float)
    forecaster = small().fit({"none": 0 * counts, "some": counts})
    result = forecaster.forecast_with_intervals(3)
    assert not result.values["none"].any()
    assert ((result.upper["none"] > 0) & (result.upper["none"] < 5)).all()
    assert "never changed" in " ".join(ForecastReport(forecaster, result, 0.9).warnings())


@pytest.mark.parametrize("values", [1.1 ** np.arange(60.0), np.arange(60.0) ** 2])
def test_accelerating_growth_is_followed(values):
    result = small().fit(values[:40]).forecast_with_intervals(20)
    np.testing.assert_allclose(result.values, values[40:], rtol=1e-3)


@pytest.mark.parametrize("n", [40, 70, 300])
def test_a_shock_after_accelerating_growth_does_not_unsettle_the_forecast(n):
    values = np.arange(n) ** 2 + np.random.default_rng(0).normal(size=n)
    values[-1] *= 0.6
    forecast = small().fit(values).forecast_with_intervals(8).values
    assert np.abs(forecast - values[-1]).max() < np.ptp(values)


def test_intervals_on_exponential_growth_widen_with_the_forecast():
    values = np.exp(np.random.default_rng(0).normal(0.05, 0.02, 100).cumsum())
    result = small().fit(values).forecast_with_intervals(60)
    # Over 60 steps, the noise alone gives ±25%.
    assert 0.3 < (result.upper - result.lower)[-1] / result.values[-1] < 1.5


def test_no_season_is_claimed_for_a_random_walk():
    values = 100 + np.random.default_rng(0).normal(size=100).cumsum()
    assert "season" not in small().fit(monthly(values)).description_


@pytest.mark.parametrize(
    "values",
    [[9, 12, 7, 10, 8] * 4 + [0] * 70, [5] * 57 + [9] * 3, 4 * (np.arange(200) % 67 == 30)],
    ids=["ended", "stepped", "rare"],
)
def test_a_series_that_mostly_stands_still_gets_intervals_with_a_width(values):
    result = small(horizon=6).fit(monthly(values)).forecast_with_intervals()
    assert (result.upper - result.values).between(0.1, max(values)).all()


@pytest.mark.parametrize(
    ("number", "words"),
    [
        (0, "1 of gates, which need no slices or tolerance; none with memory"),
        (2, "1 with a Hamiltonian; 1 with memory"),
    ],
)
def test_the_report_says_which_kind_of_bank_is_read(number, words, monkeypatch):
    draw = "qrc_circuits.forecasting.forecaster.draw_banks"
    monkeypatch.setattr(draw, lambda *arguments: [draw_banks(*arguments)[number]])
    forecaster = small(linear=False).fit(qrc.mackey_glass(100))
    report = ForecastReport(forecaster, forecaster.forecast_with_intervals(2), 0.9)
    assert report.summary()["reservoirs"] == words


def test_a_series_that_was_never_negative_has_a_floor_that_is_reported():
    series = monthly(1000 - 24 * np.arange(40) + np.random.default_rng(0).normal(0, 4, 40))
    forecaster = small().fit(series)
    result = forecaster.forecast_with_intervals(6)
    assert result.floored == (result.values == 0).sum() >= 3
    assert (result.lower >= 0).all()
    assert (result.upper > result.lower).all()
    with pytest.warns(UserWarning, match="raised to 0"):
        forecaster.forecast(6)
    assert forecaster.set_params(allow_negative=True).forecast(6).iloc[-1] < -50


def test_intervals_lean_the_way_that_the_errors_do():
    values = np.random.default_rng(0).exponential(size=3600) - 5
    forecaster = small(horizon=2).fit(values[:3000])
    # The last 60 rows set each width only to some 15%, so ten of them are averaged.
    results = [forecaster.update(r).forecast_with_intervals(1) for r in np.split(values[3000:], 10)]
    # The 5% and 95% points of this distribution. About 600 errors set each, to some 7%.
    assert np.mean([one.lower for one in results]) + 5 == pytest.approx(0.05, abs=0.25)
    assert np.mean([one.upper for one in results]) + 5 == pytest.approx(3.0, rel=0.2)


def test_an_unstable_loop_is_held_near_a_bounded_series_and_reported():
    values = np.sin(np.arange(450) / 3) + np.random.default_rng(0).normal(0, 0.3, 450)
    forecaster = small().fit(values)
    assert not forecaster.forecast_with_intervals(300).diverged
    live = forecaster.live_
    unstable = replace(live.predictor, linear=3 * live.predictor.linear, bound=None)
    forecaster.live_ = replace(live, predictor=unstable, bank=None)
    with pytest.warns(RuntimeWarning, match="outside"):
        assert np.abs(forecaster.forecast(300)).max() < 1.25 * np.abs(values).max()


def test_a_slow_trend_under_a_strong_season_is_not_held():
    t = np.arange(1200)
    values = 0.01 * t + 10 * np.sin(np.pi * t / 6) + np.random.default_rng(0).normal(0, 0.1, 1200)
    forecast = small().fit(monthly(values[:600] - 20)).forecast(600)
    assert np.abs(forecast + 20 - values[600:]).max() < 2


@pytest.mark.parametrize("values", [np.sqrt(np.arange(1.0, 300)), qrc.lorenz(500, spacing=0.01)])
def test_a_smooth_series_gets_no_short_season(values):
    forecaster = small().fit(values)
    form = forecaster.live_.predictor.linear_form
    assert not {form.period, form.trend.lag} & set(range(2, 20))
