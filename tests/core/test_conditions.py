"""Conditions on measured bits, and outcomes as features, against Aer and a sum over branches."""

from collections import defaultdict

import numpy as np
import pytest
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister, qasm3, qpy
from qiskit.circuit import Parameter
from qiskit.circuit.classical import expr
from qiskit.quantum_info import DensityMatrix, Kraus, Operator, Pauli
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error

import qrc_circuits as qrc

SIMULATORS = [qrc.ExactBackend(), qrc.FusedBackend(), qrc.DensityMatrixBackend()]
INPUTS = np.array([0.3, 0.9, 0.1, 0.6])


def random_step(seed, n=2):
    """Gates, three measurements into two bits, a reset and conditions, in a random order."""
    rng, s, circuit = np.random.default_rng(seed), Parameter("s"), QuantumCircuit(n, 2)

    def gate():
        (a, b), angle = rng.permutation(n)[:2].tolist(), rng.uniform(0.5, 2.5)
        name = rng.choice(["rx", "ry", "p", "rxx", "rzx", "cry", "cp"])
        getattr(circuit, name)(angle + s * rng.integers(2), *[a, b][: 1 + (name not in "rx ry p")])

    circuit.ry(2 * s, 0)
    for kind in rng.permutation(
        ["gate"] * 4 + ["if"] * 3 + ["reset", "0", "1", "0"][: 3 + seed % 2]
    ):
        if kind == "if":
            with circuit.if_test((int(rng.integers(2)), int(rng.integers(2)))) as otherwise:
                gate()
                circuit.sx(int(rng.integers(n)))
            if rng.random() < 0.4:
                with otherwise:
                    gate()
        elif kind == "reset":
            circuit.reset(int(rng.integers(n)))
        elif kind == "gate":
            gate()
        else:
            circuit.ry(1.0, qubit := int(rng.integers(n)))
            circuit.measure(qubit, int(kind))
    return circuit


def branches(circuit, inputs):
    """After each step, the mean state and the chances of its outcomes."""
    n = circuit.num_qubits
    states = {((0,) * circuit.num_clbits, ()): DensityMatrix.from_label("0" * n)}
    for value in inputs:
        merged = defaultdict(lambda: DensityMatrix(np.zeros((2**n, 2**n))))
        for (bits, _), state in states.items():
            merged[bits, ()] += state
        states, bound = merged, circuit.assign_parameters([value])
        for item in bound.data:
            qubits, after = [bound.find_bit(q).index for q in item.qubits], {}
            for (bits, seen), state in states.items():
                if item.name == "measure":
                    at = bound.find_bit(item.clbits[0]).index
                    for b in (0, 1):
                        key = (*bits[:at], b, *bits[at + 1 :]), (*seen, b)
                        found = state.evolve(Kraus(np.diag(np.eye(2)[b])), qubits)
                        after[key] = after[key] + found if key in after else found
                elif item.name == "if_else":
                    bit, wanted = item.operation.condition
                    blocks = item.operation.blocks[bits[bound.find_bit(bit).index] != wanted :][:1]
                    after[bits, seen] = (
                        state.evolve(Operator(blocks[0]), qubits) if blocks else state
                    )
                elif item.name == "reset":
                    after[bits, seen] = state.reset(qubits)
                else:
                    after[bits, seen] = state.evolve(item.operation, qubits)
            states = after
        chances = np.zeros(2 ** circuit.count_ops()["measure"])
        for (_, seen), state in states.items():
            chances[np.dot(seen, 2 ** np.arange(len(seen)))] += state.trace().real
        yield DensityMatrix(sum(state.data for state in states.values())), chances


def shot_by_shot(step, inputs, shots, noise_model=None):
    """The frequencies of each step's last outcomes in its bits, as the step repeats on them."""
    rows = []
    for length in range(1, len(inputs) + 1):
        circuit = step.copy_empty_like()
        for value in inputs[:length]:
            circuit.compose(step.assign_parameters([value]), inplace=True)
        simulator = AerSimulator(noise_model=noise_model, seed_simulator=length)
        counts = simulator.run(circuit, shots=shots).result().get_counts().int_outcomes()
        rows.append([counts.get(k, 0) / shots for k in range(2**step.num_clbits)])
    return np.array(rows)


