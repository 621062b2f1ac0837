"""The options of ``RuntimeBackend``, which its runners read too."""

import os
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

from qrc_circuits.backends.device.program import TWIRLINGS
from qrc_circuits.backends.ibm.budget import Budget
from qrc_circuits.backends.ibm.devices import as_device
from qrc_circuits.backends.ibm.jobs import JobLimits
from qrc_circuits.backends.simulation import (
    MEASUREMENT_DEPHASING,
    PROTOCOL_NAMES,
    RESET_ERROR,
    Assumptions,
)
from qrc_circuits.checks import one_of, whole_number
from qrc_circuits.circuits.trotter import MAX_TROTTER_STEPS

MAX_WINDOW = 1000
MAX_DEVICE_SHOTS = 10**9
CIRCUIT_STEPS, MAX_CIRCUIT_STEPS = 600, 100_000

OWN_OPTIONS = {
    "replay": ("window", "depolarizing", "twirling"),
    "stream": ("washout", "circuit_steps", "measurement_dephasing"),
}
"""The options that only one protocol takes."""


@dataclass(frozen=True)
class RuntimeOptions:
    """Checked options. ``RuntimeBackend`` describes them."""

    device: Any
    shots: int = 4096
    window: int | None = None
    trotter_steps: int = 1
    seed: int | None = None
    _: KW_ONLY
    protocol: str = "replay"
    washout: int | None = None
    circuit_steps: int = CIRCUIT_STEPS
    draws: int = 16
    depolarizing: str = "helpers"
    mitigate_readout: bool = False
    twirling: str | None = None
    decoupling: bool | None = None
    budget: float | Budget | None = None
    allow_weak_signal: bool = False
    folder: str | os.PathLike[str] = "qrc-output/device-jobs"
    limits: JobLimits = field(default_factory=JobLimits)
    reset_error: float = RESET_ERROR
    measurement_dephasing: float = MEASUREMENT_DEPHASING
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
        one_of("protocol", self.protocol, PROTOCOL_NAMES)
        whole_number("circuit_steps", self.circuit_steps, 2, MAX_CIRCUIT_STEPS)
        if self.washout is not None:
            name = f"With circuits of {self.circuit_steps:,} steps (circuit_steps), the washout"
            whole_number(name, self.washout, 1, self.circuit_steps - 1)
        Assumptions(self.reset_error, self.measurement_dephasing)
        for protocol, names in OWN_OPTIONS.items():
            for name in names if protocol != self.protocol else ():
                if getattr(self, name) != getattr(RuntimeOptions, name):
                    raise ValueError(
                        f"{name} has no effect on the {self.protocol} protocol. Leave it out, or "
                        f"use protocol={protocol!r} (--protocol {protocol})."
                    )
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
    def assumptions(self) -> Assumptions:
        """The noise that its twin assumes."""
        return Assumptions(self.reset_error, self.measurement_dephasing)

    def settings(self) -> dict[str, Any]:
        """The options that decide what is sent and how it is read, as plain data."""
        names = ["shots", "window", "trotter_steps", "draws", "depolarizing", "twirling"]
        names += ["mitigate_readout", "decoupling"]
        if self.protocol == "stream":
            names += ["protocol", "washout", "circuit_steps"]
        chosen = {"device": self.device.name} | {name: getattr(self, name) for name in names}
        if self.protocol == "replay" and self.decoupling is None:
            chosen["decoupling"] = False
        return chosen
