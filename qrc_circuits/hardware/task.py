"""The task of a device run: predict a target, or the series' own future, from the features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from qrc_circuits.checks import Floats, whole_number
from qrc_circuits.hardware import kernel_ridge
from qrc_circuits.learning.ridge import fit_ridge
from qrc_circuits.learning.scaling import UnitScale
from qrc_circuits.learning.splits import first_held_out, resolve_washout
from qrc_circuits.series.calendar import on_regular_grid
from qrc_circuits.series.frames import are_names, as_frame, is_pandas, separate

MIN_POINTS, MAX_POINTS = 20, 100_000
MAX_HORIZON = 500
TEST_SHARE = 0.3
_LAGS = 12
_NOTED = ("names", "columns", "horizon", "leave_one_out")


@dataclass(frozen=True, eq=False)
class Task:
    """Rows split into a washout, training points and the last 30%, which are held out.

    Every input is known beforehand, so all the circuits can be sent at once. Each step ahead has a
    readout of its own, so a forecast needs no closed loop.

    Attributes
    ----------
    names
        One for each predicted column.
    columns
        One name for each channel of the series.
    series
        What drives the reservoir, of shape (time, channel), oldest row first.
    target
        What is predicted, of shape (time, column). ``None`` stands for the series itself.
    horizon
        Predict 1 to so many rows ahead. With ``None``, a target is predicted in the same row, and
        the series itself in the next.
    leave_one_out
        Choose the ridge by leaving out each training row in turn, and not on the last fifth. A
        stream needs that, as it has about as many noisy features as that fifth has rows.
    """

    names: Sequence[str]
    columns: Sequence[str]
    series: Floats
    target: Floats | None = None
    horizon: int | None = None
    leave_one_out: bool = False

    @classmethod
    def of(
        cls, series: ArrayLike, target: ArrayLike | None = None, horizon: int | None = None
    ) -> "Task":
        """Check a user's data, and put it in time order as the forecaster would."""
        inputs = _read("series", series, target)
        wanted = inputs if target is None else _read("target", target, series)
        if not MIN_POINTS <= len(inputs) <= MAX_POINTS:
            raise ValueError(
                f"A device run takes {MIN_POINTS} to {MAX_POINTS:,} points, and the series has "
                f"{len(inputs):,}. Set --points, or give a longer series."
            )
        if not wanted.index.equals(inputs.index):
            raise ValueError(
                f"The target's {len(wanted):,} rows are not the series' {len(inputs):,}. Give "
                "both the same rows."
            )
        if horizon is not None:
            longest = min(MAX_HORIZON, int(TEST_SHARE * len(inputs) / 2))
            horizon = whole_number(f"With {len(inputs):,} points, the horizon", horizon, 1, longest)
        values = None if target is None else wanted.to_numpy()
        task = cls(list(wanted), list(inputs), inputs.to_numpy(), values, horizon)
        for part in (task._predicted[: task.first_test], task.truth(task.steps_ahead[-1])):
            if (constant := np.ptp(part, axis=0) == 0).any():
                raise ValueError(
                    f"{task.names[constant.argmax()]!r} is constant in its training or its "
                    "held-out part, so there is nothing to learn or to score. Check the column."
                )
        return task

    @property
    def title(self) -> str:
        """The predicted columns in words."""
        return ", ".join(self.names)

    @property
    def steps_ahead(self) -> range:
        """How far each readout looks ahead."""
        if self.horizon is None and self.target is not None:
            return range(1)
        return range(1, (self.horizon or 1) + 1)

    @property
    def first_test(self) -> int:
        """The first row from which held-out values are predicted."""
        return int(first_held_out(len(self.series) - 1, TEST_SHARE))

    @cached_property
    def inputs(self) -> Floats:
        """The rows that the device runs, with each channel's training range mapped to [0, 1]."""
        # The row ``first_test`` is itself held out if a target is predicted in the same row.
        known = self.series[: self.first_test + self.steps_ahead[0]]
        # Where only the next value is scored, nothing is predicted from the last row.
        rows = self.series[:-1] if self.target is None and self.horizon is None else self.series
        return UnitScale.of(known)(rows)

    @property
    def _predicted(self) -> Floats:
        return self.series if self.target is None else self.target

    def truth(self, ahead: int) -> Floats:
        """The held-out values, of shape (time, column)."""
        return self._predicted[self.first_test + ahead :]

    def predict(self, features: Floats, ahead: int, alpha: float | None = None) -> Floats:
        """Predict the held-out values. By default the ridge is validated, to follow the noise."""
        training, targets, held_out = self._split(features, ahead)
        readout = fit_ridge(training, targets, alpha, leave_one_out=self.leave_one_out)
        return readout.predict(held_out)

    def forecast(self, features: Floats) -> Floats:
        """The values after the last row, of shape (step, column), by readouts on all rows."""
        pairs = (self._training(features, n, len(self.series) - n) for n in self.steps_ahead)
        readouts = (fit_ridge(*pair, leave_one_out=self.leave_one_out) for pair in pairs)
        return np.vstack([readout.predict(features[-1:]) for readout in readouts])

    def _split(self, features: Floats, ahead: int) -> tuple[Floats, Floats, Floats]:
        """The training rows, their targets, and the rows from which ``truth`` is predicted."""
        # No value later than the first held-out prediction's origin is trained on.
        training = self._training(features, ahead, self.first_test + 1 - max(ahead, 1))
        return *training, features[self.first_test : len(self.series) - ahead]

    def _training(self, features: Floats, ahead: int, stop: int) -> tuple[Floats, Floats]:
        start = resolve_washout("auto", len(features), needed=2)
        return features[start:stop], self._predicted[start + ahead : stop + ahead]

    def nmse(self, features: Floats, ahead: int | None = None, alpha: float | None = None) -> float:
        """The held-out mean squared error over the variance, as a mean over the columns.

        By default it is that of the nearest step.
        """
        ahead = self.steps_ahead[0] if ahead is None else ahead
        return self._score(self.predict(features, ahead, alpha), ahead)

    def _score(self, predictions: Floats, ahead: int) -> float:
        truth = self.truth(ahead)
        return float(np.mean(((predictions - truth) ** 2).mean(axis=0) / truth.var(axis=0)))

    def linear_nmse(self, ahead: int | None = None) -> float:
        """The same for linear regression on the last twelve inputs, with no reservoir.

        It is the better of least squares and a validated ridge. One odd stretch in the validation
        tail can mislead the ridge, and a weak baseline would flatter the device.
        """
        lags = self._windows(_LAGS).reshape(len(self.inputs), -1)
        on_tail = replace(self, leave_one_out=False)
        return min(self.nmse(lags, ahead, 0.0), on_tail.nmse(lags, ahead), self.nmse(lags, ahead))

    @cached_property
    def kernel_nmse(self) -> float:
        """The same for a Gaussian kernel ridge on up to 51 inputs, at the nearest step."""
        ahead, windows = self.steps_ahead[0], self._windows(max(kernel_ridge.LAGS))
        return self._score(kernel_ridge.predict_by_kernel(*self._split(windows, ahead)), ahead)

    def _windows(self, lags: int) -> Floats:
        """Each row's last inputs, as a view of shape (time, lag, channel)."""
        padded = np.pad(self.inputs, ((lags - 1, 0), (0, 0)), mode="edge")
        return np.lib.stride_tricks.sliding_window_view(padded, lags, axis=0).swapaxes(1, 2)

    def arrays(self) -> dict[str, Floats]:
        """The data as a run folder holds them, with a lone channel as a vector."""
        series = self.series[:, 0] if self.series.shape[1] == 1 else self.series
        return {"series": series} | ({} if self.target is None else {"target": self.target})

    def notes(self) -> dict[str, Any]:
        """The rest, as plain data."""
        return {name: getattr(self, name) for name in _NOTED}

    @classmethod
    def restore(cls, arrays: Mapping[str, Floats], notes: Mapping[str, Any]) -> "Task":
        """The inverse of ``arrays`` and ``notes``."""
        checked = cls.of(arrays["series"], arrays.get("target"))
        return replace(checked, **{name: notes[name] for name in _NOTED})


def _read(kind: str, data: Any, partner: Any) -> pd.DataFrame:
    """One series in time order, with no gaps and with a name for each column.

    An array goes row for row with its ``partner``, so it takes any index of that one.
    """
    title = f"The {kind}"
    data, *others = separate(data).values()
    if others:
        raise ValueError(
            f"A device run takes one series, and got {len(others) + 1}. Plan each by itself, or "
            "give them as columns. For a file, leave out --group or give --group none."
        )
    frame = as_frame(data, title)
    if is_pandas(partner) and not is_pandas(data) and len(partner) == len(frame):
        frame = as_frame(frame.set_axis(partner.index), title)
    frame = on_regular_grid(frame)
    if (gaps := frame.isna().any(axis=1)).any():
        raise ValueError(
            f"{title} has NaN or no row at {gaps.sum():,} time(s), first at {gaps.idxmax()}. A "
            "device run takes no gaps: fill them, as with interpolate(), or use a stretch without."
        )
    if are_names(list(frame)):
        return frame.rename(columns=str)
    return frame.rename(columns=lambda at: f"{kind} {at + 1}" if frame.shape[1] > 1 else kind)
