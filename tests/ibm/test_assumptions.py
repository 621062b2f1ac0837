"""The noise that the twin assumes: against closed forms, against Aer, and against a real device."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.providers import QubitProperties
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.transpiler import InstructionProperties
from test_ibm_twin import model_of, twin_of

import qrc_circuits as qrc
from qrc_circuits.backends.device.assumptions import Assumptions

INPUTS = np.random.default_rng(5).random(12)


def test_the_twin_is_near_a_real_repetition_code_and_above_it_when_tripled():
    script = runpy.run_path(Path(__file__).parents[2] / "scripts" / "repetition_code.py")
    cells = [(basis, 7, distance) for basis in "ZX" for distance in script["DISTANCES"]]
    measured = np.ravel([script["MEASURED"][basis, 7] for basis in "ZX"])
    default = [script["mean_rate"](*cell, Assumptions(), 4) for cell in cells]
    noisier = [script["mean_rate"](*cell, Assumptions().tripled, 2) for cell in cells]
    assert np.abs(default / measured - 1).mean() < 0.1
    assert (noisier > measured).all()


def waiting_qubit(decoupling, tilt=np.pi / 2, x_error=0.0, **options):
    """A qubit that is prepared along X and waits 10 µs for a reset, on a chip of clean gates."""
    chip = GenericBackendV2(2, ["cz", "rz", "sx", "x"], seed=0)
    tick = chip.target.dt
    for name, ticks in {"sx": 16, "x": 16, "cz": 16, "measure": 16, "reset": 45_000}.items():
        for qubits in chip.target[name]:
            listed = InstructionProperties(ticks * tick, x_error * (name == "x"))
            chip.target.update_instruction_properties(name, qubits, listed)
    chip.target.qubit_properties = [QubitProperties(1.0, 2e-4)] * 2
    circuit = QuantumCircuit(2)
    circuit.ry(Parameter("u"), 0)
    circuit.barrier()
    circuit.reset(1)
    circuit.barrier()
    backend = qrc.RuntimeBackend(chip, window=1, decoupling=decoupling, **options)
    runner = backend.compile(qrc.circuit_model(circuit), ["IX", "IY"])
    x, y = twin_of(runner, backend.assumptions).run([tilt]).features[0]
    rate = backend.assumptions.detuning(backend.device, runner.program.patches[0].qubits[0])
    return x + 1j * y, rate * 45_000 * tick


def test_a_waiting_qubit_turns_by_its_detuning_and_decoupling_undoes_that():
    tuned, _ = waiting_qubit(False, miscalibration=0)
    detuned, angle = waiting_qubit(False, miscalibration=5)
    assert abs(angle) > 0.05
    assert detuned == pytest.approx(tuned * np.exp(1j * angle), abs=2e-3)
    assert waiting_qubit(True, miscalibration=5)[0] == pytest.approx(tuned, abs=2e-3)


def test_the_over_rotations_of_decoupling_pulses_cancel():
    # Two equal pulses would tip |0⟩ by twice the error of one, which is several times the bound.
    # The detuning between the pulses leaves a little of it.
    tipped, _ = waiting_qubit(True, tilt=0.0, x_error=0.02)
    assert abs(tipped) < 0.05


def test_miscalibration_is_seeded_scales_with_the_calibration_and_is_hidden_from_the_known():
    device = qrc.RuntimeBackend("fake_kingston").device
    usual, qubits = Assumptions(), [q for q in range(156) if device.error("sx", (q,)) < 1]
    detunings = np.array([usual.detuning(device, q) for q in qubits])
    shares = [
        usual.over_rotation(device, "sx", (q,)) / device.error("sx", (q,)) ** 0.5 for q in qubits
    ]
    # The spread of 150 normal numbers has a relative error of 6%.
    assert detunings.std() * 144e-6 == pytest.approx(4, rel=0.2)
    assert np.std(shares) == pytest.approx(0.5, rel=0.2)
    assert abs(np.corrcoef(detunings, shares)[0, 1]) < 0.3
    assert usual.tripled.detuning(device, 7) == pytest.approx(3 * usual.detuning(device, 7))
    assert Assumptions(draw=1).detuning(device, 7) != usual.detuning(device, 7)
    assert usual.known.detuning(device, 7) == usual.known.over_rotation(device, "x", (7,)) == 0


@pytest.mark.parametrize(("protocol", "shots"), [("replay", 16_384), ("stream", 600)])
def test_aer_gate_by_gate_is_miscalibrated_as_the_twin_is(protocol, shots):
    options = {"device": "fake_manila", "protocol": protocol}
    model, labels = model_of(2, damping_rate=1.0), ["XY", "IY", "XI"]
    if protocol == "replay":  # whose twin does not tilt the axis of a measurement along X or Y
        labels = ["ZZ", "IZ", "ZI"]
    backend = qrc.RuntimeBackend(
        shots=shots, seed=0, gate_by_gate=True, miscalibration=6, **options
    )
    result = backend.compile(model, labels).run(INPUTS)
    scores = []
    for factor in (6, 0):
        twin = qrc.FusedBackend(1, miscalibration=factor, **options).compile(model, labels)
        scores.append(np.abs((result.features - twin.run(INPUTS).features) / result.std_errors))
    assert scores[0].max() < 4 < scores[1].max()
