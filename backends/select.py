"""Backends by the names that the commands and estimators use."""

from typing import Any

from qrc_circuits.checks import one_of
from qrc_circuits.execution import Backend, Capabilities

BACKEND_NAMES = {
    "exact": Capabilities(exact=True),
    "aer": Capabilities(chooses_circuit=True),
    "fused": Capabilities(chooses_circuit=True),
    "tensor": Capabilities(chooses_circuit=True, truncates=True),
    "ibm": Capabilities(spends=True),
}
"""Each name, and what its backend declares by default.

Settings are checked against this before any backend is built, which can be slow or need a network.
"""


def make_backend(name: str, **options: Any) -> Backend:
    """Build the backend called ``name``, importing only what it needs.

    An option that is ``None`` is left to the backend's default.
    """
    one_of("backend", name, BACKEND_NAMES)
    given = {key: value for key, value in options.items() if value is not None}
    if name == "exact":
        from qrc_circuits.backends.exact import ExactBackend

        if "device" in given:
            raise ValueError("The exact backend has no device noise; use fused or aer with it.")
        return ExactBackend(**given)
    if name == "ibm":
        if "device" not in given:
            raise ValueError(
                "The ibm backend needs a device: pass --device fake_kingston or ibm_kingston to a "
                "command, or backend=RuntimeBackend('ibm_kingston') to an estimator."
            )
        from qrc_circuits.backends.runtime import RuntimeBackend

        return RuntimeBackend(**given)
    if name == "aer":
        from qrc_circuits.backends.aer import DensityMatrixBackend

        return DensityMatrixBackend(**given)
    if name == "tensor":
        from qrc_circuits.backends.tensor_network import TensorNetworkBackend

        return TensorNetworkBackend(**given)
    from qrc_circuits.backends.fused import FusedBackend

    return FusedBackend(**given)
