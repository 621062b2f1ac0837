"""The task of a device run: predict the next value of a series from the features."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.checks import Floats, finite_array
from qrc_circuits.learning.estimators import resolve_washout
from qrc_circuits.learning.readout import RidgeReadout

MIN_POINTS, MAX_POINTS = 20, 100_000
TEST_SHARE = 0.3
_LAGS = 12


@dataclass(frozen=True, eq=False)
class OneStepTask:
    """A series split into a washout, training points and the last 30%, which are held out.

    Every input is known beforehand, so all the circuits can be sent at once.
    """

    name: str
    series: Floats

    @classmethod
    def of(cls, name: str, values: ArrayLike) -> "OneStepTask":
        """Check a series, given as one column."""
        series = finite_array(f"the series {name!r}", values)
        if series.shape[1:] not in ((), (1,)):
            raise ValueError("A device run takes one series; give one --column.")
        if not MIN_POINTS <= len(series) <= MAX_POINTS:
            raise ValueError(
                f"A device run takes {MIN_POINTS} to {MAX_POINTS:,} points, and {name!r} has "
                f"{len(series):,}. Set --points, or give a longer series."
            )
        task = cls(name, series.ravel())
        if not (np.ptp(task.series[: task.first_test]) and np.ptp(task.truth)):
            raise ValueError(
                f"{name!r} is constant in its training or its held-out part, so there is nothing "
                "to learn or to score. Check the column."
            )
        return task

    @property
    def first_test(self) -> int:
        """The first row whose next value is held out."""
        return int((1 - TEST_SHARE) * (len(self.series) - 1))

    @property
    def inputs(self) -> Floats:
        """Every value but the last, with the training range mapped to [0, 1]."""
        known = self.series[: self.first_test + 1]
        return np.asarray((self.series[:-1] - known.min()) / np.ptp(known))

    @property
    def truth(self) -> Floats:
        """The held-out values."""
        return self.series[self.first_test + 1 :]

    def predict(self, features: Floats, alpha: float | None = None) -> Floats:
        """Predict the held-out values. By default the ridge is validated, to follow the noise."""
        train = slice(resolve_washout("auto", len(features), needed=2), self.first_test)
        readout = RidgeReadout(alpha).fit(features[train], self.series[1:][train])
        return readout.predict(features[self.first_test :])

    def nmse(self, features: Floats, alpha: float | None = None) -> float:
        """The held-out mean squared error over the variance."""
        errors = self.predict(features, alpha) - self.truth
        return float(np.mean(errors**2) / self.truth.var())

    def linear_nmse(self) -> float:
        """The same for linear regression on the last twelve inputs, with no reservoir.

        It is the better of least squares and a validated ridge. One odd stretch in the validation
        tail can mislead the ridge, and a weak baseline would flatter the device.
        """
        padded = np.pad(self.inputs, (_LAGS - 1, 0), mode="edge")
        lags = np.lib.stride_tricks.sliding_window_view(padded, _LAGS)
        return min(self.nmse(lags, 0.0), self.nmse(lags))
