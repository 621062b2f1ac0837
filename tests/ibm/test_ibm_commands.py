"""``qrc plan``, ``submit`` and ``collect``, and the presets through the commands."""

import json
import re
import subprocess
import sys
from itertools import accumulate
from pathlib import Path

import ibm_standin
import numpy as np
import pandas as pd
import pytest
from qiskit import QuantumCircuit, qpy
from qiskit.circuit import Parameter

from qrc_circuits.series.datasets import santa_fe

TINY = "--set n_qubits=1 --set memory=none --set damping_rate=1.5 --set observables=z --points 60"
TINY += " --protocol replay"


def test_a_thousand_points_fit_the_free_plan(qrc):
    code, out, _ = qrc(
        "plan santa-fe --preset hardware --device fake_kingston --points 1000 --shots 1024 --json"
    )
    plan = json.loads(out)
    assert (code, plan["refusals"]) == (0, [])
    assert 999 * 1024 * 250e-6 + 2 * plan["jobs"] < plan["device_seconds"] <= 600
    assert plan["two_qubit_gates"] == 9 * 19 * plan["window"]
    assert plan["depth"] > 19 * plan["window"]
    assert plan["shots_needed"] == pytest.approx(1024 / plan["signal_to_noise"] ** 2, rel=0.1)
    curve = {point["shots"]: point["nmse"] for point in plan["curve"]}
    assert curve[64] > curve[1024] == plan["predicted_nmse"] > curve[65_536]
    assert curve[4096] <= 0.2
    series = santa_fe(1000)
    lags = np.c_[np.ones(988), np.lib.stride_tricks.sliding_window_view(series[:-1], 12)]
    fitted = lags[688:] @ np.linalg.lstsq(lags[88:688], series[100:700], rcond=None)[0]
    plain = np.mean((fitted - series[700:]) ** 2) / series[700:].var()
    assert plan["linear_nmse"] == pytest.approx(plain)
    assert [path.name for path in Path().glob("[!.]*/[!.]*")] == ["plan.png"]


def test_the_presets_remember_on_the_twin(qrc):
    def capacity(arguments):
        line = f"memory --device fake_kingston --shots 4096 --json --preset {arguments}"
        return json.loads(qrc(line)[1])["capacity"]

    assert sum(capacity("hardware")[:12]) >= 4.0
    assert capacity("hardware-residual")[25] >= 0.7
    assert capacity("hardware-residual --set memory=none")[25] < 0.05


def test_the_papers_settings_are_refused_with_the_shots_that_they_need(qrc):
    line = "submit santa-fe --preset paper-embedded --shots 4096 --points 200 --yes --out run"
    code, _, error = qrc(line)
    assert code == 1
    assert "signal is below the noise" in error
    needed = re.search(r"would need ([\d,]+) shots .* median feature ([\d,]+)", error).groups()
    strongest, median = (int(shots.replace(",", "")) for shots in needed)
    assert 4096 < strongest < 100_000 < median
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--device fake_miami", "no reset"),
        ("--device fake_manila --preset hardware", "needs 7 connected qubits"),
        (f"{TINY} --budget 5", "over the budget of 5"),
        (f"{TINY} --shots 100000", "over the budget of 600"),
        (f"{TINY} --shots 2", "--allow-weak-signal"),
        (f"{TINY} --set feild=1", "Did you mean 'field'"),
        ("--set residual_delay=3", 'no effect unless memory = "residual"'),
        ("--points 5", "takes 20 to"),
    ],
)
def test_bad_requests_are_refused_before_anything_is_written(qrc, arguments, message):
    code, _, error = qrc(f"submit santa-fe --yes --out run {arguments}")
    assert code == 1
    assert message in error
    assert not Path("run").exists()


def test_missing_credentials_and_gaps_are_refused(qrc, service, monkeypatch):
    monkeypatch.delenv("QISKIT_IBM_TOKEN")
    assert "save_account" in qrc("submit santa-fe --device ibm_standin --yes")[2]
    Path("gaps.csv").write_text(
        "level\n" + "\n".join("NA" if k == 9 else f"{k % 7}" for k in range(40))
    )
    assert "NaN" in qrc("plan gaps.csv")[2]


