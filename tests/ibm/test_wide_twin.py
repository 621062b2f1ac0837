"""Streams whose twin is a tensor network, and the chip preset."""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import rustworkx as rx
from ibm_standin import NAME, StandIn
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit_ibm_runtime.fake_provider import FakeKingston

import qrc_circuits as qrc
from qrc_circuits.backends.accuracy import Deviation
from qrc_circuits.backends.device.diagnostics import _wide_errors
from qrc_circuits.backends.device.twin import Twin
from qrc_circuits.backends.engines.dense import DENSE
from qrc_circuits.backends.engines.forgetting import restart_errors, steps_to_forget
from qrc_circuits.backends.tensor.network import BondError
from qrc_circuits.hardware.chip_preset import chip_model
from qrc_circuits.hardware.task import Task

SERIES = np.random.default_rng(0).random(61)
TREE = [(0, 1), (1, 2), (1, 3), (3, 4), (4, 5), (4, 6)]


def chain(n, closed=False):
    """A user's circuit: even qubits are driven, measured and reset, and odd ones remember."""
    ports, rng, value = range(0, n, 2), np.random.default_rng(1), Parameter("s")
    circuit = QuantumCircuit(n, len(ports))
    for port in ports:
        circuit.ry(rng.uniform(1, 2) * value, port)
    pairs = [*pairwise(range(n)), *[(n - 1, 0)] * closed]
    for pair in pairs[::2] + pairs[1::2]:
        circuit.rxx(angle := rng.uniform(0.4, 0.8), *pair)
        circuit.ryy(angle, *pair)
    circuit.rx(0.9, ports)
    circuit.measure(ports, range(len(ports)))
    circuit.reset(ports)
    return qrc.circuit_model(circuit)


def test_features_errors_and_score_match_aer_shot_by_shot():
    model, shots = chip_model(TREE, 1, np.random.default_rng(2)), 150
    backend = qrc.RuntimeBackend(
        "fake_kingston", shots, seed=0, protocol="stream", washout=5, gate_by_gate=True
    )
    inputs, runner = SERIES, backend.compile(model, "outcomes")
    aer, stream = runner.run(inputs), runner.workload(inputs)
    assert runner.twin.is_wide
    at = stream.predict(runner.twin, runner.jobs(stream), [1], samples=30)
    exact, samples = at(np.inf, 0).features, [at(shots, sample) for sample in range(30)]
    assert np.median(exact.std(axis=0) / aer.std_errors.mean(axis=0)) > 2
    for found in (aer, samples[0]):
        scores = (found.features - exact) / found.std_errors
        assert np.sqrt(np.mean(scores**2)) == pytest.approx(1, abs=6 / np.sqrt(2 * scores.size))
    assert samples[0].std_errors.mean(axis=0) == pytest.approx(aer.std_errors.mean(axis=0), 0.05)

    task = Task.of(inputs, inputs + np.roll(inputs, 1) / 2)
    scores = [task.nmse(sample.features, alpha=1e-3) for sample in samples]
    assert np.mean(scores) < 1 - 3 * np.std(scores)
    assert abs(task.nmse(aer.features, alpha=1e-3) - np.mean(scores)) < 3 * np.std(scores)


def test_one_shot_gives_noise_that_is_correlated_as_the_dense_twins_is():
    runner = qrc.RuntimeBackend("fake_kingston", 400, protocol="stream", washout=2).compile(
        chip_model(TREE, 1, np.random.default_rng(2)), "outcomes"
    )
    dense = Twin(runner.program, runner.backend.device, runner.backend.assumptions, DENSE)
    stream = runner.workload(SERIES[:3])
    exact = stream.predict(dense, runner.jobs(stream), [0], 0)(np.inf, 0).features
    at = stream.predict(runner.twin, runner.jobs(stream), [0], samples=600)
    assert at(np.inf, 0).features == pytest.approx(exact, abs=0.02)
    noise = np.array([at(400, sample).features - exact for sample in range(600)])
    # The mean of a product of two outcomes, less the product of their means, is their covariance.
    factors = np.ones((25, 1, 5, 2))
    for row, pair in enumerate(np.ndindex(5, 5)):
        for bit in pair:
            factors[row, 0, bit] *= [1, -1]
    products = dense.engines[0].outcome_means(SERIES[:3, None], np.array([3]), factors)
    wanted = products.reshape(3, 5, 5) - exact[:, :, None] * exact[:, None]
    found = 400 * np.array([np.cov(own.T) for own in noise.swapaxes(0, 1)])
    assert found == pytest.approx(wanted, abs=4 / np.sqrt(600))
    # Between features, the slope of one against the other would be 0 for independent noise.
    found, wanted = (own[:, *np.triu_indices(5, 1)].ravel() for own in (found, wanted))
    margin = 4 / np.sqrt(600 * wanted @ wanted)
    assert abs(found @ wanted / (wanted @ wanted) - 1) < margin < 0.6


