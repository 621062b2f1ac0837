"""Mapping a series to the inputs of a reservoir."""

from dataclasses import dataclass

import numpy as np

from qrc_circuits.checks import Floats


@dataclass(frozen=True, eq=False)
class UnitScale:
    """The map that takes each column's training range to [0, 1], and a constant column to 0."""

    low: Floats
    span: Floats

    @classmethod
    def of(cls, training: Floats) -> "UnitScale":
        """Learn it from rows of (time,) or (time, column)."""
        span = np.ptp(training, axis=0)
        return cls(training.min(axis=0), np.where(span > 0, span, 1.0))

    def __call__(self, values: Floats) -> Floats:
        """Scale ``values``. Those outside the training range stay outside [0, 1]."""
        return (values - self.low) / self.span
