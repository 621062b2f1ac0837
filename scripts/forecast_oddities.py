"""Measure how spikes, a shift of level and a launch affect forecasts of simulated monthly series.

python scripts/forecast_oddities.py [--first-seed 40000] [--series 200]

Each series is forecast as it is, and with each kind of oddity in its history. The default seeds
were used for no choice; the cleaning was developed on lower ones.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import qrc_circuits as qrc

HORIZON = 6
KINDS = ("random walk", "noise", "autoregression", "trend and season", "walk and season")


def simulate(kind, n_rows, rng):
    """A series near 200 whose one-step noise has a standard deviation of 1."""
    noise, time = rng.normal(size=n_rows), np.arange(n_rows)
    season = rng.uniform(3, 20) * np.sin(np.pi * time / 6 + rng.uniform(0, 2 * np.pi))
    shapes = (
        noise.cumsum(),
        noise,
        lfilter([1], [1, -rng.uniform(0.3, 0.9)], noise),
        rng.uniform(-0.3, 0.8) * time + season + noise,
        (noise + 0.2).cumsum() + season,
    )
    return 200 + shapes[KINDS.index(kind)]


def variants(values, rng):
    """The whole series in each variant. Only its history, before the last rows, has oddities."""
    n, time = len(values) - HORIZON, np.arange(len(values))
    count = rng.integers(1, 5)
    spiked = values.copy()
    sizes = rng.choice([-1, 1], count) * 10 ** rng.uniform(0.5, 3, count)
    spiked[rng.choice(n, count, replace=False)] += sizes
    shift = rng.choice([-1, 1]) * 10 ** rng.uniform(0.5, 2)
    return {
        "plain": values,
        "1 to 4 spikes": spiked,
        "level shift": values + shift * (time >= rng.integers(5, n - 2)),
        "launch": values * (time >= rng.integers(5, n - 2)),
    }


def scores(seed):
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    values = simulate(kind, rng.integers(36, 150) + HORIZON, rng)
    for variant, whole in variants(values, rng).items():
        series = pd.Series(whole, pd.date_range("2000", periods=len(whole), freq="MS"))
        # Reservoirs do not help on such series, and small ones are quicker to rule out.
        forecaster = qrc.ReservoirForecaster(
            n_qubits=2, n_reservoirs=1, backend="exact", horizon=HORIZON, random_state=0
        )
        result = forecaster.fit(series[:-HORIZON]).forecast_with_intervals(level=0.9)
        truth = series[-HORIZON:]
        yield {
            "seed": seed,
            "kind": kind,
            "variant": variant,
            "coverage": truth.between(result.lower, result.upper).mean(),
            "MAE": (result.values - truth).abs().mean(),
            "width": (result.upper - result.lower).mean(),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first-seed", type=int, default=40_000)
    parser.add_argument("--series", type=int, default=200)
    arguments = parser.parse_args()
    seeds = arguments.first_seed + np.arange(arguments.series)
    table = pd.DataFrame([row for seed in seeds for row in scores(seed)])
    summary = table.groupby("variant", sort=False).agg(
        {"coverage": "mean", "MAE": "mean", "width": "median"}
    )
    print(summary.assign(MAE_over_plain=summary["MAE"] / summary["MAE"]["plain"]).round(3))
    print(table.pivot_table(["coverage", "MAE"], "kind", "variant").round(2).to_string())
