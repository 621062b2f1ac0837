"""What the first release stored opens whole, and is recognised as done."""

import json
import runpy
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ibm_standin import NAME, TOKEN

from qrc_circuits import RuntimeBackend, ising_model
from qrc_circuits.backends.ibm import folder
from qrc_circuits.backends.ibm.budget import Budget
from qrc_circuits.backends.ibm.jobs import JobLimits

CASES = runpy.run_path(str(Path(__file__).with_name("stored") / "make_v1.py"))


@pytest.fixture(autouse=True)
def _stored(service, tmp_path):
    with zipfile.ZipFile(CASES["ARCHIVE"]) as archive:
        assert not any(TOKEN.encode() in archive.read(name) for name in archive.namelist())
        archive.extractall(tmp_path)


@pytest.mark.parametrize(("name", "nmse"), [("rehearsal", 1.09), ("finished", 0.814)])
def test_a_finished_run_gives_its_results_again(qrc, service, name, nmse):
    tables = ("features", "std-errors", "predictions")
    then = [pd.read_csv(f"{name}/{table}.csv") for table in tables]
    assert json.loads(qrc(f"{CASES['COMMANDS'][name]} --json")[1])["sent"] == []
    report = json.loads(qrc(f"collect {name} --json")[1])
    assert report["nmse"] == pytest.approx(nmse, abs=0.005)
    assert [Path(path).stem for path in report["files"]] == [*tables, "result"]
    assert len(list(Path(name, "earlier").iterdir())) == len(tables)
    for table, path in zip(then, report["files"], strict=False):
        pd.testing.assert_frame_equal(pd.read_csv(path), table, rtol=1e-3)
    assert service.requests == service.logins == 0


def test_a_run_with_jobs_still_at_ibm_is_finished_without_sending(qrc, service):
    assert json.loads(qrc(f"{CASES['COMMANDS']['waiting']} --json")[1])["sent"] == []
    assert json.loads(qrc("collect waiting --json")[1])["pending"] == [1, 2]
    service.finish()
    report = json.loads(qrc("collect waiting --json")[1])
    assert report["nmse"] == pytest.approx(report["predicted_nmse"], rel=0.1)
    assert service.requests == 0


def test_a_stored_job_that_was_too_large_is_cut_and_sent(qrc, service):
    service.update(service.jobs[3], fate="too large")
    service.finish()
    report = json.loads(qrc("collect waiting --resend --yes --json")[1])
    assert report["nmse"] == pytest.approx(report["predicted_nmse"], rel=0.1)
    assert (report["jobs"], service.requests) == (4, 2)


def test_a_backend_finds_its_runs_whatever_the_present_format(service, monkeypatch):
    monkeypatch.setattr(folder, "_MIGRATIONS", [*folder._MIGRATIONS, dict])
    then = json.loads(Path("features.json").read_text())
    now = CASES["backend_features"](budget=0)
    assert now.keys() == then.keys()
    for name, features in now.items():
        np.testing.assert_allclose(features, then[name], rtol=1e-3, atol=1e-12)
    assert service.requests == 0


def test_a_stored_run_stands_for_every_copy_of_its_model(service):
    options = {"limits": JobLimits(executions=8192), "twirling": "measure", "budget": 0}
    backend = RuntimeBackend(NAME, 1024, 3, seed=4, folder="own", **options)
    runner = backend.compile(ising_model([[0]], 0.7, 1.0, 2.0), ["Z", "Y"])
    then = np.array(json.loads(Path("features.json").read_text())["markovian"])
    copy = runner.repeated(1).run(CASES["INPUTS"][:9])
    np.testing.assert_allclose(copy.features, then[:9, :2], rtol=1e-3)
    assert service.requests == 0


def test_the_record_of_device_time_still_counts(monkeypatch):
    ledger = Budget.default().ledger
    record = json.loads(ledger.read_text())
    times, charges = np.transpose(record["charges"])
    monkeypatch.setattr(time, "time", lambda: times.max() + 1)
    assert 0 < Budget.default().remaining == pytest.approx(60 - charges.sum())
    ledger.write_text(json.dumps(record | {"format": 2}))
    with pytest.raises(ValueError, match="newer"):
        Budget.default().charge(1, "A job")
    ledger.write_text('{"format": 1, "charges": [[1]]')
    with pytest.raises(ValueError, match="damaged"):
        Budget.default().charge(1, "A job")
