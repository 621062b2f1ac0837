"""The figures of Sannia et al., arXiv:2505.02491."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from qrc_circuits.checks import one_of
from qrc_circuits.execution import Progress
from qrc_circuits.experiments import paper_plots as plots
from qrc_circuits.experiments import paper_tables as tables
from qrc_circuits.experiments.grid import Sweep
from qrc_circuits.experiments.paper_sweeps import PAPER_REALIZATIONS, figure_sweeps
from qrc_circuits.experiments.results import Report, publish
from qrc_circuits.experiments.sweep import run_sweeps
from qrc_circuits.experiments.workers import Workers


@dataclass(frozen=True)
class PaperFigure:
    """How the rows of a figure's sweeps become tables and a plot."""

    title: str
    summarise: Callable[[pd.DataFrame], dict[str, pd.DataFrame]]
    draw: Callable[[Figure, pd.DataFrame, tables.Tables], None]
    size: tuple[float, float] = (5.5, 3.4)


FIGURES = {
    "fig2": PaperFigure(
        "Memory of the residual reservoir",
        tables.residual_memory,
        plots.residual_memory,
        (8.5, 3.4),
    ),
    "fig3": PaperFigure(
        "Mackey-Glass forecasts of the embedded reservoir",
        tables.forecasts,
        plots.forecasts,
        (9.5, 7.5),
    ),
    "figS2": PaperFigure(
        "Non-Markovianity of the embedded reservoir", tables.backflow, plots.backflow
    ),
    "figS3": PaperFigure(
        "Memory of the embedded reservoir", tables.embedded_memory, plots.embedded_memory
    ),
    "figS4": PaperFigure(
        "Santa Fe prediction by the embedded reservoir", tables.santa_fe, plots.santa_fe
    ),
    "bound": PaperFigure(
        "The exponential bound on Markovian memory (Eq. 6)", tables.bound, plots.bound, (6.2, 3.6)
    ),
}


def reproduce(
    name: str,
    out: str | os.PathLike[str] = "qrc-output",
    *,
    realizations: int = PAPER_REALIZATIONS,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    gpu: bool = False,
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
        Departures from the paper's protocol, such as
        ``{"backend": "fused"}`` or ``{"ridge": 1e-6}``.
    out, jobs, scheduler, gpu, progress
        As in ``run_sweep``.
    """
    one_of("The figure's name", name, FIGURES)
    sweeps = figure_sweeps([name], realizations, seed, settings or {})[name]
    (rows,) = run_sweeps([sweeps], out, Workers(jobs, scheduler, gpu), progress)
    return report_figure(name, sweeps, rows, out)


def report_figure(
    name: str, sweeps: Sequence[Sweep], rows: pd.DataFrame, out: str | os.PathLike[str]
) -> Report:
    """Summarise and draw the rows of a figure's sweeps, and write its four files."""
    figure = FIGURES[name]
    if not rows["error"].isna().groupby(rows["task"]).any().all():
        # With a whole task missing there is no figure, only the record of what failed.
        return publish(out, name, sweeps, rows, {})
    summary = figure.summarise(rows)
    return publish(
        out,
        name,
        sweeps,
        rows,
        summary,
        lambda canvas: figure.draw(canvas, rows, summary),
        figure.size,
    )
