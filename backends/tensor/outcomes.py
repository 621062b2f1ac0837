"""Drawing the outcomes of one step, each given all that were drawn before it.

Knowing an outcome changes the state of the qubits around it, so the network leaves its form: the
identity beyond a bond no longer sums to (1, 0, 0, …), but to some other message. A tour of the
graph carries those messages from one register to the next. A second tour hands the last of them
round, and a change of basis on each bond then restores the form. On a tree all of this is exact.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qrc_circuits.backends.tensor.graph import Graph
from qrc_circuits.backends.tensor.network import Network
from qrc_circuits.checks import Floats


class Sampler:
    """Draws the registers of ``network``, which are its qubits from ``first_register`` on."""

    def __init__(self, network: Network, first_register: int) -> None:
        self._network, self._first_register = network, first_register
        self._tour = list(_tour(network.graph, 0, set()))
        forwards = sorted(pair for pair in self._tour if pair[0] < pair[1])
        pairs = [*forwards, *(pair[::-1] for pair in forwards)]
        self._numbers = {pair: number for number, pair in enumerate(pairs)}

    def draw(self, states: Floats, draws: Floats) -> NDArray[np.bool_]:
        """Outcomes (state, bit) from uniform ``draws`` of that shape. ``states`` are changed."""
        network, found = self._network, np.empty(draws.shape, bool)
        around = network.graph.neighbours
        tensors = [
            states[:, places.flat[0] :][:, : places.size].reshape(-1, *places.shape)
            for places in network.tensors
        ]
        messages = np.zeros((len(self._numbers), len(states), network.bond))
        messages[..., 0] = 1
        sent = {
            pair: messages[number, :, : network.weights[pair].size]
            for pair, number in self._numbers.items()
        }
        for position, (qubit, to) in enumerate(2 * self._tour):
            tensor, bit = tensors[qubit], qubit - self._first_register
            if bit >= 0 and position < len(self._tour):
                trace, z = np.einsum("spk,sk->ps", tensor[:, ::3], sent[to, qubit])
                # A draw of 0 must not pick an outcome whose chance is only round-off.
                found[:, bit] = draws[:, bit] + 1e-9 >= (1 + z / trace) / 2
                tensor[:, 0] += (1 - 2.0 * found[:, bit, None]) * tensor[:, 3]
            operands: list[Any] = [tensor[:, 0], [..., *range(len(around[qubit]))]]
            for leg, other in enumerate(around[qubit]):
                operands += [] if other == to else [sent[other, qubit], [..., leg]]
            message = np.einsum(*operands, [..., around[qubit].index(to)])
            np.divide(message, message[:, :1], out=sent[qubit, to])
        changes = _changes_of_basis(*np.split(messages, 2))
        for qubit, tensor in enumerate(tensors):
            # Each pass changes the last leg and moves it to the front.
            turned = tensor
            for other, size in zip(around[qubit][::-1], tensor.shape[::-1], strict=False):
                change = changes[self._numbers[qubit, other], :, :size, :size]
                turned = change @ turned.reshape(len(states), -1, size).mT
            turned = turned.reshape(len(states), -1, 4).mT
            tensor[:] = (turned / turned[:, :1, :1]).reshape(tensor.shape)
        return found


def _tour(graph: Graph, qubit: int, seen: set[int]) -> Iterator[tuple[int, int]]:
    """Who sends to whom, in a depth-first walk that takes each qubit's registers first."""
    earlier = sorted(seen.intersection(graph.neighbours[qubit]))
    seen.add(qubit)
    yield from ((other, qubit) for other in earlier)
    for other in reversed(graph.neighbours[qubit]):
        if other not in seen:
            yield from _tour(graph, other, seen)
    yield from ((qubit, other) for other in earlier)


def _changes_of_basis(forth: Floats, back: Floats) -> Floats:
    """For the first end of each bond and then the second, what turns its message into (1, 0, …)."""
    first = np.tile(np.eye(forth.shape[2]), (*forth.shape[:2], 1, 1))
    first[..., 0] = -forth
    first[..., 0, :] = back
    return np.concatenate([first, np.linalg.inv(first).mT])
