"""Every stage on every simulator, against references that share no code with them."""

import json

import numpy as np
import pytest
from core_cases import features
from stage_cases import random_case

import qrc_circuits as qrc


def run(backend, case):
    return features(backend, case.model, case.inputs, case.observables)


@pytest.mark.parametrize("seed", range(40))
def test_exact_matches_the_reference(seed):
    case = random_case(seed)
    expected = case.reference()
    assert np.abs(expected).max() > 0.01
    np.testing.assert_allclose(run(qrc.ExactBackend(), case), expected, atol=1e-10, rtol=0)


@pytest.mark.parametrize("seed", range(20))
def test_fused_matches_aer(seed):
    case, order = random_case(seed, n_steps=2), 2 + 2 * (seed % 2)
    channels = "kraus" if seed % 3 == 2 else "reset"
    aer = run(qrc.DensityMatrixBackend(1, order=order, channels=channels), case)
    np.testing.assert_allclose(run(qrc.FusedBackend(1, order=order), case), aer, atol=1e-9, rtol=0)


@pytest.mark.parametrize("seed", range(20))
def test_circuits_converge_to_exact_at_second_order(seed):
    case = random_case(seed)
    exact = run(qrc.ExactBackend(), case)
    coarse, fine = (np.linalg.norm(run(qrc.FusedBackend(k), case) - exact) for k in (16, 32))
    assert fine < 1e-11 or coarse / fine == pytest.approx(4, rel=0.05)


@pytest.mark.parametrize("seed", range(15))
def test_a_model_survives_json(seed):
    case = random_case(seed)
    copy = qrc.ReservoirModel.from_dict(json.loads(json.dumps(case.model.to_dict())))
    assert (copy, copy.step) == (case.model, case.model.step)
    assert copy != random_case(seed + 60).model
