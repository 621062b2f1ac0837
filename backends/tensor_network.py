"""The step circuit on a tensor network, with slices and a bond that meet one tolerance together."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from functools import cache, cached_property
from typing import Self, cast

from qiskit import QuantumCircuit

from qrc_circuits.backends.accuracy import evolutions
from qrc_circuits.backends.circuit_simulator import CircuitSimulator
from qrc_circuits.backends.engines.choice import Chooser, Sample
from qrc_circuits.backends.engines.simulation import SimulatorRunner
from qrc_circuits.backends.engines.steps import require_one_state
from qrc_circuits.backends.tensor.bonds import BONDS, MARGIN, Ladder, NetworkSimulator, Trial
from qrc_circuits.backends.tensor.graph import Graph
from qrc_circuits.backends.tensor.reading import as_pauli
from qrc_circuits.backends.tensor.stepping import Schedule
from qrc_circuits.checks import Floats
from qrc_circuits.circuits.step import step_circuit
from qrc_circuits.circuits.trotter import NetworkFormula, ProductFormula
from qrc_circuits.execution import Capabilities, Runner
from qrc_circuits.physics.model import ReservoirModel, check_model
from qrc_circuits.physics.observables import Observables, ObservableSet

MAX_PAULIS, MAX_MEASURED_PAULIS = 50_000, 5_000
"""Enough for all two-body Paulis of 100 qubits, and of 33 where their products are needed too."""

_ROUGH_SLICES, _MOST_SLICES = 3, 256
_FOURTH_ORDER_COST = 4  # in second-order slices


@dataclass(frozen=True)
class TensorNetworkBackend(NetworkSimulator, CircuitSimulator):
    """Run the step circuit of a wide reservoir, whose couplings form a chain, a tree or heavy-hex.

    Time and memory grow in proportion to the qubits, as long as damping keeps correlations short.
    Each stage must act on one or two qubits at a time, and residual memory is refused.

    Parameters
    ----------
    trotter_steps, order
        The circuit's slices. Without them, they are chosen together with the bond.
    tolerance
        The RMS error of the features over their RMS spread, from slices and truncation together.
        With ``trotter_steps`` it is the error against that circuit. It is estimated on the inputs
        of a runner's first run, and the runner has the result as ``estimated_error``. A later run
        that would miss it is refused.
    bond
        Keep at most so many numbers across each coupling, whatever the error of that.
    max_bond
        The largest bond that ``tolerance`` may choose.
    shots, seed, noise_model, device, protocol
        As in ``FusedBackend``. A device's twin meets ``tolerance`` for uniform inputs in [0, 1].

    Examples
    --------
    >>> import qrc_circuits as qrc
    >>> model = qrc.ising_model(qrc.random_couplings(30, graph="chain", seed=0), damping_rate=1.0)
    >>> runner = TensorNetworkBackend(2, bond=4).compile(model, "neighbours")
    >>> runner.run([0.1, 0.7]).features.shape
    (2, 351)
    """

    @property
    def capabilities(self) -> Capabilities:
        """What callers may rely on."""
        is_twin = self.device is not None or self.protocol == "stream"
        is_open = not is_twin and None in (self.trotter_steps, self.bond)
        return replace(super().capabilities, chooses_circuit=is_open, truncates=self.bond is None)

    def with_formula(self, formula: ProductFormula) -> Self:
        """The same backend with these slices and their bond, in place of a tolerance."""
        return replace(super().with_formula(formula), bond=getattr(formula, "bond", self.bond))

    def compile(self, model: ReservoirModel, observables: Observables = "two-body") -> Runner:
        """Prepare ``model`` for reading ``observables``."""
        check_model(model)
        # These refuse a model before any gate is written.
        require_one_state(model)
        Graph(model.n_state_qubits, model.groups)
        most = MAX_PAULIS if self.shots is self.noise_model is None else MAX_MEASURED_PAULIS
        if (count := len(model.check_observables(observables).paulis)) > most:
            raise ValueError(
                f"These observables hold {count:,} Paulis, and a tensor network reads at most "
                f"{MAX_PAULIS:,}, or {MAX_MEASURED_PAULIS:,} with shots or a noise model. Use "
                "'neighbours', 'one-body' or a shorter list."
            )
        return super().compile(model, observables)

    def chooser(self, model: ReservoirModel, observables: ObservableSet) -> Chooser | None:
        """What chooses the slices and the bond that are not given."""
        if self.bond is not None and not evolutions(model):
            return None
        return _NetworkChooser(model, observables, replace(self, shots=None, seed=None))

    def step_circuit(self, model: ReservoirModel, formula: ProductFormula) -> QuantumCircuit:
        """The step that it runs. Helpers are written only where a noise model could act on them."""
        channels = "kraus" if self.noise_model is None else "reset"
        return step_circuit(model, formula.trotter_steps, order=formula.order, channels=channels)


class _NetworkChooser(Chooser):
    """Sets slices against twice as many without noise, and a bond against a larger one with it."""

    margin, slack, most_work = MARGIN, 1, 1.5e9

    def __init__(
        self, model: ReservoirModel, observables: ObservableSet, backend: TensorNetworkBackend
    ) -> None:
        super().__init__(model, backend.tolerance)
        self._observables = observables
        self._backend, paulis = backend, list(map(as_pauli, observables.paulis))
        self._picks_slices = backend.trotter_steps is None and evolutions(model)
        self._first = NetworkFormula(
            backend.trotter_steps or 1, backend.order or 2, backend.bond or BONDS[0]
        )

        @cache
        def ladder(slices: int, order: int, noisy: bool, *samples: Sample) -> Ladder:
            own = backend if noisy else replace(backend, noise_model=None)
            _, step = own.noisy_step(model, ProductFormula(slices, order))
            # Any feedback is held at a middling value, so the loop's own gain is not measured.
            trials = [
                Trial(model.all_channels(s.inputs, 0.5), len(s.exact), s.spread) for s in samples
            ]
            return Ladder(Schedule(step), paulis, trials, observables.combine)

        self._ladder = ladder

    @property
    def work(self) -> float:
        return self._reference.engine.work

    def features(self, inputs: Floats) -> Floats:
        return self._reference.run(inputs).features

    @cached_property
    def _reference(self) -> SimulatorRunner:
        """It only has to show the spread, and how soon the reservoir forgets."""
        formula = replace(self._first, trotter_steps=self._backend.trotter_steps or _ROUGH_SLICES)
        _, step = self._backend.noisy_step(self.model, formula)
        return self._backend.with_formula(formula).runner(step, self._observables)

    def _errors(self, formula: NetworkFormula, samples: Sequence[Sample]) -> tuple[float, float]:
        """That of the slices and that of the bond, where each is chosen."""
        slices, order, bond = astuple(formula)
        of_slices = of_bond = 0.0
        if self._picks_slices:
            finer, _ = self._ladder(2 * slices, order, False, *samples).run(bond)
            # Twice the slices have at most a quarter of the error.
            of_slices = self._ladder(slices, order, False, *samples).distance(bond, finer) * 4 / 3
        if self._backend.bond is None:
            of_bond = self._noisy(formula, samples).error(bond)
        return of_slices, of_bond

    def _noisy(self, formula: ProductFormula, samples: Sequence[Sample]) -> Ladder:
        noisy = self._backend.noise_model is not None
        return self._ladder(formula.trotter_steps, formula.order, noisy, *samples)

    def error(self, formula: ProductFormula, samples: Sequence[Sample]) -> float:
        return math.hypot(*self._errors(cast(NetworkFormula, formula), samples))

    estimate = error

    def cheapest(self, samples: Sequence[Sample]) -> NetworkFormula:
        """Refine whichever of the two has the larger error, until together they meet it."""
        tolerance, order = self.tolerance, self._backend.order
        formula, target = self._first, MARGIN * tolerance
        while math.hypot(*(errors := self._errors(formula, samples))) > target:
            if errors[1] > errors[0]:
                most = self._backend.max_bond
                bond = self._noisy(formula, samples).raised(formula.bond, tolerance, most)
                formula = replace(formula, bond=bond)
                continue
            # The slices aim at the larger of the bond's error and their own share of the target.
            needed = errors[0] / max(errors[1] / 2, target / math.sqrt(2))
            slices = math.ceil(formula.trotter_steps * min(needed ** (1 / formula.order), 2))
            if order is None and formula.order == 2 and slices > _FOURTH_ORDER_COST:
                formula = replace(formula, trotter_steps=1, order=4)
            elif slices <= _MOST_SLICES:
                formula = replace(formula, trotter_steps=slices)
            else:
                raise ValueError(
                    f"No circuit of up to {_MOST_SLICES} slices meets tolerance={tolerance:g} on a "
                    "tensor network. Raise the tolerance, scale the inputs to fill [0, 1], lower "
                    "dt, or give the backend a number of slices."
                )
        return formula
