"""What is read from a reservoir: Paulis, named sets of them, and weighted sums."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from qrc_circuits.checks import Floats, whole_number
from qrc_circuits.physics.operators import OperatorLike, PauliSum, is_operator, pauli_sum
from qrc_circuits.physics.pauli_basis import check_label, pauli_label

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_QUBITS = 200
MAX_OBSERVABLES = 2**20
OBSERVABLE_SETS = ("z", "x-pairs", "one-body", "neighbours", "two-body", "all")
WITH_MEMORY = "+memory"
BIT_SETS = ("outcomes", "probabilities")
MAX_PROBABILITY_BITS = 8

Observables: TypeAlias = str | Iterable[str | OperatorLike]
"""The name of a set, or a list of Pauli labels and Hermitian operators.

A set covers the reservoir qubits or, with a name such as ``"z+memory"``, any memory qubits too.
``"outcomes"`` and ``"probabilities"`` are read from the bits that a step measures.
"""


def pauli_observables(
    n_qubits: int,
    observables: str | Iterable[str] = "two-body",
    pairs: Collection[tuple[int, ...]] | None = None,
) -> list[str]:
    """List the Pauli labels of a named set, or check a list of labels.

    Parameters
    ----------
    n_qubits
        The number of reservoir qubits.
    observables
        ``"z"`` for Z on each qubit, ``"x-pairs"`` for X on each qubit and each pair, which take one
        basis, ``"one-body"`` for X, Y and Z on each, ``"two-body"`` for all one- and two-body
        Paulis, ``"all"`` for every Pauli but the identity, or a list of labels. ``"neighbours"`` is
        ``"one-body"`` and the two-body Paulis on ``pairs``.
    pairs
        The coupled qubits, the lower first. A model gives its own.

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
            f"Pauli labels or, for a model that measures, one of {BIT_SETS}; got {observables!r}."
        )
    if observables == "all" and 4**n_qubits > MAX_OBSERVABLES:
        raise ValueError(
            f"Every Pauli on {n_qubits} qubits is more than the limit of {MAX_OBSERVABLES:,} "
            "observables; use 'two-body' or a list."
        )
    if observables == "neighbours" and pairs is None:
        raise ValueError(
            "'neighbours' depends on the couplings. Give the coupled pairs too, or use "
            "model.feature_names('neighbours')."
        )
    largest = {"x-pairs": 2, "neighbours": 2, "two-body": 2, "all": n_qubits}.get(observables, 1)
    axes = {"z": "Z", "x-pairs": "X"}.get(observables, "XYZ")
    return [
        pauli_label(n_qubits, dict(zip(qubits, letters, strict=True)))
        for weight in range(1, largest + 1)
        for qubits in combinations(range(n_qubits), weight)
        if pairs is None or weight == 1 or qubits in pairs
        for letters in product(axes, repeat=weight)
    ]


def are_bits(observables: Observables) -> bool:
    """Whether it is the name of one of ``BIT_SETS``."""
    return isinstance(observables, str) and observables in BIT_SETS