@pytest.mark.parametrize("seed", range(6))
def test_every_simulator_averages_over_the_branches(seed):
    circuit, labels = random_step(seed), ["IZ", "XI", "YX", "ZY"]
    model = qrc.circuit_model(circuit)
    states, chances = zip(*branches(circuit, INPUTS), strict=True)
    paulis = [[state.expectation_value(Pauli(p)).real for p in labels] for state in states]
    bits = np.arange(len(chances[0]))[:, None] >> np.arange(len(model.measured_qubits)) & 1
    wanted = [(labels, paulis), ("probabilities", chances), ("outcomes", chances @ (1 - 2 * bits))]
    for backend in SIMULATORS[: 2 + (seed < 2)]:
        for observables, expected in wanted:
            runner = backend.compile(model, observables)
            first = runner.run(INPUTS[:2])
            rest = runner.run(INPUTS[2:], first.state)
            np.testing.assert_allclose([*first.features, *rest.features], expected, atol=1e-10)
            np.testing.assert_allclose(rest.state.density_matrix(), states[-1].data, atol=1e-10)


@pytest.mark.parametrize("seed", [10, 11, 12])
def test_the_exported_step_shot_by_shot_on_aer(seed):
    """The export has a bit for each measurement, so Aer's counts are the probabilities."""
    model = qrc.circuit_model(random_step(seed))
    step = qrc.step_circuit(model)
    assert "if_else" in step.count_ops()
    found = qrc.ExactBackend().compile(model, "probabilities").run(INPUTS[:3]).features
    np.testing.assert_allclose(shot_by_shot(step, INPUTS[:3], 3000), found, atol=0.04)  # 4.4 σ


@pytest.mark.parametrize("seed", range(20, 26))
def test_a_tensor_network_averages_over_the_branches(seed):
    circuit = random_step(seed, n=2 + seed % 3)
    runner = qrc.TensorNetworkBackend().compile(qrc.circuit_model(circuit), "probabilities")
    first = runner.run(INPUTS[:2])
    found = [*first.features, *runner.run(INPUTS[2:], first.state).features]
    np.testing.assert_allclose(found, [own for _, own in branches(circuit, INPUTS)], atol=1e-10)


def steered():
    """Qubit 0 is measured and reset, and its bit turns qubit 1 in the next step."""
    circuit = QuantumCircuit(2, 2)
    with circuit.if_test((0, 1)):
        circuit.rx(1.9, 1)
    circuit.ry(0.4 + 2 * Parameter("s"), 0)
    circuit.measure([0, 1], [0, 1])
    circuit.reset([0, 1])
    return circuit


def test_a_condition_sees_the_misread_bit_and_its_gates_are_noisy_only_if_they_run():
    noise = NoiseModel(basis_gates=["rx", "ry", "cx"])
    noise.add_all_qubit_quantum_error(depolarizing_error(0.5, 1), "rx")
    noise.add_readout_error([[0.7, 0.3], [0.1, 0.9]], [0])
    runner = qrc.FusedBackend(noise_model=noise).compile(
        qrc.circuit_model(steered()), "probabilities"
    )
    expected = shot_by_shot(steered(), INPUTS[:2], 12_000, noise)
    np.testing.assert_allclose(runner.run(INPUTS[:2]).features, expected, atol=0.02)  # 4.4 σ


def test_conditions_survive_files_and_splitting_and_enter_the_fingerprint(tmp_path):
    circuit = random_step(3)
    model = qrc.circuit_model(circuit)
    halves = circuit.copy_empty_like(), circuit.copy_empty_like()
    for at, item in enumerate(circuit.data):
        halves[at > 5].append(item)
    qrc.save_model(model, tmp_path / "m.json")
    (tmp_path / "m.qasm").write_text(qasm3.dumps(circuit))
    with (tmp_path / "m.qpy").open("wb") as stream:
        qpy.dump(circuit, stream)
    others = [qrc.load_model(tmp_path / f"m.{ending}") for ending in ("json", "qasm", "qpy")]
    assert others[0] == model
    expected = SIMULATORS[0].compile(model).run(INPUTS).features
    for other in [*others, qrc.ReservoirModel.from_stages(2, map(qrc.Gates, halves))]:
        np.testing.assert_allclose(
            SIMULATORS[1].compile(other).run(INPUTS).features, expected, atol=1e-10
        )
    swapped = steered()
    swapped.data[2], swapped.data[3] = (
        swapped.data[2].replace(clbits=swapped.clbits[1:]),
        swapped.data[3].replace(clbits=swapped.clbits[:1]),
    )
    assert qrc.circuit_model(swapped) != qrc.circuit_model(steered())


@pytest.mark.parametrize("backend", SIMULATORS[:2])
def test_a_negated_test_a_conditional_reset_and_a_bit_that_stays_zero(backend):
    circuit = QuantumCircuit(2, 2)
    circuit.ry(Parameter("s"), [0, 1])
    circuit.measure(0, 0)
    with circuit.if_test(expr.logic_not(circuit.clbits[0])):
        circuit.reset(1)
    with circuit.if_test((1, 0)):
        circuit.x(1)
    (found,) = backend.compile(qrc.circuit_model(circuit), ["ZI"]).run([1.0]).features
    assert found == pytest.approx(-(np.cos(0.5) ** 2) - np.sin(0.5) ** 2 * np.cos(1))


