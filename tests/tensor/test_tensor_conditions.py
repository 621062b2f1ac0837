"""Conditions, short loops and wide gates, for which a network merges qubits into one site."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit_aer import AerSimulator
from tensor_cases import edges_of, kicked

import qrc_circuits as qrc
from qrc_circuits.backends.accuracy import Deviation

Tensor = qrc.TensorNetworkBackend
INPUTS = np.random.default_rng(2).random(40)


def steered_chain(n, seed=0):
    """Every third qubit is measured. Its last bit turns a neighbour, and its new one a pair."""
    rng, s, ports = np.random.default_rng(seed), Parameter("s"), range(0, n - 2, 3)
    circuit = QuantumCircuit(n, len(ports))
    for bit, port in enumerate(ports):
        with circuit.if_test((bit, 1)):
            circuit.ry(rng.uniform(0.5, 1.5), port + 1)
        circuit.ry(rng.uniform(1, 3) * s, port)
    for first in [*range(0, n - 1, 2), *range(1, n - 1, 2)]:
        circuit.rxx(angle := rng.uniform(0.5, 1), first, first + 1)
        circuit.ryy(angle, first, first + 1)
    circuit.measure(ports, range(len(ports)))
    circuit.reset(ports)
    for bit, port in enumerate(ports):
        with circuit.if_test((bit, 0)):
            circuit.rzx(rng.uniform(0.5, 1) + s, port + 1, port + 2)
    return circuit


def test_conditions_between_neighbours_converge_to_the_exact_backend():
    model = qrc.circuit_model(steered_chain(7))  # with its two bits, too large for one site
    exact = qrc.ExactBackend().compile(model, "neighbours").run(INPUTS).features
    runner = Tensor(tolerance=0.02).compile(model, "neighbours")
    error = Deviation.between(runner.run(INPUTS).features, exact).relative
    assert 0 < error / 2 < runner.estimated_error < 2 * error < 0.04


def test_a_wide_chain_with_conditions_matches_aer_shot_by_shot():
    step, shots = steered_chain(18), 400
    found = Tensor(bond=8).compile(qrc.circuit_model(step), "outcomes").run(INPUTS[:2]).features
    circuit = step.assign_parameters(INPUTS[:1]).compose(step.assign_parameters(INPUTS[1:2]))
    simulator = AerSimulator(method="matrix_product_state", seed_simulator=0)
    memory = simulator.run(circuit.decompose("rzx"), shots=shots, memory=True).result().get_memory()
    signs = 1 - 2 * np.array([list(map(int, shot[::-1])) for shot in memory])
    assert found[1] == pytest.approx(signs.mean(axis=0), abs=4 / np.sqrt(shots))


@pytest.mark.parametrize("graph", ["ring", "all"])
def test_a_small_model_with_short_loops_is_exact(graph):
    toffoli = QuantumCircuit(5)
    toffoli.ccx(3, 0, 2)
    model = kicked(5, edges_of(graph, 5))
    model = model.with_stages([*model.stages, qrc.Gates(toffoli)])
    exact = qrc.ExactBackend().compile(model, "all").run(INPUTS[:5]).features
    found = Tensor().compile(model, "all").run(INPUTS[:5]).features
    assert found == pytest.approx(exact, abs=1e-9)
