"""The step circuit on Aer's density-matrix simulator."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit_aer import AerSimulator
from qiskit_aer.library import SaveDensityMatrix, SetDensityMatrix

from qrc_circuits.backends.aer_gates import AerStep
from qrc_circuits.backends.circuit_simulator import CircuitSimulator
from qrc_circuits.backends.fused import FusedBackend
from qrc_circuits.checks import Floats, Integers, one_of, require_memory
from qrc_circuits.circuits.step import CHANNEL_STYLES, parameter_values, step_circuit
from qrc_circuits.circuits.trotter import ProductFormula
from qrc_circuits.execution import Capabilities
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.pauli_basis import to_density_matrix, to_pauli_vector


@dataclass(frozen=True)
class DensityMatrixBackend(CircuitSimulator):
    """Run the step circuit on Aer, where resets and measurements are exact and not sampled.

    Parameters
    ----------
    trotter_steps, order, tolerance
        The circuit's slices or, without them, how close to the model it must be.
    channels
        ``"reset"`` runs the gates and resets with one helper qubit. ``"kraus"`` runs the same
        channels as Kraus maps, which is several times faster.
    shots, seed
        Sample this many shots per measurement basis, in place of exact expectations.
    noise_model, device, reset_error
        An Aer noise model, or a device whose noise to simulate. See ``CircuitSimulator``.
    """

    channels: str = field(default="reset", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("channels", self.channels, CHANNEL_STYLES)
        if self.channels == "kraus" and (self.noise_model is not None or self.device is not None):
            raise ValueError(
                "Noise acts on gates and resets, which channels='kraus' leaves out. Use the "
                "default channels with a noise model or a device."
            )

    @property
    def capabilities(self) -> Capabilities:
        """What callers may rely on. The fused backend has the same features, and stands in."""
        shared = {option.name: getattr(self, option.name) for option in fields(FusedBackend)}
        return replace(super().capabilities, stand_in=FusedBackend(**shared))

    def step_circuit(self, model: ReservoirModel, formula: ProductFormula) -> QuantumCircuit:
        """The step that it runs, before any noise."""
        return step_circuit(
            model, formula.trotter_steps, order=formula.order, channels=self.channels
        )

    def evolution(
        self, model: ReservoirModel, circuit: QuantumCircuit, indices: Integers
    ) -> "AerEvolution":
        """Repeat a step circuit, reading the state's entries at ``indices``."""
        return AerEvolution(model, circuit, indices)


class AerEvolution:
    """Repeats any step circuit on reservoir, memory and helper qubits, in that order."""

    def __init__(self, model: ReservoirModel, circuit: QuantumCircuit, indices: Integers) -> None:
        # Aer's state, and the copies made while it is checked, passed in and saved.
        require_memory(
            8 * 16 * 4.0**circuit.num_qubits,
            f"Simulating {circuit.num_qubits} qubits on Aer",
            "FusedBackend gives the same features in far less.",
        )
        self._model, self._indices, self._step = model, indices, AerStep(circuit)
        on_reservoir = indices.max() < 4**model.n_qubits
        self._n_read = model.n_qubits if on_reservoir else model.n_state_qubits
        by_time = int(1e9 / (max(1, len(circuit)) * (4000 + 4.0**circuit.num_qubits) * 5))
        by_memory = 2**21 // (model.n_reads * 4**self._n_read)
        self.chunk_size = max(1, min(by_time, by_memory, 128))

    def advance(
        self, histories: Floats, inputs: Floats, lengths: Integers
    ) -> tuple[Floats, Floats]:
        """Drive each of ``histories`` (run, past state, entry) with its next ``lengths`` inputs."""
        sequences = np.split(parameter_values(self._model, inputs), np.cumsum(lengths)[:-1])
        entries, ends = zip(*map(self._advance, histories, sequences), strict=True)
        return np.vstack(entries), np.array(ends)

    def _advance(self, history: Floats, values: Floats) -> tuple[Floats, Floats]:
        mixing = self._model.mixing
        if mixing.delay == 1:
            entries, last = self._simulate(history[-1], values)
            return entries, last[None]
        # Mixing is not a gate, so each step is a job of its own that starts from the mixture.
        states, rows = list(history), []
        for value in values:
            mixture = mixing.weight * states[-1] + (1 - mixing.weight) * states[-mixing.delay]
            entries, last = self._simulate(mixture, value[None])
            states.append(last)
            rows.append(entries)
        return np.vstack(rows), np.array(states[-mixing.delay :])

    def _simulate(self, state: Floats, values: Floats) -> tuple[Floats, Floats]:
        """The entries that each step reads, and the whole state after the last."""
        kept, circuit = self._model.n_state_qubits, QuantumCircuit(self._step.n_qubits)
        start = np.zeros((2**circuit.num_qubits,) * 2, complex)
        start[: 2**kept, : 2**kept] = to_density_matrix(state / state[0])
        circuit.append(SetDensityMatrix(start), circuit.qubits)
        labels: list[str] = []

        def read() -> None:
            labels.append(str(len(labels)))
            # Saved expectation values can be wrong on a subset of the qubits (Aer issue 2442).
            circuit.append(SaveDensityMatrix(self._n_read, label=labels[-1]), range(self._n_read))

        self._step.append_to(circuit, values, read)
        circuit.append(SaveDensityMatrix(kept, label="last"), range(kept))
        # Aer's automatic choice of method would sample the resets.
        simulator = AerSimulator(
            method="density_matrix", enable_truncation=False, **self._step.options
        )
        result = simulator.run(circuit, shots=1).result()
        if not result.success:
            raise RuntimeError(f"Aer could not run the circuit: {result.status}")
        saved: dict[str, Any] = result.data(0)
        entries = to_pauli_vector([saved[label].data for label in labels])[:, self._indices]
        return entries.reshape(len(values), -1), to_pauli_vector(saved["last"].data)
