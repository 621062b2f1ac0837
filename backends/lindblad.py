"""The Lindbladian of an ``Evolve`` stage in the Pauli basis, and the action of its exponential.

    L(s) ρ = −i [H(s), ρ] + Σ_J (J ρ J† − (J†J ρ + ρ J†J) / 2)

With H and each J as sums of Paulis, every term is c · A ρ B for two Paulis, which moves each entry
of a Pauli vector to one other. So L(s) = L_0 + Σ_m s_m L_m is a sparse map, whose weights are 1
and the input channels.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any, TypeAlias

import numpy as np
from scipy.linalg import expm
from scipy.special import jv

from qrc_circuits.backends.kernel.maps import (
    LOW_BITS,
    PLACES,
    BlockMap,
    count_ys,
    distinct_rows,
    whole_map,
)
from qrc_circuits.backends.kernel.parts import Generator
from qrc_circuits.backends.kernel.planning import MAX_DENSE_QUBITS
from qrc_circuits.backends.kernel.simd import BLOCK
from qrc_circuits.checks import Complexes, Floats, Integers, require_memory
from qrc_circuits.physics.evolve import Evolve
from qrc_circuits.physics.operators import ComplexPauliSum, local_matrix, qubits_of
from qrc_circuits.physics.pauli_basis import pauli_index, to_density_matrix

_MAX_PRODUCTS = 10**6  # per step, in a reservoir too large for a dense exponential
_MAX_RADIUS = 200
_MAX_GROWTH = 7  # the logarithm of the bound on a term

_POWERS_OF_I = np.array([1, 1j, -1, -1j])

_Sandwich: TypeAlias = tuple[Any, int, int]
"""ρ → c · A ρ B, as c (or one c for each weight) and the positions of the Paulis A and B."""


class Lindbladian(Generator):
    """E(s) = exp(L(s) Δt), by a Chebyshev expansion in L that is accurate to round-off.

    The expansion covers inputs in [0, 1]. A larger input divides the step into equal parts, each
    of which is covered again.
    """

    def __init__(self, stage: Evolve) -> None:
        n, self._n_inputs = stage.width, stage.n_inputs
        self.qubits = tuple(range(n))
        rows = stage.dt * np.reshape(list(stage.terms.values()), (-1, 1 + stage.n_inputs))
        positions, drives = list(map(pauli_index, stage.terms)), rows.T[1:]
        self._centre_spread = _spread(n, positions, rows[:, 0] + drives.sum(axis=0) / 2)
        self.frequencies = np.array([_spread(n, positions, drive) for drive in drives])
        self._covered = max(self._centre_spread + self.frequencies.sum() / 2, 1e-3)
        extent = stage.dt * sum(map(_extent, stage.all_jumps))
        self.least_repeats, self._radius, self.expansion = _expansion(
            self._covered, complex(extent)
        )
        fixed = stage.dt * np.eye(1, 1 + stage.n_inputs)[0]
        sandwiches = [(0 * fixed, 0, 0)]  # so that there is one even if nothing acts
        for row, position in zip(rows, positions, strict=True):
            sandwiches += [(-1j * row, position, 0), (1j * row, 0, position)]
        for jump in stage.all_jumps:
            sandwiches += [(c * fixed, left, right) for c, left, right in _dissipator(jump)]
        self.blocks = _block_map(n, sandwiches)

    def repeats(self, inputs: Floats) -> Integers:
        """Into how many equal parts each input divides the step."""
        beyond = np.abs(inputs[:, : self._n_inputs] - 0.5) @ self.frequencies
        reach = (self._centre_spread + beyond) / self._covered
        return np.asarray(np.ceil(self.least_repeats * np.maximum(reach - 1e-9, 1)), np.int64)

    def weights(self, inputs: Floats) -> Floats:
        """The repeats; and 1 and the channels, scaled so that the map is 2 L Δt / radius."""
        repeats = self.repeats(inputs)
        if (
            len(self.qubits) > MAX_DENSE_QUBITS
            and repeats.max(initial=0) * len(self.expansion) > _MAX_PRODUCTS
        ):
            raise ValueError(
                f"One step would take more than {_MAX_PRODUCTS:,} products with the Lindbladian, "
                "the limit above 5 reservoir qubits. Scale the inputs to about [0, 1], or lower "
                "dt, the field or the damping rate."
            )
        scale = 2 / self._radius / repeats[:, None]
        return np.column_stack([repeats, scale, scale * inputs])

    def matrix(self, value: Floats) -> Floats:
        """E(s) by scaling and squaring, which takes time logarithmic in the input."""
        return np.asarray(expm(self.blocks.matrix(np.append(1, value[: self._n_inputs]))))


def hamiltonian_matrix(n: int, positions: list[int], coefficients: Floats) -> Complexes:
    """Σ c P on ``n`` qubits, for the Paulis at ``positions``."""
    vector = np.zeros(4**n)
    vector[positions] = coefficients * 2**n
    return to_density_matrix(vector)


def _spread(n: int, positions: list[int], coefficients: Floats) -> float:
    """The largest gap between two energies of Σ c P, which is the norm of its commutator."""
    return float(np.ptp(np.linalg.eigvalsh(hamiltonian_matrix(n, positions, coefficients))))


def _extent(jump: ComplexPauliSum) -> complex:
    """Bounds on the real and on the imaginary part of the numerical range of a dissipator.

    The loss is Hermitian, with norm ‖J‖². The numerical radius of any T is at most
    (‖T‖ + √‖T²‖) / 2, which bounds that of ρ → J ρ J†.
    """
    matrix = local_matrix(jump, qubits_of(jump))
    loss = np.linalg.norm(matrix, 2) ** 2
    gain = (loss + np.linalg.norm(matrix @ matrix, 2)) / 2
    return complex(loss + gain, gain)


def _expansion(spread: float, extent: complex) -> tuple[int, float, Floats]:
    """Choose equal parts of a step, and the radius R and coefficients of one part's expansion.

    exp(R X) = J_0(R) + 2 Σ_k J_k(R) φ_k(X), with φ_{k+1} = 2 X φ_k + φ_{k−1}. The φ_k stay within
    1 on the segment from −i to i. Jumps move the numerical range off it, where they grow as
    exp(k · rate). No term then exceeds exp(R sinh rate), and the step is divided until that
    cannot amplify round-off.
    """
    corner = complex(spread + extent.imag, extent.real)
    total = corner.real + corner.imag
    rate = np.arccosh(corner / total).real
    parts = math.ceil(total * max(1 / _MAX_RADIUS, np.sinh(rate) / _MAX_GROWTH))
    radius = total / parts
    orders = np.arange(int(3 * radius) + 40)
    bessel = jv(orders, radius)
    last = orders[np.abs(bessel) * np.exp(rate * orders) > 1e-15].max()
    return parts, radius, (bessel * np.where(orders, 2, 1))[: last + 1]


def _dissipator(jump: ComplexPauliSum) -> Iterator[_Sandwich]:
    """J ρ J† − (J†J ρ + ρ J†J) / 2, for J = Σ c P."""
    terms = [(pauli_index(label), c) for label, c in jump]
    for (a, first), (b, second) in product(terms, terms):
        weight = first * second.conjugate()
        loss = -weight * _POWERS_OF_I[_phase(b, a, 0)] / 2
        yield from [(weight, a, b), (loss, a ^ b, 0), (loss, 0, a ^ b)]


def _phase(left: Any, middle: Any, right: Any) -> Any:
    """The k in A Q B = i^k (A XOR Q XOR B), for Paulis at these positions.

    Each Pauli is i^(its Ys) · X^x Z^z, and each Z that passes an X gives a sign.
    """
    ys = count_ys(left) + count_ys(right) + count_ys(middle) + 3 * count_ys(left ^ middle ^ right)
    passes = _passes(left, middle) ^ _passes(left ^ middle, right)
    return (ys + 2 * np.bitwise_count(passes)) % 4


def _passes(first: Any, second: Any) -> Any:
    """A bit for each qubit where the first Pauli is Y or Z, and the second X or Y."""
    return (first >> 1) & (second >> 1 ^ second) & LOW_BITS


def _block_map(n: int, sandwiches: Iterable[_Sandwich]) -> BlockMap:
    """The sum of the sandwiches, on ``n`` qubits.

    A ρ B takes Pauli q XOR flip to q, where flip = A XOR B. Its phase is that of q's place in the
    first block, times that of q's block relative to the first.
    """
    groups: dict[int, dict[tuple[int, int], Any]] = defaultdict(lambda: defaultdict(complex))
    for c, left, right in sandwiches:
        groups[left ^ right][left, right] += c
    blocks = np.arange(0, 4**n, BLOCK)
    require_memory(
        72.0 * len(blocks) * len(groups), "The Lindbladian", "Use fewer qubits or terms."
    )
    positions = np.append(PLACES, blocks)[:, None]
    # Equal exchanges side by side make the loop's branches predictable.
    flips, table, patterns = sorted(groups, key=lambda flip: flip % BLOCK), [], list[Floats]()
    for flip in flips:
        (left, right), coefficients = np.transpose([*groups[flip]]), [*groups[flip].values()]
        phases = _phase(left, positions ^ flip, right)
        in_block = _POWERS_OF_I[phases[:BLOCK], None] * coefficients
        kinds, choice = distinct_rows((phases[BLOCK:] - phases[0]) % 4)
        options = (_POWERS_OF_I[kinds] @ in_block.T).real.swapaxes(0, 1)
        options[np.abs(options) < 1e-15 * np.abs(in_block).max()] = 0
        table.append(len(patterns) + choice)
        patterns.extend(options)
    return whole_map(np.array(flips), np.transpose(table), np.array(patterns))
