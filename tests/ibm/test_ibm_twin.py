"""The layout on a chip, and the twin against Aer's own noise model of the whole device."""

from functools import cache

import numpy as np
import pytest
from ibm_standin import independent_parts, probabilities
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Statevector
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, pauli_error
from qiskit_ibm_runtime.fake_provider import FakeGuadalupeV2, FakeManilaV2
from qiskit_ibm_runtime.utils import validate_isa_circuits

import qrc_circuits as qrc
from qrc_circuits.backends.device.assumptions import Assumptions
from qrc_circuits.backends.device.twin import ReplayTwinRunner, Twin
from qrc_circuits.backends.engines.dense import DenseEngine
from qrc_circuits.backends.engines.steps import Step
from qrc_circuits.learning.presets import PRESETS
from qrc_circuits.learning.settings import ReservoirSettings
from qrc_circuits.physics.walker import walk

INPUTS = np.array([0.9, 0.1, 0.6])
RESET_ERROR = 0.03
KNOWN = Assumptions(RESET_ERROR).known


def model_of(n, memory=None, damping_rate=0.3, graph="chain"):
    couplings = qrc.random_couplings(n, graph=graph, seed=3)
    return qrc.ising_model(
        couplings, 0.6, 1.0, damping_rate, memory, input_weights=[1, -0.4, 0.7][:n]
    )


@cache
def whole_device_noise():
    noise = NoiseModel.from_backend(FakeGuadalupeV2(), readout_error=False)
    flip = pauli_error([("X", RESET_ERROR), ("I", 1 - RESET_ERROR)])
    for qubit in range(16):
        noise.add_quantum_error(flip, "reset", [qubit], warnings=False)
    return noise


def twin_of(runner, assumed=KNOWN):
    twin = Twin(runner.program, runner.backend.device, assumed)
    return ReplayTwinRunner(twin, runner.model)


def gate_by_gate(runner):
    """The last time point's features, from the chip-wide circuits that would be submitted."""
    program, properties, found = runner.program, FakeGuadalupeV2().properties(), {}
    replay = runner.workload(INPUTS)
    (job,) = runner.jobs(replay)
    for circuit, values in replay.pubs(job)[-len(program.turns) :]:
        for part, measured in independent_parts(circuit):
            register = circuit.find_bit(next(iter(measured))).registers[0][0]
            qubits = [measured[clbit] for clbit in register]
            weights = probabilities(part, qubits, circuit.parameters, values, whole_device_noise())
            signs = np.ones(1)
            for qubit in qubits:
                zero, one = (
                    properties.qubit_property(qubit, name)[0]
                    for name in ("prob_meas1_prep0", "prob_meas0_prep1")
                )
                signs = np.kron([1 - 2 * zero, 2 * one - 1], signs)
            patch = program.patches[int(register.name.removeprefix("basis"))]
            found[patch.read, patch.basis] = weights[0] @ signs
    reads = range(runner.model.n_reads)
    return [found[read, label] for read in reads for label in runner.observables]


@pytest.mark.parametrize(
    ("model", "labels"),
    [
        (model_of(2), ["XY", "YZ", "ZX", "ZZ"]),
        (model_of(2, qrc.AncillaMemory(0.7, 0.4, "damping"), 0), ["XY", "ZX"]),
        (model_of(1, qrc.AncillaMemory(-0.7, 0.4)), ["X", "Y", "Z"]),
        (model_of(3, graph="all"), ["XYZ", "ZZX"]),
    ],
)
def test_the_twin_equals_a_noisy_run_of_the_submitted_circuits(model, labels):
    runner = qrc.RuntimeBackend("fake_guadalupe", window=3).compile(model, labels)
    expected = gate_by_gate(runner)
    for simulator in (qrc.FusedBackend, qrc.DensityMatrixBackend):
        twin = simulator(1, device="fake_guadalupe", **KNOWN.options).compile(model, labels)
        assert twin.run(INPUTS).features[-1] == pytest.approx(expected, abs=1e-6)
    noiseless = qrc.FusedBackend(1).compile(model, labels).run(INPUTS).features[-1]
    assert np.abs(noiseless - expected).max() > 0.02


