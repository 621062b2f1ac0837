import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.utils.estimator_checks import check_estimator

import qrc_circuits as qrc
from qrc_circuits.learning.ridge import RidgePath, fit_ridge


def test_scikit_learn_checks_on_the_readout():
    results = check_estimator(qrc.RidgeReadout(), on_fail=None, on_skip=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


def test_a_fixed_strength_equals_scikit_learns_ridge():
    rng = np.random.default_rng(0)
    features, targets = rng.normal(3, [1, 5, 0.1], (9000, 3)), rng.normal(size=(9000, 2))
    scaled = (features - features.mean(axis=0)) / features.std(axis=0)
    ridge = Ridge(0.3 * np.linalg.norm(scaled, 2) ** 2).fit(scaled, targets)
    found = qrc.RidgeReadout(0.3).fit(features, targets).predict(features)
    np.testing.assert_allclose(found, ridge.predict(scaled), atol=1e-12)


def test_least_squares_keeps_a_direction_of_size_1e_minus_9():
    big, small = np.random.default_rng(1).normal(size=(2, 200))
    features = np.column_stack([big, big + 1e-9 * small, np.full(200, 0.3)])
    found = qrc.RidgeReadout(0.0).fit(features, small).predict(features)
    np.testing.assert_allclose(found, small, atol=1e-5)


def test_each_target_gets_the_strength_that_its_noise_needs():
    rng = np.random.default_rng(2)
    features = rng.normal(size=(200, 60))
    targets = np.column_stack([features[:, 0], rng.normal(size=200)])
    clean, noisy = qrc.RidgeReadout().fit(features, targets).alpha_
    assert clean < 1e-10
    assert noisy >= 0.1


def test_rows_can_be_added_in_pieces():
    rng = np.random.default_rng(3)
    features, targets = rng.normal(size=(50, 8)), rng.normal(size=(50, 1))
    pieces = RidgePath(8).extended(features[:5], targets[:5]).extended(features[5:], targets[5:])
    weights, intercept = pieces.solve(0.0)
    expected = np.linalg.lstsq(np.column_stack([features, np.ones(50)]), targets)[0]
    np.testing.assert_allclose(np.vstack([weights, intercept]), expected, atol=1e-12)


@pytest.mark.parametrize("n", [12, 45])
def test_leave_one_out_picks_the_strength_that_refitting_without_each_row_would(n):
    rng = np.random.default_rng(5)
    x = rng.normal(size=(30, n)) * np.arange(1, n + 1) + 3
    y = x[:, :2] / [1, 2] + rng.normal(size=(30, 2)) * [0.05, 1.5]
    z = (x - x.mean(axis=0)) / np.linalg.norm(x - x.mean(axis=0), axis=0)
    design, top = np.c_[np.ones(30), z], np.linalg.norm(z, 2) ** 2

    def error(alpha, row):
        rest, penalty = np.delete(design, row, 0), np.diag([0, *[alpha * top] * n])
        weights = np.linalg.solve(rest.T @ rest + penalty, rest.T @ np.delete(y, row, 0))
        return (design[row] @ weights - y[row]) ** 2

    alphas = 10.0 ** np.arange(1, -10, -0.5)
    best = alphas[np.argmin([sum(error(a, row) for row in range(30)) for a in alphas], axis=0)]
    assert best[0] < best[1]
    np.testing.assert_allclose(fit_ridge(x, y, leave_one_out=True).alphas, best)
