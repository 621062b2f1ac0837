"""The stage in which a Lindblad equation acts for a time."""

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.checks import Floats, real_number
from qrc_circuits.physics.operators import (
    ComplexPauliSum,
    OperatorLike,
    PauliSum,
    complex_pauli_sum,
    operator_list,
    pauli_sum,
)
from qrc_circuits.physics.pauli_basis import check_label, pauli_label
from qrc_circuits.physics.stage import Stage, naming, register_stage

_DECAY = ("X", 0.5 + 0j), ("Y", 0.5j)


@register_stage
@dataclass(frozen=True, init=False)
class Evolve(Stage):
    """Apply exp(L(s) Δt), with H(s) = drift + Σ_m s_m · drives[m] and these jump operators.

    L ρ = −i [H, ρ] + Σ_j (J_j ρ J_j† − {J_j† J_j, ρ} / 2)

    Parameters
    ----------
    drift
        A Hermitian ``SparsePauliOp``, or a mapping from Pauli labels to coefficients.
    drives
        One such operator for each input channel.
    dt
        Δt.
    jumps
        Operators with the square root of their rate included, like QuTiP's ``c_ops``. The one
        that takes |1⟩ to |0⟩ is (X + iY) / 2.
    damping_rate
        γ, one number or one per qubit. It adds that jump, at this rate, on each qubit.

    Examples
    --------
    >>> Evolve({"XX": 0.7, "IZ": 1.0}, [{"IX": 1.0}], dt=0.5, jumps=[{"ZI": 0.3}]).width
    2
    """

    drift: PauliSum
    drives: tuple[PauliSum, ...]
    dt: float
    jumps: tuple[ComplexPauliSum, ...]
    damping_rate: float | tuple[float, ...]

    def __init__(
        self,
        drift: OperatorLike,
        drives: OperatorLike = (),
        dt: float = 0.5,
        jumps: OperatorLike = (),
        *,
        damping_rate: ArrayLike = 0.0,
    ) -> None:
        with naming("Evolve"):
            if real_number("dt", dt) <= 0:
                raise ValueError(f"dt must be greater than 0; got {dt!r}")
            drives, jumps = operator_list("drives", drives), operator_list("jumps", jumps)
            vars(self).update(
                drift=pauli_sum("drift", drift),
                drives=tuple(pauli_sum(f"drives[{m}]", op) for m, op in enumerate(drives)),
                dt=float(dt),
                jumps=tuple(complex_pauli_sum(f"jumps[{j}]", op) for j, op in enumerate(jumps)),
            )
            for operator in (self.drift, *self.drives, *self.jumps):
                for label, _ in operator:
                    check_label(label, self.width)
            rates = per_qubit("damping_rate (γ)", damping_rate, self.width, low=0)
            vars(self).update(damping_rate=rates[0] if len(set(rates)) == 1 else rates)

    @property
    def width(self) -> int:
        """The number of qubits in its labels."""
        return len(self.drift[0][0])

    @property
    def n_inputs(self) -> int:
        """One input channel for each drive."""
        return len(self.drives)

    @cached_property
    def terms(self) -> dict[str, Floats]:
        """Each Pauli in H, with its coefficients in (drift, drives[0], drives[1], …).

        Terms that do nothing, the identity and zeros, are left out.
        """
        table: dict[str, Floats] = {}
        for column, operator in enumerate((self.drift, *self.drives)):
            for label, coefficient in operator:
                if coefficient and label.strip("I"):
                    table.setdefault(label, np.zeros(1 + self.n_inputs))[column] = coefficient
        return table

    @cached_property
    def all_jumps(self) -> list[ComplexPauliSum]:
        """The jumps of the damping and then the others, without terms that are zero."""
        damping = [
            [
                (pauli_label(self.width, {qubit: letter}), c * math.sqrt(rate))
                for letter, c in _DECAY
            ]
            for qubit, rate in enumerate(np.broadcast_to(self.damping_rate, self.width))
        ]
        jumps = (tuple(term for term in jump if term[1]) for jump in (*damping, *self.jumps))
        return [jump for jump in jumps if any(label.strip("I") for label, _ in jump)]

    def phases(self, n_inputs: int) -> Floats:
        """Bounds on the angle that it turns by: at input 0, and for each unit of each channel."""
        phases = np.zeros(1 + n_inputs)
        phases[: 1 + self.n_inputs] = sum(map(np.abs, self.terms.values()))
        with np.errstate(over="ignore"):
            sizes = [sum(abs(c) for _, c in jump) for jump in self.all_jumps]
            phases[0] += np.square(sizes).max(initial=0)
            return phases * self.dt

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain data. A jump's term is a label, a real and an imaginary part."""
        jumps = [[(label, c.real, c.imag) for label, c in jump] for jump in self.jumps]
        return super().to_dict() | {"jumps": jumps}


def per_qubit(name: str, values: Any, n_qubits: int, low: float = -math.inf) -> tuple[float, ...]:
    """One number for every qubit, or one for each, as one for each."""
    if isinstance(values, Real | str) or not np.iterable(values):
        return (real_number(name, values, low),) * n_qubits
    numbers = tuple(real_number(name, value, low) for value in values)
    if len(numbers) != n_qubits:
        raise ValueError(
            f"{name} must be one number, or one for each of {n_qubits} qubits; got {len(numbers)}."
        )
    return numbers