def test_a_users_twenty_qubits_are_planned_rehearsed_and_collected():
    plan = qrc.plan(SERIES, np.roll(SERIES, 1), model=chain(20), shots=9000)
    assert plan.refusals() == []
    assert 0 < plan.summary()["twin_error"] < 0.05
    (stream,) = plan.workloads
    washout, twin = stream.program.washout, plan._runners[0].twin
    # Other inputs than the washout was found on, from a start that is later by so many steps.
    whole, late = (
        twin.exact_moments(0, SERIES[None, -steps:, None], np.array([steps])).means[0]
        for steps in (len(SERIES), washout + 1)
    )
    assert np.abs(late[0] - whole[-washout - 1]).max() > 0.05
    assert np.abs(late[-1] - whole[-1]).max() < 1 / np.sqrt(9000)

    qrc.submit(plan, "run")
    report = qrc.collect("run")
    features, errors = (pd.read_csv(path).to_numpy() for path in report["files"][:2])
    exact = plan._predictions[0](np.inf, 0).features
    scores = (features - exact) / errors
    assert np.sqrt(np.mean(scores**2)) == pytest.approx(1, abs=6 / np.sqrt(2 * scores.size))
    assert not np.allclose(features, plan.twin_features(9000))
    assert max(report["nmse"], report["predicted_nmse"]) < 0.5  # it is 1 without memory


def test_the_client_sends_and_collects_the_chip_preset(tmp_path, monkeypatch):
    def sample(circuit, values, shots, rng):
        """Nothing independent can run so many qubits, so the first k shots of bit k show 1."""
        (register,) = circuit.cregs
        bits = np.arange(shots)[:, None] < np.arange(register.size) % 37
        return {register.name: np.array([bits] * len(values))}

    service = StandIn(tmp_path / "service", FakeKingston()).install(monkeypatch)
    service.sample = sample
    options = {"preset": "chip", "device": NAME, "washout": 2, "allow_weak_signal": True}
    plan = qrc.plan(SERIES[:21], seconds=3, **options)
    (model,) = plan.models
    graph = rx.PyGraph()
    graph.extend_from_edge_list(model.groups)
    assert rx.is_connected(graph)
    assert len(graph) == len(plan.workloads[0].program.qubits) >= 100
    assert plan.workloads[0].program.patches[0].step.num_nonlocal_gates() == 2 * len(model.groups)
    assert plan.device_seconds == pytest.approx(3, abs=0.01)

    qrc.submit(plan, "run")
    features = pd.read_csv(qrc.collect("run")["files"][0]).to_numpy()
    ones = np.arange(features.size).reshape(20, -1) % 37
    assert features == pytest.approx(1 - 2 * ones / plan.backend.shots)


@pytest.mark.parametrize("settings", [{"n_qubits": 3}, {"protocol": "replay"}])
def test_the_chip_preset_refuses_what_it_would_ignore(settings):
    with pytest.raises(ValueError, match="chip preset chooses its own"):
        qrc.plan(SERIES, preset="chip", **settings)


def test_a_circuit_that_must_be_routed_has_a_twin_that_finds_its_washout():
    model = chain(7, closed=True)  # Heavy-hex has no loop of 7.
    runner = qrc.RuntimeBackend("fake_kingston", 9000, protocol="stream").compile(model, "outcomes")
    assert runner.program.patches[0].step.num_nonlocal_gates() > 2 * 7
    exact = Twin(runner.program, runner.backend.device, runner.backend.assumptions, DENSE)
    stream = runner.workload(SERIES)
    found, wanted = (
        stream.predict(twin, runner.jobs(stream), [0], 0)(np.inf, 0).features
        for twin in (runner.twin, exact)
    )
    error = Deviation.between(found, wanted).relative
    assert error / 2 < runner.estimated_error < min(2 * error, 0.05)

    def means(inputs):
        return exact.exact_moments(0, inputs[None, :, None], np.array([len(inputs)])).means[0]

    needed = steps_to_forget(restart_errors(means, SERIES, 20, 3).max(axis=1), 0.25 / 9000**0.5)
    # The swaps make the cuts about as noisy as the limit, which may lengthen the washout.
    assert 6 < needed - 2 <= runner.program.washout + 1 < 2 * needed


@pytest.mark.parametrize("kept", [0.5, 0.9, 0.99])
def test_a_washout_ends_at_the_noise_of_the_cuts_and_not_before(kept):
    rng, noise = np.random.default_rng(0), 0.003

    def exact_moments(_, inputs, lengths):
        """Ten features whose start fades by ``kept`` in each step, under fresh noise."""
        means = kept ** np.arange(lengths[0])[:, None] / 2
        return SimpleNamespace(means=[means + rng.normal(0, noise, (lengths[0], 10))])

    program = SimpleNamespace(models=[chain(2)], least_gain=1, shots=62_500)  # allows 0.001
    twin = SimpleNamespace(engines=[None], program=program, exact_moments=exact_moments)
    steps = steps_to_forget(_wide_errors(twin, 1000), 0.001)
    # What is left of the start is lost in the noise, and was not at half that washout.
    assert kept ** (steps - 1) / 2 < 6 * noise < kept ** (steps / 2 - 1) / 2


def test_a_plan_predicts_nothing_on_inputs_that_its_twin_cannot_follow(monkeypatch):
    def refuse(*_):
        raise BondError("No bond will do.")

    monkeypatch.setattr("qrc_circuits.backends.device.twin.choose_bonds", refuse)
    plan = qrc.plan(SERIES, model=chain(12), washout=3)
    assert plan.summary()["predicted_nmse"] is plan.summary()["signal_to_noise"] is None
    (reason,) = plan.refusals()
    assert "No bond will do" in reason
    assert "allow_weak_signal" in reason


def test_a_wide_twin_stands_in_for_the_device():
    backend = qrc.RuntimeBackend("fake_kingston", 4000, seed=0, protocol="stream")
    runner = backend.capabilities.stand_in.compile(chain(12), "outcomes")
    assert runner.run(SERIES[:20]).features.shape == (20, 6)
    assert 0 < runner.estimated_error < 0.05
