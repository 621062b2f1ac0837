"""Compiled loops over outcomes, whose bit q is qubit q, and over subsets of the qubits.

The last axis is only 2^n long, which leaves NumPy slower than the step that it observes.
"""

import numpy as np

from qrc_circuits.backends.kernel.compiling import compiled, inlined
from qrc_circuits.checks import Floats


def on_each_qubit(maps: Floats, values: Floats) -> Floats:
    """Apply ``maps`` (basis, qubit, 2, 2) to the bits that index ``values`` (…, basis, 2^n)."""
    result = np.array(values, float, order="C")
    _on_each_row(_fitting(maps, values.shape), result.reshape(-1, values.shape[-1]))
    return result


def outcome_chances(expectations: Floats) -> Floats:
    """The chance of each outcome (…, basis, 2^n), from the expectation of each subset's Pauli."""
    *_, n_bases, size = expectations.shape
    halves = np.tile([[0.5, 0.5], [0.5, -0.5]], (n_bases, size.bit_length() - 1, 1, 1))
    return on_each_qubit(halves, expectations)


def _fitting(maps: Floats, shape: tuple[int, ...]) -> Floats:
    """The loops check no bounds, so nothing else may reach them."""
    if shape[-2:] != (len(maps), 2 ** maps.shape[1]):
        raise ValueError(
            f"Outcomes of shape {shape} are not those of {len(maps)} bases on {maps.shape[1]} "
            "qubits. Use the counts of the circuits that these observables were measured with."
        )
    return np.ascontiguousarray(maps)


@inlined
def _on_each_bit(maps: Floats, basis: int, rows: Floats, row: int) -> None:
    for qubit in range(maps.shape[1]):
        a, b = maps[basis, qubit, 0, 0], maps[basis, qubit, 0, 1]
        c, d = maps[basis, qubit, 1, 0], maps[basis, qubit, 1, 1]
        for pair in range(rows.shape[1] // 2):
            zero = np.uint64(pair + (pair >> qubit << qubit))
            one = zero + np.uint64(1 << qubit)
            x, y = rows[row, zero], rows[row, one]
            rows[row, zero], rows[row, one] = a * x + b * y, c * x + d * y


@compiled
def _on_each_row(maps: Floats, rows: Floats) -> None:
    for first in range(0, len(rows), len(maps)):
        for basis in range(len(maps)):
            _on_each_bit(maps, basis, rows, first + basis)
