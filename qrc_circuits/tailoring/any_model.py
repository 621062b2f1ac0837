"""``tailor``: fitting the numbers of any models.

The loss gives its own derivative by the features. That of the features by a number is a difference
of two runs of the exact backend, so any stage will do, and none has its physics written again. A
backward pass would gain little, as most of such a run goes into building the changed model's maps.
"""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.backends.device.runner import check_bank
from qrc_circuits.backends.exact import ExactBackend
from qrc_circuits.checks import Floats, TooLargeError, finite_array, refuse_unknown, whole_number
from qrc_circuits.learning.resolver import usual_observables
from qrc_circuits.learning.scaling import UnitScale
from qrc_circuits.physics.bases import coverage, measurement_bases
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.physics.observables import Observables
from qrc_circuits.tailoring.coordinates import Numbers
from qrc_circuits.tailoring.loss import Goal, Score
from qrc_circuits.tailoring.search import descend, finish

_NOISELESS = 10**10  # shots, whose noise only keeps the readout well defined
_DIFFERENCE, _NUDGE, _RATE = 1e-6, 0.01, 0.1
_MAX_WORK = 1.5e12  # of the engines, which takes about an hour


class _NotNamed(str):
    """A default that can be told from the same name given by the caller."""


_TWO_BODY = _NotNamed("two-body")


def tailor(
    models: Sequence[ReservoirModel],
    inputs: ArrayLike,
    target: ArrayLike,
    *,
    observables: Observables = _TWO_BODY,
    shots: int | None = None,
    fixed: Collection[str] = (),
    seed: int | None = None,
    steps: int = 60,
) -> list[ReservoirModel]:
    """Fit the numbers of some reservoirs, so that one linear readout of them predicts a target.

    It minimises the error that the readout can expect at these shots, and stops on the last fifth
    of the rows. Give it only training rows. Each step runs each model once for each of its numbers.

    Parameters
    ----------
    models
        The bank to start from. The result has the same stages, and equal stages stay equal.
    inputs, target
        Of shape (time,) or (time, column), row for row. Inputs are scaled as an estimator does.
    observables
        What will be read. Unless it is named, it is what an estimator reads: ``"two-body"``, or the
        ``"outcomes"`` of models that measure and have no ``Read``.
    shots
        How many each basis will get. ``None`` is without noise.
    fixed
        Names of numbers that must not move: ``"fields"``, ``"couplings"``, a stage's attribute such
        as ``"drives"`` or ``"damping_rate"``, a kind of stage, a gate's name, or ``"memory"``.
        Δt, matrices, terms that are 0, and strengths of 0 or 1 never move.
    seed
        Fixes a small first nudge, which lets equal models part.
    steps
        The most steps of the search.

    Examples
    --------
    >>> from qrc_circuits import ising_model
    >>> inputs = np.random.default_rng(0).random(200)
    >>> model = ising_model([[0, 0.7], [0.7, 0]])
    >>> (own,) = tailor([model], inputs, np.roll(inputs, 2), shots=1000, fixed=["drives"], steps=5)
    >>> own.drives == model.drives, own.drift == model.drift
    (True, False)
    """
    check_bank(models, observables)
    if observables is _TWO_BODY:
        observables = usual_observables(models, observables)
    fixed = [fixed] if isinstance(fixed, str) else fixed
    if not isinstance(fixed, Collection):
        raise ValueError(f"fixed must be a list of names, such as ['couplings']; got {fixed!r}.")
    rng = np.random.default_rng(None if seed is None else whole_number("seed", seed, 0))
    bank = [Numbers(model, fixed) for model in models]
    refuse_unknown(fixed, sorted(set().union(*(own.names for own in bank))), "fixed")
    if not models[0].state_input and (inputs := finite_array("the inputs", inputs)).size:
        inputs = UnitScale.of(inputs)(inputs)
    for model in models:
        inputs = model.check_inputs(inputs)
    rows, targets = np.shape(inputs)[0], finite_array("the target", target)
    if targets.shape[:1] != (rows,) or not targets.size:
        raise ValueError(
            f"The target must have a column or more, and a row for each of the {rows:,} inputs; "
            f"got the shape {targets.shape}. Give both the same rows."
        )
    goal = Goal.of(np.asarray(inputs), targets.reshape(rows, -1))
    allowed = _MAX_WORK / (whole_number("steps", steps) * rows)
    if sum(_work(own, observables, allowed) for own in bank) > allowed:
        raise TooLargeError(
            "These models are too large to differentiate, which would take hours. Use fewer "
            "qubits, rows or steps, or hold more numbers with fixed."
        )
    count = _NOISELESS if shots is None else whole_number("shots", shots)
    tailored = AnyBank(bank, inputs, observables, count)
    start = rng.normal(tailored.start, _NUDGE)
    best, _, taken = descend(tailored.score, start, goal, steps - steps // 3, _RATE)
    return tailored.models(finish(tailored.score, best, goal, taken, _RATE))


def _work(numbers: Numbers, observables: Observables, allowed: float) -> float:
    """That of one row in one step of the search. A state too large to try is not compiled."""
    runs, model = 1 + len(numbers.start), numbers.given
    if (least := runs * 4.0**model.n_state_qubits) > allowed:
        return least
    return runs * ExactBackend().compile(model, observables).engine.work


class AnyBank:
    """Models with their coordinates end to end, and their features scaled to lie in [−1, 1].

    Attributes
    ----------
    shots
        For each feature, those of all the bases that measure it.
    """

    def __init__(
        self, bank: Sequence[Numbers], inputs: ArrayLike, observables: Observables, shots: int
    ) -> None:
        self._bank, self._inputs, self._observables = bank, inputs, observables
        self.start = np.concatenate([own.start for own in bank])
        self._ends = np.cumsum([len(own.start) for own in bank])[:-1]
        self._sizes, shares = [], []
        for model in (own.given for own in bank):
            checked = model.check_observables(observables)
            bases = coverage(measurement_bases(checked.paulis), checked.paulis).sum(axis=0)
            sizes, count = abs(checked.weights), len(model.feature_names(observables))
            self._sizes.append(np.resize(sizes.sum(axis=1), count))
            shares.append(np.resize(sizes @ (1 / bases), count))
        self.shots = shots * np.concatenate(self._sizes) / np.concatenate(shares)

    def models(self, coordinates: Floats) -> list[ReservoirModel]:
        """The models at these coordinates."""
        return list(map(Numbers.model, self._bank, np.split(coordinates, self._ends)))

    def features(self, number: int, coordinates: Floats) -> Floats:
        """Those of one model at its own coordinates, as (time, feature)."""
        runner = ExactBackend().compile(self._bank[number].model(coordinates), self._observables)
        return np.asarray(runner.run(self._inputs).features / self._sizes[number])

    def score(self, coordinates: Floats, goal: Goal) -> tuple[Score, Floats]:
        """See ``Scorer``."""
        numbered = list(enumerate(np.split(coordinates, self._ends)))
        features = [self.features(n, own) for n, own in numbered]
        score = goal.score(features, self.shots)
        changes = [
            np.vdot(score.gradients[n], self.features(n, moved) - features[n])
            for n, own in numbered
            for moved in own + _DIFFERENCE * np.eye(len(own))
        ]
        return score, np.array(changes) / _DIFFERENCE
