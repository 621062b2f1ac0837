"""The real Runtime client over the stand-in service: no job is paid for twice, none is lost."""

import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from ibm_standin import NAME, TOKEN, Killed
from qiskit import QuantumCircuit
from qiskit_ibm_runtime import QiskitRuntimeService, Sampler
from qiskit_ibm_runtime.api.exceptions import RequestsApiError
from qiskit_ibm_runtime.exceptions import IBMRuntimeError

import qrc_circuits as qrc
from qrc_circuits.backends.ibm import remote
from qrc_circuits.backends.ibm.folder import RunFolder
from qrc_circuits.backends.ibm.jobs import JobLimits
from qrc_circuits.hardware import running
from qrc_circuits.hardware.planning import Plan
from qrc_circuits.hardware.request import Request
from qrc_circuits.hardware.task import Task

MODEL = qrc.ising_model([[0]], field=0.7, dt=1.0, damping_rate=2.0)
SHOTS = 256


def make_plan(points_per_job=8):
    limits = JobLimits(executions=points_per_job * SHOTS)
    backend = qrc.RuntimeBackend(NAME, SHOTS, window=3, seed=0, limits=limits)
    task = Task.of(np.random.default_rng(1).random(25))
    return Plan(Request(task, [MODEL], ["Z", "Y"], backend))


def submit(plan):
    return running.submit(plan, "run", budget=600, approve=lambda *_: True)


def resend():
    return running.resend("run", budget=600, approve=lambda *_: True)


def fail(error):
    def action(*_, **__):
        raise error

    return action


def assert_right(plan):
    """The counts are complete, in order, and those of these inputs."""
    folder = RunFolder(Path("run"))
    assert not remote.wait(folder, plan.backend.device, 0).to_send
    measured = folder.measured(0)
    features, errors = measured.features, measured.std_errors
    exact = qrc.FusedBackend(1).compile(MODEL, ["Z", "Y"]).run(plan.task.inputs).features
    assert np.abs((features - exact) / errors).max() < 4.5
    assert np.std((features[::-1] - exact) / errors) > 2  # which is 1 for the right order


def test_a_run_goes_as_one_tagged_batch_and_is_collected_later(service):
    plan, service.fates = make_plan(), {0: "running", 2: "queued"}
    assert submit(plan) == [0, 1, 2]
    assert {job["session_id"] for job in service.jobs} == {"batch"}
    assert sum(job["executions"] for job in service.jobs) == 24 * SHOTS
    for job, planned in zip(service.jobs, plan.jobs, strict=True):
        assert planned.seconds < job["max_execution_time"] <= 2 * planned.seconds + 11
    report = running.collect("run", wait=0.05)
    assert (report["complete"], report["pending"]) == (False, [0, 2])
    assert submit(plan) == resend() == []
    service.finish()
    assert running.collect("run")["complete"]
    assert_right(plan)
    assert service.copies() == {0: 1, 1: 1, 2: 1}


def test_each_job_is_on_disk_before_it_is_sent(service):
    seen = []
    service.before[1] = lambda: seen.append(json.loads(Path("run/attempts/1.json").read_text()))
    submit(make_plan())
    assert seen == [{"tag": service.jobs[1]["tags"][1], "job_ids": [None]}]


@pytest.mark.parametrize("request_number", [0, 1, 2])
@pytest.mark.parametrize("moment", ["before", "after"])
def test_killed_during_a_submission(service, moment, request_number):
    plan = make_plan()
    getattr(service, moment)[request_number] = fail(Killed)
    with pytest.raises(Killed):
        submit(plan)
    assert submit(plan) == list(range(request_number + (moment == "after"), 3))
    assert_right(plan)
    assert service.copies() == {0: 1, 1: 1, 2: 1}


@pytest.mark.parametrize("where", ["folder.write_archive", "folder.write_record", "remote.send"])
def test_killed_before_a_submission(service, monkeypatch, where):
    plan = make_plan()
    with monkeypatch.context() as patch:
        patch.setattr(f"qrc_circuits.backends.ibm.{where}", fail(Killed))
        with pytest.raises(Killed):
            submit(plan)
    assert not service.jobs
    assert submit(plan) == [0, 1, 2]
    assert_right(plan)


