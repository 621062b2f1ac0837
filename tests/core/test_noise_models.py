"""A user's noise model on both circuit simulators, against Aer applying it by itself."""

import numpy as np
import pytest
from core_cases import COUPLINGS, MEMORIES, features
from qiskit import QuantumCircuit, qasm3, transpile
from qiskit.circuit import Parameter
from qiskit.circuit.library import CXGate, RYGate
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Pauli, SparsePauliOp, random_unitary
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, amplitude_damping_error, depolarizing_error

import qrc_circuits as qrc

MODEL = qrc.ising_model(COUPLINGS[:2, :2], field=[0.4, 0.9], memory=MEMORIES["damping"])
INPUTS = [0.2, 0.9, 0.5]


def noise_on(one, two):
    noise = NoiseModel() if "x" in one else NoiseModel([one, *two])
    noise.add_all_qubit_quantum_error(amplitude_damping_error(0.02), [one, "reset"])
    noise.add_all_qubit_quantum_error(depolarizing_error(0.01, 2), two)
    noise.add_quantum_error(depolarizing_error(0.1, 1), one, [1], warnings=False)
    return noise


def on_aer(step, noise, labels):
    """The last step's features, from Aer running the steps with the noise model by itself."""
    circuit = step.copy_empty_like()
    for value in INPUTS:
        circuit.compose(step.assign_parameters([value]), inplace=True)
    circuit.save_density_matrix(range(len(labels[0])))
    result = AerSimulator(method="density_matrix", noise_model=noise).run(circuit).result()
    state = result.data()["density_matrix"]
    return [state.expectation_value(Pauli(label)).real for label in labels]


def noise_of(errors):
    """Decay of the first qubit beside any depolarizing, so that the order of the qubits shows."""
    noise = NoiseModel()
    for name, (n_qubits, strength) in errors.items():
        error = amplitude_damping_error(strength)
        error = error if n_qubits == 1 else depolarizing_error(strength / 2, 1).tensor(error)
        noise.add_all_qubit_quantum_error(error, name)
    return noise


def own_circuit():
    circuit, s = QuantumCircuit(3), Parameter("s")
    circuit.reset(0)
    circuit.sx(0)
    circuit.rz(2 * s, 0)
    circuit.sx([0, 1])
    circuit.cx(0, 1)
    circuit.delay(40, 1, "us")
    circuit.delay(80_000, 0)
    circuit.append(CXGate(label="slow"), [1, 2])
    circuit.cx(2, 1)
    circuit.sx(2)
    return circuit


def assert_as_on_aer(kind, circuit, noise):
    runner = kind(noise_model=noise).compile(qrc.circuit_model(circuit))
    expected = on_aer(circuit, noise, runner.observables)
    np.testing.assert_allclose(runner.run(INPUTS).features[-1], expected, atol=1e-8)


SIMULATORS = [qrc.FusedBackend, qrc.DensityMatrixBackend]


@pytest.mark.parametrize("kind", SIMULATORS)
def test_errors_on_labels_and_delays_act_as_on_aer(kind):
    circuit = own_circuit()
    circuit.append(RYGate(0.4 * circuit.parameters[0], label="drive"), [1])
    circuit.unitary(random_unitary(4, seed=3), [2, 0])
    circuit.cz(1, 0)
    singles = {"sx": (1, 0.02), "drive": (1, 0.3), "delay": (1, 0.1)}
    noise = noise_of(singles | {"slow": (2, 0.2), "cz": (2, 0.15), "unitary": (2, 0.25)})
    noise.add_quantum_error(depolarizing_error(0.1, 2), "cx", [0, 1])
    assert_as_on_aer(kind, circuit, noise)


