"""``qrc compare``: one model on several backends, each against the exact reference."""

from typing import Annotated

from typer import Option

from qrc_circuits.cli import options
from qrc_circuits.cli.output import print_json, print_table, progress_bar, say


def compare(
    preset: options.Preset = "small",
    backend: Annotated[
        list[str] | None,
        Option(help="exact, aer, fused or ibm. Repeatable.", show_default="aer and fused"),
    ] = None,
    slices: Annotated[
        list[int] | None,
        Option(help="Slices per step. Repeatable.", min=1, show_default="five doublings"),
    ] = None,
    device: options.Device = None,
    shots: options.Shots = None,
    changes: options.Changes = None,
    seed: options.Seed = 0,
    points: Annotated[int, Option(help="How many random inputs.", min=4, max=1_000_000)] = 40,
    out: options.Out = options.DEFAULT_OUT,
    as_json: options.Json = False,
) -> None:
    """Show the circuits' error against the exact reference, by backend and slice count."""
    from qrc_circuits.experiments.convergence import convergence_cases, measure, plot_convergence

    cases = convergence_cases(preset, backend or ["aer", "fused"], slices, shots, device, seed)
    out.mkdir(parents=True, exist_ok=True)
    with progress_bar("Comparing", points * len(cases)) as advance:
        table = measure(preset, options.parse_changes(changes), cases, points, seed, advance)
    path = out / "compare.png"
    plot_convergence(table, path)
    if as_json:
        print_json({"rows": table.to_dict("records"), "files": [path]})
        return
    headers = ["Backend", "Slices", "Largest error", "RMS error", "RMS / spread", "ms per input"]
    print_table(headers, table.to_numpy().tolist())
    say(f"Wrote {path}")
