"""``qrc sweep``: a user's own grid of settings × realizations."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from qrc_circuits.cli import options
from qrc_circuits.cli.output import print_json, print_table, progress_bar, say, say_circuits
from qrc_circuits.storage import require_writable

if TYPE_CHECKING:
    from qrc_circuits.experiments.results import Report

Scheduler = Annotated[
    str | None, Option(help="Run on the Dask cluster at this address.", metavar="ADDRESS")
]
Gpu = Annotated[
    bool, Option("--gpu", help="Batch the steps of 4 + 4 or more qubits on a GPU, through CuPy.")
]
_MOST_PRINTED_ROWS = 40


def sweep(
    file: Annotated[Path, Argument(help="A TOML file that describes the sweep.", dir_okay=False)],
    realizations: options.Realizations = None,
    seed: Annotated[int | None, Option(help="Replaces the file's seed.", min=0)] = None,
    jobs: options.Jobs = None,
    scheduler: Scheduler = None,
    gpu: Gpu = False,
    out: options.Out = options.DEFAULT_OUT,
    as_json: options.Json = False,
) -> None:
    """Run points or a grid over random reservoirs. A rerun does only what is missing."""
    file.stat()  # A missing file is refused before anything is imported.

    from qrc_circuits.experiments.grid import Sweep

    described = Sweep.of(file, options.settings(None, realizations=realizations, seed=seed))
    require_writable(out)

    from qrc_circuits.experiments.results import report_sweep
    from qrc_circuits.experiments.sweep import run_sweeps
    from qrc_circuits.experiments.workers import Workers

    workers = Workers(jobs, scheduler, gpu)
    count = len(described.point_settings) * described.realizations
    with progress_bar("Sweeping", count) as advance:
        (rows,) = run_sweeps([[described]], out, workers, advance)
    report = report_sweep(described, rows, out, file.stem, **vars(workers))
    print_report(report, quiet=as_json, hidden=["std"] if report.failed else ["std", "failed"])
    if as_json:
        print_json(report_data(report))
    if report.failed:
        raise Exit(1)


def report_data(report: "Report") -> dict[str, Any]:
    """A report's tables, number of failures and files, for ``--json``."""
    return report.summary() | {"circuits": Counter(report.circuits), "files": report.files}


def print_report(
    report: "Report", *, quiet: bool, hidden: Sequence[str] = ("ci_low", "ci_high")
) -> None:
    """Print a report's tables and files unless ``quiet``, and in any case its failures.

    A terminal is narrow, so standard errors and the columns ``hidden`` are left to the files.
    """
    from qrc_circuits.experiments.sweep import failure_notice

    if not quiet:
        for name, table in report.tables.items():
            if name in ("best", "realizations"):
                continue
            say(f"{name.capitalize().replace('_', ' ')}:")
            shown = table.head(_MOST_PRINTED_ROWS).drop(
                columns=["std_error", *hidden], errors="ignore"
            )
            headers = [str(column).replace("_", " ") for column in shown.columns]
            print_table(headers, shown.itertuples(index=False))
            if len(table) > _MOST_PRINTED_ROWS:
                say(f"All {len(table):,} rows are in {report.files[0]}")
        say_circuits(report.circuits)
        if report.conclusion:
            say(report.conclusion)
        say(f"Wrote {', '.join(map(str, report.files))}")
    if notice := failure_notice(report.rows):
        say(f"Error: {notice}", stderr=True)
