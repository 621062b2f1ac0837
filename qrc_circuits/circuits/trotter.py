"""Product formulas: the order in which the parts of an evolution take turns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.polynomial import Legendre

from qrc_circuits.checks import one_of, whole_number

MAX_TROTTER_STEPS = 4096
ORDERS = (2, 4)

_Layer = TypeVar("_Layer")
Turns: TypeAlias = list[tuple[_Layer, float]]
"""Layers in the order in which they act, each with its share of the step's duration."""

# The four-stage formula of Omelyan, Mryglod and Folk (2002), as the durations of eight sweeps
# through the layers, forwards and backwards in turn. In that form it serves any number of layers.
_XI, _LAMBDA, _CHI = 0.1786178958448091, -0.2123418310626054, -0.06626458266981849
_HALF = (_XI, 0.5 - _LAMBDA - _XI, _CHI + _LAMBDA + _XI - 0.5, 0.5 - _CHI - _XI)
_FOURTH_ORDER = (*_HALF, *reversed(_HALF))

ONE_RULE_SLICES = 5
"""Up to so many fourth-order slices, one rule places the dissipation. More go in pairs."""


@dataclass(frozen=True)
class ProductFormula:
    """How an ``Evolve`` stage is cut up: ``trotter_steps`` slices, each of this ``order``."""

    trotter_steps: int = 4
    order: int = 2

    def __post_init__(self) -> None:
        whole_number("trotter_steps", self.trotter_steps, 1, MAX_TROTTER_STEPS)
        one_of("order", self.order, ORDERS)

    def __str__(self) -> str:
        return f"{self.trotter_steps} slice(s) of {'second' if self.order == 2 else 'fourth'} order"


@dataclass(frozen=True)
class NetworkFormula(ProductFormula):
    """The same for a tensor network, which keeps ``bond`` numbers across each coupling."""

    bond: int = 4

    def __str__(self) -> str:
        return f"{super().__str__()} at a bond of {self.bond}"


def second_order(layers: Sequence[_Layer], slices: int, share: float = 1.0) -> Turns[_Layer]:
    """Each slice runs through the layers and back, which cancels the first-order error."""
    return _sweeps(layers, [share / (2 * slices)] * (2 * slices))


def fourth_order(
    unitary: Sequence[_Layer], dissipative: Sequence[_Layer], slices: int
) -> Turns[_Layer]:
    """Fourth-order slices of the unitary layers, with the dissipation between them.

    A fourth-order slice runs partly backwards in time, which dissipation cannot. So it acts only
    between slices, at the nodes of Gauss–Lobatto rules, whose weights are all positive. What is
    left at second order is proportional to the square of the rates.
    """
    if not dissipative:
        return _sweeps(unitary, [share / slices for share in _FOURTH_ORDER] * slices)
    lengths, (first, *weights) = _lobatto(slices)
    turns = second_order(dissipative, 1, first)
    for length, weight in zip(lengths, weights, strict=True):
        turns += _sweeps(unitary, [share * length for share in _FOURTH_ORDER])
        turns += second_order(dissipative, 1, weight)
    return turns


def commuting_layers(labels: Iterable[str]) -> list[list[str]]:
    """Split Pauli terms into layers that each evolve without error.

    Layer 0 holds the one-qubit Z terms, which commute with the damping and are applied with it.
    The paper's Hamiltonian needs only one more layer, since its other terms are all X-type.
    """
    layers: list[list[str]] = [[]]
    for label in labels:
        if label.replace("I", "") == "Z":
            layers[0].append(label)
            continue
        for layer in layers[1:]:
            if all(_commute(label, other) for other in layer):
                layer.append(label)
                break
        else:
            layers.append([label])
    return layers


def _sweeps(layers: Sequence[_Layer], shares: Sequence[float]) -> Turns[_Layer]:
    """Run through the layers and back, once for each share. Neighbouring turns are joined."""
    forwards = range(len(layers))
    turns = [
        (number, share)
        for sweep, share in enumerate(shares)
        for number in (reversed(forwards) if sweep % 2 else forwards)
    ]
    runs = groupby(turns, key=lambda turn: turn[0])
    return [(layers[number], sum(share for _, share in run)) for number, run in runs]


@cache
def _lobatto(slices: int) -> tuple[list[float], list[float]]:
    """Each slice's share of the step, and the weights at their ends.

    Few slices are limited by the rule, so it spans them all. Many are limited by their own error,
    which is least if they are equal: the rule for a pair is Simpson's, and keeps them so.
    """
    lengths: list[float] = []
    weights = [0.0]
    pairs = [2] * (slices // 2 - 1) + [2 + slices % 2]
    for count in [slices] if slices <= ONE_RULE_SLICES else pairs:
        legendre = Legendre.basis(count)
        nodes = np.concatenate([[-1], legendre.deriv().roots().real, [1]])
        # Mirror images are made equal to the last bit, so that they share their gates.
        nodes = (nodes - nodes[::-1]) / 2
        first, *others = 1 / ((count + 1) * legendre(np.abs(nodes)) ** 2 * slices)
        lengths += (np.diff(nodes) * count / (2 * slices)).tolist()
        weights[-1] += float(first)
        weights += map(float, others)
    return lengths, weights


def _commute(first: str, second: str) -> bool:
    return sum(a != b and "I" not in (a, b) for a, b in zip(first, second, strict=True)) % 2 == 0
