"""``qrc reproduce``: the figures of the paper."""

from typing import Annotated

from typer import Argument, Exit, Option

from qrc_circuits.cli import options
from qrc_circuits.cli.output import print_json, progress_bar, say
from qrc_circuits.cli.sweep import Gpu, Scheduler, print_report, report_data
from qrc_circuits.storage import require_writable


def reproduce(
    name: Annotated[str, Argument(help="fig2, fig3, figS2, figS3, figS4, bound or all.")],
    realizations: options.Realizations = None,
    backend: Annotated[
        str | None, Option(help="exact, aer or fused.", show_default="exact")
    ] = None,
    device: options.Device = None,
    protocol: options.Protocol = None,
    shots: options.Shots = None,
    slices: options.Slices = None,
    tolerance: options.Tolerance = None,
    ridge: Annotated[
        float | None,
        Option(help="Read out by this ridge on raw features, in place of least squares.", min=0),
    ] = None,
    seed: options.Seed = 0,
    changes: options.Changes = None,
    jobs: options.Jobs = None,
    scheduler: Scheduler = None,
    gpu: Gpu = False,
    out: options.Out = options.DEFAULT_OUT,
    as_json: options.Json = False,
) -> None:
    """Reproduce a figure of arXiv:2505.02491, by default with the paper's 100 realizations."""
    from qrc_circuits.checks import one_of
    from qrc_circuits.experiments.paper_sweeps import PAPER_REALIZATIONS, PARTS, figure_sweeps

    one_of("NAME", name, [*PARTS, "all"])
    count = realizations or PAPER_REALIZATIONS
    settings = options.settings(
        changes,
        backend=backend,
        trotter_steps=slices,
        tolerance=tolerance,
        ridge=ridge,
        shots=shots,
        device=device,
        protocol=protocol,
    )
    plans = figure_sweeps(list(PARTS) if name == "all" else [name], count, seed, settings)
    require_writable(out)

    from qrc_circuits.experiments.paper import FIGURES, report_figure
    from qrc_circuits.experiments.sweep import run_sweeps
    from qrc_circuits.experiments.workers import Workers

    workers = Workers(jobs, scheduler, gpu)
    n_points = sum(len(sweep.point_settings) for sweeps in plans.values() for sweep in sweeps)
    with progress_bar(name, count * n_points) as advance:
        tables = run_sweeps(list(plans.values()), out, workers, advance)
    reports = {}
    for (figure, sweeps), rows in zip(plans.items(), tables, strict=True):
        reports[figure] = report_figure(figure, sweeps, rows, out)
        if not as_json:
            say(f"\n{figure}: {FIGURES[figure].title}\n")
        print_report(reports[figure], quiet=as_json)
    if as_json:
        print_json({figure: report_data(report) for figure, report in reports.items()})
    if any(report.failed for report in reports.values()):
        raise Exit(1)
