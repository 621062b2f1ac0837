"""Time what users call, on a small and a large input: each stage, backend, estimator and command.

    python scripts/benchmark_interfaces.py [stages] [backends] [large] [estimators] [commands]

Times include compiling the model, but not the kernel. All parts together take about five minutes.
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import random_quantum_channel
from qiskit_aer.noise import NoiseModel, depolarizing_error

import qrc_circuits as qrc

RNG = np.random.default_rng(2027)
SMALL, LARGE = 300, 10_000


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def ising(n=3, **options):
    """A new draw each time, so that nothing is found in a cache."""
    return qrc.ising_model(qrc.random_couplings(n, seed=RNG), 0.4, 1.5, **options)


def embedded():
    return ising(memory=qrc.AncillaMemory(0.6, 0.4, "damping"))


def run(backend, make_model, count, low=0.0, high=1.0):
    model = make_model()
    backend.compile(model).run(low + (high - low) * model.random_inputs(count, RNG))


def stages():
    """Each kind of stage beside a closed evolution of four qubits, exact and as a circuit."""
    circuit = QuantumCircuit(4)
    circuit.reset(0)
    circuit.ry(Parameter("s") ** 2, range(4))
    collective = {
        "I" * q + p + "I" * (3 - q): c for q in range(4) for p, c in [("X", 0.2), ("Y", 0.2j)]
    }
    kinds = {
        "Evolve, collective jump": [qrc.Evolve({"ZZZZ": 0.1}, [{"IIIX": 1}], jumps=[collective])],
        "Gates": [qrc.Gates(circuit)],
        "Write": [qrc.Write([0])],
        "WriteState": [qrc.WriteState([0])],
        "Write, Channel": [qrc.Write([0]), qrc.Channel(random_quantum_channel(4, seed=0), [1, 2])],
        "Write, weak Measure": [qrc.Write([0]), qrc.Measure(range(4), strength=0.3)],
    }

    def model(own):
        return qrc.ReservoirModel.from_stages(4, [*own, qrc.Evolve(ising(4).drift, dt=1.0)])

    for name, own in kinds.items():
        for label, backend in [("exact", qrc.ExactBackend()), ("fused", qrc.FusedBackend())]:
            yield f"{name}; {label}", partial(run, backend, partial(model, own)), SMALL, LARGE


def backends():
    """The default reservoir of 3 + 3 qubits."""
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.002, 2), "cx")
    for name, backend in {
        "exact": qrc.ExactBackend(),
        "fused, by tolerance": qrc.FusedBackend(),
        "fused, 4 slices": qrc.FusedBackend(4),
        "with shots": qrc.FusedBackend(4, shots=1000),
        "with a noise model": qrc.FusedBackend(4, noise_model=noise),
    }.items():
        yield name, partial(run, backend, embedded), SMALL, LARGE
    yield (
        "inputs in [1, 3]",
        partial(run, qrc.FusedBackend(4), embedded, low=1, high=3),
        SMALL,
        LARGE,
    )
    twin = qrc.FusedBackend(1, device="fake_kingston", shots=1000)
    chain = partial(qrc.ising_model, qrc.random_couplings(3, graph="chain", seed=RNG), 0.4, 1.5)
    yield "twin of 3 qubits", partial(run, twin, chain), SMALL, LARGE
    yield "Aer", partial(run, qrc.DensityMatrixBackend(), embedded), 10, 300


def large():
    """Steps of large reservoirs at 4 slices, on as many threads as BLAS may use."""
    for name, n, memory in [("10 qubits", 10, None), ("5 + 5 qubits", 5, qrc.AncillaMemory())]:
        yield name, partial(run, qrc.FusedBackend(4), partial(ising, n, memory=memory)), 10, 300


def estimators():
    """Default settings. The classifier's rows are sequences of 20 steps."""

    def classify(count):
        sequences = RNG.random((count // 20, 20, 1))
        qrc.ReservoirClassifier().fit(sequences, np.arange(len(sequences)) % 2)

    def regress(count):
        qrc.ReservoirRegressor().fit(RNG.random(count), RNG.random(count))

    for name, work in {
        "QuantumReservoir": lambda count: qrc.QuantumReservoir().fit_transform(RNG.random(count)),
        "ReservoirRegressor": regress,
        "ReservoirClassifier": classify,
        "ReservoirForecaster": lambda count: qrc.ReservoirForecaster().fit(qrc.mackey_glass(count)),
    }.items():
        yield name, work, SMALL, LARGE


def commands():
    """Whole processes, imports included."""

    def command(template, count):
        with tempfile.TemporaryDirectory() as folder:
            pd.DataFrame({"x": qrc.santa_fe(10_000)[:count]}).to_csv(f"{folder}/x.csv", index=False)
            Path(folder, "study.toml").write_text('preset = "small"')
            line = template.format(count)
            done = subprocess.run(line, shell=True, cwd=folder, capture_output=True, text=True)
        if done.returncode and "missing" not in line:
            raise SystemExit(f"{line} failed: {done.stderr}")

    for template, small, large in [
        ("qrc forecast missing.csv", 1, None),
        ("qrc forecast x.csv", 120, LARGE),
        ("qrc compare --backend fused --points {}", 40, LARGE),
        ("qrc memory --points {}", 600, 9000),
        ("qrc sweep study.toml --realizations {}", 2, 100),
        ("qrc reproduce fig2 --realizations {}", 2, 20),
        ("qrc plan x.csv --preset stream", SMALL, 1000),
        ("qrc plan x.csv", SMALL, 1000),
        (
            "qrc submit x.csv --preset stream --shots 1000 --yes --out run && qrc collect run",
            SMALL,
            1000,
        ),
    ]:
        yield template.replace("{}", "N"), partial(command, template), small, large


def main():
    parts = {part.__name__: part for part in (stages, backends, large, estimators, commands)}
    run(qrc.ExactBackend(), embedded, 1)  # loads the kernel
    print("| Work | Small | Seconds | Large | Seconds |\n|---|---|---|---|---|")
    for part in sys.argv[1:] or parts:
        for name, work, *sizes in parts[part]():
            cells = [f"{size:,} | {seconds(work, size):.2g}" if size else " | " for size in sizes]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
