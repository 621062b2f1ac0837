"""Everything about a device experiment that does not depend on the inputs."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from qiskit import QuantumCircuit, qpy

from qrc_circuits.backends.estimation import Pooling
from qrc_circuits.backends.ibm.layout import Patch
from qrc_circuits.checks import Floats, Integers
from qrc_circuits.circuits.measurement import measurement_circuit
from qrc_circuits.circuits.windows import Windows, unshare_parameters, value_columns, window_circuit
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.storage import atomic_write, write_json

TWIRLINGS = (None, "measure", "gates")


@dataclass(frozen=True, eq=False)
class Program:
    """The circuits of one reservoir on one device, and how to read their counts.

    Attributes
    ----------
    bases, patches
        Basis b runs on patch ``b % len(patches)``, and its outcomes go to register ``basis{b}``.
    width
        The number of qubits in a submitted circuit.
    window
        The most steps that a circuit replays.
    draws
        Sampled paths or Paulis per time point. It is 1 where nothing is sampled.
    twirls, shots_per_twirl
        Each draw runs as so many randomisations, each with so many shots.
    """

    model: ReservoirModel
    observables: Sequence[str]
    bases: Sequence[str]
    patches: Sequence[Patch]
    width: int
    window: int
    draws: int
    twirls: int
    shots_per_twirl: int
    paulis: bool
    twirling: str | None
    mitigate_readout: bool

    @property
    def shots_per_draw(self) -> int:
        """The shots of one row of parameter values."""
        return self.twirls * self.shots_per_twirl

    @property
    def turns(self) -> list[range]:
        """The bases that run side by side, for each circuit of a time point."""
        starts = range(0, len(self.bases), len(self.patches))
        return [range(start, min(start + len(self.patches), len(self.bases))) for start in starts]

    def patch(self, basis: int) -> Patch:
        """Where a basis runs."""
        return self.patches[basis % len(self.patches)]

    def circuit(
        self, bases: Sequence[int], length: int, *, compact: bool = False
    ) -> QuantumCircuit:
        """A window of ``length`` steps for each of ``bases``, side by side.

        With ``compact``, the circuit of one basis holds only the qubits of its patch.
        """
        step, ending, _ = self._parts(bases, compact)
        return window_circuit(step, ending, length)

    def pub(
        self, bases: Sequence[int], windows: Windows, length: int, *, compact: bool = False
    ) -> tuple[QuantumCircuit, Floats]:
        """That circuit, and a row of parameter values for each window of this length."""
        step, ending, columns = self._parts(bases, compact)
        values = windows.of_length(length)[..., columns]
        return window_circuit(step, ending, length), values.reshape(len(values), -1)

    def _parts(
        self, bases: Sequence[int], compact: bool
    ) -> tuple[QuantumCircuit, QuantumCircuit, list[int]]:
        width = len(self.patch(bases[0]).qubits) if compact else self.width
        step, ending = QuantumCircuit(width), QuantumCircuit(width)
        for basis in bases:
            patch = self.patch(basis)
            qubits = range(width) if compact else patch.qubits
            step.compose(patch.step, qubits, inplace=True)
            step.barrier(qubits)
            measurement = measurement_circuit(self.bases[basis], len(qubits), f"basis{basis}")
            ending.add_register(*measurement.cregs)
            ending.compose(measurement, qubits, measurement.clbits, inplace=True)
        if self.twirling == "gates":
            # Twirling lines the gates up in layers, and each wait would hold up a whole layer.
            step.data = [op for op in step.data if op.name != "delay"]
        parameters = list(step.parameters)
        if self.twirling == "measure":
            # The Sampler's twirling fails if each parameter is used by more than about five gates.
            step, parameters = unshare_parameters(step)
        return step, ending, value_columns(parameters, self.model.n_inputs)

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
        """Zeros of shape (time, draw, basis, outcome)."""
        return np.zeros((*windows.lengths.shape, len(self.bases), 2**self.model.n_qubits), np.int64)

    def check_counts(self, counts: Integers, windows: Windows) -> Integers:
        """Refuse stored counts that cannot be those of ``windows``."""
        shape = self.empty_counts(windows).shape
        if counts.shape != shape or counts.dtype.kind not in "iu":
            raise ValueError(f"it holds {counts.dtype} of shape {counts.shape}, not {shape} counts")
        if counts.min() < 0 or (counts.sum(axis=-1) != self.shots_per_draw).any():
            raise ValueError(f"its counts do not add up to {self.shots_per_draw} shots")
        return counts.astype(np.int64)

    def tally(self, counts: Integers, rows: Any, bases: Sequence[int], result: Any) -> None:
        """Enter one circuit's Sampler result at ``rows``, a mask over time and draw."""
        for basis in bases:
            bits = result.data[f"basis{basis}"]
            if (bits.shape, bits.num_shots) != ((rows.sum(),), self.shots_per_draw):
                raise ValueError(f"it holds {bits.shape} rows of {bits.num_shots} shots")
            outcomes = bits.array @ 256 ** np.arange(bits.array.shape[-1])[::-1]
            counts[rows, basis] = [np.bincount(row, minlength=counts.shape[3]) for row in outcomes]

    def estimate(self, counts: Integers) -> tuple[Floats, Floats]:
        """Features and standard errors from counts of shape (time, draw, basis, outcome)."""
        return self._pooling.estimate(counts)

    @cached_property
    def _pooling(self) -> Pooling:
        errors = np.array([self.patch(basis).readout_errors for basis in range(len(self.bases))])
        return Pooling(self.observables, self.bases, errors if self.mitigate_readout else None)

    def save(self, stem: Path) -> None:
        """Write ``stem.qpy`` and then ``stem.json``."""
        with atomic_write(stem.with_suffix(".qpy")) as stream:
            qpy.dump([patch.step for patch in self.patches], stream)
        data = {field.name: getattr(self, field.name) for field in fields(self)}
        data["model"] = self.model.to_dict()
        data["patches"] = [
            {"qubits": p.qubits, "seconds": p.seconds, "readout_errors": p.readout_errors.tolist()}
            for p in self.patches
        ]
        write_json(stem.with_suffix(".json"), data)

    @classmethod
    def load(cls, stem: Path) -> "Program":
        """The inverse of ``save``."""
        data = json.loads(stem.with_suffix(".json").read_bytes())
        with stem.with_suffix(".qpy").open("rb") as stream:
            steps = qpy.load(stream)
        data["model"] = ReservoirModel.from_dict(data["model"])
        data["patches"] = [
            Patch(tuple(p["qubits"]), step, p["seconds"], np.array(p["readout_errors"]))
            for p, step in zip(data["patches"], steps, strict=True)
        ]
        return cls(**data)
