"""Pauli labels and the named sets of them. The rightmost letter of a label is qubit 0."""

from collections.abc import Iterable, Mapping
from itertools import combinations, product
from typing import TypeAlias

from qrc_circuits.checks import whole_number

MAX_QUBITS = 200
MAX_OBSERVABLES = 2**20
OBSERVABLE_SETS = ("z", "one-body", "two-body", "all")

Observables: TypeAlias = str | Iterable[str]


def pauli_observables(n_qubits: int, observables: Observables = "two-body") -> list[str]:
    """List the Pauli labels of a named set, or check a list of labels.

    Parameters
    ----------
    n_qubits
        The number of reservoir qubits.
    observables
        ``"z"`` for Z on each qubit, ``"one-body"`` for X, Y and Z on each, ``"two-body"`` for all
        one- and two-body Paulis, ``"all"`` for every Pauli but the identity, or a list of labels.

    Examples
    --------
    >>> pauli_observables(3, "z")
    ['IIZ', 'IZI', 'ZII']
    """
    whole_number("n_qubits", n_qubits, 1, MAX_QUBITS)
    if isinstance(observables, Iterable) and not isinstance(observables, str):
        labels = [check_label(label, n_qubits) for label in observables]
        if not labels:
            raise ValueError("observables is empty; give at least one Pauli label.")
        return labels
    if observables not in OBSERVABLE_SETS:
        raise ValueError(
            f"observables must be one of {', '.join(map(repr, OBSERVABLE_SETS))} or a list of "
            f"Pauli labels; got {observables!r}."
        )
    if observables == "all" and 4**n_qubits > MAX_OBSERVABLES:
        raise ValueError(
            f"Every Pauli on {n_qubits} qubits is more than the limit of {MAX_OBSERVABLES:,} "
            "observables; use 'two-body' or a list."
        )
    largest = {"two-body": 2, "all": n_qubits}.get(observables, 1)
    return [
        pauli_label(n_qubits, dict(zip(qubits, letters, strict=True)))
        for weight in range(1, largest + 1)
        for qubits in combinations(range(n_qubits), weight)
        for letters in product("Z" if observables == "z" else "XYZ", repeat=weight)
    ]


def pauli_label(n_qubits: int, letters: Mapping[int, str]) -> str:
    """The label that has ``letters[q]`` on qubit q and the identity elsewhere."""
    return "".join(letters.get(qubit, "I") for qubit in reversed(range(n_qubits)))


def support(label: str) -> dict[int, str]:
    """The inverse of ``pauli_label``: the letter on each qubit that has one."""
    return {qubit: letter for qubit, letter in enumerate(reversed(label)) if letter != "I"}


def check_label(label: object, n_qubits: int) -> str:
    """Return ``label`` if it is a Pauli label on ``n_qubits`` qubits."""
    if not isinstance(label, str) or not label or label.strip("IXYZ"):
        raise ValueError(f"A Pauli label is a string of the letters I, X, Y and Z; got {label!r}.")
    if len(label) != n_qubits:
        raise ValueError(
            f"The Pauli label {label!r} has length {len(label)}, but the reservoir has "
            f"{n_qubits} qubits; give one letter per reservoir qubit, with qubit 0 rightmost."
        )
    return str(label)
