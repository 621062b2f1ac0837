"""``RuntimeBackend`` on a real device, which is the stand-in: results, budget and refusals."""

import copy
import pickle
import time
from dataclasses import replace
from itertools import accumulate

import joblib
import numpy as np
import pytest
from ibm_standin import NAME, TOKEN
from qiskit_ibm_runtime import QiskitRuntimeService
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit

import qrc_circuits as qrc
from qrc_circuits.backends.ibm.budget import DAILY_VARIABLE, Budget
from qrc_circuits.backends.ibm.jobs import JobLimits
from qrc_circuits.backends.select import make_backend
from qrc_circuits.learning.bank import ReservoirBank

ONE = qrc.ising_model([[0]], field=0.7, dt=1.0, damping_rate=2.0)
INPUTS = np.random.default_rng(2).random(60)


def logistic(start):
    return list(accumulate(range(119), lambda x, _: 3.99 * x * (1 - x), initial=start))


@pytest.mark.parametrize(
    ("memory", "options"),
    [
        (None, {}),
        (qrc.ResidualMemory(0.3, 2), {"draws": 32}),
        (None, {"twirling": "measure", "decoupling": True}),
        (None, {"twirling": "gates"}),
    ],
)
def test_bases_side_by_side_and_in_turns_give_the_right_features(service, memory, options):
    model = qrc.ising_model([[0, 0.8], [0, 0]], 0.6, 1.0, 0.3, memory, input_weights=[1, -0.4])
    labels, inputs = ["XY", "YZ", "ZX", "ZZ", "XX", "IY", "ZI"], [0.9, 0.1, 0.5]
    runner = qrc.RuntimeBackend(NAME, 2048, 3, seed=3, **options).compile(model, labels)
    assert 1 < len(runner.program.turns) < len(runner.program.patches)
    result = runner.run(inputs)
    exact = qrc.FusedBackend(1).compile(model, labels).run(inputs).features
    assert np.abs((result.features - exact) / result.std_errors).max() < 4
    assert exact.std() > 0.2
    # The estimate of the upload is a bound: a limit of the true size forces a split, or a refusal.
    limits = JobLimits(upload_bytes=service.jobs[0]["bytes"])
    try:
        assert len(runner.workload(inputs).split(runner.costs, vars(limits), 0)) > 1
    except ValueError as error:
        assert "upload bytes" in str(error)  # noqa: PT017


def test_nothing_is_contacted_until_compile_or_spent_until_run(service):
    backend = qrc.RuntimeBackend(NAME, window=2)
    pickle.dumps(clone(qrc.QuantumReservoir(backend=backend)))
    assert not service.logins
    backend.compile(ONE)
    assert service.logins
    assert not service.requests


def test_a_repeated_run_is_read_from_disk_and_a_failed_job_alone_is_resent(service):
    backend = qrc.RuntimeBackend(NAME, 256, 2, limits=JobLimits(executions=20 * 256))
    service.fates[1] = "failed"
    with pytest.raises(RuntimeError, match=r"1 of 3 jobs gave no result.*Control system"):
        backend.compile(ONE, "z").run(INPUTS)
    first = backend.compile(ONE, "z").run(INPUTS)
    again = replace(backend, budget=0).compile(ONE, "z").run(INPUTS)
    assert np.array_equal(first.features, again.features)
    assert service.copies() == {0: 1, 1: 2, 2: 1}


def test_a_model_keeps_its_qubits_after_a_new_calibration(service):
    def qubits(**options):
        return (
            qrc.RuntimeBackend(NAME, window=2, **options)
            .compile(ONE, "z")
            .program.patches[0]
            .qubits
        )

    first = qubits()
    for entry in service.properties["qubits"][first[0]]:
        if entry["name"] == "T2":
            entry["value"] = 2
    assert qubits() == first
    assert qubits(folder="afresh")[0] != first[0]


def test_a_pickled_backend_holds_no_token_and_still_runs(service):
    backend = qrc.RuntimeBackend(QiskitRuntimeService().backend(NAME), 256, 2)
    data = pickle.dumps(backend.compile(ONE, "z"))
    assert TOKEN.encode() not in data
    assert pickle.loads(data).run(INPUTS).features.shape == (60, 1)


def test_a_grid_search_shares_one_budget(service):
    backend = qrc.RuntimeBackend(NAME, 256, 2, budget=9)
    estimator = qrc.ReservoirRegressor(
        n_qubits=1, n_reservoirs=1, memory=None, damping_rate=2.0, backend=backend, random_state=0
    )
    grid = {"field": [0.5, 0.6, 0.7]}
    search = GridSearchCV(estimator, grid, cv=TimeSeriesSplit(2), error_score="raise")
    with pytest.raises(ValueError, match="left of the budget of 9"):
        search.fit(INPUTS, INPUTS**2)
    assert service.requests == 2  # the first fit and its score, at a little over 3 s each


def spend(backend):
    try:
        backend.budget.charge(2, "A job")
    except ValueError:
        return False
    return True


def test_the_budget_holds_across_copies_and_processes():
    backend = qrc.RuntimeBackend("fake_manila", budget=11)
    assert spend(copy.deepcopy(backend))
    assert spend(replace(backend, seed=1))
    charge = joblib.delayed(Budget.charge)
    with pytest.raises(ValueError, match="budget of 11"):
        joblib.Parallel(2)(charge(backend.budget, 2, "A job") for _ in range(6))
    assert backend.budget.remaining in (1, 3)  # a worker may be stopped before its last charge
    backend.budget.ledger.unlink()
    with pytest.raises(RuntimeError, match="not on this machine"):
        spend(backend)


