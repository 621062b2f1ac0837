"""The benchmark targets against their definitions, and the shortened washout against the whole."""

import numpy as np
import pytest

import qrc_circuits as qrc
from qrc_circuits.analysis.targets import narma, noisy_channel, parity
from qrc_circuits.analysis.washout import state_after_washout


@pytest.mark.parametrize(("order", "weight"), [(1, 0.05), (5, 0.05), (30, 0.5 / 30)])
def test_narma_follows_its_recurrence_and_stays_under_its_cap(order, weight):
    s = np.random.default_rng(order).random(2000)
    y = narma(s, order)
    for k in (order, 700, 1999):
        drive = 1.5 * s[k] * s[k - order + 1] / 4 + 0.1
        assert y[k] == pytest.approx(y[k - 1] * (0.3 + weight * y[k - order : k].sum()) + drive)
    assert y.max() < 1.2


def test_parity_is_the_exclusive_or_of_the_last_bits():
    bits = np.random.default_rng(0).integers(2, size=50)
    np.testing.assert_array_equal(parity(bits, 3)[2:], bits[2:] ^ bits[1:-1] ^ bits[:-2])


def test_the_channel_mixes_the_symbols_with_the_published_weights():
    received, late = noisy_channel(60, 300, np.random.default_rng(1))
    k, d = 20, late[2:]
    q = 0.08 * d[k + 2] - 0.12 * d[k + 1] + d[k] + 0.18 * d[k - 1] - 0.1 * d[k - 2]
    q += 0.091 * d[k - 3] - 0.05 * d[k - 4] + 0.04 * d[k - 5] + 0.03 * d[k - 6] + 0.01 * d[k - 7]
    assert received[k] == pytest.approx(q + 0.036 * q**2 - 0.011 * q**3)
    clean, noisy = (noisy_channel(9000, db, np.random.default_rng(2))[0] for db in (300, 10))
    assert clean.var() / (noisy - clean).var() == pytest.approx(10, rel=0.05)


@pytest.mark.parametrize(
    ("rates", "skips"), [([0.8, 1.1], True), ([0.01, 0.02], False), ([1.5, 0.0], False)]
)
def test_a_washout_is_shortened_only_where_that_changes_nothing(rates, skips):
    # Uncoupled, the undamped qubit never forgets, though the distance first falls quickly.
    model = qrc.ising_model(np.zeros((2, 2)), dt=1.0, damping_rate=rates)
    runner, inputs = qrc.ExactBackend().compile(model), np.random.default_rng(3).random(1000)
    found = state_after_washout(runner, inputs, [0, 1, 0, 0])
    np.testing.assert_allclose(found.data, runner.run(inputs, [0, 1, 0, 0]).state.data, atol=1e-13)
    assert (found.steps < 250) == skips


def test_a_washout_with_shots_is_run_whole_so_that_later_noise_stays_the_same():
    model = qrc.ising_model(np.zeros((2, 2)), dt=1.0, damping_rate=[0.8, 1.1])
    runner = qrc.ExactBackend(shots=50, seed=0).compile(model)
    inputs = np.random.default_rng(4).random(1005)
    later = runner.run(inputs[1000:], state_after_washout(runner, inputs[:1000], None))
    np.testing.assert_array_equal(later.features, runner.run(inputs).features[1000:])
