"""The Lindbladian of an ``Evolve`` stage in the Pauli basis, and the action of its exponential.

    L(s) ρ = −i [H(s), ρ] + Σ_J (J ρ J† − (J†J ρ + ρ J†J) / 2)

With H and each J as sums of Paulis, every term is c · A ρ B for two Paulis, which moves each entry
of a Pauli vector to one other. So L is a sparse map, and H's coefficients are its weights.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import product
from typing import TypeAlias

import numpy as np
from scipy.linalg import expm
from scipy.special import jv

from qrc_circuits.backends.kernel.maps import BlockMap, distinct_rows
from qrc_circuits.backends.kernel.parts import Generator
from qrc_circuits.backends.kernel.planning import MAX_DENSE_QUBITS
from qrc_circuits.backends.kernel.simd import BLOCK
from qrc_circuits.checks import Complexes, Floats, Integers, require_memory
from qrc_circuits.physics.evolve import Evolve
from qrc_circuits.physics.operators import ComplexPauliSum, local_matrix, qubits_of
from qrc_circuits.physics.pauli_basis import pauli_index, to_density_matrix

_MAX_PRODUCTS = 10**6  # per step, in a reservoir too large for a dense exponential

# P_a P_b = i^_PHASE[a, b] P_(a XOR b) for the digits I, X, Y, Z.
_PHASE = np.array([[0, 0, 0, 0], [0, 0, 1, 3], [0, 3, 0, 1], [0, 1, 3, 0]], np.int8)
_POWERS_OF_I = np.array([1, 1j, -1, -1j])

_Sandwich: TypeAlias = tuple[complex, int, int]
"""ρ → c · A ρ B, as c and the positions of the Paulis A and B."""


class Lindbladian(Generator):
    """E(s) = exp(L(s) Δt), by a Chebyshev expansion in L that is accurate to round-off.

    The expansion covers inputs in [0, 1]. A larger input divides the step into equal parts, each
    of which is covered again.
    """

    def __init__(self, stage: Evolve) -> None:
        n, self._n_inputs = stage.width, stage.n_inputs
        self.qubits = tuple(range(n))
        rows = np.reshape(list(stage.terms.values()), (-1, 1 + stage.n_inputs))
        self._coefficients = rows * stage.dt
        positions = [pauli_index(label) for label in stage.terms]
        centre = self._coefficients @ np.append(1, np.full(stage.n_inputs, 0.5))
        spreads = [_spread(n, positions, c) for c in (centre, *self._coefficients.T[1:])]
        self._centre_spread, self.frequencies = spreads[0], np.array(spreads[1:])
        self._covered = max(spreads[0] + self.frequencies.sum() / 2, 1e-3)
        extent = stage.dt * sum(map(_extent, stage.all_jumps))
        self._parts, self._radius, self.expansion = _expansion(self._covered, complex(extent))
        jumps = [(stage.dt * c, a, b) for jump in stage.all_jumps for c, a, b in _dissipator(jump)]
        self.blocks = _block_map(n, [jumps, *([(-1j, p, 0), (1j, 0, p)] for p in positions)])

    def repeats(self, inputs: Floats) -> Integers:
        """Into how many equal parts each input divides the step."""
        beyond = np.abs(inputs[:, : self._n_inputs] - 0.5) @ self.frequencies
        reach = (self._centre_spread + beyond) / self._covered
        return np.asarray(np.ceil(self._parts * np.maximum(reach - 1e-9, 1)).astype(np.int64))

    def weights(self, inputs: Floats) -> Floats:
        """The jumps' weight and H's, scaled so that the map is 2 L Δt / radius, and the repeats."""
        repeats = self.repeats(inputs)
        too_many = repeats * len(self.expansion) > _MAX_PRODUCTS
        if len(self.qubits) > MAX_DENSE_QUBITS and too_many.any():
            raise ValueError(
                f"One step would take more than {_MAX_PRODUCTS:,} products with the Lindbladian, "
                "the limit above 5 reservoir qubits. Scale the inputs to about [0, 1], or lower "
                "dt, the field or the damping rate."
            )
        weights = np.ones((len(inputs), 2 + len(self._coefficients)))
        drives = inputs[:, : self._n_inputs] @ self._coefficients[:, 1:].T
        weights[:, 1:-1] = self._coefficients[:, 0] + drives
        weights *= (2 / self._radius / repeats)[:, None]
        weights[:, -1] = repeats
        return weights

    def matrix(self, value: Floats) -> Floats:
        """E(s) by scaling and squaring, which takes time logarithmic in the input."""
        *weights, repeats = self.weights(value[None])[0]
        generator = self.blocks.matrix(np.array([1, *weights]))
        return np.asarray(expm(generator * (self._radius * repeats / 2)))


def hamiltonian_matrix(n: int, positions: list[int], coefficients: Floats) -> Complexes:
    """Σ c P on ``n`` qubits, for the Paulis at ``positions``."""
    vector = np.zeros(4**n)
    vector[positions] = coefficients * 2**n
    return to_density_matrix(vector)


def _spread(n: int, positions: list[int], coefficients: Floats) -> float:
    """The largest gap between two energies of Σ c P, which is the norm of its commutator."""
    return float(np.ptp(np.linalg.eigvalsh(hamiltonian_matrix(n, positions, coefficients))))


@lru_cache(maxsize=256)
def _extent(jump: ComplexPauliSum) -> complex:
    """Bounds on the real and on the imaginary part of the numerical range of a dissipator."""
    qubits = qubits_of(jump)
    matrix = local_matrix(jump, qubits)
    if len(qubits) > 3:
        return complex(2, 1) * float(np.linalg.norm(matrix, 2)) ** 2
    loss, identity = matrix.conj().T @ matrix / 2, np.eye(len(matrix))
    whole = np.kron(matrix, matrix.conj()) - np.kron(loss, identity) - np.kron(identity, loss.T)
    return complex(*(np.linalg.norm(whole + sign * whole.conj().T, 2) / 2 for sign in (1, -1)))


def _expansion(spread: float, extent: complex) -> tuple[int, float, Floats]:
    """Choose equal parts of a step, and the radius R and coefficients of one part's expansion.

    exp(R X) = J_0(R) + 2 Σ_k J_k(R) φ_k(X), with φ_{k+1} = 2 X φ_k + φ_{k−1}. The φ_k stay within
    1 on the segment from −i to i. Jumps move the numerical range off it, where they grow as
    growth^k; the step is divided until that growth cannot amplify round-off.
    """
    corner = complex(spread + extent.imag, extent.real)
    total = corner.real + corner.imag
    growth = abs(np.exp(np.arccosh(corner / total)))
    parts = math.ceil(total / 200)
    while True:
        radius = total / parts
        orders = np.arange(int(3 * radius) + 40)
        bessel = jv(orders, radius)
        sizes = np.abs(bessel) * growth**orders
        if sizes.max() < 300 and sizes[-1] < 1e-15:
            count = max(2, orders[sizes > 1e-15].max() + 1)
            return parts, radius, (bessel * np.where(orders, 2, 1))[:count]
        parts = math.ceil(1.25 * parts)


def _dissipator(jump: ComplexPauliSum) -> Iterator[_Sandwich]:
    """J ρ J† − (J†J ρ + ρ J†J) / 2, for J = Σ c P."""
    terms = [(pauli_index(label), c) for label, c in jump]
    for (a, first), (b, second) in product(terms, terms):
        weight = first * second.conjugate()
        loss = -weight * _POWERS_OF_I[_phases(b, np.array(a), 0) % 4] / 2
        yield from [(weight, a, b), (loss, a ^ b, 0), (loss, 0, a ^ b)]


def _phases(left: int, middles: Integers, right: int) -> Integers:
    """The power of i in the product of three Paulis, for each position of the middle one."""
    powers = np.zeros(middles.shape, np.int8)
    for shift in range(0, (left | right).bit_length(), 2):
        a, b = left >> shift & 3, right >> shift & 3
        if a or b:
            powers += (_PHASE[a] + _PHASE[a ^ np.arange(4), b])[middles >> shift & 3]
    return np.asarray(powers & 3)


def _block_map(n: int, weighted: Iterable[Iterable[_Sandwich]]) -> BlockMap:
    """Σ_j weight (1 + j) · Σ ``weighted[j]``, with one row per block.

    A ρ B takes Pauli q XOR flip to q, where flip = A XOR B. Its phase is that of its place in a
    block times that of the block.
    """
    groups: dict[tuple[int, int], dict[tuple[int, int], complex]]
    groups = defaultdict(lambda: defaultdict(complex))
    for weight, sandwiches in enumerate(weighted, start=1):
        for c, left, right in sandwiches:
            groups[left ^ right, weight][left, right] += c
    blocks, places = np.arange(0, max(4**n, BLOCK), BLOCK), np.arange(BLOCK)
    require_memory(
        56.0 * len(blocks) * len(groups), "The Lindbladian", "Use fewer qubits or terms."
    )
    # One pattern of zeros comes first, so that there is one even if nothing acts.
    flips, numbers, patterns, weights = [0], [np.full(len(blocks), -1)], [np.zeros((1, BLOCK))], [0]
    # Equal exchanges side by side make the loop's branches predictable.
    for flip, weight in sorted(groups, key=lambda key: key[0] % BLOCK):
        sides, coefficients = zip(*groups[flip, weight].items(), strict=True)
        outer = [_phases(a & -BLOCK, blocks ^ flip, b & -BLOCK) for a, b in sides]
        inner = [_phases(a % BLOCK, places ^ flip, b % BLOCK) for a, b in sides]
        kinds, choice = distinct_rows(np.transpose(outer))
        options = ((_POWERS_OF_I[kinds] * coefficients) @ _POWERS_OF_I[np.array(inner)]).real
        options[np.abs(options) < 1e-15 * np.abs(coefficients).max()] = 0
        options, option = distinct_rows(options)
        own = np.where(options.any(axis=1), len(weights) + np.arange(len(options)), -1)
        flips.append(flip)
        numbers.append(own[option][choice])
        patterns.append(options)
        weights += [weight] * len(options)
    table = np.column_stack(numbers)
    row, column = np.nonzero(table >= 0)
    flipped = np.array(flips)[column]
    return BlockMap(
        int(blocks[-1]),
        blocks,
        (table >= 0).sum(axis=1),
        np.column_stack([blocks[row] ^ (flipped & -BLOCK), table[row, column], flipped % BLOCK]),
        np.column_stack([np.arange(len(weights)), weights]),
        np.concatenate(patterns),
    )
