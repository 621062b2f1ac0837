"""Write ``v1.zip``: what the first release stored about device runs.

Run it only with that release (commit cb338d7) and its ``tests/ibm`` on ``PYTHONPATH``. The tests
import the cases from here, to repeat them with today's code.
"""

import json
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import pytest_socket
from ibm_standin import NAME, StandIn

import qrc_circuits as qrc
from qrc_circuits.backends.ibm.jobs import JobLimits
from qrc_circuits.cli.app import main

ARCHIVE = Path(__file__).with_name("v1.zip").absolute()
INPUTS = np.random.default_rng(5).random(12)

_SUBMIT = "submit santa-fe --points 40 --yes --set n_qubits=1 --set observables=z"
_MARKOVIAN = "--set memory=none --set damping_rate=1.5"
COMMANDS = {
    "rehearsal": f"{_SUBMIT} --device fake_manila --window 4 --out rehearsal",
    "finished": f"{_SUBMIT} {_MARKOVIAN} --device {NAME} --out finished",
    "waiting": f"{_SUBMIT} {_MARKOVIAN} --device {NAME} --shots 12288 --out waiting",
}


def backend_features(**common):
    """Features of runs that a ``RuntimeBackend`` keeps in its own folder."""
    cases = {
        "markovian": (None, {"limits": JobLimits(executions=8192), "twirling": "measure"}),
        "residual": (qrc.ResidualMemory(0.3, 2), {"draws": 4, "mitigate_readout": True}),
        "embedded": (qrc.AncillaMemory(0.7, 0.5), {"draws": 4, "depolarizing": "paulis"}),
    }
    features = {}
    for name, (memory, options) in cases.items():
        backend = qrc.RuntimeBackend(NAME, 1024, 3, seed=4, folder="own", **options, **common)
        runner = backend.compile(qrc.ising_model([[0]], 0.7, 1.0, 2.0, memory), ["Z", "Y"])
        first = runner.run(INPUTS[:9])
        rest = runner.run(INPUTS[9:], first.state)
        features[name] = np.vstack([np.c_[r.features, r.std_errors] for r in (first, rest)])
    backend = qrc.RuntimeBackend(NAME, 512, 2, folder="own", allow_weak_signal=True, **common)
    settings = {"n_qubits": 2, "n_reservoirs": 2, "memory": None, "field": 0.7, "dt": 1.0}
    reservoir = qrc.QuantumReservoir(**settings, observables="z", backend=backend, random_state=3)
    features["estimator"] = reservoir.fit_transform(INPUTS[:, None])
    return features


def _qrc(line):
    sys.argv = ["qrc", *line.split()]
    with suppress(SystemExit):
        main()


def _write(root, patch):
    service = StandIn(root / "service").install(patch)
    for name in ("rehearsal", "finished"):
        _qrc(COMMANDS[name])
        _qrc(f"collect {name}")
    service.fates[service.requests + 1] = "queued"
    service.fates[service.requests + 2] = "running"
    _qrc(COMMANDS["waiting"])
    _qrc("collect waiting")
    features = {name: values.tolist() for name, values in backend_features().items()}
    Path("features.json").write_text(json.dumps(features))
    for needless in [*root.rglob("*.lock"), *root.rglob("result.png")]:
        needless.unlink()
    shutil.rmtree(root / ".cache" / "matplotlib", ignore_errors=True)
    shutil.rmtree(root / ".config", ignore_errors=True)
    shutil.make_archive(str(ARCHIVE.with_suffix("")), "zip", root)


if __name__ == "__main__":
    pytest_socket.disable_socket()
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        os.environ["HOME"] = home
        _write(Path(home), patch)
