"""What run folders, sending and collecting ask of a protocol."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from qiskit import QuantumCircuit
from qiskit.primitives import PrimitiveResult

from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.price import Job
from qrc_circuits.backends.simulation import Assumptions
from qrc_circuits.checks import Floats
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import Observables

Counts: TypeAlias = NDArray[np.integer[Any]]


@dataclass(frozen=True, eq=False)
class SamplerCall:
    """One job as the Sampler takes it: circuits with rows of values, shots per row and options."""

    pubs: Sequence[tuple[QuantumCircuit, Floats]]
    shots: int
    options: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Measured:
    """What a workload's counts come to.

    Attributes
    ----------
    features, std_errors
        Shape (time, feature).
    products
        By name, the mean product of two of a stream's outcomes, one step apart, at each time.
    drifts
        For each measured qubit whose mean outcome drifts along the circuit, by how much.
    """

    features: Floats
    std_errors: Floats
    products: Mapping[str, Floats] = field(default_factory=dict)
    drifts: Mapping[int, float] = field(default_factory=dict)

    @property
    def for_readout(self) -> Floats:
        """The features, followed by the products."""
        return np.column_stack([self.features, *self.products.values()])

    def complaint(self) -> str:
        """The drifts in words."""
        found = ", ".join(f"qubit {q} by {change:+.2f}" for q, change in self.drifts.items())
        return (
            f"The mean outcome drifts along the circuit on {found}. That is a sign of leakage, and "
            "it biases those features. Shorter circuits (circuit_steps) limit it."
        )


class Workload(ABC):
    """Compiled circuits together with the inputs of one run.

    A job covers some of its time points, and yields one array of integers, its counts.
    """

    protocol: ClassVar[str]
    """The name by which a run folder finds the class again."""

    @property
    @abstractmethod
    def models(self) -> Sequence[ReservoirModel]:
        """The reservoirs that share its circuits."""

    @property
    @abstractmethod
    def observables(self) -> Observables:
        """What is read from each of them."""

    @abstractmethod
    def validate(self, device: Device) -> None:
        """Refuse gates that the device lacks, qubits that have died and meaningless angles."""

    @abstractmethod
    def cut(self, job: Job, device: Device, shorter: bool = True) -> list[Job]:
        """Smaller jobs that cover the same time points, or none if it cannot be cut.

        Without ``shorter``, their circuits keep their length, so that they have fewer executions.
        """

    @abstractmethod
    def sampler_call(self, job: Job) -> SamplerCall:
        """What is sent for a job."""

    @abstractmethod
    def counts(self, job: Job, result: PrimitiveResult) -> Counts:
        """The counts in a job's result. Raise ``ValueError`` or ``KeyError`` if any are missing."""

    @abstractmethod
    def check_counts(self, job: Job, counts: Counts) -> None:
        """Raise ``ValueError`` if stored counts cannot be those of the job."""

    @abstractmethod
    def simulate(self, job: Job, device: Device, key: list[int], assumed: Assumptions) -> Counts:
        """A job's counts on a local device, with noise that depends only on ``key``."""

    @abstractmethod
    def estimate(self, parts: Iterable[tuple[Job, Counts]]) -> Measured:
        """The features, from all its jobs but a trial and their counts, in order of time."""

    @abstractmethod
    def save(self, stem: Path) -> None:
        """Write files named ``stem.*``."""

    @classmethod
    @abstractmethod
    def load(cls, stem: Path) -> Self:
        """The inverse of ``save``."""
