"""Outcomes on a tensor network, against the dense engine, which lists every Pauli."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

import qrc_circuits as qrc
from qrc_circuits.backends.accuracy import Deviation
from qrc_circuits.backends.engines.dense import DENSE
from qrc_circuits.backends.engines.steps import Step
from qrc_circuits.backends.tensor.bonds import NetworkSimulator
from qrc_circuits.backends.tensor_network import TensorNetworkBackend
from qrc_circuits.circuits.step import step_circuit

INPUTS, LENGTHS = np.random.default_rng(0).random((9, 1)), np.array([3, 6])
WEAK, MISREADING = qrc.Measure(1, "X", 0.5), np.array([[0.97, 0.08], [0.03, 0.92]])


def measured(n, edges, driven):
    """Some qubits are driven, measured and reset, and qubit 1 is measured weakly in between."""
    rng, circuit, s = np.random.default_rng(1), QuantumCircuit(n), Parameter("s")
    for qubit in driven:
        circuit.rx(rng.uniform(1, 3) * s, qubit)
    swaps = [qrc.PartialSwap(edge, rng.uniform(0.4, 0.9)) for edge in edges]
    stages = [qrc.Gates(circuit), *swaps[:2], WEAK, *swaps[2:]]
    return qrc.ReservoirModel.from_stages(
        n, [*stages, qrc.Read(), qrc.Measure(driven, "Y", reset=True)]
    )


@pytest.fixture(scope="module")
def step():
    model = measured(6, [(0, 1), (1, 2), (1, 3), (3, 4), (4, 5)], [0, 3, 5])
    return Step(model, step_circuit(model, 1), dict.fromkeys([2, 0, 3, 1], MISREADING))


def test_means_of_products_of_outcomes(step):
    factors = np.random.default_rng(2).normal(size=(5, 2, 4, 2))
    factors[:, :, 1] = factors[1:, 1, 2] = 1
    exact = DENSE.engine(step, []).outcome_means(INPUTS, LENGTHS, factors)
    engine = NetworkSimulator(bond=32).engine(step, ["I"])
    assert engine.outcome_means(INPUTS, LENGTHS, factors) == pytest.approx(exact, abs=5e-3)


def test_the_same_draws_give_the_same_shots():
    # Both engines draw these qubits in this order, so each chance must agree given all before it.
    model = measured(5, [(0, 1), (1, 2), (1, 3), (3, 4)], [0, 4, 2])
    model = model.with_stages([stage for stage in model.stages if stage != WEAK])
    step = Step(model, step_circuit(model, 1), dict.fromkeys(range(3), MISREADING))
    draws = np.random.default_rng(3).random((9, 3, 100), np.float32)
    exact = DENSE.engine(step, []).sample(INPUTS, LENGTHS, draws)
    found = NetworkSimulator(bond=16).engine(step, ["I"]).sample(INPUTS, LENGTHS, draws)
    assert np.array_equal(found, exact)
    independent = draws > 1 - exact.mean(axis=2, keepdims=True)
    assert (independent == exact).all(axis=(0, 1)).mean() < 0.5


@pytest.mark.parametrize("protocol", ["stream", "replay"])
def test_a_twin_is_that_of_the_dense_engine(protocol):
    model = measured(5, [(0, 1), (1, 2), (2, 3), (3, 4)], [0, 2, 4])
    model = model.with_stages([stage for stage in model.stages if stage != WEAK])
    options = {"device": "fake_kingston", "protocol": protocol}
    inputs, read = np.random.default_rng(4).random(40), ["IIIIY", "IIYII", "YIYII"]
    dense = qrc.FusedBackend(**options).compile(model, read).run(inputs).features
    runner = TensorNetworkBackend(**options).compile(model, read)
    first = runner.run(inputs[:25])
    found = np.r_[first.features, runner.run(inputs[25:], first.state).features]
    assert np.sqrt(np.mean((found - dense) ** 2)) < 0.01 * np.sqrt(dense.var(axis=0).mean())


@pytest.mark.parametrize("protocol", ["stream", "replay"])
def test_a_twin_chooses_its_bond_on_the_inputs_that_it_is_given(protocol):
    model = measured(6, [(0, 1), (2, 3), (4, 5), (1, 2), (3, 4)], [0, 2, 5])
    model = model.with_stages([stage for stage in model.stages if stage != WEAK])
    options = {"device": "fake_kingston", "protocol": protocol}
    narrow, read = 0.9 + 0.02 * np.random.default_rng(4).random(80), ["IIIIIY", "IIIYIY", "YIIYII"]
    dense = qrc.FusedBackend(**options).compile(model, read).run(narrow).features
    runner = TensorNetworkBackend(**options).compile(model, read)
    error = Deviation.between(runner.run(narrow).features, dense).relative
    assert error / 2 < runner.estimated_error < min(2 * error, 0.01)
    rough = TensorNetworkBackend(bond=4, **options).compile(model, read).run(narrow).features
    assert Deviation.between(rough, dense).relative > 0.02
