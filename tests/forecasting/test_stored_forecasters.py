import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import qrc_circuits as qrc

STORED = Path(__file__).with_name("stored")
EXPECTED = json.loads((STORED / "expected-v1.json").read_text())
answers = runpy.run_path(STORED / "stored_cases.py")["answers"]


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("case", EXPECTED)
def test_a_version_1_model_gives_what_it_gave(case, saved_again, tmp_path):
    forecaster = qrc.ReservoirForecaster.load(STORED / f"{case}-v1.npz")
    if saved_again:
        forecaster.save(tmp_path / "model")
        forecaster = qrc.ReservoirForecaster.load(tmp_path / "model")
    found, expected = answers(forecaster, case), EXPECTED[case]
    assert found["description"] == expected["description"]
    for moment in ("saved", "updated"):
        assert found[moment]["times"] == expected[moment]["times"]
        for key in ("values", "lower", "upper"):
            np.testing.assert_allclose(found[moment][key], expected[moment][key], 1e-6, 1e-6)
