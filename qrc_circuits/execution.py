"""What every backend promises, and what a run returns.

The contract: a run split in two equals one long run, later inputs never change earlier rows, and
nothing that is passed in is mutated.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, ClassVar, Protocol, Self, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qrc_circuits.checks import (
    Complexes,
    Floats,
    Integers,
    finite_array,
    require_memory,
    whole_number,
)
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import Observables
from qrc_circuits.physics.pauli_basis import (
    as_density_matrices,
    ground_state,
    to_density_matrix,
    to_pauli_vector,
)
from qrc_circuits.physics.structure import left_by_measurements

Progress: TypeAlias = Callable[[int], None]
"""Called from time to time with the number of units of work done since the last call."""


@dataclass(frozen=True, eq=False)
class State:
    """Where a run stopped. Pass it to ``run`` to continue.

    Attributes
    ----------
    model
        The model that it belongs to.
    data
        A read-only array, whose meaning each kind of state gives.
    steps
        The number of steps so far.
    past
        A hash of the start and of every input since, or 0 before the first run with shots. With
        ``steps`` it keys the shot noise, so a split run equals a whole one, and different runs
        share no noise. It is ``None`` in a stored state whose noise goes by ``steps`` alone.
    feedback
        What each of the model's channels with feedback gets in the next step. None given means 0.
    """

    kind: ClassVar[str]
    """The name of this kind of state in a saved forecaster."""

    model: ReservoirModel
    data: Floats
    steps: int = 0
    past: int | None = 0
    feedback: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        # The compiled loops check no bounds, so nothing else may reach them.
        data = np.ascontiguousarray(finite_array("the state's data", self.data))
        if data.ndim != 2 or not self._has_shape(*data.shape):
            raise ValueError(
                f"A {type(self).__name__} of this model cannot hold data of shape {data.shape}. "
                "Pass the state of an earlier result, a state vector or a density matrix."
            )
        data = data.view()
        data.flags.writeable = False
        if len(self.feedback) not in (0, len(self.model.feedback)):
            raise ValueError("A state's feedback must have one value for each channel fed back.")
        steps = whole_number("steps", self.steps, 0)
        vars(self).update(data=data, steps=steps, feedback=tuple(self.feedback))

    def _has_shape(self, rows: int, columns: int) -> bool:
        raise NotImplementedError

    @classmethod
    def ground(cls, model: ReservoirModel) -> Floats:
        """The ``data`` of |0…0⟩. The state of an engine must give it."""
        raise NotImplementedError

    @classmethod
    def size(cls, model: ReservoirModel) -> float:
        """The bytes of one state of ``model``."""
        return cls.ground(model).nbytes

    @classmethod
    def stack(cls, data: Sequence[Floats]) -> Floats:
        """Several states' ``data`` in one array."""
        return np.array(data)

    @classmethod
    def start(cls, model: ReservoirModel, state: "StateLike" = None) -> Self:
        """Turn what a caller gave as ``state`` into one of this kind. ``None`` is |0…0⟩."""
        if state is None:
            return cls(model, cls.ground(model))
        if isinstance(state, State):
            state.require_model(model)
        if not isinstance(state, cls):
            raise ValueError(
                f"This backend continues from a {cls.__name__}; got a {type(state).__name__}. Use "
                "the kind of backend that made this state, or state=None to start afresh."
            )
        return state

    @classmethod
    def like(cls, state: "State", data: Floats) -> Self:
        """One of this kind with these ``data``, at the same place in the same run as ``state``."""
        return cls(state.model, data, state.steps, state.past, state.feedback)

    @classmethod
    def of_kind(cls, kind: str) -> "type[State]":
        """The class with this ``kind``, among those defined by now, a user's own included."""
        classes = cls.__subclasses__()
        for candidate in classes:
            if vars(candidate).get("kind") == kind:
                return candidate
            classes += candidate.__subclasses__()
        raise ValueError(f"no backend that is imported has states of the kind {kind!r}")

    def require_model(self, model: ReservoirModel) -> None:
        """Refuse to be continued by another model."""
        if self.model is not model and self.model != model:
            own = self.model.to_dict()
            changed = [name for name, value in model.to_dict().items() if value != own.get(name)]
            raise ValueError(
                f"This state comes from another model (different {', '.join(changed)}). Pass a "
                "state from a run of the same model, or state=None to start afresh."
            )

    def density_matrix(self, *, with_memory: bool = False) -> Complexes:
        """The latest state of the reservoir qubits, or of reservoir and memory qubits."""
        return to_density_matrix(self.pauli_vector(with_memory=with_memory))

    def pauli_vector(self, *, with_memory: bool = False) -> Floats:
        """The same as the expectations of all their Paulis."""
        raise ValueError(
            f"A {type(self).__name__} gives no density matrix. Read the Paulis that you need as "
            "observables, or use FusedBackend, which holds about 10 qubits."
        )


