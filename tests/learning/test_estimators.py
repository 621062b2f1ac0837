import pickle
import signal
import threading

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import qrc_circuits as qrc

SMALL = {"n_qubits": 2, "n_reservoirs": 2}
ROW_ORDER = {
    "check_methods_sample_order_invariance": "rows are time steps",
    "check_methods_subset_invariance": "rows are time steps",
}


def delay_task(n=500, seed=0):
    inputs = np.random.default_rng(seed).uniform(size=n)
    return inputs, np.roll(inputs, 2)


@pytest.mark.parametrize("kind", [qrc.QuantumReservoir, qrc.ReservoirRegressor])
def test_scikit_learn_checks(kind):
    estimator = kind(**SMALL, backend="exact", random_state=0)
    results = estimator_checks.check_estimator(
        estimator, expected_failed_checks=ROW_ORDER, on_fail=None, on_skip=None
    )
    assert len(results) > 25
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
    # The tag that allows a 1-D X also switches these off, though they hold.
    for name in (
        "check_complex_data",
        "check_dtype_object",
        "check_estimators_empty_data_messages",
        "check_estimators_nan_inf",
        "check_n_features_in",
        "check_fit2d_predict1d",
    ):
        getattr(estimator_checks, name)(kind.__name__, estimator)


def test_lists_arrays_and_pandas_objects_agree():
    inputs, _ = delay_task(40)
    expected = qrc.QuantumReservoir(**SMALL, random_state=1).fit_transform(inputs[:, None])
    for given in (inputs, list(inputs), pd.Series(inputs), pd.DataFrame({"s": inputs})):
        found = qrc.QuantumReservoir(**SMALL, random_state=1).fit_transform(given)
        np.testing.assert_array_equal(found, expected)


def test_features_are_those_of_the_backend_on_inputs_scaled_by_the_training_range():
    model = qrc.ising_model([[0, 0.7], [0.7, 0]])
    reservoir = qrc.QuantumReservoir(model=model, backend="exact", observables=["IZ", "XY"])
    found = reservoir.fit([10, 30]).transform([20, 50, 0])
    expected = qrc.ExactBackend().compile(model, ["IZ", "XY"]).run([0.5, 2, -0.5]).features
    np.testing.assert_allclose(found, expected, atol=1e-14)
    assert list(reservoir.get_feature_names_out()) == ["IZ", "XY"]


def test_predict_continues_from_the_training_state_and_mutates_nothing():
    inputs, targets = delay_task()
    regressor = qrc.ReservoirRegressor(**SMALL, random_state=0).fit(inputs[:400], targets[:400])
    before = pickle.dumps(regressor)
    following = regressor.predict(inputs[400:])
    np.testing.assert_allclose(following, regressor.predict(inputs, restart=True)[400:], atol=1e-7)
    np.testing.assert_array_equal(following, regressor.predict(inputs[400:]))
    assert pickle.dumps(regressor) == before
    assert np.mean((following - targets[400:]) ** 2) < 0.1 * targets.var()


def test_grid_search_and_pipelines():
    inputs, targets = delay_task()
    search = GridSearchCV(
        qrc.ReservoirRegressor(**SMALL, memory="none", backend="exact", random_state=0),
        {"damping_rate": [0.2, 50.0]},
        cv=TimeSeriesSplit(3),
    ).fit(inputs, targets)
    assert search.best_params_ == {"damping_rate": 0.2}  # the other one forgets within a step
    pipeline = make_pipeline(
        qrc.QuantumReservoir(**SMALL, random_state=0), StandardScaler(), Ridge()
    )
    assert cross_val_score(pipeline, inputs, targets, cv=TimeSeriesSplit(2)).min() > 0.3


def test_a_grid_search_crosses_memory_with_each_kinds_settings():
    inputs = np.random.default_rng(1).uniform(size=500)
    search = GridSearchCV(
        qrc.ReservoirRegressor(**SMALL, backend="exact", random_state=0),
        {"memory": ["embedded", "residual"], "residual_delay": [2, 15]},
        cv=TimeSeriesSplit(2),
    ).fit(inputs, np.roll(inputs, 15))
    scores = search.cv_results_["mean_test_score"]
    assert scores[0] == scores[1]
    assert search.best_params_ == {"memory": "residual", "residual_delay": 15}


@pytest.mark.parametrize(
    ("kind", "method"), [(qrc.QuantumReservoir, "transform"), (qrc.ReservoirRegressor, "predict")]
)
def test_columns_in_another_order_are_refused(kind, method):
    frame = pd.DataFrame(np.random.default_rng(2).random((30, 2)), columns=["a", "b"])
    fitted = kind(**SMALL, backend="exact").fit(frame, frame["a"])
    with pytest.raises(ValueError, match="same order"):
        getattr(fitted, method)(frame[["b", "a"]])


