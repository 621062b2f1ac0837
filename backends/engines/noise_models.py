"""Putting the errors of a user's Aer ``NoiseModel`` into a step circuit.

Aer finds a gate's error by its qubits and its label or, without one, its name. So the step is first
written in the noise model's gates, and an error that those would still escape is refused.
"""

from collections.abc import Collection, Iterable, Sequence
from itertools import count, groupby, pairwise
from typing import Any, TypeAlias

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Instruction
from qiskit.circuit.library import HGate
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Choi

from qrc_circuits.backends.engines.sampling import misreading_map
from qrc_circuits.checks import Complexes, Floats
from qrc_circuits.circuits.windows import drop_last_resets
from qrc_circuits.circuits.writer import kraus_instruction
from qrc_circuits.physics.channels import read_channel
from qrc_circuits.physics.instructions import ROTATIONS, standard_gates
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.walker import Operation, walk

Site: TypeAlias = tuple[str, tuple[int, ...]]
"""What an error goes by: a label or name, and qubits."""

# ``NoiseModel()`` lists cx and sx unasked. They give way to a noisy gate that does the same job.
_STAND_INS = {"cx": {"cz", "ecr"}, "sx": {"u", "u3", "r"}}


def check_noise_model(noise_model: object) -> None:
    """Refuse anything but an Aer ``NoiseModel``."""
    from qiskit_aer.noise import NoiseModel

    if not isinstance(noise_model, NoiseModel):
        raise ValueError(f"noise_model must be a qiskit_aer NoiseModel; got {noise_model!r}.")


def with_noise(
    circuit: QuantumCircuit, model: ReservoirModel, noise_model: Any
) -> tuple[QuantumCircuit, QuantumCircuit]:
    """The model's step in the noise model's gates, and the same with each error as a Kraus map."""
    named = noise_model.noise_instructions
    if "reset" in named:
        # A helper's faulty last reset acts in the next step, so it moves to the start of that one.
        opening, n = circuit.copy_empty_like(), model.n_state_qubits
        for helper in circuit.qubits[n:]:
            opening.reset(helper)
        circuit = opening.compose(drop_last_resets(circuit.copy(), n))
    own = model.instructions
    if opened := {item.part_of or "" for item in own}.intersection(named):
        raise ValueError(
            f"The noise model has an error on {min(opened)}, and the model holds that gate only as "
            "its parts. Write it with standard gates, of which only "
            f"{', '.join(ROTATIONS)} may take an input, and put the errors on those."
        )
    written = {(item.label or item.name, item.qubits) for item in own if not item.part_of}
    native = in_basis_gates(circuit, noise_model, dict(written))
    operations = list(walk(native))
    sites = {_site(op) for op in operations if op.source.name != "barrier"}
    chip = _chip_qubits(model, native.num_qubits, noise_model)
    errors = _errors_at(sites, chip, noise_model)
    _refuse_escapes(sites, errors, written, named)
    waits = _errors_of_delays(operations, chip, noise_model)
    noisy = native.copy_empty_like()
    for position, op in enumerate(operations):
        if op.name != "measure":
            noisy.append(op.source, copy=False)
        if (error := waits.get(position, errors.get(_site(op)))) is not None:
            noisy.append(kraus_instruction(error), op.qubits, copy=False)
        if op.name == "measure":  # whose error comes first
            noisy.append(op.source, copy=False)
    return native, noisy