@dataclass(frozen=True)
class ObservableSet:
    """Checked observables, each a sum of Paulis on the same qubits.

    They cover the reservoir qubits or, if any of them reads a memory qubit, those and the memory
    qubits. Iterating gives them in a form that ``of`` reads back and JSON holds.

    Attributes
    ----------
    names
        A label as it was given, or a sum written out.
    sums
        Each observable's terms.
    of_bits
        Whether a label has a letter for each of a step's measurements, and not for each qubit. A Z
        then stands for (−1)^outcome.
    """

    names: tuple[str, ...]
    sums: tuple[PauliSum, ...]
    of_bits: bool = False

    @classmethod
    def measured(cls, name: str, qubits: Sequence[int]) -> "ObservableSet":
        """One of ``BIT_SETS``, for a step that measures these qubits in turn.

        The chance of some outcomes b is the mean of Π_k (1 + (−1)^b_k Z_k) / 2.

        Examples
        --------
        >>> ObservableSet.measured("outcomes", [2, 0]).names
        ('bit0(q2)', 'bit1(q0)')
        >>> ObservableSet.measured("probabilities", [2, 0]).names
        ('P(00)', 'P(01)', 'P(10)', 'P(11)')
        """
        if not (n := len(qubits)):
            raise ValueError(
                f"The step measures nothing, so it has no {name}. Add a measurement or a Measure "
                "stage, or read Paulis such as 'z' or 'two-body'."
            )
        if name == "outcomes":
            names = (f"bit{bit}(q{qubit})" for bit, qubit in enumerate(qubits))
            signs = (((pauli_label(n, {bit: "Z"}), 1.0),) for bit in range(n))
            return cls(tuple(names), tuple(signs), of_bits=True)
        if n > MAX_PROBABILITY_BITS:
            raise ValueError(
                f"The step measures {n} bits, and probabilities are taken of at most "
                f"{MAX_PROBABILITY_BITS}. Use 'outcomes', or measure fewer."
            )
        labels = ["".join(letters) for letters in product("IZ", repeat=n)]
        sums = (
            tuple((label, (-1) ** (b & k).bit_count() / 2**n) for k, label in enumerate(labels))
            for b in range(2**n)
        )
        return cls(tuple(f"P({b:0{n}b})" for b in range(2**n)), tuple(sums), of_bits=True)

    @classmethod
    def of(
        cls,
        observables: Observables,
        n_qubits: int,
        n_state_qubits: int,
        pairs: Collection[tuple[int, ...]] | None = None,
    ) -> "ObservableSet":
        """Check ``observables`` for a model with so many reservoir qubits, and so many in all."""
        if is_operator(observables):
            observables = [observables]
        if isinstance(observables, str) and observables.endswith(WITH_MEMORY):
            observables, n_qubits = observables.removesuffix(WITH_MEMORY), n_state_qubits
        if isinstance(observables, str) or not isinstance(observables, Iterable):
            labels = pauli_observables(n_qubits, observables, pairs)
            return cls(tuple(labels), tuple(((label, 1.0),) for label in labels))
        items = list(observables)
        whole_number("The number of observables", len(items), 0, MAX_OBSERVABLES)
        if not items:
            raise ValueError("observables is empty; give at least one Pauli label.")
        sums = [
            ((item, 1.0),) if isinstance(item, str) else pauli_sum(f"observables[{k}]", item)
            for k, item in enumerate(items)
        ]
        width = n_qubits
        for terms in sums:
            for label, _ in terms:
                with_memory = len(label) == n_state_qubits
                width = max(width, len(check_label(label, len(label) if with_memory else n_qubits)))
        padded = (tuple((label.rjust(width, "I"), c) for label, c in terms) for terms in sums)
        return cls(tuple(map(_name, sums)), tuple(padded))

    def __iter__(self) -> Iterator[str | dict[str, float]]:
        for name, terms in zip(self.names, self.sums, strict=True):
            yield name if name.isalpha() or self.of_bits else dict(terms)

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def paulis(self) -> list[str]:
        """The Paulis to find the expectations of. Without a sum, these are the observables."""
        labels = [label for terms in self.sums for label, _ in terms]
        return list(dict.fromkeys(labels)) if self.has_sums else labels

    @property
    def terms(self) -> "ObservableSet":
        """Each of ``paulis`` as an observable of its own."""
        sums = tuple(((label, 1.0),) for label in self.paulis)
        return ObservableSet(tuple(self.paulis), sums, self.of_bits)

    @cached_property
    def has_sums(self) -> bool:
        """Whether any observable is more than a Pauli."""
        return not all(name.isalpha() for name in self.names)

    @cached_property
    def weights(self) -> "csr_array":
        """Shape (observable, Pauli): the coefficients of ``paulis``."""
        from scipy.sparse import csr_array, eye_array

        if not self.has_sums:
            return eye_array(len(self), format="csr")
        column = {label: position for position, label in enumerate(self.paulis)}
        entries = [(k, column[label], c) for k, terms in enumerate(self.sums) for label, c in terms]
        rows, columns, values = zip(*entries, strict=True)
        return csr_array((values, (rows, columns)))

    def combine(self, expectations: Floats) -> Floats:
        """The observables, from the expectations of ``paulis`` of shape (row, Pauli)."""
        return np.asarray(expectations @ self.weights.T) if self.has_sums else expectations


def _name(terms: PauliSum) -> str:
    if len(terms) == 1 and terms[0][1] == 1:
        return terms[0][0]
    return " + ".join(f"{c:g}*{label}" for label, c in terms).replace("+ -", "- ")
