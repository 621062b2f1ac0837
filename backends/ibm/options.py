"""The options of ``RuntimeBackend``, which its runners read too."""

import os
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

from qrc_circuits.backends.ibm.budget import Budget
from qrc_circuits.backends.ibm.device import as_device
from qrc_circuits.backends.ibm.jobs import JobLimits
from qrc_circuits.backends.ibm.program import TWIRLINGS
from qrc_circuits.backends.simulation import RESET_ERROR
from qrc_circuits.checks import one_of, real_number, whole_number
from qrc_circuits.circuits.trotter import MAX_TROTTER_STEPS

MAX_WINDOW = 1000
MAX_DEVICE_SHOTS = 10**9


@dataclass(frozen=True)
class RuntimeOptions:
    """Checked options. ``RuntimeBackend`` describes them."""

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

    def settings(self) -> dict[str, Any]:
        """The options that decide what is sent and how it is read, as plain data."""
        names = ["shots", "window", "trotter_steps", "draws", "depolarizing", "twirling"]
        names += ["mitigate_readout", "decoupling"]
        return {"device": self.device.name} | {name: getattr(self, name) for name in names}
