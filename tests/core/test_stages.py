"""Every stage on every simulator, against references that share no code with them."""

import json
from itertools import combinations

import numpy as np
import pytest
from core_cases import features
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.circuit.library import PauliEvolutionGate
from qiskit.quantum_info import Choi, Kraus, SparsePauliOp, concurrence
from scipy.linalg import expm
from stage_cases import ladder, random_case

import qrc_circuits as qrc
from qrc_circuits.execution import ReservoirState
from qrc_circuits.physics.stage import Stage

from_stages = qrc.ReservoirModel.from_stages


def run(backend, case):
    return features(backend, case.model, case.inputs, case.observables)


@pytest.mark.parametrize("seed", range(40))
def test_exact_matches_the_reference(seed):
    case = random_case(seed)
    expected = case.reference()
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose(run(qrc.ExactBackend(), case), expected, atol=1e-10, rtol=0)


@pytest.mark.parametrize("seed", range(20))
def test_fused_matches_aer(seed):
    case, order = random_case(seed, n_steps=2), 2 + 2 * (seed % 2)
    channels = "kraus" if seed % 3 == 2 else "reset"
    aer = run(qrc.DensityMatrixBackend(1, order=order, channels=channels), case)
    np.testing.assert_allclose(run(qrc.FusedBackend(1, order=order), case), aer, atol=1e-9, rtol=0)


@pytest.mark.parametrize("seed", range(20))
def test_circuits_converge_to_exact_at_second_order(seed):
    case = random_case(seed)
    exact = run(qrc.ExactBackend(), case)
    coarse, fine = (np.linalg.norm(run(qrc.FusedBackend(k), case) - exact) for k in (16, 32))
    assert fine < 1e-11 or coarse / fine == pytest.approx(4, rel=0.05)


@pytest.mark.parametrize("seed", range(15))
def test_a_model_survives_json(seed):
    case = random_case(seed)
    copy = qrc.ReservoirModel.from_dict(json.loads(json.dumps(case.model.to_dict())))
    assert (copy, copy.step) == (case.model, case.model.step)
    assert copy != random_case(seed + 60).model


def published_capacity(seed, collective=False, by_reset=False):
    """The protocols of eybmits/qrc-dissipation-engineering, at its commit 3126cb2."""
    rng, couplings = np.random.default_rng(seed), np.zeros((5, 5))
    couplings[np.triu_indices(5, 1)] = rng.uniform(-1, 1, 10)
    inputs = rng.uniform(0, 1, 1800 if by_reset else 1200)
    jumps = [SparsePauliOp.sum([ladder(5, q, 1) for q in range(5)])] if collective else []
    model = qrc.ising_model(couplings, 0.5, 0.5, 0.0 if collective else 1.0, jumps=jumps)
    if by_reset:
        terms = [("XX", pair, couplings[pair]) for pair in combinations(range(5), 2)]
        drift = SparsePauliOp.from_sparse_list(terms + [("Z", [q], 0.5) for q in range(5)], 5)
        evolve = qrc.Evolve(drift, dt=0.5, jumps=jumps or [ladder(5, q, 1) for q in range(5)])
        model = from_stages(5, [qrc.Write(0), evolve])
    labels = [p for p in qrc.pauli_observables(5) if len(set(p) - {"I"}) == 1]
    rows = features(qrc.ExactBackend(), model, inputs, labels)[-1200:]
    rows, inputs = np.column_stack([rows, np.ones(1200)]), inputs[-1200:]
    total = 0
    for delay in range(1, 21):
        train, target = rows[200 + delay : 800], np.roll(inputs, delay)
        ridge = train.T @ train + 1e-8 * np.eye(rows.shape[1])
        weights = np.linalg.solve(ridge, train.T @ target[200 + delay : 800])
        total += np.corrcoef(rows[800:] @ weights, target[800:])[0, 1] ** 2
    return total


def test_a_published_capacity_is_reproduced():
    assert published_capacity(168654339) == pytest.approx(8.640725, abs=1e-5)


@pytest.mark.parametrize(("collective", "published"), [(False, 4.843391), (True, 7.840002)])
def test_the_published_capacities_with_input_by_reset_are_reproduced(collective, published):
    capacity = published_capacity(1162690697, collective, by_reset=True)
    assert capacity == pytest.approx(published, abs=1e-6)


