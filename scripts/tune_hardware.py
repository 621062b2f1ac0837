"""Tune the hardware presets on the twin of fake_kingston, and score them on fresh reservoirs.

    python scripts/tune_hardware.py tune embedded     # or markovian, residual, markovian-25
    python scripts/tune_hardware.py report

Every family gets the same trials, seeds and qubits to measure. Tuning simulates only the median
patch; the report simulates every patch, with seeds that tuning never sees.
"""

import argparse
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import optuna

from qrc_circuits import RidgeReadout, RuntimeBackend, santa_fe
from qrc_circuits.analysis.capacity import Split, memory_curve
from qrc_circuits.backends.ibm.runner import RuntimeRunner
from qrc_circuits.hardware.planning import plan
from qrc_circuits.hardware.task import Task
from qrc_circuits.learning.presets import PRESETS
from qrc_circuits.learning.settings import ReservoirSettings

DEVICE, SHOTS = "fake_kingston", 4096
SPLIT = Split(100, 1000, 1000)
TUNING_SEEDS, FRESH_SEEDS = range(100, 110), range(1000, 1020)

TARGETS: dict[str, Callable[[float], bool]] = {
    "delays 0-11": lambda capacity: capacity >= 4,
    "delay 25": lambda capacity: capacity >= 0.7,
    "Santa Fe NMSE": lambda error: error <= 0.2,
    "qrc plan NMSE": lambda error: error <= 0.2,
}

# Only the products with dt matter, so it is fixed.
CHAIN = {"n_reservoirs": 1, "n_qubits": 3, "graph": "chain", "dt": 1.0}
FAMILIES = {
    "embedded": CHAIN | {"damping_rate": 0.0},
    "markovian": CHAIN | {"memory": "none"},
    "residual": CHAIN | {"memory": "residual", "residual_weight": 0.1, "residual_delay": 25},
    "markovian-25": CHAIN | {"memory": "none"},
}
# What `tune` found for the two Markovian families.
RIVALS = {
    "markovian": {"field": 0.79, "coupling_scale": 2.49, "damping_rate": 0.23},
    "markovian-25": {"field": 0.71, "coupling_scale": 2.16, "damping_rate": 0.83},
}