def test_the_training_rows_choose_the_circuit_whatever_is_transformed_first():
    calm, wide = np.random.default_rng(3).uniform([[0.49], [0]], [[0.51], [1]], (2, 400))
    reservoir = qrc.QuantumReservoir.from_preset("small", n_qubits=2, scale=False, random_state=1)
    exact = clone(reservoir).set_params(backend="exact").fit_transform(calm)[200:]
    reservoir.fit(calm).transform(wide)
    errors = reservoir.transform(calm)[200:] - exact
    assert np.sqrt(np.mean(errors**2) / exact.var(axis=0).mean()) < 0.01


def test_one_seed_fixes_couplings_shots_and_readout():
    inputs, targets = delay_task(80)
    template = qrc.ReservoirRegressor(
        **SMALL, backend=qrc.FusedBackend(shots=100), readout=RandomForestRegressor(5)
    )
    first, again, other = (
        clone(template).set_params(random_state=seed).fit(inputs, targets).predict(inputs)
        for seed in (3, 3, 4)
    )
    np.testing.assert_array_equal(first, again)
    assert np.abs(first - other).max() > 0.01


def test_each_input_channel_can_be_recovered():
    inputs = np.random.default_rng(5).uniform(size=(600, 2))
    regressor = qrc.ReservoirRegressor(n_qubits=2, n_reservoirs=4, random_state=0)
    # A reservoir that saw only one mixture of the two channels could not pass 0.5.
    assert regressor.fit(inputs[:500], inputs[:500]).score(inputs[500:], inputs[500:]) > 0.75


@pytest.mark.parametrize(
    ("parameters", "inputs", "message"),
    [
        ({}, [0.1, np.nan, 0.3], "NaN"),
        ({}, [0.1, np.inf, 0.3], "infinity"),
        ({}, [], "0 sample"),
        ({}, [2.0] * 30, "constant"),
        ({"washout": 50}, range(30), "washout of 50"),
        ({"memory_strength": 1.5}, range(30), "Ω"),
        ({"residual_weight": -0.1}, range(30), "λ"),
        ({"observables": ["ZZZ"]}, range(30), "length 3"),
        ({"backend": "qasm"}, range(30), "backend must be one of"),
        ({"graph": iter([(0, 1)])}, range(30), "list of pairs"),
        ({"observables": None}, range(30), "observables must be"),
        ({"readout": Ridge}, range(30), "readout must be"),
    ],
)
def test_bad_input_is_named(parameters, inputs, message):
    with pytest.raises(ValueError, match=message):
        qrc.ReservoirRegressor(**SMALL, **parameters).fit(list(inputs), np.arange(len(inputs)))


def test_a_bank_over_budget_is_refused_before_its_first_reservoir_runs():
    backend = qrc.RuntimeBackend("fake_manila", shots=64, window=2, seed=0, budget=3.0)
    reservoir = qrc.QuantumReservoir(**SMALL, memory="none", observables="z", backend=backend)
    with pytest.raises(ValueError, match="budget"):
        reservoir.fit_transform([0.1, 0.9, 0.4])
    assert backend.budget.remaining == 3.0
    assert reservoir.set_params(n_reservoirs=1).fit_transform([0.1, 0.9, 0.4]).shape == (3, 2)


def test_copies_of_a_model_have_their_own_shot_noise():
    model = qrc.ising_model([[0]])
    reservoir = qrc.QuantumReservoir(model=[model, model], observables="z", random_state=0)
    first, second = reservoir.set_params(backend__shots=50).fit_transform(np.arange(30)).T
    assert 0.02 < np.std(first - second) < 0.5


def test_nested_parameters_leave_the_given_objects_alone():
    backend = qrc.FusedBackend(2)
    regressor = qrc.ReservoirRegressor(backend=backend)
    regressor.set_params(backend__shots=9, readout__alpha=0.5)
    assert (regressor.backend, regressor.readout.alpha) == (qrc.FusedBackend(2, shots=9), 0.5)
    assert backend.shots is None


def test_reservoirs_that_are_too_large_together_are_refused():
    reservoir = qrc.QuantumReservoir(n_qubits=7, n_reservoirs=500)
    with pytest.raises(MemoryError, match="500 × 14 qubits"):
        reservoir.fit([0, 1])


def test_an_interrupted_bank_stops_the_reservoirs_in_its_other_threads(monkeypatch):
    bank = qrc.QuantumReservoir(**SMALL, random_state=0).fit([0, 1]).bank_
    monkeypatch.setattr(bank, "_threads", lambda steps: 2)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    done = []

    def progress(steps):
        done.append(steps)
        if len(done) == 1:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        bank.run(np.full(1_000_000, 0.5), progress=progress)
    assert sum(done) < 1_000_000
