"""The experiments of Sannia et al., arXiv:2505.02491, as sweeps."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from qrc_circuits.analysis.trial import READOUT_KEYS
from qrc_circuits.checks import one_of
from qrc_circuits.execution import Progress
from qrc_circuits.experiments import paper_plots as plots
from qrc_circuits.experiments import paper_tables as tables
from qrc_circuits.experiments.grid import Sweep
from qrc_circuits.experiments.results import Report, publish
from qrc_circuits.experiments.sweep import run_sweeps
from qrc_circuits.experiments.tasks import TASKS
from qrc_circuits.learning.resolver import BACKEND_OPTIONS, preset_settings
from qrc_circuits.learning.settings import MEMORY_OF

PAPER_REALIZATIONS = 100

_STRENGTHS = {"memory_strength": [1.0, 0.5, 0.0]}
_WEIGHTS = {"residual_weight": [1.0, 0.5, 0.1]}
# These tasks follow the whole state, which shots cannot show, so they always run exactly.
_STATE_TASKS = ("blp", "envelope")


@dataclass(frozen=True)
class PaperFigure:
    """The sweeps behind a figure, and how their rows become tables and a plot."""

    title: str
    sweeps: tuple[Mapping[str, Any], ...]
    summarise: Callable[[pd.DataFrame], dict[str, pd.DataFrame]]
    draw: Callable[[Figure, pd.DataFrame], None]
    size: tuple[float, float] = (5.5, 3.4)


def _residual(task: str, grid: Mapping[str, Any]) -> dict[str, Any]:
    return {"task": task, "preset": "paper-residual", "grid": grid}


def _embedded(task: str, grid: Mapping[str, Any]) -> dict[str, Any]:
    return {"task": task, "preset": "paper-embedded", "grid": grid}


FIGURES = {
    "fig2": PaperFigure(
        "Memory of the residual reservoir",
        (
            _residual("memory", _WEIGHTS),
            _residual("product", {"residual_weight": [tenths / 10 for tenths in range(11)]}),
        ),
        tables.residual_memory,
        plots.residual_memory,
        (8.5, 3.4),
    ),
    "fig3": PaperFigure(
        "Mackey-Glass forecasts of the embedded reservoir",
        (_embedded("mackey-glass", {"swap_angle": [math.pi / 4, -math.pi / 4], **_STRENGTHS}),),
        tables.forecasts,
        plots.forecasts,
        (9.5, 7.5),
    ),
    "figS2": PaperFigure(
        "Non-Markovianity of the embedded reservoir",
        (_embedded("blp", {"memory_strength": [0.0, 0.1, 0.25, 0.5, 0.75, 1.0]}),),
        tables.backflow,
        plots.backflow,
    ),
    "figS3": PaperFigure(
        "Memory of the embedded reservoir",
        (_embedded("memory", _STRENGTHS),),
        tables.embedded_memory,
        plots.embedded_memory,
    ),
    "figS4": PaperFigure(
        "Santa Fe prediction by the embedded reservoir",
        (_embedded("santa-fe", _STRENGTHS),),
        tables.santa_fe,
        plots.santa_fe,
    ),
    "bound": PaperFigure(
        "The exponential bound on Markovian memory (Eq. 6)",
        # The bound is a worst case, and mostly still 1 at the delay of Fig. 2. By 30 it is
        # under the noise floor, so a revival there is clearly outside it.
        (
            _residual("memory", _WEIGHTS) | {"settings": {"residual_delay": 30, "max_delay": 35}},
            _residual("envelope", {"residual_weight": [1.0]}) | {"settings": {"max_delay": 35}},
        ),
        tables.bound,
        plots.bound,
        (6.2, 3.6),
    ),
}


def share_out(settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Each figure's part of ``settings``: all but those of other figures' tasks and memories."""
    elsewhere = {key for name in FIGURES for key in _own_keys(name)}
    return {name: _without(settings, elsewhere - _own_keys(name)) for name in FIGURES}


def _own_keys(name: str) -> set[str]:
    """The options of a figure's tasks, and the settings of its kind of memory."""
    sweeps = FIGURES[name].sweeps
    memory = preset_settings(sweeps[0]["preset"])["memory"]
    return _task_options(name) | {key for key, kind in MEMORY_OF.items() if kind == memory}


def _task_options(name: str) -> set[str]:
    return {key for sweep in FIGURES[name].sweeps for key in TASKS[sweep["task"]].options}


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
    one_of("The figure's name", name, FIGURES)
    sweeps = []
    for description in FIGURES[name].sweeps:
        others = _task_options(name) - TASKS[description["task"]].options.keys()
        own = _without(settings or {}, others)
        chosen = {"backend": "exact", **description.get("settings", {}), **own}
        if description["task"] in _STATE_TASKS:
            # Beside a circuit's sweep, or among all figures, these options are for the others.
            chosen = _without(chosen, {*BACKEND_OPTIONS, *READOUT_KEYS[1:]}) | {"backend": "exact"}
        for key in chosen.keys() & description["grid"]:
            raise ValueError(f"{name} varies {key} itself; write a sweep to choose other values.")
        run = {"settings": chosen, "realizations": realizations, "seed": seed}
        sweeps.append(Sweep.from_mapping({**description, **run}))
    first = sweeps[0].points[0]
    if name == "bound" and first["residual_delay"] > first["max_delay"]:
        raise ValueError(
            f"bound looks for the revival at residual_delay = {first['residual_delay']}, past "
            f"max_delay = {first['max_delay']}. Raise max_delay, or lower residual_delay."
        )
    return sweeps


def reproduce(
    name: str,
    out: str | os.PathLike[str] = "qrc-output",
    *,
    realizations: int = PAPER_REALIZATIONS,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Report:
    """Compute a figure of the paper, and write ``name.csv``, ``.json``, ``.png`` and ``.pdf``.

    Parameters
    ----------
    name
        ``"fig2"``, ``"fig3"``, ``"figS2"``, ``"figS3"``, ``"figS4"`` or ``"bound"``.
    realizations, seed
        As in ``Sweep``. A larger run reuses the rows of a smaller one.
    settings
        Departures from the paper's protocol, such as ``{"backend": "fused"}``.
    out, jobs, scheduler, progress
        As in ``run_sweep``.
    """
    sweeps = figure_sweeps(name, realizations=realizations, seed=seed, settings=settings)
    rows = run_sweeps(sweeps, out, jobs=jobs, scheduler=scheduler, progress=progress)
    figure = FIGURES[name]
    # With a whole task missing there is no figure, only the record of what failed.
    complete = rows["error"].isna().groupby(rows["task"]).any().all()
    summary = figure.summarise(rows) if complete else {}
    draw = (lambda canvas: figure.draw(canvas, rows)) if complete else None
    return publish(out, name, sweeps, rows, summary, draw, figure.size)
