"""What live devices do and the snapshots do not: new instructions, dead readout, errors, bills."""

import json

import numpy as np
import pytest
from ibm_standin import NAME, LiveGuadalupe, StandIn
from test_ibm_remote import MODEL

import qrc_circuits as qrc
from qrc_circuits.backends.ibm.budget import Budget
from qrc_circuits.backends.ibm.jobs import JobLimits

INPUTS = np.random.default_rng(3).random(41)
SHOTS = 200


@pytest.fixture
def live(service, tmp_path, monkeypatch):
    return StandIn(tmp_path / "live", LiveGuadalupe()).install(monkeypatch)


def make_plan(protocol="stream", **options):
    backend = qrc.RuntimeBackend(NAME, SHOTS, seed=0, protocol=protocol, **options)
    return qrc.plan(INPUTS, model=MODEL, observables=["Z"], backend=backend)


def assert_right(plan):
    assert qrc.collect("run")["complete"]
    features, errors = (np.loadtxt(f"run/{n}.csv", skiprows=1) for n in ("features", "std-errors"))
    exact = qrc.FusedBackend(1).compile(MODEL, ["Z"]).run(plan.task.inputs).features[:, 0]
    assert np.abs((features - exact) / errors).max() < 4.5
    assert np.std((features[::-1] - exact) / errors) > 1.8  # which is 1 for the right order


def run(budget, inputs=INPUTS[:8]):
    backend = qrc.RuntimeBackend(NAME, SHOTS, 2, budget=budget, allow_weak_signal=True)
    return backend.compile(MODEL, "z").run(inputs)


def test_a_stream_is_sent_and_collected_with_the_live_instructions(live):
    plan = make_plan()
    qrc.submit(plan, "run")
    sent = [name for name in live.jobs[0]["instructions"] if name.startswith(("measure", "reset"))]
    assert sent == ["measure_reset_2"]
    assert_right(plan)


def test_replay_is_sent_and_collected_on_a_live_device(live):
    plan = make_plan("replay", window=4)
    qrc.submit(plan, "run")
    assert_right(plan)


def set_readout_error(service, qubit, error, instruction):
    if instruction == "measure":
        entries = service.properties["qubits"][qubit]
    else:
        gates = service.properties["gates"]
        entries = next(g for g in gates if (g["gate"], g["qubits"]) == (instruction, [qubit]))
        entries = entries["parameters"]
    for entry in entries:
        if entry["name"].startswith(("readout_error", "prob_meas", "gate_error")):
            entry["value"] = error


def test_measure_reset_2_is_taken_to_misread_as_measure_2_does(live):
    for qubit in range(16):
        set_readout_error(live, qubit, 0.2, "measure_2")
    backend = qrc.RuntimeBackend(NAME, SHOTS, protocol="stream", budget=0)
    features = {}
    for name, device in {"poor": backend.device.backend, "good": LiveGuadalupe()}.items():
        twin = qrc.FusedBackend(1, device=device, protocol="stream", reset_error=0.01)
        features[name] = twin.compile(MODEL, ["Z"]).run(INPUTS).features
    # Misreading with chance p shrinks a signal by 1 - 2p, and the good qubits have p near 0.02.
    assert features["poor"].std() / features["good"].std() == pytest.approx(0.6 / 0.96, abs=0.05)


@pytest.mark.parametrize(
    ("protocol", "instruction"), [("stream", "measure_2"), ("replay", "measure")]
)
@pytest.mark.parametrize("error", [0.47, 0.5])
def test_a_qubit_whose_readout_died_since_the_plan_is_not_paid_for(
    live, protocol, instruction, error
):
    plan = make_plan(protocol)
    for qubit in plan.summary()["patches"][0]:
        set_readout_error(live, qubit, error, instruction)
    with pytest.raises(ValueError, match="stopped working"):
        qrc.submit(plan, "run")
    assert live.requests == 0
    assert qrc.submit(make_plan(protocol), "run") == [0]


def test_dead_readout_stops_a_resend_and_a_readout_that_only_got_worse_does_not(service):
    plan, service.fates = make_plan(), {0: "failed"}
    qrc.submit(plan, "run")
    helper = plan.summary()["patches"][0][1]
    set_readout_error(service, helper, 0.49, "measure")
    with pytest.raises(ValueError, match="stopped working"):
        qrc.submit(plan, "run")
    set_readout_error(service, helper, 0.1, "measure")
    assert qrc.submit(plan, "run") == [0]


