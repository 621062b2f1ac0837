"""Write ``v2.zip``: what release 0.2.0 stored about device runs.

Run it only with that release (commit d7238d5) and its ``tests/ibm`` on ``PYTHONPATH``. The tests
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
import pandas as pd
import pytest
import pytest_socket
from ibm_standin import NAME, Killed, StandIn
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

import qrc_circuits as qrc
from qrc_circuits.backends.ibm.jobs import JobLimits
from qrc_circuits.cli.app import main

ARCHIVE = Path(__file__).with_name("v2.zip").absolute()
INPUTS = np.random.default_rng(6).random(41)
MODEL = qrc.ising_model([[0]], 0.7, 1.0, 2.0)

_STREAM = "--points 40 --yes --set n_reservoirs=2 --allow-weak-signal"
_REAL = f"{_STREAM} --device {NAME} --shots 100"
_REPLAY = "--points 40 --yes --set n_qubits=1 --set observables=z --protocol replay --window 4"
COMMANDS = {
    "stream": f"submit santa-fe {_REAL} --horizon 2",
    "residual": f"submit santa-fe {_REAL} --preset stream-residual --draws 4 "
    "--set residual_delay=3",
    "rehearsal": f"submit santa-fe {_STREAM} --device fake_guadalupe --shots 100",
    "replay": f"submit santa-fe {_REPLAY} --device {NAME} --shots 256 --allow-weak-signal",
    "dated": f"submit dated.csv {_REAL} --column flow --target level",
    "waiting": f"submit santa-fe {_STREAM} --device {NAME} --shots 1500 --circuit-steps 5 "
    "--washout 2 --set n_qubits=1",
}
COMMANDS = {name: f"{line} --out {name}" for name, line in COMMANDS.items()}


def plans():
    """Plans from Python, by the folder that each is sent to."""
    options = {"model": MODEL, "observables": ["Z"]}
    limits = JobLimits(reply_bits=1500)
    backend = qrc.RuntimeBackend(NAME, 100, seed=0, protocol="stream", limits=limits)
    # 0.2.0 ran these rows in the order given, whatever their dates.
    newest_first = pd.Series(INPUTS, pd.date_range("2020-01-01", periods=41)[::-1], name="level")
    return {
        "half": qrc.plan(INPUTS, **options, backend=backend),
        "cut": qrc.plan(INPUTS[::-1], **options, backend=backend),
        "newest-first": qrc.plan(newest_first, **options, device=NAME, shots=100),
    }


def backend_features(**common):
    """Features of runs that a ``RuntimeBackend`` keeps in its own folder."""
    step = QuantumCircuit(1)
    step.reset(0)
    step.ry(2 * Parameter("u"), 0)
    residual = qrc.ising_model([[0]], 0.7, 1.0, 2.0, qrc.ResidualMemory(0.3, 2))
    cases = {
        "stream": (MODEL, {"protocol": "stream", "washout": 3, "circuit_steps": 6}),
        "stream-residual": (residual, {"protocol": "stream", "draws": 4, "mitigate_readout": True}),
        "replay": (MODEL, {"window": 3}),
        "replay-residual": (residual, {"window": 3, "draws": 4}),
        "replay-circuit": (qrc.circuit_model(step), {"window": 1}),
    }
    features, common = {}, common | {"folder": "own", "allow_weak_signal": True}
    for name, (model, options) in cases.items():
        runner = qrc.RuntimeBackend(NAME, 128, seed=4, **options, **common).compile(model, ["Z"])
        first = runner.run(INPUTS[:9])
        rest = runner.run(INPUTS[9:12], first.state)
        features[name] = np.vstack([np.c_[r.features, r.std_errors] for r in (first, rest)])
    for name, options in {"bank": {"protocol": "stream"}, "copies": {"window": 2}}.items():
        backend = qrc.RuntimeBackend(NAME, 128, **options, **common)
        reservoir = qrc.QuantumReservoir(model=[MODEL, MODEL], observables="z", backend=backend)
        features[name] = reservoir.fit_transform(INPUTS[:12, None])
    backend = qrc.RuntimeBackend(NAME, 128, protocol="stream", **common)
    settings = {"n_qubits": 2, "n_reservoirs": 2, "memory": None, "damping_rate": 1.5, "dt": 1.0}
    reservoir = qrc.QuantumReservoir(**settings, observables="z", backend=backend, random_state=3)
    features["drawn"] = reservoir.fit_transform(INPUTS[:12, None])
    return features


def interrupted_run(**common):
    """A backend's own stream of several jobs. 0.2.0 was killed once it had sent them all."""
    limits = JobLimits(reply_bits=1500)
    backend = qrc.RuntimeBackend(NAME, 100, protocol="stream", limits=limits, **common)
    return backend.compile(MODEL, ["Z"]).run(INPUTS)


def _qrc(line):
    sys.argv = ["qrc", *line.split()]
    with suppress(SystemExit):
        main()


def _kill(*_):
    raise Killed


def _write(root, patch):
    service, scores = StandIn(root / "service").install(patch), {}
    table = {"day": pd.date_range("2020-01-01", periods=41), "flow": INPUTS, "level": INPUTS**2}
    pd.DataFrame(table).to_csv("dated.csv", index=False)
    for name, line in COMMANDS.items():
        if name == "waiting":
            service.fates[service.requests + 1] = "queued"
        _qrc(line)
        scores[name] = qrc.collect(name).get("nmse")
    fates = {"half": {2: "running", 3: "queued"}, "cut": {2: "too large"}, "newest-first": {}}
    for name, plan in plans().items():
        service.fates = {service.requests + at: fate for at, fate in fates[name].items()}
        qrc.submit(plan, name)
        qrc.submit(plan, name)
        scores[name] = qrc.collect(name).get("nmse")
    features = {name: values.tolist() for name, values in backend_features().items()}
    service.fates = {service.requests + 2: "running", service.requests + 3: "queued"}
    with pytest.MonkeyPatch.context() as killing, suppress(Killed):
        killing.setattr("qrc_circuits.backends.ibm.remote.wait", _kill)
        interrupted_run(budget=60)
    Path("then.json").write_text(json.dumps({"features": features, "nmse": scores}))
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
