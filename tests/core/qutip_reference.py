"""The three models written again in QuTiP, from the equations alone."""

import numpy as np
import qutip as qt

import qrc_circuits as qrc

LETTERS = {"I": qt.qeye(2), "X": qt.sigmax(), "Y": qt.sigmay(), "Z": qt.sigmaz()}


def pauli(label, width):
    """Subsystem q of the tensor product is qubit q, the label's q-th letter from the right."""
    return qt.tensor([LETTERS[letter] for letter in label[::-1].ljust(width, "I")])


def on(operator, qubits, width):
    return qt.expand_operator(operator, [2] * width, qubits)


def qutip_features(model, inputs, observables, start=None):
    n, width, memory = model.n_qubits, model.n_state_qubits, model.memory
    drift, *drives = (
        sum(c * pauli(label, width) for label, c in terms) for terms in (model.drift, *model.drives)
    )
    jumps = [np.sqrt(model.damping_rate) * on(qt.destroy(2), q, width) for q in range(n)]
    states = [start or qt.tensor([qt.fock_dm(2, 0)] * width)] * model.history_length
    options = {"method": "dop853", "atol": 1e-14, "rtol": 1e-13, "nsteps": 10**6}
    for value in np.reshape(inputs, (len(inputs), -1)):
        rho = states[-1]
        if isinstance(memory, qrc.ResidualMemory):
            rho = memory.weight * rho + (1 - memory.weight) * states[-memory.delay]
        hamiltonian = drift + sum(s * drive for s, drive in zip(value, drives, strict=True))
        rho = qt.mesolve(hamiltonian, rho, [0, model.dt], jumps, options=options).final_state
        if isinstance(memory, qrc.AncillaMemory):
            for q in range(n):
                swap = on(qt.gates.swap(), [q, n + q], width)
                unitary = np.cos(memory.swap_angle) + 1j * np.sin(memory.swap_angle) * swap
                kraus = [on(k, n + q, width) @ unitary for k in memory_kraus(memory)]
                rho = sum(k @ rho @ k.dag() for k in kraus)
        states.append(rho)
    return np.array(
        [
            [(pauli(label, width) @ rho).tr().real for label in observables]
            for rho in states[model.history_length :]
        ]
    )


def memory_kraus(memory):
    p = memory.strength
    if memory.channel == "damping":
        return [qt.Qobj(np.diag([1, np.sqrt(1 - p)])), np.sqrt(p) * qt.destroy(2)]
    return [np.sqrt(1 - 3 * p / 4) * qt.qeye(2), *(np.sqrt(p / 4) * LETTERS[a] for a in "XYZ")]
