"""The backend for IBM devices, on the Runtime Sampler."""

import math
import os
import warnings
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from qrc_circuits.backends.fused import FusedBackend
from qrc_circuits.backends.ibm import diagnostics
from qrc_circuits.backends.ibm.budget import Budget
from qrc_circuits.backends.ibm.device import as_device
from qrc_circuits.backends.ibm.jobs import JobLimits
from qrc_circuits.backends.ibm.layout import lay_out
from qrc_circuits.backends.ibm.program import TWIRLINGS, Program
from qrc_circuits.backends.ibm.runner import RuntimeRunner
from qrc_circuits.backends.ibm.storage import locked, reading
from qrc_circuits.backends.simulation import RESET_ERROR
from qrc_circuits.checks import one_of, real_number, whole_number
from qrc_circuits.circuits.step import step_circuit
from qrc_circuits.circuits.trotter import MAX_TROTTER_STEPS
from qrc_circuits.circuits.windows import flip_probability
from qrc_circuits.execution import Capabilities
from qrc_circuits.physics.bases import measurement_bases
from qrc_circuits.physics.memory import ResidualMemory
from qrc_circuits.physics.model import ReservoirModel, check_model
from qrc_circuits.physics.observables import Observables, pauli_observables
from qrc_circuits.storage import digest

MAX_WINDOW = 1000
MAX_DEVICE_SHOTS = 10**9
_TWIRLS = 16
# Part of the name by which paid runs are found, so it must never change.
_NAMING = 1


@dataclass(frozen=True)
class RuntimeBackend:
    """Run on an IBM device, a fake one or an ``AerSimulator``.

    A measurement ends the reservoir's run, so each time point replays its last ``window`` inputs.
    The measurement bases run side by side on the chip's best qubits.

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
    draws
        Residual paths or sets of Paulis per time point. They share the shots.
    depolarizing
        How memory qubits are depolarized: ``"helpers"``, exactly, with three resets per step, or
        ``"paulis"``, on average over the draws, with none.
    mitigate_readout
        Undo the calibrated readout errors.
    twirling
        ``None``, ``"measure"``, or ``"gates"`` for two-qubit gates as well as measurements.
    decoupling
        Put two X pulses in each wait of a reservoir or memory qubit.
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
    reset_error
        On a fake device, the chance that a reset leaves its qubit in |1⟩.
    gate_by_gate
        On a fake device, whether to simulate each circuit or to draw the counts from its twin. By
        default it simulates each circuit if that takes under about half a minute.

    Examples
    --------
    >>> from qrc_circuits import ising_model
    >>> model = ising_model([[0, 0.7], [0.7, 0]], field=0.4, dt=1.3, damping_rate=0.4)
    >>> runner = RuntimeBackend("fake_manila", shots=256, window=4, seed=0).compile(model, "z")
    >>> runner.run([0.2, 0.9, 0.4]).features.shape
    (3, 2)
    """

    device: Any
    shots: int = 4096
    window: int | None = None
    trotter_steps: int = 1
    seed: int | None = None
    _: KW_ONLY
    draws: int = 16
    depolarizing: str = "helpers"
    mitigate_readout: bool = False
    twirling: str | None = None
    decoupling: bool = False
    budget: float | Budget | None = None
    allow_weak_signal: bool = False
    folder: str | os.PathLike[str] = "qrc-output/device-jobs"
    limits: JobLimits = field(default_factory=JobLimits)
    reset_error: float = RESET_ERROR
    gate_by_gate: bool | None = None

    def __post_init__(self) -> None:
        whole_number("shots", self.shots, 1, MAX_DEVICE_SHOTS)
        whole_number("trotter_steps", self.trotter_steps, 1, MAX_TROTTER_STEPS)
        whole_number("draws", self.draws, 2, 100_000)
        if self.window is not None:
            whole_number("window", self.window, 1, MAX_WINDOW)
        if self.seed is not None:
            whole_number("seed", self.seed, 0)
        one_of("depolarizing", self.depolarizing, ("helpers", "paulis"))
        one_of("twirling", self.twirling, TWIRLINGS)
        real_number("reset_error", self.reset_error, 0, 1)
        if self.decoupling and self.twirling == "gates":
            raise ValueError(
                "Gate twirling reschedules the step, which would undo the decoupling. Use one of "
                "the two, or twirling='measure'."
            )
        # These are settled once, so that copies of the backend share them.
        vars(self).update(device=as_device(self.device), folder=Path(self.folder).absolute())
        if not isinstance(self.budget, Budget | None):
            vars(self).update(budget=Budget.of(self.budget))

    @property
    def capabilities(self) -> Capabilities:
        """What callers may rely on. The device's twin stands in for it."""
        twin = FusedBackend(
            self.trotter_steps,
            shots=self.shots,
            seed=self.seed,
            device=self.device if self.device.is_real or self.device.is_chip else None,
            reset_error=self.reset_error,
        )
        return Capabilities(spends=True, stand_in=twin)

    def compile(
        self, model: ReservoirModel, observables: Observables = "two-body"
    ) -> RuntimeRunner:
        """Choose the qubits and the window, and transpile the step."""
        check_model(model)
        labels = pauli_observables(model.n_qubits, observables)
        if not self.device.is_real:
            return RuntimeRunner(self, self.build(model, labels))
        # A readout fits only the qubits that it was trained on, whatever later calibrations say.
        home = Path(self.folder) / digest([_NAMING, model.to_dict(), labels, self.settings()])
        with locked(home):
            if not (home / "program.json").exists():
                self.build(model, labels).save(home / "program")
            with reading(home / "program"):
                return RuntimeRunner(self, Program.load(home / "program"), home)

    def settings(self) -> dict[str, Any]:
        """The options that decide what is sent and how it is read, as plain data."""
        names = ["shots", "window", "trotter_steps", "draws", "depolarizing", "twirling"]
        names += ["mitigate_readout", "decoupling"]
        return {"device": self.device.name} | {name: getattr(self, name) for name in names}

    def build(self, model: ReservoirModel, observables: list[str]) -> Program:
        """The program that the device's present calibration calls for. Nothing is stored."""
        if not step_circuit(model, 1).num_parameters:
            raise ValueError(
                "No input drives this model, so every time point would run the same circuit. Give "
                "it a field and input weights that are not zero."
            )
        self.device.refresh()
        bases = measurement_bases(observables)
        paulis = self.depolarizing == "paulis" and flip_probability(model) > 0
        patches = lay_out(
            model,
            self.device,
            self.trotter_steps,
            len(bases),
            paulis=paulis,
            decoupling=self.decoupling,
        )
        if self.twirling:  # which flips the qubit before half of the measurements
            means = (patch.readout_errors @ np.full((2, 2), 0.5) for patch in patches)
            patches = tuple(
                replace(p, readout_errors=m) for p, m in zip(patches, means, strict=True)
            )
        memory = model.memory
        paths = isinstance(memory, ResidualMemory) and 0 < memory.weight < 1 < memory.delay
        draws = int(max(2, min(self.draws, self.shots))) if paths or paulis else 1
        twirls = math.ceil(min(_TWIRLS, self.shots) / draws) if self.twirling else 1
        program = Program(
            model=model,
            observables=observables,
            bases=bases,
            patches=patches,
            width=self.device.target.num_qubits if self.device.is_chip else len(patches[0].qubits),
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
