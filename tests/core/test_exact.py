import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import qutip as qt
from core_cases import COUPLINGS, MEMORIES, features, random_model
from qiskit.quantum_info import (
    DensityMatrix,
    SparsePauliOp,
    random_density_matrix,
    random_hermitian,
)
from qutip_reference import qutip_features

import qrc_circuits as qrc
from qrc_circuits.backends.exact import propagator

EXACT = qrc.ExactBackend()
REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())


@pytest.mark.parametrize("name", REFERENCE["cases"])
def test_stored_reference(name):
    case = REFERENCE["cases"][name]
    memory = qrc.ResidualMemory(**case["residual"]) if "residual" in case else None
    memory = qrc.AncillaMemory(**case["ancilla"]) if "ancilla" in case else memory
    settings = [REFERENCE[key] for key in ("couplings", "field", "dt", "damping_rate")]
    model = qrc.ising_model(*settings, memory)
    found = features(EXACT, model, REFERENCE["inputs"], REFERENCE["observables"])
    np.testing.assert_allclose(found, case["features"], atol=1e-10, rtol=0)


@pytest.mark.parametrize(("n_qubits", "n_inputs"), [(1, 1), (2, 2), (2, 4), (3, 1)])
@pytest.mark.parametrize("kind", MEMORIES)
def test_random_operators_against_qutip(kind, n_qubits, n_inputs):
    rng = np.random.default_rng([n_qubits, n_inputs, list(MEMORIES).index(kind)])
    model = random_model(rng, n_qubits, MEMORIES[kind], n_inputs)
    inputs = rng.uniform(size=(5, n_inputs))
    inputs[2] = rng.normal(0, 5, n_inputs)
    labels = qrc.pauli_observables(n_qubits, "all")
    expected = qutip_features(model, inputs, labels)
    np.testing.assert_allclose(features(EXACT, model, inputs, labels), expected, atol=1e-10, rtol=0)


@pytest.mark.parametrize(
    ("n_qubits", "kind", "dt", "damping_rate"),
    [
        (3, "residual", 10, 0.1),
        (2, "damping", 40, 0.01),
        (3, "markovian", 2, 30),
        (2, "damping", 0.5, 0),
        (4, "depolarizing", 0.5, 0.1),
        (6, "markovian", 0.5, 0.3),
    ],
)
def test_long_stiff_and_large_steps_against_qutip(n_qubits, kind, dt, damping_rate):
    couplings = qrc.random_couplings(n_qubits, seed=1)
    model = qrc.ising_model(couplings, 1.0, dt, damping_rate, MEMORIES[kind])
    labels = qrc.pauli_observables(n_qubits)[::5]
    inputs = [0.9, -0.4] if model.n_state_qubits > 6 else [0.9, -0.4, 0.2]  # QuTiP is slow there.
    expected = qutip_features(model, inputs, labels)
    np.testing.assert_allclose(features(EXACT, model, inputs, labels), expected, atol=1e-10, rtol=0)


@pytest.mark.parametrize("value", [0.3, -7.0, 250.0, 1e5])
def test_rabi_rotation_at_any_input(value):
    model = qrc.ReservoirModel({"II": 0}, {"IX": 1.0}, dt=0.5, damping_rate=0)
    inputs = np.array([0.2, value, 0.7, value])
    angles = np.cumsum(inputs)
    expected = np.column_stack([np.cos(angles), -np.sin(angles), np.ones(4)])
    np.testing.assert_allclose(
        features(EXACT, model, inputs, ["IZ", "IY", "ZI"]), expected, atol=1e-10
    )


@pytest.mark.parametrize("rate", [0.01, 3.0, 40.0, 2000.0])
def test_stiff_jumps_of_any_kind_against_qutips_liouvillian(rate):
    rng = np.random.default_rng(round(rate))
    jumps = [np.sqrt(rate) * rng.normal(size=(4, 4, 2)) @ [0.25, 0.25j], np.diag([1, -1, 1, -1])]
    drift, drive = (random_hermitian(4, seed=rng).data for _ in range(2))
    drift_sum, drive_sum, *jump_sums = map(SparsePauliOp.from_operator, [drift, drive, *jumps])
    stage = qrc.Evolve(drift_sum, [drive_sum], dt=0.7, jumps=jump_sums)
    found = EXACT.compile(qrc.ReservoirModel.from_stages(2, [stage])).run([0.8]).state
    generator = qt.liouvillian(qt.Qobj(drift + 0.8 * drive), list(map(qt.Qobj, jumps)))
    expected = (0.7 * generator).expm()(qt.fock_dm(4, 0))
    np.testing.assert_allclose(found.density_matrix(), expected.full(), atol=1e-11, rtol=0)