@pytest.mark.parametrize("backend", [qrc.ExactBackend(), qrc.FusedBackend(2)])
def test_a_named_set_can_cover_the_memory_qubits(backend):
    bare = qrc.ising_model(qrc.random_couplings(2, seed=3), 0.7, 1.1, 0.2)
    model, inputs = bare.with_memory(qrc.AncillaMemory(0.6, 0.3)), [0.2, 0.9, 0.5]
    runner, labels = backend.compile(model, "two-body+memory"), qrc.pauli_observables(4)
    result = runner.run(inputs)
    state = result.state.density_matrix(with_memory=True)
    expected = [np.trace(state @ SparsePauliOp(label).to_matrix()).real for label in labels]
    assert model.feature_names("two-body+memory") == labels
    np.testing.assert_allclose(result.features[-1], expected, atol=1e-12)
    assert bare.feature_names("z+memory") == ["IZ", "ZI"]


def test_collective_loss_raises_the_capacity_as_published():
    capacities = [published_capacity(seed, collective=True) for seed in range(12)]
    # The published mean of 32 draws is 12.21, with a standard error of 0.10.
    assert abs(np.mean(capacities) - 12.21) < 2 * np.std(capacities, ddof=1) / np.sqrt(12)


def test_the_state_after_every_step_shows_the_entanglement_that_a_gate_makes():
    circuit = QuantumCircuit(2)
    circuit.reset([0, 1])
    circuit.ry(Parameter("s"), 0)
    circuit.cx(0, 1)
    angles = np.array([0.3, 1.2, 2.9])
    states = qrc.FusedBackend().compile(qrc.circuit_model(circuit)).density_matrices(angles)
    assert [concurrence(state) for state in states] == pytest.approx(np.sin(angles), abs=1e-6)


def test_input_states_may_be_vectors_matrices_or_bloch_vectors():
    runner = qrc.ExactBackend().compile(from_stages(2, [qrc.WriteState([1])]), ["XI", "YI", "ZI"])
    vectors, bloch = np.array([[1, 1j] / np.sqrt(2), [0.6, 0.8]]), [[0, 1, 0], [0.96, 0, -0.28]]
    for inputs in (vectors, [np.outer(v, v.conj()) for v in vectors], bloch):
        np.testing.assert_allclose(runner.run(inputs).features, bloch, atol=1e-14)


def test_sums_of_paulis_scatter_as_their_standard_errors_say():
    circuit = QuantumCircuit(2)
    circuit.reset([0, 1])
    circuit.ry(1.1 + 0.01 * Parameter("s"), 0)
    circuit.cx(0, 1)
    # The two Zs always agree, so their variances must not simply be added.
    sums = [{"IZ": 1, "ZI": 0.5, "II": 2}, {"IZ": 1, "ZI": -0.7, "XX": 0.1}]
    model, inputs = qrc.circuit_model(circuit), np.zeros(2000)
    result = qrc.FusedBackend(shots=500, seed=0).compile(model, sums).run(inputs)
    scores = (
        result.features - features(qrc.ExactBackend(), model, inputs, sums)
    ) / result.std_errors
    assert np.abs(scores.mean(axis=0)).max() < 0.1
    assert np.abs(scores.std(axis=0) - 1).max() < 0.07


@pytest.mark.parametrize("text", ["__import__('os')", "s[0].real", "open('x')", "s[-1]", "1j*s[0]"])
def test_a_stored_angle_is_only_ever_arithmetic(text):
    circuit = QuantumCircuit(1)
    circuit.rx(Parameter("s"), 0)
    data = qrc.circuit_model(circuit).to_dict()
    data["stages"][0]["instructions"][0]["parameters"] = [text]
    with pytest.raises(ValueError, match=r"Gates: the angle .* is not a real function"):
        qrc.ReservoirModel.from_dict(data)


def evolution(labels, time):
    circuit = QuantumCircuit(len(labels[0]))
    circuit.append(PauliEvolutionGate(SparsePauliOp(labels), time), circuit.qubits)
    return circuit


@pytest.mark.parametrize(("labels", "time"), [(["X", "Z"], 1.0), (["XX", "YY"], Parameter("s"))])
def test_an_evolution_gate_is_exact(labels, time):
    state = expm(-1j * SparsePauliOp(labels).to_matrix())[:, 0]
    model = qrc.circuit_model(evolution(labels, time))
    found = qrc.ExactBackend().compile(model).run([1.0]).state.density_matrix()
    np.testing.assert_allclose(found, np.outer(state, state.conj()), atol=1e-12)


