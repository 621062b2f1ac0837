"""Sweeps: keys, resuming, failures, refusals and averages."""

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import ExtraTreesRegressor
from threadpoolctl import threadpool_info

from qrc_circuits import run_sweep
from qrc_circuits.experiments.grid import Sweep
from qrc_circuits.experiments.results import average, report_sweep
from qrc_circuits.experiments.tasks import TASKS
from qrc_circuits.experiments.trial import Task, Trial

SMALL = {"n_qubits": 2, "backend": "exact", "washout": 40, "train": 120, "test": 60}


def small(task="memory", realizations=2, grid=None, seed=0, **settings):
    return Sweep(task, "small", SMALL | settings, grid or {}, realizations, seed)


def counting_task(calls, fails=lambda trial: False):
    def measure(trial):
        calls.append(trial.settings["dt"])
        if fails(trial):
            raise ArithmeticError("=no luck")
        yield {"draw": trial.rng.random()}

    return Task("counting", measure, "draw")


def test_a_rerun_does_only_what_is_missing(tmp_path):
    calls = []
    task = counting_task(calls)
    first = run_sweep(small(task, 2, {"dt": [1, 2]}), tmp_path, jobs=1)
    calls.clear()
    second = run_sweep(small(task, 3, {"dt": [3.0, 2.0, 1.0]}), tmp_path, jobs=1)
    assert sorted(calls) == [1, 2, 3, 3, 3]
    assert len(first.merge(second)) == len(first) == 4


@pytest.mark.usefixtures("figures")
def test_other_settings_in_the_folder_are_neither_mixed_in_nor_overwritten(tmp_path):
    sweeps = [small(), small(seed=1), small(shots=50), small(train=121), small(backend="fused")]
    tables, texts = [], []
    for sweep in sweeps:
        tables.append(run_sweep(sweep, tmp_path, jobs=1))
        texts.append(report_sweep(sweep, tables[-1], tmp_path).files[1].read_text())
    assert len({tuple(table["capacity"]) for table in tables}) == len(sweeps)
    assert {path.read_text() for path in tmp_path.rglob("*.csv")} == set(texts)
    pd.testing.assert_frame_equal(tables[2], run_sweep(sweeps[2], tmp_path / "alone", jobs=1))


@pytest.mark.usefixtures("figures")
def test_a_users_own_file_of_the_same_name_is_left_alone(tmp_path):
    (tmp_path / "sweep.csv").write_text("mine")
    for _ in range(2):
        report = report_sweep(small(), run_sweep(small(), tmp_path, jobs=1), tmp_path)
    assert (tmp_path / "sweep.csv").read_text() == "mine"
    assert report.files[1].name == "sweep-2.csv"
    assert not (tmp_path / "earlier").exists()


@pytest.mark.parametrize("lost", [1, 2, 300])
def test_a_half_written_last_row_is_recovered_from(tmp_path, lost):
    calls = []
    sweep = small(counting_task(calls), 3)
    whole = run_sweep(sweep, tmp_path, jobs=1)
    path = tmp_path / "rows.jsonl"
    path.write_bytes(path.read_bytes()[:-lost])
    for _ in range(2):
        pd.testing.assert_frame_equal(run_sweep(sweep, tmp_path, jobs=1), whole)
    assert len(calls) == 3 + (lost > 1)  # without its newline alone, a row is still whole


def test_a_failure_is_recorded_counted_and_retried(tmp_path):
    calls = []
    flaky = small(counting_task(calls, lambda trial: len(calls) == 2), 3, {"dt": [1, 2]})
    with pytest.warns(RuntimeWarning, match="1 of 6 realizations failed.*no luck"):
        rows = run_sweep(flaky, tmp_path, jobs=1)
    report = report_sweep(flaky, rows, tmp_path)
    assert report.tables["averages"][["n", "failed"]].values.tolist() == [[3, 0], [2, 1]]
    assert "no luck" in (tmp_path / "rows.jsonl").read_text()
    assert "no luck" in (tmp_path / "sweep.csv").read_text()
    assert run_sweep(flaky, tmp_path, jobs=1)["error"].isna().all()
    assert len(calls) == 7


