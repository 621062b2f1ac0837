"""The kernel as an engine, which the exact backend and the dense engine share."""

import math
from collections.abc import Sequence

import numpy as np

from qrc_circuits.backends.engines.interface import Engine
from qrc_circuits.backends.engines.reading import WithSpares
from qrc_circuits.backends.kernel.parts import Part
from qrc_circuits.backends.kernel.stepping import Kernel
from qrc_circuits.checks import require_memory
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.pauli_basis import pauli_index


def kernel_engine(
    model: ReservoirModel,
    parts: Sequence[Part],
    paulis: Sequence[str],
    n_held_qubits: int,
    n_inputs: int,
    n_steps: float = math.inf,
) -> Engine:
    """The engine that repeats ``parts`` on states of ``n_held_qubits``. See ``Kernel``.

    Any further qubits of the parts are added to the states while it works.
    """
    n = max(n_held_qubits, *(max(part.qubits) + 1 for part in parts))
    # Three histories (given, working and returned), and scratch vectors.
    require_memory(
        8 * (3 * model.history_length + 4) * 4.0**n,
        f"Simulating {n} qubits",
        "Each bit that is tested counts as a qubit, as does each helper that routing ties in. "
        "Test fewer, or use couplings that fit the chip.",
    )
    indices = np.array([pauli_index(label) for label in paulis])
    kernel = Kernel(parts, model.n_qubits, n, n_inputs, model.mixing, indices, n_steps)
    return WithSpares(kernel, n_held_qubits, n - n_held_qubits) if n > n_held_qubits else kernel
