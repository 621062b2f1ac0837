"""A stream's twin: each lane's step with the device's noise, followed outcome by outcome.

Shot noise is correlated in time, since an outcome changes the state that the next one is drawn
from. So the twin runs a few whole shots beside the exact chances, and shrinks their departure from
those to the real number of shots. That gives every variance and correlation its true value.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from qiskit import QuantumCircuit

from qrc_circuits.backends.device import instructions
from qrc_circuits.backends.device.calibration import Device
from qrc_circuits.backends.device.noise import flip, noisy_step, wires
from qrc_circuits.backends.device.patch import Patch
from qrc_circuits.backends.device.program import Program
from qrc_circuits.backends.device.streaming.trajectories import Branches, Instrument
from qrc_circuits.backends.estimation import Estimator, Moments
from qrc_circuits.backends.fusion import fuse
from qrc_circuits.backends.simulation import Assumptions
from qrc_circuits.checks import Floats, Integers
from qrc_circuits.physics.pauli_basis import transfer_matrix

MAX_QUBITS = 8
"""The most qubits of one lane that the twin follows, counting helpers that routing ties in."""

_SECONDS_PER_PRODUCT = 2.5e-10
_FEWEST_SHOTS, _MOST_SHOTS, _STEP_WORK = 16, 1024, 2**19
_SHOTS_AT_ONCE = 128
_PROJECTORS = np.array([transfer_matrix([np.diag(level)]) for level in np.eye(2)])


class StreamTwin:
    """Simulates each lane of a program on its own qubits."""

    def __init__(self, program: Program, device: Device, assumed: Assumptions) -> None:
        self._program, self._device, self._assumed = program, device, assumed

    @cached_property
    def _instruments(self) -> list[Instrument] | None:
        found = []
        for lane in self._program.patches:
            model = self._program.models[lane.reservoir]
            if model.n_state_qubits > MAX_QUBITS:
                return None
            step = disturbed_step(lane, model.n_state_qubits, self._device, self._assumed)
            patch = replace(lane, step=step)
            noisy = noisy_step(patch, model, self._device, self._assumed.reset_error)
            recorded = {}
            for tap, (zero, one) in zip(lane.taps, lane.misreading, strict=True):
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

    @cached_property
    def sampled_shots(self) -> int:
        """The shots of one sample in each row."""
        # More shots make the noise more nearly Gaussian, so a small bank follows more.
        shots = _STEP_WORK // sum(instrument.work for instrument in self.instruments)
        shots = math.ceil(min(max(shots, _FEWEST_SHOTS), _MOST_SHOTS) / self._program.draws)
        return min(shots, self._program.shots_per_draw)

    def follow(
        self, number: int, values: Floats, lengths: Integers, samples: int, rng: np.random.Generator
    ) -> tuple[Moments, list[Moments]]:
        """A patch's exact moments (row, step, value), and those of each sample of its shots."""
        estimator = self._program.estimators[number]
        table, shots = _Tables(estimator), samples * self.sampled_shots
        chances, bits = self.instruments[number].run(values, lengths, table.branches, shots, rng)
        drawn = np.split(bits.swapaxes(2, 3), samples, axis=2) if samples else []
        return table.moments(chances), list(map(estimator.moments, drawn))

    def outcomes(
        self, lane: int, values: Floats, lengths: Integers, shots: int, rng: np.random.Generator
    ) -> NDArray[np.uint8]:
        """Run every shot of a lane, and return the bits (row, shot, step, bit of the step)."""
        own, (rows, steps, _) = self._program.patches[lane], values.shape
        bits = np.zeros((rows, shots, steps, own.step.num_clbits), np.uint8)
        none = Branches.none(len(own.taps))
        for first in range(0, shots, _SHOTS_AT_ONCE):
            block = bits[:, first : first + _SHOTS_AT_ONCE]
            drawn = self.instruments[lane].run(values, lengths, none, block.shape[1], rng)[1]
            for tap, outcomes in zip(own.taps, drawn, strict=True):
                block[..., tap.bit] = outcomes.swapaxes(1, 2)
        return bits


def disturbed_step(
    lane: Patch, n_state: int, device: Device, assumed: Assumptions
) -> QuantumCircuit:
    """A lane's step for a simulator, with the dephasing that each measurement brings next door."""
    step, qubits = lane.step, lane.qubits
    circuit = step.copy_empty_like()

    def dephase(position: int, pulses: int) -> None:
        if lost := 1 - (1 - assumed.measurement_dephasing) ** pulses:
            circuit.append(flip("Z", lost / 2), [position], copy=False)

    # One instruction for a measurement and a reset leaves a helper no reset at the step's start.
    for helper in range(n_state, len(qubits)):
        circuit.reset(helper)
    for op, wire in zip(step.data, wires(step), strict=True):
        circuit.append(op, copy=False)
        near = device.neighbours[qubits[wire[0]]] if op.name in instructions.READOUT_PULSES else ()
        for position in (position for position in range(n_state) if qubits[position] in near):
            dephase(position, 1)
    for position in range(n_state):
        dephase(position, lane.crosstalk[position])
    return instructions.with_standard_instructions(circuit)


class _Tables:
    """A branch for each read and each of its outcomes, and what the estimator makes of them.

    For products, each is split again by the outcome of the step before.
    """

    def __init__(self, estimator: Estimator) -> None:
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
