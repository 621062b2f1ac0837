"""The twin of a stream on each engine, and on chains that routing ties helpers into."""

from itertools import pairwise

import numpy as np
import pytest
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.transpiler import CouplingMap
from qiskit_aer import AerSimulator

import qrc_circuits as qrc
from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.options import DeviceOptions
from qrc_circuits.backends.device.stream_program import StreamProgram
from qrc_circuits.backends.engines.dense import DENSE
from qrc_circuits.backends.engines.steps import Step
from qrc_circuits.circuits.streams import stream_step

INPUTS = np.random.default_rng(0).random(40)


def chain(n):
    couplings = np.diag(np.linspace(0.5, 0.9, n - 1), 1)
    return qrc.ising_model(couplings + couplings.T, np.linspace(0.4, 0.8, n), 1.0, 0.9)


def twin(kind=qrc.FusedBackend, device="fake_kingston", protocol="stream", **options):
    return kind(1, device=device, protocol=protocol, **options)


def assert_within_errors(result, exact):
    scores = (result.features - exact) / result.std_errors
    assert np.abs(scores).max() < 5
    # Neighbours in time and features of one basis share noise, so allow twice the plain error.
    assert np.sqrt(np.mean(scores**2)) == pytest.approx(1, abs=6 / np.sqrt(2 * scores.size))


def test_the_density_matrix_backend_runs_a_stream_on_aer(monkeypatch):
    methods, run = [], AerSimulator.run

    def counted(simulator, *arguments, **options):
        methods.append(simulator.options.method)
        return run(simulator, *arguments, **options)

    monkeypatch.setattr(AerSimulator, "run", counted)
    model, labels = chain(2), ["XY", "IY", "XI"]
    exact = twin().compile(model, labels).run(INPUTS).features
    assert not methods
    found = twin(qrc.DensityMatrixBackend).compile(model, labels).run(INPUTS).features
    assert methods == ["density_matrix"]
    np.testing.assert_allclose(found, exact, atol=1e-9)
    noisy = twin(qrc.DensityMatrixBackend, shots=5000, seed=0).compile(model, labels).run(INPUTS)
    assert methods == ["density_matrix"] * 2
    assert_within_errors(noisy, exact)


def zz_chain(n):
    couplings = {("I" * q + "ZZ").ljust(n, "I"): 0.5 + q / 10 for q in range(n - 1)}
    fields = {("I" * q + "X").ljust(n, "I"): 0.4 + q / 10 for q in range(n)}
    return qrc.ReservoirModel(couplings, [fields], dt=1.0, damping_rate=0.9)


@pytest.mark.parametrize("device", ["fake_kingston", "fake_boston"])
@pytest.mark.parametrize("make", [chain, zz_chain])
def test_a_damped_chain_takes_at_most_ten_times_the_work_for_each_qubit(device, make):
    work = []
    for n in (3, 4, 5):
        runner = twin(device=device).compile(make(n), "z")
        noiseless = qrc.FusedBackend(1).compile(make(n), "z").run(INPUTS).features
        assert np.abs(runner.run(INPUTS).features - noiseless).max() < 0.25
        work.append(runner.twin.engines[0].work)
    assert all(wider < 10 * narrower for narrower, wider in pairwise(work))


def test_swapping_to_reach_a_helper_leaves_the_step_as_it_is():
    couplers = CouplingMap.from_heavy_hex(5)
    chip = GenericBackendV2(couplers.size(), coupling_map=couplers, noise_info=False)
    options = DeviceOptions(Device(chip), trotter_steps=2, protocol="stream", decoupling=False)
    (patch,) = StreamProgram.lay_out(options, [chain(5)], ["XYZXY"]).patches
    assert len(patch.qubits) == 10
    logical, _ = stream_step(chain(5), 2, "XYZXY", helpers=5)
    assert patch.step.num_nonlocal_gates() > logical.num_nonlocal_gates()

    def features(circuit):
        step = circuit.copy_empty_like()
        step.reset(range(5, 10))
        step.compose(circuit, inplace=True)
        return DENSE.runner(Step(chain(5), step), "two-body").run(INPUTS).features

    np.testing.assert_allclose(features(patch.step), features(logical), atol=1e-7)


def test_the_twin_of_a_routed_chain_matches_aer_shot_by_shot():
    options = {"reset_error": 0.1, "measurement_dephasing": 0.1}
    labels, inputs = ["IIIY", "IIZI", "IYII", "XIII", "IYZI", "XYII", "IIZY"], INPUTS[:7]
    backend = qrc.RuntimeBackend(
        "fake_kingston", 400, seed=0, protocol="stream", gate_by_gate=True, **options
    )
    runner = backend.compile(chain(4), labels)
    assert runner.circuit.num_nonlocal_gates() > 2 * (3 + 4)  # so it has swaps
    exact = twin(**options).compile(chain(4), labels).run(inputs).features
    assert_within_errors(runner.run(inputs), exact)


@pytest.mark.parametrize("protocol", ["replay", "stream"])
def test_runs_of_a_seeded_twin_share_their_noise_only_as_far_as_their_inputs(protocol):
    noisy, exact = (
        twin(device="fake_manila", protocol=protocol, shots=shots, seed=3).compile(chain(2), "z")
        for shots in (4000, None)
    )
    results = [(noisy.run([0.2, x]), exact.run([0.2, x])) for x in np.linspace(0.5, 0.52, 100)]
    scores = np.array([(one.features - other.features) / one.std_errors for one, other in results])
    assert not np.ptp(scores[:, 0], axis=0).any()
    # A column's standard deviation has an error of 0.07.
    assert scores[:, 1].std(axis=0) == pytest.approx(1, abs=0.25)


def test_a_measurement_so_weak_that_its_gates_are_dropped_still_has_a_twin():
    def features(strength):
        evolve = qrc.Evolve({"Z": 0.4}, [{"X": 1.0}], damping_rate=0.5)
        model = qrc.ReservoirModel.from_stages(1, [evolve, qrc.Measure(0, "Z", strength)])
        twin = qrc.FusedBackend(1, device="fake_manila", protocol="stream")
        return twin.compile(model, "outcomes").run(np.linspace(0, 1, 8)).features

    # What is left is the helper's own bias, apart from the noise of the gates that were dropped.
    np.testing.assert_allclose(features(1e-6), features(1e-3), atol=0.01)
    assert np.ptp(features(1e-6)) < 1e-9
