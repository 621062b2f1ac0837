"""Search for the ranges of the chip preset, and score it beside the banks on fresh seeds.

    python scripts/tune_chip.py tune
    python scripts/tune_chip.py report --seeds 3

The search neglects all correlations between qubits, and has rough noise. That is hundreds of times
as quick as the twin. The report is that of `qrc plan santa-fe`, on seeds that it never sees.
"""

import argparse
import time
from dataclasses import replace

import numba
import numpy as np
import optuna
import rustworkx as rx

import qrc_circuits as qrc
from qrc_circuits.hardware.chip_preset import RANGES, working_couplers
from qrc_circuits.hardware.task import Task

SHOTS = 10_000
WIDEST = {
    "tilt": (-3.0, 3.0),
    "tilt_weight": (0.0, 10.0),
    # A memory qubit that exchanges less than this needs a washout that costs many shots.
    "exchange": (0.6, 1.5),
    "phase_weight": (-10.0, 10.0),
}


@numba.njit
def product_state_run(inputs, is_port, couplers, tilt, tilt_weight, exchange, phase_weight, phase):  # type: ignore[no-untyped-def]
    """Each qubit's ⟨Y⟩ after each step, from its own Bloch vector and its neighbours'."""
    x, y, z = np.zeros(len(is_port)), np.zeros(len(is_port)), np.ones(len(is_port))
    found = np.zeros((len(inputs), len(is_port)))
    for step, value in enumerate(inputs):
        angles = (tilt + tilt_weight * value)[is_port]
        x[is_port], y[is_port], z[is_port] = 0.97 * np.sin(angles), 0.0, 0.97 * np.cos(angles)
        for number in range(len(couplers)):
            (i, j), cos, sin = couplers[number], np.cos(exchange[number]), np.sin(exchange[number])
            flow = sin**2 * (z[j] - z[i]) + cos * sin * (y[i] * x[j] - x[i] * y[j])
            x[i], y[i], x[j], y[j] = (
                cos * x[i] + sin * z[i] * y[j],
                cos * y[i] - sin * z[i] * x[j],
                cos * x[j] + sin * z[j] * y[i],
                cos * y[j] - sin * z[j] * x[i],
            )
            z[i], z[j] = z[i] + flow, z[j] - flow
        angles = phase + is_port * phase_weight * value
        cos, sin = 0.93 * np.cos(angles), 0.93 * np.sin(angles)
        x, y, z = cos * x - sin * y, sin * x + cos * y, 0.98 * z
        found[step] = y
    return found


def tune(trials: int) -> None:
    """Search from the present ranges. Every trial draws four reservoirs of its own."""
    graph: rx.PyGraph[None, None] = rx.PyGraph()
    graph.extend_from_edge_list(working_couplers(qrc.RuntimeBackend("fake_kingston").device))
    layers, colours = rx.graph_bipartite_edge_color(graph), rx.two_color(graph) or {}
    couplers = np.array(graph.edge_list())[sorted(layers, key=layers.__getitem__)]
    sides = np.array([colours[qubit] for qubit in range(len(graph))])
    is_port = sides == np.bincount(sides).argmax()
    task = replace(Task.of(qrc.santa_fe(1000)), leave_one_out=True)

    def error(ranges: dict[str, list[float]], seed: int) -> float:
        rng, sizes = np.random.default_rng(seed), {"exchange": len(couplers)}
        drawn = [rng.uniform(*ranges[name], sizes.get(name, len(graph))) for name in WIDEST]
        phase = rng.uniform(-np.pi, np.pi, len(graph))
        means = product_state_run(task.inputs[:, 0], is_port, couplers, *drawn, phase)[:, is_port]
        return task.nmse(rng.normal(means, np.sqrt((1 - means**2) / SHOTS)))

    def objective(trial: optuna.Trial) -> float:
        ranges = {
            name: sorted(trial.suggest_float(f"{name} {end}", *widest) for end in (0, 1))
            for name, widest in WIDEST.items()
        }
        return float(np.median([error(ranges, 100 + 4 * trial.number + k) for k in range(4)]))

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0, multivariate=True))
    study.enqueue_trial({f"{name} {end}": RANGES[name][end] for name in RANGES for end in (0, 1)})
    study.optimize(objective, trials)
    print(study.best_params)


def report(seeds: int) -> None:
    """Each preset's predicted error at the same price, and the CPU time of its whole summary."""
    for preset in ("chip", "stream"):
        for seed in range(seeds):
            start = time.process_time()
            found = qrc.plan(qrc.santa_fe(1000), preset=preset, seed=seed, seconds=60).summary()
            shown = {key: found[key] for key in ("qubits", "shots", "washout", "predicted_nmse")}
            print(preset, seed, shown, f"{time.process_time() - start:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["tune", "report"])
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    if options.action == "tune":
        tune(options.trials)
    else:
        report(options.seeds)
