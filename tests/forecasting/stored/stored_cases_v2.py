"""The saved forecasters of format 2 in this folder, and what each gave when it was saved.

Version 0.2.0 wrote them, by running this file. Never write them again with a later version.
"""

import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from sklearn.linear_model import Ridge

import qrc_circuits as qrc

FOLDER = Path(__file__).parent
FIRST = runpy.run_path(FOLDER / "stored_cases.py")
N_NEW, HORIZON, part = FIRST["N_NEW"], 12, FIRST["part"]


def monthly(values):
    return pd.Series(values, pd.date_range("1980", periods=len(values), freq="MS"), dtype=float)


def data_of(case):
    """The whole series, and covariates that reach past its end."""
    noise, t = np.random.default_rng(5).normal(size=500), np.arange(500)
    if case == "filter":
        orbit = np.ones((8000, 3))
        for k, (x, y, z) in enumerate(orbit[:-1]):  # Euler steps of Lorenz's system
            slopes = [10 * (y - x), x * (28 - z) - y, x * y - 8 * z / 3]
            orbit[k + 1] = orbit[k] + 0.005 * np.array(slopes)
        return orbit[2000::10] + 0.2 * np.random.default_rng(6).normal(size=(600, 3)), None
    own = {
        "break": monthly(100 + noise + 40 * (t >= 50))[:67],
        "early-break": monthly(100 + noise + 40 * (t >= 30))[:127],
        "long-break": monthly(100 + noise + 40 * (t >= 440))[:467],
        "followed-break": monthly(100 + noise + 40 * (t >= 60))[:72],
        "leap": monthly(100 + noise + 40 * (t >= 59))[:67],
        "outlier": monthly(100 + 0.7 * noise.cumsum() + 500 * (t == 46))[:57],
        "long-outlier": monthly(100 + 0.7 * noise.cumsum() + 500 * (t == 430))[:457],
        "smoothers": monthly((100 + 3 * noise.cumsum()) * (1 + 0.2 * np.sin(np.pi * t / 6)))[:87],
        "growth": (t**2 + noise)[:77],
        "launch": monthly((50 + 3 * noise) * (t >= 48))[:61],
        "zeros": {"none": np.zeros(47), "some": np.round(5 + noise[:47])},
        "bounded": np.sin(t / 3) + 0.3 * noise,
    }
    if case in own:
        return own[case], None
    return FIRST["data_of"]("shops" if case == "groups" else case)


def parameters():
    circuit = QuantumCircuit(2)
    circuit.rx(2 * Parameter("x"), 0)
    circuit.rzz(0.9, 0, 1)
    circuit.ry(0.6, [0, 1])
    stages = [qrc.Channel("damping", 0, strength=0.8), qrc.Gates(circuit), qrc.Read()]
    stages += [qrc.Channel("damping", 1, strength=0.5), qrc.Gates(circuit), qrc.Read()]
    alone = {"linear": False, "n_reservoirs": 1}
    plain = (
        "reservoirs", "smoothers", "groups", "counts", "break", "early-break", "long-break",
        "followed-break", "leap", "outlier", "long-outlier", "growth", "launch", "zeros", "bounded",
    )  # fmt: skip
    return {
        "filter": {"n_qubits": 3, "n_reservoirs": 2, "horizon": 10},
        "ising": {"field": 0.7, "damping_rate": 0.8, "linear": False},
        "own-model": {
            "model": qrc.ReservoirModel.from_stages(2, stages),
            "readout": Ridge(1e-6),
            "linear": False,
        },
        "shots": {"backend": qrc.FusedBackend(2, shots=2000, seed=3), **alone},
        "twin": {"backend": qrc.FusedBackend(1, device="fake_manila"), "memory": "none", **alone},
        "covariates": {"linear": False},
        **{case: {} for case in plain},
    }


def answers(forecaster, case):
    """The forecast and its interval, before and after an update with the last rows."""
    data, covariates = data_of(case)

    def forecast():
        result = forecaster.forecast_with_intervals(HORIZON, level=0.8, covariates=covariates)
        found = {}
        for key in ("values", "lower", "upper"):
            value = getattr(result, key)
            parts = value.values() if isinstance(value, dict) else [value]
            table = pd.concat(map(pd.DataFrame, parts))
            found[key] = np.ravel(table).tolist()
        return found | {"times": [str(time) for time in table.index]}

    before = forecast()
    forecaster.update(part(data, slice(-N_NEW, None)), covariates=covariates, new_rows=True)
    return {"description": forecaster.description_, "saved": before, "updated": forecast()}


if __name__ == "__main__":
    expected = {}
    for case, own in parameters().items():
        data, covariates = data_of(case)
        fitted = qrc.ReservoirForecaster(
            **{"n_qubits": 2, "n_reservoirs": 2, "random_state": 0} | own
        )
        if case == "followed-break":
            fitted.fit(data[:60]).update(data[60:-N_NEW])
        else:
            fitted.fit(part(data, slice(-N_NEW)), covariates=covariates)
        fitted.save(FOLDER / f"{case}-v2.npz")
        expected[case] = answers(fitted, case)
    lines = [f"{json.dumps(case)}: {json.dumps(found)}" for case, found in expected.items()]
    (FOLDER / "expected-v2.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
