"""Backends by the names that the commands and estimators use."""

from typing import Any

from qrc_circuits.checks import one_of
from qrc_circuits.execution import Backend

BACKEND_NAMES = ("exact", "aer", "fused", "ibm")


def make_backend(
    name: str,
    *,
    trotter_steps: int = 4,
    shots: int | None = None,
    device: Any = None,
    seed: int | None = None,
) -> Backend:
    """Build the backend called ``name``, importing only what it needs."""
    one_of("backend", name, BACKEND_NAMES)
    if name == "exact":
        from qrc_circuits.backends.exact import ExactBackend

        if device is not None:
            raise ValueError("The exact backend has no device noise; use fused or aer with it.")
        return ExactBackend(shots=shots, seed=seed)
    if name == "aer":
        from qrc_circuits.backends.aer import DensityMatrixBackend

        return DensityMatrixBackend(trotter_steps, shots=shots, seed=seed)
    from qrc_circuits.backends.fused import FusedBackend

    return FusedBackend(trotter_steps, shots=shots, seed=seed)
