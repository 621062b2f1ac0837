"""Capacities on features whose answer is known: delay lines, noise and linear filters."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from qrc_circuits import AncillaMemory, ExactBackend, ising_model, random_couplings
from qrc_circuits.analysis.capacity import (
    Split,
    capacity,
    delayed,
    memory_curve,
    narma10,
    noise_floor,
)
from qrc_circuits.analysis.processing import count_targets, processing_capacity


def taps(inputs, delays):
    return np.column_stack([np.roll(inputs, delay) for delay in delays])


def test_delay_line_remembers_its_taps_and_nothing_else():
    inputs = np.random.default_rng(1).random(3000)
    curve = memory_curve(taps(inputs, [0, 1, 2, 7]), inputs, 12)
    np.testing.assert_allclose(curve.capacity[[0, 1, 2, 7]], 1, atol=1e-12)
    assert np.delete(curve.capacity, [0, 1, 2, 7]).max() < noise_floor(1000, 1e-4)
    assert curve.total == pytest.approx(4, abs=0.02)


def test_leaky_integrator_has_its_closed_form_curve():
    inputs = np.random.default_rng(2).random(60_000)
    curve = memory_curve(lfilter([1], [1, -0.7], inputs)[:, None], inputs, 5)
    # A capacity from 20,000 test points has a standard deviation of at most 0.006.
    np.testing.assert_allclose(curve.capacity, (1 - 0.49) * 0.49 ** np.arange(6), atol=0.02)


def test_noise_exceeds_the_floor_as_often_as_stated():
    rng = np.random.default_rng(3)
    values = capacity(rng.normal(size=(900, 60)), rng.random((900, 4000)))
    # 40 of 4,000 are expected, with a standard deviation of 6.3.
    assert 20 < (values > noise_floor(300)).sum() < 60
    assert values.mean() == pytest.approx(1 / 299, rel=0.1)


def test_product_of_two_inputs_is_three_sevenths_explained_by_one():
    inputs = np.random.default_rng(4).random(60_000)
    value = capacity(inputs[:, None], inputs * delayed(inputs, 10))
    assert value == pytest.approx(3 / 7, abs=0.02)


def test_only_the_training_rows_are_fitted_and_only_the_test_rows_scored():
    x = np.random.default_rng(5).normal(size=(100, 2))
    target = x[:, 0].copy()
    target[:20], target[90:] = 50 * x[:20, 1], 50 * x[90:, 1]
    assert capacity(x, target, Split(20, 45, 25)) == pytest.approx(1)
    target[65:90] = x[65:90, 1]
    expected = np.corrcoef(x[65:90].T)[0, 1] ** 2
    assert capacity(x, target, Split(20, 45, 25)) == pytest.approx(expected)


def test_constants_have_no_capacity():
    inputs = np.random.default_rng(6).random(300)
    assert capacity(np.full((300, 3), 0.3), inputs) == 0
    assert capacity(inputs[:, None], np.full(300, 0.3)) == 0
    assert processing_capacity(np.full((300, 3), 0.3), inputs, washout=30).total == 0


def test_narma10_obeys_its_recurrence_and_stays_bounded():
    inputs = np.random.default_rng(7).random(200)
    y, u = narma10(inputs), inputs / 2
    for k in range(10, 200):
        memory = 0.3 * y[k - 1] + 0.05 * y[k - 1] * y[k - 10 : k].sum()
        assert y[k] == pytest.approx(memory + 1.5 * u[k] * u[k - 9] + 0.1)
    assert narma10(np.ones(500)).max() == 1.5


def test_processing_capacity_of_a_delay_line_is_linear_and_full():
    inputs = np.random.default_rng(8).random(1500)
    result = processing_capacity(taps(inputs, range(6)), inputs, max_delay=10, washout=10)
    np.testing.assert_allclose(result.by_degree, [0, 6, 0, 0], atol=1e-9)


def test_processing_capacity_of_noise_is_zero():
    rng = np.random.default_rng(9)
    assert processing_capacity(rng.normal(size=(3000, 36)), rng.random(3000)).total == 0


def test_processing_capacity_sorts_polynomials_of_two_channels_by_degree():
    inputs = np.random.default_rng(10).random((6000, 2))
    a, b = (2 * inputs - 1).T
    features = np.c_[b, a * np.roll(b, 2), 3 * a**2 - 1, 5 * b**3 - 3 * b, 2 * b + 1]
    result = processing_capacity(features, inputs, max_delay=3, washout=5)
    assert result.rank == 4
    np.testing.assert_allclose(result.by_degree, [0, 1, 2, 1], atol=0.03)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(1, 8), st.integers(30, 400), st.floats(1e-3, 1))
def test_processing_capacity_stays_within_the_number_of_features(seed, width, n, significance):
    rng = np.random.default_rng(seed)
    inputs = rng.random(n)
    features = np.tanh(taps(inputs, range(3)) @ rng.normal(size=(3, width)))
    result = processing_capacity(
        features, inputs, max_degree=4, max_delay=4, washout=4, significance=significance
    )
    assert result.by_degree.min() >= 0
    assert result.by_degree.sum() <= width + 1e-9


def test_quantum_reservoir_nearly_fills_its_processing_capacity():
    model = ising_model(
        random_couplings(2, seed=11), 0.5, 2.0, 0.6, AncillaMemory(), input_weights=[1, 0.4]
    )
    inputs = np.random.default_rng(11).random(4000)
    features = ExactBackend().compile(model, "one-body").run(inputs).features
    result = processing_capacity(features, inputs, max_degree=4, max_delay=9, washout=100)
    assert 5 < result.by_degree.sum() <= 6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: memory_curve(x[:, None], x, 101), "past the washout"),
        (lambda x: memory_curve(x[:, None], np.c_[x, x]), "one series"),
        (lambda x: capacity(x[:-1, None], x), "as many rows"),
        (lambda x: capacity(x[:, None], x, Split()), "need 3,000 rows"),
        (lambda x: capacity(x[:, None] * np.nan, x), "NaN in features"),
        (lambda x: narma10(x + 1), r"\[0, 1\]"),
        (lambda x: processing_capacity(x[:, None], x - 1, washout=30), r"\[0, 1\]"),
        (lambda x: processing_capacity(np.eye(300), x, washout=30), "fit any target"),
        (lambda x: count_targets(8, 1000), "limit of 500,000"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.linspace(0, 1, 300))
