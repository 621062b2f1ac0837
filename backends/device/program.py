"""A program: all about running a bank on a device that does not depend on the inputs.

Both protocols repeat one step on patches that lie side by side, and start every circuit from
|0…0⟩, so a time point is read only after a *washout* on the inputs before it. A stream measures in
every step, and replay only after the last. ``stream.py`` and ``replay.py`` hold what follows from
that difference.
"""

import json
import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from qiskit import QuantumCircuit, qpy
from qiskit.circuit import Parameter

from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.options import DeviceOptions
from qrc_circuits.backends.device.patch import Patch
from qrc_circuits.backends.device.price import GATE_BYTES, LEAST_TRANSFERS, Costs, instruction_load
from qrc_circuits.backends.engines.estimation import Estimator, basis_shares
from qrc_circuits.checks import Floats
from qrc_circuits.circuits.angles import Template, repeat_steps
from qrc_circuits.circuits.conditions import conditions_in
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import Observables
from qrc_circuits.physics.taps import Tap
from qrc_circuits.storage import Migration, atomic_write, migrate, plain_data, write_record

Labels = str | Sequence[str | dict[str, float]]
"""Observables as plain data: the name of a set, or Pauli labels and weighted sums of them."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Program(ABC):
    """The patches of a bank on one device, their circuits, and how to read their outcomes.

    Attributes
    ----------
    patches
        In order of reservoir, read and basis. Patch n's outcomes go to the register that is named
        ``register`` followed by n.
    width
        The number of qubits in a circuit, or ``None`` if each patch runs alone on its own.
    washout, truncation_error
        The steps that a circuit runs before it is read, unless it begins the series, and the error
        that this leaves in the worst Pauli. That is ``None`` if it was not measured.
    shots
        For each patch and time point.
    draws, twirls
        About how many sampled paths or sets of Paulis share those shots, and how many random
        versions of the circuit share a draw's. Each is 1 where nothing is sampled.
    products
        Whether the products of outcomes one step apart are estimated too.
    rep_delay
        Seconds between two shots, or ``None`` for the device's default.
    """

    register: ClassVar[str]
    streams: ClassVar[bool]
    """Whether each step's outcomes are kept, or only those after the last."""
    length_option: ClassVar[str]
    """The option that sets the washout, which is also an attribute."""
    migrations: ClassVar[Sequence[Migration]]

    models: Sequence[ReservoirModel]
    observables: Labels
    patches: Sequence[Patch]
    width: int | None
    washout: int
    truncation_error: float | None = None
    shots: int
    draws: int
    twirls: int = 1
    mitigate_readout: bool = False
    products: bool = False
    rep_delay: float | None = None

    @classmethod
    @abstractmethod
    def lay_out(
        cls, options: DeviceOptions, models: Sequence[ReservoirModel], observables: Labels
    ) -> Self:
        """Put the models on the device, with the given washout or else the longest to consider."""

    @classmethod
    def _of(cls, options: DeviceOptions, **fields: Any) -> Self:
        """With these fields, and those that follow from the options by either protocol."""
        device = options.device
        return cls(
            width=device.target.num_qubits if device.is_chip else None,
            shots=options.shots,
            mitigate_readout=options.mitigate_readout,
            rep_delay=options.rep_delay,
            **fields,
        )

    @abstractmethod
    def _templates(self, numbers: Sequence[int]) -> tuple[Template, Template]:
        """The step of some patches side by side, and the last step of their circuit."""

    def sampler_options(self) -> dict[str, Any]:
        """The options that the Sampler needs."""
        return {} if self.rep_delay is None else {"execution": {"rep_delay": self.rep_delay}}

    @property
    def shots_per_draw(self) -> int:
        """The shots of one row of parameter values."""
        return self.twirls * math.ceil(self.shots / (self.draws * self.twirls))

    @property
    def all_shots(self) -> int:
        """Those of each patch and time point, rounded up to fill every draw and twirl alike."""
        return self.draws * self.shots_per_draw

    @property
    def reach(self) -> int:
        """How many inputs before the first that it reads a circuit can take."""
        return self.washout * max(model.history_length for model in self.models)

    @property
    def least_gain(self) -> float:
        """The least by which a tap magnifies the shot noise, or 1 if one does not."""
        return max(1.0, min(tap.gain for patch in self.patches for tap in patch.taps))

    @cached_property
    def turns(self) -> list[list[int]]:
        """The numbers of the patches that share each circuit."""
        turns = defaultdict(list)
        for number, patch in enumerate(self.patches):
            turns[patch.turn].append(number)
        return list(turns.values())

    @cached_property
    def estimators(self) -> list[Estimator]:
        """What turns each patch's outcomes into its share of its reservoir's features."""
        return [self.estimator(patch, self.observables) for patch in self.patches]

    @property
    def product_names(self) -> list[str]:
        """The name of each product of outcomes, followed by its patch's number."""
        return [
            f"{name}_{n}" for n, own in enumerate(self.estimators) for name in own.product_names
        ]

    def estimator(self, patch: Patch, observables: Observables) -> Estimator:
        """The same for one patch, and any observables that its reservoir's bases measure."""
        checked = self.models[patch.reservoir].check_observables(observables)
        peers = [p for p in self.patches if (p.reservoir, p.read) == (patch.reservoir, patch.read)]
        shares = basis_shares([peer.basis for peer in peers], checked.paulis)[peers.index(patch)]
        misreading = patch.readout_errors[patch.positions] if self.mitigate_readout else None
        return Estimator(checked, shares, patch.basis, patch.taps, misreading, self.products)

    @cached_property
    def templates(self) -> list[tuple[Template, Template]]:
        """For each turn, its step and its last step."""
        return [self._templates(turn) for turn in self.turns]

    def circuit(self, turn: int, steps: int) -> QuantumCircuit:
        """A turn's circuit of so many steps. Its parameters go in order of time."""
        return _circuit(self, turn, steps)

    def pub(self, turn: int, values: Sequence[Floats]) -> tuple[QuantumCircuit, Floats]:
        """A turn's circuit and its rows of parameters, as the Sampler takes them.

        ``values`` has an array of shape (row, step, value) for each patch.
        """
        (step, last), (rows, steps, _) = self.templates[turn], values[0].shape
        circuit = self.circuit(turn, steps)
        if circuit.num_parameters:
            earlier, latest = [own[:, :-1] for own in values], [own[:, -1:] for own in values]
            return circuit, np.hstack([step.arguments(earlier), last.arguments(latest)])
        # A Read may come before any input, and the Sampler runs a circuit without parameters only
        # once for all its rows. So it gets a rotation by zero.
        padded = circuit.copy_empty_like()
        padded.rz(Parameter("zero"), circuit.data[-1].qubits[0])
        return padded.compose(circuit), np.zeros((rows, 1))

    def costs(self, device: Device) -> Costs:
        """What one step takes. Of a turn's step and its last step, the larger counts."""
        turns = [[own.circuit for own in set(both)] for both in self.templates]
        delay = device.repetition_delay if self.rep_delay is None else self.rep_delay
        delay += device.longest("reset", self.qubits)
        tested = [len(dict(conditions_in(step.circuit))) for step, _ in self.templates]
        return Costs(
            turns=len(turns),
            twirls=self.twirls,
            two_qubit_gates=max(step.num_nonlocal_gates() for turn in turns for step in turn),
            instructions=sum(max(map(instruction_load, turn)) for turn in turns),
            gate_bytes=GATE_BYTES * sum(max(map(len, turn)) for turn in turns),
            values=sum(max(step.num_parameters for step in turn) for turn in turns),
            bits=self.streams * sum(patch.step.num_clbits for patch in self.patches),
            step_seconds=sum(max(self.patches[n].seconds for n in turn) for turn in self.turns),
            shot_seconds=len(turns) * delay,
            transfers=sum(max(count, LEAST_TRANSFERS) for count in tested if count),
        )

    @property
    def qubits(self) -> set[int]:
        """The chip's qubits that are in use."""
        return {qubit for patch in self.patches for qubit in patch.qubits}

    def save(self, stem: Path) -> None:
        """Write ``stem.qpy``, and then ``stem.json`` with each step's number in that."""
        with atomic_write(stem.with_suffix(".qpy")) as stream:
            qpy.dump([patch.step for patch in self.patches], stream)
        patches = [replace(patch, step=number) for number, patch in enumerate(self.patches)]
        record = asdict(replace(self, models=[], patches=patches))
        record["models"] = [model.to_dict(whole=True) for model in self.models]
        write_record(stem.with_suffix(".json"), plain_data(record), self.migrations, "format")

    @classmethod
    def load(cls, stem: Path) -> Self:
        """The inverse of ``save``."""
        path = stem.with_suffix(".json")
        record = json.loads(path.read_bytes())
        record = migrate(record, record.pop("format", 1), cls.migrations, path)
        with stem.with_suffix(".qpy").open("rb") as stream:
            steps = qpy.load(stream)
        for patch in record["patches"]:
            patch.update(
                qubits=tuple(patch["qubits"]),
                step=steps[patch["step"]],
                readout_errors=np.array(patch["readout_errors"]),
                taps=[Tap(**tap) for tap in patch["taps"]],
            )
        record["patches"] = [Patch(**patch) for patch in record["patches"]]
        record["models"] = list(map(ReservoirModel.from_dict, record["models"]))
        return cls(**record)


@lru_cache(maxsize=1)
def _circuit(program: Program, turn: int, steps: int) -> QuantumCircuit:
    """The jobs of a run mostly have one length, and a chip's circuit takes seconds to write."""
    return repeat_steps(*program.templates[turn], steps, program.streams)
