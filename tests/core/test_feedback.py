"""Feedback from expectations and pure steps, against plain loops over ``quantum_info``."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import DensityMatrix, SparsePauliOp, Statevector, random_unitary

import qrc_circuits as qrc
from qrc_circuits.analysis.contraction import contraction
from qrc_circuits.analysis.echo import echo_state
from qrc_circuits.execution import VectorState

INPUTS = np.random.default_rng(0).random(8)
FEEDBACK = {"a": "ZI", "z": {"IX": 0.5, "YZ": -1.0}}


def step():
    a, s, z = map(Parameter, "asz")
    circuit = QuantumCircuit(2)
    circuit.reset(0)
    circuit.ry(2 * s + 0.7 * a, 0)
    circuit.rxx(0.9 + z**2, 0, 1)
    circuit.cry(1.3, 0, 1)
    circuit.rx(a - 0.4, 1)
    return circuit


def model_with_feedback():
    return qrc.circuit_model(step()).with_feedback(FEEDBACK)


def expectations(state, observables):
    sums = ({own: 1.0} if isinstance(own, str) else own for own in observables)
    return [state.expectation_value(SparsePauliOp.from_list(s.items())).real for s in sums]


@pytest.mark.parametrize(
    "backend", [qrc.ExactBackend(), qrc.FusedBackend(), qrc.DensityMatrixBackend()]
)
def test_feedback_matches_a_plain_loop_whole_and_split(backend):
    state, (a, z), expected = DensityMatrix.from_label("00"), (0, 0), []
    for s in INPUTS:
        state = state.evolve(step().assign_parameters([a, s, z]))
        a, z = expectations(state, FEEDBACK.values())
        expected.append(expectations(state, ["XY", "ZI"]))
    runner = backend.compile(model_with_feedback(), ["XY", "ZI"])
    assert runner.model.input_names == ("s",)
    np.testing.assert_allclose(runner.run(INPUTS).features, expected, atol=1e-10)
    rest = runner.run(INPUTS[3:], runner.run(INPUTS[:3]).state)
    np.testing.assert_allclose(rest.features, expected[3:], atol=1e-10)
    np.testing.assert_allclose(runner.density_matrices(INPUTS)[-1], state.data, atol=1e-10)


@pytest.mark.parametrize("options", [{}, {"device": "fake_manila"}])
def test_with_shots_the_noisy_estimate_is_fed_back(options):
    model = qrc.circuit_model(step()).with_feedback({"a": "ZI", "z": "IZ"})
    runner = qrc.FusedBackend(shots=50, seed=0, **options).compile(model, ["ZI", "IZ"])
    whole = runner.run(INPUTS)
    rest = runner.run(INPUTS[3:], runner.run(INPUTS[:3]).state)
    np.testing.assert_array_equal(rest.features, whole.features[3:])
    fed = np.vstack([[0, 0], whole.features[:-1]])
    opened = qrc.FusedBackend(**options).compile(model.open_loop, ["ZI", "IZ"])
    end = opened.run(np.column_stack([fed[:, 0], INPUTS, fed[:, 1]])).state
    np.testing.assert_allclose(whole.state.data, end.data, atol=1e-10)


@pytest.mark.parametrize("reads", [[], [qrc.Read()]])
def test_feedback_comes_from_the_same_place_when_outcomes_are_read(reads):
    stages = [qrc.Gates(step()), *reads, qrc.Measure(1, "Z", 0.6), qrc.Measure(0, reset=True)]
    model = qrc.ReservoirModel.from_stages(2, stages).with_feedback({"a": "XI", "z": "IZ"})
    paulis, outcomes = (
        qrc.ExactBackend().compile(model, own).run(INPUTS) for own in (["ZI"], "outcomes")
    )
    np.testing.assert_allclose(outcomes.features[:, :1], 0.6 * paulis.features, atol=1e-10)
    np.testing.assert_allclose(outcomes.state.data, paulis.state.data, atol=1e-10)


def test_the_tolerance_holds_for_the_closed_loop():
    drift, drives = {"XX": 0.8, "ZI": 0.5, "IZ": 0.3}, [{"YI": 0.5}, {"IX": 1.0}]
    model = qrc.ReservoirModel(drift, drives, 1.5, 0.4).with_feedback({"s[0]": "IZ"})
    inputs = np.random.default_rng(1).random(150)
    exact, fused = (
        backend.compile(model).run(inputs).features[50:]
        for backend in (qrc.ExactBackend(), qrc.FusedBackend())
    )
    assert 0 < np.mean((fused - exact) ** 2) < 0.01**2 * exact.var(axis=0).mean()


def test_feedback_is_saved_with_a_model_and_with_a_forecaster(tmp_path):
    plain = qrc.circuit_model(step())
    model = plain.with_feedback(FEEDBACK)
    qrc.save_model(model, tmp_path / "model.json")
    assert qrc.load_model(tmp_path / "model.json") == model != model.open_loop
    assert model.open_loop == plain
    assert model.with_memory(qrc.AncillaMemory()).feedback == model.feedback
    series = [0.3]
    while len(series) < 150:
        series.append(3.9 * series[-1] * (1 - series[-1]))
    forecaster = qrc.ReservoirForecaster(model=model, horizon=2, random_state=0).fit(series)
    forecaster.save(tmp_path / "forecaster.qrc")
    loaded = qrc.ReservoirForecaster.load(tmp_path / "forecaster.qrc")
    assert any(loaded.live_.states[0][0].feedback)
    np.testing.assert_array_equal(loaded.forecast(), forecaster.forecast())


def with_gain(rng, gain):
    circuit = QuantumCircuit(1)
    circuit.reset(0)
    circuit.ry(rng.uniform(1, 1.2) + 0.2 * Parameter("s") + gain * Parameter("a"), 0)
    return qrc.circuit_model(circuit).with_feedback({"a": "Z"})


def test_a_sweep_over_the_gain_finds_memory_only_with_feedback(tmp_path):
    settings = {"model": with_gain, "observables": "z", "max_delay": 1, "train": 200, "test": 200}
    study = {"task": "memory", "realizations": 1, "settings": settings, "grid": {"gain": [0, 0.7]}}
    rows = qrc.run_sweep(study, tmp_path, jobs=1).query("delay == 1").set_index("gain")
    assert rows.capacity[0] < 0.05 < 0.15 < rows.capacity[0.7]


def test_the_echo_check_sees_a_loop_that_never_forgets():
    def model(gain):
        circuit = QuantumCircuit(1)
        circuit.reset(0)
        circuit.ry(0.3 * Parameter("s") + gain * Parameter("a"), 0)
        return qrc.circuit_model(circuit).with_feedback({"a": "Z"})

    assert echo_state(model(0.5), seed=0, max_steps=200).sufficient
    assert not echo_state(model(20), seed=0, max_steps=200).sufficient
    with pytest.raises(ValueError, match="channel"):
        contraction(model(0.5))


def test_bad_feedback_is_refused():
    with pytest.raises(ValueError, match=r"none called 'b'.*\['a', 's', 'z'\]"):
        qrc.circuit_model(step()).with_feedback({"b": "ZI"})
    with pytest.raises(ValueError, match="ZZZ"):
        qrc.circuit_model(step()).with_feedback({"a": "ZZZ"})
    stages = [qrc.Write(0), qrc.Write(1, channel=1)]
    model = qrc.ReservoirModel.from_stages(2, stages).with_feedback({"s[1]": "IZ"})
    with pytest.raises(ValueError, match=r"fed back to s\[1\].*outside \[0, 1\]"):
        qrc.ExactBackend().compile(model).run([0.9, 0.9])
    with pytest.raises(ValueError, match="cannot stream"):
        qrc.FusedBackend(protocol="stream").compile(model)


def pure_gates(seed, n):
    rng, (a, s), circuit = np.random.default_rng(seed), map(Parameter, "as"), QuantumCircuit(n)
    circuit.h(range(n))
    for name in rng.permutation(["rx", "ry", "p", "rxx", "ryy", "rzx", "cp", "cry"] * 3):
        angle = [1.1, 2 * s - a, (s + a) ** 2][rng.integers(3)]
        getattr(circuit, name)(angle, *rng.permutation(n)[: 1 + (name not in "rx ry p")].tolist())
    circuit.unitary(random_unitary(8, seed=seed), [4, 0, 2])
    circuit.ccx(5, 1, 3)
    circuit.rz(s, 2)
    return circuit


@pytest.mark.parametrize(
    ("backend", "n"), [(qrc.ExactBackend(), 7), (qrc.FusedBackend(), 7), (qrc.FusedBackend(), 16)]
)
def test_a_pure_step_is_a_state_vector(backend, n):
    gates, circuit = pure_gates(n, n), QuantumCircuit(n)
    circuit.reset(range(n))
    labels = [label.rjust(n, "I") for label in ("X", "YIZ", "XXIYX", "ZIIIIXI")]
    model = qrc.circuit_model(circuit.compose(gates)).with_feedback({"a": labels[0]})
    a, expected = 0, []
    for s in INPUTS[:3]:
        state = Statevector(gates.assign_parameters([a, s]))
        expected.append(expectations(state, labels))
        a = expected[-1][0]
    result = backend.compile(model, labels).run(INPUTS[:3])
    assert np.abs(expected).max() > 0.05
    np.testing.assert_allclose(result.features, expected, atol=1e-10)
    assert Statevector(result.state.data @ [1, 1j]).equiv(state)


def test_a_pure_window_with_reads_agrees_with_aer_and_trades_states_with_it():
    evolve = qrc.Evolve({"IIIIIXX": 0.7, "XIIIIYI": 0.4}, [{"IIIIIIY": 1.0}])
    stages = [qrc.Write(range(7)), evolve, qrc.Read(), qrc.PartialSwap([0, 5], 0.4), qrc.Read()]
    model, labels = qrc.ReservoirModel.from_stages(7, stages), ["IIIIIIZ", "XIIIIYI", "IXIIIII"]
    fused, aer = (
        kind(1).compile(model, labels) for kind in (qrc.FusedBackend, qrc.DensityMatrixBackend)
    )
    dense = aer.run(INPUTS[:2], fused.run(INPUTS[:1]).state)
    pure = fused.run(INPUTS[:2], dense.state)
    assert isinstance(pure.state, VectorState)
    assert pure.state.steps == 5
    np.testing.assert_allclose(pure.features, dense.features, atol=1e-10)
    np.testing.assert_allclose(
        pure.state.density_matrix(), dense.state.density_matrix(), atol=1e-10
    )
    for spoiled in (
        [qrc.Write(range(6)), evolve],
        [*stages, qrc.Measure(0), evolve],
        [*stages, qrc.Measure(0), qrc.Measure(0, "X")],
        [*stages, qrc.Measure(0, reset=True)],
        [*stages, qrc.Write(0)],
    ):
        assert not qrc.ReservoirModel.from_stages(7, spoiled).is_pure
