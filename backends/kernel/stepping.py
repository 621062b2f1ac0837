"""Driving states with inputs, one step for each, by the quickest route."""

import math
from collections.abc import Sequence

import numpy as np

from qrc_circuits.backends.kernel.dense import with_dense_matrices
from qrc_circuits.backends.kernel.gpu import GpuRoutes
from qrc_circuits.backends.kernel.parts import Part
from qrc_circuits.backends.kernel.planning import cost, simplify
from qrc_circuits.backends.kernel.reset_memory import without_memory_qubits
from qrc_circuits.backends.kernel.routine import CALL_WORK, Routine
from qrc_circuits.backends.kernel.simd import BLOCK
from qrc_circuits.checks import Floats, Integers
from qrc_circuits.physics.stages import Mix

_GPU_GAIN = 50  # about how many more steps a GPU takes in the same time
_MOST_STEPS = 2048  # of one call, which hide its own cost


class Kernel:
    """Takes the steps of one model on Pauli vectors.

    With the parts' product M(s), and the ``mixing``'s weight w and delay τ, a step is

        v_t = M(s_t) · (w v_{t−1} + (1 − w) v_{t−τ})

    The route that a step takes depends on its input alone, so how a run is split changes nothing.

    Parameters
    ----------
    parts
        The step.
    n_qubits, n_state_qubits, n_inputs, mixing
        As in the model. The reservoir qubits are the lowest, and memory qubits follow.
    indices
        The entries of the state that each readout takes.
    n_steps
        How many steps it will take in all, if that is known: a few may not pay for a matrix.

    Attributes
    ----------
    work
        Roughly how many nanoseconds a step takes, by a count that is the same on every machine.
    chunk_size
        How many steps to give ``advance`` at once: few enough to answer Ctrl-C soon.

    Examples
    --------
    One qubit starts in |0⟩, and each input rotates it about Y. Entries 1 and 3 are ⟨X⟩ and ⟨Z⟩.

    >>> from qrc_circuits.backends.kernel.parts import Readout, gate_part
    >>> from qrc_circuits.physics.expressions import Expression
    >>> rotation = gate_part("ry", (0,), (Expression("s[0]"),))
    >>> kernel = Kernel([rotation, Readout((0,))], 1, 1, 1, Mix(1, 1), np.array([1, 3]))
    >>> start, inputs = np.array([[[1.0, 0, 0, 1]]]), np.array([[0.1], [0.2]])
    >>> kernel.advance(start, inputs, np.array([2]))[0].round(2)
    array([[0.1 , 1.  ],
           [0.3 , 0.96]])
    """

    def __init__(
        self,
        parts: Sequence[Part],
        n_qubits: int,
        n_state_qubits: int,
        n_inputs: int,
        mixing: Mix,
        indices: Integers,
        n_steps: float = math.inf,
    ) -> None:
        operations, n = simplify(parts, n_qubits, indices), max(2, n_state_qubits)  # a block
        self._whole = Routine(operations, n, n_inputs, indices, mixing)
        self._reset_memory: Floats | None = None
        unread = indices.max() < 4**n_qubits < 4**n_state_qubits and mixing.delay == 1
        if unread and (reduced := without_memory_qubits(operations, n_qubits, n_state_qubits)):
            (self._reset_memory, operations), n = reduced, max(2, n_qubits)
        operations = with_dense_matrices(operations, n_qubits, n, n_inputs, n_steps)
        self._routine = Routine(operations, n, n_inputs, indices, mixing)
        self._gpu = GpuRoutes(self._routine)
        self.work = cost(operations) * 4**n / BLOCK
        speed = _GPU_GAIN if self._gpu.step_for(np.full((1, n_inputs), 0.5)) else 1
        self.chunk_size = max(1, min(_MOST_STEPS, int(speed * CALL_WORK / self.work)))

    def advance(
        self, histories: Floats, inputs: Floats, lengths: Integers
    ) -> tuple[Floats, Floats]:
        """Drive several runs, each with its next ``lengths`` of the inputs.

        Parameters
        ----------
        histories
            Shape (run, τ, 4^n_state_qubits): each run's last states, the oldest first.
        inputs
            Shape (step, n_inputs), one run after another.

        Returns
        -------
        entries, histories
            What each step read, as (step, readouts · indices), and the new histories.
        """
        if self._reset_memory is not None:
            return self._advance_reservoir(self._reset_memory, histories, inputs, lengths)
        return (self._gpu.step_for(inputs) or self._routine).advance(histories, inputs, lengths)

    def _advance_reservoir(
        self, memory: Floats, histories: Floats, inputs: Floats, lengths: Integers
    ) -> tuple[Floats, Floats]:
        """Advance the reservoir qubits alone, as each step leaves the others in ``memory``."""
        width = histories.shape[2] // len(memory)
        reservoirs = histories[:, :, :width]
        if np.array_equal(histories, _joined(memory, reservoirs)):
            entries, reservoirs = self._routine.advance(reservoirs, inputs, lengths)
            return entries, _joined(memory, reservoirs)
        # Memory qubits that start in another state take part in each run's first step.
        firsts = np.cumsum(lengths) - lengths
        opening, ends = self._whole.advance(histories, inputs[firsts], np.ones_like(lengths))
        rest = np.delete(inputs, firsts, axis=0)
        entries, reservoirs = self._routine.advance(ends[:, :, :width], rest, lengths - 1)
        entries = np.insert(entries, firsts - range(len(firsts)), opening, axis=0)
        return entries, _joined(memory, reservoirs)


def _joined(memory: Floats, reservoirs: Floats) -> Floats:
    """memory ⊗ reservoir, for each of ``reservoirs`` (run, 1, entry)."""
    return (memory[:, None] * reservoirs).reshape(len(reservoirs), 1, -1)
