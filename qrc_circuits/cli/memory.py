"""``qrc memory``: the memory curve and the other diagnostics of a reservoir."""

from typing import Annotated

from typer import Option

from qrc_circuits.cli import options
from qrc_circuits.cli.output import (
    print_json,
    print_table,
    progress_bar,
    say,
    say_circuits,
    say_inputs,
)
from qrc_circuits.storage import require_writable


def memory(
    preset: options.Preset = "default",
    model: options.Model = None,
    backend: options.Backend = None,
    device: options.Device = None,
    protocol: options.Protocol = None,
    shots: options.Shots = None,
    slices: options.Slices = None,
    tolerance: options.Tolerance = None,
    seed: options.Seed = 0,
    max_delay: Annotated[int, Option(help="The longest delay of the curve.", min=0)] = 25,
    points: Annotated[
        int, Option(help="Random inputs, in thirds for washout, training and test.", min=30)
    ] = 3000,
    changes: options.Changes = None,
    out: options.Out = options.DEFAULT_OUT,
    as_json: options.Json = False,
) -> None:
    """Measure a reservoir's memory, nonlinearity, non-Markovianity and washout."""
    from dataclasses import asdict

    from qrc_circuits.analysis.capacity import Split
    from qrc_circuits.analysis.diagnosis import diagnose, prepare, write_diagnosis

    settings = options.settings(
        changes,
        model=model,
        backend=backend,
        trotter_steps=slices,
        tolerance=tolerance,
        shots=shots,
        device=device,
        protocol=protocol,
    )
    trial = prepare(preset, asdict(Split.thirds(points)) | settings, max_delay, seed)
    require_writable(out)
    with progress_bar("Driving", trial.split.n_points * len(trial.models)) as advance:
        report, lines = diagnose(trial, advance)
    report["seed"] = seed
    files = write_diagnosis(report, out)
    if as_json:
        print_json(report | {"files": files})
    else:
        first = trial.models[0]
        say_inputs(first.input_names)
        if first.n_inputs > 1 and not first.state_input:
            say(f"All are random. The curve, product and NARMA are of {first.input_names[0]}.")
        curve = enumerate(report["capacity"])
        print_table(["Delay", "Capacity"], [(delay, f"{value:.3f}") for delay, value in curve])
        say_circuits(report["circuits"])
        say("\n".join(lines))
        say(f"Wrote {', '.join(map(str, files))}")
    if (echo := report["echo_state"]) and not echo["sufficient"]:
        say(f"Warning: {echo['message']}", stderr=True)
