"""What is done to the tensors of a network, compiled.

Each operation reads one or two tensors as matrices (``Network.side``), whose rows count with the
weights of their other legs. That is the "simple update".

A map on two sites joins their tensors into a matrix θ, whose rows belong to one side of their bond
and whose columns to the other. Row and column 0 are the identity, so

    θ = θ[:, 0] θ[0, :] + C,

where C holds the correlations across the bond. The new bond keeps the first term, and the leading
singular vectors of C. Subspace iteration from the old bond finds those more quickly than an SVD.

A site with three neighbours has bond² rows, and nearly all its weight is in a few. So only those
choose the vectors, and the whole tensor is multiplied just once.

Plain loops stand where Numba would take seconds to compile NumPy's shorter forms.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numba import njit
from numpy.typing import NDArray

from qrc_circuits.backends.kernel.compiling import compiled, inlined
from qrc_circuits.checks import Floats, Integers

ON_SITE, ON_PAIR, DRAW, PASS_ON = range(4)
"""The kinds of operation: two for maps, and two for ``Stepper.draw``."""

ROUNDS, FORGETFUL_ROUNDS = 2, 12
"""Of subspace iteration. One round sometimes loses a strong correlation, and more than two hardly
lower the error. But it takes many until a cut forgets the old bond, and with it a run's start."""

Places: TypeAlias = NDArray[np.uint32]
Side: TypeAlias = tuple[Places, Places]

_Function = TypeVar("_Function")
_inner: Callable[[_Function], _Function] = njit  # The kernel's own inner loops may not allocate.

_HEAVY = 2  # rows that choose a bond's vectors, for each of its entries
_FAINTEST = 1e-12  # Weights are divided by, so none is 0.
_NOISE = 1e-5 * np.random.default_rng(0).normal(size=1021)


@partial(compiled, allocates=True)
def apply(
    states: Floats,
    values: Floats,
    runs: Integers,
    places: Places,
    matrices: Floats,
    rounds: int,
    operations: Places,
) -> float:
    """Apply ``operations`` to the ``runs`` of ``states`` (state, place), each with its ``values``.

    An operation is six rows of three. The first has its kind, its first value, and where its bond's
    singular values go. The others say where its matrices and its two sides are, each by a start and
    a shape. A map is Σ_j value_j · matrices[j], as (in, out) with the left site's Paulis highest. A
    draw replaces its value by the outcome. The result is the weight that the cuts discarded.
    """
    discarded = 0.0
    for number, run in enumerate(runs):
        state, own = states[run], values[number]
        for operation in operations:
            kind, first, spectrum = operation[0]
            left = _part(places, operation[2]), _part(places, operation[3])
            right = _part(places, operation[4]), _part(places, operation[5])
            tensor, terms = _read(state, left), _part(matrices, operation[1])
            if kind == DRAW:
                # A draw of 0 must not pick an outcome whose chance is only round-off.
                own[first] = own[first] + 1e-9 >= 0.5 + tensor[0, 1] / tensor[0, 0]
                given = tensor @ np.array([[1.0, 0.0], [2 - 4 * own[first], 0.0]])
                _write(state, left, given / given[0, 0])
            elif kind == PASS_ON:
                other = _read(state, right)
                _write(state, right, _with_first(other, other @ tensor[0] / tensor[0, 0]))
                _write(state, left, tensor @ _without_first(tensor[0]))
            else:
                flat = own[first : first + len(terms)] @ terms
                matrix = flat.reshape(int(len(flat) ** 0.5), -1)
                if kind == ON_SITE:
                    _write(state, left, tensor @ matrix)
                else:
                    discarded += _on_pair(state, matrix, tensor, left, right, spectrum, rounds)
    return discarded


