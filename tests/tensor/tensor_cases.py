"""Random models whose couplings form a tree, with every kind of stage that a network takes."""

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import SparsePauliOp, random_quantum_channel, random_unitary

import qrc_circuits as qrc


def kicked(n, edges, coupling=1.2, damping=0.25, seed=0):
    """RX(2s) on each qubit, RXX on each edge, RZ and damping."""
    rng, circuit, s = np.random.default_rng(seed), QuantumCircuit(n), Parameter("s")
    circuit.rx(2 * s, range(n))
    for a, b in edges:
        circuit.rxx(rng.uniform(-coupling, coupling), a, b)
    for qubit in range(n):
        circuit.rz(rng.uniform(0.5, 1.5), qubit)
    stages = [qrc.Gates(circuit), qrc.Channel("damping", range(n), strength=damping)]
    return qrc.ReservoirModel.from_stages(n, stages)


def edges_of(graph, n):
    return np.argwhere(np.triu(qrc.random_couplings(n, graph=graph, seed=0))).tolist()


def random_tree(rng, n):
    """Edges in any order and direction, on shuffled qubits, with at most three on each."""
    edges = []
    for qubit in range(1, n):
        free = [q for q in range(qubit) if np.count_nonzero(np.equal(edges, q)) < 3]
        edges.append(rng.permutation([rng.choice(free), qubit]))
    return rng.permutation(rng.permutation(n)[np.array(edges)]).tolist()


def evolve(rng, n, edges):
    def operator(terms):
        return SparsePauliOp.from_sparse_list(terms, n)

    def letters(count):
        return "".join(rng.choice(list("XYZ"), count))

    fields = [(letters(1), [q], rng.normal()) for q in range(n)]
    drift = operator(fields + [(letters(2), edge, rng.uniform(-1, 1)) for edge in edges])
    drive = operator([("X", [q], rng.uniform(0.5, 1.5)) for q in range(n)])
    jump = operator([(letters(2), edges[0], 0.3), (letters(1), edges[0][:1], 0.2j)])
    jumps = [jump] * (rng.random() < 0.3)
    return qrc.Evolve(
        drift, [drive], rng.uniform(0.3, 0.6), jumps, damping_rate=rng.uniform(0.4, 1)
    )


def gates(rng, n, edges):
    circuit, s = QuantumCircuit(n), Parameter("s")
    for qubit in range(n):
        circuit.ry(rng.uniform(1, 3) * s + rng.normal(), qubit)
    for edge in edges:
        match rng.integers(4):
            case 0:
                circuit.crx(2 * s, *edge)
            case 1:
                circuit.unitary(random_unitary(4, seed=rng), edge)
            case 2:
                circuit.cx(*edge)
            case 3:
                circuit.rzz(rng.normal() + s, *edge)
    return qrc.Gates(circuit)


def random_model(seed, n_qubits):
    """A model on so many qubits in all. Odd seeds evolve, and every third has memory qubits."""
    rng, n_memories = np.random.default_rng(seed), 2 * (seed % 3 == 0)
    n = n_qubits - n_memories
    edges = random_tree(rng, n)
    extras = [
        qrc.Write(int(rng.integers(n))),
        qrc.Measure(int(rng.integers(n)), "Y", 0.6),
        qrc.Measure(int(rng.integers(n)), "X", reset=True),
        qrc.PartialSwap(edges[-1], 0.7),
        qrc.Channel(random_quantum_channel(4, rank=2, seed=rng), edges[1]),
        qrc.Read(),
    ]
    stages = [
        (evolve if seed % 2 else gates)(rng, n, edges),
        *(stage for stage in extras if rng.random() < 0.5),
        qrc.Channel("damping", range(n), strength=rng.uniform(0.2, 0.5)),
    ]
    stages += [qrc.Read()] * (qrc.Read() in stages)
    memory = qrc.AncillaMemory(0.6, 0.4, qubits=[0, n - 1]) if n_memories else None
    return qrc.ReservoirModel.from_stages(n, stages, memory)
