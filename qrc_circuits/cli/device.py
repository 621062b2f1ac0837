"""``qrc plan``, ``qrc submit`` and ``qrc collect``: price, send and fetch a device run."""

import shlex
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from typer import Argument, Exit, Option

from qrc_circuits.cli import options
from qrc_circuits.cli.device_output import print_plan, print_result, print_status
from qrc_circuits.cli.output import print_json, progress_bar, say, say_inputs
from qrc_circuits.cli.source import (
    BUILT_IN,
    ReadOptions,
    load_source,
    with_options,
    with_read_options,
)
from qrc_circuits.result_files import result_files
from qrc_circuits.storage import require_writable

if TYPE_CHECKING:
    from qrc_circuits.hardware.request import Request
    from qrc_circuits.hardware.task import Task

DEFAULT_POINTS = 1000

Asked: TypeAlias = tuple["Task", str | None, dict[str, Any]]
"""A task, any preset and the settings."""


def _option(text: str, *names: str, default: str | bool = False) -> Any:
    return Option(*names, help=text, show_default=default, rich_help_panel="Fitting the chip")


BudgetOption = Annotated[
    float | None,
    Option(help="The most device seconds to send.", min=0, show_default="600"),
]
Yes = Annotated[bool, Option("--yes", help="Send without asking.")]


@with_read_options
def _asked(
    source: options.Source,
    reading: ReadOptions,
    preset: Annotated[
        str | None,
        Option(
            help="tailored, chip, stream, stream-memory, stream-residual, hardware, or any other.",
            show_default="tailored",
        ),
    ] = None,
    model: options.Model = None,
    target: Annotated[
        str | None,
        Option(
            help="The column to predict; by default, the inputs' next values.", metavar="COLUMN"
        ),
    ] = None,
    horizon: Annotated[
        int | None, Option(help="Predict 1 to so many steps ahead, and forecast them.", min=1)
    ] = None,
    device: Annotated[
        str | None,
        Option(
            help="A local snapshot, or a real device such as ibm_kingston.",
            show_default="fake_kingston",
        ),
    ] = None,
    protocol: options.Protocol = None,
    shots: Annotated[
        int | None,
        Option(
            help="Shots per measurement basis and time point.",
            min=1,
            show_default="a streamed preset's own, or 1024",
        ),
    ] = None,
    seconds: Annotated[
        float | None,
        Option(help="Device time for a stream's shots to fill.", show_default="60 if tailored"),
    ] = None,
    points: options.Points = None,
    slices: options.Slices = None,
    seed: options.Seed = 0,
    changes: options.Changes = None,
    allow_weak_signal: Annotated[
        bool, Option("--allow-weak-signal", help="Go on even if the signal is below the noise.")
    ] = False,
    circuit_steps: Annotated[
        int | None, _option("The most steps in a streamed circuit.", default="600")
    ] = None,
    washout: Annotated[
        int | None, _option("Steps by which streamed circuits overlap; measured by default.")
    ] = None,
    window: Annotated[
        int | None, _option("Steps per replayed circuit; measured by default.")
    ] = None,
    draws: Annotated[
        int | None, _option("Sampled paths or Paulis per time point.", default="16")
    ] = None,
    depolarizing: Annotated[
        str | None, _option("Depolarize by helpers or paulis.", default="helpers")
    ] = None,
    mitigate_readout: Annotated[
        bool, _option("Undo readout errors.", "--mitigate-readout")
    ] = False,
    twirling: Annotated[str | None, _option("measure, or gates for both.")] = None,
    decoupling: Annotated[
        bool | None,
        _option("Add X pulses to waits, as a stream does.", "--decoupling/--no-decoupling"),
    ] = None,
    rep_delay: Annotated[
        float | None, _option("Seconds between shots, such as 50e-6.", default="the device's")
    ] = None,
    reset_error: Annotated[
        float | None,
        _option("The twin's chance that a reset fails.", default="its qubit's misreading"),
    ] = None,
    measurement_dephasing: Annotated[
        float | None,
        _option("The twin's loss of coherence next to a stream's measurement.", default="0.01"),
    ] = None,
    miscalibration: Annotated[
        float | None, _option("A factor on the twin's detuning and over-rotation.", default="1")
    ] = None,
) -> Asked:
    """The options that ``plan`` and ``submit`` share."""
    settings = options.settings(
        changes,
        model=model,
        device=device,
        shots=shots,
        seconds=seconds,
        trotter_steps=slices,
        seed=seed,
        allow_weak_signal=allow_weak_signal or None,
        window=window,
        draws=draws,
        depolarizing=depolarizing,
        mitigate_readout=mitigate_readout or None,
        twirling=twirling,
        decoupling=decoupling,
        protocol=protocol,
        circuit_steps=circuit_steps,
        washout=washout,
        measurement_dephasing=measurement_dephasing,
        rep_delay=rep_delay,
        reset_error=reset_error,
        miscalibration=miscalibration,
    )
    return _task(source, reading, points, target, horizon), preset, settings


with_request = partial(with_options, "asked", _asked)


def _task(
    source: str, reading: ReadOptions, points: int | None, target: str | None, horizon: int | None
) -> "Task":
    from qrc_circuits.hardware.task import Task

    if points is None and source in BUILT_IN:
        points = DEFAULT_POINTS
    columns = reading.columns or []
    extra = [] if target is None or target in columns else [target]
    table = load_source(source, reading, points, extra)
    for note in table.attrs.get("notes", ()):
        say(note, stderr=True)
    if target is None:
        return Task.of(table, None, horizon)
    if extra:
        return Task.of(table.iloc[:, :-1], table.iloc[:, -1], horizon)
    # An input is known in its own row, so it is predicted ahead.
    return Task.of(table, table.iloc[:, columns.index(target)], horizon or 1)