@inlined
def _on_pair(
    state: Floats,
    matrix: Floats,
    tensor: Floats,
    left: Side,
    right: Side,
    spectrum: int,
    rounds: int,
) -> float:
    """The map has p Paulis on the left and q on the right. Tensors are (row, Pauli × bond).

    The result is the sum of the squared singular values that the cut drops.
    """
    (p, bond), q, other = left[1].shape, len(right[1]), _read(state, right)
    norms = np.square(tensor) @ np.ones(p * bond)
    norms[0] = np.inf
    heavy = tensor[np.argsort(-norms)[: _HEAVY * bond]]
    basis = other.reshape(-1, bond).copy()
    joined = _regrouped(heavy.reshape(-1, bond) @ basis.T, p, len(other), q, p * q)
    theta = _regrouped(joined @ matrix, len(other), p, q, len(basis))
    marginal = theta[0] / theta[0, 0]
    for row in range(len(theta)):  # This leaves C.
        first = theta[row, 0]
        for column in range(len(basis)):
            theta[row, column] -= first * marginal[column]
    # The old bond is a good guess. The noise lets in what it does not hold.
    for place in range(basis.size):
        basis.flat[place] += _NOISE[place % len(_NOISE)]
    for _ in range(rounds):
        basis = np.linalg.qr(_with_identity(theta.T @ (theta @ basis)))[0].copy()
    strengths = np.ones(len(theta)) @ np.square(theta @ basis)
    for entry in range(1, bond):
        state[spectrum + entry] = np.sqrt(strengths[entry]) + _FAINTEST
    # The left tensor becomes θ times these vectors, in all of its rows.
    vectors = _with_identity(basis) @ _without_first(marginal @ basis)
    inner = _regrouped(other.T @ vectors.reshape(len(other), -1), bond, q, bond, bond * bond)
    mapped = _regrouped(matrix, q, p, q, q * q) @ inner
    _write(state, left, tensor @ _regrouped(mapped, p, bond, bond, p * bond))
    _write(state, right, _with_first(basis, marginal).reshape(other.shape))
    # A cut that keeps everything must not report its round-off.
    whole, kept = theta.ravel() @ theta.ravel(), strengths @ np.ones(bond)
    return max(float((1 - _FAINTEST) * whole - kept), 0.0)


@_inner
def _regrouped(matrix: Floats, second: int, third: int, last: int, columns: int) -> Floats:
    """``matrix`` as four axes with the middle two exchanged, and then with so many ``columns``."""
    given = matrix.reshape(-1, second, third, last)
    result = np.empty((len(given), third, second, last))
    for i in range(len(given)):
        for j in range(second):
            for k in range(third):
                for m in range(last):
                    result[i, k, j, m] = given[i, j, k, m]
    return result.reshape(-1, columns)


@_inner
def _with_first(matrix: Floats, column: Floats) -> Floats:
    for row, value in enumerate(column):
        matrix[row, 0] = value
    return matrix


@_inner
def _without_first(row: Floats) -> Floats:
    """The matrix that turns ``row`` into (1, 0, 0, …), by adding its first entry to the others."""
    change = np.eye(len(row))
    for entry in range(1, len(row)):
        change[0, entry] = -row[entry] / row[0]
    change /= row[0]
    return change


@_inner
def _with_identity(vectors: Floats) -> Floats:
    vectors[:, 0] = 0
    vectors[0, 0] = 1
    return vectors


@_inner
def _part(pool: NDArray[Any], where: Places) -> NDArray[Any]:
    start, rows, columns = where
    return pool[start : start + rows * columns].reshape(rows, columns)


@_inner
def _weight(state: Floats, row: Places) -> float:
    weight = 1.0
    for place in row[1:]:
        weight *= state[place]
    return weight


@_inner
def _read(state: Floats, side: Side) -> Floats:
    rows, columns = side[0], side[1].ravel()
    matrix = np.empty((len(rows), len(columns)))
    for i, row in enumerate(rows):
        first, weight = row[0], _weight(state, row)
        for j, column in enumerate(columns):
            matrix[i, j] = weight * state[first + column]
    return matrix


@_inner
def _write(state: Floats, side: Side, matrix: Floats) -> None:
    rows, columns = side[0], side[1].ravel()
    for i, row in enumerate(rows):
        first, factor = row[0], 1 / _weight(state, row)
        for j, column in enumerate(columns):
            state[first + column] = factor * matrix[i, j]
