"""The classical rivals of a device run."""

import tracemalloc

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge

from qrc_circuits.hardware import kernel_ridge
from qrc_circuits.hardware.task import Task


def test_one_setting_is_scikit_learn_s_kernel_ridge(monkeypatch):
    for name, value in {"LAGS": (2,), "_GAMMAS": (0.7,), "_ALPHAS": (0.01,)}.items():
        monkeypatch.setattr(kernel_ridge, name, value)
    rng = np.random.default_rng(0)
    windows, later, targets = rng.random((50, 4, 3)), rng.random((1500, 4, 3)), rng.random((50, 2))
    known, mean = windows[:, 2:].reshape(50, 6), targets.mean(axis=0)
    peer = KernelRidge(0.01, kernel="rbf", gamma=0.7 / known.var(axis=0).sum())
    expected = mean + peer.fit(known, targets - mean).predict(later[:, 2:].reshape(-1, 6))
    found = kernel_ridge.predict_by_kernel(windows, targets, later)
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_the_kernel_learns_a_product_that_no_line_can_and_cannot_see_ahead():
    inputs = np.random.default_rng(1).uniform(-1, 1, (400, 2))
    task = Task.of(inputs, np.roll(inputs[:, 0], 1) * np.roll(inputs[:, 1], 4))
    assert task.kernel_nmse < 0.01 < 0.9 < task.linear_nmse()
    assert Task.of(inputs).kernel_nmse == pytest.approx(1, abs=0.15)


def test_the_kernel_s_memory_does_not_grow_with_the_series(monkeypatch):
    monkeypatch.setattr(kernel_ridge, "_ROWS_TO_CHOOSE", 200)
    monkeypatch.setattr(kernel_ridge, "_ROWS_TO_FIT", 300)
    task = Task.of(np.sin(np.arange(100_000) / 5) ** 3)
    tracemalloc.start()
    score, (_, peak) = task.kernel_nmse, tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert score < 1e-4
    assert peak < 1e7  # The held-out rows' whole kernel would take 7e7 bytes.
