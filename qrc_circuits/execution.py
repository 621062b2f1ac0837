"""What every backend promises, and what a run returns.

The contract: a run split in two equals one long run, later inputs never change earlier rows, and
nothing that is passed in is mutated.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.checks import Complexes, Floats
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import Observables
from qrc_circuits.physics.pauli_basis import ground_state, to_density_matrix, to_pauli_vector

Progress: TypeAlias = Callable[[int], None]
"""Called from time to time with the number of units of work done since the last call."""

_STATE_TOLERANCE = 1e-6  # admits single precision


@dataclass(frozen=True, eq=False)
class ReservoirState:
    """Where a run stopped. Pass it to ``run`` to continue.

    Attributes
    ----------
    model
        The model that it belongs to.
    data
        Read-only, oldest row first. For ``kind="pauli"``, the simulators' state: the last
        ``model.history_length`` states of reservoir and memory qubits in the Pauli basis. For
        ``kind="inputs"``, a device's state: the recent inputs that it replays.
    steps
        The number of steps so far. It keys the shot noise, so a split run equals a whole one.
    """

    model: ReservoirModel
    data: Floats
    steps: int = 0
    kind: str = "pauli"

    def __post_init__(self) -> None:
        self.data.flags.writeable = False

    def density_matrix(self, *, with_memory: bool = False) -> Complexes:
        """The latest state of the reservoir qubits, or of reservoir and memory qubits."""
        self.require(self.model, "pauli")
        size = None if with_memory else 4**self.model.n_qubits
        return to_density_matrix(self.data[-1, :size])

    def require(self, model: ReservoirModel, kind: str) -> None:
        """Refuse to be continued by another model, or by the wrong kind of backend."""
        if self.model is not model and self.model != model:
            changed = [k for k, v in model.to_dict().items() if v != self.model.to_dict()[k]]
            raise ValueError(
                f"This state comes from another model (different {', '.join(changed)}). Pass a "
                "state from a run of the same model, or state=None to start afresh."
            )
        if self.kind != kind:
            raise ValueError(
                "A simulator's state is a density matrix and a device's is its recent inputs, so "
                "neither can stand for the other. Use the kind of backend that made this state."
            )


StateLike: TypeAlias = ReservoirState | ArrayLike | None


@dataclass(frozen=True, eq=False)
class RunResult:
    """The outcome of a run.

    Attributes
    ----------
    features
        Shape (time, observable). Row k is read on the reservoir qubits after the whole of step k.
    std_errors
        The features' standard errors, in the same shape. They are zero without shots.
    state
        The state after the last step.
    """

    features: Floats
    std_errors: Floats
    state: ReservoirState


class Runner(Protocol):
    """A model and its observables, prepared for one backend."""

    model: ReservoirModel
    observables: list[str]

    def run(
        self, inputs: ArrayLike, state: StateLike = None, *, progress: Progress | None = None
    ) -> RunResult:
        """Drive the reservoir with ``inputs``, of shape (time,) or (time, channel)."""


@runtime_checkable
class Backend(Protocol):
    """A way to run models. It holds the approximations: slices, shots, noise and windows."""

    def compile(self, model: ReservoirModel, observables: Observables = "two-body") -> Runner:
        """Do the work that does not depend on the inputs."""


def initial_state(model: ReservoirModel, state: StateLike = None) -> ReservoirState:
    """Turn what a caller gave as ``state`` into a simulator's state.

    ``None`` puts every qubit in |0⟩. A state vector or density matrix covers the reservoir qubits,
    with memory qubits in |0⟩, or both. A residual history starts filled with the initial state.
    """
    if isinstance(state, ReservoirState):
        state.require(model, "pauli")
        return state
    vector = np.ones(1) if state is None else to_pauli_vector(_density_matrix(model, state))
    unset = model.n_state_qubits - len(vector).bit_length() // 2
    vector = np.outer(ground_state(unset), vector).ravel()
    return ReservoirState(model, np.tile(vector, (model.history_length, 1)))


def _density_matrix(model: ReservoirModel, state: ArrayLike) -> Complexes:
    sizes = sorted({2**model.n_qubits, 2**model.n_state_qubits})
    array = np.asarray(state)
    if array.dtype.kind not in "iufc" or not any(array.shape in ((d,), (d, d)) for d in sizes):
        raise ValueError(
            "state must be the state of an earlier result, or a state vector or density matrix of "
            f"dimension {' or '.join(map(str, sizes))}; got a {type(state).__name__} of shape "
            f"{array.shape}."
        )
    matrix = (np.outer(array, array.conj()) if array.ndim == 1 else array).astype(complex)
    if not (
        np.abs(matrix - matrix.conj().T).max() < _STATE_TOLERANCE
        and abs(np.trace(matrix) - 1) < _STATE_TOLERANCE
        and np.linalg.eigvalsh(matrix)[0] > -_STATE_TOLERANCE
    ):
        raise ValueError(
            "state is not a quantum state: a vector must have norm 1, and a density matrix must "
            "be Hermitian with trace 1 and no negative eigenvalue."
        )
    return np.asarray(matrix / np.trace(matrix).real)
