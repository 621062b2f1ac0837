"""The step circuit's own channel, streamed through the exact backend's kernel."""

from dataclasses import dataclass, replace

from qrc_circuits.backends.circuit_simulator import CircuitSimulator
from qrc_circuits.execution import Capabilities


@dataclass(frozen=True)
class FusedBackend(CircuitSimulator):
    """Take the channel of the Qiskit step circuit once, resets included, and reuse it.

    The features are those of ``DensityMatrixBackend`` to round-off, at the exact backend's speed.

    Parameters
    ----------
    trotter_steps, order, tolerance
        The circuit's slices or, without them, how close to the model it must be.
    shots, seed
        Sample this many shots per measurement basis, in place of exact expectations.
    noise_model, device
        An Aer noise model, or a device whose noise to simulate. See ``CircuitSimulator``.
    """

    @property
    def capabilities(self) -> Capabilities:
        """What callers may rely on. Without noise, a pure step runs as a state vector."""
        able, is_clean = super().capabilities, self.noise_model is None and self.device is None
        return replace(able, keeps_vectors=able.simulates and is_clean)
