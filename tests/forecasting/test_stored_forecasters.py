import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import qrc_circuits as qrc

STORED = Path(__file__).with_name("stored")
EXPECTED = {v: json.loads((STORED / f"expected-v{v}.json").read_text()) for v in (1, 2)}
EXPECTED[2] |= json.loads((STORED / "expected-fractional-v2.json").read_text())
EXPECTED[2] |= json.loads((STORED / "expected-streams-v2.json").read_text())
ANSWERS = {
    1: runpy.run_path(STORED / "stored_cases.py")["answers"],
    2: runpy.run_path(STORED / "stored_cases_v2.py")["answers"],
}


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize(("version", "case"), [(v, c) for v in EXPECTED for c in EXPECTED[v]])
def test_an_older_model_gives_the_forecasts_that_it_gave(version, case, saved_again, tmp_path):
    forecaster = qrc.ReservoirForecaster.load(STORED / f"{case}-v{version}.npz")
    if saved_again:
        forecaster.save(tmp_path / "model")
        forecaster = qrc.ReservoirForecaster.load(tmp_path / "model")
    found, expected = ANSWERS[version](forecaster, case), EXPECTED[version][case]
    assert found["description"] == expected["description"]
    for moment in ("saved", "updated"):
        ours, theirs = found[moment], expected[moment]
        assert ours["times"] == theirs["times"]
        # Only here do the new rows show a shift, whose size is measured in noise of 1.
        tolerance = 2 if (case, moment) == ("leap", "updated") else 1e-6
        np.testing.assert_allclose(ours["values"], theirs["values"], 1e-6, tolerance)
        # Intervals may improve, but those of these models are not to change in kind.
        widths = [np.subtract(one["upper"], one["lower"]).mean() for one in (ours, theirs)]
        assert 1 / 3 < widths[0] / widths[1] < 2
