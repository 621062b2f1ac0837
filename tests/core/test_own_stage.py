"""A kind of stage that is defined here, outside the package."""

import json
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from core_cases import features
from qiskit_aer import AerSimulator

import qrc_circuits as qrc
from qrc_circuits.backends.kernel.parts import LocalMap
from qrc_circuits.physics.expressions import Expression


@qrc.register_stage
@dataclass(frozen=True)
class DrivenDephasing(qrc.Stage):
    """Shrink a qubit's X and Y by cos(gain · s)."""

    qubits: tuple[int]
    gain: float
    n_inputs = 1

    def maps(self, n_state_qubits):
        matrices = np.array([np.diag([1.0, 0, 0, 1]), np.diag([0.0, 1, 1, 0]), np.zeros((4, 4))])
        return [LocalMap(self.qubits, matrices, Expression(f"{self.gain} * s[0]"))]

    def write_gates(self, writer, formula):
        (helper,) = writer.helpers(*self.qubits)
        writer.rotate({self.qubits[0]: "Z", helper: "X"}, self.gain * writer.parameters[0])
        writer.circuit.reset(helper)


PREPARE = [qrc.Measure(0, reset=True), qrc.Evolve({"Y": 0.5}, dt=0.9)]
MODEL = qrc.ReservoirModel.from_stages(1, [*PREPARE, DrivenDephasing((0,), 1.3)])
INPUTS = np.array([0.2, 0.9, 0.5])
EXPECTED = np.column_stack([np.sin(0.9) * np.cos(1.3 * INPUTS), np.full(3, np.cos(0.9))])


@pytest.mark.parametrize("kind", [qrc.ExactBackend, qrc.FusedBackend, qrc.DensityMatrixBackend])
def test_it_runs_on_every_simulator(kind):
    np.testing.assert_allclose(features(kind(), MODEL, INPUTS, ["X", "Z"]), EXPECTED, atol=1e-12)


def test_it_runs_on_a_device():
    backend = qrc.RuntimeBackend(AerSimulator(), 4000, protocol="replay", window=1, seed=0)
    result = backend.compile(MODEL, ["X", "Z"]).run(INPUTS)
    assert np.abs((result.features - EXPECTED) / result.std_errors).max() < 4


def test_it_is_saved_and_loaded(tmp_path):
    qrc.save_model(MODEL, tmp_path / "own.json")
    copy = qrc.load_model(tmp_path / "own.json")
    assert (copy, copy.step) == (MODEL, MODEL.step)


@pytest.mark.parametrize("name", ["Unheard", "this.Unheard"])
def test_a_file_cannot_import_a_stage(name, tmp_path):
    data = MODEL.to_dict()
    data["stages"][-1]["stage"] = name
    (tmp_path / "own.json").write_text(json.dumps(data))
    with pytest.raises(ValueError, match="first define or import its class"):
        qrc.load_model(tmp_path / "own.json")
    assert "this" not in sys.modules


def test_it_cannot_take_the_name_of_another():
    with pytest.raises(ValueError, match="already has a stage called Read"):

        @qrc.register_stage
        class Read(qrc.Stage):
            pass


def test_a_stage_that_could_not_be_loaded_is_not_saved(tmp_path):
    class Unlisted(qrc.Stage):
        pass

    with pytest.raises(ValueError, match=r"'Unlisted' is none of .*register_stage"):
        qrc.save_model(MODEL.with_stages([Unlisted()]), tmp_path / "own.json")
    assert not list(tmp_path.iterdir())
