"""Any step circuit on the compiled kernel."""

import math

import numpy as np
from qiskit import QuantumCircuit

from qrc_circuits.backends.fusion import fuse
from qrc_circuits.backends.kernel.stepping import Kernel
from qrc_circuits.backends.simulation import require_simulation_memory
from qrc_circuits.checks import Floats, Integers
from qrc_circuits.circuits.step import count_parameters, parameter_values
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.pauli_basis import ground_state


class CircuitKernel:
    """Repeats a circuit on reservoir, memory and helper qubits, in that order.

    Helpers stay in the state only where they cannot be traced out, as after routing. ``n_steps``
    is as in ``Kernel``.
    """

    def __init__(
        self,
        model: ReservoirModel,
        circuit: QuantumCircuit,
        indices: Integers,
        n_steps: float = math.inf,
    ) -> None:
        parts, width = fuse(circuit, model.n_state_qubits)
        require_simulation_memory(model, width)
        self._model, self._helpers = model, ground_state(width - model.n_state_qubits)
        self._kernel = Kernel(
            parts, model.n_qubits, width, count_parameters(model), model.mixing, indices, n_steps
        )
        self.chunk_size = self._kernel.chunk_size

    def advance(
        self, histories: Floats, inputs: Floats, lengths: Integers
    ) -> tuple[Floats, Floats]:
        """Drive each of ``histories`` (run, past state, entry) with its next ``lengths`` inputs."""
        values = parameter_values(self._model, inputs)
        if len(self._helpers) == 1:
            return self._kernel.advance(histories, values, lengths)
        wide = np.asarray(np.kron(self._helpers, histories), dtype=float)
        entries, wide = self._kernel.advance(wide, values, lengths)
        return entries, wide[:, :, : histories.shape[2]].copy()
