"""Which engine a device's twin takes by default: the dense one, or a network for a wide stream."""

from collections.abc import Sequence

from qrc_circuits.backends.engines.dense import MAX_STREAMED_QUBITS, StepSimulator
from qrc_circuits.backends.engines.interface import Engine
from qrc_circuits.backends.engines.steps import Step
from qrc_circuits.backends.tensor.bonds import NetworkSimulator

MAX_NARROW_QUBITS = 6
"""Past this, a network is the quicker engine for a stream."""

MAX_COUPLINGS = 6000
"""The two-qubit gates and errors of a step, past which choosing a bond would take many minutes."""

# What the calibration leaves unknown moves a device's features by more than this tolerance.
_NETWORK = NetworkSimulator(tolerance=0.05, max_bond=16)


class AnyWidth(StepSimulator):
    """The dense engine, but a network for a stream of many qubits."""

    def engine(self, step: Step, paulis: Sequence[str]) -> Engine:
        """A stream's states never leave its engine, so each patch can have the one that suits."""
        n = step.model.n_state_qubits
        if step.recorded and n > MAX_NARROW_QUBITS:
            try:
                if step.circuit.num_nonlocal_gates() > MAX_COUPLINGS:
                    raise ValueError("A step with so many gates would take too long to follow.")
                return _NETWORK.engine(step, paulis)
            except ValueError as error:
                if n > MAX_STREAMED_QUBITS:
                    raise ValueError(
                        f"The twin of a stream of {n} qubits is a tensor network. It needs "
                        "couplings that fit the chip with few swaps and slices, and enough "
                        f"damping or resets to keep correlations short. It reports: {error}"
                    ) from None
        return super().engine(step, paulis)


ANY_WIDTH = AnyWidth()
