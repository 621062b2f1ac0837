"""Measure the default forecaster on Mackey-Glass and Santa Fe, over ten seeds.

python scripts/forecast_accuracy.py
"""

import numpy as np
import pandas as pd

import qrc_circuits as qrc

SEEDS = range(10)

series = qrc.mackey_glass(2150)
forecasts = [
    qrc.ReservoirForecaster(random_state=s).fit(series[:2000]).forecast(150) for s in SEEDS
]
errors = np.mean((forecasts - series[2000:]) ** 2, axis=1)
print(f"Mackey-Glass, 150-step MSE: median {np.median(errors):.2g}, worst {errors.max():.2g}")

for name, data, horizon in (
    ("Mackey-Glass", qrc.mackey_glass(), 150),
    ("Santa Fe", qrc.santa_fe(), 100),
):
    fits = (
        qrc.ReservoirForecaster(random_state=s, horizon=horizon, baselines="all") for s in SEEDS
    )
    scores = pd.concat(forecaster.fit(data).scores_ for forecaster in fits)
    medians = scores.groupby("method", sort=False)[["one_step_nmse", "mae"]].median()
    print(f"\n{name}, backtest of {horizon} steps, medians")
    print(medians.to_string(float_format="{:.2g}".format))
