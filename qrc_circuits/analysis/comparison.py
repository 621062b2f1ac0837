"""How far a backend's features are from the exact ones."""

import time
from collections.abc import Mapping
from typing import TypeVar

from numpy.typing import ArrayLike

from qrc_circuits.backends.accuracy import Deviation
from qrc_circuits.backends.exact import ExactBackend
from qrc_circuits.execution import Backend, Progress
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import Observables

_Key = TypeVar("_Key")


def compare_backends(
    model: ReservoirModel,
    backends: Mapping[_Key, Backend],
    inputs: ArrayLike,
    observables: Observables = "two-body",
    progress: Progress | None = None,
) -> dict[_Key, tuple[Deviation, float]]:
    """Run ``model`` on each backend, and give its deviation and its seconds per input."""
    exact = ExactBackend().compile(model, observables).run(inputs).features
    results = {}
    for name, backend in backends.items():
        runner = backend.compile(model, observables)
        start = time.perf_counter()
        features = runner.run(inputs, progress=progress).features
        results[name] = (
            Deviation.between(features, exact),
            (time.perf_counter() - start) / len(exact),
        )
    return results
