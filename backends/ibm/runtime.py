"""The backend for IBM devices, on the Runtime Sampler."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.backends.device import diagnostics
from qrc_circuits.backends.device.layout import Patch, lay_out
from qrc_circuits.backends.device.program import Program
from qrc_circuits.backends.device.streaming.building import build_stream, check_bank
from qrc_circuits.backends.device.streaming.program import StreamProgram
from qrc_circuits.backends.device.views import Views
from qrc_circuits.backends.fused import FusedBackend
from qrc_circuits.backends.ibm.folder import RESTORE, locked
from qrc_circuits.backends.ibm.options import RuntimeOptions
from qrc_circuits.backends.ibm.runner import RuntimeRunner
from qrc_circuits.backends.ibm.stream_runner import StreamRunner
from qrc_circuits.backends.simulation import RESET_ERROR
from qrc_circuits.circuits.windows import flip_probabilities, has_paths, stage_using
from qrc_circuits.execution import Capabilities
from qrc_circuits.physics.model import ReservoirModel, check_model
from qrc_circuits.physics.observables import Observables
from qrc_circuits.storage import digest, reading

_TWIRLS = 16
# Part of the name by which paid runs are found, so it must never change.
_NAMING = 1

_Program = TypeVar("_Program", Program, StreamProgram)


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
    reset_error, measurement_dephasing
        On a fake device, the chance that a reset leaves its qubit in |1⟩, and the share of its
        coherence that a streaming qubit loses whenever a neighbour is measured or reset.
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
        calibrated = self.device.is_real or self.device.is_calibrated
        streams = self.protocol == "stream"
        twin = FusedBackend(
            self.trotter_steps,
            shots=self.shots,
            seed=self.seed,
            device=self.device if calibrated else None,
            noise_model=None if calibrated else self.device.noise_model,
            reset_error=self.reset_error if calibrated else RESET_ERROR,
        )
        if streams and calibrated:
            twin = replace(
                twin, protocol="stream", measurement_dephasing=self.measurement_dephasing
            )
        return Capabilities(spends=True, packs=streams, stand_in=twin)

    def compile(
        self, model: ReservoirModel, observables: Observables = "two-body"
    ) -> RuntimeRunner | StreamRunner:
        """Choose the qubits and the window or washout, and transpile the step."""
        if self.protocol == "stream":
            return self.compile_bank([model], observables)
        check_model(model)
        labels = list(model.check_observables(observables))
        program, home = self._kept(
            model.to_dict(), labels, lambda: self.build(model, labels), Program.load
        )
        return RuntimeRunner(self, program, home)

    def compile_bank(
        self, models: Sequence[ReservoirModel], observables: Observables = "two-body"
    ) -> StreamRunner:
        """Pack different reservoirs side by side into one streamed circuit."""
        if self.protocol != "stream":
            raise ValueError("Only a stream packs a bank into one circuit; give protocol='stream'.")
        labels = check_bank(models, observables)
        program, home = self._kept(
            [model.to_dict() for model in models],
            labels,
            lambda: build_stream(self, models, labels),
            StreamProgram.load,
        )
        return StreamRunner(self, program, home)

    def device_seconds(
        self, models: Sequence[ReservoirModel], observables: Observables, inputs: ArrayLike
    ) -> float:
        """The price of running a bank on ``inputs``. Nothing is sent or stored."""
        if self.protocol == "stream":
            return StreamRunner(self, build_stream(self, models, observables)).device_seconds(
                inputs
            )
        runners = (RuntimeRunner(self, self.build(model, observables)) for model in models)
        return sum(runner.device_seconds(inputs) for runner in runners)

    def _kept(
        self,
        models: object,
        labels: object,
        build: Callable[[], _Program],
        load: Callable[[Path], _Program],
    ) -> tuple[_Program, Path | None]:
        """A program and, on a real device, the folder that keeps it and its runs."""
        if not self.device.is_real:
            return build(), None
        # A readout fits only the qubits that it was trained on, whatever later calibrations say.
        home = Path(self.folder) / digest([_NAMING, models, labels, self.settings()])
        with locked(home):
            if not (home / "program.json").exists():
                build().save(home / "program")
            with reading(home / "program", RESTORE):
                return load(home / "program"), home

    def build(self, model: ReservoirModel, observables: Observables) -> Program:
        """The replay program that the device's present calibration calls for. Nothing is stored."""
        diagnostics.require_driven(model)
        self.device.refresh()
        views = Views(model, observables)
        paulis = self.depolarizing == "paulis" and len(flip_probabilities(model)) > 0
        patches = self._patches(model, views, paulis)
        draws = int(max(2, min(self.draws, self.shots))) if has_paths(model) or paulis else 1
        twirls = math.ceil(min(_TWIRLS, self.shots) / draws) if self.twirling else 1
        program = Program(
            model=model,
            observables=list(views.observables),
            bases=views.bases,
            patches=patches,
            width=self.device.target.num_qubits if self.device.is_chip else len(patches[0].qubits),
            one_qubit_gates=self.device.one_qubit_gates,
            window=int(self.window or 0),
            draws=draws,
            twirls=twirls,
            shots_per_twirl=math.ceil(self.shots / (draws * twirls)),
            paulis=paulis,
            twirling=self.twirling,
            mitigate_readout=bool(self.mitigate_readout),
        )
        if self.window:
            return program
        errors = RuntimeRunner(self, program).truncation_errors(diagnostics.MAX_AUTO_WINDOW)
        window = diagnostics.choose_window(errors, self.shots)
        if errors[window - 1] > 1 / math.sqrt(self.shots):
            warnings.warn(
                f"The reservoir has not forgotten its start after {window} steps: that window errs "
                f"by {errors[window - 1]:.2g}, more than the shot noise. Give a longer window, or "
                "more damping.",
                stacklevel=3,
            )
        return replace(program, window=window)

    def _patches(self, model: ReservoirModel, views: Views, paulis: bool) -> list[Patch]:
        if self.twirling and (stage := stage_using(model, "measure")):
            raise ValueError(
                f"IBM's twirling cannot pass the measurement in {stage}. Leave twirling off."
            )
        if self.twirling and not {"rz", "sx"} <= set(self.device.gates):
            raise ValueError(
                f"Twirling adds rz and sx gates, which {self.device.name} lacks. Leave it off."
            )
        patches = lay_out(
            model,
            self.device,
            self.trotter_steps,
            views,
            paulis=paulis,
            decoupling=bool(self.decoupling),
        )
        if not self.twirling:
            return list(patches)
        # Twirling flips the qubit before half of the measurements.
        return [replace(p, readout_errors=p.readout_errors @ np.full((2, 2), 0.5)) for p in patches]
