"""What a device's twin does to a qubit that is read in every step, as a mean over the chip.

A bank is tailored to that mean and not to each qubit, as the qubits change with every calibration.
"""

from dataclasses import replace

import numpy as np

from qrc_circuits.backends.device.options import DeviceOptions
from qrc_circuits.backends.device.stream_program import StreamProgram
from qrc_circuits.backends.device.twin import Twin
from qrc_circuits.backends.engines.steps import Step
from qrc_circuits.backends.kernel.parts import LocalMap, Outcomes
from qrc_circuits.checks import Floats
from qrc_circuits.circuits.streams import stream_step
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.tailoring.kinds import OBSERVABLES, Kind, Operation, fit_series

# A factor on the assumed noise. It stands in for the couplings' gates and for the worse qubits.
_CAUTION = 2.0
_WASHOUT = 40  # about that of a tailored bank, so that the probe has about its price
_ANGLES = np.array([0.7, 0.3, 1.1, 0.5, 0.9])


def probe_program(options: DeviceOptions) -> StreamProgram:
    """As many single qubits as fit on the chip at once, which leak by five angles in turn."""
    angles = np.resize(_ANGLES, options.device.target.num_qubits // 2)
    program = StreamProgram.lay_out(options, list(map(_probe, angles)), OBSERVABLES)
    count = sum(patch.turn == 0 for patch in program.patches)
    models, patches = program.models[:count], program.patches[:count]
    return replace(program, models=models, patches=patches, washout=min(program.washout, _WASHOUT))


def noisy_leak(program: StreamProgram, options: DeviceOptions) -> Floats:
    """The series of a leak, with each entry shrunk as it is on the twin of ``probe_program``.

    Its shape is (2, 5, 4, 4): summed over the outcomes, and weighted by them. The noise is that of
    a whole step, without the errors that the twin hides from tailoring.
    """
    twin = Twin(program, options.device, replace(options.assumptions.known, factor=_CAUTION))
    noisy = np.array([_maps(twin.step(*numbered)) for numbered in enumerate(program.models)])
    exact = [_maps(_ideal_step(_probe(angle))) for angle in _ANGLES]
    ideal = np.resize(exact, noisy.shape)
    kept = np.sum(noisy * ideal, axis=0) / np.maximum(np.sum(ideal**2, axis=0), 1e-9)
    return np.asarray(fit_series(_ANGLES, exact) * kept).swapaxes(0, 1)


def _probe(angle: float) -> ReservoirModel:
    kind = Kind((Operation("rx", (0,), driven=True), Operation("leak", (0,))))
    return kind.model(np.array([[0, 1], [angle, 0]]))


def _ideal_step(model: ReservoirModel) -> Step:
    circuit, _ = stream_step(model, 1, "X", helpers=1)
    circuit.reset(1)
    return Step(model, circuit, {0: np.eye(2)})


def _maps(step: Step) -> Floats:
    """A step of one qubit at input 0: summed over its outcomes, and weighted by them."""
    total = np.eye(4)
    for local in step.maps:
        if isinstance(local, LocalMap):
            weights = step.weights(local, np.zeros((1, 1)))
            if isinstance(local.weights, Outcomes):
                weights = np.array([[1, 1], [1, -1]])
            total = np.tensordot(weights, local.matrices, 1) @ total
    return total