@pytest.mark.parametrize(
    "records", [[], [{"y": np.nan, "x": 1}], [{"y": 1}], [{"y": 1, "x": 1, "dt": 2}]]
)
def test_unusable_records_count_as_failures(tmp_path, records):
    sweep = small(Task("broken", lambda trial: records, "y", "x"))
    with pytest.warns(RuntimeWarning, match="2 of 2"):
        rows = run_sweep(sweep, tmp_path, jobs=1)
    table = report_sweep(sweep, rows, tmp_path).tables["averages"]
    assert table[["n", "failed"]].values.tolist() == [[0, 2]]


def test_averages_count_failures_at_every_position():
    rows = pd.DataFrame(
        {
            "shots": [None, None, None, None, None, 5],
            "x": [0, 1, 0, 1, None, None],
            "y": [1.0, 10.0, 3.0, 30.0, None, None],
            "error": [None, None, None, None, "bad", "bad"],
        }
    )
    table = average(rows, ["shots"], "y", "x")
    np.testing.assert_allclose(table["mean"], [2, 20, np.nan])
    np.testing.assert_allclose(table["std"][:2], np.sqrt([2, 200]))
    assert table[["n", "failed"]].values.tolist() == [[2, 1], [2, 1], [0, 1]]


def test_the_spread_is_that_between_realizations_and_not_between_delays(tmp_path):
    sweep = small(realizations=3, grid={"dt": [1, 2], "field": [0.3, 0.9]}, max_delay=9)
    rows = run_sweep(sweep, tmp_path, jobs=1)
    values = rows["capacity"].to_numpy().reshape(3, 2, 2, 10)  # realization, dt, field, delay
    for by, x, over in [(["dt", "field"], None, 3), (["dt"], "delay", 2), ([], None, (1, 2, 3))]:
        table, each = average(rows, by, "capacity", x), values.mean(axis=over).reshape(3, -1)
        np.testing.assert_allclose(table["mean"], each.mean(axis=0))
        np.testing.assert_allclose(table["std"], each.std(axis=0, ddof=1))
        assert set(table["n"]) == {3}


def test_tables_of_two_seeds_hold_twice_the_realizations(tmp_path):
    rows = pd.concat([run_sweep(small(seed=seed), tmp_path, jobs=1) for seed in (0, 1)])
    assert average(rows, [], "capacity")["n"].item() == 4
    assert average(rows, ["seed"], "capacity", "delay")["n"].tolist() == [2] * 52


def test_grid_points_are_paired_and_realizations_differ():
    first, second = small(grid={"memory_strength": [0.2, 0.9]}).point_settings
    one, paired, other = Trial(first, 0, 0), Trial(second, 0, 0), Trial(first, 0, 1)
    assert one.models[0].drift == paired.models[0].drift != other.models[0].drift
    for draw in (Trial.random_inputs, Trial.initial_states):
        reference = draw(one)
        np.testing.assert_array_equal(reference, draw(paired))
        assert not np.allclose(reference, draw(other))


def test_jobs_run_on_one_blas_thread(tmp_path):
    def measure(trial):
        yield {"threads": max(pool["num_threads"] for pool in threadpool_info())}

    rows = run_sweep(small(Task("threads", measure, "threads")), tmp_path, jobs=1)
    assert set(rows["threads"]) == {1}


@pytest.mark.parametrize("task", TASKS)
def test_every_task_responds_to_the_grid(tmp_path, task):
    sweep = small(task, 1, {"memory_strength": [0.0], "damping_rate": [0.05, 2.0]})
    rows = run_sweep(sweep, tmp_path, jobs=1)
    weak, strong = rows.groupby("damping_rate")[TASKS[task].y].sum()
    assert weak != pytest.approx(strong)


