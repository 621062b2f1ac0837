"""The sweeps in ``rows-v1.jsonl``. Run with release 0.1.0, this script wrote that file.

Never write it again with a later release: it stands for what users have on disk.
"""

import shutil
import tempfile
from pathlib import Path

from qrc_circuits import run_sweep
from qrc_circuits.analysis.capacity import capacity, delayed
from qrc_circuits.experiments.trial import Task


def parity(trial):
    bits = trial.random_inputs().round()
    features = trial.features(bits)
    for length in range(2, trial.settings["longest"] + 1):
        target = sum(delayed(bits, delay) for delay in range(length)) % 2
        yield {"length": length, "capacity": capacity(features, target, trial.split)}


def unlucky(trial):
    raise ArithmeticError("no luck")


def sweep(preset="small", task="memory", grid=None, realizations=1, **settings):
    short = {"n_qubits": 2, "washout": 40, "train": 120, "test": 60}
    if task == "memory":
        short["max_delay"] = 3
    return {
        "task": task,
        "preset": preset,
        "settings": short | settings,
        "grid": grid or {},
        "realizations": realizations,
        "seed": 7,
    }


SWEEPS = {
    "exact": sweep(backend="exact", grid={"memory": ["embedded", "residual", "none"]}),
    "exact residual preset": sweep("paper-residual", "product", backend="exact"),
    "exact with shots": sweep(backend="exact", shots=200, alpha="auto", realizations=2),
    "both with slices": sweep(trotter_steps=2, grid={"backend": ["exact", "fused"]}),
    "fused": sweep(task="narma10"),
    "fused with shots": sweep(trotter_steps=3, shots=200, observables=["XY", "ZI"]),
    "device preset": sweep("hardware"),
    "twin": sweep("hardware-residual", device="fake_manila", shots=200, residual_delay=3),
    "closed loop": sweep("paper-embedded", "mackey-glass", backend="exact", horizon=4, starts=2),
    "custom": sweep(
        task=Task("parity", parity, y="capacity", x="length", options={"longest": 3}),
        backend="exact",
        grid={"memory_strength": [0.1, 1.0]},
        realizations=3,
    ),
    "failed": sweep(task=Task("unlucky", unlucky, y="capacity"), backend="exact"),
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for description in SWEEPS.values():
            run_sweep(description, folder, jobs=1)
        shutil.copy(Path(folder) / "rows.jsonl", Path(__file__).with_name("rows-v1.jsonl"))