@pytest.mark.parametrize("kind", SIMULATORS)
def test_a_devices_noise_model_acts_as_on_aer_with_its_decay_during_delays(kind):
    noise = NoiseModel.from_backend(GenericBackendV2(3, seed=1), readout_error=False)
    circuit = own_circuit()
    runner = kind(noise_model=noise).compile(qrc.circuit_model(circuit))
    expected = on_aer(circuit, noise, runner.observables)
    found = runner.density_matrices(INPUTS)[-1]
    values = [np.trace(found @ Pauli(label).to_matrix()).real for label in runner.observables]
    np.testing.assert_allclose(values, expected, atol=1e-8)


LINE = [[0, 1], [1, 2], [2, 3], [3, 4], [1, 0], [2, 1], [3, 2], [4, 3]]


@pytest.mark.parametrize("ending", ["json", "qasm"])
def test_a_transpiled_step_takes_the_errors_of_the_chips_qubits_that_it_is_on(ending, tmp_path):
    chip, path = GenericBackendV2(5, coupling_map=LINE, seed=1), tmp_path / f"step.{ending}"
    circuit = own_circuit()
    circuit.data = [item for item in circuit.data if not item.label]  # OpenQASM has no labels.
    step = transpile(circuit, chip, initial_layout=[4, 3, 2], optimization_level=0)
    noise = NoiseModel.from_backend(chip, readout_error=False)
    noise.add_readout_error([[0.9, 0.1], [0.3, 0.7]], [4])
    if ending == "json":
        qrc.save_model(qrc.circuit_model(step), path)
    else:  # which orders the qubits as the chip does
        path.write_text(qasm3.dumps(step))
    labels = ["IIZ", "IYI", "YZI"] if ending == "json" else ["ZII", "IYI", "IZY"]
    z, *others = on_aer(step, noise, ["ZIIII", "IYIII", "IZYII"])
    found = features(qrc.FusedBackend(noise_model=noise), qrc.load_model(path), INPUTS, labels)
    np.testing.assert_allclose(found[-1], [0.6 * z + 0.2, *others], atol=1e-8)


def test_errors_of_single_qubits_are_refused_if_a_qubit_has_two_places():
    chip = GenericBackendV2(5, coupling_map=LINE, seed=1)
    steps = [transpile(own_circuit(), chip, initial_layout=at) for at in ([0, 1, 2], [2, 3, 4])]
    model = qrc.ReservoirModel.from_stages(3, map(qrc.Gates, steps))
    qrc.FusedBackend(noise_model=noise_of({"cx": (2, 0.1)})).compile(model)
    with pytest.raises(ValueError, match="each qubit at one place"):
        qrc.FusedBackend(noise_model=NoiseModel.from_backend(chip)).compile(model)


@pytest.mark.parametrize(("one", "two"), [("sx", "cz"), ("sx", "ecr"), ("u3", "cx")])
def test_the_step_is_written_with_the_gates_that_have_errors(one, two):
    noise = noise_of({one: (1, 0.01), two: (2, 0.2)})
    runner = qrc.FusedBackend(1, noise_model=noise).compile(MODEL)
    assert set(runner.circuit.count_ops()) - {"rz", "reset"} == {one, two}
    expected = on_aer(runner.circuit, noise, runner.observables)
    np.testing.assert_allclose(runner.run(INPUTS).features[-1], expected, atol=1e-10)


@pytest.mark.parametrize(
    ("name", "n_qubits", "message"),
    [
        ("cz", 2, "error on cz would never act"),
        ("slwo", 2, "error on slwo would never act"),
        ("cry", 2, "error on cry, and the model holds that gate only as its parts"),
    ],
)
def test_an_error_that_cannot_act_is_refused_by_name(name, n_qubits, message):
    circuit = own_circuit()
    circuit.cry(circuit.parameters[0], 0, 1)
    noise = noise_of({"sx": (1, 0.01), name: (n_qubits, 0.2)})
    with pytest.raises(ValueError, match=message):
        qrc.FusedBackend(noise_model=noise).compile(qrc.circuit_model(circuit))