def test_readout_that_dies_while_the_trial_job_waits_holds_back_the_rest(service):
    plan = make_plan(limits=JobLimits(reply_bits=30 * SHOTS))
    helper = plan.summary()["patches"][0][1]
    service.after[0] = lambda: set_readout_error(service, helper, 0.5, "measure")
    with pytest.raises(ValueError, match="stopped working"):
        qrc.submit(plan, "run")
    assert service.requests == 1


@pytest.mark.parametrize("code", [1336, 5302, 1520])
@pytest.mark.parametrize("protocol", ["stream", "replay"])
def test_a_job_is_cut_after_any_error_that_means_too_large(service, protocol, code):
    plan, service.too_large_code = make_plan(protocol), code
    service.fates = {0: "too large"}
    qrc.submit(plan, "run")
    assert qrc.submit(plan, "run") == [1, 2]
    assert_right(plan)
    whole, *parts = (job["executions"] * job["bits"] for job in service.jobs)
    assert max(parts) < 0.7 * whole


def test_a_stream_with_too_many_executions_is_cut_into_jobs_with_fewer(service):
    plan, service.too_large_code = make_plan(circuit_steps=8, washout=3), 1520
    service.controller_executions = 5 * SHOTS
    qrc.submit(plan, "run")
    assert service.jobs[0]["executions"] == 8 * SHOTS
    assert qrc.submit(plan, "run") == [1, 2]
    assert_right(plan)


@pytest.mark.parametrize("charge", [0, 1.5, 11])
def test_a_budget_counts_the_real_charge_once(service, charge):
    service.bill, budget = (lambda job: charge), Budget.of(30)
    run(budget)
    assert budget.remaining == 30 - charge
    run(budget)
    run(None, INPUTS[:9])
    assert (budget.remaining, Budget.default().remaining) == (30 - charge, 60 - charge)


def test_a_late_bill_is_counted_before_anything_more_is_spent(service):
    budget = Budget.of(12)
    run(budget)
    assert budget.remaining == 12 - 3  # the estimate stands until IBM has billed the job
    service.bill = lambda job: 10
    with pytest.raises(ValueError, match=r"2\.0 are left of the budget of 12"):
        run(budget, INPUTS[:9])
    assert service.requests == 1


def test_a_closed_loop_is_held_to_what_is_really_left(service):
    runner = qrc.RuntimeBackend(NAME, SHOTS, 2, budget=12).compile(MODEL, "z")
    runner.run(INPUTS)
    service.bill = lambda job: 10
    with pytest.raises(ValueError, match=r"closed loop of 2 jobs.*2\.0 are left"):
        runner.announce_closed_loop(2)


def test_a_plan_s_budget_learns_the_charge_of_each_attempt(service):
    plan = make_plan(budget=20, limits=JobLimits(reply_bits=30 * SHOTS))
    service.fates = {1: "failed"}
    service.bill = lambda job: 0 if job["fate"] == "failed" else 4  # IBM's own faults are free
    assert qrc.submit(plan, "run") == [0, 1, 2]
    assert qrc.submit(plan, "run") == [1]
    assert plan.backend.budget.remaining == 20 - (4 + 0 + 4) - 3


def test_a_bill_that_cannot_be_read_leaves_the_estimate_and_loses_no_counts(service):
    service.bill, budget = (lambda job: "unknown"), Budget.of(12)
    assert run(budget).features.shape == (8, 1)
    assert budget.remaining == 9


def test_a_correction_expires_with_its_charge(service, monkeypatch):
    run(None)
    ((sent, _),) = json.loads(Budget.default().ledger.read_text())["charges"]
    monkeypatch.setattr("time.time", lambda: sent + 86_000)
    Budget.default().correct(lambda job_id: 20)
    assert Budget.default().remaining == 40
    monkeypatch.setattr("time.time", lambda: sent + 86_500)
    assert Budget.default().remaining == 60


def test_resource_units_are_not_warned_of_beside_seconds(service, caplog):
    service.usage |= {"usage_limit_ru": 10, "usage_consumed_ru": 1}
    run(None)
    assert (service.requests, "resource units" in caplog.text) == (1, False)