def in_basis_gates(
    circuit: QuantumCircuit, noise_model: Any, written: Collection[str] = ()
) -> QuantumCircuit:
    """The step in the noise model's own gates. A gate with an error stays as it is.

    So does any other that the noise model lists, if the user has ``written`` it.
    """
    named = noise_model.noise_instructions
    gates = [name for name in noise_model.basis_gates if name in standard_gates()]
    for name, stand_ins in _STAND_INS.items():
        if name in gates and name not in (*named, *written) and stand_ins.intersection(named):
            gates.remove(name)
    native, kept = circuit.copy_empty_like(), set(named).difference(gates) | {"delay", "kraus"}
    for stays, run in groupby(walk(circuit), lambda op: _site(op)[0] in kept):
        part = circuit.copy_empty_like()
        part.data = [op.source for op in run]
        try:
            if not stays:
                part = transpile(
                    part, basis_gates=[*gates, "reset", "measure"], optimization_level=0
                )
        except QiskitError as error:
            raise ValueError(
                f"The step cannot be written with the noise model's gates, {', '.join(gates)}: "
                f"{error.message} Add to them with noise_model.add_basis_gates."
            ) from None
        native.compose(part, inplace=True)
    require_errors_met(native, noise_model)
    return native


def require_errors_met(native: QuantumCircuit, noise_model: Any) -> None:
    """Refuse a noise model none of whose errors would act on the circuit."""
    used, noisy = {_site(op)[0] for op in walk(native)}, noise_model.noise_instructions
    if noisy and used.isdisjoint(noisy) and "measure" not in noisy:
        raise ValueError(
            f"The noise model has errors only on {', '.join(noisy)}, and the step uses "
            f"{', '.join(sorted(used))}. Put errors on those gates."
        )


def misreading(noise_model: Any, model: ReservoirModel) -> Floats | None:
    """Shape (qubit, 2, 2): how the errors of measuring change each qubit's (1, ⟨P⟩), if any do."""
    if "measure" not in noise_model.noise_instructions:
        return None
    chip = _chip_qubits(model, model.n_state_qubits, noise_model)
    outcomes = confusions(noise_model, model)
    sites = [("measure", (qubit,)) for qubit in range(len(chip))]
    for (_, (qubit,)), kraus in _errors_at(sites, chip, noise_model).items():
        outcomes[qubit] = outcomes[qubit] @ (np.abs(kraus) ** 2).sum(axis=0)
    return misreading_map(outcomes)


def require_independent_misreading(noise_model: Any, model: ReservoirModel) -> None:
    """Refuse the joint chances of bits if the error in one of them can act on a later one.

    An outcome that is kept in a spare qubit is misread after the step. That leaves each mean right,
    but not the correlation with what a condition saw, or with an error on the measured qubit.
    """
    of_readout = misreading_map(confusions(noise_model, model))
    if model.conditions or np.any(of_readout != misreading(noise_model, model)):
        raise ValueError(
            "One of this step's measurements depends on what follows another, and the noise "
            "model's errors on measure would act on it too, through a condition or the qubit. Its "
            "probabilities cannot be simulated so. Read 'outcomes', or give the backend device= "
            "and protocol='stream' in place of the noise model."
        )


def confusions(noise_model: Any, model: ReservoirModel) -> Floats:
    """Shape (qubit, 2, 2): the chance that readout reports each outcome (row) at each level."""
    chip = _chip_qubits(model, model.n_state_qubits, noise_model)
    outcomes = np.array([np.eye(2)] * len(chip))
    # The errors of all qubits are listed first, and those of one qubit take their place.
    for error in noise_model.to_dict()["errors"]:
        if error["type"] == "roerror":
            chances = np.transpose(error["probabilities"])
            if len(chances) != 2:
                raise ValueError(
                    "A readout error of several qubits is not supported; give one each."
                )
            outcomes[np.isin(chip, error.get("gate_qubits", chip))] = chances
    return outcomes


