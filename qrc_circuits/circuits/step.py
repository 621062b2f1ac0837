"""One time step of a reservoir as a Qiskit circuit."""

import math

from qiskit import QuantumCircuit, QuantumRegister
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import Kraus

from qrc_circuits.checks import one_of, whole_number
from qrc_circuits.circuits.channels import append_damping, append_depolarizing, append_partial_swap
from qrc_circuits.circuits.trotter import append_pauli_rotation, commuting_layers, strang_schedule
from qrc_circuits.physics.channels import damping_kraus, depolarizing_kraus
from qrc_circuits.physics.memory import AncillaMemory
from qrc_circuits.physics.model import ReservoirModel, check_model

MAX_TROTTER_STEPS = 4096
CHANNEL_STYLES = ("reset", "kraus")

_CHANNELS = {
    "damping": (append_damping, damping_kraus),
    "depolarizing": (append_depolarizing, depolarizing_kraus),
}


def step_circuit(
    model: ReservoirModel, trotter_steps: int = 4, *, helpers: int = 1, channels: str = "reset"
) -> QuantumCircuit:
    """Compile one time step to gates and resets, with the input as a parameter.

    The registers are ``reservoir``, then ``memory`` and ``helper`` where the step uses them.
    Helpers enter and leave in |0⟩. Parameter ``s[m]`` is input channel m; a channel that drives
    nothing has none. A residual model gives its Markovian step, as its mixing is classical.

    Parameters
    ----------
    model
        The reservoir.
    trotter_steps
        The number of second-order slices. Doubling it cuts the error about fourfold.
    helpers
        How many helper qubits take turns. Reusing one keeps a simulation small; qubit q uses
        helper ``q % helpers``, so one per qubit gives the shallowest circuit.
    channels
        ``"reset"``, or ``"kraus"`` for the same channels as Kraus maps, without helpers. Only
        simulators run those.

    Examples
    --------
    >>> from qrc_circuits import ising_model
    >>> sorted(step_circuit(ising_model([[0, 0.7], [0.7, 0]])).count_ops())
    ['reset', 'rx', 'rxx', 'ryy', 'rz']
    """
    check_model(model)
    whole_number("trotter_steps", trotter_steps, 1, MAX_TROTTER_STEPS)
    helpers = whole_number("helpers", helpers, 1, model.n_state_qubits)
    one_of("channels", channels, CHANNEL_STYLES)
    n = model.n_qubits
    memory = model.memory if isinstance(model.memory, AncillaMemory) else None

    circuit = QuantumCircuit(QuantumRegister(n, "reservoir"), name="step")
    if memory:
        circuit.add_register(QuantumRegister(n, "memory"))
    if channels == "reset" and (model.damping_rate or (memory and memory.strength)):
        circuit.add_register(QuantumRegister(helpers, "helper"))

    def append_channel(name: str, strength: float, qubit: int) -> None:
        append_gates, kraus = _CHANNELS[name]
        if channels == "reset":
            append_gates(circuit, qubit, model.n_state_qubits + qubit % helpers, strength)
        elif strength:
            circuit.append(Kraus(list(kraus(strength))), [qubit])

    inputs = ParameterVector("s", model.n_inputs)
    coefficients = {
        label: sum((float(c) * s for c, s in zip(row[1:], inputs, strict=True) if c), float(row[0]))
        for label, row in model.terms().items()
    }
    layers = commuting_layers(coefficients)
    for layer, share in strang_schedule(len(layers), trotter_steps):
        duration = share * model.dt
        for label in layers[layer]:
            append_pauli_rotation(circuit, label, 2 * duration * coefficients[label])
        if layer == 0:
            for qubit in range(n):
                append_channel("damping", -math.expm1(-model.damping_rate * duration), qubit)
    if memory:
        for qubit in range(n):
            append_partial_swap(circuit, qubit, n + qubit, memory.swap_angle)
            append_channel(memory.channel, memory.strength, n + qubit)
    return circuit
