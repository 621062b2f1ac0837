"""Time three reservoirs of other kinds against NumPy scripts that were written for each.

    python scripts/benchmark_stages.py

Both sides run on one thread, take turns, and count their set-up. Takes under a minute.
"""

import time
from functools import partial, reduce

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import Operator, Pauli, SparsePauliOp, random_unitary
from scipy.linalg import expm
from threadpoolctl import threadpool_limits

import qrc_circuits as qrc

N_INPUTS, NODES = 5000, 10


def ours(backend, model, inputs):
    return backend.compile(model, "z").run(inputs).features


def z_values(n):
    """Shape (basis state, qubit)."""
    return 1.0 - 2 * (np.arange(2**n)[:, None] >> np.arange(n) & 1)


def fujii_nakajima(n, rng):
    """Write the input to the top qubit, and read Z on every qubit at ten times of the evolution."""
    terms = [("XX", [i, j], rng.uniform(-0.5, 0.5)) for i in range(n) for j in range(i)]
    drift = SparsePauliOp.from_sparse_list(terms + [("Z", [i], 0.5) for i in range(n)], n)
    node = [qrc.Evolve(drift, dt=0.4), qrc.Read()]
    model = qrc.ReservoirModel.from_stages(n, [qrc.Write([n - 1]), *node * NODES])

    def node_by_node(inputs):
        """The usual script: one conjugation for each virtual node."""
        unitary, half, signs = expm(-0.4j * drift.to_matrix()), 2 ** (n - 1), z_values(n)
        adjoint, state, rows = unitary.conj().T.copy(), np.diag(np.eye(2**n)[0]), []
        for value in inputs:
            written = np.sqrt([1 - value, value])
            state = np.kron(np.outer(written, written), state[:half, :half] + state[half:, half:])
            for _ in range(NODES):
                state = unitary @ state @ adjoint
                rows.append(state.diagonal().real @ signs)
        return np.reshape(rows, (len(inputs), -1))

    def observables_carried_back(inputs):
        """One conjugation for each input, and every feature from one product at the end."""
        powers = [expm(-0.4j * k * drift.to_matrix()) for k in range(1, NODES + 1)]
        zs = [Pauli(label).to_matrix() for label in qrc.pauli_observables(n, "z")]
        carried = np.array([(u.conj().T @ z @ u).ravel() for u in powers for z in zs])
        whole, adjoint, half = powers[-1], powers[-1].conj().T.copy(), 2 ** (n - 1)
        vectors = np.sqrt(np.column_stack([1 - inputs, inputs]))
        qubits = vectors[:, :, None, None, None] * vectors[:, None, None, :, None]
        state, states = np.diag(np.eye(2**n)[0]), np.empty((len(inputs), 2, half, 2, half), complex)
        for qubit, written in zip(qubits, states, strict=True):
            np.multiply(qubit, (state[:half, :half] + state[half:, half:])[:, None], out=written)
            state = whole @ written.reshape(2**n, -1) @ adjoint
        return states.reshape(len(inputs), -1).view(float) @ carried.view(float).T

    return model, [node_by_node, observables_carried_back]


def own_circuit(n, rng):
    """RY(πs) on every qubit, three layers of random rotations and a CX chain, and two resets."""
    fixed = QuantumCircuit(n)
    for _ in range(3):
        for qubit in range(n):
            fixed.u(*rng.uniform(0, np.pi, 3), qubit)
        fixed.cx(range(n - 1), range(1, n))
    circuit = QuantumCircuit(n)
    circuit.reset([n - 2, n - 1])
    circuit.ry(np.pi * Parameter("s"), range(n))

    def one_isometry(inputs):
        """Trace out the reset qubits, and apply the columns of the unitary that then matter."""
        unitary, kept, signs = Operator(fixed).data, 2 ** (n - 2), z_values(n)
        state, rows = np.diag(np.eye(2**n)[0]), []
        for angle in np.pi * inputs / 2:
            ry = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
            isometry = unitary @ reduce(np.kron, [ry[:, :1]] * 2 + [ry] * (n - 2))
            rest = state.reshape(4, kept, 4, kept).trace(axis1=0, axis2=2)
            state = isometry @ rest @ isometry.conj().T
            rows.append(state.diagonal().real @ signs)
        return np.array(rows)

    return qrc.circuit_model(circuit.compose(fixed)), [one_isometry]


