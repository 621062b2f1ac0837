"""Options that mean the same in every command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

DEFAULT_OUT = Path("qrc-output")

Source = Annotated[str, Argument(help="A file, santa-fe or mackey-glass.", show_default=False)]
Preset = Annotated[
    str,
    Option(
        help="default, small, paper-embedded, paper-residual, hardware or hardware-residual.",
    ),
]
Backend = Annotated[str, Option(help="exact, aer, fused or ibm.")]
Device = Annotated[
    str | None, Option(help="A device such as fake_kingston (a local snapshot) or ibm_kingston.")
]
Shots = Annotated[int | None, Option(help="Shots per measurement basis and time point.", min=1)]
Slices = Annotated[
    int | None, Option(help="Trotter slices per step; the preset sets the default.", min=1)
]
Seed = Annotated[int, Option(help="Fixes all randomness.", min=0)]
Horizon = Annotated[int | None, Option(help="How many steps to forecast.", min=1)]
Points = Annotated[int | None, Option(help="Use only the first so many points.", min=1)]
Realizations = Annotated[int | None, Option(help="How many random reservoirs to draw.", min=1)]
Jobs = Annotated[int | None, Option(help="Parallel workers; one per core by default.", min=1)]
Out = Annotated[Path, Option(help="The folder to write to.", file_okay=False)]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
