"""Streams against the density matrix, and their twin against Aer, shot by shot."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ibm_standin import run_stream
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.providers import QubitProperties
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import SparsePauliOp
from qiskit.transpiler import InstructionProperties
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, pauli_error
from qiskit_ibm_runtime.circuit import MeasureReset
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

import qrc_circuits as qrc
from qrc_circuits.backends.ibm.jobs import JobLimits
from qrc_circuits.circuits.paths import draw_paths
from qrc_circuits.hardware.task import Task
from qrc_circuits.learning.bank import ReservoirBank
from qrc_circuits.learning.settings import ReservoirSettings
from qrc_circuits.physics.stages import Mix

INPUTS = np.random.default_rng(0).random(60)
PAIR = qrc.ising_model([[0, 0.7], [0.7, 0]], [0.5, 0.8], 1.0, [1.1, 0.7])
SINGLE = qrc.ising_model([[0]], 0.6, 1.0, 1.2)
DRIVE = qrc.Evolve({"XX": 0.6, "IZ": 0.4, "ZI": 0.9}, [{"IX": 1.1, "YI": 0.7}], dt=0.8)
DAMPED = qrc.Evolve(DRIVE.drift, [{"IX": 1.1, "ZI": 0.7}], 0.8, [{"IZ": 0.4}], damping_rate=1.0)


def stages(*own):
    return qrc.ReservoirModel.from_stages(2, own)


def streamed(device, shots, **options):
    return qrc.RuntimeBackend(device, shots, seed=0, protocol="stream", **options)


def twin(device, shots=None, seed=0, **options):
    return qrc.FusedBackend(1, device=device, shots=shots, seed=seed, protocol="stream", **options)


def predict(runner, inputs, samples=1):
    stream = runner.workload(inputs)
    return stream.predict(runner.twin, runner.jobs(stream), [0], samples)


def perfect_chip(n_qubits=8):
    """A line of qubits with durations, and errors too small to see."""
    line = [[q, q + 1] for q in range(n_qubits - 1)]
    chip = GenericBackendV2(n_qubits, ["cz", "rz", "sx", "x"], coupling_map=line, seed=0)
    for name in ("cz", "sx", "x", "measure", "reset"):
        for qubits in chip.target[name]:
            seconds = 200 * chip.target.dt
            chip.target.update_instruction_properties(
                name, qubits, InstructionProperties(seconds, 0)
            )
    chip.target.qubit_properties = [QubitProperties(1e6, 1e6)] * n_qubits
    return chip


def assert_within_errors(result, exact):
    """The errors are as large as claimed. One Pauli that is off in one basis would stand out."""
    scores = (result.features - exact) / result.std_errors
    assert np.abs(scores).max() < 5
    assert 0.8 < np.sqrt(np.mean(scores**2)) < 1.2
    # A wrong gain would show as a slope, which is known to a tenth or better.
    signal = exact / result.std_errors
    assert np.linalg.norm(signal) > 10
    assert abs(np.sum(scores * signal)) < 5 * np.linalg.norm(signal)


@pytest.mark.parametrize(
    ("memory", "shots"),
    [(None, 150), (qrc.AncillaMemory(0.6, 0.5), 100), (qrc.ResidualMemory(0.4, 3), 160)],
)
def test_the_papers_models_match_the_density_matrix_in_every_basis(memory, shots):
    model, inputs = PAIR.with_memory(memory), INPUTS[:14]
    runner = streamed(AerSimulator(), shots).compile(model)
    assert len({patch.basis for patch in runner.program.patches}) == 9
    exact = qrc.DensityMatrixBackend(1).compile(model).run(inputs).features
    assert_within_errors(runner.run(inputs), exact)


def own_circuit():
    circuit = QuantumCircuit(2, 1)
    circuit.ry(Parameter("x") ** 2 * 3, 0)
    circuit.cx(0, 1)
    circuit.measure(1, 0)
    circuit.rz(0.3, 1)
    circuit.reset(0)
    return qrc.circuit_model(circuit)


WEAK = qrc.Measure([0], "X", 0.6), qrc.Measure([1], "Y", 0.8)
CASES = {
    "weak measurements": (stages(DRIVE, qrc.Read(), *WEAK), ["IX", "YI", "YX"]),
    "measured before the read": (stages(DRIVE, *WEAK), ["IX", "YI", "YX"]),
    "measured first": (stages(qrc.Measure([0, 1], "Z", 0.7), DRIVE), ["IZ", "ZZ"]),
    "written": (stages(qrc.Write([0]), DRIVE), ["IX", "IY", "IZ"]),
    "virtual nodes": (stages(DAMPED, qrc.Read(), DAMPED, qrc.Read()), ["XY", "ZI", "IZ"]),
    "read first": (stages(qrc.Read(), DRIVE, qrc.Channel("damping", [0, 1], strength=0.5)), "z"),
    "a circuit": (own_circuit(), ["ZI", "ZZ"]),
    "a sum": (PAIR, [SparsePauliOp(["XX", "XI", "ZY", "II"], [0.5, -2, 1, 3]), "IZ"]),
    "memory qubit": (
        qrc.ising_model([[0]], 0.7, 1.0, 0.0, qrc.AncillaMemory(0.7, 0.6, "damping")),
        ["XI", "YI", "ZI"],
    ),
}


@pytest.mark.parametrize(("model", "observables"), CASES.values(), ids=CASES)
def test_any_model_that_shows_its_observables_streams_without_bias(model, observables):
    backend = twin(perfect_chip(), reset_error=0, measurement_dephasing=0)
    found = backend.compile(model, observables).run(INPUTS[:20]).features
    exact = qrc.DensityMatrixBackend(1).compile(model, observables).run(INPUTS[:20]).features
    assert np.ptp(exact, axis=0).max() > 0.1
    np.testing.assert_allclose(found, exact, atol=1e-7)


@pytest.mark.parametrize("name", ["weak measurements", "virtual nodes", "a sum"])
def test_their_errors_are_right_on_aer(name):
    model, observables = CASES[name]
    result = streamed(AerSimulator(), 200).compile(model, observables).run(INPUTS)
    assert_within_errors(
        result, qrc.FusedBackend(1).compile(model, observables).run(INPUTS).features
    )


def test_a_series_that_is_cut_or_continued_keeps_its_features():
    chip, exact = perfect_chip(), qrc.FusedBackend(1).compile(PAIR, ["XY"]).run(INPUTS).features
    options = {"reset_error": 0, "measurement_dephasing": 0}
    backend = streamed(chip, 10**5, circuit_steps=30, limits=JobLimits(reply_bits=8e6), **options)
    runner = backend.compile(PAIR, ["XY"])
    assert len(runner.circuits(INPUTS)) > 2
    assert_within_errors(runner.run(INPUTS), exact)
    runner = twin(chip, **options).compile(PAIR, ["XY"])
    later = runner.run(INPUTS[45:], runner.run(INPUTS[:45]).state)
    np.testing.assert_allclose(later.features, exact[45:], atol=1e-4)


@pytest.mark.filterwarnings("error")
def test_a_washout_that_is_too_short_is_reported_only_where_it_is_used():
    model = qrc.ising_model([[0]], 0.6, 1.0, 0.2)
    runner = streamed("fake_manila", 10_000, washout=1, circuit_steps=6).compile(model, ["X"])
    runner.run(INPUTS[:6])
    with pytest.warns(UserWarning, match="has not forgotten its start after 1 steps"):
        runner.run(INPUTS[:7])


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    weight=st.sampled_from([0, 0.1, 0.5, 0.95, 1]),
    delay=st.integers(1, 30),
    start=st.integers(0, 60),
    size=st.integers(1, 90),
    washout=st.integers(1, 6),
    draws=st.integers(1, 5),
)
def test_paths_miss_no_point_and_wash_out(weight, delay, start, size, washout, draws):
    span = range(start, start + size)
    paths = draw_paths(Mix(weight, delay), span, washout=washout, longest=15, draws=draws, key=[1])
    assert paths.times.shape[1] <= 15
    visits = np.bincount(paths.times[paths.kept], minlength=span.stop)
    assert not visits[:start].any()
    assert visits[start:].min() >= min(draws, 2)
    for times, kept in zip(paths.times, paths.kept, strict=True):
        first, last = np.flatnonzero(kept)[[0, -1]]
        assert set(np.diff(times[: last + 1])) <= {1, delay}
        assert first >= washout or times[0] < delay


def test_paths_average_to_the_residual_mixture():
    model = SINGLE.with_memory(qrc.ResidualMemory(0.3, 7))
    options = {"reset_error": 0, "measurement_dephasing": 0, "draws": 400}
    result = streamed(perfect_chip(), 400_000, **options).compile(model, "one-body").run(INPUTS)
    assert result.std_errors.max() < 0.02
    assert_within_errors(
        result, qrc.FusedBackend(1).compile(model, "one-body").run(INPUTS).features
    )


def features_from_metadata(circuit, bits):
    """Each shot's value of the first tap's Pauli at each step, as the exported circuit says."""
    register = circuit.metadata["registers"]["stream0"]
    signs = 1 - 2.0 * bits["stream0"].reshape(len(bits["stream0"]), -1, register["bits_per_step"])
    tap = register["taps"][0]
    return tap["offset"] + tap["gain"] * signs[:, :, tap["bit"]]


def test_the_twin_matches_aer_shot_by_shot_on_the_circuits_that_would_be_sent():
    model, shots = qrc.ReservoirModel({"Z": 0.05, "X": 0.2}, [{"X": 0.5}], 1.0, 0.7), 500
    task = Task.of(np.random.default_rng(3).random(71))
    task = Task.of(task.series[1:], task.series[:-1])
    known = {"reset_error": 0.05, "measurement_dephasing": 0.1, "miscalibration": 0}
    backend = streamed("fake_manila", shots, **known)
    runner = backend.compile(model, ["Y"])
    (circuit,) = runner.circuits(task.inputs)
    qubit, helper = runner.program.patches[0].qubits
    noise = NoiseModel.from_backend(FakeManilaV2())
    noise.add_quantum_error(pauli_error([("X", 0.05), ("I", 0.95)]), "reset", [helper], False)
    disturbed = circuit.copy_empty_like()
    for op in circuit:
        disturbed.append(op)
        if op.name in ("measure", "reset"):
            disturbed.append(pauli_error([("Z", 0.05), ("I", 0.95)]), [qubit])
    values = features_from_metadata(
        circuit, run_stream(disturbed, shots, np.random.default_rng(0), noise)
    )
    measured, errors = values.mean(axis=0), values.std(axis=0) / np.sqrt(shots)

    prediction = predict(runner, task.inputs, samples=8)
    expected = prediction(np.inf, 0).features[:, 0]
    samples = [prediction(shots, sample) for sample in range(8)]
    assert 0.8 < np.sqrt(np.mean(((measured - expected) / errors) ** 2)) < 1.2
    noiseless = qrc.FusedBackend(1).compile(model, ["Y"]).run(task.inputs).features[:, 0]
    assert np.sqrt(np.mean(((measured - noiseless) / errors) ** 2)) > 2
    np.testing.assert_allclose(samples[0].std_errors[:, 0], errors, rtol=0.12)

    def lag_one(noise):
        return np.mean(noise[:, 1:] * noise[:, :-1]) / np.mean(noise**2)

    twin_noise = np.array([sample.features[:, 0] - expected for sample in samples])
    assert abs(lag_one(values - expected)) > 0.1
    assert lag_one(twin_noise) == pytest.approx(lag_one(values - expected), abs=0.09)
    scores = [task.nmse(sample.features) for sample in samples]
    assert abs(task.nmse(measured[:, None]) - np.mean(scores)) < 4 * np.std(scores)


def test_gate_by_gate_and_mitigated_agree_with_the_twin():
    options = {"mitigate_readout": True, "measurement_dephasing": 0.2, "reset_error": 0.1}
    drawn, simulated = (
        streamed("fake_manila", 400, gate_by_gate=own, **options).compile(SINGLE, ["Z", "Y"])
        for own in (False, True)
    )
    expected = predict(drawn, INPUTS[:24])(np.inf, 0).features
    assert_within_errors(simulated.run(INPUTS[:24]), expected)
    assert_within_errors(drawn.run(INPUTS[:24]), expected)


def test_a_bank_of_different_reservoirs_shares_one_circuit():
    varied = {"field_spread": 1.0, "input_spread": 1.0, "varied_bases": True, "memory": "none"}
    models = ReservoirSettings(n_qubits=2, n_reservoirs=3, damping_rate=1.0, **varied).draw_models(
        np.random.default_rng(0)
    )
    models.append(qrc.ising_model([[0, 0], [0, 0]], 0.6, 1.0, 1.2))
    backend = streamed("fake_boston", 1000)
    (circuit,) = backend.compile_bank(models, ["XX", "ZI"]).circuits(INPUTS[:10])
    assert len(circuit.cregs) == 8
    assert set(circuit.count_ops()) == {
        "rz",
        "sx",
        "x",
        "cz",
        "delay",
        "barrier",
        "measure_2",
        "reset_2",
    }
    assert circuit.estimate_duration(backend.device.target) < 10 * 4e-6
    result = ReservoirBank(models, ["XX", "ZI"], backend).run(INPUTS)
    exact = ReservoirBank(models, ["XX", "ZI"], qrc.FusedBackend(1)).run(INPUTS).features
    assert np.sqrt(np.mean((result.features - exact) ** 2)) < 0.07 < exact.std(axis=0).max()
    assert [state.model for state in result.states] == models


def test_varied_bases_read_y_where_they_read_x():
    def features(varied, observables):
        own = ReservoirSettings(n_qubits=1, n_reservoirs=1, varied_bases=varied)
        (model,) = own.draw_models(np.random.default_rng(0))
        return qrc.ExactBackend().compile(model, observables).run(INPUTS).features

    np.testing.assert_allclose(features(True, ["X"]), -features(False, ["Y"]), atol=1e-10)


def test_a_bank_too_large_for_the_chip_takes_turns_and_pays_for_each():
    chip = perfect_chip(4)
    one, three = (streamed(chip, 10**5).compile_bank([SINGLE] * n, ["X"]) for n in (2, 5))
    assert [len(turn) for turn in three.program.turns] == [2, 2, 1]
    assert three.device_seconds(INPUTS) > 2.5 * one.device_seconds(INPUTS)
    first, second = np.split(one.run(INPUTS).features, 2, axis=1)
    assert 0 < np.abs(first - second).max() < 0.05


def test_measure_reset_takes_the_place_of_both_and_shortens_the_step():
    chip = perfect_chip()
    plain = streamed(chip, 100).compile(PAIR, ["XY"]).program.patches[0]
    chip = perfect_chip()
    listed = {(q,): InstructionProperties(200 * chip.target.dt, 0.0) for q in range(8)}
    chip.target.add_instruction(MeasureReset(), listed)
    runner = twin(chip, reset_error=0.2).compile(PAIR, ["XY"])
    assert {op.name for op in runner.circuit if "e" in op.name} == {"measure_reset", "delay"}
    assert runner.program.patches[0].seconds <= plain.seconds
    both = twin(perfect_chip(), reset_error=0.2, measurement_dephasing=0).compile(PAIR, ["XY"])
    one = twin(chip, reset_error=0.2, measurement_dephasing=0).compile(PAIR, ["XY"])
    np.testing.assert_allclose(one.run(INPUTS).features, both.run(INPUTS).features, atol=1e-7)


def test_one_reservoir_may_be_wider_than_twelve_qubits():
    n = 14
    fields = np.linspace(0.3, 1.2, n)
    model = qrc.ising_model(np.zeros((n, n)), fields, 1.0, 1.5)
    backend = streamed(AerSimulator(method="matrix_product_state"), 100)
    result = backend.compile(model, "z").run(INPUTS[:6])
    singles = [qrc.ising_model([[0]], field, 1.0, 1.5) for field in fields]
    assert_within_errors(
        result, ReservoirBank(singles, "z", qrc.FusedBackend(1)).run(INPUTS[:6]).features
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: streamed("fake_manila", 9).compile(stages(DRIVE), "z"),
            "qubit 0 .* protocol='replay'",
        ),
        (
            lambda: streamed("fake_manila", 9).compile(stages(DRIVE, *WEAK), ["IZ"]),
            "nothing shows Z",
        ),
        (lambda: streamed("fake_manila", 9).compile(stages(*WEAK, DRIVE), ["IX"]), "put a Read"),
        (lambda: streamed("fake_miami", 9).compile(PAIR), "no reset .* fake_kingston"),
        (lambda: streamed("fake_vigo", 9).compile(PAIR), "cannot measure in the middle"),
        (
            lambda: streamed("fake_manila", 10**8).compile(PAIR, "z").run(INPUTS),
            "reply bits.*fewer shots",
        ),
        (lambda: streamed("fake_manila", 9, window=3), "window has no effect on the stream"),
        (lambda: streamed("fake_manila", 9, washout=600), "washout must be"),
        (lambda: qrc.RuntimeBackend("fake_manila", washout=5), "use protocol='stream'"),
        (lambda: qrc.RuntimeBackend("fake_manila", protocol="steam"), "protocol must be one of"),
        (lambda: qrc.FusedBackend(1, order=4, protocol="stream"), "second-order slices"),
        (lambda: twin("fake_manila", measurement_dephasing=2), "between 0 and 1"),
    ],
)
def test_what_cannot_stream_is_refused_with_the_remedy(make, message):
    with pytest.raises(ValueError, match=message):
        make()
