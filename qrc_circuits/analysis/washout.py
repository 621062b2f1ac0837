"""Skipping the part of a washout that a reservoir would have forgotten by its end."""

import math

import numpy as np

from qrc_circuits.analysis.states import random_state, separation
from qrc_circuits.backends.engines.forgetting import side_by_side, steps_left
from qrc_circuits.checks import Floats
from qrc_circuits.execution import Runner, State, StateLike

_ROUND_OFF = 1e-14
_PROBE_STEPS = 12


def state_after_washout(runner: Runner, inputs: Floats, state: StateLike) -> State:
    """The state of a simulator after ``inputs``, to round-off, from few steps if it can.

    Two random states of all the qubits are driven with only the last inputs. Their difference
    points in a random direction, so if it has shrunk to round-off, those steps shrink every
    difference, and whatever came before them is forgotten. Otherwise all the steps are run, as
    they are with shots, whose noise depends on every input so far.
    """
    model = runner.model
    # A random state would not vary its history, nor what is fed back.
    if model.history_length > 1 or not model.is_channel:
        return runner.run(inputs, state).state
    rng = np.random.default_rng(0)
    starts = [random_state(model.n_state_qubits, rng) for _ in range(2)]

    # One extra short run beside the real one says whether trying is worth it.
    probes, rest = np.split(inputs, [2 * _PROBE_STEPS])
    early, (real, other) = side_by_side(runner, np.split(probes, 2), state, starts[0])
    left = steps_left(separation(*early), separation(real, other), _PROBE_STEPS, _ROUND_OFF)
    needed = len(probes) + 1.25 * left
    if needed < len(inputs) / 4 and not real.std_errors.any():
        one, other = (runner.run(inputs[-math.ceil(needed) :], start) for start in starts)
        if separation(one, other) <= _ROUND_OFF:
            return one.state
    return runner.run(rest, real.state).state
