"""The error of a bond, and the smallest bond that meets a tolerance.

A bond's error is measured on short runs, against twice that bond, or four times if that is quick.
Their difference hides what both leave out. So what goes round loops is measured by itself and
added, and so is the effect of what the larger bond's cuts still discard.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import ClassVar, cast

import numpy as np
from numpy.typing import NDArray

from qrc_circuits.backends.engines.choice import Choice, Chooser, Sample, Samples, rms
from qrc_circuits.backends.engines.dense import StepSimulator
from qrc_circuits.backends.engines.interface import Engine
from qrc_circuits.backends.engines.steps import Step
from qrc_circuits.backends.tensor.engine import TensorEngine, TensorState
from qrc_circuits.backends.tensor.graph import Graph
from qrc_circuits.backends.tensor.network import BondError
from qrc_circuits.backends.tensor.reading import Pauli, Reader, as_pauli, loop_error
from qrc_circuits.backends.tensor.schedule import Schedule
from qrc_circuits.backends.tensor.stepping import Stepper
from qrc_circuits.checks import Floats, whole_number
from qrc_circuits.circuits.trotter import NetworkFormula, ProductFormula
from qrc_circuits.execution import State
from qrc_circuits.physics.model import ReservoirModel

BONDS = (4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)

_UNSEEN = 1.1  # Twice the bond has some of the same error, which their difference does not show.
_FELT = 0.5  # Features feel the weak correlations about half as much as the strong ones.
_LEAST_SHARE = 1e-6  # of the smallest bond's spread, which stands in if the true one is 0
_QUICK = 1.5e8  # nanoseconds of a trial, below which it costs little to try larger bonds
# The error of so few qubits can vanish all at once, so larger bonds are worth a longer trial.
_NARROW, _PATIENT = 10, 5e9
_SHORTEST_RUN = 10  # steps; fewer may be the start of a loop, and say nothing of its error
_NEAR = 4  # couplings, over which outcomes are taken to be correlated


@dataclass(frozen=True, kw_only=True)
class NetworkSimulator(StepSimulator):
    """Runs any step on a tensor network. ``TensorNetworkBackend`` describes the options."""

    state_class: ClassVar[type[State]] = TensorState

    tolerance: float = 0.01
    bond: int | None = None
    max_bond: int = 64

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("max_bond", self.max_bond, BONDS[0], BONDS[-1])
        if self.bond is not None:
            whole_number("bond", self.bond, 1, 2 * BONDS[-1])

    def near(self, model: ReservoirModel) -> NDArray[np.bool_]:
        """Shape (qubit, qubit): the pairs whose shot noise is correlated. It keeps shots linear."""
        graph = Graph([4] * model.n_held_qubits, model.groups)
        return np.asarray(graph.distances[graph.site_of][:, graph.site_of] <= _NEAR)

    def engine(self, step: Step, paulis: Sequence[str]) -> TensorEngine:
        """The engine that repeats ``step``, and gives the expectations of ``paulis``."""
        schedule, wanted = Schedule(step), list(map(as_pauli, paulis))
        if self.bond is None:
            return ChoosingEngine(schedule, wanted, self)
        return TensorEngine(schedule, wanted, self.bond)


class Ladder:
    """Runs one step at one bond after another.

    ``combine`` turns the expectations of ``paulis``, as (row, Pauli), into the features. Feedback
    is held at a middling value, so the gain of its loop is not measured.
    """

    def __init__(
        self,
        schedule: Schedule,
        paulis: Sequence[Pauli],
        combine: Callable[[Floats], Floats] = np.asarray,
    ) -> None:
        self._schedule, self._combine, self._n_paulis = schedule, combine, len(paulis)
        self._reader = Reader(schedule.graph, paulis)
        self.stepper = lru_cache(4)(partial(Stepper, schedule))
        self._measured = lru_cache(32)(lambda bond, sample: self.run(bond, sample.inputs))

    def run(self, bond: int, inputs: Floats) -> tuple[Floats, float, float]:
        """The features from |0…0⟩, and the RMS size of two things that they leave out.

        One goes round the loops in the last step. The other is cut off, for each qubit and step.
        """
        stepper, values = self.stepper(bond), self._schedule.step.source.all_channels(inputs, 0.5)
        states, stepper.discarded = stepper.grounds(1), 0
        found = stepper.expectations(self._reader, states, values, np.array([len(inputs)]))
        features = self._combine(found.reshape(-1, self._n_paulis)).reshape(len(inputs), -1)
        cut = math.sqrt(stepper.discarded / len(inputs) / self._schedule.step.model.n_state_qubits)
        return features, loop_error(stepper.network, states[0], self._reader.reach), cut

    def late(self, bond: int, sample: Sample) -> Floats:
        """The features at the rows of a sample that count, over its spread."""
        return self._measured(bond, sample)[0][-len(sample.exact) :] / sample.spread

    def work(self, bond: int, samples: Samples) -> float:
        """The nanoseconds of running the samples."""
        return sum(len(sample.inputs) for sample in samples) * self.stepper(bond).work

    def errors(self, bond: int, samples: Samples) -> tuple[float, float]:
        """The estimated error where it is largest, and the part of it that no bond removes."""
        # Correlations can come in groups of one size, so that two bonds agree and both are wrong.
        finer = 4 * bond if self.work(2 * bond, samples) < _QUICK else 2 * bond
        gap, loops, cut = np.max([self._parts(bond, finer, sample) for sample in samples], axis=0)
        return _UNSEEN * math.hypot(gap, loops, cut), loops

    def _parts(self, bond: int, finer: int, sample: Sample) -> Floats:
        """Two bonds' gap, and the finer's errors from loops and cuts, over the spread."""
        _, loops, cut = self._measured(finer, sample)
        better, rough = self.late(finer, sample), sample.exact / sample.spread
        # The sample's spread is that of the smallest bond, whose own noise may be most of it.
        claimed, true = (rms(own - own.mean(axis=0)) for own in (rough, better))
        share = np.clip(1 - (claimed - true) / max(claimed, 1), _LEAST_SHARE, 1)
        # A bond of 1 discards every correlation, which shows how much the features depend on them.
        felt = _FELT * rms(self.late(1, sample) - better) / (self._measured(1, sample)[2] or 1)
        parts = rms(self.late(bond, sample) - better), loops / sample.spread, felt * cut
        return np.asarray(np.divide(parts, share))


class BondChooser(Chooser):
    """Chooses the bond of a step for ``simulator``. ``ladder`` gives that of a formula's slices."""

    margin, slack, most_work = 0.75, 1, 5e8

    def __init__(
        self,
        model: ReservoirModel,
        simulator: NetworkSimulator,
        ladder: Callable[[ProductFormula], Ladder],
    ) -> None:
        super().__init__(model, simulator.tolerance)
        self.max_bond, self.ladder = simulator.max_bond, ladder
        # The cheapest formula, and one that is good enough to show the spread.
        self.first = self.rough = NetworkFormula(bond=BONDS[0])

    @property
    def work(self) -> float:
        """The nanoseconds of one step of ``features``."""
        return self.ladder(self.rough).stepper(self.rough.bond).work

    def features(self, inputs: Floats) -> Floats:
        """Those of the rough formula."""
        return self.ladder(self.rough).run(self.rough.bond, inputs)[0]

    def error(self, formula: ProductFormula, samples: Samples) -> float:
        """That of its bond."""
        return self.ladder(formula).errors(cast(NetworkFormula, formula).bond, samples)[0]

    def estimate(self, formula: ProductFormula, samples: Samples) -> float:
        """The error on the first sample, which is the more typical."""
        return self.error(formula, samples[:1])

    def cheapest(self, samples: Samples) -> NetworkFormula:
        """The first formula, refined until it meets the tolerance."""
        return self._refined_enough(self.first, samples)

    def expect(self, inputs: Floats, steps_before: float = 0) -> Choice:
        """See ``Chooser``. A first run that is no longer than a sample is also measured itself.

        Its later half still shows the start, so no sample that has forgotten that stands for it.
        """
        is_first = self.choice is None
        choice = super().expect(inputs, steps_before)
        if is_first and _SHORTEST_RUN <= len(inputs) <= 2 * choice.rows:
            late = self.features(inputs)[len(inputs) // 2 :]
            run = (Sample(inputs, late, max(rms(late - late.mean(axis=0)), choice.spread)),)
            formula = self._refined_enough(cast(NetworkFormula, choice.formula), run)
            self.choice = choice = replace(choice, formula=formula, error=self.error(formula, run))
        return choice

    def _refined_enough(self, formula: NetworkFormula, samples: Samples) -> NetworkFormula:
        while self.error(formula, samples) > self.margin * self.tolerance:
            formula = self.refined(formula, samples)
        return formula

    def refined(self, formula: NetworkFormula, samples: Samples) -> NetworkFormula:
        """The same with the next bond, unless none is likely to do."""
        ladder, bond, target = self.ladder(formula), formula.bond, self.margin * self.tolerance
        error, loops = ladder.errors(bond, samples)
        if loops > target:
            raise BondError(
                "Correlations reach around the loops of these couplings. That leaves an error of "
                f"{loops:.2g} at any bond, of {error:.2g} in all at {bond}, against tolerance="
                f"{self.tolerance:g}. Raise that, damp the qubits more, or cut each loop open."
            )
        larger = [other for other in BONDS if bond < other <= self.max_bond]
        # Errors fall ever faster, so each doubling may gain the square of what the last one did.
        patience = _PATIENT if self.model.n_state_qubits <= _NARROW else _QUICK
        is_slow = ladder.work(2 * bond, samples) > patience
        gain = error / ladder.errors(bond // 2, samples)[0] if is_slow else 0
        if larger and error * min(gain ** (2 * math.log2(larger[-1] / bond)), 0.5) <= target:
            return replace(formula, bond=larger[0])
        raise BondError(
            f"No bond of up to max_bond={self.max_bond} is likely to meet tolerance="
            f"{self.tolerance:g}: at {bond} the error is about {error:.2g}, and to be safe it must "
            f"be under {target:.2g}. Raise the tolerance or max_bond, damp the qubits more, or "
            "weaken the couplings. To keep one bond whatever its error, give the backend that bond."
        )


class ChoosingEngine(TensorEngine):
    """The engine of a twin, whose step is fixed. Its bond rises wherever inputs need that."""

    def __init__(
        self, schedule: Schedule, paulis: Sequence[Pauli], simulator: NetworkSimulator
    ) -> None:
        step = schedule.step
        before = "I" * schedule.registers[0, 0] if step.recorded else ""
        ladder = Ladder(schedule, [as_pauli(label + before) for label in step.shown] or paulis)
        self.chooser = BondChooser(step.source, simulator, lambda _: ladder)
        self.chooser.may_change = True
        super().__init__(schedule, paulis, cast(NetworkFormula, self.chooser.usual.formula).bond)


def choose_bonds(engines: Iterable[Engine], inputs: Floats, steps_before: float) -> float | None:
    """Get a twin's engines ready for inputs that continue a run of so many steps.

    The result is the largest estimated error of those that choose a bond, if any does.
    """
    errors = []
    for engine in engines:
        if isinstance(engine, ChoosingEngine):
            choice = engine.chooser.expect(inputs, steps_before)
            engine.bond = cast(NetworkFormula, choice.formula).bond
            errors.append(cast(float, choice.error))
    return max(errors, default=None)
