import json
import os
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from qiskit.circuit.library import CXGate
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer.noise import NoiseModel, depolarizing_error
from sklearn.linear_model import GammaRegressor, Ridge
from sklearn.svm import SVR

import qrc_circuits as qrc
from qrc_circuits.execution import ReservoirState
from qrc_circuits.forecasting.encoding import Trend
from qrc_circuits.forecasting.prediction import LinearForm, Predictor
from qrc_circuits.forecasting.saving import with_weights

Forecaster = qrc.ReservoirForecaster
STORED = Path(__file__).with_name("stored")


def dated(n):
    times = pd.date_range("2024-03-20", periods=n, freq="h", tz="Europe/Paris")
    return pd.Series(qrc.mackey_glass(n), times, name="=1+1")


def small(**parameters):
    return Forecaster(**{"n_qubits": 2, "n_reservoirs": 2, "random_state": 0} | parameters)


def altered(path, folder, header, arrays=()):
    stored = dict(np.load(path)) | dict(arrays)
    stored["header"] = np.bytes_(json.dumps(json.loads(stored["header"].item()) | header))
    np.savez(folder / "altered.npz", **stored)
    return folder / "altered.npz"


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
        {"backend": qrc.FusedBackend(2, shots=500)},
        {"backend": qrc.FusedBackend(1, device="fake_manila"), "memory": "none"},
        {"model": qrc.ising_model([[0, 0.5], [0.5, 0]]), "backend": "exact"},
        {"readout": Ridge(1e-6)},
    ],
)
def test_a_loaded_model_carries_on_as_the_original_does(tmp_path, parameters):
    series = dated(130)
    original = small(**parameters, linear=False, horizon=3).fit(series[:100])
    original.save(tmp_path / "model")
    loaded = Forecaster.load(tmp_path / "model")
    assert repr(loaded) == repr(original)
    assert "reads" in loaded.description_
    pd.testing.assert_frame_equal(loaded.scores_, original.scores_)
    ours, theirs = (m.update(series[100:]).forecast_with_intervals(6) for m in (loaded, original))
    pd.testing.assert_series_equal(ours.upper, theirs.upper, rtol=1e-12)


@pytest.mark.parametrize("readout", [Ridge(1e-6), Ridge(1e-6, fit_intercept=False)])
def test_a_regressor_of_several_targets_is_saved_as_its_weights(tmp_path, readout):
    original = small(readout=readout, backend="exact", linear=False, horizon=2).fit(qrc.lorenz(300))
    original.save(tmp_path / "model")
    assert "reads" in original.description_
    loaded = Forecaster.load(tmp_path / "model")
    np.testing.assert_allclose(loaded.forecast(4), original.forecast(4), rtol=1e-7)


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
    gamma = GammaRegressor().fit([[0.0], [1.0], [2.0]], [1.0, 2.0, 5.0])
    predictor = Predictor(LinearForm(Trend()), np.empty((0, 1)), np.ones(1), regressor=gamma)
    with pytest.raises(ValueError, match="cannot be saved"):
        with_weights(predictor, 1)


def test_an_interrupted_save_keeps_the_old_file(saved, tmp_path, monkeypatch):
    def fail(_):
        raise OSError("disk full")

    (tmp_path / "model").write_bytes(saved[1].read_bytes())
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="disk full"):
        small().fit(dated(50)).save(tmp_path / "model")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [saved[1].read_bytes()]


