"""The sweeps in ``rows-v2.jsonl``. Run with release 0.2.0, this script wrote that file.

It also wrote ``results-v1/``, a folder of results with its record. Never write either again with
a later release: they stand for what users have on disk.
"""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from qiskit.circuit import Parameter, QuantumCircuit
from sklearn.linear_model import Ridge

import qrc_circuits as qrc
from qrc_circuits.analysis.capacity import delayed
from qrc_circuits.experiments.trial import Task
from qrc_circuits.result_files import result_files


def recall(trial):
    inputs = trial.random_inputs()
    features = trial.features(inputs)
    for delay in range(trial.settings["longest"]):
        yield {"delay": delay, "capacity": trial.capacity(features, delayed(inputs, delay))}


def drawn(rng, rate):
    return qrc.ising_model(qrc.random_couplings(2, seed=rng), dt=1.0, damping_rate=rate)


@dataclass(frozen=True)
class SharedQubit(qrc.Memory):
    strength: float

    def count_qubits(self, n):
        return 1

    def after(self, n):
        return [qrc.PartialSwap([0, n], 0.5), qrc.Channel("damping", n, strength=self.strength)]


def circuit():
    step = QuantumCircuit(2)
    step.reset(0)
    step.ry(2 * Parameter("x"), 0)
    step.rxx(0.7, 0, 1)
    step.ryy(0.9, 0, 1)
    return qrc.circuit_model(step)


def sweep(task="memory", grid=None, realizations=2, **settings):
    short = {"washout": 40, "train": 120, "test": 60, "backend": "exact"}
    short |= {} if "model" in settings else {"n_qubits": 2}
    short |= {"max_delay": 2} if task == "memory" else {}
    return {
        "task": task,
        "preset": "small",
        "settings": short | settings,
        "grid": grid or {},
        "realizations": realizations,
        "seed": 11,
    }


EVOLVE = qrc.Evolve({"XX": 0.8, "ZI": 0.9, "IZ": 0.4, "XI": 0.3}, dt=0.5)
STAGED = qrc.ReservoirModel.from_stages(2, [qrc.Write(0), *[EVOLVE, qrc.Read()] * 2])
ISING = qrc.ising_model([[0, 0.6], [0.6, 0]], dt=1.0, memory=qrc.ResidualMemory(0.4, 2))

WITHOUT_OWN_CODE = {
    "exact": sweep(grid={"memory": ["embedded", "residual", "none"]}, realizations=1),
    "fused by tolerance": sweep(backend="fused", grid={"tolerance": [0.01, 0.1]}, realizations=1),
    "fused by default": sweep("narma10", backend="fused"),
    "fused with slices": sweep(backend="fused", trotter_steps=3),
    "shots": sweep(shots=200, ridge=1e-3),
    "fused with shots": sweep(backend="fused", shots=200),
    "own Ising model": sweep(model=ISING),
    "own stages": sweep(model=STAGED, shots=500),
    "own circuit": sweep(model=circuit(), backend="fused"),
    "list of models": sweep(model=[ISING, ISING.with_memory(None)]),
    "memory object": sweep(memory=qrc.AncillaMemory(0.3, 0.6)),
    "backend object": sweep(backend=qrc.FusedBackend(2, shots=300)),
    "readout object": sweep(readout=Ridge(0.01)),
}
WITH_OWN_CODE = {
    "model function": sweep(model=drawn, grid={"rate": [0.2, 0.7]}, realizations=3),
    "own memory": sweep(memory=SharedQubit(0.3), realizations=3),
    "own task": sweep(
        Task("recall", recall, "capacity", "delay", {"longest": 2}),
        grid={"memory_strength": [0.1, 1.0]},
        realizations=3,
    ),
}


def write_results(folder, text):
    """Write a sweep's files and a forecast's, and return their names."""
    with result_files(folder, "study", ["json", "csv"], settings="0000abcd") as first:
        for path in first:
            path.write_text(text)
    with result_files(folder, "sales", ["csv"], subject=["sales.csv", "Sales"]) as second:
        second[0].write_text(text)
    return [path.name for path in first + second]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for description in (WITHOUT_OWN_CODE | WITH_OWN_CODE).values():
            qrc.run_sweep(description, folder, jobs=1)
        shutil.copy(Path(folder) / "rows.jsonl", Path(__file__).with_name("rows-v2.jsonl"))
    results = Path(__file__).with_name("results-v1")
    write_results(results, "from 0.2.0")
    (results / ".qrc-results.lock").unlink(missing_ok=True)
