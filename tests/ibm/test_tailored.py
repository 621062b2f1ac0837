"""The tailored preset: its step against the twin, its price, and what its bank may depend on."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from qiskit_aer import AerSimulator

import qrc_circuits as library
from qrc_circuits.backends.device.stream_program import StreamProgram
from qrc_circuits.backends.device.twin import Twin
from qrc_circuits.backends.ibm.folder import RunFolder
from qrc_circuits.hardware import tailored
from qrc_circuits.hardware.request import Request
from qrc_circuits.hardware.task import Task
from qrc_circuits.learning.presets import PRESETS
from qrc_circuits.tailoring import chip_bank
from qrc_circuits.tailoring.chip_bank import ChipBank, Start
from qrc_circuits.tailoring.kinds import EMBEDDED, LINE, OBSERVABLES, PAIR, SINGLE
from qrc_circuits.tailoring.loss import Goal
from qrc_circuits.tailoring.noise import noise_of, probe_program

DEVICE = "fake_guadalupe"  # 16 qubits
INPUTS = np.random.default_rng(0).random(200)
TARGET = (INPUTS - 0.5) * np.roll(INPUTS - 0.5, 1)


@pytest.fixture(autouse=True)
def _short_search(monkeypatch):
    monkeypatch.setattr(chip_bank, "POOL_STEPS", 10)
    monkeypatch.setattr(chip_bank, "TRIAL_STEPS", 10)
    monkeypatch.setattr(tailored, "BANK_STEPS", 20)
    monkeypatch.setattr(tailored, "_RIVALS", ())


@cache
def with_noise(device, **noise):
    backend = library.RuntimeBackend(device or AerSimulator(), 2000, protocol="stream", **noise)
    return backend, noise_of(probe_program(backend), backend)


@pytest.mark.parametrize("kind", [SINGLE, PAIR, EMBEDDED, LINE])
def test_a_kind_follows_its_circuit_and_has_the_gradient_of_its_loss(kind):
    backend, noise = with_noise(None, reset_error=0, measurement_dephasing=0)
    rng = np.random.default_rng(1)
    inputs = rng.random((100, 2))
    bank = ChipBank(Start({kind: 1}, 1.0, True, 0.1), 2, inputs, noise, 2000, 3)
    goal = Goal.of(inputs, np.roll(inputs, 2, axis=0) ** 2)
    bank.tailor(goal, 10, lambda _: None)
    bank.finish(goal)  # which moves every number off its start
    bank.numbers[[op.name for op in kind.operations].index("leak"), 0] = -2.3  # past a swap
    program = replace(StreamProgram.lay_out(backend, bank.models(), OBSERVABLES), products=True)
    twin, columns = Twin(program, backend.device, backend.assumptions), []
    for number, estimator in enumerate(program.estimators):
        means = twin.exact_moments(number, inputs[None], np.array([100])).means[0, 1:]
        columns += list((means / np.sqrt(estimator.coins.squares)).T)
    # The columns come in another order, and the sines of driven angles in single precision.
    features = bank.features(inputs)[1:]
    gaps = np.abs(features.T[:, None] - np.array(columns)).max(axis=2)
    assert gaps.min(axis=1).max() < 1e-5
    assert sorted(gaps.argmin(axis=1)) == list(range(len(columns)))

    _, gradient = bank.score(bank.numbers, goal)
    assert (gradient != 0).tolist() == [[True, *[op.driven] * 2] for op in kind.operations * 2]
    for move in rng.normal(0, 3e-4, (3, *gradient.shape)) * (gradient != 0):
        up, down = (bank.score(bank.numbers + sign * move, goal)[0].loss for sign in (1, -1))
        assert np.vdot(gradient, move) == pytest.approx((up - down) / 2, rel=5e-3, abs=1e-6)


def test_the_noise_follows_what_the_twin_is_told_to_assume():
    quiet, usual = (
        with_noise(None, reset_error=0, measurement_dephasing=0)[1],
        with_noise(DEVICE)[1],
    )
    failing = with_noise(None, reset_error=0.1, measurement_dephasing=0)[1]
    # A helper that begins in |1⟩ shows the opposite sign. A memory qubit has no helper.
    assert failing.leak[1, 0, 1] == pytest.approx(1 - 2 * 0.1)
    np.testing.assert_allclose([quiet.waiting, failing.waiting], [np.eye(4)] * 2, atol=1e-9)
    assert (usual.leak[0].diagonal()[1:] < usual.waiting.diagonal()[1:]).all()


def test_a_chip_of_single_qubits_keeps_them_away_from_other_helpers():
    probe = probe_program(with_noise(DEVICE)[0])
    assert len(probe.patches) >= 6
    assert not any(patch.crosstalk[0] for patch in probe.patches)


def test_the_bank_fills_its_price_and_ignores_held_out_rows_and_hidden_errors():
    plan = library.plan(INPUTS, TARGET, device=DEVICE, seconds=7)
    summary = plan.summary()
    assert summary["tailored"]
    assert summary["turns"] == 1
    assert summary["qubits"] >= 12
    assert plan.device_seconds <= 7
    assert plan.predicted_nmse < 0.7 * summary["linear_nmse"]
    more = replace(plan.workloads[0].program, shots=plan.backend.shots + 1)
    jobs = plan._runners[0].jobs(replace(plan.workloads[0], program=more))
    assert sum(job.seconds for job in jobs) > 7

    inputs, target = INPUTS.copy(), TARGET.copy()
    held_out = slice(plan.task.first_test, None)
    inputs[held_out], target[held_out] = 3 * inputs[held_out] + 1, target[:61]
    settings = {"device": DEVICE, "seconds": 7, "miscalibration": 5}
    request = Request.from_preset(Task.of(inputs, target), None, settings)
    assert tailored.tailored(request).models == plan.models


def test_a_preset_is_kept_where_it_validates_better(monkeypatch):
    monkeypatch.setattr(tailored, "_RIVALS", ["stream"])
    nearly_linear = Start({SINGLE: 1}, 0, False, 1e-3)
    monkeypatch.setattr(tailored, "QUICK", nearly_linear)
    monkeypatch.setattr(tailored, "SLOW", nearly_linear)
    task = Task.of(INPUTS, np.sin(12 * INPUTS))
    request = Request.from_preset(task, None, {"device": DEVICE})
    assert tailored.tailored(request).models == request.models


def test_submit_sends_the_bank_that_plan_showed(qrc, monkeypatch):
    line = f"santa-fe --points 120 --device {DEVICE} --shots 64 --json"
    shown = json.loads(qrc(f"plan {line} --out elsewhere")[1])
    monkeypatch.setattr(tailored, "tailored", None)
    sent = json.loads(qrc(f"submit {line} --yes --out run")[1])
    assert shown["tailored"]
    assert sent["sent"]
    assert sent["predicted_nmse"] == shown["predicted_nmse"]
    assert len(RunFolder(Path("run")).workloads[0].models) == shown["reservoirs"]
    assert json.loads(qrc(f"submit {line} --yes --out run")[1])["sent"] == []


def test_a_rehearsal_of_every_shot_on_aer_matches_the_twin():
    (backend, noise), inputs = with_noise(DEVICE), INPUTS[:100, None]
    start = Start(dict.fromkeys([SINGLE, PAIR, EMBEDDED, LINE], 1), 1.0, True, 0.1)
    bank = ChipBank(start, 1, inputs, noise, 2000, 0)
    bank.tailor(Goal.of(inputs, TARGET[:100, None]), 10, lambda _: None)
    backend, inputs = replace(backend, washout=20, seed=0), INPUTS[:6]
    (runner,) = replace(backend, gate_by_gate=True).unsaved_runners(bank.models(), OBSERVABLES)
    measured, workload = runner.run(inputs), runner.workload(inputs)
    exact = workload.predict(runner.twin, runner.jobs(workload), [0], 0)(np.inf, 0).features
    scores = (measured.features - exact) / measured.std_errors
    assert np.abs(scores).max() < 4
    assert np.abs(exact / measured.std_errors).max() > 10


@pytest.mark.parametrize(
    ("series", "settings", "message"),
    [
        (INPUTS, {"seconds": 2}, "a job costs 2 device seconds"),
        (INPUTS[:40], {}, "Give a longer series"),
        (INPUTS, {"n_qubits": 3}, "takes no n_qubits"),
        (INPUTS, {"protocol": "replay"}, "takes no replay"),
    ],
)
def test_bad_input_is_refused(series, settings, message):
    with pytest.raises(ValueError, match=message):
        library.plan(series, preset="tailored", **settings)


def test_the_default_is_drawn_where_reservoirs_are_named_or_rows_are_few():
    assert Request.from_preset(Task.of(INPUTS), None, {"shots": 10}).tailors
    assert not Request.from_preset(Task.of(INPUTS), None, {"n_reservoirs": 2}).tailors
    assert not Request.from_preset(Task.of(INPUTS[:60]), None, {}).tailors


def test_a_folder_that_the_stream_preset_began_keeps_its_bank(qrc, monkeypatch):
    """Version 0.2.0 took that preset for a command that named none."""
    monkeypatch.setitem(PRESETS["stream"].settings, "n_reservoirs", 2)
    monkeypatch.setattr(tailored, "tailored", None)
    line = f"submit santa-fe --points 120 --device {DEVICE} --shots 64 --yes --out run"
    assert qrc(f"{line} --preset stream")[0] == 0
    assert "No job needs sending" in qrc(line)[1]
    assert "other data or settings" in qrc(f"{line} --preset tailored")[2]
