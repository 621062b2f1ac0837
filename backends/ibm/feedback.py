"""Feedback from expectations on a device: a job for each step, which waits for the one before."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.backends.ibm.runner import RuntimeRunner
from qrc_circuits.checks import Floats
from qrc_circuits.execution import Progress, RunResult, State, StateLike
from qrc_circuits.physics.model import ReservoirModel


class FeedbackRunner:
    """Runs a model with feedback. It has the methods of a ``PricedRunner``.

    Attributes
    ----------
    open_loop
        The runner of ``model.open_loop``, which reads the observables and then those fed back.
    """

    def __init__(self, model: ReservoirModel, open_loop: RuntimeRunner) -> None:
        self.model, self.open_loop = model, open_loop
        self.observables = open_loop.observables[: -len(model.feedback)]
        self.closed_loop_seconds = open_loop.closed_loop_seconds
        self.announce_closed_loop = open_loop.announce_closed_loop
        self.require_budget = open_loop.require_budget

    def repeated(self, number: int) -> "FeedbackRunner":
        """The runner for a later copy of this model in a bank, whose runs are measured anew."""
        return FeedbackRunner(self.model, self.open_loop.repeated(number))

    def device_seconds(self, inputs: ArrayLike, state: StateLike = None) -> float:
        """The price of a run, as if every step replayed a whole window."""
        return self.closed_loop_seconds(len(self.model.check_inputs(inputs)))

    def unpaid_seconds(self, inputs: ArrayLike, state: StateLike = None) -> float:
        """The price of a run, or 0 if it was begun before, so that a rerun is not refused."""
        is_new = self.open_loop.unpaid_seconds(*self._opened(inputs, state))
        return self.device_seconds(inputs) if is_new else 0.0

    def require_signal(self, inputs: ArrayLike, state: StateLike = None) -> None:
        """Refuse to spend a real device's time on features that shot noise would drown."""
        self.open_loop.require_signal(*self._opened(inputs, state))

    def run(
        self, inputs: ArrayLike, state: StateLike = None, *, progress: Progress | None = None
    ) -> RunResult:
        """Drive the reservoir. Its jobs and waits are stated before the first unpaid one."""
        values, count = self.model.check_inputs(inputs), len(self.observables)
        rows, is_announced = [], False
        for time, value in enumerate(values):
            step, left = self._opened([value], state), len(values) - time
            if not is_announced and left > 1 and self.open_loop.unpaid_seconds(*step):
                self.announce_closed_loop(left)
                is_announced = True
            result = self.open_loop.run(*step, progress=progress)
            both = np.reshape([result.features, result.std_errors], (2, self.model.n_reads, -1))
            rows.append(both[..., :count].reshape(2, -1))
            state = end = replace(
                result.state, model=self.model, feedback=both[0, -1, count:].tolist()
            )
        features, std_errors = np.stack(rows, axis=1)
        return RunResult(features, std_errors, end)

    def _opened(self, inputs: ArrayLike, state: StateLike) -> tuple[Floats, StateLike]:
        """The first step of a run, as the open loop takes it."""
        row = self.model.all_channels(self.model.check_inputs(inputs)[:1])
        if isinstance(state, State):
            state.require_model(self.model)
            row[0, self.model.is_fed] = state.feedback or 0.0
            state = replace(state, model=self.model.open_loop, feedback=())
        return self.model.check_feedback(row), state
