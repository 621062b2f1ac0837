"""One realization of one point of a sweep: its settings, and the reservoirs that they draw."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, TypeAlias

import numpy as np

from qrc_circuits.analysis.capacity import Split
from qrc_circuits.analysis.states import random_state
from qrc_circuits.backends.select import make_backend
from qrc_circuits.checks import Complexes, Floats, one_of, real_number, require_memory, whole_number
from qrc_circuits.learning.bank import ReservoirBank
from qrc_circuits.learning.presets import get_preset
from qrc_circuits.learning.settings import ReservoirSettings
from qrc_circuits.physics.observables import MAX_QUBITS, pauli_observables

Settings: TypeAlias = Mapping[str, Any]
Record: TypeAlias = Mapping[str, Any]

RESERVOIR_KEYS = tuple(setting.name for setting in fields(ReservoirSettings))


@dataclass(frozen=True)
class Task:
    """What a sweep measures on each realization.

    Parameters
    ----------
    name
        It is part of the key of every saved row, so give a changed ``measure`` a new name.
    measure
        Takes a ``Trial`` and returns records: mappings from column names to plain numbers, text
        or lists. Each record is one row of the sweep's table.
    y, x
        The column to average and plot, and the one that tells a realization's records apart.
    options
        The task's own settings, with their defaults.
    check
        Raises ``ValueError`` for a ``Trial`` that cannot be measured. It runs before any work.
    """

    name: str
    measure: Callable[["Trial"], Iterable[Record]]
    y: str
    x: str | None = None
    options: Settings = field(default_factory=dict)
    check: Callable[["Trial"], object] | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w-]*", self.name):
            raise ValueError(f"A task's name is letters, digits, _ and -; got {self.name!r}.")


def default_settings(preset: str) -> dict[str, Any]:
    """Every setting that all tasks share, with its value under ``preset``."""
    chosen = get_preset(preset)
    return {
        **asdict(ReservoirSettings(**chosen.settings)),
        "backend": "fused",
        "trotter_steps": chosen.trotter_steps,
        "shots": None,
        "device": None,
        **asdict(Split()),
        "alpha": 0.0,
        "initial_state": "random",
    }


class Trial:
    """The random reservoirs of one realization.

    Couplings, initial states, inputs and shot noise each have their own stream, which depends only
    on the seed and the realization. The points of a grid are therefore paired.

    Attributes
    ----------
    settings
        The full settings, with the task's options.
    models, backend
        The drawn reservoirs, and what runs them.
    split, alpha
        The washout, training and test lengths, and the readout's strength.
    rng
        The generator of the inputs, and of anything else that a task draws.
    """

    def __init__(self, settings: Settings, seed: int, realization: int) -> None:
        couplings, self._states, inputs, shots = np.random.SeedSequence(
            seed, spawn_key=(realization,)
        ).spawn(4)
        self.settings = settings
        self.rng = np.random.default_rng(inputs)
        self.split = Split(settings["washout"], settings["train"], settings["test"])
        alpha = settings["alpha"]
        self.alpha = None if alpha == "auto" else real_number('alpha, if not "auto",', alpha, 0)
        one_of("initial_state", settings["initial_state"], ("random", "ground"))
        whole_number("trotter_steps", settings["trotter_steps"])
        for key in ("graph", "observables"):
            if not isinstance(settings[key], str | list | tuple):
                raise ValueError(f"{key} must be a name or a list; got {settings[key]!r}.")
        n_qubits = whole_number("n_qubits", settings["n_qubits"], 1, MAX_QUBITS)
        if not self._on_device:
            simulated = n_qubits * (2 if settings["memory"] == "embedded" else 1)
            require_memory(
                7 * 8 * 4.0**simulated, f"Simulating {simulated} qubits", "Lower n_qubits."
            )
        reservoir = ReservoirSettings(**{key: settings[key] for key in RESERVOIR_KEYS})
        self.models = reservoir.draw_models(np.random.default_rng(couplings))
        self._observables = pauli_observables(reservoir.n_qubits, reservoir.observables)
        self.backend = make_backend(
            settings["backend"],
            trotter_steps=settings["trotter_steps"],
            shots=settings["shots"],
            device=settings["device"],
            seed=int(shots.generate_state(1)[0]),
        )

    def bank(self) -> ReservoirBank:
        """Compile the reservoirs."""
        return ReservoirBank(self.models, self._observables, self.backend)

    def initial_states(self) -> list[Complexes] | None:
        """A random pure state per reservoir, or ``None`` for |0…0⟩, where a device must start."""
        if self.settings["initial_state"] == "ground" or self._on_device:
            return None
        rng = np.random.default_rng(self._states)
        return [random_state(model.n_qubits, rng) for model in self.models]

    def random_inputs(self) -> Floats:
        """Draw one uniform input in [0, 1] for each step of the split."""
        return self.rng.random(self.split.n_points)

    def features(self, inputs: Floats) -> Floats:
        """Drive the reservoirs from their initial states, and return (time × feature)."""
        return self.bank().run(inputs, self.initial_states()).features

    @property
    def _on_device(self) -> bool:
        return bool(self.settings["backend"] == "ibm")
