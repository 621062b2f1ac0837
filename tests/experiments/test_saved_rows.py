"""Saved rows are found again, and never stand in for the result of other code."""

import json
import linecache
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit_aer.noise import NoiseModel, depolarizing_error

from qrc_circuits import (
    DensityMatrixBackend,
    FusedBackend,
    circuit_model,
    ising_model,
    random_couplings,
    run_sweep,
)
from qrc_circuits.backends.device.assumptions import Assumptions
from qrc_circuits.backends.device.options import DeviceOptions
from qrc_circuits.execution import State
from qrc_circuits.experiments import workers
from qrc_circuits.experiments.fingerprint import fingerprint
from qrc_circuits.experiments.trial import Task

STORED = Path(__file__).parent / "stored"
SWEEPS = runpy.run_path(str(STORED / "make_rows_v1.py"))["SWEEPS"]
SECOND = runpy.run_path(str(STORED / "make_rows_v2.py"))
NOISY = runpy.run_path(str(STORED / "make_rows_v2_noisy.py"))
RELEASED, SECOND_ROWS = (
    {row["key"]: row for row in map(json.loads, (STORED / name).read_text().splitlines())}
    for name in ("rows-v1.jsonl", "rows-v2.jsonl")
)
# Without slices, the release ran four, where a tolerance now chooses.
SWEEPS["fused"]["settings"]["trotter_steps"] = 4
BUILT_IN = [name for name, sweep in SWEEPS.items() if isinstance(sweep["task"], str)]


@pytest.fixture
def old_folder(tmp_path):
    rows = [(STORED / name).read_bytes() for name in ("rows-v1.jsonl", "rows-v2.jsonl")]
    (tmp_path / "rows.jsonl").write_bytes(b"".join(rows))
    return tmp_path


@pytest.fixture
def computed(monkeypatch):
    """The keys of the realizations that were measured, and not found."""
    keys, measure = [], workers.measure
    monkeypatch.setattr(workers, "measure", lambda each: keys.append(each.key) or measure(each))
    return keys


def released_table(rows):
    return pd.DataFrame(
        RELEASED[key]["settings"] | record
        for key in rows["key"].unique()
        for record in RELEASED[key]["records"]
    ).drop(columns="observables")


@pytest.mark.parametrize("name", BUILT_IN)
def test_released_rows_open_whole_and_count_as_done(old_folder, computed, name):
    rows = run_sweep(SWEEPS[name], old_folder, jobs=1)
    expected = released_table(rows)
    pd.testing.assert_frame_equal(rows[expected.columns], expected, check_exact=True)
    assert not computed


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_key_still_means_what_it_meant(tmp_path, monkeypatch, name):
    # A state without a past draws the shot noise that the releases drew.
    monkeypatch.setattr(State, "past", property(lambda _: None, lambda *_: None))
    # Their twin was kinder. Its rows count as done, but are no longer what a new run would give.
    monkeypatch.setattr(DeviceOptions, "assumptions", Assumptions(0.01).known)
    rows = run_sweep(SWEEPS[name], tmp_path, jobs=1)
    expected = released_table(rows)
    # The readout multiplies round-off by the features' condition number, up to 1e8.
    pd.testing.assert_frame_equal(rows[expected.columns], expected, rtol=1e-4, atol=1e-7)


def test_rows_of_four_slices_do_not_pass_for_the_accurate_default(old_folder, computed):
    settings = SWEEPS["fused"]["settings"] | {"trotter_steps": None}
    rows = run_sweep(SWEEPS["fused"] | {"settings": settings}, old_folder, jobs=1)
    assert len(computed) == 1
    assert "order" in rows["chosen_circuits"].item()


def test_released_rows_of_a_custom_task_are_confirmed_once_at_each_point(old_folder, computed):
    for _ in range(2):
        rows = run_sweep(SWEEPS["custom"], old_folder, jobs=1)
    assert sorted(computed) == sorted(set(rows.query("realization == 0")["key"]))
    pd.testing.assert_series_equal(rows["capacity"], released_table(rows)["capacity"], rtol=1e-6)


def test_released_rows_of_a_task_that_has_changed_are_computed_again(old_folder, computed):
    task = SWEEPS["custom"]["task"]

    def changed_at_one_point(trial):
        for record in task.measure(trial):
            yield record | ({"capacity": -1.0} if trial.settings["memory_strength"] == 1 else {})

    sweep = SWEEPS["custom"] | {"task": replace(task, measure=changed_at_one_point)}
    rows = run_sweep(sweep, old_folder, jobs=1)
    assert set(rows.query("memory_strength == 1")["capacity"]) == {-1}
    assert len(computed) == 6


