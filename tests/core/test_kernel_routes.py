"""Each quick route of the kernel, against plain matrices or against Aer."""

import pickle

import numpy as np
import pytest
from core_cases import COUPLINGS, MEMORIES, features
from qiskit.quantum_info import Pauli, SparsePauliOp
from scipy.linalg import expm

import qrc_circuits as qrc
from qrc_circuits.backends import aer
from qrc_circuits.backends.kernel import routine, threads
from qrc_circuits.backends.kernel.parts import LocalMap
from qrc_circuits.backends.kernel.stepping import Kernel

INPUTS = np.array([0.2, 0.9, 0.0, 1.0, 0.6])


@pytest.mark.parametrize(("n", "observables"), [(4, "z"), (5, "z"), (5, "two-body")])
def test_virtual_nodes_of_a_closed_system_against_plain_matrices(n, observables):
    drift = SparsePauliOp.from_list(qrc.ising_model(qrc.random_couplings(n, seed=n)).drift)
    node = [qrc.Evolve(drift, dt=0.3), qrc.Read()]
    model = qrc.ReservoirModel.from_stages(n, [qrc.Write([0]), *node * 3])
    paulis = [Pauli(label).to_matrix() for label in qrc.pauli_observables(n, observables)]
    unitary, state, expected = expm(-0.3j * drift.to_matrix()), np.diag(np.eye(2**n)[0]), []
    for value in INPUTS:
        written = np.sqrt([1 - value, value])
        state = np.kron(state[::2, ::2] + state[1::2, 1::2], np.outer(written, written))
        for _ in range(3):
            state = unitary @ state @ unitary.conj().T
            expected += [np.trace(state @ pauli).real for pauli in paulis]
    exact = features(qrc.ExactBackend(), model, INPUTS, observables)
    np.testing.assert_allclose(exact.ravel(), expected, atol=1e-12)
    fused = features(qrc.FusedBackend(16, order=4), model, INPUTS, observables)
    np.testing.assert_allclose(fused.ravel(), expected, atol=1e-7)


@pytest.mark.parametrize("axis", "XYZ")
def test_a_dense_layer_of_couplings_along_any_axis_equals_aer(axis):
    rng, n = np.random.default_rng(ord(axis)), 5
    pairs = [(axis * 2, [i, j], rng.normal()) for i in range(n) for j in range(i)]
    fields = [(letter, [q], rng.normal()) for q in range(n) for letter in "XY"]
    drive = SparsePauliOp.from_sparse_list([("Y", [1], 1.0)], n)
    model = qrc.ReservoirModel(SparsePauliOp.from_sparse_list(pairs + fields, n), drive)
    fused, on_aer = (
        features(b(1), model, INPUTS) for b in (qrc.FusedBackend, qrc.DensityMatrixBackend)
    )
    np.testing.assert_allclose(fused, on_aer, atol=1e-12)


@pytest.mark.parametrize(("n", "kind"), [(9, "residual"), (5, "damping")])
def test_threads_change_nothing_and_a_large_circuit_is_right(n, kind, monkeypatch):
    model = qrc.ising_model(qrc.random_couplings(n, seed=1), dt=0.05, memory=MEMORIES[kind])
    runners = [kind.compile(model) for kind in (qrc.FusedBackend(2, order=4), qrc.ExactBackend())]
    results = []
    for count in (1, 3):
        monkeypatch.setattr(routine, "allowed_threads", lambda count=count: count)
        results.append([runner.run(INPUTS[:2]).features for runner in runners])
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(*results[0], atol=2e-6)


@pytest.mark.parametrize("wrong", [False, True])
def test_aer_in_stretches_equals_aer_in_one_even_if_the_prediction_is_wrong(wrong, monkeypatch):
    model, inputs = (
        qrc.ising_model(COUPLINGS[:2, :2], memory=MEMORIES["damping"]),
        np.tile(INPUTS, 5),
    )
    runner = qrc.DensityMatrixBackend(1).compile(model)
    monkeypatch.setattr(aer, "allowed_threads", lambda: 1)
    expected = runner.run(inputs).features
    monkeypatch.setattr(aer, "allowed_threads", lambda: 3)
    if wrong:
        runner.engine._dense = qrc.FusedBackend(2).compile(model).engine
    np.testing.assert_allclose(runner.run(inputs).features, expected, atol=1e-12)


def test_any_order_of_routes_equals_one_step_at_a_time():
    first = qrc.Evolve({"IXX": 0.7, "ZZI": 0.4}, [{"IIY": 1.0}], jumps=[{"IIX": 0.2, "IIY": 0.2j}])
    second = qrc.Evolve({"XXI": 0.3}, [{"ZIZ": 0.1}], dt=0.3, jumps=[{"ZII": 0.3}])
    model = qrc.ReservoirModel.from_stages(3, [first, qrc.Read(), second], MEMORIES["damping"])
    # Both series, the direct route and dense exponentials, within and across batches of sums.
    inputs = np.tile([0.2, -1.5, 3.0, 0.9, 0.5, 0.1, 12.0, 5e3, 0.7, 0.4, 2.0], 2)
    runner, state, expected = qrc.ExactBackend().compile(model), None, []
    for value in inputs:
        result = runner.run([value], state)
        state = result.state
        expected.append(result.features[0])
    np.testing.assert_array_equal(runner.run(inputs).features, expected)


def test_one_reservoir_with_several_memories_is_fitted_once(monkeypatch):
    fits, fit = [], routine.fit_series
    monkeypatch.setattr(routine, "fit_series", lambda *given: fits.append(given) or fit(*given))
    for strength in (0.2, 0.5):
        model = qrc.ising_model(COUPLINGS, dt=0.4321, memory=qrc.AncillaMemory(strength=strength))
        qrc.ExactBackend().compile(model).run(INPUTS)
    assert len(fits) == 1


def test_a_step_that_loses_trace_is_noticed():
    leak = LocalMap((0,), 0.999 * np.eye(4)[None])
    kernel = Kernel([leak], 1, 1, 1, qrc.Mix(1, 1), np.array([3]))
    with pytest.raises(RuntimeError, match=r"trace by 0\.001"):
        kernel.advance(np.array([[[1.0, 0, 0, 1]]]), np.zeros((1, 1)), np.array([1]))


def test_aers_own_blas_does_not_hold_us_to_one_thread(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 4)
    for counts, expected in [([8, 1], 4), ([2, 1], 2), ([1, 1], 1), ([], 4)]:
        pools = [{"user_api": "blas", "num_threads": count} for count in counts]
        monkeypatch.setattr(threads, "threadpool_info", lambda pools=pools: pools)
        assert threads.allowed_threads() == expected


@pytest.mark.parametrize("backend", [qrc.ExactBackend(shots=9, seed=1), qrc.FusedBackend(12)])
def test_a_runner_can_be_sent_to_another_process(backend):
    runner = backend.compile(qrc.ising_model(COUPLINGS, memory=MEMORIES["damping"]))
    sent = pickle.loads(pickle.dumps(runner))
    np.testing.assert_array_equal(sent.run(3 * INPUTS).features, runner.run(3 * INPUTS).features)
