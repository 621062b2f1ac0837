"""A step circuit as the maps that an engine applies.

Only the circuit is consulted, never the model's formulas, so a wrong gate gives a wrong channel.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import cast

import numpy as np
from qiskit import QuantumCircuit

from qrc_circuits.backends.engines.helpers import without_helpers
from qrc_circuits.backends.kernel.parts import (
    PROJECTIONS,
    KrausMap,
    LocalMap,
    Outcomes,
    Part,
    Readout,
    gate_part,
)
from qrc_circuits.backends.kernel.planning import merge
from qrc_circuits.checks import Floats
from qrc_circuits.circuits.conditions import conditions_in, deferred
from qrc_circuits.circuits.step import parameter_values
from qrc_circuits.physics.expressions import Expression
from qrc_circuits.physics.instructions import IDLE, READ
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.walker import read_circuit


@dataclass(frozen=True, eq=False)
class Step:
    """What an engine repeats. It may take it as ``maps``, or as the ``circuit`` itself.

    Attributes
    ----------
    model
        The model whose states and inputs it takes.
    circuit
        The gates, with any noise as channels, on reservoir, memory and helper qubits in that order.
        Each helper begins or ends with a reset.
    recorded
        The classical bits whose outcomes are wanted. Each has the 2 × 2 chances that outcome
        (row) is reported for level (column). Other measurements are averaged over.
    repeats
        How many steps will be taken in all, if that is known. A few may not pay for much planning.
    confusions
        The same chances for each qubit, if conditions see its outcomes misread.
    shown
        The labels of the Paulis that the features hold, on the ``recorded`` bits if there are any.
        An engine that truncates can measure its error on them.
    source
        The model as it was given. An engine need know neither of feedback nor of conditions:
        ``model`` takes every channel as an input, and has a memory qubit for each bit that is
        carried to the next step, by which ``circuit`` controls the gates.
    """

    model: ReservoirModel
    circuit: QuantumCircuit
    recorded: Mapping[int, Floats] = field(default_factory=dict)
    repeats: float = math.inf
    confusions: Sequence[Floats] | None = None
    shown: Sequence[str] = ()
    source: ReservoirModel = field(init=False)

    def __post_init__(self) -> None:
        model = self.model.open_loop
        if tested := dict(conditions_in(self.circuit)):
            circuit, carried = deferred(self.circuit, model.n_state_qubits, self.confusions)
            model = model.with_step(model.step, carried)
            # A tested bit has been misread by the time that it is recorded.
            recorded = {b: np.eye(2) if b in tested else c for b, c in self.recorded.items()}
            vars(model).update(n_held_qubits=model.n_state_qubits)
            vars(self).update(circuit=circuit, recorded=recorded)
        vars(self).update(source=self.model, model=model)

    @cached_property
    def parts(self) -> list[Part]:
        """Gate by gate, with helpers traced out, and a ``Readout`` at each read or at the end."""
        return self.parts_on(self.circuit.num_qubits)

    def parts_on(self, widest: int) -> list[Part]:
        """The same, but a helper stays if its effect would be a map on over ``widest`` qubits."""
        channel = cache(lambda qubits, matrices: KrausMap(qubits, matrices.array))
        readout = Readout(tuple(range(self.model.n_state_qubits)))
        parts: list[Part] = []
        for item in read_circuit(self.circuit):
            if item.name == READ:
                parts.append(readout)
            elif item.bit is not None and item.bit in self.recorded:
                matrices = np.tensordot(self.recorded[item.bit], PROJECTIONS, 1)
                position = list(self.recorded).index(item.bit)
                parts.append(LocalMap(item.qubits, matrices, Outcomes((position,))))
            elif item.matrices is not None:
                parts.append(channel(item.qubits, item.matrices))
            elif item.name not in IDLE:
                parts.append(gate_part(item.name, item.qubits, item.parameters))
        parts = without_helpers(parts, self.model.n_state_qubits, self.circuit.num_qubits, widest)
        return parts if readout in parts else [*parts, readout]

    @cached_property
    def n_qubits(self) -> int:
        """The model's qubits, and after them any helpers that could not be traced out."""
        return 1 + max(max(part.qubits) for part in self.parts)

    @cached_property
    def maps(self) -> list[LocalMap | Readout]:
        """The same as few Pauli transfer matrices: Σ_j weight_j · matrices[j] on some qubits."""
        require_one_state(self.model)
        return fewest_maps(self.parts)

    def weights(self, local: LocalMap, inputs: Floats) -> Floats:
        """The weights of one of ``maps``, as (time, matrix).

        They are (1, cos θ, sin θ) for an angle θ that follows the inputs, and otherwise 1.
        """
        weights = np.ones((len(inputs), len(local.matrices)))
        if isinstance(local.weights, Expression):
            angles = local.weights(parameter_values(self.model, inputs))
            weights[:, 1], weights[:, 2] = np.cos(angles), np.sin(angles)
        return weights


def require_one_state(model: ReservoirModel) -> None:
    """Refuse a model whose step is more than maps on a few qubits each."""
    if model.history_length > 1:
        raise ValueError(
            "Residual memory mixes whole states, which this engine cannot. Use FusedBackend, "
            "or embedded memory."
        )


def fewest_maps(parts: Iterable[Part]) -> list[LocalMap | Readout]:
    """``parts`` as Pauli transfer matrices, multiplied together wherever that makes none larger."""
    local = (part.local if isinstance(part, KrausMap) else part for part in parts)
    return cast(list[LocalMap | Readout], merge(local, _product))


def _product(earlier: LocalMap, later: LocalMap) -> LocalMap | None:
    """Both maps as one, unless that would need more or larger matrices than the two have."""
    if later.weights and (earlier.weights or len(later.qubits) < len(earlier.qubits)):
        return None
    return earlier.then(later) if set(later.qubits) <= set(earlier.qubits) else None
