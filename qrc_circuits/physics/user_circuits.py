"""A user's circuit as one step: its parameters become channels, and any transpiling is undone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

from qrc_circuits.physics.instructions import IDLE, MAX_INSTRUCTIONS, READ, Instruction
from qrc_circuits.physics.walker import read_circuit

ON_CHIP = "qrc_on_chip"
"""Set in a circuit's metadata if its qubits are a chip's, and its layout is not known."""


def read_step(circuit: QuantumCircuit, names: Sequence[str]) -> tuple[list[Instruction], int]:
    """The instructions, with ``s[m]`` for the parameter ``names[m]``, and the number of qubits."""
    # The names change in two moves, as the circuit's own may be among the new ones.
    channels = ParameterVector("channel of the stage", len(names))
    renamed = circuit.assign_parameters(dict(zip(names, channels, strict=True)))
    renamed = renamed.assign_parameters(list(ParameterVector("s", len(names))))
    instructions = list(islice(read_circuit(renamed), MAX_INSTRUCTIONS + 1))
    if len(instructions) > MAX_INSTRUCTIONS:
        raise ValueError(f"it has more than {MAX_INSTRUCTIONS:,} instructions; shorten it")
    if circuit.layout is not None:
        starts = circuit.layout.initial_index_layout(filter_ancillas=True)
        ends = circuit.layout.final_index_layout()
    elif circuit.metadata.get(ON_CHIP):
        starts = ends = []
    else:
        return instructions, circuit.num_qubits
    busy = {qubit for item in instructions if item.name not in IDLE for qubit in item.qubits}
    holders = [*starts, *sorted(busy.union(ends).difference(starts))]
    return list(_before_transpiling(instructions, holders, ends)), len(holders)


def _before_transpiling(
    instructions: Sequence[Instruction], holders: list[int], ends: Sequence[int]
) -> Iterator[Instruction]:
    """Renumber a chip's qubits as those of the circuit that was transpiled, and drop the idle ones.

    Qubit k stands for the chip's qubit ``holders[k]``, and the circuit's qubit k finishes on
    ``ends[k]``. Routing moves states about, so swaps bring them home for each read and at the end.
    Any spare qubit that routing passed through comes last, and is in |0⟩ again after the step.
    """
    is_routed = holders[: len(ends)] != ends or len(holders) > len(ends)

    def bring_home(places: Sequence[int]) -> Iterator[Instruction]:
        for home, place in enumerate(places):
            if (now := holders.index(place)) != home:
                holders[home], holders[now] = place, holders[home]
                yield Instruction("swap", (home, now))

    for item in instructions:
        if item.name == READ and len(item.qubits) == len(ends):
            yield from bring_home(item.qubits)
        elif item.name == READ and is_routed:
            raise ValueError(
                "it was routed, so each barrier labelled read must span all its qubits"
            )
        if kept := [qubit for qubit in item.qubits if qubit in holders]:
            yield replace(item, qubits=tuple(map(holders.index, kept)), chip_qubits=kept)
    yield from bring_home(ends)
