"""A model compiled for a device: pricing a run, guarding it and carrying it out."""

import warnings
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from qiskit import QuantumCircuit

from qrc_circuits.backends.circuit_kernel import CircuitKernel
from qrc_circuits.backends.ibm import diagnostics, local, submission
from qrc_circuits.backends.ibm.budget import Budget
from qrc_circuits.backends.ibm.costs import Costs
from qrc_circuits.backends.ibm.device import Device
from qrc_circuits.backends.ibm.folder import NewRun, RunFolder
from qrc_circuits.backends.ibm.jobs import job_price, total_seconds
from qrc_circuits.backends.ibm.options import RuntimeOptions
from qrc_circuits.backends.ibm.program import Program
from qrc_circuits.backends.ibm.replay import Replay
from qrc_circuits.backends.ibm.twin import Twin
from qrc_circuits.backends.ibm.views import Views
from qrc_circuits.backends.simulation import noise_key
from qrc_circuits.checks import Floats, require_memory, whole_number
from qrc_circuits.circuits.windows import Windows, draw_windows, reach, without_mixing
from qrc_circuits.execution import DeviceState, Progress, Runner, RunResult, StateLike
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.storage import digest


class RuntimeRunner:
    """A model on a device. Its state is the recent inputs.

    Attributes
    ----------
    program
        The patches and circuits.
    window
        The most steps that a circuit replays.
    """

    def __init__(
        self, backend: RuntimeOptions, program: Program, home: Path | None = None, repeat: int = 0
    ) -> None:
        self.backend, self.program, self._home = backend, program, home
        self.model, self.observables = program.model, list(program.views.observables.names)
        self.window, self._repeat = program.window, repeat
        self._device: Device = backend.device

    def repeated(self, number: int) -> "RuntimeRunner":
        """The runner for a later copy of this model in a bank, whose runs are measured anew."""
        # Sampled paths or Paulis already tell copies apart, as each copy has a seed of its own.
        if self.program.draws > 1 and self.backend.seed is not None:
            return self
        return RuntimeRunner(self.backend, self.program, self._home, number)

    @cached_property
    def costs(self) -> Costs:
        """What the circuits take."""
        return Costs(self.program, self._device)

    @cached_property
    def truncation_error(self) -> float:
        """The window's error in the worst Pauli, simulated with uniform inputs in [0, 1]."""
        return float(self.truncation_errors(self.window)[-1])

    def truncation_errors(self, longest: int) -> Floats:
        """The same error for each window from 1 to ``longest`` steps."""
        return diagnostics.truncation_errors(self._simulation(without_mixing(self.model)), longest)

    def signal(self, inputs: ArrayLike) -> diagnostics.Signal:
        """How the simulated features compare with their shot noise."""
        values = self.model.check_inputs(inputs)
        features = diagnostics.steady_features(self._simulation(self.model), values)
        return diagnostics.Signal.measure(
            features, self.program.views.observables, self.backend.shots
        )

    def windows(self, inputs: ArrayLike, state: StateLike = None) -> Windows:
        """What a run would replay."""
        values, start, program = self.model.check_inputs(inputs), self._start(state), self.program
        outcomes = len(values) * program.draws * len(program.views) * 2**program.views.n_qubits
        require_memory(48 * outcomes, "Keeping the counts", "Run the series in pieces.")
        return draw_windows(
            self.model,
            start.data,
            values,
            window=self.window,
            draws=program.draws,
            paulis=program.paulis,
            # Without a seed the draws are still fixed, or a paid run could not be recognised.
            seed=self.backend.seed or 0,
            first_step=start.steps,
        )

    def circuits(self, inputs: ArrayLike, state: StateLike = None) -> list[QuantumCircuit]:
        """The circuits that a run would send, with their values bound. Nothing is sent.

        They come in order of time point. Each one's ``metadata`` give its ``point``, ``draw`` and
        ``shots``, and the read and basis of its ``registers``. Twirling is added only on sending.
        """
        replay = Replay(self.program, self.windows(inputs, state))
        replay.validate(self._device)
        circuits = replay.bound_circuits()
        if "delay" not in self._device.target:
            for circuit in circuits:
                circuit.data = [op for op in circuit.data if op.name != "delay"]
        return circuits

    def device_seconds(self, inputs: ArrayLike, state: StateLike = None) -> float:
        """The price of a run, by IBM's formula."""
        return total_seconds(self.costs.split(self.windows(inputs, state), self.backend.limits))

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
        windows = self.windows(inputs, state)
        if self._home and RunFolder.exists(self._path(self._home, self._start(state), windows)):
            return 0.0
        return total_seconds(self.costs.split(windows, self.backend.limits))

    def closed_loop_seconds(self, n_steps: int) -> float:
        """The price of one job per step."""
        each = job_price(self.program.draws * float(self.costs.seconds(self.window)))
        return whole_number("n_steps", n_steps, 0) * each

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

    def run(
        self, inputs: ArrayLike, state: StateLike = None, *, progress: Progress | None = None
    ) -> RunResult:
        """Drive the reservoir with ``inputs``. On a real device this spends time, and waits.

        A run split in two replays the same windows as a whole one, with other shot noise.
        """
        values, start = self.model.check_inputs(inputs), self._start(state)
        replay = Replay(self.program, self.windows(values, start))
        if self._home:
            self.require_signal(values, start)
            path = self._path(self._home, start, replay.windows)
            features, std_errors = self._on_real_device(path, replay)
        else:
            features, std_errors = self._on_this_machine(replay, start.steps)
        if progress:
            progress(len(values))
        seen = np.vstack([start.data, values])
        kept = seen[max(0, len(seen) - reach(self.model, self.window)) :]
        end = DeviceState(self.model, kept, start.steps + len(values))
        return RunResult(features, std_errors, end)

    def _path(self, home: Path, start: DeviceState, windows: Windows) -> Path:
        name = digest([start.steps, windows.values, windows.lengths])
        first, own = home / name, home / f"{name}-{self._repeat}"
        # In version 1, one run stood for every copy of a model.
        if not self._repeat or (RunFolder.exists(first) and RunFolder(first).first_format == 1):
            return first
        return own

    def _on_real_device(self, path: Path, replay: Replay) -> tuple[Floats, Floats]:
        def make_run() -> NewRun:
            return NewRun([replay], self.costs.split(replay.windows, self.backend.limits))

        budget = self._budget() or Budget.default()
        return submission.complete(path, make_run, self._device, budget).estimate(0)

    def _on_this_machine(self, replay: Replay, first_step: int) -> tuple[Floats, Floats]:
        backend = self.backend
        replay.validate(self._device)
        price = total_seconds(self.costs.split(replay.windows, backend.limits))
        if budget := self._budget():
            budget.charge(price, "This run")
        counts = local.simulate(
            self.program,
            replay.windows,
            self._device,
            [*noise_key(self.model, backend.seed), first_step],
            reset_error=backend.reset_error,
            gate_by_gate=backend.gate_by_gate,
        )
        return replay.estimate([counts])

    def _budget(self) -> Budget | None:
        if isinstance(self.backend.budget, Budget):
            return self.backend.budget
        return Budget.default() if self._device.is_real else None

    def _start(self, state: StateLike) -> DeviceState:
        if state is None:
            return DeviceState(self.model, np.empty((0, self.model.n_inputs)))
        if not isinstance(state, DeviceState):
            raise ValueError(
                "A device starts each window from |0…0⟩, so it cannot start from a given quantum "
                "state. Pass the state of an earlier device run, or None."
            )
        state.require_model(self.model)
        if len(state.data) < min(state.steps, reach(self.model, self.window)):
            raise ValueError(
                f"This state holds too few inputs for a window of {self.window}. Continue it with "
                "the window that made it."
            )
        return state

    def _simulation(self, model: ReservoirModel) -> Runner:
        """A runner of the Paulis: the best patch's twin if it is quick, or else without noise."""
        best, device = self.program.patches[:1], self._device
        paulis = self.program.views.observables.paulis
        if diagnostics.has_quick_twin(model, best[0], device):
            error = self.backend.reset_error
            return Twin(model, Views(model, paulis), device, best, CircuitKernel, reset_error=error)
        return diagnostics.noiseless_runner(model, paulis, self.backend.trotter_steps)
