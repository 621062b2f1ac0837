"""What can be told from a step's stages without running them."""

from collections.abc import Iterable, Sequence

from qrc_circuits.physics.evolve import Evolve
from qrc_circuits.physics.instructions import IDLE, READ, Instruction
from qrc_circuits.physics.operators import qubits_of
from qrc_circuits.physics.pauli_basis import support
from qrc_circuits.physics.stage import Stage
from qrc_circuits.physics.stages import (
    Channel,
    Gates,
    Measure,
    PartialSwap,
    Read,
    Write,
    WriteState,
)


def groups(stage: Stage) -> Iterable[Iterable[int]]:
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
    """Whether it resets every qubit before it uses it, and is otherwise unitary."""
    fresh, used, everything = set[int](), set[int](), range(n_qubits)
    for stage in step:
        for item in stage.instructions if isinstance(stage, Gates) else [stage]:
            name, qubits = getattr(item, "name", None), getattr(item, "qubits", everything)
            if (name == "reset" or type(item) is Write) and used.isdisjoint(qubits):
                fresh.update(qubits)
            elif not (name in IDLE or (_is_unitary(item) and fresh.issuperset(qubits))):
                return False
            used.update(() if name in ("reset", *IDLE) else qubits)
    return len(fresh) == len(everything)


def _is_unitary(item: Stage | Instruction) -> bool:
    if isinstance(item, Instruction):
        return item.name not in ("measure", "reset", "kraus")
    return type(item) in (Read, PartialSwap) or (isinstance(item, Evolve) and not item.all_jumps)
