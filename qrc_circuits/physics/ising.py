"""The paper's transverse-field Ising reservoir, and random couplings for it."""

from collections.abc import Collection, Sequence
from itertools import combinations, pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.checks import Floats, finite_array, one_of, real_number, whole_number
from qrc_circuits.physics.evolve import Evolve, per_qubit
from qrc_circuits.physics.memory import Memory
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import MAX_QUBITS
from qrc_circuits.physics.operators import OperatorLike
from qrc_circuits.physics.pauli_basis import pauli_label

GRAPHS = ("all", "chain", "ring", "star", "heavy-hex", "none")

Graph: TypeAlias = str | Sequence[Sequence[int]]


def ising_model(
    couplings: ArrayLike,
    field: ArrayLike = 1.0,
    dt: float = 0.5,
    damping_rate: ArrayLike = 0.1,
    memory: Memory | None = None,
    *,
    input_weights: ArrayLike | None = None,
    jumps: OperatorLike = (),
) -> ReservoirModel:
    """Build the reservoir of the paper's Eq. 10.

    H(s) = Σ_{i<j} J_ij X_i X_j + Σ_i h_i Z_i + Σ_i h_i (1 + Σ_m s_m w_mi) X_i

    Parameters
    ----------
    couplings
        J, a symmetric or upper-triangular N × N matrix with a zero diagonal.
    field
        h, one number or one per qubit.
    dt, damping_rate, jumps
        As in ``Evolve``. The jumps add to the damping.
    memory
        As in ``ReservoirModel``.
    input_weights
        w, of shape (channels, N). The default is the paper's: one channel on every qubit.

    Examples
    --------
    >>> ising_model([[0, 0.7], [0.7, 0]]).n_qubits
    2
    """
    matrix = finite_array("couplings", couplings)
    if matrix.ndim != 2 or matrix.shape != matrix.T.shape:
        raise ValueError(f"couplings must be a square N × N matrix; got shape {matrix.shape}.")
    n = whole_number("The number of qubits", len(matrix), 1, MAX_QUBITS)
    lower = np.tril(matrix)
    if lower.any() and not np.allclose(lower, np.triu(matrix, 1).T, rtol=1e-12, atol=0):
        raise ValueError(
            "couplings must be symmetric or upper-triangular, with a zero diagonal; "
            "np.triu(couplings, 1) keeps the entries that count, those with i < j."
        )
    fields = np.array(per_qubit("field (h)", field, n))
    given = np.ones(n) if input_weights is None else input_weights
    weights = np.atleast_2d(finite_array("input_weights", given))
    if weights.shape[1:] != (n,):
        raise ValueError(f"input_weights must have shape (channels, {n}); got {weights.shape}.")

    drift, drives = ising_terms(matrix, fields, fields, fields * weights)
    stage = Evolve(drift, drives, dt, jumps, damping_rate=damping_rate)
    return ReservoirModel.from_stages(n, [stage], memory)


def ising_terms(
    couplings: Floats, z_fields: Floats, x_fields: Floats, input_fields: Floats, axes: str = ""
) -> tuple[dict[str, float], list[dict[str, float]]]:
    """The drift and the drives of an Ising Hamiltonian with any fields.

    H(s) = Σ_{i<j} J_ij X_i X_j + Σ_i z_i Z_i + Σ_i (x_i + Σ_m s_m w_mi) X_i

    ``couplings`` is (qubit, qubit), the fields z and x are (qubit,), and the input's fields w are
    (channel, qubit). ``axes`` has a letter, X or Y, to stand for X on each qubit, from qubit 0.
    """
    n = len(couplings)
    axes = axes or "X" * n

    def along(letters: str, fields: Floats) -> dict[str, float]:
        return {pauli_label(n, {i: letters[i]}): fields[i] for i in range(n)}

    drift = along("Z" * n, z_fields) | along(axes, x_fields)
    for i, j in np.argwhere(np.triu(couplings, 1)):
        drift[pauli_label(n, {i: axes[i], j: axes[j]})] = couplings[i, j]
    return drift, [along(axes, row) for row in input_fields]


def random_couplings(
    n_qubits: int,
    *,
    graph: Graph = "all",
    scale: float = 1.0,
    seed: int | np.random.Generator | None = None,
) -> Floats:
    """Draw a symmetric matrix of couplings, uniform in [−scale, scale] on the edges of a graph.

    ``graph`` is ``"all"``, ``"chain"``, ``"ring"``, ``"star"``, ``"heavy-hex"``, ``"none"`` or a
    list of qubit pairs. Heavy-hex is a connected corner of IBM's lattice, and at 156 qubits it is a
    Heron chip, numbered alike. Under one seed, an edge has the same coupling in every graph that
    holds it.
    """
    n = whole_number("n_qubits", n_qubits, 1, MAX_QUBITS)
    scale = real_number("The coupling scale", scale, 0)
    draws = np.random.default_rng(seed).uniform(-scale, scale, (n, n))
    couplings = np.zeros((n, n))
    for i, j in map(sorted, _edges(n, graph)):
        couplings[i, j] = draws[i, j]
    return couplings + couplings.T


def _edges(n: int, graph: Graph) -> Sequence[Sequence[int]]:
    if isinstance(graph, str):
        one_of("graph", graph, GRAPHS)
        if graph == "heavy-hex":
            return _heavy_hex(n)
        chain = list(pairwise(range(n)))
        return {
            "all": list(combinations(range(n), 2)),
            "chain": chain,
            "ring": [*chain, (0, n - 1)] if n > 2 else chain,
            "star": [(0, i) for i in range(1, n)],
            "none": [],
        }[graph]
    # An iterator would be used up by the first reservoir, and leave the others uncoupled.
    if not isinstance(graph, Collection):
        raise ValueError(
            f"graph must be one of {', '.join(GRAPHS)} or a list of pairs; got {graph!r}."
        )
    for edge in graph:
        if not isinstance(edge, Sequence | np.ndarray) or len(edge) != 2 or edge[0] == edge[1]:
            raise ValueError(f"Each edge of graph must join two different qubits; got {edge!r}.")
        for qubit in edge:
            whole_number("A qubit of graph", qubit, 0, n - 1)
    return graph


def _heavy_hex(n: int) -> list[tuple[int, int]]:
    """The couplings of the n qubits nearest to the first junction of a Heron's lattice."""
    # A row of 16 qubits is followed by the 4 that lead to the next row. Wider chips get more rows.
    firsts = range(0, max(n, 156) + 4, 20)
    edges = [edge for first in firsts for edge in pairwise(range(first, first + 16))]
    for row, first in enumerate(firsts[:-1]):
        for bridge, above in enumerate(range(first + 3 - row % 2 * 2, first + 16, 4), first + 16):
            edges += [(above, bridge), (bridge, above + 20)]
    nearest = [3]
    for qubit in nearest:
        nearest += [q for edge in edges if qubit in edge for q in edge if q not in nearest]
    kept = sorted(nearest[:n])
    return [(kept.index(a), kept.index(b)) for a, b in edges if a in kept and b in kept]
