"""The step circuit on Aer's density-matrix simulator, gate by gate."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit_aer import AerSimulator
from qiskit_aer.library import SaveDensityMatrix, SetDensityMatrix

from qrc_circuits.backends.fused import FusedBackend
from qrc_circuits.backends.simulation import CircuitSimulator, SimulatorRunner
from qrc_circuits.checks import Floats, Integers, one_of, require_memory, whole_number
from qrc_circuits.circuits.step import CHANNEL_STYLES, MAX_TROTTER_STEPS, step_circuit
from qrc_circuits.execution import Capabilities, Runner
from qrc_circuits.physics.memory import ResidualMemory
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import Observables
from qrc_circuits.physics.pauli_basis import to_density_matrix, to_pauli_vector


@dataclass(frozen=True)
class DensityMatrixBackend(CircuitSimulator):
    """Run the step circuit on Aer, where a reset is exact and not sampled.

    Parameters
    ----------
    trotter_steps
        Slices per step, as in ``step_circuit``.
    channels
        ``"reset"`` runs the gates and resets with one helper qubit. ``"kraus"`` runs the same
        channels as Kraus maps, which is several times faster.
    shots, seed
        Sample this many shots per measurement basis, in place of exact expectations.
    device, reset_error
        Simulate the step as this device would run it, with its noise. See ``CircuitSimulator``.
    """

    trotter_steps: int = 4
    channels: str = field(default="reset", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("trotter_steps", self.trotter_steps, 1, MAX_TROTTER_STEPS)
        one_of("channels", self.channels, CHANNEL_STYLES)

    @property
    def capabilities(self) -> Capabilities:
        """What callers may rely on. The fused backend has the same features, and stands in."""
        shared = {option.name: getattr(self, option.name) for option in fields(FusedBackend)}
        return replace(super().capabilities, stand_in=FusedBackend(**shared))

    def compile(self, model: ReservoirModel, observables: Observables = "two-body") -> Runner:
        """Prepare ``model`` for reading ``observables``."""
        if self.device is not None:
            from qrc_circuits.backends.ibm.twin import compile_twin

            return compile_twin(self, self.trotter_steps, model, observables, AerEvolution)

        def prepare() -> AerEvolution:
            circuit = step_circuit(model, self.trotter_steps, channels=self.channels)
            return AerEvolution(model, circuit)

        return SimulatorRunner(self, model, observables, prepare)


class AerEvolution:
    """Repeats any step circuit on reservoir, memory and helper qubits, in that order."""

    def __init__(self, model: ReservoirModel, step: QuantumCircuit) -> None:
        # Aer's state, and the copies made while it is checked, passed in and saved.
        require_memory(
            8 * 16 * 4.0**step.num_qubits,
            f"Simulating {step.num_qubits} qubits on Aer",
            "FusedBackend gives the same features in far less.",
        )
        self._model = model
        self._step = step
        self.chunk_size = max(1, min(20_000 // max(1, len(step)), 2**21 // 4**model.n_qubits, 128))

    def advance(self, history: Floats, inputs: Floats, indices: Integers) -> tuple[Floats, Floats]:
        """Return the state's entries at ``indices`` after each input, and the new history."""
        memory = self._model.memory
        if not isinstance(memory, ResidualMemory):
            reduced, last = self._simulate(history[-1], inputs)
            return reduced[:, indices], last[None]
        # Mixing is not a gate, so each step is a job of its own that starts from the mixture.
        states = list(history)
        for value in inputs:
            mixture = memory.weight * states[-1] + (1 - memory.weight) * states[-memory.delay]
            states.append(self._simulate(mixture, value[None])[1])
        return np.array(states[memory.delay :])[:, indices], np.array(states[-memory.delay :])

    def _simulate(self, state: Floats, inputs: Floats) -> tuple[Floats, Floats]:
        """The reservoir qubits' state after each input, and the whole state after the last."""
        n, kept = self._model.n_qubits, self._model.n_state_qubits
        circuit = self._step.copy_empty_like()
        start = np.zeros((2**circuit.num_qubits,) * 2, complex)
        start[: 2**kept, : 2**kept] = to_density_matrix(state / state[0])
        circuit.append(SetDensityMatrix(start), circuit.qubits)
        for k, value in enumerate(inputs):
            binding = {s: value[s.index] for s in self._step.parameters}
            circuit.compose(self._step.assign_parameters(binding), inplace=True, copy=False)
            # Saved expectation values can be wrong on a subset of the qubits (Aer issue 2442).
            circuit.append(SaveDensityMatrix(n, label=str(k)), range(n))
        circuit.append(SaveDensityMatrix(kept, label="last"), range(kept))
        # Aer's automatic choice of method would sample the resets.
        simulator = AerSimulator(method="density_matrix", enable_truncation=False)
        result = simulator.run(circuit, shots=1).result()
        if not result.success:
            raise RuntimeError(f"Aer could not run the circuit: {result.status}")
        saved: dict[str, Any] = result.data(0)
        reduced = to_pauli_vector([saved[str(k)].data for k in range(len(inputs))])
        return reduced, to_pauli_vector(saved["last"].data)
