"""How the loops are compiled and cached, and the memory that they work in.

Numba has no public way to leave out reference counts and wrappers (``_OPTIONS``), or to renew a
cache when another file changes. For those, and for the code generation in ``simd.py``,
``pyproject.toml`` caps its version.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit

from qrc_circuits.backends.kernel.simd import AVX512
from qrc_circuits.checks import Floats
from qrc_circuits.storage import digest

_Function = TypeVar("_Function", bound=Callable[..., Any])
_INNER_FILES = ("compiling.py", "loops.py", "products.py", "simd.py")
# Counting references would cost more than a map, and wrappers only take time to compile.
_OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True, "error_model": "numpy"}

START, ADJACENT = cast(int, np.int64(0)), cast(int, np.int64(1))
"""Offset 0 and stride 1. Numba would compile a loop again for each Python constant it is given."""


def compiled(function: _Function, *, allocates: bool = False) -> _Function:
    """Compile a loop that Python calls. It may not raise, and must say if it ``allocates``.

    Numba keeps the machine code on disk, so only the first use after installing pays for it. Where
    that cache cannot be written or read, the process compiles the loop for itself.
    """
    # Numba notices a change only to the function's own file, so the name stands for the others.
    sources = [Path(__file__).with_name(name).read_text("utf-8") for name in _INNER_FILES]
    function.__qualname__ += f"_{digest([AVX512, *sources], 8)}"
    options = _OPTIONS | {"nogil": True, "_nrt": allocates}
    uncached = njit(function, **options)
    try:
        loop = cached = njit(function, cache=True, **options)
    except RuntimeError:  # No folder can be written.
        return cast(_Function, uncached)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal loop
        try:
            return loop(*arguments)
        except Exception:  # A damaged file may raise anything, and the loop has not begun.
            loop = uncached
            with suppress(OSError):
                cached.recompile()  # This empties the cache, and the next process fills it.
            return loop(*arguments)

    return cast(_Function, call)


def inner(function: _Function) -> _Function:
    """Compile a loop that only other loops call."""
    return cast(_Function, njit(function, no_cpython_wrapper=True, **_OPTIONS))


def inlined(function: _Function) -> _Function:
    """Compile a few lines as part of their caller, which saves optimising their loops twice."""
    return cast(_Function, njit(function, inline="always"))


def aligned(size: int) -> Floats:
    """``size`` uninitialised doubles that start on a cache line of 64 bytes."""
    raw = np.empty(size + 8)
    start = -raw.__array_interface__["data"][0] % 64 // 8
    return raw[start : start + size]


def aligned_copy(array: Floats) -> Floats:
    """A contiguous copy that starts on a cache line."""
    copy = aligned(array.size).reshape(array.shape)
    copy[:] = array
    return copy
