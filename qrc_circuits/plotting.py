"""The look shared by every figure, without touching Matplotlib's global state."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from qrc_circuits.storage import atomic_write

# The Okabe–Ito colours, which stay distinct under colour blindness.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")

_STYLE: Any = {
    "axes.prop_cycle": cycler(color=COLORS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "font.size": 10,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "savefig.dpi": 200,
    "text.usetex": False,
    "text.parse_math": True,
}


@contextmanager
def figure(*paths: str | os.PathLike[str], size: tuple[float, float]) -> Iterator[Figure]:
    """Yield a figure of ``size`` inches to draw on, then save it to each of ``paths``."""
    with matplotlib.rc_context(_STYLE):
        canvas = Figure(figsize=size, layout="constrained")
        yield canvas
        for path in paths:
            with atomic_write(path) as stream:
                canvas.savefig(stream, format=Path(path).suffix[1:])


def draw_band(
    axes: Axes, x: ArrayLike, middle: ArrayLike, low: ArrayLike, high: ArrayLike, **style: Any
) -> None:
    """Draw a line in a ``style`` of Matplotlib's, with a band of its colour around it."""
    (line,) = axes.plot(x, middle, markersize=3, **style)
    axes.fill_between(x, low, high, color=line.get_color(), alpha=0.18, linewidth=0)


def literal(text: object) -> str:
    """Escape a user's text, so that Matplotlib does not read it as mathematics."""
    return str(text).replace("$", r"\$")
