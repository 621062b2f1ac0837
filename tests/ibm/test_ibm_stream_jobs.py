"""Streamed runs through the real client and the commands: trials, failures, leakage and results."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ibm_standin import NAME, Killed, sample

import qrc_circuits as qrc
from qrc_circuits.backends.ibm.folder import RunFolder
from qrc_circuits.backends.ibm.jobs import JobLimits
from qrc_circuits.hardware import running

MODEL = qrc.ising_model([[0]], field=0.7, dt=1.0, damping_rate=2.0)
SHOTS = 100
SMALL = "--set n_reservoirs=3 --points 200 --shots 2000"


def make_plan(points=41, bits=3000, **options):
    limits = JobLimits(reply_bits=bits)
    backend = qrc.RuntimeBackend(NAME, SHOTS, seed=0, protocol="stream", limits=limits, **options)
    series = np.random.default_rng(1).random(points)
    return qrc.plan(series, model=MODEL, observables=["Z"], backend=backend)


def kill():
    raise Killed


def assert_right(plan):
    assert qrc.collect("run")["complete"]
    measured = RunFolder(Path("run")).measured(0)
    features, errors = measured.features, measured.std_errors
    exact = qrc.FusedBackend(1).compile(MODEL, ["Z"]).run(plan.task.inputs).features
    assert np.abs((features - exact) / errors).max() < 4.5
    assert np.std((features[::-1] - exact) / errors) > 1.8  # which is 1 for the right order


def test_a_circuit_too_large_to_upload_is_shortened_and_not_cut_into_jobs(service):
    whole = make_plan(bits=1e6)
    (stream,), (job,) = whole.workloads, whole.jobs
    costs = stream.program.costs(whole.backend.device)
    limit = 0.8 * costs.loads(stream.sizes(job), SHOTS)["upload_bytes"]
    backend = replace(whole.backend, limits=JobLimits(upload_bytes=limit))
    plan = qrc.plan(whole.task.series, model=MODEL, observables=["Z"], backend=backend)
    assert plan.device_seconds == whole.device_seconds
    assert qrc.submit(plan, "run") == [0]
    assert service.jobs[0]["executions"] == 2 * SHOTS
    assert service.jobs[0]["bits"] < 0.8 * len(stream)
    assert_right(plan)


def test_a_short_trial_goes_first_and_outcomes_stay_packed(service):
    plan = make_plan()
    keys = "trial_jobs", "measurements", "products"
    assert [plan.summary()[key] for key in keys] == [1, ["measure"], 0]
    assert qrc.submit(plan, "run") == [0, 1, 2]
    assert [job["executions"] for job in service.jobs] == [64, SHOTS, SHOTS]
    assert service.jobs[0]["bits"] == max(job["bits"] for job in service.jobs)
    assert_right(plan)
    counts = np.load("run/counts/1.npz")["counts"]
    assert (counts.dtype, counts.shape) == (np.uint8, (1, SHOTS, 3))
    assert qrc.submit(plan, "run") == []


@pytest.mark.parametrize("request_number", [0, 1, 2])
@pytest.mark.parametrize("moment", ["before", "after"])
def test_killed_during_a_submission(service, moment, request_number):
    plan = make_plan()
    getattr(service, moment)[request_number] = kill
    with pytest.raises(Killed):
        qrc.submit(plan, "run")
    assert qrc.submit(plan, "run") == list(range(request_number + (moment == "after"), 3))
    assert_right(plan)
    assert service.copies() == {0: 1, 1: 1, 2: 1}


@pytest.mark.parametrize("fate", ["failed", "cancelled", "timed out", "empty"])
def test_a_failed_trial_holds_back_the_rest_and_a_failed_job_is_sent_alone(service, fate):
    plan, service.fates = make_plan(), {0: fate, 2: fate}
    assert qrc.submit(plan, "run") == [0]
    assert qrc.collect("run")["unsent"] == [1, 2]
    assert running.resend("run") == [0, 1, 2]
    assert running.resend("run") == [1]
    assert_right(plan)
    assert service.copies() == {0: 2, 1: 2, 2: 1}


def test_a_trial_that_waits_in_the_queue_is_followed_and_never_paid_for_in_vain(service):
    plan, service.fates = make_plan(), {0: "queued"}
    assert qrc.submit(plan, "run") == [0, 1, 2]
    assert service.clock.slept >= 60
    service.update(service.jobs[0], fate="failed")
    assert running.resend("run") == []
    assert_right(plan)


def test_circuits_are_cut_until_the_device_takes_them_and_only_trials_are_lost(service):
    plan, service.controller_bits = make_plan(), 10
    qrc.submit(plan, "run")
    with pytest.raises(ValueError, match="over the budget"):
        running.resend("run", budget=10)
    for _ in range(3):
        running.resend("run")
    assert_right(plan)
    failed = [job["executions"] for job in service.jobs if job["fate"] != "done"]
    assert failed == [64, 64]
    assert set(service.copies().values()) == {1}


def test_jobs_that_wait_behind_a_trial_that_was_too_large_are_cancelled_and_cut(service):
    plan, service.fates = make_plan(), dict.fromkeys(range(3), "queued")
    qrc.submit(plan, "run")
    service.update(service.jobs[0], fate="too large")
    assert list(qrc.collect("run")["failed"]) == [0, 1, 2]
    assert [job["fate"] for job in service.jobs[1:]] == ["cancelled"] * 2
    assert running.resend("run") == [3, 4, 5, 6, 7]
    assert_right(plan)


def test_if_only_full_jobs_are_too_large_one_of_their_parts_goes_ahead(service):
    plan, service.fates = make_plan(), dict.fromkeys([1, 2, 3], "too large")
    qrc.submit(plan, "run")
    assert running.resend("run") == [3]
    assert len(running.resend("run")) == 8
    assert_right(plan)


def test_a_backend_pays_once_for_a_bank_and_keeps_to_its_budget(service):
    def fit(budget):
        backend = qrc.RuntimeBackend(NAME, SHOTS, protocol="stream", budget=budget)
        reservoir = qrc.QuantumReservoir(model=[MODEL] * 2, observables="z", backend=backend)
        return reservoir.fit_transform(np.random.default_rng(0).random(30))

    with pytest.raises(ValueError, match="left of the budget"):
        fit(2)
    first = fit(3)
    np.testing.assert_array_equal(fit(0), first)
    assert service.requests == 1
    assert np.corrcoef(first.T)[0, 1] > 0.5
    assert (first[:, 0] != first[:, 1]).any()


def test_a_helper_that_leaks_is_reported_and_a_trending_input_is_not(service):
    def leaky(circuit, values, shots, rng):
        bits = sample(circuit, values, shots, rng)
        leaked_at = rng.geometric(0.004, (*bits["stream1"].shape[:2], 1))
        bits["stream1"] |= np.arange(bits["stream1"].shape[2]) >= leaked_at
        return bits

    service.sample = leaky
    series = np.linspace(0, 0.5, 150) + np.random.default_rng(0).random(150)
    plan = qrc.plan(series, model=[MODEL] * 2, observables="z", device=NAME, shots=300)
    qrc.submit(plan, "run")
    with pytest.warns(UserWarning, match="sign of leakage"):
        drifts = qrc.collect("run")["drifting_qubits"]
    assert list(drifts) == [plan.summary()["patches"][1][1]]


def test_the_commands_stream_by_default_and_a_rehearsal_scores_as_predicted(qrc):
    plan = json.loads(qrc(f"plan santa-fe {SMALL} --json")[1])
    assert plan["protocol"] == "stream"
    code, out, _ = qrc(f"submit santa-fe {SMALL} --yes --out run")
    assert (code, "If noisier" in out) == (0, True)
    patch = RunFolder(Path("run")).workloads[0].program.patches[0]
    assert {op.name for op in patch.step if op.clbits} == {"measure_2"}
    assert plan["device_seconds"] == np.ceil(2 + 2000 * (250e-6 + 2.3e-6 + 199 * patch.seconds))
    report = json.loads(qrc("collect run --json")[1])
    assert report["nmse"] == pytest.approx(plan["predicted_nmse"], rel=0.3)
    assert pd.read_csv("run/products.csv").shape[1] == 12
    assert report["drifting_qubits"] == {}
    measured = np.hstack([pd.read_csv(f"run/{name}.csv") for name in ("features", "products")])
    differences = (measured - np.load("run/task.npz")["twin"])[1:]
    assert np.abs(differences[:, 9:]).max() < 5 * np.sqrt(2 / 2000) < np.ptp(measured[:, 9:])
    scores = differences[:, :9] / pd.read_csv("run/std-errors.csv").to_numpy()[1:]
    assert np.std(scores) == pytest.approx(np.sqrt(2), rel=0.1)


@pytest.mark.parametrize(
    ("changes", "protocol"),
    [
        ({}, "stream"),
        ({"model": MODEL}, "stream"),
        ({"preset": "hardware-residual"}, "stream"),
        ({"preset": "hardware"}, "replay"),
        ({"preset": "paper-embedded"}, "replay"),
        ({"model": MODEL, "window": 4}, "replay"),
        ({"model": MODEL, "device": "fake_vigo"}, "replay"),
    ],
)
def test_replay_stays_for_what_cannot_stream(changes, protocol):
    from qrc_circuits.hardware.request import Request
    from qrc_circuits.hardware.task import Task

    preset = changes.pop("preset", None)
    request = Request.from_preset(Task.of(qrc.santa_fe(50)), preset, changes)
    assert request.backend.protocol == protocol


def test_the_price_grows_with_the_length_and_no_faster():
    backend = qrc.RuntimeBackend("fake_kingston", 9000, protocol="stream")
    runner = backend.compile_bank([MODEL] * 6, ["X"])
    short, long = (runner.device_seconds(np.full(n, 0.5)) for n in (1000, 10_000))
    assert 8 * short < long <= 11 * short


def test_memory_gives_the_price_and_the_residual_preset_recalls_delay_100(qrc):
    line = "memory --preset stream-residual --device fake_kingston --set n_reservoirs=4 --json"
    report = json.loads(qrc(f"{line} --max-delay 100 --points 900")[1])
    assert report["capacity"][100] > 0.6 > 0.1 > report["capacity"][50]
    assert 20 < report["device_seconds"] <= 60
