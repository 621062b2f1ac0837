"""A reservoir as immutable data: some qubits, the stages of a step and, perhaps, a memory.

This file builds, changes and stores a model. What its step is made of is in ``structure.py``, and
which inputs it takes is in ``model_inputs.py``.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.checks import Floats, refuse_unknown, whole_number
from qrc_circuits.physics.evolve import Evolve
from qrc_circuits.physics.gates import Gates
from qrc_circuits.physics.input_names import read_names, share_channels
from qrc_circuits.physics.memory import Memory, StoredMemory, memory_from_dict, memory_to_dict
from qrc_circuits.physics.model_inputs import ModelInputs
from qrc_circuits.physics.observables import (
    MAX_QUBITS,
    Observables,
    ObservableSet,
    are_bits,
)
from qrc_circuits.physics.operators import OperatorLike
from qrc_circuits.physics.stage import Stage, stage_from_dict, stage_to_dict
from qrc_circuits.physics.structure import check_places
from qrc_circuits.storage import Record, digest, migrate

MAX_STAGES = 10_000


@dataclass(frozen=True, init=False, eq=False)
class ReservoirModel(ModelInputs):
    """An open quantum system, and what one time step does to it.

    The constructor builds the paper's kind of step, E(s) = exp(L(s) Δt), where L holds
    H(s) = drift + Σ_m s_m · drives[m] and the decay of every reservoir qubit to |0⟩ (Eq. 9).
    ``from_stages`` builds any other. The rightmost letter of a Pauli label is qubit 0.

    Parameters
    ----------
    drift, drives, dt, damping_rate
        As in ``Evolve``.
    memory
        ``None`` for a Markovian reservoir, a ``ResidualMemory``, an ``AncillaMemory`` or a
        ``Memory`` of your own.

    Attributes
    ----------
    n_qubits
        N, the number of reservoir qubits.
    n_state_qubits
        Reservoir and memory qubits together. The memory qubits are numbered from N.
    stages
        The reservoir's own stages.
    step
        Those and the memory's, in the order in which they act.
    input_names
        The name of each input channel, in the order of the inputs' columns. A channel that nothing
        names is ``s[0]``, ``s[1]``, … There are none if no stage reads an input.
    feedback
        The observable of each channel that is fed back. Those are not among ``input_names``.
    channel_names
        The channels of both kinds, as the stages number them.

    Examples
    --------
    >>> ReservoirModel({"ZZ": 0.3, "XI": 1.0}, [{"IX": 1.0}, {"YI": 0.5}]).n_inputs
    2
    """

    n_qubits: int
    stages: tuple[Stage, ...]
    memory: Memory | None
    channel_names: tuple[str, ...]
    feedback: Mapping[str, str | dict[str, float]]
    step: tuple[Stage, ...] = field(repr=False)
    n_state_qubits: int = field(repr=False)
    _inputs: tuple[str, ...] | None = field(repr=False)  # as they were given
    _stored_memory: Memory | None = field(repr=False)

    def __init__(
        self,
        drift: OperatorLike,
        drives: OperatorLike,
        dt: float = 0.5,
        damping_rate: ArrayLike = 0.1,
        memory: Memory | None = None,
    ) -> None:
        stage = Evolve(drift, drives, dt, damping_rate=damping_rate)
        if not stage.drives:
            raise ValueError("drives must be an operator, or a list with one per input channel.")
        vars(self).update(vars(self.from_stages(stage.width, [stage], memory)))

    @classmethod
    def from_stages(
        cls,
        n_qubits: int,
        stages: Iterable[Stage],
        memory: Memory | None = None,
        *,
        inputs: Iterable[Any] | None = None,
    ) -> "ReservoirModel":
        """The model whose step applies ``stages``, in order, to ``n_qubits`` reservoir qubits.

        Parameters of one name are one input channel, in whichever stages they stand. The channels
        are ordered by name, with ``x2`` before ``x10``. ``inputs``, a list of parameters or names,
        gives another order, and may name channels that a ``Write`` or ``Evolve`` reads by number.

        Examples
        --------
        >>> from qrc_circuits import Evolve, Read, Write
        >>> evolve = Evolve({"XX": 0.7, "IZ": 1.0, "ZI": 1.0}, dt=0.4)
        >>> ReservoirModel.from_stages(2, [Write([0]), *[evolve, Read()] * 3]).n_reads
        3
        """
        return cls._of(n_qubits, stages, memory, inputs, all_read=True)

    @classmethod
    def _of(
        cls,
        n_qubits: int,
        stages: Iterable[Stage],
        memory: Memory | None,
        inputs: Any,
        all_read: bool = False,
    ) -> "ReservoirModel":
        if not isinstance(memory, Memory | None):
            raise ValueError(
                "memory must be None, a ResidualMemory, an AncillaMemory or an instance of your "
                f"own subclass of Memory; got {memory!r}."
            )
        if not isinstance(stages, Iterable):
            raise ValueError(f"stages must be a list of stages; got {stages!r}.")
        n = whole_number("The number of qubits", n_qubits, 1, MAX_QUBITS)
        own, around = tuple(stages), memory or Memory()
        whole_number("The number of stages", len(own), 1, MAX_STAGES)
        extra = whole_number("The number of memory qubits", around.count_qubits(n), 0, MAX_QUBITS)
        inputs = None if inputs is None else read_names(inputs)
        names, (before, own, after) = share_channels(
            [around.before(n), own, around.after(n)], inputs, all_read
        )
        # A memory that reads an input is stored as its stages, which are on the model's channels.
        is_driven = any(stage.n_inputs for stage in before + after)
        model = object.__new__(cls)
        vars(model).update(
            n_qubits=n,
            stages=own,
            memory=memory,
            channel_names=names,
            feedback={},
            step=before + own + after,
            n_state_qubits=n + extra,
            _inputs=inputs,
            _stored_memory=StoredMemory(extra, before, after) if is_driven else memory,
        )
        check_places(own, n, n)
        check_places(model.step, n, n + extra)
        model._check_state_input()
        return model

    def with_memory(self, memory: Memory | None) -> "ReservoirModel":
        """The same reservoir with another memory, or with none."""
        model = self._of(self.n_qubits, self.stages, memory, self._inputs)
        return model.with_feedback(self.feedback)

    def with_stages(self, stages: Iterable[Stage]) -> "ReservoirModel":
        """The model with other stages of its own, and the same memory, inputs and feedback."""
        model = self._of(self.n_qubits, stages, self.memory, self._inputs)
        return model.with_feedback(self.feedback)

    def with_feedback(self, feedback: Mapping[Any, str | OperatorLike]) -> "ReservoirModel":
        """Give each named input channel the last step's value of an observable, and at first 0.

        That is its value at the step's last ``Read`` or, without one, after the step. With shots
        it is the noisy estimate. Gains belong in the circuit's angles.

        Examples
        --------
        >>> model = ReservoirModel({"ZZ": 0.3}, [{"IX": 1.0}, {"YI": 0.5}])
        >>> model.with_feedback({"s[1]": "IZ"}).input_names
        ('s[0]',)
        """
        if not isinstance(feedback, Mapping):
            raise ValueError(f"feedback must map channels' names to observables; got {feedback!r}.")
        if not feedback:
            return self
        added = {getattr(key, "name", key): value for key, value in feedback.items()}
        given: dict[Any, Any] = {**self.feedback, **added}
        names = () if self.state_input else self.channel_names
        for name in given.keys() - set(names):
            raise ValueError(
                f"Feedback goes to an input channel that takes a number, and the model has none "
                f"called {name!r}. Name one of {list(names[:20])}, or add a Parameter of that name."
            )
        fed = [name for name in names if name in given]
        observables = self.check_observables([given[name] for name in fed])
        return self._changed(feedback=dict(zip(fed, observables, strict=True)))

    def with_step(self, step: Iterable[Stage], more_qubits: int = 0) -> "ReservoirModel":
        """What a simulator runs in its place: another ``step``, with more memory qubits."""
        n, step = self.n_state_qubits + more_qubits, tuple(step)
        memory = StoredMemory(n - self.n_qubits, (), step)
        model = self._changed(
            stages=(),
            memory=memory,
            feedback={},
            step=step,
            n_state_qubits=n,
            _stored_memory=memory,
        )
        # Labels on the memory qubits must cover the new ones too.
        fed = self.check_observables(self.feedback.values()).sums if self.feedback else ()
        wide = ({p.rjust(n, "I"): c for p, c in terms} for terms in fed)
        return model.with_feedback(dict(zip(self.feedback, wide, strict=True)))

    def _changed(self, **changes: Any) -> "ReservoirModel":
        model = object.__new__(type(self))
        vars(model).update({own.name: getattr(self, own.name) for own in fields(self)}, **changes)
        return model

    @cached_property
    def open_loop(self) -> "ReservoirModel":
        """The model without its feedback, whose inputs are all of ``channel_names``."""
        return self._changed(feedback={}) if self.feedback else self

    @cached_property
    def fingerprint(self) -> int:
        """A hash of every setting that is the same in every process."""
        return int(digest(self.to_dict()), 16)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ReservoirModel) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return self.fingerprint

    def hamiltonian(self, value: ArrayLike) -> Any:
        """H(s) as a ``SparsePauliOp``, at one input: a number, or one number per channel."""
        from qiskit.quantum_info import SparsePauliOp

        scales = np.append(1.0, self.open_loop.check_inputs(np.reshape(value, (1, -1))))
        operators = zip(scales, (self.drift, *self.drives), strict=False)
        return SparsePauliOp.from_list(
            [(label, scale * c) for scale, operator in operators for label, c in operator]
        ).simplify(atol=0)

    @property
    def is_channel(self) -> bool:
        """Whether a step is a linear map on its qubits, as it is unless something is fed back."""
        return not self.feedback and self.n_held_qubits == self.n_state_qubits

    def require_channel(self) -> None:
        """Refuse to be taken for one."""
        if not self.is_channel:
            raise ValueError(
                "This needs a step that is a channel on the model's qubits, and this one also "
                "depends on the last step's values or bits. Use the memory curve or the "
                "echo-state check or, for feedback from expectations, model.open_loop."
            )

    def check_observables(self, observables: Observables) -> ObservableSet:
        """Return ``observables`` as a checked set, or say what is wrong with them."""
        if isinstance(observables, ObservableSet) and observables.of_bits:
            return observables
        if are_bits(observables):
            return ObservableSet.measured(str(observables), self.measured_qubits)
        return ObservableSet.of(observables, self.n_qubits, self.n_state_qubits, self.groups)

    def feature_names(self, observables: Observables) -> list[str]:
        """The name of each column of features: ``IIZ``, or ``IIZ@0`` if there are several reads."""
        checked = self.check_observables(observables)
        if self.n_reads == 1 or checked.of_bits:
            return list(checked.names)
        return [f"{name}@{read}" for read in range(self.n_reads) for name in checked.names]

    def check_feedback(self, row: Floats) -> Floats:
        """One step's ``all_channels`` without round-off, unless a stage cannot take them."""
        try:
            return self.open_loop.check_inputs(row.round(14) + 0.0)
        except ValueError as error:
            raise ValueError(
                f"A step cannot take what was fed back to {', '.join(self.feedback)}: {error} Or "
                "feed back an observable that stays in range, such as (I − Z) / 2."
            ) from None

    def to_dict(self, *, whole: bool = False) -> dict[str, Any]:
        """What the model does, as plain data that JSON holds without rounding.

        Its hash names saved rows and paid device runs, so a model's form must never change:

        1. A model that the constructor can build is written as the constructor's arguments.
        2. Any other lists its stages, which read their channels by number.
        3. With ``whole``, ``inputs``, feedback or a condition, circuits also keep the names of
           their parameters, their bits and their labels. That is the form to save.
        """
        needs_names = self._inputs is not None or bool(self.feedback or self.conditions)
        whole = whole or needs_names
        kept = self._stored_memory
        memory = kept and memory_to_dict(kept, self.n_qubits, whole)
        match self.stages:
            case [Evolve(drift, drives, dt, (), damping_rate)] if drives and not needs_names:
                evolution = {"drift": drift, "drives": drives, "dt": dt}
                return evolution | {"damping_rate": damping_rate, "memory": memory}
        stages = [stage_to_dict(stage, whole) for stage in self.stages]
        data = {"version": 2, "n_qubits": self.n_qubits, "stages": stages, "memory": memory}
        if self.feedback:
            data["feedback"] = dict(self.feedback)
        return data | {"version": 3, "inputs": self._inputs} if whole else data

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "ReservoirModel":
        """The inverse of ``to_dict``."""
        # Version 3 only adds keys that may be left out.
        data = migrate(dict(data), data.get("version", 1), [_as_stages, dict], "This model")
        known = "version", "n_qubits", "stages", "memory", "inputs", "feedback"
        refuse_unknown(data, known, "the model")
        memory = None if data.get("memory") is None else memory_from_dict(data["memory"])
        stages = map(stage_from_dict, data["stages"])
        model = cls._of(data["n_qubits"], stages, memory, data.get("inputs"))
        return model.with_feedback(data.get("feedback", {}))


def circuit_model(
    circuit: Any, memory: Memory | None = None, *, inputs: Iterable[Any] | None = None
) -> ReservoirModel:
    """The model whose step is one Qiskit circuit, on all of its qubits.

    See ``Gates`` for what it may hold, and ``ReservoirModel.from_stages`` for ``inputs``.
    """
    stage = Gates(circuit)
    return ReservoirModel.from_stages(stage.width, [stage], memory, inputs=inputs)


def check_model(model: object) -> None:
    """Refuse anything but a model."""
    if not isinstance(model, ReservoirModel):
        raise ValueError(
            f"model must be a ReservoirModel, as from ising_model or circuit_model; got {model!r}."
        )


def _as_stages(data: Record) -> Record:
    """Version 2 of a model in version 1."""
    refuse_unknown(
        data, ("version", "drift", "drives", "dt", "damping_rate", "memory"), "the model"
    )
    stage = Evolve(data["drift"], data["drives"], data["dt"], damping_rate=data["damping_rate"])
    return {"n_qubits": stage.width, "stages": [stage_to_dict(stage)], "memory": data.get("memory")}