def test_lists_and_text_can_be_varied_and_plotted(tmp_path):
    sweep = small("product", 2, {"observables": ["z", ["XY", "ZI"]], "alpha": [0, "auto"]})
    report = report_sweep(sweep, run_sweep(sweep, tmp_path, jobs=1), tmp_path, r"$\cost^$")
    assert report.tables["averages"]["n"].tolist() == [2] * 4
    assert report.files[2].read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("realisations = 3", "'realisations'.*Did you mean 'realizations'"),
        ("dt = 3", r"dt is a setting; put it under \[settings\]"),
        ("task = 'dance'", "task must be one of"),
        ("task = ['memory']", "task must be one of"),
        ("preset = 'huge'", "preset must be one of"),
        ("realizations = 0", "realizations must be"),
        ("realizations = 1_000_000\n[grid]\ndt = [1, 2]", "Grid points × realizations"),
        ("grid = 3", "grid must be a table"),
        ("[settings]\ndamping = 1", "Did you mean 'damping_rate'"),
        ("[settings]\ndt = nan", "dt must be a finite"),
        ("[settings]\ndt = 2026-01-01", "dt must be a finite"),
        ("[settings]\ndt = true", "dt must be a finite"),
        ("[settings]\ngraph = 3", "graph must be"),
        ("[settings]\nobservables = ['ZZ']", "'ZZ' has length 2"),
        ("[settings]\nalpha = 'big'", "alpha"),
        ("[settings]\nshots = 0", "shots"),
        ("[settings]\nn_qubits = 40", "GB of memory"),
        ("[settings]\nmax_delay = 1001", "past the washout"),
        ("[settings]\nbackend = 'ibm'", "never uses a real device"),
        ("[settings]\nbackend = 'ibm'\ndevice = 'ibm_kingston'", "never uses a real device"),
        ("[settings]\ndt = 1\n[grid]\ndt = [2]", "both"),
        ("[grid]\ndt = 2", "must be a list"),
        ("[grid]\ndt = []", "number of values of dt"),
        ("[grid]\ndt = [1, 1.0]", "twice"),
        ("[grid]\nmemory_strength = [0.5, 1.5]", "between 0 and 1; got 1.5"),
        ("[grid]\nresidual_weight = [0.5, 1]", "no effect unless"),
        ("[settings]\nresidual_delay = 10", "no effect unless"),
        ("[settings]\nbackend = 'exact'\ntrotter_steps = 2", "no effect on the exact"),
        ("[settings]\nalpha = 0.1\nridge = 0.1", "give only one"),
        ("[settings]\nn_qubits = 2\ndevice = 'fake_miami'", "has no reset"),
        ("task = 'processing'\n[grid]\nalpha = [0, 1]", "no effect on the task"),
        ("task = 'parity'\n[settings]\nmax_length = 0", "max_length must be"),
        ("task = 'blp'", "n_reservoirs = 1"),
        ("task = 'santa-fe'\n[settings]\ntrain = 9000", "Santa Fe"),
        ("task = 'mackey-glass'\n[settings]\nstarts = 9999", "For mackey-glass"),
        ("[grid", "not a TOML file"),
        ("points = 3", "points must be a list of tables"),
        ("[points]\ndt = 1", "points must be a list of tables"),
        ("[[points]]\ndt = 1\n[[points]]\ndt = 1.0", "a name of its own"),
        ("[[points]]\nname = 4", "a name of its own, as text"),
        ("[[points]]\ndtt = 1", "Did you mean 'dt'"),
        ("[[points]]\ndt = 1\n[grid]\ndt = [2]", "both"),
        ("[[points]]\n[[points]]\nmemory = 'none'\nswap_angle = 1", "swap_angle has no effect"),
        ("[[points]]\n[[points]]\nesn = true\nshots = 9", "no effect on an echo state"),
        ("[[points]]\nesn = true\n[[points]]\nesn_leak = 0.5", "unless esn = true"),
        ("[grid]\nesn_radius = [0.5, 1]", "unless esn = true"),
        ("[settings]\nesn = 'no'", "esn must be one of"),
        ("[settings]\nesn = true\nesn_units = 100_000", "esn_units must be"),
        ("task = 'blp'\n[settings]\nesn = true\nn_reservoirs = 1", "one quantum reservoir"),
        ("task = 'processing'\n[[points]]\nalpha = 1", "no effect on the task"),
        ("baseline = 'b'\n[[points]]\nname = 'a'\n[[points]]\ndt = 1", "baseline must pick"),
        ("baseline = {dt = 3}\n[grid]\ndt = [1, 2]", "baseline must pick"),
        ("baseline = {dt = 1}\n[grid]\ndt = [1]", "baseline must pick"),
        ("baseline = 4\n[grid]\ndt = [1, 4]", "baseline must pick"),
        ("confirm_seed = 0\n[grid]\ndt = [1, 2]", "must differ from seed"),
        ("confirm_seed = 1", "needs points or a grid"),
        ("confidence = 95", "confidence must be between"),
        ("[plot]\ncolor = 'dt'", "Did you mean 'colour'"),
        ("[plot]\nband = 'sem'", "band must be one of"),
        ("[plot]\nx = 'field'\n[grid]\ndt = [1, 2]", "x must be one of 'dt'"),
        ("[plot]\nx = 'dt'\ncolour = 'dt'\n[grid]\ndt = [1, 2]", "colour must be one of"),
        ("[plot]\ndown = 'dt'\n[grid]\ndt = [1, 2, 3, 4, 5, 6, 7]", "For panels"),
    ],
)
def test_a_bad_file_is_named_before_any_work(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(ValueError, match=message):
        run_sweep(tmp_path / "bad.toml", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_absolute_ridge_acts_on_the_raw_features(tmp_path):
    sweep = small("product", 1, product_delay=1, ridge=1e-3)
    trial = Trial(sweep.point_settings[0], 0, 0)
    inputs = trial.random_inputs()
    x, y = trial.features(inputs), inputs * np.roll(inputs, 1)
    centred = x[40:160] - x[40:160].mean(axis=0)
    weights = np.linalg.solve(centred.T @ centred + 1e-3 * np.eye(15), centred.T @ y[40:160])
    expected = np.corrcoef(x[160:] @ weights, y[160:])[0, 1] ** 2
    assert run_sweep(sweep, tmp_path, jobs=1)["capacity"].item() == pytest.approx(expected)


def test_any_regressor_is_a_readout_and_is_seeded(tmp_path):
    readouts = [DummyRegressor(), ExtraTreesRegressor(3), ExtraTreesRegressor(4)]
    sweep = small("product", 1, {"readout": readouts}, product_delay=0)
    first, again = (run_sweep(sweep, tmp_path / name, jobs=1)["capacity"] for name in "ab")
    assert first[0] == 0 < first[1] != first[2]
    assert first.equals(again)


@pytest.mark.usefixtures("figures")
def test_less_noise_on_the_channel_means_fewer_errors_and_is_named_best(tmp_path):
    sweep = small("channel-equalisation", 2, {"snr_db": [0, 30]}, train=600, n_reservoirs=6)
    report = report_sweep(sweep, run_sweep(sweep, tmp_path, jobs=1), tmp_path)
    noisy, clean = report.tables["averages"]["mean"]
    assert clean < noisy / 2 < 0.75 / 2
    assert report.conclusion == f"Lowest mean error_rate, {clean:.3g}, at snr_db = 30"


def test_three_settings_get_an_axis_colours_and_panels_with_one_star(tmp_path, figures):
    def measure(trial):
        dt, field, rate = (trial.settings[key] for key in ("dt", "field", "damping_rate"))
        yield {"score": -((dt - 2) ** 2) - (field - 1) ** 2 + rate}

    grid = {"damping_rate": [0.1, 0.2], "dt": [1, 2, 3, 4], "field": [1, 2, 3]}
    sweep = small(Task("peak", measure, "score"), 1, grid)
    tables = report_sweep(sweep, run_sweep(sweep, tmp_path, jobs=1), tmp_path).tables
    (best,) = tables["best"].to_dict("records")
    assert best == {"damping_rate": 0.2, "dt": 2, "field": 1, "mean": 0.2}
    (canvas,) = figures
    assert [axes.get_title() for axes in canvas.axes] == [
        "damping_rate = 0.1",
        "damping_rate = 0.2",
    ]
    stars = [line.get_xydata() for line in canvas.axes[1].lines if line.get_marker() == "*"]
    assert np.vstack(stars).tolist() == [[2, 0.2]]


def test_a_large_table_stores_a_fixed_setting_once(tmp_path, monkeypatch):
    sweep = small(grid={"dt": [1, 2]}, max_delay=3)
    usual = run_sweep(sweep, tmp_path, jobs=1)
    monkeypatch.setattr("qrc_circuits.experiments.table.LARGE_TABLE", 1)
    monkeypatch.setattr("qrc_circuits.experiments.table._RECORDS_AT_ONCE", 5)
    large = run_sweep(sweep, tmp_path, jobs=1)
    assert large.to_csv() == usual.to_csv()
    assert large["field"].to_numpy().strides == large["memory"].to_numpy().strides == (0,)


def test_a_tolerance_out_of_reach_is_refused_before_any_work(tmp_path):
    study = {"task": "memory", "preset": "small", "settings": {"dt": 1e5}}
    with pytest.raises(ValueError, match="No circuit of up to"):
        run_sweep(study | {"grid": {"tolerance": [1e-3, 1e-2]}}, tmp_path)
    assert not list(tmp_path.iterdir())
