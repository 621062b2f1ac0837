"""A stream's outcomes on this machine, shot by shot, for any device but a real one of IBM's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from qrc_circuits.backends.device import local
from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.streaming.program import StreamProgram
from qrc_circuits.backends.device.streaming.twin import disturbed_step
from qrc_circuits.backends.simulation import Assumptions
from qrc_circuits.checks import Floats


def on_aer(
    program: StreamProgram,
    number: int,
    arguments: Floats,
    shape: tuple[int, int],
    device: Device,
    key: Sequence[int],
    assumed: Assumptions,
) -> NDArray[np.uint8]:
    """Run one lane's circuit of ``shape`` (shots, steps), and return its packed bits.

    Lanes are not entangled, so each runs alone: the whole chip could not be simulated.
    """
    lane, (shots, steps) = program.lanes[number], shape
    if device.is_chip:
        n_state = program.models[lane.reservoir].n_state_qubits
        noisy = assumed if device.is_calibrated else Assumptions(0.0, 0.0)
        lane = replace(
            lane, patch=replace(lane.patch, step=disturbed_step(lane, n_state, device, noisy))
        )
    circuit = replace(program, lanes=[lane]).circuit([0], steps, compact=not device.is_simulator)
    simulator = local.simulator_for(
        device, lane.patch, assumed.reset_error, "automatic", lane.patch.readout_errors
    )
    result = local.sample(simulator, (circuit, arguments), shots, [*key, number], device)
    return np.asarray(result.data["stream0"].array)
