"""The noise that no calibration lists, which a device's twin must assume.

Some of it is random in every shot: resets that fail, and dephasing beside a measurement. The rest
is *miscalibration*: each qubit's frequency and each gate's angle are a little off, by the same
amount in every shot. Nobody knows those amounts beforehand, so the twin draws them, and whatever is
fitted to the twin should see only the ``known`` part.

``scripts/repetition_code.py`` holds these assumptions to a real device's data.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from qrc_circuits.backends.device import instructions
from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.checks import real_number

MEASUREMENT_DEPHASING = 0.01

OPTIONS = ("reset_error", "measurement_dephasing", "miscalibration")
"""The assumptions that a user can change."""

# The spread of the detunings, in radians per median T2. A calibration measures T2 with an echo,
# which hides slow changes of frequency. Those dephase a transmon a few times faster.
_DETUNING = 4.0
# The spread of a gate's relative over-rotation, over the root of its listed error. This makes the
# coherent error a tenth of the listed one for SX, and about 0.4 of it for X and CZ.
_OVER_ROTATION = 0.5


@dataclass(frozen=True)
class Assumptions:
    """What a twin adds to the calibration.

    Attributes
    ----------
    reset_error
        The chance that a reset leaves |1⟩. A reset measures its qubit and flips it if it read 1,
        so by default that is the chance that this measurement misreads.
    measurement_dephasing
        The share of its coherence that a streaming qubit loses whenever a neighbour on the chip is
        measured or reset.
    miscalibration, draw
        A factor on the detunings and over-rotations, and the seed that they are drawn from.
    factor
        A factor on all of this noise.
    """

    reset_error: float | None = None
    measurement_dephasing: float = MEASUREMENT_DEPHASING
    miscalibration: float = 1.0
    draw: int = 0
    factor: float = 1.0

    def __post_init__(self) -> None:
        if self.reset_error is not None:
            real_number("reset_error", self.reset_error, 0, 1)
        real_number("measurement_dephasing", self.measurement_dephasing, 0, 1)
        real_number("miscalibration", self.miscalibration, 0, 100)

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Assumptions":
        """Those among a backend's options or a run's notes."""
        return cls(**{name: options[name] for name in OPTIONS})

    @property
    def options(self) -> dict[str, Any]:
        """The inverse of ``of``."""
        return {name: getattr(self, name) for name in OPTIONS}

    @property
    def known(self) -> "Assumptions":
        """The same without miscalibration."""
        return replace(self, miscalibration=0.0)

    @property
    def tripled(self) -> "Assumptions":
        """Three times as much of everything."""
        return replace(self, factor=3 * self.factor)

    @property
    def coherence_kept(self) -> float:
        """The share that comes through one measurement or reset of a neighbour."""
        return max(0.0, 1 - self.factor * self.measurement_dephasing)

    def reset_failure(self, device: Device, name: str, qubit: int) -> float:
        """The chance that the instruction ``name``, which resets ``qubit``, leaves it in |1⟩."""
        chance = self.reset_error
        if chance is None:
            chance = instructions.misreading(device, name, qubit).mean()
        return min(1.0, self.factor * chance)

    def detuning(self, device: Device, qubit: int) -> float:
        """How fast a waiting qubit turns about Z, in radians per second."""
        return self._offset(device, 0, (qubit,)) * _DETUNING / device.median_t2

    def over_rotation(self, device: Device, name: str, qubits: tuple[int, ...]) -> float:
        """The share by which a gate turns too far. The gates of one qubit or pair err alike."""
        spread = _OVER_ROTATION * math.sqrt(device.error(name, qubits))
        return self._offset(device, 1, qubits) * spread

    def _offset(self, device: Device, kind: int, qubits: tuple[int, ...]) -> float:
        if device.is_simulator:  # whose own noise model is all that there is to know
            return 0.0
        return self.factor * self.miscalibration * _normal(self.draw, kind, *sorted(qubits))


@lru_cache(maxsize=4096)
def _normal(*key: int) -> float:
    return float(np.random.default_rng([len(key), *key]).standard_normal())
