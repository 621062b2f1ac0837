"""Putting the errors of a user's Aer ``NoiseModel`` into a step circuit."""

from typing import Any

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.exceptions import QiskitError

from qrc_circuits.checks import Floats
from qrc_circuits.circuits.windows import drop_last_resets
from qrc_circuits.circuits.writer import kraus_instruction
from qrc_circuits.physics.channels import read_channel
from qrc_circuits.physics.instructions import ROTATIONS, standard_gates

_PARITY = np.array([[1.0, 1.0], [1.0, -1.0]])


def check_noise_model(noise_model: object) -> None:
    """Refuse anything but an Aer ``NoiseModel``."""
    from qiskit_aer.noise import NoiseModel

    if not isinstance(noise_model, NoiseModel):
        raise ValueError(f"noise_model must be a qiskit_aer NoiseModel; got {noise_model!r}.")


def with_opening_resets(circuit: QuantumCircuit, n_state_qubits: int) -> QuantumCircuit:
    """The step with each helper's last reset moved to its start.

    A faulty reset at the end of one step acts in the next. At the start it is part of that step.
    """
    opening = circuit.copy_empty_like()
    for helper in circuit.qubits[n_state_qubits:]:
        opening.reset(helper)
    return opening.compose(drop_last_resets(circuit.copy(), n_state_qubits))


def in_basis_gates(circuit: QuantumCircuit, noise_model: Any) -> QuantumCircuit:
    """The step in the noise model's own gates. A gate that it has stays as it is.

    As on Aer, errors go by a gate's name, so any other gate would escape them.
    """
    gates = [name for name in noise_model.basis_gates if name in standard_gates()]
    try:
        native = transpile(circuit, basis_gates=[*gates, "reset", "measure"], optimization_level=0)
    except QiskitError as error:
        raise ValueError(
            f"The step cannot be written with the noise model's gates, {', '.join(gates)}: "
            f"{error.message} Add to them with noise_model.add_basis_gates."
        ) from None
    require_errors_met(native, noise_model)
    return native


def require_errors_met(native: QuantumCircuit, noise_model: Any) -> None:
    """Refuse a noise model none of whose errors would act on the circuit."""
    used, noisy = set(native.count_ops()) | {"measure"}, set(noise_model.noise_instructions)
    if noisy and not noisy & used:
        raise ValueError(
            f"The noise model has errors only on {', '.join(sorted(noisy))}, and the step uses "
            f"{', '.join(sorted(native.count_ops()))}. Put errors on those gates."
        )


def with_errors(circuit: QuantumCircuit, noise_model: Any) -> QuantumCircuit:
    """The circuit with each error as a Kraus map: after a gate, or before a measurement."""
    from qiskit_aer.utils import insert_noise

    noisy, known = circuit.copy_empty_like(), {}
    for item in insert_noise(circuit, noise_model).data:
        if item.is_parameterized():
            noisy.compose(as_rotations(item.operation), item.qubits, inplace=True)
            continue
        if item.name != "quantum_channel":
            noisy.append(item, copy=False)
            continue
        error = item.operation._quantum_error  # Aer has no public way back to the error.
        if error.id not in known:
            known[error.id] = kraus_instruction(read_channel(error))
        noisy.append(known[error.id], item.qubits, copy=False)
        if noisy.data[-2].name == "measure":
            noisy.data[-2], noisy.data[-1] = noisy.data[-1], noisy.data[-2]
    return noisy


def as_rotations(gate: Any) -> QuantumCircuit:
    """A gate that has an input, such as ``u`` or ``r``, in the gates that simulators can follow."""
    alone = QuantumCircuit(gate.num_qubits)
    alone.append(gate, alone.qubits)
    if gate.name in ROTATIONS:
        return alone
    return transpile(alone, basis_gates=[*ROTATIONS, "sx", "cx"], optimization_level=0)


def misreading(noise_model: Any, n_qubits: int) -> Floats | None:
    """Shape (qubit, 2, 2): how the errors of measuring change each qubit's (1, ⟨P⟩), if any do."""
    if "measure" not in noise_model.noise_instructions:
        return None
    outcomes = np.array([np.eye(2)] * n_qubits)
    # The errors of all qubits are listed first, and those of one qubit take their place.
    for error in noise_model.to_dict()["errors"]:
        if error["type"] == "roerror":
            if len(error["probabilities"]) != 2:
                raise ValueError(
                    "A readout error of several qubits is not supported; give one each."
                )
            for (qubit,) in error.get("gate_qubits", [(q,) for q in range(n_qubits)]):
                if qubit < n_qubits:
                    outcomes[qubit] = np.transpose(error["probabilities"])
    measurements = QuantumCircuit(n_qubits, n_qubits)
    measurements.measure(range(n_qubits), range(n_qubits))
    for item in with_errors(measurements, noise_model).data:
        if item.name == "kraus":
            qubit = measurements.find_bit(item.qubits[0]).index
            outcomes[qubit] = outcomes[qubit] @ (np.abs(item.params) ** 2).sum(axis=0)
    return np.asarray(_PARITY @ outcomes @ _PARITY / 2)
