"""How far features are from the exact ones, and the cheapest circuit that is close enough."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from qrc_circuits.backends.circuit_kernel import CircuitKernel
from qrc_circuits.backends.exact import exact_kernel
from qrc_circuits.backends.simulation import Evolution
from qrc_circuits.checks import Floats
from qrc_circuits.circuits.step import step_circuit
from qrc_circuits.circuits.trotter import MAX_TROTTER_STEPS, ProductFormula
from qrc_circuits.execution import initial_state
from qrc_circuits.physics.evolve import Evolve
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import ObservableSet
from qrc_circuits.physics.pauli_basis import pauli_index, support

TOLERANCE = 0.01

FLAT_SPREAD = 0.01
"""The spread that stands in for that of features which do not vary."""

_FLAT = 1e-9  # a smaller spread is round-off
_MARGIN = 0.85  # for what a short probe can miss
_PROBE_WORK, _FEWEST_STEPS, _MOST_STEPS = 4e7, 48, 1200


@dataclass(frozen=True)
class Deviation:
    """The difference between features and the exact ones.

    Attributes
    ----------
    largest, rms
        Over all time steps and observables.
    relative
        ``rms`` over the exact features' spread in time. The features carry their information in
        that spread, which can be as small as 1e-3. Both are taken on the second half of the run,
        so that the start-up transient does not count as spread.
    """

    largest: float
    rms: float
    relative: float

    @classmethod
    def between(cls, features: Floats, exact: Floats) -> "Deviation":
        """Compare two arrays of shape (time, observable)."""
        errors, late = features - exact, slice(len(exact) // 2, None)
        variance = exact[late].var(axis=0).mean()
        relative = np.sqrt(np.mean(errors[late] ** 2) / variance) if variance > 0 else np.nan
        return cls(float(np.abs(errors).max()), float(np.sqrt(np.mean(errors**2))), float(relative))


@lru_cache(maxsize=1024)
def choose_formula(
    model: ReservoirModel, observables: ObservableSet, tolerance: float, order: int | None = None
) -> ProductFormula:
    """The circuit with the fewest gates whose features are within ``tolerance`` of the exact ones.

    Each candidate is run beside the exact backend. ``order`` allows only that order.
    """
    evolutions = [stage for stage in model.step if isinstance(stage, Evolve)]
    if not evolutions:
        return ProductFormula(1, order or 2)
    error, target = cache(_Probe(model, observables).error), _MARGIN * tolerance
    # A slice that turns a qubit by a radian or more is of no use, so the search starts there.
    turn = max(stage.dt * _largest_field(stage) for stage in evolutions)
    best = _fewest_slices(error, order or 4, math.ceil(turn / tolerance**0.25 / 6), target)
    if error(best) > target:
        raise ValueError(
            f"No circuit of up to {MAX_TROTTER_STEPS:,} slices meets tolerance={tolerance:g}. The "
            f"best that one can is about {error(best) / _MARGIN:.2g}; ask for that, lower dt, or "
            "use ExactBackend."
        )
    if order is None:
        # Second order wins only if it is as accurate with no more gates.
        one, two = (_count_gates(model, ProductFormula(slices)) for slices in (1, 2))
        affordable = 1 + (_count_gates(model, best) - one) // max(1, two - one)
        rival = ProductFormula(min(max(1, affordable), MAX_TROTTER_STEPS))
        if error(rival) <= target:
            return _fewest_slices(error, 2, rival.trotter_steps, target)
    return best


class _Probe:
    """A short run on random inputs, of which the first half is washout."""

    def __init__(self, model: ReservoirModel, observables: ObservableSet) -> None:
        self._model, self._observables = model, observables
        self._indices = np.array([pauli_index(label) for label in observables.paulis])
        exact, rng = exact_kernel(model, self._indices), np.random.default_rng(0)
        steps = min(max(int(_PROBE_WORK / exact.work), _FEWEST_STEPS), _MOST_STEPS)
        steps = max(steps, 8 * model.history_length)
        self._inputs = model.random_inputs(steps, rng)
        self._exact = self._late_features(exact, self._inputs)
        # The gap between two runs shows what the inputs do, even if the start is not forgotten.
        other = self._late_features(exact, model.random_inputs(steps, rng))
        spread = math.sqrt(np.mean((self._exact - other) ** 2) / 2)
        self._spread = spread if spread > _FLAT else FLAT_SPREAD

    def error(self, formula: ProductFormula) -> float:
        """A circuit's RMS error over the spread."""
        circuit = step_circuit(self._model, formula.trotter_steps, order=formula.order)
        found = self._late_features(
            CircuitKernel(self._model, circuit, self._indices), self._inputs
        )
        return math.sqrt(np.mean((found - self._exact) ** 2)) / self._spread

    def _late_features(self, evolution: Evolution, inputs: Floats) -> Floats:
        histories, rows = initial_state(self._model).data[None], []
        for first in range(0, len(inputs), evolution.chunk_size):
            chunk = inputs[first : first + evolution.chunk_size]
            entries, histories = evolution.advance(histories, chunk, np.array([len(chunk)]))
            rows.append(entries)
        late = np.vstack(rows)[len(inputs) // 2 :]
        return self._observables.combine(late.reshape(-1, len(self._indices)))


def _fewest_slices(
    error: Callable[[ProductFormula], float], order: int, guess: int, target: float
) -> ProductFormula:
    """Follow the error's power law to the fewest slices that meet ``target``, within 5%."""
    too_few, enough = 0, MAX_TROTTER_STEPS + 1
    slices, power, last = min(max(guess, 1), MAX_TROTTER_STEPS), float(order), None
    while True:
        found = max(error(ProductFormula(slices, order)), 1e-300)
        too_few, enough = (too_few, slices) if found <= target else (slices, enough)
        if enough - too_few <= max(1, too_few // 20):
            return ProductFormula(min(enough, MAX_TROTTER_STEPS), order)
        if last:
            power = min(max(math.log(last[1] / found) / math.log(slices / last[0]), 2), order)
        last, needed = (slices, found), slices * (found / target) ** (1 / power)
        slices = min(max(math.ceil(needed), too_few + 1), enough - max(1, enough // 21))


def _largest_field(stage: Evolve) -> float:
    """A bound on how fast H turns any one qubit, at an input of 1."""
    fields = np.zeros(stage.width)
    for label, coefficients in stage.terms.items():
        fields[list(support(label))] += np.abs(coefficients).sum()
    return float(2 * fields.max())


def _count_gates(model: ReservoirModel, formula: ProductFormula) -> int:
    circuit = step_circuit(model, formula.trotter_steps, order=formula.order)
    return int(circuit.num_nonlocal_gates() + circuit.count_ops().get("reset", 0))
