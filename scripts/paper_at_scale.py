"""Draw the gallery's figure of memory against size, for the embedded reservoir on a chain.

    python scripts/paper_at_scale.py docs/images/gallery-paper-at-scale.png

It takes about five minutes on one core.
"""

import sys
from pathlib import Path

import numpy as np

import qrc_circuits as qrc
from qrc_circuits.analysis.capacity import Split, memory_curve
from qrc_circuits.plotting import COLORS, figure

SIZES, SEEDS, SHOTS = (4, 10, 25, 50), range(3), 10_000
SPLIT = Split(washout=100, train=1200, test=500)


def memory(n_qubits, kind, seed):
    """The total capacity without shots and with them."""
    couplings = qrc.random_couplings(n_qubits, graph="chain", seed=seed)
    model = qrc.ising_model(couplings, damping_rate=0.5, memory=kind)
    inputs = np.random.default_rng(seed).random(SPLIT.n_points)
    runner = qrc.TensorNetworkBackend(2, tolerance=0.05).compile(model, "one-body")
    exact = runner.run(inputs).features
    with_shots = qrc.TensorNetworkBackend(shots=SHOTS, seed=seed).with_formula(runner.formula)
    sampled = with_shots.compile(model, "one-body").run(inputs).features
    totals = [memory_curve(x, inputs, 40, SPLIT, alpha=None).total for x in (exact, sampled)]
    print(n_qubits, bool(kind), seed, runner.formula, f"{runner.estimated_error:.2g}", totals)
    return totals


def draw(results, path):
    with figure(path, size=(6, 3.4)) as canvas:
        axes = canvas.subplots()
        for (name, totals), color in zip(results.items(), COLORS, strict=False):
            for own, style, shots in zip(totals.T, "-:", ("no", f"{SHOTS:,}"), strict=True):
                line = {"color": color, "linestyle": style, "label": f"{name}, {shots} shots"}
                axes.plot(SIZES, own.mean(axis=0), marker="o", markersize=3, **line)
                axes.fill_between(SIZES, own.min(axis=0), own.max(axis=0), color=color, alpha=0.15)
        axes.set(xscale="log", xlabel="Qubits", ylabel="Memory capacity", ylim=(0, None))
        axes.set_xticks(SIZES, [f"{n} + {n}" for n in SIZES])
        axes.minorticks_off()
        canvas.legend(loc="outside upper center", ncols=2)


if __name__ == "__main__":
    embedded = [[memory(n, qrc.AncillaMemory(), seed) for seed in SEEDS] for n in SIZES]
    plain = [[memory(2 * n, None, seed) for seed in SEEDS] for n in SIZES]
    draw({"Embedded": np.array(embedded), "Plain": np.array(plain)}, Path(sys.argv[1]))