class ReservoirState(State):
    """A simulator's state.

    ``data`` holds the last ``model.history_length`` states of reservoir and memory qubits in the
    Pauli basis, oldest row first. Each bit that is carried to the next step is one more qubit.
    """

    kind = "pauli"

    def _has_shape(self, rows: int, columns: int) -> bool:
        return (rows, columns) == (self.model.history_length, 4**self.model.n_held_qubits)

    @classmethod
    def ground(cls, model: ReservoirModel) -> Floats:
        """The ``data`` of |0…0⟩."""
        return np.tile(ground_state(model.n_held_qubits), (model.history_length, 1))

    @classmethod
    def size(cls, model: ReservoirModel) -> float:
        """The bytes of one state of ``model``, which may be more than could be allocated."""
        return 8.0 * model.history_length * 4.0**model.n_held_qubits

    @classmethod
    def start(cls, model: ReservoirModel, state: "StateLike" = None) -> Self:
        """Turn what a caller gave as ``state`` into one of this kind. ``None`` is |0…0⟩.

        A state vector or density matrix covers the reservoir qubits, with memory qubits in |0⟩, or
        both. A residual history starts filled with the initial state.
        """
        if isinstance(state, VectorState):
            state.require_model(model)
            require_memory(8 * cls.size(model), "A density matrix", "Use fewer qubits.")
            left = reduce(np.kron, left_by_measurements(model.step, model.n_state_qubits)[::-1])
            return cls.like(state, left * cls.start(model, state.data @ [1, 1j]).data)
        if state is None or isinstance(state, State):
            return super().start(model, state)
        vector = to_pauli_vector(_density_matrix(model, state))
        missing = model.n_held_qubits - len(vector).bit_length() // 2
        vector = np.outer(ground_state(missing), vector).ravel()
        return cls(model, np.tile(vector, (model.history_length, 1)))

    def pauli_vector(self, *, with_memory: bool = False) -> Floats:
        """The latest expectations of all Paulis on the reservoir qubits, or on the memory too."""
        n_qubits = self.model.n_state_qubits if with_memory else self.model.n_qubits
        return self.data[-1, : 4**n_qubits]


class VectorState(State):
    """The state after a pure step.

    ``data`` has each amplitude's real and imaginary part, before any measurements that end the
    step. ``density_matrix`` is the state after them.
    """

    kind = "vector"
    qubits: ClassVar[range] = range(7, 25)
    """The sizes that run this way. Smaller ones are quicker as density matrices."""

    def _has_shape(self, rows: int, columns: int) -> bool:
        return (rows, columns) == (2**self.model.n_state_qubits, 2)

    @classmethod
    def ground(cls, model: ReservoirModel) -> Floats:
        """The ``data`` of |0…0⟩."""
        return np.eye(2 * 2**model.n_state_qubits, 1).reshape(-1, 2)

    @classmethod
    def size(cls, model: ReservoirModel) -> float:
        """The bytes of one state of ``model``."""
        return 16.0 * 2.0**model.n_state_qubits

    @classmethod
    def start(cls, model: ReservoirModel, state: "StateLike" = None) -> Self:
        """Any other state is checked, and counts as |0…0⟩, as the next step resets it."""
        if state is None or isinstance(state, VectorState):
            return super().start(model, state)
        return cls.like(initial_state(model, state), cls.ground(model))

    def pauli_vector(self, *, with_memory: bool = False) -> Floats:
        """That of the same state as a ``ReservoirState``."""
        return initial_state(self.model, self).pauli_vector(with_memory=with_memory)