def test_pure_damping_from_a_given_state():
    model = qrc.ising_model(np.zeros((2, 2)), field=0, dt=0.5, damping_rate=0.3)
    one_and_plus = np.kron([0, 1], [1, 1]) / np.sqrt(2)
    decay = np.exp(-0.15 * np.arange(1, 6))
    found = features(EXACT, model, np.zeros(5), ["ZI", "IX"], one_and_plus)
    np.testing.assert_allclose(found, np.column_stack([1 - 2 * decay, np.sqrt(decay)]), atol=1e-13)


def test_a_given_density_matrix_follows_qiskits_qubit_order():
    model = qrc.ising_model(COUPLINGS[:2, :2], memory=MEMORIES["damping"])
    start = random_density_matrix(16, seed=2)
    labels = qrc.pauli_observables(2)
    result = EXACT.compile(model, labels).run([0.3, 0.8], start)
    as_qobj = qt.Qobj(start.reverse_qargs().data, dims=[[2] * 4] * 2)
    expected = qutip_features(model, [0.3, 0.8], labels, as_qobj)
    np.testing.assert_allclose(result.features, expected, atol=1e-10)
    end = DensityMatrix(result.state.density_matrix())
    assert end.expectation_value(SparsePauliOp(labels[7])) == pytest.approx(expected[-1, 7])


def test_five_pairs_of_uncoupled_qubits_act_as_single_pairs():
    weights = np.array([1.0, 0.2, -0.5, 0.7, 1.4])
    memory, inputs = MEMORIES["damping"], [0.3, 0.9, 0.1]
    model = qrc.ising_model(np.zeros((5, 5)), memory=memory, input_weights=weights)
    alone = [qrc.ising_model([[0]], memory=memory, input_weights=[w]) for w in weights]
    expected = np.hstack([qutip_features(one, inputs, ["Z"]) for one in alone])
    np.testing.assert_allclose(features(EXACT, model, inputs, "z"), expected, atol=1e-10)


def test_five_coupled_pairs_agree_just_inside_and_just_outside_the_series():
    model = qrc.ising_model(qrc.random_couplings(5, seed=2), memory=MEMORIES["damping"])
    runner = EXACT.compile(model)
    inside, outside = (runner.run([1 + gap, -gap, 1 + gap]).state.data for gap in (0, 1e-13))
    assert np.abs(inside - outside).max() < 1e-11


@pytest.mark.parametrize("value", [12.0, 40.0, -90.0])
def test_large_inputs_with_memory_qubits_against_qutip(value):
    model = qrc.ising_model(COUPLINGS[:2, :2], memory=MEMORIES["damping"])
    inputs, labels = [0.4, value, 0.7], qrc.pauli_observables(2)
    expected = qutip_features(model, inputs, labels)
    np.testing.assert_allclose(features(EXACT, model, inputs, labels), expected, atol=1e-10, rtol=0)


def test_without_memory_for_a_series_the_features_are_the_same(monkeypatch):
    model, inputs = qrc.ising_model(COUPLINGS, memory=MEMORIES["damping"]), [0.3, 0.9, 0.1]
    expected = features(qrc.FusedBackend(8), model, inputs)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**5))
    runner = qrc.FusedBackend(8).compile(model)
    assert not runner.engine._kernel._routine.routes(np.array([[0.3]]))[1]
    np.testing.assert_allclose(runner.run(inputs).features, expected, atol=1e-13, rtol=0)


def test_propagators_form_a_semigroup():
    short, long = (qrc.ising_model(COUPLINGS, dt=dt) for dt in (0.4, 1.2))
    cubed = np.linalg.matrix_power(propagator(short, 0.3), 3)
    np.testing.assert_allclose(cubed, propagator(long, 0.3), atol=1e-13)


def test_the_state_stays_physical_over_a_long_run():
    model = qrc.ising_model(COUPLINGS, memory=qrc.AncillaMemory(0.7, 0.0))
    inputs = np.random.default_rng(3).uniform(size=20_000)
    rho = EXACT.compile(model, "z").run(inputs).state.density_matrix(with_memory=True)
    assert np.trace(rho) == pytest.approx(1, abs=1e-13)
    assert np.linalg.eigvalsh(rho).min() > -1e-13


@pytest.mark.parametrize("kind", MEMORIES)
def test_stepping_several_states_at_once_equals_stepping_each(kind):
    runner = EXACT.compile(qrc.ising_model(COUPLINGS, memory=MEMORIES[kind]))
    inputs = np.array([[0.2], [1e4], [0.9], [-2.0], [0.5], [0.1], [0.3], [0.8], [0.6], [0.4]])
    states = [runner.run([0.7, k / 10]).state for k in range(len(inputs))]
    lengths = np.array([1, 3, 1, 5])
    found = runner.run_each(inputs, lengths, states[:4])
    alone = list(map(runner.run, np.split(inputs, np.cumsum(lengths)[:-1]), states[:4]))
    np.testing.assert_allclose(found.features, np.vstack([r.features for r in alone]), atol=1e-14)
    for end, result in zip(found.states, alone, strict=True):
        np.testing.assert_allclose(end.data, result.state.data, atol=1e-14)
        assert end.steps == result.state.steps
