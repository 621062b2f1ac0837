import numpy as np
from scipy.signal import lfilter

from qrc_circuits.backends.device.drift import drifts


def test_a_long_memory_is_not_taken_for_leakage_and_does_not_hide_it():
    rng = np.random.default_rng(0)
    inputs, rows = rng.random((1000, 1)), np.arange(100, 1000)
    times, steps = rows[:, None] - np.arange(6), np.arange(900) % 300
    remembered = [
        lfilter([0.1], [1, -kept], np.cos(weight * inputs[:, 0]))[rows]
        for kept, weight in zip(rng.uniform(0.7, 0.95, 60), rng.uniform(1, 6, 60), strict=True)
    ]
    outcomes = np.transpose(remembered) + rng.normal(0, 0.02, (900, 60))
    assert drifts(inputs, times, steps, outcomes) == {}
    outcomes[:, 7] -= 0.4 * steps / 300
    assert list(drifts(inputs, times, steps, outcomes)) == [7]
