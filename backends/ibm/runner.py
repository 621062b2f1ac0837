"""A model compiled for replay on a device: pricing a run and carrying it out."""

from functools import cached_property
from pathlib import Path

from numpy.typing import ArrayLike
from qiskit import QuantumCircuit

from qrc_circuits.backends.circuit_kernel import CircuitKernel
from qrc_circuits.backends.device import diagnostics, local
from qrc_circuits.backends.device.costs import Costs
from qrc_circuits.backends.device.price import job_price, total_seconds
from qrc_circuits.backends.device.program import Program
from qrc_circuits.backends.device.replay import Replay
from qrc_circuits.backends.device.twin import Twin
from qrc_circuits.backends.device.views import Views
from qrc_circuits.backends.ibm import submission
from qrc_circuits.backends.ibm.budget import Budget
from qrc_circuits.backends.ibm.folder import NewRun, RunFolder
from qrc_circuits.backends.ibm.options import RuntimeOptions
from qrc_circuits.backends.ibm.priced import DeviceRunner
from qrc_circuits.backends.simulation import noise_key
from qrc_circuits.checks import Floats, require_memory
from qrc_circuits.circuits.windows import Windows, draw_windows, reach, without_mixing
from qrc_circuits.execution import DeviceState, Progress, Runner, RunResult, StateLike
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.storage import digest


class RuntimeRunner(DeviceRunner):
    """A model that a device replays. Its state is the recent inputs.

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
        super().__init__(backend, program.model, reach(program.model, program.window), home)
        self.program, self.observables = program, list(program.views.observables.names)
        self.window, self._repeat = program.window, repeat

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
        return self._for_export(replay.bound_circuits())

    def device_seconds(self, inputs: ArrayLike, state: StateLike = None) -> float:
        """The price of a run, by IBM's formula."""
        return total_seconds(self.costs.split(self.windows(inputs, state), self.backend.limits))

    def _one_step_seconds(self) -> float:
        return job_price(self.program.draws * float(self.costs.seconds(self.window)))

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
            path = self._path(self._home, values, start)
            features, std_errors = self._on_real_device(path, replay)
        else:
            features, std_errors = self._on_this_machine(replay, start.steps)
        if progress:
            progress(len(values))
        return RunResult(features, std_errors, self._end(start, values))

    def _path(self, home: Path, inputs: ArrayLike, start: DeviceState) -> Path:
        windows = self.windows(inputs, start)
        name = digest([start.steps, windows.values, windows.lengths])
        first, own = home / name, home / f"{name}-{self._repeat}"
        if not self._repeat or (RunFolder.exists(first) and RunFolder(first).serves_every_copy):
            return first
        return own

    def _on_real_device(self, path: Path, replay: Replay) -> tuple[Floats, Floats]:
        def make_run() -> NewRun:
            return NewRun([replay], self.costs.split(replay.windows, self.backend.limits))

        budget = self._budget() or Budget.default()
        measured = submission.complete(path, make_run, self._device, budget).measured(0)
        return measured.features, measured.std_errors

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
        return self.program.estimate(counts)

    def _simulation(self, model: ReservoirModel) -> Runner:
        """A runner of the Paulis: the best patch's twin if it is quick, or else without noise."""
        best, device = self.program.patches[:1], self._device
        paulis = self.program.views.observables.paulis
        if diagnostics.has_quick_twin(model, best[0], device):
            error = self.backend.reset_error
            return Twin(model, Views(model, paulis), device, best, CircuitKernel, reset_error=error)
        return diagnostics.noiseless_runner(model, paulis, self.backend.trotter_steps)
