"""What IBM documents about instances, limits and failures, over the stand-in."""

import io
from pathlib import Path

import numpy as np
import pytest
from ibm_standin import INSTANCE, NAME, PAID
from qiskit_ibm_runtime import QiskitRuntimeService, Session
from qiskit_ibm_runtime.api.exceptions import RequestsApiError
from qiskit_ibm_runtime.utils.default_session import get_cm_session
from test_ibm_remote import MODEL, SHOTS, assert_right, fail, make_plan, resend, submit

import qrc_circuits as qrc
from qrc_circuits.backends.ibm.folder import RunFolder
from qrc_circuits.learning.bank import ReservoirBank

INPUTS = np.random.default_rng(2).random(8)


def runner_of(device=NAME, **options):
    backend = qrc.RuntimeBackend(device, SHOTS, 2, allow_weak_signal=True, **options)
    return backend.compile(MODEL, "z")


@pytest.mark.parametrize(
    ("variable", "billed"), [(INSTANCE, INSTANCE), ("mine", INSTANCE), ("", PAID)]
)
def test_the_variable_overrides_a_saved_instance(service, monkeypatch, variable, billed):
    service.instances[PAID] = "company"
    service.save_account(monkeypatch, PAID)
    monkeypatch.setenv("QISKIT_IBM_INSTANCE", variable)
    plan = make_plan(24)
    assert ("free" if billed == INSTANCE else "pay-as-you-go") in plan.summary()["instance"]
    submit(plan)
    assert [job["instance"] for job in service.jobs] == [billed]


def test_a_resend_never_bills_an_instance_that_is_no_longer_named(service, monkeypatch):
    service.instances[PAID] = "company"
    service.save_account(monkeypatch, PAID)
    service.fates = {0: "failed"}
    submit(make_plan())
    sent = service.requests
    monkeypatch.setenv("QISKIT_IBM_INSTANCE", INSTANCE)
    with pytest.raises(ValueError, match="nothing was sent"):
        resend()
    assert list(qrc.collect("run")["failed"]) == [0]
    assert RunFolder(Path("run")).missing() == [0]
    assert service.requests == sent
    monkeypatch.setenv("QISKIT_IBM_INSTANCE", PAID)
    resend()
    assert [job["instance"] for job in service.jobs[sent:]] == [PAID]


@pytest.mark.parametrize("ids", ["[3]", '"abc"', "3"])
def test_damaged_attempts_are_named(service, ids):
    submit(make_plan(24))
    Path("run/attempts/0.json").write_text(f'{{"job_ids": {ids}}}')
    with pytest.raises(ValueError, match=r"0\.json.*damaged"):
        qrc.collect("run")


def test_submissions_keep_to_five_a_minute(service):
    assert len(submit(make_plan(2))) == 12
    assert service.refused_as_too_soon == 0
    assert 100 < service.clock.slept < 125


def test_a_request_that_ibm_refuses_as_too_soon_is_repeated(service):
    runner_of().run(INPUTS)
    service.accepted_at *= 4  # another process of the same user
    plan = make_plan()
    assert submit(plan) == [0, 1, 2]
    assert (service.refused_as_too_soon, service.requests) == (1, 4)
    assert_right(plan)


def test_a_refused_retry_of_a_request_that_was_taken_is_not_repeated(service):
    plan, service.after[1] = make_plan(), fail(RequestsApiError("Too Many Requests", 429))
    submit(plan)
    assert_right(plan)
    assert service.copies() == {0: 1, 1: 1, 2: 1}


