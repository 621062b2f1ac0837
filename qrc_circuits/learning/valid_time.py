"""How long a forecast stays near the truth."""

import numpy as np

from qrc_circuits.checks import Floats, Integers


def valid_steps(errors: Floats, threshold: float = 0.4) -> Integers:
    """The valid prediction time: how many steps pass before the RMS error exceeds ``threshold``.

    ``errors`` has shape (…, step, channel), in standard deviations of the series. A step whose
    error is NaN, as at a gap, does not end it.

    Examples
    --------
    >>> int(valid_steps(np.array([[0.1], [0.3], [0.5], [0.2]])))
    2
    """
    missed = np.sqrt(np.mean(errors**2, axis=-1)) > threshold
    return np.asarray(np.cumprod(~missed, axis=-1).sum(axis=-1))
