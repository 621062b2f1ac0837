"""The tables of Fig. 3, on errors that are set by hand."""

import numpy as np
import pandas as pd
import pytest

from qrc_circuits.experiments.paper_tables import bootstrap, forecasts

TRUTH = np.arange(8.0).reshape(2, 4)


def rows(strength, misses):
    """Forecasts that miss by a constant for each (realization, start), in no order."""
    return pd.DataFrame(
        {"swap_angle": 1, "memory_strength": strength, "realization": number, "start": start}
        | {"mse": miss**2, "forecast": TRUTH[start] + miss, "truth": TRUTH[start]}
        | {"clipped": 0, "error": None}
        for (number, start), miss in np.ndenumerate(misses)
    ).sample(frac=1, random_state=0)


def test_opposite_errors_cancel_only_in_the_averaged_forecast():
    tables = forecasts(rows(0.5, [[1, 2], [-1, 2], [3, 2]]))
    values = tables["errors"].set_index("mse")["value"].to_dict()
    assert values == pytest.approx({"mean": 23 / 6, "median": 4, "averaged": (1 + 4) / 2})
    assert tables["paired"].empty


@pytest.mark.parametrize("shape", [(100, 1), (1, 100)], ids=["realizations", "starts"])
def test_the_interval_has_the_textbook_width_along_either_axis(shape):
    squared = np.random.default_rng(0).uniform(1, 2, shape)
    mean = bootstrap(np.mean, squared)
    assert mean["high"] - mean["low"] == pytest.approx(2 * 1.96 * squared.std() / 10, rel=0.1)


def test_pairing_finds_a_small_gap_among_large_errors_in_the_pairs_that_are_whole():
    squared = np.random.default_rng(1).uniform(1, 100, (20, 2))
    half = rows(0.5, np.sqrt(squared - 0.01)).query("realization != 3")
    paired = forecasts(pd.concat([half, rows(1.0, np.sqrt(squared))], ignore_index=True))["paired"]
    mean, _, won = paired[["value", "low", "high", "n"]].to_numpy().tolist()
    assert mean == pytest.approx([-0.01, -0.01, -0.01, 19])
    assert won == [1, 1, 1, 19]
