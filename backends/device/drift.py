"""Noticing a measured qubit whose mean outcome drifts along the circuit, a sign of leakage.

A sound qubit follows the inputs alone, however they trend. A leaked one no longer responds to gates
or resets, so more and more shots give the same outcome as the circuit goes on. The fit is

    mean outcome = polynomial in the last inputs + slope · step

and a qubit drifts if its slope is both large and significant. What a long memory keeps of earlier
inputs stays in the residuals and changes slowly, so the slope's error is Newey and West's, which
allows for their correlation.
"""

import math

import numpy as np
from scipy.ndimage import uniform_filter1d

from qrc_circuits.checks import Floats, Integers
from qrc_circuits.circuits.paths import Paths

_LAGS = 6
_MOST_CHANNELS = 4
_SMALLEST_DRIFT, _STANDARD_ERRORS = 0.02, 5.0


def settled(paths: Paths, outcomes: Floats, washout: int) -> tuple[Integers, Integers, Floats]:
    """The steps past the transient at each start, from mean ``outcomes`` (row, step, bit) of ±1.

    Each has the time points of its last inputs, its place in the circuit and its outcomes.
    """
    rows, steps = np.nonzero(paths.kept & (np.arange(outcomes.shape[1]) >= max(washout, _LAGS)))
    times = paths.times[rows[:, None], steps[:, None] - np.arange(_LAGS)]
    return times, steps, outcomes[rows, steps]


def drifts(inputs: Floats, times: Integers, steps: Integers, outcomes: Floats) -> dict[int, float]:
    """For each bit that clearly drifts in ``settled`` steps, by how much over the whole circuit."""
    lags = inputs[times.T, :_MOST_CHANNELS]
    known = np.column_stack(
        [np.ones(len(steps)), *lags, *lags**2, *lags[:2] ** 3, *lags[0] * lags[1:]]
    )
    if len(steps) < 2 * (n_fitted := known.shape[1] + 1):
        return {}
    # The slope is that between what the inputs leave unexplained of the place and of the outcomes.
    place, rest = (
        own - known @ np.linalg.lstsq(known, own, rcond=1e-10)[0] for own in (steps, outcomes)
    )
    size = max(place @ place, 1e-18)
    slopes = place @ rest / size
    pulls, window = place[:, None] * (rest - np.outer(place, slopes)), math.isqrt(len(steps))
    smoothed = uniform_filter1d(pulls, window, axis=0, mode="constant")
    free_share = 1 - n_fitted / len(steps)
    errors = np.linalg.norm(smoothed, axis=0) * math.sqrt(window / free_share) / size
    changes = slopes * steps.max()
    clear = (abs(slopes) > _STANDARD_ERRORS * errors) & (abs(changes) > _SMALLEST_DRIFT)
    return {int(bit): float(changes[bit]) for bit in np.flatnonzero(clear)}
