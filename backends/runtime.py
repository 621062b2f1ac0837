"""The backend for IBM devices, on the Runtime Sampler."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from qrc_circuits.backends.device.program import Labels
from qrc_circuits.backends.device.runner import PROTOCOLS, build_program, check_bank
from qrc_circuits.backends.device.wide import AnyWidth
from qrc_circuits.backends.engines.reading import Reading
from qrc_circuits.backends.fused import FusedBackend
from qrc_circuits.backends.ibm.feedback import FeedbackRunner
from qrc_circuits.backends.ibm.folder import RESTORE, locked
from qrc_circuits.backends.ibm.options import RuntimeOptions
from qrc_circuits.backends.ibm.runner import RuntimeRunner
from qrc_circuits.execution import Capabilities
from qrc_circuits.physics.model import ReservoirModel, check_model
from qrc_circuits.physics.observables import Observables, are_bits
from qrc_circuits.storage import digest, reading

# Part of the name by which paid runs are found, so it must never change.
_NAMING = 1


class _StandIn(AnyWidth, FusedBackend):
    """The fused backend, but with a wide twin for a stream of many qubits."""


@dataclass(frozen=True)
class RuntimeBackend(RuntimeOptions):
    """Run on an IBM device, or simulate any other Qiskit backend on this machine.

    Measurement bases run side by side on the chip's best qubits, and so do the reservoirs of a
    streamed bank.

    Parameters
    ----------
    device
        A name such as ``"fake_kingston"`` or ``"ibm_kingston"``, or a Qiskit backend. IBM is first
        contacted by ``compile``, and device time is spent only by ``run``.
    shots
        Shots per measurement basis and time point, rounded up to fill every draw and twirl alike.
    window
        The most steps that a circuit replays. By default it is the shortest whose truncation error
        is under a quarter of the shot noise, and at most 64.
    trotter_steps
        Slices per step.
    seed
        Fixes the sampled paths and Paulis, and the shots of a local device.
    protocol
        ``"stream"`` reads every time point in one long circuit, by measuring what damping hands to
        the helper qubits. ``"replay"`` runs each time point's last ``window`` inputs and then
        measures the reservoir itself, which reads any qubit and costs about fifty times as much.
        ``"outcomes"`` and ``"probabilities"`` are always streamed. Feedback from expectations is
        replayed, with a job for each step.
    products
        Whether a stream's features go on with the products of outcomes one step apart.
    washout, circuit_steps
        A stream is cut into circuits of at most ``circuit_steps``, which overlap by ``washout``.
        By default that is the shortest that errs by under a quarter of the shot noise.
    draws
        Residual paths or sets of Paulis per time point. They share the shots.
    depolarizing
        How a depolarizing channel runs: ``"helpers"``, exactly, with three resets per qubit, or
        ``"paulis"``, on average over the draws, with none.
    mitigate_readout
        Undo the calibrated readout errors.
    twirling
        ``None``, ``"measure"``, or ``"gates"`` for two-qubit gates as well as measurements.
    decoupling
        Put two X pulses in each wait of a reservoir or memory qubit. By default a stream does.
    rep_delay
        Seconds between two shots, within the device's range. By default it is the device's own.
    budget
        Device seconds for this backend and all its copies together. By default a real device draws
        on 60 seconds a day, shared with your other backends, and a local one has no limit.
    allow_weak_signal
        Use a real device even if every feature is below its shot noise.
    folder
        Where a real device's jobs and counts are kept. A run that is repeated is read from there,
        and a model keeps its qubits. Name a new folder to start afresh.
    limits
        The most that a job may hold.
    reset_error, measurement_dephasing, miscalibration
        What a fake device and the twin assume beyond the calibration. See ``CircuitSimulator``.
    layout
        The version of the rules that route and place a stream. See ``CircuitSimulator``.
    gate_by_gate
        On a fake device, whether to simulate each circuit or to draw the counts from its twin. By
        default it simulates each replayed circuit if that takes under about half a minute.

    Examples
    --------
    >>> from qrc_circuits import ising_model
    >>> model = ising_model([[0, 0.7], [0.7, 0]], field=0.4, dt=1.3, damping_rate=0.4)
    >>> runner = RuntimeBackend("fake_manila", shots=256, window=4, seed=0).compile(model, "z")
    >>> runner.run([0.2, 0.9, 0.4]).features.shape
    (3, 2)
    """

    @property
    def capabilities(self) -> Capabilities:
        """What callers may rely on. The device's twin stands in for it."""
        twin = _StandIn(self.trotter_steps, shots=self.shots, seed=self.seed, layout=self.layout)
        if self.products:
            twin = replace(twin, protocol="stream", products=True)
        if self.device.is_real or self.device.is_calibrated:
            assumed = self.assumptions.options
            twin = replace(twin, device=self.device, protocol=self.protocol, **assumed)
        else:
            twin = replace(twin, noise_model=self.device.noise_model)
        return Capabilities(spends=True, packs=self.protocol == "stream", stand_in=twin)

    def reading(self, observables: Observables) -> "RuntimeBackend":
        """Itself or, for a step's own outcomes, a stream with any window as its washout."""
        if self.protocol == "stream" or not are_bits(observables):
            return self
        washout = self.window and max(self.window - 1, 1)
        return replace(self, protocol="stream", window=None, washout=washout)

    def compile(self, model: ReservoirModel, observables: Observables = "two-body") -> Any:
        """Choose the qubits and the window or washout, and transpile the step."""
        if self.reading(observables).protocol == "stream":
            return self.reading(observables).compile_bank([model], observables)
        check_model(model)
        if model.feedback:
            return FeedbackRunner(model, self.compile(model.open_loop, _fed(model, observables)))
        return self._runner([model], list(model.check_observables(observables)), model.to_dict())

    def compile_bank(
        self, models: Sequence[ReservoirModel], observables: Observables = "two-body"
    ) -> RuntimeRunner:
        """Pack different reservoirs side by side into one streamed circuit."""
        if self.protocol != "stream":
            raise ValueError("Only a stream packs a bank into one circuit; give protocol='stream'.")
        labels = check_bank(models, observables)
        return self._runner(models, labels, [model.to_dict() for model in models])

    def unsaved_runners(
        self, models: Sequence[ReservoirModel], observables: Observables, *, products: bool = False
    ) -> list[RuntimeRunner]:
        """The runners to price a bank with: one for a stream, or one for each replayed model.

        They follow the present calibration, and nothing is stored.
        """
        banks = [models] if self.protocol == "stream" else [[model] for model in models]
        programs = (build_program(self, bank, observables) for bank in banks)
        return [
            RuntimeRunner(self, replace(own, products=products or self.products))
            for own in programs
        ]

    def device_seconds(
        self, models: Sequence[ReservoirModel], observables: Observables, inputs: ArrayLike
    ) -> float:
        """The price of running a bank on ``inputs``. Nothing is sent or stored."""
        backend, seconds = self.reading(observables), 0.0
        if backend.protocol == "stream":
            return backend.unsaved_runners(models, observables)[0].device_seconds(inputs)
        for model in models:
            (runner,) = self.unsaved_runners([model.open_loop], _fed(model, observables))
            priced = FeedbackRunner(model, runner) if model.feedback else runner
            seconds += priced.device_seconds(inputs)
        return seconds

    def _runner(
        self, models: Sequence[ReservoirModel], labels: Labels, plain_models: object
    ) -> RuntimeRunner:
        """On a real device, a folder that is named after the arguments keeps the program."""
        if not self.device.is_real:
            return RuntimeRunner(self, build_program(self, models, labels))
        # A readout fits only the qubits that it was trained on, whatever later calibrations say.
        home = Path(self.folder) / digest([_NAMING, plain_models, labels, self.settings()])
        with locked(home):
            if not (home / "program.json").exists():
                build_program(self, models, labels).save(home / "program")
            with reading(home / "program", RESTORE):
                program = PROTOCOLS[self.protocol].program_class.load(home / "program")
        return RuntimeRunner(self, program, home)


def _fed(model: ReservoirModel, observables: Observables) -> Labels:
    """The observables, and then any that the model feeds back."""
    return list(Reading.of(model, model.check_observables(observables)).with_feedback)
