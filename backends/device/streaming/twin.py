"""A stream's twin: each lane's step with the device's noise, followed outcome by outcome.

Shot noise is correlated in time, since an outcome changes the state that the next one is drawn
from. So the twin runs a few whole shots beside the exact chances, and shrinks their departure from
those to the real number of shots. That gives every variance and correlation its true value.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from qiskit import QuantumCircuit

from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.noise import flip, noisy_step
from qrc_circuits.backends.device.price import Job
from qrc_circuits.backends.device.routing import wires
from qrc_circuits.backends.device.streaming import instructions
from qrc_circuits.backends.device.streaming.estimation import LaneEstimator, Moments
from qrc_circuits.backends.device.streaming.packing import Lane, neighbours
from qrc_circuits.backends.device.streaming.program import StreamProgram
from qrc_circuits.backends.device.streaming.series import StreamedSeries
from qrc_circuits.backends.device.streaming.trajectories import Branches, Instrument
from qrc_circuits.backends.device.workload import Measured
from qrc_circuits.backends.fusion import fuse
from qrc_circuits.backends.simulation import Assumptions
from qrc_circuits.checks import Floats, Integers
from qrc_circuits.circuits.paths import Paths
from qrc_circuits.physics.pauli_basis import transfer_matrix

MAX_QUBITS = 8
"""The most qubits of one lane that the twin follows, counting helpers that routing ties in."""

_SECONDS_PER_PRODUCT = 2.5e-10
_FEWEST_SHOTS, _MOST_SHOTS, _STEP_WORK = 16, 1024, 2**19
_SHOTS_AT_ONCE = 128
_PROJECTORS = np.array([transfer_matrix([np.diag(level)]) for level in np.eye(2)])


@dataclass(frozen=True, eq=False)
class Prediction:
    """What the twin expects of a run, with some samples of its noise.

    Attributes
    ----------
    parts
        Each job with its lanes' paths, and for each lane the exact moments and then each sample's.
    sampled_shots
        The shots of one sample in each row.
    """

    series: StreamedSeries
    parts: Sequence[tuple[Job, Sequence[Paths], Sequence[Sequence[Moments]]]]
    sampled_shots: int

    def at(self, shots: int | None, sample: int = 0) -> Measured:
        """The features at so many shots per time point, or without shot noise."""
        each = math.inf if shots is None else math.ceil(shots / self.series.program.draws)
        scale = math.sqrt(self.sampled_shots / each)

        def rescaled(found: Sequence[Moments]) -> Moments:
            exact, drawn = found[0], found[0 if shots is None else 1 + sample]
            means = exact.means + scale * (drawn.means - exact.means)
            return Moments(means, exact.squares + scale * (drawn.squares - exact.squares))

        parts = ((job, paths, map(rescaled, lanes)) for job, paths, lanes in self.parts)
        return self.series.combine(parts, each)


class StreamTwin:
    """Simulates each lane of a program on its own qubits."""

    def __init__(self, program: StreamProgram, device: Device, assumed: Assumptions) -> None:
        self._program, self._device, self._assumed = program, device, assumed

    @cached_property
    def _instruments(self) -> list[Instrument] | None:
        found = []
        for lane in self._program.lanes:
            model = self._program.models[lane.reservoir]
            if model.n_state_qubits > MAX_QUBITS:
                return None
            step = disturbed_step(lane, model.n_state_qubits, self._device, self._assumed)
            patch = replace(lane.patch, step=step)
            noisy = noisy_step(patch, model, self._device, self._assumed.reset_error)
            recorded = {}
            for tap in lane.taps:
                zero, one = patch.readout_errors[lane.positions[tap.bit]]
                reported = np.array([[1 - zero, one], [zero, 1 - one]])
                recorded[tap.bit] = np.tensordot(reported, _PROJECTORS, 1)
            parts, width = fuse(noisy, model.n_state_qubits, recorded)
            if width > MAX_QUBITS:
                return None
            found.append(Instrument(parts, width, list(recorded)))
        return found

    @property
    def instruments(self) -> list[Instrument]:
        """Each lane's noisy step."""
        if self._instruments is None:
            raise ValueError(
                f"A stream's twin follows at most {MAX_QUBITS} qubits of one reservoir, counting "
                "memory qubits and the helpers that routing ties in. Use several smaller "
                "reservoirs, or couplings that fit the chip."
            )
        return self._instruments

    def seconds(self, steps: float, shots: int = 2 * _FEWEST_SHOTS) -> float:
        """Roughly how long it takes to follow so many shots for so many steps."""
        if self._instruments is None:
            return math.inf
        return _SECONDS_PER_PRODUCT * steps * shots * sum(own.work for own in self._instruments)

    def predict(
        self, series: StreamedSeries, jobs: Sequence[Job], key: Sequence[int], samples: int = 1
    ) -> Prediction:
        """Follow the circuits of ``jobs``, with noise that depends only on ``key``."""
        program = self._program
        # More shots make the noise more nearly Gaussian, so a small bank follows more.
        shots = _STEP_WORK // sum(instrument.work for instrument in self.instruments)
        shots = math.ceil(min(max(shots, _FEWEST_SHOTS), _MOST_SHOTS) / program.draws)
        shots = min(shots, program.shots_per_draw)
        tables = [_Tables(estimator) for estimator in program.estimators]
        parts = []
        for job in (job for job in jobs if not job.trial):
            paths, lanes = series.paths(job), []
            for number, (instrument, table) in enumerate(
                zip(self.instruments, tables, strict=True)
            ):
                rng = np.random.default_rng([*key, series.first_step + job.start, number])
                values = series.values(number, paths[number])
                chances, bits = instrument.run(
                    values, paths[number].lengths, table.branches, samples * shots, rng
                )
                drawn = np.split(bits.swapaxes(2, 3), samples, axis=2) if samples else []
                lanes.append(
                    [table.moments(chances), *map(program.estimators[number].moments, drawn)]
                )
            parts.append((job, paths, lanes))
        return Prediction(series, parts, shots)

    def outcomes(
        self, lane: int, values: Floats, lengths: Integers, shots: int, rng: np.random.Generator
    ) -> NDArray[np.uint8]:
        """Run every shot of a lane, and return the bits (row, shot, step, bit of the step)."""
        own, (rows, steps, _) = self._program.lanes[lane], values.shape
        bits = np.zeros((rows, shots, steps, own.patch.step.num_clbits), np.uint8)
        none = Branches.none(len(own.taps))
        for first in range(0, shots, _SHOTS_AT_ONCE):
            block = bits[:, first : first + _SHOTS_AT_ONCE]
            drawn = self.instruments[lane].run(values, lengths, none, block.shape[1], rng)[1]
            for tap, outcomes in zip(own.taps, drawn, strict=True):
                block[..., tap.bit] = outcomes.swapaxes(1, 2)
        return bits