class TwinState(State):
    """The state of a device's twin: its engine's rows for each patch in turn, the best last."""

    kind = "patches"

    def _has_shape(self, rows: int, columns: int) -> bool:
        return rows > 0  # The twin checks each patch's rows with the state of its engine.

    def pauli_vector(self, *, with_memory: bool = False) -> Floats:
        """The latest state on the best patch, if the engine is a dense one."""
        best = ReservoirState(self.model, self.data[-self.model.history_length :])
        return best.pauli_vector(with_memory=with_memory)


class DeviceState(State):
    """A device's state. ``data`` holds the recent inputs that it replays, oldest row first."""

    kind = "inputs"

    def _has_shape(self, rows: int, columns: int) -> bool:
        return rows <= self.steps and columns == self.model.open_loop.n_inputs


StateLike: TypeAlias = State | ArrayLike | None


@dataclass(frozen=True, eq=False)
class RunResult:
    """The outcome of a run.

    Attributes
    ----------
    features
        Shape (time, feature). Row k holds the observables at each ``Read`` of step k in turn or,
        without one, after the whole step.
    std_errors
        The features' standard errors, in the same shape. They are zero without shots.
    state
        The state after the last step.
    """

    features: Floats
    std_errors: Floats
    state: State


@dataclass(frozen=True, eq=False)
class BatchResult:
    """The outcome of several runs: their rows end to end, and the state after each."""

    features: Floats
    std_errors: Floats
    states: Sequence[State]


class StateBatch(Sequence[State]):
    """Many states in one array, which a closed loop hands back without unpacking.

    They have the model and the kind of ``ground``, which is |0…0⟩.
    """

    def __init__(self, ground: State, data: Floats, steps: Integers) -> None:
        self.ground, self.data, self.steps = ground, data, steps

    @classmethod
    def of(cls, ground: State, states: Sequence[StateLike]) -> "StateBatch":
        """Gather what a caller gave as states."""
        model = ground.model
        if isinstance(states, StateBatch) and states.ground is ground:
            return states
        starts = [ground if state is None else ground.start(model, state) for state in states]
        return cls(
            ground, ground.stack([s.data for s in starts]), np.array([s.steps for s in starts])
        )

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return StateBatch(self.ground, self.data[index], self.steps[index])
        return replace(self.ground, data=self.data[index].copy(), steps=int(self.steps[index]))


class Runner(Protocol):
    """A model and its observables, prepared for one backend."""

    model: ReservoirModel
    observables: list[str]

    def run(
        self, inputs: ArrayLike, state: StateLike = None, *, progress: Progress | None = None
    ) -> RunResult:
        """Drive the reservoir with ``inputs``, of shape (time,) or (time, channel)."""


class BatchRunner(Runner, Protocol):
    """The runner of a backend that declares ``batches``."""

    def run_each(
        self, inputs: Floats, lengths: Integers, states: Sequence[StateLike]
    ) -> BatchResult:
        """The same as one ``run`` from each state, with the next ``lengths`` of the inputs."""


class PricedRunner(Runner, Protocol):
    """The runner of a backend that declares ``spends``."""

    def repeated(self, number: int) -> "PricedRunner":
        """The runner for a later copy of this model in a bank, whose runs are measured anew."""

    def unpaid_seconds(self, inputs: ArrayLike, state: StateLike = None) -> float:
        """The price of a run, or 0 if it was begun before."""

    def closed_loop_seconds(self, n_steps: int) -> float:
        """The price of one job per step."""

    def announce_closed_loop(self, n_steps: int) -> None:
        """State the price of one job per step, and refuse it if it is over budget."""

    def require_budget(self, seconds: float, what: str) -> None:
        """Refuse work of several runs whose total price is over budget."""

    def require_signal(self, inputs: ArrayLike, state: StateLike = None) -> None:
        """Refuse to spend on features that shot noise would drown."""


@runtime_checkable
class Backend(Protocol):
    """A way to run models. It holds the approximations: slices, shots, noise and windows."""

    def compile(self, model: ReservoirModel, observables: Observables = "two-body") -> Runner:
        """Do the work that does not depend on the inputs."""


