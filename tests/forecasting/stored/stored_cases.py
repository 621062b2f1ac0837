"""The saved forecasters in this folder, and what each gave when it was saved.

Version 0.1.0 wrote them, by running this file. Never write them again with a later version.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

import qrc_circuits as qrc

FOLDER = Path(__file__).parent
N_NEW, HORIZON = 7, 5


def henon(n):
    x = np.zeros(n + 100)
    for t in range(2, len(x)):
        x[t] = 1 - 1.4 * x[t - 1] ** 2 + 0.3 * x[t - 2]
    return x[100:]


def sales(n, seed):
    t, noise = np.arange(n), np.random.default_rng(seed).normal(0, 0.01, n)
    values = 50 * np.exp(0.01 * t + 0.2 * np.sin(np.pi * t / 6) + noise)
    return pd.Series(values, pd.date_range("2010-01-31", periods=n, freq="ME"), name="sales")


def data_of(case):
    """The whole series, and covariates that reach past its end."""
    hours = pd.date_range("2024-03-20", periods=300, freq="h", tz="Europe/Paris")
    offer = pd.Series(np.random.default_rng(1).integers(0, 2, 300), hours, name="offer")
    if case == "unused":
        return sales(100, 0), None
    if case == "shops":
        return {"north": sales(90, 1), "south": 3 * sales(70, 2)}, None
    if case == "covariates":
        return pd.Series(henon(280), hours[:280], name="load") + 0.1 * offer[:280], offer
    if case == "columns":
        return pd.DataFrame({"x": henon(251)[1:], "y": henon(250) ** 2}), None
    if case == "counts":
        values = np.random.default_rng(3).poisson(1.5, 60).astype(float)
        return pd.Series(values, range(1960, 2020), name="storms"), None
    if case == "falling":
        return 70.0 - np.arange(69) + np.random.default_rng(4).normal(0, 0.2, 69), None
    return henon(250), None


def parameters():
    own = qrc.ising_model([[0, 0.5], [0.5, 0]], 0.7, 1.2, 0.8, qrc.AncillaMemory(0.3, 0.6))
    alone = {"linear": False, "n_reservoirs": 1}
    return {
        "embedded": {},
        "residual": {"memory": "residual", "residual_delay": 3, "damping_rate": 0.8},
        "markovian": {"memory": "none", "backend": "exact", "damping_rate": 0.8},
        "own-model": {"model": own, "readout": Ridge(1e-6), "linear": False},
        "shots": {"backend": qrc.FusedBackend(2, shots=2000), **alone},
        "twin": {"backend": qrc.FusedBackend(1, device="fake_manila"), "memory": "none", **alone},
        "aer": {"backend": qrc.DensityMatrixBackend(1), "memory": "none", **alone},
        "covariates": {"linear": False},
        **{case: {} for case in ("unused", "shops", "columns", "counts", "falling")},
    }


def part(data, rows):
    if isinstance(data, dict):
        return {name: part(one, rows) for name, one in data.items()}
    return data.iloc[rows] if hasattr(data, "iloc") else data[rows]


def answers(forecaster, case):
    """The forecast and its interval, before and after an update with the last rows."""
    data, covariates = data_of(case)

    def forecast():
        result = forecaster.forecast_with_intervals(HORIZON, level=0.8, covariates=covariates)
        found = {}
        for key in ("values", "lower", "upper"):
            value = getattr(result, key)
            table = pd.concat(value) if isinstance(value, dict) else pd.DataFrame(value)
            found[key] = np.ravel(table).tolist()
        return found | {"times": [str(time) for time in table.index]}

    before = forecast()
    forecaster.update(part(data, slice(-N_NEW, None)), covariates=covariates)
    return {"description": forecaster.description_, "saved": before, "updated": forecast()}


if __name__ == "__main__":
    expected = {}
    for case, own in parameters().items():
        data, covariates = data_of(case)
        fitted = qrc.ReservoirForecaster(
            **{"n_qubits": 2, "n_reservoirs": 2, "random_state": 0} | own
        )
        fitted.fit(part(data, slice(-N_NEW)), covariates=covariates)
        fitted.save(FOLDER / f"{case}-v1.npz")
        expected[case] = answers(fitted, case)
    lines = [f"{json.dumps(case)}: {json.dumps(found)}" for case, found in expected.items()]
    (FOLDER / "expected-v1.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
