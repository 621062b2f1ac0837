"""Cutting rows that are in time order. Nothing is shuffled, so no fit sees its own future.

| washout: only warms the reservoir up | training ................ | held out ...... |
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.checks import whole_number

MAX_AUTO_WASHOUT = 100


def first_held_out(n_rows: ArrayLike, share: float) -> Any:
    """The row at which the last ``share`` of ``n_rows`` begins. At least one row stands before it.

    An array of lengths, one for each series, gives an array of rows.

    Examples
    --------
    >>> first_held_out(100, 0.3), first_held_out([10, 25], 0.2).tolist()
    (70, [8, 20])
    """
    rows = np.maximum(1, np.multiply(n_rows, 1 - share).astype(int))
    return rows if rows.ndim else int(rows)


def resolve_washout(washout: int | str, n_rows: int, needed: int, title: str = "The series") -> int:
    """The number of warm-up rows, checked to leave at least ``needed`` rows to learn from.

    ``"auto"`` is a tenth of the rows, and at most ``MAX_AUTO_WASHOUT``.
    """
    if washout == "auto":
        washout = min(MAX_AUTO_WASHOUT, n_rows // 10)
    rows = whole_number("washout", washout, 0)
    if n_rows < rows + needed:
        raise ValueError(
            f"{title} is too short: {n_rows} sample(s), where a washout of {rows} needs at "
            f"least {rows + needed}. Give more data{' or lower washout' if rows else ''}."
        )
    return rows
