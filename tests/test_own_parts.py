"""Models, memories and backends of a user's own, in the estimators, diagnostics and sweeps."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
from qiskit import qpy
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.circuit.library import CRYGate
from typer.testing import CliRunner

import qrc_circuits as qrc
from qrc_circuits.analysis.contraction import capacity_envelope, contraction
from qrc_circuits.analysis.echo import echo_state
from qrc_circuits.analysis.non_markovianity import blp_measure, trace_distances
from qrc_circuits.cli.app import app
from qrc_circuits.execution import RunResult, State, initial_state

SHORT = {"washout": 40, "train": 150, "test": 80, "max_delay": 4}
INPUTS = np.random.default_rng(0).uniform(size=200)


@dataclass(frozen=True)
class SharedQubit(qrc.Memory):
    """One memory qubit, which every reservoir qubit turns and is turned by."""

    angle: float = 0.8

    def count_qubits(self, n):
        return 1

    def after(self, n):
        pairs = [pair for qubit in range(n) for pair in ([qubit, n], [n, qubit])]
        turns = [qrc.Channel(CRYGate(self.angle), pair) for pair in pairs]
        return [*turns, qrc.Channel("damping", n, strength=0.3)]


class Reversed(State):
    """A state that the library cannot read."""

    kind = "reversed"

    def _has_shape(self, rows, columns):
        return True


class Outside:
    """A backend with only ``compile``, and a state of its own."""

    def __init__(self, gain=1.0):
        self.gain = gain

    def compile(self, model, observables="two-body"):
        return OutsideRunner(qrc.ExactBackend().compile(model, observables), self.gain)


class OutsideRunner:
    def __init__(self, inner, gain):
        self.model, self.observables = inner.model, inner.observables
        self._inner, self._gain = inner, gain

    def run(self, inputs, state=None, *, progress=None):
        if isinstance(state, Reversed):
            state = type(initial_state(self.model))(self.model, state.data[:, ::-1])
        result = self._inner.run(self._gain * np.asarray(inputs), state)
        end = Reversed(self.model, result.state.data[:, ::-1])
        return RunResult(result.features, result.std_errors, end)


def written(rng, dt=1.0, reads=2):
    """Fujii and Nakajima's reservoir."""
    evolve = qrc.Evolve({"XX": rng.uniform(0.5, 1), "ZI": 0.9, "IZ": 0.4, "XI": 0.3}, dt=dt / reads)
    return qrc.ReservoirModel.from_stages(2, [qrc.Write(0), *[evolve, qrc.Read()] * reads])


WRITTEN = written(np.random.default_rng(1))
STATE_FED = qrc.ReservoirModel.from_stages(2, [qrc.WriteState(0), WRITTEN.stages[1]])


def sweep(folder, grid=None, **settings):
    description = {"preset": "small", "realizations": 2, "settings": SHORT | settings}
    return qrc.run_sweep(description | {"grid": grid or {}}, folder, jobs=1)


def test_a_new_memory_and_a_new_backend_work_in_the_estimators_and_the_forecaster():
    def results(backend, memory):
        own = {"n_qubits": 2, "n_reservoirs": 1, "memory": memory, "backend": backend}
        own["random_state"] = 0
        pieces = INPUTS.reshape(20, 10)
        regressor = qrc.ReservoirRegressor(**own).fit(INPUTS[:150], np.roll(INPUTS, 2)[:150])
        forecaster = qrc.ReservoirForecaster(**own, linear=False, horizon=3)
        return [
            qrc.QuantumReservoir(**own).fit_transform(INPUTS),
            regressor.predict(INPUTS[150:]),
            qrc.ReservoirClassifier(**own).fit(pieces, [0, 1] * 10).features(pieces),
            forecaster.fit(qrc.mackey_glass(150)).forecast(3),
        ]

    expected, without = results("exact", SharedQubit()), results("exact", None)
    for found, same, other in zip(
        results(Outside(), SharedQubit()), expected, without, strict=True
    ):
        np.testing.assert_allclose(found, same, atol=1e-6)
        assert np.abs(found - other).max() > 1e-4


def test_they_work_in_a_sweep_and_each_has_its_own_key(tmp_path):
    grid = {
        "memory": [SharedQubit(), SharedQubit(0.3)],
        "backend": [Outside(), Outside(2), "exact"],
    }
    rows = sweep(tmp_path, grid, n_qubits=2, initial_state="ground")
    totals = rows.groupby(["memory", "backend"], sort=False)["capacity"].sum().to_numpy()
    assert rows["key"].nunique() == 12
    np.testing.assert_allclose(totals[[0, 3]], totals[[2, 5]], rtol=1e-6)
    assert len(set(totals.round(3))) == 4
    saved = (tmp_path / "rows.jsonl").read_text()
    sweep(tmp_path, n_qubits=2, initial_state="ground", memory=SharedQubit(0.3), backend=Outside(2))
    assert (tmp_path / "rows.jsonl").read_text() == saved


