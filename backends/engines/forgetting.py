"""How soon a reservoir forgets: two runs that start apart get the same inputs, and close in.

``restart_errors`` follows the gap in the features, which is what a window or a washout must bring
under the noise. ``side_by_side`` hands out the runs themselves, for the diagnostics that follow the
gap in the whole state.
"""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from qrc_circuits.checks import Floats
from qrc_circuits.execution import Runner, RunResult, StateLike

RESTARTS, RESTART_SPACING = 8, 10
_NO_DECAY = 1e-7  # the share of a gap by which it could fall through round-off


def restart_errors(
    features_of: Callable[[Floats], Floats], inputs: Floats, length: int, restarts: int = RESTARTS
) -> Floats:
    """How far a run that starts afresh is from one that has been going on, as (step, feature).

    Row k is the error after k + 1 inputs, as an RMS over ``restarts`` fresh runs of ``length``
    steps. They begin ``RESTART_SPACING`` steps apart, and the last ends with ``inputs``.
    """
    whole = features_of(inputs)
    starts = len(inputs) - length - RESTART_SPACING * np.arange(restarts)
    errors = [features_of(inputs[at : at + length]) - whole[at : at + length] for at in starts]
    return np.asarray(np.sqrt(np.mean(np.square(errors), axis=0)))


def steps_to_forget(errors: Floats, limit: float) -> int:
    """The fewest inputs from which on ``errors``, one for each step, stay within ``limit``.

    If they never do, it is the number of errors.

    Examples
    --------
    >>> steps_to_forget(np.array([0.9, 0.05, 0.3, 0.02, 0.01]), 0.1)
    4
    """
    too_large = np.flatnonzero(errors > limit)
    return min(int(too_large.max(initial=-1)) + 2, len(errors))


def side_by_side(
    runner: Runner, stretches: Iterable[Floats], first: StateLike, second: StateLike
) -> Iterator[tuple[RunResult, RunResult]]:
    """Drive two states with one stretch of inputs after another, and yield both results of each."""
    for inputs in stretches:
        one, other = runner.run(inputs, first), runner.run(inputs, second)
        yield one, other
        first, second = one.state, other.state


def steps_left(earlier: float, latest: float, steps_between: int, limit: float) -> float:
    """The steps until a gap is within ``limit``, if it goes on falling exponentially as it has.

    It is infinite for a gap that does not fall.

    Examples
    --------
    >>> round(steps_left(1.0, 0.1, 20, limit=1e-4))
    60
    """
    if latest <= limit:
        return 0
    if earlier < latest * (1 + _NO_DECAY):
        return math.inf
    return math.log(latest / limit) / math.log(earlier / latest) * steps_between
