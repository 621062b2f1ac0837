"""How soon a reservoir forgets, on a qubit whose past decays at a known rate."""

import numpy as np
import pytest

import qrc_circuits as qrc
from qrc_circuits.backends.engines.forgetting import restart_errors, steps_left, steps_to_forget


def test_a_fresh_start_closes_in_at_the_rate_of_the_channel():
    # Each step shrinks ⟨Z⟩ by 0.7, so a start in |0⟩ is 0.7^k from a run that has reached 0.
    model = qrc.ReservoirModel.from_stages(1, [qrc.Channel("depolarizing", 0, strength=0.3)])
    runner = qrc.ExactBackend().compile(model, ["Z", "X"])
    errors = restart_errors(lambda inputs: runner.run(inputs).features, np.zeros(300), 30)
    np.testing.assert_allclose(errors, np.c_[0.7 ** np.arange(1, 31), np.zeros(30)], atol=1e-13)
    assert steps_to_forget(errors[:, 0], 1e-3) == 20  # 0.7^19 is 1.1e-3
    assert 10 + steps_left(errors[4, 0], errors[9, 0], 5, 1e-3) == pytest.approx(
        np.log(1e-3) / np.log(0.7)
    )


def test_a_gap_that_does_not_fall_is_never_forgotten():
    assert steps_to_forget(np.ones(7), 0.5) == 7
    assert steps_left(0.3, 0.3, 10, 0.1) == steps_left(0.0, 0.3, 10, 0.1) == np.inf