def test_a_file_cannot_name_a_real_device_or_another_class(saved, tmp_path):
    for name, settings in [("FusedBackend", {"device": "ibm_kingston"}), ("Popen", {})]:
        parameters = {"backend": {"type": name, "value": settings}}
        with pytest.raises(ValueError, match="damaged"):
            Forecaster.load(altered(saved[1], tmp_path, {"parameters": parameters}))


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "pickle"])
def test_a_damaged_file_is_named(saved, tmp_path, damage):
    data = bytearray(saved[1].read_bytes())
    data[len(data) // 2] ^= 0xFF
    content = {"empty": b"", "cut": data[:-100], "flipped": data, "pickle": b"\x80\x04N."}
    (tmp_path / "model").write_bytes(content[damage])
    with pytest.raises(ValueError, match="damaged, or is not a saved forecaster"):
        Forecaster.load(tmp_path / "model")


def test_a_newer_file_asks_for_an_upgrade(saved, tmp_path):
    with pytest.raises(ValueError, match=r"version 4.*Upgrade"):
        Forecaster.load(altered(saved[1], tmp_path, {"version": 4}))


@pytest.mark.parametrize(
    ("header", "arrays"),
    [
        ({"linear_form": {"trend": {"lag": 0}, "order": 10**9}}, {}),
        ({}, {"n_origins": np.array(-1)}),
        ({"form": {"indexes": []}}, {}),
        ({}, {"bound": np.ones(2)}),
        ({}, {"low": np.full((1, 1), np.inf)}),
        ({}, {"closed": np.zeros((0, 1), bool)}),
        ({}, {"offsets": np.zeros(0, int)}),
        ({}, {"weights": np.zeros((29, 1))}),
        ({}, {"weights": np.full((32, 1), np.nan)}),
        ({}, {"linear": np.zeros((77, 1))}),
        ({}, {"state_0_1": np.zeros((1, 17))}),
        ({}, {"lengths": np.array([10**9])}),
        ({}, {"quantiles": np.zeros((3, 1))}),
    ],
)
def test_parts_that_do_not_fit_together_are_refused_on_loading(saved, tmp_path, header, arrays):
    with pytest.raises(ValueError, match="damaged"):
        Forecaster.load(altered(saved[1], tmp_path, header, arrays))


def peak_memory(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_a_small_file_cannot_take_much_memory(saved, tmp_path):
    np.savez_compressed(tmp_path / "packed.npz", **np.load(saved[1]), extra=np.zeros(4 * 10**6))

    def refused():
        with pytest.raises(ValueError, match="would unpack to 32 MB"):
            Forecaster.load(tmp_path / "packed.npz")

    assert peak_memory(refused) < 4e6
    old = STORED / "covariates-v1.npz"
    (index,) = json.loads(np.load(old)["header"].item())["indexes"]
    long = altered(old, tmp_path, {"indexes": [index | {"length": 3 * 10**6}]})
    assert peak_memory(lambda: Forecaster.load(long)) < 8e6
    last = pd.Timestamp(index["start"]) + pd.Timedelta(hours=3 * 10**6 - 1)
    assert Forecaster.load(long).live_.form.indexes[0][-1] == last


def test_only_a_saved_forecaster_is_replaced_and_it_keeps_its_mode_and_link(saved, tmp_path):
    np.savez(tmp_path / "data.npz", header=np.arange(3))
    before = (tmp_path / "data.npz").read_bytes()
    with pytest.raises(FileExistsError, match="not a saved forecaster"):
        saved[0].save(tmp_path / "data.npz")
    assert (tmp_path / "data.npz").read_bytes() == before
    (tmp_path / "real").write_bytes((STORED / "unused-v1.npz").read_bytes()[:5000])
    (tmp_path / "real").chmod(0o600)
    (tmp_path / "link").symlink_to(tmp_path / "real")
    saved[0].save(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600
    assert Forecaster.load(tmp_path / "real").description_ == saved[0].description_


@pytest.mark.parametrize(
    "backend",
    [qrc.ExactBackend(), qrc.FusedBackend(3), qrc.FusedBackend(4, shots=10**6)],
)
def test_a_backend_with_other_features_is_refused(backend):
    with pytest.raises(ValueError, match="not fitted on this backend"):
        Forecaster.load(STORED / "embedded-v1.npz", backend=backend)


def test_a_backend_with_the_same_features_is_accepted():
    path = STORED / "aer-v1.npz"
    fused = Forecaster.load(path, backend=qrc.FusedBackend(1))
    np.testing.assert_allclose(fused.forecast(3), Forecaster.load(path).forecast(3), atol=1e-6)


def test_unused_reservoirs_are_not_saved(tmp_path):
    walks = {k: np.random.default_rng(k).normal(size=40).cumsum() for k in range(20)}
    forecaster = Forecaster(random_state=0).fit(walks)
    forecaster.save(tmp_path / "model")
    assert "unused" in forecaster.description_
    assert (tmp_path / "model").stat().st_size < 100_000  # One series' states take 262 kB.


def test_a_file_never_holds_a_device_backend(tmp_path):
    backend = qrc.RuntimeBackend("fake_manila", shots=256, window=3, seed=0, gate_by_gate=False)
    parameters = {"n_reservoirs": 1, "memory": "none", "observables": "z", "linear": False}
    original = small(**parameters, backend=backend).fit(qrc.mackey_glass(40))
    original.save(tmp_path / "model")
    with pytest.raises(ValueError, match="backend="):
        Forecaster.load(tmp_path / "model")
    for other in (qrc.FusedBackend(1), replace(backend, trotter_steps=2)):
        with pytest.raises(ValueError, match="not fitted on this backend"):
            Forecaster.load(tmp_path / "model", backend=other)
    loaded = Forecaster.load(tmp_path / "model", backend=backend)
    np.testing.assert_array_equal(loaded.forecast(2), original.forecast(2))


def test_a_saved_model_keeps_the_circuits_that_its_tolerance_chose(saved, monkeypatch):
    monkeypatch.setattr("qrc_circuits.backends.circuit_simulator.Chooser", None)
    loaded = Forecaster.load(saved[1])
    pd.testing.assert_series_equal(loaded.forecast(3), saved[0].forecast(3))


class Leaky(qrc.Memory):
    def count_qubits(self, n):
        return 1

    def after(self, n):
        return [qrc.Channel(CXGate(), [0, n]), qrc.Channel("damping", n, strength=0.5)]


class OwnState(ReservoirState):
    kind = "own"


class Halving:
    """A backend from outside the package, with a kind of state of its own."""

    def __init__(self, factor=0.5):
        self.factor = factor

    def compile(self, model, observables="two-body"):
        inner = qrc.ExactBackend().compile(model, observables)

        def run(inputs, state=None, *, progress=None):
            result = inner.run(inputs, state)
            state = OwnState(model, result.state.data, result.state.steps)
            return replace(result, features=self.factor * result.features, state=state)

        return SimpleNamespace(model=model, observables=inner.observables, run=run)


def noisy_backend():
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.01, 2), ["cx"])
    return qrc.FusedBackend(1, noise_model=noise)


WRITTEN = qrc.ReservoirModel.from_stages(
    2, [qrc.Write([0]), *[qrc.Evolve({"XX": 0.7, "IZ": 1.0, "ZI": 0.4}), qrc.Read()] * 2]
)


@pytest.mark.parametrize(
    ("parameters", "needs_backend"),
    [
        ({"model": WRITTEN, "observables": [SparsePauliOp(["ZI", "XY"], [1, 0.3]), "IZ"]}, False),
        ({"memory": Leaky(), "backend": "exact"}, False),
        ({"memory": qrc.AncillaMemory(interaction=CXGate(), qubits=[1])}, False),
        ({"backend": Halving()}, True),
        ({"backend": noisy_backend(), "memory": "none"}, True),
    ],
)
def test_own_models_memories_and_backends_are_saved(tmp_path, parameters, needs_backend):
    series = qrc.mackey_glass(70)
    original = small(**parameters, n_reservoirs=1, linear=False, horizon=2).fit(series[:60])
    original.save(tmp_path / "model")
    if needs_backend:
        with pytest.raises(ValueError, match="not fitted on this backend"):
            Forecaster.load(tmp_path / "model", backend=Halving(0.6))
    backend = parameters["backend"] if needs_backend else None
    loaded = Forecaster.load(tmp_path / "model", backend=backend)
    np.testing.assert_allclose(*(one.update(series[60:]).forecast(3) for one in (loaded, original)))