def test_a_sweep_takes_one_model_its_file_or_a_function(tmp_path):
    qrc.save_model(WRITTEN, tmp_path / "mine.json")
    lines = [f"{key} = {value}" for key, value in SHORT.items()]
    text = "realizations = 2\n[settings]\nbackend = 'exact'\nmodel = 'mine.json'\n"
    (tmp_path / "study.toml").write_text(text + "\n".join(lines))
    from_file = qrc.run_sweep(tmp_path / "study.toml", tmp_path / "a", jobs=1)
    given = sweep(tmp_path / "b", model=WRITTEN, backend="exact")
    assert from_file[["key", "capacity"]].equals(given[["key", "capacity"]])
    qrc.save_model(written(np.random.default_rng(2)), tmp_path / "mine.json")
    assert (
        not qrc.run_sweep(tmp_path / "study.toml", tmp_path / "a", jobs=1)["key"]
        .isin(given["key"])
        .any()
    )

    rows = sweep(tmp_path, {"reads": [1, 4]}, model=written, backend="exact", observables="z")
    few, many = rows.groupby("reads")["capacity"].sum() / 2
    assert few < 2 < many  # two features hold at most two inputs
    with pytest.raises(ValueError, match="Did you mean 'reads'"):
        sweep(tmp_path, {"read": [1, 4]}, model=written)


def test_scaled_inputs_are_clipped_for_a_stage_that_needs_it():
    model = qrc.ReservoirModel.from_stages(1, [qrc.Write(0)])
    reservoir = qrc.QuantumReservoir(model=model, observables="z", backend="exact").fit([10, 30])
    np.testing.assert_allclose(reservoir.transform([15, 50, 0]), [[0.5], [-1], [1]], atol=1e-12)


def test_the_regressor_recalls_an_input_state():
    states = np.random.default_rng(3).normal(size=(300, 2, 2)) @ [1, 1j]
    states /= np.linalg.norm(states, axis=1, keepdims=True)
    y = 2 * (states[:, 0].conj() * states[:, 1]).imag
    swap = QuantumCircuit(2)
    swap.swap(0, 1)
    model = qrc.ReservoirModel.from_stages(2, [qrc.Gates(swap), qrc.WriteState(0)])
    regressor = qrc.ReservoirRegressor(model=model, backend="exact")
    regressor.fit(states[:200], np.roll(y, 1)[:200])
    np.testing.assert_allclose(regressor.predict(states[200:]), y[199:-1], atol=1e-9)


@pytest.mark.parametrize("model", [WRITTEN, STATE_FED, WRITTEN.with_memory(SharedQubit())])
def test_diagnostics_agree_on_an_outside_backend(model):
    ours, theirs = (blp_measure(model, b, pairs=2, steps=40, seed=0) for b in (None, Outside()))
    assert ours.sums == pytest.approx(theirs.sums, abs=1e-6)
    assert (ours.measure > ours.floor) <= (model.memory is not None)
    assert contraction(model, Outside()).rate == pytest.approx(contraction(model).rate)
    ours, theirs = (echo_state(model, b, tolerance=1e-4, seed=0) for b in (None, Outside()))
    assert theirs.washout == pytest.approx(ours.washout, rel=0.3, abs=10)


def test_trace_distances_are_taken_after_the_whole_step():
    shrink = qrc.Channel("depolarizing", 0, strength=0.25)
    model = qrc.ReservoirModel.from_stages(1, [qrc.Read(), shrink, qrc.Read(), shrink])
    np.testing.assert_allclose(
        trace_distances(model, [0, 0], [1, 0], [0, 1]), 0.75 ** np.r_[0, 2, 4]
    )
    with pytest.raises(ValueError, match="reads inside"):
        capacity_envelope(model)


def run(tmp_path, *arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--out", str(tmp_path), "--json"])
    assert result.exit_code == 0, result.exception
    return json.loads(result.stdout)


@pytest.mark.parametrize("model", [WRITTEN, STATE_FED])
def test_memory_and_compare_take_a_model_file(tmp_path, model):
    qrc.save_model(model, path := tmp_path / "mine.json")
    report = run(tmp_path, "memory", "--model", path, "--points", 600, "--max-delay", 5)
    assert report["n_features"] == 15 * model.n_reads
    assert report["capacity"][0] > 0.95
    assert "order" in report["circuits"][0]
    report = run(tmp_path, "compare", "--model", path, "--backend", "fused", "--points", 200)
    assert report["rows"][-2]["rms"] / report["rows"][-1]["rms"] == pytest.approx(4, rel=0.05)
    assert report["chosen"]["relative"] < 0.01


def test_a_circuit_that_passes_its_input_along_remembers_exactly_one_step(tmp_path):
    circuit = QuantumCircuit(2)
    circuit.swap(0, 1)
    circuit.reset(0)
    circuit.ry(0.1 * Parameter("s"), 0)
    with (tmp_path / "step.qpy").open("wb") as stream:
        qpy.dump(circuit, stream)
    report = run(tmp_path, "memory", "--model", tmp_path / "step.qpy", "--max-delay", 2)
    assert report["capacity"] == pytest.approx([1, 1, 0], abs=0.01)
