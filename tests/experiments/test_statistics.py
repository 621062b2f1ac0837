"""Lists of points, intervals, paired differences, confirmation, the network and the plot."""

import json

import numpy as np
import pandas as pd
import pytest
from reservoirpy.mat_gen import uniform
from reservoirpy.nodes import Reservoir
from scipy import stats
from typer.testing import CliRunner

import qrc_circuits as qrc
from qrc_circuits.cli.app import app
from qrc_circuits.experiments.grid import Sweep
from qrc_circuits.experiments.network import NetworkTrial
from qrc_circuits.experiments.results import average, differences, report_sweep, totals
from qrc_circuits.experiments.tasks import TASKS
from qrc_circuits.experiments.trial import Task, Trial

SHORT = {"n_qubits": 2, "backend": "exact", "washout": 40, "train": 120, "test": 60}
SMALL = {"preset": "small", "realizations": 3, "settings": SHORT}


def as_rows(values, *names):
    """An array as the rows of a sweep, with a column for each of its axes."""
    index = pd.MultiIndex.from_product(map(range, values.shape), names=names)
    return pd.DataFrame({"y": values.ravel(), "error": None}, index).reset_index()


def study(folder, description):
    return report_sweep(description, qrc.run_sweep(description, folder, jobs=1), folder, jobs=1)


def luck(trial):
    """Noise that the points share, and their own, around a score that rises with the field."""
    shared, own = trial.rng.normal(), trial.rng.normal(size=100)[int(trial.settings["dt"])]
    yield {"score": 5 * shared + own + 10 * trial.settings["field"]}


LUCK = SMALL | {"task": Task("luck", luck, "score")}


@pytest.mark.parametrize(("n", "confidence"), [(2, 0.95), (5, 0.95), (30, 0.95), (5, 0.68)])
def test_intervals_cover_the_truth_as_often_as_they_say(n, confidence):
    """Each of 3,000 studies has noise that its points share, and noise that its delays share."""
    rng, studies = np.random.default_rng(n), 3000
    values = sum(rng.normal(size=(studies, n, *shape)) for shape in [(1, 1), (2, 1), (2, 3)])
    values += np.array([[1.0, 0.5, 0.0], [1.0, 0.9, 0.3]])
    by, rows = ["study", "arm"], as_rows(values, "study", "realization", "arm", "delay")
    summed = totals(rows, by, "y")
    for part, x, truth in [
        (summed, None, [1.5, 2.2]),
        (differences(summed, by, "y", {"arm": 0}), None, [0.7]),
        (differences(rows, by, "y", {"arm": 0}, "delay"), "delay", [0, 0.4, 0.3]),
    ]:
        table, truth = average(part, by, "y", x, confidence=confidence), np.tile(truth, studies)
        covered = ((table["ci_low"] < truth) & (truth < table["ci_high"])).mean()
        assert abs(covered - confidence) < 4 * np.sqrt(confidence * (1 - confidence) / studies)


def test_a_difference_is_scipys_paired_test_on_the_pairs_that_are_whole():
    values = np.random.default_rng(0).exponential(size=(3, 8, 4))
    rows = as_rows(values, "arm", "realization", "delay").sample(frac=1, random_state=1)
    for arm, number in [(1, 2), (2, 5)]:  # as a failed realization stands in a table
        rows = rows[(rows["arm"] != arm) | (rows["realization"] != number)]
        failure = {"arm": arm, "realization": number, "error": "bad"}
        rows = pd.concat([rows, pd.DataFrame([failure])], ignore_index=True)
    gaps = differences(totals(rows, ["arm"], "y"), ["arm"], "y", {"arm": 1})
    table = average(gaps, ["arm"], "y").set_index("arm")
    for arm, lost in [(0, [2]), (2, [2, 5])]:
        own, baseline = np.delete(values.sum(axis=2), lost, axis=1)[[arm, 1]]
        expected = [
            *stats.ttest_rel(own, baseline).confidence_interval(),
            stats.sem(own - baseline),
        ]
        found = table.loc[arm, ["ci_low", "ci_high", "std_error", "n"]].tolist()
        assert found == pytest.approx([*expected, 8 - len(lost)])
    with pytest.raises(ValueError, match="No row has arm = 7"):
        differences(rows, ["arm"], "y", {"arm": 7})


def test_one_realization_gives_no_interval():
    table = average(as_rows(np.ones(1), "realization"), [], "y")
    assert table[["std_error", "ci_low", "ci_high"]].isna().all(axis=None)


