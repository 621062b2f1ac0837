"""``RuntimeBackend`` on this machine, against the density-matrix backend."""

from dataclasses import replace

import numpy as np
import pytest
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error

import qrc_circuits as qrc
from qrc_circuits.backends.engines.estimation import Estimator, Pooling
from qrc_circuits.backends.ibm.jobs import JobLimits
from qrc_circuits.backends.select import make_backend
from qrc_circuits.physics.observables import ObservableSet
from qrc_circuits.physics.taps import direct_taps

INPUTS = np.array([0.9, 0.1, 0.6, 0.0, 1.0, 0.35])
LABELS = ["IX", "YI", "IZ", "ZI", "XY", "YZ", "ZX"]


def two_qubits(memory=None, damping_rate=0.3, weights=(1, -0.4)):
    return qrc.ising_model(
        [[0, 0.8], [0, 0]], 0.6, 1.0, damping_rate, memory, input_weights=weights
    )


def one_qubit(memory=None, damping_rate=0.3):
    return qrc.ising_model([[0]], 0.9, 1.0, damping_rate, memory)


def z_scores(result, reference):
    return (result.features - reference.features) / result.std_errors


@pytest.mark.parametrize(
    ("memory", "options"),
    [
        (None, {}),
        (None, {"trotter_steps": 2, "twirling": "measure"}),
        (qrc.ResidualMemory(0.3, 2), {"draws": 64}),
        (qrc.AncillaMemory(-0.6, 0.4, "damping"), {}),
        (qrc.AncillaMemory(0.7, 0.5), {}),
        (qrc.AncillaMemory(0.7, 0.5), {"depolarizing": "paulis", "draws": 32}),
    ],
)
def test_a_noiseless_simulator_agrees_with_the_density_matrix(memory, options):
    model = two_qubits(memory)
    backend = qrc.RuntimeBackend(AerSimulator(), 8192, window=6, seed=5, **options)
    result = backend.compile(model, LABELS).run(INPUTS)
    reference = qrc.DensityMatrixBackend(backend.trotter_steps)
    scores = z_scores(result, reference.compile(model, LABELS).run(INPUTS))
    assert np.abs(scores).max() < 4
    assert 0.5 < np.sqrt(np.mean(scores**2)) < 1.5
    wrong = two_qubits(None if memory else qrc.ResidualMemory(0.5, 2))
    assert np.abs(z_scores(result, reference.compile(wrong, LABELS).run(INPUTS))).max() > 8


@pytest.mark.parametrize(
    ("memory", "options"),
    [(qrc.ResidualMemory(0.5, 3), {}), (qrc.AncillaMemory(1.0, 0.7), {"depolarizing": "paulis"})],
)
def test_standard_errors_include_the_sampled_paths_and_paulis(memory, options):
    model, inputs = one_qubit(memory, 1.5), np.random.default_rng(0).random(80)
    runner = qrc.RuntimeBackend(AerSimulator(), 2**15, 7, seed=1, **options).compile(model, ["X"])
    result, reference = runner.run(inputs), qrc.FusedBackend(1).compile(model, ["X"]).run(inputs)
    # Errors estimated from 16 draws give scores with an RMS a little over 1.
    assert 0.8 < np.sqrt(np.mean(z_scores(result, reference) ** 2)) < 1.4
    assert np.std(result.features - reference.features) > 2 / np.sqrt(2**15)


@pytest.mark.parametrize("twirling", [None, "measure"])
def test_channels_are_bound_by_name_and_an_idle_one_is_skipped(twirling):
    model = two_qubits(weights=[[1, 0.2], [0, 0], [-0.5, 1]])
    inputs = np.random.default_rng(1).random((4, 3))
    backend = qrc.RuntimeBackend(AerSimulator(), 4096, 4, 8, seed=2, twirling=twirling)
    result = backend.compile(model, ["XY", "ZI"]).run(inputs)
    reference = qrc.FusedBackend(8).compile(model, ["XY", "ZI"]).run(inputs)
    assert np.abs(z_scores(result, reference)).max() < 4


