import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

from qrc_circuits import circuit_model, ising_model, save_model
from qrc_circuits.cli.app import main

QUICK = ["--set", "n_qubits=2", "--set", "n_reservoirs=1"]


@pytest.fixture
def qrc(tmp_path, monkeypatch, capsys):
    """Run a command in an empty folder, and give its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["qrc", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def sales(n, name="sales"):
    t = np.arange(n)
    values = 200 + t + 20 * np.sin(np.pi * t / 6) + np.random.default_rng(0).normal(0, 0.5, n)
    return pd.DataFrame({"month": pd.date_range("2010", periods=n, freq="ME"), name: values})


def test_a_file_becomes_a_dated_forecast_with_a_verdict_and_a_plot(qrc):
    sales(132)[:120].to_csv("sales.csv", index=False, sep=";", decimal=",")
    code, out, _ = qrc("forecast", "sales.csv", "--horizon", 12, *QUICK)
    assert code == 0
    for expected in ("120 rows", "monthly", "one-step NMSE", "seasonal last value", "baseline"):
        assert expected in out
    written = pd.read_csv("qrc-output/sales-forecast.csv", parse_dates=["date"])
    assert list(written["date"]) == list(sales(132)["month"][120:])
    np.testing.assert_allclose(written["forecast"], sales(132)["sales"][120:], atol=3)
    assert imread("qrc-output/sales-forecast.png").std() > 0


def test_the_reset_based_circuits_forecast_the_laser_on_aer(qrc):
    arguments = "--backend", "aer", "--points", 400, "--horizon", 5, "--slices", 2, "--json"
    # Left alone, validation may choose no reservoirs, or gates, which have no slices.
    hamiltonian = "--set", "damping_rate=0.5", "--set", "linear=false"
    report = json.loads(qrc("forecast", "santa-fe", *arguments, *hamiltonian, *QUICK)[1])
    assert len(report["forecast"]) == 5
    assert report["one_step_nmse"] < report["backtest"]["methods"][-1]["one_step_nmse"] / 2
    assert 1e-4 < report["deviation_from_exact"]["largest"] < 0.5


@pytest.mark.parametrize("name", ["=1+1", r"$\frac{$", "[/bold]", "売上"])
def test_a_column_name_stays_text(qrc, name):
    sales(60, name).to_csv("in.csv", index=False)
    code, out, _ = qrc("forecast", "in.csv", *QUICK)
    assert code == 0
    assert name in out
    written = pd.read_csv("qrc-output/in-forecast.csv")["column"]
    assert set(written) == {"'=1+1" if name == "=1+1" else name}


def test_groups_targets_and_covariates_from_one_long_file(qrc):
    rng = np.random.default_rng(1)
    parts = [sales(84).assign(shop=shop, offer=rng.integers(0, 2, 84)) for shop in ("b", "a")]
    table = pd.concat(parts).eval("visits = 30 + 10 * offer")
    future = table.index >= 80
    table.assign(**table[["sales", "visits"]].mask(future[:, None] & [True, True])).to_csv(
        "in.csv", index=False
    )
    columns = "--column", "sales", "--column", "visits", "--group", "shop", "--covariate", "offer"
    report = json.loads(qrc("forecast", "in.csv", *columns, "--json", *QUICK)[1])
    found = pd.DataFrame({key: report[key] for key in ("series", "column", "forecast")})
    for shop in "ab":
        visits = found.query("series == @shop and column == 'visits'")["forecast"]
        np.testing.assert_allclose(
            visits, table[future & (table["shop"] == shop)]["visits"], atol=0.1
        )


def test_a_saved_model_is_brought_up_to_date(qrc):
    sales(126)[:120].to_csv("old.csv", index=False)
    sales(126).to_csv("new.csv", index=False)
    first = json.loads(qrc("forecast", "old.csv", "--save", "m.qrc", "--json", *QUICK)[1])
    again = json.loads(qrc("forecast", "old.csv", "--load", "m.qrc", "--json")[1])
    later = json.loads(qrc("forecast", "new.csv", "--load", "m.qrc", "--json")[1])
    assert again["forecast"] == first["forecast"]
    assert later["date"][0] == first["date"][6] == "2020-07-31"


def test_a_loaded_model_takes_a_correction_and_refuses_other_data(qrc):
    table = sales(60).assign(cost=sales(60)["sales"] * 0.99)
    table.to_csv("in.csv", index=False)
    table.assign(sales=table["sales"] + 3).to_csv("other.csv", index=False)
    qrc("forecast", "in.csv", "--column", "sales", "--save", "m.qrc", *QUICK)
    for arguments in (["other.csv"], ["in.csv", "--column", "cost"]):
        code, _, errors = qrc("forecast", *arguments, "--load", "m.qrc")
        assert code == 1
        assert "not the one that the model has seen" in errors
    before = json.loads(qrc("forecast", "in.csv", "--load", "m.qrc", "--json")[1])["forecast"]
    table.loc[48:, "sales"] += 50
    table.to_csv("in.csv", index=False)
    after = json.loads(qrc("forecast", "in.csv", "--load", "m.qrc", "--json")[1])["forecast"]
    assert np.mean(after) > np.mean(before) + 10


def test_each_file_and_column_keeps_its_own_forecast(qrc):
    def written(path, column, n_rows=30):
        Path(path).parent.mkdir(exist_ok=True)
        sales(n_rows).eval("cost = sales / 2").to_csv(path, index=False)
        report = json.loads(qrc("forecast", path, "--column", column, "--json", *QUICK)[1])
        return Path(report["files"][0]).name

    assert written("a/in.csv", "sales") == "in-forecast.csv"
    assert written("a/in.csv", "cost") == "in-forecast-2.csv"
    assert written("b/in.csv", "sales") == "in-forecast-3.csv"
    assert written("a/in.csv", "sales", 33) == "in-forecast.csv"


def test_escape_sequences_never_reach_the_terminal(qrc):
    name = "\x1b]0;title\x07\x1b[2Jsales\x9b"
    sales(30, name).to_csv("in.csv", index=False)
    shown = "".join(qrc("forecast", "in.csv", *QUICK)[1:])
    shown += qrc("forecast", "in.csv", "--column", f"no{name}")[2]
    assert r"\x1b[2Jsales" in shown
    assert not set(shown) & set("\x1b\x07\x9b")


def test_lorenz_is_built_in_and_a_model_comes_from_a_file(qrc):
    save_model(ising_model([[0, 0.7], [0.7, 0]], damping_rate=1.0), "own.json")
    arguments = "--column", "z", "--points", 300, "--model", "own.json", "--slices", 2, "--json"
    report = json.loads(qrc("forecast", "lorenz", *arguments, "--set", "linear=false")[1])
    assert set(report["column"]) == {"z"}
    assert "reads 15 features" in report["model"]


def test_compare_shows_second_order_and_equal_circuit_backends(qrc):
    report = json.loads(qrc("compare", "--slices", 8, "--slices", 16, "--points", 8, "--json")[1])
    errors = pd.DataFrame(report["rows"]).pivot(index="slices", columns="backend", values="largest")
    np.testing.assert_allclose(errors["aer"], errors["fused"], atol=1e-12)
    assert errors["aer"][8] / errors["aer"][16] == pytest.approx(4, rel=0.05)
    assert imread(report["files"][0]).std() > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.csv"], "absent.csv"),
        (["flat.csv"], "constant"),
        (["santa-fe", "--points", 5], "too short"),
        (["santa-fe", "--horizon", 10**9], "horizon must be"),
        (["santa-fe", "--preset", "huge"], "preset must be one of"),
        (["santa-fe", "--backend", "ibm"], "needs a device"),
        (["santa-fe", "--backend", "exact", "--slices", 2], "--slices has no effect"),
        (["santa-fe", "--set", "memory_strength=2"], "Ω"),
        (["santa-fe", "--set", "n_qubits=12"], "GB"),
        (["santa-fe", "--set", "colour=2"], "colour"),
        (["flat.csv", "--save", "flat.csv"], "not a saved forecaster"),
        (["santa-fe", "--save", "flat.csv"], "not a saved forecaster"),
        (["flat.csv", "--save", "flat.csv/m.qrc"], "Cannot write"),
        (["flat.csv", "--out", "flat.csv/out"], "Cannot write"),
        (["santa-fe", "--set", "residual_delay=30"], "no effect"),
        (["santa-fe", "--load", "flat.csv"], "not a saved forecaster"),
    ],
)
def test_a_refusal_is_one_message(qrc, arguments, message):
    pd.DataFrame({"level": [4.0] * 40}).to_csv("flat.csv", index=False)
    code, _, errors = qrc("forecast", *arguments)
    assert code == 1
    assert errors.startswith("Error: ")
    assert errors.count("\n") == 1
    assert message in errors


@pytest.mark.parametrize("arguments", [["--help"], ["forecast", "absent.csv"]])
def test_help_and_a_missing_file_import_no_heavy_library(arguments):
    code = "import atexit, sys, qrc_circuits.cli.app as app; "
    code += "atexit.register(lambda: print(*sys.modules)); app.main()"
    loaded = subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True
    )
    assert "typer" in loaded.stdout.split()
    assert not {"numpy", "pandas", "qiskit", "sklearn", "matplotlib"} & set(loaded.stdout.split())


@pytest.mark.parametrize("line", ["reproduce fig2", "memory --backend exact"])
def test_slices_need_a_circuit(qrc, line):
    code, _, errors = qrc(*line.split(), "--slices", 2)
    assert code == 1
    assert "--backend fused" in errors


def test_an_undated_file_is_new_unless_it_repeats_the_whole_history(qrc):
    values = np.random.default_rng(1).normal(size=230).round(2)
    for name, rows in {"old": values[:120], "all": values[:123], "next": values[120:]}.items():
        pd.DataFrame({"y": rows}).to_csv(f"{name}.csv", index=False)
    qrc("forecast", "old.csv", "--save", "m.qrc", *QUICK)
    assert "Took in 3 new" in qrc("forecast", "all.csv", "--load", "m.qrc")[1]
    assert "Took in 110 new" in qrc("forecast", "next.csv", "--load", "m.qrc")[1]


def test_the_columns_that_drive_a_model_are_named_and_the_table_fits_80_columns(qrc, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    circuit = QuantumCircuit(2)
    circuit.h(0)
    with_inputs = circuit.copy()
    with_inputs.rx(Parameter("x10"), 0)
    with_inputs.ry(Parameter("x2"), 1)
    save_model(circuit_model(with_inputs), "two.json")
    save_model(circuit_model(circuit), "none.json")
    sales(80).eval("cost = sales ** 0.5").to_csv("in.csv", index=False)
    arguments = "forecast", "in.csv", "--column", "sales", "--column", "cost", "--model"
    assert "no input" in qrc(*arguments, "none.json")[2]
    assert "column sales drives x2, column cost drives x10" in qrc(*arguments, "two.json")[1]
    out = qrc("forecast", "in.csv", "--column", "sales", *QUICK)[1]
    for words in ("same reservoir without memory", "(features unused)", "one-step  ", "value's"):
        assert words in out.split("Backtest:")[1]