def test_a_released_failure_is_tried_again(old_folder):
    mended = Task("unlucky", lambda trial: [{"capacity": 0.5}], "capacity")
    rows = run_sweep(SWEEPS["failed"] | {"task": mended}, old_folder, jobs=1)
    assert RELEASED[rows["key"].item()]["error"] == "ArithmeticError: no luck"
    assert rows["capacity"].item() == 0.5


@pytest.mark.parametrize("name", SECOND["WITHOUT_OWN_CODE"])
def test_rows_of_the_second_release_open_whole_and_count_as_done(old_folder, computed, name):
    if name == "readout object" and sklearn.__version__ != "1.9.1":
        pytest.skip("A readout's key holds the version of scikit-learn that made it.")
    rows = run_sweep(SECOND["WITHOUT_OWN_CODE"][name], old_folder, jobs=1)
    saved = [SECOND_ROWS[key] for key in rows["key"].unique()]
    expected = pd.DataFrame(row["settings"] | record for row in saved for record in row["records"])
    pd.testing.assert_frame_equal(rows[expected.columns], expected, check_exact=True)
    assert ("chosen_circuits" in rows) == ("chosen_circuits" in saved[0])
    assert not computed


@pytest.mark.parametrize("name", SECOND["WITH_OWN_CODE"])
def test_its_rows_of_own_code_are_confirmed_once_at_each_point(old_folder, computed, name):
    for _ in range(2):
        rows = run_sweep(SECOND["WITH_OWN_CODE"][name], old_folder, jobs=1)
    assert sorted(computed) == sorted(set(rows.query("realization == 0")["key"]))
    saved = {record["capacity"] for row in SECOND_ROWS.values() for record in row["records"]}
    assert set(rows.query("realization > 0")["capacity"]) <= saved


@pytest.mark.parametrize("name", NOISY["SWEEPS"])
def test_its_rows_of_own_code_with_shots_are_confirmed_under_their_noise(tmp_path, computed, name):
    text = (STORED / "rows-v2-noisy.jsonl").read_text()
    (tmp_path / "rows.jsonl").write_text(text)
    for _ in range(2):
        rows = run_sweep(NOISY["SWEEPS"][name], tmp_path, jobs=1)
    assert len(computed) == 1
    assert all(repr(value) in text for value in rows.query("realization > 0")["capacity"])


def test_a_changed_task_keeps_none_of_the_old_noise(tmp_path):
    sweep = NOISY["SWEEPS"]["own task"]
    sweep = sweep | {"task": replace(sweep["task"], measure=lambda t: [next(SECOND["recall"](t))])}
    (tmp_path / "rows.jsonl").write_bytes((STORED / "rows-v2-noisy.jsonl").read_bytes())
    assert run_sweep(sweep, tmp_path, jobs=1).equals(run_sweep(sweep, tmp_path / "new", jobs=1))


def test_its_rows_of_a_function_that_now_draws_other_models_are_not_taken(old_folder, computed):
    def drawn(rng, rate):
        return SECOND["drawn"](rng, 1.01 * rate)

    sweep = SECOND["WITH_OWN_CODE"]["model function"]
    run_sweep(sweep | {"settings": sweep["settings"] | {"model": drawn}}, old_folder, jobs=1)
    assert len(computed) == 6


@pytest.mark.parametrize(("factor", "count"), [(1 + 1e-4, 2), (1.01, 6)])
def test_its_rows_are_kept_through_round_off_and_no_more(old_folder, computed, factor, count):
    def measure(trial):
        for record in SECOND["recall"](trial):
            yield record | {"capacity": factor * record["capacity"]}

    sweep = SECOND["WITH_OWN_CODE"]["own task"]
    run_sweep(sweep | {"task": replace(sweep["task"], measure=measure)}, old_folder, jobs=1)
    assert len(computed) == count


def test_a_confirmed_row_does_not_hide_a_later_edit(old_folder):
    sweep = SECOND["WITH_OWN_CODE"]["own task"]
    last = run_sweep(sweep, old_folder, jobs=1)["capacity"].iloc[-1]

    def changed_in_one_realization(trial):
        for record in SECOND["recall"](trial):
            yield record | ({"capacity": -1.0} if np.isclose(record["capacity"], last) else {})

    task = replace(sweep["task"], measure=changed_in_one_realization)
    assert run_sweep(sweep | {"task": task}, old_folder, jobs=1)["capacity"].iloc[-1] == -1


def test_rows_follow_a_file_that_the_model_function_reads(tmp_path, computed):
    def drawn(rng):
        rate = float((tmp_path / "rate.txt").read_text())
        return ising_model(random_couplings(2, seed=rng), damping_rate=rate)

    def capacities(rate, folder):
        (tmp_path / "rate.txt").write_text(rate)
        return run_sweep(SECOND["sweep"](model=drawn), tmp_path / folder, jobs=1)["capacity"]

    first = capacities("0.1", "a")
    assert capacities("2.0", "a").equals(capacities("2.0", "b"))
    assert not capacities("2.0", "a").equals(first)
    assert capacities("0.1", "a").equals(first)
    assert len(computed) == 6


