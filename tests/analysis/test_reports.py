"""What ``qrc memory`` and ``qrc compare`` say about a model's inputs and its circuits."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from qrc_circuits.cli.app import app

STEP = 'OPENQASM 3.0; include "stdgates.inc"; {} qubit[2] q; reset q[0]; {} cx q[0], q[1];'
COMMANDS = {
    "memory": ["--backend=exact", "--points=90", "--max-delay=2"],
    "compare": ["--backend=fused", "--slices=1"],
}


@pytest.fixture
def qrc(tmp_path):
    return lambda *words: CliRunner().invoke(app, [*words, f"--out={tmp_path / 'out'}"])


@pytest.mark.parametrize("command", COMMANDS)
def test_each_column_is_shown_with_the_input_that_it_drives(qrc, tmp_path, command):
    path = tmp_path / "step.qasm"
    path.write_text(STEP.format("input float x10; input float x2;", "ry(x10) q[0]; rx(x2) q[1];"))
    words = command, *COMMANDS[command], f"--model={path}"
    assert "column 1 drives x2, column 2 drives x10" in qrc(*words).stdout
    assert json.loads(qrc(*words, "--json").stdout)["inputs"] == ["x2", "x10"]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_model_without_an_input_is_refused(qrc, tmp_path, command):
    path = tmp_path / "step.qasm"
    path.write_text(STEP.format("", "ry(1.3) q[0];"))
    assert "model has no input" in str(qrc(command, f"--model={path}").exception)
    assert not (tmp_path / "out").exists()


def test_compare_shows_second_order_and_the_circuit_that_the_tolerance_chooses(qrc):
    words = "--backend=fused", "--backend=exact", "--set=n_qubits=2", "--points=200", "--json"
    report = json.loads(qrc("compare", *words).stdout)
    *sliced, exact = report["rows"]
    assert [row["slices"] for row in sliced] == [1, 2, 4, 8, 16]
    assert np.log2(sliced[-2]["rms"] / sliced[-1]["rms"]) == pytest.approx(2, abs=0.1)
    assert (exact["backend"], exact["largest"]) == ("exact", 0)
    assert report["chosen"]["relative"] < 0.01
