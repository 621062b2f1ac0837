"""The exact reference. It shares no circuit code, so agreeing with it means something."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.backends.kernel.stream import Kernel, LocalChannel
from qrc_circuits.backends.lindblad import LindbladDrive
from qrc_circuits.backends.simulation import Simulator, SimulatorRunner
from qrc_circuits.checks import Floats, require_memory
from qrc_circuits.execution import Capabilities
from qrc_circuits.physics.channels import memory_kraus, partial_swap_matrix
from qrc_circuits.physics.memory import AncillaMemory
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import Observables
from qrc_circuits.physics.pauli_basis import transfer_matrix


@dataclass(frozen=True, kw_only=True)
class ExactBackend(Simulator):
    """Evolve under the Lindblad equation itself, accurately to round-off.

    Parameters
    ----------
    shots, seed
        Sample this many shots per measurement basis, in place of exact expectations.

    Examples
    --------
    >>> from qrc_circuits import ising_model
    >>> runner = ExactBackend().compile(ising_model([[0, 0.7], [0.7, 0]]), ["IZ", "XY"])
    >>> runner.run([0.1, 0.9, 0.4]).features.shape
    (3, 2)
    """

    @property
    def capabilities(self) -> Capabilities:
        """What callers may rely on."""
        return replace(super().capabilities, exact=self.shots is None)

    def compile(
        self, model: ReservoirModel, observables: Observables = "two-body"
    ) -> SimulatorRunner:
        """Prepare ``model`` for reading ``observables``."""
        return SimulatorRunner(
            self, model, observables, lambda: Kernel(model, _drive(model), _pairs(model))
        )


def propagator(model: ReservoirModel, value: ArrayLike) -> Floats:
    """E(s) on the reservoir qubits at one input, as a dense real matrix in the Pauli basis."""
    require_memory(64 * 16.0**model.n_qubits, "A dense propagator", "Use fewer qubits.")
    return LindbladDrive(model).matrix(model.check_inputs(np.reshape(value, (1, -1)))[0])


def _drive(model: ReservoirModel) -> LindbladDrive:
    """A sweep runs one small reservoir with one memory after another, so the last is kept."""
    if model.n_qubits > 4 or model.n_inputs > 1:
        return LindbladDrive(model)
    return _last_drive(model.with_memory(None))


_last_drive = lru_cache(maxsize=1)(LindbladDrive)


def _pairs(model: ReservoirModel) -> list[LocalChannel]:
    """The partial swap and the memory channel, on each reservoir qubit and its memory qubit."""
    if not isinstance(model.memory, AncillaMemory):
        return []
    swap = partial_swap_matrix(model.memory.swap_angle)
    matrix = transfer_matrix(np.kron(k, np.eye(2)) @ swap for k in memory_kraus(model.memory))
    return [((qubit, model.n_qubits + qubit), matrix) for qubit in range(model.n_qubits)]