def test_gates_between_qubits_that_a_chip_does_not_couple_are_refused():
    chip = GenericBackendV2(5, coupling_map=[[0, 1], [1, 2], [2, 3], [3, 4]], seed=1)
    backend = qrc.FusedBackend(1, noise_model=NoiseModel.from_backend(chip))
    with pytest.raises(ValueError, match=r"needs cx on the qubits \(0, 2\).* device="):
        backend.compile(MODEL)


@pytest.mark.parametrize("kind", SIMULATORS)
@pytest.mark.parametrize(
    "gates", [("rx", ["rxx", "ryy"]), ("sx", ["cx"]), ("u3", ["cx"]), ("r", ["cz"])]
)
def test_the_errors_are_those_that_aer_applies_to_the_circuit_in_use(kind, gates):
    noise = noise_on(*gates)
    runner = kind(2, noise_model=noise).compile(MODEL)
    expected = on_aer(runner.circuit, noise, runner.observables)
    np.testing.assert_allclose(runner.run(INPUTS).features[-1], expected, atol=1e-10)
    assert np.abs(features(kind(2), MODEL, INPUTS)[-1] - expected).max() > 0.05


def test_readout_errors_act_on_the_features():
    noise = NoiseModel()
    noise.add_readout_error([[0.9, 0.1], [0.3, 0.7]], [1])
    labels = ["IX", "ZI", "ZX"]
    x, z, both = features(qrc.FusedBackend(2), MODEL, INPUTS, labels).T
    found = features(qrc.FusedBackend(2, noise_model=noise), MODEL, INPUTS, labels).T
    np.testing.assert_allclose(found, [x, 0.6 * z + 0.2, 0.6 * both + 0.2 * x], atol=1e-12)


def test_joint_chances_are_refused_only_where_a_misreading_reaches_a_later_bit():
    readout, decay = NoiseModel(), NoiseModel()
    readout.add_readout_error([[0.9, 0.1], [0.3, 0.7]], [0])
    decay.add_all_qubit_quantum_error(amplitude_damping_error(0.2), "measure")
    twice, copied = QuantumCircuit(1, 2), QuantumCircuit(2, 2)
    twice.ry(Parameter("s"), 0)
    twice.measure([0, 0], [0, 1])
    copied.ry(Parameter("s"), 0)
    copied.measure(0, 0)
    with copied.if_test((0, 1)):
        copied.x(1)
    copied.measure(1, 1)

    def read(circuit, noise, observables):
        backend = qrc.FusedBackend(noise_model=noise)
        return features(backend, qrc.circuit_model(circuit), [np.pi / 2], observables)[0]

    expected = (np.kron([0.9, 0.1], [0.9, 0.1]) + np.kron([0.3, 0.7], [0.3, 0.7])) / 2
    np.testing.assert_allclose(read(twice, readout, "probabilities"), expected, atol=1e-12)
    np.testing.assert_allclose(read(copied, readout, "outcomes"), [0.2, 0.2], atol=1e-12)
    np.testing.assert_allclose(read(twice, decay, "outcomes"), [0.2, 0.36], atol=1e-12)
    for circuit, noise in [(copied, readout), (twice, decay)]:
        with pytest.raises(ValueError, match="Read 'outcomes'"):
            read(circuit, noise, "probabilities")


def test_a_noise_model_that_would_do_nothing_is_refused():
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.1, 3), "ccx")
    with pytest.raises(ValueError, match="errors only on ccx"):
        qrc.FusedBackend(1, noise_model=noise).compile(MODEL)


def test_a_noisy_collective_jump_is_not_multiplied_out():
    jump = SparsePauliOp(["IIX", "IIY", "IXI", "IYI", "XII", "YII"], [0.3, 0.3j] * 3)
    model = qrc.ising_model(COUPLINGS, damping_rate=0, jumps=[jump])
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(1e-4, 2), "cx")
    fused, aer = (
        features(kind(1, noise_model=noise), model, INPUTS[:1])
        for kind in (qrc.FusedBackend, qrc.DensityMatrixBackend)
    )
    np.testing.assert_allclose(fused, aer, atol=1e-9)
