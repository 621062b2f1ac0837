"""Windows: a measurement ends the reservoir's run, so each time point replays its recent inputs."""

import math
from dataclasses import dataclass
from typing import TypeGuard

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

from qrc_circuits.checks import Floats, Integers, require_memory
from qrc_circuits.circuits.angles import FLIPS
from qrc_circuits.circuits.step import count_parameters, parameter_values, write_stage
from qrc_circuits.circuits.trotter import ProductFormula
from qrc_circuits.circuits.writer import StepWriter, depolarizing_flip
from qrc_circuits.physics.memory import Memory, StoredMemory
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.stage import Stage
from qrc_circuits.physics.stages import Channel, Mix
from qrc_circuits.physics.walker import walk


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

    def __post_init__(self) -> None:
        if self.values.ndim != 4 or self.values.shape[:2] != self.lengths.shape:
            raise ValueError("the windows' values do not fit their lengths")

    def __getitem__(self, times: slice) -> "Windows":
        return Windows(self.values[times], self.lengths[times])

    def __len__(self) -> int:
        return len(self.lengths)

    def of_length(self, length: int) -> Floats:
        """The windows with this many steps, in order of time and draw: (row, step, value)."""
        return np.asarray(self.values[self.lengths == length][:, :length])


def circuit_values(model: ReservoirModel, values: Floats) -> Floats:
    """Turn the input channels of (…, value) into the step circuit's ``s``, and keep the flips."""
    inputs, flips = np.split(values.reshape(-1, values.shape[-1]), [model.n_inputs], axis=1)
    return np.hstack([parameter_values(model, inputs), flips]).reshape(*values.shape[:-1], -1)


def flip_probabilities(model: ReservoirModel) -> Floats:
    """The chance of each flip: X, Y and Z on each qubit of each depolarizing ``Channel``."""
    stages = [stage for stage in model.step if _depolarizes(stage)]
    return np.repeat([depolarizing_flip(s.strength) for s in stages for _ in s.qubits], 3)


def open_step(
    model: ReservoirModel, trotter_steps: int, *, helpers: int, paulis: bool = False
) -> QuantumCircuit:
    """One step without each helper's last reset, which the next step begins with instead.

    There it overlaps with gates on the other qubits, and also clears what routing left behind.
    With ``paulis``, rotations by the parameters ``flip`` stand in for depolarizing channels.
    """
    writer = writer_for(model, helpers)
    circuit, flips = writer.circuit, iter(ParameterVector(FLIPS, len(flip_probabilities(model))))
    for stage in model.step:
        if paulis and _depolarizes(stage):
            for qubit in stage.qubits:
                for rotate in (circuit.rx, circuit.ry, circuit.rz):
                    rotate(next(flips), qubit)
        else:
            write_stage(writer, stage, ProductFormula(trotter_steps))
    return drop_last_resets(writer.finish(), model.n_state_qubits)


def drop_last_resets(circuit: QuantumCircuit, n_state_qubits: int) -> QuantumCircuit:
    """Take each helper's last reset out of a step, and return that step."""
    last = {op.qubits[0]: at for at, op in enumerate(walk(circuit)) if op.name == "reset"}
    for at in sorted((last[qubit] for qubit in last if qubit >= n_state_qubits), reverse=True):
        del circuit.data[at]
    return circuit


def stage_using(model: ReservoirModel, instruction: str, *, paulis: bool = False) -> str | None:
    """Name the first stage whose gates include ``instruction``, if there is one."""
    for position, stage in enumerate(model.step):
        writer = writer_for(model, 1)
        if not (paulis and _depolarizes(stage)):
            write_stage(writer, stage, ProductFormula(1))
        if instruction in writer.circuit.count_ops():
            return f"stage {position} ({type(stage).__name__})"
    return None


def without_mixing(model: ReservoirModel) -> ReservoirModel:
    """What one window runs: the model without the classical mixing of past states."""
    if model.history_length == 1:
        return model
    n, memory = model.n_qubits, model.memory or Memory()
    before, own = (
        tuple(stage for stage in stages if not isinstance(stage, Mix))
        for stages in (memory.before(n), model.stages)
    )
    rest = StoredMemory(model.n_state_qubits - n, before, tuple(memory.after(n)))
    return model.with_memory(rest).with_stages(own)


def has_paths(model: ReservoirModel) -> bool:
    """Whether a window's way back through time is random."""
    return 0 < model.mixing.weight < 1 < model.mixing.delay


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

    Unrolling the mixture of past states gives a random path back through time: from step k to k − 1
    with probability λ, and otherwise to k − delay. A path ends where it leaves the series, since
    the history starts filled with the initial state. The draws of a time point depend only on
    ``seed`` and its position, so a split run draws what a whole one does.
    """
    chances, mixing = flip_probabilities(model) if paulis else np.empty(0), model.mixing
    shape = (len(inputs), draws, window, model.n_inputs + len(chances))
    require_memory(24 * math.prod(shape), "Listing the windows", "Use fewer points or draws.")
    jumps = np.ones(shape[:3], dtype=np.int64)
    flips = np.zeros((*shape[:3], len(chances)))
    if paulis or mixing.delay > 1:
        for step, (own_jumps, own_flips) in enumerate(zip(jumps, flips, strict=True), first_step):
            rng = np.random.default_rng([seed, model.fingerprint, step])
            if mixing.delay > 1:
                own_jumps[rng.random(own_jumps.shape) >= mixing.weight] = mixing.delay
            own_flips[rng.random(own_flips.shape) < chances] = math.pi
    present = len(past) + np.arange(len(inputs))[:, None, None]
    newest_first = present - (jumps.cumsum(axis=2) - jumps)
    lengths = (newest_first >= 0).sum(axis=2)
    order = np.maximum(lengths[..., None] - 1 - np.arange(window), 0)
    visited = np.take_along_axis(newest_first, order, axis=2)
    return Windows(np.concatenate([np.vstack([past, inputs])[visited], flips], axis=3), lengths)


def _depolarizes(stage: Stage) -> TypeGuard[Channel]:
    return isinstance(stage, Channel) and stage.channel == "depolarizing" and stage.strength > 0


def writer_for(model: ReservoirModel, helpers: int) -> StepWriter:
    """An empty step of the model, in which so many helpers take turns."""
    count = count_parameters(model)
    return StepWriter(model.n_qubits, model.n_state_qubits, count, helpers=helpers)
