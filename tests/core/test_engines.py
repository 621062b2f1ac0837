"""The outcomes that engines follow, against listing every outcome with qiskit.quantum_info."""

from collections import defaultdict

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import DensityMatrix, Kraus, random_unitary

import qrc_circuits as qrc
from qrc_circuits.backends.aer import AerEngine
from qrc_circuits.backends.engines.dense import DenseEngine
from qrc_circuits.backends.engines.steps import Step

MODEL = qrc.ising_model(np.zeros((2, 2)))
RECORDED = {2: np.array([[0.9, 0.3], [0.1, 0.7]]), 0: np.array([[1, 0.05], [0, 0.95]])}
INPUTS, LENGTHS = np.array([[0.3], [0.9], [0.1], [0.6], [0.5]]), np.array([3, 2])


def random_step(seed, is_tied):
    """Helper 2 is measured twice in one use. If it ``is_tied`` to an angle too, it must stay."""
    circuit, (value,) = QuantumCircuit(4, 3), ParameterVector("s", 1)
    circuit.reset([2, 3])
    circuit.ry(3 * value, 0)
    for number, pair in enumerate([(0, 1), (3, 0), (1, 2)]):
        circuit.unitary(random_unitary(4, seed + number), pair)
    circuit.measure([2, 3], [2, 1])
    if is_tied:
        circuit.rx(2 * value, 1)
    circuit.unitary(random_unitary(4, seed + 3), (2, 1))
    circuit.measure(2, 0)
    return Step(MODEL, circuit, RECORDED)


def histories(step, inputs):
    """The chance of each list of reported bits, as (step, bit)."""
    branches = {(): DensityMatrix.from_int(0, 16)}
    for value in inputs:
        for op in step.circuit.assign_parameters(value):
            qubits = [step.circuit.find_bit(qubit).index for qubit in op.qubits]
            if op.name != "measure":
                branches = {k: state.evolve(op.operation, qubits) for k, state in branches.items()}
                continue
            bit, split = step.circuit.find_bit(op.clbits[0]).index, defaultdict(list)
            for bits, state in branches.items():
                for reported, chances in enumerate(RECORDED.get(bit, [[1, 1]])):
                    kraus = Kraus(
                        list(np.sqrt(chances)[:, None, None] * np.eye(2)[:, None] * np.eye(2))
                    )
                    split[bits + (reported,) * (bit in RECORDED)] = state.evolve(kraus, qubits)
            branches = split
    bits = np.reshape(list(branches), (len(branches), -1, 2))
    return bits, np.array([state.trace().real for state in branches.values()])


CASES = pytest.mark.parametrize(("seed", "is_tied"), [(0, False), (10, True)])
ENGINES = pytest.mark.parametrize("engine", [DenseEngine, AerEngine])


@CASES
def test_a_helper_stays_only_if_it_must(seed, is_tied):
    assert random_step(seed, is_tied).n_qubits == 2 + is_tied


@CASES
@ENGINES
def test_the_means_of_products_of_outcomes(engine, seed, is_tied):
    step, factors = (
        random_step(seed, is_tied),
        np.random.default_rng(seed).normal(size=(9, 2, 2, 2)),
    )
    expected = []
    for inputs in (INPUTS[:3], INPUTS[3:]):
        bits, chances = histories(step, inputs)
        for time in range(len(inputs)):
            lags = range(min(time + 1, 2))
            values = [factors[:, lag, k, bits[:, time - lag, k]] for lag in lags for k in (0, 1)]
            expected.append(np.prod(values, axis=0) @ chances)
    found = engine(step, ["II"]).outcome_means(INPUTS, LENGTHS, factors)
    np.testing.assert_allclose(found, expected, atol=1e-9)


@CASES
def test_whole_shots_have_the_joint_chances_of_their_histories(seed, is_tied):
    step, shots = random_step(seed, is_tied), 5001
    draws = np.random.default_rng(seed).random((5, 2, shots), np.float32)
    found = DenseEngine(step, ["II"]).sample(INPUTS, LENGTHS, draws)
    for own in (slice(3), slice(3, 5)):
        bits, chances = histories(step, INPUTS[own])
        counts = (found[own] == bits[..., None]).all(axis=(1, 2)).sum(axis=1)
        chi_square, freedom = (
            np.sum((counts - shots * chances) ** 2 / (shots * chances)),
            len(bits) - 1,
        )
        assert chi_square < freedom + 4.5 * np.sqrt(2 * freedom)
