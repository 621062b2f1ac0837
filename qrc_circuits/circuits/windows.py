"""Windows: a measurement ends the reservoir's run, so each time point replays its recent inputs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

from qrc_circuits.checks import Floats, Integers, require_memory
from qrc_circuits.circuits.step import step_circuit
from qrc_circuits.physics.memory import AncillaMemory, ResidualMemory
from qrc_circuits.physics.model import ReservoirModel

FLIPS = "flip"
"""The name of the parameters that are 0 or π at random, and so sample a Pauli."""


@dataclass(frozen=True, eq=False)
class Windows:
    """What each circuit of a run replays.

    Attributes
    ----------
    values
        Shape (time, draw, step, value), oldest step first. A step's values are the input channels
        and then any sampled flips.
    lengths
        Shape (time, draw): how many steps are in use. Windows near the start of a run are shorter.
    """

    values: Floats
    lengths: Integers

    def __getitem__(self, times: slice) -> "Windows":
        return Windows(self.values[times], self.lengths[times])

    def __len__(self) -> int:
        return len(self.lengths)

    def distinct_lengths(self) -> list[int]:
        """The lengths that occur, shortest first. Each needs a circuit of its own."""
        return sorted(set(self.lengths.ravel().tolist()))

    def of_length(self, length: int) -> Floats:
        """The windows with this many steps, in order of time and draw: (row, step, value)."""
        return np.asarray(self.values[self.lengths == length][:, :length])


def flip_probability(model: ReservoirModel) -> float:
    """The chance of each of the X, Y and Z flips that together depolarize a memory qubit."""
    memory = model.memory
    if isinstance(memory, AncillaMemory) and memory.channel == "depolarizing":
        return (1 - math.sqrt(1 - memory.strength)) / 2
    return 0.0


def open_step(
    model: ReservoirModel, trotter_steps: int, *, helpers: int, paulis: bool = False
) -> QuantumCircuit:
    """One step without each helper's last reset, which the next step begins with instead.

    There it overlaps with gates on the other qubits, and also clears what routing left behind.
    With ``paulis``, rotations by the parameters ``flip`` stand in for the depolarizing channel.
    """
    n = model.n_qubits
    if paulis and isinstance(model.memory, AncillaMemory):
        model = model.with_memory(replace(model.memory, strength=0.0))
    circuit = step_circuit(model, trotter_steps, helpers=helpers)
    last_resets = {op.qubits: at for at, op in enumerate(circuit.data) if op.name == "reset"}
    for position in sorted(last_resets.values(), reverse=True):
        del circuit.data[position]
    if paulis:
        for index, flip in enumerate(ParameterVector(FLIPS, 3 * n)):
            (circuit.rx, circuit.ry, circuit.rz)[index % 3](flip, n + index // 3)
    return circuit


def value_columns(parameters: Iterable[Any], n_inputs: int) -> list[int]:
    """Where each of a step's parameters is found among a step's values."""
    return [p.index + (n_inputs if p.vector.name == FLIPS else 0) for p in parameters]


def unshare_parameters(step: QuantumCircuit) -> tuple[QuantumCircuit, list[Any]]:
    """Give each rotation parameters of its own, and list the originals that they stand for."""
    angles = {at: op.params[0] for at, op in enumerate(step.data) if op.is_parameterized()}
    uses = [sorted(angle.parameters, key=str) for angle in angles.values()]
    fresh = iter(ParameterVector("own", sum(map(len, uses))))
    circuit = step.copy()
    for (at, angle), originals in zip(angles.items(), uses, strict=True):
        own = angle.subs({original: next(fresh) for original in originals})
        circuit.data[at] = step.data[at].replace(operation=type(step.data[at].operation)(own))
    return circuit, [original for originals in uses for original in originals]


def window_circuit(step: QuantumCircuit, ending: QuantumCircuit, length: int) -> QuantumCircuit:
    """Repeat ``step``, each time with parameters of its own, and finish with ``ending``."""
    count = step.num_parameters
    values = list(ParameterVector("x", length * count))
    circuit = ending.copy_empty_like(name=f"window{length}")
    for position in range(length):
        own = values[position * count : (position + 1) * count]
        circuit.compose(step.assign_parameters(own), inplace=True, copy=False)
    return circuit.compose(ending)


def reach(model: ReservoirModel, window: int) -> int:
    """How many inputs before the present one a window can hold."""
    return (window - 1) * model.history_length


def draw_windows(
    model: ReservoirModel,
    past: Floats,
    inputs: Floats,
    *,
    window: int,
    draws: int,
    paulis: bool,
    seed: int,
    first_step: int = 0,
) -> Windows:
    """Draw the windows of ``inputs``, which follow ``past``.

    Unrolling the residual mixture gives a random path back through time: from step k to k − 1 with
    probability λ, and otherwise to k − delay. A path ends where it leaves the series, since the
    history starts filled with the initial state. The draws of a time point depend only on ``seed``
    and its position, so a split run draws what a whole one does.
    """
    n_flips = 3 * model.n_qubits if paulis else 0
    shape = (len(inputs), draws, window, model.n_inputs + n_flips)
    require_memory(24 * math.prod(shape), "Listing the windows", "Use fewer points or draws.")
    jumps = np.ones(shape[:3], dtype=np.int64)
    flips = np.zeros((*shape[:3], n_flips))
    if paulis or isinstance(model.memory, ResidualMemory):
        for time in range(len(inputs)):
            rng = np.random.default_rng([seed, model.fingerprint, first_step + time])
            if isinstance(model.memory, ResidualMemory):
                jumps[time][rng.random(shape[1:3]) >= model.memory.weight] = model.memory.delay
            flips[time] = math.pi * (rng.random(flips.shape[1:]) < flip_probability(model))
    present = len(past) + np.arange(len(inputs))[:, None, None]
    newest_first = present - (jumps.cumsum(axis=2) - jumps)
    lengths = (newest_first >= 0).sum(axis=2)
    order = np.maximum(lengths[..., None] - 1 - np.arange(window), 0)
    visited = np.take_along_axis(newest_first, order, axis=2)
    return Windows(np.concatenate([np.vstack([past, inputs])[visited], flips], axis=3), lengths)
