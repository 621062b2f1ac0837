"""Errors of many forecasts, with intervals that allow for the reservoir and the starting point."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qrc_circuits.checks import Floats, Integers, finite_array

_RESAMPLES = 2000


class Estimate(NamedTuple):
    """A value and its 95% percentile bootstrap interval.

    Realizations and starts are both resampled, since all realizations share the starts. With only
    a few of either, the interval is rough.
    """

    value: float
    low: float
    high: float


def forecast_errors(forecasts: ArrayLike, truth: ArrayLike) -> dict[str, Estimate]:
    """Summarise forecasts (realization, start, step) of ``truth`` (start, step).

    Returns the ``"mean"`` and the ``"median"`` of their mean squared errors, and as ``"averaged"``
    the mean squared error of the forecast averaged over realizations.
    """
    errors = _errors(forecasts, truth)
    squared = (errors**2).mean(axis=2)

    def averaged(draws: Integers, starts: Integers) -> float:
        shares = np.bincount(draws, minlength=len(errors)) / len(draws)
        return float((np.tensordot(shares, errors, 1)[starts] ** 2).mean())

    return {
        "mean": _bootstrap(lambda *at: squared[np.ix_(*at)].mean(), squared),
        "median": _bootstrap(lambda *at: np.median(squared[np.ix_(*at)]), squared),
        "averaged": _bootstrap(averaged, squared),
    }


def paired_errors(first: ArrayLike, second: ArrayLike, truth: ArrayLike) -> dict[str, Estimate]:
    """Compare two sets of forecasts that have the same realizations and starts.

    Returns the ``"mean difference"`` and ``"median difference"`` of their mean squared errors,
    first minus second, and the ``"share won"`` by the first.
    """
    one, other = ((_errors(forecasts, truth) ** 2).mean(axis=2) for forecasts in (first, second))
    if one.shape != other.shape:
        raise ValueError(f"Pairs need as many realizations; got {len(one)} and {len(other)}.")
    gap = one - other
    return {
        "mean difference": _bootstrap(lambda *at: gap[np.ix_(*at)].mean(), gap),
        "median difference": _bootstrap(lambda *at: np.median(gap[np.ix_(*at)]), gap),
        "share won": _bootstrap(lambda *at: (gap[np.ix_(*at)] < 0).mean(), gap),
    }


def _errors(forecasts: ArrayLike, truth: ArrayLike) -> Floats:
    predicted, true = finite_array("forecasts", forecasts), finite_array("truth", truth)
    if predicted.ndim != 3 or predicted.shape[1:] != true.shape or not predicted.size:
        raise ValueError(
            "forecasts must have shape (realization, start, step), and truth (start, step); got "
            f"{predicted.shape} and {true.shape}."
        )
    return predicted - true


def _bootstrap(statistic: Callable[[Integers, Integers], float], table: Floats) -> Estimate:
    rng = np.random.default_rng(0)
    draws = (rng.integers(n, size=(_RESAMPLES, n)) for n in table.shape)
    samples = list(map(statistic, *draws))
    low, high = np.percentile(samples, [2.5, 97.5])
    return Estimate(float(statistic(*map(np.arange, table.shape))), float(low), float(high))
