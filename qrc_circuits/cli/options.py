"""Options that mean the same in every command."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

DEFAULT_OUT = Path("qrc-output")

Source = Annotated[
    str, Argument(help="A file, santa-fe, mackey-glass or lorenz.", show_default=False)
]
Preset = Annotated[
    str,
    Option(
        help="default, small, paper-embedded, paper-residual, stream, stream-memory, "
        "stream-residual, hardware or hardware-residual.",
    ),
]
Backend = Annotated[
    str | None, Option(help="exact, aer, fused, tensor or ibm.", show_default="fused")
]
Device = Annotated[
    str | None, Option(help="A device such as fake_kingston (a local snapshot) or ibm_kingston.")
]
Protocol = Annotated[
    str | None,
    Option(help="How a device is read: stream, in one long circuit, or replay, point by point."),
]
Shots = Annotated[int | None, Option(help="Shots per measurement basis and time point.", min=1)]
Slices = Annotated[
    int | None, Option(help="Slices per step, in place of those that --tolerance chooses.", min=1)
]
Tolerance = Annotated[
    float | None,
    Option(help="The circuit's error over the features' spread.", show_default="0.01"),
]
Model = Annotated[
    Path | None,
    Option(help="Your own reservoir, as JSON, QPY or OpenQASM 3.", metavar="FILE", dir_okay=False),
]
Seed = Annotated[int, Option(help="Fixes all randomness.", min=0)]
Horizon = Annotated[int | None, Option(help="How many steps to forecast.", min=1)]
Points = Annotated[int | None, Option(help="Use only the first so many points.", min=1)]
Realizations = Annotated[int | None, Option(help="How many random reservoirs to draw.", min=1)]
Jobs = Annotated[int | None, Option(help="Parallel workers; one per core by default.", min=1)]
Out = Annotated[Path, Option(help="The folder to write to.", file_okay=False)]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Changes = Annotated[
    list[str] | None,
    Option("--set", help="Change a setting, as in --set damping_rate=0.2.", metavar="KEY=VALUE"),
]


def settings(changes: list[str] | None, **given: Any) -> dict[str, Any]:
    """Join ``--set`` and the options that were given, by their settings' names."""
    chosen = parse_changes(changes)
    for key, value in given.items():
        if value is None:
            continue
        if key in chosen and chosen[key] != value:
            raise ValueError(
                f"{key} is {value!r} by its own option and {chosen[key]!r} by --set; give only one."
            )
        chosen[key] = value
    return chosen


def parse_changes(changes: list[str] | None) -> dict[str, Any]:
    """Read the values of ``--set``, each as TOML or else as text."""
    settings: dict[str, Any] = {}
    for change in changes or []:
        key, equals, text = change.partition("=")
        if not equals:
            raise ValueError(f"--set takes KEY=VALUE, such as damping_rate=0.2; got {change!r}.")
        try:
            settings[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            settings[key.strip()] = text.strip()
    return settings