def test_listed_points_take_the_rows_of_a_grid_whatever_their_names(tmp_path):
    grid = qrc.run_sweep(SMALL | {"grid": {"n_reservoirs": [1, 2], "dt": [1, 2]}}, tmp_path, jobs=1)
    saved = (tmp_path / "rows.jsonl").read_text()
    points = [{"name": "one", "n_reservoirs": 1}, {"n_reservoirs": 2}]
    listed = qrc.run_sweep(SMALL | {"points": points, "grid": {"dt": [1, 2]}}, tmp_path, jobs=1)
    assert (tmp_path / "rows.jsonl").read_text() == saved
    assert listed["point"].unique().tolist() == ["one", "n_reservoirs = 2"]
    pd.testing.assert_frame_equal(listed.drop(columns="point"), grid)


def test_a_point_that_the_grid_does_not_touch_is_run_once_and_compared_everywhere(
    tmp_path, figures
):
    points = [{"name": "qubits"}, {"name": "network", "esn": True}]
    grid = {"esn_radius": [0.3, 0.9]}
    tables = study(tmp_path, SMALL | {"points": points, "grid": grid, "baseline": "qubits"}).tables
    assert len((tmp_path / "rows.jsonl").read_text().splitlines()) == 3 * 3
    means = tables["totals"]["mean"].to_numpy()
    assert means[0] == means[1] != means[2] != means[3]
    np.testing.assert_allclose(tables["differences"]["mean"], means[2:] - means[0])


@pytest.mark.usefixtures("figures")
def test_the_command_gives_totals_and_differences_of_the_rows_that_it_writes(tmp_path):
    model = qrc.ising_model(qrc.random_couplings(2, seed=0), 0.5, 1.0, 0.3)
    qrc.save_model(model, tmp_path / "mine.json")
    (tmp_path / "pair.toml").write_text(
        "preset = 'small'\nrealizations = 3\nbaseline = 'own'\nconfirm_seed = 4\n"
        "settings = {backend = 'exact', max_delay = 3, washout = 40, train = 120, test = 60}\n"
        "points = [{name = 'own', model = 'mine.json'}, {name = '$1+1', n_qubits = 1}]"
    )
    words = ["sweep", f"{tmp_path}/pair.toml", "--out", f"{tmp_path}/out", "--jobs", "1"]
    report = json.loads(CliRunner().invoke(app, [*words, "--json"]).stdout)
    rows = pd.read_csv(tmp_path / "out" / "pair.csv")
    sums = rows.groupby(["seed", "realization", "point"], sort=False)["capacity"].sum()
    assert [row["capacity"] for row in report["realizations"]] == pytest.approx(sums[0].tolist())
    for name, seed in [("differences", 0), ("confirmed_differences", 4)]:
        own, other = sums[seed].to_numpy().reshape(3, 2).T
        (row,) = report[name]
        expected = stats.ttest_rel(other, own).confidence_interval()
        assert (row["ci_low"], row["ci_high"]) == pytest.approx(expected)
    assert "Confirmed differences:" in CliRunner().invoke(app, words).stdout


def test_a_best_point_that_was_only_lucky_is_not_confirmed(tmp_path, figures):
    def noise(trial):
        yield {"score": trial.rng.normal(size=50)[int(trial.settings["dt"])]}

    lucky = {"task": Task("noise", noise, "score"), "grid": {"dt": range(1, 50)}, "confirm_seed": 1}
    report = study(tmp_path, SMALL | lucky)
    (best,), (again,) = (report.tables[name].to_dict("records") for name in ("best", "confirmed"))
    fresh = qrc.run_sweep(SMALL | lucky | {"seed": 1, "confirm_seed": None}, tmp_path, jobs=1)
    assert again["dt"] == best["dt"]
    assert again["mean"] == pytest.approx(fresh.query("dt == @best['dt']")["score"].mean())
    assert again["ci_low"] < 0 < again["ci_high"]
    assert len(report.rows) == 3 * (49 + 1)


@pytest.mark.parametrize(
    "sides",
    [
        {"points": [{"name": "a", "field": 1}, {"field": 2}], "baseline": "a", "grid": {}},
        {"baseline": {"field": 1}, "grid": {"field": [1, 2]}},
    ],
)
def test_each_side_is_confirmed_at_its_own_best(tmp_path, figures, sides):
    def peaks(trial):
        yield {"score": trial.rng.random() - abs(trial.settings["dt"] - trial.settings["field"])}

    own = {"task": Task("peaks", peaks, "score"), "confirm_seed": 1}
    own["grid"] = sides["grid"] | {"dt": [1, 2, 3]}
    tables = study(tmp_path, SMALL | sides | own).tables
    assert tables["confirmed"]["dt"].tolist() == [1, 2]
    assert tables["confirmed_differences"][["dt", "mean", "n"]].values.tolist() == [[2, 0, 3]]
    assert tables["differences"]["mean"].tolist() == pytest.approx([-1, 1, 1])


