"""Checks of arguments at the public boundary, with errors that name the cause and the remedy."""

import math
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
import psutil
from numpy.ma import MaskedArray
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Complexes: TypeAlias = NDArray[np.complex128]


class TooLargeError(MemoryError, ValueError):
    """The job would not fit in memory. It is raised before anything is allocated."""


def whole_number(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    """Return ``value`` as an int if it is a whole number from ``low`` to ``high``."""
    # Naming int spares a plain one the slow test against the abstract class.
    is_whole = isinstance(value, int | Integral) and not isinstance(value, bool)
    if not is_whole or not low <= int(value) <= high:
        span = f"of at least {low:,}" if high == math.inf else f"from {low:,} to {int(high):,}"
        raise ValueError(f"{name} must be a whole number {span}; got {value!r}.")
    return int(value)


def real_number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """Return ``value`` as a float if it is a finite number from ``low`` to ``high``."""
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite real number; got {value!r}.")
    if not low <= float(value) <= high:
        span = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise ValueError(f"{name} must be {span}; got {value!r}.")
    return float(value)


def one_of(name: str, value: Any, choices: Collection[Any]) -> None:
    """Refuse a ``value`` that is not among ``choices``."""
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def real_array(name: str, values: ArrayLike) -> Floats:
    """Return ``values`` as a float array, refusing text and complex numbers."""
    try:
        array = np.asarray(values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"the values have type {array.dtype}")
        floats = array.astype(np.float64, copy=False)
        return np.where(values.mask, np.nan, floats) if isinstance(values, MaskedArray) else floats
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers only: {error}.") from None


def finite_array(name: str, values: ArrayLike) -> Floats:
    """Return ``values`` as a float array, refusing NaN and infinities as well."""
    array = real_array(name, values)
    finite = np.isfinite(array)
    if not finite.all():
        where = np.argwhere(np.atleast_1d(~finite))[0]
        kind = "NaN" if np.isnan(np.atleast_1d(array)[tuple(where)]) else "an infinite value"
        raise ValueError(f"Found {kind} in {name} at row {where[0]}; fill or remove it.")
    return array


def require_memory(n_bytes: float, job: str, remedy: str) -> None:
    """Refuse a ``job`` that needs more memory than is free."""
    # Asking the system costs more than a small reservoir's whole step.
    if n_bytes > 2**26 and n_bytes > (free := psutil.virtual_memory().available):
        size = format(n_bytes / 1e9, ",.1f" if n_bytes < 1e16 else ".1e")
        raise TooLargeError(
            f"{job} needs about {size} GB of memory, and {free / 1e9:,.1f} GB is free. {remedy}"
        )


def refuse_unknown(keys: Iterable[str], known: Collection[str], place: str) -> None:
    """Name the first key that is not ``known``, and the one that was probably meant."""
    for key in keys:
        if key not in known:
            close = get_close_matches(str(key), known, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Use {', '.join(known)}."
            raise ValueError(f"Unknown key {key!r} in {place}. {hint}")