def test_plan_prices_what_submit_would_refuse(qrc):
    code, out, error = qrc(f"plan santa-fe {TINY} --shots 100000")
    assert code == 0
    assert "device seconds" in out
    assert "would refuse" in error
    assert qrc(f"plan santa-fe {TINY} --budget 5")[0] == 1
    assert qrc(f"plan santa-fe {TINY} --shots 2")[0] == 1
    assert qrc(f"plan santa-fe {TINY} --shots 2 --allow-weak-signal")[0] == 0


def test_submit_shows_the_plan_and_asks(qrc, service):
    line = f"submit santa-fe --device ibm_standin {TINY}"
    for answer in ("", "n\n"):
        code, out, error = qrc(line, answer)
        assert (code, service.requests) == (1, 0)
        assert "Price:" in out
        assert "mine, on the open plan (free)" in out
        assert "Nothing was sent" in error
    service.fates[0] = "failed"
    assert qrc(line, "y\n")[0] == 0
    code, _, error = qrc("collect qrc-output/device-run")
    assert (code, service.requests) == (1, 1)
    assert "--resend" in error
    code, _, error = qrc("collect qrc-output/device-run --resend", "y\n")
    assert code == 0
    assert error.index("open plan (free)") < error.index("[y/N]")
    assert "No job needs sending" in qrc(line)[1]
    assert service.requests == 2


def test_a_process_that_dies_mid_batch_is_finished_by_another(qrc, service):
    line = f"submit santa-fe --device ibm_standin {TINY} --shots 8192 --yes --out run"
    command = [sys.executable, ibm_standin.__file__, str(service.root), *line.split()]
    died = subprocess.run(command, capture_output=True, check=False)
    assert died.returncode == 137, died.stderr
    assert json.loads(qrc(f"{line} --json")[1])["sent"] == [2]
    assert service.copies() == {0: 1, 1: 1, 2: 1}
    assert json.loads(qrc("collect run --json")[1])["complete"]


def test_a_rehearsal_on_a_fake_device_scores_as_predicted(qrc):
    values = 20 + 5 * np.sin(0.7 * np.arange(500))
    pd.DataFrame({"=cost $in$ \\x": values}).to_csv("mine.csv", index=False)
    line = "submit mine.csv --preset hardware --set n_reservoirs=2 --set n_qubits=2"
    assert qrc(f"{line} --yes --out run")[0] == 0
    report = json.loads(qrc("collect run --json")[1])
    assert report["simulated"]
    assert report["nmse"] == pytest.approx(report["predicted_nmse"], rel=0.7)
    table = pd.read_csv("run/predictions.csv")
    assert table["truth"].to_numpy() == pytest.approx(values[table["point"]])
    error = np.mean((table["device"] - table["truth"]) ** 2) / np.var(table["truth"])
    assert error == pytest.approx(report["nmse"]) == report["one_step_nmse"]
    assert error < 0.05
    # The features can be rebuilt from the raw counts: ZZ is the parity in its basis.
    patches = json.loads(Path("run/reservoir-0.json").read_text())["patches"]
    bases = [patch["basis"] for patch in patches]
    counts = np.load("run/counts/0.npz")["counts"][:, 0, bases.index("ZZ")]
    features = pd.read_csv("run/features.csv")["ZZ_0"][: len(counts)]
    assert features.to_numpy() == pytest.approx(counts @ [1, -1, -1, 1] / 1024)
    assert Path("run/result.png").stat().st_size > 10_000


def test_a_rehearsal_with_another_reset_error_is_another_run(qrc):
    line = f"submit santa-fe {TINY} --device fake_manila --yes"
    assert qrc(line)[0] == 0
    assert "other data or settings" in qrc(f"{line} --reset-error 0.2")[2]


def test_several_reservoirs_are_priced_before_the_first_is_paid_for(qrc, service):
    line = f"memory {TINY} --set n_qubits=2 --max-delay 3 --backend ibm --device ibm_standin"
    line += " --slices 1 --shots 1024 --set n_reservoirs="
    code, _, error = qrc(f"{line}4")
    assert (code, service.requests) == (1, 0)
    assert "budget of 60 a day" in error
    assert qrc(f"{line}2")[0] == qrc(f"{line}2")[0] == 0
    assert service.requests == 2