def _request(asked: Asked, out: Path, as_json: bool) -> "Request":
    """Complete what was asked, and show which column drives which input."""
    from qrc_circuits.hardware.request import Request
    from qrc_circuits.hardware.running import holds_replay

    task, preset, settings = asked
    if holds_replay(out):
        settings.setdefault("protocol", "replay")
    request = Request.from_preset(task, preset, settings)
    say_inputs(request.models[0].input_names, task.columns, stderr=as_json)
    return request


def _tailored(request: "Request", anew: bool = False) -> "Request":
    from qrc_circuits.hardware.tailored import N_STEPS, remembered

    with progress_bar("Tailoring", N_STEPS) as progress:
        return remembered(request, progress, anew=anew)


@with_request
def plan(
    asked: Asked,
    budget: BudgetOption = None,
    out: options.Out = options.DEFAULT_OUT,
    as_json: options.Json = False,
) -> None:
    """Price a device run and predict its score. Nothing is sent."""
    from qrc_circuits.backends.ibm.budget import Budget
    from qrc_circuits.hardware.planning import Plan
    from qrc_circuits.hardware.running import DEFAULT_BUDGET

    require_writable(out)
    planned, files = Plan(_request(asked, out, as_json), partial(_tailored, anew=True)), []
    summary = planned.summary()
    reasons = planned.refusals(None if budget is None else Budget(budget))
    if planned.curve:
        with result_files(out, "plan", ["png"]) as files:
            planned.plot(files[0])
    if as_json:
        curve = [{"shots": shots, "nmse": nmse} for shots, nmse in planned.curve.items()]
        print_json(summary | {"curve": curve, "refusals": reasons, "files": files})
    else:
        print_plan(summary, stderr=False)
        for file in files:
            say(f"Wrote {file}")
    if budget is None and planned.device_seconds > DEFAULT_BUDGET:
        say(
            f"qrc submit would refuse this at its default --budget of {DEFAULT_BUDGET:g}.",
            stderr=True,
        )
    if reasons:
        raise ValueError(" ".join(reasons))


@with_request
def submit(
    asked: Asked,
    budget: BudgetOption = None,
    yes: Yes = False,
    wait: Annotated[
        float, Option(help="Seconds to wait for a stream's trial job before the rest.", min=0)
    ] = 60,
    out: Annotated[Path, Option(help="The run folder.", file_okay=False)] = options.DEFAULT_OUT
    / "device-run",
    as_json: options.Json = False,
) -> None:
    """Show the plan, ask, and send the jobs. Repeating it sends only what failed or never left."""
    from qrc_circuits.hardware import running
    from qrc_circuits.hardware.planning import Plan

    request = _request(asked, out, as_json)
    report: dict[str, Any] = {"folder": out}
    if running.holds(out, request):
        sent = _resend(out, budget, yes, wait)
    else:
        planned = Plan(request, _tailored)
        report |= planned.summary()
        print_plan(report, stderr=as_json)
        sent = running.submit(
            planned, out, budget=budget, approve=partial(_approve, yes), wait=wait
        )
    if as_json:
        print_json(report | {"sent": sent})
        return
    verb = "Sent" if request.backend.device.is_real else "Simulated"
    say(f"{verb} {len(sent)} job(s)." if sent else "No job needs sending.")
    say(f"Get the result with: qrc collect {shlex.quote(str(out))}")


def collect(
    folder: Annotated[Path, Argument(help="The run folder of qrc submit.", metavar="DIR")],
    wait: Annotated[float, Option(help="Seconds to wait for unfinished jobs.", min=0)] = 0,
    resend: Annotated[
        bool, Option("--resend", help="First send the jobs that failed or never left.")
    ] = False,
    budget: BudgetOption = None,
    yes: Yes = False,
    as_json: options.Json = False,
) -> None:
    """Fetch a device run, and score it beside its twin. Only --resend spends device time."""
    from qrc_circuits.backends.ibm.submission import TRIAL_WAIT
    from qrc_circuits.hardware import running

    if resend:
        _resend(folder, budget, yes, max(wait, TRIAL_WAIT))
    report = running.collect(folder, wait=wait)
    if as_json:
        print_json(report)
    elif report["complete"]:
        print_result(report)
    if not report["complete"]:
        print_status(report, shlex.quote(str(folder)))
        raise Exit(1)


def _resend(path: Path, budget: float | None, yes: bool, wait: float) -> list[int]:
    from qrc_circuits.backends.ibm.account import describe_instance
    from qrc_circuits.backends.ibm.folder import RunFolder
    from qrc_circuits.hardware import running

    def approve(jobs: int, seconds: float) -> bool:
        if (device := RunFolder(path).connect()).is_real:
            say(f"Instance:     {describe_instance(device.backend)}", stderr=True)
        return _approve(yes, jobs, seconds)

    return running.resend(path, budget=budget, approve=approve, wait=wait)


def _approve(yes: bool, jobs: int, seconds: float) -> bool:
    if yes:
        return True
    say(f"Send {jobs} job(s) for about {seconds:,.0f} device seconds? [y/N]", stderr=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
