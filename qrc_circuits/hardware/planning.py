"""Planning a device run: its circuits, its price and the result that the twin predicts."""

import os
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.backends.device import diagnostics
from qrc_circuits.backends.device.price import total_seconds
from qrc_circuits.backends.ibm.account import describe_instance
from qrc_circuits.backends.ibm.budget import Budget
from qrc_circuits.backends.ibm.folder import NewRun
from qrc_circuits.backends.ibm.submission import require_funds
from qrc_circuits.checks import Floats
from qrc_circuits.hardware.designs import Design, ReplayDesign, StreamDesign
from qrc_circuits.hardware.plots import plot_curve
from qrc_circuits.hardware.request import Request
from qrc_circuits.hardware.task import Task

_DESIGNS: dict[str, type[Design]] = {"replay": ReplayDesign, "stream": StreamDesign}
_SHOTS = (64, 256, 1024, 4096, 16_384, 65_536)


def plan(
    series: ArrayLike,
    target: ArrayLike | None = None,
    *,
    horizon: int | None = None,
    preset: str | None = None,
    **settings: Any,
) -> "Plan":
    """Compile and price a device run. Nothing is sent or stored.

    Parameters
    ----------
    series
        What drives the reservoirs, of shape (time,) or (time, channel). Each channel is scaled.
    target
        What to predict, row for row. By default it is the next value of each channel.
    horizon
        Predict 1 to so many rows ahead, with a readout for each, and forecast past the last row.
    preset
        The reservoirs to draw, unless ``model`` is given. The default is ``"stream"``, or
        ``"hardware"`` for the replay protocol.
    **settings
        Changes to the preset; ``model``, as one model, a list or a file; and either a
        ``RuntimeBackend`` as ``backend`` or its options. By default the ``device`` is
        ``"fake_kingston"``, the ``seed`` is 0, the ``shots`` are a streamed preset's own or 1,024,
        and the ``protocol`` is ``"stream"`` wherever that can read the observables. ``products``
        says whether a stream's readout also takes the products of outcomes one step apart.

    Examples
    --------
    >>> series = np.sin(np.arange(100) / 3)
    >>> plan(series, horizon=5, n_reservoirs=2, shots=1000)
    <Plan: 2 reservoir(s) on fake_kingston, by stream, 1,000 shots, 3 s>
    """
    return Plan(Request.from_preset(Task.of(series, target, horizon), preset, settings))


class Plan:
    """A request, compiled and priced. Making one sends and stores nothing.

    Attributes
    ----------
    workloads, jobs
        The circuits with their inputs, and the jobs that they are cut into.
    """

    def __init__(self, request: Request) -> None:
        self.request, self.backend = request, request.backend
        self.task = replace(request.task, leave_one_out=self.backend.protocol == "stream")
        self.backend.device.require_calibration("plan with")
        self._design = _DESIGNS[self.backend.protocol](request)
        self.workloads, self.jobs = self._design.workloads, self._design.jobs

    def __repr__(self) -> str:
        return (
            f"<Plan: {len(self.request.models)} reservoir(s) on {self.backend.device.name}, by "
            f"{self.backend.protocol}, {self.backend.shots:,} shots, {self.device_seconds:g} s>"
        )

    @property
    def device_seconds(self) -> float:
        """The price by IBM's formula."""
        return total_seconds(self.jobs)

    @cached_property
    def signal(self) -> diagnostics.Signal:
        """The signal against the shot noise. Replay gives that of its weakest reservoir."""
        return self._design.signal()

    def refusals(self, budget: Budget | None = None) -> list[str]:
        """Every reason not to send it."""
        reasons = []
        if self.signal.is_weak and not self.backend.allow_weak_signal:
            reasons.append(self.signal.complaint("--allow-weak-signal (allow_weak_signal=True)"))
        try:
            require_funds(self.backend.device, self.device_seconds, budget)
        except ValueError as error:
            reasons.append(str(error))
        return reasons

    def new_run(self) -> NewRun:
        """What its run folder would hold."""
        arrays = self.task.arrays()
        if self.predicted_nmse is not None:
            arrays["twin"] = self.twin_features(self.backend.shots)
        notes = self.task.notes() | {
            "request": self.request.key,
            "seed": self.backend.seed,
            **vars(self.backend.assumptions),
            "predicted_nmse": self.predicted_nmse,
        }
        return NewRun(self.workloads, self.jobs, notes, arrays)

    def twin_features(self, shots: int, repeat: int = 0) -> Floats:
        """One sample of the features that the twin predicts at these shots, then any products."""
        if not self._design.has_twin:
            raise ValueError("The twin of this reservoir would take too long; use a smaller one.")
        return self._design.twin_features(shots, repeat)

    @cached_property
    def predicted_nmse(self) -> float | None:
        """The twin's held-out error at the planned shots, unless that would take minutes."""
        return self._mean_nmse(self.backend.shots) if self._design.has_twin else None

    @cached_property
    def tripled_nmse(self) -> float | None:
        """The same for a stream with three times the reset error and measurement dephasing."""
        samples = self._design.tripled_features() if self._design.has_twin else []
        return float(np.mean([self.task.nmse(sample) for sample in samples])) if samples else None

    @cached_property
    def curve(self) -> dict[int, float]:
        """The twin's held-out error against shots."""
        if self.predicted_nmse is None:
            return {}
        curve = {shots: self._mean_nmse(shots) for shots in _SHOTS if shots != self.backend.shots}
        return dict(sorted((curve | {self.backend.shots: self.predicted_nmse}).items()))

    def _mean_nmse(self, shots: int) -> float:
        repeats = range(self._design.samples)
        return float(np.mean([self.task.nmse(self.twin_features(shots, r)) for r in repeats]))

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the twin's held-out error against shots, with the planned point marked."""
        if not self.curve:
            raise ValueError("The twin of this reservoir would take too long; use a smaller one.")
        title = f"{self.task.title} on {self.backend.device.name}"
        linear = self.task.linear_nmse()
        plot_curve(self.curve, self.backend.shots, self.device_seconds, linear, title, path)

    def summary(self) -> dict[str, Any]:
        """The plan as plain data. Circuits are described by the largest of them."""
        device = self.backend.device
        return {
            "device": device.name,
            "instance": describe_instance(device.backend) if device.is_real else None,
            "steps_ahead": list(self.task.steps_ahead),
            "points": len(self.task.series),
            "reservoirs": len(self.request.models),
            "protocol": self.backend.protocol,
            **self._design.summary(),
            "jobs": len(self.jobs),
            "device_seconds": self.device_seconds,
            "signal_to_noise": self.signal.strongest,
            "median_signal_to_noise": self.signal.median,
            "shots_needed": self.signal.shots_needed(self.signal.strongest),
            "reset_error": self.backend.reset_error,
            "predicted_nmse": self.predicted_nmse,
            "tripled_nmse": self.tripled_nmse,
            "linear_nmse": self.task.linear_nmse(),
        }
