"""The helpers for matrices and Paulis, against Qiskit's quantum_info."""

from itertools import product

import numpy as np
import pytest
from qiskit import quantum_info as qi

import qrc_circuits as qrc
from qrc_circuits.physics.operators import apply_gate, local_matrix
from qrc_circuits.physics.pauli_basis import to_density_matrix, to_pauli_vector, transfer_matrix


@pytest.mark.parametrize("n", [1, 2, 3])
def test_a_vector_holds_each_paulis_expectation(n):
    states = [qi.random_density_matrix(2**n, seed=seed) for seed in range(2)]
    paulis = [qi.Pauli("".join(letters)) for letters in product("IXYZ", repeat=n)]
    vectors = [[state.expectation_value(pauli).real for pauli in paulis] for state in states]
    np.testing.assert_allclose(to_pauli_vector(states), vectors, atol=1e-14)
    np.testing.assert_allclose(to_density_matrix(vectors), states, atol=1e-14)


def test_a_transfer_matrix_is_qiskits():
    channel = qi.Kraus(qi.random_quantum_channel(4, seed=0))
    np.testing.assert_allclose(transfer_matrix(channel.data), qi.PTM(channel).data, atol=1e-14)


@pytest.mark.parametrize("positions", [[1], [2, 0], [1, 3, 0]])
def test_a_gate_acts_on_its_positions(positions):
    gate, whole = qi.random_unitary(2 ** len(positions), seed=0), qi.random_unitary(16, seed=1)
    found = apply_gate(gate.data, whole.data[:, :5], positions)
    np.testing.assert_allclose(found, whole.compose(gate, positions).data[:, :5], atol=1e-14)


def test_a_local_matrix_has_its_first_qubit_lowest():
    expected = qi.SparsePauliOp(["YX", "IZ"], [0.5j, 2]).to_matrix()
    np.testing.assert_allclose(local_matrix((("XIY", 0.5j), ("ZII", 2)), [2, 0]), expected)


@pytest.mark.parametrize("shots", [None, 100])
def test_an_observable_that_is_listed_twice_has_two_columns(shots):
    runner = qrc.ExactBackend(shots=shots, seed=0).compile(qrc.ising_model([[0]]), ["X", "Z", "X"])
    first, other, again = runner.run([0.3, 0.9]).features.T
    np.testing.assert_array_equal(first, again)
    assert np.abs(first - other).min() > 0.01
