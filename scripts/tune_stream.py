"""Tune the streamed presets on the twin of fake_kingston, and score them on fresh reservoirs.

    python scripts/tune_stream.py tune stream          # or stream-memory, stream-residual
    python scripts/tune_stream.py report stream --device fake_boston
    python scripts/tune_stream.py report stream --rival uncoupled

Each score is that of `qrc plan santa-fe` or `qrc memory` at the preset's shots, from the twin of
the jobs that would be sent. The report uses seeds that tuning never sees.
"""

import argparse
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import optuna
from reservoirpy.nodes import Reservoir

from qrc_circuits import santa_fe
from qrc_circuits.analysis.capacity import Split, memory_curve
from qrc_circuits.backends.device.price import total_seconds
from qrc_circuits.hardware.task import Task
from qrc_circuits.learning.presets import PRESETS
from qrc_circuits.learning.resolver import resolve

DEVICE = "fake_kingston"
TUNING_SEEDS, FRESH_SEEDS = range(100, 103), range(2000, 2020)
SPLIT = Split.thirds(3000)
UNITS = 84  # as many as a preset has features

# Each is a range, searched on a logarithmic scale unless it reaches below zero.
RANGES = {
    "stream": {
        "field": (0.1, 1.0),
        "coupling_scale": (0.05, 1.0),
        "damping_rate": (0.4, 2.0),
        "input_weight": (2.0, 20.0),
        "input_offset": (-1.0, 2.0),
    },
    "stream-memory": {
        "field": (0.5, 1.6),
        "coupling_scale": (0.03, 0.5),
        "damping_rate": (0.04, 0.3),
        "input_weight": (0.1, 0.8),
        "input_offset": (-0.3, 0.1),
    },
    "stream-residual": {
        "field": (0.1, 1.0),
        "damping_rate": (0.5, 2.5),
        "input_weight": (0.5, 5.0),
        "input_offset": (-2.0, 0.5),
    },
}
# With damping too, a qubit would need more neighbours than it has. So the memory qubits are damped
# and read in the reservoir's place, and fewer of these larger patches fit on the chip.
MEMORY_QUBITS = {
    "memory": "embedded",
    "damping_rate": 0.0,
    "memory_strength": 0.92,
    "n_reservoirs": 18,
    "observables": ["IXII", "XIII", "XXII"],
}
MEMORY_RANGES = {"swap_angle": (0.15, 1.3), "memory_strength": (0.5, 0.95)}
RIVALS: dict[str, dict[str, dict[str, Any]]] = {
    "uncoupled": {name: {"graph": "none"} for name in RANGES},
    "markovian": {"stream-residual": {"memory": "none", "shots": 3000}},
    "memory-qubits": {
        "stream": MEMORY_QUBITS | {"swap_angle": 0.9},
        "stream-memory": MEMORY_QUBITS | {"swap_angle": 0.36},
        "stream-residual": MEMORY_QUBITS | {"swap_angle": 0.36, "shots": 3000},
    },
}


@cache
def laser() -> Task:
    return replace(Task.of(santa_fe(1000)), leave_one_out=True)


def inputs_of(preset: str, seed: int) -> np.ndarray:
    if preset == "stream":
        return laser().inputs
    return np.random.default_rng([seed, 1]).random((SPLIT.n_points, 1))


def score(preset: str, features: np.ndarray, inputs: np.ndarray) -> float:
    """The one-step NMSE, the capacity over delays 0 to 25, or the capacity at delay 100."""
    if preset == "stream":
        return laser().nmse(features)
    if preset == "stream-memory":
        return memory_curve(features, inputs, 25, SPLIT, alpha=None).total
    return float(memory_curve(features, inputs, 100, SPLIT, alpha=None).capacity[100])


def merit(preset: str, scores: list[float]) -> float:
    return float(-np.mean(np.log(scores)) if preset == "stream" else np.mean(scores))


