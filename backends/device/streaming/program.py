"""Everything about streaming a bank through a device that does not depend on the inputs."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from pathlib import Path

import numpy as np
from qiskit import ClassicalRegister, QuantumCircuit, qpy
from qiskit.circuit import ParameterVector

from qrc_circuits.backends.device.layout import Patch
from qrc_circuits.backends.device.streaming.estimation import LaneEstimator
from qrc_circuits.backends.device.streaming.packing import Lane
from qrc_circuits.circuits.angles import Template
from qrc_circuits.circuits.step import count_parameters
from qrc_circuits.circuits.streams import Tap
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.storage import atomic_write, migrate, write_json

_FORMAT = 1


@dataclass(frozen=True, eq=False)
class StreamProgram:
    """The step of a bank of reservoirs on one device, and how to read its outcomes.

    Attributes
    ----------
    lanes
        Lane v's outcomes go to the register ``stream{v}``, one step after another.
    width
        The number of qubits in a submitted circuit, or ``None`` if each lane runs alone.
    washout, truncation_error
        The steps that a circuit runs before it is read, unless it begins the series, and the error
        that this leaves in the worst Pauli. That is ``None`` if it was not simulated.
    circuit_steps
        The most steps in one circuit.
    draws
        About how many sampled paths visit each time point, and share its ``shots``.
    products
        Whether the products of outcomes one step apart are estimated too.
    """

    models: Sequence[ReservoirModel]
    observables: str | Sequence[str | dict[str, float]]
    lanes: Sequence[Lane]
    width: int | None
    washout: int
    truncation_error: float | None
    circuit_steps: int
    draws: int
    shots: int
    mitigate_readout: bool = False
    products: bool = False

    @property
    def shots_per_draw(self) -> int:
        """The shots of one row of parameter values."""
        return math.ceil(self.shots / self.draws)

    @property
    def reach(self) -> int:
        """How many inputs before the first that it reads a circuit can take."""
        return self.washout * max(model.history_length for model in self.models)

    @cached_property
    def turns(self) -> list[list[int]]:
        """The numbers of the lanes that share each circuit."""
        turns: dict[int, list[int]] = {}
        for number, lane in enumerate(self.lanes):
            turns.setdefault(lane.turn, []).append(number)
        return list(turns.values())

    @cached_property
    def templates(self) -> list[Template]:
        """Each lane's step, with the functions of the inputs that its parameters take."""
        return [
            Template.of(lane.patch.step, count_parameters(self.models[lane.reservoir]))
            for lane in self.lanes
        ]

    @cached_property
    def estimators(self) -> list[LaneEstimator]:
        """What turns each lane's outcomes into its share of its reservoir's features."""
        found = []
        for lane in self.lanes:
            model = self.models[lane.reservoir]
            bases = [other.basis for other in self.lanes if other.reservoir == lane.reservoir]
            misreading = np.zeros((len(lane.taps), 2))
            if self.mitigate_readout:
                misreading = lane.patch.readout_errors[[lane.positions[t.bit] for t in lane.taps]]
            observables = model.check_observables(self.observables)
            found.append(LaneEstimator(observables, bases, lane, misreading, self.products))
        return found

    def circuit(
        self, lanes: Sequence[int], length: int, *, compact: bool = False
    ) -> QuantumCircuit:
        """``length`` steps of some lanes side by side. Parameters go by lane, and then by step.

        With ``compact``, the circuit of one lane holds only the qubits of its patch.
        """
        patches = [self.lanes[number].patch for number in lanes]
        steps = [self.templates[number].circuit for number in lanes]
        compact = compact or self.width is None
        circuit = QuantumCircuit(len(patches[0].qubits) if compact else self.width)
        circuit.name = f"stream{length}"
        places = [
            circuit.qubits if compact else [circuit.qubits[qubit] for qubit in patch.qubits]
            for patch in patches
        ]
        registers = [
            ClassicalRegister(length * step.num_clbits, f"stream{number}")
            for number, step in zip(lanes, steps, strict=True)
        ]
        circuit.add_register(*registers)
        firsts = np.cumsum([0, *(length * step.num_parameters for step in steps)]).tolist()
        parameters = list(ParameterVector("x", firsts[-1]))
        used = [qubit for place in places for qubit in place]
        for time in range(length):
            for step, place, bits, first in zip(steps, places, registers, firsts, strict=False):
                n_values, n_bits = step.num_parameters, step.num_clbits
                own = parameters[first + time * n_values : first + (time + 1) * n_values]
                clbits = bits[time * n_bits : (time + 1) * n_bits]
                circuit.compose(
                    step.assign_parameters(own), place, clbits, inplace=True, copy=False
                )
            circuit.barrier(used)
        return circuit

    def save(self, stem: Path) -> None:
        """Write ``stem.qpy`` and then ``stem.json``."""
        with atomic_write(stem.with_suffix(".qpy")) as stream:
            qpy.dump([lane.patch.step for lane in self.lanes], stream)
        data = {field.name: getattr(self, field.name) for field in fields(self)}
        data["models"] = [model.to_dict() for model in self.models]
        data["lanes"] = [
            {field.name: getattr(lane, field.name) for field in fields(lane)}
            | {"patch": lane.patch.to_dict(), "taps": [asdict(tap) for tap in lane.taps]}
            for lane in self.lanes
        ]
        write_json(stem.with_suffix(".json"), {"format": _FORMAT} | data)

    @classmethod
    def load(cls, stem: Path) -> "StreamProgram":
        """The inverse of ``save``."""
        data = json.loads(stem.with_suffix(".json").read_bytes())
        data = migrate(data, data.pop("format"), [], stem.with_suffix(".json"))
        with stem.with_suffix(".qpy").open("rb") as stream:
            steps = qpy.load(stream)
        data["models"] = [ReservoirModel.from_dict(model) for model in data["models"]]
        for lane, step in zip(data["lanes"], steps, strict=True):
            lane["patch"] = Patch.from_dict(lane["patch"], step)
            lane["taps"] = [Tap(**tap) for tap in lane["taps"]]
        data["lanes"] = [Lane(**lane) for lane in data["lanes"]]
        return cls(**data)
