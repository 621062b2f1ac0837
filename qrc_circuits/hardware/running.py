"""Submitting a planned device run, and collecting it later from any process."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from qrc_circuits.backends.ibm import remote, submission
from qrc_circuits.backends.ibm.budget import Budget
from qrc_circuits.backends.ibm.devices import RuntimeDevice
from qrc_circuits.backends.ibm.folder import RunFolder
from qrc_circuits.backends.ibm.submission import TRIAL_WAIT, Approve
from qrc_circuits.checks import real_number
from qrc_circuits.hardware.planning import Plan
from qrc_circuits.hardware.request import Request
from qrc_circuits.hardware.results import write_results
from qrc_circuits.storage import require_writable

DEFAULT_BUDGET = 600.0
"""Device seconds for one call: what IBM's free plan gives in 28 days."""


def holds(path: Path, request: Request) -> bool:
    """Whether ``path`` already holds this run. A folder that could not take it is refused."""
    if not RunFolder.exists(path):
        RunFolder.require_free(path)
        return False
    # A run of the stream preset keeps its bank, as the same command began it in version 0.2.0.
    drawn = replace(request, tailors=False, seconds=None) if request.is_default else request
    if RunFolder(path).notes.get("request") not in (request.key, drawn.key):
        raise ValueError(
            f"{path} holds a run with other data or settings. Give another --out, or finish that "
            "run with qrc collect."
        )
    return True


def holds_replay(path: Path) -> bool:
    """Whether ``path`` holds a replayed run, whose command goes on meaning that protocol."""
    return RunFolder.exists(path) and RunFolder(path).protocols[0] == "replay"


def submit(
    plan: Plan,
    folder: str | os.PathLike[str] = "qrc-output/device-run",
    *,
    budget: float | None = None,
    approve: Approve | None = None,
    wait: float = TRIAL_WAIT,
) -> list[int]:
    """Record a plan in a folder and send it. On a real device this spends time.

    Repeating the call sends only the jobs that failed or never left. A fake device is simulated
    before it returns.

    Parameters
    ----------
    plan
        From ``plan``.
    folder
        Where the run is kept. ``collect`` needs nothing else.
    budget
        The most device seconds that this call may send. The default is the budget of the plan's
        backend if it was given one, and otherwise 600.
    approve
        Called with the number of jobs and their device seconds. Nothing is sent unless it returns
        true.
    wait
        Seconds to wait for a stream's trial job. If it fails, nothing else is sent. If it is still
        in the queue after so long, the other jobs are queued behind it.

    Returns
    -------
    list of int
        The numbers of the jobs that were sent.
    """
    if not isinstance(plan, Plan):
        raise ValueError(f"submit takes the result of qrc.plan; got a {type(plan).__name__}.")
    path, device, limit = Path(folder), plan.backend.device, _budget(budget)
    if budget is None and isinstance(plan.backend.budget, Budget):
        limit = plan.backend.budget
    if not holds(path, plan.request):
        if reasons := plan.refusals(limit):
            raise ValueError(" ".join(reasons))
        sent = submission.start(path, plan.new_run(), device, limit, approve, _seconds(wait))
        if sent is not None:
            return sent
        holds(path, plan.request)  # another process came first, perhaps with another run
    return submission.resume(RunFolder(path), device, limit, approve, _seconds(wait))


def resend(
    folder: str | os.PathLike[str],
    *,
    budget: float | None = None,
    approve: Approve | None = None,
    wait: float = TRIAL_WAIT,
) -> list[int]:
    """Send the jobs of a run that failed or never left, as ``submit`` would, without the plan."""
    return submission.resume(
        RunFolder(Path(folder)), None, _budget(budget), approve, _seconds(wait)
    )


def collect(
    folder: str | os.PathLike[str] = "qrc-output/device-run",
    *,
    wait: float = 0.0,
    device: Any = None,
) -> dict[str, Any]:
    """Fetch what has finished. It spends nothing.

    Parameters
    ----------
    folder
        The one given to ``submit``.
    wait
        Seconds to wait for unfinished jobs.
    device
        The Qiskit backend that the run went to, if its account is not the saved one.

    Returns
    -------
    dict
        ``complete`` says whether every job is in, and ``pending``, ``unsent`` and ``failed`` which
        are not. A complete run adds its scores, and ``files``: the features, the predictions and a
        plot, which are written to the folder. ``drifting_qubits`` are those of a stream whose mean
        outcome drifts along the circuit, a sign of leakage, each with the size of its drift.
        ``inputs`` gives the column that drove each of the model's input names.
    """
    run = RunFolder(Path(folder))
    require_writable(run.path)
    status = remote.wait(run, RuntimeDevice(device) if device else run.connect(), _seconds(wait))
    report: dict[str, Any] = {
        "device": run.device,
        "simulated": run.is_rehearsal,
        "jobs": len(run.numbers),
        "complete": not run.missing(),
        **vars(status),
    }
    return report | write_results(run) if report["complete"] else report


def _seconds(wait: float) -> float:
    return wait if wait == float("inf") else real_number("wait", wait, 0)


def _budget(seconds: float | None) -> Budget:
    return Budget(real_number("budget", DEFAULT_BUDGET if seconds is None else seconds, 0))