class PackingBackend(Backend, Protocol):
    """A backend that declares ``packs``."""

    def compile_bank(self, models: Sequence[ReservoirModel], observables: Observables) -> Runner:
        """One runner for them all, whose features are theirs side by side.

        Its state is that of the first model, and the same data are the state of every other.
        """


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a backend declares about itself, as its attribute ``capabilities``.

    Attributes
    ----------
    simulates
        It keeps density matrices in this process's memory, can start from any of them, and its
        runners may run in several threads at once.
    exact
        Its features are the model's own, with no circuit and no shots.
    batches
        Each of its runners is a ``BatchRunner``.
    chooses_circuit
        It picks each model's slices by a tolerance, and each runner has that ``formula``.
    truncates
        It has an error of its own, which its tolerance covers even if the slices are given.
    spends
        Its runs have a price in device seconds, and each runner is a ``PricedRunner``.
    packs
        It is a ``PackingBackend``, which runs a whole bank in one circuit.
    state_class
        The kind of state that its engine keeps, which knows its size. The default is the largest.
    keeps_vectors
        It runs a pure step as a state vector.
    stand_in
        A quick simulation of it, for the thousands of short runs of a backtest. ``None`` means
        that it serves for those itself.
    """

    simulates: bool = False
    exact: bool = False
    batches: bool = False
    chooses_circuit: bool = False
    truncates: bool = False
    spends: bool = False
    packs: bool = False
    state_class: type[State] = ReservoirState
    keeps_vectors: bool = False
    stand_in: Backend | None = None

    def state_of(self, model: ReservoirModel) -> type[State]:
        """The kind of state that it keeps for one model."""
        fits = self.keeps_vectors and model.n_state_qubits in VectorState.qubits and model.is_pure
        return VectorState if fits else self.state_class


def split_runs(rows: NDArray[Any], lengths: Integers) -> list[NDArray[Any]]:
    """The rows of each run, from those of several end to end."""
    return np.split(rows, np.cumsum(lengths)[:-1])


def run_one_by_one(
    runner: Runner, inputs: Floats, lengths: Integers, states: Sequence[StateLike]
) -> BatchResult:
    """What ``BatchRunner.run_each`` gives, for any runner."""
    sequences = split_runs(inputs, lengths)
    results = [runner.run(own, state) for own, state in zip(sequences, states, strict=True)]
    return BatchResult(
        np.vstack([result.features for result in results]),
        np.vstack([result.std_errors for result in results]),
        [result.state for result in results],
    )


def capabilities(backend: Backend) -> Capabilities:
    """What ``backend`` declares. One that has only ``compile`` gets the cautious defaults."""
    return getattr(backend, "capabilities", Capabilities())


def state_bytes(backend: Backend, models: Iterable[ReservoirModel]) -> float:
    """The size of one state of each of ``models`` together, on ``backend``."""
    state_of = capabilities(backend).state_of
    return sum(state_of(model).size(model) for model in models)


def wide_remedy(model: ReservoirModel) -> str:
    """What to do about a model whose density matrix does not fit in memory."""
    remedy = (
        "Use fewer or smaller reservoirs, or the tensor backend (TensorNetworkBackend) if the "
        "couplings form a tree or heavy-hex."
    )
    if model.is_pure:
        remedy += " FusedBackend without noise runs this pure step on up to 24 qubits."
    elif model.measured_qubits:
        remedy += (
            " This step is not pure, so it needs a density matrix. If it resets every qubit after "
            "its measurements, move those resets to its start: without noise or conditions it is "
            "then a state vector, of up to 24 qubits. Each bit that has to be kept counts as a "
            "qubit."
        )
    return remedy


initial_state = ReservoirState.start


def _density_matrix(model: ReservoirModel, state: ArrayLike) -> Complexes:
    sizes = sorted({2**model.n_qubits, 2**model.n_state_qubits})
    array = np.asarray(state)
    if array.dtype.kind not in "iufc" or not any(array.shape in ((d,), (d, d)) for d in sizes):
        raise ValueError(
            "state must be the state of an earlier result, or a state vector or density matrix of "
            f"dimension {' or '.join(map(str, sizes))}; got a {type(state).__name__} of shape "
            f"{array.shape}."
        )
    return np.asarray(as_density_matrices(array[None].astype(complex), "state")[0])