def test_aer_multiplies_out_a_controlled_phase_that_has_an_input():
    circuit, s = QuantumCircuit(4), Parameter("s")
    circuit.ry(s, [0, 1])
    circuit.cp(s, 0, 1)
    circuit.cx(0, 1)
    model = qrc.circuit_model(circuit)
    aer, exact = (features(b(), model, [0.7]) for b in (qrc.DensityMatrixBackend, qrc.ExactBackend))
    np.testing.assert_allclose(aer, exact, atol=1e-12)


def with_control_flow():
    circuit = QuantumCircuit(1, 1)
    with circuit.while_loop((0, 1)):
        circuit.x(0)
    return circuit


def with_logarithm():
    circuit = QuantumCircuit(1)
    circuit.rx(Parameter("s").log(), 0)
    return circuit


def drive(stage, inputs):
    return features(qrc.FusedBackend(), from_stages(1, [stage]), inputs, "z")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: qrc.Channel(Kraus([np.diag([1, 0.5])]), [0]), "Channel: .*not trace preserving"),
        (lambda: qrc.Channel(Choi(np.eye(4)[[0, 2, 1, 3]]), 0), "Channel: .*completely positive"),
        (lambda: qrc.Channel(Kraus(np.eye(4)), [0]), "Channel: .*list one qubit for each"),
        (lambda: from_stages(2, [qrc.Read(), qrc.Write([2])]), r"Stage 1 \(Write\) .* qubit 2"),
        (lambda: from_stages(3, [qrc.Evolve({"XX": 1})]), r"Stage 0 \(Evolve\) .*one letter per"),
        (lambda: from_stages(1, [QuantumCircuit(1)]), "Wrap a circuit in Gates"),
        (lambda: from_stages(1, [qrc.Read(), qrc.Mix()]), "only be the first"),
        (lambda: from_stages(2, [qrc.WriteState(0), qrc.Write(1)]), "WriteState .* Write cannot"),
        (lambda: qrc.Gates(with_control_flow()), r"Gates: it holds control flow \(while_loop\)"),
        (lambda: qrc.Gates(evolution(["X", "Z"], Parameter("s"))), "do not commute.* Evolve stage"),
        (lambda: qrc.Evolve({"Z": 1}, jumps=[np.eye(2)]), "from_operator converts"),
        (lambda: qrc.FusedBackend(reset_error=0.5), "no effect without a device"),
        (lambda: qrc.Measure([0, 0]), "Measure: qubits lists a qubit twice"),
        (lambda: qrc.Measure(0, strength=2), "Measure: strength must be between"),
        (lambda: drive(qrc.Write(0), [0.5, 1.2]), r"Write: the input 1.2 at row 1 .* Scale"),
        (lambda: drive(qrc.WriteState(0), [[1, 0], [1, 1]]), "WriteState: row 1 .* not a quantum"),
        (
            lambda: drive(qrc.WriteState(0), [np.diag([2, -1])]),
            "WriteState: row 0 .* not a quantum",
        ),
        (lambda: drive(qrc.WriteState(0), [0.2, 0.4]), "WriteState: .* states of dimension 2"),
        (
            lambda: drive(qrc.Gates(with_logarithm()), [-1]),
            r"Gates: the angle log\(s\[0\]\) is nan",
        ),
        (lambda: qrc.ising_model([[0]], damping_rate=[1, 2]), "one for each of 1 qubits"),
        (lambda: qrc.ising_model([[0]], memory=qrc.AncillaMemory(qubits=[1])), "from 0 to 0"),
        (lambda: qrc.ising_model([[0]], memory=object()), "subclass of Memory"),
    ],
)
def test_bad_stages_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize("kind", [qrc.ExactBackend, qrc.FusedBackend, qrc.DensityMatrixBackend])
def test_an_unknown_stage_is_refused_and_never_skipped(kind):
    class Teleport(Stage):
        pass

    with pytest.raises(ValueError, match="cannot run the stage Teleport"):
        kind().compile(from_stages(1, [qrc.Write(0), Teleport()]))


@pytest.mark.parametrize(
    "data", [np.ones((1, 3)), np.ones((2, 4)), np.ones(4), [[1, 0, 0, np.nan]]]
)
def test_a_state_of_the_wrong_shape_never_reaches_the_kernel(data):
    with pytest.raises(ValueError, match=r"shape|NaN"):
        ReservoirState(qrc.ising_model([[0]]), data)


def test_a_state_in_single_precision_is_converted():
    runner = qrc.ExactBackend().compile(qrc.ising_model([[0]]))
    state = ReservoirState(runner.model, np.array([[1, 0, 0, 1]], np.float32))
    np.testing.assert_array_equal(runner.run([0.3], state).features, runner.run([0.3]).features)
