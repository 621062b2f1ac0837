"""``qrc memory``, ``qrc sweep`` and ``qrc reproduce``."""

import json
import subprocess
import sys

import pandas as pd
import pytest
from qiskit.circuit import Parameter, QuantumCircuit
from typer.testing import CliRunner

from qrc_circuits import circuit_model, run_sweep, save_model
from qrc_circuits.cli.app import app
from qrc_circuits.experiments.paper_sweeps import PARTS, figure_sweeps
from qrc_circuits.experiments.trial import Trial

TINY = ["--preset", "small", "--set", "n_qubits=2", "--points", "900"]
STUDY = "preset = 'small'\n[settings]\nn_qubits = 2\nmax_delay = 3\n[grid]\ndt = [1, 2]"


@pytest.fixture
def qrc(tmp_path):
    def run(*arguments):
        return CliRunner().invoke(app, [*map(str, arguments), "--out", str(tmp_path / "out")])

    return run


@pytest.mark.usefixtures("figures")
def test_memory_reports_the_revival_of_the_papers_residual_reservoir(qrc, tmp_path):
    result = qrc("memory", "--preset", "paper-residual", "--backend", "exact", "--json")
    report = json.loads(result.stdout)
    curve = pd.read_csv(tmp_path / "out" / "memory-curve.csv")["capacity"]
    assert report["capacity"] == pytest.approx(curve.tolist())
    assert (len(curve), curve[3:].idxmax()) == (26, 10)
    assert report["processing"]["total"] <= report["n_features"] == 3
    assert report["blp"]["measure"] > report["blp"]["floor"]
    assert report["echo_state"]["sufficient"]
    assert report["contraction"]["norm"] < 1


@pytest.mark.usefixtures("figures")
def test_memory_is_a_sweeps_first_realization(qrc, tmp_path):
    report = json.loads(qrc("memory", *TINY, "--seed", 5, "--max-delay", 4, "--json").stdout)
    sweep = {"settings": report["settings"], "realizations": 1, "seed": 5}
    assert report["capacity"] == pytest.approx(run_sweep(sweep, tmp_path)["capacity"].tolist())


@pytest.mark.usefixtures("figures")
def test_shots_cost_memory(qrc):
    clean, noisy = (
        json.loads(qrc("memory", *TINY, "--json", *extra).stdout)["total_capacity"]
        for extra in ([], ["--shots", 100])
    )
    assert noisy < clean - 1


@pytest.mark.usefixtures("figures")
def test_memory_warns_of_a_reservoir_that_never_forgets(qrc):
    result = qrc("memory", *TINY, "--set", "damping_rate=0", "--set", "memory=none")
    assert result.exit_code == 0
    assert "does not contract" in result.stdout
    assert "never forgets" in result.stderr


@pytest.mark.usefixtures("figures")
def test_a_very_short_run_says_what_it_left_out(qrc):
    result = qrc(
        "memory", "--preset", "small", "--backend=exact", "--points", 30, "--max-delay", 2, "--json"
    )
    report = json.loads(result.stdout)
    assert report["processing"] is None
    assert "Without processing: 36 features would fit any target" in report["notes"][0]


@pytest.mark.usefixtures("figures")
def test_memory_blames_feedback_and_not_size_for_what_needs_a_channel(qrc, tmp_path):
    circuit, path = QuantumCircuit(8), tmp_path / "fed.json"
    circuit.reset(range(8))
    circuit.ry(Parameter("s") + Parameter("a"), 0)
    save_model(circuit_model(circuit).with_feedback({"a": "IIIIIIIZ"}), path)
    words = "--model", path, "--set=observables=z", "--points=90", "--max-delay=2", "--json"
    *_, blp, contraction = json.loads(qrc("memory", *words).stdout)["notes"]
    assert blp.startswith("Without blp: This needs a step that is a channel")
    assert contraction.startswith("Without contraction: This needs a step that is a channel")


