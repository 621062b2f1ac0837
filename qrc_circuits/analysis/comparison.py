"""How far a backend's features are from the exact ones."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.backends.exact import ExactBackend
from qrc_circuits.checks import Floats
from qrc_circuits.execution import Backend, Progress
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import Observables

_Key = TypeVar("_Key")


@dataclass(frozen=True)
class Deviation:
    """The difference between features and the exact ones.

    Attributes
    ----------
    largest, rms
        Over all time steps and observables.
    relative
        ``rms`` over the exact features' spread in time. The features carry their information in
        that spread, which can be as small as 1e-3. Both are taken on the second half of the run,
        so that the start-up transient does not count as spread.
    """

    largest: float
    rms: float
    relative: float

    @classmethod
    def between(cls, features: Floats, exact: Floats) -> "Deviation":
        """Compare two arrays of shape (time, observable)."""
        errors, late = features - exact, slice(len(exact) // 2, None)
        variance = exact[late].var(axis=0).mean()
        relative = np.sqrt(np.mean(errors[late] ** 2) / variance) if variance > 0 else np.nan
        return cls(float(np.abs(errors).max()), float(np.sqrt(np.mean(errors**2))), float(relative))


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
