"""Submitting a planned device run, and collecting it later from any process."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from qrc_circuits.backends.ibm import local, remote
from qrc_circuits.backends.ibm.device import Device
from qrc_circuits.backends.ibm.folder import RunFolder
from qrc_circuits.backends.ibm.storage import load_arrays, locked, save_arrays
from qrc_circuits.backends.simulation import noise_key
from qrc_circuits.checks import real_number
from qrc_circuits.hardware.planning import Plan, Request
from qrc_circuits.hardware.plots import plot_result
from qrc_circuits.hardware.task import OneStepTask
from qrc_circuits.storage import write_csv

Approve: TypeAlias = Callable[[int, float], bool]
"""Asked with a number of jobs and their device seconds, before they are sent."""


def refusals(plan: Plan, budget: float | None) -> list[str]:
    """Every reason not to send a plan."""
    reasons = []
    if plan.signal.is_weak and not plan.backend.allow_weak_signal:
        reasons.append(plan.signal.complaint("--allow-weak-signal"))
    if plan.backend.device.is_real:
        try:
            remote.require_allowance(plan.backend.device, plan.device_seconds)
        except ValueError as error:
            reasons.append(str(error))
    return reasons + over_budget(plan.device_seconds, budget)


def over_budget(seconds: float, budget: float | None) -> list[str]:
    """The complaint, if there is one."""
    if budget is None or seconds <= real_number("budget", budget, 0):
        return []
    return [
        f"The jobs need about {seconds:,.0f} device seconds, over the budget of {budget:g}. Use "
        "fewer --points or --shots, or raise --budget."
    ]


def holds(path: Path, request: Request) -> bool:
    """Whether ``path`` already holds this run. One that holds another run is refused."""
    if not RunFolder.exists(path):
        return False
    if RunFolder(path).notes.get("request") != request.key:
        raise ValueError(
            f"{path} holds a run with other data or settings. Give another --out, or finish that "
            "run with qrc collect."
        )
    return True


def submit(plan: Plan, path: str | Path, *, budget: float, approve: Approve) -> list[int]:
    """Record a plan in a folder and send it. Return the numbers of the jobs that were sent.

    A fake device stands in for a real one, and is simulated before this returns.
    """
    path, backend = Path(path), plan.backend
    if not holds(path, plan.request):
        if reasons := refusals(plan, budget):
            raise ValueError(" ".join(reasons))
        _ask(approve, len(plan.jobs), plan.device_seconds)
        arrays = {"series": plan.task.series}
        if plan.predicted_nmse is not None:
            arrays["twin"] = plan.twin_features(backend.shots)
        notes = {
            "request": plan.request.key,
            "series": plan.task.name,
            "seed": backend.seed,
            "reset_error": backend.reset_error,
            "predicted_nmse": plan.predicted_nmse,
        }
        with locked(path):
            if not holds(path, plan.request):
                save_arrays(path / "task.npz", **arrays)
                reservoirs = [
                    (r.program, w) for r, w in zip(plan.runners, plan.windows, strict=True)
                ]
                folder = RunFolder.create(path, backend.device, reservoirs, plan.jobs, notes)
                return _send(folder, backend.device, folder.missing())
    return resend(path, budget=budget, approve=approve)


def resend(path: str | Path, *, budget: float, approve: Approve) -> list[int]:
    """Send the jobs of a run that failed or never left, and no others."""
    folder, device = _open(Path(path))
    with locked(folder.path):
        numbers = folder.missing()
        if device.is_real:
            numbers = remote.synchronise(folder, device, settle=True).to_send
        if not numbers:
            return []
        if reasons := over_budget(folder.seconds(numbers), budget):
            raise ValueError(reasons[0])
        _ask(approve, len(numbers), folder.seconds(numbers))
        return _send(folder, device, numbers)


def collect(path: str | Path, *, wait: float = 0.0) -> dict[str, Any]:
    """Fetch what has finished, waiting up to ``wait`` seconds for the rest. It spends nothing.

    Once every job is in, it writes the features, the predictions and a plot, and scores them.
    """
    folder, device = _open(Path(path))
    status = remote.Status(unsent=folder.missing())
    if device.is_real:
        status = remote.wait(folder, device, wait)
    report: dict[str, Any] = {
        "device": device.name,
        "simulated": not device.is_real,
        "jobs": len(folder.jobs),
        "complete": not folder.missing(),
        "pending": status.pending,
        "unsent": status.unsent,
        "failed": status.failed,
    }
    return report | _write_results(folder) if report["complete"] else report


def _open(path: Path) -> tuple[RunFolder, Device]:
    folder = RunFolder(path)
    return folder, Device(folder.device_name, folder.instance)


def _ask(approve: Approve, jobs: int, seconds: float) -> None:
    if not approve(jobs, seconds):
        raise ValueError("Nothing was sent. Answer y, or pass --yes, to send the jobs.")


def _send(folder: RunFolder, device: Device, numbers: Sequence[int]) -> list[int]:
    if device.is_real:
        remote.send(folder, device, numbers)
        return list(numbers)
    for number in numbers:
        program, windows = folder.work(number)
        key = [*noise_key(program.model, folder.notes["seed"]), folder.jobs[number].start]
        counts = local.simulate(
            program, windows, device, key, reset_error=folder.notes["reset_error"]
        )
        folder.save_counts(number, counts)
    return list(numbers)


def _write_results(folder: RunFolder) -> dict[str, Any]:
    programs = [program for program, _ in folder.reservoirs]
    estimates = [program.estimate(folder.counts(n)) for n, program in enumerate(programs)]
    features, errors = (np.hstack(parts) for parts in zip(*estimates, strict=True))
    names = [
        f"{label}_{number}" if len(programs) > 1 else label
        for number, program in enumerate(programs)
        for label in program.observables
    ]
    files = [folder.path / "features.csv", folder.path / "std-errors.csv"]
    for values, file in zip((features, errors), files, strict=True):
        write_csv(pd.DataFrame(values, columns=names), file)
    if "request" not in folder.notes:  # a backend's own run, which has no task
        return {"files": files}

    saved = load_arrays(folder.path / "task.npz")
    task, twin = OneStepTask(folder.notes["series"], saved["series"]), saved.get("twin")
    table = pd.DataFrame({"point": task.first_test + 1 + np.arange(len(task.truth))})
    table["truth"], table["device"] = task.truth, task.predict(features)
    if twin is not None:
        table["twin"] = task.predict(twin)
    files += [folder.path / "predictions.csv", folder.path / "result.png"]
    write_csv(table, files[-2])
    label = folder.device_name + ("" if folder.instance else " (simulated)")
    plot_result(table, features, twin, task.name, label, files[-1])
    return {
        "one_step_nmse": task.nmse(features),
        "predicted_nmse": folder.notes["predicted_nmse"],
        "linear_nmse": task.linear_nmse(),
        "files": files,
    }