def _chip_qubits(model: ReservoirModel, n_qubits: int, noise_model: Any) -> list[int]:
    """The noise model's number for each of the step's qubits.

    A transpiled circuit keeps the chip's qubits that it was on. Others take the lowest free ones.
    """
    pairs = {
        pair
        for item in model.instructions
        if item.chip_qubits and noise_model.noise_qubits
        for pair in zip(item.qubits, item.chip_qubits, strict=True)
    }
    places = dict(pairs)
    taken = set(places.values())
    if len(taken) < len(pairs):
        raise ValueError(
            "The noise model has errors for single qubits, and the step's transpiled gates do not "
            "keep each qubit at one place on the chip. Transpile the step as one circuit, with no "
            "routing before a read, or give the backend device=."
        )
    free = (qubit for qubit in count() if qubit not in taken)
    return [places[qubit] if qubit in places else next(free) for qubit in range(n_qubits)]


def _site(op: Operation) -> Site:
    """Aer heeds only the labels of gates."""
    is_gate = op.name not in ("measure", "reset", "delay")
    return (is_gate and op.source.label) or op.name, op.qubits


def _errors_at(sites: Iterable[Site], chip: list[int], noise_model: Any) -> dict[Site, Complexes]:
    """The Kraus operators of each site that has an error."""
    from qiskit_aer.utils import insert_noise

    markers = QuantumCircuit(max(chip) + 1)
    for name, qubits in sites:
        markers.append(Instruction(name, len(qubits), 0, []), [chip[q] for q in qubits])
    errors, known, singled_out = {}, {}, set(noise_model.noise_qubits)
    for marker, following in pairwise(walk(insert_noise(markers, noise_model))):
        if following.name == "quantum_channel":
            # Converting is slow, and qubits that no error singles out share theirs.
            key = marker.name, singled_out.issuperset(marker.qubits) and marker.qubits
            if key not in known:
                known[key] = read_channel(following.source.operation)
            errors[marker.name, tuple(map(chip.index, marker.qubits))] = known[key]
    return errors


def _errors_of_delays(
    operations: Sequence[Operation], chip: list[int], noise_model: Any
) -> dict[int, Complexes]:
    """The Kraus operators of each delay, by its position.

    Decay that depends on the duration shows only when Aer runs. So it runs each delay on half of a
    Bell pair, whose state is then the channel's Choi matrix, halved.
    """
    from qiskit_aer import AerSimulator

    experiments = {}
    for position, op in enumerate(operations):
        if op.name == "delay":
            qubit = chip[op.qubits[0]]
            experiments[position] = experiment = QuantumCircuit(qubit + 2)
            pair = [qubit, qubit + 1]
            experiment.append(HGate(label="without an error"), [qubit])
            experiment.cx(*pair, label="without an error")
            experiment.append(op.source.operation, [qubit])
            experiment.save_density_matrix(pair)
    if not experiments:
        return {}
    simulator = AerSimulator(method="density_matrix")
    result = simulator.run(list(experiments.values()), noise_model=noise_model, shots=1).result()
    return {
        position: read_channel(Choi(2 * result.data(number)["density_matrix"].data))
        for number, position in enumerate(experiments)
    }


def _refuse_escapes(
    sites: set[Site], errors: Collection[Site], written: set[Site], named: Collection[str]
) -> None:
    """Refuse an error that was meant for this step, and that its gates would escape.

    An error on a gate that the step does not need, as a device's noise model has, is harmless.
    """
    quiet = sorted(site for site in sites.difference(errors) if len(site[1]) > 1)
    for name in set(named).difference(dict(sites)):
        gate = standard_gates().get(name.split("_")[0])  # IBM has measure_2 beside measure.
        if gate is None or (gate.num_qubits > 1 and quiet):
            raise ValueError(
                f"The noise model's error on {name} would never act, as the step uses "
                f"{', '.join(sorted(dict(sites)))}. Put it on those, or list only the gates to "
                "use in NoiseModel(basis_gates=...)."
            )
    for name, qubits in quiet:
        if name in named and (name, qubits) not in written:
            raise ValueError(
                f"The step needs {name} on the qubits {qubits}, and the noise model has errors "
                f"only for {name} on others. Give it one for all qubits, or give the backend "
                "device=, which fits the step to a chip's couplers."
            )