@pytest.mark.parametrize("code", [6073, 8045])
def test_a_job_that_was_too_large_is_cut_and_finished_jobs_are_kept(service, code):
    service.controller_executions, service.too_large_code = 4 * SHOTS, code
    plan = make_plan(10)
    submit(plan)
    assert list(qrc.collect("run")["failed"]) == [0, 1]
    prices = []
    qrc.submit(plan, "run", approve=lambda *price: prices.append(price) or True)
    assert prices == [(4, 4 * 3)]
    assert len(resend()) == 8
    assert_right(plan)
    sizes = [job["executions"] // SHOTS for job in service.jobs]
    assert sizes == [10, 10, 4, 5, 5, 5, 5, *[2, 3] * 4]


def test_a_single_point_that_is_too_large_is_not_sent_again(service):
    service.controller_executions = 1
    runner = runner_of()
    with pytest.raises(RuntimeError, match="6073"):
        runner.run([0.5])
    with pytest.raises(ValueError, match=r"single time point.*fewer shots"):
        runner.run([0.5])
    assert service.requests == 1


@pytest.mark.parametrize(
    ("usage", "refusal"),
    [
        ({"usage_limit_seconds": 600, "usage_limit_reached": True}, "reached its usage limit"),
        ({"usage_allocation_seconds": 100, "usage_consumed_seconds": 900}, None),
        ({"usage_limit_ru": 10, "usage_consumed_ru": 9.99}, "0.01 resource units left"),
        ({"usage_limit_ru": 10, "usage_consumed_ru": 1}, None),
        ({"usage_limit_seconds": 600, "usage_limit_ru": 10, "usage_consumed_ru": 10}, "0 resource"),
        ({"usage_allocation_ru": 1, "usage_consumed_ru": 5}, None),
    ],
)
def test_only_a_limit_stops_a_run_in_whichever_unit(service, caplog, usage, refusal):
    service.usage = usage
    if refusal:
        with pytest.raises(ValueError, match=refusal):
            runner_of().run(INPUTS)
        assert not service.requests
    else:
        runner_of().run(INPUTS)
        assert ("resource units" in caplog.text) == ("usage_limit_ru" in usage)


def test_results_outlive_their_device(service):
    plan, service.fates = make_plan(), {1: "queued"}
    submit(plan)
    first = runner_of().run(INPUTS)
    next(Path("qrc-output").rglob("counts/0.npz")).unlink()
    service.finish()
    service.retired = True
    assert qrc.collect("run")["complete"]
    assert np.array_equal(runner_of().run(INPUTS).features, first.features)
    with pytest.raises(RuntimeError, match="Could not reach"):
        runner_of().run(INPUTS[:3])
    assert service.requests == 4


def test_a_qubit_that_dies_while_the_process_lives_is_not_paid_for(service):
    runner = runner_of()
    runner.run(INPUTS)
    qubits = runner.program.patches[0].qubits
    for gate in service.properties["gates"]:
        for parameter in gate["parameters"] if gate["qubits"] == [qubits[0]] else ():
            if parameter["name"] == "gate_error":
                parameter["value"] = 1
    with pytest.raises(ValueError, match="stopped working"):
        runner.run(INPUTS[:3])
    assert service.requests == 1
    assert qubits[0] not in runner.backend.compile(MODEL, ["Y"]).program.patches[0].qubits


def test_no_job_joins_the_users_session(service):
    device = QiskitRuntimeService().backend(NAME)
    with Session(device) as session:
        runner_of(device).run(INPUTS)
        submit(make_plan())
        assert get_cm_session() is session
    assert [job["session_id"] for job in service.jobs] == [None, "batch", "batch", "batch"]


@pytest.mark.parametrize("body", ["<html>Bad gateway</html>", '{"data": [', "[1]", "7"])
def test_a_result_that_is_not_json_blocks_no_other(service, body):
    submit(make_plan())
    service.update(service.jobs[0], result=body)
    with pytest.raises(RuntimeError, match="job000 cannot be decoded"):
        qrc.collect("run")
    assert RunFolder(Path("run")).missing() == [0]


def test_each_job_is_priced_in_whole_seconds(service):
    assert [job.seconds for job in make_plan().jobs] == [3, 3, 3]
    assert runner_of().closed_loop_seconds(10) == 30


def test_every_kind_of_damage_to_counts_is_named(service):
    submit(make_plan())
    qrc.collect("run")
    path = Path("run/counts/1.npz")
    whole, counts = path.read_bytes(), np.load(path)["counts"]

    def saved(save, *arrays, **named):
        stream = io.BytesIO()
        save(stream, *arrays, **named)
        return stream.getvalue()

    wrong = [counts[1:], counts[0], counts * 0, counts / 1, counts.astype(str), counts[:0]]
    wrong += [counts + np.array([1000, -1000]), np.array(None)]
    damaged = [b"", whole[:50], whole[:-9], saved(np.save, counts), saved(np.savez, other=counts)]
    damaged += [saved(np.savez, counts=array) for array in wrong]
    damaged += [whole[:at] + b"\xff\xff" + whole[at + 2 :] for at in range(70, 170, 10)]
    for data in damaged:
        path.write_bytes(data)
        with pytest.raises(ValueError, match=r"1\.npz is damaged.*Delete it"):
            qrc.collect("run")


@pytest.mark.parametrize("seed", [None, 3])
def test_identical_reservoirs_are_each_measured_and_each_paid_for_once(service, seed):
    backend = qrc.RuntimeBackend(NAME, SHOTS, 2, seed=seed, budget=6, allow_weak_signal=True)
    features = ReservoirBank([MODEL, MODEL], "z", backend).run(INPUTS).features
    assert not np.array_equal(features[:, 0], features[:, 1])
    again = ReservoirBank([MODEL, MODEL], "z", backend).run(INPUTS).features
    assert np.array_equal(again, features)
    assert (service.requests, backend.budget.remaining) == (2, 0)


def test_a_plan_refuses_a_weak_reservoir_beside_a_strong_one_as_a_bank_does():
    faint = qrc.ising_model([[0]], field=0.001, dt=1.0, damping_rate=2.0)
    plan = qrc.plan(
        np.random.default_rng(0).random(60),
        model=[MODEL, faint],
        device="fake_manila",
        protocol="replay",
    )
    with pytest.raises(ValueError, match="below the noise"):
        qrc.submit(plan, "run")
