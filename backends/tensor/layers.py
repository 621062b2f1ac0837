"""A step as layers of maps on different qubits, each of which is applied in one go.

A map on two qubits joins their tensors into a matrix θ, whose rows belong to one side of their bond
and whose columns to the other. Row and column 0 are the identity, so

    θ = θ[:, 0] θ[0, :] + C,

where C holds the correlations across the bond. The new bond keeps the first term, and the leading
singular vectors of C. One round of subspace iteration from the old bond finds those well enough:
more rounds lower the error by about a fifth, and cost as much as a bond that does the same. It
needs only the products of θ with a few vectors, so θ is never formed.

Rows and columns count with the weights of the other bonds (the "simple update"), and with a half
for X, Y and Z, which spares the Paulis on few qubits.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TypeVar

import numpy as np

from qrc_circuits.backends.kernel.parts import Part
from qrc_circuits.backends.tensor.network import FAINTEST, ONE, SPARE, ZERO, Network, padded
from qrc_circuits.checks import Floats, Integers

_Part = TypeVar("_Part", bound=Part)
_PAULI_WEIGHTS = np.array([1, 0.5, 0.5, 0.5])


def in_layers(maps: Iterable[_Part]) -> list[list[_Part]]:
    """Put each map as early as it can go. Rotations about one axis may overtake each other."""
    layers = defaultdict(list)
    axes: dict[int, str | None] = {}
    # For each qubit, the layers of its latest maps that commute, and the first that they may take.
    taken: dict[int, set[int]] = defaultdict(set)
    first: dict[int, int] = {}
    for local in maps:
        axis = getattr(local, "axis", None)
        for qubit in local.qubits:
            if axis is None or axis != axes.get(qubit):
                first[qubit], axes[qubit] = max(taken.pop(qubit, [-1])) + 1, axis
        number = max(first[qubit] for qubit in local.qubits)
        while any(number in taken[qubit] for qubit in local.qubits):
            number += 1
        for qubit in local.qubits:
            taken[qubit].add(number)
        layers[number].append(local)
    return [layers[number] for number in sorted(layers)]


class Singles:
    """Applies a map to each of some qubits."""

    def __init__(self, network: Network, groups: Sequence[tuple[int, ...]]) -> None:
        tensors = [network.tensors[qubit].reshape(4, -1) for (qubit,) in groups]
        self._read, self._write = padded(tensors, ZERO), padded(tensors, SPARE)
        self.work = 2e4 + 4 * self._read.size

    def apply(self, states: Floats, maps: Floats) -> None:
        """Change ``states`` (run, place) by ``maps`` (run, qubit, 4, 4)."""
        _put(states, self._write, maps @ states.take(self._read, axis=1))


class Side:
    """One end of each of some bonds. Its tensors are read as (run, bond, rest, entry × Pauli)."""

    def __init__(self, network: Network, pairs: Sequence[tuple[int, ...]]) -> None:
        tensors, weights = [], []
        for qubit, other in pairs:
            rest = [q for q in network.graph.neighbours[qubit] if q != other]
            tensor = network.facing(qubit, *rest, other, None)
            tensors.append(tensor.reshape(-1, *tensor.shape[-2:]))
            grid = np.meshgrid([ONE], *(network.weights[qubit, q] for q in rest), indexing="ij")
            weights.append(np.reshape(grid, (len(grid), -1)))
        self.read, self._write = padded(tensors, ZERO), padded(tensors, SPARE).mT.copy()
        self._weights = padded(weights, ONE)

    def weighted(self, states: Floats) -> tuple[Floats, Floats]:
        """The tensors times the weights of their other bonds, and those weights."""
        weights = states.take(self._weights, axis=1).prod(axis=2)[..., None]
        return states.take(self.read, axis=1).reshape(*weights.shape[:3], -1) * weights, weights

    def store(self, states: Floats, columns: Floats, scales: Floats, weights: Floats) -> None:
        """Write weighted tensors (run, bond, rest × Pauli, entry), with a scale for each entry."""
        scales = scales[..., None, :] / _PAULI_WEIGHTS[:, None]
        tensors = columns.reshape(*weights.shape[:3], -1)
        tensors *= scales.reshape(*weights.shape[:2], 1, -1)
        _put(states, self._write, tensors / weights)


class Pairs:
    """Applies a map to each of some pairs of neighbours. The larger tensor should come first."""

    def __init__(self, network: Network, groups: Sequence[tuple[int, ...]]) -> None:
        self.left, self.right = Side(network, groups), Side(network, [g[::-1] for g in groups])
        self._weights = padded([network.weights[a, b] for a, b in groups], SPARE)
        self.work = 2e5 + 1e4 * len(groups) + 20 * (self.left.read.size + self.right.read.size)

    def apply(self, states: Floats, maps: Floats) -> None:
        """Change ``states`` (run, place) by ``maps`` (run, pair, 16, 16), left qubit lowest."""
        (left, left_weights), (right, right_weights) = (
            side.weighted(states) for side in (self.left, self.right)
        )
        # From (right out, left out, right in, left in) to (left in, left out) × (right in, out).
        weighted = maps * np.outer(_PAULI_WEIGHTS, _PAULI_WEIGHTS).reshape(16, 1)
        by_side = weighted.reshape(-1, 4, 4, 4, 4).transpose(0, 4, 2, 3, 1)
        forth = by_side.reshape(*maps.shape[:2], 1, 16, 16)
        # The old bond is a good guess. The noise lets in what it does not hold.
        basis = right.reshape(*right.shape[:3], -1, 4).swapaxes(3, 4)
        basis = basis.reshape(*right.shape[:2], -1, basis.shape[4])
        basis = basis + FAINTEST * _noise(basis.shape[2:])
        columns = _times(left, forth, right, _with_identity(basis))
        rows = _times(right, forth.mT, left, _with_identity(columns))
        marginal = rows[..., 0].copy()
        basis = np.linalg.qr(_with_identity(rows)).Q
        columns = _times(left, forth, right, basis)
        roots = (columns.mT @ columns).diagonal(0, 2, 3) ** 0.25 + FAINTEST
        roots[..., 0], basis[..., 0] = 1, marginal
        states[:, self._weights] = roots
        self.left.store(states, columns, 1 / roots, left_weights)
        self.right.store(states, basis, roots, right_weights)


def _times(left: Floats, maps: Floats, right: Floats, vectors: Floats) -> Floats:
    """θ times the first of ``vectors``, which is the identity, and C times each other."""
    batch, count = vectors.shape[:2], vectors.shape[3]
    inner = right.mT @ vectors.reshape(*batch, -1, 4 * count)
    mapped = maps @ inner.reshape(*batch, -1, 16, count)
    product = (left @ mapped.reshape(*batch, -1, 4 * count)).reshape(*batch, -1, count)
    # The trace, product[0, 0], is 1 but for round-off, which would double with every map.
    without_first = np.eye(count) + np.zeros((*batch, 1, 1))
    without_first[..., 0, :] = -product[..., 0, :] / product[..., 0, :1]
    without_first[..., 0, 0] = 1 / product[..., 0, 0]
    return product @ without_first


def _put(states: Floats, places: Integers, values: Floats) -> None:
    for state, own in zip(states, values, strict=True):  # This is quicker than all rows at once.
        state[places.ravel()] = own.ravel()


def _with_identity(vectors: Floats) -> Floats:
    vectors[..., 0] = 0
    vectors[..., 0, 0] = 1
    return vectors


@lru_cache
def _noise(shape: tuple[int, ...]) -> Floats:
    return np.random.default_rng(0).normal(size=shape)