def on_twin(preset: str, changes: Mapping[str, Any], seed: int) -> dict[str, float]:
    """The price and the score of one drawn bank. For Santa Fe, also the score with products."""
    setup = resolve(preset, {"backend": "ibm", "device": DEVICE} | dict(changes))
    backend: Any = setup.make_backend(seed)
    models, inputs = setup.draw_models(np.random.default_rng(seed)), inputs_of(preset, seed)
    (runner,) = backend.unsaved_runners(models, setup.observables, products=preset == "stream")
    jobs = runner.jobs(stream := runner.workload(inputs))
    measured = stream.predict(runner.twin, jobs, [seed])(backend.shots, 0)
    n_products = len(runner.program.product_names)
    plain = measured.features[:, : -n_products or None]
    found = {"seconds": total_seconds(jobs), "score": score(preset, plain, inputs)}
    if n_products:
        found["with products"] = score(preset, measured.features, inputs)
    return found


def tune(preset: str, trials: int, rival: str | None) -> dict[str, float]:
    """Search from the present settings. A poor first seed ends a trial."""
    fixed, ranges = (RIVALS[rival][preset], MEMORY_RANGES) if rival else ({}, RANGES[preset])

    def objective(trial: optuna.Trial) -> float:
        for name, (low, high) in ranges.items():
            trial.suggest_float(name, low, high, log=low > 0)
        scores = []
        for seed in TUNING_SEEDS if preset == "stream" else TUNING_SEEDS[:1]:
            found = on_twin(preset, fixed | trial.params, seed)
            print({name: round(value, 3) for name, value in (trial.params | found).items()})
            scores.append(found.get("with products", found["score"]))
            trial.report(merit(preset, scores), len(scores))
            if trial.should_prune():
                raise optuna.TrialPruned
        return merit(preset, scores)

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(seed=0, multivariate=True)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.enqueue_trial({name: (PRESETS[preset].settings | fixed)[name] for name in ranges})
    study.optimize(objective, n_trials=trials)
    return {name: round(value, 2) for name, value in study.best_params.items()}


def network(preset: str) -> Callable[[int], dict[str, float]]:
    """An echo state network without noise, at the best of 36 settings on the tuning seeds."""

    def run(settings: tuple[float, ...], seed: int) -> float:
        radius, scaling, bias = settings
        rng, inputs = np.random.default_rng(seed), inputs_of(preset, seed)
        biases = bias * rng.uniform(-1, 1, UNITS)
        units = Reservoir(
            UNITS, sr=radius, input_scaling=scaling, input_connectivity=1.0, bias=biases, seed=seed
        )
        return score(preset, units.run(inputs), inputs)

    grid = product((0.5, 0.8, 0.95, 1.0), (0.01, 0.5, 2.0), (0.0, 0.3, 1.0))
    best = max(grid, key=lambda own: merit(preset, [run(own, seed) for seed in TUNING_SEEDS]))
    return lambda seed: {"score": run(best, seed)}


def linear(preset: str, seed: int) -> dict[str, float]:
    """Regression on the last 12 inputs, as in `qrc plan`."""
    if preset == "stream":
        return {"score": laser().linear_nmse()}
    inputs = inputs_of(preset, seed)
    return {"score": score(preset, np.hstack([np.roll(inputs, n) for n in range(12)]), inputs)}


def report(preset: str, device: str, rival: str | None, n_seeds: int) -> None:
    """Print the median and the range over fresh seeds."""
    seeds = FRESH_SEEDS[:n_seeds]
    if rival == "network":
        results = list(map(network(preset), seeds))
    elif rival == "linear":
        results = [linear(preset, seed) for seed in seeds]
    else:
        changes = {"device": device} | (RIVALS[rival][preset] if rival else {})
        results = [on_twin(preset, changes, seed) for seed in seeds]
    for key in results[0]:
        low, median, high = np.percentile([result[key] for result in results], [0, 50, 100])
        print(f"{preset} {rival or device}, {key}: {median:.4g} ({low:.4g} to {high:.4g})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("command", choices=("tune", "report"))
    parser.add_argument("preset", choices=RANGES)
    parser.add_argument("--rival", choices=[*RIVALS, "network", "linear"])
    parser.add_argument("--device", default=DEVICE)
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--seeds", type=int, default=len(FRESH_SEEDS))
    given = parser.parse_args()
    if given.command == "tune":
        print(tune(given.preset, given.trials, given.rival))
    else:
        report(given.preset, given.device, given.rival, given.seeds)