def test_the_twin_follows_decoupling_pulses():
    backend = qrc.RuntimeBackend("fake_guadalupe", window=3, decoupling=True)
    runner = backend.compile(model_of(2), ["XY", "ZZ"])
    twin = twin_of(runner)
    assert twin.run(INPUTS).features[-1] == pytest.approx(gate_by_gate(runner), abs=1e-6)
    plain = qrc.RuntimeBackend("fake_guadalupe", window=3).compile(runner.model, ["XY", "ZZ"])
    assert runner.circuit.count_ops()["x"] >= plain.circuit.count_ops().get("x", 0) + 4


@pytest.mark.parametrize("gate_by_gate", [True, False])
@pytest.mark.parametrize(
    ("model", "options"),
    [
        (model_of(1, qrc.AncillaMemory(0.7, 0.5), 0), {"depolarizing": "paulis", "draws": 64}),
        (model_of(1, qrc.ResidualMemory(0.3, 2), 1.0), {"draws": 64}),
        (model_of(2), {"twirling": "measure"}),
    ],
)
def test_a_fake_device_agrees_with_its_twin(model, options, gate_by_gate):
    backend = qrc.RuntimeBackend(
        "fake_manila", 16_384, 3, seed=0, reset_error=0.2, gate_by_gate=gate_by_gate, **options
    )
    runner = backend.compile(model, "one-body")
    result = runner.run(INPUTS)
    for reset_error in (0.2, 0.0)[: 1 + (model.damping_rate > 0)]:
        twin = twin_of(runner, Assumptions(reset_error)).run(INPUTS)
        agrees = np.abs((result.features - twin.features) / result.std_errors).max() < 4
        assert agrees == (reset_error == 0.2)


def test_mitigation_brings_a_fake_device_closer_to_the_truth():
    model = qrc.ReservoirModel({"X": np.pi / 2}, [{"X": 1.0}], dt=1, damping_rate=0)
    errors = []
    for mitigate in (False, True):
        backend = qrc.RuntimeBackend("fake_manila", 10**5, 1, seed=0, mitigate_readout=mitigate)
        errors.append(backend.compile(model, "z").run([0.0]).features[0, 0] + 1)
    assert abs(errors[1]) < 0.005 < 0.03 < errors[0]


@pytest.mark.parametrize(
    ("model", "device"),
    [
        (model_of(3, graph="all"), "fake_kingston"),
        (model_of(3, qrc.AncillaMemory(0.7, 0.4, "damping")), "fake_kingston"),
        (model_of(3, graph="none"), "fake_kingston"),
        (model_of(3, graph="all"), "fake_manila"),  # which has no room for three helpers
        (
            model_of(2, qrc.AncillaMemory(0.7, 0.4)),
            "fake_sherbrooke",
        ),  # whose gates have a direction
    ],
)
def test_routing_keeps_the_step_and_brings_the_qubits_home(model, device):
    start = Statevector(np.array([1, 2j, 3, -1, 0.5, 1j, 2, 4][: 2**model.n_qubits]))
    start = (start / np.linalg.norm(start.data)).data
    expected = qrc.FusedBackend(2).compile(model).run(INPUTS, start).state.data
    history = qrc.execution.initial_state(model, start).data
    step = qrc.RuntimeBackend(device, window=1, trotter_steps=2).compile(model, "z").circuit
    kernel = DenseEngine(Step(model, step), ["I"])
    (found,) = kernel.advance(history[None], INPUTS[:, None], np.array([len(INPUTS)]))[1]
    assert found == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("preset", ["hardware", "hardware-residual"])
