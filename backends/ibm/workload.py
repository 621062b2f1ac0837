"""What run folders, sending and collecting ask of a protocol."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from qiskit import QuantumCircuit
from qiskit.primitives import PrimitiveResult

from qrc_circuits.backends.ibm.device import Device
from qrc_circuits.backends.ibm.jobs import Job
from qrc_circuits.checks import Floats, Integers
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import Observables


@dataclass(frozen=True, eq=False)
class SamplerCall:
    """One job as the Sampler takes it: circuits with rows of values, shots per row and options."""

    pubs: Sequence[tuple[QuantumCircuit, Floats]]
    shots: int
    options: dict[str, Any]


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
    def cut(self, job: Job, device: Device) -> list[Job]:
        """Smaller jobs that cover the same time points, or none if it cannot be cut."""

    @abstractmethod
    def sampler_call(self, job: Job) -> SamplerCall:
        """What is sent for a job."""

    @abstractmethod
    def counts(self, job: Job, result: PrimitiveResult) -> Integers:
        """The counts in a job's result. Raise ``ValueError`` or ``KeyError`` if any are missing."""

    @abstractmethod
    def check_counts(self, job: Job, counts: Integers) -> None:
        """Raise ``ValueError`` if stored counts cannot be those of the job."""

    @abstractmethod
    def simulate(self, job: Job, device: Device, key: list[int], reset_error: float) -> Integers:
        """A job's counts on a local device, with noise that depends only on ``key``."""

    @abstractmethod
    def estimate(self, counts: Sequence[Integers]) -> tuple[Floats, Floats]:
        """Features and standard errors from the counts of all its jobs, in order of time."""

    @abstractmethod
    def save(self, stem: Path) -> None:
        """Write files named ``stem.*``."""

    @classmethod
    @abstractmethod
    def load(cls, stem: Path) -> Self:
        """The inverse of ``save``."""
