"""What a user asks of a device, and the defaults that complete it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qrc_circuits.backends.device.options import OWN_OPTIONS, check_products
from qrc_circuits.backends.device.price import JOB_OVERHEAD, MAX_JOB_SECONDS
from qrc_circuits.backends.device.runner import check_bank
from qrc_circuits.backends.device.stream_program import can_stream
from qrc_circuits.backends.runtime import RuntimeBackend
from qrc_circuits.checks import real_number
from qrc_circuits.hardware.task import Task
from qrc_circuits.learning.presets import get_preset
from qrc_circuits.learning.resolver import RESERVOIR_KEYS, resolve
from qrc_circuits.learning.settings import MEMORY_OF
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import Observables
from qrc_circuits.storage import digest

DEFAULT_DEVICE, DEFAULT_SHOTS, DEFAULT_SECONDS = "fake_kingston", 1024, 60.0

_OWN_RESERVOIRS = "tailored", "chip"  # the presets that depend on the task or the device
_TAILORED_POINTS = 100  # A shorter series is tailored to only if that is asked for.

_BACKEND_OPTIONS = (
    *(*OWN_OPTIONS["replay"], *OWN_OPTIONS["stream"]),
    *("draws", "mitigate_readout", "decoupling", "allow_weak_signal", "reset_error"),
    *("miscalibration", "rep_delay"),
)
# Under 1% of a qubit leaks in each of their slices, so a stream would show even less than replay.
_REPLAYED_PRESETS = ("paper-embedded", "paper-residual")


@dataclass(frozen=True, eq=False)
class Request:
    """A task, and the reservoirs and the backend for it.

    Attributes
    ----------
    products
        Whether a stream's readout also takes the products of outcomes one step apart.
    seconds
        The price that a stream's shots are to fill, in place of the backend's own shots.
    tailors
        Whether a bank is still to be tailored. Until then, ``models`` are the ``stream`` preset's.
    fills_chip
        The same for the one reservoir of the ``chip`` preset, which follows the calibration.
    is_default
        Whether it names neither a preset nor a price.
    forgetting
        The ``washout`` and ``truncation_error`` that were measured for a tailored bank.
    """

    task: Task
    models: Sequence[ReservoirModel]
    observables: Observables
    backend: RuntimeBackend
    products: bool = False
    seconds: float | None = None
    tailors: bool = False
    is_default: bool = False
    fills_chip: bool = False
    forgetting: Mapping[str, Any] | None = None

    @classmethod
    def from_preset(cls, task: Task, preset: str | None, changes: Mapping[str, Any]) -> "Request":
        """Draw a preset's reservoirs from the backend's seed, as an estimator with it would."""
        backend, asked = changes.get("backend"), _asked_protocol(changes)
        named, own = preset, {"products": None, "seconds": None}
        if preset in (None, *_OWN_RESERVOIRS):
            preset = _default_preset(asked, changes)
        if isinstance(backend, RuntimeBackend):
            setup = resolve(preset, changes, own)
        elif backend in (None, "ibm"):
            defaults = {name: getattr(RuntimeBackend, name) for name in _BACKEND_OPTIONS}
            given = dict(changes) | {"backend": "ibm", "protocol": asked}
            setup = resolve(preset, given, defaults | own | {"seed": 0})
            chosen, asked = setup.settings, setup.settings["protocol"]
            backend = RuntimeBackend(
                DEFAULT_DEVICE if chosen["device"] is None else chosen["device"],
                DEFAULT_SHOTS if chosen["shots"] is None else chosen["shots"],
                protocol=asked or "replay",
                **{name: chosen[name] for name in (*defaults, "trotter_steps", "seed")},
            )
        else:
            raise ValueError(f"A device run needs a RuntimeBackend as backend; got {backend!r}.")
        models = setup.draw_models(np.random.default_rng(backend.seed), task.series.shape[1])
        observables = check_bank(models, setup.observables)
        if (
            not asked
            and preset not in _REPLAYED_PRESETS
            and can_stream(models, observables, backend)
        ):
            backend = replace(backend, protocol="stream")
        backend = backend.reading(observables)
        if any(model.feedback for model in models):
            price = backend.device_seconds(models, observables, task.inputs)
            raise ValueError(
                "With feedback from expectations, each step waits for the one before, so it cannot "
                f"be planned as one run. It would take {len(models) * len(task.inputs):,} jobs, "
                f"each with its own wait in the queue, and about {price:,.0f} device seconds. "
                "Give a RuntimeBackend to an estimator, or feed back one shot's bits with if_test."
            )
        products = backend.products or setup.settings["products"]
        if products is None:
            products = get_preset(preset).products and backend.protocol == "stream"
        check_products(products, backend.protocol)
        tailors, fills_chip = _tailors(named, task, backend, changes), named == "chip"
        seconds = _seconds(changes, backend, DEFAULT_SECONDS if tailors or fills_chip else None)
        is_default = not named and changes.get("seconds") is None
        return cls(
            task, models, observables, backend, products, seconds, tailors, is_default, fills_chip
        )

    @property
    def key(self) -> str:
        """The same for two requests that would send the same jobs, calibration aside."""
        models, backend = [model.to_dict() for model in self.models], self.backend
        settings, arrays = backend.settings(), self.task.arrays()
        if not backend.device.is_real:  # where it decides the counts, and not just the prediction
            # Stored keys hold the default of 0.2.0, and no later option that has its default.
            settings["reset_error"] = 0.01 if backend.reset_error is None else backend.reset_error
            if backend.miscalibration != 1:
                settings["miscalibration"] = backend.miscalibration
            if backend.protocol == "stream":
                settings["measurement_dephasing"] = backend.measurement_dephasing
        if self.seconds or self.tailors:
            settings |= {"seconds": self.seconds, "tailors": self.tailors}
        if self.fills_chip:
            settings["chip"] = True
        if self.products:
            settings["products"] = True
        if "target" in arrays or self.task.horizon:
            settings |= {"target": arrays.get("target"), "horizon": self.task.horizon}
        observables = list(self.models[0].check_observables(self.observables))
        return digest([arrays["series"], models, observables, settings, backend.seed])


def _tailors(
    preset: str | None, task: Task, backend: RuntimeBackend, changes: Mapping[str, Any]
) -> bool:
    """Whether the preset is ``tailored``, which is the default where no reservoir is named."""
    named = [key for key in (*RESERVOIR_KEYS, "model", "products") if changes.get(key) is not None]
    is_free = backend.protocol == "stream" and not named
    if preset in _OWN_RESERVOIRS and not is_free:
        raise ValueError(
            f"The {preset} preset chooses its own reservoirs and streams them, so it takes no "
            f"{named[0] if named else 'replay protocol, nor a device that cannot stream'}. Use "
            "another preset, or qrc.tailor for a model of your own."
        )
    return preset == "tailored" or (not preset and is_free and len(task.series) >= _TAILORED_POINTS)


def _seconds(
    changes: Mapping[str, Any], backend: RuntimeBackend, default: float | None
) -> float | None:
    """The price to fill, unless the shots are given, by themselves or in a backend."""
    if changes.get("shots"):
        return None
    if (seconds := changes.get("seconds")) is None:
        return None if isinstance(changes.get("backend"), RuntimeBackend) else default
    if backend.protocol != "stream":
        raise ValueError("seconds has no effect on the replay protocol. Give shots instead.")
    name = f"As a job costs {JOB_OVERHEAD:g} device seconds before its first shot, seconds"
    return real_number(name, seconds, JOB_OVERHEAD + 1, MAX_JOB_SECONDS)


def _default_preset(protocol: str | None, changes: Mapping[str, Any]) -> str:
    """The streamed bank, unless the changes are meant for another kind of reservoir."""
    tunes_memory = "memory" not in changes and not MEMORY_OF.keys().isdisjoint(changes)
    if protocol == "replay" or changes.get("model") is not None or tunes_memory:
        return "hardware"
    return "stream"


def _asked_protocol(changes: Mapping[str, Any]) -> str | None:
    """The protocol that was named, or that is implied by a backend or an option of its own."""
    if isinstance(backend := changes.get("backend"), RuntimeBackend):
        return backend.protocol
    implied = (
        protocol
        for protocol, names in OWN_OPTIONS.items()
        if any(changes.get(name) is not None for name in names)
    )
    return changes.get("protocol") or next(implied, None)
