"""Compiling a bank for a device, and running it on this machine, by either protocol."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from qiskit import QuantumCircuit

from qrc_circuits.backends.device import diagnostics
from qrc_circuits.backends.device.diagnostics import NotSimulatedError, Signal
from qrc_circuits.backends.device.options import DeviceOptions
from qrc_circuits.backends.device.price import Costs, Job, total_seconds
from qrc_circuits.backends.device.program import Labels, Program
from qrc_circuits.backends.device.replay import Replay
from qrc_circuits.backends.device.stream import Stream
from qrc_circuits.backends.device.twin import Twin
from qrc_circuits.backends.device.wide import ANY_WIDTH
from qrc_circuits.backends.device.workload import Measured, Workload
from qrc_circuits.backends.engines.dense import StepSimulator
from qrc_circuits.backends.engines.estimation import MAX_PRODUCT_QUBITS
from qrc_circuits.backends.engines.forgetting import steps_to_forget
from qrc_circuits.backends.engines.sampling import hash_pasts
from qrc_circuits.backends.engines.simulation import noise_key
from qrc_circuits.backends.tensor.network import BondError
from qrc_circuits.checks import Floats
from qrc_circuits.circuits.conditions import with_if_tests
from qrc_circuits.circuits.step import step_circuit
from qrc_circuits.circuits.trotter import ProductFormula
from qrc_circuits.execution import DeviceState, Progress, RunResult, StateLike
from qrc_circuits.physics.model import ReservoirModel, check_model
from qrc_circuits.physics.observables import Observables

_SIGNAL_STEPS, _QUICK = 300, 5.0  # and the seconds that a stream's twin may take for them

PROTOCOLS: dict[str, type[Workload]] = {"replay": Replay, "stream": Stream}


def check_bank(models: Sequence[ReservoirModel], observables: Observables) -> Labels:
    """Refuse anything but models, and return their observables as plain data."""
    if not isinstance(models, Sequence) or not models:
        raise ValueError(f"models must be a list of at least one model; got {models!r}.")
    for model in models:
        check_model(model)
    checked = models[0].check_observables(observables)
    # A name stands for each reservoir's own Paulis, whatever its size.
    return observables if isinstance(observables, str) else list(checked)


def build_program(
    options: DeviceOptions, models: Sequence[ReservoirModel], observables: Observables
) -> Program:
    """The program that the device's present calibration calls for. Nothing is stored.

    Unless it is given, the washout is the shortest after which every reservoir errs by under a
    quarter of the shot noise.
    """
    labels = check_bank(models, observables)
    if not all(step_circuit(model, 1).num_parameters for model in models):
        raise ValueError(
            "No input drives this model, so every time point would run the same circuit. Give "
            "it a stage that takes the input, or a field and input weights that are not zero."
        )
    options.device.refresh()
    options.device.require_rep_delay(options.rep_delay)
    program = PROTOCOLS[options.protocol].program_class.lay_out(options, models, labels)
    if options.products and not (program := replace(program, products=True)).product_names:
        raise ValueError(
            f"Products are taken of reservoirs with one Read and at most {MAX_PRODUCT_QUBITS} "
            "outcomes a step, and this bank has none. Leave products out."
        )
    if options.window:  # which is taken at its word, as its twin can take seconds
        return program
    try:
        errors = diagnostics.truncation_errors(program, options)
    except NotSimulatedError as error:
        if options.washout:
            return program
        name = program.length_option
        raise ValueError(f"Choosing a {name} takes {error}, or give a {name} (--{name}).") from None
    steps = steps_to_forget(errors, diagnostics.allowed_error(program))
    washout = options.washout or max(steps - 1, int(program.streams))
    return replace(program, washout=washout, truncation_error=float(errors[washout]))


class DeviceRunner(ABC):
    """A program, ready to be run. A state is the recent inputs.

    Attributes
    ----------
    backend, program
        The options, and the patches with their circuits.
    model, observables
        The first reservoir of the bank, and the names of its observables.
    twin
        The simulation of the patches, on the engine of ``simulator``.
    """

    def __init__(
        self, backend: DeviceOptions, program: Program, simulator: StepSimulator = ANY_WIDTH
    ) -> None:
        self.backend, self.program, self.model = backend, program, program.models[0]
        self.observables = list(self.model.check_observables(program.observables).names)
        self.formula = ProductFormula(backend.trotter_steps)
        self.protocol = PROTOCOLS[backend.protocol]
        self.twin = Twin(program, backend.device, backend.assumptions, simulator)

    @property
    def circuit(self) -> QuantumCircuit:
        """The first patch's step, in the device's gates."""
        return with_if_tests(self.program.patches[0].step)

    @property
    def estimated_error(self) -> float | None:
        """That of the twin's latest features over their spread, if it is a tensor network."""
        return self.twin.estimated_error

    @cached_property
    def costs(self) -> Costs:
        """What one step takes."""
        return self.program.costs(self.backend.device)

    @cached_property
    def truncation_error(self) -> float | None:
        """The washout's error in the worst Pauli for uniform inputs, if it can be simulated."""
        if self.program.truncation_error is None:
            with suppress(NotSimulatedError):
                return float(diagnostics.truncation_errors(self.program, self.backend)[-1])
        return self.program.truncation_error

    def workload(self, inputs: ArrayLike, state: StateLike = None) -> Workload:
        """The program with the inputs of a run."""
        values, start = self.model.check_inputs(inputs), self._start(state)
        for model in self.program.models[1:]:
            model.check_inputs(values)
        # Without a seed the paths are still fixed, or a paid run could not be recognised.
        seed, pasts = self.backend.seed or 0, hash_pasts(start, values)
        return self.protocol.of(
            self.program, start.data, values, seed, first_step=start.steps, pasts=pasts
        )

    def jobs(self, workload: Workload, number: int = 0) -> list[Job]:
        """The priced jobs of workload ``number`` of a run, with any trial job first."""
        return workload.split(self.costs, vars(self.backend.limits), number)

    def device_seconds(self, inputs: ArrayLike, state: StateLike = None) -> float:
        """The price of a run."""
        return total_seconds(self.jobs(self.workload(inputs, state)))

    def circuits(self, inputs: ArrayLike, state: StateLike = None) -> list[QuantumCircuit]:
        """The circuits that a run would send after any trial job, with their values bound.

        Nothing is sent, and twirling is added only on sending. Each circuit's ``metadata`` give its
        ``shots`` and describe its ``registers``.

        Replayed circuits come in order of their ``point`` and ``draw``, and each register has a
        ``read`` and a ``basis``. A stream's has its ``reservoir`` and ``basis``, the time point of
        each step (``points``, −1 if it is not read), the ``bits_per_step``, and the ``taps`` that
        turn those bits into Paulis.
        """
        workload = self.workload(inputs, state)
        workload.validate(self.backend.device)
        circuits = workload.bound_circuits([job for job in self.jobs(workload) if not job.trial])
        if "delay" not in self.backend.device.target:
            for circuit in circuits:
                circuit.data = [op for op in circuit.data if op.name != "delay"]
        return circuits

    def signal(self, inputs: ArrayLike) -> Signal:
        """How the simulated features of the whole bank compare with their shot noise.

        A stream's come from its twin if that is quick, or so wide that nothing else would do.
        """
        values = diagnostics.signal_inputs(self.model, self.model.check_inputs(inputs))
        program, twin = self.program, self.twin
        has_twin = program.streams and twin.device.is_calibrated
        if not ((has_twin and twin.stream_seconds(_SIGNAL_STEPS) < _QUICK) or twin.is_wide):
            return diagnostics.simulated_signal(program, self.backend, values)
        values = values[:_SIGNAL_STEPS]
        try:
            at = self._continued(values).predict(twin, [Job(0, 0, len(values))], [0])
        except BondError as error:
            raise NotSimulatedError(f"a twin, which reports: {error} Change the model") from None
        observed = np.s_[:, : -len(program.product_names) or None]  # without any products
        variances = np.mean(at(program.shots, 0).std_errors[observed] ** 2, axis=0)
        return Signal.of(at(math.inf, 0).features[observed], variances, program.shots)

    def run(
        self, inputs: ArrayLike, state: StateLike = None, *, progress: Progress | None = None
    ) -> RunResult:
        """Drive the reservoirs with ``inputs``. A bank's features stand side by side.

        Any products of outcomes follow them. A run that is continued washes out again on the inputs
        before it, and differs from a whole one by shot noise and at most the truncation error.
        """
        values, start = self.model.check_inputs(inputs), self._start(state)
        workload = self.workload(values, start)
        self.warn_of_truncation(workload)
        measured = self._measure(workload, values, start)
        measured.warn_of_drifts()
        if progress:
            progress(len(values) * len(self.program.models))
        seen = np.vstack([start.data, values])
        recent = seen[max(0, len(seen) - self.program.reach) :]
        past = workload.pasts[-1] if workload.pasts else None
        end = DeviceState(self.model, recent, start.steps + len(values), past)
        return RunResult(measured.features, measured.std_errors, end)

    def warn_of_truncation(self, workload: Workload) -> None:
        """Warn if some circuit begins within the series, and errs by more than the shot noise."""
        program, error = self.program, self.program.truncation_error or 0
        noise = max(program.least_gain / math.sqrt(program.shots), 1e-3)
        end = workload.first_step + len(workload)
        if error > noise and workload.longest(self.jobs(workload)) < end:
            name = program.length_option
            warnings.warn(
                f"The reservoir has not forgotten its start after {getattr(program, name)} steps: "
                f"a circuit that begins within the series errs by {error:.2g}. Give a longer "
                f"{name}, or more damping.",
                stacklevel=3,
            )

    @abstractmethod
    def _measure(self, workload: Workload, inputs: ArrayLike, start: DeviceState) -> Measured:
        """Carry out the run of ``inputs`` from ``start``."""

    def _simulate(self, workload: Workload, jobs: Sequence[Job]) -> Measured:
        """Run every gate on Aer, or else take the twin's prediction with its noise."""
        key, parts = noise_key(self.model, self.backend.seed), []
        if not workload.runs_on_aer(self.twin, self.backend.gate_by_gate):
            return workload.predict(self.twin, jobs, key)(self.program.all_shots, 0)
        for job in (job for job in jobs if not job.trial):
            # Aer takes one seed for a job, so that depends on the inputs up to the job's end.
            own = [*key, workload.first_step + job.start, *workload.pasts[job.stop - 1 : job.stop]]
            parts.append((job, workload.counts_from_aer(self.twin, job, own)))
        return workload.estimate(parts)

    def _continued(self, inputs: Floats) -> Workload:
        """A run that has already washed out, on the same inputs over and over."""
        past = np.resize(inputs, (self.program.reach, inputs.shape[1]))
        return self.protocol.of(self.program, past, inputs, 0, first_step=0)

    def _start(self, state: StateLike) -> DeviceState:
        if state is None:
            return DeviceState(self.model, np.empty((0, self.model.n_inputs)))
        if not isinstance(state, DeviceState):
            raise ValueError(
                "A device starts each circuit from |0…0⟩, so it cannot start from a given quantum "
                "state. Pass the state of an earlier device run, or None."
            )
        state.require_model(self.model)
        if len(state.data) < min(state.steps, self.program.reach):
            raise ValueError(
                "This state holds too few inputs for so long a window or washout. Continue it with "
                "the backend that made it."
            )
        return state


class StreamTwinRunner(DeviceRunner):
    """A stream that is always run on its twin, with the engine and the shots of ``simulator``."""

    def __init__(
        self,
        options: DeviceOptions,
        models: Sequence[ReservoirModel],
        observables: Observables,
        simulator: StepSimulator,
    ) -> None:
        super().__init__(options, build_program(options, models, observables), simulator)

    def jobs(self, workload: Workload, number: int = 0) -> list[Job]:
        """The whole series as one job, which costs nothing."""
        return [Job(number, 0, len(workload))]

    def _measure(self, workload: Workload, inputs: ArrayLike, start: DeviceState) -> Measured:
        key, shots = noise_key(self.model, self.backend.seed), self.twin.simulator.shots
        at = workload.predict(self.twin, self.jobs(workload), key, 1 if shots else 0)
        return at(shots or math.inf, 0)
