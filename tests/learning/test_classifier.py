"""``ReservoirClassifier``."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import scale

import qrc_circuits as qrc
from qrc_circuits.learning import classifier
from qrc_circuits.learning.bank import ReservoirBank
from qrc_circuits.learning.readout import RidgeLabels

SMALL = {"n_qubits": 2, "n_reservoirs": 2, "backend": "exact", "random_state": 0}


def waves(n, seed):
    """Noisy sines of two frequencies, with the same range of values and of lengths."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(["slow", "fast"], n // 2)
    times = [rng.integers(100) + np.arange(rng.integers(15, 40)) for _ in labels]
    rates = np.where(labels == "slow", 0.5, 0.9)
    return [
        np.sin(r * t) + rng.normal(0, 0.1, len(t)) for r, t in zip(rates, times, strict=True)
    ], labels


def test_it_tells_frequencies_apart_and_not_shuffled_labels():
    sequences, labels = waves(120, 1)
    estimator = qrc.ReservoirClassifier(**SMALL)
    assert estimator.fit(sequences, labels).score(*waves(100, 2)) > 0.95
    shuffled = np.random.default_rng(3).permutation(labels)
    assert cross_val_score(estimator, sequences, shuffled, cv=3).mean() < 0.65


def test_features_are_those_of_separate_runs_however_they_are_batched(monkeypatch):
    rng = np.random.default_rng(4)
    sequences = [rng.uniform(size=(length, 2)) for length in (3, 1, 25, 4, 4, 9)]
    fitted = qrc.ReservoirClassifier(**SMALL, scale=False, memory="residual", residual_delay=2)
    fitted.fit(sequences, [0, 1, 2] * 2)
    runs = [fitted.bank_.run(sequence).features for sequence in sequences]
    expected = [np.r_[run.mean(axis=0), run[-1]] for run in runs]
    np.testing.assert_allclose(fitted.features(sequences), expected, atol=1e-13)

    rows, run_each = [], ReservoirBank.run_each
    monkeypatch.setattr(
        ReservoirBank,
        "run_each",
        lambda bank, inputs, *rest: rows.append(len(inputs)) or run_each(bank, inputs, *rest),
    )
    for most_rows, batches in [(10, [3, 1, 10, 10, 5, 4, 4, 9]), (50, [4, 29, 13])]:
        rows.clear()
        monkeypatch.setattr(classifier, "_BATCH_ENTRIES", most_rows * runs[0].shape[1])
        np.testing.assert_allclose(fitted.features(sequences), expected, atol=1e-13)
        assert rows == batches


def test_arrays_and_lists_agree():
    block = np.random.default_rng(5).normal(size=(12, 6, 1))
    estimator = qrc.ReservoirClassifier(**SMALL, pooling="last", readout=LogisticRegression())
    found = [
        estimator.fit(given, [0, 1] * 6).features(given)
        for given in (block, block[:, :, 0], block.tolist())
    ]
    assert found[0].shape == (12, 30)
    np.testing.assert_array_equal(found[1:], [found[0]] * 2)


def test_columns_must_keep_their_names_and_order():
    block, labels = np.random.default_rng(8).normal(size=(6, 4, 2)), [0, 1] * 3
    frames = [pd.DataFrame(sequence, columns=["speed", "angle"]) for sequence in block]
    swapped = [frame[["angle", "speed"]] for frame in frames]
    fitted = qrc.ReservoirClassifier(**SMALL).fit(frames, labels)
    np.testing.assert_array_equal(fitted.features(frames), fitted.features(block))
    with pytest.raises(ValueError, match=r"Sequence 0 has the columns \['angle', 'speed'\]"):
        fitted.predict(swapped)
    with pytest.raises(ValueError, match="Sequence 3 has the columns"):
        fitted.fit(frames[:3] + swapped[3:], labels)

    rows = pd.DataFrame(block[:, :, 0], columns=["t0", "t1", "t2", "t3"])
    assert len(fitted.fit(rows, labels).predict(rows[["t0", "t1"]])) == 6
    for backwards in (rows.iloc[:, ::-1], rows[["t2", "t1", "t0"]]):
        with pytest.raises(ValueError, match="same order"):
            fitted.predict(backwards)
    assert len(fitted.fit(block[:, :, 0], labels).predict(rows.iloc[:, ::-1])) == 6


