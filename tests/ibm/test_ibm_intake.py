"""A device run keeps the order of its rows and the names of its columns."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ibm_standin import NAME
from qiskit import QuantumCircuit, qpy
from qiskit.circuit import Parameter

from qrc_circuits import circuit_model, collect, ising_model, plan, submit

OPTIONS = {"model": ising_model([[0]], 0.7, 1.0, 2.0), "observables": "z", "device": NAME}
DAYS = pd.date_range("2024-01-01", periods=60)
FLOW = pd.Series(np.random.default_rng(0).random(60), DAYS, name="flow")
LEVEL = FLOW.ewm(alpha=0.6).mean().rename("level")


def test_newest_first_dates_forecast_the_future(service):
    sawtooth = pd.Series(np.arange(60) % 2 + np.arange(60) / 100, DAYS)
    submit(plan(sawtooth[::-1], horizon=1, shots=500, **OPTIONS), "run")
    collect("run")
    held_out = pd.read_csv("run/predictions.csv")["truth"]
    assert held_out.to_numpy() == pytest.approx(sawtooth.to_numpy()[-len(held_out) :])
    # The next value is 0.6. The one before the first would be 0.99.
    assert pd.read_csv("run/forecast.csv")["forecast"][0] < 0.75
    assert submit(plan(sawtooth.to_numpy(), horizon=1, shots=500, **OPTIONS), "run") == []


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("bare", ["neither", "series", "target"])
def test_a_target_stays_with_its_rows_in_any_order(service, bare, seed):
    order = np.random.default_rng(seed).permutation(60)
    series, target = FLOW.iloc[order], LEVEL.iloc[order]
    series = series.to_numpy() if bare == "series" else series
    target = target.to_numpy() if bare == "target" else target
    task = plan(series, target, **OPTIONS).task
    np.testing.assert_array_equal(np.c_[task.series, task.target], np.c_[FLOW, LEVEL])


@pytest.mark.parametrize(
    ("series", "target", "message"),
    [
        (FLOW.drop(DAYS[[20, 21, 40]]), None, "no row at 3 time.*first at 2024-01-21"),
        (FLOW.reset_index(drop=True).drop(7), None, "no row at 1 time.*first at 7"),
        (FLOW, LEVEL.mask(LEVEL.index == "2024-01-06"), "target has NaN.*first at 2024-01-06"),
        (pd.concat({"a": FLOW, "b": LEVEL}), None, "one series, and got 2"),
        ({"a": FLOW, "b": LEVEL}, None, "one series, and got 2"),
        (pd.concat([FLOW, LEVEL]), None, "2024-01-01"),
        (FLOW, LEVEL.shift(1, freq="D"), "same rows"),
        (FLOW, LEVEL.to_numpy()[1:], "same rows"),
        (FLOW, 3.0, "must have shape"),
        (FLOW.to_frame().iloc[:, :0], None, "0 column"),
    ],
)
def test_gaps_and_joined_series_are_refused_before_ibm_is_asked(service, series, target, message):
    with pytest.raises(ValueError, match=message):
        plan(series, target, **OPTIONS)
    assert service.logins == 0


def test_the_commands_take_a_file_as_python_takes_its_table(qrc, service):
    table = pd.concat([FLOW, LEVEL], axis=1).rename_axis("day")
    line = "submit {} --column flow --target level --set n_reservoirs=1 --shots 200 --yes --json"
    table[::-1].to_csv("newest-first.csv")
    table.drop(DAYS[20]).to_csv("gap.csv")
    assert "first at 2024-01-21" in qrc(line.format("gap.csv"))[2]
    assert qrc(line.format("newest-first.csv"))[0] == 0
    assert np.load("qrc-output/device-run/task.npz")["series"] == pytest.approx(FLOW.to_numpy())
    pd.concat({"a": table, "b": table}, names=["tank"]).to_csv("two.csv")
    assert "one series, and got 2" in qrc(line.format("two.csv --group tank"))[2]


def write_step(*names):
    step = QuantumCircuit(1)
    step.reset(0)
    step.ry(0.3 + sum((at + 1) * Parameter(name) for at, name in enumerate(names)), 0)
    with open("step.qpy", "wb") as stream:
        qpy.dump(step, stream)
    pd.concat([FLOW, LEVEL], axis=1).to_csv("tank.csv", index=False)
    return step


def test_each_command_shows_which_column_drives_which_input(qrc):
    write_step("x10", "x2")
    line = "tank.csv --column level --column flow --model step.qpy --set observables=z --window 1"
    line += " --device fake_manila --out run"
    for command in (f"plan {line}", f"submit {line} --yes", f"submit {line}", "collect run"):
        assert "column level drives x2, column flow drives x10" in qrc(command)[1]
    assert json.loads(qrc("collect run --json")[1])["inputs"] == {"x2": "level", "x10": "flow"}
    assert json.loads(qrc(f"plan {line} --json")[1])["points"] == 60


@pytest.mark.parametrize("command", ["plan", "submit --yes"])
def test_a_model_without_an_input_is_refused_as_such(qrc, command):
    step = write_step()
    code, _, error = qrc(f"{command} tank.csv --column flow --model step.qpy --out run")
    assert (code, "has no input" in error, Path("run").exists()) == (1, True, False)
    with pytest.raises(ValueError, match="has no input"):
        plan(FLOW, model=circuit_model(step))