@pytest.mark.parametrize("error", [Killed, RequestsApiError("Connection reset")])
def test_interrupted_after_a_submission_while_fetching(service, monkeypatch, error):
    plan = make_plan()
    submit(plan)
    fetch = service.job_results
    with monkeypatch.context() as patch:
        broken = lambda job_id: (fail(error) if job_id == "job001" else fetch)(job_id)  # noqa: E731
        patch.setattr(service, "job_results", broken)
        with pytest.raises((Killed, RuntimeError)):
            resend()
    assert RunFolder(Path("run")).missing() == ([1, 2] if error is Killed else [1])
    assert resend() == []
    assert_right(plan)
    assert service.requests == 3


def test_a_lost_reply_is_found_by_its_tag_even_if_the_list_lags(service):
    plan, service.after[1] = make_plan(), fail(RequestsApiError("Read timed out"))
    with pytest.raises(RuntimeError, match="run the same command again"):
        submit(plan)
    service.unlisted = 1
    assert submit(plan) == [2]
    assert_right(plan)
    assert service.copies() == {0: 1, 1: 1, 2: 1}


def test_a_copy_made_by_the_clients_own_retry_is_cancelled(service):
    plan, service.fates[0] = make_plan(), "queued"
    submit(plan)
    service.update(service.jobs[0], id="job003", fate="running")
    assert running.collect("run")["pending"] == [0]
    assert [job["fate"] for job in service.jobs] == ["cancelled", "done", "done", "running"]
    service.finish()
    assert_right(plan)


@pytest.mark.parametrize(
    ("fate", "reason"),
    [
        ("failed", "Control system fault"),
        ("cancelled", "cancelled"),
        ("timed out", "longer than maximum"),
        ("over limit", "longer than planned"),
        ("empty", "empty"),
    ],
)
def test_only_the_failed_job_is_sent_again_and_only_when_asked(service, fate, reason):
    plan, service.fates[1] = make_plan(), fate
    service.bill = lambda job: job["max_execution_time"] if job["fate"] == "over limit" else 1
    submit(plan)
    report = running.collect("run")
    assert list(report["failed"]) == [1]
    assert reason in report["failed"][1]
    with pytest.raises(ValueError, match="Nothing was sent"):
        running.resend("run", budget=600, approve=lambda *_: False)
    with pytest.raises(ValueError, match="over the budget of 1"):
        running.resend("run", budget=1, approve=lambda *_: True)
    assert service.requests == 3
    assert resend() == [1]
    assert_right(plan)
    assert service.copies() == {0: 1, 1: 2, 2: 1}
    # The time limit doubles only once it has stopped the job.
    first, second = (service.jobs[n]["max_execution_time"] for n in (1, 3))
    assert second == (2 * first if "longer" in reason else first)


def test_a_result_that_was_empty_at_first_is_not_paid_for_again(service):
    plan, service.fates[1] = make_plan(), "empty"
    submit(plan)
    assert list(running.collect("run")["failed"]) == [1]
    service.update(service.jobs[1], fate="done")
    assert resend() == []
    assert_right(plan)


def test_a_result_of_the_wrong_shape_counts_as_failed(service):
    submit(make_plan(10))
    service.update(service.jobs[1], result=service.jobs[2]["result"])
    assert "incomplete" in running.collect("run")["failed"][1]


def test_more_jobs_than_one_page_holds_are_found_without_their_records(service):
    plan = make_plan(1)
    assert len(submit(plan)) == 24
    for record in Path("run/attempts").iterdir():
        record.unlink()
    assert resend() == []
    assert_right(plan)
    assert service.requests == 24


def test_a_job_that_ibm_denies_is_not_sent_again(service):
    submit(make_plan())
    (service.root / "jobs" / "job001").unlink()
    with pytest.raises(RuntimeError, match=r"job001.*delete run.attempts.1\.json"):
        resend()
    assert service.requests == 3
    assert RunFolder(Path("run")).missing() == [1]
    Path("run/attempts/1.json").unlink()
    service.update(service.jobs[0], id="job001", tags=["other", "other-0"])
    assert resend() == [1]


def test_a_result_that_cannot_be_decoded_is_named_and_blocks_no_other(service):
    submit(make_plan())
    service.update(service.jobs[0], result='{"from": "the future"}')
    with pytest.raises(RuntimeError, match="job000 cannot be decoded"):
        resend()
    assert (RunFolder(Path("run")).missing(), service.requests) == ([0], 3)