@pytest.mark.parametrize("memory", [None, qrc.ResidualMemory(0.4, 3)])
def test_a_split_run_replays_the_windows_of_a_whole_one(memory):
    runner = qrc.RuntimeBackend(AerSimulator(), 16, 3, seed=0).compile(one_qubit(memory), "z")
    inputs = np.random.default_rng(3).random(14)
    whole = runner.workload(inputs).windows
    first = runner.run(inputs[:2])
    second = runner.run(inputs[2:9], first.state)
    rest = runner.workload(inputs[9:], second.state).windows
    assert np.array_equal(rest.values, whole.values[9:])
    assert np.array_equal(rest.lengths, whole.lengths[9:])
    assert np.array_equal(runner.run(inputs[2:9], first.state).features, second.features)
    longer = replace(runner.backend, window=5).compile(runner.model, "z")
    with pytest.raises(ValueError, match="too few inputs"):
        longer.run(inputs, second.state)


def test_shot_noise_is_independent_across_time_points_and_bases():
    frozen = qrc.ReservoirModel({"Z": 1.0}, [{"Z": 1.0}], damping_rate=0)
    runner = qrc.RuntimeBackend(AerSimulator(), 100, 1, seed=0).compile(frozen, ["X", "Y"])
    features = runner.run(np.zeros(400)).features
    assert features.std(axis=0) == pytest.approx(0.1, rel=0.15)
    assert abs(np.corrcoef(features.T)[0, 1]) < 0.2


def test_the_window_follows_the_forgetting_and_its_error_is_as_reported():
    windows = []
    for rate in (0.3, 1.0):
        model = two_qubits(damping_rate=rate)
        runner = qrc.RuntimeBackend(AerSimulator()).compile(model)
        windows.append(window := runner.program.window)
        exact, inputs = qrc.FusedBackend(1).compile(model), np.random.default_rng(4).random(200)
        cut = [exact.run(inputs[k - window : k]).features[-1] for k in range(101, 201)]
        error = np.sqrt(np.mean((cut - exact.run(inputs).features[100:]) ** 2, axis=0)).max()
        assert runner.truncation_error == pytest.approx(error, rel=0.4)
        shorter = qrc.RuntimeBackend(AerSimulator(), window=window - 1).compile(model)
        assert runner.truncation_error < 0.25 / 64 < shorter.truncation_error * 1.3
    assert windows[0] > 2 * windows[1]
    runner = qrc.RuntimeBackend("fake_manila", gate_by_gate=False).compile(one_qubit(None, 0), "z")
    with pytest.warns(UserWarning, match="not forgotten its start after 64 steps"):
        runner.run(np.zeros(65))


def test_mitigation_removes_the_bias_of_misreading_and_widens_the_errors():
    errors = np.array([[[0.02, 0.2], [0.1, 0.05]]])
    truth = np.array([0.5, 0.1, 0.15, 0.25])  # bit 0 is qubit 0
    zero, one = (np.array([[1 - a, b], [a, 1 - b]]) for a, b in errors[0])
    counts = np.random.default_rng(0).multinomial(1000, np.kron(one, zero) @ truth, (4000, 1, 1))
    labels = ObservableSet.of(["IZ", "ZI", "ZZ"], 2, 2)
    mitigating = Estimator(labels, np.ones(3), "ZZ", direct_taps(2), errors[0])
    means, spreads = Pooling([mitigating]).estimate(counts)
    assert means.mean(axis=0) == pytest.approx([0.3, 0.2, 0.5], abs=0.003)
    assert spreads.mean(axis=0) == pytest.approx(means.std(axis=0), rel=0.04)
    assert (
        spreads.mean(axis=0) > Pooling.of(labels, ("ZZ",)).estimate(counts)[1].mean(axis=0)
    ).all()


def test_the_price_is_ibms_formula_on_the_circuits_that_would_be_sent():
    runner = qrc.RuntimeBackend("fake_kingston", 1000, 5).compile(two_qubits())
    target, program = runner.backend.device.target, runner.program
    circuits = [program.circuit(0, min(k + 1, 5)) for k in range(20)]
    reset = target["reset"][(0,)].duration
    each = [1000 * (250e-6 + reset + circuit.estimate_duration(target)) for circuit in circuits]
    assert runner.device_seconds(np.zeros(20)) == np.ceil(2 + sum(each))


