"""The runner whose runs are paid for: from a budget and, on a real device, into a run folder."""

import warnings
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.backends.device.diagnostics import signal_complaint
from qrc_circuits.backends.device.price import total_seconds
from qrc_circuits.backends.device.program import Program
from qrc_circuits.backends.device.runner import DeviceRunner
from qrc_circuits.backends.device.workload import Measured, Workload
from qrc_circuits.backends.ibm import submission
from qrc_circuits.backends.ibm.budget import Budget
from qrc_circuits.backends.ibm.folder import NewRun, RunFolder
from qrc_circuits.backends.ibm.options import RuntimeOptions
from qrc_circuits.checks import whole_number
from qrc_circuits.execution import DeviceState, StateLike


class RuntimeRunner(DeviceRunner):
    """A program of ``RuntimeBackend``. On a real device ``run`` spends time, and waits.

    ``home`` is the folder of its runs on a real device, and otherwise ``None``. ``repeat`` tells
    apart the copies of one model in a bank.
    """

    backend: RuntimeOptions

    def __init__(
        self, backend: RuntimeOptions, program: Program, home: Path | None = None, repeat: int = 0
    ) -> None:
        super().__init__(backend, program)
        self._home, self._repeat = home, repeat

    def repeated(self, number: int) -> "RuntimeRunner":
        """The runner for a later copy of this model in a bank, whose runs are measured anew."""
        # Sampled paths or Paulis already tell copies apart, as each copy has a seed of its own.
        if self.program.draws > 1 and self.backend.seed is not None:
            return self
        return RuntimeRunner(self.backend, self.program, self._home, number)

    def require_budget(self, seconds: float, what: str) -> None:
        """Refuse work of several runs whose total price is over budget, before the first."""
        if budget := self._budget():
            submission.count_real_charges(self.backend.device, budget)
            budget.require(seconds, what)

    def require_signal(self, inputs: ArrayLike, state: StateLike = None) -> None:
        """Refuse to spend a real device's time on features that shot noise would drown."""
        # A run that is continued, or taken up again, was checked when it began.
        if not self._home or self.backend.allow_weak_signal or self._start(state).steps:
            return
        if self.unpaid_seconds(inputs, state):
            override = "allow_weak_signal=True to RuntimeBackend"
            if complaint := signal_complaint(lambda: self.signal(inputs), override):
                raise ValueError(complaint)

    def unpaid_seconds(self, inputs: ArrayLike, state: StateLike = None) -> float:
        """The price of a run, or 0 if it was begun before, so that a rerun is not refused."""
        workload = self.workload(inputs, state)
        if self._home and RunFolder.exists(self._path(self._home, workload)):
            return 0.0
        return total_seconds(self.jobs(workload))

    def closed_loop_seconds(self, n_steps: int) -> float:
        """The price of one job per step."""
        return n_steps * self._step_seconds if whole_number("n_steps", n_steps, 0) else 0.0

    def announce_closed_loop(self, n_steps: int) -> None:
        """State the price of one job per step, and refuse it if it is over budget."""
        seconds, device = self.closed_loop_seconds(n_steps), self.backend.device
        what = f"A closed loop of {n_steps:,} jobs, one for each step,"
        self.require_budget(seconds, what)
        if n_steps and device.is_real:
            warnings.warn(
                f"{what} will take about {seconds:,.0f} device seconds on {device.name}, and each "
                "job waits in the queue again.",
                stacklevel=2,
            )

    @cached_property
    def _step_seconds(self) -> float:
        """The price of a run that continues by one step. It does not depend on the inputs."""
        return total_seconds(self.jobs(self._continued(np.zeros((1, self.model.n_inputs)))))

    def _measure(self, workload: Workload, inputs: ArrayLike, start: DeviceState) -> Measured:
        device, budget = self.backend.device, self._budget()
        if self._home:
            self.require_signal(inputs, start)
            return submission.complete(
                self._path(self._home, workload),
                lambda: NewRun([workload], self.jobs(workload)),
                device,
                budget or Budget.default(),
            ).measured(0)
        workload.validate(device)
        jobs = self.jobs(workload)
        if budget:
            budget.charge(total_seconds(jobs), "This run")
        return self._simulate(workload, jobs)

    def _path(self, home: Path, workload: Workload) -> Path:
        first = home / workload.name
        if not self._repeat or (RunFolder.exists(first) and RunFolder(first).serves_every_copy):
            return first
        return home / f"{workload.name}-{self._repeat}"

    def _budget(self) -> Budget | None:
        if isinstance(self.backend.budget, Budget):
            return self.backend.budget
        return Budget.default() if self.backend.device.is_real else None