def test_every_way_to_test_one_bit_gives_the_same_model():
    def model(test):
        circuit = QuantumCircuit(QuantumRegister(1), ClassicalRegister(2), own)
        with circuit.if_test(test):
            circuit.x(0)
        return qrc.circuit_model(circuit)

    own = ClassicalRegister(1)
    for test in [(own, 0), expr.equal(own, 0), expr.equal(own[0], False), expr.bit_not(own[0])]:
        assert model(test) == model((own[0], 0))
    assert model(expr.lift(own[0])).conditions == {(2, 1)}


@pytest.mark.parametrize("again", [[], [qrc.Measure(0, "Z")]])
def test_a_weak_outcome_has_the_noise_of_a_coin(again):
    stages = [qrc.Write(0), qrc.Measure(0, "X", 0.1), *again]
    model, inputs = qrc.ReservoirModel.from_stages(1, stages), np.full(800, 0.2)
    assert model.feature_names("outcomes")[0] == "bit0(q0)"
    result = qrc.FusedBackend(shots=400, seed=1).compile(model, "outcomes").run(inputs)
    assert result.features[:, 0].mean() == pytest.approx(0.1 * 0.8, abs=4 * 0.05 / 800**0.5)
    assert result.features[:, 0].std() == pytest.approx(0.05, rel=0.1)
    assert result.std_errors[:, 0].mean() == pytest.approx(0.05, rel=0.02)


def test_estimators_take_the_outcomes_unless_observables_are_named():
    model, inputs = qrc.circuit_model(steered()), np.random.default_rng(0).random(200)
    target = np.roll(inputs, 1)
    regressor = qrc.ReservoirRegressor(model=model).fit(inputs, target)
    assert regressor.bank_.feature_names == ["bit0(q0)", "bit1(q1)"]
    assert regressor.score(inputs, target) > 0.9
    named = qrc.QuantumReservoir(model=model, observables="two-body").fit(inputs)
    assert len(named.get_feature_names_out()) == 15


def test_a_stream_without_a_device_has_products_and_noise_that_lasts():
    model, inputs = qrc.circuit_model(steered()), np.random.default_rng(0).random(300)
    backend = qrc.FusedBackend(protocol="stream", products=True)
    features = qrc.QuantumReservoir(model=model, backend=backend).fit(inputs)
    column = list(features.get_feature_names_out()).index("ZI*IZ[-1]_0")
    exact = backend.compile(model, "outcomes").run(inputs).features
    one = np.sin(0.2 + inputs[:-1]) ** 2  # the chance that the last step's bit 0 was 1
    np.testing.assert_allclose(exact[1:, 1], 1 - one + one * np.cos(1.9), atol=1e-9)
    np.testing.assert_allclose(exact[1:, column], 1 - one - one * np.cos(1.9), atol=1e-9)
    noisy = qrc.FusedBackend(protocol="stream", products=True, shots=1000, seed=0)
    result = noisy.compile(model, "outcomes").run(inputs)
    noise = result.features - exact
    assert np.std(noise[1:] / result.std_errors[1:]) == pytest.approx(1, abs=0.15)
    assert np.corrcoef(noise[1:, 1], noise[:-1, 0])[0, 1] > 0.5


def loop(circuit):
    with circuit.for_loop(range(2)):
        circuit.x(0)


def nested(circuit):
    with circuit.if_test((0, 1)), circuit.if_test((1, 1)):
        circuit.x(0)


def measuring(circuit):
    with circuit.if_test((0, 1)):
        circuit.measure(1, 1)


def register(circuit):
    with circuit.if_test((circuit.cregs[0], 2)):
        circuit.x(0)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (loop, "for_loop.*write loops out"),
        (nested, "if_else.*not one inside another"),
        (measuring, "measure inside an if_test.*move it out"),
        (register, "must test one bit"),
    ],
)
def test_other_control_flow_is_refused(write, message):
    write(circuit := steered())
    with pytest.raises(ValueError, match=message):
        qrc.circuit_model(circuit)


@pytest.mark.parametrize("backend", [*SIMULATORS, qrc.RuntimeBackend("fake_manila")])
def test_outcomes_of_no_bits_and_probabilities_of_too_many_are_refused(backend):
    with pytest.raises(ValueError, match=r"measures nothing.*Add a measurement"):
        backend.compile(qrc.ReservoirModel.from_stages(1, [qrc.Write(0)]), "outcomes")
    wide = qrc.ReservoirModel.from_stages(40, [qrc.Write(0), qrc.Measure(range(40))])
    with pytest.raises(ValueError, match=r"40 bits.*Use 'outcomes'"):
        backend.compile(wide, "probabilities")
