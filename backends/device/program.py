"""Everything about replaying a reservoir on a device that does not depend on the inputs."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qiskit import ClassicalRegister, QuantumCircuit, qpy
from qiskit.circuit import Parameter
from qiskit.primitives import SamplerPubResult

from qrc_circuits.backends.device.layout import Patch
from qrc_circuits.backends.device.views import Views
from qrc_circuits.checks import Floats, Integers
from qrc_circuits.circuits.angles import Template, repeat_steps
from qrc_circuits.circuits.measurement import IBM_GATES, append_measurement
from qrc_circuits.circuits.step import count_parameters
from qrc_circuits.circuits.windows import Windows, circuit_values
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.storage import atomic_write, migrate, write_json

TWIRLINGS = (None, "measure", "gates")

# Version 2 has other gates than IBM's, and may hold any model and sums of Paulis.
_MIGRATIONS = [lambda program: program | {"one_qubit_gates": IBM_GATES}]


@dataclass(frozen=True, eq=False)
class Program:
    """The circuits of one reservoir on one device, and how to read their counts.

    Attributes
    ----------
    observables, bases
        As plain data, from which ``views`` follow.
    patches
        View v runs on patch ``v % len(patches)``, and its outcomes go to register ``basis{v}``.
    width, one_qubit_gates
        The number of qubits in a submitted circuit, and the gates that turn them to be measured.
    window
        The most steps that a circuit replays.
    draws
        Sampled paths or Paulis per time point. It is 1 where nothing is sampled.
    twirls, shots_per_twirl
        Each draw runs as so many randomisations, each with so many shots.
    """

    model: ReservoirModel
    observables: Sequence[str | dict[str, float]]
    bases: Sequence[str]
    patches: Sequence[Patch]
    width: int
    one_qubit_gates: Sequence[str]
    window: int
    draws: int
    twirls: int
    shots_per_twirl: int
    paulis: bool
    twirling: str | None
    mitigate_readout: bool

    @cached_property
    def views(self) -> Views:
        """What is measured for each time point."""
        return Views(self.model, self.observables, self.bases)

    @property
    def shots_per_draw(self) -> int:
        """The shots of one row of parameter values."""
        return self.twirls * self.shots_per_twirl

    @property
    def turns(self) -> list[range]:
        """The views that run side by side, for each circuit of a time point."""
        views, size = range(len(self.views)), len(self.patches)
        return [views[start : start + size] for start in views[::size]]

    def patch(self, view: int) -> Patch:
        """Where a view runs."""
        return self.patches[view % len(self.patches)]

    def circuit(self, views: range, length: int, *, compact: bool = False) -> QuantumCircuit:
        """A window of ``length`` steps for each of ``views``, side by side.

        With ``compact``, the circuit of one view holds only the qubits of its patch.
        """
        return repeat_steps(*self.templates(views, compact), length)

    def pub(
        self, views: range, windows: Windows, length: int, *, compact: bool = False
    ) -> tuple[QuantumCircuit, Floats]:
        """That circuit and its ``arguments``, as the Sampler takes them."""
        circuit = self.circuit(views, length, compact=compact)
        arguments = self.arguments(views, windows, length, compact=compact)
        if circuit.num_parameters:
            return circuit, arguments
        # A Read may come before any input, and the Sampler runs a circuit without parameters only
        # once for all its rows. So it gets a rotation by zero.
        padded = circuit.copy_empty_like()
        padded.rz(Parameter("zero"), 0 if compact else self.patch(views[0]).qubits[0])
        return padded.compose(circuit), np.zeros((len(arguments), 1))

    def arguments(
        self, views: range, windows: Windows, length: int, *, compact: bool = False
    ) -> Floats:
        """A row of that circuit's parameter values for each window of this length."""
        step, last = self.templates(views, compact)
        values = circuit_values(self.model, windows.of_length(length))
        return np.hstack([step.arguments(values[:, :-1]), last.arguments(values[:, -1:])])

    def templates(self, views: range, compact: bool = False) -> tuple[Template, Template]:
        """A whole step, and the last one, which runs up to each view's read and is measured."""
        if (views, compact) not in self._templates:
            self._templates[views, compact] = self._build_templates(views, compact)
        return self._templates[views, compact]

    @cached_property
    def _templates(self) -> dict[tuple[range, bool], tuple[Template, Template]]:
        return {}

    def _build_templates(self, views: range, compact: bool) -> tuple[Template, Template]:
        width = len(self.patch(views[0]).qubits) if compact else self.width
        step, last = QuantumCircuit(width), QuantumCircuit(width)
        for view in views:
            patch, read, basis = self.patch(view), self.views.read(view), self.views.basis(view)
            qubits = range(width) if compact else patch.qubits
            # A step's own measurements matter only for how they disturb it, so bits are reused.
            unread = ClassicalRegister(patch.step.num_clbits, f"unread{view}")
            for circuit, part in ((step, patch.step), (last, patch.until_read(read))):
                if unread.size:
                    circuit.add_register(unread)
                circuit.compose(part, qubits, list(unread), inplace=True)
                circuit.barrier(qubits)
            measured = [qubits[position] for position in patch.positions(read, len(basis))]
            append_measurement(last, basis, measured, f"basis{view}", tuple(self.one_qubit_gates))
        return self._template(step), self._template(last)

    def _template(self, circuit: QuantumCircuit) -> Template:
        if self.twirling == "gates":
            # Twirling lines the gates up in layers, and each wait would hold up a whole layer.
            circuit.data = [op for op in circuit.data if op.name != "delay"]
        # The Sampler's twirling fails if each parameter is used by more than about five gates.
        return Template.of(circuit, count_parameters(self.model), share=self.twirling != "measure")

    def sampler_options(self) -> dict[str, Any]:
        """The options of the Runtime Sampler."""
        if self.twirling is None:
            return {}
        twirling = {
            "enable_measure": True,
            "enable_gates": self.twirling == "gates",
            "num_randomizations": self.twirls,
            "shots_per_randomization": self.shots_per_twirl,
        }
        return {"twirling": twirling}

    def empty_counts(self, windows: Windows) -> Integers:
        """Zeros of shape (time, draw, view, outcome)."""
        return np.zeros((*windows.lengths.shape, len(self.views), 2**self.views.n_qubits), np.int64)

    def tally(
        self, counts: Integers, rows: NDArray[np.bool_], views: range, result: SamplerPubResult
    ) -> None:
        """Enter one circuit's Sampler result at ``rows``, a mask over time and draw."""
        for view in views:
            bits = result.data[f"basis{view}"]
            if (bits.shape, bits.num_shots) != ((rows.sum(),), self.shots_per_draw):
                raise ValueError(f"it holds {bits.shape} rows of {bits.num_shots} shots")
            outcomes = bits.array @ 256 ** np.arange(bits.array.shape[-1])[::-1]
            counts[rows, view] = [np.bincount(row, minlength=counts.shape[3]) for row in outcomes]

    def estimate(self, counts: Integers) -> tuple[Floats, Floats]:
        """Features and standard errors from counts of shape (time, draw, view, outcome)."""
        views = self.views
        if not self.mitigate_readout:
            return views.estimate(counts)
        errors = [
            patch.readout_errors[patch.positions(views.read(view), views.n_qubits)]
            for view, patch in enumerate(map(self.patch, range(len(views))))
        ]
        return views.estimate(counts, np.array(errors))

    def save(self, stem: Path) -> None:
        """Write ``stem.qpy`` and then ``stem.json``."""
        with atomic_write(stem.with_suffix(".qpy")) as stream:
            qpy.dump([patch.step for patch in self.patches], stream)
        data = {field.name: getattr(self, field.name) for field in fields(self)}
        data["model"] = self.model.to_dict()
        data["patches"] = [patch.to_dict() for patch in self.patches]
        write_json(stem.with_suffix(".json"), {"format": len(_MIGRATIONS) + 1} | data)

    @classmethod
    def load(cls, stem: Path) -> "Program":
        """The inverse of ``save``."""
        data = json.loads(stem.with_suffix(".json").read_bytes())
        data = migrate(data, data.pop("format", 1), _MIGRATIONS, stem.with_suffix(".json"))
        with stem.with_suffix(".qpy").open("rb") as stream:
            steps = qpy.load(stream)
        data["model"] = ReservoirModel.from_dict(data["model"])
        data["patches"] = [
            Patch.from_dict(patch, step) for patch, step in zip(data["patches"], steps, strict=True)
        ]
        return cls(**data)
