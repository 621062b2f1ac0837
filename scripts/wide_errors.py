"""Compare the tensor network's estimated error with its true one, on random models and inputs.

    PYTHONPATH=tests/tensor python scripts/wide_errors.py 4000 4112

The arguments are the range of seeds. The true error is against the exact backend.
"""

import sys

import numpy as np
from qiskit.circuit import Parameter, QuantumCircuit
from tensor_cases import kicked, random_model, random_tree

import qrc_circuits as qrc
from qrc_circuits.backends.accuracy import Deviation

KINDS = ["gates", "kicked", "clifford", "gates", "swaps", "evolve", "gates"]


def draw_model(kind, seed, rng):
    n = int(rng.integers(6, 9))
    if kind in ("gates", "evolve"):
        return random_model(2 * seed, n) if kind == "gates" else random_model(2 * seed + 1, 6)
    if kind == "kicked":
        return kicked(n, random_tree(rng, n), rng.uniform(0.6, 1.5), rng.uniform(0.1, 0.5), seed)
    if kind == "swaps":
        stages = [qrc.Write(int(rng.integers(n)))]
        stages += [qrc.PartialSwap(edge, rng.uniform(0.3, 0.9)) for edge in random_tree(rng, n)]
        damping = rng.uniform(0.05, 0.3)
    else:
        circuit = QuantumCircuit(n)
        circuit.reset(0)
        circuit.ry(np.pi * Parameter("s"), 0)
        for a, b in random_tree(rng, n):
            circuit.h(a)
            (circuit.cz if rng.random() < 0.5 else circuit.cx)(a, b)
        stages, damping = [qrc.Gates(circuit)], rng.uniform(0.1, 0.4)
    channel = qrc.Channel("damping", range(n), strength=damping)
    return qrc.ReservoirModel.from_stages(n, [*stages, channel])


def draw_inputs(rng):
    steps = int(rng.choice([30, 100, 200]))
    uniform = rng.random(steps)
    name = rng.choice(["uniform"] * 3 + ["narrow", "slow", "spiky"])
    return {
        "uniform": uniform,
        "narrow": 0.4 + 0.15 * uniform,
        "slow": 0.5 + 0.45 * np.sin(np.arange(steps) / rng.uniform(2, 8)),
        "spiky": 0.2 * uniform + 0.8 * (rng.random(steps) < 0.05),
    }[name]


def errors(seed):
    """The true error, its estimate and the tolerance."""
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    model, inputs = draw_model(kind, seed, rng), draw_inputs(rng)
    tolerance = max(float(rng.choice([0.1, 0.03, 0.01])), 0.03 * (kind == "evolve"))
    observables = str(rng.choice(["neighbours", "one-body", "two-body"]))
    runner = qrc.TensorNetworkBackend(tolerance=tolerance).compile(model, observables)
    exact = qrc.ExactBackend().compile(model, observables).run(inputs).features
    true = Deviation.between(runner.run(inputs).features, exact).relative
    return true, runner.estimated_error, tolerance


if __name__ == "__main__":
    found = []
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        try:
            found.append(errors(seed))
            print(seed, *(f"{value:.2g}" for value in found[-1]))
        except ValueError as refusal:
            print(seed, refusal)
    true, estimated, tolerances = np.transpose(found)
    ratios = (estimated / true)[true > 1e-9]
    print(f"The largest error is {np.max(true / tolerances):.2f} of its tolerance.")
    print(f"{np.sum(np.abs(np.log2(ratios)) < 1)} of {len(ratios)} estimates are within 2 times.")
