"""An ``Evolve`` stage as gates: Pauli rotations for its Hamiltonian, and helpers for its jumps."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy.linalg import expm, polar

from qrc_circuits.checks import Floats
from qrc_circuits.circuits.trotter import (
    ProductFormula,
    commuting_layers,
    fourth_order,
    second_order,
)
from qrc_circuits.circuits.writer import StepWriter, require_small_gate
from qrc_circuits.physics.evolve import Evolve
from qrc_circuits.physics.operators import ComplexPauliSum, local_matrix, qubits_of
from qrc_circuits.physics.pauli_basis import support

Layer: TypeAlias = list[Callable[[float], None]]
"""Parts of a Lindbladian that commute. Each appends its own evolution for a given duration."""


def write_evolution(stage: Evolve, writer: StepWriter, formula: ProductFormula) -> None:
    """Append exp(L(s) Δt), cut up by ``formula``."""
    coefficients = {
        label: sum(
            (float(c) * writer.parameters[m] for m, c in enumerate(row[1:]) if c), float(row[0])
        )
        for label, row in stage.terms.items()
    }
    rotations: list[Layer] = [
        [partial(_rotate, writer, support(label), coefficients[label]) for label in labels]
        for labels in commuting_layers(coefficients)
    ]
    z_jumps, other_jumps = _jump_layers(writer, stage.all_jumps)
    if formula.order == 2:
        layers = [*other_jumps, rotations[0] + z_jumps, *rotations[1:]]
        turns = second_order(layers, formula.trotter_steps)
    else:
        unitary = [layer for layer in rotations if layer]
        dissipative = [layer for layer in (z_jumps, *other_jumps) if layer]
        turns = fourth_order(unitary, dissipative, formula.trotter_steps)
    for layer, share in turns:
        for evolve in layer:
            evolve(share * stage.dt)


def _jump_layers(writer: StepWriter, jumps: Sequence[ComplexPauliSum]) -> tuple[Layer, list[Layer]]:
    """The jumps that commute with one another and with Z rotations, and layers of the others."""
    rates: dict[int, Floats] = {}
    dephasing: Layer = []
    others: list[tuple[set[int], Layer]] = []
    for jump in jumps:
        qubits, (label, coefficient) = qubits_of(jump), jump[0]
        if ladder := _ladder_rates(jump):
            rates[qubits[0]] = np.add(rates.get(qubits[0], 0), ladder)
            continue
        evolve: Callable[[float], None] = partial(_any_jump, writer, jump)
        if len(jump) == 1:
            evolve = partial(_pauli_jump, writer, support(label), abs(coefficient) ** 2)
        if len(jump) == 1 and not label.strip("IZ"):
            dephasing.append(evolve)
        elif others and others[-1][0].isdisjoint(qubits):
            others[-1][0].update(qubits)
            others[-1][1].append(evolve)
        else:
            others.append((set(qubits), [evolve]))
    relaxation: Layer = [partial(_relax, writer, qubit, *rates[qubit]) for qubit in sorted(rates)]
    return relaxation + dephasing, [layer for _, layer in others]


def _ladder_rates(jump: ComplexPauliSum) -> tuple[float, float] | None:
    """The rates down and up, if the jump only lowers or only raises one qubit."""
    qubits = qubits_of(jump)
    if len(qubits) > 1:
        return None
    (stay_low, down), (up, stay_high) = np.abs(local_matrix(jump, qubits))
    if max(stay_low, stay_high, min(down, up)) > 1e-14 * max(down, up):
        return None
    return (down**2, 0.0) if down > up else (0.0, up**2)


def _rotate(writer: StepWriter, letters: Mapping[int, str], coefficient: Any, time: float) -> None:
    writer.rotate(letters, 2 * time * coefficient)


def _relax(writer: StepWriter, qubit: int, down: float, up: float, time: float) -> None:
    """Decay and excitation together, without error: damping towards |0⟩, then towards |1⟩."""
    relaxed = -math.expm1(-(down + up) * time)
    excited = relaxed * up / (down + up) if up else 0.0
    writer.damp(qubit, min(1.0, (relaxed - excited) / (1 - excited)) if down else 0.0)
    if excited:
        writer.circuit.x(qubit)
        writer.damp(qubit, excited)
        writer.circuit.x(qubit)


def _pauli_jump(writer: StepWriter, letters: Mapping[int, str], rate: float, time: float) -> None:
    """A Pauli that strikes an odd number of times, without error."""
    writer.flip(letters, -math.expm1(-2 * rate * time) / 2)


def _any_jump(writer: StepWriter, jump: ComplexPauliSum, time: float) -> None:
    """No jump, one or two, all at the midpoint: a channel with an error of order time³."""
    qubits = qubits_of(jump)
    require_small_gate(len(qubits), 2)
    once = math.sqrt(time) * local_matrix(jump, qubits)
    wait = expm(-once.conj().T @ once / 4)
    kraus = wait @ np.array([np.eye(len(once)), once, once @ once / math.sqrt(2)]) @ wait
    # The nearest isometry makes it preserve the trace exactly.
    writer.channel(polar(kraus.reshape(-1, len(once)))[0].reshape(kraus.shape), qubits)
