"""What every backend promises."""

from dataclasses import replace

import numpy as np
import pytest
from core_cases import MEMORIES, features
from qiskit_aer import AerSimulator

import qrc_circuits as qrc

BACKENDS = {
    "exact": lambda: qrc.ExactBackend(),
    "aer": lambda: qrc.DensityMatrixBackend(2),
    "aer with Kraus maps": lambda: qrc.DensityMatrixBackend(2, channels="kraus"),
    "fused": lambda: qrc.FusedBackend(2),
    "exact with shots": lambda: qrc.ExactBackend(shots=10**6, seed=0),
    "aer with shots": lambda: qrc.DensityMatrixBackend(2, shots=10**6, seed=0),
    "fused with shots": lambda: qrc.FusedBackend(2, shots=10**6, seed=0),
    "runtime": lambda: qrc.RuntimeBackend(
        AerSimulator(method="density_matrix"), shots=2**14, window=4, seed=0
    ),
}
LABELS = ["IZ", "YI", "XX"]
INPUTS = np.array([0.1, 0.9, 0.4, 1.3, 0.0, 1.0, 0.6])
SETTINGS = {"couplings": [[0, 0.7], [0.7, 0]], "field": 0.8, "dt": 0.6, "damping_rate": 0.2}

pytestmark = pytest.mark.parametrize("backend", BACKENDS)


@pytest.mark.parametrize("kind", MEMORIES)
def test_a_split_run_equals_a_whole_one_and_the_future_is_not_seen(backend, kind):
    runner = BACKENDS[backend]().compile(qrc.ising_model(**SETTINGS, memory=MEMORIES[kind]), LABELS)
    whole = runner.run(INPUTS)
    first = runner.run(INPUTS[:2])
    kept = first.state.data.copy()
    # A device takes fresh shots in every run; a simulator's seed repeats even the noise.
    noise = 1e-12 + (backend == "runtime") * 4.5 * np.sqrt(2) * whole.std_errors
    for _ in range(2):
        second = runner.run(INPUTS[2:], state=first.state)
        for name in ("features", "std_errors"):
            joined = np.vstack([getattr(first, name), getattr(second, name)])
            np.testing.assert_array_less(np.abs(joined - getattr(whole, name)), noise)
    np.testing.assert_array_equal(first.state.data, kept)

    other = runner.run(np.append(INPUTS[:4], [-3.0, 0.5, 0.5]))
    np.testing.assert_array_less(np.abs(other.features - whole.features)[:4], noise[:4])
    assert (np.abs(other.features - whole.features) > 0.01 + noise).any()


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        (
            "markovian",
            {"couplings": [[0, -0.3], [-0.3, 0]], "field": 0.4, "dt": 1, "damping_rate": 1},
        ),
        ("residual", {"weight": 0.9, "delay": 2}),
        ("damping", {"swap_angle": 0.6, "strength": 0.9, "channel": "depolarizing"}),
        ("depolarizing", {"swap_angle": 0.2, "strength": 0.0}),
    ],
)
def test_every_physical_parameter_changes_the_output(backend, kind, changes):
    memory = MEMORIES[kind]
    model = qrc.ising_model(**SETTINGS, memory=memory)
    base = BACKENDS[backend]().compile(model, LABELS).run(INPUTS[:4])
    for name, value in changes.items():
        if memory:
            model = qrc.ising_model(**SETTINGS, memory=replace(memory, **{name: value}))
        else:
            model = qrc.ising_model(**SETTINGS | {name: value})
        change = np.abs(features(BACKENDS[backend](), model, INPUTS[:4], LABELS) - base.features)
        assert (change > 0.01 + 6 * base.std_errors).any(), name


def test_bad_input_is_named(backend):
    model = qrc.ising_model(**SETTINGS)
    runner = BACKENDS[backend]().compile(model, LABELS)
    other = qrc.ising_model(**SETTINGS | {"dt": 0.1})
    foreign = BACKENDS[backend]().compile(other, LABELS).run([0.5]).state
    for inputs, state, message in [
        ([0.1, np.nan], None, "NaN in the inputs at row 1"),
        ([np.inf], None, "infinite"),
        ([], None, "empty"),
        ([[0.1, 0.2]], None, "1 input channel"),
        (["high"], None, "real numbers"),
        ([0.5], foreign, r"another model \(different dt\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            runner.run(inputs, state)
    with pytest.raises(ValueError, match="length 3"):
        BACKENDS[backend]().compile(model, ["IIZ"])
