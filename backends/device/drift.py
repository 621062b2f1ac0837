"""Noticing a measured qubit whose mean outcome drifts along the circuit, a sign of leakage."""

import numpy as np

from qrc_circuits.checks import Floats
from qrc_circuits.circuits.paths import Paths

_LAGS = 6
_MOST_CHANNELS = 4
_SMALLEST_DRIFT, _STANDARD_ERRORS = 0.02, 5.0


class DriftWatch:
    """Fits a patch's mean outcomes to its recent inputs and to the step's place in the circuit.

    A sound qubit follows the inputs alone, however they trend. A leaked one no longer responds to
    gates or resets, so more and more shots give the same outcome as the circuit goes on. The fit is

        mean outcome = polynomial in the last inputs + slope · step

    and a qubit drifts if its slope is both large and significant. Only the triangular factor of
    the table of all steps so far is kept, which gives the same fit in constant memory.
    """

    def __init__(self, washout: int) -> None:
        self._first = max(washout, _LAGS)
        self._factor: Floats | None = None
        self._rows = self._longest = self._n_outcomes = 0

    def add(self, paths: Paths, inputs: Floats, outcomes: Floats) -> None:
        """Take in mean ``outcomes`` (row, step, bit) of ±1, past the transient at each start."""
        rows, steps = np.nonzero(paths.kept & (np.arange(paths.kept.shape[1]) >= self._first))
        times = paths.times[rows[:, None], steps[:, None] - np.arange(_LAGS)]
        recent = inputs[times][..., :_MOST_CHANNELS]
        powers = np.hstack([recent, recent**2, recent[:, :2] ** 3, recent[:, :1] * recent[:, 1:]])
        columns = [np.ones(len(rows)), *np.concatenate(powers.transpose(1, 2, 0)), steps]
        table = np.column_stack([*columns, outcomes[rows, steps]])
        if self._factor is not None:
            table = np.vstack([self._factor, table])
        self._factor, self._n_outcomes = (
            np.asarray(np.linalg.qr(table, mode="r")),
            outcomes.shape[2],
        )
        self._rows += len(rows)
        self._longest = max(self._longest, steps.max(initial=0))

    def drifts(self) -> dict[int, float]:
        """For each bit that clearly drifts, by how much over the length of the circuit."""
        if self._factor is None or self._rows < 2 * self._factor.shape[1]:
            return {}
        known, place, outcomes = np.split(
            self._factor, [-self._n_outcomes - 1, -self._n_outcomes], 1
        )
        # The slope is that between what the inputs leave unexplained of the place and the outcomes.
        both = np.hstack([place, outcomes])
        unexplained = both - known @ np.linalg.lstsq(known, both, rcond=1e-10)[0]
        place, outcomes = unexplained[:, :1], unexplained[:, 1:]
        size = max(float(np.linalg.norm(place)), 1e-9)
        slopes = (place * outcomes).sum(axis=0) / size**2
        scatter = np.linalg.norm(outcomes - place * slopes, axis=0)
        errors = scatter / np.sqrt(self._rows - known.shape[1] - 1) / size
        changes = slopes * self._longest
        clear = (np.abs(slopes) > _STANDARD_ERRORS * errors) & (np.abs(changes) > _SMALLEST_DRIFT)
        return {int(bit): float(changes[bit]) for bit in np.flatnonzero(clear)}
