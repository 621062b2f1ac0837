"""What can be told from a step's stages without running them."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from qrc_circuits.checks import Floats
from qrc_circuits.physics.evolve import Evolve
from qrc_circuits.physics.gates import Gates
from qrc_circuits.physics.instructions import IDLE, READ, Condition, Instruction, bits_in_conditions
from qrc_circuits.physics.operators import PauliSum, qubits_of
from qrc_circuits.physics.pauli_basis import support
from qrc_circuits.physics.stage import Stage
from qrc_circuits.physics.stages import (
    Channel,
    Measure,
    Mix,
    PartialSwap,
    Read,
    Write,
    WriteState,
)


class Structure:
    """The part of ``ReservoirModel`` that says what its step is made of."""

    stages: tuple[Stage, ...]
    step: tuple[Stage, ...]
    n_state_qubits: int

    @cached_property
    def n_held_qubits(self) -> int:
        """Those in a simulator's state: one more for each bit carried to the next step."""
        return self.n_state_qubits + len(bits_in_conditions(self.instructions)[0])

    @cached_property
    def instructions(self) -> list[Instruction]:
        """Those of the step's circuits, in order."""
        return [i for stage in self.step if isinstance(stage, Gates) for i in stage.instructions]

    @cached_property
    def conditions(self) -> set[Condition]:
        """What its ``if_test`` blocks ask for."""
        return {item.condition for item in self.instructions if item.condition}

    @cached_property
    def measured_qubits(self) -> list[int]:
        """The qubit of each outcome that a step records, in the order measured."""
        return [qubit for stage in self.step for qubit in measured_qubits(stage)]

    @cached_property
    def is_pure(self) -> bool:
        """Whether each step resets every qubit first, and is unitary up to final measurements."""
        return not self.conditions and is_pure(self.step, self.n_state_qubits)

    @cached_property
    def n_reads(self) -> int:
        """How many times a step takes the observables."""
        return max(1, self.step.count(Read()))

    @cached_property
    def mixing(self) -> Mix:
        """The mixture that each step begins from, which may be just the last state."""
        return self.step[0] if isinstance(self.step[0], Mix) else Mix(1.0, 1)

    @property
    def history_length(self) -> int:
        """How many past states a step can reach."""
        return self.mixing.delay

    @cached_property
    def groups(self) -> list[tuple[int, ...]]:
        """The sets of two or more qubits that one term, jump, gate or channel of a step couples."""
        found = {tuple(sorted(group)) for stage in self.step for group in _groups(stage)}
        return sorted(group for group in found if len(group) > 1)

    @property
    def evolution(self) -> Evolve:
        """The reservoir's one ``Evolve`` stage."""
        found = {stage for stage in self.stages if isinstance(stage, Evolve)}
        if len(found) != 1:
            raise AttributeError(
                f"This model has {len(found)} different Evolve stages, and so no one Hamiltonian, "
                "Δt or γ. Look at its stages."
            )
        return found.pop()

    @property
    def drift(self) -> PauliSum:
        """H(0)."""
        return self.evolution.drift

    @property
    def drives(self) -> tuple[PauliSum, ...]:
        """What each input channel adds to H."""
        return self.evolution.drives

    @property
    def dt(self) -> float:
        """Δt."""
        return self.evolution.dt

    @property
    def damping_rate(self) -> float | tuple[float, ...]:
        """γ."""
        return self.evolution.damping_rate


def check_places(stages: Iterable[Stage], n_qubits: int, n_usable: int) -> None:
    """Refuse stages that do not fit a reservoir of ``n_qubits``, with ``n_usable`` in all."""
    for position, stage in enumerate(stages):
        name = f"Stage {position} ({type(stage).__name__})"
        if stage.width > n_usable:
            raise ValueError(
                f"{name} acts on qubit {stage.width - 1}, and the model has only qubits 0 to "
                f"{n_usable - 1}. Use those, or give the model more qubits."
            )
        if isinstance(stage, Evolve) and stage.width < n_qubits:
            raise ValueError(
                f"{name} has labels of {stage.width} letter(s), and the model has {n_qubits} "
                "qubits. Give one letter per qubit, qubit 0 rightmost."
            )
        if isinstance(stage, Mix) and position:
            raise ValueError(f"{name} can only be the first stage of a step; move it.")


def _groups(stage: Stage) -> Iterable[Iterable[int]]:
    """The qubits that each of its terms, gates or channels acts on together."""
    match stage:
        case Evolve():
            return [*map(support, stage.terms), *map(qubits_of, stage.all_jumps)]
        case Gates():
            return [item.qubits for item in stage.instructions if item.name not in (*IDLE, READ)]
        case Channel():
            return stage.targets
        case PartialSwap() | WriteState():
            return [stage.qubits]
    return []  # The others act on each qubit by itself, or do not say.


def measured_qubits(stage: Stage) -> Sequence[int]:
    """The qubit of each outcome that it records, in the order measured."""
    if isinstance(stage, Gates):
        return [item.qubits[0] for item in stage.instructions if item.name == "measure"]
    return stage.qubits if isinstance(stage, Measure) and stage.strength else ()


def is_pure(step: Iterable[Stage], n_qubits: int) -> bool:
    """Whether each qubit is reset, then meets only unitaries, and may at last be measured once."""
    fresh, used, measured, everything = set[int](), set[int](), set[int](), range(n_qubits)
    for stage in step:
        for item in stage.instructions if isinstance(stage, Gates) else [stage]:
            name, qubits = getattr(item, "name", None), getattr(item, "qubits", everything)
            measures = name == "measure" or (type(item) is Measure and not item.reset)
            is_ready = fresh.issuperset(qubits) and (item == Read() or measured.isdisjoint(qubits))
            if (name == "reset" or type(item) is Write) and used.isdisjoint(qubits):
                fresh.update(qubits)
            elif not (name in IDLE or (is_ready and (measures or _is_unitary(item)))):
                return False
            used.update(() if name in ("reset", *IDLE) else qubits)
            measured.update(qubits if measures else ())
    return len(fresh) == len(everything)


def left_by_measurements(step: Iterable[Stage], n_qubits: int) -> Floats:
    """Shape (qubit, 4): the factor by which a pure step's measurements shrink I, X, Y and Z.

    Measuring P with strength g leaves √(1 − g²) of the other two Paulis.
    """
    left = np.ones((n_qubits, 4))
    for stage in step:
        own = stage if isinstance(stage, Measure) else Measure(0)
        others = [letter not in ("I", own.basis) for letter in "IXYZ"]
        for qubit in measured_qubits(stage):
            left[qubit, others] = np.sqrt(1 - own.strength**2)
    return left


def _is_unitary(item: Stage | Instruction) -> bool:
    if isinstance(item, Instruction):
        return item.name not in ("measure", "reset", "kraus")
    return type(item) in (Read, PartialSwap) or (isinstance(item, Evolve) and not item.all_jumps)
