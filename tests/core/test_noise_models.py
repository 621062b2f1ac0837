"""A user's noise model on both circuit simulators, against Aer applying it by itself."""

import numpy as np
import pytest
from core_cases import COUPLINGS, MEMORIES, features
from qiskit.quantum_info import Pauli, SparsePauliOp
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


@pytest.mark.parametrize("kind", [qrc.FusedBackend, qrc.DensityMatrixBackend])
@pytest.mark.parametrize(
    "gates", [("rx", ["rxx", "ryy"]), ("sx", ["cx"]), ("u3", ["cx"]), ("r", ["cz"])]
)
def test_the_errors_are_those_that_aer_applies_to_the_circuit_in_use(kind, gates):
    noise = noise_on(*gates)
    runner = kind(2, noise_model=noise).compile(MODEL)
    circuit = runner.circuit.copy_empty_like()
    for value in INPUTS:
        circuit.compose(runner.circuit.assign_parameters([value]), inplace=True)
    circuit.save_density_matrix([0, 1])
    result = AerSimulator(method="density_matrix", noise_model=noise).run(circuit).result()
    state = result.data()["density_matrix"]
    expected = [state.expectation_value(Pauli(label)).real for label in runner.observables]
    np.testing.assert_allclose(runner.run(INPUTS).features[-1], expected, atol=1e-10)
    assert np.abs(features(kind(2), MODEL, INPUTS)[-1] - expected).max() > 0.05


def test_readout_errors_act_on_the_features():
    noise = NoiseModel()
    noise.add_readout_error([[0.9, 0.1], [0.3, 0.7]], [1])
    labels = ["IX", "ZI", "ZX"]
    x, z, both = features(qrc.FusedBackend(2), MODEL, INPUTS, labels).T
    found = features(qrc.FusedBackend(2, noise_model=noise), MODEL, INPUTS, labels).T
    np.testing.assert_allclose(found, [x, 0.6 * z + 0.2, 0.6 * both + 0.2 * x], atol=1e-12)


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
