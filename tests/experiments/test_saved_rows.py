"""Saved rows are found again, and never stand in for the result of other code."""

import json
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from qrc_circuits import run_sweep
from qrc_circuits.experiments import workers
from qrc_circuits.experiments.fingerprint import fingerprint
from qrc_circuits.experiments.trial import Task

STORED = Path(__file__).parent / "stored"
SWEEPS = runpy.run_path(str(STORED / "make_rows_v1.py"))["SWEEPS"]
RELEASED = {
    row["key"]: row for row in map(json.loads, (STORED / "rows-v1.jsonl").read_text().splitlines())
}
# Without slices, the release ran four, where a tolerance now chooses.
SWEEPS["fused"]["settings"]["trotter_steps"] = 4
BUILT_IN = [name for name, sweep in SWEEPS.items() if isinstance(sweep["task"], str)]


@pytest.fixture
def old_folder(tmp_path):
    shutil.copy(STORED / "rows-v1.jsonl", tmp_path / "rows.jsonl")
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
def test_a_key_still_means_what_it_meant(tmp_path, name):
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


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Run the script with one edit, and give its task's function."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(old="", new=""):
        sys.modules.pop("neighbour", None)
        (tmp_path / "neighbour.py").write_text("def extra():\n    return 100\n".replace(old, new))
        names = {"__name__": "__main__"}
        exec(SCRIPT.replace(old, new), names)
        return names["measure"]

    yield run
    sys.modules.pop("neighbour", None)


@pytest.mark.parametrize(
    "edit",
    [
        ("GAIN = 2.0", "GAIN = 3.0"),
        ("arange(3)", "arange(4)"),
        ("item ** 2", "item ** 3"),
        ("power=1", "power=2"),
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
        ("total", "result"),
        ("        import neighbour", '        """Documented."""\n        import neighbour'),
        ("class Shift:", 'class Shift:\n    """Documented."""'),
        ("helper(offset) **", "helper(\n offset\n) **"),
    ],
)
def test_a_harmless_edit_keeps_the_rows(load, edit):
    assert fingerprint(load()) == fingerprint(load(*edit))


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
def test_a_decorator_of_ones_own_and_an_overload_count_as_code(number):
    def name_of(source):
        names = {"__name__": "__main__"}
        exec(f"import functools{source}", names)
        return fingerprint(names["measure"])

    assert name_of(DECORATED) == name_of(DECORATED) != name_of(DECORATED.replace(number, "7"))