def scores(settings: Mapping[str, Any], seed: int, mode: str) -> dict[str, float]:
    """Capacities and the Santa Fe error of one drawn reservoir, on held-out points.

    ``mode`` is ``"patch"`` for the median patch alone, ``"twin"`` for every patch, or ``"windows"``
    for the windows and sampled paths that would be submitted.
    """
    rng = np.random.default_rng(seed)
    (model,) = ReservoirSettings(**settings).draw_models(rng)
    backend = RuntimeBackend(DEVICE, SHOTS, None if mode == "windows" else 1, seed=seed)
    runner = backend.compile(model)
    if mode == "patch":
        patches = runner.program.patches
        median = patches[len(patches) // 2]
        in_turns = [replace(median, basis=own.basis, turn=n) for n, own in enumerate(patches)]
        runner = RuntimeRunner(backend, replace(runner.program, patches=in_turns))

    def features(inputs: Any) -> Any:
        # Without patience the twin skips the windows, and mixes residual paths exactly.
        patience = np.inf if mode == "windows" else 0
        prediction = runner.workload(inputs).predict(runner.twin, [], [seed], patience=patience)
        return prediction(SHOTS, 0).features

    inputs = rng.random(SPLIT.n_points)
    curve = memory_curve(features(inputs), inputs, 25, SPLIT, alpha=None).capacity
    laser = santa_fe(SPLIT.n_points + 1) / 255
    x, y = features(laser[:-1]), laser[1:]
    train, test = slice(SPLIT.washout, -SPLIT.test), slice(-SPLIT.test, None)
    errors = RidgeReadout().fit(x[train], y[train]).predict(x[test]) - y[test]
    nmse = np.mean(errors**2) / y[test].var()
    short = Task.of(laser[:1000])
    return {
        "delays 0-11": curve[:12].sum(),
        "delay 25": curve[25],
        "Santa Fe NMSE": nmse,
        "qrc plan NMSE": short.nmse(x[:999]),
    }


def merit(family: str, values: Mapping[str, float], trial: optuna.Trial | None = None) -> float:
    """How well some settings do on the tuning seeds, with unlucky couplings counting extra."""
    merits = []
    for seed in TUNING_SEEDS:
        found = scores(FAMILIES[family] | dict(values), seed, "patch")
        if family in ("residual", "markovian-25"):
            merits.append(found["delay 25"])
        else:  # whichever is worse: the capacity against 4, or the error against 0.2
            merits.append(min(found["delays 0-11"] / 4, 0.2 / found["Santa Fe NMSE"]))
        if trial:
            trial.report(float(np.mean(merits)), len(merits))
            if trial.should_prune():
                raise optuna.TrialPruned
    return float(np.mean(merits) - np.std(merits) / 2)


def search(family: str, trials: int) -> dict[str, float]:
    """Search the whole range."""

    def objective(trial: optuna.Trial) -> float:
        trial.suggest_float("field", 0.2, 1.5, log=True)
        trial.suggest_float("coupling_scale", 0.3, 6.0, log=True)
        if family == "embedded":
            trial.suggest_float("swap_angle", -1.4, 1.4)
            trial.suggest_float("memory_strength", 0.1, 0.95)
        else:
            trial.suggest_float("damping_rate", 0.02, 1.5, log=True)
        return merit(family, trial.params, trial)

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=0, multivariate=True, n_startup_trials=30),
        pruner=optuna.pruners.MedianPruner(n_warmup_steps=4),
    )
    study.optimize(objective, n_trials=trials)
    return {name: round(value, 2) for name, value in study.best_params.items()}


def refine(family: str, best: dict[str, float]) -> dict[str, float]:
    """Try a grid around the best point, in the field, the couplings and how fast it forgets."""
    names = list(best)[:3]
    grid = [
        best | {name: round(best[name] * by, 2) for name, by in zip(names, factors, strict=True)}
        for factors in product((0.8, 1.0, 1.25), repeat=3)
    ]
    grid.sort(key=lambda values: -merit(family, values))
    if family != "embedded":
        return grid[0]
    # Most users meet only the commands' default seed, so the preset must do well on that too.
    for values in grid:
        settings = FAMILIES[family] | values | {"device": DEVICE, "shots": SHOTS}
        if (
            plan(santa_fe(1000), preset="default", trotter_steps=1, **settings).predicted_nmse
            <= 0.2
        ):
            return values
    return grid[0]


def report(mode: str, n_seeds: int) -> None:
    """Print the median and range over fresh seeds, for each preset and its Markovian rival."""
    rows = {name: dict(PRESETS[name].settings) for name in ("hardware", "hardware-residual")}
    rows |= {name: FAMILIES[name] | found for name, found in RIVALS.items()}
    for name, settings in rows.items():
        results = [scores(settings, seed, mode) for seed in FRESH_SEEDS[:n_seeds]]
        for key in results[0]:
            values = [result[key] for result in results]
            low, median, high = np.percentile(values, [0, 50, 100])
            line = f"{name:18} {key:14} {median:.3f} ({low:.3f} to {high:.3f})"
            print(f"{line}, {sum(map(TARGETS[key], values))} on target", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(dest="command", required=True)
    tuning = commands.add_parser("tune")
    tuning.add_argument("family", choices=FAMILIES)
    tuning.add_argument("--trials", type=int, default=120)
    reporting = commands.add_parser("report")
    reporting.add_argument("--mode", choices=("twin", "windows"), default="twin")
    reporting.add_argument("--seeds", type=int, default=len(FRESH_SEEDS))
    arguments = parser.parse_args()
    if arguments.command == "tune":
        print(refine(arguments.family, search(arguments.family, arguments.trials)))
    else:
        report(arguments.mode, arguments.seeds)
