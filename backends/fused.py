"""The step circuit's own channel, streamed through the exact backend's kernel."""

from dataclasses import dataclass

import numpy as np
from qiskit import QuantumCircuit

from qrc_circuits.backends.fusion import Operation, fuse
from qrc_circuits.backends.kernel.drive import Drive
from qrc_circuits.backends.kernel.maps import local_map, pack
from qrc_circuits.backends.kernel.stream import Kernel
from qrc_circuits.backends.simulation import CircuitSimulator, Evolution, SimulatorRunner
from qrc_circuits.checks import Floats, Integers, require_memory, whole_number
from qrc_circuits.circuits.step import MAX_TROTTER_STEPS, step_circuit
from qrc_circuits.execution import Runner
from qrc_circuits.physics.memory import ResidualMemory
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import Observables
from qrc_circuits.physics.pauli_basis import ground_state


@dataclass(frozen=True)
class FusedBackend(CircuitSimulator):
    """Take the channel of the Qiskit step circuit once, resets included, and reuse it.

    The features are those of ``DensityMatrixBackend`` to round-off, at the exact backend's speed.

    Parameters
    ----------
    trotter_steps
        Slices per step, as in ``step_circuit``.
    shots, seed
        Sample this many shots per measurement basis, in place of exact expectations.
    device, reset_error
        Simulate the step as this device would run it, with its noise. See ``CircuitSimulator``.
    """

    trotter_steps: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("trotter_steps", self.trotter_steps, 1, MAX_TROTTER_STEPS)

    def compile(self, model: ReservoirModel, observables: Observables = "two-body") -> Runner:
        """Prepare ``model`` for reading ``observables``."""
        if self.device is not None:
            from qrc_circuits.backends.ibm.twin import compile_twin

            return compile_twin(self, self.trotter_steps, model, observables, device_kernel)
        return SimulatorRunner(
            self,
            model,
            observables,
            lambda: circuit_kernel(model, step_circuit(model, self.trotter_steps)),
        )


def circuit_kernel(model: ReservoirModel, circuit: QuantumCircuit) -> Kernel:
    """The kernel of any step circuit on reservoir, memory and helper qubits, in that order."""
    head, tail = fuse(circuit, model.n_qubits, model.n_state_qubits, model.n_inputs)
    channels = [(operation.qubits, operation.matrices[0]) for operation in tail]
    return Kernel(model, _GateDrive(model, head), channels)


def device_kernel(model: ReservoirModel, circuit: QuantumCircuit) -> Evolution:
    """The same for a routed step, whose helpers all begin with a reset."""
    try:
        return circuit_kernel(model, circuit)
    except ValueError:
        return _KernelWithHelpers(model, circuit)


class _KernelWithHelpers:
    """Keeps the helpers in the state, for when routing has passed other qubits through them."""

    def __init__(self, model: ReservoirModel, circuit: QuantumCircuit) -> None:
        width = circuit.num_qubits
        require_memory(
            8 * (3.0 * model.history_length + 4) * 4.0**width,
            f"Simulating the {width} qubits of the routed step",
            "Use fewer qubits, or graph='chain', which needs less routing.",
        )
        mixing = model.memory if isinstance(model.memory, ResidualMemory) else None
        idle = {"I" * width: 0.0}
        wide = ReservoirModel(idle, [idle] * model.n_inputs, memory=mixing)
        self._kernel = circuit_kernel(wide, circuit)
        self._helpers = ground_state(width - model.n_state_qubits)
        self.chunk_size = self._kernel.chunk_size

    def advance(self, history: Floats, inputs: Floats, indices: Integers) -> tuple[Floats, Floats]:
        wide = np.asarray(np.kron(self._helpers, history), dtype=float)
        entries, wide = self._kernel.advance(wide, inputs, indices)
        return entries, wide[:, : history.shape[1]].copy()


class _GateDrive(Drive):
    def __init__(self, model: ReservoirModel, operations: list[Operation]) -> None:
        on_reservoir = all(max(operation.qubits) < model.n_qubits for operation in operations)
        self.width = 4 ** (model.n_qubits if on_reservoir else model.n_state_qubits)
        self.expansion = np.empty(0)
        self.frequencies = np.zeros(model.n_inputs)
        # Slices repeat the same few angles, so each distinct one gets one cosine and one sine.
        angles: dict[tuple[float, ...], int] = {}
        maps = []
        for operation in operations:
            slots = (0, 0, 0)
            if operation.angle is not None:
                number = angles.setdefault(tuple(operation.angle), len(angles))
                slots = (0, 1 + 2 * number, 2 + 2 * number)
                self.frequencies += np.abs(operation.angle[1:])
            maps.append(local_map(operation.matrices, operation.qubits, slots))
        self.program = pack(maps)
        self._angles = np.reshape(list(angles), (-1, 1 + model.n_inputs)).T

    def weights(self, inputs: Floats) -> tuple[Floats, Integers]:
        angles = self._angles[0] + inputs @ self._angles[1:]
        weights = np.ones((len(inputs), 1 + 2 * angles.shape[1]))
        weights[:, 1::2], weights[:, 2::2] = np.cos(angles), np.sin(angles)
        return weights, np.ones(len(inputs), np.int64)
