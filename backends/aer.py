"""The step circuit on Aer's density-matrix simulator."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray
from qiskit import QuantumCircuit
from qiskit_aer import AerSimulator

from qrc_circuits.backends.aer_gates import FUSION, AerStep
from qrc_circuits.backends.circuit_simulator import CircuitSimulator
from qrc_circuits.backends.engines.dense import DenseEngine
from qrc_circuits.backends.engines.interface import Engine, StreamEngine
from qrc_circuits.backends.engines.steps import Step
from qrc_circuits.backends.fused import FusedBackend
from qrc_circuits.backends.kernel.threads import allowed_threads
from qrc_circuits.checks import Complexes, Floats, Integers, one_of
from qrc_circuits.circuits.step import CHANNEL_STYLES, step_circuit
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
        self._step, self._model = step, (model := step.model)
        self._indices = list(map(pauli_index, paulis))
        self._gates = AerStep(step.circuit, model, range(model.n_state_qubits))
        # Ctrl-C is answered between jobs, each of which holds the state at every read.
        self.work, by_memory = self._gates.work, 2**21 // (model.n_reads * 4**model.n_state_qubits)
        self.chunk_size = max(1, min(int(2e9 / self.work), by_memory, 128))

    def advance(self, states: Floats, inputs: Floats, lengths: Integers) -> tuple[Floats, Floats]:
        """Drive each of ``states`` with its inputs. See ``Engine``."""
        sequences = split_runs(inputs, lengths)
        advance_one = self._in_stretches if self._model.history_length == 1 else self._with_mixing
        entries, ends = zip(*map(advance_one, states, sequences), strict=True)
        return np.vstack(entries).reshape(len(inputs), -1), np.array(ends)

    def outcome_means(self, inputs: Floats, lengths: Integers, factors: Floats) -> Floats:
        """The exact means of products of outcomes. See ``StreamEngine``.

        Each recorded measurement copies its qubit to a spare one, where the outcome stays for as
        many steps as there are lags. Aer gives the joint chances of the spare qubits.
        """
        circuit, recorded, (_, n_lags, n_bits, _) = (
            self._step.circuit,
            self._step.recorded,
            factors.shape,
        )
        spares = range(circuit.num_qubits, circuit.num_qubits + n_lags * n_bits)
        copying = QuantumCircuit(spares.stop, circuit.num_clbits)
        for spare in reversed(spares[n_bits:]):
            copying.swap(spare, spare - n_bits)
        copying.reset(spares[:n_bits])
        spare_of = {(bit,): spare for bit, spare in zip(recorded, spares, strict=False)}
        for op in walk(circuit):
            if op.bits in spare_of:
                copying.cx(*op.qubits, spare_of[op.bits])
            else:
                copying.append(op.source.operation, op.qubits, op.bits)
        # For every outcome of the spare qubits, each product up to each lag.
        levels = np.reshape(list(product((0, 1), repeat=len(spares))), (-1, n_lags, n_bits))
        by_level = np.einsum("plkr,kro->plko", factors, list(recorded.values()))
        products = by_level[:, *np.indices((n_lags, n_bits)), levels].prod(axis=3).cumprod(axis=2)
        gates = AerStep(copying, self._model, spares[::-1])
        runs = [_run([gates.circuit(own)])[0] for own in split_runs(inputs, lengths)]
        return np.array(
            [
                products[:, :, min(time, n_lags - 1)] @ matrix.diagonal().real
                for matrices in runs
                for time, matrix in enumerate(matrices[:-1])
            ]
        )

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
        threads = allowed_threads() if self._gates.n_qubits in _STRETCH_QUBITS else 1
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
        """The entries at each read, and the state after each stretch. A state is one row."""
        matrices = [to_density_matrix(start / start[0]) for (start,) in starts]
        runs = list(map(to_pauli_vector, _run(list(map(self._gates.circuit, stretches, matrices)))))
        return np.vstack([run[:-1, self._indices] for run in runs]), [run[-1:] for run in runs]


def _run(circuits: list[QuantumCircuit]) -> list[list[Complexes]]:
    """The density matrices that each circuit saves.

    Aer's automatic choice of method would sample the resets.
    """
    simulator = AerSimulator(
        method="density_matrix",
        enable_truncation=False,
        max_parallel_experiments=len(circuits),
        **FUSION,
    )
    result = simulator.run(circuits, shots=1).result()
    if not result.success:
        raise RuntimeError(f"Aer could not run the circuit: {result.status}")
    saved = map(result.data, range(len(circuits)))
    return [[own[label].data for label in sorted(own, key=int)] for own in saved]
