"""The step circuit on a tensor network, with slices and a bond that meet one tolerance together."""

import math
from dataclasses import astuple, dataclass, replace
from functools import lru_cache, partial
from typing import Self

from qiskit import QuantumCircuit

from qrc_circuits.backends.accuracy import evolutions
from qrc_circuits.backends.circuit_simulator import CircuitSimulator
from qrc_circuits.backends.engines.choice import Chooser, Samples, rms
from qrc_circuits.backends.engines.steps import require_one_state
from qrc_circuits.backends.tensor.bonds import BONDS, BondChooser, Ladder, NetworkSimulator
from qrc_circuits.backends.tensor.graph import require_sparse
from qrc_circuits.backends.tensor.reading import as_pauli
from qrc_circuits.backends.tensor.schedule import Schedule
from qrc_circuits.circuits.step import step_circuit
from qrc_circuits.circuits.trotter import NetworkFormula, ProductFormula
from qrc_circuits.execution import Capabilities, Runner
from qrc_circuits.physics.model import ReservoirModel, check_model
from qrc_circuits.physics.observables import Observables, ObservableSet

MAX_PAULIS, MAX_MEASURED_PAULIS = 50_000, 5_000
"""Enough for all two-body Paulis of 100 qubits, and of 33 where their products are needed too."""

_ROUGH_SLICES, _MOST_SLICES = 3, 256
_ROUGH_ERROR = 0.2
_FOURTH_ORDER_COST = 4  # in second-order slices


@dataclass(frozen=True)
class TensorNetworkBackend(NetworkSimulator, CircuitSimulator):
    """Run the step circuit of a wide reservoir, whose couplings form a chain, a tree or heavy-hex.

    Time and memory grow in proportion to the qubits, as long as damping keeps correlations short.
    Past 7 qubits, each stage must act on one or two at a time. Residual memory is refused.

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
        As in ``FusedBackend``. A twin raises its bond for later runs that need that.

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
        require_sparse(model.n_state_qubits, model.groups)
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
        return _NetworkChooser(model, observables, self)

    def step_circuit(self, model: ReservoirModel, formula: ProductFormula) -> QuantumCircuit:
        """The step that it runs. Helpers are written only where a noise model could act on them."""
        channels = "kraus" if self.noise_model is None else "reset"
        return step_circuit(model, formula.trotter_steps, order=formula.order, channels=channels)


class _NetworkChooser(BondChooser):
    """Sets slices against twice as many without noise, and a bond against a larger one with it."""

    def __init__(
        self, model: ReservoirModel, observables: ObservableSet, backend: TensorNetworkBackend
    ) -> None:
        paulis = list(map(as_pauli, observables.paulis))

        @lru_cache(4)
        def ladder(noisy: bool, slices: int, order: int) -> Ladder:
            own = backend if noisy else replace(backend, noise_model=None)
            _, step = own.noisy_step(model, ProductFormula(slices, order))
            return Ladder(Schedule(step), paulis, observables.combine)

        noisy = backend.noise_model is not None
        super().__init__(model, backend, lambda own: ladder(noisy, own.trotter_steps, own.order))
        self._backend, self._noiseless = backend, partial(ladder, False)
        self._picks_slices = backend.trotter_steps is None and evolutions(model)
        self.first = self.rough = NetworkFormula(
            backend.trotter_steps or 1, backend.order or 2, backend.bond or BONDS[0]
        )
        if self._picks_slices:
            self.rough = replace(self.first, trotter_steps=_ROUGH_SLICES)

    def _errors(self, formula: ProductFormula, samples: Samples) -> tuple[float, float]:
        """That of the slices and that of the bond, where each is chosen."""
        slices, order, bond = astuple(formula)
        of_slices = 0.0
        if self._picks_slices:
            coarse, fine = self._noiseless(slices, order), self._noiseless(2 * slices, order)
            # Two circuits are cut differently, which a larger bond keeps out of their difference.
            bond = max(bond, 2 * BONDS[0]) if self._backend.bond else 2 * bond
            # Twice the slices have at most a quarter of the error.
            of_slices = max(rms(coarse.late(bond, s) - fine.late(bond, s)) for s in samples) * 4 / 3
        return of_slices, 0 if self._backend.bond else super().error(formula, samples)

    def error(self, formula: ProductFormula, samples: Samples) -> float:
        return math.hypot(*self._errors(formula, samples))

    def refined(self, formula: NetworkFormula, samples: Samples) -> NetworkFormula:
        """Refine whichever has the larger error, but first a bond that fails by itself.

        Bonds are tried, or given up, most quickly on few slices, once those are roughly right.
        """
        of_slices, of_bond = self._errors(formula, samples)
        target = self.margin * self.tolerance
        if of_bond > of_slices or (of_bond > target and of_slices < _ROUGH_ERROR):
            return super().refined(formula, samples)
        # The slices aim at the larger of the bond's error and their own share of the target.
        needed = of_slices / max(of_bond / 2, target / math.sqrt(2))
        slices = math.ceil(formula.trotter_steps * min(needed ** (1 / formula.order), 2))
        if self._backend.order is None and formula.order == 2 and slices > _FOURTH_ORDER_COST:
            return replace(formula, trotter_steps=1, order=4)
        if slices > _MOST_SLICES:
            raise ValueError(
                f"No circuit of up to {_MOST_SLICES} slices meets tolerance={self.tolerance:g} on "
                "a tensor network. Raise the tolerance, scale the inputs to fill [0, 1], lower "
                "dt, or give the backend a number of slices."
            )
        return replace(formula, trotter_steps=slices)
