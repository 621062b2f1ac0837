import numpy as np
import pytest
from core_cases import COUPLINGS, features
from hypothesis import given, settings
from hypothesis import strategies as st

import qrc_circuits as qrc
from qrc_circuits.physics.bases import measurement_bases

MODEL = qrc.ising_model(COUPLINGS, damping_rate=1.0)


def covers(bases, label):
    return any(all(a in ("I", b) for a, b in zip(label, basis, strict=True)) for basis in bases)


@pytest.mark.parametrize(
    ("n_qubits", "name", "fewest"),
    [
        (5, "z", 1),
        (5, "one-body", 3),
        (2, "two-body", 9),
        (3, "two-body", 9),
        (4, "two-body", 9),
        (5, "two-body", 11),
        (3, "all", 27),
    ],
)
def test_the_named_sets_take_the_fewest_bases_possible(n_qubits, name, fewest):
    labels = qrc.pauli_observables(n_qubits, name)
    bases = measurement_bases(labels)
    assert len(bases) == fewest
    assert all(covers(bases, label) for label in labels)


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("IIXYZ", min_size=4, max_size=4), min_size=1, max_size=20))
def test_any_list_is_covered(labels):
    bases = measurement_bases(labels)
    assert len(bases) <= len(labels)
    assert all(covers(bases, label) for label in labels)


@pytest.mark.parametrize("kind", [qrc.ExactBackend, qrc.FusedBackend, qrc.DensityMatrixBackend])
def test_sampled_features_scatter_as_their_standard_errors_say(kind):
    inputs = np.random.default_rng(0).uniform(size=300)
    result = kind(shots=2000, seed=1).compile(MODEL).run(inputs)
    scores = (result.features - features(kind(), MODEL, inputs)) / result.std_errors
    # With 300 rows, a column's mean and lag-one correlation have an error of 0.058, and its
    # standard deviation one of 0.041. The bounds are 4.5 of those, for 36 columns.
    assert np.abs(scores.mean(axis=0)).max() < 0.26
    assert np.abs(scores.std(axis=0) - 1).max() < 0.19
    assert np.abs((scores[1:] * scores[:-1]).mean(axis=0)).max() < 0.26


def test_observables_of_one_basis_come_from_the_same_outcomes():
    first, second, both = features(
        qrc.ExactBackend(shots=1, seed=2), MODEL, np.linspace(0, 1, 50), ["IIZ", "XII", "XIZ"]
    ).T
    assert set(first) == {-1, 1}
    np.testing.assert_array_equal(first * second, both)


def test_only_a_seed_repeats_the_noise():
    one, same, other, free, free_again = (
        features(qrc.FusedBackend(shots=100, seed=seed), MODEL, [0.2, 0.7])
        for seed in (1, 1, 2, None, None)
    )
    np.testing.assert_array_equal(one, same)
    assert not np.array_equal(one, other)
    assert not np.array_equal(free, free_again)


def scores(runner, inputs, state=None):
    result = runner.run(inputs, state)
    exact = qrc.ExactBackend().compile(runner.model).run(inputs, state).features
    return (result.features - exact) / result.std_errors


@pytest.mark.parametrize("varies", ["input", "start", "earlier input"])
def test_different_runs_of_a_seeded_runner_share_no_noise(varies):
    runner, found = qrc.ExactBackend(shots=4000, seed=3).compile(MODEL), []
    for value in np.linspace(0.5, 0.52, 100):
        start = np.kron([np.cos(value), np.sin(value)], [0.5, 0.5, 0.5, 0.5])
        inputs = {"input": [value], "start": [0.5], "earlier input": [value, 0.5]}[varies]
        found.append(scores(runner, inputs, start if varies == "start" else None)[-1])
    # A column's standard deviation has an error of 0.07, and they share some of their outcomes.
    assert np.std(found, axis=0).mean() == pytest.approx(1, abs=0.1)


def test_a_split_run_has_the_noise_of_a_whole_one():
    runner, inputs = qrc.FusedBackend(2, shots=50, seed=0).compile(MODEL), np.linspace(0, 1, 9)
    rest = runner.run(inputs[4:], runner.run(inputs[:4]).state)
    np.testing.assert_array_equal(rest.features, runner.run(inputs).features[4:])


def test_round_off_does_not_change_seeded_shots():
    """Without a field many chances are exactly 0 or equal, up to each simulator's round-off."""
    model, inputs = qrc.ising_model(COUPLINGS, field=0, damping_rate=0.3), np.linspace(0, 1, 20)
    fused = features(qrc.FusedBackend(2, shots=500, seed=4), model, inputs)
    aer = features(qrc.DensityMatrixBackend(2, shots=500, seed=4), model, inputs * (1 + 2e-16))
    np.testing.assert_array_equal(fused, aer)