def test_a_baseline_that_always_fails_leaves_the_other_scores(tmp_path, figures):
    task = Task("pole", lambda trial: [{"y": 1 / (trial.settings["dt"] - 1)}], "y")
    own = {"task": task, "grid": {"dt": [1, 3]}, "baseline": {"dt": 1}, "confirm_seed": 1}
    with pytest.warns(RuntimeWarning, match="3 of 6"):
        report = study(tmp_path, SMALL | own)
    assert report.tables["confirmed"][["n", "failed"]].values.tolist() == [[0, 3], [3, 0]]
    assert report.tables["differences"]["n"].tolist() == [0]
    assert (report.failed, report.tables["best"]["dt"].item()) == (6, 3)


def test_the_network_is_reservoirpys_on_the_reservoirs_inputs():
    own = {"esn": True, "esn_radius": 0.7, "esn_scaling": 1.2, "esn_leak": 0.4}
    (settings,) = Sweep(preset="small", settings=SHORT | own).point_settings
    trial = NetworkTrial(settings, 3, 1)
    inputs = trial.random_inputs()
    np.testing.assert_array_equal(inputs, Trial(settings, 3, 1).random_inputs())
    seed = int(np.random.default_rng([3, 1]).integers(2**31))
    draws = {"input_connectivity": 1.0, "rc_connectivity": 10 / 15, "Win": uniform, "bias": uniform}
    node = Reservoir(15, lr=0.4, sr=0.7, input_scaling=1.2, seed=seed, **draws)
    np.testing.assert_allclose(
        trial.features(inputs), node.run(2 * inputs[:, None] - 1), atol=1e-12
    )
    assert not np.allclose(trial.features(inputs), NetworkTrial(settings, 3, 2).features(inputs))


@pytest.mark.parametrize("task", sorted(TASKS.keys() - {"blp", "envelope"}))
def test_a_larger_network_does_better_at_every_task(tmp_path, task):
    settings = {"esn": True, "washout": 200, "train": 600}
    if task in ("mackey-glass", "valid-time"):
        settings |= {"horizon": 20, "ridge": 1e-7}
    sweep = Sweep(task, "small", settings, {"esn_units": [2, 40]}, realizations=2)
    rows = qrc.run_sweep(sweep, tmp_path, jobs=1)
    small, large = average(rows, ["esn_units"], TASKS[task].y)["mean"]
    assert large < small if TASKS[task].lower_is_better else large > small


@pytest.mark.parametrize("band", ["std", "std_error", "interval"])
def test_the_plot_takes_its_axes_and_its_band(tmp_path, figures, band):
    plot = {"x": "field", "across": "dt", "band": band, "x_scale": "log", "title": False}
    own = {"grid": {"dt": [1, 2, 3], "field": [2, 1]}, "plot": plot, "confidence": 0.9}
    rows = study(tmp_path, LUCK | own).rows
    (canvas,) = figures
    assert [axes.get_title() for axes in canvas.axes] == ["dt = 1", "dt = 2", "dt = 3"]
    axes, scores = canvas.axes[1], rows.query("dt == 2 and field == 1")["score"]
    widths = {"std": scores.std(), "std_error": stats.sem(scores)}
    width = widths.get(band, stats.t.ppf(0.95, 2) * stats.sem(scores))
    x, y = axes.collections[0].get_paths()[0].vertices.T
    assert np.unique(y[x == 1]) == pytest.approx([scores.mean() - width, scores.mean() + width])
    assert (axes.get_xscale(), canvas.get_suptitle(), len(axes.lines)) == ("log", "", 1)


def test_named_points_get_bars_and_their_paired_differences_below(tmp_path, figures):
    points = [{"name": name, "dt": k, "field": k} for k, name in enumerate("bac", 1)]
    tables = study(tmp_path, LUCK | {"points": points, "baseline": "a"}).tables
    ((top, bottom),) = (canvas.axes for canvas in figures)
    assert [label.get_text() for label in bottom.get_xticklabels()] == ["b", "a", "c"]
    for axes, name, places in [(top, "averages", [0, 1, 2]), (bottom, "differences", [0, 2])]:
        bars = np.array(axes.collections[0].get_segments())
        np.testing.assert_allclose(bars[:, 0, 0], places)
        np.testing.assert_allclose(bars[:, :, 1], tables[name][["ci_low", "ci_high"]])
