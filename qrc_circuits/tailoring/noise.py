"""What a device's twin does to a qubit in one step, as a mean over the chip.

A bank is tailored to that mean and not to each qubit, as the qubits change with every calibration.
"""

from dataclasses import replace

import numpy as np

from qrc_circuits.backends.device.assumptions import Assumptions
from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.options import DeviceOptions
from qrc_circuits.backends.device.stream_program import StreamProgram
from qrc_circuits.backends.device.twin import Twin
from qrc_circuits.backends.engines.steps import Step
from qrc_circuits.backends.kernel.parts import LocalMap, Outcomes
from qrc_circuits.checks import Floats
from qrc_circuits.tailoring.kinds import OBSERVABLES, SINGLE, Noise, Operation, maps_of

_WASHOUT = 40  # about that of a tailored bank, so that the probe has about its price
_ANGLE = 0.4
_LEAK = maps_of(Operation("leak", (0,)), _ANGLE)
# At input 0 it only leaks.
_PROBE = SINGLE.model(np.array([[0, 1], [0, 1], [0, 1], [_ANGLE, 0], [0, 1]]))


def probe_program(options: DeviceOptions) -> StreamProgram:
    """As many single qubits as fit on the chip at once."""
    models = [_PROBE] * (options.device.target.num_qubits // 2)
    program = StreamProgram.lay_out(options, models, OBSERVABLES)
    count = len(program.turns[0])
    washout = min(program.washout, _WASHOUT)
    return replace(program, models=models[:count], patches=program.patches[:count], washout=washout)


def noise_of(probe: StreamProgram, options: DeviceOptions) -> Noise:
    """That of the twin of ``probe_program``, without the errors that it hides from tailoring.

    A memory qubit has no helper beside it, and its swap has about the errors of a leak's gates.
    """
    known = options.assumptions.known
    apart = replace(known, reset_error=0, measurement_dephasing=0)
    waiting = _kept(probe, options.device, apart)[0] * np.eye(4)
    return Noise(_kept(probe, options.device, known), waiting)


def _kept(probe: StreamProgram, device: Device, assumed: Assumptions) -> Floats:
    """The mean share of each entry of the leak's maps that is left on the twin."""
    twin = Twin(probe, device, assumed)
    noisy = np.mean([_maps(twin.step(*numbered)) for numbered in enumerate(probe.models)], axis=0)
    kept: Floats = noisy / np.where(np.isclose(_LEAK, 0), np.inf, _LEAK)
    return kept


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
