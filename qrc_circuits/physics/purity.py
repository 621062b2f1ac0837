"""Pure steps: those that a state vector can follow, up to any measurements at their end."""

import math
from collections.abc import Iterable

import numpy as np

from qrc_circuits.checks import Floats
from qrc_circuits.physics.stage import Stage
from qrc_circuits.physics.stages import Measure
from qrc_circuits.physics.structure import measured_qubits


def left_by_measurements(step: Iterable[Stage], n_qubits: int) -> Floats:
    """Shape (qubit, 4): the factor by which the step's measurements shrink I, X, Y and Z.

    Measuring P with strength g leaves √(1 − g²) of the other two Paulis.
    """
    left = np.ones((n_qubits, 4))
    for stage in step:
        own = stage if isinstance(stage, Measure) else Measure(0)
        others = [letter not in ("I", own.basis) for letter in "IXYZ"]
        for qubit in measured_qubits(stage):
            left[qubit, others] = math.sqrt(1 - own.strength**2)
    return left