@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.85, 0.15], [0.6, 0.3, 0.1], [0.2] * 5])
@pytest.mark.parametrize("distance", [0, 1.5])
def test_the_chances_are_near_the_true_ones(shares, distance):
    """Gaussian classes, whose true chances follow from Bayes' rule, among 40 idle features."""
    rng, count = np.random.default_rng(len(shares)), len(shares)
    labels = rng.choice(count, 6000, p=shares)
    rows = rng.normal(size=(6000, count + 40)) + distance * np.eye(count, count + 40)[labels]
    chances = RidgeLabels().fit(rows[:1000], labels[:1000]).predict_proba(rows[1000:])
    truth = softmax(distance * rows[1000:, :count] + np.log(shares), axis=1)
    # Calibration: where it says p, on average, the class is there with the chance p.
    bins = pd.DataFrame({"said": chances.ravel(), "true": truth.ravel()})
    bins = bins.groupby(bins["said"] // 0.1).transform("mean")
    assert (bins["said"] - bins["true"]).abs().mean() < 0.03


def test_a_readout_that_can_learn_its_rows_by_heart_is_not_sure_of_new_ones():
    rows, labels = np.random.default_rng(2).normal(size=(400, 100)), np.arange(60) % 2
    readout = RidgeLabels(alpha=0.0).fit(rows[:60], labels)
    assert readout.score(rows[:60], labels) == 1
    assert np.abs(readout.predict_proba(rows[60:]) - 0.5).mean() < 0.1


@pytest.mark.parametrize("names", ["ab", "abc"])
def test_labels_scores_and_chances_agree(names):
    sequences = np.random.default_rng(10).normal(size=(120, 4))
    labels = np.array(list(names))[sequences[:, -len(names) :].argmax(axis=1)]
    fitted = qrc.ReservoirClassifier(**SMALL).fit(sequences[:80], labels[:80])
    new = sequences[80:]
    chances, scores = fitted.predict_proba(new), fitted.decision_function(new)
    scores = np.column_stack([0 * scores, scores]) if len(names) == 2 else scores
    np.testing.assert_allclose(chances, softmax(scores, axis=1))
    np.testing.assert_array_equal(fitted.classes_[chances.argmax(axis=1)], fitted.predict(new))
    assert log_loss(labels[80:], chances) < np.log(len(names))


def test_a_readout_of_ones_own_lends_only_the_methods_that_it_has():
    estimator = qrc.ReservoirClassifier(**SMALL, readout=RidgeClassifier())
    assert hasattr(estimator, "decision_function")
    assert not hasattr(estimator, "predict_proba")


def test_a_fixed_strength_labels_as_scikit_learns_ridge_classifier():
    sequences = np.random.default_rng(9).normal(size=(60, 5))
    labels = np.array(["a", "b", "c"])[sequences[:, -3:].argmax(axis=1)]
    fitted = qrc.ReservoirClassifier(**SMALL).set_params(readout__alpha=0.01).fit(sequences, labels)
    scaled = scale(fitted.features(sequences))
    reference = RidgeClassifier(0.01 * np.linalg.norm(scaled, 2) ** 2).fit(scaled, labels)
    np.testing.assert_array_equal(fitted.predict(sequences), reference.predict(scaled))


def test_sequences_do_not_share_their_shot_noise():
    sequences = 0.5 + 1e-9 * np.random.default_rng(6).normal(size=(200, 2))
    model = qrc.ReservoirModel.from_stages(1, [qrc.Write(0)])
    estimator = qrc.ReservoirClassifier(
        model=model,
        backend=qrc.ExactBackend(shots=100),
        observables="z",
        scale=False,
        random_state=0,
    )
    last = estimator.fit(sequences, [0, 1] * 100).features(sequences)[:, 1]
    assert last.std() == pytest.approx(0.1, rel=0.2)  # 1 / √shots


def test_it_labels_sequences_of_quantum_states():
    rng = np.random.default_rng(7)
    signs = rng.choice([-1, 1], 30)
    sequences = [np.array([[1, 1j * sign]] * rng.integers(1, 4)) / np.sqrt(2) for sign in signs]
    model = qrc.ReservoirModel.from_stages(1, [qrc.WriteState(0)])
    fitted = qrc.ReservoirClassifier(model=model, backend="exact").fit(sequences[:20], signs[:20])
    assert fitted.score(sequences[20:], signs[20:]) == 1


@pytest.mark.parametrize(
    ("sequences", "labels", "message"),
    [
        ([1.0, 2.0], [0, 1], "list of sequences"),
        ([[1.0], []], [0, 1], "Sequence 1 has shape"),
        ([[1.0], [np.nan]], [0, 1], "NaN in sequence 1"),
        ([[[1, 2]], [[1, 2, 3]]], [0, 1], "3 channel"),
        ([[1], [2]], [0, 1, 1], "one label for each"),
        ([[1], [2]], [0, 0], "only one class"),
        ([[1], [2]], [0.5, 0.7], "continuous"),
        ([], [], "empty"),
    ],
)
def test_bad_input_is_named(sequences, labels, message):
    with pytest.raises(ValueError, match=message):
        qrc.ReservoirClassifier(**SMALL).fit(sequences, labels)
