"""What the runners of both protocols share: budgets, the signal's check and their state."""

import warnings
from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from qiskit import QuantumCircuit

from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.diagnostics import Signal
from qrc_circuits.backends.ibm.budget import Budget
from qrc_circuits.backends.ibm.folder import RunFolder
from qrc_circuits.backends.ibm.options import RuntimeOptions
from qrc_circuits.checks import Floats, whole_number
from qrc_circuits.execution import DeviceState, StateLike
from qrc_circuits.physics.model import ReservoirModel


class DeviceRunner(ABC):
    """A runner on a device, whose state is its last ``reach`` inputs.

    ``home`` is the folder of its runs on a real device, and otherwise ``None``.
    """

    def __init__(
        self, backend: RuntimeOptions, model: ReservoirModel, reach: int, home: Path | None
    ) -> None:
        self.backend, self.model, self._reach, self._home = backend, model, reach, home
        self._device: Device = backend.device

    @abstractmethod
    def signal(self, inputs: ArrayLike) -> Signal:
        """How the simulated features compare with their shot noise."""

    @abstractmethod
    def device_seconds(self, inputs: ArrayLike, state: StateLike = None) -> float:
        """The price of a run, by IBM's formula."""

    @abstractmethod
    def _one_step_seconds(self) -> float:
        """The price of a run that continues by one step."""

    @abstractmethod
    def _path(self, home: Path, inputs: ArrayLike, start: DeviceState) -> Path:
        """The folder of a run."""

    def require_budget(self, seconds: float, what: str) -> None:
        """Refuse work of several runs whose total price is over budget, before the first."""
        if budget := self._budget():
            budget.require(seconds, what)

    def require_signal(self, inputs: ArrayLike, state: StateLike = None) -> None:
        """Refuse to spend a real device's time on features that shot noise would drown."""
        # A run that is continued, or taken up again, was checked when it began.
        if not self._home or self.backend.allow_weak_signal or self._start(state).steps:
            return
        if self.unpaid_seconds(inputs, state) and (signal := self.signal(inputs)).is_weak:
            raise ValueError(signal.complaint("allow_weak_signal=True to RuntimeBackend"))

    def unpaid_seconds(self, inputs: ArrayLike, state: StateLike = None) -> float:
        """The price of a run, or 0 if it was begun before, so that a rerun is not refused."""
        if self._home and RunFolder.exists(self._path(self._home, inputs, self._start(state))):
            return 0.0
        return self.device_seconds(inputs, state)

    def closed_loop_seconds(self, n_steps: int) -> float:
        """The price of one job per step."""
        return n_steps * self._one_step_seconds() if whole_number("n_steps", n_steps, 0) else 0.0

    def announce_closed_loop(self, n_steps: int) -> None:
        """State the price of one job per step, and refuse it if it is over budget."""
        seconds = self.closed_loop_seconds(n_steps)
        what = f"A closed loop of {n_steps:,} jobs, one for each step,"
        self.require_budget(seconds, what)
        if n_steps and self._device.is_real:
            warnings.warn(
                f"{what} will take about {seconds:,.0f} device seconds on {self._device.name}, "
                "and each job waits in the queue again.",
                stacklevel=2,
            )

    def _budget(self) -> Budget | None:
        if isinstance(self.backend.budget, Budget):
            return self.backend.budget
        return Budget.default() if self._device.is_real else None

    def _start(self, state: StateLike) -> DeviceState:
        if state is None:
            return DeviceState(self.model, np.empty((0, self.model.n_inputs)))
        if not isinstance(state, DeviceState):
            raise ValueError(
                "A device starts each circuit from |0…0⟩, so it cannot start from a given quantum "
                "state. Pass the state of an earlier device run, or None."
            )
        state.require_model(self.model)
        if len(state.data) < min(state.steps, self._reach):
            raise ValueError(
                "This state holds too few inputs for so long a window or washout. Continue it with "
                "the backend that made it."
            )
        return state

    def _end(self, start: DeviceState, values: Floats) -> DeviceState:
        seen = np.vstack([start.data, values])
        kept = seen[max(0, len(seen) - self._reach) :]
        return DeviceState(self.model, kept, start.steps + len(values))

    def _for_export(self, circuits: list[QuantumCircuit]) -> list[QuantumCircuit]:
        if "delay" not in self._device.target:
            for circuit in circuits:
                circuit.data = [op for op in circuit.data if op.name != "delay"]
        return circuits
