"""Resumable sweeps over settings and random realizations."""

import os
import warnings
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from itertools import chain, product, tee

import pandas as pd

from qrc_circuits.execution import Progress
from qrc_circuits.experiments.confirming import confirm_rows
from qrc_circuits.experiments.fingerprint import running
from qrc_circuits.experiments.grid import Sweep, SweepLike
from qrc_circuits.experiments.keys import Point, Realization
from qrc_circuits.experiments.store import Row, save_row, saved_rows
from qrc_circuits.experiments.table import make_table
from qrc_circuits.experiments.workers import Workers
from qrc_circuits.storage import require_writable


def run_sweep(
    sweep: SweepLike,
    out: str | os.PathLike[str] = "qrc-output",
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    gpu: bool = False,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """Run what is missing from a sweep, and return all of its rows.

    Each realization is saved in ``out/rows.jsonl`` as it finishes, under a key made from its full
    settings and any models that your code drew. One that fails is saved with its error, warned
    about, and tried again next time.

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
    gpu
        Whether the workers take the dense steps of 4 + 4 or more qubits on a GPU, in batches of
        realizations. It needs CuPy. The rows differ by round-off, and have the same keys.
    progress
        Called with the number of realizations that have just been finished or found.

    Returns
    -------
    pandas.DataFrame
        One row per record of the task, with every setting, ``realization``, ``key`` and ``error``.
        A failed realization has one row, with its error and no values. A listed point's name is in
        ``point``. Baselines and a ``confirm_seed`` are left to ``report_sweep``.
    """
    (rows,) = run_sweeps([[Sweep.of(sweep)]], out, Workers(jobs, scheduler, gpu), progress)
    if notice := failure_notice(rows):
        warnings.warn(notice, RuntimeWarning, stacklevel=2)
    return rows


def run_sweeps(
    studies: Sequence[Sequence[Sweep]],
    out: str | os.PathLike[str],
    workers: Workers,
    progress: Progress | None = None,
    keep: Callable[[Point], bool] | None = None,
) -> list[pd.DataFrame]:
    """Run all sweeps as one, and give a table per study. Failures are for the caller to report.

    With ``keep``, only the points that it accepts are run.
    """
    with running([value for study in studies for sweep in study for value in sweep.own_objects()]):
        wanted = [_realizations(study, keep) for study in studies]
        missing = {each.key: each for each in chain(*wanted)}
        # Closing it stops the workers at once, as Ctrl-C should.
        with closing(_find_or_compute(missing, out, workers, progress)) as rows:
            return list(map(make_table, wanted, tee(rows, len(wanted))))


def _find_or_compute(
    missing: dict[str, Realization],
    out: str | os.PathLike[str],
    workers: Workers,
    progress: Progress | None,
) -> Generator[Row]:
    """Yield the row of each key in ``missing``, which shrinks as they come."""

    def done(row: Row) -> Row:
        del missing[row["key"]]
        if progress:
            progress(1)
        return row

    for row in saved_rows(out):
        each = missing.get(row["key"])
        if each and row["code"] == each.point.code and not each.fault_in(row["records"]):
            yield done(row)
    if not missing:
        return
    require_writable(out)
    _refuse_what_cannot_compile({each.point: None for each in missing.values()})
    left = missing.values()  # The workers read this view only once the confirmed rows have left it.
    for row in chain(confirm_rows(saved_rows(out), left, workers), workers.rows(left)):
        save_row(out, row)
        yield done(row)


def _realizations(
    sweeps: Sequence[Sweep], keep: Callable[[Point], bool] | None
) -> list[Realization]:
    return [
        Realization(point, number)
        for sweep in sweeps
        for number, point in product(range(sweep.realizations), filter(keep, sweep.named_points()))
    ]


def _refuse_what_cannot_compile(points: Iterable[Point]) -> None:
    """Compile one reservoir of each shape that a device, a tolerance or own parts may refuse."""
    shapes = {}
    for point in points:
        settings = point.settings
        is_usual = all(isinstance(settings[key], str | None) for key in ("model", "backend"))
        tolerance = point.identity.get("tolerance")
        if settings["device"] is not None or tolerance is not None or not is_usual:
            # A rate or an angle decides which gates there are only by being zero or not.
            shape = [bool(v) if isinstance(v, float) else v for v in point.identity.values()]
            shapes[repr([*shape, tolerance])] = point
    for point in shapes.values():
        bank = Realization(point, 0).trial().bank()
        bank.backend.compile(bank.models[0], bank.observables)


def failure_notice(rows: pd.DataFrame) -> str | None:
    """Say how many realizations failed, and why the first did; ``None`` if none did."""
    outcomes = rows["error"][~rows["key"].duplicated()]
    errors = outcomes.dropna()
    if errors.empty:
        return None
    return (
        f"{len(errors):,} of {len(outcomes):,} realizations failed and are counted beside the "
        f"averages; a rerun tries them again. The first error was {errors.iloc[0]}"
    )