def test_a_forecast_is_priced_with_its_closed_loop_before_anything_is_paid_for(qrc, service):
    chaos = accumulate(range(119), lambda x, _: 3.99 * x * (1 - x), initial=0.3)
    pd.DataFrame({"x": chaos}).to_csv("chaos.csv", index=False)
    line = f"forecast chaos.csv {TINY} --set linear=false --backend ibm --device ibm_standin"
    line += " --slices 1 --shots 1024 --horizon "
    code, _, error = qrc(f"{line}20 --set n_reservoirs=1")
    assert (code, service.requests) == (1, 0)
    assert "closed loop of 20 step(s)" in error
    code, _, error = qrc(f"{line}3 --set n_reservoirs=1")
    assert code == 0
    assert "closed loop of 3 jobs" in error
    assert service.requests > 0


def test_no_file_of_the_users_is_replaced(qrc):
    options = f"santa-fe {TINY} --device fake_manila --out mine"
    Path("mine").mkdir()
    names = ["plan.png", "features.csv", "predictions.csv", "result.png"]
    for name in names:
        Path("mine", name).write_text("precious")
    assert "plan-2.png" in qrc(f"plan {options}")[1]
    for name in ("task.npz", "reservoir-0.json", "run.json"):
        Path("mine", name).write_text("precious")
        assert qrc(f"submit {options} --yes")[0] == 1
        assert Path("mine", name).read_text() == "precious"
        Path("mine", name).unlink()
    assert qrc(f"submit {options} --yes")[0] == 0
    assert "features-2.csv" in qrc("collect mine")[1]
    assert {Path("mine", name).read_text() for name in names} == {"precious"}


@pytest.mark.parametrize("command", ["plan", "submit --yes"])
def test_a_folder_that_cannot_be_written_is_noticed_before_the_work(qrc, service, command):
    Path("file").touch()
    code, _, error = qrc(f"{command} santa-fe --device ibm_standin --out file/run")
    assert (code, service.logins) == (1, 0)
    assert "Cannot write" in error


def test_any_target_is_predicted_from_several_columns(qrc):
    a, b = np.random.default_rng(0).random((2, 600))
    pd.DataFrame({"a": a, "y": 2 * a + b, "b": b}).to_csv("mine.csv", index=False)
    line = "mine.csv --column a --column b --target y --shots 300 --preset stream"
    assert qrc(f"submit {line} --yes --out run")[0] == 0
    report = json.loads(qrc("collect run --json")[1])
    assert report["linear_nmse"] < 1e-20 < report["nmse"] < 0.3
    table = pd.read_csv("run/predictions.csv")
    assert table["truth"].to_numpy() == pytest.approx((2 * a + b)[table["point"]])
    assert "other data or settings" in qrc(f"submit {line} --horizon 2 --yes --out run")[2]


def test_one_submission_forecasts_many_steps(qrc):
    values = 20 + 5 * np.sin(0.7 * np.arange(606))
    pd.DataFrame({"level": values[:600]}).to_csv("mine.csv", index=False)
    line = "submit mine.csv --shots 300 --horizon 6 --set n_reservoirs=12 --yes --out run"
    assert qrc(line)[0] == 0
    assert "Steps ahead" in qrc("collect run")[1]
    assert pd.read_csv("run/forecast.csv")["forecast"].to_numpy() == pytest.approx(
        values[600:], abs=1.5
    )
    table = pd.read_csv("run/predictions.csv")
    assert set(table["ahead"]) == set(range(1, 7))
    assert table["truth"].to_numpy() == pytest.approx(values[table["point"]])


def test_a_model_file_is_planned(qrc):
    x, circuit = Parameter("x"), QuantumCircuit(2)
    circuit.cx(0, 1)
    circuit.reset(0)
    circuit.ry(2 * (x**0.5).arcsin(), 0)
    circuit.ry(0.7, 1)
    with open("mine.qpy", "wb") as stream:
        qpy.dump(circuit, stream)
    # The held-out part leaves the training range, where this angle is not defined.
    np.savetxt("mine.csv", np.sin(0.7 * np.arange(600)) * np.linspace(1, 1.1, 600))
    line = "mine.csv --model mine.qpy --set observables=z --out run"
    assert "Predicted" in qrc(f"plan {line}")[1]
    assert "no effect beside a model" in qrc(f"plan {line} --set field=2")[2]