def test_backends_without_a_budget_share_a_daily_one(service, monkeypatch):
    with pytest.raises(ValueError, match="budget of 60 a day"):
        make_backend("ibm", device=NAME, trotter_steps=1).compile(ONE, "z").run(INPUTS)
    monkeypatch.setenv(DAILY_VARIABLE, "3")
    make_backend("ibm", device=NAME, shots=256).compile(ONE, "z").run(INPUTS[:5])
    with pytest.raises(ValueError, match="budget of 3 a day"):
        make_backend("ibm", device=NAME, shots=256).compile(ONE, "z").run(INPUTS[5:10])
    assert service.requests == 1
    tomorrow = time.time() + 86_401
    monkeypatch.setattr("time.time", lambda: tomorrow)
    assert Budget.default().remaining == 3


def test_a_closed_loop_states_its_price_and_keeps_to_the_budget(service):
    runner = qrc.RuntimeBackend(NAME, 256, 2, budget=30).compile(ONE, "z")
    with pytest.warns(UserWarning, match="10 jobs, one for each step, will take about 30 device"):
        runner.announce_closed_loop(10)
    with pytest.raises(ValueError, match="closed loop of 150 jobs"):
        runner.announce_closed_loop(150)
    assert not service.requests


def test_a_signal_below_the_noise_is_refused_unless_allowed(service):
    faint = qrc.ising_model([[0]], 0.7, 1.0, 2.0, input_weights=[0.01])
    backend = qrc.RuntimeBackend(NAME, 256, 2)
    runner = backend.compile(faint, "z")
    with pytest.raises(ValueError, match=r"below the noise.*would need [\d,]+ shots"):
        runner.run(INPUTS)
    assert not service.requests
    signal = runner.signal(INPUTS)
    enough = replace(backend, shots=int(signal.shots_needed(signal.strongest)))
    assert 1 <= enough.compile(faint, "z").signal(INPUTS).strongest < 1.05
    replace(backend, allow_weak_signal=True).compile(faint, "z").run(INPUTS)
    assert service.requests == 1


def test_account_problems_are_named(service, monkeypatch):
    with pytest.raises(RuntimeError, match="Could not reach ibm_elsewhere"):
        qrc.RuntimeBackend("ibm_elsewhere").compile(ONE)
    monkeypatch.delenv("QISKIT_IBM_INSTANCE")
    qrc.RuntimeBackend(NAME, window=2).compile(ONE)
    service.pricing = "paygo"
    with pytest.raises(ValueError, match="paid one 'mine'"):
        qrc.RuntimeBackend(NAME, window=3).compile(ONE)
    monkeypatch.delenv("QISKIT_IBM_TOKEN")
    with pytest.raises(ValueError, match="no IBM account is saved"):
        qrc.RuntimeBackend(NAME).compile(ONE)
    assert not service.requests


def test_a_forecaster_pays_once_to_fit_and_asks_before_its_closed_loop(service):
    backend = qrc.RuntimeBackend(NAME, 1024, 2, budget=60)
    forecaster = qrc.ReservoirForecaster(model=ONE, backend=backend, linear=False, random_state=0)
    forecaster.fit(logistic(0.3))
    assert sum(job["executions"] for job in service.jobs) <= 120 * 1024
    paid = service.requests
    with pytest.raises(ValueError, match="closed loop of 50 jobs"):
        forecaster.forecast(50)
    assert service.requests == paid
    with pytest.warns(UserWarning, match="closed loop of 3 jobs"):
        assert len(forecaster.forecast(3)) == 3
    assert paid < service.requests <= paid + 3


def test_several_series_are_priced_before_the_first_is_paid_for(service):
    backend = qrc.RuntimeBackend(NAME, 1024, 2, budget=50)  # enough for either series
    forecaster = qrc.ReservoirForecaster(model=ONE, backend=backend, linear=False, random_state=0)
    with pytest.raises(ValueError, match="budget of 50"):
        forecaster.fit({"a": logistic(0.3), "b": logistic(0.6)})
    assert not service.requests


def test_a_closed_loop_that_goes_on_is_priced_only_for_its_missing_steps(service):
    backend = qrc.RuntimeBackend(NAME, 1024, 2, budget=70)
    forecaster = qrc.ReservoirForecaster(model=ONE, backend=backend, linear=False, random_state=0)
    forecaster.fit(logistic(0.3))
    with pytest.warns(UserWarning, match="closed loop of 7 jobs"):
        begun = forecaster.forecast(7)
    with pytest.warns(UserWarning, match="closed loop of 2 jobs"):
        whole = forecaster.forecast(9)
    paid = service.requests
    assert backend.budget.remaining < 9 * 2  # less than the whole loop costs
    np.testing.assert_array_equal(whole[:7], begun)
    np.testing.assert_array_equal(forecaster.forecast(9), whole)
    assert service.requests == paid


def test_a_weak_reservoir_is_refused_before_a_strong_one_is_paid_for(service):
    faint = qrc.ising_model([[0]], field=0.001, dt=1.0, damping_rate=2.0)
    bank = ReservoirBank([ONE, faint], "z", qrc.RuntimeBackend(NAME, 1024, 2, budget=60))
    with pytest.raises(ValueError, match="below the noise"):
        bank.run(INPUTS)
    assert not service.requests
