"""The Lindbladian of a model in the Pauli basis, and the action of its exponential."""

import math

import numpy as np
from scipy.linalg import expm
from scipy.special import jv

from qrc_circuits.backends.kernel.drive import Drive
from qrc_circuits.backends.kernel.maps import PARTS, BlockMap, pack
from qrc_circuits.backends.kernel.simd import LANES
from qrc_circuits.checks import Floats, Integers
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.pauli_basis import pauli_index, to_density_matrix

_MAX_EXPM_WIDTH = 4**5
_MAX_PRODUCTS = 10**6  # per step, in a reservoir too large for a dense exponential

# P_a P_b = i^_PHASE[a, b] P_(a XOR b) for the digits I, X, Y, Z.
_PHASE = np.array([[0, 0, 0, 0], [0, 0, 1, 3], [0, 3, 0, 1], [0, 1, 3, 0]])
# Each qubit's X, Y and Z decay at these multiples of γ, and Z is fed from I at rate γ.
_DECAY = np.array([0, 0.5, 0.5, 1])


class LindbladDrive(Drive):
    """E(s) = exp(L(s) Δt), by a Chebyshev expansion in L that is accurate to round-off.

    The expansion covers inputs in [0, 1]. A larger input divides the step into equal parts, each
    of which is covered again.
    """

    def __init__(self, model: ReservoirModel) -> None:
        terms = model.terms()
        self.width = 4**model.n_qubits
        self._coefficients = np.reshape(list(terms.values()), (-1, 1 + model.n_inputs)) * model.dt
        self._damping = model.damping_rate * model.dt

        positions = [pauli_index(label) for label in terms]
        centre = self._coefficients @ np.append(1, np.full(model.n_inputs, 0.5))
        spreads = [self._spread(positions, c) for c in (centre, *self._coefficients.T[1:])]
        self._centre_spread, self.frequencies = spreads[0], np.array(spreads[1:])
        self._covered = max(spreads[0] + self.frequencies.sum() / 2, 1e-3)
        self._parts, self._radius, self.expansion = _expansion(
            self._covered, self._damping * model.n_qubits
        )
        self.program = pack([_generator(model.n_qubits, positions)])

    def weights(self, inputs: Floats) -> tuple[Floats, Integers]:
        """Weights 1, γ and then H's coefficients, scaled so that the map is 2 L Δt / radius."""
        reach = (self._centre_spread + np.abs(inputs - 0.5) @ self.frequencies) / self._covered
        repeats = np.ceil(self._parts * np.maximum(reach - 1e-9, 1)).astype(np.int64)
        if self.width > _MAX_EXPM_WIDTH and (repeats * len(self.expansion) > _MAX_PRODUCTS).any():
            raise ValueError(
                f"One step would take more than {_MAX_PRODUCTS:,} products with the Lindbladian, "
                "the limit above 5 reservoir qubits. Scale the inputs to about [0, 1], or lower "
                "dt, the field or the damping rate."
            )
        weights = np.empty((len(inputs), 2 + len(self._coefficients)))
        weights[:, 1] = self._damping
        weights[:, 2:] = self._coefficients[:, 0] + inputs @ self._coefficients[:, 1:].T
        weights[:, 1:] *= (2 / self._radius / repeats)[:, None]
        weights[:, 0] = 1
        return weights, repeats

    def prefers_matrix(self, repeats: Integers, n_vectors: int) -> Integers:
        """Scaling and squaring takes time logarithmic in the input, and repeating linear."""
        if self.width > _MAX_EXPM_WIDTH:
            return super().prefers_matrix(repeats, n_vectors)
        return np.flatnonzero(repeats > max(16, 4 * self.width // n_vectors))

    def matrix(self, value: Floats) -> Floats:
        """The dense matrix of E(s) at one input."""
        weights, repeats = self.weights(value[None])
        if repeats[0] <= 8:
            return super().matrix(value)
        generator = self._on_identity(np.empty(0), weights[0], 1)
        return np.asarray(expm(generator * (self._radius * repeats[0] / 2)))

    def _spread(self, positions: list[int], coefficients: Floats) -> float:
        """The largest gap between two energies of Σ c P, which is the norm of its commutator."""
        vector = np.zeros(self.width)
        vector[positions] = coefficients * math.sqrt(self.width)
        return float(np.ptp(np.linalg.eigvalsh(to_density_matrix(vector))))


def _expansion(spread: float, damping: float) -> tuple[int, float, Floats]:
    """Choose equal parts of a step, and the radius R and coefficients of one part's expansion.

    exp(R X) = J_0(R) + 2 Σ_k J_k(R) φ_k(X), with φ_{k+1} = 2 X φ_k + φ_{k−1}. The φ_k stay within
    1 on the segment from −i to i. Damping moves the numerical range off it, where they grow as
    growth^k; the step is divided until that growth cannot amplify round-off.
    """
    # One qubit's dissipator has its numerical range within γ [−1.21, 0.21] × iγ [−0.5, 0.5].
    corner = complex(spread + 0.5 * damping, 1.21 * damping)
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


def _generator(n: int, positions: list[int]) -> BlockMap:
    """L = weights[1] · D + Σ_t weights[2 + t] · (−i [P_t, ·]), with one row per block."""
    blocks, lanes = np.arange(0, 4**n, LANES), np.arange(LANES)
    high, low = range(2, n), range(min(n, 2))
    slots: list[int] = []
    patterns: list[Floats] = []
    columns: list[tuple[int, Integers]] = []

    def add(flip: int, slot: int, choice: Integers, options: Floats) -> None:
        """Add entry q ← q XOR flip, with the pattern ``options[choice]`` in each block."""
        numbers = np.where(options.any(axis=1), len(patterns) + np.arange(len(options)), -1)
        columns.append((flip, numbers[choice]))
        patterns.extend(options)
        slots.extend([slot] * len(options))

    def digit(index: Integers | int, qubit: int) -> Integers:
        return np.asarray(index >> 2 * qubit & 3)

    rates = sum((_DECAY[digit(blocks, q)] for q in high), np.zeros(len(blocks)))
    rates, choice = np.unique(rates, return_inverse=True)
    add(0, 1, choice, -(rates[:, None] + sum(_DECAY[digit(lanes, q)] for q in low)))
    for q in low:
        add(3 << 2 * q, 1, 0 * blocks, 1.0 * (digit(lanes, q) == 3)[None])
    for q in high:
        add(3 << 2 * q, 1, digit(blocks, q), np.outer(np.arange(4) == 3, np.ones(LANES)))
    for term, p in enumerate(positions):
        # If P Q = i^k R, then −i [P, Q] = 2 Im(i^k) R.
        outer = sum((_PHASE[digit(p, q), digit(blocks ^ p, q)] for q in high), 0 * blocks)
        inner = sum(_PHASE[digit(p, q), digit(lanes ^ p, q)] for q in low)
        options = np.array([0.0, 2.0, 0.0, -2.0])[(np.arange(4)[:, None] + inner) % 4]
        add(p, 2 + term, outer % 4, options)

    # Equal lane exchanges side by side make the loop's branches predictable.
    columns.sort(key=lambda column: column[0] % LANES)
    flips = np.array([flip for flip, _ in columns])
    table = np.column_stack([numbers for _, numbers in columns])
    row, column = np.nonzero(table >= 0)
    entries = [blocks[row] ^ (flips[column] & -LANES), table[row, column], flips[column] % LANES]
    parts = np.zeros((len(patterns), PARTS, LANES))
    parts[:, 0] = patterns
    return BlockMap(
        int(blocks[-1]),
        blocks,
        (table >= 0).sum(axis=1),
        np.column_stack(entries),
        np.outer(slots, np.arange(PARTS) == 0),
        parts,
    )
