"""The protocol of Sannia et al., arXiv:2505.02491, as sweeps."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from qrc_circuits.experiments.grid import Sweep
from qrc_circuits.experiments.tasks import TASKS
from qrc_circuits.learning.resolver import BACKEND_OPTIONS, Settings, preset_settings
from qrc_circuits.learning.settings import MEMORY_OF

PAPER_REALIZATIONS = 100

_STRENGTHS = {"memory_strength": [1.0, 0.5, 0.0]}
_WEIGHTS = {"residual_weight": [1.0, 0.5, 0.1]}
# These tasks follow the whole state, which shots cannot show, so they always run exactly.
_STATE_TASKS = ("blp", "envelope")

_RESIDUAL, _EMBEDDED = "paper-residual", "paper-embedded"


@dataclass(frozen=True)
class _Part:
    """One of a figure's sweeps."""

    task: str
    preset: str
    grid: Settings
    settings: Settings = field(default_factory=dict)


PARTS = {
    "fig2": [
        _Part("memory", _RESIDUAL, _WEIGHTS),
        _Part("product", _RESIDUAL, {"residual_weight": [tenths / 10 for tenths in range(11)]}),
    ],
    "fig3": [
        _Part("mackey-glass", _EMBEDDED, {"swap_angle": [math.pi / 4, -math.pi / 4], **_STRENGTHS})
    ],
    "figS2": [_Part("blp", _EMBEDDED, {"memory_strength": [0.0, 0.1, 0.25, 0.5, 0.75, 1.0]})],
    # At Ω = 1 the memory qubits still act, as noise. The second sweep leaves them out.
    "figS3": [
        _Part("memory", _EMBEDDED, _STRENGTHS),
        _Part("memory", _EMBEDDED, {}, {"memory": "none", "memory_strength": None}),
    ],
    "figS4": [_Part("santa-fe", _EMBEDDED, _STRENGTHS)],
    # The bound is a worst case, and mostly still 1 at the delay of Fig. 2. By 30 it is under the
    # noise floor, so a revival there is clearly outside it.
    "bound": [
        _Part("memory", _RESIDUAL, _WEIGHTS, {"residual_delay": 30, "max_delay": 35}),
        _Part("envelope", _RESIDUAL, {"residual_weight": [1.0]}, {"max_delay": 35}),
    ],
}


def figure_sweeps(
    names: Sequence[str], realizations: int, seed: int, settings: Settings
) -> dict[str, list[Sweep]]:
    """The checked sweeps behind each of these figures, with ``settings`` changed in all of them.

    An option of a task or of a kind of memory goes only to the sweeps that have it, if any has.
    """
    options = {key for name in names for part in PARTS[name] for key in _options(part)}
    found: dict[str, list[Sweep]] = {name: [] for name in names}
    for name in names:
        for part in PARTS[name]:
            own = _without(settings, options - _options(part))
            chosen = {"backend": "exact", **part.settings, **own}
            if part.task in _STATE_TASKS:
                chosen = _without(chosen, BACKEND_OPTIONS) | {"backend": "exact"}
            for key in chosen.keys() & part.grid:
                raise ValueError(
                    f"{name} varies {key} itself; write a sweep to choose other values."
                )
            found[name].append(Sweep(part.task, part.preset, chosen, part.grid, realizations, seed))
    if "bound" in found:
        first = found["bound"][0].point_settings[0]
        if first["residual_delay"] > first["max_delay"]:
            raise ValueError(
                f"bound looks for the revival at residual_delay = {first['residual_delay']}, past "
                f"max_delay = {first['max_delay']}. Raise max_delay, or lower residual_delay."
            )
    return found


def _options(part: _Part) -> set[str]:
    """The settings that a sweep has through its task or its kind of memory."""
    task, memory = TASKS[part.task], preset_settings(part.preset)["memory"]
    of_memory = [key for key, kind in MEMORY_OF.items() if kind == memory]
    return {*task.options, *of_memory, "ridge", "readout"}.difference(task.ignores)


def _without(settings: Settings, keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in keys}
