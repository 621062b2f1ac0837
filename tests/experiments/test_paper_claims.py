"""Small seeded versions of the paper's claims, through ``reproduce``."""

import numpy as np
import pandas as pd
import pytest

from qrc_circuits import ExactBackend, mackey_glass, run_sweep, santa_fe
from qrc_circuits.experiments import tasks, workers
from qrc_circuits.experiments.paper import FIGURES, reproduce
from qrc_circuits.experiments.paper_sweeps import figure_sweeps
from qrc_circuits.experiments.trial import Trial

TINY = {"n_qubits": 2, "washout": 100, "train": 300, "test": 200}
SHORT_LOOP = TINY | {"horizon": 20, "starts": 3, "spacing": 7}


def first_sweep(name, settings):
    return figure_sweeps([name], 1, 0, settings)[name][0]


def means(rows, by, task="memory"):
    return rows[rows["task"] == task].groupby([by, "delay"])["capacity"].mean()


@pytest.mark.usefixtures("figures")
def test_residual_memory_revives_at_delay_10_more_strongly_as_the_weight_falls(tmp_path):
    report = reproduce("fig2", tmp_path, realizations=4, settings={"washout": 300}, jobs=1)
    curves, floor = means(report.rows, "residual_weight"), report.rows["floor"].max()
    assert curves[1.0, 10] < floor < curves[0.5, 10] < curves[0.1, 10]
    assert curves[0.1].loc[4:].idxmax() == curves[0.5].loc[4:].idxmax() == 10
    assert report.tables["product"]["mean"].is_monotonic_decreasing


@pytest.mark.usefixtures("figures")
def test_backflow_falls_with_the_strength_and_is_round_off_at_one(tmp_path):
    report = reproduce("figS2", tmp_path, realizations=3, settings={"n_qubits": 3}, jobs=1)
    table = report.tables["backflow"].set_index("memory_strength")
    largest = table["largest"]
    assert largest[0.0] > largest[0.1] > largest[0.25] >= largest[0.5]
    assert largest[0.0] > 0.1
    assert largest[1.0] < table["floor"][1.0]


@pytest.fixture(scope="module")
def figure_s3(tmp_path_factory):
    settings, folder = {"n_qubits": 3, "washout": 300}, tmp_path_factory.mktemp("figS3")
    return reproduce("figS3", folder, realizations=3, settings=settings, jobs=1)


def test_half_strength_remembers_longer_than_full_strength(figure_s3):
    report = figure_s3
    curves = means(report.rows, "memory_strength")
    assert curves[0.5, 8] > curves[1.0, 8] + 0.2
    totals = report.tables["total"].set_index("memory_strength")["mean"]
    assert totals[0.5] == pytest.approx(curves[0.5].sum())
    assert totals[0.5] > totals[1.0] + 1


def test_the_reservoir_without_memory_qubits_has_the_longer_tail(figure_s3):
    report = figure_s3
    bare = report.rows.query("memory == 'none'").groupby("delay")["capacity"].mean()
    curves = means(report.rows, "memory_strength")
    assert (bare[12:20] > curves[0.5][12:20]).all()
    assert (bare[12:20] > curves[1.0][12:20]).all()
    assert report.tables["total"].set_index("memory")["mean"]["none"] == pytest.approx(bare.sum())


@pytest.mark.usefixtures("figures")
def test_only_residual_memory_breaks_out_of_the_envelope(tmp_path):
    table = reproduce("bound", tmp_path, realizations=4, jobs=1).tables["envelope"]
    above = table.set_index("residual_weight")["revivals_above"]
    assert above[1.0] == 0
    assert above[0.1] > 2  # some couplings revive too weakly to clear the noise floor


def least_squares(features, targets):
    return np.linalg.lstsq(np.c_[features, np.ones(len(features))], targets, rcond=None)[0]


def test_closed_loop_equals_one_written_without_shared_states(tmp_path):
    sweep = first_sweep("fig3", SHORT_LOOP)
    trial = Trial(sweep.point_settings[1], 0, 0)
    last = list(tasks.TASKS["mackey-glass"].measure(trial))[-1]
    series = mackey_glass(400 + 14 + 21)
    series = (series - series.min()) / np.ptp(series)
    runner, (state,) = ExactBackend().compile(trial.models[0]), trial.initial_states()
    weights = least_squares(runner.run(series[:400], state).features[100:], series[101:401])
    inputs = list(series[:415])
    for _ in range(20):
        inputs.append(np.clip(np.r_[runner.run(inputs, state).features[-1], 1] @ weights, 0, 1))
    # The features' condition number, about 1e6, multiplies the round-off of the two solvers.
    np.testing.assert_allclose(last["forecast"], inputs[415:], atol=1e-6)
    assert last["mse"] == pytest.approx(np.mean((series[415:] - inputs[415:]) ** 2), rel=1e-4)


