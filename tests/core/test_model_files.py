"""Models in our own files: those of the release, and what must not be read or replaced."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from core_cases import features
from qiskit.circuit.library import CRXGate
from stored.model_cases import ONLY_AS_FILES, UNCHANGED, of_everything

import qrc_circuits as qrc

STORED = Path(__file__).parent / "stored"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize("name", UNCHANGED | ONLY_AS_FILES)
def test_a_released_file_keeps_its_physics_and_its_fingerprint(name, tmp_path):
    model, expected = qrc.load_model(STORED / f"{name}.json"), EXPECTED[name]
    qrc.save_model(model, tmp_path / "again.json")
    for copy in (model, qrc.load_model(tmp_path / "again.json")):
        found = features(qrc.ExactBackend(), copy, expected["inputs"], "one-body")
        np.testing.assert_allclose(found, expected["features"], atol=1e-12)
        assert copy.fingerprint == expected["fingerprint"]


@pytest.mark.parametrize("name", UNCHANGED)
def test_a_model_that_needs_nothing_new_keeps_its_fingerprint(name):
    assert UNCHANGED[name]().fingerprint == EXPECTED[name]["fingerprint"]


def test_a_file_keeps_names_bits_and_labels(tmp_path):
    qrc.save_model(qrc.circuit_model(of_everything()), tmp_path / "model.json")
    model = qrc.load_model(tmp_path / "model.json")
    instructions = model.stages[0].instructions
    assert model.input_names == ("a", "b")
    assert [(i.qubits, i.bit) for i in instructions if i.name == "measure"] == [
        ((2,), 2),
        ((0,), 2),
    ]
    assert [i.label for i in instructions if i.name == "x"] == ["echo"]


def places(data):
    """Every mapping inside plain data."""
    if isinstance(data, dict):
        yield data
    if isinstance(data, dict | list):
        for value in data.values() if isinstance(data, dict) else data:
            yield from places(value)


@pytest.mark.parametrize("name", UNCHANGED)
def test_an_unknown_key_is_refused_wherever_it_stands(name):
    data = json.loads((STORED / f"{name}.json").read_text())
    for place in list(places(data)):
        place["dampnig"] = 0.3
        with pytest.raises(ValueError, match="Unknown key 'dampnig'"):
            qrc.ReservoirModel.from_dict(data)
        del place["dampnig"]


@pytest.mark.parametrize("text", ['{"n_qubits": 4, "shots": 100}', '{"version": 2}', "notes"])
def test_saving_replaces_a_model_and_no_other_file(text, tmp_path):
    path = tmp_path / "model.json"
    for name in ("ising", "circuit", "residual"):
        qrc.save_model(model := UNCHANGED[name](), path)
        assert qrc.load_model(path) == model
    path.write_text(text)
    with pytest.raises(FileExistsError, match="is not a model"):
        qrc.save_model(model, path)
    assert path.read_text() == text


@pytest.mark.parametrize("angle", [0.3, np.pi / 4])
def test_a_swap_angle_beside_an_interaction_is_refused(angle):
    with pytest.raises(ValueError, match="swap_angle has no effect"):
        qrc.AncillaMemory(angle, interaction=CRXGate(0.9))


def test_a_memory_with_an_interaction_can_be_varied_before_and_after_saving(tmp_path):
    swap = np.eye(4)[[0, 2, 1, 3]]
    memory = qrc.AncillaMemory(interaction=swap)
    qrc.save_model(qrc.ising_model([[0]], memory=memory), tmp_path / "model.json")
    for source in (memory, qrc.load_model(tmp_path / "model.json").memory):
        varied = dataclasses.replace(source, strength=0.2)
        assert varied == qrc.AncillaMemory(strength=0.2, interaction=swap)


def test_a_residual_memory_in_a_file_may_leave_out_its_delay():
    data = qrc.ising_model([[0]]).to_dict() | {"memory": {"weight": 0.3}}
    assert qrc.ReservoirModel.from_dict(data).memory == qrc.ResidualMemory(0.3)
