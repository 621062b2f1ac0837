"""How a device is to run reservoirs, whoever made it and whether or not it is paid for."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from qrc_circuits.backends.device.assumptions import MEASUREMENT_DEPHASING, Assumptions
from qrc_circuits.checks import one_of, real_number, whole_number
from qrc_circuits.circuits.trotter import MAX_TROTTER_STEPS

MAX_WINDOW = 1000
MAX_DEVICE_SHOTS = 10**9
CIRCUIT_STEPS, MAX_CIRCUIT_STEPS = 600, 100_000

LAYOUT = 2
"""The version of the rules that route and place a stream. A saved readout fits only the qubits that
it was trained on, so rules that move them need a new version."""

OWN_OPTIONS = {
    "replay": ("window", "depolarizing", "twirling"),
    "stream": ("washout", "circuit_steps", "measurement_dephasing"),
}
"""The options that only one protocol takes."""

PROTOCOL_NAMES = ("replay", "stream")


def check_products(products: object, protocol: str) -> None:
    """Refuse to take products of outcomes without a stream."""
    one_of("products", products, (True, False))
    if products and protocol != "stream":
        raise ValueError(
            "products has no effect on the replay protocol. Leave it out, or use protocol='stream'."
        )


@dataclass(frozen=True)
class DeviceOptions:
    """Checked options. ``RuntimeBackend`` describes them.

    ``device`` is a ``Device``, and ``limits`` has its vendor's limit on each of ``Costs.loads``.
    """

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
    rep_delay: float | None = None
    limits: Any = None
    reset_error: float | None = None
    measurement_dephasing: float = MEASUREMENT_DEPHASING
    miscalibration: float = 1.0
    gate_by_gate: bool | None = None
    products: bool = False
    layout: int = LAYOUT

    def __post_init__(self) -> None:
        whole_number("shots", self.shots, 1, MAX_DEVICE_SHOTS)
        whole_number("trotter_steps", self.trotter_steps, 1, MAX_TROTTER_STEPS)
        whole_number("layout", self.layout, 1, LAYOUT)
        whole_number("draws", self.draws, 2, 100_000)
        if self.window is not None:
            whole_number("window", self.window, 1, MAX_WINDOW)
        if self.rep_delay is not None:
            real_number("rep_delay", self.rep_delay, 0)
        if self.seed is not None:
            whole_number("seed", self.seed, 0)
        one_of("depolarizing", self.depolarizing, ("helpers", "paulis"))
        one_of("twirling", self.twirling, (None, "measure", "gates"))
        one_of("protocol", self.protocol, PROTOCOL_NAMES)
        check_products(self.products, self.protocol)
        whole_number("circuit_steps", self.circuit_steps, 2, MAX_CIRCUIT_STEPS)
        if self.washout is not None:
            name = f"With circuits of {self.circuit_steps:,} steps (circuit_steps), the washout"
            whole_number(name, self.washout, 1, self.circuit_steps - 1)
        Assumptions.of(vars(self))
        for protocol, names in OWN_OPTIONS.items():
            for name in names:
                is_set = getattr(self, name) != getattr(DeviceOptions, name)
                if is_set and protocol != self.protocol:
                    raise ValueError(
                        f"{name} has no effect on the {self.protocol} protocol. Leave it out, or "
                        f"use protocol={protocol!r} (--protocol {protocol})."
                    )
        if self.decoupling and self.twirling == "gates":
            raise ValueError(
                "Gate twirling reschedules the step, which would undo the decoupling. Use one of "
                "the two, or twirling='measure'."
            )

    @property
    def assumptions(self) -> Assumptions:
        """The noise that its twin assumes."""
        return Assumptions.of(vars(self))

    def count_draws(self, is_sampled: bool) -> int:
        """The draws of each time point: at least two with a shot each, if anything is sampled."""
        return int(max(2, min(self.draws, self.shots))) if is_sampled else 1
