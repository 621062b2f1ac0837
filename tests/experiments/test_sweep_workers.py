"""The rows are the same after SIGKILL, on two workers, and on a Dask cluster on loopback."""

import os
import socket
import subprocess
import sys
import time

import pandas as pd
import psutil
import pytest
from distributed import LocalCluster

from qrc_circuits import run_sweep
from qrc_circuits.experiments.grid import Sweep
from qrc_circuits.experiments.trial import Task

# The closed loop amplifies any difference in rounding, and the shots any difference in seeds.
STUDY = """
task = "mackey-glass"
preset = "small"
realizations = 6

[settings]
backend = "exact"
n_qubits = 2
washout = 50
train = 300
starts = 2
horizon = 60

[grid]
shots = [100000]
memory_strength = [0.2, 0.7]
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    path = tmp_path_factory.mktemp("study") / "study.toml"
    path.write_text(STUDY)
    return path


@pytest.fixture(scope="module")
def serial(study):
    return run_sweep(study, study.parent, jobs=1)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_two_jobs_give_the_same_rows(study, serial, tmp_path):
    pd.testing.assert_frame_equal(run_sweep(study, tmp_path, jobs=2), serial, check_exact=True)


def test_a_killed_sweep_resumes_to_the_same_rows_and_leaves_no_workers(study, serial, tmp_path):
    saved = tmp_path / "rows.jsonl"
    # Far more realizations than can finish, so that the kill always lands in the middle.
    arguments = ["sweep", study, "--out", tmp_path, "--jobs", "2", "--realizations", "5000"]
    program = "from qrc_circuits.cli.app import main; main()"
    with subprocess.Popen([sys.executable, "-c", program, *arguments]) as process:
        try:
            wait_until(lambda: saved.exists() and saved.read_bytes().count(b"\n") >= 3)
            workers = psutil.Process(process.pid).children()
        finally:
            process.kill()
    before = saved.read_bytes()
    pd.testing.assert_frame_equal(run_sweep(study, tmp_path, jobs=1), serial, check_exact=True)
    assert saved.read_bytes().startswith(before)
    assert len(workers) >= 2
    wait_until(lambda: all(map(has_ended, workers)))


def test_a_worker_that_dies_is_explained(tmp_path):
    sweep = Sweep(Task("fatal", lambda trial: os._exit(3), "y"), "small", realizations=2)
    with pytest.raises(RuntimeError, match="Finished rows are saved"):
        run_sweep(sweep, tmp_path, jobs=2)


def test_a_dask_cluster_gives_the_same_rows(study, serial, tmp_path):
    with LocalCluster(
        n_workers=2,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        local_directory=str(tmp_path / "dask"),
    ) as cluster:
        address = cluster.scheduler_address
        rows = run_sweep(study, tmp_path, scheduler=address)
        where = Task("where", lambda trial: [{"pid": os.getpid()}], "pid")
        places = run_sweep(Sweep(where, "small", realizations=16), tmp_path, scheduler=address)
        assert set(places["pid"]) == {nanny.pid for nanny in cluster.workers.values()}
    pd.testing.assert_frame_equal(rows, serial, check_exact=True)


def test_an_address_without_a_scheduler_is_named(study, tmp_path, monkeypatch):
    monkeypatch.setattr("qrc_circuits.experiments.workers._CONNECT_SECONDS", 0.2)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(OSError, match="No Dask scheduler answers"):
            run_sweep(study, tmp_path, scheduler=f"tcp://127.0.0.1:{reserved.getsockname()[1]}")
