"""Going down the loss by Adam (arXiv:1412.6980), and stopping on validation rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from qrc_circuits.checks import Floats
from qrc_circuits.execution import Progress
from qrc_circuits.tailoring.loss import Goal, Score

Scorer: TypeAlias = Callable[[Floats, Goal], tuple[Score, Floats]]
"""Scores some numbers on a goal, and gives the derivative of the loss by each."""


def descend(
    scorer: Scorer,
    numbers: Floats,
    goal: Goal,
    steps: int,
    rate: float,
    progress: Progress = lambda _: None,
) -> tuple[Floats, Score, int]:
    """The numbers that validate best on the way, their score, and the steps that led to them.

    Without validation rows, they are those of the least loss. ``rate`` is about the most that a
    number moves in one step, in radians.
    """
    mean, square = np.zeros((2, *numbers.shape))
    best = None
    for step in range(steps):
        score, gradient = scorer(numbers, goal)
        if best is None or score.validation < best[1].validation:
            best = numbers, score, step
        mean += 0.1 * (gradient - mean)
        square += 0.01 * (gradient**2 - square)
        move = mean / (np.sqrt(square) + 1e-9) * np.sqrt(1 - 0.99 ** (step + 1))
        numbers = numbers - rate * min(1, 2 - 2 * step / steps) * move / (1 - 0.9 ** (step + 1))
        progress(1)
    assert best is not None
    return best


def finish(scorer: Scorer, numbers: Floats, goal: Goal, taken: int, rate: float) -> Floats:
    """Learn from the validation rows too: at half the rate, and for half the steps ``taken``."""
    whole = replace(goal, stop=len(goal.targets))
    return descend(scorer, numbers, whole, 1 + taken // 2, rate / 2)[0]