def test_the_presets_run_all_bases_at_once_on_good_qubits_without_swaps(preset):
    (model,) = ReservoirSettings(**PRESETS[preset].settings).draw_models(np.random.default_rng(0))
    runner = qrc.RuntimeBackend("fake_kingston", window=2).compile(model)
    program, target = runner.program, runner.backend.device.target
    qubits = [qubit for patch in program.patches for qubit in patch.qubits]
    assert program.turns == [list(range(9))]
    assert len(qubits) == len(set(qubits))
    circuit = program.circuit(0, 2)
    validate_isa_circuits([circuit], target)
    used = [op.qubits for op in walk(circuit) if op.name == "cz"]
    assert len(used) == 9 * 2 * {"hardware": 19, "hardware-residual": 16}[preset]
    errors, everywhere = ([target["cz"][w].error for w in pairs] for pairs in (used, target["cz"]))
    assert max(errors) < 0.02 < max(everywhere) == 1
    assert np.median(errors) < np.median(everywhere)


@pytest.mark.parametrize("memory", [None, qrc.ResidualMemory(0.4, 3)])
def test_the_twin_keeps_the_backends_contract(memory):
    model, inputs = model_of(2, memory), np.random.default_rng(0).random(9)
    runner = qrc.FusedBackend(1, device="fake_guadalupe", shots=100, seed=1).compile(model)
    done = []
    whole, first = runner.run(inputs, progress=done.append), runner.run(inputs[:4])
    assert sum(done) == 9
    assert np.array_equal(runner.run(inputs[4:], first.state).features, whole.features[4:])
    assert np.trace(whole.state.density_matrix()) == pytest.approx(1)
    with pytest.raises(ValueError, match="got a TwinState"):
        qrc.FusedBackend(1).compile(model).run(inputs, whole.state)


def test_a_reset_fails_with_its_qubit_s_misreading_and_a_twin_needs_a_calibration():
    def features(**options):
        return (
            qrc.FusedBackend(1, **options).compile(model_of(1, None, 50), "z").run([0.5]).features
        )

    # Such strong damping swaps the qubit with its freshly reset helper.
    drop = features(device="fake_manila", reset_error=0) - features(device="fake_manila")
    runner = qrc.FusedBackend(1, device="fake_manila").compile(model_of(1, None, 50), "z")
    qubit, helper = map(FakeManilaV2().properties().readout_error, runner.patches[0].qubits)
    assert drop == pytest.approx(2 * helper * (1 - 2 * qubit), rel=0.05)
    with pytest.raises(ValueError, match="no calibration"):
        features(device=AerSimulator())


@pytest.mark.parametrize(
    "make_device",
    [lambda: AerSimulator.from_backend(FakeManilaV2()), lambda: GenericBackendV2(5, seed=1)],
)
def test_other_qiskit_backends_agree_with_their_twins(make_device):
    device, model = make_device(), model_of(2)
    backend = qrc.RuntimeBackend(device, 16_384, 3, seed=0, reset_error=0)
    result = backend.compile(model, ["XY", "ZI"]).run(INPUTS)
    twin = qrc.FusedBackend(1, device=device, reset_error=0).compile(model, ["XY", "ZI"])
    assert np.abs((result.features - twin.run(INPUTS).features) / result.std_errors).max() < 4


def test_a_replay_too_long_for_its_windows_is_predicted_from_one_run():
    model = qrc.ising_model([[0, 0.8], [0.8, 0]], [0.6, 0.2], 1.0, 0.5, qrc.ResidualMemory(0.4, 3))
    runner = qrc.RuntimeBackend("fake_manila", window=1).compile(model, ["XY", "IZ"])
    replay = runner.workload(INPUTS)
    hurried = replay.predict(runner.twin, runner.jobs(replay), [0], patience=0)(10**9, 0)
    unlimited = qrc.FusedBackend(1, device="fake_manila").compile(model, ["XY", "IZ"]).run(INPUTS)
    np.testing.assert_allclose(hurried.features, unlimited.features, atol=2e-4)
    windowed = replay.predict(runner.twin, runner.jobs(replay), [0])(10**9, 0)
    assert np.abs(windowed.features - unlimited.features).max() > 0.02
