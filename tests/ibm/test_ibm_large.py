"""A reservoir too large to simulate is asked only for the options that are still missing."""

import numpy as np
import pytest
from ibm_standin import NAME

import qrc_circuits as qrc
from qrc_circuits import save_model

SERIES = np.random.default_rng(0).random(400)


@pytest.fixture(autouse=True)
def _too_many_gates_for_a_wide_twin(monkeypatch):
    """A step that really has so many would take long to route."""
    monkeypatch.setattr("qrc_circuits.backends.device.wide.MAX_COUPLINGS", 10)


def wide(n=11, damping_rate=1.0):
    couplings = np.pad(0.3 * (1 - np.eye(3)), (0, n - 3))
    return qrc.ising_model(couplings, np.linspace(0.3, 1.2, n), 1.0, damping_rate)


def half_damped():
    return wide(damping_rate=[1.0] * 5 + [0.0] * 6)


@pytest.mark.parametrize("length", [{"window": 3}, {"washout": 3}])
def test_a_plan_with_every_option_given_is_priced_and_not_refused(length):
    plan = qrc.plan(SERIES, model=wide(), observables="z", allow_weak_signal=True, **length)
    assert plan.refusals() == []
    summary = plan.summary()
    assert summary["device_seconds"] > 2
    assert summary["signal_to_noise"] is summary["predicted_nmse"] is None
    # Three steps of damping at rate 1 leave a coherence of exp(−3/2), and a washout has one more.
    steps = 3 if "window" in length else 4
    assert summary["truncation_error"] == pytest.approx(np.exp(-steps / 2))


def test_the_command_prints_such_a_plan(qrc):
    save_model(wide(), "wide.json")
    line = "plan santa-fe --points 40 --model wide.json --set observables=z --washout 12"
    code, out, error = qrc(line)
    assert code == 1
    assert "Price:" in out
    assert "--allow-weak-signal" in error
    assert "washout" not in error
    assert qrc(f"{line} --allow-weak-signal")[0] == 0


def test_a_window_is_asked_for_only_if_none_was_given():
    settings = {"model": half_damped(), "observables": "z", "protocol": "replay"}
    with pytest.raises(ValueError, match=r"has 11\. Use fewer, or give a window") as refusal:
        qrc.plan(SERIES, allow_weak_signal=True, **settings)
    assert "allow" not in str(refusal.value)
    plan = qrc.plan(SERIES, window=3, **settings)
    (reason,) = plan.refusals()
    assert "allow_weak_signal" in reason
    assert "window" not in reason


def test_a_backend_that_cannot_check_the_signal_sends_nothing(service):
    runner = qrc.RuntimeBackend(NAME, 100, window=2).compile(half_damped(), "z")
    with pytest.raises(ValueError, match="allow_weak_signal=True to RuntimeBackend") as refusal:
        runner.run(SERIES)
    assert "window" not in str(refusal.value)
    assert runner.truncation_error is None
    assert not service.requests