def test_damaged_counts_are_fetched_again_for_nothing(service):
    plan = make_plan()
    submit(plan)
    running.collect("run")
    Path("run/counts/1.npz").write_text("damaged")
    with pytest.raises(ValueError, match="Delete it"):
        running.collect("run")
    Path("run/counts/1.npz").unlink()
    assert_right(plan)
    assert service.requests == 3


def test_two_submitters_on_one_folder(service):
    plans, both_asked = [make_plan(), make_plan()], threading.Barrier(2, timeout=60)

    def race(plan):
        return running.submit(plan, "run", budget=600, approve=lambda *_: both_asked.wait() >= 0)

    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(race, plans)) == [[], [0, 1, 2]]
    assert_right(plans[0])
    assert service.requests == 3


def test_collected_counts_need_neither_ibm_nor_an_account(service, monkeypatch):
    submit(make_plan())
    first = running.collect("run")
    monkeypatch.delenv("QISKIT_IBM_TOKEN")
    logins = service.logins
    assert running.collect("run") == first
    assert service.logins == logins


def test_the_token_is_neither_stored_nor_logged(service, caplog, tmp_path):
    caplog.set_level(logging.DEBUG, "qrc_circuits")
    submit(make_plan())
    running.collect("run")
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(files) > 10
    assert not any(TOKEN.encode() in path.read_bytes() for path in files)
    assert TOKEN not in caplog.text


def test_folders_that_cannot_be_trusted_are_refused(service):
    plan = make_plan()
    with pytest.raises(ValueError, match="holds no device run"):
        running.collect("run")
    submit(plan)
    other = Request(plan.task, [MODEL], ["Z"], plan.backend)
    with pytest.raises(ValueError, match="other data or settings"):
        running.holds(Path("run"), other)
    manifest = Path("run/run.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(ValueError, match="version 99, which is newer"):
        running.collect("run")
    manifest.write_text("{")
    with pytest.raises(ValueError, match="damaged"):
        submit(plan)
    manifest.unlink()
    with pytest.raises(ValueError, match="earlier run"):
        submit(plan)
    assert service.requests == 3


def test_a_coupler_that_died_since_planning_stops_a_resend(service):
    service.fates[0] = "failed"
    submit(make_plan())
    for gate in service.properties["gates"]:
        for parameter in gate["parameters"] if gate["gate"] == "cx" else ():
            if parameter["name"] == "gate_error":
                parameter["value"] = 1
    with pytest.raises(ValueError, match="stopped working"):
        resend()
    assert service.requests == 3


def test_a_run_beyond_the_accounts_allowance_is_refused(service):
    service.usage["usage_limit_seconds"] = 5
    with pytest.raises(ValueError, match="has 5 left"):
        running.submit(make_plan(), "run", budget=600, approve=fail(AssertionError("asked")))
    assert not service.requests
    assert not Path("run").exists()


def test_the_stand_in_refuses_what_ibm_would(service):
    sampler = Sampler(QiskitRuntimeService().backend(NAME))
    circuit = QuantumCircuit(1)
    circuit.rx(qrc.step_circuit(MODEL).parameters[0], 0)
    circuit.measure_all()
    with pytest.raises(IBMRuntimeError, match="not native"):
        sampler.run([(circuit, [[0.1]])])
    service.max_executions = 8 * SHOTS - 1
    with pytest.raises(RuntimeError, match="too large"):
        submit(make_plan())


def test_jobs_are_split_to_fit_the_limit_on_instructions(service):
    service.max_instructions = 1000
    backend = qrc.RuntimeBackend(NAME, SHOTS, window=3, limits=JobLimits(instructions=1000))
    backend.compile(MODEL, "z").run(np.linspace(0, 1, 12))
    assert 1 < len(service.jobs) < 12


def test_jobs_that_never_left_go_back_to_the_budget(service):
    backend = qrc.RuntimeBackend(NAME, SHOTS, 3, budget=12, limits=JobLimits(executions=8 * SHOTS))
    runner, inputs = backend.compile(MODEL, "z"), np.linspace(0, 1, 24)
    service.before[0] = fail(RequestsApiError("Bad gateway"))
    with pytest.raises(RuntimeError, match="run the same command again"):
        runner.run(inputs)
    assert 12 - backend.budget.remaining == pytest.approx(runner.device_seconds(inputs[:8]))
    runner.run(inputs)
    assert service.copies() == {0: 1, 1: 1, 2: 1}
