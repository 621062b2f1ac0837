"""What release 0.2.0 stored opens whole, counts as done, and is never paid for twice."""

import json
import runpy
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ibm_standin import TOKEN

from qrc_circuits import FusedBackend, collect, submit
from qrc_circuits.backends.ibm.budget import Budget

CASES = runpy.run_path(str(Path(__file__).with_name("stored") / "make_v2.py"))


@pytest.fixture(autouse=True)
def then(service, tmp_path):
    with zipfile.ZipFile(CASES["ARCHIVE"]) as archive:
        assert not any(TOKEN.encode() in archive.read(name) for name in archive.namelist())
        archive.extractall(tmp_path)
    return json.loads(Path("then.json").read_text())


def assert_same_results(name, then):
    tables = {path.name: pd.read_csv(path) for path in Path(name).glob("*.csv")}
    report = collect(name)
    assert report["nmse"] == pytest.approx(then["nmse"][name], rel=1e-3)
    assert {Path(path).name for path in report["files"]} == {*tables, "result.png"}
    for file, table in tables.items():
        pd.testing.assert_frame_equal(
            pd.read_csv(Path(name, file))[table.columns], table, rtol=1e-3
        )


def assert_features_of(inputs, features, errors):
    exact = FusedBackend(1).compile(CASES["MODEL"], ["Z"]).run(inputs).features
    assert np.abs((features - exact) / errors).max() < 4.5
    assert np.std((features[::-1] - exact) / errors) > 1.8  # which is 1 for the right order


@pytest.mark.parametrize("name", ["stream", "residual", "rehearsal", "replay", "dated"])
def test_a_finished_command_gives_its_results_again(qrc, service, then, name):
    assert json.loads(qrc(f"{CASES['COMMANDS'][name]} --json")[1])["sent"] == []
    assert_same_results(name, then)
    assert service.requests == service.logins == 0


@pytest.mark.parametrize("name", ["stream", "residual", "replay", "cut", "newest-first"])
def test_lost_counts_are_fetched_again_and_read_as_before(service, then, name):
    for path in Path(name, "counts").iterdir():
        path.unlink()
    assert_same_results(name, then)
    assert service.requests == 0


def test_a_command_with_a_job_still_at_ibm_is_finished_without_sending(qrc, service):
    assert json.loads(qrc(f"{CASES['COMMANDS']['waiting']} --json")[1])["sent"] == []
    assert json.loads(qrc("collect waiting --json")[1])["pending"] == [1]
    service.finish()
    report = json.loads(qrc("collect waiting --json")[1])
    assert report["nmse"] == pytest.approx(0.6415, rel=1e-3)  # as 0.2.0 scores these outcomes
    assert service.requests == 0


@pytest.mark.parametrize(("fate", "sent"), [("done", []), ("failed", [3]), ("too large", [5, 6])])
def test_a_plan_finds_its_half_done_run_and_sends_only_what_failed(service, fate, sent):
    plans = CASES["plans"]()
    assert submit(plans["cut"], "cut") == submit(plans["half"], "half") == []
    assert collect("half")["pending"] == [2, 3]
    last = json.loads(Path("half/attempts/3.json").read_text())["job_ids"]
    service.update(next(job for job in service.jobs if job["id"] in last), fate=fate)
    service.finish()
    assert submit(plans["half"], "half") == sent
    assert collect("half")["complete"]
    measured = (pd.read_csv(f"half/{name}.csv").to_numpy() for name in ("features", "std-errors"))
    assert_features_of(plans["half"].task.inputs, *measured)
    assert service.requests == len(sent)


def test_a_run_that_went_backwards_in_time_is_neither_taken_as_right_nor_paid_again(service):
    with pytest.raises(ValueError, match="finish that run with qrc collect"):
        submit(CASES["plans"]()["newest-first"], "newest-first")
    assert service.requests == 0


def test_a_backend_finds_its_finished_runs(service, then):
    now = CASES["backend_features"](budget=0)
    assert now.keys() == then["features"].keys()
    for name, features in now.items():
        np.testing.assert_allclose(features, then["features"][name], 1e-3, 1e-12, err_msg=name)
    assert service.requests == 0


def test_a_backend_collects_the_stream_that_it_was_waiting_for(service):
    service.finish()
    result = CASES["interrupted_run"](budget=0)
    assert_features_of(CASES["INPUTS"], result.features, result.std_errors)
    assert service.requests == 0


def test_the_record_of_device_time_still_counts(monkeypatch):
    times, charges = np.transpose(json.loads(Budget.default().ledger.read_text())["charges"])
    monkeypatch.setattr(time, "time", lambda: times.max() + 1)
    assert 1 < Budget.default().remaining == pytest.approx(60 - charges.sum())
    Budget.default().charge(1, "A job")
    assert Budget.default().remaining == pytest.approx(59 - charges.sum())
