"""The options of ``RuntimeBackend``: those of any device, and those of paying for its time."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from qrc_circuits.backends.device.options import DeviceOptions
from qrc_circuits.backends.ibm.budget import Budget
from qrc_circuits.backends.ibm.devices import as_device
from qrc_circuits.backends.ibm.jobs import JobLimits


@dataclass(frozen=True, kw_only=True)
class RuntimeOptions(DeviceOptions):
    """Checked options. ``RuntimeBackend`` describes them."""

    budget: float | Budget | None = None
    allow_weak_signal: bool = False
    folder: str | os.PathLike[str] = "qrc-output/device-jobs"
    limits: JobLimits = field(default_factory=JobLimits)

    def __post_init__(self) -> None:
        super().__post_init__()
        # These are settled once, so that copies of the backend share them.
        vars(self).update(device=as_device(self.device), folder=Path(self.folder).absolute())
        if not isinstance(self.budget, Budget | None):
            vars(self).update(budget=Budget.of(self.budget))

    def settings(self) -> dict[str, Any]:
        """The options that decide what is sent and how it is read, as plain data.

        Paid runs are found by them, so a new option belongs here only where it is set.
        """
        names = ["shots", "window", "trotter_steps", "draws", "depolarizing", "twirling"]
        names += ["mitigate_readout", "decoupling"]
        if self.protocol == "stream":
            names += ["protocol", "washout", "circuit_steps"]
        chosen = {"device": self.device.name} | {name: getattr(self, name) for name in names}
        if self.products:
            chosen["products"] = True
        if self.rep_delay is not None:
            chosen["rep_delay"] = float(self.rep_delay)
        if self.protocol == "replay" and self.decoupling is None:
            chosen["decoupling"] = False
        return chosen
