"""A step as layers of maps on the sites of a network, whatever its bond.

Each recorded outcome is written to a *register*: one more qubit, which holds a classical bit. A
product of outcomes is then a feature like any other.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, reduce
from itertools import chain
from typing import TypeVar

import numpy as np

from qrc_circuits.backends.engines.steps import Step, fewest_maps
from qrc_circuits.backends.kernel.parts import LocalMap, Outcomes, Part, Readout
from qrc_circuits.backends.tensor.graph import REMEDY, Graph
from qrc_circuits.backends.tensor.network import LEG_BASES
from qrc_circuits.checks import Floats

MAX_MAP_QUBITS = 5
"""The matrix of a map has 16^qubits entries."""

_Part = TypeVar("_Part", bound=Part)
_PREPARE = np.array([np.outer([1, 0, 0, z], [1, 0, 0, 0]) for z in (1, -1)])  # a register's 0 or 1
_COPY = np.array([np.outer([1, 0, 0, z], [1, 0, 0, z]) / 2 for z in (1, -1)])
_ROUND_OFF = 1e-13


class Schedule:
    """A step, with registers for its outcomes and those of ``lags`` − 1 steps before.

    Attributes
    ----------
    registers
        Their numbers as qubits, of shape (lag, bit).
    layers
        Each has maps on different sites, and may have a ``Readout``.
    sides
        Each map's qubits on each of its sites. The site with more legs is first.
    matrices
        Each map's matrices in the basis of the legs, as ``operations`` takes them.
    """

    def __init__(self, step: Step, lags: int = 1) -> None:
        given, n_bits = step.parts_on(2), len(step.recorded)
        n = 1 + max(max(part.qubits) for part in given)
        self.step, self.registers = step, n + np.arange(lags * n_bits).reshape(lags, n_bits)
        qubits = range(n + self.registers.size)
        # The oldest outcomes are overwritten first.
        parts: list[Part] = [
            _recording(_COPY, (qubit,), [qubit + n_bits]) for qubit in qubits[n:][::-1][n_bits:]
        ]
        for part in given:
            if isinstance(part, LocalMap) and isinstance(part.weights, Outcomes):
                part = _recording(part.matrices, part.qubits, [n + b for b in part.weights.bits])
            if isinstance(part, Readout):
                if n_bits:
                    continue
            elif len(part.qubits) > MAX_MAP_QUBITS:
                raise ValueError(
                    f"A tensor network takes gates and channels on at most {MAX_MAP_QUBITS} "
                    f"qubits, and this step has one on {part.qubits}. {REMEDY}"
                )
            parts.append(part)
        if n_bits:  # Registers are read when the step is over.
            parts.append(Readout(tuple(qubits)))
        # Gates that commute are spread over few layers before they are multiplied together.
        merged = fewest_maps(chain(*_in_layers(parts, qubits)))
        maps = [local for local in dict.fromkeys(merged) if isinstance(local, LocalMap)]
        quantum = {q for local in maps for q in local.qubits if _makes_coherence(local, q)}
        levels = [4 if qubit in quantum else 2 for qubit in qubits]
        self.graph = Graph(levels, {local.qubits for local in maps})
        self.layers = _in_layers(merged, self.graph.site_of)
        self.sides = {local: self.graph.by_site(local.qubits) for local in maps}
        self.matrices = {local: self._in_legs(local) for local in maps}

    def _in_legs(self, local: LocalMap) -> Floats:
        qubits = list(chain(*self.sides[local].values()))
        basis, inverse = _basis(*(self.graph.levels[qubit] for qubit in qubits))
        return (basis @ local.on(qubits[::-1]) @ inverse).mT.reshape(len(local.matrices), -1)


@cache
def _basis(*levels: int) -> tuple[Floats, Floats]:
    """The matrix from Paulis to the entries of legs with these sizes, and back."""
    basis = reduce(np.kron, [LEG_BASES[size] for size in levels])
    return basis, np.linalg.pinv(basis)


def _recording(matrices: Floats, qubits: tuple[int, ...], registers: list[int]) -> LocalMap:
    """The map that applies one of ``matrices`` to some qubits, and tells registers which."""
    prepare = reduce(np.kron, [_PREPARE] * len(registers))
    joint = np.sum(list(map(np.kron, prepare, matrices)), axis=0, keepdims=True)
    return LocalMap((*qubits, *registers[::-1]), joint)


def _makes_coherence(local: LocalMap, qubit: int) -> bool:
    """Whether it can give X or Y to a qubit that has only 1 and Z."""
    letters = np.arange(local.matrices.shape[1]) >> 2 * local.qubits.index(qubit) & 3
    is_diagonal = letters % 3 == 0
    return bool(np.abs(local.matrices[:, ~is_diagonal][..., is_diagonal]).max() > _ROUND_OFF)


def _in_layers(maps: Iterable[_Part], site_of: Sequence[int]) -> list[list[_Part]]:
    """Put each map as early as it can go. Rotations about one axis may overtake each other."""
    layers = defaultdict(list)
    axes: dict[int, str | None] = {}
    # For each site, the layers of its latest maps that commute, and the first that they may take.
    taken: dict[int, set[int]] = defaultdict(set)
    first: dict[int, int] = {}
    for local in maps:
        axis, sites = getattr(local, "axis", None), {site_of[qubit] for qubit in local.qubits}
        for site in sites:
            if axis is None or axis != axes.get(site):
                first[site], axes[site] = max(taken.pop(site, [-1])) + 1, axis
        number = max(first[site] for site in sites)
        while any(number in taken[site] for site in sites):
            number += 1
        for site in sites:
            taken[site].add(number)
        layers[number].append(local)
    return [layers[number] for number in sorted(layers)]
