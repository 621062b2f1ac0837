import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import GammaRegressor, Ridge
from sklearn.svm import SVR

import qrc_circuits as qrc

Forecaster = qrc.ReservoirForecaster
STORED = Path(__file__).with_name("stored")


def dated(n):
    times = pd.date_range("2024-03-20", periods=n, freq="h", tz="Europe/Paris")
    return pd.Series(qrc.mackey_glass(n), times, name="=1+1")


def small(**parameters):
    return Forecaster(**{"n_qubits": 2, "n_reservoirs": 2, "random_state": 0} | parameters)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "model.qrc"
    forecaster = small().fit(dated(400))
    forecaster.save(path)
    return forecaster, path


def test_another_process_gives_the_same_forecast(saved):
    forecaster, path = saved
    code = "import sys, qrc_circuits as q; "
    code += "print(q.ReservoirForecaster.load(sys.argv[1]).forecast(20).tolist())"
    output = subprocess.run([sys.executable, "-c", code, path], capture_output=True, check=True)
    assert "reads 30 features" in forecaster.description_
    assert json.loads(output.stdout) == forecaster.forecast(20).tolist()


@pytest.mark.parametrize(
    "parameters",
    [
        {"memory": qrc.ResidualMemory(0.4, 3), "graph": [(0, 1)], "observables": ["ZI", "XY"]},
        {"backend": qrc.FusedBackend(2, shots=500), "linear": False},
        {"backend": qrc.FusedBackend(1, device="fake_manila"), "memory": "none", "linear": False},
        {"model": qrc.ising_model([[0, 0.5], [0.5, 0]]), "backend": "exact"},
        {"readout": Ridge(1e-6), "linear": False},
    ],
)
def test_a_loaded_model_carries_on_as_the_original_does(tmp_path, parameters):
    series = dated(330)
    original = small(**parameters).fit(series[:300])
    original.save(tmp_path / "model")
    loaded = Forecaster.load(tmp_path / "model")
    assert repr(loaded) == repr(original)
    pd.testing.assert_frame_equal(loaded.scores_, original.scores_)
    ours, theirs = (m.update(series[300:]).forecast_with_intervals(6) for m in (loaded, original))
    pd.testing.assert_series_equal(ours.upper, theirs.upper, rtol=1e-12)


def test_a_file_of_format_version_1_still_opens():
    expected = json.loads((STORED / "forecaster-v1.json").read_text())
    forecaster = Forecaster.load(STORED / "forecaster-v1.npz")
    result = forecaster.forecast_with_intervals(5, covariates=np.zeros(5))
    for name in ("north", "south"):
        assert list(result.values[name].index.astype(str)) == expected[name]["dates"]
        np.testing.assert_allclose(result.values[name], expected[name]["values"], rtol=1e-6)
        np.testing.assert_allclose(result.upper[name], expected[name]["upper"], rtol=1e-6)


class Exponential(Ridge):
    def predict(self, X):
        return np.expm1(super().predict(X))


@pytest.mark.parametrize("readout", [SVR(), SVR(kernel="linear"), Exponential()])
def test_a_readout_that_needs_pickle_is_refused_and_the_old_file_kept(tmp_path, readout):
    (tmp_path / "model").write_text("earlier")
    forecaster = small(readout=readout, linear=False).fit(qrc.mackey_glass(100))
    with pytest.raises(ValueError, match="cannot be saved without pickle"):
        forecaster.save(tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_linear_model_with_a_link_function_is_not_taken_for_its_weights():
    from qrc_circuits.forecasting.plain_data import as_affine

    with pytest.raises(ValueError, match="cannot be saved"):
        as_affine(GammaRegressor().fit([[0.0], [1.0], [2.0]], [1.0, 2.0, 5.0]), 1)


def test_an_interrupted_save_keeps_the_old_file(saved, tmp_path, monkeypatch):
    def fail(_):
        raise OSError("disk full")

    (tmp_path / "model").write_text("earlier")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="disk full"):
        saved[0].save(tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "pickle"])
def test_a_damaged_file_is_named(saved, tmp_path, damage):
    data = bytearray(saved[1].read_bytes())
    data[len(data) // 2] ^= 0xFF
    content = {"empty": b"", "cut": data[:-100], "flipped": data, "pickle": b"\x80\x04N."}
    (tmp_path / "model").write_bytes(content[damage])
    with pytest.raises(ValueError, match="damaged, or is not a saved forecaster"):
        Forecaster.load(tmp_path / "model")


def test_a_newer_file_asks_for_an_upgrade(saved, tmp_path):
    arrays = dict(np.load(saved[1]))
    arrays["header"] = np.bytes_(json.dumps(json.loads(arrays["header"].item()) | {"version": 2}))
    np.savez(tmp_path / "model.npz", **arrays)
    with pytest.raises(ValueError, match=r"version 2.*Upgrade"):
        Forecaster.load(tmp_path / "model.npz")


def test_a_file_never_holds_a_device_backend(tmp_path):
    backend = qrc.RuntimeBackend("fake_manila", shots=256, window=3, seed=0, gate_by_gate=False)
    parameters = {"n_reservoirs": 1, "memory": "none", "observables": "z", "linear": False}
    original = small(**parameters, backend=backend).fit(qrc.mackey_glass(40))
    original.save(tmp_path / "model")
    with pytest.raises(ValueError, match="backend="):
        Forecaster.load(tmp_path / "model")
    loaded = Forecaster.load(tmp_path / "model", backend=backend)
    np.testing.assert_array_equal(loaded.forecast(2), original.forecast(2))