def disturbed_step(
    lane: Lane, n_state: int, device: Device, assumed: Assumptions
) -> QuantumCircuit:
    """A lane's step for a simulator, with the dephasing that each measurement brings next door."""
    step, qubits = lane.patch.step, lane.patch.qubits
    circuit = step.copy_empty_like()

    def dephase(position: int, pulses: int) -> None:
        if lost := 1 - (1 - assumed.measurement_dephasing) ** pulses:
            circuit.append(flip("Z", lost / 2), [position], copy=False)

    # One instruction for a measurement and a reset leaves a helper no reset at the step's start.
    for helper in range(n_state, len(qubits)):
        circuit.reset(helper)
    for op, wire in zip(step.data, wires(step), strict=True):
        circuit.append(op, copy=False)
        near = neighbours(device, qubits[wire[0]]) if instructions.measures(op.name) else ()
        for position in (position for position in range(n_state) if qubits[position] in near):
            dephase(position, 1)
    for position in range(n_state):
        dephase(position, lane.crosstalk[position])
    return instructions.with_standard_instructions(circuit)


class _Tables:
    """A branch for each read and each of its outcomes, and what the estimator makes of them.

    For products, each is split again by the outcome of the step before.
    """

    def __init__(self, estimator: LaneEstimator) -> None:
        taps = estimator.taps
        n_reads = taps[-1].read + 1
        size = 2 ** (len(taps) // n_reads)
        shape = n_reads, size if estimator.product_names else 1, size
        read, earlier, outcome = np.indices(shape).reshape(3, -1)
        places = (np.arange(len(taps)) % (len(taps) // n_reads))[:, None]
        now, before = outcome >> places & 1, earlier >> places & 1
        is_elsewhere = read != np.array([tap.read for tap in taps])[:, None]
        takes = np.stack([is_elsewhere | (now == 0), is_elsewhere | (now == 1)], axis=1)
        pools = (outcome, earlier) if estimator.product_names else (read, read)
        self.branches = Branches(takes.astype(float), *pools, np.where(earlier == 0, 1.0, 0.0))
        self._values = np.column_stack(list(estimator.values(now, before)))
        own_read = np.zeros(self._values.shape[1], np.int64)
        own_read[: len(estimator.columns)] = estimator.reads
        self._values[read[:, None] != own_read] = 0

    def moments(self, chances: Floats) -> Moments:
        return Moments(chances @ self._values, chances @ self._values**2)
