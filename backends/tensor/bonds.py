"""The error of a bond, and the smallest bond that meets a tolerance.

A bond's error is measured on short runs, against the next of ``BONDS``. What loops leave out is the
same at both, so that is measured by itself and added.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from qrc_circuits.backends.engines.dense import StepSimulator
from qrc_circuits.backends.engines.steps import Step
from qrc_circuits.backends.tensor.engine import TensorEngine, TensorState
from qrc_circuits.backends.tensor.graph import Graph
from qrc_circuits.backends.tensor.network import BondTooLargeError
from qrc_circuits.backends.tensor.reading import Pauli, Reader, as_pauli, loop_error
from qrc_circuits.backends.tensor.stepping import Schedule, Stepper
from qrc_circuits.checks import Floats, whole_number
from qrc_circuits.execution import State
from qrc_circuits.physics.model import ReservoirModel

BONDS = (4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)

MARGIN = 0.75
"""The share of the tolerance that an estimate may take, for what a short run can miss."""

_UNSEEN = 1.2  # The next bond has some of the same error, which their difference does not show.
_SUDDEN = 4  # The difference from the next bond seldom falls by so much at once.
_SLOW = 1.5e9  # nanoseconds of trials, below which the next bond is always tried
_TWIN_STEPS = 64
_FLAT = 1e-3  # the least spread: far less than a device's shots could show
_NEAR = 4  # couplings, over which outcomes are taken to be correlated


@dataclass(frozen=True, eq=False)
class Trial:
    """Inputs (time, channel), whose last ``rows`` count. Errors are divided by ``spread``."""

    inputs: Floats
    rows: int
    spread: float


class Ladder:
    """Runs one step on ``trials``, at one bond after another.

    ``combine`` turns the expectations of ``paulis``, as (row, Pauli), into the features.
    """

    def __init__(
        self,
        schedule: Schedule,
        paulis: Sequence[Pauli],
        trials: Sequence[Trial],
        combine: Callable[[Floats], Floats] = np.asarray,
    ) -> None:
        self.trials, self._combine, self._n_paulis = trials, combine, len(paulis)
        self._reader = Reader(schedule.graph, paulis)
        self._stepper, self.run = cache(partial(Stepper, schedule)), cache(self._run)

    def _run(self, bond: int) -> tuple[list[Floats], Floats]:
        """The features of each trial, and the RMS error that loops leave in them."""
        stepper, features, loops = self._stepper(bond), [], []
        for trial in self.trials:
            states, lengths = stepper.grounds(1), np.array([len(trial.inputs)])
            found = stepper.expectations(self._reader, states, trial.inputs, lengths)
            features.append(self._combine(found[-trial.rows :].reshape(-1, self._n_paulis)))
            loops.append(loop_error(stepper.network, states[0], self._reader.reach))
        return features, np.array(loops)

    def distance(self, bond: int, others: Sequence[Floats]) -> float:
        """The RMS difference from other features over the spread, where that is largest."""
        triples = zip(self.run(bond)[0], others, self.trials, strict=True)
        return max(math.sqrt(np.mean((a - b) ** 2)) / trial.spread for a, b, trial in triples)

    def error(self, bond: int) -> float:
        """The estimated error at one of ``BONDS``."""
        gap = self.distance(bond, self.run(_above(bond))[0])
        # Correlations can come in groups of one size, so that two bonds agree and both are wrong.
        if bond > BONDS[0] and self.distance(_below(bond), self.run(bond)[0]) > _SUDDEN * gap:
            with suppress(BondTooLargeError):
                gap = self.distance(bond, self.run(_above(_above(bond)))[0])
        return _UNSEEN * math.hypot(gap, self._of_loops(bond))

    def _of_loops(self, bond: int) -> float:
        return float(max(self.run(_above(bond))[1] / [trial.spread for trial in self.trials]))

    def raised(self, bond: int, tolerance: float, max_bond: int) -> int:
        """The next bond to try after one that fell short, unless none is likely to do."""
        error, loops, target = self.error(bond), self._of_loops(bond), MARGIN * tolerance
        if loops > target:
            raise ValueError(
                "Correlations reach around the loops of these couplings. That leaves an error of "
                f"{loops:.2g} at any bond, of {error:.2g} in all at {bond}, against tolerance="
                f"{tolerance:g}. Raise that, damp the qubits more, or cut each loop open."
            )
        rungs = sum(bond < other <= max_bond for other in BONDS)
        with suppress(BondTooLargeError):
            steps = sum(len(trial.inputs) for trial in self.trials)
            cost = steps * self._stepper(_above(_above(bond))).work if rungs else math.inf
            # Each further bond may gain more than the last one did. The dearer it is to find out,
            # the less of that is hoped for.
            gain = error / self.error(_below(bond)) if bond > BONDS[0] else 0
            hoped = gain * np.clip(1 - _SLOW / cost, 0, 0.85)
            if rungs and error * hoped**rungs <= target:
                return _above(bond)
        raise ValueError(
            f"No bond of up to max_bond={max_bond} that fits these couplings is likely to meet "
            f"tolerance={tolerance:g}: at {bond} the error is {error:.2g}. Raise the tolerance or "
            "max_bond, damp the qubits more, or weaken the couplings. To keep one bond whatever "
            "its error, give the backend that bond."
        )


def _above(bond: int) -> int:
    return next(other for other in BONDS if other > bond)


def _below(bond: int) -> int:
    return BONDS[BONDS.index(bond) - 1]


@dataclass(frozen=True, kw_only=True)
class NetworkSimulator(StepSimulator):
    """Runs any step on a tensor network. ``TensorNetworkBackend`` describes the options.

    Without a ``bond``, each engine gets the smallest that meets ``tolerance`` for uniform inputs in
    [0, 1]. Where a step records outcomes, that is measured on the step's ``products`` of them.
    """

    state_class: ClassVar[type[State]] = TensorState

    tolerance: float = 0.01
    bond: int | None = None
    max_bond: int = 64

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("max_bond", self.max_bond, BONDS[0], BONDS[-3])
        if self.bond is not None:
            whole_number("bond", self.bond, 1, BONDS[-1])

    def near(self, model: ReservoirModel) -> NDArray[np.bool_]:
        """Shape (qubit, qubit): the pairs whose shot noise is correlated. It keeps shots linear."""
        return np.asarray(Graph(model.n_held_qubits, model.groups).distances <= _NEAR)

    def engine(self, step: Step, paulis: Sequence[str]) -> TensorEngine:
        """The engine that repeats ``step``, and gives the expectations of ``paulis``."""
        schedule, wanted = Schedule(step), list(map(as_pauli, paulis))
        if self.bond is not None:
            return TensorEngine(schedule, wanted, self.bond)
        products = [tuple((step.n_qubits + bit, 3) for bit in sorted(own)) for own in step.products]
        inputs = step.model.random_inputs(_TWIN_STEPS, np.random.default_rng(0))
        trial, bond = Trial(inputs, _TWIN_STEPS // 2, 1.0), BONDS[0]
        ladder = Ladder(schedule, products or wanted, [trial])
        (features,), _ = ladder.run(bond)
        ladder.trials = [replace(trial, spread=max(math.sqrt(features.var(axis=0).mean()), _FLAT))]
        while ladder.error(bond) > MARGIN * self.tolerance:
            bond = ladder.raised(bond, self.tolerance, self.max_bond)
        return TensorEngine(schedule, wanted, bond, ladder.error(bond))
