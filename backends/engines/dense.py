"""The engine that holds the expectations of all 4^n Paulis, and steps them in compiled loops."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qrc_circuits.backends.engines.interface import Engine, StreamEngine
from qrc_circuits.backends.engines.pauli_vectors import kernel_engine
from qrc_circuits.backends.engines.pure import PureEngine
from qrc_circuits.backends.engines.simulation import Simulator, SimulatorRunner
from qrc_circuits.backends.engines.steps import Step
from qrc_circuits.backends.kernel.outcomes import OutcomeLoop
from qrc_circuits.backends.kernel.parts import LocalMap
from qrc_circuits.checks import Floats, Integers
from qrc_circuits.circuits.step import count_parameters, parameter_values
from qrc_circuits.execution import VectorState
from qrc_circuits.physics.observables import Observables

MAX_STREAMED_QUBITS = 8
"""It follows many shots at once, each with a state of its own."""


@dataclass(frozen=True, kw_only=True)
class StepSimulator(Simulator):
    """A simulator that runs any step circuit, by default on the dense engine.

    Another engine overrides ``engine`` and ``state_class``.
    """

    def engine(self, step: Step, paulis: Sequence[str]) -> Engine:
        """The engine that repeats ``step``, and gives the expectations of ``paulis``."""
        return DenseEngine(step, paulis)

    def prepare(self, step: Step, paulis: Sequence[str]) -> Engine:
        """The same, unless it runs this step as a state vector."""
        if self.state_of(step.model) is VectorState:
            return PureEngine(step.model, step.parts, paulis)
        return self.engine(step, paulis)

    def runner(self, step: Step, observables: Observables) -> SimulatorRunner:
        """A runner of exactly this step, which reads Paulis."""
        return SimulatorRunner(self, step.source, observables, lambda _, p: self.prepare(step, p))


DENSE = StepSimulator()
"""The dense engine, without shots."""


class DenseEngine(StreamEngine):
    """Its states are those of ``ReservoirState``. Helpers that stay in a step are added to them."""

    def __init__(self, step: Step, paulis: Sequence[str]) -> None:
        self._step, model = step, step.model
        if step.recorded:
            if model.n_state_qubits > MAX_STREAMED_QUBITS or step.n_qubits > MAX_STREAMED_QUBITS:
                raise ValueError(
                    f"A stream's twin follows at most {MAX_STREAMED_QUBITS} qubits of one "
                    "reservoir, counting memory qubits and the helpers that routing ties in. Use "
                    "several smaller reservoirs, couplings that fit the chip, or "
                    "TensorNetworkBackend."
                )
            self._maps = [local for local in step.maps if isinstance(local, LocalMap)]
            self._loop = OutcomeLoop(self._maps, step.n_qubits)
            self.work = self._loop.work
            return
        self._kernel = kernel_engine(
            model, step.parts, paulis, model.n_state_qubits, count_parameters(model), step.repeats
        )
        self.chunk_size, self.work = self._kernel.chunk_size, self._kernel.work

    def advance(self, states: Floats, inputs: Floats, lengths: Integers) -> tuple[Floats, Floats]:
        """Drive each of ``states`` with its inputs. See ``Engine``."""
        return self._kernel.advance(states, parameter_values(self._step.model, inputs), lengths)

    def outcome_means(self, inputs: Floats, lengths: Integers, factors: Floats) -> Floats:
        """The exact means of products of outcomes. See ``StreamEngine``."""
        return self._loop.means(self._weights(inputs), lengths, factors)

    def sample(
        self, inputs: Floats, lengths: Integers, draws: NDArray[np.float32]
    ) -> NDArray[np.uint8]:
        """The outcomes of whole shots. See ``StreamEngine``."""
        return self._loop.sample(self._weights(inputs), lengths, draws)

    def _weights(self, inputs: Floats) -> Floats:
        return np.hstack([self._step.weights(local, inputs) for local in self._maps])
