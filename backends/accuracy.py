"""How far features are from the exact ones."""

from dataclasses import dataclass

import numpy as np

from qrc_circuits.checks import Floats


@dataclass(frozen=True)
class Deviation:
    """The difference between features and the exact ones.

    Attributes
    ----------
    largest, rms
        Over all time steps and observables.
    relative
        ``rms`` over the exact features' spread in time. The features carry their information in
        that spread, which can be as small as 1e-3. Both are taken on the second half of the run,
        so that the start-up transient does not count as spread.
    """

    largest: float
    rms: float
    relative: float

    @classmethod
    def between(cls, features: Floats, exact: Floats) -> "Deviation":
        """Compare two arrays of shape (time, observable)."""
        errors, late = features - exact, slice(len(exact) // 2, None)
        variance = exact[late].var(axis=0).mean()
        relative = np.sqrt(np.mean(errors[late] ** 2) / variance) if variance > 0 else np.nan
        return cls(float(np.abs(errors).max()), float(np.sqrt(np.mean(errors**2))), float(relative))