@pytest.mark.usefixtures("figures")
def test_memory_prices_a_run_on_the_twin_as_the_device_would(qrc):
    words = "--preset=hardware", "--set=n_qubits=2", "--set=n_reservoirs=1", "--device=fake_manila"
    words += "--points=30", "--max-delay=2", "--json"
    few, many = (
        json.loads(qrc("memory", *words, "--shots", shots).stdout)["device_seconds"]
        for shots in (1000, 100_000)
    )
    assert 0 < few < many / 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["memory", "--max-delay", 5000], "past the washout"),
        (["memory", "--set", "dampingrate=1"], "Did you mean 'damping_rate'"),
        (["memory", "--set", "dt"], "KEY=VALUE"),
        (["memory", "--set", "residual_weight=0.1"], 'no effect unless memory = "residual"'),
        (["reproduce", "fig2", "--set", "swap_angle=1"], 'no effect unless memory = "embedded"'),
        (["reproduce", "fig2", "--set", "horizon=5"], "Unknown key 'horizon'"),
        (["reproduce", "all", "--set", "horizn=5"], "Unknown key 'horizn'"),
        (["reproduce", "bound", "--set", "max_delay=20"], "past max_delay = 20"),
        (["compare", "--set", "residual_delay=30"], 'no effect unless memory = "residual"'),
        (["compare", "--backend", "exact", "--slices", 2], "no effect on the exact"),
        (["compare", "--set", "n_reservoirs=2"], "n_reservoirs has no effect"),
        (["memory", "--set", "backend=exact", "--set", "trotter_steps=2"], "on the exact"),
        (["memory", "--shots", 5, "--set", "shots=6"], "give only one"),
        (["reproduce", "all", "--set", "trotter_steps=2"], "no effect on the exact"),
        (["reproduce", "figS2", "--ridge", 0.1], "ridge has no effect on the task blp"),
        (["reproduce", "fig9"], "'fig2', 'fig3'"),
        (["reproduce", "all", "--set", "residual_weight=0.3"], "varies residual_weight"),
        (["reproduce", "all", "--backend", "ibm", "--device", "ibm_kingston"], "real device"),
        (["reproduce", "fig2", "--jobs", 2, "--scheduler", "unused"], "not both"),
    ],
)
def test_bad_options_are_named_before_any_work(qrc, tmp_path, arguments, message):
    error = qrc(*arguments).exception
    assert isinstance(error, ValueError)
    assert message in str(error)
    assert not (tmp_path / "out").exists()


@pytest.mark.usefixtures("figures")
def test_sweep_prints_the_averages_of_the_rows_that_it_writes(qrc, tmp_path):
    (tmp_path / "mine.toml").write_text(STUDY)
    result = qrc("sweep", tmp_path / "mine.toml", "--realizations", 2, "--jobs", 1, "--json")
    rows = pd.read_csv(tmp_path / "out" / "mine.csv")
    assert len(rows) == 2 * 2 * 4
    expected = rows.groupby(["dt", "delay"])["capacity"].mean().tolist()
    assert [row["mean"] for row in json.loads(result.stdout)["averages"]] == pytest.approx(expected)


@pytest.mark.parametrize("command", ["sweep", "reproduce"])
@pytest.mark.usefixtures("figures")
def test_failures_give_a_message_and_a_non_zero_exit(qrc, tmp_path, monkeypatch, command):
    (tmp_path / "mine.toml").write_text(STUDY)
    monkeypatch.setattr(Trial, "after_washout", lambda self, inputs: 1 / 0)
    what = tmp_path / "mine.toml" if command == "sweep" else "bound"
    result = qrc(command, what, "--realizations", 1, "--jobs", 1)
    assert result.exit_code == 1
    assert "realizations failed" in result.stderr
    assert "ZeroDivisionError" in result.stderr


