"""Forecasting many steps ahead, by feeding each prediction back in as an input."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from qrc_circuits.checks import Floats, Integers

States = TypeVar("States")


def closed_loop(
    step_each: Callable[[Floats, States], tuple[Floats, States]] | None,
    states: States,
    horizon: int,
    *,
    drive: Callable[[int, Floats | None], Floats],
    predict: Callable[[int, Floats], Floats],
) -> Floats:
    """Run several loops side by side, and return their predictions as (loop, step, target).

    Parameters
    ----------
    step_each
        Takes one step in every loop, as ``ReservoirBank.step_each`` does. With ``None`` nothing is
        driven, and ``predict`` gets an empty array.
    states
        Where each loop starts: just before its last known value goes in.
    horizon
        The number of steps.
    drive
        Gives the inputs (loop, channel) from the step's number and the predictions of the step
        before, which are ``None`` at step 0.
    predict
        Gives the predictions (loop, target) from the step's number and the features.
    """
    predictions: list[Floats] = []
    features = np.empty((0, 0))
    for step in range(horizon):
        if step_each is not None:
            inputs = drive(step, predictions[-1] if predictions else None)
            features, states = step_each(inputs, states)
        predictions.append(predict(step, features))
    return np.stack(predictions, axis=1)


def valid_steps(errors: Floats, threshold: float = 0.4) -> Integers:
    """The valid prediction time: how many steps pass before the RMS error exceeds ``threshold``.

    ``errors`` has shape (…, step, channel), in standard deviations of the series. A step whose
    error is NaN, as at a gap, does not end it.

    Examples
    --------
    >>> int(valid_steps(np.array([[0.1], [0.3], [0.5], [0.2]])))
    2
    """
    missed = np.sqrt(np.mean(errors**2, axis=-1)) > threshold
    return np.asarray(np.cumprod(~missed, axis=-1).sum(axis=-1))