@pytest.mark.parametrize("is_drawn", [False, True])
def test_models_that_differ_in_a_noisy_label_alone_have_rows_of_their_own(tmp_path, is_drawn):
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(0.4, 1), "slow")

    def first_z(noisy_qubit):
        circuit = QuantumCircuit(2)
        circuit.reset(0)
        circuit.rz(Parameter("s"), 0)
        for qubit in (0, 1):
            circuit.x(qubit, label="slow" if qubit == noisy_qubit else None)
        model = circuit_model(circuit)
        settings = {"model": (lambda rng: model) if is_drawn else model, "observables": "z"}
        settings["backend"] = FusedBackend(1, noise_model=noise)
        task = Task("z", lambda trial: [{"z": trial.features([0.3])[0, 0]}], "z")
        return run_sweep({"task": task, "settings": settings, "realizations": 1}, tmp_path)["z"][0]

    assert [first_z(0), first_z(1)] == pytest.approx([-0.6, -1])


def test_backends_have_the_names_that_the_second_release_gave_them():
    assert fingerprint(DensityMatrixBackend(2)) == "2a2ee7fe1c5360f0"
    assert fingerprint(FusedBackend(device="fake_kingston")) == "37f3c248195da17b"


def test_an_edit_that_draws_the_same_models_keeps_the_rows(tmp_path, computed):
    for body in ("ising_model(random_couplings(2, seed=rng))", "[ising_model(C(2, seed=rng))][0]"):
        names = {"ising_model": ising_model, "random_couplings": random_couplings}
        function = eval(f"lambda rng: {body}", names | {"C": random_couplings})
        run_sweep(SECOND["sweep"](model=function), tmp_path, jobs=1)
    assert len(computed) == 2


def test_functions_of_one_name_in_a_grid_are_told_apart(tmp_path):
    functions = [lambda rng, r=r: SECOND["drawn"](rng, r) for r in (0.2, 0.7)]
    sweep = SECOND["sweep"](grid={"model": functions}, model=None)
    del sweep["settings"]["model"]
    rows = run_sweep(sweep, tmp_path, jobs=1)
    assert rows.groupby("model")["key"].nunique().to_dict() == {"<lambda> 1": 2, "<lambda> 2": 2}


def test_a_row_whose_models_changed_while_it_waited_is_not_taken_again(tmp_path):
    def drawn(rng):
        return SECOND["drawn"](rng, float((tmp_path / "rate.txt").read_text()))

    def capacities(folder, progress=None):
        (tmp_path / "rate.txt").write_text("0.1")
        sweep = SECOND["sweep"](model=drawn, realizations=4)
        return run_sweep(sweep, tmp_path / folder, jobs=1, progress=progress)["capacity"]

    mixed = capacities("a", lambda _: (tmp_path / "rate.txt").write_text("2.0"))
    assert not mixed.equals(capacities("b"))
    assert capacities("a").equals(capacities("b"))


def test_a_task_without_source_is_checked_and_no_mixture_of_edits_is_taken(tmp_path, computed):
    def results(sign, realizations, line):
        # Code that starts on another line is other code, as it would be in another process.
        measure = eval("\n" * line + f"lambda trial: [dict(y=1 {sign} trial.rng.random())]")
        sweep = SECOND["sweep"](Task("mine", measure, "y"), realizations=realizations)
        return run_sweep(sweep, tmp_path, jobs=1)["y"]

    first = results("+", 5, 0)
    assert results("+", 5, 1).equals(first)
    assert len(computed) == 5 + 1
    assert (results("-", 2, 2) < 1).all()
    assert results("+", 5, 3).equals(first)
    assert (results("+ 1e-6 +", 5, 4) > first).all()


def test_rows_of_a_newer_version_ask_for_an_upgrade(tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"version": 99}\n')
    with pytest.raises(ValueError, match=r"rows.jsonl has format version 99.*Upgrade"):
        run_sweep(SWEEPS["exact"], tmp_path, jobs=1)
    assert (tmp_path / "rows.jsonl").read_text() == '{"version": 99}\n'


@pytest.mark.parametrize(
    "damage",
    [
        {"records": []},
        {"records": 7},
        {"records": [3]},
        {"records": [{"capacity": "high"}]},
        {"records": [{"capacity": 0.5, "dt": 9}]},
        {"key": ["a"]},
        {"version": "one"},
        {"settings": None},
        {"error": 5},
    ],
)
def test_a_damaged_row_is_computed_again(tmp_path, computed, damage):
    lines = [json.dumps(row | damage) for row in RELEASED.values()] + ["[]", "3", "[" * 5000]
    (tmp_path / "rows.jsonl").write_bytes("\n".join(lines).encode() + b"\n\xff\xfe\n")
    rows = run_sweep(SWEEPS["exact residual preset"], tmp_path, jobs=1)
    assert len(computed) == 1
    assert rows["capacity"].item() == pytest.approx(released_table(rows)["capacity"].item(), 1e-4)


