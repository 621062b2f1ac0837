"""The measurements that one time point takes."""

from collections.abc import Sequence

import numpy as np

from qrc_circuits.backends.estimation import Estimator, Pooling, basis_shares
from qrc_circuits.backends.outcomes import outcome_chances
from qrc_circuits.backends.sampling import Measurement
from qrc_circuits.checks import Floats, Integers
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import Observables
from qrc_circuits.physics.taps import direct_taps

MAX_MEASURED_QUBITS = 12
"""Counts are kept for every outcome, which limits the number of measured qubits."""


class Views:
    """A view is one measurement basis at one ``Read``, and needs a copy of the circuit to itself.

    Views are numbered read by read, as the columns of features are. ``bases`` are chosen to cover
    the observables, unless they are given.
    """

    def __init__(
        self, model: ReservoirModel, observables: Observables, bases: Sequence[str] | None = None
    ) -> None:
        self.observables = model.check_observables(observables)
        self.n_qubits, self.n_reads = len(self.observables.paulis[0]), model.n_reads
        if self.n_qubits > MAX_MEASURED_QUBITS:
            raise ValueError(
                f"A device measures at most {MAX_MEASURED_QUBITS} qubits of one reservoir; got "
                f"{self.n_qubits}. Use several smaller reservoirs."
            )
        self._measurement = Measurement(self.observables.paulis)
        self.bases = list(self._measurement.bases if bases is None else bases)
        self._pooling = Pooling.of(self.observables, tuple(self.bases))

    def __len__(self) -> int:
        return self.n_reads * len(self.bases)

    def read(self, view: int) -> int:
        """The number of a view's ``Read``."""
        return view // len(self.bases)

    def basis(self, view: int) -> str:
        """A view's basis."""
        return self.bases[view % len(self.bases)]

    def draw(
        self, expectations: Floats, shots: int, key: Sequence[int], start: int = 0
    ) -> Integers:
        """Counts (…, view, outcome) from expectations of shape (…, view, subset of the qubits)."""
        rows = expectations.reshape(-1, *expectations.shape[-2:])
        return self._measurement.draw(rows, shots, key, start).reshape(expectations.shape)

    def pool(self, expectations: Floats) -> Floats:
        """Features from expectations of shape (time, view, subset)."""
        by_read = np.split(expectations, self.n_reads, axis=1)
        return np.hstack([self._pooling.means(outcome_chances(part)) for part in by_read])

    def estimate(
        self, counts: Integers, readout_errors: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Features and standard errors from counts of shape (time, draw, view, outcome).

        ``readout_errors``, of shape (view, qubit, 2), are undone.
        """
        poolings = [self._pooling] * self.n_reads
        if readout_errors is not None:
            by_read = np.split(readout_errors, self.n_reads)
            poolings = [
                Pooling(
                    [
                        Estimator(self.observables, s, b, direct_taps(self.n_qubits), e)
                        for s, b, e in zip(
                            basis_shares(self.bases, self.observables.paulis),
                            self.bases,
                            errors,
                            strict=True,
                        )
                    ]
                )
                for errors in by_read
            ]
        parts = zip(poolings, np.split(counts, self.n_reads, axis=2), strict=True)
        means, errors = zip(*(pooling.estimate(part) for pooling, part in parts), strict=True)
        return np.hstack(means), np.hstack(errors)
