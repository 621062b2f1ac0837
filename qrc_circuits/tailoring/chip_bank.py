"""Tailoring a bank that fills a chip.

More reservoirs than fit are drawn, of every kind, and tailored together for a few steps. The least
useful for their qubits are dropped until the rest fit, and those are tailored to the end.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby

import numpy as np

from qrc_circuits.backends.kernel.simd import BLOCK
from qrc_circuits.checks import Floats, Integers
from qrc_circuits.execution import Progress
from qrc_circuits.physics.model import ReservoirModel
from qrc_circuits.tailoring.kinds import EMBEDDED, PAIR, SINGLE, Kind, KindRunner
from qrc_circuits.tailoring.loss import Goal, Score
from qrc_circuits.tailoring.search import descend, finish

POOL_STEPS, BANK_STEPS = 50, 160

_MOST_OPERATIONS = 10


@dataclass(frozen=True)
class Start:
    """What a bank is drawn from, and whether its readout takes products of successive outcomes.

    A reservoir's ``strength`` is drawn up to this one. At 0 it has weak inputs and a long memory,
    and at 1 strong inputs and a short one.
    """

    kinds: Sequence[Kind] = (SINGLE, PAIR, EMBEDDED)
    strength: float = 1.0
    products: bool = True


class ChipBank:
    """A streamed bank for scaled inputs (time, channel), under a ``noisy_leak`` and so many shots.

    Attributes
    ----------
    kinds, numbers
        Each reservoir's kind, and its numbers (reservoir, operation, 1 + channel). It begins with
        enough of each kind to fill ``qubits``.
    """

    def __init__(
        self, start: Start, qubits: int, inputs: Floats, leak: Floats, shots: int, seed: int | None
    ) -> None:
        self.start, self._shots, self._qubits = start, shots, qubits
        # About the inputs' mean, a change of an input weight leaves the mean angle as it is.
        self._centre = inputs.mean(axis=0)
        self._inputs = np.column_stack([np.ones(len(inputs)), inputs - self._centre])
        self._runner = cache(partial(KindRunner, leak=leak, products=start.products))
        self.kinds = [kind for kind in start.kinds for _ in range(qubits // kind.width)]
        rng = np.random.default_rng(seed)
        self.numbers = np.array([self._draw(kind, start.strength, rng) for kind in self.kinds])

    def tailor(
        self,
        goal: Goal,
        progress: Progress,
        fitting: Callable[[list[ReservoirModel]], list[int]] | None = None,
    ) -> None:
        """Choose the reservoirs and tailor them, until the validation rows say stop.

        ``fitting`` says which of some models, the most useful first, have room on the chip. With
        it, further single qubits fill the gaps that the others leave.
        """
        self.numbers, score, _ = descend(self.score, self.numbers, goal, POOL_STEPS, progress)
        order, models = self._ranked(score), self.models()
        has_room = np.cumsum([self.kinds[at].width for at in order]) <= self._qubits
        chosen = order[has_room]
        if fitting:
            chosen = order[has_room | [self.kinds[at] == SINGLE for at in order]]
            chosen = chosen[fitting([models[at] for at in chosen])]
        self.kinds = [self.kinds[at] for at in sorted(chosen)]
        start = self.numbers[sorted(chosen)]
        self.numbers, _, self._taken = descend(self.score, start, goal, BANK_STEPS, progress)

    def finish(self, goal: Goal) -> None:
        """After ``tailor``, learn from the validation rows too."""
        self.numbers = finish(self.score, self.numbers, goal, self._taken)

    def models(self) -> list[ReservoirModel]:
        """The reservoirs as ordinary models."""
        numbers = self.numbers.copy()
        numbers[..., 0] -= numbers[..., 1:] @ self._centre
        return list(map(Kind.model, self.kinds, numbers))

    def score(self, numbers: Floats, goal: Goal) -> tuple[Score, Floats]:
        """See ``Scorer``."""
        features, gradients = zip(*self._run(numbers, self._inputs), strict=True)
        score = goal.score(features, self._shots)
        return score, np.vstack(
            [of(own) for of, own in zip(gradients, score.gradients, strict=True)]
        )

    def features(self, inputs: Floats) -> Floats:
        """The exact means of outcomes and their products (time, feature), from |0…0⟩."""
        centred = np.column_stack([np.ones(len(inputs)), inputs - self._centre])
        return np.hstack([features for features, _ in self._run(self.numbers, centred)])

    def _run(
        self, numbers: Floats, inputs: Floats
    ) -> list[tuple[Floats, Callable[[Floats], Floats]]]:
        runs = []
        for kind, places in groupby(range(len(numbers)), self.kinds.__getitem__):
            own = numbers[list(places)]
            for block in np.split(own, range(BLOCK, len(own), BLOCK)):
                runs.append(self._runner(kind).run(block, inputs))
        return runs

    def _draw(self, kind: Kind, most: float, rng: np.random.Generator) -> Floats:
        numbers = np.zeros((_MOST_OPERATIONS, self._inputs.shape[1]))
        strength = most * rng.random() ** 1.5
        for op, own in zip(kind.operations, numbers, strict=False):
            if op.name == "rx":
                direction = rng.normal(size=len(own) - 1)
                own[1:] = 0.3 * 16**strength * direction / np.linalg.norm(direction)
            own[0] = {
                "rx": strength**2 * rng.normal(),
                "rz": rng.uniform(-np.pi, np.pi),
                "leak": 0.25 + 0.9 * strength,
            }.get(op.name, rng.uniform(0.2, 0.8))
        return numbers

    def _ranked(self, score: Score) -> Integers:
        """The reservoirs from the most useful for their qubits to the least.

        Dropping the features g raises the error by w_gᵀ (H_gg)⁻¹ w_g, with H = (C + N)⁻¹. They are
        dropped one reservoir at a time, so of two that are alike, one stays.
        """
        ends = np.cumsum([self._runner(kind).n_features for kind in self.kinds])
        left = dict(enumerate(np.split(np.arange(ends[-1]), ends[:-1])))
        inverse, weights, dropped = score.inverse, score.weights, []

        def worth(at: int) -> float:
            own = left[at]
            solved = np.linalg.solve(inverse[np.ix_(own, own)], weights[own])
            return float(np.vdot(weights[own], solved) / self.kinds[at].width)

        while left:
            dropped.append(min(left, key=worth))
            own = left.pop(dropped[-1])
            shares = np.linalg.solve(inverse[np.ix_(own, own)], inverse[own]).T
            inverse, weights = inverse - shares @ inverse[own], weights - shares @ weights[own]
        return np.array(dropped[::-1])
