"""Summaries of forecast errors, on errors that are set by hand."""

import numpy as np
import pytest

from qrc_circuits.analysis.forecast_errors import forecast_errors, paired_errors

TRUTH = np.arange(8.0).reshape(2, 4)


def test_opposite_errors_cancel_only_in_the_averaged_forecast():
    result = forecast_errors(TRUTH + np.array([1.0, -1.0, 3.0])[:, None, None], TRUTH)
    values = {name: estimate.value for name, estimate in result.items()}
    assert values == pytest.approx({"mean": 11 / 3, "median": 1, "averaged": 1})


@pytest.mark.parametrize("shape", [(100, 1, 1), (1, 100, 1)], ids=["realizations", "starts"])
def test_the_interval_has_the_textbook_width_along_either_axis(shape):
    squared = np.random.default_rng(0).uniform(1, 2, shape)
    mean = forecast_errors(np.sqrt(squared), np.zeros(shape[1:]))["mean"]
    assert mean.high - mean.low == pytest.approx(2 * 1.96 * squared.std() / 10, rel=0.1)


def test_pairing_finds_a_small_gap_among_large_errors():
    squared = np.random.default_rng(1).uniform(1, 100, (20, 2, 1))
    result = paired_errors(TRUTH + np.sqrt(squared - 0.01), TRUTH + np.sqrt(squared), TRUTH)
    assert result["mean difference"] == pytest.approx((-0.01,) * 3)
    assert result["share won"] == (1, 1, 1)


def test_shapes_must_agree():
    with pytest.raises(ValueError, match="realization, start, step"):
        forecast_errors(TRUTH, TRUTH)
    with pytest.raises(ValueError, match="as many realizations"):
        paired_errors([TRUTH], [TRUTH, TRUTH], TRUTH)
