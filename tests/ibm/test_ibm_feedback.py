"""Conditions, outcomes and feedback on a device: over the stand-in, and on the twin."""

import numpy as np
import pytest
from ibm_standin import NAME, LiveGuadalupe, StandIn
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.transpiler import CouplingMap

import qrc_circuits as qrc
from qrc_circuits.backends.ibm.jobs import JobLimits

INPUTS = np.random.default_rng(5).random(41)


@pytest.fixture
def live(service, tmp_path, monkeypatch):
    return StandIn(tmp_path / "live", LiveGuadalupe()).install(monkeypatch)


def steered(read=False):
    """Qubit 1 is turned by the last step's bit 0, and qubit 0 by this step's bit 1."""
    circuit, s = QuantumCircuit(2, 2), Parameter("s")
    with circuit.if_test((0, 1)):
        circuit.rx(1.5 + s, 1)
    circuit.measure(1, 1)
    with circuit.if_test((1, 0)):
        circuit.ry(0.6, 0)
    circuit.ry(2.2 * s, 0)
    if read:
        circuit.barrier(label="read")
    circuit.measure(0, 0)
    circuit.reset([0, 1])
    return qrc.circuit_model(circuit)


def exact(model, observables, inputs=INPUTS):
    return qrc.ExactBackend().compile(model, observables).run(inputs).features


def test_a_stream_with_conditions_is_sent_and_collected_within_the_limit(live):
    live.max_transfers = 65  # The 41 steps would take 82 in one job.
    backend = qrc.RuntimeBackend(NAME, 200, seed=0, limits=JobLimits(transfers=260))
    plan = qrc.plan(INPUTS, model=steered(), backend=backend)
    assert plan.summary()["protocol"] == "stream"
    qrc.submit(plan, "run")
    assert qrc.collect("run")["complete"]
    assert all("if_else" in job["instructions"] for job in live.jobs)
    assert len(live.jobs) > 2
    features, errors = (
        np.genfromtxt(f"run/{name}.csv", delimiter=",", skip_header=1)
        for name in ("features", "std-errors")
    )
    expected = exact(steered(), "outcomes", plan.task.inputs)
    assert np.abs((features - expected) / errors).max() < 4.5
    assert expected.std(axis=0).min() > 3 * errors.max()


def test_the_stand_in_refuses_too_many_transfers(live):
    live.max_transfers = 30
    backend = qrc.RuntimeBackend(NAME, 10, allow_weak_signal=True)
    with pytest.raises(Exception, match="too many broadcasts"):
        backend.compile(steered(), "outcomes").run(INPUTS)


def test_a_job_holds_at_most_300_steps_and_each_condition_waits():
    backend = qrc.RuntimeBackend(LiveGuadalupe(), 100, protocol="stream")
    runner = backend.compile(steered(), "outcomes")
    lengths = [c.count_ops()["if_else"] / 2 for c in runner.circuits(np.resize(INPUTS, 700))]
    assert len(lengths) == 3
    assert max(lengths) <= 300
    step, tick = runner.circuit, backend.device.target.dt
    for at, item in enumerate(step.data):
        if item.name == "if_else":
            timed = (op for op in step.data[at - 1 :: -1] if op.name != "rz")
            before = next(op for op in timed if op.qubits == item.qubits)
            assert before.name == "delay"
            assert before.operation.duration * tick > 0


@pytest.mark.parametrize("protocol", ["stream", "replay"])
def test_the_twin_agrees_with_aer_running_the_real_conditions(protocol):
    """Bad readout makes it matter that a condition sees the misread bit."""
    device, model, inputs = LiveGuadalupe(), steered(read=True), INPUTS[:4]
    for qubit in range(16):
        device.target["measure"][qubit,].error = device.target["measure_2"][qubit,].error = 0.15
    options = {"device": device, "protocol": protocol, "trotter_steps": 1}
    twin = qrc.FusedBackend(**options).compile(model, ["IZ"]).run(inputs).features
    backend = qrc.RuntimeBackend(shots=1500, seed=0, gate_by_gate=True, **options)
    result = backend.compile(model, ["IZ"]).run(inputs)
    assert np.abs((result.features - twin) / result.std_errors).max() < 4.5
    assert np.corrcoef(twin.ravel(), exact(model, ["IZ"], inputs).ravel())[0, 1] > 0.95


