"""Forecasts through measurement noise, and what a closed loop is fed."""

import numpy as np
import pytest

import qrc_circuits as qrc
from qrc_circuits.forecasting.encoding import EncodedStack, Encoding, Trend
from qrc_circuits.forecasting.features import forgets, trace
from qrc_circuits.forecasting.filtering import (
    ErrorCovariance,
    NoiseLevels,
    fit_through_noise,
    looks_measured,
)
from qrc_circuits.forecasting.stack import Stack
from qrc_circuits.learning.bank import ReservoirBank
from qrc_circuits.learning.settings import ReservoirSettings
from qrc_circuits.learning.varied_banks import draw_banks


def test_the_band_gives_what_conditioning_a_gaussian_does():
    rng = np.random.default_rng(0)
    errors, slopes = rng.uniform(-1, 1, (6, 2)), rng.normal(size=(6, 2, 2))
    levels = NoiseLevels(np.array([0.5, 0.8]), np.array([0.1, 0.3]))
    # The errors are those of the observations 1 to 3 and 5 to 7.
    rows, mixing = np.array([1, 2, 3, 5, 6, 7]), np.zeros((6, 2, 8, 2))
    for k, row in enumerate(rows):
        mixing[k, :, row], mixing[k, :, row - 1] = np.eye(2), -slopes[k]
    mixing = mixing.reshape(12, 16)
    shared = mixing * np.tile(levels.measurement**2, 8)
    whole = shared @ mixing.T + np.diag(np.tile(levels.model**2, 6))

    def noise_given(count):
        known = slice(2 * count)
        pulls = np.linalg.solve(whole[known, known], errors.ravel()[known])
        return (pulls @ shared[known]).reshape(8, 2)

    band = ErrorCovariance(errors, slopes, rows, levels)
    so_far = [noise_given(k + 1)[row] for k, row in enumerate(rows)]
    np.testing.assert_allclose(band.noise_so_far(), so_far, atol=1e-12)
    np.testing.assert_allclose(band.noise_of_inputs(), noise_given(6)[rows - 1], atol=1e-12)


def test_a_fit_through_noise_finds_the_rotation_that_least_squares_shrinks():
    angles, size = 0.3 * np.arange(1001), np.array([0.1, 0.2])
    seen = np.column_stack([np.cos(angles), np.sin(angles)])
    seen += size * np.random.default_rng(1).normal(size=seen.shape)
    rotation = [[np.cos(0.3), np.sin(0.3)], [-np.sin(0.3), np.cos(0.3)]]
    slopes = np.tile(np.eye(2), (1000, 1, 1))
    *_, (weights, levels) = fit_through_noise(
        seen[:-1], slopes, seen[1:], 0 * slopes, 1 + np.arange(1000), [0.4, 0.1, 0.03, 0.01]
    )
    assert np.abs(np.linalg.lstsq(seen[:-1], seen[1:])[0] - rotation).max() > 0.05
    # The orbit's shape leaves a standard error of 0.003, and its growth far less.
    np.testing.assert_allclose(weights, rotation, atol=0.01)
    np.testing.assert_allclose(np.abs(np.linalg.eigvals(weights)), 1, atol=1e-3)
    np.testing.assert_allclose(levels.measurement, size, rtol=0.15)


@pytest.mark.parametrize("gap_share", [0.0, 0.2])
def test_measurement_noise_is_told_from_white_errors_in_spite_of_gaps(gap_share):
    rng = np.random.default_rng(0)
    white = rng.normal(size=(1000, 3))
    gaps = np.where(rng.random((1000, 1)) < gap_share, np.nan, 0)
    assert looks_measured(white - np.roll(white, 1, axis=0) + gaps)
    assert not looks_measured(white + gaps)


@pytest.fixture(scope="module")
def noisy_lorenz():
    clean = qrc.lorenz(1200)
    size = 0.02 * clean.std(axis=0)
    seen = clean + size * np.random.default_rng(2).normal(size=clean.shape)
    seen[[300, 301, 850, 950]] = np.nan
    forecaster = qrc.ReservoirForecaster(n_reservoirs=3, horizon=20, gaps="fill", random_state=0)
    return forecaster.fit(seen[:1000]), seen, clean, size


def test_a_filtered_prediction_is_nearer_the_truth_than_the_measurement(noisy_lorenz):
    forecaster, seen, clean, size = noisy_lorenz
    assert "filters measurement noise" in forecaster.description_
    errors = (forecaster.predict(seen[1000:]) - clean[1000:]) / size
    assert np.sqrt(np.mean(errors**2)) < 0.7


def test_a_filter_sees_no_later_row_and_carries_on_after_saving(noisy_lorenz, tmp_path):
    forecaster, seen, _, size = noisy_lorenz
    predicted, changed = forecaster.predict(seen[1000:]), seen[1000:].copy()
    changed[50:] += 1
    np.testing.assert_allclose(forecaster.predict(changed)[:51], predicted[:51], atol=1e-8)
    forecaster.save(tmp_path / "lorenz.qrc")
    loaded = qrc.ReservoirForecaster.load(tmp_path / "lorenz.qrc")
    np.testing.assert_allclose(loaded.forecast(20), forecaster.forecast(20), atol=1e-8)
    # The filter starts 50 rows later, which it has all but forgotten.
    first = loaded.update(seen[1000:1050]).forecast(1)[0]
    np.testing.assert_allclose(first, predicted[50], atol=0.01 * size.min())


@pytest.mark.parametrize("allow_negative", [False, True])
def test_a_loop_is_fed_no_value_below_the_floor(allow_negative, monkeypatch):
    series = qrc.mackey_glass(200)
    forecaster = qrc.ReservoirForecaster(
        n_reservoirs=1, n_qubits=2, linear=False, allow_negative=allow_negative, random_state=0
    ).fit(series - series.min())
    forecaster.live_.predictor.intercept[:] = -1e3
    fed, step_each = [], ReservoirBank.step_each

    def record(self, inputs, states):
        fed.append(inputs.item())
        return step_each(self, inputs, states)

    monkeypatch.setattr(ReservoirBank, "step_each", record)
    result = forecaster.forecast_with_intervals(10)
    # The training range fills the middle two thirds of a reservoir's inputs.
    assert (min(fed) < 1 / 6 - 0.01) == allow_negative
    assert (result.floored > 0) != allow_negative


@pytest.mark.parametrize(
    ("memory", "expected"), [("embedded", [True, False, False]), ("residual", [False, False])]
)
def test_only_the_first_bank_forgets_and_only_without_memory(memory, expected):
    stack = Stack([qrc.lorenz(60)], 3, np.array([0]))
    encoded = EncodedStack(stack, Encoding.fit(stack, Trend(), 0.1))
    settings, found = ReservoirSettings(n_qubits=2, n_reservoirs=1, memory=memory), []
    for models in draw_banks(settings, np.random.default_rng(0), 3):
        dynamics = ReservoirBank(models, "z", qrc.ExactBackend())
        found.append(forgets(dynamics, encoded, trace(dynamics, encoded, 0, stack.lengths), 59))
    assert found == expected