SCRIPT = """
import functools
import numpy as np
from qiskit.circuit import Parameter, QuantumCircuit

GAIN = 2.0
TABLE = np.arange(3)
NAMES = {"a", "b", "c"}
CIRCUIT = QuantumCircuit(1)
CIRCUIT.rx(0.25 * Parameter("s"), 0)

class Shift:
    def __init__(self, by):
        self.by = by
    def __call__(self, value):
        return value + self.by

@functools.cache
def helper(value):
    return value * GAIN + sum(item ** 2 for item in TABLE)

def make(offset):
    def measure(trial, power=1):
        import neighbour
        try:
            total = helper(offset) ** power + neighbour.extra() + len(NAMES) + CIRCUIT.size()
        except KeyError:
            total = 0
        yield {"y": SHIFT(total)}
    return measure

SHIFT = Shift(5)
UNUSED = 1
measure = make(10)
"""


def run_script(folder, text):
    (folder / "script.py").write_text(text)
    linecache.clearcache()  # which two edits within one tick of the clock would deceive
    return runpy.run_path(str(folder / "script.py"), run_name="__main__")["measure"]


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Run the script with one edit, and give its task's function."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(old="", new=""):
        sys.modules.pop("neighbour", None)
        (tmp_path / "neighbour.py").write_text("def extra():\n    return 100\n".replace(old, new))
        return run_script(tmp_path, SCRIPT.replace(old, new))

    yield run
    sys.modules.pop("neighbour", None)


@pytest.mark.parametrize(
    "edit",
    [
        ("GAIN = 2.0", "GAIN = 3.0"),
        ("arange(3)", "arange(4)"),
        ("item ** 2", "item ** 3"),
        ("power=1", "power=2"),
        ("power + neighbour", "power - neighbour"),
        ("make(10)", "make(11)"),
        ("Shift(5)", "Shift(6)"),
        ("value + self.by", "value - self.by"),
        ("return 100", "return 101"),
        (', "c"}', "}"),
        ("CIRCUIT.rx", "CIRCUIT.x(0); CIRCUIT.rx"),
    ],
)
def test_a_custom_task_is_computed_again_after_an_edit(tmp_path, load, edit):
    def result(measure):
        sweep = {"task": Task("mine", measure, "y"), "preset": "small", "realizations": 1}
        return run_sweep(sweep, tmp_path, jobs=1)["y"].item()

    assert result(load()) == 134
    edited = load(*edit)
    assert result(edited) == next(edited(None))["y"] != 134


@pytest.mark.parametrize(
    "edit",
    [
        ("\ndef ", "\n\n# moved\n\ndef "),
        ("UNUSED = 1", "UNUSED = 2"),
        ("UNUSED = 1", "total = size = 2"),
        ("        import neighbour", '        """Documented."""\n        import neighbour'),
        ("class Shift:", 'class Shift:\n    """Documented."""'),
        ("helper(offset) **", "helper(\n offset\n) **"),
    ],
)
def test_a_harmless_edit_keeps_the_rows(load, edit):
    assert fingerprint(load()) == fingerprint(load(*edit))


def test_a_function_that_was_edited_and_not_loaded_again_is_not_the_edited_one(load):
    old = load()
    new = load("total = 0", "total = 1")
    assert fingerprint(old) != fingerprint(new)


def test_another_process_finds_the_same_rows(tmp_path, load):
    here = fingerprint(load())
    ending = "from qrc_circuits.experiments.fingerprint import *; print(fingerprint(measure))"
    (tmp_path / "script.py").write_text(SCRIPT + ending)
    there = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert there.stdout.strip() == here


DECORATED = """
class Scaled:
    def __init__(self, function, factor):
        functools.update_wrapper(self, function)
        self.factor = factor
    def __call__(self, trial):
        return self.__wrapped__(trial) * self.factor + 10
@functools.singledispatch
def size(value):
    return 0
@size.register(int)
def _(value):
    return 20
measure = Scaled(lambda trial: size(trial), 30)
"""


@pytest.mark.parametrize("number", ["10", "20", "30"])
def test_a_decorator_of_ones_own_and_an_overload_count_as_code(tmp_path, number):
    def name_of(source):
        return fingerprint(run_script(tmp_path, f"import functools{source}"))

    assert name_of(DECORATED) == name_of(DECORATED) != name_of(DECORATED.replace(number, "7"))
