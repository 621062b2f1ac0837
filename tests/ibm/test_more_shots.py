"""More shots for the money: the delay between shots, and fractional gates."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from ibm_standin import NAME, FractionalGuadalupe, LiveGuadalupe, StandIn
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.providers.fake_provider import GenericBackendV2
from test_ibm_live import assert_right, make_plan

import qrc_circuits as qrc

INPUTS = np.random.default_rng(8).random(20)
# Its coupling is out of RZZ's range unless it is folded.
PAIR = qrc.ising_model([[0, -0.9], [-0.9, 0]], [0.5, 0.8], 1.0, [1.1, 0.7])


@pytest.fixture
def fractional(service, tmp_path, monkeypatch):
    return StandIn(tmp_path / "fractional", FractionalGuadalupe()).install(monkeypatch)


@pytest.mark.parametrize(("protocol", "circuits"), [("stream", 1), ("replay", 20)])
def test_each_shot_is_priced_with_its_rep_delay(protocol, circuits):
    shots, model = 10**5, qrc.ising_model([[0]], 0.6, 1.0, 1.2)
    usual, none, long = (
        qrc.RuntimeBackend("fake_kingston", shots, protocol=protocol, rep_delay=delay)
        .compile(model, "z")
        .costs.loads([(circuits, 5)], shots)["seconds"]
        for delay in (None, 0, 400e-6)
    )
    assert usual - none == pytest.approx(circuits * shots * 250e-6)
    assert long - none == pytest.approx(circuits * shots * 400e-6)


@pytest.mark.parametrize("protocol", ["stream", "replay"])
def test_a_rep_delay_is_saved_and_sent_again_without_the_plan(service, protocol):
    service.fates[0] = "failed"
    plan = make_plan(protocol, rep_delay=20e-6)
    qrc.submit(plan, "run")
    qrc.hardware.running.resend("run")
    assert [job["rep_delay"] for job in service.jobs] == [20e-6] * 2
    assert json.loads(Path("run/reservoir-0.json").read_text())["rep_delay"] == 20e-6
    assert_right(plan)
    with pytest.raises(ValueError, match="other data or settings"):
        qrc.submit(make_plan(protocol), "run")


@pytest.mark.parametrize(
    ("device", "delay", "message"),
    [
        ("fake_manila", 50, "from 0 to 0.0005 seconds on fake_manila; got 50. Write 50 µs as"),
        ("fake_manila", -1e-6, "rep_delay must be"),
        ("fake_manila", math.nan, "rep_delay must be"),
        (GenericBackendV2(5, seed=0), 1e-4, "has a fixed delay"),
    ],
)
def test_a_rep_delay_that_the_device_does_not_offer_is_refused(device, delay, message):
    with pytest.raises(ValueError, match=message):
        qrc.plan(INPUTS, model=PAIR, device=device, rep_delay=delay)


def driven_coupling():
    circuit, u = QuantumCircuit(2), Parameter("u")
    circuit.reset(0)
    circuit.ry(1.1, [0, 1])
    circuit.rzz(3 - 7 * u, 0, 1)
    circuit.rx(0.9, [0, 1])
    return qrc.circuit_model(circuit)


@pytest.mark.parametrize(
    ("model", "options", "has_rzz"),
    [
        (PAIR, {"protocol": "stream"}, True),
        (PAIR, {"window": 6}, True),
        (PAIR, {"window": 6, "twirling": "gates"}, True),
        (driven_coupling(), {"window": 9}, False),
    ],
)
def test_fractional_gates_are_sent_within_their_range(fractional, model, options, has_rzz):
    inputs, labels = INPUTS[:6], ["XY", "IY"]
    backend = qrc.RuntimeBackend(NAME, 4000, seed=0, allow_weak_signal=True, **options)
    result = backend.compile(model, labels).run(inputs)
    assert ("rzz" in fractional.jobs[-1]["instructions"]) == has_rzz
    exact = qrc.FusedBackend(1).compile(model, labels).run(inputs).features
    assert np.abs((result.features - exact) / result.std_errors).max() < 4
    assert np.abs(exact / result.std_errors).max() > 8


def test_fractional_gates_shorten_a_step_and_its_twin_agrees_with_aer():
    options, labels = {"protocol": "stream", "miscalibration": 3}, ["XY", "IY"]
    plain, short = (
        qrc.RuntimeBackend(device, 600, seed=0, gate_by_gate=True, **options).compile(PAIR, labels)
        for device in (LiveGuadalupe(), FractionalGuadalupe())
    )
    assert short.circuit.num_nonlocal_gates() < plain.circuit.num_nonlocal_gates()
    assert short.costs.step_seconds < plain.costs.step_seconds
    twin = qrc.FusedBackend(1, device=FractionalGuadalupe(), **options).compile(PAIR, labels)
    result, expected = short.run(INPUTS[:10]), twin.run(INPUTS[:10]).features
    assert np.abs((result.features - expected) / result.std_errors).max() < 4
