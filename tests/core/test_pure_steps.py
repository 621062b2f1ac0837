"""Pure steps that end in measurements, and their compiled feedback, against ``quantum_info``."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import DensityMatrix, Kraus, Pauli, SparsePauliOp, Statevector

import qrc_circuits as qrc
from qrc_circuits.execution import VectorState

BACKENDS = [qrc.ExactBackend(), qrc.FusedBackend()]
INPUTS = np.random.default_rng(1).random(4)


def random_gates(n, angles, seed):
    """Every kind of rotation by each of the ``angles``, between fixed gates on random qubits."""
    rng, gates = np.random.default_rng(seed), QuantumCircuit(n)
    for qubit in range(n):
        gates.u(*rng.uniform(0, 1, 3), qubit)
    for angle in angles:
        for name in rng.permutation(["rx", "ry", "rz", "p", "rxx", "ryy", "rzz", "rzx", "cp"]):
            qubits = rng.permutation(n).tolist()
            getattr(gates, name)(angle, *qubits[: 1 if name in ("rx", "ry", "rz", "p") else 2])
            gates.cry(rng.uniform(), *qubits[1:3])
    return gates


def from_ground(gates):
    circuit = QuantumCircuit(gates.num_qubits)
    circuit.reset(range(gates.num_qubits))
    return circuit.compose(gates)


def expectations(state, observables):
    return [state.expectation_value(SparsePauliOp(own)).real for own in observables]


@pytest.mark.parametrize("backend", BACKENDS)
def test_sixteen_measured_qubits_give_their_outcomes(backend):
    gates = random_gates(16, [Parameter("s")], seed=0)
    circuit = from_ground(gates)
    circuit.measure_all()
    result = backend.compile(qrc.circuit_model(circuit), "outcomes").run(INPUTS[:1])
    state = Statevector(gates.assign_parameters(INPUTS[:1]))
    expected = [state.probabilities([qubit]) @ [1, -1] for qubit in range(16)]
    np.testing.assert_allclose(result.features[0], expected, atol=1e-12)


@pytest.mark.parametrize("backend", BACKENDS)
def test_final_measurements_shrink_the_reads_and_the_state_that_follow_them(backend):
    gates, labels = random_gates(7, [Parameter("s")], seed=1), qrc.pauli_observables(7)
    measures = [qrc.Measure(1), qrc.Measure(4, "X"), qrc.Measure(5, "Y", strength=0.6)]
    stages = [qrc.Gates(from_ground(gates))]
    state, expected = DensityMatrix(gates.assign_parameters(INPUTS[:1])), []
    for own in measures:
        stages += [own, qrc.Read()]
        flipped = (1 - np.sqrt(1 - own.strength**2)) / 2
        kraus = [np.sqrt(1 - flipped) * np.eye(2), np.sqrt(flipped) * Pauli(own.basis).to_matrix()]
        state = state.evolve(Kraus(kraus), list(own.qubits))
        expected += expectations(state, labels)
    result = backend.compile(qrc.ReservoirModel.from_stages(7, stages), labels).run(INPUTS[:1])
    assert isinstance(result.state, VectorState)
    np.testing.assert_allclose(result.features[0], expected, atol=1e-12)
    np.testing.assert_allclose(result.state.density_matrix(), state.data, atol=1e-12)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("is_linear", [True, False])
def test_feedback_equals_a_plain_loop_however_it_is_split(backend, is_linear):
    a, b, s = map(Parameter, "abs")
    gates = random_gates(7, [s**2, 0.7 * a - s + 0.2, 1.3 * b if is_linear else b**2], seed=2)
    fed = [SparsePauliOp("IIIIZII"), SparsePauliOp(["XIIIIII", "IIZIIYI"], [0.5, -1.0])]
    circuit = from_ground(gates)
    model = qrc.circuit_model(circuit).with_feedback(dict(zip("ab", fed, strict=True)))
    labels, last, expected = qrc.pauli_observables(7, "z"), [0, 0], []
    for value in INPUTS:
        state = Statevector(gates.assign_parameters([*last, value]))
        expected.append(expectations(state, labels))
        last = expectations(state, fed)
    runner = backend.compile(model, labels)
    first = runner.run(INPUTS[:1])
    split = np.vstack([first.features, runner.run(INPUTS[1:], first.state).features])
    np.testing.assert_allclose(runner.run(INPUTS).features, expected, atol=1e-12)
    np.testing.assert_allclose(split, expected, atol=1e-12)


def test_outcomes_are_read_where_only_an_unused_read_keeps_a_step_from_being_pure():
    stages = [qrc.Read(), qrc.Write(range(7)), qrc.Measure([2, 6])]
    runner = qrc.ExactBackend().compile(qrc.ReservoirModel.from_stages(7, stages), "outcomes")
    np.testing.assert_allclose(runner.run(INPUTS).features.T, [1 - 2 * INPUTS] * 2, atol=1e-12)


def test_a_wide_step_that_resets_after_measuring_is_told_to_reset_first():
    circuit = random_gates(20, [Parameter("s")], seed=3)
    circuit.measure_all()
    circuit.reset(range(20))
    model, remedy = qrc.circuit_model(circuit), "not pure.* move those resets to its start"
    with pytest.raises(ValueError, match=remedy):
        qrc.FusedBackend().compile(model, "outcomes")
    with pytest.raises(ValueError, match=remedy):
        qrc.QuantumReservoir(model=model).fit_transform(INPUTS[:, None])


def test_a_wide_pure_step_is_told_which_backend_runs_it():
    model = qrc.ReservoirModel.from_stages(20, [qrc.Write(range(20)), qrc.Evolve({"X" * 20: 0.5})])
    with pytest.raises(ValueError, match="FusedBackend without noise"):
        qrc.ExactBackend().compile(model, "z")