def test_probabilities_on_a_fake_device_add_up_and_follow_the_model():
    backend = qrc.RuntimeBackend(LiveGuadalupe(), 4000, seed=0)
    found = backend.compile(steered(), "probabilities").run(INPUTS).features
    np.testing.assert_allclose(found.sum(axis=1), 1, atol=1e-6)
    assert np.abs(found - exact(steered(), "probabilities")).max() < 0.12  # the chip's noise


def test_what_a_device_cannot_run_is_refused_before_anything_is_sent(service):
    with pytest.raises(ValueError, match="cannot run an if_test"):
        qrc.RuntimeBackend(NAME).compile(steered(), "outcomes")
    circuit = QuantumCircuit(1, 1)
    circuit.ry(Parameter("s"), 0)
    circuit.measure(0, 0)
    with circuit.if_test((0, 1)):
        circuit.reset(0)
    with pytest.raises(ValueError, match="cannot reset a qubit inside an if_test"):
        qrc.RuntimeBackend(LiveGuadalupe()).compile(qrc.circuit_model(circuit), "outcomes")
    assert not service.jobs


def with_feedback():
    circuit = QuantumCircuit(1)
    circuit.reset(0)
    circuit.ry(2 * Parameter("s") + Parameter("a"), 0)
    return qrc.circuit_model(circuit).with_feedback({"a": "Z"})


def test_feedback_states_its_jobs_and_waits_and_is_not_paid_twice(service):
    runner = qrc.RuntimeBackend(NAME, 2000, 1).compile(with_feedback(), ["X", "Z"])
    with pytest.warns(UserWarning, match="3 jobs.*9 device seconds.*waits in the queue"):
        found = runner.run(INPUTS[:3]).features
    angles = 2 * INPUTS[:3] + [0, *found[:-1, 1]]
    np.testing.assert_allclose(found.T, [np.sin(angles), np.cos(angles)], atol=0.1)
    rest = runner.run(INPUTS[1:3], runner.run(INPUTS[:1]).state)
    np.testing.assert_array_equal(rest.features, found[1:])
    assert len(service.jobs) == 3


def test_feedback_over_budget_or_in_a_plan_is_refused_with_its_price(service):
    backend = qrc.RuntimeBackend(NAME, 1000, 1, budget=20)
    with pytest.raises(ValueError, match="41 jobs"):
        backend.compile(with_feedback(), "z").run(INPUTS)
    with pytest.raises(ValueError, match=r"jobs, each with its own wait.*12\d device seconds"):
        qrc.plan(INPUTS, model=with_feedback(), backend=backend)
    assert not service.jobs


def test_conditions_on_a_routed_step_with_a_qubit_that_is_never_measured():
    circuit = QuantumCircuit(4, 1)
    with circuit.if_test((0, 1)):
        circuit.rx(2.0, [1, 3])
    circuit.ry(2 * Parameter("s"), 0)
    for pair in [(0, 1), (1, 2), (2, 0)]:  # which a chain can hold only with swaps
        circuit.rxx(0.7, *pair)
    circuit.measure(0, 0)
    circuit.reset(0)
    chain = CouplingMap.from_line(5)
    device = GenericBackendV2(5, coupling_map=chain, control_flow=True, noise_info=False)
    model, inputs = qrc.circuit_model(circuit), INPUTS[:4]
    result = qrc.RuntimeBackend(device, 1500, 4, seed=0).compile(model, "outcomes").run(inputs)
    misses = (result.features - exact(model, "outcomes", inputs)) / result.std_errors
    assert np.abs(misses).max() < 4.5
