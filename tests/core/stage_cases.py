"""Random lists of stages, each beside a reference that is built on QuTiP and quantum_info alone."""

from dataclasses import dataclass

import numpy as np
import qutip as qt
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import (
    DensityMatrix,
    Kraus,
    Operator,
    Pauli,
    SparsePauliOp,
    SuperOp,
    random_density_matrix,
    random_quantum_channel,
    random_unitary,
)
from scipy.linalg import expm, sqrtm

import qrc_circuits as qrc

READ = "read"


@dataclass
class Case:
    """A model, and for each stage a function from a state and an input to the next state."""

    model: qrc.ReservoirModel
    actions: list
    inputs: np.ndarray
    observables: list

    def reference(self):
        n_state, memory = self.model.n_state_qubits, self.model.memory
        weight, delay = getattr(memory, "weight", 1), getattr(memory, "delay", 1)
        history, rows = [DensityMatrix.from_int(0, 2**n_state).data] * delay, []
        for value in self.inputs:
            state, row = DensityMatrix(weight * history[-1] + (1 - weight) * history[-delay]), []
            for action in self.actions if READ in self.actions else [*self.actions, READ]:
                if action is READ:
                    operators = map(SparsePauliOp, self.observables)
                    row += [state.expectation_value(op, range(op.num_qubits)) for op in operators]
                else:
                    state = action(state, value)
            history.append(state.data)
            rows.append(row)
        return np.real(rows)


def paulis(rng, n, count, complex_=False):
    labels = ["".join(rng.choice(list("IXYZ"), n)) for _ in range(count)]
    return SparsePauliOp(labels, rng.normal(size=count) + 1j * complex_ * rng.normal(size=count))


def some_qubits(rng, n, most=2):
    return rng.permutation(n)[: rng.integers(1, min(n, most) + 1)].tolist()


def ladder(n, qubit, sign):
    return SparsePauliOp.from_sparse_list([("X", [qubit], 0.5), ("Y", [qubit], sign * 0.5j)], n)


def evolve(rng, n, n_inputs):
    drift, drives = (
        paulis(rng, n, 4),
        [paulis(rng, n, 2) for _ in range(rng.integers(n_inputs + 1))],
    )
    menu = [
        0.6 * ladder(n, rng.integers(n), 1),
        0.4 * ladder(n, rng.integers(n), -1),
        0.5 * paulis(rng, n, 1),
        0.3 * paulis(rng, n, 3, complex_=True),
        0.3 * SparsePauliOp.sum([ladder(n, qubit, 1) for qubit in range(n)]),
    ]
    jumps, dt = [jump for jump in menu if rng.random() < 0.4], rng.uniform(0.2, 0.6)

    def action(state, value):
        hamiltonian = drift.to_matrix() + sum(
            value[m] * d.to_matrix() for m, d in enumerate(drives)
        )
        generator = qt.liouvillian(qt.Qobj(hamiltonian), [qt.Qobj(j.to_matrix()) for j in jumps])
        # QuTiP and Qiskit both stack a matrix's columns.
        return state.evolve(SuperOp(expm(dt * generator.full())), range(n))

    return qrc.Evolve(drift, drives, dt, jumps), action


def gates(rng, n, n_inputs):
    x, circuit = ParameterVector("x", n_inputs), QuantumCircuit(n, 1)
    for channel in x:
        circuit.ry(rng.normal() * channel + 0.3, rng.integers(n))
    first, last = (x[0], x[-1]) if n_inputs else (ParameterVector("y", 1)[0],) * 2
    for kind in rng.integers(10, size=5):
        a, b = rng.permutation(n)[[0, -1]].tolist()
        if kind == 0:
            circuit.u(first**2, (3 * last).sin(), rng.normal(), a)
        elif kind == 1:
            circuit.reset(a)
        elif kind == 2:
            circuit.measure(a, 0)
        elif kind == 3:
            circuit.append(random_quantum_channel(2, rank=3, seed=rng), [a])
        elif kind == 4 or a == b:
            circuit.r(0.7, first * last, a)
        elif kind == 5:
            circuit.crx(2 * last / (1 + first**2), a, b)
        elif kind == 6:
            circuit.unitary(random_unitary(4, seed=rng), [a, b])
        else:
            (circuit.cx, circuit.ch, circuit.iswap)[kind - 7](a, b)
    if not n_inputs:
        circuit = circuit.assign_parameters([0.4] * circuit.num_parameters)

    def action(state, value):
        bound = circuit.assign_parameters(value[: circuit.num_parameters]) if n_inputs else circuit
        for item in bound.data:
            qubits = [bound.find_bit(qubit).index for qubit in item.qubits]
            measured = Kraus([np.diag([1, 0]), np.diag([0, 1])])
            state = state.evolve(measured if item.name == "measure" else item.operation, qubits)
        return state

    return qrc.Gates(circuit), action


