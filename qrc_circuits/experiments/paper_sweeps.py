"""The protocol of Sannia et al., arXiv:2505.02491, as sweeps."""

import math
from collections.abc import Mapping
from typing import Any

from qrc_circuits.checks import one_of
from qrc_circuits.experiments.grid import Sweep
from qrc_circuits.experiments.tasks import TASKS
from qrc_circuits.learning.resolver import BACKEND_OPTIONS, preset_settings
from qrc_circuits.learning.settings import MEMORY_OF

PAPER_REALIZATIONS = 100

_STRENGTHS = {"memory_strength": [1.0, 0.5, 0.0]}
_WEIGHTS = {"residual_weight": [1.0, 0.5, 0.1]}
# These tasks follow the whole state, which shots cannot show, so they always run exactly.
_STATE_TASKS = ("blp", "envelope")


def _residual(task: str, grid: Mapping[str, Any]) -> dict[str, Any]:
    return {"task": task, "preset": "paper-residual", "grid": grid}


def _embedded(task: str, grid: Mapping[str, Any]) -> dict[str, Any]:
    return {"task": task, "preset": "paper-embedded", "grid": grid}


SWEEPS = {
    "fig2": [
        _residual("memory", _WEIGHTS),
        _residual("product", {"residual_weight": [tenths / 10 for tenths in range(11)]}),
    ],
    "fig3": [_embedded("mackey-glass", {"swap_angle": [math.pi / 4, -math.pi / 4], **_STRENGTHS})],
    "figS2": [_embedded("blp", {"memory_strength": [0.0, 0.1, 0.25, 0.5, 0.75, 1.0]})],
    # At Ω = 1 the memory qubits still act, as noise. The second sweep leaves them out.
    "figS3": [
        _embedded("memory", _STRENGTHS),
        _embedded("memory", {}) | {"settings": {"memory": "none", "memory_strength": None}},
    ],
    "figS4": [_embedded("santa-fe", _STRENGTHS)],
    # The bound is a worst case, and mostly still 1 at the delay of Fig. 2. By 30 it is under the
    # noise floor, so a revival there is clearly outside it.
    "bound": [
        _residual("memory", _WEIGHTS) | {"settings": {"residual_delay": 30, "max_delay": 35}},
        _residual("envelope", {"residual_weight": [1.0]}) | {"settings": {"max_delay": 35}},
    ],
}


def settings_by_figure(settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Each figure's part of ``settings``: all but those of other figures' tasks and memories."""
    elsewhere = {key for name in SWEEPS for key in _own_keys(name)}
    return {name: _without(settings, elsewhere - _own_keys(name)) for name in SWEEPS}


def _own_keys(name: str) -> set[str]:
    """The options of a figure's tasks, and the settings of its kind of memory."""
    memory = preset_settings(SWEEPS[name][0]["preset"])["memory"]
    return _task_options(name) | {key for key, kind in MEMORY_OF.items() if kind == memory}


def _task_options(name: str) -> set[str]:
    return {key for sweep in SWEEPS[name] for key in _options_of(sweep["task"])}


def _options_of(task: str) -> set[str]:
    return {*TASKS[task].options, *({"ridge", "readout"} - set(TASKS[task].ignores))}


def _without(settings: Mapping[str, Any], keys: set[str]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in keys}


def figure_sweeps(
    name: str,
    *,
    realizations: int = PAPER_REALIZATIONS,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
) -> list[Sweep]:
    """The checked sweeps behind a figure. The arguments are those of ``reproduce``."""
    one_of("The figure's name", name, SWEEPS)
    sweeps = []
    for description in SWEEPS[name]:
        others = _task_options(name) - _options_of(description["task"])
        own = _without(settings or {}, others)
        chosen = {"backend": "exact", **description.get("settings", {}), **own}
        if description["task"] in _STATE_TASKS:
            chosen = _without(chosen, set(BACKEND_OPTIONS)) | {"backend": "exact"}
        for key in chosen.keys() & description["grid"]:
            raise ValueError(f"{name} varies {key} itself; write a sweep to choose other values.")
        run = {"settings": chosen, "realizations": realizations, "seed": seed}
        sweeps.append(Sweep.from_mapping({**description, **run}))
    first = sweeps[0].point_settings[0]
    if name == "bound" and first["residual_delay"] > first["max_delay"]:
        raise ValueError(
            f"bound looks for the revival at residual_delay = {first['residual_delay']}, past "
            f"max_delay = {first['max_delay']}. Raise max_delay, or lower residual_delay."
        )
    return sweeps
