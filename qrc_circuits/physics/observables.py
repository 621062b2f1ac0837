"""What is read from a reservoir: Paulis, named sets of them, and weighted sums."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from typing import TYPE_CHECKING, Any, TypeAlias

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


def pauli_observables(n_qubits: int, observables: str | Iterable[str] = "two-body") -> list[str]:
    """List the Pauli labels of a named set, or check a list of labels.

    Parameters
    ----------
    n_qubits
        The number of reservoir qubits.
    observables
        ``"z"`` for Z on each qubit, ``"x-pairs"`` for X on each qubit and each pair, which take one
        basis, ``"one-body"`` for X, Y and Z on each, ``"two-body"`` for all one- and two-body
        Paulis, ``"all"`` for every Pauli but the identity, or a list of labels. A model's
        ``feature_names`` also knows ``"neighbours"``, which depends on its couplings.

    Examples
    --------
    >>> pauli_observables(3, "z")
    ['IIZ', 'IZI', 'ZII']
    """
    whole_number("n_qubits", n_qubits, 1, MAX_QUBITS)
    return list(ObservableSet.of(observables, n_qubits, n_qubits).names)


def _named_set(
    n_qubits: int, observables: Any, groups: Iterable[Sequence[int]] | None
) -> list[str]:
    """The labels of a named set. ``groups`` are the qubits that are coupled, if that is known."""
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
    n, axes = n_qubits, {"z": "Z", "x-pairs": "X"}.get(observables, "XYZ")
    largest = {"x-pairs": 2, "two-body": 2, "all": n}.get(observables, 1)
    supports = [qubits for size in range(largest) for qubits in combinations(range(n), size + 1)]
    if observables == "neighbours":
        if groups is None:
            raise ValueError(
                "'neighbours' depends on the couplings. Use model.feature_names('neighbours')."
            )
        pairs = {pair for group in groups for pair in combinations(group, 2)}
        supports += sorted(pair for pair in pairs if max(pair) < n)
    return [
        pauli_label(n, dict(zip(qubits, letters, strict=True)))
        for qubits in supports
        for letters in product(axes, repeat=len(qubits))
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
            return cls(tuple(names), cls.of("z", n, n).sums, of_bits=True)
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
        groups: Iterable[Sequence[int]] | None = None,
    ) -> "ObservableSet":
        """Check ``observables`` for a model with so many reservoir qubits, and so many in all."""
        if is_operator(observables):
            observables = [observables]
        if isinstance(observables, str) and observables.endswith(WITH_MEMORY):
            observables, n_qubits = observables.removesuffix(WITH_MEMORY), n_state_qubits
        if isinstance(observables, str) or not isinstance(observables, Iterable):
            return cls._of_labels(_named_set(n_qubits, observables, groups))
        items = list(observables)
        whole_number("The number of observables", len(items), 0, MAX_OBSERVABLES)
        if not items:
            raise ValueError("observables is empty; give at least one Pauli label.")
        sums = [
            ((item, 1.0),) if isinstance(item, str) else pauli_sum(f"observables[{k}]", item)
            for k, item in enumerate(items)
        ]
        width = max(
            len(check_label(label, n_state_qubits if len(label) == n_state_qubits else n_qubits))
            for terms in sums
            for label, _ in terms
        )
        padded = (tuple((label.rjust(width, "I"), c) for label, c in terms) for terms in sums)
        return cls(tuple(map(_name, sums)), tuple(padded))

    @classmethod
    def _of_labels(cls, labels: Sequence[str], of_bits: bool = False) -> "ObservableSet":
        return cls(tuple(labels), tuple(((label, 1.0),) for label in labels), of_bits)

    def __iter__(self) -> Iterator[str | dict[str, float]]:
        for name, terms in zip(self.names, self.sums, strict=True):
            yield name if name.isalpha() or self.of_bits else dict(terms)

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def paulis(self) -> list[str]:
        """The Paulis to find the expectations of. Each is listed once."""
        return list(dict.fromkeys(label for terms in self.sums for label, _ in terms))

    @property
    def terms(self) -> "ObservableSet":
        """Each of ``paulis`` as an observable of its own."""
        return self._of_labels(self.paulis, self.of_bits)

    @cached_property
    def weights(self) -> "csr_array":
        """Shape (observable, Pauli): the coefficients of ``paulis``."""
        from scipy.sparse import csr_array

        column = {label: position for position, label in enumerate(self.paulis)}
        entries = [(k, column[label], c) for k, terms in enumerate(self.sums) for label, c in terms]
        rows, columns, values = zip(*entries, strict=True)
        return csr_array((values, (rows, columns)))

    def combine(self, expectations: Floats) -> Floats:
        """The observables, from the expectations of ``paulis`` of shape (row, Pauli)."""
        return expectations if self._are_paulis else np.asarray(expectations @ self.weights.T)

    @cached_property
    def _are_paulis(self) -> bool:
        return list(self.names) == self.paulis


def _name(terms: PauliSum) -> str:
    if len(terms) == 1 and terms[0][1] == 1:
        return terms[0][0]
    return " + ".join(f"{c:g}*{label}" for label, c in terms).replace("+ -", "- ")