def test_jobs_cover_every_point_once_within_the_limits():
    runner = qrc.RuntimeBackend("fake_manila", 4096, 3).compile(two_qubits())
    replay = runner.workload(np.zeros(1000))
    jobs = replay.split(runner.costs, vars(JobLimits(seconds=1e9)), 0)
    assert [job.start for job in jobs] == [0] + [job.stop for job in jobs[:-1]]
    assert [job.stop - job.start for job in jobs] == [271, 271, 271, 187]  # 9 turns × 4096 each
    for limits in (JobLimits(executions=30_000), JobLimits(two_qubit_gates=10)):
        with pytest.raises(ValueError, match="One time point needs"):
            replay.split(runner.costs, vars(limits), 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "kingston"}, "such as fake_kingston"),
        ({"device": None}, "device must be"),
        ({"shots": 0}, "shots"),
        ({"window": 0}, "window"),
        ({"draws": 1}, "draws"),
        ({"budget": -1}, "budget"),
        ({"budget": float("nan")}, "budget"),
        ({"twirling": True}, "twirling"),
        ({"twirling": "gates", "decoupling": True}, "undo the decoupling"),
        ({"reset_error": 2}, "reset_error"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        qrc.RuntimeBackend(**{"device": "fake_manila"} | options)


def test_bad_devices_inputs_and_states_are_named():
    with pytest.raises(ValueError, match="fake_miami has no reset"):
        qrc.RuntimeBackend("fake_miami").compile(two_qubits())
    with pytest.raises(ValueError, match=r"needs 7 connected qubits.*has 5"):
        qrc.RuntimeBackend("fake_manila").compile(
            qrc.ising_model(qrc.random_couplings(3, seed=0), memory=qrc.AncillaMemory())
        )
    with pytest.raises(ValueError, match="No input drives"):
        qrc.RuntimeBackend(AerSimulator()).compile(two_qubits(weights=[0, 0]))
    with pytest.raises(ValueError, match="needs a device"):
        make_backend("ibm")
    runner = qrc.RuntimeBackend("fake_manila", window=2, budget=2.5).compile(one_qubit(), "z")
    for inputs, state, message in [
        ([np.nan], None, "NaN"),
        ([1e300], None, "Scale them"),
        ([0.5], [1, 0], "cannot start from a given"),
        ([0.5], qrc.FusedBackend().compile(runner.model).run([0.1]).state, "earlier device run"),
        ([0.5], None, "budget of 2.5"),
    ]:
        with pytest.raises(ValueError, match=message):
            runner.run(inputs, state)


@pytest.mark.parametrize("gates", [["rx"], ["rxx"], ["ryy"], ["rx", "rxx", "ryy"], ["sx", "cx"]])
def test_a_simulators_own_noise_acts_whichever_gates_it_is_on(gates):
    noise = NoiseModel()
    for gate in gates:
        noise.add_all_qubit_quantum_error(
            depolarizing_error(1, 1 if gate in ("rx", "sx") else 2), gate
        )
    backend = qrc.RuntimeBackend(AerSimulator(noise_model=noise), 4096, 3, seed=0)
    result = backend.compile(two_qubits(), "z").run(INPUTS[:3])
    noiseless = qrc.FusedBackend(1).compile(two_qubits(), "z").run(INPUTS[:3])
    assert np.abs(result.features).max() < 0.25 < 0.4 < np.abs(noiseless.features).max()


def test_noise_that_no_gate_would_meet_is_refused():
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(1, 3), "ccx")
    with pytest.raises(ValueError, match="errors only on ccx"):
        qrc.RuntimeBackend(AerSimulator(noise_model=noise), window=2).compile(two_qubits())


@pytest.mark.parametrize(
    "options",
    [
        {"window": 2, "gate_by_gate": False},
        {"window": 1, "gate_by_gate": True},
        {"protocol": "stream"},
    ],
)
def test_seeded_runs_on_other_inputs_share_no_shot_noise(options):
    runner = qrc.RuntimeBackend("fake_manila", 400, seed=0, **options).compile(
        one_qubit(damping_rate=2.0), ["X"]
    )
    results = [runner.run([0.3, value]) for value in np.linspace(0.5, 0.501, 30)]
    scatter = np.std([result.features[-1] for result in results])
    # The scatter of 30 runs has an error of 13%. With shared noise it would be all but zero.
    assert scatter == pytest.approx(results[0].std_errors[-1].item(), rel=0.4)
    assert (runner.run([0.3, 0.5]).features == results[0].features).all()