def kobayashi(n, rng, gain=1.5):
    """From |0…0⟩: the input on one pair, each last ⟨Z⟩ on another, and a fixed random unitary."""
    unitary = random_unitary(2**n, seed=rng).data
    pairs = [(0, 1), *((2 + k % (n - 2), 2 + (k + 1) % (n - 2)) for k in range(n))]
    fed = [Parameter(f"z{qubit}") for qubit in range(n)]
    circuit = QuantumCircuit(n)
    circuit.reset(range(n))
    for (i, j), angle in zip(pairs, [Parameter("s"), *(gain * z for z in fed)], strict=True):
        circuit.rx(angle, [i, j])
        circuit.cx(i, j)
        circuit.rz(angle, j)
        circuit.cx(i, j)
    circuit.unitary(unitary, range(n))
    feedback = dict(zip(fed, qrc.pauli_observables(n, "z"), strict=True))

    def pair_by_pair(inputs):
        """The usual script: one 4 × 4 matrix and one contraction for each pair."""
        signs, last, rows = z_values(n), np.zeros(n), []
        for value in inputs:
            state = np.zeros([2] * n, complex)
            state.flat[0] = 1
            for (i, j), angle in zip(pairs, [value, *(gain * last)], strict=True):
                cosine, sine = np.cos(angle / 2), -1j * np.sin(angle / 2)
                rx, axes = np.array([[cosine, sine], [sine, cosine]]), [n - 1 - j, n - 1 - i]
                gate = np.exp(-0.5j * angle * np.array([[1], [-1], [-1], [1]])) * np.kron(rx, rx)
                state = np.tensordot(gate.reshape(2, 2, 2, 2), state, ([2, 3], axes))
                state = np.moveaxis(state, [0, 1], axes)
            rows.append(last := np.abs(unitary @ state.ravel()) ** 2 @ signs)
        return np.array(rows)

    def gates_at_once(inputs):
        """All of a step's pair gates are built at once, and each takes one gather and product."""
        signs, places = z_values(n), np.arange(2**n).reshape([2] * n)
        orders = [
            np.moveaxis(places, [n - 1 - j, n - 1 - i], [0, 1]).reshape(4, -1) for i, j in pairs
        ]
        hadamards = np.kron(*[[[1, 1], [1, -1]]] * 2) / 2
        along_x, along_zz = np.array([-1j, 0, 0, 1j]), np.array([-0.5j, 0.5j, 0.5j, -0.5j])
        rows, angles = np.empty((len(inputs), n)), np.zeros((n + 1, 1))
        for row, value in zip(rows, inputs, strict=True):
            angles[0] = value
            turns = (hadamards * np.exp(angles * along_x)[:, None]) @ hadamards
            gates = np.exp(angles * along_zz)[:, :, None] * turns
            state = np.zeros(2**n, complex)
            state[0] = 1
            for gate, order in zip(gates, orders, strict=True):
                state[order] = gate @ state[order]
            row[:] = np.abs(unitary @ state) ** 2 @ signs
            angles[1:, 0] = gain * row
        return rows

    return qrc.circuit_model(circuit).with_feedback(feedback), [pair_by_pair, gates_at_once]


def race(title, model, peers, inputs):
    runs = {"exact": partial(ours, qrc.ExactBackend(), model)}
    runs["fused"] = partial(ours, qrc.FusedBackend(), model)
    runs |= {f"NumPy, {peer.__name__.replace('_', ' ')}": peer for peer in peers}
    seconds, expected = dict.fromkeys(runs, np.inf), runs["exact"](inputs)
    for _ in range(5):
        for name, run in runs.items():
            start = time.process_time()
            features = run(inputs)
            seconds[name] = min(seconds[name], time.process_time() - start)
            if name != "fused" and np.abs(features - expected).max() > 1e-9:
                raise SystemExit(f"{name} disagrees on {title}.")
    print(title)
    for name, value in seconds.items():
        ratio = value / seconds["exact"]
        print(f"  {name:34} {1e6 * value / len(inputs):7.1f} µs per input, {ratio:5.2f} of exact")


def main():
    rng = np.random.default_rng(0)
    inputs = rng.random(N_INPUTS)
    with threadpool_limits(1):
        race("Fujii and Nakajima, 5 qubits and 10 virtual nodes", *fujii_nakajima(5, rng), inputs)
        race("A circuit on 6 qubits", *own_circuit(6, rng), inputs)
        race("Kobayashi's feedback, 8 qubits", *kobayashi(8, rng), inputs)


if __name__ == "__main__":
    main()