def test_reproduce_prints_one_json_object(qrc, tmp_path):
    result = qrc("reproduce", "figS2", "--realizations=1", "--set=n_qubits=2", "--jobs=1", "--json")
    report = json.loads(result.stdout)["figS2"]
    saved = json.loads((tmp_path / "out" / "figS2.json").read_text())
    assert saved["version"] == 1
    assert saved["backflow"][0] == pytest.approx(report["backflow"][0], abs=1e-14)
    assert (tmp_path / "out" / "figS2.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.usefixtures("figures")
def test_a_setting_goes_to_the_tasks_and_figures_that_have_it(qrc, tmp_path):
    changes = ["--set=max_delay=12", "--set=product_delay=3", "--set=train=50", "--set=washout=50"]
    changes += ["--set=n_qubits=2", "--set=test=50"]
    assert qrc("reproduce", "fig2", "--realizations=1", "--jobs=1", *changes).exit_code == 0
    rows = pd.read_csv(tmp_path / "out" / "fig2.csv")
    assert (rows["delay"].max(), rows["product_delay"].max()) == (12, 3)
    changes = {"horizon": 5, "residual_delay": 7, "dt": 1, "ridge": 0.1}
    sweeps = figure_sweeps(list(PARTS), 1, 0, changes)
    shares = {
        name: {key for key in changes if own[0].point_settings[0].get(key) == changes[key]}
        for name, own in sweeps.items()
    }
    assert shares["fig2"] == {"residual_delay", "dt", "ridge"}
    assert shares["figS4"] == {"horizon", "dt", "ridge"}
    assert shares["figS2"] == {"dt"}


def test_slices_cannot_be_swept_on_the_exact_backend(tmp_path):
    with pytest.raises(ValueError, match="no effect on the exact backend"):
        run_sweep({"settings": {"backend": "exact"}, "grid": {"trotter_steps": [1, 2]}}, tmp_path)


@pytest.mark.usefixtures("figures")
def test_memory_keeps_the_result_of_other_settings(qrc, tmp_path):
    for seed in (1, 2, 2):
        qrc("memory", *TINY, "--seed", seed)
    earlier = sorted((tmp_path / "out" / "earlier").iterdir())
    assert [path.suffix for path in earlier] == [".csv", ".json", ".png"]
    assert json.loads(earlier[1].read_text())["seed"] == 1
    assert json.loads((tmp_path / "out" / "memory-curve.json").read_text())["seed"] == 2


@pytest.mark.usefixtures("figures")
def test_a_baseline_may_keep_the_settings_of_the_memory_that_it_drops(qrc):
    assert qrc("memory", *TINY, "--set=swap_angle=1", "--set=memory=none").exit_code == 0


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("memory-curve.csv", ["memory", *TINY]),
        ("compare.png", ["compare", "--backend=fused", "--slices=1", "--set=n_qubits=2"]),
        ("figS2.csv", ["reproduce", "figS2", "--realizations=1", "--set=n_qubits=1", "--jobs=1"]),
    ],
)
@pytest.mark.usefixtures("figures")
def test_a_file_of_the_users_stays_where_it_is(qrc, tmp_path, name, arguments):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("mine")
    assert qrc(*arguments).exit_code == 0
    assert (tmp_path / "out" / name).read_text() == "mine"


def test_refusals_do_not_wait_for_heavy_imports(tmp_path):
    (tmp_path / "bad.toml").write_text("[settings]\ndt = -1")
    program = """
import sys
from qrc_circuits.cli.app import app
for line in sys.argv[1:]:
    try:
        app(line.split())
    except (ValueError, OSError):
        print("refused")
print(*sys.modules)
"""
    lines = ["sweep absent.toml", "sweep bad.toml", "memory --model absent.json"]
    lines += ["compare --set colour=1", "reproduce fig2 --slices 2"]
    done = subprocess.run(
        [sys.executable, "-c", program, *lines], cwd=tmp_path, capture_output=True, text=True
    )
    words = done.stdout.split()
    assert words.count("refused") == len(lines)
    assert not {"numba", "pandas", "qiskit", "sklearn", "matplotlib", "scipy.linalg"} & set(words)
