"""Errors of many forecasts, with intervals that allow for the reservoir and the starting point."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qrc_circuits.checks import Floats, finite_array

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
    return {
        "mean": _bootstrap(np.mean, squared),
        "median": _bootstrap(np.median, squared),
        "averaged": _bootstrap(lambda drawn: np.mean(drawn.mean(axis=0) ** 2), errors),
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
        "mean difference": _bootstrap(np.mean, gap),
        "median difference": _bootstrap(np.median, gap),
        "share won": _bootstrap(np.mean, gap < 0),
    }


def _errors(forecasts: ArrayLike, truth: ArrayLike) -> Floats:
    predicted, true = finite_array("forecasts", forecasts), finite_array("truth", truth)
    if predicted.ndim != 3 or predicted.shape[1:] != true.shape or not predicted.size:
        raise ValueError(
            "forecasts must have shape (realization, start, step), and truth (start, step); got "
            f"{predicted.shape} and {true.shape}."
        )
    return predicted - true


def _bootstrap(statistic: Callable[[Any], Any], table: NDArray[Any]) -> Estimate:
    """The ``statistic`` of a table (realization, start, …), with its interval."""
    rng = np.random.default_rng(0)
    draws = [rng.integers(n, size=(_RESAMPLES, n)) for n in table.shape[:2]]
    samples = [statistic(table[np.ix_(*drawn)]) for drawn in zip(*draws, strict=True)]
    return Estimate(float(statistic(table)), *np.percentile(samples, [2.5, 97.5]).tolist())
