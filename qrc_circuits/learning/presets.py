"""Named reservoirs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from qrc_circuits.checks import one_of


@dataclass(frozen=True)
class Preset:
    """A named reservoir and how it is meant to be run.

    Attributes
    ----------
    settings
        What differs from the defaults of ``ReservoirSettings``.
    trotter_steps
        The slices of a preset whose circuit is its model. For the others, a simulator chooses.
    device_steps
        The slices of those others on a device or its twin. It is also in the keys of a sweep's
        exact rows, so it must not change.
    points
        How many points of a built-in data set the commands use, if not their usual number.
    protocol, shots
        How a device or its twin reads a preset that is made to stream, unless they are given.
    products
        Whether the readout of a planned stream also takes products of outcomes one step apart.
    """

    settings: Mapping[str, Any]
    trotter_steps: int | None = None
    device_steps: int = 4
    points: int | None = None
    protocol: str | None = None
    shots: int | None = None
    products: bool = False


_PAPER = {"n_reservoirs": 1, "field": 1.0, "damping_rate": 0.1}
# scripts/tune_hardware.py tuned these for one slice, on the twin of fake_kingston.
_HARDWARE = {
    "n_reservoirs": 1,
    "n_qubits": 3,
    "graph": "chain",
    "dt": 1.0,
    "memory_channel": "damping",
}

# Four qubits in a line hold a pair and its helpers, so 28 pairs fit side by side on a Heron chip.
_STREAM = {
    "n_reservoirs": 28,
    "n_qubits": 2,
    "graph": "chain",
    "dt": 1.0,
    "memory": "none",
    "field_spread": 1.0,
    "input_spread": 1.0,
    "varied_bases": True,
    "observables": "x-pairs",
}


def _streamed(shots: int, products: bool = False, **tuned: Any) -> Preset:
    return Preset(
        _STREAM | tuned, 1, points=1000, protocol="stream", shots=shots, products=products
    )


PRESETS = {
    "default": Preset({}),
    "small": Preset({"n_reservoirs": 1}, points=2200),
    "paper-embedded": Preset(
        _PAPER
        | {
            "n_qubits": 4,
            "dt": 0.5,
            "swap_angle": math.pi / 4,
            "memory_strength": 0.5,
            "memory_channel": "depolarizing",
        }
    ),
    # A step of Δt = 10 needs many slices before the circuit is close to the model.
    "paper-residual": Preset(
        _PAPER | {"dt": 10.0, "memory": "residual", "residual_weight": 0.1, "observables": "z"},
        device_steps=128,
    ),
    # Only the memory qubits are damped, so the step fits a heavy-hex chip without a swap.
    "hardware": Preset(
        _HARDWARE
        | {
            "field": 0.78,
            "coupling_scale": 2.19,
            "damping_rate": 0.0,
            "swap_angle": 0.49,
            "memory_strength": 0.86,
        },
        trotter_steps=1,
        points=1000,
    ),
    "hardware-residual": Preset(
        _HARDWARE
        | {
            "field": 0.95,
            "coupling_scale": 2.11,
            "damping_rate": 1.35,
            "memory": "residual",
            "residual_weight": 0.1,
            "residual_delay": 25,
        },
        trotter_steps=1,
        points=1000,
    ),
    "stream": _streamed(
        9000,
        products=True,
        field=0.55,
        coupling_scale=0.76,
        damping_rate=0.88,
        input_weight=6.8,
        input_offset=-0.6,
    ),
    "stream-memory": _streamed(
        3000,
        field=0.76,
        coupling_scale=0.26,
        damping_rate=0.14,
        input_weight=0.42,
        input_offset=-0.21,
    ),
    "stream-residual": _streamed(
        880,
        field=0.5,
        coupling_scale=0.2,
        damping_rate=1.0,
        input_weight=1.0,
        input_offset=-0.5,
        memory="residual",
        residual_weight=0.1,
        residual_delay=100,
    ),
}


def get_preset(name: str) -> Preset:
    """Look up a preset by name."""
    if name in ("tailored", "chip"):
        raise ValueError(
            f"The {name} preset belongs to plan and submit. Here, give model=plan.models, or "
            "the models of qrc.tailor."
        )
    one_of("preset", name, PRESETS)
    return PRESETS[name]