@pytest.mark.usefixtures("figures")
def test_fig3_reports_both_signs_with_intervals_and_pairs(tmp_path):
    report = reproduce("fig3", tmp_path, realizations=2, settings=SHORT_LOOP, jobs=1)
    expected = report.rows.groupby(["swap_angle", "memory_strength"])["mse"].mean()
    errors = report.tables["errors"].query("mse == 'mean'")
    errors = errors.set_index(["swap_angle", "memory_strength"]).sort_index()
    np.testing.assert_allclose(errors["value"], expected)
    assert ((errors["low"] < errors["value"]) & (errors["value"] < errors["high"])).all()
    gaps = report.tables["paired"].groupby("swap_angle")["value"].first()
    np.testing.assert_allclose(gaps, expected[:, 0.5] - expected[:, 1.0])
    # The sign of η cannot matter when the memory qubits are always maximally mixed.
    assert expected[-np.pi / 4, 1.0] == pytest.approx(expected[np.pi / 4, 1.0], rel=1e-3)
    assert expected[-np.pi / 4, 0.5] != pytest.approx(expected[np.pi / 4, 0.5], rel=1e-3)


@pytest.mark.usefixtures("figures")
def test_santa_fe_capacity_looks_the_stated_number_of_steps_ahead(tmp_path):
    report = reproduce("figS4", tmp_path, realizations=1, settings=TINY, jobs=1)
    sweep = first_sweep("figS4", TINY)
    series = santa_fe(620)
    features = Trial(sweep.point_settings[0], 0, 0).features(
        (series[:600] - series.min()) / np.ptp(series)
    )
    predicted = features[400:] @ least_squares(features[100:400], series[103:403])[:-1]
    (value,) = report.rows.query("memory_strength == 1 and ahead == 3")["capacity"]
    assert value == pytest.approx(np.corrcoef(predicted, series[403:603])[0, 1] ** 2, abs=1e-6)


def test_circuits_give_nearly_the_same_figure(tmp_path):
    exact, fused = (
        run_sweep(first_sweep("figS3", TINY | change), tmp_path, jobs=1)["capacity"]
        for change in ({}, {"backend": "fused", "trotter_steps": 16})
    )
    assert 0 < (exact - fused).abs().max() < 0.02


@pytest.mark.parametrize("name", FIGURES)
def test_a_figure_reports_its_failed_realizations(tmp_path, monkeypatch, name):
    monkeypatch.setattr("qrc_circuits.experiments.paper_tables._RESAMPLES", 20)
    build, calls = Trial.__init__, []

    def flaky(self, settings, seed, realization):
        calls.append(realization)
        if realization == 1 and calls.count(1) == 1:
            raise FloatingPointError("no luck")
        build(self, settings, seed, realization)

    monkeypatch.setattr(Trial, "__init__", flaky)
    settings = SHORT_LOOP if name == "fig3" else TINY
    report = reproduce(name, tmp_path, realizations=2, settings=settings, jobs=1)
    assert report.failed == pd.read_csv(tmp_path / f"{name}.csv")["error"].count() == 1
    assert max(table["failed"].max() for table in report.tables.values() if "failed" in table) == 1
    assert (tmp_path / f"{name}.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("name", "key"), [("bound", "residual_weight"), ("fig3", "memory_strength")]
)
def test_a_figure_is_drawn_without_a_point_at_which_all_failed(
    tmp_path, monkeypatch, figures, name, key
):
    measure = workers.measure

    def unlucky(each):
        return each.row([], FloatingPointError()) if each.settings[key] == 0.5 else measure(each)

    monkeypatch.setattr(workers, "measure", unlucky)
    settings = SHORT_LOOP if name == "fig3" else TINY
    report = reproduce(name, tmp_path, realizations=1, settings=settings, jobs=1)
    (canvas,) = figures
    assert any(len(line.get_xdata()) for line in canvas.axes[0].lines)
    assert canvas.get_supxlabel().startswith(f"{report.failed} of")
