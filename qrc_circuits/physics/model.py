"""A reservoir as immutable data."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.checks import Floats, finite_array, real_number
from qrc_circuits.physics.memory import AncillaMemory, Memory, ResidualMemory
from qrc_circuits.physics.observables import MAX_QUBITS, check_label
from qrc_circuits.storage import digest

if TYPE_CHECKING:
    from qiskit.quantum_info import SparsePauliOp

PauliSum: TypeAlias = tuple[tuple[str, float], ...]


@dataclass(frozen=True, init=False)
class ReservoirModel:
    """An open quantum system driven by H(s) = drift + Σ_m s_m · drives[m].

    One step is E(s) = exp(L(s) Δt), where L holds H(s) and the decay of every reservoir qubit to
    |0⟩ (Eq. 9). The rightmost letter of a Pauli label is qubit 0.

    Parameters
    ----------
    drift
        A Hermitian ``SparsePauliOp``, a mapping from labels to coefficients, or a list of such
        pairs.
    drives
        A ``SparsePauliOp`` or a mapping, or a list with one operator per input channel.
    dt
        Δt, the duration of a step.
    damping_rate
        γ, the decay rate of each reservoir qubit.
    memory
        ``None`` for the Markovian reservoir, a ``ResidualMemory`` or an ``AncillaMemory``.

    Examples
    --------
    >>> ReservoirModel({"ZZ": 0.3, "XI": 1.0}, [{"IX": 1.0}, {"YI": 0.5}]).n_inputs
    2
    """

    drift: PauliSum
    drives: tuple[PauliSum, ...]
    dt: float
    damping_rate: float
    memory: Memory

    def __init__(
        self,
        drift: Any,
        drives: Any,
        dt: float = 0.5,
        damping_rate: float = 0.1,
        memory: Memory = None,
    ) -> None:
        if hasattr(drives, "to_list") or isinstance(drives, Mapping):
            drives = [drives]
        if not isinstance(drives, list | tuple) or not drives:
            raise ValueError("drives must be an operator, or a list with one per input channel.")
        if not isinstance(memory, ResidualMemory | AncillaMemory | None):
            raise ValueError(
                f"memory must be None, a ResidualMemory or an AncillaMemory; got {memory!r}."
            )
        if real_number("dt", dt) <= 0:
            raise ValueError(f"dt must be greater than 0; got {dt!r}.")
        vars(self).update(
            drift=_pauli_sum("drift", drift),
            drives=tuple(_pauli_sum(f"drives[{m}]", drive) for m, drive in enumerate(drives)),
            dt=float(dt),
            damping_rate=real_number("damping_rate (γ)", damping_rate, 0),
            memory=memory,
        )
        if self.n_qubits > MAX_QUBITS:
            raise ValueError(f"A model has at most {MAX_QUBITS} qubits; got {self.n_qubits}.")
        for operator in (self.drift, *self.drives):
            for label, _ in operator:
                check_label(label, self.n_qubits)

    @property
    def n_qubits(self) -> int:
        """N, the number of reservoir qubits."""
        return len(self.drift[0][0])

    @property
    def n_state_qubits(self) -> int:
        """Reservoir and memory qubits together. Qubit N + i is the memory of qubit i."""
        return self.n_qubits * (2 if isinstance(self.memory, AncillaMemory) else 1)

    @property
    def n_inputs(self) -> int:
        """The number of input channels."""
        return len(self.drives)

    @property
    def history_length(self) -> int:
        """How many past states a step can reach."""
        return self.memory.delay if isinstance(self.memory, ResidualMemory) else 1

    @cached_property
    def fingerprint(self) -> int:
        """A hash of every setting that is the same in every process."""
        return int(digest(self.to_dict()), 16)

    def with_memory(self, memory: Memory) -> "ReservoirModel":
        """The same reservoir with another memory, or with none."""
        return ReservoirModel(self.drift, self.drives, self.dt, self.damping_rate, memory)

    def terms(self) -> dict[str, Floats]:
        """Map each Pauli in H to its coefficients in (drift, drives[0], drives[1], …).

        Terms that do nothing, the identity and zeros, are left out.
        """
        table: dict[str, Floats] = {}
        for column, operator in enumerate((self.drift, *self.drives)):
            for label, coefficient in operator:
                if coefficient and label.strip("I"):
                    table.setdefault(label, np.zeros(1 + self.n_inputs))[column] = coefficient
        return table

    def hamiltonian(self, value: ArrayLike) -> "SparsePauliOp":
        """H(s) at one input, which is a number or one number per channel."""
        from qiskit.quantum_info import SparsePauliOp

        scales = np.append(1.0, self.check_inputs(np.reshape(value, (1, -1))))
        operators = zip(scales, (self.drift, *self.drives), strict=True)
        return SparsePauliOp.from_list(
            [(label, scale * c) for scale, operator in operators for label, c in operator]
        ).simplify(atol=0)

    def check_inputs(self, inputs: ArrayLike) -> Floats:
        """Return ``inputs`` as a finite (time × channel) array, or say what is wrong with them."""
        array = finite_array("the inputs", inputs)
        if array.size == 0:
            raise ValueError("The inputs are empty; give at least one time step.")
        if array.ndim == 1 and self.n_inputs == 1:
            array = array[:, None]
        if array.ndim != 2 or array.shape[1] != self.n_inputs:
            raise ValueError(
                f"The model has {self.n_inputs} input channel(s), so the inputs must have shape "
                f"(time, {self.n_inputs}); got {array.shape}."
            )
        return array

    def to_dict(self) -> dict[str, Any]:
        """The model as plain data that JSON holds without loss."""
        return asdict(self)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "ReservoirModel":
        """The inverse of ``to_dict``."""
        memory = data["memory"]
        if memory is not None:
            memory = ResidualMemory(**memory) if "delay" in memory else AncillaMemory(**memory)
        return cls(**{**data, "memory": memory})


def check_model(model: object) -> None:
    """Refuse anything but a model."""
    if not isinstance(model, ReservoirModel):
        raise ValueError(f"model must be a ReservoirModel, as from ising_model; got {model!r}.")


def _pauli_sum(name: str, operator: Any) -> PauliSum:
    pairs: Iterable[tuple[str, complex]] = operator
    if hasattr(operator, "to_list"):
        pairs = operator.to_list()
    elif isinstance(operator, Mapping):
        pairs = operator.items()
    totals: dict[str, complex] = {}
    try:
        for label, coefficient in pairs:
            totals[str(label)] = totals.get(label, 0) + complex(coefficient)
    except (TypeError, ValueError):
        raise ValueError(
            f"{name} must be a SparsePauliOp with numeric coefficients, or a mapping such as "
            f"{{'XZ': 0.5}}; got {operator!r}."
        ) from None
    if not totals:
        raise ValueError(f"{name} has no terms; give at least one, even with coefficient 0.")
    for label, total in totals.items():
        if not np.isfinite(total):
            raise ValueError(f"{name} has the coefficient {total} on {label}; it must be finite.")
        if abs(total.imag) > 1e-12 * max(1.0, abs(total.real)):
            raise ValueError(
                f"{name} is not Hermitian: the coefficient of {label} is {total}; it must be real."
            )
    return tuple((label, total.real + 0.0) for label, total in sorted(totals.items()))
