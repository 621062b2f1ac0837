"""``qrc compare``: one model on several backends, each against the exact reference."""

from typing import Annotated

from typer import Option

from qrc_circuits.cli import options
from qrc_circuits.cli.output import print_json, print_table, progress_bar, say, say_inputs
from qrc_circuits.result_files import result_files
from qrc_circuits.storage import require_writable


def compare(
    preset: options.Preset = "small",
    model: options.Model = None,
    backend: Annotated[
        list[str] | None,
        Option(help="exact, aer, fused, tensor or ibm. Repeatable.", show_default="aer and fused"),
    ] = None,
    slices: Annotated[
        list[int] | None,
        Option(help="Slices per step. Repeatable.", min=1, show_default="five doublings"),
    ] = None,
    tolerance: options.Tolerance = None,
    device: options.Device = None,
    protocol: options.Protocol = None,
    shots: options.Shots = None,
    changes: options.Changes = None,
    seed: options.Seed = 0,
    points: Annotated[int, Option(help="How many random inputs.", min=4, max=1_000_000)] = 40,
    out: options.Out = options.DEFAULT_OUT,
    as_json: options.Json = False,
) -> None:
    """Show the circuits' error against the exact reference, by backend and slice count."""
    import numpy as np

    from qrc_circuits.analysis.convergence import convergence_cases, measure, plot_convergence

    settings = options.settings(
        changes, model=model, tolerance=tolerance, shots=shots, device=device, protocol=protocol
    )
    cases = convergence_cases(preset, settings, backend or ["aer", "fused"], slices)
    rng = np.random.default_rng(seed)
    reservoir = cases[0].draw_models(rng)[0]
    inputs = reservoir.random_inputs(points, rng)
    require_writable(out)
    if not as_json:
        say_inputs(reservoir.input_names)
    with progress_bar("Comparing", points * len(cases)) as advance:
        rows, chosen = measure(cases, reservoir, inputs, seed, advance)
    with result_files(out, "compare", ["png"]) as (path,):
        plot_convergence(rows, path)
    if as_json:
        print_json(
            {"inputs": reservoir.input_names, "rows": rows, "chosen": chosen, "files": [path]}
        )
        return
    headers = ["Backend", "Slices", "Largest error", "RMS error", "RMS / spread", "ms per input"]
    print_table(headers, [list(row.values()) for row in rows])
    if chosen:
        from qrc_circuits.backends.accuracy import TOLERANCE
        from qrc_circuits.backends.engines.choice import FLAT_SPREAD

        say(
            f"Without --slices, the tolerance chooses {chosen['circuit']}. On these inputs, its "
            f"RMS error is {chosen['relative']:.2g} of the spread."
        )
        if not chosen["relative"] <= 2 * (tolerance or TOLERANCE):
            say(
                "The tolerance holds without noise, after a washout, for the spread that the "
                f"inputs cause. Features that do not vary count as having one of {FLAT_SPREAD}."
            )
    say(f"Wrote {path}")
