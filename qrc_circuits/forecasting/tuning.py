"""Searching settings with Optuna, for the reservoir and its baselines alike."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import optuna
from optuna.distributions import FloatDistribution, IntDistribution

Space: TypeAlias = Mapping[str, FloatDistribution | IntDistribution]

NETWORK_SPACE: Space = {
    "radius": FloatDistribution(0.1, 1.6),
    "scaling": FloatDistribution(0.03, 5, log=True),
    "leak": FloatDistribution(0.05, 1),
}
_SHARED: Space = {
    "field": FloatDistribution(0.1, 2, log=True),
    "dt": FloatDistribution(0.2, 4, log=True),
    "damping_rate": FloatDistribution(0.01, 1, log=True),
}
_BY_MEMORY: dict[object, Space] = {
    "embedded": {
        "swap_angle": FloatDistribution(-1.4, 1.4),
        "memory_strength": FloatDistribution(0.1, 1),
    },
    "residual": {
        "residual_weight": FloatDistribution(0.05, 1),
        "residual_delay": IntDistribution(2, 60, log=True),
    },
}


def reservoir_space(memory: object) -> Space:
    """The settings that are searched for a reservoir with this kind of memory."""
    return {**_SHARED, **_BY_MEMORY.get(memory, {})}


def search(
    loss: Callable[[dict[str, Any]], float], space: Space, seconds: float, seed: int, start: float
) -> tuple[dict[str, Any], int]:
    """Return the settings that beat the loss ``start``, or none, and the number of trials.

    A trial under way when the time runs out is finished.
    """
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        data = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
        data.optimize(lambda trial: loss(_suggest(trial, space)), timeout=seconds)
    finally:
        optuna.logging.set_verbosity(verbosity)
    better = data.trials and data.best_value < start
    return (data.best_params if better else {}), len(data.trials)


def _suggest(trial: optuna.Trial, space: Space) -> dict[str, Any]:
    return {
        name: trial.suggest_int(name, d.low, d.high, log=d.log)
        if isinstance(d, IntDistribution)
        else trial.suggest_float(name, d.low, d.high, log=d.log)
        for name, d in space.items()
    }