def channel(rng, n, _):
    qubits = some_qubits(rng, n)
    chosen = random_quantum_channel(2 ** len(qubits), rank=rng.integers(1, 5), seed=rng)
    return qrc.Channel(chosen, qubits), lambda state, _: state.evolve(chosen, qubits)


def replaced(state, qubits, new):
    """Erase ``qubits``, and put the density matrix ``new`` there."""
    weights, vectors = np.linalg.eigh(new)
    kraus = [
        np.sqrt(max(weight, 0)) * np.outer(vector, old)
        for weight, vector in zip(weights, vectors.T, strict=True)
        for old in np.eye(len(new))
    ]
    return state.evolve(Kraus(kraus), qubits)


def write(rng, n, _):
    qubits = some_qubits(rng, n)

    def action(state, value):
        vector = np.sqrt([1 - value[0], value[0]])
        for qubit in qubits:
            state = replaced(state, [qubit], np.outer(vector, vector))
        return state

    return qrc.Write(qubits), action


def measure(rng, n, _):
    qubits, basis = some_qubits(rng, n), rng.choice(list("XYZ"))
    strength, reset = rng.choice([1.0, rng.uniform(0.2, 0.9)]), bool(rng.random() < 0.3)
    halves = [(np.eye(2) + sign * strength * Pauli(basis).to_matrix()) / 2 for sign in (1, -1)]
    kraus = Kraus(halves if strength == 1 else [sqrtm(half) for half in halves])

    def action(state, _):
        for qubit in qubits:
            state = state.evolve(kraus, [qubit])
        return state.reset(qubits) if reset else state

    return qrc.Measure(qubits, basis, strength, reset), action


def ancillas(rng, n):
    qubits, strength = some_qubits(rng, n, max(1, min(2, 5 - n))), rng.uniform(0.2, 0.9)
    gate = random_unitary(4, seed=rng) if rng.random() < 0.5 else None
    swap = Operator(np.cos(0.6) * np.eye(4) + 1j * np.sin(0.6) * np.eye(4)[[0, 2, 1, 3]])
    dephasing = Kraus([np.diag([1, 0]), np.diag([0, 1])])
    own = random_quantum_channel(2, seed=rng)
    given, full = ("dephasing", dephasing) if rng.random() < 0.5 else (own, own)

    def action(state, _):
        for memory, qubit in enumerate(qubits, start=n):
            state = state.evolve(swap if gate is None else gate, [qubit, memory])
            state = (1 - strength) * state + strength * state.evolve(full, [memory])
        return state

    angle = 0.6 if gate is None else None
    return qrc.AncillaMemory(angle, strength, given, interaction=gate, qubits=qubits), [action]


def random_case(seed, n=None, n_steps=4):
    """Every fifth case takes quantum states as inputs."""
    rng = np.random.default_rng(seed)
    n, takes_states = n or 1 + seed % 4, seed % 5 == 4
    n_inputs = 0 if takes_states else int(rng.integers(1, 3))
    kinds = [evolve, gates, channel, measure, *[write] * (not takes_states)]
    pairs = [kind(rng, n, n_inputs) for kind in (gates, evolve, *rng.choice(kinds, 2))]
    inputs = rng.random((n_steps, n_inputs))
    if takes_states:
        qubits = some_qubits(rng, n, 2 if n < 4 else 1)
        pairs.append((qrc.WriteState(qubits), lambda state, new: replaced(state, qubits, new)))
        ranks = 1 + np.arange(n_steps) % 2
        inputs = np.array(
            [random_density_matrix(2 ** len(qubits), r, seed=rng).data for r in ranks]
        )
    pairs += [(qrc.Read(), READ)] * int(rng.choice([0, 0, 1, 2]))
    stages, actions = zip(*(pairs[k] for k in rng.permutation(len(pairs))), strict=True)
    memory, closing = [(None, []), (qrc.ResidualMemory(0.4, 2), []), ancillas(rng, n)][seed % 3]
    model = qrc.ReservoirModel.from_stages(n, stages, memory)
    observables = [*qrc.pauli_observables(n, "one-body"), paulis(rng, n, 3)]
    if rng.random() < 0.5:
        observables += [paulis(rng, model.n_state_qubits, 2), "Z" * model.n_state_qubits]
    return Case(model, [*actions, *closing], inputs, observables)
