"""Measure the default forecaster against its peers, on the data that forecast_data.py wrote.

python scripts/forecast_accuracy.py FOLDER [--half develop] [--only systems series classics]

The peers' scores are kept in FOLDER, as they do not change with the forecaster.
"""

import argparse
import json
import time
from pathlib import Path

import forecast_peers
import numpy as np
import pandas as pd

import qrc_circuits as qrc
from qrc_circuits.learning.valid_time import valid_steps

TRAINING_ROWS, POINTS_PER_PERIOD = 2000, 30
ORIGINS, HORIZON = TRAINING_ROWS + 200 * np.arange(5), 20 * POINTS_PER_PERIOD
VIEWS = ("all channels", "one channel", "1% noise")
PEERS = {
    "network": forecast_peers.network,
    "filtered network": forecast_peers.filtered_network,
    "NVAR": forecast_peers.nvar,
    "nearest stretch": forecast_peers.nearest_stretch,
}


def view_of(trajectory, view):
    """What is observed, and the clean values that forecasts are scored on."""
    clean = trajectory[:, :1] if view == "one channel" else trajectory
    size = 0.01 if view == "1% noise" else 0.0
    return clean + size * clean.std(axis=0) * np.random.default_rng(0).normal(
        size=clean.shape
    ), clean


def valid_periods(forecasts, clean):
    """The mean over origins, and at least one step so that a geometric mean exists."""
    errors = forecasts - clean[ORIGINS[:, None] + np.arange(HORIZON)]
    steps = valid_steps(errors / clean[:TRAINING_ROWS].std(axis=0))
    return max(float(steps.mean()), 1.0) / POINTS_PER_PERIOD


def our_forecasts(observed, **parameters):
    start = time.process_time()
    forecaster = qrc.ReservoirForecaster(random_state=0, **parameters).fit(observed[:TRAINING_ROWS])
    seconds = time.process_time() - start
    results = [
        forecaster.update(observed[:origin]).forecast_with_intervals(HORIZON) for origin in ORIGINS
    ]
    return results, seconds, forecaster


def score_system(observed, clean):
    results, seconds, forecaster = our_forecasts(observed)
    forecasts = np.array([result.values for result in results])
    low, high = observed[:TRAINING_ROWS].min(axis=0), observed[:TRAINING_ROWS].max(axis=0)
    away = (np.maximum(low - forecasts, forecasts - high) > (high - low) / 2).any(axis=(1, 2))
    warned = np.array([result.diverged for result in results])
    scores = {"ours": valid_periods(forecasts, clean)}
    reservoirs = forecaster.live_.bank
    with_memory = reservoirs is not None and any(m.memory for m in reservoirs.models)
    scores["without memory"] = scores["ours"]
    if with_memory and observed.shape[1] == 1:
        results = our_forecasts(observed, memory="none")[0]
        scores["without memory"] = valid_periods(np.array([r.values for r in results]), clean)
    elif observed.shape[1] > 1:
        scores["without memory"] = np.nan  # Only one view is fitted twice, to save time.
    return scores | {
        "used": reservoirs is not None,
        "with memory": with_memory,
        "ran away": int(away.sum()),
        "unwarned": int((away & ~warned).sum()),
        "seconds": seconds,
    }


def systems(folder, half):
    cache = folder / f"peers-{half}.json"
    known = json.loads(cache.read_text()) if cache.exists() else {}
    rows = []
    for name, trajectory in np.load(folder / f"systems-{half}.npz").items():
        for view in VIEWS:
            observed, clean = view_of(trajectory, view)
            peers = known.setdefault(f"{name}, {view}", {})
            for peer, forecast in PEERS.items():
                if peer not in peers and (peer != "filtered network" or view == "1% noise"):
                    forecasts = forecast(observed, TRAINING_ROWS, ORIGINS, HORIZON)
                    peers[peer] = valid_periods(forecasts, clean)
                    cache.write_text(json.dumps(known))
            scores = score_system(observed, clean) | peers
            rows.append({"system": name, "view": view} | scores)
    table = pd.DataFrame(rows)
    table.to_csv(folder / f"systems-{half}.csv", index=False)
    views = table.groupby("view", sort=False)
    times = views[["ours", "without memory", *PEERS]]
    print("Valid periods, geometric mean", times.agg(lambda v: np.exp(np.log(v).mean())), sep="\n")
    print("Valid periods, median", times.median(), sep="\n")
    print(views[["used", "with memory", "ran away", "unwarned"]].sum())
    print("Seconds per fit", views["seconds"].agg(["median", "max"]), sep="\n")


def series(folder, half):
    rows = []
    for one in json.loads((folder / f"series-{half}.json").read_text()):
        history, future, period = np.array(one["history"]), np.array(one["future"]), one["period"]
        if len(history) < 8:
            print(f"{one['collection']} {one['number']} is too short, and is left out.")
            continue
        spacing = {1: "YS", 4: "QS", 12: "MS"}[period]
        dated = pd.Series(history, pd.date_range("1950", periods=len(history), freq=spacing))
        forecaster = qrc.ReservoirForecaster(horizon=len(future), random_state=0).fit(dated)
        result = forecaster.forecast_with_intervals(level=0.9)
        scale = np.abs(history[period:] - history[:-period]).mean()
        methods = {"ours": (result.values, result.lower, result.upper)} | one["peers"]
        for method, curves in methods.items():
            values, lower, upper = np.array(curves)
            rows.append(
                {
                    "collection": one["collection"],
                    "period": period,
                    "method": method,
                    "MASE": np.abs(values - future).mean() / scale,
                    "coverage": ((lower <= future) & (future <= upper)).mean(),
                }
            )
    table = pd.DataFrame(rows)
    for by in (["collection"], ["collection", "period"]):
        print(table.pivot_table(["MASE", "coverage"], by, "method").round(3).to_string())


def classics(n_seeds=20):
    """Mackey-Glass and Santa Fe, on which the defaults were also developed."""
    whole, errors = qrc.mackey_glass(2150 + 400 * n_seeds), []
    for seed in range(n_seeds):
        values = whole[400 * seed :][:2150]
        forecast = qrc.ReservoirForecaster(random_state=seed).fit(values[:2000]).forecast(150)
        errors.append(np.mean((forecast - values[2000:]) ** 2))
    print(f"Mackey-Glass, 150-step MSE: median {np.median(errors):.2g}, worst {max(errors):.2g}")
    fits = (
        qrc.ReservoirForecaster(random_state=seed, horizon=100, baselines="all")
        for seed in range(n_seeds // 2)
    )
    scores = pd.concat(forecaster.fit(qrc.santa_fe()).scores_ for forecaster in fits)
    by_method = scores.groupby("method", sort=False)[["one_step_nmse", "mae"]]
    print("Santa Fe, backtest of 100 steps")
    print(by_method.agg(["median", "min", "max"]).to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--half", choices=["develop", "report"], default="develop")
    parts = ["systems", "series", "classics"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    if "systems" in arguments.only:
        systems(arguments.folder, arguments.half)
    if "series" in arguments.only:
        series(arguments.folder, arguments.half)
    if "classics" in arguments.only:
        classics()
