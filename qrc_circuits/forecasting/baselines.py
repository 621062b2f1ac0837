"""What a forecast is compared with, and the table of scores."""

from collections.abc import Mapping
from itertools import product

import numpy as np
import pandas as pd

from qrc_circuits.forecasting.dynamics import EchoStateNetwork
from qrc_circuits.forecasting.form import DataForm
from qrc_circuits.forecasting.splits import Outcome, SplitPanel
from qrc_circuits.learning.closed_loop import valid_steps

RESERVOIR = "quantum reservoir"
MEMORYLESS = "same reservoir without memory"
NETWORK = "echo state network"
LINEAR = "linear autoregression"
SEASONAL = "seasonal last value"
LAST = "last value"

MAX_NETWORK_UNITS = 5000


def repeat_last(data: SplitPanel, period: int) -> Outcome:
    """Backtest repeating the last ``period`` values."""
    values, splits = data.panel.values, data.backtest
    sources = data.panel.back(splits.origins[:, None], period - np.arange(splits.horizon) % period)
    return Outcome(values[data.panel.back(splits.rows, period)], values[sources])


def network_grid(units: int, n_inputs: int, seed: int) -> list[EchoStateNetwork]:
    """Echo state networks from gentle to strongly driven, among which validation picks."""
    return [
        EchoStateNetwork(units, n_inputs, seed, radius=radius, scaling=scaling, leak=leak)
        for (radius, leak), scaling in product([(0.7, 1.0), (1.1, 1.0), (1.1, 0.5)], [0.3, 1.2])
    ]


def score_table(data: SplitPanel, form: DataForm, outcomes: Mapping[str, Outcome]) -> pd.DataFrame:
    """One row of backtest scores per series, column and method. Gaps are never scored."""
    panel, splits = data.panel, data.backtest
    by_row, by_origin = panel.series[splits.rows], panel.series[splits.origins]
    by_step = np.repeat(by_origin, splits.horizon)
    variance = pd.DataFrame(panel.truth[splits.rows]).groupby(by_row).var(ddof=0)
    known = panel.rows(0, data.end)
    spread = pd.DataFrame(panel.truth[known]).groupby(panel.series[known]).std().to_numpy()
    spread = np.where(spread > 0, spread, data.unit)
    tables = []
    for method, outcome in outcomes.items():
        one_step, paths = data.errors(splits, outcome)
        valid = valid_steps(paths[..., None].swapaxes(1, 2) / spread[by_origin, :, None, None])
        paths = paths.reshape(-1, panel.n_targets)
        scores = {
            "one_step_nmse": pd.DataFrame(one_step**2).groupby(by_row).mean() / variance,
            "mae": pd.DataFrame(np.abs(paths)).groupby(by_step).mean(),
            "rmse": pd.DataFrame(paths**2).groupby(by_step).mean() ** 0.5,
            "valid_steps": pd.DataFrame(valid).groupby(by_origin).mean(),
        }
        table = pd.DataFrame({name: score.stack() for name, score in scores.items()})
        tables.append(table.assign(method=method, uses_features=outcome.uses_features))
    table = pd.concat(tables).sort_index(kind="stable").replace(np.inf, np.nan)
    names = {
        "series": [form.names[k] for k in table.index.get_level_values(0)],
        "column": [form.targets[k] for k in table.index.get_level_values(1)],
    }
    table = table.assign(**names).reset_index(drop=True)
    return table[["series", "column", "method", *scores, "uses_features"]]
