"""``qrc memory``: the memory curve and the other diagnostics of a reservoir."""

from collections.abc import Mapping
from typing import Annotated, Any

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
        report = diagnose(trial, advance)
    report["seed"] = seed
    files = write_diagnosis(report, out)
    if as_json:
        print_json(report | {"files": files})
    else:
        first = trial.models[0]
        say_inputs(first.input_names)
        if first.n_inputs > 1 and not first.state_input:
            say(f"All are random. The curve, product and NARMA are of {first.input_names[0]}.")
        _print(report)
        say(f"Wrote {', '.join(map(str, files))}")
    if report["echo_state"] and not report["echo_state"]["sufficient"]:
        say(f"Warning: {report['echo_state']['message']}", stderr=True)


def _print(report: Mapping[str, Any]) -> None:
    curve = enumerate(report["capacity"])
    print_table(["Delay", "Capacity"], [(delay, f"{value:.3f}") for delay, value in curve])
    say(
        f"Memory capacity: {report['total_capacity']:.2f} above the noise floor of "
        f"{report['noise_floor']:.2g}, from {report['n_features']} features"
    )
    say_circuits(report["circuits"])
    if report["device_seconds"] is not None:
        say(f"On the device, this run costs {report['device_seconds']:,.0f} device seconds.")
    if report["product_capacity"] is not None:
        say(f"Capacity for s(k) s(k-10): {report['product_capacity']:.3f}")
    say(f"Capacity for NARMA-10: {report['narma10_capacity']:.3f}")
    if result := report["processing"]:
        degrees = " + ".join(f"{value:.1f}" for value in result["by_degree"][1:])
        say(
            f"Processing capacity by degree: {degrees} = {result['total']:.1f} of at most "
            f"{result['rank']} (threshold {result['threshold']:.2g})"
        )
    if result := report["blp"]:
        verdict = "backflow" if result["measure"] > result["floor"] else "no backflow found"
        say(f"BLP measure: {result['measure']:.2g}, {verdict} (round-off {result['floor']:.1g})")
    if (result := report["contraction"]) and result["rate"]:
        say(
            f"Without its memory, a difference of states decays as {result['prefactor']:.3g} "
            f"exp(-{result['rate']:.3g} k) or faster (norm: {result['norm_used']}; "
            f"over {result['steps']} step(s))"
        )
    elif result:
        say("Without its memory, the step does not contract.")
    if (result := report["echo_state"]) and result["sufficient"]:
        say(result["message"])
    for note in report["notes"]:
        say(note)
