"""Second-order Trotter slices of the driven, damped evolution."""

from collections.abc import Iterable
from itertools import groupby, pairwise
from typing import Any

from qiskit import QuantumCircuit

from qrc_circuits.physics.observables import support


def commuting_layers(labels: Iterable[str]) -> list[list[str]]:
    """Split Pauli terms into layers that each evolve without error.

    Layer 0 holds the one-qubit Z terms, which commute with the damping and are applied with it.
    The paper's Hamiltonian needs only one more layer, since its other terms are all X-type.
    """
    layers: list[list[str]] = [[]]
    for label in labels:
        if label.replace("I", "") == "Z":
            layers[0].append(label)
            continue
        for layer in layers[1:]:
            if all(_commute(label, other) for other in layer):
                layer.append(label)
                break
        else:
            layers.append([label])
    return layers


def strang_schedule(n_layers: int, slices: int) -> list[tuple[int, float]]:
    """The order of the layers, each with its share of the step.

    A slice runs through the layers and back, which cancels the first-order error. Neighbouring
    halves of one layer are joined.
    """
    halves = [*range(n_layers), *reversed(range(n_layers))] * slices
    return [(layer, len(list(run)) / (2 * slices)) for layer, run in groupby(halves)]


def append_pauli_rotation(circuit: QuantumCircuit, label: str, angle: Any) -> None:
    """Append exp(−i · angle · P / 2), where ``angle`` is a number or a parameter expression."""
    letters = support(label)
    native = "r" + "".join(letters.values()).lower()
    if native in ("rx", "ry", "rz", "rxx", "ryy", "rzz"):
        getattr(circuit, native)(angle, *letters)
        return
    # Turn each letter into Z and collect the parity on the last qubit.
    parity = QuantumCircuit(circuit.num_qubits)
    for qubit, letter in letters.items():
        if letter == "Y":
            parity.sdg(qubit)
        if letter != "Z":
            parity.h(qubit)
    for control, target in pairwise(letters):
        parity.cx(control, target)
    circuit.compose(parity, inplace=True)
    circuit.rz(angle, max(letters))
    circuit.compose(parity.inverse(), inplace=True)


def _commute(first: str, second: str) -> bool:
    return sum(a != b and "I" not in (a, b) for a, b in zip(first, second, strict=True)) % 2 == 0
