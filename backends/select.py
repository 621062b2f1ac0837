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
    if name == "ibm":
        if device is None:
            raise ValueError(
                "The ibm backend needs a device: pass --device fake_kingston or ibm_kingston to a "
                "command, or backend=RuntimeBackend('ibm_kingston') to an estimator."
            )
        from qrc_circuits.backends.ibm.runtime import RuntimeBackend

        shots = RuntimeBackend.shots if shots is None else shots
        return RuntimeBackend(device, shots, trotter_steps=trotter_steps, seed=seed)
    if name == "aer":
        from qrc_circuits.backends.aer import DensityMatrixBackend

        return DensityMatrixBackend(trotter_steps, shots=shots, seed=seed, device=device)
    from qrc_circuits.backends.fused import FusedBackend

    return FusedBackend(trotter_steps, shots=shots, seed=seed, device=device)
