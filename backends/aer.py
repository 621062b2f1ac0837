"""The step circuit on Aer's density-matrix simulator."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit_aer import AerSimulator
from qiskit_aer.library import SaveDensityMatrix, SetDensityMatrix

from qrc_circuits.backends.aer_gates import FUSION, AerStep
from qrc_circuits.backends.circuit_kernel import CircuitKernel
from qrc_circuits.backends.circuit_simulator import CircuitSimulator
from qrc_circuits.backends.fused import FusedBackend
from qrc_circuits.backends.threads import allowed_threads
from qrc_circuits.checks import Floats, Integers, one_of, require_memory
from qrc_circuits.circuits.step import CHANNEL_STYLES, parameter_values, step_circuit
from qrc_circuits.circuits.trotter import ProductFormula
from qrc_circuits.execution import Capabilities
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.pauli_basis import to_density_matrix, to_pauli_vector

_LEAST_STRETCH = 8
_STRETCH_QUBITS = (5, 6, 7)  # Fewer are too quick to gain, and Aer threads more by itself.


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
        self._model, self._circuit, self._indices = model, circuit, indices
        self._step = AerStep(circuit, model.n_qubits)
        on_reservoir = indices.max() < 4**model.n_qubits
        self._n_read = model.n_qubits if on_reservoir else model.n_state_qubits
        # A product takes about a nanosecond, and Ctrl-C is answered between jobs.
        by_time = int(2e9 / (self._step.cost * (1000 + 4.0**circuit.num_qubits)))
        by_memory = 2**21 // (model.n_reads * 4**self._n_read)
        self.chunk_size = max(1, min(by_time, by_memory, 128))

    def advance(
        self, histories: Floats, inputs: Floats, lengths: Integers
    ) -> tuple[Floats, Floats]:
        """Drive each of ``histories`` (run, past state, entry) with its next ``lengths`` inputs."""
        sequences = np.split(inputs, np.cumsum(lengths)[:-1])
        advance_one = self._in_stretches if self._model.history_length == 1 else self._with_mixing
        entries, ends = zip(*map(advance_one, histories, sequences), strict=True)
        return np.vstack(entries), np.array(ends)

    def _in_stretches(self, history: Floats, inputs: Floats) -> tuple[Floats, Floats]:
        """Give each core a stretch of the inputs, where Aer itself would use only one core.

        The fused backend predicts the state at which each stretch starts. A stretch counts only if
        Aer's own state at the end of the one before agrees with that.
        """
        count = len(inputs) // _LEAST_STRETCH if self._circuit.num_qubits in _STRETCH_QUBITS else 1
        stretches = np.array_split(inputs, min(count, allowed_threads()) if count > 1 else 1)
        starts = [history[-1]]
        for stretch in stretches[:-1]:
            ends = self._predictor.advance(
                starts[-1][None, None], stretch, np.array([len(stretch)])
            )
            starts.append(ends[1][0, 0])
        results = self._simulate(starts, stretches)
        for k in range(1, len(results)):
            if np.abs(results[k - 1][1] - starts[k]).max() > 1e-12:
                (results[k],) = self._simulate([results[k - 1][1]], [stretches[k]])
        return np.vstack([entries for entries, _ in results]), results[-1][1][None]

    @cached_property
    def _predictor(self) -> CircuitKernel:
        return CircuitKernel(self._model, self._circuit, np.zeros(1, np.int64))

    def _with_mixing(self, history: Floats, inputs: Floats) -> tuple[Floats, Floats]:
        """Mixing is not a gate, so each step is a job of its own that starts from the mixture."""
        mixing, states, rows = self._model.mixing, list(history), []
        for value in inputs:
            mixture = mixing.weight * states[-1] + (1 - mixing.weight) * states[-mixing.delay]
            ((entries, last),) = self._simulate([mixture], [value[None]])
            states.append(last)
            rows.append(entries)
        return np.vstack(rows), np.array(states[-mixing.delay :])

    def _simulate(
        self, starts: Sequence[Floats], stretches: Sequence[Floats]
    ) -> list[tuple[Floats, Floats]]:
        """For each stretch, the entries that each step reads, and the state after the last."""
        # Aer's automatic choice of method would sample the resets.
        simulator = AerSimulator(
            method="density_matrix",
            enable_truncation=False,
            max_parallel_experiments=len(starts),
            **FUSION,
        )
        result = simulator.run(list(map(self._steps, starts, stretches)), shots=1).result()
        if not result.success:
            raise RuntimeError(f"Aer could not run the circuit: {result.status}")
        found = []
        for number, stretch in enumerate(stretches):
            saved: dict[str, Any] = result.data(number)
            reads = [saved[str(k)].data for k in range(len(stretch) * self._model.n_reads)]
            entries = to_pauli_vector(reads)[:, self._indices].reshape(len(stretch), -1)
            found.append((entries, to_pauli_vector(saved["last"].data)))
        return found

    def _steps(self, state: Floats, inputs: Floats) -> QuantumCircuit:
        kept, circuit = self._model.n_state_qubits, QuantumCircuit(self._circuit.num_qubits)
        start = np.zeros((2**circuit.num_qubits,) * 2, complex)
        start[: 2**kept, : 2**kept] = to_density_matrix(state / state[0])
        circuit.append(SetDensityMatrix(start), circuit.qubits)
        labels = map(str, itertools.count())

        def read() -> None:
            # Saved expectation values can be wrong on a subset of the qubits (Aer issue 2442).
            circuit.append(SaveDensityMatrix(self._n_read, label=next(labels)), range(self._n_read))

        self._step.append_to(circuit, parameter_values(self._model, inputs), read)
        circuit.append(SaveDensityMatrix(kept, label="last"), range(kept))
        return circuit
