"""An angle has one spelling, so that a model's saved rows and paid runs are found again."""

import subprocess
import sys

import numpy as np
import pytest

import qrc_circuits as qrc
from qrc_circuits.physics.expressions import Expression, printed_angle

# Qiskit orders these sums by the parameters' random identifiers, so each model gets new ones.
FINGERPRINTS = """
from qiskit.circuit import Parameter, QuantumCircuit
import qrc_circuits as qrc

for _ in range(20):
    s, a, b = map(Parameter, "sab")
    circuit = QuantumCircuit(1)
    for angle in (2 * s + 0.7 * a, s * a + a * b - s * b, (0.7 * s + 0.1 * a).sin() + 0.3 * b):
        circuit.rx(angle, 0)
    print(qrc.circuit_model(circuit).fingerprint)
"""


def test_a_circuit_has_one_fingerprint_in_every_process():
    printed = [subprocess.check_output([sys.executable, "-c", FINGERPRINTS]) for _ in range(2)]
    found = b"".join(printed).split()
    assert len(found) == 40
    assert len(set(found)) == 1


@pytest.mark.parametrize(
    "spellings",
    [
        ["0.7*s[0] + 2*s[1]", "2*s[1] + 0.7*s[0]"],
        ["-0.7*s[0] + s[1] - 1e-07", "s[1] - (0.0000001 + 0.7*s[0])"],
        ["-s[0]**2 - s[1]*(s[1] - s[2])", "-s[1]*(-s[2] + s[1]) - s[0]**2"],
        ["s[2]/(s[0] + sin(s[0] - s[1]))**2", "s[2]/(sin(-s[1] + s[0]) + s[0])**2"],
    ],
)
def test_reordering_keeps_the_value(spellings):
    values = np.random.default_rng(0).random((5, 3))
    for text in spellings:
        assert printed_angle(text).text == spellings[0]
        np.testing.assert_allclose(printed_angle(text)(values), Expression(text)(values))


def test_other_angles_and_stored_models_keep_their_spelling():
    for text in ("1 + s[0]**2 + 0.00001*s[0]", "s[1]*(-0.3)*(-3.1 + s[0])"):
        assert printed_angle(text).text == text
    gate = {"name": "rx", "qubits": [0], "parameters": ["2*s[1] + 0.7*s[0]"]}
    stage = qrc.Gates.from_dict({"qubits": [0], "instructions": [gate], "n_parameters": 2})
    stored = qrc.ReservoirModel.from_stages(1, [stage]).to_dict(whole=True)
    assert qrc.ReservoirModel.from_dict(stored).instructions[0].angle.text == "2*s[1] + 0.7*s[0]"
