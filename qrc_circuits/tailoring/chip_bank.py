"""Tailoring a bank that fills a chip.

More reservoirs than fit are drawn, of every kind, and tailored together for a few steps. Those that
add least for their qubits are dropped until the rest fit.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from qrc_circuits.backends.kernel.simd import BLOCK
from qrc_circuits.checks import Floats
from qrc_circuits.execution import Progress
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.tailoring.kinds import LINE, Kind, Noise
from qrc_circuits.tailoring.loss import Goal, Score
from qrc_circuits.tailoring.search import descend, finish
from qrc_circuits.tailoring.tape import Run

POOL_STEPS, TRIAL_STEPS, BANK_STEPS = 40, 50, 150

_QUBITS_PER_OUTCOME = 2.3  # A heavy-hex chip has that many, less the few that are hard to use.


class Start(NamedTuple):
    """What a bank is drawn from, and how it is searched.

    Attributes
    ----------
    shares
        How many reservoirs of each kind are drawn, for each outcome that the bank may have.
    strength
        A reservoir's is drawn up to this one. At 0 it has weak inputs and a long memory, and at 1
        strong inputs and a short one.
    products
        Whether the readout takes the products of successive outcomes.
    rate
        That of the search. A long memory adds up each angle many times, and needs smaller moves.
    """

    shares: Mapping[Kind, float]
    strength: float
    products: bool
    rate: float


class ChipBank:
    """A streamed bank with so many ``outcomes`` a step, for scaled inputs (time, channel).

    Attributes
    ----------
    kinds, numbers
        Each reservoir's kind, and the numbers of one after another.
    """

    def __init__(
        self,
        start: Start,
        outcomes: int,
        inputs: Floats,
        noise: Noise,
        shots: int,
        seed: int | None,
    ) -> None:
        self.start, self._outcomes, self.inputs, self.shots = start, outcomes, inputs, shots
        # About the inputs' mean, a change of an input weight leaves the mean angle as it is.
        self._centre = inputs.mean(axis=0)
        self._tapes = {kind: kind.tape(noise, start.products) for kind in start.shares}
        self.kinds = [
            k for k, share in start.shares.items() for _ in range(round(share * outcomes))
        ]
        rng, self._taken = np.random.default_rng(seed), 0
        self.numbers = np.vstack([self._draw(kind, rng) for kind in self.kinds])

    def choose(self, goal: Goal, progress: Progress) -> float:
        """Keep the reservoirs that fit, and return their validation error after a short search."""
        self.keep(self._most_useful(self.tailor(goal, POOL_STEPS, progress)))
        return self.tailor(goal, TRIAL_STEPS, progress).validation

    def tailor(self, goal: Goal, steps: int, progress: Progress) -> Score:
        """Search for up to so many steps, until the validation rows say stop."""
        rate = self.start.rate
        self.numbers, score, taken = descend(self.score, self.numbers, goal, steps, rate, progress)
        self._taken += taken
        return score

    def finish(self, goal: Goal) -> None:
        """Learn from the validation rows too."""
        self.numbers = finish(self.score, self.numbers, goal, self._taken, self.start.rate)

    def keep(self, chosen: Sequence[int]) -> None:
        """Drop all reservoirs but those of these numbers."""
        own = self._split(self.numbers)
        self.numbers = np.vstack([own[at] for at in chosen])
        self.kinds = [self.kinds[at] for at in chosen]

    def models(self) -> list[ReservoirModel]:
        """The reservoirs as ordinary models."""
        numbers = self.numbers.copy()
        numbers[:, 0] -= numbers[:, 1:] @ self._centre
        return [kind.model(own) for kind, own in zip(self.kinds, self._split(numbers), strict=True)]

    def score(self, numbers: Floats, goal: Goal) -> tuple[Score, Floats]:
        """See ``Scorer``."""
        features, backwards = zip(*self._run(numbers, self.inputs), strict=True)
        score = goal.score(features, self.shots)
        by_angles = np.hstack([of(own) for of, own in zip(backwards, score.gradients, strict=True)])
        driven = np.array([[op.driven] for kind in self.kinds for op in kind.operations])
        by_slopes = by_angles.T @ (self.inputs - self._centre) * driven
        return score, np.column_stack([by_angles.sum(axis=0), by_slopes])

    def features(self, inputs: Floats) -> Floats:
        """The exact means of outcomes and their products (time, feature), from |0…0⟩."""
        return np.hstack([features for features, _ in self._run(self.numbers, inputs)])

    def _run(self, numbers: Floats, inputs: Floats) -> list[Run]:
        angles = numbers[:, 0] + (inputs - self._centre) @ numbers[:, 1:].T
        runs: list[Run] = []
        for kind, alike in groupby(self.kinds):
            own, angles = np.hsplit(angles, [len(list(alike)) * len(kind.operations)])
            size = BLOCK * len(kind.operations)
            runs += map(self._tapes[kind].run, np.hsplit(own, range(size, own.shape[1], size)))
        return runs

    def _split(self, numbers: Floats) -> list[Floats]:
        return np.split(numbers, np.cumsum([len(kind.operations) for kind in self.kinds])[:-1])

    def _draw(self, kind: Kind, rng: np.random.Generator) -> Floats:
        numbers = np.zeros((len(kind.operations), 1 + len(self._centre)))
        strength = self.start.strength * rng.random() ** 1.5
        # A line's memory leaks by the exchange, and its read qubit only hands that on.
        leak = 0.25 + 0.9 * strength
        for op, own in zip(kind.operations, numbers, strict=True):
            if op.name == "rx":
                direction = rng.normal(size=len(self._centre))
                own[1:] = 0.3 * 16**strength * direction / np.linalg.norm(direction)
            own[0] = {
                "rx": strength**2 * rng.normal(),
                "rz": rng.uniform(-np.pi, np.pi),
                "leak": 1.3 if kind == LINE else leak,
                "rxx": leak,
                "ryy": leak,
            }.get(op.name, rng.uniform(0.2, 0.8))
        return numbers

    def _most_useful(self, score: Score) -> list[int]:
        """The reservoirs that are left when the least useful are dropped until the rest fit.

        Dropping the features g raises the error by w_gᵀ (H_gg)⁻¹ w_g, with H = (C + N)⁻¹. They are
        dropped one reservoir at a time, so of two that are alike, one stays.
        """
        ends = np.cumsum([self._tapes[kind].n_features for kind in self.kinds])
        left = dict(enumerate(np.split(np.arange(ends[-1]), ends[:-1])))
        inverse, weights = score.inverse, score.weights
        outcomes = np.array([kind.n_read for kind in self.kinds])
        widths = outcomes + [kind.n_state for kind in self.kinds]
        needs = np.array([outcomes, widths / _QUBITS_PER_OUTCOME])

        def worth(at: int) -> float:
            own = left[at]
            solved = np.linalg.solve(inverse[np.ix_(own, own)], weights[own])
            return float(np.vdot(weights[own], solved) / widths[at])

        while len(left) > 1 and needs[:, list(left)].sum(axis=1).max() > self._outcomes:
            own = left.pop(min(left, key=worth))
            shares = np.linalg.solve(inverse[np.ix_(own, own)], inverse[own]).T
            inverse, weights = inverse - shares @ inverse[own], weights - shares @ weights[own]
        return list(left)
