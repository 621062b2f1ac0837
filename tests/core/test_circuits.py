import numpy as np
import pytest
from core_cases import COUPLINGS, MEMORIES, features, random_model
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit.circuit import Gate
from qiskit.quantum_info import DensityMatrix, Kraus, Operator, Pauli, SuperOp
from scipy.linalg import expm

import qrc_circuits as qrc
from qrc_circuits.backends.aer import AerEngine
from qrc_circuits.backends.engines.dense import DenseEngine
from qrc_circuits.backends.engines.steps import Step
from qrc_circuits.circuits.step import write_stage
from qrc_circuits.circuits.trotter import ProductFormula
from qrc_circuits.circuits.writer import StepWriter
from qrc_circuits.execution import initial_state
from qrc_circuits.physics.channels import NAMED_CHANNELS, partial_swap_matrix
from qrc_circuits.physics.pauli_basis import support

INPUTS = [0.1, 0.9, -1.5, 0.4, 2.5, 0.0, 1.0]


@pytest.mark.parametrize("strength", [0, 1e-6, 0.37, 1])
@pytest.mark.parametrize("name", ["damping", "depolarizing", "dephasing"])
def test_a_channel_equals_its_kraus_map_and_frees_the_helper(name, strength):
    writer = StepWriter(1, 1)
    writer.helpers(0)
    write_stage(writer, qrc.Channel(name, 0, strength=strength), ProductFormula())
    helper = np.diag([1, 0])
    for unit in np.eye(4).reshape(4, 2, 2):
        found = DensityMatrix(np.kron(helper, unit)).evolve(SuperOp(writer.circuit))
        expected = DensityMatrix(unit).evolve(Kraus(list(NAMED_CHANNELS[name](strength))))
        np.testing.assert_allclose(found.data, np.kron(helper, expected.data), atol=1e-12)


@pytest.mark.parametrize("angle", [-0.6, np.pi / 4, np.pi / 2])
def test_the_partial_swap_equals_its_matrix(angle):
    circuit = qrc.step_circuit(qrc.ReservoirModel.from_stages(2, [qrc.PartialSwap([0, 1], angle)]))
    np.testing.assert_allclose(Operator(circuit).data, partial_swap_matrix(angle), atol=1e-12)


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(st.text("IXYZ", min_size=1, max_size=4).filter(lambda s: s.strip("I")), st.floats(-4, 4))
def test_any_pauli_rotation(label, angle):
    writer = StepWriter(len(label), len(label))
    writer.rotate(support(label), angle)
    expected = expm(-0.5j * angle * Pauli(label).to_matrix())
    np.testing.assert_allclose(Operator(writer.circuit).data, expected, atol=1e-12)


@pytest.mark.parametrize("kind", MEMORIES)
def test_a_step_has_only_gates_and_resets_and_one_parameter(kind):
    model = qrc.ising_model(COUPLINGS, memory=MEMORIES[kind])
    circuit = qrc.step_circuit(model)
    assert all(isinstance(i.operation, Gate) or i.name == "reset" for i in circuit.data)
    assert (circuit.num_parameters, circuit.num_qubits) == (1, model.n_state_qubits + 1)


@pytest.mark.parametrize("couplings", [COUPLINGS, 0 * COUPLINGS], ids=["coupled", "uncoupled"])
@pytest.mark.parametrize("kind", list(MEMORIES)[:4])
def test_aers_error_falls_fourfold_per_doubling(kind, couplings):
    model = qrc.ising_model(couplings, memory=MEMORIES[kind], input_weights=[1, 0.5, -0.3])
    inputs = [0.1, 0.9, 0.4, 0.6]
    exact = features(qrc.ExactBackend(), model, inputs)
    errors = np.array(
        [
            np.abs(features(qrc.DensityMatrixBackend(k), model, inputs) - exact).max()
            for k in (4, 8, 16)
        ]
    )
    np.testing.assert_allclose(errors[:-1] / errors[1:], 4, rtol=0.05)


@pytest.mark.parametrize("seed", range(4))
def test_a_users_own_operators_converge_at_second_order(seed):
    rng = np.random.default_rng(seed)
    model = random_model(rng, 3, list(MEMORIES.values())[seed], n_inputs=2)
    inputs = rng.uniform(size=(4, 2))
    exact = features(qrc.ExactBackend(), model, inputs)
    coarse, fine = (
        np.abs(features(qrc.FusedBackend(k), model, inputs) - exact).max() for k in (16, 32)
    )
    assert coarse / fine == pytest.approx(4, rel=0.05)


@pytest.mark.parametrize("n_qubits", [1, 2, 3])
@pytest.mark.parametrize("kind", MEMORIES)
def test_fused_and_kraus_maps_equal_aer(kind, n_qubits):
    for model in (
        qrc.ising_model(COUPLINGS[:n_qubits, :n_qubits], memory=MEMORIES[kind]),
        random_model(np.random.default_rng(n_qubits), n_qubits, MEMORIES[kind]),
    ):
        aer = features(qrc.DensityMatrixBackend(2), model, INPUTS, "all")
        for backend in (qrc.FusedBackend(2), qrc.DensityMatrixBackend(2, channels="kraus")):
            np.testing.assert_allclose(features(backend, model, INPUTS, "all"), aer, atol=1e-12)


@pytest.mark.parametrize(("n_qubits", "kind"), [(4, "depolarizing"), (7, "residual")])
def test_fused_equals_aer_on_larger_reservoirs(n_qubits, kind):
    model = qrc.ising_model(qrc.random_couplings(n_qubits, seed=4), memory=MEMORIES[kind])
    aer = features(qrc.DensityMatrixBackend(1), model, INPUTS[:4])
    np.testing.assert_allclose(features(qrc.FusedBackend(1), model, INPUTS[:4]), aer, atol=1e-12)


def final_state(kind, model, circuit):
    engine, inputs = kind(Step(model, circuit), ["Z"]), np.array(INPUTS)[:, None]
    return engine.advance(initial_state(model).data[None], inputs, np.array([len(inputs)]))[1]


@pytest.mark.parametrize("qubits", [(1, 0), (0, 3), (4, 2)])
@pytest.mark.parametrize("position", [0, 9, 22])
def test_a_stray_gate_shows_in_the_fused_channel_as_it_does_on_aer(position, qubits):
    model = qrc.ising_model(COUPLINGS[:2, :2], memory=MEMORIES["damping"])
    right = qrc.step_circuit(model, 1)
    wrong = right.copy()
    wrong.rxx(0.4, *qubits)
    wrong.data.insert(position, wrong.data.pop())
    found = final_state(DenseEngine, model, wrong)
    np.testing.assert_allclose(found, final_state(AerEngine, model, wrong), atol=1e-12)
    assert np.abs(found - final_state(DenseEngine, model, right)).max() > 1e-3


def test_one_helper_per_qubit_is_the_same_channel():
    model = qrc.ising_model(COUPLINGS, memory=MEMORIES["depolarizing"])
    shared, separate = (
        final_state(DenseEngine, model, qrc.step_circuit(model, helpers=k)) for k in (1, 6)
    )
    np.testing.assert_allclose(shared, separate, atol=1e-13)


def test_a_helper_that_is_not_reset_cannot_be_fused():
    model = qrc.ising_model([[0]])
    circuit = qrc.step_circuit(model)
    circuit.data.pop()
    with pytest.raises(ValueError, match="not reset"):
        final_state(DenseEngine, model, circuit)
