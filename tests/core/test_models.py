import json
import pickle
import tracemalloc

import numpy as np
import pytest
from core_cases import COUPLINGS, MEMORIES
from qiskit.quantum_info import SparsePauliOp

import qrc_circuits as qrc


def test_the_hamiltonian_is_equation_10():
    expected = SparsePauliOp.from_sparse_list(
        [("XX", [0, 1], 0.7), ("XX", [0, 2], -0.4), ("XX", [1, 2], 0.2)]
        + [("Z", [q], 0.8) for q in range(3)]
        + [("X", [q], 0.8 * 1.25) for q in range(3)],
        3,
    )
    assert qrc.ising_model(COUPLINGS, field=0.8).hamiltonian(0.25).equiv(expected)
    assert qrc.ising_model(np.triu(COUPLINGS)) == qrc.ising_model(COUPLINGS)


@pytest.mark.parametrize("kind", MEMORIES)
def test_a_model_is_immutable_data(kind):
    drift = SparsePauliOp(["ZX", "YI", "ZX"], [0.5, 1.0, 0.25])
    model = qrc.ReservoirModel(drift, SparsePauliOp("IX"), memory=MEMORIES[kind])
    drift.coeffs[1] = 9
    assert dict(model.drift) == {"YI": 1.0, "ZX": 0.75}
    assert qrc.ReservoirModel.from_dict(json.loads(json.dumps(model.to_dict()))) == model
    assert hash(pickle.loads(pickle.dumps(model))) == hash(model)
    with pytest.raises(AttributeError):
        model.dt = 2.0


@pytest.mark.parametrize(
    ("graph", "edges"),
    [
        ("chain", [[0, 1], [1, 2], [2, 3]]),
        ("ring", [[0, 1], [0, 3], [1, 2], [2, 3]]),
        ("star", [[0, 1], [0, 2], [0, 3]]),
        ([(3, 1)], [[1, 3]]),
    ],
)
def test_coupling_graphs(graph, edges):
    assert np.argwhere(np.triu(qrc.random_couplings(4, graph=graph, seed=0))).tolist() == edges


def test_observable_sets():
    sizes = [len(set(qrc.pauli_observables(4, name))) for name in ("z", "two-body", "all")]
    assert sizes == [4, 66, 255]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: qrc.AncillaMemory(strength=1.2), "Ω.*between 0 and 1"),
        (lambda: qrc.AncillaMemory(channel="thermal"), "channel must be one of"),
        (lambda: qrc.ResidualMemory(weight=np.nan), "λ"),
        (lambda: qrc.ResidualMemory(delay=2.5), "delay must be a whole number"),
        (lambda: qrc.ising_model([[0, 1], [2, 0]]), "symmetric or upper-triangular"),
        (lambda: qrc.ising_model([[0, 0], [2, 0]]), "symmetric or upper-triangular"),
        (lambda: qrc.ising_model([0, 1]), "square"),
        (lambda: qrc.ising_model(COUPLINGS, dt=0), "dt"),
        (lambda: qrc.ising_model(COUPLINGS, damping_rate=-1), "γ"),
        (lambda: qrc.ReservoirModel({"X": 1j}, {"Z": 1}), "not Hermitian"),
        (lambda: qrc.ReservoirModel({"XX": 1}, {"Z": 1}), "length 1"),
        (lambda: qrc.random_couplings(3, graph=[(0, 3)]), "from 0 to 2"),
        (lambda: qrc.pauli_observables(2, ["ZQ"]), "letters I, X, Y and Z"),
        (lambda: qrc.FusedBackend(0), "trotter_steps"),
        (lambda: qrc.ExactBackend(shots=0), "shots"),
    ],
)
def test_bad_settings_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize(
    ("inputs", "state", "message"),
    [
        ([1e300], None, "double precision"),
        ([0.5], np.eye(8), "trace 1"),
        ([0.5], np.eye(4) / 4, "dimension 8"),
    ],
)
def test_bad_runs_are_named(inputs, state, message):
    with pytest.raises(ValueError, match=message):
        qrc.ExactBackend().compile(qrc.ising_model(COUPLINGS)).run(inputs, state)


@pytest.mark.parametrize("kind", [qrc.ExactBackend, qrc.FusedBackend, qrc.DensityMatrixBackend])
def test_a_model_too_large_is_refused_before_allocating(kind):
    model = qrc.ising_model(qrc.random_couplings(10, seed=0), memory=qrc.AncillaMemory())
    tracemalloc.start()
    with pytest.raises(MemoryError, match=r"20 qubits needs about [\d,.]+ GB"):
        kind().compile(model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


def test_memory_grows_only_by_the_returned_features():
    runner = qrc.FusedBackend().compile(
        qrc.ising_model(COUPLINGS[:2, :2], memory=MEMORIES["damping"])
    )
    runner.run([0.5])
    extras = []
    for inputs in (np.full(10_000, 0.3), np.full(100_000, 0.3)):
        tracemalloc.start()
        result = runner.run(inputs)
        extras.append(tracemalloc.get_traced_memory()[1] - 2 * result.features.nbytes)
        tracemalloc.stop()
    assert extras[1] < extras[0] + 1e5
