"""The step circuit on Aer's density-matrix simulator."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qiskit import QuantumCircuit
from qiskit.circuit import Instruction
from qiskit_aer import AerSimulator
from qiskit_aer.library import SaveDensityMatrix, SaveProbabilities, SetDensityMatrix

from qrc_circuits.backends.aer_gates import FUSION, AerStep
from qrc_circuits.backends.circuit_simulator import CircuitSimulator
from qrc_circuits.backends.engines.dense import DenseEngine
from qrc_circuits.backends.engines.interface import Engine, StreamEngine
from qrc_circuits.backends.engines.steps import Step
from qrc_circuits.backends.fused import FusedBackend
from qrc_circuits.backends.kernel.threads import allowed_threads
from qrc_circuits.checks import Floats, Integers, one_of, require_memory
from qrc_circuits.circuits.step import CHANNEL_STYLES, parameter_values, step_circuit
from qrc_circuits.circuits.trotter import ProductFormula
from qrc_circuits.execution import Capabilities, split_runs
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.pauli_basis import pauli_index, to_density_matrix, to_pauli_vector
from qrc_circuits.physics.walker import walk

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
    noise_model, device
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

    def engine(self, step: Step, paulis: Sequence[str]) -> Engine:
        """The engine that repeats ``step`` on Aer."""
        return AerEngine(step, paulis)


class AerEngine(StreamEngine):
    """Repeats a step's circuit on Aer. Its states are those of ``ReservoirState``."""

    def __init__(self, step: Step, paulis: Sequence[str]) -> None:
        model, circuit = step.model, step.circuit
        indices = np.array([pauli_index(label) for label in paulis])
        self._step, self._model, self._circuit, self._indices = step, model, circuit, indices
        self._gates = _aer_step(circuit, model)
        on_reservoir = indices.max() < 4**model.n_qubits
        self._n_read = model.n_qubits if on_reservoir else model.n_state_qubits
        # A product takes about a nanosecond, and Ctrl-C is answered between jobs.
        self.work = self._gates.cost * (1000 + 4.0**circuit.num_qubits)
        by_memory = 2**21 // (model.n_reads * 4**self._n_read)
        self.chunk_size = max(1, min(int(2e9 / self.work), by_memory, 128))

    def advance(self, states: Floats, inputs: Floats, lengths: Integers) -> tuple[Floats, Floats]:
        """Drive each of ``states`` with its inputs. See ``Engine``."""
        sequences = split_runs(inputs, lengths)
        advance_one = self._in_stretches if self._model.history_length == 1 else self._with_mixing
        entries, ends = zip(*map(advance_one, states, sequences), strict=True)
        return np.vstack(entries), np.array(ends)

    def outcome_means(self, inputs: Floats, lengths: Integers, factors: Floats) -> Floats:
        """The exact means of products of outcomes. See ``StreamEngine``.

        Each recorded measurement copies its qubit to a spare one, where the outcome stays for as
        many steps as there are lags. Aer gives the joint chances of the spare qubits.
        """
        step, (_, n_lags, n_bits, _) = self._step, factors.shape
        spares = self._circuit.num_qubits + np.arange(n_lags * n_bits).reshape(n_lags, n_bits)
        copying = QuantumCircuit(spares.max() + 1, self._circuit.num_clbits)
        for older, newer in itertools.pairwise(spares[::-1].tolist()):
            copying.swap(older, newer)
        copying.reset(spares[0].tolist())
        spare_of = {(bit,): spare for bit, spare in zip(step.recorded, spares[0], strict=True)}
        for op in walk(self._circuit):
            if op.bits in spare_of:
                copying.cx(*op.qubits, spare_of[op.bits])
            else:
                copying.append(op.source.operation, op.qubits, op.bits)
        gates, means = _aer_step(copying, self._model), []
        # For every outcome of the spare qubits, each product up to each lag.
        levels = np.array(list(itertools.product((0, 1), repeat=spares.size))).reshape(
            -1, *spares.shape
        )
        by_level = np.einsum("plkr,kro->plko", factors, list(step.recorded.values()))
        products = by_level[:, *np.indices(spares.shape), levels].prod(axis=3).cumprod(axis=2)
        for own in split_runs(inputs, lengths):
            circuit = QuantumCircuit(copying.num_qubits)
            save = partial(SaveProbabilities, spares.size)
            self._append(gates, circuit, own, save, spares.ravel()[::-1].tolist())
            (saved,) = _run([circuit])
            for time in range(len(own)):
                means.append(products[:, :, min(time, n_lags - 1)] @ saved[str(time)])
        return np.array(means)

    def sample(
        self, inputs: Floats, lengths: Integers, draws: NDArray[np.float32]
    ) -> NDArray[np.uint8]:
        """The outcomes of whole shots, which set only the noise around Aer's means.

        Aer draws no shots on this backend. It does in a rehearsal with ``gate_by_gate``.
        """
        return self._dense.sample(inputs, lengths, draws)

    @cached_property
    def _dense(self) -> DenseEngine:
        return DenseEngine(self._step, ["I"])

    def _in_stretches(self, history: Floats, inputs: Floats) -> tuple[Floats, Floats]:
        """Give each core a stretch of the inputs, where Aer itself would use only one core.

        The dense engine predicts the state at which each stretch starts. The stretches count only
        if Aer's own state at the end of each agrees with that.
        """
        threads = allowed_threads() if self._circuit.num_qubits in _STRETCH_QUBITS else 1
        stretches = np.array_split(inputs, np.clip(len(inputs) // _LEAST_STRETCH, 1, threads))
        starts = [history]
        for stretch in stretches[:-1]:
            _, (end,) = self._dense.advance(starts[-1][None], stretch, np.array([len(stretch)]))
            starts.append(end)
        entries, ends = self._simulate(starts, stretches)
        if not np.allclose(ends[:-1], starts[1:], rtol=0, atol=1e-12):
            entries, ends = self._simulate([history], [inputs])
        return entries, ends[-1]

    def _with_mixing(self, history: Floats, inputs: Floats) -> tuple[Floats, Floats]:
        """Mixing is not a gate, so each step is a job of its own that starts from the mixture."""
        weight, rows = self._model.mixing.weight, []
        for value in inputs:
            mixture = weight * history[-1:] + (1 - weight) * history[0]
            entries, ends = self._simulate([mixture], [value[None]])
            history = np.vstack([history[1:], *ends])
            rows.append(entries)
        return np.vstack(rows), history

    def _simulate(
        self, starts: Sequence[Floats], stretches: Sequence[Floats]
    ) -> tuple[Floats, list[Floats]]:
        """The entries that each step reads, and the state after each stretch, as one row."""
        reads, ends = [], []
        for saved in _run(list(map(self._steps, starts, stretches))):
            ends.append(to_pauli_vector([saved.pop("last").data]))
            reads += [saved[str(number)].data for number in range(len(saved))]
        entries = to_pauli_vector(reads)[:, self._indices]
        return entries.reshape(sum(map(len, stretches)), -1), ends

    def _steps(self, state: Floats, inputs: Floats) -> QuantumCircuit:
        kept, circuit = self._model.n_state_qubits, QuantumCircuit(self._circuit.num_qubits)
        start = np.zeros((2**circuit.num_qubits,) * 2, complex)
        start[: 2**kept, : 2**kept] = to_density_matrix(state[0] / state[0, 0])
        circuit.append(SetDensityMatrix(start), circuit.qubits)
        # Saved expectation values can be wrong on a subset of the qubits (Aer issue 2442).
        save = partial(SaveDensityMatrix, self._n_read)
        self._append(self._gates, circuit, inputs, save, range(self._n_read))
        circuit.append(SaveDensityMatrix(kept, label="last"), range(kept))
        return circuit

    def _append(
        self,
        gates: AerStep,
        circuit: QuantumCircuit,
        inputs: Floats,
        save: Callable[[str], Instruction],
        qubits: Sequence[int],
    ) -> None:
        """Append a step for each input, and at each read ``save`` the qubits under its number."""
        labels, values = map(str, itertools.count()), parameter_values(self._model, inputs)
        gates.append_to(circuit, values, lambda: circuit.append(save(next(labels)), qubits))


def _aer_step(circuit: QuantumCircuit, model: ReservoirModel) -> AerStep:
    # Aer's state, and the copies made while it is checked, passed in and saved.
    require_memory(
        8 * 16 * 4.0**circuit.num_qubits,
        f"Simulating {circuit.num_qubits} qubits on Aer",
        "FusedBackend gives the same features in far less.",
    )
    return AerStep(circuit, model.n_qubits)


def _run(circuits: list[QuantumCircuit]) -> list[dict[str, Any]]:
    """What each circuit saves. Aer's automatic choice of method would sample the resets."""
    simulator = AerSimulator(
        method="density_matrix",
        enable_truncation=False,
        max_parallel_experiments=len(circuits),
        **FUSION,
    )
    result = simulator.run(circuits, shots=1).result()
    if not result.success:
        raise RuntimeError(f"Aer could not run the circuit: {result.status}")
    return list(map(result.data, range(len(circuits))))
