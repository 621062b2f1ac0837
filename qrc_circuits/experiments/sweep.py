"""Resumable sweeps over settings and random realizations."""

import json
import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import pandas as pd

from qrc_circuits.checks import whole_number
from qrc_circuits.execution import Progress
from qrc_circuits.experiments.store import RowStore
from qrc_circuits.experiments.study import Job, Sweep
from qrc_circuits.experiments.workers import run_locally, run_on_cluster


def run_sweep(
    sweep: Sweep | Mapping[str, Any] | str | os.PathLike[str],
    out: str | os.PathLike[str] = "qrc-output",
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """Run what is missing from a sweep, and return all of its rows.

    Each realization is saved in ``out/rows.jsonl`` as it finishes, under a key made from its full
    settings. One that fails is saved with its error, warned about, and tried again next time.

    Parameters
    ----------
    sweep
        A TOML file, the same keys as a mapping, or a ``Sweep``.
    out
        The folder for the rows. Other sweeps may share it.
    jobs
        The number of local worker processes; one per core by default.
    scheduler
        The address of a Dask scheduler to use instead. Its workers need this package.
    progress
        Called with the number of realizations that have just been finished or found.

    Returns
    -------
    pandas.DataFrame
        One row per record of the task, with every setting, ``realization``, ``key`` and ``error``.
        A failed realization has one row, with its error and no values.
    """
    if isinstance(sweep, Mapping):
        sweep = Sweep.from_mapping(sweep)
    elif not isinstance(sweep, Sweep):
        sweep = Sweep.from_file(sweep)
    rows = collect([sweep], out, jobs=jobs, scheduler=scheduler, progress=progress)
    if notice := failure_notice(rows):
        warnings.warn(notice, RuntimeWarning, stacklevel=2)
    return rows


def collect(
    sweeps: Sequence[Sweep],
    out: str | os.PathLike[str],
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """Do ``run_sweep`` for several sweeps as one, leaving failures for the caller to report."""
    if jobs is not None:
        whole_number("jobs", jobs)
        if scheduler is not None:
            raise ValueError("Give jobs or scheduler, not both; a cluster has its own workers.")
    wanted = {job.key: job for sweep in sweeps for job in sweep.jobs()}
    store = RowStore(out)
    saved = store.read(wanted)
    missing = [job for key, job in wanted.items() if key not in saved or saved[key]["error"]]
    advance = progress or (lambda _: None)
    advance(len(wanted) - len(missing))
    if missing:
        finished = run_on_cluster(missing, scheduler) if scheduler else run_locally(missing, jobs)
        with closing(finished):
            for row in finished:
                store.append(row)
                saved[row["key"]] = row
                advance(1)
    table = pd.DataFrame(
        _columns(job) | record | {"key": key, "error": saved[key]["error"]}
        for key, job in wanted.items()
        for record in saved[key]["records"] or [{}]
    )
    # The measured columns exist even if every realization failed.
    measured = {name for sweep in sweeps for name in (sweep.measurement.x, sweep.measurement.y)}
    return table.assign(**{name: float("nan") for name in measured if name and name not in table})


def failure_notice(rows: pd.DataFrame) -> str | None:
    """Say how many realizations failed, and why the first did; ``None`` if none did."""
    errors = rows["error"].dropna()
    if errors.empty:
        return None
    return (
        f"{len(errors):,} of {rows['key'].nunique():,} realizations failed and are counted beside "
        f"the averages; a rerun tries them again. The first error was {errors.iloc[0]}"
    )


def _columns(job: Job) -> dict[str, Any]:
    """The job's settings, with lists as text so that rows can be grouped by them."""
    return {k: json.dumps(v) if isinstance(v, list) else v for k, v in job.identity().items()}
