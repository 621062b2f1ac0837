"""Skipping the part of a washout that a reservoir would have forgotten by its end."""

import math

import numpy as np

from qrc_circuits.analysis.states import random_state, separation
from qrc_circuits.checks import Floats
from qrc_circuits.execution import Runner, State, StateLike

_ROUND_OFF = 1e-14
_PROBE_STEPS = 12
SHORTEST_WASHOUT = 200


def state_after_washout(runner: Runner, inputs: Floats, state: StateLike) -> State:
    """The state of a noiseless simulator after ``inputs``, to round-off, from few steps if it can.

    Two random states of all the qubits are driven with only the last inputs. Their difference
    points in a random direction, so if it has shrunk to round-off, those steps shrink every
    difference, and whatever came before them is forgotten. Otherwise all the steps are run.
    """
    model = runner.model
    if model.history_length > 1 or len(inputs) < SHORTEST_WASHOUT:
        return runner.run(inputs, state).state
    rng = np.random.default_rng(0)
    starts = [random_state(model.n_state_qubits, rng) for _ in range(2)]

    # One extra short run beside the real one says whether trying is worth it.
    real: StateLike = state
    other: StateLike = starts[0]
    gaps = []
    for first in (0, _PROBE_STEPS):
        rows = inputs[first : first + _PROBE_STEPS]
        pair = [runner.run(rows, own).state for own in (real, other)]
        gaps.append(max(separation(*pair), _ROUND_OFF))
        real, other = pair
    rate = math.log(gaps[0] / gaps[1]) / _PROBE_STEPS
    needed = 2 * _PROBE_STEPS + 1.25 * math.log(gaps[1] / _ROUND_OFF) / max(rate, 1e-9)
    if needed < len(inputs) / 4:
        pair = [runner.run(inputs[-math.ceil(needed) :], start).state for start in starts]
        if separation(*pair) <= _ROUND_OFF:
            return pair[0]
    return runner.run(inputs[2 * _PROBE_STEPS :], real).state
